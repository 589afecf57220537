//! What is logged, and loggers that misbehave. The logger is global, so these tests take turns.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Context as _;
use log::{Level, LevelFilter, Log, Metadata, Record};
use offpeak::{CancelToken, Outcome, Scheduler};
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
