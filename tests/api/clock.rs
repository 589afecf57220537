//! The manual clock itself.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::UNIX_EPOCH;

use crate::rig::*;

#[test]
fn advance_stops_at_each_deadline_and_jump_does_not() {
    let (advanced, jumped) = (Rig::new(), Rig::new());
    for rig in [&advanced, &jumped] {
        rig.task("a").every(secs(10)).spawn(rig.quick()).unwrap();
    }
    advanced.advance(35);
    jumped.clock.jump(secs(35));
    assert_eq!((advanced.trace(), jumped.trace()), ("a@10 a@20 a@30".into(), "a@35".into()));
}

#[test]
fn the_wall_clock_moves_with_time_and_steps_alone() {
    let clock = ManualClock::starting_at(UNIX_EPOCH);
    clock.advance(secs(5));
    clock.jump(secs(2));
    assert_eq!((clock.elapsed(), clock.wall()), (secs(7), UNIX_EPOCH + secs(7)));
    clock.set_wall(UNIX_EPOCH - YEAR);
    assert_eq!((clock.elapsed(), clock.wall()), (secs(7), UNIX_EPOCH - YEAR));
}

#[test]
fn it_settles_before_time_moves() {
    let rig = Rig::new();
    rig.task("a").spawn(rig.quick()).unwrap();
    rig.schedule("b", (ZERO, ZERO), rig.quick());
    rig.clock.jump(HOUR);
    assert_eq!(rig.trace(), "a@0 b@0");
}

#[test]
fn it_settles_through_chains_of_tasks_and_across_schedulers() {
    let rig = Rig::new();
    let other = Scheduler::builder().clock(rig.clock.clone()).build();
    let (last, cancel) = (rig.quick(), rig.cancel.clone());
    let first = rig.task("first").after(secs(1)).spawn(move |_| {
        other.task(&cancel, "last").after(secs(1)).spawn(last)?.wait();
        Ok(())
    });
    rig.advance(2);
    assert_eq!(
        (rig.trace().as_str(), outcome(&first.unwrap())),
        ("last@2", Some(Outcome::Completed))
    );
}

#[test]
fn a_century_with_nothing_to_do_takes_a_few_steps() {
    let rig = Rig::new();
    let _request = rig.scheduler.request();
    rig.schedule("stuck", (ms(1), NEVER), rig.quick());
    rig.task("held").when_idle(ms(1), NEVER).spawn(rig.quick()).unwrap();
    rig.task("wall").at(rig.clock.wall() + YEAR * 100).spawn(rig.quick()).unwrap();
    let clock = rig.clock.clone();
    promptly(move || clock.advance(YEAR * 100));
    assert_eq!(rig.trace(), "wall@3153600000");
}

#[test]
fn tasks_can_move_the_clock_themselves() {
    let rig = Rig::new();
    for name in ["a", "b"] {
        let clock = rig.clock.clone();
        let drive = move |_: &Context| {
            clock.advance(secs(5));
            Ok(())
        };
        rig.task(name).after(secs(1)).spawn(drive).unwrap();
    }
    rig.task("c").after(secs(3)).spawn(rig.quick()).unwrap();
    rig.advance(1);
    assert_eq!((rig.trace().as_str(), rig.scheduler.stats().completed), ("c@3", 3));
}

#[test]
fn it_names_a_task_that_blocks_elsewhere() {
    let rig = Rig::new();
    let (job, _started, release) = stuck();
    rig.task("sulky").spawn(job).unwrap();
    let panic = catch_unwind(AssertUnwindSafe(|| rig.settle())).unwrap_err();
    assert!(panic.downcast_ref::<String>().unwrap().contains("task \"sulky\""));
    drop(release);
    rig.settle();
}

#[test]
fn but_it_waits_for_a_worker_that_blocks_elsewhere_for_as_long_in_many_short_pieces() {
    let rig = Rig::workers(1);
    for _ in 0..11 {
        let slow = on_drop(|| std::thread::sleep(secs(1)));
        let task = rig.task("a").after(secs(1)).skip_if_late(ZERO);
        task.spawn(move |_| {
            drop(slow);
            Ok(())
        })
        .unwrap();
    }
    rig.clock.jump(secs(2));
    assert_eq!(rig.scheduler.stats().skipped, 11);
}

#[test]
fn limits_on_waits_are_in_real_time() {
    let rig = Rig::new();
    let (_request, handle) =
        (rig.scheduler.request(), rig.task("a").after(HOUR).spawn(rig.quick()));
    assert_eq!(handle.unwrap().wait_timeout(ms(1)), None);
    assert!(!rig.cancel.wait_timeout(ms(1)));
    assert!(!rig.scheduler.drain(ms(1)));
    assert_eq!(rig.clock.elapsed(), ZERO);
}
