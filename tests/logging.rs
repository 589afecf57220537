//! What is logged, and loggers that misbehave. The logger is global, so these tests take turns.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Context as _;
use log::{Level, LevelFilter, Log, Metadata, Record};
use offpeak::{CancelToken, ManualClock, Outcome, Retry, Scheduler};
use support::{PATIENCE, secs};

type Hook = Arc<dyn Fn() + Send + Sync>;

static RECORDS: Mutex<Vec<(Level, String)>> = Mutex::new(Vec::new());
static HOOK: Mutex<Option<Hook>> = Mutex::new(None);

struct Logger;

impl Log for Logger {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        assert_eq!(record.target(), "offpeak");
        RECORDS.lock().unwrap().push((record.level(), record.args().to_string()));
        let hook = HOOK.lock().unwrap().clone();
        if let Some(hook) = hook {
            hook();
        }
    }

    fn flush(&self) {}
}

fn take_turn(hook: Option<Hook>) -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let _ = log::set_logger(&Logger);
    log::set_max_level(LevelFilter::Info);
    let previous = std::mem::replace(&mut *HOOK.lock().unwrap(), hook);
    drop(previous);
    RECORDS.lock().unwrap().clear();
    turn
}

#[track_caller]
fn assert_logged(expected: &[(Level, &str)]) {
    let records = std::mem::take(&mut *RECORDS.lock().unwrap());
    let records: Vec<_> = records.iter().map(|(level, text)| (*level, text.as_str())).collect();
    assert_eq!(records, expected);
}

#[test]
fn errors_and_panics_are_logged_on_one_line_with_their_sources() {
    let _turn = take_turn(None);
    let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
    let fail =
        |_: &offpeak::Context| Ok(Err(std::io::Error::other("disk\nfull")).context("backup")?);
    scheduler.schedule(&cancel, "a\nERROR b", Duration::ZERO, Duration::ZERO, fail).unwrap().wait();
    scheduler.task(&cancel, "c").spawn(|_| panic!("boom")).unwrap().wait();
    assert_logged(&[
        (Level::Error, r#"task "a\nERROR b" failed: backup: disk\nfull"#),
        (Level::Error, r#"task "c" panicked: boom"#),
    ]);
}

#[test]
fn an_orderly_life_and_a_cancelled_run_log_nothing_to_worry_about() {
    let _turn = take_turn(None);
    let (scheduler, cancel) = (Scheduler::builder().min_share(1.0).build(), CancelToken::new());
    drop(scheduler.request());
    let cancelled = scheduler.task(&cancel, "a").spawn(|ctx| {
        ctx.cancel_token().cancel();
        Ok(ctx.checkpoint()?)
    });
    assert_eq!(cancelled.unwrap().wait(), Outcome::Cancelled);
    drop(scheduler);
    assert_logged(&[]);
}

fn on_a_manual_clock() -> (Scheduler, ManualClock, CancelToken) {
    let clock = ManualClock::new();
    (Scheduler::builder().clock(clock.clone()).max_workers(1).build(), clock, CancelToken::new())
}

#[test]
fn starts_ends_and_deferrals_are_debug_records_with_the_reason_and_the_wait() {
    let _turn = take_turn(None);
    log::set_max_level(LevelFilter::Debug);
    let (scheduler, clock, cancel) = on_a_manual_clock();
    let mut deferral = Some(secs(60));
    let sync =
        scheduler.task(&cancel, "sync").when_idle(secs(5), secs(600)).retry(Retry::attempts(2));
    sync.spawn(move |ctx| {
        if let Some(delay) = deferral.take() {
            ctx.defer(delay);
        } else if ctx.attempt() == 1 {
            return Err("no".into());
        }
        Ok(ctx.sleep(secs(2))?)
    })
    .unwrap();
    // It waits for the only worker.
    scheduler.task(&cancel, "dated").at(clock.wall() + secs(6)).spawn(|_| Ok(())).unwrap();
    clock.advance(secs(100));
    assert_logged(&[
        (Level::Debug, r#"task "sync" started on an idle server, after waiting 5 s (try 1)"#),
        (Level::Debug, r#"task "sync" deferred its run by 1 min"#),
        (Level::Debug, r#"task "dated" started as due, after waiting 1 s (try 1)"#),
        (Level::Debug, r#"task "dated" completed in 0 ms"#),
        (Level::Debug, r#"task "sync" started on an idle server, after waiting 1 min 7 s (try 1)"#),
        (Level::Error, r#"task "sync" failed: no"#),
        (Level::Debug, r#"task "sync" started on an idle server, after waiting 0 ms (try 2)"#),
        (Level::Debug, r#"task "sync" completed in 2 s"#),
    ]);
}

#[test]
fn a_cancel_is_a_debug_record_whether_the_task_waits_or_runs() {
    let _turn = take_turn(None);
    let (scheduler, clock, cancel) = on_a_manual_clock();
    let waits = scheduler.task(&cancel, "waits").after(secs(60)).spawn(|_| Ok(())).unwrap();
    let held = scheduler.schedule(&cancel, "held", secs(60), secs(60), |_| Ok(())).unwrap();
    let runs = scheduler.task(&cancel, "runs").spawn(|ctx| Ok(ctx.sleep(secs(60))?)).unwrap();
    clock.advance(secs(3));
    log::set_max_level(LevelFilter::Debug);
    waits.cancel();
    held.cancel();
    runs.cancel();
    runs.wait();
    assert_logged(&[
        (Level::Debug, r#"task "waits" was cancelled or replaced before its next run"#),
        (Level::Debug, r#"task "held" was cancelled or replaced while a due run was held"#),
        (
            Level::Debug,
            &format!(
                r#"task "runs" was cancelled after 3 s, and returned: {}"#,
                offpeak::Cancelled
            ),
        ),
    ]);
}

#[test]
fn a_start_at_max_wait_and_each_kind_of_skip_are_info_records() {
    let _turn = take_turn(None);
    let (scheduler, clock, cancel) = on_a_manual_clock();
    let _request = scheduler.request();
    let held = |name| scheduler.task(&cancel, name).when_idle(secs(1), secs(600));
    held("late")
        .every(secs(10))
        .times(1)
        .skip_if_late(secs(1))
        .until(clock.wall() + secs(25))
        .spawn(|_| Ok(()))
        .unwrap();
    held("expired").until(clock.wall() + secs(30)).spawn(|_| Ok(())).unwrap();
    scheduler.schedule(&cancel, "forced", secs(1), secs(40), |_| Ok(())).unwrap();
    let deferred =
        scheduler.task(&cancel, "deferred").after(secs(50)).until(clock.wall() + secs(55));
    let defer = |ctx: &offpeak::Context| {
        ctx.defer(secs(60));
        Ok(())
    };
    deferred.retry(Retry::attempts(1)).spawn(defer).unwrap();
    clock.advance(secs(100));
    let too_late = r#"task "late" skipped a run that was later than its skip_if_late allows"#;
    assert_logged(&[
        (Level::Info, too_late),
        (Level::Info, too_late),
        (Level::Info, r#"task "expired" skipped a run that could not start by its until"#),
        (
            Level::Info,
            r#"task "forced" started at its max_wait, on a busy server, after waiting 40 s (try 1)"#,
        ),
        (Level::Info, r#"task "deferred" skipped a run that could not start by its until"#),
    ]);
}

#[test]
fn a_task_that_drops_the_last_clone_is_not_counted_among_those_that_this_cancels() {
    let _turn = take_turn(None);
    let (scheduler, (sender, last_clone)) = (Scheduler::new(), std::sync::mpsc::channel());
    let task =
        scheduler.task(&CancelToken::new(), "a").spawn(move |_| Ok(last_clone.recv().map(drop)?));
    sender.send(scheduler).unwrap();
    assert_eq!(task.unwrap().wait(), Outcome::Completed);
    assert_logged(&[]);
}

#[test]
fn misuse_is_a_warning() {
    let _turn = take_turn(None);
    let scheduler = Scheduler::builder().min_share(10.0).max_workers(0).build();
    scheduler.request_ended();
    scheduler.task(&CancelToken::new(), "a").after(secs(3600)).spawn(|_| Ok(())).unwrap();
    drop(scheduler);
    assert_logged(&[
        (Level::Warn, "min_share(10) is not a fraction from 0 to 1; using the nearest"),
        (Level::Warn, "max_workers(0) could run no task; using 1"),
        (Level::Warn, "request_ended was called with no request in flight"),
        (Level::Warn, "the last Scheduler was dropped, which cancels 1 live task(s)"),
    ]);
}

#[test]
fn a_logger_that_panics_loses_no_task_and_no_worker() {
    let _turn = take_turn(Some(Arc::new(|| panic!("in the logger"))));
    let (scheduler, cancel) = (Scheduler::builder().max_workers(1).build(), CancelToken::new());
    scheduler.request_ended();
    for _ in 0..2 {
        let task = scheduler.task(&cancel, "a").spawn(|_| Err("no".into())).unwrap();
        assert_eq!(task.wait_timeout(PATIENCE), Some(Outcome::Failed("no".into())));
    }
    let left = scheduler.task(&cancel, "b").after(secs(3600)).spawn(|_| Ok(())).unwrap();
    drop(scheduler);
    assert_eq!(left.wait(), Outcome::Cancelled);
}

#[test]
fn a_logger_can_call_in_and_even_shut_down() {
    let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
    let clone = scheduler.clone();
    let _turn = take_turn(Some(Arc::new(move || {
        drop((clone.stats(), clone.tasks(), clone.request()));
        clone.shutdown();
    })));
    let other = scheduler.task(&cancel, "other").after(secs(3600)).spawn(|_| Ok(())).unwrap();
    let task = scheduler.task(&cancel, "a").spawn(|_| Err("no".into())).unwrap();
    assert_eq!(task.wait_timeout(PATIENCE), Some(Outcome::Failed("no".into())));
    assert_eq!(other.wait(), Outcome::Cancelled);
}

#[test]
fn so_can_a_logger_that_is_told_of_a_start_a_skip_or_a_cancel() {
    let cases: [fn(&Scheduler, &CancelToken) -> offpeak::TaskHandle; 3] = [
        |scheduler, cancel| scheduler.task(cancel, "starts").spawn(|_| Ok(())).unwrap(),
        |scheduler, cancel| {
            let task = scheduler.task(cancel, "skips").after(Duration::ZERO).every(secs(60));
            task.when_idle(secs(60), secs(60))
                .skip_if_late(Duration::ZERO)
                .spawn(|_| Ok(()))
                .unwrap()
        },
        |scheduler, cancel| {
            let task = scheduler.task(cancel, "waits").after(secs(60)).spawn(|_| Ok(())).unwrap();
            task.cancel();
            task
        },
    ];
    for add in cases {
        let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
        let clone = scheduler.clone();
        let _turn = take_turn(Some(Arc::new(move || clone.shutdown())));
        log::set_max_level(LevelFilter::Debug);
        let other = scheduler.task(&cancel, "other").after(secs(3600)).spawn(|_| Ok(())).unwrap();
        assert!(add(&scheduler, &cancel).wait_timeout(PATIENCE).is_some());
        assert_eq!(other.wait_timeout(PATIENCE), Some(Outcome::Cancelled));
        scheduler.shutdown();
    }
}
