//! The minimum share, while young requests are in flight at every moment; and the share of a throttle.

use std::ops::Range;

use offpeak::{Scheduler, SchedulerBuilder};
use support::{ms, secs, us};

use crate::scenarios::Step::{Block, Compute, FanOut};
use crate::scenarios::Work::{self, Children, Parent, ParentOnChannel, Pipeline, Pool, Tasks};
use crate::scenarios::{saturate, throttled};
use crate::{alone, with_others};

const ABOUT_THE_SHARE: Range<f64> = 0.015..0.25;

/// Each of `cases` gets a scheduler of its own, and they run side by side.
#[track_caller]
fn assert_shares(builder: &SchedulerBuilder, cases: &[&[Work]], expected: Range<f64>) {
    let _shared = with_others();
    let run = |works| saturate(builder.clone().build(), Block(ms(3)), works, secs(3)).shares;
    let shares = std::thread::scope(|scope| {
        let threads = Vec::from_iter(cases.iter().map(|works| scope.spawn(|| run(works))));
        Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap()))
    });
    assert!(shares.iter().flatten().all(|share| expected.contains(share)), "{shares:?}");
}

#[test]
fn with_no_minimum_share_work_gets_next_to_nothing() {
    let cases: [&[Work]; 2] = [&[Tasks(1, Compute(us(100)))], &[Tasks(8, Block(ms(1)))]];
    assert_shares(&Scheduler::builder().min_share(0.0), &cases, 1e-6..0.005);
}

#[test]
fn steps_that_fan_out_block_or_take_long_get_about_the_share() {
    let cases = [Compute(us(100)), FanOut(ms(20)), Compute(ms(150)), Block(ms(20))]
        .map(|step| [Tasks(1, step)]);
    assert_shares(
        &Scheduler::builder(),
        &cases.each_ref().map(|works| &works[..]),
        ABOUT_THE_SHARE,
    );
}

#[test]
fn many_tasks_get_about_the_share_between_them() {
    let cases: [&[Work]; 2] = [&[Tasks(64, Compute(ms(10)))], &[Tasks(64, Block(ms(50)))]];
    assert_shares(&Scheduler::builder(), &cases, ABOUT_THE_SHARE);
}

#[test]
fn tasks_that_wait_for_each_other_or_sleep_leave_the_share_to_those_that_can_move() {
    let step = Compute(ms(1));
    let beside_a_sleeper = [Tasks(1, step), Tasks(1, Block(ms(100)))];
    let cases: [&[Work]; 4] =
        [&[Parent(step)], &[ParentOnChannel(step)], &[Pipeline(step)], &beside_a_sleeper];
    assert_shares(&Scheduler::builder(), &cases, 0.01..0.25);
}

#[test]
fn work_on_a_pool_or_in_children_that_never_checkpoint_gets_about_the_share() {
    let cases: [&[Work]; 3] =
        [&[Pool(Compute(ms(1)))], &[Pool(Block(ms(20)))], &[Children(Compute(ms(10)))]];
    assert_shares(&Scheduler::builder(), &cases, ABOUT_THE_SHARE);
}

#[test]
fn a_throttles_share_is_kept_to_within_a_fifth_for_one_task_and_for_sixteen() {
    let _alone = alone();
    // A checkpoint's own time is charged to the share, and an emulator makes that many times as long.
    let short = Compute(if support::process::emulator().is_some() { ms(1) } else { us(100) });
    for work in [Tasks(1, short), Tasks(16, short), Tasks(16, Compute(ms(5)))] {
        let share = throttled(0.1, work, secs(2));
        assert!((0.08..0.12).contains(&share), "{share} for {work:?}");
    }
}
