//! The real code under loom, which tries the ways that its threads can interleave. A lost wake-up
//! shows as a deadlock. loom's waits never time out, so deadlines come from the manual clock.
//!
//! Run `cargo test --release` in this folder. `LOOM_MAX_PREEMPTIONS` sets how deep the search goes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use loom::thread::{self, JoinHandle};
use offpeak::{
    CancelToken, Cancelled, Context, ManualClock, OnDuplicate, Outcome, Scheduler,
    SchedulerBuilder, TaskResult, WaitError,
};

const ZERO: Duration = Duration::ZERO;
const SECOND: Duration = Duration::from_secs(1);
const NEVER: Duration = Duration::MAX;

#[derive(Clone)]
struct World {
    clock: ManualClock,
    scheduler: Scheduler,
    cancel: CancelToken,
    /// The model's own record, which loom need not see.
    runs: Arc<AtomicUsize>,
}

impl World {
    fn beside<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let world = self.clone();
        thread::Builder::new().stack_size(1 << 16).spawn(move || call(&world)).unwrap()
    }

    /// Counts its runs, and holds `resource` until it is dropped.
    fn job(&self, resource: &Arc<()>) -> impl FnMut(&Context) -> TaskResult + use<> {
        let (runs, resource) = (self.runs.clone(), resource.clone());
        move |_| {
            let _held = &resource;
            runs.fetch_add(1, SeqCst);
            Ok(())
        }
    }

    fn checkpoint(&self) -> Result<(), Cancelled> {
        self.scheduler.pacer(&self.cancel).checkpoint()
    }

    fn runs(&self) -> usize {
        self.runs.load(SeqCst)
    }
}

fn explore(body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(2);
    builder.max_branches = 100_000;
    let body = Arc::new(body);
    builder.check(move || {
        // loom's first thread has a very small stack.
        let body = body.clone();
        thread::Builder::new().stack_size(1 << 16).spawn(move || body()).unwrap().join().unwrap();
    });
}

fn model(workers: usize, body: impl Fn(&World) + Send + Sync + 'static) {
    model_with(move || Scheduler::builder().max_workers(workers), body);
}

fn model_with(
    builder: impl Fn() -> SchedulerBuilder + Send + Sync + 'static,
    body: impl Fn(&World) + Send + Sync + 'static,
) {
    explore(move || {
        let clock = ManualClock::new();
        let scheduler = builder().resume_after(ZERO).clock(clock.clone()).build();
        let world = World { clock, scheduler, cancel: CancelToken::new(), runs: Arc::default() };
        body(&world);
        world.scheduler.shutdown();
    });
}

#[test]
fn the_end_of_a_request_wakes_a_waiter() {
    model(1, |world| {
        let request = world.scheduler.request();
        let waiter =
            world.beside(|world| world.scheduler.wait_for_idle(&world.cancel, ZERO, NEVER));
        drop(request);
        assert_eq!(waiter.join().unwrap(), Ok(()));
    });
}

#[test]
fn a_waiter_that_leaves_the_queue_wakes_the_next() {
    for is_cancelled in [false, true] {
        model(1, move |world| {
            let (request, own) = (world.scheduler.request(), CancelToken::new());
            let first = world.beside({
                let own = own.clone();
                move |world| world.scheduler.wait_for_idle(&own, ZERO, NEVER)
            });
            world.clock.wait_for_sleepers(1);
            let next =
                world.beside(|world| world.scheduler.wait_for_idle(&world.cancel, ZERO, NEVER));
            if is_cancelled {
                own.cancel();
            }
            drop(request);
            assert_eq!(next.join().unwrap(), Ok(()));
            let _ = first.join().unwrap();
        });
    }
}

#[test]
fn the_end_of_a_request_wakes_drain_and_a_checkpoint() {
    model(1, |world| {
        let request = world.scheduler.request();
        let drained = world.beside(|world| world.scheduler.drain(NEVER));
        let paused = world.beside(World::checkpoint);
        drop(request);
        assert_eq!((drained.join().unwrap(), paused.join().unwrap()), (true, Ok(())));
    });
}

#[test]
fn the_end_of_a_light_request_wakes_a_checkpoint() {
    model(1, |world| {
        let request = world.scheduler.light_request();
        let paused = world.beside(World::checkpoint);
        drop(request);
        assert_eq!(paused.join().unwrap(), Ok(()));
    });
}

/// The request that was found in flight is dated, and the one that starts later is not.
#[test]
fn the_last_end_wakes_a_checkpoint_whether_its_request_is_dated_or_not() {
    for dated_ends_first in [false, true] {
        model(1, move |world| {
            let dated = world.scheduler.request();
            assert!(world.scheduler.pacer(&world.cancel).should_yield());
            let mut requests = [world.scheduler.request(), dated];
            if dated_ends_first {
                requests.reverse();
            }
            let paused = world.beside(World::checkpoint);
            drop(requests);
            assert_eq!(paused.join().unwrap(), Ok(()));
        });
    }
}

#[test]
fn a_request_that_is_dated_as_it_ends_is_counted_once_and_wakes_drain() {
    model(1, |world| {
        let request = world.scheduler.request();
        let drained = world.beside(|world| world.scheduler.drain(NEVER));
        let dater = world.beside(|world| world.scheduler.pacer(&world.cancel).should_yield());
        drop(request);
        assert_eq!(world.scheduler.in_flight(), 0);
        dater.join().unwrap();
        assert!(drained.join().unwrap());
    });
}

#[test]
fn the_thread_that_watches_the_load_wakes_the_next_as_it_goes_on() {
    model(1, |world| {
        let request = world.scheduler.request();
        let paused = [(); 2].map(|()| world.beside(World::checkpoint));
        world.clock.wait_for_sleepers(2);
        drop(request);
        assert_eq!(paused.map(|thread| thread.join().unwrap()), [Ok(()); 2]);
    });
}

#[test]
fn the_thread_that_watches_the_load_hands_over_when_it_is_cancelled() {
    model(1, |world| {
        let (request, own) = (world.scheduler.request(), CancelToken::new());
        // It outlives the thread's call, so that nothing but the cancel can hand over.
        let pacer = world.scheduler.pacer(&own);
        let has_resumed = CancelToken::new();
        let watcher = world.beside({
            let resumed = has_resumed.clone();
            move |_| {
                assert_eq!(pacer.checkpoint(), Err(Cancelled));
                resumed.wait();
            }
        });
        world.clock.wait_for_sleepers(1);
        let next = world.beside(World::checkpoint);
        own.cancel();
        drop(request);
        assert_eq!(next.join().unwrap(), Ok(()));
        has_resumed.cancel();
        watcher.join().unwrap();
    });
}

#[test]
fn a_turn_that_ends_early_wakes_the_thread_whose_turn_is_next() {
    let builder = || Scheduler::builder().patience(NEVER).max_pause(SECOND);
    model_with(builder, |world| {
        let _request = world.scheduler.request();
        let paused = [(); 2].map(|()| world.beside(World::checkpoint));
        world.clock.wait_for_sleepers(2);
        world.clock.jump(SECOND + Duration::from_millis(1));
        assert_eq!(paused.map(|thread| thread.join().unwrap()), [Ok(()); 2]);
    });
}

#[test]
fn the_end_of_a_request_wakes_a_worker() {
    model(1, |world| {
        let request = world.scheduler.request();
        let task =
            world.scheduler.task(&world.cancel, "a").when_idle(ZERO, NEVER).spawn(|_| Ok(()));
        drop(request);
        assert_eq!(task.unwrap().wait(), Outcome::Completed);
    });
}

#[test]
fn idle_is_never_early() {
    fn look(world: &World) {
        let look = world.scheduler.wait_for_idle(&world.cancel, SECOND, ZERO);
        assert_eq!(look, Err(WaitError::MaxWaitElapsed));
    }
    // Both ways round, because loom misses a race with a load that is followed by another load.
    for looks_first in [false, true] {
        model(1, move |world| {
            let request = world.scheduler.request();
            world.clock.jump(SECOND);
            let other = if looks_first {
                let ender = world.beside(|_| drop(request));
                look(world);
                ender
            } else {
                let looker = world.beside(look);
                drop(request);
                looker
            };
            other.join().unwrap();
        });
    }
}

#[test]
fn a_slow_end_does_not_hide_a_later_request() {
    model(1, |world| {
        let request = world.scheduler.request();
        let ender = world.beside(|_| drop(request));
        world.clock.jump(SECOND);
        drop(world.scheduler.request());
        ender.join().unwrap();
        let look = world.scheduler.wait_for_idle(&world.cancel, SECOND, ZERO);
        assert_eq!(look, Err(WaitError::MaxWaitElapsed));
    });
}

#[test]
fn the_clock_wakes_a_waiter_and_waits_for_its_decision() {
    model(1, |world| {
        let task =
            world.scheduler.schedule(&world.cancel, "a", SECOND, NEVER, world.job(&Arc::default()));
        world.clock.advance(SECOND);
        assert_eq!((world.runs(), task.unwrap().info().outcome), (1, Some(Outcome::Completed)));
    });
}

#[test]
fn cancel_wakes_each_wait() {
    let waits: [fn(&World); 4] = [
        |world| world.cancel.wait(),
        |world| assert!(world.scheduler.wait_for_idle(&world.cancel, ZERO, NEVER).is_err()),
        |world| assert!(world.scheduler.wait_for_idle(&world.cancel, SECOND, NEVER).is_err()),
        |world| assert_eq!(world.scheduler.pacer(&world.cancel).checkpoint(), Err(Cancelled)),
    ];
    for wait in waits {
        model(1, move |world| {
            let _request = world.scheduler.request();
            let waiter = world.beside(wait);
            world.cancel.cancel();
            waiter.join().unwrap();
        });
    }
}

#[test]
fn cancel_reaches_a_run_that_sleeps_or_is_paused() {
    for (by_token, is_paused) in [(false, false), (false, true), (true, false), (true, true)] {
        model(1, move |world| {
            let task = world.scheduler.task(&world.cancel, "a").spawn(move |ctx| {
                if is_paused {
                    ctx.checkpoint()?;
                }
                Ok(ctx.sleep(NEVER)?)
            });
            let task = task.unwrap();
            if is_paused {
                task.pause();
            }
            if by_token {
                world.cancel.cancel()
            } else {
                assert!(task.cancel())
            }
            assert_eq!(task.wait(), Outcome::Cancelled);
        });
    }
}

#[test]
fn resume_wakes_a_thread_that_pause_holds() {
    model(1, |world| {
        let task =
            world.scheduler.schedule(&world.cancel, "a", ZERO, ZERO, |ctx| Ok(ctx.checkpoint()?));
        let task = task.unwrap();
        task.pause();
        task.resume();
        assert_eq!(task.wait(), Outcome::Completed);
    });
}

#[test]
fn the_end_of_a_throttle_wakes_a_checkpoint() {
    model_with(
        || Scheduler::builder().resume_after(ZERO).max_pause(ZERO),
        |world| {
            let throttle = world.scheduler.throttle(0.0);
            let work = world.beside(World::checkpoint);
            drop(throttle);
            assert_eq!(work.join().unwrap(), Ok(()));
        },
    );
}

#[test]
fn finish_wakes_a_throttled_run_and_is_woken_by_its_end() {
    model(1, |world| {
        let _throttle = world.scheduler.throttle(0.0);
        let task = world.scheduler.task(&world.cancel, "a").spawn(|ctx| Ok(ctx.checkpoint()?));
        world.clock.advance(ZERO);
        assert!(world.scheduler.finish(NEVER));
        assert_eq!(task.unwrap().wait(), Outcome::Completed);
    });
}

#[test]
fn a_timeout_reaches_a_run_that_has_the_only_worker() {
    model(1, |world| {
        let task = world.scheduler.task(&world.cancel, "a").timeout(SECOND);
        let task = task.spawn(|ctx| Ok(ctx.sleep(NEVER)?)).unwrap();
        world.clock.advance(SECOND);
        assert!(matches!(task.wait(), Outcome::Failed(_)));
    });
}

#[test]
fn a_token_tree_is_cancelled_whole_while_it_changes() {
    explore(|| {
        let root = CancelToken::new();
        let middle = root.child();
        let (leaf, rival) = (middle.child(), root.clone());
        let grower = thread::spawn(move || middle.child());
        let seen = leaf.clone();
        let canceller = thread::spawn(move || {
            rival.cancel();
            assert!(seen.is_cancelled());
        });
        root.cancel();
        assert!(leaf.is_cancelled());
        assert!(grower.join().unwrap().is_cancelled());
        canceller.join().unwrap();
    });
}

#[test]
fn whoever_sees_a_parent_cancelled_finds_its_child_cancelled() {
    explore(|| {
        let root = CancelToken::new();
        let (child, parent) = (root.child(), root.clone());
        let looker = thread::spawn(move || assert!(!parent.is_cancelled() || child.is_cancelled()));
        root.cancel();
        looker.join().unwrap();
    });
}

#[test]
fn a_callback_that_is_added_as_its_token_is_cancelled_runs_once() {
    explore(|| {
        let (root, calls) = (CancelToken::new(), Arc::new(AtomicUsize::new(0)));
        let (child, counted) = (root.child(), calls.clone());
        let canceller = thread::spawn(move || root.cancel());
        let _guard = child.on_cancel(move || _ = counted.fetch_add(1, SeqCst));
        canceller.join().unwrap();
        assert_eq!(calls.load(SeqCst), 1);
    });
}

#[test]
fn run_now_wakes_a_thread_that_waits_for_idle() {
    model(1, |world| {
        let task = world.scheduler.schedule(&world.cancel, "a", SECOND, NEVER, |_| Ok(())).unwrap();
        task.run_now();
        assert_eq!(task.wait(), Outcome::Completed);
    });
}

/// Under loom, one run makes a batch.
#[test]
fn a_worker_that_has_left_a_batch_to_another_comes_back_if_that_one_blocks() {
    model(2, |world| {
        let opened = CancelToken::new();
        let gate = opened.clone();
        let blocks = world.scheduler.task(&world.cancel, "blocks").spawn(move |_| {
            gate.wait();
            Ok(())
        });
        let opens = world.scheduler.task(&world.cancel, "opens").spawn(move |_| {
            opened.cancel();
            Ok(())
        });
        assert_eq!(
            [blocks, opens].map(|task| task.unwrap().wait()),
            [const { Outcome::Completed }; 2]
        );
    });
}

#[test]
fn a_task_is_either_claimed_or_cancelled() {
    model(1, |world| {
        let resource = Arc::default();
        let task = world.scheduler.task(&world.cancel, "a").spawn(world.job(&resource)).unwrap();
        task.cancel();
        let claimed = task.info().runs;
        assert!(claimed == 1 || Arc::strong_count(&resource) == 1);
        let expected = if claimed == 1 { Outcome::Completed } else { Outcome::Cancelled };
        assert_eq!((task.wait(), world.runs() as u64), (expected, claimed));
    });
}

#[test]
fn a_task_that_is_added_as_its_token_is_cancelled_is_refused_or_swept() {
    model(1, |world| {
        let resource = Arc::default();
        let canceller = world.beside(|world| world.cancel.cancel());
        let task =
            world.scheduler.task(&world.cancel, "a").after(SECOND).spawn(world.job(&resource));
        canceller.join().unwrap();
        assert_eq!(Arc::strong_count(&resource), 1);
        assert!(task.is_err() || task.unwrap().info().outcome == Some(Outcome::Cancelled));
    });
}

#[test]
fn a_timer_that_is_added_as_the_worker_goes_to_sleep_is_run() {
    model(1, |world| {
        world.scheduler.task(&world.cancel, "far").after(NEVER).spawn(|_| Ok(())).unwrap();
        let task = world.scheduler.task(&world.cancel, "now").spawn(|_| Ok(())).unwrap();
        assert_eq!(task.wait(), Outcome::Completed);
    });
}

#[test]
fn a_trigger_that_races_a_run_is_not_lost() {
    model(1, |world| {
        let trigger = || {
            world
                .scheduler
                .task(&world.cancel, "a")
                .unique(OnDuplicate::Keep)
                .spawn(world.job(&Arc::default()))
        };
        trigger().unwrap();
        let before = world.runs();
        trigger().unwrap().wait();
        assert!(world.runs() > before);
    });
}

#[test]
fn a_worker_that_retires_as_a_run_comes_due_strands_nothing() {
    model(1, |world| {
        world.scheduler.task(&world.cancel, "first").spawn(|_| Ok(())).unwrap();
        world.clock.advance(ZERO);
        let adder = world.beside(|world| {
            world.scheduler.task(&world.cancel, "a").after(60 * SECOND).spawn(|_| Ok(()))
        });
        world.clock.jump(30 * SECOND);
        let task = adder.join().unwrap().unwrap();
        world.clock.jump(60 * SECOND);
        assert_eq!(task.info().outcome, Some(Outcome::Completed));
    });
}

#[test]
fn a_run_that_waits_lets_another_worker_start() {
    model(1, |world| {
        let parent = world.scheduler.task(&world.cancel, "parent").spawn(|ctx| {
            ctx.scheduler().task(ctx.cancel_token(), "child").spawn(|_| Ok(()))?.wait();
            Ok(())
        });
        assert_eq!(parent.unwrap().wait(), Outcome::Completed);
    });
}

#[test]
fn a_task_that_is_added_during_shutdown_is_refused_or_joined() {
    for own_thread in [false, true] {
        model(1, move |world| {
            let resource = Arc::default();
            let job = world.job(&resource);
            let adder = world.beside(move |World { scheduler, cancel, .. }| match own_thread {
                true => scheduler.schedule(cancel, "a", SECOND, NEVER, job),
                false => scheduler.task(cancel, "a").after(SECOND).spawn(job),
            });
            world.scheduler.shutdown();
            let stats = world.scheduler.stats();
            let accepted = adder.join().unwrap().is_ok();
            assert_eq!((stats.live, stats.threads, stats.finished), (0, 0, accepted.into()));
            assert_eq!(Arc::strong_count(&resource), 1);
        });
    }
}

#[test]
fn two_callers_of_wait_both_return_after_the_closure_is_dropped() {
    model(1, |world| {
        let resource = Arc::new(());
        world.scheduler.task(&world.cancel, "a").spawn(world.job(&resource)).unwrap();
        let held = Arc::downgrade(&resource);
        drop(resource);
        let wait = move |world: &World| {
            world.scheduler.wait();
            assert_eq!(held.strong_count(), 0);
        };
        let other = world.beside(wait.clone());
        wait(world);
        other.join().unwrap();
    });
}
