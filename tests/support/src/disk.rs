//! Reading from a disk, and never from the page cache.

use std::fs::File;
use std::io::Write;
use std::num::NonZero;
use std::os::unix::fs::FileExt;

use rustix::fs::{Advice, fadvise};

/// The size of one read.
const CHUNK: u64 = 256 << 10;
/// What has been read is dropped from the cache in pieces of this size.
const PIECE: u64 = 8 * CHUNK;
const SIZE: u64 = 32 * PIECE;

/// A large temporary file that is read round and round.
#[derive(Debug)]
pub struct ColdFile {
    file: File,
    offset: u64,
    buffer: Vec<u8>,
}

impl ColdFile {
    /// Creates it in `folder`, which must be on a disk.
    pub fn create(folder: &str) -> Self {
        let mut file = tempfile::tempfile_in(folder).expect("a temporary file");
        let buffer = vec![1; CHUNK as usize];
        for _ in 0..SIZE / CHUNK {
            file.write_all(&buffer).expect("room on the disk");
        }
        file.sync_all().expect("a sync");
        fadvise(&file, 0, None, Advice::DontNeed).expect("advice");
        Self { file, offset: 0, buffer }
    }

    /// Reads the next 256 KiB.
    pub fn read_chunk(&mut self) {
        self.file.read_exact_at(&mut self.buffer, self.offset).expect("a read");
        let end = self.offset + CHUNK;
        if end.is_multiple_of(PIECE) {
            fadvise(&self.file, end - PIECE, NonZero::new(PIECE), Advice::DontNeed)
                .expect("advice");
        }
        self.offset = end % SIZE;
    }
}
