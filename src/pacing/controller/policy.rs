//! The settings that the controller works to.

use std::time::Duration;

use crate::util::time::scale;

/// The settings of [`SchedulerBuilder`](crate::SchedulerBuilder) that bear on pacing.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub(crate) patience: Duration,
    /// `None` to follow the length of the steps.
    pub(crate) resume_after: Option<Duration>,
    pub(crate) max_pause: Duration,
    /// From 0 to 1.
    pub(crate) min_share: f64,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            patience: Duration::from_millis(50),
            resume_after: None,
            max_pause: Duration::from_secs(1),
            min_share: 0.1,
        }
    }
}

impl Policy {
    /// Whether a sleep of this length counts as part of a step, as a wait for a disk does. A longer one
    /// would use up all that the other tasks are owed.
    pub(crate) fn is_part_of_step(self, sleep: Duration) -> bool {
        sleep <= scale(self.max_pause, self.min_share)
    }
}
