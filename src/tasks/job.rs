//! A task's closure, with its type erased.

use std::hint::black_box;

use crate::api::Context;
use crate::types::error::TaskResult;
use crate::util::contain;

/// What a closure returned, or the message that it panicked with.
pub(crate) type Returned = Result<TaskResult, String>;

/// Calling or dropping one runs users' code, so neither is done under a lock.
pub(crate) struct Job(Box<dyn Closure>);

impl Job {
    #[inline]
    pub(crate) fn once(closure: impl FnOnce(&Context) -> TaskResult + Send + 'static) -> Self {
        Self(Box::new(Once(closure)))
    }

    #[inline]
    pub(crate) fn repeating(closure: impl FnMut(&Context) -> TaskResult + Send + 'static) -> Self {
        Self(Box::new(Repeating(closure)))
    }

    /// Calls the closure, and gives it back if it can be called again.
    #[inline]
    pub(crate) fn call(self, context: &Context) -> (Returned, Option<Self>) {
        self.0.call(context)
    }

    /// Brings the closure into the processor's cache.
    #[inline]
    pub(super) fn prefetch(self) -> Self {
        self.0.prefetch()
    }
}

trait Closure: Send {
    fn call(self: Box<Self>, context: &Context) -> (Returned, Option<Job>);
    fn prefetch(self: Box<Self>) -> Job;
}

struct Once<F>(F);

struct Repeating<F>(F);

impl<F: FnOnce(&Context) -> TaskResult + Send + 'static> Closure for Once<F> {
    fn call(self: Box<Self>, context: &Context) -> (Returned, Option<Job>) {
        (contain::catch(|| self.0(context)), None)
    }

    fn prefetch(self: Box<Self>) -> Job {
        read_through(self)
    }
}

impl<F: FnMut(&Context) -> TaskResult + Send + 'static> Closure for Repeating<F> {
    fn call(mut self: Box<Self>, context: &Context) -> (Returned, Option<Job>) {
        (contain::catch(|| self.0(context)), Some(Job(self)))
    }

    fn prefetch(self: Box<Self>) -> Job {
        read_through(self)
    }
}

/// Safe code can read the bytes of an unknown type only by moving the value out and back. That runs none
/// of the value's code, and is not worth it for a large one.
fn read_through<T: Closure + 'static>(mut boxed: Box<T>) -> Job {
    if size_of::<T>() <= 64 {
        *boxed = black_box(*boxed);
    }
    Job(boxed)
}
