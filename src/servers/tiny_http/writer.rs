//! Following a response that the handler writes by hand.

use std::io::{self, Write};

use crate::RequestGuard;
use crate::servers::body::is_event_stream;

/// A header line is judged by this much of it.
const LONGEST_LINE: usize = 256;

/// Holds the guard until it is dropped, or the headers show that the response stays open.
pub(super) struct GuardedWriter<W> {
    writer: W,
    guard: Option<RequestGuard>,
    /// The header line so far, or `None` once the headers are over.
    line: Option<Vec<u8>>,
    stays_open: bool,
}

impl<W> GuardedWriter<W> {
    pub(super) fn new(writer: W, guard: Option<RequestGuard>) -> Self {
        Self { writer, guard, line: Some(Vec::new()), stays_open: false }
    }

    fn follow(&mut self, written: &[u8]) {
        for &byte in written {
            let Some(line) = &mut self.line else { return };
            if byte != b'\n' {
                if line.len() < LONGEST_LINE {
                    line.push(byte);
                }
            } else if line.trim_ascii().is_empty() {
                self.line = None;
                if self.stays_open {
                    self.guard = None;
                }
            } else {
                self.stays_open |= opens_stream(&String::from_utf8_lossy(line));
                line.clear();
            }
        }
    }
}

fn opens_stream(line: &str) -> bool {
    if line.starts_with("HTTP/") {
        return line.split_whitespace().nth(1) == Some("101");
    }
    line.split_once(':').is_some_and(|(field, value)| is_event_stream(field, value))
}

impl<W: Write> Write for GuardedWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.writer.write(bytes)?;
        self.follow(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}
