//! The memory in which a map's records wait to be sorted.
//!
//! A record is the lengths of its key and value (u32 each), its partition (big-endian u16), its key and its
//! value. The partition is sorted as the key's first two bytes.

use std::ops::Range;

use anyhow::{Result, ensure};
use xxhash_rust::xxh3::xxh3_64;

use super::memory::{prefetch, release_spare, reserve_huge};
use super::sort::{self, Entry, SLACK, offset_of};
use crate::input::too_large;
use crate::task::JobContext;

const LENGTHS: usize = 8;
const PARTITION: usize = 2;
/// In place of a partition that the mapper left to the engine.
pub(super) const UNASSIGNED: u16 = u16::MAX;

/// Records and their sort entries. A worker keeps one from task to task, as fresh memory is dear.
#[derive(Default)]
pub(crate) struct SortBuffer {
    records: Vec<u8>,
    entries: Vec<Entry>,
    /// Records from here on have no entry yet.
    indexed: usize,
    /// The most that `records` and `entries` have held, which is what they keep resident.
    touched: (usize, usize),
}

/// How many bytes of records are indexed together.
#[inline]
pub(super) fn batch_bytes(budget: usize) -> usize {
    (budget / 16).min(16 << 10)
}

/// The same in every release and on every machine.
#[inline]
pub(super) fn hashed_partition(key: &[u8], reducers: u32) -> u16 {
    (((xxh3_64(key) >> 32) * u64::from(reducers)) >> 32) as u16
}

/// The partition and key of the record at `offset`.
#[inline]
pub(super) fn key_at(records: &[u8], offset: usize) -> Range<usize> {
    let start = offset + LENGTHS;
    start..start + PARTITION + length_at(records, offset)
}

#[inline]
fn length_at(records: &[u8], offset: usize) -> usize {
    records[offset..].first_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes) as usize)
}

impl SortBuffer {
    /// Empties the buffer, and makes room for `budget` bytes and one more record.
    pub(super) fn prepare(&mut self, budget: usize, record_limit: usize) {
        self.clear();
        reserve_huge(&mut self.records, budget + record_limit);
        reserve_huge(&mut self.entries, budget / (size_of::<Entry>() + LENGTHS));
    }

    pub(super) fn clear(&mut self) {
        self.records.clear();
        self.entries.clear();
        self.indexed = 0;
    }

    /// Appends a record, whose key and value the two functions write. The first returns the partition.
    #[inline]
    pub(super) fn push(&mut self, key: impl FnOnce(&mut Vec<u8>) -> u16, value: impl FnOnce(&mut Vec<u8>)) {
        let start = self.records.len();
        self.records.extend_from_slice(&[0; LENGTHS + PARTITION]);
        let key_start = self.records.len();
        let partition = key(&mut self.records);
        let value_start = self.records.len();
        value(&mut self.records);
        let lengths = (value_start - key_start) as u64 | ((self.records.len() - value_start) as u64) << 32;
        let header = &mut self.records[start..start + LENGTHS + PARTITION];
        header[..LENGTHS].copy_from_slice(&lengths.to_le_bytes());
        header[LENGTHS..].copy_from_slice(&partition.to_be_bytes());
    }

    /// Whether it is time for [`Self::index`].
    #[inline]
    pub(super) fn has_batch(&self, budget: usize) -> bool {
        self.records.len() - self.indexed > batch_bytes(budget)
    }

    /// Partitions the new records and gives them entries, and returns their number and their keys' and
    /// values' bytes. In a batch, while they are still cached, this is quicker than at each push.
    pub(super) fn index(&mut self, job: &JobContext, budget: usize) -> Result<(u64, u64)> {
        let (start, end, before) = (self.indexed, self.records.len(), self.entries.len());
        let limit = job.tuning.record_limit;
        ensure!(end - start <= limit + (1 << 20), too_large("a key with its value", limit));
        // A total order is cut into partitions once it is sorted.
        let hashed = if job.cut_points.is_empty() { job.reducers } else { 1 };
        self.records.extend_from_slice(&[0; SLACK]);
        let mut offset = start;
        while offset < end {
            let key = key_at(&self.records, offset);
            let next = key.end + length_at(&self.records, offset + 4);
            let bytes = &mut self.records[key.start..];
            let mut entry = sort::entry(bytes, key.len(), offset);
            if hashed == 1 || bytes.starts_with(&UNASSIGNED.to_be_bytes()) {
                let partition =
                    if hashed == 1 { 0 } else { hashed_partition(&bytes[PARTITION..key.len()], hashed) };
                bytes[..PARTITION].copy_from_slice(&partition.to_be_bytes());
                entry = entry & Entry::MAX >> 16 | Entry::from(partition) << 112;
            }
            self.entries.push(entry);
            offset = next;
        }
        self.records.truncate(end);
        self.indexed = end;
        self.keep_within(budget);
        let count = self.entries.len() - before;
        Ok((count as u64, (end - start - count * (LENGTHS + PARTITION)) as u64))
    }

    pub(super) fn used(&self) -> usize {
        self.records.len() + size_of_val(self.entries.as_slice())
    }

    /// Gives back memory that earlier records touched, if those of another shape would bring the whole over
    /// `budget`.
    pub(super) fn keep_within(&mut self, budget: usize) {
        let now = (self.records.len(), size_of_val(self.entries.as_slice()));
        self.touched = (self.touched.0.max(now.0), self.touched.1.max(now.1));
        if self.touched.0 + self.touched.1 > budget.max(self.used()) + (4 << 20) {
            release_spare(&mut self.records);
            release_spare(&mut self.entries);
            self.touched = now;
        }
    }

    /// Moves the records of `other`, all indexed, into this empty buffer.
    pub(super) fn take_from(&mut self, other: Self) {
        self.records.extend_from_slice(&other.records);
        self.entries.extend_from_slice(&other.entries);
        self.indexed = other.indexed;
    }

    /// Sorts the records, which must all be indexed.
    pub(super) fn sort(&mut self) -> Sorted<'_> {
        self.records.extend_from_slice(&[0; SLACK]);
        sort::sort(&mut self.entries, &self.records);
        Sorted { records: &self.records, entries: &self.entries }
    }
}

/// Records in order of partition and key.
#[derive(Clone, Copy)]
pub(crate) struct Sorted<'a> {
    records: &'a [u8],
    entries: &'a [Entry],
}

impl<'a> Sorted<'a> {
    /// Each partition that has records, with them.
    pub fn partitions(self, cut_points: &[Vec<u8>]) -> impl Iterator<Item = (u32, Self)> {
        let Self { records, mut entries } = self;
        let key = move |entry: Entry| records[key_at(records, offset_of(entry))].split_at(PARTITION);
        std::iter::from_fn(move || {
            let (hashed, first) = key(*entries.first()?);
            let (partition, count) = if cut_points.is_empty() {
                let count = entries.partition_point(|&entry| key(entry).0 == hashed);
                (u16::from_be_bytes([hashed[0], hashed[1]]).into(), count)
            } else {
                let partition = cut_points.partition_point(|cut| **cut <= *first);
                let end = cut_points.get(partition);
                (
                    partition as u32,
                    entries.partition_point(|&entry| end.is_none_or(|cut| *key(entry).1 < **cut)),
                )
            };
            Some((partition, Self { records, entries: entries.split_off(..count)? }))
        })
    }

    /// The keys and values.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        const LOOK_AHEAD: usize = 16;
        let Self { records, entries } = self;
        entries.iter().enumerate().map(move |(index, &entry)| {
            if let Some(&later) = entries.get(index + LOOK_AHEAD) {
                let record = records.as_ptr().wrapping_add(offset_of(later));
                [0, 56, 112].into_iter().for_each(|part| prefetch(record.wrapping_add(part)));
            }
            let key = key_at(records, offset_of(entry));
            let value = &records[key.end..][..length_at(records, offset_of(entry) + 4)];
            (&records[key.start + PARTITION..key.end], value)
        })
    }
}
