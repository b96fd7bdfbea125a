//! Reading one piece of a file in batches of records.
//!
//! As in Hadoop, a piece from `start` to `end` owns the records whose first byte `p` has
//! `start < p <= end`, and the file's first piece owns the first record.

use std::cell::Cell;
use std::io::{self, BufReader, Cursor, Read};
use std::ops::Range;
use std::path::Path;

use anyhow::{Error, Result, anyhow, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use ryarn_storage::{Reader, is_store_failure};

use super::packing::{Packing, read_head};
use super::sources::{OVERRUN, Opened, check_unchanged, lost};
use super::{InputFormat, Splitting};
use crate::permanent;
use crate::settings::{MAP_MEMORY, REDUCE_MEMORY};
use crate::task::JobContext;
use crate::wire::Piece;

/// Small enough to stay in the processor's cache between the read and the mapper.
const BATCH_BYTES: usize = 128 << 10;
const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";

/// Whole records, and where they lie.
pub(crate) struct Batch<'a> {
    pub data: &'a mut [u8],
    pub records: &'a [Range<usize>],
    /// The offset of `data` in the file, after any decompression.
    pub offset: u64,
    /// The offset of the file's first record, which a byte order mark moves.
    pub first_offset: u64,
    /// How much of the file, as stored, has been read for this piece.
    pub stored_bytes: u64,
}

/// Reads pieces one after another, with one set of buffers.
pub(super) struct PieceReader<'a> {
    format: &'a dyn InputFormat,
    record_limit: usize,
    evicts_input: bool,
    buffer: Vec<u8>,
    records: Vec<Range<usize>>,
}

struct Counted<'a> {
    file: &'a mut Reader,
    bytes: &'a Cell<u64>,
}

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer).inspect(|&count| self.bytes.set(self.bytes.get() + count as u64))
    }
}

impl<'a> PieceReader<'a> {
    pub fn new(format: &'a dyn InputFormat, job: &JobContext) -> Self {
        Self {
            format,
            record_limit: job.tuning.record_limit,
            evicts_input: job.evicts_input,
            buffer: Vec::new(),
            records: Vec::new(),
        }
    }

    /// Calls `take` with each batch.
    pub fn read(
        &mut self,
        path: &Path,
        piece: &Piece,
        opened: Opened,
        take: impl FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        let Opened { mut file, offset, skip_first } = opened;
        let end = piece.start.saturating_add(piece.length);
        let last_start = if end >= piece.file_length { u64::MAX } else { end };
        let stored = Cell::new(0);
        let counted = Counted { file: &mut file, bytes: &stored };
        let stream = match piece.start {
            0 => unpack(path, counted, self.format.is_text()).map_err(|error| damaged(path, 0, error))?,
            _ => Box::new(counted),
        };
        self.cut_stream(path, stream, offset..last_start, skip_first, &stored, take)?;
        if self.evicts_input {
            file.evict(piece.start..end);
        }
        check_unchanged(&file, path)
    }

    /// `owned` runs from the stream's offset to the last offset, included, at which a record is ours.
    fn cut_stream(
        &mut self,
        path: &Path,
        mut stream: impl Read,
        owned: Range<u64>,
        mut skip_first: bool,
        stored: &Cell<u64>,
        mut take: impl FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        let (mut offset, mut held, mut at_end, mut first_offset) = (owned.start, 0, false, 0);
        while !at_end && offset <= owned.end {
            let needed = usize::try_from(owned.end - offset).unwrap_or(usize::MAX).saturating_add(OVERRUN);
            // Doubling keeps the scanning of one long record linear.
            let wanted = needed.min(BATCH_BYTES).max(held * 2).min(self.record_limit + BATCH_BYTES);
            while held < wanted && !at_end {
                let step = wanted.min(held + BATCH_BYTES);
                if self.buffer.len() < step {
                    self.buffer.resize(step, 0);
                }
                let count = stream.read(&mut self.buffer[held..step]);
                let count = count.map_err(|error| damaged(path, offset + held as u64, error.into()))?;
                (held, at_end) = (held + count, count == 0);
            }

            let data = &mut self.buffer[..held];
            self.records.clear();
            let used = self.format.cut(data, at_end, &mut self.records);
            let mut used = used.map_err(|error| damaged(path, offset, error))?.min(held);
            if at_end && used < held {
                let cause = anyhow!("the file ends {} bytes into a record", held - used);
                return Err(damaged(path, offset + used as u64, cause));
            }
            // An earlier piece's record is neither held here nor held to the limit. It may cover this piece.
            if skip_first
                && self.records.is_empty()
                && let Splitting::AfterDelimiter(length) = self.format.splitting()
            {
                if offset + held as u64 > owned.end {
                    break;
                }
                used = used.max(held.saturating_sub(length as usize));
            }
            if held - used > self.record_limit {
                let cause = too_large("a record", self.record_limit);
                return Err(cause.context(format!("{} at offset {}", path.display(), offset + used as u64)));
            }
            let ours = self.records.partition_point(|record| offset + record.start as u64 <= owned.end);
            let mut records = &mut self.records[..ours];
            if let Some(first) = records.first_mut() {
                let marked =
                    offset == 0 && self.format.is_text() && data[first.clone()].starts_with(UTF8_MARK);
                if marked {
                    first.start += UTF8_MARK.len();
                    first_offset = first.start as u64;
                }
                if std::mem::take(&mut skip_first) || marked && used == UTF8_MARK.len() {
                    records = &mut records[1..];
                }
            }
            take(Batch { data, records, offset, first_offset, stored_bytes: stored.get() })?;
            self.buffer.copy_within(used..held, 0);
            (offset, held) = (offset + used as u64, held - used);
            if used > 0 && held < BATCH_BYTES && self.buffer.len() > 8 * BATCH_BYTES {
                self.buffer.truncate(BATCH_BYTES);
                self.buffer.shrink_to_fit();
            }
        }
        Ok(())
    }
}

/// Takes off the compression and the UTF-16 of a file that is read from its start.
fn unpack<'a>(path: &Path, file: Counted<'a>, is_text: bool) -> Result<Box<dyn Read + 'a>> {
    let peek = |mut stream: Box<dyn Read + 'a>, path| -> Result<(Packing, Box<dyn Read + 'a>)> {
        let head = read_head(&mut stream)?;
        Ok((Packing::of(path, &head, is_text)?, Box::new(Cursor::new(head).chain(stream))))
    };
    let (mut packing, mut stream) = peek(Box::new(file), Some(path))?;
    if let Packing::Compressed(codec) = packing {
        (packing, stream) = peek(codec.decoder(BufReader::with_capacity(BATCH_BYTES / 2, stream))?, None)?;
    }
    match packing {
        Packing::None => Ok(stream),
        Packing::Utf16(encoding) => {
            Ok(Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(stream)))
        }
        Packing::Compressed(_) => bail!("it is compressed twice; take one layer off"),
    }
}

/// A store may work the next time; a fault in the data will not go away.
pub(crate) fn damaged(path: &Path, offset: u64, error: Error) -> Error {
    let place = format!("cannot read {} at offset {offset}", path.display());
    match error.downcast_ref::<io::Error>() {
        Some(cause) if is_store_failure(cause) => lost(path, cause).unwrap_or_else(|| error.context(place)),
        Some(_) => permanent(anyhow!("{place}: {error}; the file is truncated, damaged or misnamed")),
        None => permanent(error.context(place)),
    }
}

pub(crate) fn too_large(what: &str, limit: usize) -> Error {
    permanent(anyhow!(
        "{what} is longer than {} MiB, a fifth of a task's memory; raise {MAP_MEMORY} and {REDUCE_MEMORY}",
        limit >> 20
    ))
}
