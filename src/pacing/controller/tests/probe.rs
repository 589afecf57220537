//! The phases of the probe, and what it takes for activity.

use std::time::Duration;

use Phase::*;
use support::{ms, secs, us};

use super::{A, OLD, Readings, ZERO, at};
use crate::pacing::controller::observed::Observed;
use crate::pacing::controller::probe::Probe;
use crate::util::time::TICK;

/// A phase, as it shows from outside.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Running,
    Short,
    Long,
    Sharing,
}

/// What went on in a phase.
#[derive(Clone, Copy)]
struct Use {
    other_cpu: Duration,
    other_reads: u64,
    paced_cpu: Duration,
    queued: Duration,
    request_time: Duration,
    /// Whether every thread is at a checkpoint when it ends.
    all_stopped: bool,
}

const IDLE: Use = Use {
    other_cpu: ZERO,
    other_reads: 0,
    paced_cpu: ZERO,
    queued: ZERO,
    request_time: ZERO,
    all_stopped: true,
};
const BUSY: Use = Use { other_cpu: ms(10), ..IDLE };
const READS: Use = Use { other_reads: 1, ..IDLE };

struct Rig {
    probe: Probe,
    observed: Observed,
    readings: Readings,
}

impl Rig {
    fn new(max_pause: Duration, cost: Duration) -> Self {
        let (mut observed, mut readings) = (Observed::default(), Readings::default());
        (observed.now, observed.request_time) = (at(secs(1)), ms(100));
        readings.process.cost = cost;
        Self { probe: Probe::new(&observed, max_pause, &mut readings), observed, readings }
    }

    /// A probe begins in `Long`, and then goes through these.
    fn after(phases: &[Use]) -> Self {
        let mut rig = Self::new(secs(1), ZERO);
        phases.iter().for_each(|&usage| _ = rig.next(usage));
        rig
    }

    fn is_due_in(&self, time: Duration) -> bool {
        let free_clock = self.observed.free_clock + time;
        self.probe.is_due(&Observed { free_clock, ..self.observed })
    }

    fn phase(&self) -> (Phase, Duration) {
        match self.probe.holds_until().map(|end| end.since(self.observed.free_clock)) {
            Some(length) if length == us(300) => (Short, length),
            Some(length) => (Long, length),
            None if self.is_due_in(ms(5)) => (Running, ms(5)),
            None => (Sharing, ms(10)),
        }
    }

    /// Ends the phase on time, and returns the next.
    fn next(&mut self, usage: Use) -> Phase {
        self.next_after(self.phase().1, usage)
    }

    fn next_after(&mut self, length: Duration, usage: Use) -> Phase {
        let Self { probe, observed, readings } = self;
        (observed.now, observed.free_clock) = (observed.now + length, observed.free_clock + length);
        observed.request_time += usage.request_time;
        readings.process.other_cpu += usage.other_cpu;
        readings.process.other_reads += usage.other_reads;
        readings.add(A, usage.paced_cpu, usage.queued);
        probe.advance(OLD, observed, A.thread, usage.all_stopped, readings);
        self.phase().0
    }
}

/// The phases that follow `history` and then `usage`: as it is, and with a nanosecond more of other threads.
fn at_and_over(history: &[Use], usage: Use) -> [Phase; 2] {
    let over = Use { other_cpu: usage.other_cpu + TICK, ..usage };
    [usage, over].map(|usage| Rig::after(history).next(usage))
}

#[test]
fn requests_that_wait_are_probed_briefly_until_one_is_active() {
    let mut rig = Rig::after(&[]);
    assert_eq!(rig.phase(), (Long, ms(10)));
    let phases = [IDLE, IDLE, IDLE, IDLE, BUSY, READS, IDLE].map(|usage| rig.next(usage));
    assert_eq!(phases, [Running, Short, Running, Short, Long, Long, Running]);
}

#[test]
fn activity_is_a_quarter_of_the_time_that_work_left_beyond_what_young_requests_explain() {
    for (paced_cpu, request_time, most) in
        [(0, 0, us(2500)), (2, 0, ms(2)), (8, 0, us(1250)), (2, 3, ms(3))]
    {
        let (paced_cpu, request_time) = (ms(paced_cpu), ms(request_time));
        let usage = Use { other_cpu: most, paced_cpu, request_time, ..IDLE };
        assert_eq!(at_and_over(&[], usage), [Running, Long]);
    }
}

#[test]
fn a_little_activity_while_work_runs_is_an_alarm() {
    let usage = Use { other_cpu: us(1150), request_time: ms(1), ..IDLE };
    assert_eq!(at_and_over(&[IDLE], usage), [Short, Long]);
    assert_eq!(Rig::after(&[IDLE]).next(READS), Long);
}

#[test]
fn after_a_false_alarm_there_are_only_short_probes_for_twenty_times_as_long() {
    let false_alarm = [IDLE, BUSY, IDLE];
    for (later, phase) in [(ms(200) - TICK, Short), (ms(200), Long)] {
        assert_eq!(Rig::after(&false_alarm).next_after(later, BUSY), phase);
    }
    let mut rig = Rig::after(&false_alarm);
    let in_step = Use { all_stopped: false, ..BUSY };
    assert_eq!([BUSY, in_step, BUSY].map(|usage| rig.next(usage)), [Short, Short, Running]);
}

#[test]
fn an_alarm_proves_true_only_if_the_activity_goes_on_with_no_thread_in_a_step() {
    for (all_stopped, at_next_alarm) in [(true, Long), (false, Short)] {
        let mut rig = Rig::after(&[IDLE, Use { all_stopped, ..BUSY }, BUSY, IDLE]);
        assert_eq!(rig.next(BUSY), at_next_alarm);
    }
}

#[test]
fn after_max_pause_work_runs_until_it_has_had_the_core_for_half_of_the_time() {
    for (queued, phase) in [(ZERO, Long), (ms(4), Long), (ms(5), Sharing)] {
        let mut rig = Rig::new(ms(30), ZERO);
        assert_eq!([BUSY; 3].map(|usage| rig.next(usage)), [Long, Long, Sharing]);
        assert_eq!(rig.next(Use { queued, ..BUSY }), phase);
    }
}

#[test]
fn a_long_probe_that_nobody_ends_counts_as_holding_work_back_for_twice_its_length() {
    for (max_pause, phase) in [(ms(20), Sharing), (ms(21), Long)] {
        assert_eq!(Rig::new(max_pause, ZERO).next_after(secs(1), READS), phase);
    }
}

#[test]
fn a_request_that_becomes_old_is_judged_at_once_by_what_it_did_while_young() {
    let young = Use { request_time: ms(4), ..IDLE };
    for (usage, phase) in [
        (Use { other_cpu: ms(1), ..young }, Short),
        (Use { other_cpu: ms(1) + TICK, ..young }, Long),
    ] {
        let mut rig = Rig::after(&[IDLE]);
        assert!(!rig.is_due_in(ZERO));
        rig.observed.last_aged = rig.observed.now;
        assert!(rig.is_due_in(ZERO));
        assert_eq!(rig.next_after(ms(4), usage), phase);
        assert!(!rig.is_due_in(ZERO));
    }
}

#[test]
fn but_not_while_the_old_ones_are_known_to_be_active() {
    let mut rig = Rig::after(&[BUSY]);
    rig.observed.last_aged = rig.observed.now;
    assert!(!rig.is_due_in(ZERO));
}

#[test]
fn costly_readings_make_the_phases_longer() {
    let mut rig = Rig::new(secs(1), ms(1));
    assert_eq!(rig.phase().1, ms(20));
    rig.next(IDLE);
    assert_eq!([ms(40) - TICK, ms(40)].map(|time| rig.is_due_in(time)), [false, true]);
    rig.next_after(ms(40), IDLE);
    assert_eq!(rig.phase().1, us(1300));
}
