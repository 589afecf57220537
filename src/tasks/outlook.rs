//! When there can next be work, in terms that need no clock.

use std::time::Duration;

use super::{Choice, TaskStore};
use crate::util::time::{Time, Wall};

/// A worker must poll at whichever of these comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Outlook {
    pub(crate) mono: Time,
    pub(crate) wall: Wall,
    /// Once the server has been idle for this long.
    pub(crate) quiet: Duration,
}

impl Outlook {
    pub(crate) const NEVER: Self =
        Self { mono: Time::NEVER, wall: Wall::NEVER, quiet: Duration::MAX };

    /// Whether a worker that sleeps towards `other` could wake too late for this.
    #[inline]
    pub(crate) fn is_sooner_than(self, other: Self) -> bool {
        self.mono < other.mono || self.wall < other.wall || self.quiet < other.quiet
    }

    /// Adds a held run that waits for this much quiet, or for nothing.
    fn add_run(&mut self, quiet: Option<Duration>) {
        match quiet {
            Some(quiet) => self.quiet = self.quiet.min(quiet),
            None => self.mono = Time::ZERO,
        }
    }
}

impl TaskStore {
    /// When [`poll`](Self::poll) with this choice can next have something to do. It may be early.
    #[inline(always)]
    pub(crate) fn outlook(&self, choice: &Choice) -> Outlook {
        let recheck = self.rechecks.earliest();
        let mut outlook = Outlook {
            mono: recheck.mono.min(Time::from_nanos(self.mono.earliest())).min(self.next_timeout()),
            wall: recheck.wall.min(Wall::from_nanos(self.wall.earliest())),
            quiet: Duration::MAX,
        };
        if self.correcting.is_some() {
            outlook.mono = Time::ZERO;
        }
        match choice {
            Choice::Any if self.held.open_line().is_some() => outlook.add_run(None),
            Choice::Any => outlook.quiet = self.held.shortest_quiet().unwrap_or(Duration::MAX),
            Choice::NoRun => outlook = Outlook { mono: self.next_timeout(), ..Outlook::NEVER },
            Choice::Awaited(tasks) | Choice::Exactly(tasks) => {
                for requirements in self.keys_of(tasks).filter_map(|key| self.held.if_free(key)) {
                    outlook.add_run(requirements.quiet);
                }
            }
        }
        outlook
    }
}
