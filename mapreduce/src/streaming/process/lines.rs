//! Reading a script's stdout or stderr as lines, without waiting for it.

use std::io::{ErrorKind, PipeReader, Read};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result, ensure};

use crate::input::too_large;
use crate::{InputFormat, Lines, Settings};

/// Enough for a short task, which then touches little fresh memory.
const FIRST_READ: usize = 8 << 10;
/// Small enough to stay in the processor's cache.
const LARGEST_READ: usize = 256 << 10;

pub(super) struct LinePipe {
    /// `None` after its end.
    pipe: Option<PipeReader>,
    format: Lines,
    buffer: Vec<u8>,
    /// The length of the unfinished line at the buffer's start.
    held: usize,
    read_bytes: usize,
    lines: Vec<Range<usize>>,
}

impl LinePipe {
    /// `pipe` must not block.
    pub fn new(pipe: PipeReader) -> Self {
        let (format, buffer, lines) = (Lines::new(&Settings::default()), Vec::new(), Vec::new());
        Self { pipe: Some(pipe), format, buffer, held: 0, read_bytes: FIRST_READ, lines }
    }

    /// `None` once every writer has closed it.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().map(AsFd::as_fd)
    }

    /// Reads once, and gives `take` the lines that are whole. Returns how many bytes it read.
    pub fn read(&mut self, take: impl FnOnce(&[u8], &[Range<usize>]) -> Result<()>) -> Result<usize> {
        let Some(pipe) = &mut self.pipe else { return Ok(0) };
        let room = self.held..self.held + self.read_bytes;
        self.buffer.resize(self.buffer.len().max(room.end), 0);
        let count = match pipe.read(&mut self.buffer[room.clone()]) {
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                return Ok(0);
            }
            count => count.context("cannot read from a script")?,
        };
        self.held += count;
        if count == 0 {
            self.pipe = None;
        }
        // Looking only at what is new keeps the scanning of one long line linear.
        if count == 0 || memchr::memchr2(b'\n', b'\r', &self.buffer[room.start..self.held]).is_some() {
            self.cut(count == 0, take)?;
        }
        if count == room.len() {
            self.read_bytes = LARGEST_READ.min(self.read_bytes * 4);
        }
        Ok(count)
    }

    /// Gives `take` the lines that are held, and with `at_end` an unfinished one too.
    pub fn cut(
        &mut self,
        at_end: bool,
        take: impl FnOnce(&[u8], &[Range<usize>]) -> Result<()>,
    ) -> Result<()> {
        self.lines.clear();
        let used = self.format.cut(&self.buffer[..self.held], at_end, &mut self.lines)?;
        take(&self.buffer[..self.held], &self.lines)?;
        self.buffer.copy_within(used..self.held, 0);
        self.held -= used;
        if self.buffer.len() > self.held + 8 * LARGEST_READ {
            self.buffer.truncate(self.held);
            self.buffer.shrink_to_fit();
        }
        Ok(())
    }

    pub fn unfinished_bytes(&self) -> usize {
        self.held
    }

    pub fn check_length(&self, limit: usize) -> Result<()> {
        ensure!(self.held <= limit, too_large("a line that a script printed", limit));
        Ok(())
    }
}
