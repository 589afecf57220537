//! The one place that names the concurrency primitives, so that the loom models run the real code.

#[cfg(not(offpeak_loom))]
pub(crate) use real::*;

#[cfg(offpeak_loom)]
pub(crate) use modelled::*;

#[cfg(not(offpeak_loom))]
mod real {
    pub(crate) use parking_lot::{Condvar, Mutex, MutexGuard};
    pub(crate) use std::sync::MutexGuard as SleepingGuard;
    use std::sync::PoisonError;
    pub(crate) use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
    use std::time::{Duration, Instant};
    pub(crate) use std::{thread, thread_local};

    /// A mutex for a lock that can be held most of the time. A thread that finds it taken goes to sleep, and is
    /// woken as soon as it is free. With parking_lot's, that thread would first yield up to seven times, and on a
    /// busy core each yield costs it a time slice.
    pub(crate) struct SleepingMutex<T>(std::sync::Mutex<T>);

    impl<T> SleepingMutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(std::sync::Mutex::new(value))
        }

        #[inline]
        pub(crate) fn lock(&self) -> SleepingGuard<'_, T> {
            self.0.lock().unwrap_or_else(PoisonError::into_inner)
        }
    }

    /// Short sleeps for a thread that takes a [`SleepingMutex`] over and over. Without them, it would have the lock
    /// again before a waiting thread had woken.
    #[derive(Default)]
    pub(crate) struct Breaks {
        working_since: Option<Instant>,
    }

    impl Breaks {
        const INTERVAL: Duration = Duration::from_millis(1);

        /// Call it without the lock.
        pub(crate) fn take_if_due(&mut self) {
            if self.working_since.get_or_insert_with(Instant::now).elapsed() >= Self::INTERVAL {
                nap(Duration::from_micros(1));
                self.working_since = None;
            }
        }
    }

    pub(crate) fn is_finished(thread: &thread::JoinHandle<()>) -> bool {
        thread.is_finished()
    }

    /// Lets a thread that waits for the lock have it, and then takes it back.
    pub(crate) fn bump<T>(guard: &mut MutexGuard<'_, T>) {
        MutexGuard::bump(guard);
    }

    pub(crate) fn nap(duration: Duration) {
        thread::sleep(duration);
    }
}

/// loom's primitives in the shape of parking_lot's.
#[cfg(offpeak_loom)]
mod modelled {
    use std::ops::{Deref, DerefMut};
    use std::time::Instant;

    pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
    pub(crate) use loom::{thread, thread_local};
    pub(crate) use {Mutex as SleepingMutex, MutexGuard as SleepingGuard};

    #[derive(Default)]
    pub(crate) struct Breaks {}

    impl Breaks {
        pub(crate) fn take_if_due(&mut self) {}
    }

    pub(crate) fn is_finished(_: &thread::JoinHandle<()>) -> bool {
        true
    }

    pub(crate) fn nap(_: std::time::Duration) {
        thread::yield_now();
    }

    pub(crate) fn bump<T>(guard: &mut MutexGuard<'_, T>) {
        guard.0 = None;
        guard.0 = guard.1.lock().ok();
    }

    #[derive(Default)]
    pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

    /// Empty only while the lock is let go.
    pub(crate) struct MutexGuard<'a, T>(
        Option<loom::sync::MutexGuard<'a, T>>,
        &'a loom::sync::Mutex<T>,
    );

    #[derive(Default)]
    pub(crate) struct Condvar(loom::sync::Condvar);

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
            MutexGuard(self.0.lock().ok(), &self.0)
        }
    }

    impl<T> Deref for MutexGuard<'_, T> {
        type Target = T;

        fn deref(&self) -> &T {
            self.0.as_ref().unwrap()
        }
    }

    impl<T> DerefMut for MutexGuard<'_, T> {
        fn deref_mut(&mut self) -> &mut T {
            self.0.as_mut().unwrap()
        }
    }

    impl Condvar {
        pub(crate) fn wait<T>(&self, guard: &mut MutexGuard<'_, T>) {
            guard.0 = self.0.wait(guard.0.take().unwrap()).ok();
        }

        /// Never times out: a model takes its deadlines from the manual clock.
        pub(crate) fn wait_until<T>(&self, guard: &mut MutexGuard<'_, T>, _: Instant) {
            self.wait(guard);
        }

        pub(crate) fn notify_all(&self) {
            self.0.notify_all();
        }
    }
}
