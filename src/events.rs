//! Telling readers what happens, without ever waiting for them.

use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, TrySendError};

use crate::info::{Outcome, StartReason, TaskId};

/// How many events a reader can fall behind before it loses some.
const BACKLOG: usize = 1024;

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
    /// A due run will never start, because of `skip_if_late` or `until`.
    #[non_exhaustive]
    Skipped {
        /// The task.
        id: TaskId,
        /// Its name.
        name: String,
    },
    /// The reader fell behind, and this many events are missing at this point.
    Lost(u64),
}

#[derive(Default)]
pub(crate) struct Readers {
    readers: Vec<Reader>,
    lost: u64,
}

struct Reader {
    sender: Sender<Event>,
    /// Not yet reported.
    lost: u64,
}

impl Readers {
    pub(crate) fn add(&mut self) -> Receiver<Event> {
        // Room for the note of a loss before the last event, and for one after it.
        let (sender, receiver) = crossbeam_channel::bounded(BACKLOG + 2);
        self.readers.push(Reader { sender, lost: 0 });
        receiver
    }

    /// Builds the event only for readers with room for it.
    #[inline]
    pub(crate) fn publish(&mut self, event: impl Fn() -> Event) {
        self.readers.retain_mut(|reader| {
            if reader.sender.len() >= BACKLOG {
                reader.lost += 1;
                self.lost += 1;
                return true;
            }
            reader.report_loss();
            !matches!(reader.sender.try_send(event()), Err(TrySendError::Disconnected(_)))
        });
    }

    /// Disconnects every reader, so that loops over the events end.
    pub(crate) fn close(&mut self) {
        self.readers.drain(..).for_each(|mut reader| reader.report_loss());
    }

    pub(crate) fn lost(&self) -> u64 {
        self.lost
    }
}

impl Reader {
    fn report_loss(&mut self) {
        if self.lost > 0 && self.sender.try_send(Event::Lost(self.lost)).is_ok() {
            self.lost = 0;
        }
    }
}
