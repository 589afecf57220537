//! A mutex for a lock that can be held most of the time, and the breaks that let other threads have it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};
use std::thread;
use std::time::{Duration, Instant};

/// A thread that finds it taken goes to sleep, and is woken as soon as it is free. With parking_lot's mutex, that
/// thread would first yield up to seven times, and on a busy core each yield costs it a time slice.
pub(crate) struct SleepingMutex<T> {
    mutex: Mutex<T>,
    /// How many threads have found it taken, and do not have it yet.
    waiters: AtomicUsize,
}

impl<T> SleepingMutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { mutex: Mutex::new(value), waiters: AtomicUsize::new(0) }
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        match self.mutex.try_lock() {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(error)) => error.into_inner(),
            Err(TryLockError::WouldBlock) => self.wait_for_lock(),
        }
    }

    #[cold]
    fn wait_for_lock(&self) -> MutexGuard<'_, T> {
        self.waiters.fetch_add(1, Relaxed);
        let guard = self.mutex.lock().unwrap_or_else(PoisonError::into_inner);
        self.waiters.fetch_sub(1, Relaxed);
        guard
    }

    #[inline]
    fn has_waiters(&self) -> bool {
        self.waiters.load(Relaxed) > 0
    }
}

/// Short sleeps for a thread that takes a [`SleepingMutex`] over and over. Without them, it would have the lock
/// again before a waiting thread had woken.
#[derive(Default)]
pub(crate) struct Breaks {
    /// Since when the mutex has had waiters at every look, with no break.
    waiters_since: Option<Instant>,
}

impl Breaks {
    const INTERVAL: Duration = Duration::from_millis(1);

    /// Call it without the lock. While nobody waits, it does not even read the clock.
    #[inline]
    pub(crate) fn take_if_due<T>(&mut self, mutex: &SleepingMutex<T>) {
        if self.is_due(mutex.has_waiters(), Instant::now) {
            thread::sleep(Duration::from_micros(1));
        }
    }

    #[inline]
    fn is_due(&mut self, has_waiters: bool, now: impl FnOnce() -> Instant) -> bool {
        if !has_waiters {
            self.waiters_since = None;
            return false;
        }
        let now = now();
        self.waiters_since.get_or_insert(now);
        self.waiters_since.take_if(|since| now - *since >= Self::INTERVAL).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each look is its time in microseconds, and whether there are waiters. Returns the times of the breaks.
    fn breaks_at(looks: &[(u64, bool)]) -> Vec<u64> {
        let (start, mut breaks) = (Instant::now(), Breaks::default());
        let due = looks.iter().filter(|&&(time, has_waiters)| {
            breaks.is_due(has_waiters, || start + Duration::from_micros(time))
        });
        due.map(|&(time, _)| time).collect()
    }

    #[test]
    fn a_break_is_due_after_each_millisecond_of_waiters() {
        let looks = [0, 999, 1000, 1001, 2000, 2001].map(|time| (time, true));
        assert_eq!(breaks_at(&looks), [1000, 2001]);
    }

    #[test]
    fn the_millisecond_starts_again_once_nobody_waits() {
        let looks = [(0, true), (5000, false), (5001, true), (6000, true), (6001, true)];
        assert_eq!(breaks_at(&looks), [6001]);
    }

    #[test]
    fn a_thread_is_a_waiter_until_it_has_the_lock() {
        let mutex = SleepingMutex::new(());
        let guard = mutex.lock();
        assert!(!mutex.has_waiters());
        thread::scope(|scope| {
            scope.spawn(|| drop(mutex.lock()));
            let deadline = Instant::now() + Duration::from_secs(30);
            while !mutex.has_waiters() && Instant::now() < deadline {
                thread::yield_now();
            }
            let had_waiter = mutex.has_waiters();
            drop(guard);
            assert!(had_waiter);
        });
        assert!(!mutex.has_waiters());
    }
}
