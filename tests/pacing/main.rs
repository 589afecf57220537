//! Giving way on the real clock, where requests grow old and CPU time is measured.
//!
//! The bounds are wide enough for a busy machine. They catch a tenfold stall, and leave speed to the
//! benchmarks.

#![cfg(target_os = "linux")]

mod ages;
mod priority;
mod saturation;
mod scenarios;
mod servers;

use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

use scenarios::Paced;
use support::ms;

/// The scheduler takes any busy thread in the process for a request, another test's included.
static PROCESS: RwLock<()> = RwLock::new(());

fn alone() -> RwLockWriteGuard<'static, ()> {
    PROCESS.write().unwrap_or_else(PoisonError::into_inner)
}

/// For a test with no old request, which other such tests cannot disturb.
fn with_others() -> RwLockReadGuard<'static, ()> {
    PROCESS.read().unwrap_or_else(PoisonError::into_inner)
}

/// Measures before and after too, since the machine may get busier meanwhile.
#[track_caller]
fn assert_checkpoints_add_little(measure: impl Fn(Paced) -> Duration) {
    let [before, with, after] = [Paced::No, Paced::Yes, Paced::No].map(measure);
    let without = before.max(after);
    assert!(with < 2 * without + ms(400), "{with:?}, against {without:?} with no checkpoints");
}
