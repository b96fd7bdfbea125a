//! Collecting a map's records, and spilling them while it goes on mapping.
//!
//! When the buffer reaches its spill threshold, another thread takes it, and the mapper fills a second one
//! with the rest of the budget. Then it waits for the first to come back and moves its records over. So a
//! spill's content follows from the data alone, however long the thread takes.

use std::mem;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow, ensure};

use super::fold::Fold;
use super::sort_buffer::{UNASSIGNED, batch_bytes, hashed_partition};
use super::spill::Spiller;
use super::{MapTarget, SortBuffer};
use crate::counters::{MAP_OUTPUT_BYTES, MAP_OUTPUT_RECORDS, Standard};
use crate::failure::Latch;
use crate::{Datum, Emit, Mapper, Task, permanent};

type Spill<F> = JoinHandle<Result<(Spiller<F>, SortBuffer)>>;

enum State<F> {
    Idle(Spiller<F>),
    /// With the bytes that the mapper may fill meanwhile.
    Spilling(Spill<F>, usize),
    Failed,
}

pub(crate) struct Collector<'a, F> {
    pub(super) task: &'a Task,
    target: MapTarget<'a>,
    /// The worker's own place for its buffer.
    home: &'a mut SortBuffer,
    buffer: SortBuffer,
    state: State<F>,
    budget: usize,
    pub(super) latch: Latch,
    records: u64,
    bytes: u64,
}

/// The partition that the mapper chooses for a key, if it does.
#[inline]
pub(super) fn chosen_partition<M: Mapper>(key: &M::Key<'_>, task: &Task) -> Result<u16> {
    let reducers = task.job.reducers;
    let Some(partition) = M::partition(key, reducers) else { return Ok(UNASSIGNED) };
    ensure!(
        partition < reducers,
        permanent(anyhow!("the partitioner chose {partition} of {reducers} reducers"))
    );
    Ok(partition as u16)
}

impl<'a, F: Fold> Collector<'a, F> {
    /// `reserved` is the part of the sort memory that the caller uses itself.
    pub fn new(
        task: &'a Task,
        home: &'a mut SortBuffer,
        target: MapTarget<'a>,
        fold: F,
        reserved: usize,
    ) -> Self {
        let budget = task.job.tuning.sort_bytes - reserved;
        let mut buffer = mem::take(home);
        buffer.prepare(budget, task.job.tuning.record_limit);
        let state = State::Idle(Spiller::new(task.job.clone(), fold));
        Self { task, target, home, buffer, state, budget, latch: Latch::default(), records: 0, bytes: 0 }
    }

    #[inline]
    pub fn push(
        &mut self,
        key: impl FnOnce(&mut Vec<u8>) -> u16,
        value: impl FnOnce(&mut Vec<u8>),
    ) -> Result<()> {
        self.buffer.push(key, value);
        if self.buffer.has_batch(self.budget) {
            let result = self.end_batch();
            return self.latch.record(result);
        }
        Ok(())
    }

    #[inline(never)]
    fn end_batch(&mut self) -> Result<()> {
        self.index()?;
        let threshold = (self.budget as f64 * self.task.job.tuning.spill_share) as usize;
        let used = self.buffer.used();
        if used < if let State::Spilling(_, room) = self.state { room.min(threshold) } else { threshold } {
            return Ok(());
        }
        let mut spiller = self.await_spill()?;
        if used < threshold {
            self.state = State::Idle(spiller);
        } else if used >= self.budget {
            spiller.spill(&mut self.buffer)?;
            self.state = State::Idle(spiller);
        } else {
            let (mut full, room) = (mem::take(&mut self.buffer), self.budget - used);
            self.buffer.prepare(room, 2 * batch_bytes(self.budget));
            let spill =
                thread::Builder::new().spawn(move || spiller.spill(&mut full).map(|()| (spiller, full)));
            self.state = State::Spilling(spill.context("cannot start a spill")?, room);
        }
        Ok(())
    }

    fn index(&mut self) -> Result<()> {
        let (records, bytes) = self.buffer.index(&self.task.job, self.budget)?;
        self.task.job.progress.beat();
        self.records += records;
        self.bytes += bytes;
        Ok(())
    }

    /// Takes the spiller, which the caller must put back.
    fn await_spill(&mut self) -> Result<Spiller<F>> {
        match mem::replace(&mut self.state, State::Failed) {
            State::Idle(spiller) => Ok(spiller),
            State::Spilling(spill, _) => {
                let (spiller, emptied) = spill.join().map_err(|_| anyhow!("a spill panicked"))??;
                let meanwhile = mem::replace(&mut self.buffer, emptied);
                self.buffer.take_from(meanwhile);
                Ok(spiller)
            }
            State::Failed => Err(anyhow!("an earlier spill failed")),
        }
    }

    /// Writes the map's output, and counts the records that were pushed as `records`, and their bytes as
    /// `bytes`. Returns the output's fingerprint.
    pub fn write_output(mut self, records: Standard, bytes: Option<Standard>) -> Result<u64> {
        self.latch.check()?;
        self.index()?;
        let fingerprint = self.await_spill()?.finish(&mut self.buffer, self.target, self.task)?;
        *self.home = self.buffer;
        self.task.count(records, self.records);
        bytes.into_iter().for_each(|bytes| self.task.count(bytes, self.bytes));
        Ok(fingerprint)
    }

    pub fn finish(self) -> Result<u64> {
        self.write_output(MAP_OUTPUT_RECORDS, Some(MAP_OUTPUT_BYTES))
    }
}

impl<M: Mapper, F: Fold> Emit<M> for Collector<'_, F> {
    #[inline]
    fn emit(&mut self, key: M::Key<'_>, value: M::Value<'_>) -> Result<()> {
        let partition = self.latch.record(chosen_partition::<M>(&key, self.task))?;
        let reducers = self.task.job.reducers;
        let sort_bytes = |out: &mut Vec<u8>| {
            let start = out.len();
            key.encode(!M::SORT_VALUES, out);
            if !M::SORT_VALUES {
                return partition;
            }
            // Later, nothing will show where the key ends.
            let partition =
                if partition == UNASSIGNED { hashed_partition(&out[start..], reducers) } else { partition };
            value.encode(true, out);
            partition
        };
        self.push(sort_bytes, |out| {
            if !M::SORT_VALUES {
                value.encode(true, out);
            }
        })
    }
}
