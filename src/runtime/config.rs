//! A scheduler's settings.

use std::time::Duration;

use crate::clock::ManualClock;
use crate::pacing::{LONGEST_QUIET, Policy};

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub(crate) pacing: Policy,
    pub(crate) max_workers: usize,
    pub(crate) max_threads: usize,
    pub(crate) max_tasks: usize,
    pub(crate) clock: Option<ManualClock>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            pacing: Policy::default(),
            max_workers: 64,
            max_threads: 1024,
            max_tasks: 10_000_000,
            clock: None,
        }
    }
}

impl Config {
    /// A manual clock cannot tell how long a step takes or what a request does. So on one, every request
    /// stays young, and work waits for the longest quiet.
    pub(crate) fn pacing_policy(&self) -> Policy {
        if self.clock.is_none() {
            return self.pacing;
        }
        let resume_after = self.pacing.resume_after.or(Some(LONGEST_QUIET));
        // The loom models have no other clock on which to let requests grow old.
        let patience = if cfg!(offpeak_loom) { self.pacing.patience } else { Duration::MAX };
        Policy { patience, resume_after, ..self.pacing }
    }
}
