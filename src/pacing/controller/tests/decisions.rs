//! What one thread is told at its checkpoints.

use std::time::Duration;

use support::{ms, secs, us};

use super::{A, B, OLD, Readings, ZERO, at, quarter_share};
use crate::load::Snapshot;
use crate::pacing::controller::{Caller, Controller, Decision, Permit, Policy, ThrottleKey, Wake};
use crate::util::time::{TICK, Time};

struct Rig {
    controller: Controller,
    readings: Readings,
    load: Snapshot,
    has_backlog: bool,
    step_start: Option<Time>,
}

impl Rig {
    fn new() -> Self {
        Self {
            controller: Controller::new(quarter_share()),
            readings: Readings::default(),
            load: Snapshot::default(),
            has_backlog: false,
            step_start: None,
        }
    }

    /// The first probe has found an old request waiting, and both threads are in steps.
    fn beside_old_request() -> Self {
        let mut rig = Self::new();
        rig.load.old = Some(OLD);
        assert_eq!([ZERO, ms(10)].map(|time| rig.pause_after(time)), [ms(10), ZERO]);
        rig.other_checkpoint_after(ZERO);
        rig
    }

    fn pass(&mut self, time: Duration) {
        self.readings.now = self.readings.now + time;
        self.controller.observe(self.readings.now, self.load, self.has_backlog);
    }

    /// The controller learns of it at the next [`pass`](Self::pass).
    fn end_request(&mut self, after: Duration, length: Duration) {
        self.load.generation = self.load.generation.after(1);
        (self.load.last_end, self.load.last_length) = (Some(self.readings.now + after), length);
    }

    fn checkpoint_after(&mut self, time: Duration) -> Decision {
        self.pass(time);
        let caller = Caller { step_start: self.step_start.take(), ..A };
        let decision = self.controller.checkpoint(caller, &mut self.readings);
        self.step_start = matches!(decision, Decision::Go(_)).then_some(self.readings.now);
        decision
    }

    /// For how long a checkpoint after `time` is told to pause. Its yield takes no time.
    fn pause_after(&mut self, time: Duration) -> Duration {
        match self.checkpoint_after(time) {
            Decision::Go(_) => ZERO,
            Decision::Yield => self.pause_after(ZERO),
            Decision::Pause(wake) => wake.at.since(self.readings.now),
        }
    }

    /// A checkpoint of another thread.
    fn other_checkpoint_after(&mut self, time: Duration) {
        self.pass(time);
        while self.controller.checkpoint(B, &mut self.readings) == Decision::Yield {}
    }

    fn peek_after(&mut self, time: Duration) -> Decision {
        self.pass(time);
        self.controller.peek(A, &mut self.readings)
    }

    fn countdown(&self) -> Duration {
        self.controller.turns.account.countdown()
    }
}

fn go(until: Duration) -> Decision {
    Decision::Go(Permit { until: at(until), is_turn: false })
}

#[test]
fn a_permit_ends_at_its_time_and_unless_it_is_a_turn_when_the_load_changes() {
    let holds = |is_turn, now, is_unchanged| {
        Permit { until: at(ms(1)), is_turn }.holds(at(now), || is_unchanged)
    };
    assert_eq!([holds(false, ZERO, true), holds(true, ZERO, false)], [true; 2]);
    assert_eq!([holds(false, ZERO, false), holds(true, ms(1), true)], [false; 2]);
}

#[test]
fn a_sleeper_is_woken_only_for_an_earlier_time_or_to_listen_for_the_end_of_a_request() {
    let wake = |time, on_request_end| Wake { at: at(ms(time)), on_request_end };
    assert!(wake(1, false).is_sooner_than(wake(2, true)));
    assert!(wake(3, true).is_sooner_than(wake(2, false)));
    assert!(!wake(2, false).is_sooner_than(wake(2, false)));
    assert!(!wake(3, true).is_sooner_than(wake(2, true)));
}

#[test]
fn a_checkpoint_yields_before_it_goes_on_but_at_most_every_50_us_and_not_after_finish() {
    let mut rig = Rig::new();
    let decisions = [0, 0, 49, 1, 0].map(|time| rig.checkpoint_after(us(time)));
    assert_eq!(decisions, [Decision::Yield, go(us(50)), go(us(99)), Decision::Yield, go(us(100))]);
    rig.controller.stop_pacing();
    assert_eq!(rig.checkpoint_after(us(50)), go(us(150)));
}

#[test]
fn a_yield_that_takes_long_puts_off_the_next() {
    let mut rig = Rig::new();
    let yields = [0, 1, 5, 1].map(|time| rig.checkpoint_after(ms(time)) == Decision::Yield);
    assert_eq!(yields, [true, false, false, true]);
}

#[test]
fn a_yield_holds_work_back_only_if_a_request_takes_the_core() {
    for (is_taken, countdown) in [(true, ms(999)), (false, secs(1))] {
        let mut rig = Rig::new();
        rig.checkpoint_after(ZERO);
        if is_taken {
            rig.end_request(ms(1), ms(1));
        }
        rig.pass(ms(1));
        assert_eq!(rig.countdown(), countdown);
    }
}

#[test]
fn a_slow_request_in_mid_step_is_followed_by_quiet_however_often_the_last_one_was_seen() {
    let mut rig = Rig::new();
    rig.pause_after(ZERO);
    for _ in 0..2 {
        rig.end_request(ms(2), ms(2));
        assert_eq!(rig.pause_after(ms(5)), ms(7));
        (0..20).for_each(|_| rig.pass(ZERO));
        assert_eq!(rig.pause_after(ms(7)), ZERO);
    }
}

#[test]
fn a_quick_one_at_the_end_of_a_step_is_too_unless_most_have_been_served_in_mid_step() {
    for (in_mid_step, pause) in [(5, ms(10)), (6, ZERO)] {
        let mut rig = Rig::new();
        rig.pause_after(ZERO);
        for _ in 0..in_mid_step {
            rig.end_request(ms(2), us(100));
            assert_eq!(rig.pause_after(ms(5)), ZERO);
        }
        rig.end_request(ms(5), us(100));
        assert_eq!(rig.pause_after(ms(5)), pause);
    }
}

#[test]
fn the_time_that_requests_took_of_one_step_is_not_taken_off_the_next() {
    let mut rig = Rig::new();
    rig.pause_after(ZERO);
    for step in [us(400), us(800), us(800)] {
        rig.end_request(us(100), ZERO);
        assert_eq!(rig.pause_after(step), ZERO);
    }
    rig.end_request(us(800), ZERO);
    assert_eq!(rig.pause_after(us(800)), 10 * us(700));
}

#[test]
fn an_alarm_can_prove_true_only_if_no_other_thread_is_in_a_step() {
    let pause_at_next_alarm = |other: fn(&mut Rig)| {
        let mut rig = Rig::beside_old_request();
        other(&mut rig);
        let [.., last] = [(5, 5), (10, 10), (10, 0), (5, 5)].map(|(time, other_cpu)| {
            rig.readings.process.other_cpu += ms(other_cpu);
            rig.pause_after(ms(time))
        });
        last
    };
    assert_eq!(pause_at_next_alarm(|_| {}), us(300));
    assert_eq!(pause_at_next_alarm(|rig| rig.controller.await_task(B.thread)), ms(10));
    assert_eq!(
        pause_at_next_alarm(|rig| rig.controller.suspend(B.thread, &mut rig.readings)),
        ms(10)
    );
}

#[test]
fn a_thread_that_was_in_a_step_during_a_probe_makes_up_the_pause_after_6_ms() {
    let after_probe = || {
        let mut rig = Rig::beside_old_request();
        [ms(5), us(300)].into_iter().for_each(|time| rig.other_checkpoint_after(time));
        rig
    };
    assert_eq!(after_probe().pause_after(us(699)), ZERO);
    let mut rig = after_probe();
    assert_eq!([700, 299, 1].map(|time| rig.pause_after(us(time))), [300, 1, 0].map(us));

    let mut rig = after_probe();
    let peeks = [700, 300].map(|time| matches!(rig.peek_after(us(time)), Decision::Pause(_)));
    assert_eq!(peeks, [true, false]);
}

#[test]
fn a_thread_that_peeks_is_told_to_pause_when_a_probe_is_due() {
    for (time, is_told) in [(ms(5) - TICK, false), (ms(5), true)] {
        let decision = Rig::beside_old_request().peek_after(time);
        assert_eq!(matches!(decision, Decision::Pause(_)), is_told);
    }
}

#[test]
fn an_owed_turn_lasts_2_ms() {
    let mut rig = Rig::new();
    rig.load.has_young = true;
    rig.controller.turns.account.count_down(secs(1));
    let goes = [ZERO, ms(2) - TICK, TICK].map(|time| rig.pause_after(time).is_zero());
    assert_eq!(goes, [true, true, false]);
}

#[test]
fn waits_for_quiet_end_after_100_ms_only_while_due_tasks_have_no_worker() {
    for (has_backlog, resume_after, pause) in
        [(true, None, ZERO), (false, None, ms(10)), (true, Some(ms(10)), ms(10))]
    {
        let controller = Controller::new(Policy { resume_after, ..quarter_share() });
        let mut rig = Rig { controller, has_backlog, ..Rig::new() };
        rig.pause_after(ZERO);
        let pauses = [ms(5); 21].map(|time| {
            rig.end_request(time, ZERO);
            rig.pause_after(time)
        });
        assert_eq!(pauses[19..], [ms(10), pause]);
    }
}

#[test]
fn a_thread_that_only_peeks_gets_its_turn_once_it_has_paused_for_as_long_as_a_probe() {
    let mut rig = Rig::new();
    rig.load.has_young = true;
    rig.controller.turns.account.count_down(secs(1));
    let goes = [ZERO, us(300) - TICK, TICK].map(|time| rig.peek_after(time));
    assert_eq!(goes.map(|decision| matches!(decision, Decision::Go(_))), [false, false, true]);
}

#[test]
fn a_throttled_turn_lasts_2_ms() {
    let mut rig = Rig::new();
    rig.controller.add_throttle(ThrottleKey::new(0.5, 0));
    assert_eq!([ZERO, ms(2) - TICK, TICK].map(|time| rig.pause_after(time)), [ZERO, ZERO, ms(2)]);
}

#[test]
fn a_time_with_no_work_puts_off_the_minimum_share_unless_there_is_a_throttle() {
    for (is_throttled, countdown) in [(false, ms(530)), (true, ms(500))] {
        let mut rig = Rig::new();
        if is_throttled {
            rig.controller.add_throttle(ThrottleKey::new(0.5, 0));
        }
        rig.controller.turns.account.count_down(ms(500));
        rig.controller.suspend(A.thread, &mut rig.readings);
        rig.pass(ms(10));
        assert_eq!(rig.countdown(), countdown);
    }
}

#[test]
fn the_charges_of_a_task_go_with_it() {
    let mut rig = Rig::new();
    rig.controller.add_throttle(ThrottleKey::new(0.5, 0));
    rig.pause_after(ZERO);
    rig.pause_after(ms(10));
    rig.pause_after(ms(10));
    rig.pass(ms(10));
    rig.controller.remove_thread(A.thread, &mut rig.readings);
    rig.controller.remove_task(A.task);

    let turns = &mut rig.controller.turns;
    [A, B].iter().for_each(|caller| turns.enqueue(caller.thread, caller.task));
    assert_eq!(turns.first(), Some(A.thread));
}
