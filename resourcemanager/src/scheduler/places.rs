//! The hosts or racks that an ask prefers.

use std::cell::Cell;

use xxhash_rust::xxh3::xxh3_64;

/// Stands for the name of a host or a rack, which need not be in the cluster yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place(u64);

impl Place {
    pub fn named(name: &str) -> Self {
        Self(xxh3_64(name.as_bytes()))
    }

    fn bit(self) -> (usize, u64) {
        ((self.0 >> 6) as usize % FILTER_WORDS, 1 << (self.0 % 64))
    }
}

const FILTER_WORDS: usize = 8;

/// How many containers would best be at each place.
#[derive(Default)]
pub struct Places {
    /// Rules out most other places without a search.
    filter: [u64; FILTER_WORDS],
    /// In order. An entry stays when its count reaches zero.
    counts: Vec<(Place, u32)>,
    /// A round, and how many entries were found to have no room in it.
    tried: Cell<(u64, usize)>,
}

impl<'a> FromIterator<(&'a String, &'a u32)> for Places {
    fn from_iter<I: IntoIterator<Item = (&'a String, &'a u32)>>(named: I) -> Self {
        let mut counts: Vec<_> =
            named.into_iter().map(|(name, &count)| (Place::named(name), count)).collect();
        counts.retain(|&(_, count)| count > 0);
        counts.sort_unstable();
        let mut filter = [0; FILTER_WORDS];
        for (word, bit) in counts.iter().map(|(place, _)| place.bit()) {
            filter[word] |= bit;
        }
        Self { filter, counts, tried: Cell::default() }
    }
}

impl Places {
    pub fn len(&self) -> usize {
        self.counts.len()
    }

    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Place> {
        self.counts.iter().map(|&(place, _)| place)
    }

    fn position(&self, place: Place) -> Option<usize> {
        let (word, bit) = place.bit();
        if self.filter[word] & bit == 0 {
            return None;
        }
        self.counts.binary_search_by_key(&place, |&(place, _)| place).ok()
    }

    /// `None` if the place was never wanted.
    pub(super) fn wanted_at(&self, place: Place) -> Option<u32> {
        self.position(place).map(|position| self.counts[position].1)
    }

    pub(super) fn wants(&self, place: Place) -> bool {
        self.wanted_at(place).is_some_and(|count| count > 0)
    }

    pub(super) fn deduct(&mut self, place: Place) {
        if let Some(position) = self.position(place) {
            self.counts[position].1 = self.counts[position].1.saturating_sub(1);
        }
    }

    /// The first room that `look` finds at a wanted place. Room only shrinks during a round, so no place is
    /// looked at in vain twice.
    pub(super) fn search<T>(&self, round: u64, look: impl Fn(Place) -> Option<T>) -> Option<T> {
        let (last_round, tried) = self.tried.get();
        let untried = self.counts.iter().enumerate().skip(if last_round == round { tried } else { 0 });
        let mut wanted = untried.filter(|(_, (_, count))| *count > 0);
        let found = wanted.find_map(|(position, &(place, _))| Some((look(place)?, position)));
        self.tried.set((round, found.as_ref().map_or(self.counts.len(), |&(_, position)| position)));
        found.map(|(room, _)| room)
    }
}
