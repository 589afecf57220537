//! The one place that names the concurrency primitives, so that the loom models run the real code.

#[cfg(not(offpeak_loom))]
pub(crate) use real::*;

#[cfg(offpeak_loom)]
pub(crate) use modelled::*;

#[cfg(not(offpeak_loom))]
mod real {
    pub(crate) use parking_lot::{Condvar, Mutex, MutexGuard};
    pub(crate) use std::sync::MutexGuard as SleepingGuard;
    pub(crate) use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
    use std::time::Duration;
    pub(crate) use std::{thread, thread_local};

    pub(crate) use crate::util::sleeping_mutex::{Breaks, SleepingMutex};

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
        pub(crate) fn take_if_due<T>(&mut self, _: &Mutex<T>) {}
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
