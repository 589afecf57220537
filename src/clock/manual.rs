//! The clock for tests.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::timeline::{Settled, Timeline};
use crate::util::time::Time;

/// 2030-01-01T00:00:00Z.
const DEFAULT_START: Duration = Duration::from_secs(1_893_456_000);

/// A clock that moves only when told to, so that a test needs no sleep and no polling.
///
/// [`advance`](Self::advance), [`jump`](Self::jump) and [`set_wall`](Self::set_wall) let the
/// scheduler *settle* before time moves and again before they return. It has settled when every
/// task has finished its run or is in one of this crate's waits, and every woken
/// [`wait_for_idle`](crate::Scheduler::wait_for_idle) has decided. `advance(Duration::ZERO)` only
/// settles.
///
/// Clones are the same clock, and several schedulers can share it. The limits given to
/// `wait_timeout`, `drain` and `shutdown_timeout` stay in real time. Every request counts as
/// [young](crate::SchedulerBuilder::patience), so checkpoints pause for all of them.
///
/// ```
/// use std::time::Duration;
/// use offpeak::{CancelToken, ManualClock, Scheduler};
///
/// let clock = ManualClock::new();
/// let scheduler = Scheduler::builder().clock(clock.clone()).build();
/// let poll = scheduler
///     .task(&CancelToken::new(), "poll")
///     .every(Duration::from_secs(10))
///     .spawn(|_| Ok(()))?;
///
/// clock.advance(Duration::from_secs(35));
/// assert_eq!(poll.info().runs, 3);
/// # Ok::<(), offpeak::Error>(())
/// ```
#[derive(Clone)]
pub struct ManualClock {
    pub(super) timeline: Arc<Timeline>,
}

impl ManualClock {
    /// A clock whose wall time starts at 2030-01-01 00:00:00 UTC, the same in every test run.
    #[must_use]
    pub fn new() -> Self {
        Self::starting_at(UNIX_EPOCH + DEFAULT_START)
    }

    /// A clock whose wall time starts at `wall`.
    #[must_use]
    pub fn starting_at(wall: SystemTime) -> Self {
        Self { timeline: Arc::new(Timeline::new(wall)) }
    }

    /// Lets `duration` pass, stopping at each deadline on the way. The cost follows the number of
    /// stops, not the time covered.
    ///
    /// # Panics
    ///
    /// If a task computes, or blocks outside this crate's waits, for 10 real seconds. The message
    /// names the task.
    pub fn advance(&self, duration: Duration) {
        let target = self.after(duration);
        self.timeline.drive(|clock| {
            let deadline = clock.next_deadline();
            clock.move_to(deadline.min(target));
            deadline <= target
        });
    }

    /// Lets `duration` pass at once, as when the process stalls.
    ///
    /// # Panics
    ///
    /// As [`advance`](Self::advance) does.
    pub fn jump(&self, duration: Duration) {
        let target = self.after(duration);
        self.step_once(|clock| clock.move_to(target));
    }

    /// Steps the wall clock to `wall`. Monotonic time stands still.
    ///
    /// # Panics
    ///
    /// As [`advance`](Self::advance) does.
    pub fn set_wall(&self, wall: SystemTime) {
        self.step_once(|clock| clock.set_wall(wall));
    }

    /// The monotonic time that has passed since the clock was made.
    #[must_use]
    pub fn elapsed(&self) -> Duration {
        self.timeline.now().since(Time::ZERO)
    }

    /// The time that the wall clock shows.
    #[must_use]
    pub fn wall(&self) -> SystemTime {
        self.timeline.read().1
    }

    /// Blocks until `count` of the test's own threads sleep in
    /// [`wait_for_idle`](crate::Scheduler::wait_for_idle) or
    /// [`Pacer::checkpoint`](crate::Pacer::checkpoint). The clock cannot know of such a thread
    /// before it makes the call.
    ///
    /// # Panics
    ///
    /// If that takes 10 real seconds.
    pub fn wait_for_sleepers(&self, count: usize) {
        self.timeline.wait_for_external(count);
    }

    fn after(&self, duration: Duration) -> Time {
        (self.timeline.now() + duration).min(Time::LAST)
    }

    fn step_once(&self, step: impl FnOnce(&mut Settled<'_>)) {
        let mut step = Some(step);
        self.timeline.drive(|clock| step.take().map(|step| step(clock)).is_some());
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ManualClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ManualClock")
            .field("elapsed", &self.elapsed())
            .field("wall", &self.wall())
            .finish()
    }
}
