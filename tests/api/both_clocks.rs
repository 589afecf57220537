//! Scenarios that must come out the same on the manual clock and, scaled down, on the real one.
//!
//! On a busy machine a worker can wake later than any bound, so a real run gets a few tries.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use crate::rig::*;

const UNIT: Duration = ms(40);

struct Stage {
    scheduler: Scheduler,
    cancel: CancelToken,
    clock: Option<ManualClock>,
    calls: Arc<AtomicU32>,
}

impl Stage {
    fn task(&self) -> TaskBuilder<'_> {
        self.scheduler.task(&self.cancel, "a")
    }

    fn wall_in(&self, units: u32) -> SystemTime {
        self.clock.as_ref().map_or_else(SystemTime::now, ManualClock::wall) + UNIT * units
    }

    /// Counts its calls.
    fn job(
        &self,
        body: fn(&Context, u32) -> TaskResult,
    ) -> impl FnMut(&Context) -> TaskResult + Send + use<> {
        let calls = self.calls.clone();
        move |ctx| body(ctx, calls.fetch_add(1, Relaxed) + 1)
    }

    fn quick(&self) -> impl FnMut(&Context) -> TaskResult + Send + use<> {
        self.job(|_, _| Ok(()))
    }
}

/// The scenario's task must end with this outcome, after so many calls.
#[track_caller]
fn assert_on_both(
    calls: u32,
    expected: Outcome,
    scenario: fn(&Stage) -> Result<TaskHandle, Error>,
) {
    let run = |clock: Option<ManualClock>| {
        let builder = clock.iter().cloned().fold(Scheduler::builder(), SchedulerBuilder::clock);
        let stage = Stage {
            scheduler: builder.build(),
            cancel: CancelToken::new(),
            clock,
            calls: Arc::default(),
        };
        let task = scenario(&stage).ok()?;
        stage.clock.iter().for_each(|clock| clock.advance(HOUR));
        let outcome = task.wait_timeout(PATIENCE)?;
        Some((stage.calls.load(Relaxed), outcome))
    };
    let expected = Some((calls, expected));
    assert_eq!(run(Some(ManualClock::new())), expected, "on the manual clock");
    let mut results = Vec::new();
    while results.last() != Some(&expected) {
        assert!(results.len() < 10, "on the real clock: {results:?}");
        results.push(run(None));
    }
}

#[test]
fn a_run_whose_slot_is_at_until_starts() {
    assert_on_both(1, Outcome::Completed, |stage| {
        let time = stage.wall_in(1);
        stage.task().at(time).until(time).when_idle(ZERO, NEVER).spawn(stage.quick())
    });
    assert_on_both(1, Outcome::Completed, |stage| {
        stage.task().until(stage.wall_in(0)).spawn(stage.quick())
    });
    assert_on_both(3, Outcome::Completed, |stage| {
        stage.task().every(UNIT).until(stage.wall_in(3)).spawn(stage.quick())
    });
    assert_on_both(3, Outcome::Completed, |stage| {
        let first = stage.wall_in(1);
        stage.task().at(first).every(UNIT).until(first + 2 * UNIT).spawn(stage.quick())
    });
}

#[test]
fn a_slot_after_until_and_a_run_that_is_held_past_it_do_not() {
    assert_on_both(2, Outcome::Completed, |stage| {
        stage.task().every(UNIT).until(stage.wall_in(3) - UNIT / 4).spawn(stage.quick())
    });
    assert_on_both(0, Outcome::Skipped, |stage| {
        let time = stage.wall_in(1);
        stage.task().lane("db").spawn(|ctx| Ok(ctx.sleep(2 * UNIT)?))?;
        stage.task().at(time).until(time).lane("db").spawn(stage.quick())
    });
}

#[test]
fn a_run_that_nothing_holds_is_not_late() {
    assert_on_both(1, Outcome::Completed, |stage| {
        stage.task().after(UNIT).skip_if_late(ZERO).spawn(stage.quick())
    });
}

#[test]
fn a_run_that_something_held_is_late_however_briefly() {
    assert_on_both(0, Outcome::Skipped, |stage| {
        stage.task().lane("db").spawn(|ctx| Ok(ctx.sleep(2 * UNIT)?))?;
        stage.task().after(UNIT).lane("db").skip_if_late(ZERO).spawn(stage.quick())
    });
    assert_on_both(0, Outcome::Skipped, |stage| {
        stage.task().at(stage.wall_in(0) - UNIT).skip_if_late(ZERO).spawn(stage.quick())
    });
}

#[test]
fn timeouts_retries_and_deferrals_come_out_the_same() {
    let timed_out = Outcome::Failed("timed out after 40ms: cancelled".into());
    assert_on_both(2, timed_out, |stage| {
        let task = stage.task().timeout(UNIT).retry(Retry::attempts(2).backoff(UNIT, UNIT));
        task.spawn(stage.job(|ctx, _| Ok(ctx.sleep(NEVER)?)))
    });
    assert_on_both(4, Outcome::Completed, |stage| {
        stage.task().every(UNIT).times(1).catch_up(None).spawn(stage.job(|ctx, call| {
            if call < 4 {
                ctx.defer(ZERO);
            }
            Ok(())
        }))
    });
}

#[test]
fn max_delay_and_an_inherited_max_wait_come_out_the_same() {
    assert_on_both(1, Outcome::Completed, |stage| {
        std::mem::forget(stage.scheduler.request());
        let debounce =
            || stage.task().unique(OnDuplicate::Replace).after(NEVER).when_idle(UNIT, UNIT);
        debounce().spawn(stage.quick())?;
        debounce().max_delay(UNIT).spawn(stage.quick())
    });
}
