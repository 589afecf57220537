//! The controller in a simulated process, with the real request counter on a manual clock.
//!
//! Each thread follows a script of [`Op`]s. Those that compute share the cores equally. A paused thread
//! wakes only as the driver would wake it, so a lost wake-up shows as work that does not get done.

mod cores;
mod rules;
mod script;

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use cores::Cores;
use script::{Op, Script, Semaphore};

use super::{Caller, Controller, Decision, Permit, Policy, TaskKey, ThreadKey};
use crate::ManualClock;
use crate::clock::Clock;
use crate::environment::Environment;
use crate::load::{Activity, Kind, RequestGuard, Version, Waiters};
use crate::util::event_count::Listener;
use crate::util::time::Time;

/// What is to be simulated.
#[derive(Clone, Debug)]
struct Scenario {
    policy: Policy,
    cores: u32,
    has_meter: bool,
    /// If false, checkpoints do nothing.
    is_paced: bool,
    has_backlog: bool,
    scripts: Vec<Script>,
}

/// What the thread of one script did.
#[derive(Clone, Debug, Default)]
struct Record {
    requests: Vec<Range<Duration>>,
    /// When each `Compute`, `Block`, `Read` or `FanOut` ended, and how long it takes on idle cores.
    work: Vec<(Duration, Duration)>,
    pauses: Vec<Range<Duration>>,
    /// When it passed a checkpoint, other than in a turn.
    passes: Vec<Duration>,
    sleeps: u32,
}

enum State {
    Ready,
    /// On the cores, or waiting for a semaphore.
    Suspended,
    Blocked {
        until: Time,
    },
    Paused {
        until: Time,
        request_end: Option<Listener>,
    },
}

struct Thread {
    script: Script,
    /// How many ops it has begun.
    position: usize,
    state: State,
    /// The nominal length of the op in progress.
    work: Option<Duration>,
    request: Option<(RequestGuard, Duration)>,
    /// When the step began, and its permit.
    step: Option<(Time, Permit, Version)>,
    paused_since: Option<Duration>,
}

struct Simulation {
    clock: ManualClock,
    activity: Arc<Activity>,
    controller: Controller,
    cores: Cores,
    is_paced: bool,
    has_backlog: bool,
    threads: BTreeMap<ThreadKey, Thread>,
    /// The permits of each semaphore, and who waits for one.
    semaphores: BTreeMap<Semaphore, (u32, VecDeque<ThreadKey>)>,
    records: Vec<Record>,
}

impl Scenario {
    fn new(cores: u32, scripts: impl IntoIterator<Item = Script>) -> Self {
        let scripts = scripts.into_iter().collect();
        Self {
            policy: Policy::default(),
            cores,
            has_meter: true,
            is_paced: true,
            has_backlog: false,
            scripts,
        }
    }

    /// Runs it for `length`, and gives a record for each script.
    fn run(&self, length: Duration) -> Vec<Record> {
        let clock = ManualClock::new();
        let env = Arc::new(Environment::new(Clock::new(Some(clock.clone()))));
        let activity = Activity::new(env, self.policy.patience);
        let mut simulation = Simulation {
            clock,
            activity: Arc::new(activity),
            controller: Controller::new(self.policy),
            cores: Cores::new(self.cores, self.has_meter),
            is_paced: self.is_paced,
            has_backlog: self.has_backlog,
            threads: BTreeMap::new(),
            semaphores: BTreeMap::new(),
            records: vec![Record::default(); self.scripts.len()],
        };
        for (script, index) in self.scripts.iter().zip(0..) {
            simulation.threads.insert(ThreadKey(index), Thread::new(script.clone()));
        }
        while simulation.clock.elapsed() < length {
            simulation.run_ready_threads();
            simulation.advance(Time::ZERO + length);
        }
        simulation.records
    }
}

impl Thread {
    fn new(script: Script) -> Self {
        let state = State::Blocked { until: Time::ZERO + script.start };
        Self {
            script,
            position: 0,
            state,
            work: None,
            request: None,
            step: None,
            paused_since: None,
        }
    }

    fn wakes_at(&self) -> Time {
        match &self.state {
            State::Ready => Time::ZERO,
            State::Suspended => Time::NEVER,
            State::Paused { request_end: Some(listener), .. } if listener.is_notified() => {
                Time::ZERO
            }
            State::Blocked { until } | State::Paused { until, .. } => *until,
        }
    }
}

impl Simulation {
    fn now(&self) -> Time {
        self.activity.env.clock.now()
    }

    fn thread(&mut self, key: ThreadKey) -> &mut Thread {
        self.threads.get_mut(&key).unwrap()
    }

    fn record(&mut self, key: ThreadKey) -> &mut Record {
        &mut self.records[key.0 as usize]
    }

    /// Moves on to the next time at which a thread has something to do.
    fn advance(&mut self, end: Time) {
        let next = self.threads.values().map(Thread::wakes_at).fold(end, Time::min);
        let time = next.since(self.now()).min(self.cores.until_one_is_done());
        self.clock.jump(time);
        for key in self.cores.run(time) {
            self.thread(key).state = State::Ready;
        }
    }

    fn run_ready_threads(&mut self) {
        let now = self.now();
        for _ in 0..10_000 {
            let mut threads = self.threads.iter();
            let Some((&key, _)) = threads.find(|(_, thread)| thread.wakes_at() <= now) else {
                return;
            };
            self.thread(key).state = State::Ready;
            while self.threads.get(&key).is_some_and(|thread| matches!(thread.state, State::Ready))
            {
                self.next_op(key);
            }
        }
        panic!("threads keep waking at {now:?}");
    }

    fn next_op(&mut self, key: ThreadKey) {
        let (now, elapsed) = (self.now(), self.clock.elapsed());
        if let Some(length) = self.thread(key).work.take() {
            self.record(key).work.push((elapsed, length));
        }
        let thread = self.thread(key);
        let Some(op) = thread.script.op(thread.position) else { return self.exit(key) };
        thread.position += 1;
        match op {
            Op::Compute(length) | Op::FanOut(length) => {
                let alone = self.cores.start(key, length, matches!(op, Op::FanOut(_)));
                let thread = self.thread(key);
                (thread.state, thread.work) = (State::Suspended, Some(alone));
            }
            Op::Block(length) | Op::Read(length) => {
                (thread.state, thread.work) =
                    (State::Blocked { until: now + length }, Some(length));
                if let Op::Read(_) = op {
                    self.cores.read(key);
                }
            }
            Op::Begin => {
                let request = RequestGuard::new(self.activity.clone(), Kind::Full);
                self.thread(key).request = Some((request, elapsed));
            }
            Op::End => {
                let (_request, start) = thread.request.take().unwrap();
                self.record(key).requests.push(start..elapsed);
            }
            Op::Acquire(semaphore) => self.acquire(key, semaphore),
            Op::Release(semaphore) => self.release(semaphore),
            Op::Checkpoint => _ = self.ask(key, true),
            Op::SkipUnlessAskedToYield(ops) => {
                if self.ask(key, false) {
                    self.thread(key).position += ops;
                }
            }
        }
    }

    fn acquire(&mut self, key: ThreadKey, semaphore: Semaphore) {
        let (permits, queue) = self.semaphores.entry(semaphore).or_insert(semaphore.initial());
        if *permits > 0 {
            *permits -= 1;
        } else {
            queue.push_back(key);
            self.thread(key).state = State::Suspended;
        }
    }

    fn release(&mut self, semaphore: Semaphore) {
        let (permits, queue) = self.semaphores.entry(semaphore).or_insert(semaphore.initial());
        match queue.pop_front() {
            Some(key) => self.thread(key).state = State::Ready,
            None => *permits += 1,
        }
    }

    fn exit(&mut self, key: ThreadKey) {
        if self.threads.remove(&key).is_some_and(|thread| thread.step.is_some()) {
            self.observe();
            self.controller.remove_thread(key, &mut self.cores);
            self.wake_threads();
        }
    }

    /// As the driver does for `checkpoint`, or for `should_yield`. Returns whether the thread goes on.
    fn ask(&mut self, key: ThreadKey, may_pause: bool) -> bool {
        let (now, elapsed, version) = (self.now(), self.clock.elapsed(), self.activity.version());
        if !self.is_paced {
            return true;
        }
        self.cores.set_paced(key);
        let step = self.thread(key).step.take();
        let decision = match step {
            Some((_, permit, seen)) if permit.holds(now, || seen == version) => {
                Decision::Go(permit)
            }
            _ => self.decide(key, step.map(|(start, ..)| start), may_pause),
        };
        match decision {
            Decision::Go(permit) => {
                self.thread(key).step = Some((now, permit, self.activity.version()));
                if let Some(since) = mem::take(&mut self.thread(key).paused_since) {
                    self.record(key).pauses.push(since..elapsed);
                }
                if !permit.is_turn {
                    self.record(key).passes.push(elapsed);
                }
                return true;
            }
            Decision::Pause(mut wake) if may_pause => {
                // The driver looks once more after it has asked for the end of a request.
                if wake.on_request_end
                    && let Decision::Pause(again) = self.decide(key, None, may_pause)
                {
                    wake = again;
                }
                let request_end = wake.on_request_end.then(|| {
                    self.activity.notify_pacers_at_end();
                    self.activity.event(Waiters::Pacers).listen()
                });
                let thread = self.thread(key);
                thread.state = State::Paused { until: wake.at, request_end };
                thread.paused_since.get_or_insert(elapsed);
                thread.position -= 1;
                self.record(key).sleeps += 1;
            }
            Decision::Yield | Decision::Pause(_) => {}
        }
        false
    }

    /// A yield takes no time here, as a request is counted the moment that it arrives.
    fn decide(
        &mut self,
        key: ThreadKey,
        mut step_start: Option<Time>,
        may_pause: bool,
    ) -> Decision {
        loop {
            self.observe();
            let caller =
                Caller { thread: key, task: TaskKey(key.0), step_start: step_start.take() };
            let decision = match may_pause {
                true => self.controller.checkpoint(caller, &mut self.cores),
                false => self.controller.peek(caller, &mut self.cores),
            };
            self.wake_threads();
            if decision != Decision::Yield {
                return decision;
            }
        }
    }

    fn observe(&mut self) {
        self.activity.set_timed(true);
        self.controller.observe(self.now(), self.activity.snapshot(self.now()).0, self.has_backlog);
    }

    fn wake_threads(&mut self) {
        while let Some(key) = self.controller.take_wakeup() {
            self.thread(key).state = State::Ready;
        }
    }
}
