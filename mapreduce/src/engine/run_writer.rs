//! Writing runs, one after another, to a file.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use anyhow::{Context, Result};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::run::{BLOCK_BYTES, BLOCK_HEADER, Relation, RunSink};
use super::{Extent, Run, Store};
use crate::task::JobContext;

const WRITE_BYTES: usize = 256 << 10;

pub(crate) struct RunWriter {
    job: Arc<JobContext>,
    file: Arc<File>,
    /// Sealed blocks, then the open one, which starts at `block_start` with room for its header.
    buffer: Vec<u8>,
    block_start: usize,
    /// The file offset of the buffer's first byte.
    written: u64,
    run: Extent,
    /// By partition, up to the last that had records.
    partitions: Vec<Extent>,
    /// Room for a compressed block, if blocks are compressed.
    compressed: Option<Vec<u8>>,
    /// Of the runs that have ended.
    pub records: u64,
    /// A hash of the blocks' checksums, and of their partitions.
    pub fingerprint: u64,
}

impl RunWriter {
    pub fn new(file: File, job: &Arc<JobContext>) -> Self {
        let mut buffer = Vec::with_capacity(WRITE_BYTES + 3 * BLOCK_BYTES);
        buffer.resize(BLOCK_HEADER, 0);
        let compressed = job.tuning.compress_shuffle.then(Vec::new);
        Self {
            job: job.clone(),
            file: Arc::new(file),
            buffer,
            block_start: 0,
            written: 0,
            run: Extent::default(),
            partitions: Vec::new(),
            compressed,
            records: 0,
            fingerprint: 0,
        }
    }

    /// Writes to a file without a name, which is gone when its last run is dropped.
    pub fn temporary(job: &Arc<JobContext>) -> Result<Self> {
        let folder = &job.scratch;
        let file =
            tempfile::tempfile_in(folder).with_context(|| format!("cannot spill to {}", folder.display()))?;
        Ok(Self::new(file, job))
    }

    #[inline]
    pub fn push(&mut self, relation: Relation, key: &[u8], value: &[u8]) -> io::Result<()> {
        self.run.records += 1;
        let stored_key = if relation == Relation::SAME && !self.block_is_empty() { &[] } else { key };
        if stored_key.len() + value.len() > BLOCK_BYTES {
            return self.push_large(relation, key, value);
        }
        put_numbers([relation.0, key.len(), value.len()], &mut self.buffer);
        self.buffer.extend_from_slice(stored_key);
        if !value.is_empty() {
            self.buffer.extend_from_slice(value);
        }
        if self.buffer.len() - self.block_start >= BLOCK_BYTES { self.seal() } else { Ok(()) }
    }

    /// Writes a record as a block of its own, without a copy.
    #[cold]
    fn push_large(&mut self, relation: Relation, key: &[u8], value: &[u8]) -> io::Result<()> {
        self.seal()?;
        self.flush()?;
        let mut numbers = Vec::new();
        put_numbers([relation.0, key.len(), value.len()], &mut numbers);
        let length = numbers.len() + key.len() + value.len();
        let header = block_header(length, &[&numbers, key, value]);
        [&header, &*numbers, key, value].iter().try_for_each(|bytes| self.file.write_all(bytes))?;
        self.written += (BLOCK_HEADER + length) as u64;
        self.note_block(&header, length);
        Ok(())
    }

    #[inline]
    fn block_is_empty(&self) -> bool {
        self.buffer.len() == self.block_start + BLOCK_HEADER
    }

    fn seal(&mut self) -> io::Result<()> {
        if self.block_is_empty() {
            return Ok(());
        }
        let body = self.block_start + BLOCK_HEADER;
        let raw_length = self.buffer.len() - body;
        if let Some(compressed) = &mut self.compressed {
            compressed.resize(compressed.len().max(lz4_flex::block::get_maximum_output_size(raw_length)), 0);
            let length =
                lz4_flex::block::compress_into(&self.buffer[body..], compressed).map_err(io::Error::other)?;
            if length < raw_length {
                self.buffer.truncate(body);
                self.buffer.extend_from_slice(&compressed[..length]);
            }
        }
        let header = block_header(raw_length, &[&self.buffer[body..]]);
        self.buffer[self.block_start..body].copy_from_slice(&header);
        self.note_block(&header, raw_length);
        self.block_start = self.buffer.len();
        self.buffer.extend_from_slice(&[0; BLOCK_HEADER]);
        if self.block_start >= WRITE_BYTES {
            // The kernel caches aligned writes in larger, cheaper pieces.
            let aligned = self.block_start - (self.written as usize + self.block_start) % WRITE_BYTES;
            self.write_out(aligned)?;
        }
        Ok(())
    }

    fn note_block(&mut self, header: &[u8], raw_length: usize) {
        self.run.largest_block = self.run.largest_block.max(raw_length as u64);
        self.fingerprint = xxh3_64_with_seed(header, self.fingerprint);
        self.job.progress.beat();
    }

    fn write_out(&mut self, length: usize) -> io::Result<()> {
        self.file.write_all(&self.buffer[..length])?;
        self.buffer.drain(..length);
        self.block_start -= length;
        self.written += length as u64;
        Ok(())
    }

    /// Makes the runs that have ended readable.
    pub fn flush(&mut self) -> io::Result<()> {
        self.write_out(self.block_start)
    }

    /// Ends the current run, and starts the next.
    pub fn end_run(&mut self) -> io::Result<Extent> {
        self.seal()?;
        let end = self.written + self.block_start as u64;
        let run = std::mem::replace(&mut self.run, Extent { offset: end, ..Extent::default() });
        self.records += run.records;
        Ok(Extent { length: end - run.offset, ..run })
    }

    pub fn run_at(&self, extent: Extent) -> Run {
        Run { store: Store::File(self.file.clone()), extent, origin: None }
    }

    /// Where each partition lies, of the runs that were taken since the last call.
    pub fn take_partitions(&mut self) -> Vec<Extent> {
        self.partitions.resize(self.job.reducers as usize, Extent::default());
        std::mem::take(&mut self.partitions)
    }
}

impl RunSink for RunWriter {
    const NEEDS_CUTS: bool = true;

    fn take_run(&mut self, partition: u32, source: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        source(self)?;
        let run = self.end_run().context("cannot write map output")?;
        self.fingerprint = xxh3_64_with_seed(&partition.to_le_bytes(), self.fingerprint);
        self.partitions.resize(partition as usize, Extent::default());
        self.partitions.push(run);
        Ok(())
    }

    #[inline]
    fn take(&mut self, relation: Relation, key: &[u8], value: &[u8]) -> Result<()> {
        self.push(relation, key, value).context("cannot write map output")
    }
}

#[inline]
fn put_numbers(numbers: [usize; 3], out: &mut Vec<u8>) {
    if (numbers[0] | numbers[1] | numbers[2]) < 0x80 {
        out.extend_from_slice(&numbers.map(|number| number as u8));
    } else {
        numbers.into_iter().for_each(|number| prost::encoding::encode_varint(number as u64, out));
    }
}

/// The header of a block whose stored bytes are `pieces`, joined.
pub(super) fn block_header(raw_length: usize, pieces: &[&[u8]]) -> [u8; BLOCK_HEADER] {
    let stored_length: usize = pieces.iter().map(|piece| piece.len()).sum();
    let mut header = [0; BLOCK_HEADER];
    header[..4].copy_from_slice(&(stored_length as u32).to_le_bytes());
    header[4..8].copy_from_slice(&(raw_length as u32).to_le_bytes());
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(&header[..8]);
    pieces.iter().for_each(|piece| checksum.update(piece));
    header[8..].copy_from_slice(&checksum.finalize().to_le_bytes());
    header
}
