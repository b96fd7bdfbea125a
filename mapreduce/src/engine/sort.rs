//! Sorting records by cached windows of their keys.
//!
//! Entries are sorted as plain numbers. Only those whose windows are equal look at their keys again, to
//! skip what they have in common and to load the next window.

use super::memory::prefetch;
use super::run::shared_prefix;
use super::sort_buffer::key_at;

/// From the top: [`WINDOW`] bytes of the key, padded with zeros; how many of them are the key's, or one more
/// if the key goes on; and the record's offset, which makes the sort stable.
pub(super) type Entry = u128;

/// How many bytes must follow a key, so that a window can be loaded anywhere in it.
pub(super) const SLACK: usize = size_of::<Entry>();
const WINDOW: usize = 11;
const LOOK_AHEAD: usize = 24;

/// The entry of the record at `offset`, whose key has `left` more bytes from the start of `bytes`.
#[inline]
pub(super) fn entry(bytes: &[u8], left: usize, offset: usize) -> Entry {
    let loaded = bytes.first_chunk().map_or(0, |bytes| Entry::from_be_bytes(*bytes));
    loaded & !(Entry::MAX >> (8 * left.min(WINDOW))) | (left.min(WINDOW + 1) as Entry) << 32 | offset as Entry
}

#[inline]
pub(super) fn offset_of(entry: Entry) -> usize {
    entry as u32 as usize
}

#[inline]
fn is_undecided(left: Entry, right: Entry) -> bool {
    left >> 32 == right >> 32 && usize::from((left >> 32) as u8) > WINDOW
}

/// Sorts `entries`, which hold the first windows of the keys in `records`.
pub(super) fn sort(entries: &mut [Entry], records: &[u8]) {
    entries.sort_unstable();
    // Stretches whose windows, which start at the given depth, are all equal or all in order. A stack of
    // our own, since keys can be deep.
    let mut stack = vec![(entries, 0, Stretch::InOrder)];
    while let Some((mut stretch, mut depth, state)) = stack.pop() {
        if state == Stretch::Tied {
            depth = reload(stretch, records, depth + WINDOW);
            stretch.sort_unstable();
        }
        // Several ties are taken at once, so that the loads of their keys overlap.
        let (place, mut taken) = (stack.len(), 0);
        while let Some(start) = stretch.windows(2).position(|pair| is_undecided(pair[0], pair[1])) {
            if taken >= LOOK_AHEAD {
                stack.insert(place, (&mut stretch[start..], depth, Stretch::InOrder));
                break;
            }
            let length =
                stretch[start..].iter().take_while(|&&entry| is_undecided(stretch[start], entry)).count();
            let tied;
            (tied, stretch) = stretch[start..].split_at_mut(length);
            tied.iter().take(LOOK_AHEAD).for_each(|&entry| prefetch_key(records, entry, depth + WINDOW));
            stack.push((tied, depth, Stretch::Tied));
            taken += length;
        }
    }
}

#[derive(PartialEq)]
enum Stretch {
    InOrder,
    Tied,
}

/// Starts to load a record's lengths, and its key at `depth`.
#[inline]
fn prefetch_key(records: &[u8], entry: Entry, depth: usize) {
    let record = records.as_ptr().wrapping_add(offset_of(entry));
    prefetch(record);
    prefetch(record.wrapping_add(depth + 2 * WINDOW));
}

/// Loads windows from the first byte, at `depth` or later, in which the keys differ, and returns its depth.
fn reload(entries: &mut [Entry], records: &[u8], mut depth: usize) -> usize {
    let ahead = |entries: &[Entry], index: usize, depth: usize| {
        if let Some(&entry) = entries.get(index + LOOK_AHEAD) {
            prefetch_key(records, entry, depth);
        }
    };
    let rest_of = |entry: Entry| &records[key_at(records, offset_of(entry))][depth..];
    let mut common = rest_of(entries[0]);
    for index in 1..entries.len() {
        ahead(entries, index, depth);
        common = &common[..shared_prefix(common, rest_of(entries[index]))];
        // Skipping less than this does not pay for the pass.
        if common.len() < WINDOW / 2 {
            common = &[];
            break;
        }
    }
    depth += common.len();
    for index in 0..entries.len() {
        ahead(entries, index, depth);
        let offset = offset_of(entries[index]);
        let key = key_at(records, offset);
        entries[index] = entry(&records[key.start + depth..], key.len() - depth, offset);
    }
    depth
}
