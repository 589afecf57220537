//! What should happen, worked out by scanning one list.

use offpeak::{OnDuplicate, Outcome, StartReason};

use super::inputs::{First, Spec, Try};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum When {
    Mono(i64),
    Wall(i64),
}

/// What a live task is doing.
#[derive(Clone, Copy, Debug)]
pub enum Doing {
    Waiting(When),
    Held { since: i64, place: u32 },
    Running { ends: i64, this: Try },
}

pub struct Task {
    pub spec: Spec,
    pub doing: Result<Doing, Outcome>,
    slot: Option<When>,
    until: i64,
    calls: usize,
    runs: u32,
    /// The tries so far of a run that is not over.
    tried: u32,
    again_in: Option<i64>,
    last: Outcome,
    pub paused: bool,
    /// `run_now` has made it due, or has queued a run behind the one in progress.
    run_now: bool,
    queued: bool,
    cancelled: bool,
    replaced: bool,
    triggered: bool,
    /// When a retry or a deferred run is due.
    next_try: Option<i64>,
    is_deferred: bool,
    owed: Owed,
    /// How things stood when the latest try started.
    before: Before,
}

#[derive(Clone, Copy, Default)]
struct Before {
    slot: Option<When>,
    owed: Owed,
    by_run_now: bool,
}

/// What the next run stands for, beyond a slot.
#[derive(Clone, Copy, Default)]
struct Owed {
    extra_run: Option<When>,
    taken_over: Option<When>,
    since: Option<i64>,
    oldest_trigger: Option<i64>,
}

/// Time is in half seconds, so that "just after" a whole second is an odd number.
#[derive(Default)]
pub struct Reference {
    pub now: i64,
    /// The wall clock, less `now`.
    pub offset: i64,
    pub in_flight: u32,
    pub last_end: i64,
    places: u32,
    is_finishing: bool,
    pub tasks: Vec<Task>,
    pub starts: Vec<(String, i64, StartReason)>,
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

    fn has_come(&self, when: Option<When>) -> bool {
        when.is_some_and(|when| self.mono(when) <= self.now)
    }

    fn earlier(&self, first: Option<When>, second: Option<When>) -> Option<When> {
        first.into_iter().chain(second).min_by_key(|&when| self.mono(when))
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
        let asked = task.again_in.map(|delay| When::Mono(self.now + 2 * delay));
        let next = if task.queued { Some(When::Mono(self.now)) } else { asked.or(task.slot) };
        next.filter(|&next| self.series_goes_on(task, stopped) && self.allowed(task, next))
    }

    fn series_goes_on(&self, task: &Task, stopped: bool) -> bool {
        let has_runs_left = task.spec.times.is_none_or(|times| task.runs < times);
        task.spec.every.is_some() && has_runs_left && (!stopped || task.triggered)
    }

    /// The index of the task whose handle `spawn` returns.
    pub fn spawn(&mut self, spec: Spec) -> Option<usize> {
        let period = spec.every.map_or(0, |(period, _)| period);
        let ago = spec.catch_up.map_or(0, |ago| ago.unwrap_or(period).clamp(0, period));
        let slot = match spec.first {
            First::Default => When::Mono(self.now + 2 * (period - ago)),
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
            run_now: false,
            queued: false,
            cancelled: false,
            replaced: false,
            triggered: false,
            next_try: None,
            is_deferred: false,
            owed: Owed::default(),
            before: Before::default(),
            spec: spec.clone(),
        };
        if spec.times.is_some_and(|times| times == 0 || times > 1 && spec.every.is_none())
            || !self.allowed(&task, slot)
        {
            return None;
        }
        let namesakes = self.namesakes(&spec);
        if spec.unique == Some(OnDuplicate::Keep)
            && let Some(&old) = namesakes.iter().rfind(|&&old| self.has_run_to_come(old))
        {
            self.tasks[old].triggered = true;
            self.tasks[old].owed.oldest_trigger.get_or_insert(self.now);
            return Some(old);
        }
        let new = self.tasks.len();
        self.tasks.push(task);
        self.inherit(new, Owed { oldest_trigger: Some(self.now), ..Owed::default() });
        for old in namesakes {
            if self.is_running(old) && spec.catch_up.is_some() {
                self.tasks[new].slot = Some(When::Mono(self.now + 2 * period));
            }
            if spec.unique == Some(OnDuplicate::Replace) {
                self.replace(old, new);
            }
        }
        self.tasks[new].doing = Ok(Doing::Waiting(When::Mono(i64::MAX / 2)));
        self.wait_for_first_run(new);
        Some(new)
    }

    /// The live unique tasks of that name, if `spec` is unique itself.
    fn namesakes(&self, spec: &Spec) -> Vec<usize> {
        let is_namesake = |task: &Task| {
            task.doing.is_ok()
                && spec.unique.and(task.spec.unique).is_some()
                && task.spec.name == spec.name
        };
        (0..self.tasks.len()).filter(|&index| is_namesake(&self.tasks[index])).collect()
    }

    fn is_running(&self, index: usize) -> bool {
        matches!(self.tasks[index].doing, Ok(Doing::Running { .. }))
    }

    fn is_current(&self, index: usize) -> bool {
        !self.tasks[index].cancelled && !self.tasks[index].replaced
    }

    fn has_run_to_come(&self, index: usize) -> bool {
        let task = &self.tasks[index];
        let has_more = match task.doing {
            Ok(Doing::Running { this, .. }) => self.next_run(task, this.stops).is_some(),
            Ok(Doing::Waiting(when)) => self.allowed(task, when),
            Ok(Doing::Held { .. }) => self.allowed(task, When::Mono(self.now)),
            Err(_) => false,
        };
        has_more && self.is_current(index)
    }

    fn replace(&mut self, old: usize, new: usize) {
        if self.is_current(old) {
            let task = &self.tasks[old];
            let due = match task.doing {
                Ok(Doing::Running { this, .. }) => self.next_run(task, this.stops),
                Ok(Doing::Waiting(when)) => Some(when),
                Ok(Doing::Held { since, .. }) => Some(When::Mono(since)),
                Err(_) => None,
            };
            let came_due = due.filter(|_| self.has_come(due)).map(|due| match due {
                When::Mono(time) => time,
                When::Wall(_) => self.now,
            });
            self.inherit(new, self.owed_by(old, came_due));
            self.tasks[new].paused |= self.tasks[old].paused;
        }
        if self.is_running(old) { self.tasks[old].replaced = true } else { self.cancel(old) }
    }

    fn owed_by(&self, index: usize, came_due: Option<i64>) -> Owed {
        let task = &self.tasks[index];
        let since = task.owed.since.or(came_due);
        let latest_slot = task.slot.filter(|_| since.is_some() && self.has_come(task.slot));
        let extra_run = (task.next_try.map(When::Mono))
            .or(latest_slot.map(|slot| self.latest_slot(task, slot)))
            .or(task.owed.extra_run.filter(|_| self.has_come(task.owed.extra_run)))
            .or(task.owed.taken_over)
            .or(since.map(When::Mono));
        Owed { extra_run, since, ..task.owed }
    }

    fn inherit(&mut self, index: usize, from: Owed) {
        let Task { spec, owed, .. } = &self.tasks[index];
        let taken_over = from.extra_run.filter(|_| spec.every.is_some());
        let bound = from
            .oldest_trigger
            .zip(spec.max_delay)
            .map(|(time, limit)| When::Mono(time + 2 * limit));
        self.tasks[index].owed = Owed {
            extra_run: self.earlier(self.earlier(owed.extra_run, taken_over), bound),
            taken_over: self.earlier(owed.taken_over, from.extra_run),
            since: owed.since.into_iter().chain(from.since).min(),
            oldest_trigger: owed.oldest_trigger.into_iter().chain(from.oldest_trigger).min(),
        };
    }

    fn wait_for_first_run(&mut self, index: usize) {
        let task = &self.tasks[index];
        let first =
            self.earlier(task.slot, task.owed.extra_run).filter(|&when| self.allowed(task, when));
        if let (Ok(Doing::Waiting(when)), Some(first)) = (&task.doing, first)
            && !self.has_come(Some(*when))
        {
            self.tasks[index].doing = Ok(self.waiting_for(first));
        }
    }

    /// Returns whether no run is in progress.
    pub fn stop_starting(&mut self) -> bool {
        self.is_finishing = true;
        !(0..self.tasks.len()).any(|index| self.is_running(index))
    }

    pub fn resume(&mut self, index: usize) {
        for other in self.namesakes(&self.tasks[index].spec) {
            self.tasks[other].paused &= !self.tasks[other].replaced;
        }
        self.tasks[index].paused = false;
    }

    pub fn cancel(&mut self, index: usize) {
        let task = &mut self.tasks[index];
        task.cancelled = true;
        if matches!(task.doing, Ok(Doing::Waiting(_) | Doing::Held { .. })) {
            task.doing = Err(Outcome::Cancelled);
        }
    }

    /// Returns whether there is a run to give.
    pub fn run_now(&mut self, index: usize) -> bool {
        let task = &self.tasks[index];
        let has_run_left = match task.doing {
            Ok(Doing::Running { this, .. }) => self.series_goes_on(task, this.stops),
            ref doing => doing.is_ok(),
        };
        let is_in_time = self.allowed(task, When::Mono(self.now));
        if !has_run_left || !is_in_time || !self.is_current(index) || self.is_finishing {
            return false;
        }
        if matches!(task.doing, Ok(Doing::Waiting(when)) if self.mono(when) > self.now) {
            self.tasks[index].doing = Ok(Doing::Waiting(When::Mono(self.now)));
        }
        // Calls merge, also with one that waits behind a retry.
        let is_running = self.is_running(index);
        (self.tasks[index].run_now, self.tasks[index].queued) = (!is_running, is_running);
        true
    }

    /// Does all that can be done without time passing.
    pub fn settle(&mut self) {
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
            if Self::is_by_run_now(task) || task.tried > 0 {
                continue;
            }
            // The run now stands for the latest slot.
            let slot = self.latest_slot(task, slot);
            let extra_run = task.owed.extra_run.filter(|_| self.has_come(task.owed.extra_run));
            let due = extra_run.filter(|_| !self.has_come(Some(slot))).unwrap_or(slot);
            self.tasks[index].slot = Some(slot);
            if self.now - self.mono(due) > 2 * limit {
                if self.covers_slot(&self.tasks[index]) {
                    self.pass_slot(index);
                }
                let task = &mut self.tasks[index];
                (task.owed, task.next_try, task.is_deferred, task.again_in) = Default::default();
                let task = &self.tasks[index];
                let next = task.slot.filter(|&slot| self.allowed(task, slot));
                self.tasks[index].doing = next.map(Doing::Waiting).ok_or(task.last.clone());
                return true;
            }
        }
        false
    }

    fn latest_slot(&self, task: &Task, slot: When) -> When {
        let Some((period, false)) = task.spec.every else { return slot };
        let behind = (self.now - self.mono(slot)).max(0);
        let whole_periods = behind - behind % (2 * period);
        match slot {
            When::Mono(time) => When::Mono(time + whole_periods),
            When::Wall(time) => When::Wall(time + whole_periods),
        }
    }

    fn is_by_run_now(task: &Task) -> bool {
        task.run_now || (task.is_deferred && task.before.by_run_now)
    }

    fn covers_slot(&self, task: &Task) -> bool {
        let is_early = Self::is_by_run_now(task) || self.has_come(task.owed.extra_run);
        match task.tried {
            0 => !is_early || self.has_come(task.slot) || task.spec.every.is_none(),
            _ => task.is_deferred && self.has_come(task.slot),
        }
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
            let since = task.owed.since.unwrap_or(since);
            let reason = match task.spec.when_idle.filter(|_| !task.run_now) {
                None => StartReason::Due,
                Some((quiet, _)) if self.is_idle(quiet) => StartReason::Idle,
                Some((_, max_wait)) if self.now >= since + 2 * max_wait => StartReason::MaxWait,
                Some(_) => return None,
            };
            (!task.paused && !self.is_finishing).then_some((place, index, since, reason))
        });
        let Some((_, index, since, reason)) = ready.min_by_key(|&(place, ..)| place) else {
            return false;
        };
        let task = &self.tasks[index];
        let owed = Owed { since: Some(since), ..task.owed };
        let before = Before { slot: task.slot, owed, by_run_now: Self::is_by_run_now(task) };
        if self.covers_slot(task) {
            self.pass_slot(index);
        }
        let task = &mut self.tasks[index];
        let this = task.spec.tries[task.calls % task.spec.tries.len()];
        task.runs += u32::from(task.tried == 0);
        (task.calls, task.tried, task.run_now) = (task.calls + 1, task.tried + 1, false);
        task.again_in = this.again_in.or(task.again_in).filter(|_| !this.stops);
        task.before = before;
        (task.triggered, task.owed, task.next_try, task.is_deferred) = Default::default();
        let takes = this.takes.min(task.spec.timeout.unwrap_or(i64::MAX));
        task.doing = Ok(Doing::Running { ends: self.now + 2 * takes, this });
        self.starts.push((task.spec.name.into(), self.now, reason));
        true
    }

    fn finish(&mut self, index: usize) -> bool {
        let (now, task) = (self.now, &mut self.tasks[index]);
        let Ok(Doing::Running { ends, this }) = task.doing else { unreachable!() };
        if now < ends && !task.cancelled {
            return false;
        }
        let timeout = task.spec.timeout.filter(|&limit| this.takes > limit);
        let next = match this.defers {
            Some(delay) if !task.cancelled && !this.stops && timeout.is_none() => {
                self.defer(index, delay)
            }
            _ => {
                task.last = match (task.cancelled, timeout, this.fails) {
                    (true, ..) => Outcome::Cancelled,
                    (_, Some(limit), _) => {
                        Outcome::Failed(format!("timed out after {limit}s: cancelled"))
                    }
                    (_, None, true) => Outcome::Failed("no".into()),
                    (_, None, false) => Outcome::Completed,
                };
                self.retry(index, this).or_else(|| self.end_run(index, this))
            }
        };
        let task = &self.tasks[index];
        let successor =
            self.namesakes(&task.spec).into_iter().rfind(|&other| self.is_current(other));
        if let Some(successor) = successor.filter(|_| task.replaced && !task.cancelled) {
            self.inherit(successor, self.owed_by(index, None));
            self.wait_for_first_run(successor);
        }
        self.tasks[index].doing = match next {
            Some(_) if !self.is_current(index) => Err(Outcome::Cancelled),
            Some(when) => Ok(self.waiting_for(when)),
            None => Err(self.tasks[index].last.clone()),
        };
        true
    }

    /// These three return when the task's next try is due.
    fn defer(&mut self, index: usize, delay: i64) -> Option<When> {
        let (now, task) = (self.now, &mut self.tasks[index]);
        task.tried -= 1;
        task.runs -= u32::from(task.tried == 0);
        let oldest_trigger = task.before.owed.oldest_trigger.or(task.owed.oldest_trigger);
        (task.slot, task.owed) = (task.before.slot, Owed { oldest_trigger, ..task.before.owed });
        (task.next_try, task.is_deferred) = (Some(now + 2 * delay), true);
        (task.run_now, task.queued) = (task.queued, false);
        let next = When::Mono(if task.run_now { now } else { now + 2 * delay });
        Some(next).filter(|&next| self.allowed(&self.tasks[index], next))
    }

    fn retry(&mut self, index: usize, this: Try) -> Option<When> {
        let task = &self.tasks[index];
        let may_retry = !this.stops && !this.no_retry && task.tried < task.spec.attempts;
        let at = self.now + (2 << (task.tried - 1));
        if !matches!(task.last, Outcome::Failed(_))
            || !may_retry
            || !self.allowed(task, When::Mono(at))
        {
            return None;
        }
        self.tasks[index].next_try = Some(at);
        Some(When::Mono(at))
    }

    fn end_run(&mut self, index: usize, this: Try) -> Option<When> {
        let (now, task) = (self.now, &mut self.tasks[index]);
        let fixed = task.spec.every.and_then(|(period, fixed)| fixed.then_some(period));
        let (asked, slot) = (task.again_in.take(), task.slot);
        let after = |delay: i64| When::Mono(now + 2 * delay);
        let fixed = fixed
            .map(after)
            .filter(|&end| slot.is_none_or(|slot| self.mono(slot) < self.mono(end)));
        self.tasks[index].slot = asked.map(after).or(fixed).or(slot);
        let next = self.next_run(&self.tasks[index], this.stops);
        let task = &mut self.tasks[index];
        (task.tried, task.run_now, task.queued) = (0, task.queued, false);
        next
    }
}
