//! Whether the old requests are active, and so hold work back.
//!
//! An old request may be computing, or it may be waiting for something that the work holds. Only a
//! pause can tell: the work stops for a moment, and the probe sees whether other threads then use the
//! CPU or a disk.
//!
//! ```text
//!                  every 5 ms             active               active for max_pause
//!   Running ───────────────────▶ Short ──────────▶ Long ◀───────────────────────────▶ Sharing
//!      ▲                           │ waiting        │ waiting
//!      └───────────────────────────┴────────────────┘
//! ```
//!
//! A short probe can miss a thread on another core, whose CPU time the kernel adds up only at its
//! ticks. So `Running` leads straight to `Long` if other threads were busy while the work ran.
//!
//! All lengths are on the [free clock](Observed::free_clock), so that young requests are left out.

use std::time::Duration;

use super::ThreadKey;
use super::observed::Observed;
use super::usage::{Meter, ProcessUsage, ThreadMark};
use crate::load::OldRequests;
use crate::time::Time;

/// How long work runs between probes.
pub(super) const RUN: Duration = Duration::from_millis(5);
/// Long enough for a thread that waits for a lock to wake and take it.
pub(super) const SHORT_PROBE: Duration = Duration::from_micros(300);
/// Long enough to include a tick of any kernel.
const LONG_PROBE: Duration = Duration::from_millis(10);
/// After a long probe that was a false alarm, there is none for this long. Work that fans out to other
/// threads raises such an alarm with every step.
const AFTER_FALSE_ALARM: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug)]
enum Phase {
    /// The old requests are waiting, and work goes on.
    Running,
    Short,
    /// `on_alarm` if this is the first, and only a reading that may mislead has led to it.
    Long {
        on_alarm: bool,
    },
    /// They are active, but have held work back for `max_pause`, so it gets half of the time.
    Sharing(ThreadMark),
}

impl Phase {
    fn length(self) -> Duration {
        match self {
            Self::Running => RUN,
            Self::Short => SHORT_PROBE,
            Self::Long { .. } | Self::Sharing(_) => LONG_PROBE,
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
    /// The part of `other_cpu` that young requests cannot account for.
    unexplained_cpu: Duration,
    read_a_disk: bool,
}

impl Reading {
    fn new(observed: &Observed, meter: &mut dyn Meter) -> Self {
        let &Observed { now, free_clock, request_time, .. } = observed;
        Self { now, free_clock, request_time, usage: meter.process() }
    }

    fn since(self, start: Self) -> Window {
        let (from, to) = start.usage.zip(self.usage).unwrap_or_default();
        let other_cpu = to.other_cpu.saturating_sub(from.other_cpu);
        Window {
            wall: self.now.since(start.now),
            free: self.free_clock.since(start.free_clock),
            paced_cpu: to.paced_cpu.saturating_sub(from.paced_cpu),
            other_cpu,
            unexplained_cpu: other_cpu.saturating_sub(self.request_time - start.request_time),
            read_a_disk: to.other_reads > from.other_reads,
        }
    }
}

impl Window {
    /// Whether other threads used a good part of the time that work in mid-step left to them.
    fn shows_activity(&self) -> bool {
        let left = self.free.saturating_sub(self.paced_cpu).max(self.free / 2);
        self.read_a_disk || self.unexplained_cpu > left / 4
    }

    /// Whether a request may have been active in a short probe, and been accounted for only later.
    fn raises_alarm(&self) -> bool {
        self.read_a_disk || self.unexplained_cpu > SHORT_PROBE / 2
    }

    /// Whether the requests were active while they were still young.
    fn shows_young_activity(&self) -> bool {
        self.read_a_disk || self.other_cpu > self.wall / 4
    }
}

/// Exists while an old request is in flight.
#[derive(Debug)]
pub(super) struct Probe {
    phase: Phase,
    start: Reading,
    /// How much longer the old requests have held work back than it has run.
    held: Duration,
    /// When the latest of the requests that have been judged became old.
    judged: Time,
    heeds_alarms_from: Time,
}

impl Probe {
    pub(super) fn new(old: OldRequests, observed: &Observed, meter: &mut dyn Meter) -> Self {
        let start = Reading::new(observed, meter);
        let phase = match start.usage {
            Some(_) => Phase::Long { on_alarm: false },
            None => Phase::Running,
        };
        Self {
            phase,
            start,
            held: Duration::ZERO,
            judged: old.latest,
            heeds_alarms_from: Time::ZERO,
        }
    }

    /// Until when, on the free clock, work is held back.
    pub(super) fn holds_until(&self) -> Option<Time> {
        matches!(self.phase, Phase::Short | Phase::Long { .. }).then(|| self.phase_end())
    }

    /// Whether [`advance`](Self::advance) would begin another phase.
    pub(super) fn is_due(&self, old: OldRequests, observed: &Observed) -> bool {
        observed.free_clock >= self.phase_end() || self.has_newly_old(old, observed)
    }

    /// Judges the phase that has ended, if it has, and begins the next. `thread` is the caller.
    pub(super) fn advance(
        &mut self,
        old: OldRequests,
        observed: &Observed,
        max_pause: Duration,
        thread: ThreadKey,
        meter: &mut dyn Meter,
    ) {
        if !self.is_due(old, observed) {
            return;
        }
        let reading = Reading::new(observed, meter);
        let window = reading.since(self.start);
        self.count_held_time(&window, meter);
        // No request in flight can have held work back for longer than it has been old.
        let most = observed.now.since(old.first).min(max_pause.saturating_add(LONG_PROBE));
        self.held = self.held.min(most);

        let heeds_alarms = observed.now >= self.heeds_alarms_from;
        self.phase = match self.phase {
            Phase::Running
                if self.has_newly_old(old, observed) && window.shows_young_activity() =>
            {
                Phase::Long { on_alarm: false }
            }
            Phase::Running if heeds_alarms && window.raises_alarm() => {
                Phase::Long { on_alarm: true }
            }
            Phase::Running => Phase::Short,
            Phase::Short | Phase::Long { .. } if !window.shows_activity() => {
                if let Phase::Long { on_alarm: true } = self.phase {
                    self.heeds_alarms_from = observed.now + AFTER_FALSE_ALARM;
                }
                Phase::Running
            }
            _ if self.held >= max_pause => Phase::Sharing(ThreadMark::new(thread, meter)),
            Phase::Short if heeds_alarms => Phase::Long { on_alarm: true },
            Phase::Short => Phase::Short,
            Phase::Long { .. } | Phase::Sharing(_) => Phase::Long { on_alarm: false },
        };
        self.start = reading;
        self.judged = self.judged.max(old.latest);
    }

    fn count_held_time(&mut self, window: &Window, meter: &mut dyn Meter) {
        let (held, ran) = match self.phase {
            Phase::Running => (Duration::ZERO, window.free),
            // It lasts longer than planned only if no thread was paused in it.
            Phase::Short | Phase::Long { .. } => (window.free.min(2 * LONG_PROBE), Duration::ZERO),
            Phase::Sharing(mark) => {
                // Time in which the work waited for the core is not time that it got.
                let ran = window.free.saturating_sub(mark.usage(meter).queued);
                let ran = ran.max(window.paced_cpu).min(window.free);
                (window.free - ran, ran)
            }
        };
        self.held = (self.held + held).saturating_sub(ran);
    }

    fn has_newly_old(&self, old: OldRequests, observed: &Observed) -> bool {
        matches!(self.phase, Phase::Running) && old.latest > self.judged && !observed.is_piling_up
    }

    fn phase_end(&self) -> Time {
        self.start.free_clock + self.phase.length()
    }
}
