//! The life of a task: when its next run is due, what may hold that run back, and what follows it.
//!
//! ```text
//!             due            start             finish
//!   waiting ───────▶ held ─────────▶ running ─────────▶ ended
//!      ▲              │ skip            │
//!      └──────────────┴─────────────────┘ next slot, retry or defer
//! ```
//!
//! Every option acts through this one machine. A one-shot timer with no options is its trivial
//! case, and carries no [`Plan`] until something is asked of it.

mod limits;
mod owed;

use std::time::Duration;

use fastrand::Rng;

use super::options::TaskOptions;
use super::repeat::Cadence;
use crate::util::time::{self, Moment, Now, TICK, Time, Wall};

/// A run that keeps deferring itself by less than this waits this long instead, and then twice as long
/// each time, up to the longest. Otherwise it would spin.
const SHORTEST_DEFERRAL: Duration = Duration::from_millis(1);
const LONGEST_IMPOSED_DEFERRAL: Duration = Duration::from_millis(100);

/// A slot, and the jitter drawn for it.
#[derive(Clone, Copy, Debug)]
struct Slot {
    plain: Moment,
    jitter: Duration,
}

impl Slot {
    fn due(self) -> Moment {
        self.plain + self.jitter
    }
}

/// The state of a `run_now` call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum RunNowState {
    None,
    Now,
    /// After the run in progress and its retries.
    Queued,
}

/// What a run has chosen for its series.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NextRunOverride {
    AgainIn(Duration),
    Stop,
}

/// How things stood when the latest try started, so that a deferral can put its run back.
#[derive(Clone, Copy, Debug, Default)]
struct Started {
    slot: Option<Slot>,
    /// When its run came due.
    since: Time,
    by_run_now: bool,
    extra_run: Option<Moment>,
    oldest_trigger: Option<Time>,
}

#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) options: TaskOptions,
    pub(crate) paused: bool,
    /// A newer unique task has taken away the runs to come.
    pub(crate) replaced: bool,
    /// A unique trigger has been merged into the next run since this one started.
    triggered: bool,
    /// The first of the unique triggers that the next run stands for.
    oldest_trigger: Option<Time>,
    cadence: Cadence,
    /// The first slot that no run or skip has covered.
    slot: Option<Slot>,
    /// When a run is due although no slot has come: one that was taken over, or that `max_delay` calls for.
    extra_run: Option<Moment>,
    /// When a run is due that was taken over from a namesake. It is kept so that a successor can take it over too.
    taken_over: Option<Moment>,
    retry_at: Option<Time>,
    /// The try in progress has called `no_retry`.
    is_last_try: bool,
    deferred_until: Option<Time>,
    /// The tries in a row that have been deferred.
    deferrals: u32,
    /// Set if `max_wait` counts from before the next run comes due.
    owed_since: Option<Time>,
    /// When the task was added, or its last try ended. A slot that had come by then could not start sooner.
    waiting_since: Time,
    started: Started,
    /// The try in progress, or the last one, from 1.
    attempt: u32,
    runs: u64,
    run_now: RunNowState,
    next_run: Option<NextRunOverride>,
    rng: Rng,
}

impl Plan {
    pub(crate) fn new(
        options: TaskOptions,
        cadence: Cadence,
        first: Moment,
        now: Now,
        rng: Rng,
    ) -> Self {
        let mut plan = Self { options, cadence, rng, waiting_since: now.mono, ..Self::plain(None) };
        plan.set_slot(Some(first), now);
        plan.add_trigger(now.mono, now);
        plan
    }

    /// The plan of a one-shot timer with no options: due at `due`, or already started.
    pub(crate) fn plain(due: Option<Moment>) -> Self {
        Self {
            options: TaskOptions::default(),
            paused: false,
            replaced: false,
            triggered: false,
            cadence: Cadence::Once,
            slot: due.map(|plain| Slot { plain, jitter: Duration::ZERO }),
            oldest_trigger: None,
            extra_run: None,
            taken_over: None,
            retry_at: None,
            is_last_try: false,
            deferred_until: None,
            deferrals: 0,
            owed_since: None,
            waiting_since: Time::ZERO,
            started: Started::default(),
            attempt: 1,
            runs: 0,
            run_now: RunNowState::None,
            next_run: None,
            rng: Rng::with_seed(0),
        }
    }

    /// When the next start is due, or `None` if the task has none to come. During a run this
    /// leaves out a retry, which is not yet known to be needed.
    pub(crate) fn due(&self, now: Now) -> Option<Moment> {
        let due = match (self.run_now, self.deferred_until.or(self.retry_at)) {
            (RunNowState::Now, _) => Moment::Mono(now.mono),
            (_, Some(next_try)) => Moment::Mono(next_try),
            _ if self.is_on_last_run() => return None,
            (RunNowState::Queued, None) => Moment::Mono(now.mono),
            (RunNowState::None, None) => match self.next_run {
                Some(NextRunOverride::AgainIn(delay)) => Moment::Mono(now.mono + delay),
                _ => self.next_slot_or_extra_run(now)?,
            },
        };
        self.options.may_start_at(due, now).then_some(due)
    }

    fn next_slot_or_extra_run(&self, now: Now) -> Option<Moment> {
        let times = self.slot.map(Slot::due).into_iter().chain(self.extra_run);
        times.reduce(|slot, extra_run| now.earlier(slot, extra_run))
    }

    /// The run that came due at `since` starts. It stands for every slot that has come. Returns the number of
    /// the try.
    pub(crate) fn start(&mut self, since: Time, now: Now) -> u32 {
        let covers_slot = self.covers_slot(now);
        self.started = Started {
            slot: self.slot,
            since: self.owed_since.take().unwrap_or(since),
            by_run_now: self.is_by_run_now(),
            extra_run: self.extra_run.take(),
            oldest_trigger: self.oldest_trigger.take(),
        };
        (self.triggered, self.is_last_try) = (false, false);
        (self.deferred_until, self.taken_over) = (None, None);
        if self.retry_at.take().is_some() {
            self.attempt = self.attempt.saturating_add(1);
        } else {
            self.attempt = 1;
            self.runs += 1;
        }
        if covers_slot {
            self.pass_slot(now);
        }
        if self.is_run_now() {
            self.run_now = RunNowState::None;
        }
        self.attempt
    }

    /// The due run will never start.
    pub(crate) fn skip(&mut self, now: Now) {
        if self.covers_slot(now) {
            self.pass_slot(now);
        }
        (self.deferred_until, self.deferrals, self.next_run) = (None, 0, None);
        (self.extra_run, self.taken_over) = (None, None);
        (self.owed_since, self.oldest_trigger) = (None, None);
    }

    /// Whether the due try stands for the next slot.
    fn covers_slot(&self, now: Now) -> bool {
        if self.retry_at.is_some() {
            return self.deferred_until.is_some() && self.has_slot_come(now);
        }
        // A run that has been brought forward leaves the slots of a series alone.
        let is_early = self.is_by_run_now() || self.extra_run_if_come(now).is_some();
        !is_early || self.has_slot_come(now) || matches!(self.cadence, Cadence::Once)
    }

    fn has_slot_come(&self, now: Now) -> bool {
        self.slot.is_none_or(|slot| now.since(slot.due()).is_some())
    }

    fn extra_run_if_come(&self, now: Now) -> Option<Moment> {
        self.extra_run.filter(|&at| now.since(at).is_some())
    }

    /// Moves on to the first slot that is still to come.
    fn pass_slot(&mut self, now: Now) {
        let next = self.slot.and_then(|slot| self.cadence.next(slot.plain, now));
        self.set_slot(next, now);
    }

    /// The try in progress has ended, and is to count as if it had never started.
    pub(crate) fn defer(&mut self, mut delay: Duration, now: Now) {
        if delay < SHORTEST_DEFERRAL && self.deferrals > 0 {
            let doubled = SHORTEST_DEFERRAL.saturating_mul(2u32.saturating_pow(self.deferrals - 1));
            delay = doubled.min(LONGEST_IMPOSED_DEFERRAL);
        }
        self.deferrals = self.deferrals.saturating_add(1);
        self.deferred_until = Some(now.mono + delay);
        self.owed_since = Some(self.started.since);
        (self.slot, self.extra_run) = (self.started.slot, self.started.extra_run);
        self.oldest_trigger = self.started.oldest_trigger.or(self.oldest_trigger);
        if self.attempt > 1 {
            self.attempt -= 1;
            self.retry_at = self.deferred_until;
        } else {
            // A plain timer gets its plan only after its start, which is then not counted.
            self.runs = self.runs.saturating_sub(1);
        }
        if self.run_now == RunNowState::Queued {
            self.run_now = RunNowState::Now;
        }
    }

    /// The try in progress has ended.
    pub(crate) fn finish(&mut self, failed: bool, now: Now) {
        (self.deferrals, self.waiting_since) = (0, now.mono);
        self.retry_at = if failed { self.next_retry(now) } else { None };
        if self.retry_at.is_some() || self.is_on_last_run() {
            return;
        }
        if self.run_now == RunNowState::Queued {
            self.run_now = RunNowState::Now;
        }
        if let Some(NextRunOverride::AgainIn(delay)) = self.next_run.take() {
            self.slot =
                Some(Slot { plain: Moment::Mono(now.mono + delay), jitter: Duration::ZERO });
        } else if let Cadence::FixedDelay(delay) = self.cadence
            // After `run_now`, a slot that was further off stays where it was.
            && self.slot.is_none_or(|slot| now.mono_of(slot.plain) < now.mono + delay)
        {
            self.set_slot(Some(Moment::Mono(now.mono + delay)), now);
        }
    }

    fn next_retry(&mut self, now: Now) -> Option<Time> {
        if self.is_last_try || self.next_run == Some(NextRunOverride::Stop) {
            return None;
        }
        let delay = self.options.retry?.delay_after(self.attempt)?;
        let at = now.mono + delay;
        let is_in_time = self.options.may_start_at(Moment::Mono(at), now);
        is_in_time.then(|| at + self.draw_jitter(Moment::Mono(at), delay, now))
    }

    /// Makes the try in progress the last of its run.
    pub(crate) fn forgo_retry(&mut self) {
        self.is_last_try = true;
    }

    /// Returns false, and changes nothing, if there is no run left to give.
    pub(crate) fn run_now(&mut self, running: bool, now: Now) -> bool {
        let before = self.run_now;
        self.run_now = if running { RunNowState::Queued } else { RunNowState::Now };
        let is_granted = !self.replaced && self.due(now).is_some();
        if !is_granted {
            self.run_now = before;
        }
        is_granted
    }

    fn is_run_now(&self) -> bool {
        self.run_now == RunNowState::Now
    }

    /// Whether it was `run_now` that made the due run due, now or before it was deferred.
    fn is_by_run_now(&self) -> bool {
        self.is_run_now() || (self.deferred_until.is_some() && self.started.by_run_now)
    }

    /// The last call counts, but `Stop` is final.
    pub(crate) fn override_next_run(&mut self, next_run: NextRunOverride) {
        if self.next_run != Some(NextRunOverride::Stop) {
            self.next_run = Some(next_run);
        }
    }

    /// When the run of the latest try came due, before any deferral or replacement.
    pub(crate) fn due_since(&self) -> Time {
        self.started.since
    }

    pub(crate) fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The wall clock has been corrected backwards. Returns whether that moved the next slot.
    pub(crate) fn correct(&mut self, now: Now) -> bool {
        let stale = self.cadence.follows_wall()
            && matches!(self.slot, Some(Slot { plain: Moment::Wall(wall), .. }) if wall > now.wall);
        if stale {
            self.set_slot(self.cadence.next(Moment::Wall(now.wall), now), now);
        }
        stale
    }

    fn is_on_last_run(&self) -> bool {
        (matches!(self.cadence, Cadence::Once) && self.slot.is_none())
            || self.options.times.is_some_and(|times| self.runs >= times.into())
            // The run chose to stop without knowing of the trigger, which must not be lost.
            || (self.next_run == Some(NextRunOverride::Stop) && !self.triggered)
    }

    fn set_slot(&mut self, plain: Option<Moment>, now: Now) {
        self.slot = plain.map(|plain| Slot { plain, jitter: self.draw_slot_jitter(plain, now) });
    }

    /// It never reaches the next slot.
    fn draw_slot_jitter(&mut self, slot: Moment, now: Now) -> Duration {
        if self.options.jitter.is_none() {
            return Duration::ZERO; // This spares a search of a cron pattern.
        }
        self.draw_jitter(slot, self.cadence.gap_after(slot, now).saturating_sub(TICK), now)
    }

    /// A delay for `moment`, of up to `most`, that does not take it past `until`.
    fn draw_jitter(&mut self, moment: Moment, most: Duration, now: Now) -> Duration {
        let before_end = self.options.end().min(Wall::LAST).since(now.wall_of(moment));
        let most = self.options.jitter.unwrap_or_default().min(most).min(before_end);
        Duration::from_nanos(self.rng.u64(..=time::nanos(most)))
    }
}
