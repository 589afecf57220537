//! Telling readers what happens, without ever waiting for them.

use std::mem;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};

use super::info::{Outcome, StartReason, TaskId};
use crate::util::shrink_if_sparse;

/// How many events a reader can fall behind before it loses some.
const BACKLOG: usize = 1024;

/// Once there are this many readers, those that have gone are looked for without waiting for an event.
const MANY_READERS: usize = 8192;

/// Something that happened to a run. See [`Scheduler::events`](crate::Scheduler::events).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A try started.
    #[non_exhaustive]
    Started {
        /// The task.
        id: TaskId,
        /// Its name.
        name: String,
        /// Why it started now.
        reason: StartReason,
        /// The number of the try within its run, from 1.
        attempt: u32,
    },
    /// A try ended.
    #[non_exhaustive]
    Finished {
        /// The task.
        id: TaskId,
        /// Its name.
        name: String,
        /// How the try ended.
        outcome: Outcome,
        /// How long it took, pauses included.
        duration: Duration,
    },
    /// A try ended by [`defer`](crate::Context::defer). There is no `Finished` for it.
    #[non_exhaustive]
    Deferred {
        /// The task.
        id: TaskId,
        /// Its name.
        name: String,
        /// The delay that it asked for.
        delay: Duration,
    },
    /// A due run will never start, because of `skip_if_late` or `until`.
    #[non_exhaustive]
    Skipped {
        /// The task.
        id: TaskId,
        /// Its name.
        name: String,
    },
    /// The reader fell behind, and this many events are missing at this point. Several can
    /// come in a row. The number can be zero, in a program that has made thousands of receivers.
    Lost(u64),
}

#[derive(Default)]
pub(crate) struct Readers {
    readers: Vec<Reader>,
    lost: u64,
    /// How many readers were left by the last search for those that have gone.
    left: usize,
}

struct Reader {
    sender: Sender<Event>,
    /// The events lost since the last that was sent.
    lost: u64,
    /// How many of those the reader has been told of.
    told: u64,
}

impl Readers {
    pub(crate) fn add(&mut self) -> Receiver<Event> {
        if self.readers.len() >= MANY_READERS.max(2 * self.left) {
            self.readers.retain(Reader::probe);
            self.left = self.readers.len();
        }
        // A bounded channel would allocate its whole backlog now. `publish` keeps the bound instead.
        let (sender, receiver) = crossbeam_channel::unbounded();
        self.readers.push(Reader { sender, lost: 0, told: 0 });
        receiver
    }

    /// Builds the event only for readers with room for it.
    #[inline]
    pub(crate) fn publish(&mut self, event: impl Fn() -> Event) {
        if self.readers.is_empty() {
            return;
        }
        self.readers.retain_mut(|reader| {
            if reader.sender.len() >= BACKLOG {
                self.lost += 1;
                return reader.lose();
            }
            reader.tell();
            (reader.lost, reader.told) = (0, 0);
            reader.sender.try_send(event()).is_ok()
        });
        shrink_if_sparse(&mut self.readers);
    }

    /// Disconnects every reader, so that loops over the events end.
    pub(crate) fn close(&mut self) {
        for mut reader in mem::take(&mut self.readers) {
            reader.tell();
        }
    }

    pub(crate) fn lost(&self) -> u64 {
        self.lost
    }
}

/// The methods return whether the reader is still there, which only sending can find out.
impl Reader {
    fn probe(&self) -> bool {
        self.sender.len() >= BACKLOG || self.sender.try_send(Event::Lost(0)).is_ok()
    }

    /// Counts a lost event, and tells the reader each time that the loss has doubled.
    fn lose(&mut self) -> bool {
        self.lost += 1;
        !self.lost.is_power_of_two() || self.tell()
    }

    fn tell(&mut self) -> bool {
        let untold = self.lost - mem::replace(&mut self.told, self.lost);
        untold == 0 || self.sender.try_send(Event::Lost(untold)).is_ok()
    }
}
