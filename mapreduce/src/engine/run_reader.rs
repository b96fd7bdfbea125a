//! Reading one run, a block at a time. No byte is used before its block has passed its checksum.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Context, Error, Result, ensure};

use super::memory::prefetch;
use super::run::{BLOCK_BYTES, BLOCK_HEADER, COLUMN_BYTES, Relation};
use super::run_writer::block_header;
use super::{Run, Store};
use crate::failure::UnreadableMaps;

pub(super) struct RunReader {
    /// What is left of the run, after `next_header`.
    rest: Run,
    next_header: Option<[u8; BLOCK_HEADER]>,
    /// The block, and at least [`BLOCK_HEADER`] more bytes, so that a word can be loaded anywhere in it.
    block: Vec<u8>,
    block_end: usize,
    compressed: Vec<u8>,
    key: Range<usize>,
    /// The next record starts where this ends.
    value: Range<usize>,
}

impl RunReader {
    pub fn open(rest: Run) -> Result<Self> {
        let (block, compressed) = (Vec::new(), Vec::new());
        let mut reader =
            Self { rest, next_header: None, block, block_end: 0, compressed, key: 0..0, value: 0..0 };
        if reader.rest.extent.length > 0 {
            let mut header = [0; BLOCK_HEADER];
            reader.rest.take(&mut header).map_err(|error| reader.blame(error))?;
            reader.next_header = Some(header);
        }
        Ok(reader)
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        &self.block[self.key.clone()]
    }

    #[inline]
    pub fn value(&self) -> &[u8] {
        &self.block[self.value.clone()]
    }

    #[inline]
    pub fn value_mut(&mut self) -> &mut [u8] {
        &mut self.block[self.value.clone()]
    }

    /// The key's column that starts at `offset`, as a big-endian number, padded with zeros.
    #[inline]
    pub fn column(&self, offset: usize) -> u64 {
        let start = (self.key.start + offset).min(self.key.end);
        let word = self.block[start..].first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes));
        let kept = (self.key.end - start).min(COLUMN_BYTES);
        (word & !(u64::MAX >> (8 * kept))) >> (64 - 8 * COLUMN_BYTES)
    }

    /// Moves to the next record, if there is one.
    #[inline]
    pub fn advance(&mut self) -> Result<Option<Relation>> {
        if self.value.end == self.block_end && !self.next_block()? {
            return Ok(None);
        }
        let at = self.value.end;
        let (numbers, start) = match self.block[at..] {
            [a, b, c, ..] if (a | b | c) < 0x80 => ([a, b, c].map(usize::from), at + 3),
            _ => self.long_numbers(at)?,
        };
        let [relation, key_length, value_length] = numbers;
        let mut value_start = start;
        if Relation(relation) != Relation::SAME || at == 0 {
            value_start += key_length;
            self.key = start..value_start;
        }
        self.value = value_start..value_start + value_length;
        ensure!(self.value.end <= self.block_end, "a record of map output overruns its block");
        // Among many runs, a block has left the processor's cache long before its later records' turn.
        let next = self.block.as_ptr().wrapping_add(self.value.end);
        [64, 128].into_iter().for_each(|ahead| prefetch(next.wrapping_add(ahead)));
        Ok(Some(Relation(relation)))
    }

    fn long_numbers(&self, at: usize) -> Result<([usize; 3], usize)> {
        let mut rest = &self.block[at..];
        let mut next = || prost::encoding::decode_varint(&mut rest).map(|number| number as u32 as usize);
        let numbers = [next()?.min(Relation::FARTHEST.0), next()?, next()?];
        Ok((numbers, self.block.len() - rest.len()))
    }

    #[cold]
    fn next_block(&mut self) -> Result<bool> {
        let Some(header) = self.next_header.take() else {
            self.block = Vec::new();
            return Ok(false);
        };
        self.load(header).map_err(|error| self.blame(error))?;
        Ok(true)
    }

    fn load(&mut self, header: [u8; BLOCK_HEADER]) -> Result<()> {
        let [stored, raw] = [0, 1].map(|index| u32::from_le_bytes(header.as_chunks().0[index]) as usize);
        let plausible = 0 < stored && stored <= raw && raw as u64 <= self.rest.extent.largest_block;
        ensure!(plausible, "a block's header is damaged");
        if self.block.len() < raw + BLOCK_HEADER || self.block.len() > raw + 4 * BLOCK_BYTES {
            // The old block goes first, as both may be huge. The slack spares the next block a new buffer.
            self.block = Vec::new();
            self.block = vec![0; raw + raw.min(BLOCK_BYTES) / 16 + BLOCK_HEADER];
        }
        // The next block's header comes with the same read.
        let following = if self.rest.extent.length > stored as u64 { BLOCK_HEADER } else { 0 };
        if stored < raw {
            self.compressed.resize(stored + following, 0);
        }
        let bytes =
            &mut (if stored < raw { &mut self.compressed } else { &mut self.block })[..stored + following];
        self.rest.take(bytes)?;
        ensure!(block_header(raw, &[&bytes[..stored]]) == header, "a block fails its checksum");
        self.next_header = bytes[stored..].try_into().ok();
        if stored < raw {
            let length = lz4_flex::block::decompress_into(&self.compressed[..stored], &mut self.block[..raw]);
            ensure!(length.is_ok_and(|length| length == raw), "a block does not decompress");
        }
        (self.value, self.block_end) = (0..0, raw);
        Ok(())
    }

    fn blame(&self, error: Error) -> Error {
        match &self.rest.origin {
            Some(attempt) => error.context(UnreadableMaps(vec![attempt.clone()])),
            None => error.context("cannot read a spill back"),
        }
    }
}

impl Run {
    /// Fills `bytes` from the front of the run, and leaves the rest.
    fn take(&mut self, bytes: &mut [u8]) -> Result<()> {
        let (offset, count) = (self.extent.offset, bytes.len());
        self.extent.length = self.extent.length.checked_sub(count as u64).context("a block is cut short")?;
        self.extent.offset = offset.saturating_add(count as u64);
        match &self.store {
            Store::Path(path) => {
                let file = File::open(path).map_err(ryarn_storage::failed_to("open", path))?;
                file.read_exact_at(bytes, offset)?;
                self.store = Store::File(Arc::new(file));
            }
            Store::File(file) => file.read_exact_at(bytes, offset)?,
            Store::Memory(memory) => {
                let stored = memory.get(offset as usize..).and_then(|rest| rest.get(..count));
                bytes.copy_from_slice(stored.context("a block is cut short")?);
            }
        }
        Ok(())
    }
}
