//! `info`, `handle`, `tasks`, `stats` and `events`.

use crate::rig::*;

#[test]
fn info_follows_a_task_through_its_life() {
    let rig = Rig::new();
    let start = rig.clock.wall();
    let job = rig.job(|ctx, call| {
        ctx.sleep(secs(call.into()))?;
        if call == 1 { Err("first".into()) } else { Ok(()) }
    });
    let series = rig.task("a").every(secs(10)).times(2).when_idle(secs(11), NEVER);
    let handle = series.spawn(job).unwrap();
    let after = |seconds| {
        rig.advance(seconds);
        let info = handle.info();
        let next = info.next_run.map(|next| next.duration_since(start).unwrap().as_secs());
        (info.state, next, info.runs, info.failures)
    };
    assert_eq!(after(0), (TaskState::Waiting, Some(10), 0, 0));
    assert_eq!(after(10), (TaskState::Held, Some(10), 0, 0));
    assert_eq!(after(1), (TaskState::Running, Some(20), 1, 0));
    assert_eq!(after(1), (TaskState::Waiting, Some(20), 1, 1));
    assert_eq!(after(8), (TaskState::Running, None, 2, 1));
    assert_eq!(after(9), (TaskState::Finished, None, 2, 1));

    let info = handle.info();
    assert_eq!((info.id, info.name.as_str()), (handle.id(), "a"));
    assert_eq!((info.last_duration, info.last_success), (Some(secs(2)), Some(start + secs(22))));
    assert_eq!(
        (info.last_error.as_deref(), info.outcome),
        (Some("first"), Some(Outcome::Completed))
    );
}

#[test]
fn tasks_lists_the_live_ones_of_every_kind_oldest_first() {
    let rig = Rig::new();
    let gone = rig.task("gone").after(HOUR).spawn(rig.quick()).unwrap().id();
    let _done = rig.task("done").spawn(rig.quick()).unwrap();
    rig.schedule("thread", (HOUR, HOUR), rig.quick());
    rig.scheduler.cancel(gone);
    for n in 0..3000 {
        rig.scheduler.task(&rig.cancel, n.to_string()).after(NEVER).spawn(rig.quick()).unwrap();
    }
    rig.settle();
    let tasks = rig.scheduler.tasks();
    let names = ["thread".to_owned()].into_iter().chain((0..3000).map(|n| n.to_string()));
    assert!(tasks.iter().map(|task| task.name.clone()).eq(names));
    assert_eq!((tasks[0].state, tasks[1].next_run), (TaskState::Held, None));
}

#[test]
fn an_id_gives_a_handle_until_its_task_has_finished() {
    let (rig, other) = (Rig::new(), Rig::new());
    let id = rig.task("a").after(HOUR).spawn(rig.takes(MINUTE)).unwrap().id();
    other.task("b").after(HOUR).spawn(other.quick()).unwrap();
    assert!(other.scheduler.handle(id).is_none());

    let handle = rig.scheduler.handle(id).unwrap();
    handle.run_now();
    rig.settle();
    assert_eq!(rig.scheduler.handle(id).unwrap().info().state, TaskState::Running);
    rig.advance(60);
    assert!(rig.scheduler.handle(id).is_none());
    assert_eq!(handle.wait(), Outcome::Completed);

    drop(handle);
    rig.task("in its slot").after(HOUR).spawn(rig.quick()).unwrap();
    assert!(rig.scheduler.handle(id).is_none());
}

#[test]
fn skips_are_counted_for_each_task() {
    let rig = Rig::new();
    let _request = rig.scheduler.request();
    let held = |name| rig.task(name).every(secs(10)).when_idle(ZERO, NEVER);
    let late = held("late").skip_if_late(secs(1)).spawn(rig.quick()).unwrap();
    let expired = held("expired").until(rig.wall_in(15)).spawn(rig.quick()).unwrap();
    rig.advance(35);
    assert_eq!((late.info().skips, expired.info().skips), (3, 1));
}

#[test]
fn stats_show_light_requests_and_the_smallest_throttle() {
    let rig = Rig::new();
    let gauges = || {
        let stats = rig.scheduler.stats();
        (stats.in_flight, stats.light_in_flight, stats.throttle)
    };
    assert_eq!(gauges(), (0, 0, None));
    let polls = [rig.scheduler.light_request(), rig.scheduler.light_request()];
    let (half, none) = (rig.scheduler.throttle(0.5), rig.scheduler.throttle(0.0));
    assert_eq!(gauges(), (0, 2, Some(0.0)));
    drop((polls, none));
    assert_eq!(gauges(), (0, 0, Some(0.5)));
    drop(half);
    assert_eq!(gauges(), (0, 0, None));
}

#[test]
fn stats_add_up() {
    let rig = Rig::new();
    let _request = rig.scheduler.request();
    rig.task("ok").every(secs(1)).times(3).spawn(rig.quick()).unwrap();
    rig.task("fails").retry(Retry::attempts(2)).spawn(rig.fails()).unwrap();
    rig.task("panics").spawn(|_| panic!()).unwrap();
    rig.task("skipped").when_idle(ZERO, NEVER).skip_if_late(ZERO).spawn(rig.quick()).unwrap();
    rig.task("running").when_idle(ZERO, secs(1)).spawn(rig.takes(NEVER)).unwrap();
    let interrupted = rig.schedule("interrupted", (ZERO, secs(1)), rig.takes(NEVER));
    rig.advance(5);
    interrupted.cancel();
    drop(_request);
    rig.schedule("idle", (ZERO, NEVER), rig.quick());
    rig.settle();

    let stats = rig.scheduler.stats();
    assert_eq!((stats.added, stats.finished, stats.cancelled, stats.live), (7, 6, 1, 1));
    assert_eq!(
        (stats.starts, stats.starts_at_idle, stats.starts_at_cap, stats.skipped),
        (9, 1, 2, 1)
    );
    assert_eq!((stats.completed, stats.failed, stats.panicked), (4, 2, 1));
    assert_eq!((stats.interrupted, stats.running), (1, 1));
}

#[test]
fn busy_for_covers_the_present_spell_only() {
    let rig = Rig::new();
    let busy = || (rig.scheduler.stats().in_flight, rig.scheduler.stats().busy_for);
    rig.hit();
    rig.advance(100);
    assert_eq!(busy(), (0, ZERO));
    let first = rig.scheduler.request();
    rig.advance(5);
    let _leaked = rig.scheduler.request();
    drop(first);
    rig.advance(5);
    assert_eq!(busy(), (1, secs(10)));
}

#[test]
fn busy_for_grows_on_the_real_clock() {
    let scheduler = Scheduler::new();
    let start = std::time::Instant::now();
    let _leaked = scheduler.request();
    assert!(!scheduler.drain(ms(100)));
    let busy = scheduler.stats().busy_for;
    assert!(busy >= ms(50));
    assert!(busy <= start.elapsed() + ms(50));
}

#[test]
fn every_reader_gets_starts_finishes_and_skips_until_shutdown() {
    let rig = Rig::workers(1);
    let readers = [rig.scheduler.events(), rig.scheduler.events()];
    let a = rig.task("a").spawn(rig.takes(secs(5))).unwrap().id();
    let b = rig.task("b").skip_if_late(secs(1)).spawn(rig.quick()).unwrap().id();
    rig.advance(5);
    rig.scheduler.shutdown();
    for reader in readers {
        let events = promptly(move || Vec::from_iter(reader));
        assert!(
            matches!(&events[..], [
                Event::Started { id, name, reason: StartReason::Due, attempt: 1, .. },
                Event::Finished { outcome: Outcome::Completed, duration, .. },
                Event::Skipped { id: skipped, .. },
            ] if (*id, name.as_str(), *duration, *skipped) == (a, "a", secs(5), b)),
            "{events:?}"
        );
    }
    assert_eq!(promptly(move || rig.scheduler.events().iter().count()), 0);
}

#[test]
fn a_slow_reader_is_told_how_many_events_it_lost() {
    let rig = Rig::new();
    let lost = |event| if let Event::Lost(count) = event { Some(count) } else { None };
    let (catches_up, never_reads) = (rig.scheduler.events(), rig.scheduler.events());
    rig.task("a").every(secs(1)).spawn(rig.quick()).unwrap();
    rig.advance(600);
    assert_eq!(catches_up.try_iter().take(1024).filter_map(lost).count(), 0);
    rig.advance(1);
    let notes = catches_up.try_iter().map_while(lost);
    assert_eq!((notes.sum::<u64>(), catches_up.len()), (176, 1));
    rig.scheduler.shutdown();
    assert_eq!(never_reads.iter().filter_map(lost).sum::<u64>(), 178);
    assert_eq!(rig.scheduler.stats().events_lost, 176 + 178);
}

#[test]
fn a_reader_that_is_dropped_while_full_is_forgotten() {
    let rig = Rig::new();
    let reader = rig.scheduler.events();
    rig.task("a").every(secs(1)).spawn(rig.quick()).unwrap();
    rig.advance(512);
    drop(reader);
    rig.advance(100);
    assert_eq!(rig.scheduler.stats().events_lost, 0);
}

#[test]
fn the_public_types_can_be_shared_and_shown() {
    fn shared<T: Clone + Send + Sync + std::fmt::Debug + 'static>(value: T) -> String {
        format!("{value:?}")
    }
    fn sent<T: Send + 'static>(_: T) {}
    let rig = Rig::new();
    let handle = rig.task("a").after(HOUR).spawn(rig.quick()).unwrap();
    assert_eq!(shared(rig.scheduler.clone()), "Scheduler { in_flight: 0, live_tasks: 1, .. }");
    assert_eq!(shared(rig.cancel.clone()), "CancelToken { cancelled: false }");
    assert_eq!(shared(handle), "TaskHandle { id: TaskId(1), .. }");
    assert!(shared(rig.scheduler.pacer(&rig.cancel)).starts_with("Pacer"));
    assert!(shared(rig.clock.clone()).starts_with("ManualClock"));
    sent(rig.scheduler.request());
}
