//! What only a whole process shows: its threads, its wake-ups, and faults of the system. Each test
//! runs itself again in a child process.

#![cfg(target_os = "linux")]

use std::cell::Cell;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::sync::mpsc;
use std::time::{Duration, Instant, SystemTime};
use std::{env, fs, thread};

use offpeak::{CancelToken, Context, Error, Outcome, Scheduler, TaskHandle};
use rustix::process::{Pid, Resource, Rlimit, Signal, Uid, geteuid, kill_process, setrlimit};
use support::process::{assert_gone, assert_passes, child, sleeps_of, thread_names};
use support::{PATIENCE, ms, secs};

const WORKER: &str = "offpeak-worker";
const HOUR: Duration = secs(3600);
const ZERO: Duration = Duration::ZERO;

fn alone(test: impl FnOnce(Scheduler, CancelToken)) {
    support::process::alone(|| test(Scheduler::new(), CancelToken::new()));
}

#[test]
fn threads_start_when_needed_and_are_gone_after_drop() {
    alone(|scheduler, cancel| {
        let before = thread_names().len();
        drop((Scheduler::new(), scheduler.request(), scheduler.pacer(&cancel), scheduler.events()));
        assert_eq!(thread_names().len(), before);
        scheduler.task(&cancel, "a").after(secs(30)).spawn(|_| Ok(())).unwrap();
        scheduler.schedule(&cancel, "own", HOUR, HOUR, |_| Ok(())).unwrap();
        assert_eq!(thread_names().len(), before + 2);
        drop(scheduler);
        [WORKER, "own"].into_iter().for_each(assert_gone);
    });
}

#[test]
fn finished_threads_are_joined_without_a_call_to_wait() {
    thread_local!(static LOCAL: Cell<Option<SlowDrop>> = const { Cell::new(None) });
    struct SlowDrop(mpsc::Sender<()>, mpsc::Receiver<()>);
    impl Drop for SlowDrop {
        fn drop(&mut self) {
            self.0.send(()).unwrap();
            let _ = self.1.recv();
        }
    }
    alone(|scheduler, cancel| {
        // A thread that is neither joined nor detached keeps its stack.
        let mappings = || fs::read_to_string("/proc/self/maps").unwrap().lines().count();
        let before = mappings();
        for _ in 0..2000 {
            scheduler.schedule(&cancel, "a", ZERO, ZERO, |_| Ok(())).unwrap().wait();
        }
        assert!(mappings() < before + 500, "from {before} mappings to {}", mappings());

        // If the second thread detached the first, `wait` would not know that the first is still there.
        let ((exiting, is_exiting), (release, released)) = (mpsc::channel(), mpsc::channel());
        let first = |_: &Context| {
            LOCAL.set(Some(SlowDrop(exiting, released)));
            Ok(())
        };
        scheduler.schedule(&cancel, "first", ZERO, ZERO, first).unwrap();
        is_exiting.recv().unwrap();
        scheduler.schedule(&cancel, "second", ZERO, ZERO, |_| Ok(())).unwrap().wait();
        assert!(scheduler.shutdown_timeout(ms(300)).is_err());
        drop(release);
        scheduler.shutdown();
    });
}

#[test]
fn cancelling_one_waiter_behind_a_long_request_does_not_wake_the_rest() {
    alone(|scheduler, cancel| {
        let request = scheduler.request();
        let add = |name| scheduler.schedule(&cancel, name, ZERO, HOUR, |_| Ok(())).unwrap();
        let (leaving, staying) =
            ([(); 100].map(|()| add("leaves")), [(); 50].map(|()| add("stays")));
        let sleeps_after = |tasks: &[TaskHandle], threads_left| {
            for (task, gone) in tasks.iter().zip(1..) {
                task.cancel();
                while scheduler.stats().threads > threads_left + tasks.len() - gone {
                    thread::yield_now();
                }
            }
            sleeps_of("stays")
        };
        // The first half gives every thread time to start.
        let (before, after) = (sleeps_after(&leaving[..50], 100), sleeps_after(&leaving[50..], 50));
        assert!(after - before < 500, "{} sleeps", after - before);
        drop(request);
        assert!(staying.iter().all(|task| task.wait() == Outcome::Completed));
    });
}

#[test]
fn no_thread_wakes_while_nothing_is_due_or_no_worker_is_free() {
    alone(|scheduler, cancel| {
        let one = Scheduler::builder().max_workers(1).build();
        one.task(&cancel, "blocks").spawn(|ctx| Ok(ctx.sleep(HOUR)?)).unwrap();
        one.task(&cancel, "overdue").spawn(|_| Ok(())).unwrap();
        scheduler.task(&cancel, "far").after(HOUR).spawn(|_| Ok(())).unwrap();
        scheduler.task(&cancel, "held").when_idle(HOUR, HOUR).spawn(|_| Ok(())).unwrap();
        scheduler.schedule(&cancel, "own", HOUR, HOUR, |_| Ok(())).unwrap();
        let sleeps_after = |requests| {
            for _ in 0..requests {
                let _request = scheduler.request();
                thread::sleep(ms(2));
            }
            (sleeps_of(WORKER), sleeps_of("own"))
        };
        // Under an emulator, threads also sleep many times as they start.
        let (before, after) = (sleeps_after(100), sleeps_after(500));
        let sleeps = (after.0 - before.0, after.1 - before.1);
        assert!(sleeps.0 < 20, "{sleeps:?}");
        assert!(sleeps.1 < 10, "{sleeps:?}");
        cancel.cancel();
    });
}

/// Has the system refuse this thread any more threads, or allow them again.
fn refuse_threads(refuse: bool) {
    // The limit does not bind root.
    if geteuid().is_root() {
        rustix::thread::set_thread_uid(Uid::from_raw(65534)).unwrap();
    }
    let maximum = rustix::process::getrlimit(Resource::Nproc).maximum;
    setrlimit(Resource::Nproc, Rlimit { current: if refuse { Some(1) } else { maximum }, maximum })
        .unwrap();
}

#[test]
fn a_refused_thread_is_an_error_and_loses_no_accepted_task() {
    alone(|scheduler, cancel| {
        refuse_threads(true);
        let timer = scheduler.task(&cancel, "a").spawn(|_| Ok(()));
        let own = scheduler.schedule(&cancel, "b", ZERO, ZERO, |_| Ok(()));
        assert!(matches!(
            [timer, own],
            [Err(Error::ThreadRefused(_)), Err(Error::ThreadRefused(_))]
        ));
        assert_eq!((scheduler.stats().live, scheduler.stats().threads_refused), (0, 2));

        refuse_threads(false);
        scheduler.task(&cancel, "keeps a worker").after(HOUR).spawn(|_| Ok(())).unwrap();
        refuse_threads(true);
        // There can be no second worker, so the one runs each child itself, but no other parent.
        let parent = |ctx: &Context| {
            assert_eq!(ctx.scheduler().stats().running, 1);
            assert_eq!(thread::current().name(), Some(WORKER));
            let child = ctx.scheduler().task(ctx.cancel_token(), "child").after(ms(1));
            assert_eq!(child.when_idle(ZERO, HOUR).spawn(|_| Ok(()))?.wait(), Outcome::Completed);
            Ok(())
        };
        let add =
            |_| scheduler.task(&cancel, "parent").when_idle(ZERO, HOUR).spawn(parent).unwrap();
        for task in Vec::from_iter((0..40).map(add)) {
            assert_eq!(task.wait_timeout(PATIENCE), Some(Outcome::Completed));
        }
        assert_eq!(scheduler.stats().threads, 1);
        scheduler.shutdown();
    });
}

#[test]
fn with_no_thread_to_be_had_a_run_that_waits_for_all_others_runs_them_and_an_outsider_does_not() {
    alone(|scheduler, cancel| {
        refuse_threads(false);
        let (other, (go, may_go)) = (Scheduler::new(), mpsc::channel::<TaskHandle>());
        let outsider = other.task(&cancel, "outsider").spawn(move |_| {
            assert_eq!(may_go.recv()?.wait_timeout(ms(200)), None);
            Ok(())
        });
        // It starts the only worker.
        let first = scheduler.task(&cancel, "first").after(HOUR).spawn(|_| Ok(())).unwrap();
        refuse_threads(true);
        let (release, released) = mpsc::channel::<()>();
        let waiter = scheduler.task(&cancel, "waiter").spawn(move |ctx| {
            released.recv()?;
            ctx.scheduler().wait();
            Ok(())
        });
        let awaited = scheduler.task(&cancel, "awaited").spawn(|_| Ok(())).unwrap();
        first.cancel();
        go.send(awaited.clone()).unwrap();
        assert_eq!(outsider.unwrap().wait(), Outcome::Completed);
        release.send(()).unwrap();
        assert_eq!(waiter.unwrap().wait_timeout(PATIENCE), Some(Outcome::Completed));
        assert_eq!(awaited.info().outcome, Some(Outcome::Completed));
    });
}

#[test]
fn a_run_runs_its_child_too_if_the_refusal_comes_only_once_it_is_waiting() {
    alone(|_, cancel| {
        refuse_threads(false);
        // With one worker, no other is asked for until this one has blocked.
        let scheduler = Scheduler::builder().max_workers(1).build();
        let parent = scheduler.task(&cancel, "parent").spawn(|ctx| {
            refuse_threads(true);
            ctx.scheduler().task(ctx.cancel_token(), "child").spawn(|_| Ok(()))?.wait();
            Ok(())
        });
        assert_eq!(parent.unwrap().wait_timeout(PATIENCE), Some(Outcome::Completed));
    });
}

#[test]
fn the_last_worker_stays_although_it_is_lowered_if_no_other_can_be_had() {
    alone(|_, cancel| {
        refuse_threads(false);
        let scheduler = Scheduler::builder().max_workers(1).build();
        let series = scheduler.task(&cancel, "a").every(ms(1)).times(3).spawn(|ctx| {
            ctx.lower_priority();
            refuse_threads(true);
            Ok(())
        });
        assert_eq!(series.unwrap().wait_timeout(PATIENCE), Some(Outcome::Completed));
    });
}

#[test]
fn a_process_that_is_stopped_and_continued_merges_its_missed_slots() {
    if let Some(mut command) = child(&[]) {
        // A group of its own, because the kernel can hang up on a group that has a stopped member.
        let mut process = command.process_group(0).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert!(lines.any(|line| line.ends_with("ready")));
        kill_process(Pid::from_child(&process), Signal::STOP).unwrap();
        thread::sleep(secs(1));
        kill_process(Pid::from_child(&process), Signal::CONT).unwrap();
        let (output, status) = (Vec::from_iter(lines).concat(), process.wait().unwrap());
        assert!(status.success(), "{status}: {output}");
        assert!(output.contains("1 passed"), "{status}: {output}");
        return;
    }
    let (scheduler, (sender, runs)) = (Scheduler::new(), mpsc::channel());
    let record = move |_: &Context| Ok(sender.send(Instant::now())?);
    let start = Instant::now();
    scheduler.task(&CancelToken::new(), "a").every(ms(20)).spawn(record).unwrap();
    println!("ready");
    let mut previous = start;
    let woke =
        runs.iter().find(|&run| run - std::mem::replace(&mut previous, run) > ms(900)).unwrap();
    // Catching up would bring the fifty missed runs at once.
    assert!(runs.iter().nth(10).unwrap() - woke >= ms(20 * 8));
    scheduler.shutdown();
}

#[cfg(feature = "cron")]
#[test]
fn a_system_zone_that_cannot_be_read_is_an_error_that_names_it() {
    if child(&[]).is_some() {
        for zone in ["Europe/Berln", "/no/such/file", "Europe/Berlin", ":UTC", ""] {
            assert_passes(child(&[&format!("TZ={zone}")]).unwrap());
        }
        return;
    }
    let (scheduler, zone) = (Scheduler::new(), env::var("TZ").unwrap());
    match scheduler.task(&CancelToken::new(), "a").cron("@daily").spawn(|_| Ok(())) {
        Ok(_) => assert!(["Europe/Berlin", ":UTC", ""].contains(&zone.as_str())),
        Err(error) => {
            assert!(["Europe/Berln", "/no/such/file"].contains(&zone.as_str()));
            assert!(error.to_string().contains(&format!("TZ={zone:?}, cannot be read")), "{error}");
        }
    }
}

#[test]
#[ignore = "needs the faketime program"]
fn real_steps_of_the_wall_clock_are_noticed() {
    // The launcher's own setting would take precedence over the file.
    if let Some(mut command) = child(&["faketime", "-m", "-f", "+0", "env", "-u", "FAKETIME"]) {
        let offset = tempfile::NamedTempFile::new().unwrap();
        fs::write(&offset, "+0").unwrap();
        command.env("FAKETIME_TIMESTAMP_FILE", offset.path()).env("FAKETIME_NO_CACHE", "1");
        command.env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        return assert_passes(command);
    }
    let step_to = |offset| fs::write(env::var("FAKETIME_TIMESTAMP_FILE").unwrap(), offset).unwrap();
    let (scheduler, cancel, start) = (Scheduler::new(), CancelToken::new(), SystemTime::now());
    let task = || scheduler.task(&cancel, "a");
    let at = task().at(start + HOUR).spawn(|_| Ok(())).unwrap();
    let until = task().after(HOUR).until(start + HOUR + secs(60)).spawn(|_| Ok(())).unwrap();
    let after = task().after(HOUR).spawn(|_| Ok(())).unwrap();
    assert_eq!(at.wait_timeout(ms(100)), None);
    step_to("+2h");
    assert_eq!(at.wait_timeout(PATIENCE), Some(Outcome::Completed));
    assert_eq!((until.wait(), after.info().outcome), (Outcome::Skipped, None));

    let soon = task().at(SystemTime::now() + secs(1)).spawn(|_| Ok(())).unwrap();
    step_to("+0");
    assert_eq!(soon.wait_timeout(secs(2)), None);
    scheduler.shutdown();
}

#[test]
#[ignore = "fills the default limits, which takes a gigabyte"]
fn each_default_limit_refuses_under_a_cap_on_memory() {
    alone(|scheduler, cancel| {
        // Stacks count against the cap too: 2 MiB for each of 1,024 threads.
        let cap = Some(3500 << 20);
        setrlimit(Resource::Data, Rlimit { current: cap, maximum: cap }).unwrap();
        let own = || scheduler.schedule(&cancel, "a", HOUR, HOUR, |_| Ok(()));
        let timer = || scheduler.task(&cancel, "b").after(HOUR).spawn(|_| Ok(()));
        assert_eq!(std::iter::repeat_with(own).take_while(Result::is_ok).count(), 1024);
        assert!((0..100_000).all(|_| matches!(own(), Err(Error::TooManyThreads { limit: 1024 }))));
        assert_eq!(
            std::iter::repeat_with(timer).take_while(Result::is_ok).count(),
            10_000_000 - 1024
        );
        assert!((0..1_000_000).all(|_| matches!(timer(), Err(Error::TooManyTasks { .. }))));
        scheduler.shutdown();
        assert_eq!(scheduler.stats().cancelled, 10_000_000);
    });
}
