//! A reader or writer that gives way.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::time::Instant;

use super::Pacer;
use super::batch_size::BatchSize;

/// Calls are sized in blocks of this many bytes.
const BLOCK: usize = 512;
const FIRST_CALL: usize = 4 << 10;
const LARGEST_CALL: usize = 64 << 10;

/// A reader or writer with a checkpoint before each call. Made by [`Pacer::paced`].
///
/// Each call moves at most 64 KiB, and less if that keeps the time from one call to the next near 0.1 ms.
/// That time includes what the caller does with the bytes, such as compressing them.
///
/// Once the work is cancelled, reads and writes fail with an error of the kind [`io::ErrorKind::Other`] that
/// holds [`Cancelled`](crate::Cancelled). `flush` and `seek` go straight through.
#[derive(Debug)]
pub struct Paced<T> {
    inner: T,
    pacer: Pacer,
    blocks: BatchSize,
    /// When the last call began, and the bytes that it moved.
    last_call: Option<(Instant, usize)>,
}

impl<T> Paced<T> {
    pub(super) fn new(inner: T, pacer: Pacer) -> Self {
        Self { inner, pacer, blocks: BatchSize::starting_at(FIRST_CALL / BLOCK), last_call: None }
    }

    /// The reader or writer inside.
    pub fn get_ref(&self) -> &T {
        &self.inner
    }

    /// The reader or writer inside. What is done with it directly is not paced.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.inner
    }

    /// Gives the reader or writer back. Nothing is buffered, so nothing is lost.
    pub fn into_inner(self) -> T {
        self.inner
    }

    /// Checkpoints, and has `call` move some of `available` bytes.
    fn step(
        &mut self,
        available: usize,
        call: impl FnOnce(&mut T, usize) -> io::Result<usize>,
    ) -> io::Result<usize> {
        if let Some((start, bytes)) = self.last_call.take() {
            self.blocks.record(bytes.div_ceil(BLOCK), start.elapsed());
        }
        self.pacer.checkpoint()?;
        let start = Instant::now();
        let bytes =
            call(&mut self.inner, available.min(self.blocks.next() * BLOCK).min(LARGEST_CALL))?;
        self.last_call = Some((start, bytes));
        Ok(bytes)
    }
}

impl<T: Read> Read for Paced<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.step(buffer.len(), |reader, length| reader.read(&mut buffer[..length]))
    }
}

impl<T: Write> Write for Paced<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.step(bytes.len(), |writer, length| writer.write(&bytes[..length]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl<T: Seek> Seek for Paced<T> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.inner.seek(position)
    }
}
