//! One output for several neighbouring maps.
//!
//! Each map sorts and combines by itself, and nothing is combined here. So a reduce gets the records that it
//! would have got from separate outputs, in the same order, however the maps are bundled.

use std::sync::Arc;

use anyhow::Result;

use super::run::{Relation, RunSink};
use super::spill::Spiller;
use super::{MapFiles, NoFold, SortBuffer};
use crate::Task;
use crate::task::JobContext;

const MOST_BYTES: usize = 64 << 20;

pub(crate) struct Bundle {
    job: Arc<JobContext>,
    buffer: SortBuffer,
    budget: usize,
    spiller: Spiller<NoFold>,
    partition: u16,
    records: u64,
}

impl Bundle {
    pub fn new(job: Arc<JobContext>, mut buffer: SortBuffer) -> Self {
        let budget = MOST_BYTES.min(job.tuning.sort_bytes / 4);
        buffer.prepare(budget, job.tuning.record_limit);
        Self { spiller: Spiller::new(job.clone(), NoFold), job, buffer, budget, partition: 0, records: 0 }
    }

    /// How many records it has been given since the last call.
    pub(super) fn take_count(&mut self) -> u64 {
        std::mem::take(&mut self.records)
    }

    /// Returns the files' fingerprint, and the buffer.
    pub fn write(mut self, files: &MapFiles, task: &Task) -> Result<(u64, SortBuffer)> {
        self.buffer.index(&self.job, self.budget)?;
        let (_, fingerprint) = self.spiller.write_files(&mut self.buffer, files, task)?;
        Ok((fingerprint, self.buffer))
    }

    #[inline(never)]
    fn end_batch(&mut self) -> Result<()> {
        self.buffer.index(&self.job, self.budget)?;
        if self.buffer.used() >= self.budget { self.spiller.spill(&mut self.buffer) } else { Ok(()) }
    }
}

impl RunSink for Bundle {
    const NEEDS_CUTS: bool = false;

    fn take_run(&mut self, partition: u32, source: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.partition = partition as u16;
        source(self)
    }

    #[inline]
    fn take(&mut self, _: Relation, key: &[u8], value: &[u8]) -> Result<()> {
        let write_key = |out: &mut Vec<u8>| {
            out.extend_from_slice(key);
            self.partition
        };
        self.buffer.push(write_key, |out| out.extend_from_slice(value));
        self.records += 1;
        if self.buffer.has_batch(self.budget) { self.end_batch() } else { Ok(()) }
    }
}
