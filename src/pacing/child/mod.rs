//! Running a child process that is stopped while a checkpoint would pause.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(not(unix), path = "other.rs")]
mod system;

use std::io;
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use system::Running;

use super::Pacer;
use crate::clock;
use crate::util::event_count::{Deadline, EventCount};

/// How often the load and the child are looked at. Nothing announces the start of a request.
const POLL: Duration = Duration::from_millis(2);

/// Any early return drops the [`Running`] child, which kills it.
pub(super) fn run(pacer: &Pacer, command: &mut Command) -> io::Result<Output> {
    pacer.checkpoint()?;
    let mut child = Running::start(command).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot start {:?}: {error}", command.get_program()))
    })?;
    let never_notified = EventCount::default().listen();
    loop {
        if !child.collect_output(POLL)? {
            clock::sleep_real(&never_notified, Deadline::after(Instant::now(), POLL));
        }
        if child.has_ended()? {
            return child.finish();
        }
        pacer.check()?;
        if pacer.would_pause() {
            child.while_stopped(|| pacer.checkpoint())?;
        }
    }
}
