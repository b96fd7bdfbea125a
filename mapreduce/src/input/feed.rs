//! Feeding a split's records to a mapper.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::InputFormat;
use super::reader::{Batch, PieceReader};
use super::sources::Sources;
use crate::counters::{BYTES_READ, MAP_INPUT_RECORDS};
use crate::datum::decode_whole;
use crate::failure::contain;
use crate::wire::Piece;
use crate::{Datum, Emit, Mapper, Task};

/// Progress counts in these fractions of a stored byte, so that each record of a compressed file shows.
const STEPS_PER_BYTE: u64 = 1 << 16;

struct Origin<'a> {
    path: &'a Path,
    input: usize,
    first_offset: u64,
}

/// One input record: a line, unless the job reads another format.
pub struct Record<'a> {
    bytes: &'a mut [u8],
    offset: u64,
    origin: &'a Origin<'a>,
}

impl<'a> Record<'a> {
    /// The record as it is in the file.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.bytes
    }

    /// The record as text, if it is UTF-8.
    #[inline]
    pub fn text(&self) -> Result<&str> {
        str::from_utf8(self.bytes).context("the record is not UTF-8").map_err(crate::permanent)
    }

    /// What an earlier job wrote as [`Binary`](crate::Binary).
    #[inline]
    pub fn decode<T: Datum<'a>>(self) -> Result<T> {
        decode_whole(self.bytes).map_err(crate::permanent)
    }

    /// Where the record starts in its file, after any decompression: 0 for the first. For generated rows,
    /// the row's number.
    #[inline]
    pub fn offset(&self) -> u64 {
        if self.offset == self.origin.first_offset { 0 } else { self.offset }
    }

    /// The file that the record is in: its absolute path, or its URL.
    pub fn path(&self) -> &Path {
        self.origin.path
    }

    /// Which of the job's inputs, counted from 0, named that file.
    #[inline]
    pub fn input(&self) -> usize {
        self.origin.input
    }
}

/// What one map task reads.
#[derive(Clone, Copy)]
pub(crate) struct MapInput<'a> {
    pub task: &'a Task,
    pub format: &'a dyn InputFormat,
    pub pieces: &'a [Piece],
}

impl MapInput<'_> {
    pub fn feed<M: Mapper>(self, new_mapper: fn(&Task) -> Result<M>, out: &mut impl Emit<M>) -> Result<()> {
        self.begin();
        let mut mapper = contain(|| new_mapper(self.task))?;
        for rows in self.pieces.iter().filter(|piece| piece.path.is_empty()) {
            self.task.count(MAP_INPUT_RECORDS, self.feed_rows(&mut mapper, rows, out)?);
        }
        self.read_files(|batch, origin, stored| self.feed_batch(&mut mapper, batch, origin, stored, out))?;
        contain(|| mapper.finish(out)).context("after the last record")
    }

    /// For a job that takes many records at a time.
    pub fn read_batches(self, mut take: impl FnMut(Batch) -> Result<()>) -> Result<()> {
        self.begin();
        self.read_files(|batch, _, stored| {
            take(batch)?;
            self.task.job.progress.reach(stored.end.wrapping_mul(STEPS_PER_BYTE));
            Ok(())
        })
    }

    fn begin(self) {
        let size = self.pieces.iter().fold(0u64, |size, piece| size.saturating_add(piece.length));
        self.task.job.progress.begin(size, size.saturating_mul(STEPS_PER_BYTE));
    }

    /// `take` also gets the part of the split, as it is stored, that each batch stands for.
    fn read_files(self, mut take: impl FnMut(Batch, &Origin, Range<u64>) -> Result<()>) -> Result<()> {
        let task = self.task;
        let mut reader = PieceReader::new(self.format, &task.job);
        let (mut records, mut bytes) = (0, 0);
        let mut sources = Sources::new(&task.job.storage, self.format.splitting(), self.pieces);
        for piece in self.pieces.iter().filter(|piece| !piece.path.is_empty()) {
            let path = Path::new(OsStr::from_bytes(&piece.path));
            let mut reached = bytes;
            let Some(opened) = sources.next().transpose()? else { break };
            reader.read(path, piece, opened, |batch| {
                let from = std::mem::replace(&mut reached, bytes + batch.stored_bytes.min(piece.length));
                records += batch.records.len() as u64;
                let origin = Origin { path, input: piece.input as usize, first_offset: batch.first_offset };
                take(batch, &origin, from..reached)
            })?;
            bytes += piece.length;
        }
        task.count(MAP_INPUT_RECORDS, records);
        task.count(BYTES_READ, bytes);
        Ok(())
    }

    fn feed_rows<M: Mapper>(self, mapper: &mut M, piece: &Piece, out: &mut impl Emit<M>) -> Result<u64> {
        let origin = &Origin { path: Path::new(""), input: 0, first_offset: 0 };
        let end = piece.start.saturating_add(piece.length);
        let mut row = piece.start;
        contain(|| {
            while row < end {
                mapper.map(Record { bytes: &mut [], offset: row, origin }, out)?;
                row += 1;
                self.task.job.progress.reach((row - piece.start).saturating_mul(STEPS_PER_BYTE));
            }
            Ok(piece.length)
        })
        .with_context(|| format!("mapping row {row}"))
    }

    fn feed_batch<M: Mapper>(
        self,
        mapper: &mut M,
        batch: Batch,
        origin: &Origin,
        stored: Range<u64>,
        out: &mut impl Emit<M>,
    ) -> Result<()> {
        let progress = &*self.task.job.progress;
        let step = ((stored.end - stored.start) * STEPS_PER_BYTE / batch.records.len().max(1) as u64).max(1);
        let (mut offset, mut done) = (batch.offset, stored.start.wrapping_mul(STEPS_PER_BYTE));
        contain(|| {
            for record in batch.records {
                offset = batch.offset + record.start as u64;
                mapper.map(Record { bytes: &mut batch.data[record.clone()], offset, origin }, out)?;
                done = done.wrapping_add(step);
                progress.reach(done);
            }
            Ok(())
        })
        .with_context(|| format!("mapping {} at offset {offset}", origin.path.display()))
    }
}
