//! A two-way cache of keys up to some length, in which their values are folded.

use std::mem;

use anyhow::Result;

use super::Collector;
use super::fold::Fold;
use super::memory::{prefetch, reserve_huge};
use super::padded_key::PaddedKey;
use crate::Datum;

/// Pairs wait in a batch while their buckets are fetched.
const BATCH: usize = 32;
const CACHE_LINE: usize = 64;

#[derive(Default)]
struct Slot<const WORDS: usize, V> {
    key: PaddedKey<WORDS>,
    value: V,
}

/// One cache line, for a short key and a value of eight bytes. A key enters the second slot, and earns the
/// first by a hit.
#[derive(Default)]
#[repr(align(64))]
struct Bucket<const WORDS: usize, V>([Slot<WORDS, V>; 2]);

#[derive(Default)]
pub(super) struct KeyCache<const WORDS: usize, V> {
    buckets: Vec<Bucket<WORDS, V>>,
    /// Pairs, with their buckets.
    batch: [(Slot<WORDS, V>, usize); BATCH],
    waiting: usize,
    /// How many keys have lost their slots.
    pub evictions: u64,
}

impl<const WORDS: usize, V: for<'a> Datum<'a> + Default> KeyCache<WORDS, V> {
    pub fn of_bytes(bytes: usize) -> Self {
        let (count, mut buckets) = (bytes / size_of::<Bucket<WORDS, V>>(), Vec::new());
        reserve_huge(&mut buckets, count);
        buckets.resize_with(count, Bucket::default);
        Self { buckets, ..Self::default() }
    }

    #[inline]
    pub fn takes(&self, key: &[u8]) -> bool {
        key.len() <= PaddedKey::<WORDS>::CAPACITY && !self.buckets.is_empty()
    }

    /// Says whether the batch is full, and must be inserted now.
    #[inline]
    pub fn enqueue(&mut self, key: &[u8], partition: u16, value: V) -> bool {
        let key = PaddedKey::new(key, partition);
        let bucket = (((key.hash() >> 32) * self.buckets.len() as u64) >> 32) as usize;
        let place = self.buckets.as_ptr().wrapping_add(bucket);
        for line in (0..size_of::<Bucket<WORDS, V>>().min(4 * CACHE_LINE)).step_by(CACHE_LINE) {
            prefetch(place.wrapping_byte_add(line));
        }
        self.batch[self.waiting % BATCH] = (Slot { key, value }, bucket);
        self.waiting += 1;
        self.waiting == BATCH
    }

    #[inline(never)]
    pub fn insert_batch(&mut self, fold: impl Fn(&mut V, V), out: &mut Collector<impl Fold>) -> Result<()> {
        let waiting = mem::take(&mut self.waiting);
        for (Slot { key, value }, bucket) in &mut self.batch[..waiting] {
            let value = mem::take(value);
            let [first, second] = &mut self.buckets[*bucket].0;
            if first.key == *key {
                fold(&mut first.value, value);
            } else if second.key == *key {
                fold(&mut second.value, value);
                mem::swap(first, second);
            } else if first.key.is_some() {
                self.evictions += u64::from(second.key.is_some());
                second.evict(out)?;
                *second = Slot { key: *key, value };
            } else {
                *first = Slot { key: *key, value };
            }
        }
        Ok(())
    }

    /// Passes on all that it holds, and takes no more.
    pub fn close(&mut self, fold: impl Fn(&mut V, V), out: &mut Collector<impl Fold>) -> Result<()> {
        self.insert_batch(fold, out)?;
        mem::take(&mut self.buckets).iter().flat_map(|bucket| &bucket.0).try_for_each(|slot| slot.evict(out))
    }
}

impl<const WORDS: usize, V: for<'a> Datum<'a>> Slot<WORDS, V> {
    #[inline]
    fn evict(&self, collector: &mut Collector<impl Fold>) -> Result<()> {
        if !self.key.is_some() {
            return Ok(());
        }
        collector.push(|out| self.key.write(out), |out| self.value.encode(true, out))
    }
}
