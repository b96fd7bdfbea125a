//! Combining values in a hash table, before they reach the sort.
//!
//! The table is a cache: a key that loses its slot goes on to the sort buffer, where it meets its other
//! values again. Its size follows from the split and its hash has no seed, so it acts alike on every run.

use std::mem;

use anyhow::Result;

use super::collector::chosen_partition;
use super::memory::{prefetch, reserve_huge};
use super::{Collector, Combiner, MapFiles, SortBuffer};
use crate::counters::{COMBINE_INPUT_RECORDS, COMBINE_OUTPUT_RECORDS, MAP_OUTPUT_BYTES, MAP_OUTPUT_RECORDS};
use crate::input::MapInput;
use crate::{Datum, Emit, Mapper};

/// Longer keys pass the table by.
const KEY_BYTES: usize = 21;
/// Pairs wait in a batch while their buckets are fetched.
const BATCH: usize = 32;
const INPUT_BYTES_PER_BUCKET: u64 = 256;
const MAX_TABLE_BYTES: usize = 32 << 20;

/// Little-endian: the key, padded with zeros; its length plus one; its partition. All zeros is no key.
#[derive(Clone, Copy, Default, Eq)]
struct ShortKey([u64; 3]);

impl PartialEq for ShortKey {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        (self.0[0] ^ other.0[0]) | (self.0[1] ^ other.0[1]) | (self.0[2] ^ other.0[2]) == 0
    }
}

impl ShortKey {
    /// Overlapping loads take the place of a copy of variable length.
    #[inline]
    fn new(key: &[u8], partition: u16) -> Self {
        let length = key.len();
        let word = |at: usize| key[at..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
        let half =
            |at: usize| key[at..].first_chunk().map_or(0, |bytes| u64::from(u32::from_le_bytes(*bytes)));
        let byte = |at: usize| u64::from(key[at]) << (8 * at);
        let [first, second, third] = match length {
            0 => [0; 3],
            1..4 => [byte(0) | byte(length / 2) | byte(length - 1), 0, 0],
            4..=8 => [half(0) | half(length - 4) << (8 * (length - 4)), 0, 0],
            9..=16 => [word(0), word(length - 8) >> (8 * (16 - length)), 0],
            _ => [word(0), word(8), word(length - 8) >> (8 * (24 - length))],
        };
        Self([first, second, third | (length as u64 + 1) << 40 | u64::from(partition) << 48])
    }

    #[inline]
    fn is_some(self) -> bool {
        self.0[2] != 0
    }

    #[inline]
    fn hash(self) -> u64 {
        let mix = |left: u64, right: u64| {
            let product = u128::from(left) * u128::from(right);
            product as u64 ^ (product >> 64) as u64
        };
        let [first, second, third] = self.0;
        (mix(first ^ 0x243f_6a88_85a3_08d3, second ^ 0x1319_8a2e_0370_7344) ^ third)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    /// Appends the key, and returns its partition.
    #[inline]
    fn write(self, out: &mut Vec<u8>) -> u16 {
        let end = out.len() + usize::from((self.0[2] >> 40) as u8) - 1;
        out.extend_from_slice(self.0.map(u64::to_le_bytes).as_flattened());
        out.truncate(end);
        (self.0[2] >> 48) as u16
    }
}

#[derive(Default)]
struct Slot<V> {
    key: ShortKey,
    value: V,
}

/// One cache line, for a value of eight bytes. A key enters the second slot, and earns the first by a hit.
#[derive(Default)]
#[repr(align(64))]
struct Bucket<V>([Slot<V>; 2]);

pub(crate) struct CombineTable<'a, M, V, F> {
    collector: Collector<'a, Combiner<M, V, F>>,
    fold: F,
    buckets: Vec<Bucket<V>>,
    /// Pairs, with their buckets.
    batch: [(Slot<V>, usize); BATCH],
    waiting: usize,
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
        files: &'a MapFiles,
        combiner: Combiner<M, V, F>,
    ) -> Self {
        let allowed = (input.task.job.tuning.sort_bytes / 4).min(MAX_TABLE_BYTES) / size_of::<Bucket<V>>();
        let wanted =
            input.pieces.iter().map(|piece| piece.length).sum::<u64>() / INPUT_BYTES_PER_BUCKET + 1024;
        let count = if Self::USABLE { allowed.min(wanted as usize) } else { 0 };
        let mut buckets = Vec::new();
        reserve_huge(&mut buckets, count);
        buckets.resize_with(count, Bucket::default);
        Self {
            fold: combiner.fold,
            collector: Collector::new(input.task, buffer, files, combiner, size_of_val(buckets.as_slice())),
            buckets,
            batch: Default::default(),
            waiting: 0,
            scratch: Vec::new(),
            records: 0,
            bytes: 0,
        }
    }

    #[inline(never)]
    fn insert_batch(&mut self) -> Result<()> {
        let waiting = mem::take(&mut self.waiting);
        for (pair, bucket) in &mut self.batch[..waiting] {
            let pair = mem::take(pair);
            let [first, second] = &mut self.buckets[*bucket].0;
            if first.key == pair.key {
                (self.fold)(&mut first.value, pair.value);
            } else if second.key == pair.key {
                (self.fold)(&mut second.value, pair.value);
                mem::swap(first, second);
            } else if first.key.is_some() {
                Self::evict(&mut self.collector, mem::replace(second, pair))?;
            } else {
                *first = pair;
            }
        }
        Ok(())
    }

    #[inline]
    fn evict(collector: &mut Collector<Combiner<M, V, F>>, slot: Slot<V>) -> Result<()> {
        if !slot.key.is_some() {
            return Ok(());
        }
        collector.push(|out| slot.key.write(out), |out| slot.value.encode(true, out))
    }

    pub fn finish(mut self) -> Result<u64> {
        crate::failure::contain(|| self.insert_batch())
            .map_err(|error| error.context("combining the last records"))?;
        for slot in mem::take(&mut self.buckets).into_iter().flat_map(|bucket| bucket.0) {
            Self::evict(&mut self.collector, slot)?;
        }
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
        let key = key.plain().unwrap_or_else(|| {
            self.scratch.clear();
            key.encode(true, &mut self.scratch);
            &self.scratch
        });
        self.records += 1;
        // Most values are never encoded, so they count at their size in memory.
        self.bytes += (key.len() + size_of::<V>()) as u64;
        if !Self::USABLE || key.len() > KEY_BYTES || self.buckets.is_empty() {
            let write_key = |out: &mut Vec<u8>| {
                out.extend_from_slice(key);
                partition
            };
            return self.collector.push(write_key, |out| value.encode(true, out));
        }
        let key = ShortKey::new(key, partition);
        let bucket = (((key.hash() >> 32) * self.buckets.len() as u64) >> 32) as usize;
        prefetch(self.buckets.as_ptr().wrapping_add(bucket));
        self.batch[self.waiting % BATCH] = (Slot { key, value }, bucket);
        self.waiting += 1;
        if self.waiting == BATCH { self.insert_batch() } else { Ok(()) }
    }
}
