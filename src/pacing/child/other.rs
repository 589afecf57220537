//! A child on a system with no process groups, where it can be killed but not stopped.

use std::io::{self, Read};
use std::process::{Child, Command, Output};
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

type Reader = JoinHandle<io::Result<Vec<u8>>>;

/// Dropping it kills and reaps the child. Each reader then ends by itself, when its pipe does.
pub(super) struct Running {
    child: Child,
    stdout: Option<Reader>,
    stderr: Option<Reader>,
}

impl Running {
    pub(super) fn start(command: &mut Command) -> io::Result<Self> {
        let mut running = Self { child: command.spawn()?, stdout: None, stderr: None };
        drop(running.child.stdin.take());
        running.stdout = running.child.stdout.take().map(start_reader).transpose()?;
        running.stderr = running.child.stderr.take().map(start_reader).transpose()?;
        Ok(running)
    }

    /// The readers do that, so the caller can always sleep.
    pub(super) fn collect_output(&mut self, _limit: Duration) -> io::Result<bool> {
        Ok(false)
    }

    pub(super) fn has_ended(&mut self) -> io::Result<bool> {
        let is_read = self.stdout.iter().chain(&self.stderr).all(JoinHandle::is_finished);
        Ok(is_read && self.child.try_wait()?.is_some())
    }

    /// A pause would hold nothing back.
    pub(super) fn while_stopped<E>(&self, _pause: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
        Ok(())
    }

    pub(super) fn finish(mut self) -> io::Result<Output> {
        let [stdout, stderr] =
            [self.stdout.take(), self.stderr.take()].map(|reader| match reader {
                Some(reader) => reader.join().expect("reading a pipe does not panic"),
                None => Ok(Vec::new()),
            });
        Ok(Output { status: self.child.wait()?, stdout: stdout?, stderr: stderr? })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn start_reader(mut pipe: impl Read + Send + 'static) -> io::Result<Reader> {
    Builder::new().name("offpeak-pipe".into()).spawn(move || {
        let mut bytes = Vec::new();
        pipe.read_to_end(&mut bytes).map(|_| bytes)
    })
}
