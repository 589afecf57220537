//! Random sequences of operations, against a reference that is too simple to be wrong in the same
//! way: it counts whole seconds, and scans one list for whatever can happen next.
//!
//! There is one worker, so that what starts when never depends on a race. Jitter is left out for the
//! same reason.

use std::time::{Duration, SystemTime};

use proptest::prelude::*;
use proptest::{collection, option, sample};

use crate::rig::*;

const NAMES: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Copy, Debug)]
enum First {
    Default,
    After(i64),
    /// From the wall clock's present time.
    At(i64),
}

/// What one try does.
#[derive(Clone, Copy, Debug)]
struct Try {
    takes: i64,
    fails: bool,
    again_in: Option<i64>,
    stops: bool,
}

#[derive(Clone, Debug)]
struct Spec {
    name: &'static str,
    token: usize,
    first: First,
    /// The period, and whether it is a fixed delay.
    every: Option<(i64, bool)>,
    times: Option<u32>,
    until: Option<i64>,
    when_idle: Option<(i64, i64)>,
    skip_if_late: Option<i64>,
    lane: Option<&'static str>,
    attempts: u32,
    unique: Option<OnDuplicate>,
    /// Used in turn.
    tries: Vec<Try>,
}

#[derive(Clone, Debug)]
enum Op {
    Spawn(Spec),
    Cancel(usize),
    CancelToken(usize),
    Pause(usize),
    Resume(usize),
    RunNow(usize),
    RequestStarts,
    RequestEnds,
    Advance(i64),
    Jump(i64),
    StepWall(i64),
}

fn spec() -> impl Strategy<Value = Spec> {
    let first = prop_oneof![
        Just(First::Default),
        (0..9i64).prop_map(First::After),
        (-9..9i64).prop_map(First::At)
    ];
    let one_try = (
        prop_oneof![Just(0), 0..7i64],
        any::<bool>(),
        option::weighted(0.15, 1..9i64),
        prop::bool::weighted(0.05),
    )
        .prop_map(|(takes, fails, again_in, stops)| Try { takes, fails, again_in, stops });
    let timing = (
        first,
        option::of((1..7i64, prop::bool::weighted(0.3))),
        option::weighted(0.3, 0..5u32),
        option::weighted(0.3, 0..40i64),
    );
    let holds = (
        option::weighted(0.4, (0..5i64, 0..12i64)),
        option::weighted(0.3, 0..8i64),
        option::weighted(0.3, sample::select(&NAMES[..])),
    );
    let unique =
        option::weighted(0.4, sample::select(vec![OnDuplicate::Keep, OnDuplicate::Replace]));
    (
        sample::select(&NAMES[..]),
        0..3usize,
        timing,
        holds,
        1..4u32,
        unique,
        collection::vec(one_try, 1..4),
    )
        .prop_map(
            |(
                name,
                token,
                (first, every, times, until),
                (when_idle, skip_if_late, lane),
                attempts,
                unique,
                tries,
            )| Spec {
                name,
                token,
                first,
                every,
                times,
                until,
                when_idle,
                skip_if_late,
                lane,
                attempts,
                unique,
                tries,
            },
        )
}

fn op() -> impl Strategy<Value = Op> {
    let task = || 0..99usize;
    prop_oneof![
        10 => spec().prop_map(Op::Spawn),
        2 => task().prop_map(Op::Cancel),
        1 => (0..3usize).prop_map(Op::CancelToken),
        2 => task().prop_map(Op::Pause),
        3 => task().prop_map(Op::Resume),
        3 => task().prop_map(Op::RunNow),
        3 => Just(Op::RequestStarts),
        5 => Just(Op::RequestEnds),
        12 => (1..9i64).prop_map(Op::Advance),
        2 => (1..20i64).prop_map(Op::Jump),
        1 => (-20..20i64).prop_map(Op::StepWall),
    ]
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum When {
    Mono(i64),
    Wall(i64),
}

/// What a live task is doing.
#[derive(Clone, Copy, Debug)]
enum Doing {
    Waiting(When),
    Held { since: i64, place: u32 },
    Running { ends: i64, this: Try },
}

struct Task {
    spec: Spec,
    doing: Result<Doing, Outcome>,
    slot: Option<When>,
    until: i64,
    calls: usize,
    runs: u32,
    /// The tries so far of a run that is not over.
    tried: u32,
    again_in: Option<i64>,
    last: Outcome,
    paused: bool,
    urged: bool,
    queued: bool,
    cancelled: bool,
    replaced: bool,
    triggered: bool,
}

/// Time is in half seconds, so that "just after" a whole second is an odd number.
#[derive(Default)]
struct Reference {
    now: i64,
    /// The wall clock, less `now`.
    offset: i64,
    in_flight: u32,
    last_end: i64,
    places: u32,
    tasks: Vec<Task>,
    starts: Vec<(String, i64, StartReason)>,
}

impl Reference {
    fn mono(&self, when: When) -> i64 {
        match when {
            When::Mono(time) => time,
            When::Wall(time) => time - self.offset,
        }
    }

    fn allowed(&self, task: &Task, when: When) -> bool {
        self.mono(when).max(self.now) + self.offset <= task.until
    }

    fn is_idle(&self, quiet: i64) -> bool {
        self.in_flight == 0 && self.now >= self.last_end + 2 * quiet
    }

    fn waiting_for(&self, when: When) -> Doing {
        let past = matches!(when, When::Wall(_)) && self.mono(when) <= self.now;
        Doing::Waiting(if past { When::Mono(self.now) } else { when })
    }

    /// The next run of a series, apart from retries.
    fn next_run(&self, task: &Task, stopped: bool) -> Option<When> {
        let more =
            task.spec.every.is_some() && task.spec.times.is_none_or(|times| task.runs < times);
        let asked = task.again_in.map(|delay| When::Mono(self.now + 2 * delay));
        let next = if task.queued { Some(When::Mono(self.now)) } else { asked.or(task.slot) };
        next.filter(|&next| more && (!stopped || task.triggered) && self.allowed(task, next))
    }

    /// The index of the task whose handle `spawn` returns.
    fn spawn(&mut self, spec: Spec) -> Option<usize> {
        let slot = match spec.first {
            First::Default => When::Mono(self.now + spec.every.map_or(0, |(period, _)| 2 * period)),
            First::After(delay) => When::Mono(self.now + 2 * delay),
            First::At(ahead) => When::Wall(self.now + self.offset + 2 * ahead),
        };
        let task = Task {
            doing: Ok(self.waiting_for(slot)),
            slot: Some(slot),
            until: spec.until.map_or(i64::MAX, |ahead| self.now + self.offset + 2 * ahead),
            calls: 0,
            runs: 0,
            tried: 0,
            again_in: None,
            last: Outcome::Skipped,
            paused: false,
            urged: false,
            queued: false,
            cancelled: false,
            replaced: false,
            triggered: false,
            spec: spec.clone(),
        };
        if spec.times.is_some_and(|times| times == 0 || times > 1 && spec.every.is_none())
            || !self.allowed(&task, slot)
        {
            return None;
        }
        for index in (0..self.tasks.len()).rev() {
            let old = &self.tasks[index];
            let Ok(doing) = old.doing else { continue };
            let (running, has_more) = match doing {
                Doing::Running { this, .. } => (true, self.next_run(old, this.stops).is_some()),
                Doing::Waiting(when) => (false, self.allowed(old, when)),
                Doing::Held { .. } => (false, self.allowed(old, When::Mono(self.now))),
            };
            match spec.unique.filter(|_| old.spec.unique.is_some() && old.spec.name == spec.name) {
                Some(OnDuplicate::Keep) if has_more && !old.cancelled && !old.replaced => {
                    self.tasks[index].triggered = true;
                    return Some(index);
                }
                Some(OnDuplicate::Replace) if running => self.tasks[index].replaced = true,
                Some(OnDuplicate::Replace) => self.cancel(index),
                _ => {}
            }
        }
        self.tasks.push(task);
        Some(self.tasks.len() - 1)
    }

    fn cancel(&mut self, index: usize) {
        let task = &mut self.tasks[index];
        task.cancelled = true;
        if matches!(task.doing, Ok(Doing::Waiting(_) | Doing::Held { .. })) {
            task.doing = Err(Outcome::Cancelled);
        }
    }

    fn run_now(&mut self, index: usize) {
        match self.tasks[index].doing {
            Ok(Doing::Running { .. }) => return self.tasks[index].queued = true,
            Ok(Doing::Waiting(when))
                if self.mono(when) > self.now
                    && self.allowed(&self.tasks[index], When::Mono(self.now)) =>
            {
                self.tasks[index].doing = Ok(Doing::Waiting(When::Mono(self.now)));
            }
            _ => {}
        }
        // Calls merge, also with one that waits behind a retry.
        (self.tasks[index].urged, self.tasks[index].queued) = (true, false);
    }

    /// Does all that can be done without time passing.
    fn settle(&mut self) {
        loop {
            let running = |task: &Task| matches!(task.doing, Ok(Doing::Running { .. }));
            let progress = match self.tasks.iter().position(running) {
                Some(index) => self.finish(index),
                None => self.end_or_skip() || self.start_held() || self.hold_next_due(),
            };
            if !progress {
                return;
            }
        }
    }

    fn end_or_skip(&mut self) -> bool {
        for index in 0..self.tasks.len() {
            let task = &self.tasks[index];
            if task.doing.is_ok() && self.now + self.offset > task.until {
                self.tasks[index].doing = Err(task.last.clone());
                return true;
            }
            let (Ok(Doing::Held { .. }), Some(limit), Some(slot)) =
                (&task.doing, task.spec.skip_if_late, task.slot)
            else {
                continue;
            };
            if task.urged || task.tried > 0 {
                continue;
            }
            let behind = (self.now - self.mono(slot)).max(0);
            let late = match task.spec.every {
                Some((period, false)) => behind % (2 * period),
                _ => behind,
            };
            // The run now stands for the latest slot.
            self.tasks[index].slot = Some(match slot {
                When::Mono(time) => When::Mono(time + behind - late),
                When::Wall(time) => When::Wall(time + behind - late),
            });
            if late > 2 * limit {
                self.pass_slot(index);
                let task = &self.tasks[index];
                let next = task.slot.filter(|&slot| self.allowed(task, slot));
                self.tasks[index].doing = next.map(Doing::Waiting).ok_or(task.last.clone());
                return true;
            }
        }
        false
    }

    fn pass_slot(&mut self, index: usize) {
        let task = &self.tasks[index];
        let late = task.slot.map_or(0, |slot| self.now - self.mono(slot));
        self.tasks[index].slot = task.spec.every.map(|(period, fixed)| {
            When::Mono(self.now + 2 * period - if fixed { 0 } else { late.rem_euclid(2 * period) })
        });
    }

    fn hold_next_due(&mut self) -> bool {
        let due = self.tasks.iter().enumerate().filter_map(|(index, task)| match task.doing {
            Ok(Doing::Waiting(when)) if self.mono(when) <= self.now => {
                Some((self.mono(when), index, when))
            }
            _ => None,
        });
        let Some((time, index, when)) = due.min_by_key(|&(time, index, _)| (time, index)) else {
            return false;
        };
        self.places += 1;
        let since = if when == When::Mono(time) { time } else { self.now };
        self.tasks[index].doing = Ok(Doing::Held { since, place: self.places });
        true
    }

    fn start_held(&mut self) -> bool {
        let ready = self.tasks.iter().enumerate().filter_map(|(index, task)| {
            let Ok(Doing::Held { since, place }) = task.doing else { return None };
            let reason = match task.spec.when_idle.filter(|_| !task.urged) {
                None => StartReason::Due,
                Some((quiet, _)) if self.is_idle(quiet) => StartReason::Idle,
                Some((_, max_wait)) if self.now >= since + 2 * max_wait => StartReason::MaxWait,
                Some(_) => return None,
            };
            (!task.paused).then_some((place, index, reason))
        });
        let Some((_, index, reason)) = ready.min_by_key(|&(place, ..)| place) else { return false };
        let task = &self.tasks[index];
        let early = task.urged && task.slot.is_some_and(|slot| self.mono(slot) > self.now);
        if task.tried == 0 && !early {
            self.pass_slot(index);
        }
        let task = &mut self.tasks[index];
        let this = task.spec.tries[task.calls % task.spec.tries.len()];
        task.runs += u32::from(task.tried == 0);
        (task.calls, task.tried, task.urged) = (task.calls + 1, task.tried + 1, false);
        task.again_in = this.again_in.or(task.again_in).filter(|_| !this.stops);
        task.triggered = false;
        task.doing = Ok(Doing::Running { ends: self.now + 2 * this.takes, this });
        self.starts.push((task.spec.name.into(), self.now, reason));
        true
    }

    fn finish(&mut self, index: usize) -> bool {
        let (now, task) = (self.now, &mut self.tasks[index]);
        let Ok(Doing::Running { ends, this }) = task.doing else { unreachable!() };
        if now < ends && !task.cancelled {
            return false;
        }
        task.last = match (task.cancelled, this.fails) {
            (true, _) => Outcome::Cancelled,
            (false, true) => Outcome::Failed("no".into()),
            (false, false) => Outcome::Completed,
        };
        let wants_retry =
            this.fails && !task.cancelled && !this.stops && task.tried < task.spec.attempts;
        let retry = When::Mono(now + (2 << (task.tried - 1)));
        let mut next =
            Some(retry).filter(|&at| wants_retry && self.allowed(&self.tasks[index], at));
        if next.is_none() {
            let task = &mut self.tasks[index];
            let fixed = task.spec.every.and_then(|(period, fixed)| fixed.then_some(period));
            let (asked, slot) = (task.again_in.take(), task.slot);
            let after = |delay: i64| When::Mono(now + 2 * delay);
            let fixed = fixed
                .map(after)
                .filter(|&end| slot.is_none_or(|slot| self.mono(slot) < self.mono(end)));
            self.tasks[index].slot = asked.map(after).or(fixed).or(slot);
            next = self.next_run(&self.tasks[index], this.stops);
            let task = &mut self.tasks[index];
            (task.tried, task.urged, task.queued) = (0, task.queued, false);
        }
        let task = &self.tasks[index];
        self.tasks[index].doing = match next {
            Some(_) if task.cancelled || task.replaced => Err(Outcome::Cancelled),
            Some(when) => Ok(self.waiting_for(when)),
            None => Err(task.last.clone()),
        };
        true
    }
}

fn span(seconds: i64) -> Duration {
    secs(seconds.unsigned_abs())
}

fn shifted(time: SystemTime, seconds: i64) -> SystemTime {
    if seconds < 0 { time - span(seconds) } else { time + span(seconds) }
}

fn spawn(rig: &Rig, token: &CancelToken, spec: &Spec) -> Option<TaskHandle> {
    let tries = spec.tries.clone();
    let job = rig.job(move |ctx, call| {
        let this = tries[(call as usize - 1) % tries.len()];
        if let Some(delay) = this.again_in {
            ctx.run_again_in(span(delay));
        }
        this.stops.then(|| ctx.stop());
        ctx.sleep(span(this.takes))?;
        if this.fails { Err("no".into()) } else { Ok(()) }
    });
    let mut task = rig
        .scheduler
        .task(token, spec.name)
        .every(spec.every.map(|(period, _)| span(period)))
        .times(spec.times)
        .until(spec.until.map(|ahead| shifted(rig.clock.wall(), ahead)))
        .skip_if_late(spec.skip_if_late.map(span))
        .retry(Retry::attempts(spec.attempts))
        .unique(spec.unique);
    task = match spec.first {
        First::Default => task,
        First::After(delay) => task.after(span(delay)),
        First::At(ahead) => task.at(shifted(rig.clock.wall(), ahead)),
    };
    if let Some((_, true)) = spec.every {
        task = task.fixed_delay();
    }
    if let Some((quiet, max_wait)) = spec.when_idle {
        task = task.when_idle(span(quiet), span(max_wait));
    }
    if let Some(lane) = spec.lane {
        task = task.lane(lane);
    }
    task.spawn(job).ok()
}

fn check(ops: Vec<Op>) -> Result<(), TestCaseError> {
    let (rig, mut model) = (Rig::workers(1), Reference::default());
    let mut tokens = [(); 3].map(|()| rig.cancel.child());
    let mut handles: Vec<TaskHandle> = Vec::new();
    for mut op in ops {
        if let Op::Cancel(task) | Op::Pause(task) | Op::Resume(task) | Op::RunNow(task) = &mut op {
            let Some(index) = task.checked_rem(handles.len()) else { continue };
            *task = index;
        }
        match op {
            // A skip comes a nanosecond after a whole second, which the reference cannot follow once
            // a fixed delay is measured from it.
            Op::Spawn(Spec { every: Some((_, true)), skip_if_late: Some(_), .. }) => {}
            Op::Spawn(spec) => {
                let handle = spawn(&rig, &tokens[spec.token], &spec);
                let index = model.spawn(spec);
                prop_assert_eq!(handle.is_some(), index.is_some());
                handles.extend(handle.clone().filter(|_| index == Some(handles.len())));
                prop_assert_eq!(
                    handle.map(|handle| handle.id()),
                    index.map(|index| handles[index].id())
                );
            }
            Op::Cancel(task) => {
                prop_assert_eq!(handles[task].cancel(), model.tasks[task].doing.is_ok());
                model.cancel(task);
            }
            Op::CancelToken(token) => {
                std::mem::replace(&mut tokens[token], rig.cancel.child()).cancel();
                let members: Vec<_> = (0..handles.len())
                    .filter(|&task| model.tasks[task].spec.token == token)
                    .collect();
                members.into_iter().for_each(|task| model.cancel(task));
            }
            Op::Pause(task) => model.tasks[task].paused = handles[task].pause(),
            Op::Resume(task) => model.tasks[task].paused &= !handles[task].resume(),
            Op::RunNow(task) => {
                handles[task].run_now();
                model.run_now(task)
            }
            Op::RequestStarts => (rig.scheduler.request_started(), model.in_flight += 1).1,
            Op::RequestEnds if model.in_flight == 0 => {}
            Op::RequestEnds => {
                rig.scheduler.request_ended();
                (model.in_flight, model.last_end) = (model.in_flight - 1, model.now);
            }
            Op::Advance(seconds) => {
                rig.clock.advance(span(seconds));
                for _ in 0..2 * seconds {
                    model.now += 1;
                    model.settle();
                }
            }
            Op::Jump(seconds) => (rig.clock.jump(span(seconds)), model.now += 2 * seconds).1,
            Op::StepWall(seconds) => {
                rig.clock.set_wall(shifted(rig.clock.wall(), seconds));
                model.offset += 2 * seconds;
            }
        }
        rig.settle();
        model.settle();
        let starts = rig.starts().into_iter().map(|start| (start.name, start.at, start.reason));
        let expected =
            model.starts.iter().map(|(name, at, reason)| (name.clone(), span(*at) / 2, *reason));
        prop_assert_eq!(Vec::from_iter(starts), Vec::from_iter(expected));
        let outcomes = model.tasks.iter().map(|task| task.doing.clone().err());
        prop_assert_eq!(Vec::from_iter(handles.iter().map(outcome)), Vec::from_iter(outcomes));
    }
    Ok(())
}

/// With several workers the order within an instant is a race, but these rules hold for every order.
fn check_exclusion(specs: Vec<Spec>, busy: Vec<bool>) -> Result<(), TestCaseError> {
    let rig = Rig::workers(4);
    let events = rig.scheduler.events();
    let spawned =
        specs.iter().filter_map(|spec| Some((spawn(&rig, &rig.cancel, spec)?.id(), spec)));
    let mut known = std::collections::HashMap::new();
    spawned.for_each(|(id, spec)| _ = known.entry(id).or_insert(spec));
    let mut running: Vec<(TaskId, &Spec)> = Vec::new();
    for busy in busy {
        let _request = busy.then(|| rig.scheduler.request());
        rig.advance(2);
        for event in events.try_iter() {
            match event {
                Event::Started { id, .. } => {
                    let spec = known[&id];
                    for (other_id, other) in &running {
                        prop_assert!(
                            *other_id != id && (spec.lane.is_none() || spec.lane != other.lane)
                        );
                        prop_assert!(
                            spec.unique.and(other.unique).is_none() || spec.name != other.name
                        );
                    }
                    running.push((id, spec));
                    let idle = running.iter().filter(|(_, spec)| spec.when_idle.is_some()).count();
                    prop_assert!(running.len() <= 4);
                    prop_assert!(idle <= 2);
                }
                Event::Finished { id, .. } => running.retain(|(other, _)| *other != id),
                _ => {}
            }
        }
        // No run is left waiting that nothing holds.
        for task in rig.scheduler.tasks().iter().filter(|task| task.state == TaskState::Held) {
            let spec = known[&task.id];
            let rival = running.iter().any(|(_, other)| {
                spec.lane.is_some() && spec.lane == other.lane
                    || spec.unique.and(other.unique).is_some() && spec.name == other.name
                    || spec.when_idle.and(other.when_idle).is_some()
            });
            let not_idle = spec.when_idle.is_some_and(|(quiet, _)| {
                rig.scheduler.wait_for_idle(&rig.cancel, span(quiet), ZERO).is_err()
            });
            prop_assert!(running.len() == 4 || rival || not_idle, "{task:?} is stranded");
        }
    }
    Ok(())
}

proptest! {
    #![proptest_config(support::seeded())]

    #[test]
    fn what_runs_and_when_agrees_with_the_reference(ops in collection::vec(op(), 0..60)) {
        check(ops)?;
    }

    #[test]
    fn several_workers_keep_runs_apart_and_strand_none(
        specs in collection::vec(spec(), 0..12),
        busy in collection::vec(any::<bool>(), 0..15),
    ) {
        check_exclusion(specs, busy)?;
    }
}
