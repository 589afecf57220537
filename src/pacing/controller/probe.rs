//! Whether the old requests are active, and so hold work back.
//!
//! An old request may be computing, or it may be waiting for something that the work holds. Only a
//! pause can tell: the work stops for a moment, and the probe sees whether other threads then use the
//! CPU or a disk.
//!
//! | Phase | The work | If other threads were active | If not |
//! |---|---|---|---|
//! | `Running` | runs for 5 ms | `Long`, if alarms are heeded | `Short` |
//! | `Short` | pauses for 0.3 ms | `Long`, if alarms are heeded | `Running` |
//! | `Long` | pauses for 10 ms | `Long`; after `max_pause` of that, `Sharing` | `Running` |
//! | `Sharing` | runs until it has had half of the time | `Long` | `Long` |
//!
//! A short probe can miss a thread on another core, whose CPU time the kernel adds up only at its
//! ticks. So it is an *alarm* if other threads were busy while the work ran, and `Running` then leads
//! straight to `Long`. But work that fans out to other threads raises one with every step. An alarm is
//! therefore false unless the activity goes on through a long probe with no thread in a step.
//!
//! All lengths are on the [free clock](Observed::free_clock), so that young requests are left out.

use std::time::Duration;

use super::ThreadKey;
use super::observed::Observed;
use super::usage::{Meter, ProcessUsage, ThreadMark};
use crate::load::OldRequests;
use crate::util::time::Time;

/// How long work runs between probes.
pub(super) const RUN: Duration = Duration::from_millis(5);
/// Long enough for a thread that waits for a lock to wake and take it.
pub(super) const SHORT_PROBE: Duration = Duration::from_micros(300);
/// Long enough to include a tick of any kernel.
const LONG_PROBE: Duration = Duration::from_millis(10);
/// After a false alarm, alarms go unheeded for this many times as long as it held work back.
const AFTER_FALSE_ALARM: u32 = 20;
const LONGEST_UNHEEDED: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
enum Phase {
    /// The old requests are waiting, and work goes on.
    Running,
    Short,
    Long {
        /// When an alarm was raised that has yet to prove true.
        alarm: Option<Time>,
    },
    /// They are active, but have held work back for `max_pause`, so it gets half of the time.
    Sharing(ThreadMark),
}

impl Phase {
    /// Where a reading has a high `cost`, phases are longer, so that readings take little of the time.
    fn length(self, cost: Duration) -> Duration {
        match self {
            Self::Running => RUN.max(40 * cost),
            Self::Short => SHORT_PROBE + cost,
            Self::Long { .. } | Self::Sharing(_) => LONG_PROBE.max(20 * cost),
        }
    }
}

/// The totals at one moment.
#[derive(Clone, Copy, Debug)]
struct Reading {
    now: Time,
    free_clock: Time,
    request_time: Duration,
    usage: Option<ProcessUsage>,
}

/// What went on between two readings.
struct Window {
    wall: Duration,
    free: Duration,
    paced_cpu: Duration,
    other_cpu: Duration,
    /// The most of `other_cpu` that young requests can account for.
    request_time: Duration,
    read_a_disk: bool,
}

impl Reading {
    fn new(observed: &Observed, meter: &mut dyn Meter) -> Self {
        let &Observed { now, free_clock, request_time, .. } = observed;
        Self { now, free_clock, request_time, usage: meter.process() }
    }

    fn since(self, start: Self) -> Window {
        let (from, to) = start.usage.zip(self.usage).unwrap_or_default();
        Window {
            wall: self.now.since(start.now),
            free: self.free_clock.since(start.free_clock),
            paced_cpu: to.paced_cpu.saturating_sub(from.paced_cpu),
            other_cpu: to.other_cpu.saturating_sub(from.other_cpu),
            request_time: self.request_time - start.request_time,
            read_a_disk: to.other_reads > from.other_reads,
        }
    }
}

impl Window {
    /// Whether other threads used a good part of the time that work in mid-step left to them.
    fn shows_activity(&self) -> bool {
        let left = self.free.saturating_sub(self.paced_cpu).max(self.free / 2);
        // Work that ran in a probe had a turn, which it mostly takes from young requests.
        let young_cpu = self.request_time.saturating_sub(self.paced_cpu);
        self.read_a_disk || self.other_cpu > young_cpu + left / 4
    }

    /// Whether a request may have been active in a short probe, and been accounted for only later.
    fn raises_alarm(&self) -> bool {
        self.read_a_disk || self.other_cpu > self.request_time + SHORT_PROBE / 2
    }

    /// Whether the requests were active while they were still young.
    fn shows_young_activity(&self) -> bool {
        self.read_a_disk || self.other_cpu > self.wall / 4
    }
}

/// Exists while an old request is in flight.
#[derive(Debug)]
pub(super) struct Probe {
    max_pause: Duration,
    phase: Phase,
    start: Reading,
    /// Whether no thread was in a step when the phase began.
    all_stopped: bool,
    /// How much longer the old requests have held work back than it has run.
    held: Duration,
    /// [`Observed::last_aged`] when the phase began.
    judged: Time,
    heeds_alarms_from: Time,
}

impl Probe {
    pub(super) fn new(observed: &Observed, max_pause: Duration, meter: &mut dyn Meter) -> Self {
        let start = Reading::new(observed, meter);
        let phase = match start.usage {
            Some(_) => Phase::Long { alarm: None },
            None => Phase::Running,
        };
        Self {
            max_pause,
            all_stopped: false,
            phase,
            start,
            held: Duration::ZERO,
            judged: observed.last_aged,
            heeds_alarms_from: Time::ZERO,
        }
    }

    /// Until when, on the free clock, work is held back.
    pub(super) fn holds_until(&self) -> Option<Time> {
        matches!(self.phase, Phase::Short | Phase::Long { .. }).then(|| self.phase_end())
    }

    /// Whether it is time to [`advance`](Self::advance).
    pub(super) fn is_due(&self, observed: &Observed) -> bool {
        observed.free_clock >= self.phase_end() || self.has_newly_old(observed)
    }

    /// Judges the phase that has ended, and begins the next. `thread` is the caller.
    pub(super) fn advance(
        &mut self,
        old: OldRequests,
        observed: &Observed,
        thread: ThreadKey,
        all_stopped: bool,
        meter: &mut dyn Meter,
    ) {
        let (now, reading) = (observed.now, Reading::new(observed, meter));
        let window = reading.since(self.start);
        self.count_held_time(&window, meter);
        // No request in flight can have held work back for longer than it has been old.
        let most = now.since(old.first).min(self.max_pause.saturating_add(LONG_PROBE));
        self.held = self.held.min(most);

        let (is_active, heeds_alarms) = (window.shows_activity(), now >= self.heeds_alarms_from);
        self.phase = match self.phase {
            // A request that was active while it was young probably still is.
            _ if self.has_newly_old(observed) && window.shows_young_activity() => {
                Phase::Long { alarm: None }
            }
            Phase::Running if heeds_alarms && window.raises_alarm() => {
                Phase::Long { alarm: Some(now) }
            }
            Phase::Running => Phase::Short,

            // The requests are waiting.
            Phase::Long { alarm: Some(raised) } if !is_active => {
                let unheeded = now.since(raised).saturating_mul(AFTER_FALSE_ALARM);
                self.heeds_alarms_from = now + unheeded.min(LONGEST_UNHEEDED);
                Phase::Running
            }
            Phase::Short | Phase::Long { .. } if !is_active => Phase::Running,

            // Something is active. With a thread in mid-step, that may be its helpers.
            _ if self.held >= self.max_pause => Phase::Sharing(ThreadMark::new(thread, meter)),
            Phase::Short if heeds_alarms => Phase::Long { alarm: Some(now) },
            Phase::Short if self.all_stopped => Phase::Short,
            Phase::Short => Phase::Running,
            Phase::Long { alarm } if !self.all_stopped => Phase::Long { alarm },
            Phase::Long { .. } | Phase::Sharing(_) => Phase::Long { alarm: None },
        };
        (self.start, self.all_stopped) = (reading, all_stopped);
        self.judged = observed.last_aged;
    }

    fn count_held_time(&mut self, window: &Window, meter: &mut dyn Meter) {
        let (held, ran) = match self.phase {
            Phase::Running => (Duration::ZERO, window.free),
            // It lasts longer than planned only if no thread was paused in it.
            Phase::Short | Phase::Long { .. } => {
                (window.free.min(self.phase_length() + LONG_PROBE), Duration::ZERO)
            }
            Phase::Sharing(mark) => {
                // Time in which the work waited for the core is not time that it got.
                let ran = window.free.saturating_sub(mark.usage(meter).queued);
                let ran = ran.max(window.paced_cpu).min(window.free);
                (window.free - ran, ran)
            }
        };
        self.held = (self.held + held).saturating_sub(ran);
    }

    fn has_newly_old(&self, observed: &Observed) -> bool {
        let is_known_active = matches!(self.phase, Phase::Long { alarm: None } | Phase::Sharing(_));
        observed.last_aged > self.judged && !is_known_active
    }

    fn phase_end(&self) -> Time {
        self.start.free_clock + self.phase_length()
    }

    fn phase_length(&self) -> Duration {
        self.phase.length(self.start.usage.unwrap_or_default().cost)
    }
}
