//! Each rule of the controller at its exact bounds. The simulation shows what the rules add up to.

mod decisions;
mod probe;
mod requests;
mod shares;
mod turns;

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Caller, Meter, Policy, ProcessUsage, TaskKey, ThreadKey, ThreadReading, ThreadUsage};
use crate::load::OldRequests;
use crate::util::time::Time;

const ZERO: Duration = Duration::ZERO;

const A: Caller = caller(1);
const B: Caller = caller(2);
const C: Caller = caller(3);

/// A thread with a task of its own.
const fn caller(number: u64) -> Caller {
    Caller { thread: ThreadKey(number), task: TaskKey(number), step_start: None }
}

fn at(time: Duration) -> Time {
    Time::ZERO + time
}

/// A request that has been old from the start.
const OLD: OldRequests = OldRequests { first: Time::ZERO, latest: Time::ZERO, before_latest: None };

/// Each millisecond of work costs four.
fn quarter_share() -> Policy {
    Policy { min_share: 0.25, ..Policy::default() }
}

/// A meter that shows what the test has put in it.
#[derive(Default)]
struct Readings {
    now: Time,
    process: ProcessUsage,
    threads: BTreeMap<ThreadKey, ThreadUsage>,
}

impl Readings {
    /// Adds to the thread's usage. No time passes.
    fn add(&mut self, caller: Caller, cpu: Duration, queued: Duration) {
        let usage = self.threads.entry(caller.thread).or_default();
        usage.cpu += cpu;
        usage.queued += queued;
        self.process.paced_cpu += cpu;
    }
}

impl Meter for Readings {
    fn process(&mut self) -> Option<ProcessUsage> {
        Some(self.process)
    }

    fn total_cpu(&mut self) -> Option<Duration> {
        Some(self.process.paced_cpu + self.process.other_cpu)
    }

    fn thread(&mut self, thread: ThreadKey) -> Option<ThreadReading> {
        let usage = self.threads.get(&thread).copied().unwrap_or_default();
        Some(ThreadReading { usage, at: self.now })
    }
}
