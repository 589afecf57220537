//! Runs that are due and cannot start yet.
//!
//! Runs with the same [`Requirements`] stand in one line, first due first, and only the head of a line is
//! ever examined. Each line waits at a [`Gate`]: the one thing that was last seen to block it. A change in
//! the traffic or a freed lane thus costs the same whether ten runs wait for it or a million.
//!
//! # Invariants
//!
//! 1. Every line is at exactly one gate, under the place of its head.
//! 2. If a lane is free, or the idle quota has room, and lines wait at its gate, one that came due before all
//!    of them is at [`Gate::Open`]. When that one moves, the next is moved to `Open`.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::load::idle::Traffic;
use crate::schedule::requirements::{Lane, Permits, Requirements};
use crate::types::info::HeldBy;
use crate::types::name::Name;
use crate::util::table::Key;
use crate::util::time::Time;

/// How many runs ahead in a lane [`HeldRuns::first_in_lane`] looks at.
const LANE_SEARCH: usize = 256;

/// Numbers runs in the order that they came due.
type Place = u64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Gate {
    /// Not known to be blocked.
    Open,
    IdleQuota,
    Lane(Lane),
    /// These sort last, and the shortest first.
    Quiet(Duration),
}

struct Run {
    place: Place,
    /// `None` for a run that is in no line, because it is paused or waits for a namesake.
    requirements: Option<Requirements>,
    /// A free lane is omitted from the key of the run's line, so that N different lanes do not make N lines.
    /// If the lane has been taken when the run's turn comes, the run is put into another line.
    lane_was_free: bool,
}

impl Run {
    fn line(&self) -> Option<Requirements> {
        let mut line = self.requirements.clone()?;
        if self.lane_was_free {
            line.permits.lane = None;
        }
        Some(line)
    }

    fn named_lane(&self) -> Option<Name> {
        match &self.requirements.as_ref()?.permits.lane {
            Some(Lane::Named(name)) => Some(name.clone()),
            Some(Lane::Idle) | None => None,
        }
    }
}

struct Line {
    runs: BTreeMap<Place, Key>,
    /// Its key in [`HeldRuns::gates`].
    waits_at: (Gate, Place),
}

#[derive(Default)]
pub(super) struct HeldRuns {
    runs: BTreeMap<Key, Run>,
    next_place: Place,
    lines: BTreeMap<Requirements, Line>,
    gates: BTreeMap<(Gate, Place), Requirements>,
    /// The runs in each named lane, whichever lines they are in.
    by_lane: BTreeMap<(Name, Place), Key>,
    /// The runs in progress in each busy lane. Only [`Lane::Idle`] can have several.
    busy_lanes: BTreeMap<Lane, usize>,
    idle_runs: usize,
    idle_quota: usize,
}

impl HeldRuns {
    pub(super) fn new(idle_quota: usize) -> Self {
        Self { idle_quota, ..Self::default() }
    }

    /// Holds a run. One that is already held keeps its place.
    pub(super) fn put(&mut self, key: Key, requirements: Option<Requirements>) {
        let place = self.remove(key).unwrap_or(self.next_place);
        self.next_place += 1;
        let lane = requirements.as_ref().and_then(|it| it.permits.lane.as_ref());
        let lane_was_free = lane.is_some_and(|lane| !self.busy_lanes.contains_key(lane));
        let run = Run { place, requirements, lane_was_free };
        if let Some(lane) = run.named_lane() {
            self.by_lane.insert((lane, place), key);
        }
        if let Some(requirements) = run.line() {
            let new = || Line { runs: BTreeMap::new(), waits_at: (Gate::Open, Place::MAX) };
            let line = self.lines.entry(requirements.clone()).or_insert_with(new);
            line.runs.insert(place, key);
            if place < line.waits_at.1 {
                self.move_line(&requirements, Gate::Open);
            }
        }
        self.runs.insert(key, run);
    }

    pub(super) fn remove(&mut self, key: Key) -> Option<Place> {
        let run = self.runs.remove(&key)?;
        if let Some(lane) = run.named_lane() {
            self.by_lane.remove(&(lane, run.place));
        }
        if let Some(requirements) = run.line()
            && let Some(line) = self.lines.get_mut(&requirements)
        {
            line.runs.remove(&run.place);
            if run.place == line.waits_at.1 {
                self.move_line(&requirements, Gate::Open);
                self.open_free_gates(&requirements.permits);
            }
        }
        Some(run.place)
    }

    /// Moves a line whose gate is out of date. Once this is false, the first open line can start.
    #[inline]
    pub(super) fn move_one_line(&mut self, traffic: Traffic, now: Time) -> bool {
        if self.gates.is_empty() {
            return false;
        }
        let quiet = self.shortest_quiet().filter(|&quiet| traffic.is_idle(quiet, now));
        if let Some(line) = quiet.and_then(|quiet| self.first_at(Gate::Quiet(quiet))) {
            self.move_line(&line, Gate::Open);
            return true;
        }
        let Some(line) = self.open_line() else { return false };
        let Some(gate) = self.blocker(line, traffic, now) else { return false };
        let line = line.clone();
        self.move_line(&line, gate);
        self.open_free_gates(&line.permits);
        true
    }

    /// The head of the first open line. It stays held until it is removed.
    #[inline]
    pub(super) fn first_open(&self) -> Option<Key> {
        self.lines[self.open_line()?].runs.values().next().copied()
    }

    #[inline]
    pub(super) fn open_line(&self) -> Option<&Requirements> {
        let ((gate, _), line) = self.gates.first_key_value()?;
        (*gate == Gate::Open).then_some(line)
    }

    /// The shortest quiet that a line waits for.
    #[inline]
    pub(super) fn shortest_quiet(&self) -> Option<Duration> {
        if self.gates.is_empty() {
            return None;
        }
        let (_, line) = self.gates.range((Gate::Quiet(Duration::ZERO), 0)..).next()?;
        line.quiet
    }

    /// The requirements of a held run, if nothing but traffic can be holding it.
    pub(super) fn if_free(&self, key: Key) -> Option<&Requirements> {
        let requirements = self.runs.get(&key)?.requirements.as_ref();
        requirements.filter(|it| gates(&it.permits).all(|gate| !self.is_taken(&gate)))
    }

    pub(super) fn can_start(&self, key: Key, traffic: Traffic, now: Time) -> bool {
        self.if_free(key).is_some_and(|requirements| self.is_clear(requirements, traffic, now))
    }

    /// Given a held run that can start, the earliest in its named lane that can, which may be itself.
    pub(super) fn first_in_lane(&self, key: Key, traffic: Traffic, now: Time) -> Key {
        let run = &self.runs[&key];
        let Some(lane) = run.named_lane() else { return key };
        let ahead = self.by_lane.range((lane.clone(), 0)..(lane, run.place)).take(LANE_SEARCH);
        ahead.map(|(_, &key)| key).find(|&key| self.can_start(key, traffic, now)).unwrap_or(key)
    }

    pub(super) fn is_clear(&self, run: &Requirements, traffic: Traffic, now: Time) -> bool {
        self.blocker(run, traffic, now).is_none()
    }

    /// The first of `permits` that is taken.
    pub(super) fn missing_permit(&self, permits: &Permits) -> Option<HeldBy> {
        gates(permits).find(|gate| self.is_taken(gate)).map(|gate| match gate {
            Gate::Lane(Lane::Named(_)) => HeldBy::Lane,
            Gate::Lane(Lane::Idle) => HeldBy::Turn,
            _ => HeldBy::Workers,
        })
    }

    pub(super) fn occupy(&mut self, permits: Permits) {
        self.idle_runs += usize::from(permits.uses_idle_quota);
        if let Some(lane) = permits.lane {
            *self.busy_lanes.entry(lane).or_default() += 1;
        }
    }

    pub(super) fn release(&mut self, permits: &Permits) {
        self.idle_runs -= usize::from(permits.uses_idle_quota);
        if let Some(lane) = &permits.lane
            && let Some(runs) = self.busy_lanes.get_mut(lane)
        {
            *runs -= 1;
            if *runs == 0 {
                self.busy_lanes.remove(lane);
            }
        }
        self.open_free_gates(permits);
    }

    fn blocker(&self, requirements: &Requirements, traffic: Traffic, now: Time) -> Option<Gate> {
        let taken = gates(&requirements.permits).find(|gate| self.is_taken(gate));
        taken.or(requirements.quiet.filter(|&quiet| !traffic.is_idle(quiet, now)).map(Gate::Quiet))
    }

    /// `gate` is that of a lane or of the idle quota.
    fn is_taken(&self, gate: &Gate) -> bool {
        match gate {
            Gate::Lane(lane) => self.busy_lanes.contains_key(lane),
            _ => self.idle_runs >= self.idle_quota,
        }
    }

    /// Restores invariant 2 for whichever of `permits` are free.
    fn open_free_gates(&mut self, permits: &Permits) {
        for gate in gates(permits) {
            if !self.is_taken(&gate)
                && let Some(line) = self.first_at(gate)
            {
                self.move_line(&line, Gate::Open);
            }
        }
    }

    /// Moves a line to `gate`, or forgets it if it is empty.
    fn move_line(&mut self, requirements: &Requirements, gate: Gate) {
        let Some(line) = self.lines.get_mut(requirements) else { return };
        self.gates.remove(&line.waits_at);
        match line.runs.first_key_value() {
            Some((&place, _)) => {
                line.waits_at = (gate, place);
                self.gates.insert(line.waits_at.clone(), requirements.clone());
            }
            None => _ = self.lines.remove(requirements),
        }
    }

    fn first_at(&self, gate: Gate) -> Option<Requirements> {
        let first = self.gates.range((gate.clone(), 0)..=(gate, Place::MAX)).next();
        first.map(|(_, requirements)| requirements.clone())
    }
}

fn gates(permits: &Permits) -> impl Iterator<Item = Gate> + use<> {
    let lane = permits.lane.clone().map(Gate::Lane);
    let uses_idle_quota = permits.uses_idle_quota.then_some(Gate::IdleQuota);
    [lane, uses_idle_quota].into_iter().flatten()
}
