//! What offpeak's tests, benchmarks and examples have in common.

#[cfg(target_os = "linux")]
pub mod disk;
pub mod http;
pub mod library;
pub mod process;
pub mod samples;
pub mod site;
pub mod traffic;
pub mod work;

use std::time::Duration;

use proptest::test_runner::{Config, RngSeed};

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

/// The settings for a property test that tries the same cases each time.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
