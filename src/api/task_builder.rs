//! Collecting a task's options.

use std::borrow::Cow;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fastrand::Rng;

use super::{Context, TaskHandle};
use crate::cancel::CancelToken;
use crate::runtime::Engine;
use crate::schedule::options::{LastRun, OnDuplicate, Repeat, Start, TaskOptions, WhenIdle};
use crate::schedule::plan::Plan;
use crate::schedule::retry::Retry;
use crate::tasks::{self, NewJob, NewTask};
use crate::types::error::{Error, TaskResult};
use crate::types::name::Name;
use crate::util::time::Moment;

/// Marks a [`TaskBuilder`] whose task runs at most once, and so takes an `FnOnce`.
#[derive(Debug)]
pub enum OneShot {}

/// Marks a [`TaskBuilder`] whose task can run twice, and so takes an `FnMut`.
#[derive(Debug)]
pub enum Repeating {}

/// The options of a timed task. Made by [`Scheduler::task`](crate::Scheduler::task).
///
/// Options can be given in any order; of two of the same kind, the later counts. With none, the
/// task is due now. Those that take one time, duration, count or policy also take an `Option` of
/// one, where `None` changes nothing, so a schedule can be built from the fields of a request. The one exception
/// is [`catch_up`](Self::catch_up).
///
/// ```
/// # use std::time::{Duration, SystemTime};
/// # use offpeak::{CancelToken, Scheduler};
/// # let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
/// let (start, spacing, count) = (None::<SystemTime>, Some(Duration::from_secs(60)), Some(5));
///
/// let mut sent = 0;
/// scheduler.task(&cancel, "remind").at(start).every(spacing).times(count).spawn(move |_| {
///     sent += 1;
///     Ok(())
/// })?;
/// # Ok::<(), offpeak::Error>(())
/// ```
///
/// `every`, `cron` and `retry` make the task one that can run twice. Its closure must then be
/// `FnMut`, so it must borrow or clone what it has captured, and cannot give it away:
///
/// ```compile_fail,E0507
/// # use std::time::Duration;
/// # let (scheduler, cancel) = (offpeak::Scheduler::new(), offpeak::CancelToken::new());
/// let report = String::new();
/// scheduler.task(&cancel, "send").every(Duration::from_secs(1)).spawn(move |_| {
///     drop(report); // cannot move out of `report`, a captured variable in an `FnMut` closure
///     Ok(())
/// });
/// ```
#[must_use = "the task is not added until `spawn` is called"]
pub struct TaskBuilder<'a, Runs = OneShot> {
    engine: &'a Arc<Engine>,
    cancel: &'a CancelToken,
    name: Name,
    start: Start,
    /// Boxed, so that a plain timer neither builds nor moves them.
    rare: Option<Box<RareOptions>>,
    runs: PhantomData<Runs>,
}

#[derive(Debug, Default)]
struct RareOptions {
    repeat: Repeat,
    options: TaskOptions,
}

impl<'a> TaskBuilder<'a, OneShot> {
    #[inline]
    pub(crate) fn new(engine: &'a Arc<Engine>, cancel: &'a CancelToken, name: Name) -> Self {
        Self { engine, cancel, name, start: Start::default(), rare: None, runs: PhantomData }
    }

    /// Adds the task.
    ///
    /// # Errors
    ///
    /// If the schedule is impossible, the token is cancelled, the scheduler is shut down or a limit
    /// is reached. See [`Error`].
    pub fn spawn<F>(self, task: F) -> Result<TaskHandle, Error>
    where
        F: FnOnce(&Context) -> TaskResult + Send + 'static,
    {
        self.add(&mut Some(tasks::CallOnce(task)))
    }
}

impl TaskBuilder<'_, Repeating> {
    /// Adds the task. Its runs never overlap, and an error or a panic ends only the run that it
    /// happens in.
    ///
    /// # Errors
    ///
    /// If the schedule is impossible, the token is cancelled, the scheduler is shut down or a limit
    /// is reached. See [`Error`].
    pub fn spawn<F>(self, task: F) -> Result<TaskHandle, Error>
    where
        F: FnMut(&Context) -> TaskResult + Send + 'static,
    {
        self.add(&mut Some(tasks::CallRepeatedly(task)))
    }
}

impl<'a, Runs> TaskBuilder<'a, Runs> {
    /// Puts the first run `delay` from now, in monotonic time. `Duration::MAX` means never, which
    /// leaves the task to [`run_now`](TaskHandle::run_now).
    #[inline]
    pub fn after(mut self, delay: impl Into<Option<Duration>>) -> Self {
        self.start.after = delay.into().or(self.start.after);
        self
    }

    /// Puts the first run at `time` on the wall clock, or now if that has passed. A step of the
    /// clock or a resume from suspend is noticed within 5 s.
    #[inline]
    pub fn at(mut self, time: impl Into<Option<SystemTime>>) -> Self {
        self.start.at = time.into().or(self.start.at);
        self
    }

    /// Repeats the task on a grid of this period, in monotonic time. The first run comes after one
    /// period, unless [`after`](Self::after) or [`at`](Self::at) sets it and the grid's phase.
    ///
    /// Slots that are missed in an overrun or a stall merge into one run, which starts as soon as it
    /// can.
    pub fn every(self, period: impl Into<Option<Duration>>) -> TaskBuilder<'a, Repeating> {
        self.set(period.into(), |rare| &mut rare.repeat.every).repeating()
    }

    /// Measures the period of [`every`](Self::every) from the end of each run.
    pub fn fixed_delay(mut self) -> Self {
        self.rare.get_or_insert_default().repeat.fixed_delay = true;
        self
    }

    /// Repeats the task on a crontab pattern, in the system's time zone or that of
    /// [`in_zone`](Self::in_zone). It needs the `cron` feature.
    ///
    /// The fields are minute, hour, day, month and weekday, with an optional field for seconds in front. This is
    /// all that is accepted, in any letter case:
    ///
    /// | Write | For |
    /// |---|---|
    /// | `*`, `5`, `1-5`, `1,3,5` | any value, one, a range, a list |
    /// | `*/15`, `0-30/10`, `5/20` | steps: over the whole field, over a range, or from a value on |
    /// | `jan`, `January`, `mon`, `Monday` | months and weekdays, by three letters or more; 0 and 7 are Sunday |
    /// | `L`, `15W`, `LW` | as the day: the month's last, the working day nearest the 15th, the last working day |
    /// | `fri#2`, `friL`, `+fri` | as the weekday: the month's second Friday, its last, only if the day matches too |
    /// | `?` | `*`, as the day or the weekday, unless the weekday is a number |
    /// | `@hourly`, `@daily`, `@midnight`, `@weekly`, `@monthly`, `@yearly`, `@annually` | the whole pattern |
    /// | `CRON_TZ=Europe/Berlin` or `TZ=Europe/Berlin` | in front, the zone |
    /// | `# nightly` | behind, a comment |
    ///
    /// Quotes around the whole are ignored. As in crontab, if neither the day nor the weekday starts with `*`, it
    /// is enough that one of them matches.
    ///
    /// On daylight-saving days, a pattern with no `*` in its time fields runs once: at the end of
    /// the gap, or on the first pass of the repeated hour. Other patterns skip the gap and run on
    /// both passes. No slot runs twice when the wall clock steps back, unless the step is over three
    /// hours: that is taken as a correction, and the task goes on from the new time.
    #[cfg(feature = "cron")]
    pub fn cron(self, pattern: impl Into<String>) -> TaskBuilder<'a, Repeating> {
        self.set(Some(pattern.into()), |rare| &mut rare.repeat.cron).repeating()
    }

    /// Reads the [`cron`](Self::cron) pattern in this IANA time zone, such as `"Europe/Berlin"`.
    /// Any but `"UTC"` needs the system's time zone database. This needs the `cron` feature.
    #[cfg(feature = "cron")]
    pub fn in_zone(self, zone: impl Into<String>) -> Self {
        self.set(Some(zone.into()), |rare| &mut rare.repeat.zone)
    }

    /// Makes up for a slot that passed while the program was not running. `last_run` is the time of the last
    /// run, which you have stored: see [`Context::wall_time`]. Here `None` means that there has been none.
    ///
    /// If there has been none, or a slot has passed since, one run is due now, and is held like any other.
    /// Otherwise the task waits for its next slot, which with [`every`](Self::every) is one period after the last
    /// run. The grid starts at the first run. A last run in the future counts as now, and so does a run in
    /// progress of a [unique](Self::unique) namesake.
    ///
    /// It needs `every` or `cron`, and cannot be combined with `after` or `at`.
    pub fn catch_up(self, last_run: impl Into<Option<SystemTime>>) -> Self {
        let last_run = last_run.into().map_or(LastRun::Never, LastRun::At);
        self.set(Some(last_run), |rare| &mut rare.repeat.catch_up)
    }

    /// Ends the series after this many runs. Skips and retries do not count.
    pub fn times(self, runs: impl Into<Option<u32>>) -> Self {
        self.set(runs.into(), |rare| &mut rare.options.times)
    }

    /// Lets nothing start after `time` on the wall clock: not a run at `max_wait`, and not a retry. The
    /// task ends as soon as it has no run left before then.
    ///
    /// A run that is due no later than `time`, and that nothing holds, starts even if its worker wakes up to
    /// 100 ms late.
    pub fn until(self, time: impl Into<Option<SystemTime>>) -> Self {
        self.set(time.into(), |rare| &mut rare.options.until)
    }

    /// Delays each slot by a random time of up to `spread`, but never as far as the next slot or
    /// past [`until`](Self::until). It also delays each retry, by up to `spread` or its own delay, whichever is less.
    pub fn jitter(self, spread: impl Into<Option<Duration>>) -> Self {
        self.set(spread.into(), |rare| &mut rare.options.jitter)
    }

    /// Holds each run and each retry until the server has been idle for `quiet`, or until `max_wait`
    /// after it came due. It holds no thread meanwhile.
    ///
    /// Such tasks take turns, so that a quiet moment starts no stampede: within their
    /// [`lane`](Self::lane), or else all together. One with no lane starts out of turn once its
    /// `max_wait` has passed. Together they take at most half of the workers.
    pub fn when_idle(self, quiet: Duration, max_wait: Duration) -> Self {
        self.set(Some(WhenIdle { quiet, max_wait }), |rare| &mut rare.options.when_idle)
    }

    /// Skips a run that has not started within `limit` of its slot, whatever held it. Retries and
    /// [`run_now`](TaskHandle::run_now) are exempt.
    ///
    /// On the real clock, a run that was free to start in time still starts if its worker wakes up to 100 ms past the
    /// limit. So a limit of zero means "if nothing holds it", on a busy machine too.
    pub fn skip_if_late(self, limit: impl Into<Option<Duration>>) -> Self {
        self.set(limit.into(), |rare| &mut rare.options.skip_if_late)
    }

    /// Keeps the task's runs from overlapping any other in the lane of this name. The first due
    /// starts first, and a run keeps the lane while it sleeps or pauses. A series that overran goes
    /// behind the runs that came due meanwhile.
    pub fn lane(self, lane: impl Into<Cow<'static, str>>) -> Self {
        self.set(Some(lane.into().into()), |rare| &mut rare.options.lane)
    }

    /// Tries a run again when it fails or panics. Slots that pass meanwhile merge into one run, as
    /// in an overrun.
    pub fn retry(self, policy: impl Into<Option<Retry>>) -> TaskBuilder<'a, Repeating> {
        self.set(policy.into(), |rare| &mut rare.options.retry).repeating()
    }

    /// Cancels a try this long after it started, pauses included. The try sees that at its next checkpoint, as it
    /// would any cancel.
    ///
    /// If it then returns an error it has [failed](crate::Outcome::Failed), with a text that names the limit.
    /// [`retry`](Self::retry) applies, and a series goes on.
    pub fn timeout(self, limit: impl Into<Option<Duration>>) -> Self {
        self.set(limit.into(), |rare| &mut rare.options.timeout)
    }

    /// Bounds a debounce: the run is due at most this long after the oldest trigger that it stands for, however
    /// often it is replaced. It needs [`unique`](Self::unique) with [`OnDuplicate::Replace`].
    pub fn max_delay(self, limit: impl Into<Option<Duration>>) -> Self {
        self.set(limit.into(), |rare| &mut rare.options.max_delay)
    }

    /// Makes the task the only one of its name with a run to come, and lets
    /// [`find`](crate::Scheduler::find) find it. Runs of one unique name never overlap, and a trigger
    /// that arrives during a run is not lost.
    pub fn unique(self, on_duplicate: impl Into<Option<OnDuplicate>>) -> Self {
        self.set(on_duplicate.into(), |rare| &mut rare.options.unique)
    }

    #[inline]
    fn set<T>(mut self, value: Option<T>, field: fn(&mut RareOptions) -> &mut Option<T>) -> Self {
        if value.is_some() {
            *field(self.rare.get_or_insert_default()) = value;
        }
        self
    }

    #[inline]
    fn repeating(self) -> TaskBuilder<'a, Repeating> {
        let Self { engine, cancel, name, start, rare, .. } = self;
        TaskBuilder { engine, cancel, name, start, rare, runs: PhantomData }
    }

    #[inline]
    fn add(self, job: &mut dyn NewJob) -> Result<TaskHandle, Error> {
        let Self { engine, cancel, name, start, rare, .. } = self;
        let (due, plan) = match (start, rare) {
            (Start { after, at: None }, None) => {
                (Moment::Mono(engine.env.clock.now() + after.unwrap_or_default()), None)
            }
            (start, rare) => resolve(engine, start, rare)?,
        };
        let id = engine.add(cancel, NewTask { name, job, due, plan })?;
        Ok(TaskHandle::new(engine, id))
    }
}

/// The first deadline and the plan. This searches a cron pattern, so it stays outside the lock.
fn resolve(
    engine: &Engine,
    start: Start,
    rare: Option<Box<RareOptions>>,
) -> Result<(Moment, Option<Box<Plan>>), Error> {
    let now = engine.env.clock.read();
    let Some(RareOptions { repeat, mut options }) = rare.map(|rare| *rare) else {
        return Ok((now.pin_if_past(start.slot(now)?.unwrap_or(Moment::Mono(now.mono))), None));
    };
    options.catches_up = repeat.catch_up.is_some();
    // It must not reach as far as the next slot.
    options.tolerance = engine.env.clock.tolerance().min(repeat.every.unwrap_or(Duration::MAX) / 2);
    options.forgives_wake_up = !engine.env.clock.is_manual();
    let (cadence, first) = repeat.resolve(start, now)?;
    options.check(&cadence, first, now)?;
    // `Rng::new` would draw on the application's generator, and so shift its sequence.
    let rng = Rng::with_seed(RandomState::new().hash_one(()));
    let plan = Box::new(Plan::new(options, cadence, first, now, rng));
    Ok((now.pin_if_past(plan.due(now).unwrap_or(first)), Some(plan)))
}

impl<Runs> fmt::Debug for TaskBuilder<'_, Runs> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskBuilder")
            .field("name", &self.name)
            .field("start", &self.start)
            .field("rare", &self.rare)
            .finish_non_exhaustive()
    }
}
