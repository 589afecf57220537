//! Young requests, and old ones that are active or waiting.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use offpeak::{CancelToken, Pacer, Scheduler};
use support::disk::ColdFile;
use support::process::{Side, pin};
use support::work::compute;
use support::{PATIENCE, ms, secs, us};

use crate::scenarios::*;
use crate::{alone, assert_checkpoints_add_little};

fn on_one_core(test: impl FnOnce() + Send) {
    let pinned = || {
        pin(Side::Server);
        test();
    };
    thread::scope(|scope| _ = scope.spawn(pinned));
}

fn request_is_not_held_up(awaited: Awaited) {
    let _alone = alone();
    assert_checkpoints_add_little(|paced| request_that_waits(awaited, paced));
}

#[test]
fn a_request_that_needs_the_works_mutex_is_not_held_up_by_pauses() {
    request_is_not_held_up(Awaited::Mutex);
}

#[test]
fn requests_that_pile_up_behind_the_works_mutex_are_not_held_up_by_pauses() {
    request_is_not_held_up(Awaited::MutexInACrowd);
}

#[test]
fn a_request_that_needs_the_works_transaction_is_not_held_up_by_pauses() {
    request_is_not_held_up(Awaited::Transaction);
}

#[test]
fn a_request_that_needs_the_works_thread_pool_is_not_held_up_by_pauses() {
    request_is_not_held_up(Awaited::ThreadPool);
}

#[test]
fn a_request_that_needs_the_works_result_is_not_held_up_by_pauses() {
    request_is_not_held_up(Awaited::Result);
}

#[test]
fn a_request_that_checkpoints_is_not_held_up_by_its_own_pauses() {
    request_is_not_held_up(Awaited::Itself);
}

#[test]
fn a_timer_is_not_held_up_by_tasks_that_pause_under_light_traffic() {
    let _alone = alone();
    on_one_core(|| assert_checkpoints_add_little(|paced| timer_gap(5, paced)));
}

#[test]
fn work_beside_a_busy_thread_does_not_yield_its_time_away() {
    let _alone = alone();
    let work = |paced| half_a_second_of_work(&Scheduler::new(), us(100), paced);
    on_one_core(|| assert_checkpoints_add_little(|paced| beside_a_busy_thread(|| work(paced))));
}

/// A scheduler that gives work no turn within a test.
fn strict() -> (Scheduler, Pacer) {
    let scheduler = Scheduler::builder().max_pause(PATIENCE).build();
    let pacer = scheduler.pacer(&CancelToken::new());
    (scheduler, pacer)
}

#[test]
fn a_request_that_only_waits_holds_work_back_for_its_patience() {
    let _alone = alone();
    for (patience, least) in
        [(None, ms(50)), (Some(ms(300)), ms(300)), (Some(Duration::MAX), secs(2))]
    {
        let builder = Scheduler::builder().max_pause(secs(2));
        let scheduler =
            patience.into_iter().fold(builder, |it, patience| it.patience(patience)).build();
        let (_request, pacer) = (scheduler.request(), scheduler.pacer(&CancelToken::new()));
        let pause = time(|| pacer.checkpoint().unwrap());
        assert!(pause >= least, "{pause:?} for {patience:?}");
        assert!(pause < least + secs(1), "{pause:?} for {patience:?}");
        assert!(scheduler.stats().time_paused >= least - ms(20));
    }
}

#[test]
fn a_young_request_holds_work_back_beside_old_ones_until_its_end_wakes_the_work() {
    let _alone = alone();
    let scheduler = Scheduler::builder().patience(ms(500)).max_pause(PATIENCE).build();
    let pacer = scheduler.pacer(&CancelToken::new());
    let _downloads = [scheduler.request(), scheduler.request()];
    pacer.checkpoint().unwrap();
    for young in [Scheduler::request, Scheduler::light_request] {
        let (request, start) = (young(&scheduler), Instant::now());
        thread::spawn(move || {
            thread::sleep(ms(30));
            drop(request);
        });
        pacer.checkpoint().unwrap();
        assert!((ms(30)..ms(450)).contains(&start.elapsed()), "{:?}", start.elapsed());
    }
}

/// The steps of 0.2 ms that get done while a request does `query` again and again for 0.6 s.
fn work_beside_a_long_request(mut query: impl FnMut() + Send) -> Duration {
    let (scheduler, pacer) = strict();
    let (request, start, mut done) = (scheduler.request(), Instant::now(), Duration::ZERO);
    thread::scope(|scope| {
        let handler = scope.spawn(move || {
            while start.elapsed() < ms(600) {
                query();
            }
            drop(request);
        });
        while pacer.checkpoint().is_ok() && !handler.is_finished() && scheduler.in_flight() > 0 {
            done += Step::Block(us(200)).run();
        }
    });
    done
}

#[test]
fn an_old_request_holds_work_back_while_it_computes_or_reads_a_disk() {
    let _alone = alone();
    let mut file = ColdFile::create(env!("CARGO_TARGET_TMPDIR"));
    // On a busy machine the request can be kept from its core for a whole probe, so take the best.
    let least = |query: &mut (dyn FnMut() + Send)| {
        (0..3).map(|_| work_beside_a_long_request(&mut *query)).min().unwrap()
    };
    let waiting = work_beside_a_long_request(|| thread::sleep(ms(1)));
    let computing = least(&mut || compute(us(100)));
    let reading = least(&mut || {
        file.read_chunk();
        thread::sleep(ms(1));
    });
    assert!(
        computing.max(reading) < waiting * 2 / 3,
        "{computing:?} and {reading:?}, against {waiting:?}"
    );
}

#[test]
fn a_thread_that_checkpoints_is_not_taken_for_an_active_request_even_in_mid_step() {
    let _alone = alone();
    let mut file = ColdFile::create(env!("CARGO_TARGET_TMPDIR"));
    let ((scheduler, pacer), stop, (started, has_started)) =
        (strict(), CancelToken::new(), mpsc::channel());
    let _download = scheduler.request();
    let one_long_step = scheduler.task(&stop, "long").spawn(move |ctx| {
        ctx.checkpoint()?;
        started.send(())?;
        while !ctx.is_cancelled() {
            compute(ms(1));
            file.read_chunk();
        }
        Ok(())
    });
    has_started.recv().unwrap();
    let _second_download = scheduler.request();
    assert!(time(|| Paced::Yes.work(&pacer, ms(100)).unwrap()) < secs(5));
    stop.cancel();
    one_long_step.unwrap().wait();
}

#[test]
fn a_worker_counts_as_a_busy_thread_again_once_its_run_is_over() {
    let _alone = alone();
    let scheduler = Scheduler::builder().max_workers(1).max_pause(ms(400)).build();
    let (cancel, (sender, pacers)) = (CancelToken::new(), mpsc::channel());
    let paced = scheduler.task(&cancel, "paced").spawn(move |ctx| {
        ctx.checkpoint()?;
        Ok(sender.send(ctx.pacer())?)
    });
    paced.unwrap().wait();
    let _outlives_its_run = pacers.recv().unwrap();
    let unpaced = scheduler.task(&cancel, "unpaced").spawn(|ctx| {
        while !ctx.is_cancelled() {
            compute(us(100));
        }
        Ok(())
    });
    let pause = |_| {
        let (_request, pacer) = (scheduler.request(), scheduler.pacer(&cancel));
        time(|| pacer.checkpoint().unwrap())
    };
    let longest = (0..10).map(pause).find(|&pause| pause > ms(100));
    unpaced.unwrap().cancel();
    assert!(longest.is_some(), "the worker was never taken for an active request");
}

#[test]
fn beside_an_open_request_and_a_busy_thread_work_gets_far_more_than_its_minimum_share() {
    let _alone = alone();
    let work = |paced| {
        let scheduler = Scheduler::builder().max_pause(ms(100)).min_share(0.02).build();
        let _download = scheduler.request();
        beside_a_busy_thread(|| half_a_second_of_work(&scheduler, us(500), paced))
    };
    let (without, with) = (work(Paced::No), work(Paced::Yes));
    assert!(with < 4 * without + ms(500), "{with:?}, against {without:?}");
}

#[test]
fn only_a_request_that_waited_for_a_long_step_is_followed_by_quiet() {
    let _alone = alone();
    // The least time paused, since a busy machine can make any step look long.
    let pause = |step, waits: bool| {
        let once = |_| {
            let (scheduler, pacer) = strict();
            for _ in 0..3 {
                pacer.checkpoint().unwrap();
                compute(step);
            }
            pacer.checkpoint().unwrap();
            let request = Some(scheduler.request()).filter(|_| waits);
            compute(step);
            assert!(!waits || pacer.should_yield());
            let start = Instant::now();
            drop(request);
            pacer.checkpoint().unwrap();
            if scheduler.stats().time_paused.is_zero() { Duration::ZERO } else { start.elapsed() }
        };
        (0..5).map(once).min().unwrap()
    };
    assert_eq!(pause(us(20), true), Duration::ZERO);
    assert_eq!(pause(ms(5), false), Duration::ZERO);
    assert!((ms(10)..ms(100)).contains(&pause(ms(5), true)));
}

#[test]
fn a_resume_after_that_is_set_applies_to_every_request() {
    let scheduler = Scheduler::builder().resume_after(ms(40)).build();
    let pacer = scheduler.pacer(&CancelToken::new());
    let pause = time(|| {
        drop(scheduler.request());
        pacer.checkpoint().unwrap();
    });
    assert!(pause >= ms(40));
}

#[test]
fn should_yield_is_true_every_few_milliseconds_beside_an_old_request() {
    let _alone = alone();
    let (scheduler, pacer) = strict();
    let _download = scheduler.request();
    for _ in 0..20 {
        pacer.checkpoint().unwrap();
        let asked_to_yield = (0..20).any(|_| {
            compute(us(500));
            pacer.should_yield()
        });
        assert!(asked_to_yield);
    }
}

#[test]
fn work_that_pauses_by_itself_while_should_yield_is_true_gets_done_beside_an_old_request() {
    let _alone = alone();
    assert_checkpoints_add_little(|paced| {
        let (scheduler, pacer) = strict();
        let (_download, start) = (scheduler.request(), Instant::now());
        for _ in 0..400 {
            while paced == Paced::Yes && pacer.should_yield() && start.elapsed() < secs(10) {
                thread::sleep(us(200));
            }
            compute(us(500));
        }
        start.elapsed()
    });
}

#[test]
fn a_thousand_idle_threads_that_checkpoint_do_not_make_probes_slow_the_work() {
    let _alone = alone();
    let (scheduler, stop, (sender, checked_in)) =
        (Scheduler::new(), CancelToken::new(), mpsc::channel());
    for sender in std::iter::repeat_n(sender, 1000) {
        let idle = scheduler.schedule(&stop, "idle", Duration::ZERO, Duration::ZERO, move |ctx| {
            ctx.checkpoint()?;
            sender.send(())?;
            Ok(ctx.sleep(Duration::MAX)?)
        });
        idle.unwrap();
    }
    assert_eq!(checked_in.iter().take(1000).count(), 1000);
    let _download = scheduler.request();
    assert_checkpoints_add_little(|paced| half_a_second_of_work(&scheduler, us(500), paced));
    stop.cancel();
}
