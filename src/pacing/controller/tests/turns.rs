//! Who gets a turn, what it pays in advance, and what it is charged.

use std::collections::BTreeMap;
use std::iter;
use std::time::Duration;

use support::{ms, secs, us};

use super::{A, B, C, Readings, ZERO, at, quarter_share};
use crate::pacing::controller::turns::{TurnKind, Turns};
use crate::pacing::controller::{Caller, ThreadKey, ThrottleKey};
use crate::util::time::TICK;

/// The length of every thread's steps.
const STEP: Duration = ms(4);

/// Turns at a quarter of the time, or at half of it under a throttle. The countdown to the next turn falls
/// only in [`skip_countdown`](Self::skip_countdown), so each rise shows what has been paid.
struct Rig {
    turns: Turns,
    readings: Readings,
    prepaid: BTreeMap<ThreadKey, Duration>,
}

impl Rig {
    fn new() -> Self {
        let mut readings = Readings::default();
        readings.process.other_cpu = secs(1);
        Self { turns: Turns::new(quarter_share()), readings, prepaid: BTreeMap::new() }
    }

    fn throttled() -> Self {
        let mut rig = Self::new();
        rig.turns.throttles.add(ThrottleKey::new(0.5, 0));
        rig
    }

    fn pass(&mut self, time: Duration) {
        self.readings.now = self.readings.now + time;
    }

    fn compute(&mut self, caller: Caller, time: Duration) {
        self.readings.add(caller, time, ZERO);
        self.pass(time);
    }

    /// The work that the countdown stands for.
    fn paid(&self) -> Duration {
        match self.turns.is_throttled() {
            true => self.turns.throttles.countdown() / 2,
            false => self.turns.account.countdown() / 4,
        }
    }

    fn skip_countdown(&mut self) {
        let Turns { account, throttles, .. } = &mut self.turns;
        match throttles.share() {
            Some(_) => throttles.count_down(throttles.countdown(), false),
            None => account.count_down(account.countdown()),
        }
    }

    fn try_start(&mut self, caller: Caller) -> Option<TurnKind> {
        let now = self.readings.now;
        let (kind, until) = self.turns.try_start(caller, false, now, &mut self.readings)?;
        assert_eq!(until, now + ms(2));
        Some(kind)
    }

    /// Starts the next turn, and returns the work that it has paid for.
    #[track_caller]
    fn start(&mut self, caller: Caller) -> Duration {
        self.skip_countdown();
        self.try_start(caller).expect("a turn is due");
        self.prepaid.insert(caller.thread, self.paid());
        self.paid()
    }

    /// Returns the work that the turn is charged.
    fn end(&mut self, caller: Caller) -> Duration {
        let before = self.paid();
        self.turns.end(caller.thread, STEP, self.readings.now, &mut self.readings);
        self.paid() + self.prepaid[&caller.thread] - before
    }

    /// A whole turn in which the thread computes, and then blocks while others compute.
    fn turn(&mut self, caller: Caller, [cpu, blocked, others]: [Duration; 3]) -> Duration {
        self.start(caller);
        self.compute(caller, cpu);
        self.pass(blocked);
        self.readings.process.other_cpu += others;
        self.end(caller)
    }

    /// `A` has started a turn, and is still away when `B` starts one after `gap`.
    fn overlap(mut self, gap: Duration) -> Self {
        self.start(A);
        self.pass(gap);
        self.start(B);
        self
    }

    /// Queues the callers, and empties the queue in its order.
    fn order(&mut self, callers: &[Caller]) -> Vec<ThreadKey> {
        callers.iter().for_each(|caller| self.turns.enqueue(caller.thread, caller.task));
        let next = || self.turns.first().inspect(|&thread| self.turns.dequeue(thread));
        iter::from_fn(next).collect()
    }
}

fn threads<const N: usize>(callers: [Caller; N]) -> [ThreadKey; N] {
    callers.map(|caller| caller.thread)
}

#[test]
fn equals_get_turns_in_the_order_of_their_arrival() {
    assert_eq!(Rig::new().order(&[B, C, A, B]), threads([B, C, A]));
}

#[test]
fn a_new_task_goes_behind_those_that_waited_and_before_one_that_has_just_run() {
    for (is_forgotten, order) in [(false, [B, C, A]), (true, [B, A, C])] {
        let mut rig = Rig::new();
        rig.start(A);
        rig.turns.enqueue(B.thread, B.task);
        rig.compute(A, ms(12));
        rig.end(A);
        if is_forgotten {
            rig.turns.forget(A.task);
        }
        assert_eq!(rig.order(&[A, C]), threads(order));
    }
}

#[test]
fn a_new_task_is_not_owed_the_time_before_it_came() {
    let mut rig = Rig::new();
    rig.turn(A, [ms(12), ZERO, ZERO]);
    assert_eq!(rig.order(&[A, B]), threads([A, B]));
}

#[test]
fn a_turn_that_is_due_goes_only_to_the_first_in_the_queue() {
    let mut rig = Rig::new();
    rig.turns.enqueue(B.thread, B.task);
    rig.skip_countdown();
    assert_eq!([A, B].map(|caller| rig.try_start(caller)), [None, Some(TurnKind::Owed)]);
}

#[test]
fn a_turn_lasts_from_the_reading_of_the_meter_unless_it_is_cut_short() {
    let mut rig = Rig::new();
    rig.skip_countdown();
    rig.pass(ms(3));
    rig.turns.try_start(A, true, at(ZERO), &mut rig.readings);
    assert_eq!(rig.turns.until(A.thread, TurnKind::Owed), Some(at(ms(5))));
    rig.turns.cut_short(at(ms(4)));
    assert_eq!(rig.turns.until(A.thread, TurnKind::Owed), Some(at(ms(4))));
}

#[test]
fn a_thread_loses_its_place_when_another_of_its_task_is_charged() {
    let (mut rig, sibling) = (Rig::new(), Caller { task: A.task, ..B });
    rig.start(A);
    [sibling, C].iter().for_each(|caller| rig.turns.enqueue(caller.thread, caller.task));
    rig.compute(A, ms(1));
    rig.end(A);
    assert_eq!(rig.order(&[]), threads([C, sibling]));
}

#[test]
fn turns_are_wanted_while_a_thread_has_one_or_waits_for_one() {
    let mut rig = Rig::new();
    assert!(!rig.turns.is_wanted());
    rig.start(A);
    assert!(rig.turns.is_wanted());
    rig.end(A);
    rig.turns.enqueue(A.thread, A.task);
    assert!(rig.turns.is_wanted());
}

#[test]
fn under_a_throttle_a_turn_is_an_owed_one_only_if_the_minimum_share_is_due() {
    let mut rig = Rig::throttled();
    assert_eq!(rig.try_start(A), Some(TurnKind::Throttled));
    assert_eq!(rig.turns.kind_in_progress(), Some(TurnKind::Throttled));
    rig.skip_countdown();
    rig.turns.account.count_down(secs(1));
    assert_eq!(rig.try_start(B), Some(TurnKind::Owed));
}

#[test]
fn a_deposit_varies_and_covers_at_least_two_turns() {
    let mut rig = Rig::new();
    let deposits = [(); 4].map(|()| {
        let deposit = rig.start(A);
        rig.end(A);
        deposit
    });
    assert_eq!(deposits, [4000, 5500, 7000, 4500].map(us));
}

#[test]
fn it_grows_fourfold_while_no_turn_ends_unless_a_turn_says_what_it_waits_for() {
    assert_eq!(Rig::new().overlap(ms(1)).paid(), us(4 * 5500));
    let mut rig = Rig::new();
    rig.start(A);
    rig.turns.await_task(A.thread);
    assert_eq!(rig.start(B), us(5500));
}

#[test]
fn it_covers_as_much_as_the_last_turn_and_a_quarter_more_under_a_throttle() {
    for (mut rig, deposit) in [(Rig::new(), ms(20)), (Rig::throttled(), ms(25))] {
        rig.turn(A, [ms(20), ZERO, ZERO]);
        assert_eq!(rig.start(B), deposit);
    }
}

#[test]
fn a_thread_of_a_pool_pays_what_the_one_before_it_has_computed_if_that_has_begun() {
    for (cpu, deposit) in [(us(251), us(251)), (us(250), us(4 * 5500))] {
        let mut rig = Rig::new();
        rig.start(A);
        rig.compute(A, cpu);
        assert_eq!(rig.start(Caller { task: A.task, ..B }), deposit);
    }
}

#[test]
fn a_turn_that_outruns_its_deposit_keeps_the_next_away_but_only_for_max_pause() {
    for mut rig in [Rig::new(), Rig::throttled()] {
        rig.start(A);
        for (cpu, uncovered) in [(ms(10), ms(6)), (ms(2), ms(2))] {
            rig.compute(A, cpu);
            rig.skip_countdown();
            assert_eq!((rig.try_start(B), rig.paid()), (None, uncovered));
        }
        rig.compute(A, ms(988));
        assert_eq!(rig.readings.now, at(secs(1)));
        rig.start(B);
    }
}

#[test]
fn a_turn_is_charged_for_computing_and_blocking_but_not_for_waiting_for_the_core() {
    for mut rig in [Rig::new(), Rig::throttled()] {
        rig.start(A);
        rig.readings.add(A, ms(1), ms(2));
        rig.pass(ms(6));
        assert_eq!(rig.end(A), ms(4));
    }
}

#[test]
fn a_task_that_only_computes_is_taken_to_have_waited_for_a_lock_while_others_ran() {
    let second_turn = |first_blocked, cpu| {
        let mut rig = Rig::new();
        rig.turn(A, [STEP, first_blocked, ZERO]);
        rig.turn(A, [cpu, ms(5), ms(2)])
    };
    assert_eq!(second_turn(us(999), ms(3)), ms(6));
    assert_eq!(second_turn(ms(1), ms(3)), ms(8), "it has been seen to block");
    assert_eq!(second_turn(us(999), us(2999)), us(7999), "that is too little for a step");
}

#[test]
fn it_is_no_longer_after_sixteen_turns_that_blocked() {
    let mut rig = Rig::new();
    rig.turn(A, [STEP, ZERO, ZERO]);
    let charges = [(); 17].map(|()| rig.turn(A, [STEP, ms(5), ms(5)]));
    assert_eq!(charges[15..], [STEP, STEP + ms(5)]);
}

#[test]
fn under_a_throttle_a_block_of_over_2_s_counts_only_as_far_as_others_computed() {
    for (others, work) in [(ZERO, secs(2)), (secs(3), secs(3))] {
        let mut rig = Rig::throttled();
        assert_eq!(rig.turn(A, [secs(1), secs(60), others]), secs(1) + work);
        assert_eq!(rig.start(A), (secs(1) + work) * 5 / 4);
    }
}

#[test]
fn a_turn_that_ends_during_a_much_later_one_is_charged_only_from_the_start_of_that() {
    for (gap, work) in [(ms(4) + TICK, us(1750)), (ms(4), us(5750))] {
        let mut rig = Rig::new().overlap(gap);
        rig.readings.add(A, us(500), us(250));
        rig.pass(ms(2));
        assert_eq!(rig.end(A), work);
    }
}

#[test]
fn the_later_one_counts_as_running_for_as_long_as_either_had_or_awaited_the_core() {
    for (later, work) in [(us(6750), us(6500)), (us(6751), us(11_501))] {
        let mut rig = Rig::new().overlap(ms(5));
        rig.readings.add(A, us(500), us(250));
        rig.readings.add(B, ms(3), ms(1));
        rig.pass(later);
        assert_eq!(rig.end(A), work);
    }
}

#[test]
fn or_until_it_ended() {
    for (later, work) in [(ms(2), ms(12)), (us(2001), us(17_001))] {
        let mut rig = Rig::new().overlap(ms(5));
        rig.pass(ms(10));
        rig.end(B);
        rig.pass(later);
        assert_eq!(rig.end(A), work);
    }
}

#[test]
fn a_turn_that_says_it_waits_for_a_task_is_not_charged_for_that_however_long() {
    let mut rig = Rig::new().overlap(ms(5));
    rig.turns.await_task(A.thread);
    rig.pass(ms(100));
    rig.compute(A, ms(1));
    assert_eq!((rig.end(A), rig.start(A)), (ms(1), ms(7)));
}

#[test]
fn a_thread_that_a_turn_lets_go_may_run_beside_it_but_not_after_it_or_under_a_halt() {
    let may_join = |meanwhile: fn(&mut Rig), caller| {
        let mut rig = Rig::new().overlap(ms(5));
        rig.pass(ms(10));
        rig.readings.add(B, ms(10), ZERO);
        meanwhile(&mut rig);
        rig.turns.end(A.thread, STEP, rig.readings.now, &mut rig.readings);
        rig.try_start(caller).is_some()
    };
    assert!(may_join(|_| {}, A));
    assert!(!may_join(|_| {}, C));
    assert!(!may_join(|rig| _ = rig.end(B), A));
    assert!(!may_join(|rig| rig.turns.throttles.add(ThrottleKey::new(0.0, 0)), A));
}

#[test]
fn after_a_turn_that_only_seemed_to_wait_the_next_deposit_lasts_half_as_long_again() {
    // Under a throttle there is the margin of a quarter too.
    for (rig, deposit) in [(Rig::new(), ms(150) / 4), (Rig::throttled(), ms(150) / 2 * 5 / 4)] {
        let mut rig = rig.overlap(ms(100));
        rig.end(A);
        assert_eq!(rig.start(A), deposit);
    }
}
