//! That a task is small, and that no call does work in proportion to the number of tasks (invariant 4).

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::*;
use crate::load::idle::Traffic;
use crate::schedule::options::{TaskOptions, WhenIdle};
use crate::schedule::repeat::Cadence;
use crate::util::time::{Time, Wall};

const TASKS: usize = 2000;
const SECOND: Duration = Duration::from_secs(1);

fn at(seconds: u32) -> Now {
    Now { mono: Time::ZERO + seconds * SECOND, wall: Wall::ZERO + seconds * SECOND }
}

/// Polls until there is a run or nothing to do, and returns how many polls that took.
fn polls(store: &mut TaskStore, now: Now, busy: bool) -> usize {
    let traffic = Traffic { busy, last_end: Time::ZERO };
    let mut polls = 1;
    while let Poll::Again = store.poll(&Choice::Any, now, traffic) {
        polls += 1;
    }
    polls
}

#[test]
fn a_slot_of_the_table_is_one_cache_line() {
    assert_eq!(size_of::<Option<Task>>(), 64);
}

#[test]
fn a_crowd_that_comes_due_finds_quiet_or_reaches_max_wait_takes_many_polls() {
    let (mut store, token) = (TaskStore::new(0, 1, Arc::new(|_| ())), CancelToken::new());
    for number in 0..TASKS {
        let quiet = Duration::from_nanos(number as u64);
        let when_idle = Some(WhenIdle { quiet, max_wait: 10 * SECOND });
        let options = TaskOptions { when_idle, ..TaskOptions::default() };
        let due = Moment::Mono(at(1).mono);
        let plan = Some(Box::new(Plan::new(options, Cadence::Once, due, at(0), Rng::with_seed(0))));
        let job = &mut Some(CallOnce(|_: &crate::Context| Ok(())));
        let new = NewTask { name: Name::Static("a"), job, due, plan };
        let group = store.groups.open(&token).unwrap();
        store.add(new, group);
    }
    for (second, busy) in [(1, true), (2, false), (11, true)] {
        let polls = polls(&mut store, at(second), busy);
        assert!(polls > TASKS / 100, "{polls} polls at second {second}");
    }
}
