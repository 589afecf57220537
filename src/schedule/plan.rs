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

use std::time::Duration;

use fastrand::Rng;

use super::options::TaskOptions;
use super::repeat::Cadence;
use crate::load::idle::Traffic;
use crate::types::info::StartReason;
use crate::types::name::Name;
use crate::util::time::{self, Moment, Now, TICK, Time, Wall};

/// A run that keeps deferring itself by less than this waits this long instead, and then twice as long
/// each time, up to the longest. Otherwise it would spin.
const SHORTEST_DEFERRAL: Duration = Duration::from_millis(1);
const LONGEST_IMPOSED_DEFERRAL: Duration = Duration::from_millis(100);

/// What runs take turns in.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    Named(Name),
    /// Shared by the `when_idle` tasks that name no lane.
    Idle,
}

/// What a run takes up while it lasts.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Permits {
    pub(crate) lane: Option<Lane>,
    /// `when_idle` runs together may have half of the workers: the *idle quota*.
    pub(crate) uses_idle_quota: bool,
}

/// What a due run waits for.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Requirements {
    /// These must be free.
    pub(crate) permits: Permits,
    pub(crate) quiet: Option<Duration>,
}

/// What time has done to a due run.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Eligibility {
    /// `until` has passed.
    Expired,
    /// `skip_if_late` applies.
    Late,
    /// It may start once it has what it needs. That can change at `recheck`.
    Good { requirements: Requirements, recheck: RecheckAt },
}

/// When a run that has not started must be judged again: at whichever of these comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RecheckAt {
    pub(crate) mono: Time,
    pub(crate) wall: Wall,
}

impl RecheckAt {
    pub(crate) const NEVER: Self = Self { mono: Time::NEVER, wall: Wall::NEVER };
    pub(crate) const AT_ONCE: Self = Self { mono: Time::ZERO, ..Self::NEVER };

    pub(crate) fn or_at(self, moment: Moment) -> Self {
        match moment {
            Moment::Mono(time) => Self { mono: self.mono.min(time), ..self },
            Moment::Wall(time) => Self { wall: self.wall.min(time), ..self },
        }
    }

    /// Those of the two times that will come.
    pub(crate) fn moments(self) -> impl Iterator<Item = Moment> {
        let moments = [Moment::Mono(self.mono), Moment::Wall(self.wall)];
        moments.into_iter().filter(|moment| moment.nanos() != u64::MAX)
    }
}

impl Default for RecheckAt {
    fn default() -> Self {
        Self::NEVER
    }
}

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
}

#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) options: TaskOptions,
    pub(crate) paused: bool,
    /// A newer unique task has taken away the runs to come.
    pub(crate) replaced: bool,
    /// A unique trigger has been merged into the next run since this one started.
    pub(crate) triggered: bool,
    cadence: Cadence,
    /// The first slot that no run or skip has covered.
    slot: Option<Slot>,
    retry_at: Option<Time>,
    deferred_until: Option<Time>,
    /// The tries in a row that have been deferred.
    deferrals: u32,
    /// Set if `max_wait` counts from before the next run comes due.
    owed_since: Option<Time>,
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
        let mut plan = Self { options, cadence, rng, ..Self::plain(None) };
        plan.set_slot(Some(first), now);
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
            retry_at: None,
            deferred_until: None,
            deferrals: 0,
            owed_since: None,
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
                _ => self.slot?.due(),
            },
        };
        self.may_start_at(due, now).then_some(due)
    }

    /// Judges a run that came due at `since` and has not started. With `skip_if_late`, the run first comes to
    /// stand for the latest slot that has passed.
    pub(crate) fn eligibility(&mut self, since: Time, now: Now) -> Eligibility {
        if now.wall > self.options.end() {
            return Eligibility::Expired;
        }
        let Some(late_at) = self.late_at(now) else {
            return Eligibility::Late;
        };
        let since = self.owed_since.unwrap_or(since);
        let mut recheck = self.expiry().or_at(late_at);
        let mut requirements = Requirements { permits: self.permits(), quiet: None };
        match self.options.when_idle {
            Some(idle) if now.mono < since + idle.max_wait && !self.is_run_now() => {
                requirements.quiet = Some(idle.quiet);
                recheck = recheck.or_at(Moment::Mono(since + idle.max_wait));
            }
            // Past `max_wait` a run goes out of turn, but it never overlaps in a lane that it named.
            _ if requirements.permits.lane == Some(Lane::Idle) => requirements.permits.lane = None,
            _ => {}
        }
        Eligibility::Good { requirements, recheck }
    }

    /// When `until` has passed.
    pub(crate) fn expiry(&self) -> RecheckAt {
        RecheckAt::NEVER.or_at(Moment::Wall(self.options.end() + TICK))
    }

    /// Why the due run would be starting, if it started now.
    pub(crate) fn start_reason(&self, traffic: Traffic, now: Time) -> StartReason {
        match self.options.when_idle.filter(|_| !self.is_run_now()) {
            None => StartReason::Due,
            Some(idle) if traffic.is_idle(idle.quiet, now) => StartReason::Idle,
            Some(_) => StartReason::MaxWait,
        }
    }

    pub(crate) fn permits(&self) -> Permits {
        let uses_idle_quota = self.options.when_idle.is_some();
        let named = self.options.lane.clone().map(Lane::Named);
        Permits { lane: named.or(uses_idle_quota.then_some(Lane::Idle)), uses_idle_quota }
    }

    /// The run that came due at `since` starts. It stands for every slot that has come. Returns the number of
    /// the try.
    pub(crate) fn start(&mut self, since: Time, now: Now) -> u32 {
        let (since, by_run_now) = (self.owed_since.take().unwrap_or(since), self.is_by_run_now());
        self.started = Started { slot: self.slot, since, by_run_now };
        self.triggered = false;
        let was_deferred = self.deferred_until.take().is_some();
        let slot_has_come = self.slot.is_none_or(|slot| now.since(slot.due()).is_some());
        let covers_slot = if self.retry_at.take().is_some() {
            self.attempt = self.attempt.saturating_add(1);
            was_deferred && slot_has_come
        } else {
            self.attempt = 1;
            self.runs += 1;
            // A run that `run_now` has brought forward leaves the slots of a series alone.
            slot_has_come || !by_run_now || matches!(self.cadence, Cadence::Once)
        };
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
        (self.deferred_until, self.deferrals, self.owed_since) = (None, 0, None);
        self.pass_slot(now);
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
        self.slot = self.started.slot;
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
        self.deferrals = 0;
        let retry =
            self.options.retry.filter(|_| failed && self.next_run != Some(NextRunOverride::Stop));
        self.retry_at = retry
            .and_then(|retry| retry.delay_after(self.attempt))
            .map(|delay| now.mono + delay)
            .filter(|&at| self.may_start_at(Moment::Mono(at), now));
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

    fn may_start_at(&self, moment: Moment, now: Now) -> bool {
        now.wall_of(moment).max(now.wall) <= self.options.end()
    }

    /// When the due run becomes too late to start, or `None` if it already is.
    fn late_at(&mut self, now: Now) -> Option<Moment> {
        let exempt = self.is_by_run_now() || self.retry_at.is_some();
        let (Some(limit), Some(slot), false) = (self.options.skip_if_late, self.slot, exempt)
        else {
            return Some(Moment::Mono(Time::NEVER));
        };
        if let Some(latest) = self.cadence.latest(slot.plain, now) {
            // The run is due already, so the jitter of the slot that it now stands for has passed.
            let jitter = self.draw_jitter(latest, now).min(now.since(latest)?);
            self.slot = Some(Slot { plain: latest, jitter });
        }
        Some(self.slot?.due() + limit + TICK).filter(|&late_at| now.since(late_at).is_none())
    }

    fn set_slot(&mut self, plain: Option<Moment>, now: Now) {
        self.slot = plain.map(|plain| Slot { plain, jitter: self.draw_jitter(plain, now) });
    }

    fn draw_jitter(&mut self, slot: Moment, now: Now) -> Duration {
        let Some(spread) = self.options.jitter else {
            return Duration::ZERO;
        };
        let before_end = self.options.end().min(Wall::LAST).since(now.wall_of(slot));
        let before_next = self.cadence.gap_after(slot, now).saturating_sub(TICK);
        Duration::from_nanos(self.rng.u64(..=time::nanos(spread.min(before_end).min(before_next))))
    }
}
