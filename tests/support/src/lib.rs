//! What offpeak's tests, benchmarks and examples have in common.

pub mod http;
pub mod library;
pub mod process;
pub mod samples;
pub mod traffic;

use std::time::Duration;

/// So many microseconds.
pub const fn us(micros: u64) -> Duration {
    Duration::from_micros(micros)
}

/// So many milliseconds.
pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// So many seconds.
pub const fn secs(secs: u64) -> Duration {
    Duration::from_secs(secs)
}

/// The limit for a wait that should end at once. Only a failing test waits this long.
pub const PATIENCE: Duration = secs(30);
