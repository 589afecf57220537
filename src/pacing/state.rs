//! The controller, and what it takes to carry out its decisions, under one lock.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use super::controller::{Caller, Controller, Decision, Policy, TaskKey, ThreadKey};
use super::meter::SystemMeter;
use crate::clock::Clock;
use crate::load::{Activity, Version};
use crate::util::event_count::EventCount;
use crate::util::sync::MutexGuard;
use crate::util::system::OsThread;
use crate::util::time::Time;

pub(super) struct State {
    pub(super) controller: Controller,
    meter: SystemMeter,
    threads: BTreeMap<ThreadKey, Thread>,
}

/// A thread that checkpoints. It counts as one until it exits, or the pacer that it used last is gone.
struct Thread {
    task: TaskKey,
    /// What it sleeps on, or last slept on.
    event: Option<EventCount>,
}

impl State {
    pub(super) fn new(policy: Policy, clock: Clock) -> Self {
        let controller = Controller::new(policy);
        Self { controller, meter: SystemMeter::new(clock), threads: BTreeMap::new() }
    }
}

/// The state, locked and up to date. Dropping it wakes the threads that the controller names.
pub(super) struct Locked<'a> {
    state: MutexGuard<'a, State>,
    activity: &'a Activity,
    pub(super) now: Time,
    pub(super) version: Version,
}

impl<'a> Locked<'a> {
    pub(super) fn new(
        mut state: MutexGuard<'a, State>,
        activity: &'a Activity,
        backlog_from: Time,
        caller: Option<ThreadKey>,
    ) -> Self {
        let now = activity.env.clock.now();
        let (load, version) = activity.snapshot(now);
        state.controller.observe(now, load, now >= backlog_from);
        state.meter.caller = caller;
        Self { state, activity, now, version }
    }

    /// Notes that the thread is awake and works for `task`. Returns whether it is new.
    pub(super) fn add_thread(
        &mut self,
        key: ThreadKey,
        os_thread: OsThread,
        task: TaskKey,
    ) -> bool {
        let is_new = self.threads.insert(key, Thread { task, event: None }).is_none();
        if is_new {
            self.meter.add(key, os_thread);
        }
        self.meter.set_paused(key, false);
        is_new
    }

    pub(super) fn checkpoint(&mut self, caller: Caller) -> Decision {
        let State { controller, meter, .. } = &mut *self.state;
        controller.checkpoint(caller, meter)
    }

    pub(super) fn peek(&mut self, caller: Caller) -> Decision {
        let State { controller, meter, .. } = &mut *self.state;
        controller.peek(caller, meter)
    }

    /// The calling thread is about to sleep on `event`.
    pub(super) fn sleep_on(&mut self, key: ThreadKey, event: &EventCount) {
        self.meter.set_paused(key, true);
        if let Some(thread) = self.threads.get_mut(&key) {
            thread.event = Some(event.clone());
        }
    }

    pub(super) fn suspend(&mut self, key: ThreadKey) {
        let State { controller, meter, .. } = &mut *self.state;
        meter.set_paused(key, false);
        controller.suspend(key, meter);
    }

    pub(super) fn remove_thread(&mut self, key: ThreadKey) {
        let State { controller, meter, threads } = &mut *self.state;
        if threads.remove(&key).is_some() {
            controller.remove_thread(key, meter);
            meter.remove(key);
        }
    }

    pub(super) fn remove_threads(&mut self, condition: impl Fn(ThreadKey, TaskKey) -> bool) {
        let chosen = self.threads.iter().filter(|&(&key, thread)| condition(key, thread.task));
        for key in chosen.map(|(&key, _)| key).collect::<Vec<_>>() {
            self.remove_thread(key);
        }
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        while let Some(key) = self.controller.take_wakeup() {
            if let Some(event) = &self.threads[&key].event {
                event.notify_all();
            }
        }
        self.activity.set_timed(!self.threads.is_empty() && !self.activity.env.clock.is_manual());
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}
