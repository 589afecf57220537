//! The status page. Its HTML is in `templates/status/`, where askama escapes every value.

mod row;
mod words;

use std::collections::BTreeMap;
use std::time::Duration;

use askama::Template;

use crate::api::Scheduler;
use crate::runtime::Engine;
use crate::tasks::{Rank, Report, Section};
use crate::types::stats::Stats;
use row::Row;

/// The most that the rows may take, in bytes. This leaves room for the rest of a page of 300 kB.
const ROOM_FOR_ROWS: usize = 292_000;

/// More rows than this could never fit.
const MOST_ROWS: usize = ROOM_FOR_ROWS / 128;

#[derive(Template)]
#[template(path = "status/page.html")]
struct Page {
    stats: Stats,
    quiet_for: Duration,
    is_stopping: bool,
    /// How many tasks each section has, whether they are shown or not.
    counts: BTreeMap<Section, usize>,
    /// HTML.
    rows: Vec<String>,
    not_shown: usize,
}

impl Scheduler {
    /// A page for an operator, which says whether the server is busy and what each task is doing or waiting for.
    ///
    /// It is one read-only HTML document with no script, which reloads itself every five seconds. Running tasks
    /// come first, then those whose last try failed, and then those that are held. The latest hundred tasks that have
    /// ended in failure stay on it for a week. Past 300 kB, the remaining tasks are only counted.
    ///
    /// Serve it as a [light request](Self::light_request), or an open tab will keep the server from being idle. It shows
    /// the names and errors of tasks, so put it behind whatever guards your other administrative pages.
    ///
    /// ```
    /// # let scheduler = offpeak::Scheduler::new();
    /// let page = scheduler.status_html();
    /// assert!(page.starts_with("<!DOCTYPE html>"));
    /// ```
    #[must_use]
    pub fn status_html(&self) -> String {
        let engine = &self.engine;
        let mut ranks = engine.scan(|store, key, conditions| Some(store.rank(key, conditions.now)));
        let state = engine.lock();
        let conditions = state.conditions();
        let failures = state.store.recent_failures(conditions.now.mono);
        let is_stopping = state.store.is_finishing || state.store.is_shut_down;
        drop(state);

        let mut counts = BTreeMap::from([(Section::Failed, failures.len())]);
        for rank in &ranks {
            *counts.entry(rank.section).or_default() += 1;
        }
        keep_first(&mut ranks, MOST_ROWS);
        let (before, after) =
            ranks.split_at(ranks.partition_point(|it| it.section <= Section::Failed));
        let report = |rank: &Rank| {
            let state = engine.lock();
            let conditions = state.conditions();
            state.store.report(rank.id, conditions)
        };
        let reports = before
            .iter()
            .map(report)
            .chain(failures.into_iter().map(Some))
            .chain(after.iter().map(report));
        let (rows, accounted_for) = fitting_rows(reports, engine);
        let not_shown = counts.values().sum::<usize>() - accounted_for;
        let quiet_for = conditions.now.mono.since(engine.activity.last_request_end());
        Page { stats: self.stats(), quiet_for, is_stopping, counts, rows, not_shown }.to_string()
    }
}

impl Page {
    /// Each with its label, which is also its CSS class.
    const SECTIONS: [(&str, Section); 5] = [
        ("running", Section::Running),
        ("failed", Section::Failed),
        ("held", Section::Held),
        ("paused", Section::Paused),
        ("waiting", Section::Waiting),
    ];

    fn count(&self, section: Section) -> usize {
        self.counts.get(&section).copied().unwrap_or_default()
    }
}

/// The rows that there is room for, and how many reports that covers. `None` is a task that has ended since it was
/// ranked.
fn fitting_rows(
    reports: impl Iterator<Item = Option<Report>>,
    engine: &Engine,
) -> (Vec<String>, usize) {
    let (mut rows, mut size, mut covered) = (Vec::new(), 0, 0);
    for report in reports {
        if let Some(report) = report {
            let row = Row::new(report, engine.env.clock.read()).to_string();
            size += row.len();
            if size > ROOM_FOR_ROWS {
                break;
            }
            rows.push(row);
        }
        covered += 1;
    }
    (rows, covered)
}

/// Leaves the lowest `count` ranks, in order, without sorting the others.
fn keep_first(ranks: &mut Vec<Rank>, count: usize) {
    if ranks.len() > count {
        ranks.select_nth_unstable(count);
        ranks.truncate(count);
    }
    ranks.sort_unstable();
}
