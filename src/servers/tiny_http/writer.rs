//! Following a response that the handler writes by hand.

use std::io::{self, Write};
use std::mem;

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
    head: Head,
}

/// What the headers so far say.
#[derive(Clone, Copy)]
enum Head {
    Ordinary,
    /// A `100 Continue` or its like, which the real headers follow.
    Interim,
    StaysOpen,
}

impl<W> GuardedWriter<W> {
    pub(super) fn new(writer: W, guard: Option<RequestGuard>) -> Self {
        Self { writer, guard, line: Some(Vec::new()), head: Head::Ordinary }
    }

    fn follow(&mut self, written: &[u8]) {
        for &byte in written {
            let Some(line) = &mut self.line else { return };
            if byte != b'\n' {
                if line.len() < LONGEST_LINE {
                    line.push(byte);
                }
            } else if line.trim_ascii().is_empty() {
                line.clear();
                match mem::replace(&mut self.head, Head::Ordinary) {
                    Head::Interim => {}
                    Head::Ordinary => self.line = None,
                    Head::StaysOpen => (self.line, self.guard) = (None, None),
                }
            } else {
                self.head = self.head.after(&String::from_utf8_lossy(line));
                line.clear();
            }
        }
    }
}

impl Head {
    fn after(self, line: &str) -> Self {
        if line.starts_with("HTTP/") {
            return match line.split_whitespace().nth(1) {
                Some("101") => Self::StaysOpen,
                Some(status) if status.starts_with('1') => Self::Interim,
                _ => Self::Ordinary,
            };
        }
        match (self, line.split_once(':')) {
            (Self::Ordinary, Some((field, value))) if is_event_stream(field, value) => {
                Self::StaysOpen
            }
            _ => self,
        }
    }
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
