//! The span of a try. The subscriber is global, so this is one test.

use std::io::{Read, Seek};
use std::sync::Arc;

use offpeak::{CancelToken, Outcome, Retry, Scheduler};
use support::{PATIENCE, ms};
use tracing::span::{Attributes, Id};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

/// Panics as the span of the second task is made.
struct Fragile;

impl<S: tracing::Subscriber> Layer<S> for Fragile {
    fn on_new_span(&self, span: &Attributes<'_>, _: &Id, _: Context<'_, S>) {
        assert!(!span.values().to_string().contains("fragile"));
    }
}

#[test]
fn each_try_has_a_span_that_holds_its_events_and_its_error() {
    let file = Arc::new(tempfile::tempfile().unwrap());
    let lines = tracing_subscriber::fmt::layer().with_writer(file.clone());
    let lines = lines.without_time().with_ansi(false).with_filter(LevelFilter::INFO);
    tracing_subscriber::registry().with(lines).with(Fragile).init();

    let (scheduler, cancel) = (Scheduler::new(), CancelToken::new());
    let task = scheduler.task(&cancel, "a\nb").retry(Retry::attempts(2).backoff(ms(1), ms(1)));
    let task = task.spawn(|_| {
        tracing::info!(target: "app", "inside");
        Err("no".into())
    });
    task.unwrap().wait();
    let fragile = scheduler.task(&cancel, "fragile").spawn(|_| Ok(())).unwrap();
    assert_eq!(fragile.wait_timeout(PATIENCE), Some(Outcome::Completed));

    let mut log = String::new();
    (&*file).rewind().unwrap();
    (&*file).read_to_string(&mut log).unwrap();
    assert_eq!(
        Vec::from_iter(log.lines()),
        [
            r#" INFO task{name="a\nb" id=1 attempt=1}: app: inside"#,
            r#"ERROR task{name="a\nb" id=1 attempt=1}: offpeak: task "a\nb" failed: no"#,
            r#" INFO task{name="a\nb" id=1 attempt=2}: app: inside"#,
            r#"ERROR task{name="a\nb" id=1 attempt=2}: offpeak: task "a\nb" failed: no"#,
        ]
    );
}
