//! Tasks' closures, with their types erased.
//!
//! A waiting closure is kept unboxed, in a table for its type. Boxes would be simpler, but a million small
//! ones take twice the memory, and the allocator needs 200 ms to merge them once they are freed.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;

use crate::api::Context;
use crate::types::error::TaskResult;
use crate::util::contain;
use crate::util::table::{Key, Table};

/// What a closure returned, or the message that it panicked with.
pub(crate) type Returned = Result<TaskResult, String>;

/// A closure that is out of the store. Calling or dropping it runs users' code, so neither is done under a
/// lock.
pub(crate) type Job = Box<dyn Closure>;

pub(crate) trait Closure: Send + 'static {
    /// Calls the closure, and gives it back if it can be called again.
    fn call(self: Box<Self>, context: &Context) -> (Returned, Option<Job>);

    fn put_back(self: Box<Self>, jobs: &mut Jobs) -> JobKey;
}

pub(crate) struct CallOnce<F>(pub(crate) F);

pub(crate) struct CallRepeatedly<F>(pub(crate) F);

impl<F: FnOnce(&Context) -> TaskResult + Send + 'static> Closure for CallOnce<F> {
    fn call(self: Box<Self>, context: &Context) -> (Returned, Option<Job>) {
        (contain::catch(|| self.0(context)), None)
    }

    fn put_back(self: Box<Self>, jobs: &mut Jobs) -> JobKey {
        jobs.insert(*self)
    }
}

impl<F: FnMut(&Context) -> TaskResult + Send + 'static> Closure for CallRepeatedly<F> {
    fn call(mut self: Box<Self>, context: &Context) -> (Returned, Option<Job>) {
        (contain::catch(|| self.0(context)), Some(self))
    }

    fn put_back(self: Box<Self>, jobs: &mut Jobs) -> JobKey {
        jobs.insert(*self)
    }
}

/// The closure of a task that is being added. If that is refused, it stays with the caller.
pub(crate) trait NewJob {
    fn move_into(&mut self, jobs: &mut Jobs) -> Option<JobKey>;
}

impl<C: Closure> NewJob for Option<C> {
    fn move_into(&mut self, jobs: &mut Jobs) -> Option<JobKey> {
        self.take().map(|closure| jobs.insert(closure))
    }
}

/// Packed into six bytes, so that a task fits a cache line.
#[derive(Clone, Copy)]
#[repr(Rust, packed(2))]
pub(crate) struct JobKey {
    table: u16,
    slot: Key,
}

/// The closures of the waiting tasks.
#[derive(Default)]
pub(crate) struct Jobs {
    tables: Vec<Box<dyn ClosureTable>>,
    by_type: BTreeMap<TypeId, u16>,
}

impl Jobs {
    #[inline]
    pub(super) fn take(&mut self, key: JobKey) -> Job {
        self.tables[usize::from(key.table)].take(key.slot)
    }

    #[inline]
    pub(super) fn contains(&self, key: JobKey) -> bool {
        self.tables[usize::from(key.table)].contains(key.slot)
    }

    #[inline]
    fn insert<C: Closure>(&mut self, closure: C) -> JobKey {
        let table = *self.by_type.entry(TypeId::of::<C>()).or_insert_with(|| {
            self.tables.push(Box::new(Table::<C>::default()));
            u16::try_from(self.tables.len() - 1)
                .expect("a program has under 65,536 types of closure")
        });
        let closures: &mut dyn Any = &mut *self.tables[usize::from(table)];
        let closures: &mut Table<C> = closures.downcast_mut().expect("the table for this type");
        JobKey { table, slot: closures.insert(closure) }
    }
}

trait ClosureTable: Any + Send {
    fn take(&mut self, slot: Key) -> Job;
    fn contains(&self, slot: Key) -> bool;
}

impl<C: Closure> ClosureTable for Table<C> {
    fn take(&mut self, slot: Key) -> Job {
        Box::new(self.remove(slot))
    }

    fn contains(&self, slot: Key) -> bool {
        self.get(slot).is_some()
    }
}
