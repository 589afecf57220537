//! Runs that are due and cannot start yet.
//!
//! Runs with the same [`Requirements`] stand in one line, first due first, and only the head of a line is
//! ever examined. It waits at a gate: the one thing that was last seen to block it. A change in the
//! traffic or a freed lane thus costs the same whether ten runs wait for it or a million.
//!
//! # Invariants
//!
//! 1. Every line is posted at exactly one gate, under the place of its head.
//! 2. If a lane or an idle worker is free and lines wait at its gate, one that came due before all
//!    of them is at [`Gate::Open`]. When that one leaves, it passes the baton.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use crate::load::idle::{Idleness, Traffic};
use crate::schedule::plan::{Lane, Permits, RecheckAt, Requirements};
use crate::util::table::Key;
use crate::util::time::{Now, Time, Wall};

/// Numbers runs in the order that they came due.
type Place = u64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Gate {
    /// Not known to be blocked.
    Open,
    IdleWorker,
    Lane(Lane),
    /// Last, and shortest first.
    Quiet(Duration),
}

struct Run {
    place: Place,
    /// `None` for a run that is in no line, because it is paused or waits for a namesake.
    requirements: Option<Requirements>,
    recheck: RecheckAt,
}

struct Line {
    runs: BTreeMap<Place, Key>,
    post: (Gate, Place),
}

pub(super) struct BlockedRuns {
    runs: HashMap<Key, Run>,
    next_place: Place,
    lines: HashMap<Requirements, Line>,
    posts: BTreeMap<(Gate, Place), Requirements>,
    /// When a cap or a `skip_if_late` limit passes.
    reviews: BTreeSet<(Time, Key)>,
    wall_reviews: BTreeSet<(Wall, Key)>,
    /// The runs in progress in each busy lane. Only [`Lane::Idle`] can have several.
    lanes: HashMap<Lane, usize>,
    idle_runs: usize,
    idle_workers: usize,
}

impl BlockedRuns {
    pub(super) fn new(idle_workers: usize) -> Self {
        Self {
            runs: HashMap::new(),
            next_place: 0,
            lines: HashMap::new(),
            posts: BTreeMap::new(),
            reviews: BTreeSet::new(),
            wall_reviews: BTreeSet::new(),
            lanes: HashMap::new(),
            idle_runs: 0,
            idle_workers,
        }
    }

    /// Holds a run. One that is already held keeps its place.
    pub(super) fn put(
        &mut self,
        key: Key,
        mut requirements: Option<Requirements>,
        recheck: RecheckAt,
    ) {
        // A free lane is left out, or runs with a lane each would have a line each. The run is
        // considered in full before it starts, and comes back here if the lane is taken by then.
        if let Some(requirements) = &mut requirements {
            requirements.free.lane.take_if(|lane| !self.lanes.contains_key(lane));
        }
        let place = self.remove(key).unwrap_or(self.next_place);
        self.next_place += 1;
        self.reviews.extend((recheck.mono != Time::NEVER).then_some((recheck.mono, key)));
        self.wall_reviews.extend((recheck.wall != Wall::NEVER).then_some((recheck.wall, key)));
        if let Some(requirements) = &requirements {
            let new = || Line { runs: BTreeMap::new(), post: (Gate::Open, Place::MAX) };
            let line = self.lines.entry(requirements.clone()).or_insert_with(new);
            line.runs.insert(place, key);
            if place < line.post.1 {
                self.post(requirements, Gate::Open);
            }
        }
        self.runs.insert(key, Run { place, requirements, recheck });
    }

    pub(super) fn remove(&mut self, key: Key) -> Option<Place> {
        let Run { place, requirements, recheck } = self.runs.remove(&key)?;
        self.reviews.remove(&(recheck.mono, key));
        self.wall_reviews.remove(&(recheck.wall, key));
        if let Some(requirements) = requirements
            && let Some(line) = self.lines.get_mut(&requirements)
        {
            line.runs.remove(&place);
            if place == line.post.1 {
                self.post(&requirements, Gate::Open);
                self.pass_baton(&requirements.free);
            }
        }
        Some(place)
    }

    /// The first run that has all that its line waits for. It stays held until it is removed.
    #[inline]
    pub(super) fn first_clear(&mut self, traffic: Traffic, now: Time) -> Option<Key> {
        if self.posts.is_empty() {
            return None;
        }
        while let Some((quiet, requirements)) = self.shortest_quiet()
            && traffic.is_idle(quiet, now)
        {
            self.post(&requirements.clone(), Gate::Open);
        }
        loop {
            let requirements = self.first_at(Gate::Open)?;
            let Some(gate) = self.blocker(&requirements, traffic, now) else {
                return self.lines[&requirements].runs.values().next().copied();
            };
            self.post(&requirements, gate);
            self.pass_baton(&requirements.free);
        }
    }

    pub(super) fn is_clear(
        &self,
        requirements: &Requirements,
        traffic: Traffic,
        now: Time,
    ) -> bool {
        self.blocker(requirements, traffic, now).is_none()
    }

    #[inline]
    pub(super) fn due_for_review(&self, now: Now) -> Option<Key> {
        let mono = self.reviews.first().filter(|(time, _)| *time <= now.mono).map(|&(_, key)| key);
        mono.or(self
            .wall_reviews
            .first()
            .filter(|(time, _)| *time <= now.wall)
            .map(|&(_, key)| key))
    }

    pub(super) fn next_review(&self) -> (Option<Time>, Option<Wall>) {
        (
            self.reviews.first().map(|&(time, _)| time),
            self.wall_reviews.first().map(|&(time, _)| time),
        )
    }

    /// When, as far as traffic goes, [`first_clear`](Self::first_clear) is next worth a call.
    pub(super) fn outlook(&self, traffic: Traffic, now: Time) -> Idleness {
        if matches!(self.posts.first_key_value(), Some(((Gate::Open, _), _))) {
            return Idleness::Idle;
        }
        let quiet = self.shortest_quiet();
        quiet.map_or(Idleness::NotBefore(Time::NEVER), |(quiet, _)| traffic.idleness(quiet, now))
    }

    pub(super) fn occupy(&mut self, permits: Permits) {
        self.idle_runs += usize::from(permits.idle_worker);
        if let Some(lane) = permits.lane {
            *self.lanes.entry(lane).or_default() += 1;
        }
    }

    pub(super) fn release(&mut self, permits: &Permits) {
        self.idle_runs -= usize::from(permits.idle_worker);
        if let Some(lane) = &permits.lane
            && let Some((lane, runs @ 2..)) = self.lanes.remove_entry(lane)
        {
            self.lanes.insert(lane, runs - 1);
        }
        self.pass_baton(permits);
    }

    fn blocker(&self, requirements: &Requirements, traffic: Traffic, now: Time) -> Option<Gate> {
        let quiet = requirements.quiet.map(Gate::Quiet);
        gates(&requirements.free).chain(quiet).find(|gate| match gate {
            Gate::Quiet(quiet) => !traffic.is_idle(*quiet, now),
            gate => self.is_taken(gate),
        })
    }

    fn is_taken(&self, gate: &Gate) -> bool {
        match gate {
            Gate::Lane(lane) => self.lanes.contains_key(lane),
            _ => self.idle_runs >= self.idle_workers,
        }
    }

    /// Restores invariant 2 for whatever of `permits` is free.
    fn pass_baton(&mut self, permits: &Permits) {
        for gate in gates(permits) {
            if !self.is_taken(&gate)
                && let Some(requirements) = self.first_at(gate)
            {
                self.post(&requirements, Gate::Open);
            }
        }
    }

    /// Moves a line to `gate`, or forgets it if it is empty.
    fn post(&mut self, requirements: &Requirements, gate: Gate) {
        let Some(line) = self.lines.get_mut(requirements) else { return };
        self.posts.remove(&line.post);
        match line.runs.first_key_value() {
            Some((&place, _)) => {
                line.post = (gate, place);
                self.posts.insert(line.post.clone(), requirements.clone());
            }
            None => _ = self.lines.remove(requirements),
        }
    }

    fn first_at(&self, gate: Gate) -> Option<Requirements> {
        let first = self.posts.range((gate.clone(), 0)..=(gate, Place::MAX)).next();
        first.map(|(_, requirements)| requirements.clone())
    }

    fn shortest_quiet(&self) -> Option<(Duration, &Requirements)> {
        let (_, requirements) = self.posts.range((Gate::Quiet(Duration::ZERO), 0)..).next()?;
        Some((requirements.quiet?, requirements))
    }
}

fn gates(permits: &Permits) -> impl Iterator<Item = Gate> + use<> {
    let lane = permits.lane.clone().map(Gate::Lane);
    lane.into_iter().chain(permits.idle_worker.then_some(Gate::IdleWorker))
}
