//! Giving way to requests in the middle of a run.

mod line;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use line::Line;
pub(crate) use line::Pacing;

use crate::cancel::{CancelPair, CancelToken};
use crate::control::Control;
use crate::error::Cancelled;
use crate::event_count::EventCount;
use crate::idle;
use crate::rules::pacing::{self, PacerId};
use crate::rules::quiet::Idleness;
use crate::sync::{AtomicU64, thread};
use crate::time::Time;

/// A request passes through up to three threads before it is counted, and the kernel may come back to
/// us between any two of them.
const YIELDS: usize = 3;

/// Makes work give way to requests, on any thread.
///
/// Inside a task, [`Context::checkpoint`](crate::Context::checkpoint) does the same. A `Pacer` is
/// for threads that the scheduler did not start, and for callbacks that must be `'static`, such as
/// SQLite's progress handler. It does not keep the scheduler running.
///
/// ```
/// use offpeak::{CancelToken, Cancelled, Scheduler};
///
/// let scheduler = Scheduler::new();
/// let pacer = scheduler.pacer(&CancelToken::new());
///
/// let import = std::thread::spawn(move || {
///     for _row in 0..1000 {
///         pacer.checkpoint()?;
///         // One short step of work.
///     }
///     Ok::<(), Cancelled>(())
/// });
/// assert_eq!(import.join().unwrap(), Ok(()));
/// ```
#[derive(Clone)]
pub struct Pacer(Arc<Inner>);

struct Inner {
    pacing: Arc<Pacing>,
    control: Arc<Control>,
    id: PacerId,
    /// Until when it runs whatever the traffic. Zero if it has no turn to end.
    /// A hint that guards no other data, so it is `Relaxed`.
    turn_until: AtomicU64,
}

impl Pacer {
    pub(crate) fn new(pacing: Arc<Pacing>, control: Arc<Control>) -> Self {
        let id = PacerId(pacing.serial.fetch_add(1, Relaxed));
        Self(Arc::new(Inner { pacing, control, id, turn_until: AtomicU64::new(0) }))
    }

    /// Offers the core to other threads, then pauses while the server is busy.
    ///
    /// It goes on once no request has been in flight for
    /// [`resume_after`](crate::SchedulerBuilder::resume_after). It never starves the work: see
    /// [`max_pause`](crate::SchedulerBuilder::max_pause) and
    /// [`min_share`](crate::SchedulerBuilder::min_share). It also blocks, for any length of time,
    /// while its task is [paused](crate::TaskHandle::pause).
    ///
    /// On a quiet server it costs about one clock read. A request can be delayed by the step in
    /// progress when it arrives, so keep the steps between checkpoints short.
    ///
    /// # Errors
    ///
    /// [`Cancelled`], once the work has been cancelled or the scheduler shut down.
    pub fn checkpoint(&self) -> Result<(), Cancelled> {
        let Inner { pacing, control, .. } = &*self.0;
        if !self.is_cancelled() && (control.is_paused() || self.meets_traffic()) {
            let clock = &pacing.activity.clock;
            let _visit = clock.visit();
            if !control.is_paused() {
                self.wait_in_line();
            }
            while control.is_paused() && !self.is_cancelled() {
                self.0.give_up_turn();
                control.wait_while_paused(clock, self.stops());
                self.wait_in_line();
            }
        }
        self.check()
    }

    /// Says, without pausing, whether [`checkpoint`](Self::checkpoint) would pause. Use it to
    /// commit and unlock first.
    ///
    /// It is false once the work is cancelled, because `checkpoint` then fails at once. A loop that
    /// calls `checkpoint` only when this is true should ask [`is_cancelled`](Self::is_cancelled) too.
    #[must_use]
    pub fn should_yield(&self) -> bool {
        let Inner { pacing, control, .. } = &*self.0;
        if self.is_cancelled() || control.is_paused() {
            return !self.is_cancelled();
        }
        !pacing.policy.max_pause.is_zero() && self.meets_traffic() && {
            let (mut line, _) = pacing.line();
            self.0.end_turn(&mut line);
            !(line.places.is_empty() && line.share.is_owed())
        }
    }

    /// Whether the work has been cancelled, or the scheduler shut down.
    #[inline]
    #[must_use]
    pub fn is_cancelled(&self) -> bool {
        self.stops().any()
    }

    pub(crate) fn token(&self) -> &CancelToken {
        &self.0.control.token
    }

    pub(crate) fn sleep(&self, duration: Duration) -> Result<(), Cancelled> {
        let clock = &self.0.pacing.activity.clock;
        let until = clock.now() + duration;
        if self.0.pacing.policy.outlasts_a_turn(duration) {
            self.0.give_up_turn();
        }
        while !self.is_cancelled() && clock.now() < until {
            self.stops().sleep(clock, &EventCount::default().listen(), until);
        }
        self.check()
    }

    #[inline]
    fn check(&self) -> Result<(), Cancelled> {
        if self.is_cancelled() { Err(Cancelled) } else { Ok(()) }
    }

    #[inline]
    fn stops(&self) -> CancelPair<'_> {
        CancelPair([self.token(), &self.0.pacing.closing])
    }

    /// Whether there is traffic to give way to. On one core a request that has arrived is not
    /// counted until its thread has run, so this offers the core before it says no.
    #[inline]
    fn meets_traffic(&self) -> bool {
        let Inner { pacing, turn_until, .. } = &*self.0;
        let now = pacing.activity.clock.now();
        if now.nanos() < turn_until.load(Relaxed) {
            return false;
        }
        if pacing.idleness(now) != Idleness::Idle {
            return true;
        }
        self.0.give_up_turn();
        now.nanos() >= pacing.next_offer.load(Relaxed) && self.offer_core(now)
    }

    /// Yields, and says whether that brought a request to light.
    fn offer_core(&self, start: Time) -> bool {
        let pacing = &self.0.pacing;
        let mut now = start;
        let found = (0..YIELDS).any(|_| {
            thread::yield_now();
            now = pacing.activity.clock.now();
            pacing.idleness(now) != Idleness::Idle
        });
        pacing
            .next_offer
            .store((now + pacing::until_next_offer(now.since(start))).nanos(), Relaxed);
        found
    }

    /// Pauses until the traffic stops, a turn comes, `max_pause` passes or the work is cancelled.
    fn wait_in_line(&self) {
        let Inner { pacing, id, turn_until, .. } = &*self.0;
        let (mut line, start) = pacing.line();
        let (place, limit) = (pacing.serial.fetch_add(1, Relaxed), start + pacing.policy.max_pause);
        // In line before the turn is over: the kernel often takes the core as the meter is read, and
        // that time must count as held back.
        line.places.insert(place, EventCount::default());
        self.0.end_turn(&mut line);
        let mut now = pacing.accrue(&mut line);
        let is_first = |line: &Line| line.places.range(..place).next().is_none();
        loop {
            let idleness = pacing.idleness(now);
            if idleness == Idleness::Idle || self.is_cancelled() {
                break;
            }
            if now >= limit || (is_first(&line) && line.share.is_owed()) {
                if line.share.is_owed() {
                    line.meter = pacing.activity.clock.start_meter().map(|meter| (*id, meter));
                }
                turn_until.store(line.share.grant(*id).nanos().max(1), Relaxed);
                break;
            }
            let (listener, until) = if is_first(&line) {
                let (listener, quiet_deadline) = idle::next_look(&pacing.activity, idleness);
                (listener, quiet_deadline.min(line.share.next_change()))
            } else {
                (EventCount::default().listen(), Time::NEVER)
            };
            line.places.insert(place, listener.event().clone());
            drop(line);
            self.stops().sleep(&pacing.activity.clock, &listener, until.min(limit));
            (line, now) = pacing.line();
        }
        line.places.remove(&place);
        if is_first(&line) {
            line.wake_first();
        }
    }
}

impl Inner {
    #[inline]
    fn give_up_turn(&self) {
        if self.turn_until.load(Relaxed) != 0 {
            self.end_turn(&mut self.pacing.line().0);
        }
    }

    fn end_turn(&self, line: &mut Line) {
        self.turn_until.store(0, Relaxed);
        let meter = line.meter.take_if(|(owner, _)| *owner == self.id);
        let usage = meter.and_then(|(_, meter)| meter.read());
        usage.inspect(|&usage| line.share.refund(usage));
        if line.share.end_turn(self.id) || usage.is_some() {
            line.wake_first();
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.give_up_turn();
    }
}

impl fmt::Debug for Pacer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pacer").field("cancelled", &self.is_cancelled()).finish_non_exhaustive()
    }
}

#[cfg(all(test, not(offpeak_loom)))]
mod tests;
