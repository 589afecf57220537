//! Whether a failed run is tried again, and when.

use std::time::Duration;

use crate::types::error::ScheduleError;

/// The second delay of a back-off that starts at zero.
const AFTER_ZERO: Duration = Duration::from_millis(1);

/// How often, and how soon, a run is tried again after an error or a panic.
///
/// The delay counts from the end of the failed try and doubles each time: by default from 1 s up
/// to 60 s. [`jitter`](crate::TaskBuilder::jitter) spreads it.
///
/// [`run_now`](crate::TaskHandle::run_now) brings a waiting retry forward, and starts no run beside it.
/// [`run_again_in`](crate::Context::run_again_in) does not move a retry: it counts from the end of the run's last
/// try. To choose when to try again, use [`defer`](crate::Context::defer), and to give up,
/// [`no_retry`](crate::Context::no_retry).
///
/// ```
/// use std::time::Duration;
/// use offpeak::Retry;
///
/// // Five tries in all, 2, 4, 8 and 10 s apart.
/// let retry = Retry::attempts(5).backoff(Duration::from_secs(2), Duration::from_secs(10));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use = "a policy does nothing until it is given to `TaskBuilder::retry`"]
pub struct Retry {
    attempts: Option<u32>,
    first: Duration,
    longest: Duration,
}

impl Retry {
    /// At most `attempts` tries in all, the first included.
    pub const fn attempts(attempts: u32) -> Self {
        Self { attempts: Some(attempts), ..Self::forever() }
    }

    /// As many tries as it takes.
    pub const fn forever() -> Self {
        Self { attempts: None, first: Duration::from_secs(1), longest: Duration::from_secs(60) }
    }

    /// Sets the delay before the first retry, and the longest that doubling can make it. If `first` is
    /// zero, the first retry comes at once, and doubling starts from 1 ms.
    pub const fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self { first, longest, ..self }
    }

    pub(crate) fn check(self) -> Result<(), ScheduleError> {
        let Self { attempts, first, longest } = self;
        if attempts == Some(0) {
            Err(ScheduleError::ZeroAttempts)
        } else if attempts.is_none() && longest.is_zero() {
            Err(ScheduleError::EndlessRetryWithoutDelay)
        } else if first > longest {
            Err(ScheduleError::BackoffReversed { first, longest })
        } else {
            Ok(())
        }
    }

    /// The delay after try number `attempt` has failed, or `None` if that was the last.
    pub(crate) fn delay_after(self, attempt: u32) -> Option<Duration> {
        if self.attempts.is_some_and(|attempts| attempt >= attempts) {
            return None;
        }
        let (mut delay, doublings) = match self.first {
            Duration::ZERO if attempt > 1 => (AFTER_ZERO, attempt - 2),
            first => (first, attempt - 1),
        };
        // After this many, even a nanosecond has saturated.
        for _ in 0..doublings.min(u128::BITS) {
            delay = delay.saturating_mul(2);
        }
        Some(delay.min(self.longest))
    }
}
