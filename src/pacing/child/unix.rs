//! A child in a process group of its own.
//!
//! The child is reaped last of all. Until then its id cannot be reused, so no signal can reach a stranger.

use std::fs::File;
use std::io::{self, Read};
use std::mem;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Output};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{ioctl_fionbio, retry_on_intr};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

/// The most that is read from a pipe between two looks at the load.
const LARGEST_READ: u64 = 256 << 10;

/// Unless it has been [finished](Self::finish), dropping it kills the group and reaps the child.
pub(super) struct Running {
    child: Child,
    /// Standard output and standard error.
    pipes: [Pipe; 2],
    is_writing: bool,
    is_reaped: bool,
}

struct Pipe {
    /// `None` at the end of the stream, or if it was not piped.
    file: Option<File>,
    bytes: Vec<u8>,
}

impl Running {
    pub(super) fn start(command: &mut Command) -> io::Result<Self> {
        let mut child = command.process_group(0).spawn()?;
        drop(child.stdin.take());
        let ends = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
        let pipes = ends.map(|end| Pipe { file: end.map(File::from), bytes: Vec::new() });
        let running = Self { child, pipes, is_writing: false, is_reaped: false };
        running.open_pipes().try_for_each(|file| ioctl_fionbio(file, true))?;
        Ok(running)
    }

    /// Reads what the pipes hold. If the last call found output, it first waits up to `limit` for more, so
    /// that a full pipe does not slow the child. Returns whether it found any.
    pub(super) fn collect_output(&mut self, limit: Duration) -> io::Result<bool> {
        if self.is_writing {
            let mut pipes =
                Vec::from_iter(self.open_pipes().map(|it| PollFd::new(it, PollFlags::IN)));
            let limit = Timespec::try_from(limit).map_err(io::Error::other)?;
            retry_on_intr(|| poll(&mut pipes, Some(&limit)))?;
        }
        self.is_writing = false;
        for pipe in &mut self.pipes {
            self.is_writing |= pipe.read()?;
        }
        Ok(self.is_writing)
    }

    /// Whether the child has exited, and its pipes are at their ends.
    pub(super) fn has_ended(&mut self) -> io::Result<bool> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let child = WaitId::Pid(Pid::from_child(&self.child));
        Ok(self.open_pipes().next().is_none() && waitid(child, options)?.is_some())
    }

    /// If `pause` fails, the group is left stopped, to be killed.
    pub(super) fn while_stopped<E>(&self, pause: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
        self.signal(Signal::STOP);
        pause()?;
        self.signal(Signal::CONT);
        Ok(())
    }

    pub(super) fn finish(mut self) -> io::Result<Output> {
        self.is_reaped = true;
        let [stdout, stderr] = self.pipes.each_mut().map(|pipe| mem::take(&mut pipe.bytes));
        Ok(Output { status: self.child.wait()?, stdout, stderr })
    }

    fn open_pipes(&self) -> impl Iterator<Item = &File> {
        self.pipes.iter().filter_map(|pipe| pipe.file.as_ref())
    }

    /// It fails only if all in the group have exited or become another user, and then nothing can be done.
    fn signal(&self, signal: Signal) {
        let _ = kill_process_group(Pid::from_child(&self.child), signal);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.is_reaped {
            self.signal(Signal::KILL);
            // The child may have moved to another group.
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

impl Pipe {
    /// Returns whether there was anything to read.
    fn read(&mut self) -> io::Result<bool> {
        let Some(file) = &self.file else { return Ok(false) };
        let before = self.bytes.len();
        match file.take(LARGEST_READ).read_to_end(&mut self.bytes) {
            Ok(length) if (length as u64) < LARGEST_READ => self.file = None,
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            Ok(_) | Err(_) => {}
        }
        Ok(self.bytes.len() > before)
    }
}
