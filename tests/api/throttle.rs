//! Limiting all work to a share of the time.

use std::thread;

use crate::pacing::{Steps, assert_share};
use crate::rig::*;

#[test]
fn the_steps_of_all_work_together_get_the_share_and_divide_it_evenly() {
    for (share, tasks, step) in
        [(0.25, 1, 1), (0.25, 16, 5), (0.01, 3, 50), (0.6, 4, 100), (1.0, 5, 20), (0.9, 1, 3)]
    {
        let rig = Rig::new();
        let _throttle = rig.scheduler.throttle(share);
        let all = Vec::from_iter((0..tasks).map(|_| Steps::start(&rig, ms(step))));
        let length = ms(step * tasks * 40).div_f64(share);
        rig.clock.advance(length);
        for steps in all {
            assert_share(ms(step) * steps.since(ZERO), length, share / tasks as f64);
        }
    }
}

#[test]
fn the_smallest_share_counts_and_dropping_it_forgives_what_was_owed() {
    let rig = Rig::new();
    let [half, hundredth, tenth] = [0.5, 0.01, 0.1].map(|share| rig.scheduler.throttle(share));
    let steps = Steps::start(&rig, ms(100));
    rig.advance(2);
    drop(tenth);
    rig.advance(9);
    drop(hundredth);
    rig.clock.advance(ms(350));
    drop(half);
    rig.clock.advance(ms(100));
    assert_eq!(steps.all(), [0, 10_000, 11_000, 11_200, 11_350, 11_450].map(ms));
}

#[test]
fn it_outranks_min_share_and_max_pause() {
    let builder = Scheduler::builder;
    for (builder, is_busy) in [
        (builder(), true),
        (builder().min_share(1.0), true),
        (builder().max_pause(ms(100)).min_share(0.5), false),
    ] {
        let rig = Rig::with(builder);
        let _limits = (rig.scheduler.throttle(0.02), is_busy.then(|| rig.scheduler.request()));
        let steps = Steps::start(&rig, ms(50));
        rig.advance(100);
        assert_share(ms(50) * steps.since(ZERO), secs(100), 0.02);
    }
}

#[test]
fn within_its_share_work_still_gives_way_to_requests_and_still_gets_min_share() {
    let rig = Rig::new();
    let _throttle = rig.scheduler.throttle(0.5);
    let steps = Steps::start(&rig, ms(1));
    rig.clock.advance(ms(100));
    let request = rig.scheduler.request();
    rig.clock.advance(ms(900));
    assert_eq!(steps.since(ms(100) + TICK), 0);
    rig.advance(11);
    assert_share(ms(1) * steps.since(secs(2)), secs(10), 0.1);
    drop(request);
    rig.advance(2);
    assert_share(ms(1) * steps.since(secs(12)), secs(2), 0.5);
}

#[test]
fn a_long_sleep_is_no_step() {
    let rig = Rig::new();
    let _throttle = rig.scheduler.throttle(0.1);
    let steps = Steps::start(&rig, secs(1));
    rig.advance(3);
    assert_eq!(steps.all(), [0, 1, 2, 3].map(secs));
}

#[test]
fn at_zero_checkpoints_block_until_it_is_dropped_or_they_are_cancelled() {
    for share in [0.0, -1.0, f64::NAN] {
        for builder in [Scheduler::builder(), Scheduler::builder().max_pause(ZERO)] {
            let rig = Rig::with(builder);
            let pacer = rig.scheduler.pacer(&rig.cancel);
            assert_eq!((pacer.checkpoint(), pacer.should_yield()), (Ok(()), false));
            let throttle = rig.scheduler.throttle(share);
            assert_eq!((throttle.share(), pacer.should_yield()), (0.0, true));

            let [resumed, cancelled] =
                [(); 2].map(|()| rig.task("a").spawn(|ctx| Ok(ctx.checkpoint()?)).unwrap());
            rig.clock.advance(YEAR);
            cancelled.cancel();
            assert_eq!((cancelled.wait(), outcome(&resumed)), (Outcome::Cancelled, None));
            thread::spawn(|| drop(throttle)).join().unwrap();
            assert_eq!(resumed.wait_timeout(PATIENCE), Some(Outcome::Completed));
        }
    }
}

#[test]
fn at_zero_the_server_is_not_idle_but_has_no_request_in_flight() {
    let rig = Rig::new();
    let (_half, zero) = (rig.scheduler.throttle(0.5), rig.scheduler.throttle(0.0));
    rig.task("patient").when_idle(secs(2), NEVER).spawn(rig.quick()).unwrap();
    rig.task("urgent").when_idle(secs(2), secs(5)).spawn(rig.quick()).unwrap();
    rig.schedule("own", (secs(3), NEVER), rig.quick());
    assert_eq!((rig.scheduler.in_flight(), rig.scheduler.drain(ZERO)), (0, true));
    rig.advance(6);
    rig.hit();
    rig.advance(4);
    drop(zero);
    rig.advance(10);
    assert_eq!(rig.trace(), "urgent@5 patient@12 own@13");
}

#[test]
fn tasks_that_wait_for_each_other_still_move() {
    let rig = Rig::new();
    let _throttle = rig.scheduler.throttle(0.25);
    let steps = |ctx: &Context| {
        (0..20).try_for_each(|_| ctx.checkpoint().and_then(|()| ctx.sleep(ms(5))))?;
        Ok(())
    };
    let parent = rig.task("parent").spawn(move |ctx| {
        ctx.checkpoint()?;
        ctx.scheduler().task(ctx.cancel_token(), "child").spawn(steps)?.wait();
        steps(ctx)
    });
    rig.clock.advance(ms(700));
    assert_eq!(outcome(parent.as_ref().unwrap()), None);
    rig.clock.advance(ms(250));
    assert_eq!(outcome(&parent.unwrap()), Some(Outcome::Completed));
}
