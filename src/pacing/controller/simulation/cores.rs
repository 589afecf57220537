//! Simulated cores, and the readings that a system would give of them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use support::ms;

use crate::pacing::controller::{Meter, ProcessUsage, ThreadKey, ThreadReading, ThreadUsage};
use crate::util::time::{Time, nanos};

/// With several cores, a running thread's CPU time shows only this often.
const TICK: Duration = ms(4);

/// How many helper threads a step fans out to.
const HELPERS: u32 = 2;

struct Job {
    left: Duration,
    /// Helpers do it, which do not checkpoint, while its own thread is blocked.
    fans_out: bool,
    /// The CPU time of each of its threads that no reading shows yet.
    unaccounted: Duration,
}

impl Job {
    fn threads(&self) -> u32 {
        if self.fans_out { HELPERS } else { 1 }
    }
}

pub(super) struct Cores {
    count: u32,
    has_meter: bool,
    elapsed: Duration,
    jobs: BTreeMap<ThreadKey, Job>,
    paced: BTreeSet<ThreadKey>,
    process: ProcessUsage,
    threads: BTreeMap<ThreadKey, ThreadUsage>,
}

impl Cores {
    pub(super) fn new(count: u32, has_meter: bool) -> Self {
        Self {
            count,
            has_meter,
            elapsed: Duration::ZERO,
            jobs: BTreeMap::new(),
            paced: BTreeSet::new(),
            process: ProcessUsage::default(),
            threads: BTreeMap::new(),
        }
    }

    pub(super) fn set_paced(&mut self, thread: ThreadKey) {
        self.paced.insert(thread);
    }

    /// Returns how long the job would take with no other.
    pub(super) fn start(
        &mut self,
        thread: ThreadKey,
        length: Duration,
        fans_out: bool,
    ) -> Duration {
        let job = Job { left: length, fans_out, unaccounted: Duration::ZERO };
        let alone = length * job.threads().div_ceil(self.count);
        self.jobs.insert(thread, job);
        alone
    }

    pub(super) fn read(&mut self, thread: ThreadKey) {
        self.process.other_reads += u64::from(!self.paced.contains(&thread));
    }

    pub(super) fn until_one_is_done(&self) -> Duration {
        let least = self.jobs.values().map(|job| job.left).min();
        let time = |left| (nanos(left) * u64::from(self.sharers())).div_ceil(self.count.into());
        least.map_or(Duration::MAX, |left| Duration::from_nanos(time(left)))
    }

    /// Lets `time` pass, and returns the threads whose jobs are done.
    pub(super) fn run(&mut self, time: Duration) -> Vec<ThreadKey> {
        let progress = time * self.count / self.sharers();
        self.elapsed += time;
        let since_tick = Duration::from_nanos(nanos(self.elapsed) % nanos(TICK));
        for (key, job) in &mut self.jobs {
            job.left = job.left.saturating_sub(progress);
            let owed = job.unaccounted + progress;
            let is_exact = self.count == 1 || job.left.is_zero();
            job.unaccounted = if is_exact { Duration::ZERO } else { owed.min(since_tick) };
            let cpu = owed - job.unaccounted;
            if job.fans_out || !self.paced.contains(key) {
                self.process.other_cpu += cpu * job.threads();
            } else {
                self.process.paced_cpu += cpu;
                let usage = self.threads.entry(*key).or_default();
                usage.cpu += cpu;
                usage.queued += time - progress;
            }
        }
        let done =
            self.jobs.iter().filter(|(_, job)| job.left.is_zero()).map(|(&key, _)| key).collect();
        self.jobs.retain(|_, job| !job.left.is_zero());
        done
    }

    /// The threads that want a core, or the number of cores if that is more.
    fn sharers(&self) -> u32 {
        self.jobs.values().map(Job::threads).sum::<u32>().max(self.count)
    }
}

impl Meter for Cores {
    fn process(&mut self) -> Option<ProcessUsage> {
        self.has_meter.then_some(self.process)
    }

    fn total_cpu(&mut self) -> Option<Duration> {
        self.process().map(|usage| usage.paced_cpu + usage.other_cpu)
    }

    fn thread(&mut self, thread: ThreadKey) -> Option<ThreadReading> {
        let usage = self.threads.get(&thread).copied().unwrap_or_default();
        self.has_meter.then_some(ThreadReading { usage, at: Time::ZERO + self.elapsed })
    }
}
