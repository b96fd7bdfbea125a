//! Sorting a map's records for code that reads them before the shuffle does.

use anyhow::Result;

use super::SortBuffer;
use super::sort_buffer::Sorted;
use crate::task::JobContext;

pub(crate) struct Presort<'a> {
    job: &'a JobContext,
    buffer: &'a mut SortBuffer,
    budget: usize,
    /// Of all that was pushed, once it has been drained.
    pub records: u64,
    pub bytes: u64,
}

impl<'a> Presort<'a> {
    pub fn new(job: &'a JobContext, buffer: &'a mut SortBuffer, budget: usize) -> Self {
        buffer.prepare(budget, job.tuning.record_limit);
        Self { job, buffer, budget, records: 0, bytes: 0 }
    }

    /// Takes a record as [`SortBuffer::push`] does, and says whether it is time to drain.
    #[inline]
    pub fn push(
        &mut self,
        key: impl FnOnce(&mut Vec<u8>) -> u16,
        value: impl FnOnce(&mut Vec<u8>),
    ) -> Result<bool> {
        self.buffer.push(key, value);
        if !self.buffer.has_batch(self.budget) {
            return Ok(false);
        }
        self.index()?;
        Ok(self.buffer.used() >= self.budget)
    }

    fn index(&mut self) -> Result<()> {
        let (records, bytes) = self.buffer.index(self.job, self.budget)?;
        self.records += records;
        self.bytes += bytes;
        Ok(())
    }

    /// Gives `take` each partition that has records, and forgets them.
    pub fn drain(&mut self, mut take: impl FnMut(Sorted) -> Result<()>) -> Result<()> {
        self.index()?;
        self.buffer.sort().partitions(&self.job.cut_points).try_for_each(|(_, records)| take(records))?;
        self.buffer.clear();
        Ok(())
    }
}
