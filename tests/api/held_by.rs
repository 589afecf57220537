//! What `info` says is holding a run.

use crate::rig::*;

#[track_caller]
fn held_by(rig: &Rig, handle: &TaskHandle) -> Option<HeldBy> {
    rig.settle();
    let info = handle.info();
    assert_eq!(info.held_by.is_some(), info.state == TaskState::Held);
    info.held_by
}

#[test]
fn it_is_the_first_thing_that_applies() {
    let rig = Rig::workers(2);
    let unique = || rig.task("a").unique(OnDuplicate::Replace);
    let namesake = unique().spawn(rig.takes(NEVER)).unwrap();
    let in_lane = rig.task("b").lane("db").spawn(rig.takes(NEVER)).unwrap();
    rig.settle();
    let (request, throttle) = (rig.scheduler.request(), rig.scheduler.throttle(0.0));
    let task = unique().lane("db").when_idle(secs(5), NEVER).spawn(rig.quick()).unwrap();
    // These two take the places of the first two, so that no worker is ever free.
    let fillers = ["c", "d"].map(|name| rig.task(name).spawn(rig.takes(NEVER)).unwrap());

    assert_eq!(held_by(&rig, &task), Some(HeldBy::Namesake));
    namesake.cancel();
    assert_eq!(held_by(&rig, &task), Some(HeldBy::Throttle));
    drop(throttle);
    assert_eq!(held_by(&rig, &task), Some(HeldBy::Traffic));
    drop(request);
    assert_eq!(held_by(&rig, &task), Some(HeldBy::Traffic));
    rig.advance(5);
    assert_eq!(held_by(&rig, &task), Some(HeldBy::Lane));
    assert_eq!(held_by(&rig, &fillers[1]), Some(HeldBy::Workers));
    task.pause();
    assert_eq!(held_by(&rig, &task), None);
    in_lane.cancel();
    rig.settle();
    task.resume();
    assert_eq!(held_by(&rig, &task), Some(HeldBy::Workers));
    rig.scheduler.finish(ZERO);
    assert_eq!(held_by(&rig, &task), Some(HeldBy::Shutdown));
}

#[test]
fn an_idle_run_waits_for_the_turn_or_with_a_lane_for_its_half_of_the_workers() {
    let rig = Rig::workers(2);
    let idle = |name| rig.task(name).when_idle(ZERO, MINUTE);
    idle("first").spawn(rig.takes(NEVER)).unwrap();
    let no_lane = idle("no lane").spawn(rig.quick()).unwrap();
    let own_lane = idle("own lane").lane("db").spawn(rig.quick()).unwrap();
    assert_eq!(held_by(&rig, &no_lane), Some(HeldBy::Turn));
    assert_eq!(held_by(&rig, &own_lane), Some(HeldBy::Workers));
}

#[test]
fn past_max_wait_neither_traffic_nor_the_turn_holds_a_run() {
    let rig = Rig::workers(1);
    let idle = |name| rig.task(name).when_idle(ZERO, MINUTE);
    idle("first").spawn(rig.takes(NEVER)).unwrap();
    rig.settle();
    let _request = rig.scheduler.request();
    let task = idle("second").spawn(rig.quick()).unwrap();
    assert_eq!(held_by(&rig, &task), Some(HeldBy::Traffic));
    rig.advance(60);
    assert_eq!(held_by(&rig, &task), Some(HeldBy::Workers));
}

#[test]
fn a_task_from_schedule_is_held_by_traffic_or_a_throttle_at_zero() {
    let rig = Rig::new();
    let task = rig.schedule("a", (MINUTE, NEVER), rig.quick());
    let _some = rig.scheduler.throttle(0.5);
    assert_eq!(held_by(&rig, &task), Some(HeldBy::Traffic));
    let _none = rig.scheduler.throttle(0.0);
    assert_eq!(held_by(&rig, &task), Some(HeldBy::Throttle));
}
