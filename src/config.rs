//! A scheduler's settings.

use std::time::Duration;

use crate::clock::ManualClock;
use crate::rules::pacing::Policy;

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
            pacing: Policy {
                resume_after: Duration::from_millis(10),
                max_pause: Duration::from_secs(1),
                min_share: 0.1,
            },
            max_workers: 64,
            max_threads: 1024,
            max_tasks: 10_000_000,
            clock: None,
        }
    }
}
