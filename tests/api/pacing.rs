//! Giving way while running.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use crate::rig::*;

/// When the steps of some endless tasks started.
#[derive(Clone, Default)]
pub struct Steps(Arc<Mutex<Vec<Duration>>>);

impl Steps {
    pub fn start(rig: &Rig, length: Duration) -> Self {
        Self::of_sleeps(rig, 1, length)
    }

    /// Only a short sleep counts as part of a step, so a long step takes several.
    pub fn of_sleeps(rig: &Rig, sleeps: usize, length: Duration) -> Self {
        let (steps, clock) = (Self::default(), rig.clock.clone());
        let record = steps.clone();
        rig.schedule("work", (ZERO, ZERO), move |ctx| {
            loop {
                ctx.checkpoint()?;
                record.0.lock().unwrap().push(clock.elapsed());
                (0..sleeps).try_for_each(|_| ctx.sleep(length))?;
            }
        });
        rig.settle();
        steps
    }

    pub fn all(&self) -> Vec<Duration> {
        self.0.lock().unwrap().clone()
    }

    pub fn since(&self, time: Duration) -> u32 {
        self.all().iter().filter(|&&start| start >= time).count() as u32
    }

    fn longest_gap(&self) -> Duration {
        self.all().windows(2).map(|pair| pair[1] - pair[0]).max().unwrap()
    }
}

pub fn assert_share(work: Duration, of: Duration, expected: f64) {
    let share = work.div_duration_f64(of);
    assert!((share / expected - 1.0).abs() < 0.1, "a share of {share}, not {expected}");
}

#[test]
fn a_checkpoint_pauses_until_no_request_has_been_in_flight_for_a_while() {
    for (builder, resume) in
        [(Scheduler::builder(), 10), (Scheduler::builder().resume_after(ms(40)), 40)]
    {
        let rig = Rig::with(builder);
        let steps = Steps::start(&rig, ms(100));
        let request = rig.scheduler.request();
        rig.clock.advance(ms(300));
        drop(request);
        rig.clock.advance(ms(5));
        rig.hit();
        rig.clock.advance(ms(100));
        assert_eq!(steps.all(), [ZERO, ms(305 + resume)]);
        assert_eq!(rig.scheduler.stats().time_paused, ms(205 + resume));
    }
}

#[test]
fn every_paused_task_goes_on_when_the_traffic_stops() {
    let rig = Rig::new();
    let request = rig.scheduler.request();
    let tasks = [(); 3].map(|()| Steps::start(&rig, HOUR));
    rig.clock.advance(ms(100));
    assert_eq!(rig.scheduler.stats().time_paused, ms(300));
    drop(request);
    rig.clock.advance(ms(100));
    assert_eq!(tasks.map(|steps| steps.all()), [[ms(110)]; 3]);
}

#[test]
fn with_no_share_work_gets_one_step_for_each_max_pause() {
    let rig = Rig::with(Scheduler::builder().max_pause(ms(200)).min_share(0.0));
    let _request = rig.scheduler.request();
    let tasks = [(); 3].map(|()| Steps::start(&rig, support::us(100)));
    rig.clock.advance(ms(900));
    let expected = [vec![ms(200), ms(800)], vec![ms(400)], vec![ms(600)]];
    assert_eq!(tasks.map(|steps| steps.all()), expected);
}

#[test]
fn work_gets_its_share_under_constant_load_however_long_its_steps() {
    for (share, step) in [(0.1, ms(1) / 4), (0.1, ms(7)), (0.1, ms(50)), (0.5, ms(2)), (1.0, ms(2))]
    {
        let rig = Rig::with(Scheduler::builder().min_share(share));
        let _request = rig.scheduler.request();
        let steps = Steps::start(&rig, step);
        rig.advance(11);
        assert_eq!(steps.all()[0], secs(1));
        assert_share(step * steps.since(ZERO), secs(10), share);
    }
}

#[test]
fn short_gaps_in_the_traffic_do_not_starve_work() {
    let rig = Rig::new();
    rig.hit();
    let steps = Steps::start(&rig, ms(1));
    for _ in 0..12 {
        let request = rig.scheduler.request();
        rig.clock.advance(ms(489));
        drop(request);
        rig.clock.advance(ms(11));
    }
    assert_share(ms(1) * steps.since(secs(2)), secs(4), 0.1);
}

#[test]
fn a_long_gap_repays_the_debt_so_the_next_burst_is_left_alone() {
    let rig = Rig::new();
    let request = rig.scheduler.request();
    let steps = Steps::start(&rig, ms(1));
    rig.advance(3);
    drop(request);
    rig.clock.advance(ms(200));
    let _request = rig.scheduler.request();
    rig.clock.advance(ms(990));
    assert_eq!(steps.since(ms(3201)), 0);
}

#[test]
fn tasks_take_turns_in_one_share() {
    let rig = Rig::new();
    let _request = rig.scheduler.request();
    let tasks = [(); 8].map(|()| Steps::start(&rig, ms(2)));
    rig.advance(10);
    for steps in tasks {
        assert_share(ms(2) * steps.since(secs(2)), secs(8), 0.1 / 8.0);
    }
}

#[test]
fn work_as_a_whole_is_held_for_at_most_max_pause_but_one_task_for_longer() {
    let rig = Rig::with(Scheduler::builder().max_pause(ms(200)));
    let _request = rig.scheduler.request();
    let tasks = [(); 8].map(|()| Steps::of_sleeps(&rig, 2, ms(20)));
    rig.advance(10);
    let mut starts: Vec<_> = tasks.iter().flat_map(Steps::all).collect();
    starts.sort();
    assert!(starts.windows(2).all(|pair| pair[1] - pair[0] <= ms(240)), "{starts:?}");
    assert!(tasks[0].longest_gap() > ms(1000), "one task waits for the turns of the others");
}

#[test]
fn a_task_that_ends_in_its_turn_hands_the_rest_on() {
    let rig = Rig::new();
    let _request = rig.scheduler.request();
    let first = Steps::start(&rig, ms(1));
    rig.advance(2);
    let short = [(); 5].map(|()| rig.schedule("short", (ZERO, ZERO), |ctx| Ok(ctx.checkpoint()?)));
    rig.clock.advance(ms(25));
    assert_eq!(short.each_ref().map(outcome), [const { Some(Outcome::Completed) }; 5]);
    assert!(first.since(secs(2)) >= 2);
}

#[test]
fn a_task_that_never_returns_from_its_turn_does_not_block_the_share() {
    let rig = Rig::new();
    let _request = rig.scheduler.request();
    rig.schedule("absent", (ZERO, ZERO), |ctx| {
        ctx.checkpoint()?;
        ctx.cancel_token().wait();
        Ok(())
    });
    rig.clock.advance(ms(500));
    let steps = Steps::start(&rig, ms(1));
    rig.clock.advance(ms(7500));
    assert_share(ms(1) * steps.since(secs(3)), secs(5), 0.1);
}

#[test]
fn should_yield_says_whether_a_checkpoint_would_pause() {
    let rig = Rig::new();
    let _request = rig.scheduler.request();
    let clock = rig.clock.clone();
    let handle = rig.schedule("a", (ZERO, ZERO), move |ctx| {
        let mut pauses = 0;
        for _ in 0..50 {
            let (said, before) = (ctx.should_yield(), clock.elapsed());
            ctx.checkpoint()?;
            assert_eq!(said, clock.elapsed() > before);
            pauses += u32::from(said);
            ctx.sleep(ms(1) / 3)?;
        }
        assert!((5..45).contains(&pauses));
        Ok(())
    });
    rig.advance(5);
    assert_eq!(outcome(&handle), Some(Outcome::Completed));
}

#[test]
fn should_yield_is_false_when_quiet_cancelled_or_unable_to_pause() {
    let rig = Rig::new();
    let pacer = rig.scheduler.pacer(&rig.cancel);
    assert!(!pacer.should_yield());
    rig.hit();
    assert!(pacer.should_yield());
    rig.clock.advance(ms(10));
    assert!(!pacer.should_yield());
    let _request = rig.scheduler.request();
    rig.cancel.cancel();
    assert!(!pacer.should_yield());

    let rig = Rig::with(Scheduler::builder().max_pause(ZERO));
    let (_request, pacer) = (rig.scheduler.request(), rig.scheduler.pacer(&rig.cancel));
    assert_eq!((pacer.should_yield(), pacer.checkpoint()), (false, Ok(())));
}

#[test]
fn a_pacer_works_on_any_thread_and_wakes_on_cancel_and_shutdown() {
    let stops: [fn(&Rig); 2] = [|rig| rig.cancel.cancel(), |rig| rig.scheduler.shutdown()];
    for stop in stops {
        let rig = Rig::new();
        let pacer = rig.scheduler.pacer(&rig.cancel);
        assert_eq!((pacer.checkpoint(), pacer.is_cancelled()), (Ok(()), false));
        let _request = rig.scheduler.request();
        let paused = [pacer.clone(), pacer.clone()].map(|p| thread::spawn(move || p.checkpoint()));
        rig.clock.wait_for_sleepers(2);
        stop(&rig);
        assert_eq!(promptly(|| paused.map(|thread| thread.join().unwrap())), [Err(Cancelled); 2]);
        assert!(pacer.is_cancelled());
    }
}

#[test]
fn a_task_that_sleeps_long_between_steps_leaves_the_share_to_the_others() {
    let rig = Rig::new();
    let _request = rig.scheduler.request();
    let (_poller, worker) = (Steps::start(&rig, ms(200)), Steps::start(&rig, ms(1)));
    rig.advance(11);
    assert_share(ms(1) * worker.since(ZERO), secs(10), 0.1);
}

#[test]
fn a_checkpoint_gives_way_to_a_light_request_which_is_no_traffic_otherwise() {
    let rig = Rig::new();
    rig.advance(5);
    let poll = rig.scheduler.light_request();
    let steps = Steps::start(&rig, HOUR);
    rig.clock.advance(ms(300));

    let stats = rig.scheduler.stats();
    assert_eq!((rig.scheduler.in_flight(), stats.in_flight, stats.busy_for), (0, 0, ZERO));
    assert!(rig.scheduler.drain(ZERO));
    assert_eq!(rig.scheduler.wait_for_idle(&rig.cancel, secs(5), ZERO), Ok(()));
    rig.scheduler.request_ended();
    drop(poll);
    assert_eq!(rig.scheduler.wait_for_idle(&rig.cancel, secs(5), ZERO), Ok(()));
    rig.clock.advance(ms(100));
    assert_eq!(steps.all(), [ms(5310)]);
}

#[test]
fn on_the_manual_clock_every_request_stays_young() {
    let rig = Rig::with(Scheduler::builder().patience(ms(1)));
    let _request = rig.scheduler.request();
    let steps = Steps::start(&rig, HOUR);
    rig.advance(2);
    assert_eq!(steps.all(), [secs(1)]);
}

#[test]
fn tasks_divide_the_share_by_time_whatever_their_steps() {
    let rig = Rig::new();
    let _request = rig.scheduler.request();
    let lengths = [ms(1), ms(7), ms(40)];
    let tasks = lengths.map(|length| Steps::start(&rig, length));
    rig.advance(31);
    for (steps, length) in tasks.iter().zip(lengths) {
        assert_share(length * steps.since(ZERO), secs(30), 0.1 / 3.0);
    }
}

#[test]
fn a_task_that_waits_for_its_child_leaves_the_share_to_it() {
    let rig = Rig::new();
    let _request = rig.scheduler.request();
    let parent = rig.task("parent").spawn(|ctx| {
        for _ in 0..10 {
            ctx.checkpoint()?;
            let child = ctx.scheduler().task(ctx.cancel_token(), "child").spawn(|ctx| {
                for _ in 0..10 {
                    ctx.checkpoint()?;
                    ctx.sleep(ms(1))?;
                }
                Ok(())
            });
            child?.wait();
        }
        Ok(())
    });
    // `max_pause`, and then 100 ms of work at no less than 8%.
    rig.clock.advance(ms(2250));
    assert_eq!(outcome(&parent.unwrap()), Some(Outcome::Completed));
}

#[test]
fn a_long_sleep_after_should_yield_is_not_charged_to_the_turn_before_it() {
    let rig = Rig::new();
    let _request = rig.scheduler.request();
    let task = rig.schedule("a", (ZERO, ZERO), |ctx| {
        ctx.checkpoint()?;
        ctx.sleep(ms(2))?;
        assert!(ctx.should_yield());
        ctx.sleep(ms(210))?;
        Ok(ctx.checkpoint()?)
    });
    rig.clock.advance(ms(500));
    let _other = Steps::start(&rig, ms(1));
    rig.clock.advance(ms(800));
    assert_eq!(outcome(&task), Some(Outcome::Completed));
}

#[test]
fn work_that_pauses_by_itself_while_should_yield_is_true_gets_turns() {
    let rig = Rig::new();
    let (_request, pacer) = (rig.scheduler.request(), rig.scheduler.pacer(&rig.cancel));
    let may_work = |_: &u32| {
        let may_work = !pacer.should_yield();
        rig.clock.advance(ms(1));
        may_work
    };
    let steps = (0..3000).filter(may_work).count() as u32;
    assert_share(ms(1) * steps, secs(2), 0.1);
}
