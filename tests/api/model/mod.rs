//! Random sequences of operations, against a reference that is too simple to be wrong in the same
//! way: it counts whole seconds, and scans one list for whatever can happen next.
//!
//! There is one worker, so that what starts when never depends on a race. Jitter is left out for the
//! same reason.

mod inputs;
mod reference;

use std::time::{Duration, SystemTime};

use inputs::{First, Op, Spec, op, spec};
use proptest::collection;
use proptest::prelude::*;
use reference::Reference;

use crate::rig::*;

fn span(seconds: i64) -> Duration {
    secs(seconds.unsigned_abs())
}

fn shifted(time: SystemTime, seconds: i64) -> SystemTime {
    if seconds < 0 { time - span(seconds) } else { time + span(seconds) }
}

fn spawn(rig: &Rig, token: &CancelToken, spec: &Spec) -> Option<TaskHandle> {
    let tries = spec.tries.clone();
    let job = rig.job(move |ctx, call| {
        let this = tries[(call as usize - 1) % tries.len()];
        if let Some(delay) = this.again_in {
            ctx.run_again_in(span(delay));
        }
        if this.stops {
            ctx.stop();
        }
        if this.no_retry {
            ctx.no_retry();
        }
        if let Some(delay) = this.defers {
            ctx.defer(span(delay));
        }
        ctx.sleep(span(this.takes))?;
        if this.fails { Err("no".into()) } else { Ok(()) }
    });
    let mut task = rig
        .scheduler
        .task(token, spec.name)
        .every(spec.every.map(|(period, _)| span(period)))
        .times(spec.times)
        .until(spec.until.map(|ahead| shifted(rig.clock.wall(), ahead)))
        .skip_if_late(spec.skip_if_late.map(span))
        .retry(Retry::attempts(spec.attempts))
        .timeout(spec.timeout.map(span))
        .max_delay(spec.max_delay.map(span))
        .unique(spec.unique);
    if let Some(ago) = spec.catch_up {
        task = task.catch_up(ago.map(|ago| shifted(rig.clock.wall(), -ago)));
    }
    task = match spec.first {
        First::Default => task,
        First::After(delay) => task.after(span(delay)),
        First::At(ahead) => task.at(shifted(rig.clock.wall(), ahead)),
    };
    if let Some((_, true)) = spec.every {
        task = task.fixed_delay();
    }
    if let Some((quiet, max_wait)) = spec.when_idle {
        task = task.when_idle(span(quiet), span(max_wait));
    }
    if let Some(lane) = spec.lane {
        task = task.lane(lane);
    }
    task.spawn(job).ok()
}

fn check(ops: Vec<Op>) -> Result<(), TestCaseError> {
    let (rig, mut model) = (Rig::workers(1), Reference::default());
    let mut tokens = [(); 3].map(|()| rig.cancel.child());
    let mut handles: Vec<TaskHandle> = Vec::new();
    for mut op in ops {
        if let Op::Cancel(task) | Op::Pause(task) | Op::Resume(task) | Op::RunNow(task) = &mut op {
            let Some(index) = task.checked_rem(handles.len()) else { continue };
            *task = index;
        }
        match op {
            // A skip comes a nanosecond after a whole second, which the reference cannot follow once
            // a fixed delay is measured from it.
            Op::Spawn(spec)
                if matches!(*spec, Spec { every: Some((_, true)), skip_if_late: Some(_), .. }) => {}
            Op::Spawn(spec) => {
                let handle = spawn(&rig, &tokens[spec.token], &spec);
                let index = model.spawn(*spec);
                prop_assert_eq!(handle.is_some(), index.is_some());
                handles.extend(handle.clone().filter(|_| index == Some(handles.len())));
                prop_assert_eq!(
                    handle.map(|handle| handle.id()),
                    index.map(|index| handles[index].id())
                );
            }
            Op::Cancel(task) => {
                prop_assert_eq!(handles[task].cancel(), model.tasks[task].doing.is_ok());
                model.cancel(task);
            }
            Op::CancelToken(token) => {
                std::mem::replace(&mut tokens[token], rig.cancel.child()).cancel();
                let members: Vec<_> = (0..handles.len())
                    .filter(|&task| model.tasks[task].spec.token == token)
                    .collect();
                members.into_iter().for_each(|task| model.cancel(task));
            }
            Op::Pause(task) => model.tasks[task].paused = handles[task].pause(),
            Op::Resume(task) => {
                if handles[task].resume() {
                    model.resume(task);
                }
            }
            Op::RunNow(task) => prop_assert_eq!(handles[task].run_now(), model.run_now(task)),
            Op::Finish => prop_assert_eq!(rig.scheduler.finish(ZERO), model.stop_starting()),
            Op::RequestStarts => {
                rig.scheduler.request_started();
                model.in_flight += 1;
            }
            Op::RequestEnds if model.in_flight == 0 => {}
            Op::RequestEnds => {
                rig.scheduler.request_ended();
                (model.in_flight, model.last_end) = (model.in_flight - 1, model.now);
            }
            Op::Advance(seconds) => {
                rig.clock.advance(span(seconds));
                for _ in 0..2 * seconds {
                    model.now += 1;
                    model.settle();
                }
            }
            Op::Jump(seconds) => {
                rig.clock.jump(span(seconds));
                model.now += 2 * seconds;
            }
            Op::StepWall(seconds) => {
                rig.clock.set_wall(shifted(rig.clock.wall(), seconds));
                model.offset += 2 * seconds;
            }
        }
        rig.settle();
        model.settle();
        let starts = rig.starts().into_iter().map(|start| (start.name, start.at, start.reason));
        let expected =
            model.starts.iter().map(|(name, at, reason)| (name.clone(), span(*at) / 2, *reason));
        prop_assert_eq!(Vec::from_iter(starts), Vec::from_iter(expected));
        let outcomes = model.tasks.iter().map(|task| task.doing.clone().err());
        prop_assert_eq!(Vec::from_iter(handles.iter().map(outcome)), Vec::from_iter(outcomes));
    }
    Ok(())
}

/// With several workers the order within an instant is a race, but these rules hold for every order.
fn check_exclusion(specs: Vec<Spec>, busy: Vec<bool>) -> Result<(), TestCaseError> {
    let rig = Rig::workers(4);
    let events = rig.scheduler.events();
    let spawned =
        specs.iter().filter_map(|spec| Some((spawn(&rig, &rig.cancel, spec)?.id(), spec)));
    let mut known = std::collections::HashMap::new();
    spawned.for_each(|(id, spec)| _ = known.entry(id).or_insert(spec));
    let mut running: Vec<(TaskId, &Spec)> = Vec::new();
    for busy in busy {
        let _request = busy.then(|| rig.scheduler.request());
        rig.advance(2);
        for event in events.try_iter() {
            match event {
                Event::Started { id, .. } => {
                    let spec = known[&id];
                    for (other_id, other) in &running {
                        prop_assert!(
                            *other_id != id && (spec.lane.is_none() || spec.lane != other.lane)
                        );
                        prop_assert!(
                            spec.unique.and(other.unique).is_none() || spec.name != other.name
                        );
                    }
                    running.push((id, spec));
                    let idle = running.iter().filter(|(_, spec)| spec.when_idle.is_some()).count();
                    prop_assert!(running.len() <= 4);
                    prop_assert!(idle <= 2);
                }
                Event::Finished { id, .. } | Event::Deferred { id, .. } => {
                    running.retain(|(other, _)| *other != id)
                }
                _ => {}
            }
        }
        // No run is left waiting that nothing holds.
        for task in rig.scheduler.tasks().iter().filter(|task| task.state == TaskState::Held) {
            let spec = known[&task.id];
            let rival = running.iter().any(|(_, other)| {
                spec.lane.is_some() && spec.lane == other.lane
                    || spec.unique.and(other.unique).is_some() && spec.name == other.name
                    || spec.when_idle.and(other.when_idle).is_some()
            });
            let not_idle = spec.when_idle.is_some_and(|(quiet, _)| {
                rig.scheduler.wait_for_idle(&rig.cancel, span(quiet), ZERO).is_err()
            });
            prop_assert!(running.len() == 4 || rival || not_idle, "{task:?} is stranded");
        }
    }
    Ok(())
}

proptest! {
    #![proptest_config(support::seeded())]

    #[test]
    fn what_runs_and_when_agrees_with_the_reference(ops in collection::vec(op(), 0..60)) {
        check(ops)?;
    }

    #[test]
    fn several_workers_keep_runs_apart_and_strand_none(
        specs in collection::vec(spec(), 0..12),
        busy in collection::vec(any::<bool>(), 0..15),
    ) {
        check_exclusion(specs, busy)?;
    }
}
