//! What `info` says of a run: its progress, its pauses and its longest step.

use std::thread;

use crate::rig::*;

/// A request holds them back for as long as it lasts.
fn endless_steps_of_a_second() -> (Rig, TaskHandle) {
    let rig = Rig::with(Scheduler::builder().max_pause(HOUR));
    let job = rig.job(|ctx, _| {
        loop {
            ctx.checkpoint()?;
            ctx.sleep(secs(1))?;
        }
    });
    let task = rig.task("a").spawn(job).unwrap();
    (rig, task)
}

#[test]
fn progress_belongs_to_the_try_in_progress() {
    let rig = Rig::new();
    let job = rig.job(|ctx, call| {
        ctx.sleep(secs(1))?;
        ctx.progress(call.into(), 10);
        Ok(ctx.sleep(secs(1))?)
    });
    let task = rig.task("a").every(secs(10)).times(2).spawn(job).unwrap();
    let after = |seconds| {
        rig.advance(seconds);
        task.info().progress
    };
    assert_eq!([10, 1, 1].map(after), [None, Some((1, 10)), None]);
    assert_eq!([8, 1, 1].map(after), [None, Some((2, 10)), None]);
}

#[test]
fn progress_is_never_seen_half_written() {
    let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
    let count = |ctx: &Context| {
        (0..).take_while(|_| !ctx.is_cancelled()).for_each(|done| ctx.progress(done, done + 1));
        Ok(())
    };
    let task = scheduler.task(&cancel, "a").spawn(count).unwrap();
    support::process::eventually("it has begun", || task.info().progress.is_some());
    for _ in 0..20_000 {
        let (done, total) = task.info().progress.unwrap();
        assert_eq!(done + 1, total);
    }
}

#[test]
fn a_run_gives_way_to_requests_and_throttles_but_not_to_pause() {
    let (rig, task) = endless_steps_of_a_second();
    let gives_way = || {
        rig.advance(2);
        task.info().giving_way
    };
    assert!(!gives_way());
    let request = rig.scheduler.request();
    assert!(gives_way());
    drop(request);
    assert!(!gives_way());
    let throttle = rig.scheduler.throttle(0.0);
    assert!(gives_way());
    drop(throttle);
    task.pause();
    assert!(!gives_way());
}

#[test]
fn the_longest_step_is_between_two_checkpoints_and_is_kept_for_the_life_of_the_task() {
    for timeout in [None, Some(HOUR)] {
        let rig = Rig::new();
        let job = rig.job(|ctx, call| {
            ctx.sleep(MINUTE)?;
            for step in [1, [3, 5, 2][call as usize - 1], 1] {
                ctx.checkpoint()?;
                ctx.sleep(secs(step))?;
            }
            ctx.checkpoint()?;
            Ok(ctx.sleep(MINUTE)?)
        });
        let task = rig.task("a").every(HOUR).times(3).timeout(timeout).spawn(job).unwrap();
        let after = |seconds| {
            rig.advance(seconds);
            task.info().longest_step.map(|step| step.as_secs())
        };
        assert_eq!([3660, 1, 3].map(after), [None, Some(1), Some(3)]);
        assert_eq!([3700, 3700].map(after), [Some(5), Some(5)]);
        assert_eq!((after(3700), outcome(&task)), (Some(5), Some(Outcome::Completed)));
    }
}

#[test]
fn time_in_a_checkpoint_is_no_part_of_a_step() {
    let (rig, task) = endless_steps_of_a_second();
    rig.advance(2);
    let request = rig.scheduler.request();
    rig.advance(60);
    drop(request);
    rig.advance(2);
    task.pause();
    rig.advance(60);
    task.resume();
    rig.advance(2);
    assert_eq!(task.info().longest_step, Some(secs(1)));
}

#[test]
fn should_yield_ends_a_step_and_so_does_a_checkpoint_that_fails() {
    let rig = Rig::new();
    let job = rig.job(|ctx, _| {
        ctx.checkpoint()?;
        for _ in 0..5 {
            ctx.sleep(secs(1))?;
            assert!(!ctx.should_yield());
        }
        let _ = ctx.sleep(NEVER);
        Ok(ctx.checkpoint()?)
    });
    let task = rig.task("a").timeout(secs(12)).spawn(job).unwrap();
    rig.advance(6);
    assert_eq!(task.info().longest_step, Some(secs(1)));
    rig.advance(6);
    assert_eq!(task.info().longest_step, Some(secs(7)));
}

#[test]
fn on_the_real_clock_the_steps_of_each_thread_count() {
    let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
    let work = |ctx: &Context| {
        let slow_step = || {
            ctx.checkpoint()?;
            thread::sleep(ms(30));
            ctx.checkpoint()
        };
        thread::scope(|scope| {
            let slow = scope.spawn(slow_step);
            while !slow.is_finished() {
                ctx.checkpoint()?;
            }
            Ok(())
        })
    };
    let task = scheduler.task(&cancel, "a").spawn(work).unwrap();
    assert_eq!(task.wait(), Outcome::Completed);
    assert!(task.info().longest_step >= Some(ms(30)));
}
