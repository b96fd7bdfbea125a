//! Combining values in hash tables, before they reach the sort.
//!
//! The tables are caches: a key that loses its slot goes on to the sort buffer, where it meets its other
//! values again. Their sizes follow from the split, so they act alike on every run.

use std::mem;

use anyhow::Result;

use super::collector::chosen_partition;
use super::key_cache::KeyCache;
use super::{Collector, Combiner, MapTarget, SortBuffer};
use crate::counters::{COMBINE_INPUT_RECORDS, COMBINE_OUTPUT_RECORDS, MAP_OUTPUT_BYTES, MAP_OUTPUT_RECORDS};
use crate::failure::contain;
use crate::input::MapInput;
use crate::{Datum, Emit, Mapper};

const INPUT_BYTES_PER_TABLE_BYTE: u64 = 4;
const LEAST_TABLE_BYTES: usize = 64 << 10;
const MAX_TABLE_BYTES: usize = 32 << 20;
/// The table of long keys costs memory and copies. It opens once there have been this many, unless they are
/// rare among short ones, and closes if most of the last so many have only pushed others out.
const LONG_KEY_TRIAL: u64 = 1 << 10;
const RECORDS_PER_LONG_KEY: u64 = 4;
const LONG_KEY_REVIEW: u64 = 1 << 16;

pub(crate) struct CombineTable<'a, M, V, F> {
    collector: Collector<'a, Combiner<M, V, F>>,
    fold: F,
    /// For keys of up to 21 bytes, such as words and numbers.
    short: KeyCache<3, V>,
    /// For keys of up to 117 bytes, such as URLs. Longer ones are combined only after the sort.
    long: KeyCache<15, V>,
    long_table_bytes: usize,
    long_keys: u64,
    scratch: Vec<u8>,
    records: u64,
    bytes: u64,
}

impl<'a, M, V, F> CombineTable<'a, M, V, F>
where
    M: Mapper,
    V: for<'b> Datum<'b> + Default + Send + 'static,
    F: Fn(&mut V, V) + Copy + Send + 'static,
{
    /// A value that owns memory could outgrow the budget unseen, so it is combined only after the sort.
    const USABLE: bool = !mem::needs_drop::<V>();

    pub fn new(
        input: MapInput<'a>,
        buffer: &'a mut SortBuffer,
        target: MapTarget<'a>,
        combiner: Combiner<M, V, F>,
    ) -> Self {
        let allowed = (input.task.job.tuning.sort_bytes / 4).min(MAX_TABLE_BYTES);
        let wanted = input.pieces.iter().map(|piece| piece.length).sum::<u64>() / INPUT_BYTES_PER_TABLE_BYTE;
        let bytes = if Self::USABLE { allowed.min(wanted as usize + LEAST_TABLE_BYTES) } else { 0 };
        let long_table_bytes = bytes / 2;
        Self {
            fold: combiner.fold,
            collector: Collector::new(input.task, buffer, target, combiner, bytes + long_table_bytes),
            short: KeyCache::of_bytes(bytes),
            long: KeyCache::default(),
            long_table_bytes,
            long_keys: 0,
            scratch: Vec::new(),
            records: 0,
            bytes: 0,
        }
    }

    #[inline]
    fn add(&mut self, key: &[u8], partition: u16, value: V) -> Result<()> {
        self.records += 1;
        // Most values are never encoded, so they count at their size in memory.
        self.bytes += (key.len() + size_of::<V>()) as u64;
        if !self.short.takes(key) {
            self.add_long(key, partition, value)
        } else if self.short.enqueue(key, partition, value) {
            self.short.insert_batch(self.fold, &mut self.collector)
        } else {
            Ok(())
        }
    }

    #[inline(never)]
    fn add_long(&mut self, key: &[u8], partition: u16, value: V) -> Result<()> {
        self.long_keys += 1;
        if self.long_keys == LONG_KEY_TRIAL && self.records <= LONG_KEY_TRIAL * RECORDS_PER_LONG_KEY {
            self.long = KeyCache::of_bytes(self.long_table_bytes);
        } else if self.long_keys.is_multiple_of(LONG_KEY_REVIEW)
            && mem::take(&mut self.long.evictions) > LONG_KEY_REVIEW / 4 * 3
        {
            self.long.close(self.fold, &mut self.collector)?;
        }
        if !self.long.takes(key) {
            let write_key = |out: &mut Vec<u8>| {
                out.extend_from_slice(key);
                partition
            };
            self.collector.push(write_key, |out| value.encode(true, out))
        } else if self.long.enqueue(key, partition, value) {
            self.long.insert_batch(self.fold, &mut self.collector)
        } else {
            Ok(())
        }
    }

    pub fn finish(mut self) -> Result<u64> {
        let Self { short, long, fold, collector, .. } = &mut self;
        contain(|| short.close(*fold, collector).and_then(|()| long.close(*fold, collector)))
            .map_err(|error| error.context("combining the last records"))?;
        let task = self.collector.task;
        task.count(MAP_OUTPUT_RECORDS, self.records);
        task.count(MAP_OUTPUT_BYTES, self.bytes);
        task.count(COMBINE_INPUT_RECORDS, self.records);
        self.collector.write_output(COMBINE_OUTPUT_RECORDS, None)
    }
}

impl<M, V, F> Emit<M> for CombineTable<'_, M, V, F>
where
    M: for<'b> Mapper<Value<'b> = V>,
    V: for<'b> Datum<'b> + Default + Send + 'static,
    F: Fn(&mut V, V) + Copy + Send + 'static,
{
    #[inline]
    fn emit(&mut self, key: M::Key<'_>, value: M::Value<'_>) -> Result<()> {
        let partition = self.collector.latch.record(chosen_partition::<M>(&key, self.collector.task))?;
        if let Some(key) = key.plain() {
            return self.add(key, partition, value);
        }
        let mut encoded = mem::take(&mut self.scratch);
        encoded.clear();
        key.encode(true, &mut encoded);
        let added = self.add(&encoded, partition, value);
        self.scratch = encoded;
        added
    }
}
