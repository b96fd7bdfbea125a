//! The hosts or racks that an ask prefers.

use std::cell::Cell;

use indexmap::IndexMap;
use xxhash_rust::xxh3::xxh3_64;

/// Stands for the name of a host or a rack, which need not be in the cluster yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place(u64);

impl Place {
    pub fn named(name: &str) -> Self {
        Self(xxh3_64(name.as_bytes()))
    }
}

/// How many containers would best be at each place.
#[derive(Default)]
pub struct Places {
    /// An entry stays when its count reaches zero.
    counts: IndexMap<Place, u32, foldhash::fast::FixedState>,
    /// A round, and how many entries were found to have no room in it.
    tried: Cell<(u64, usize)>,
}

impl<'a> FromIterator<(&'a String, &'a u32)> for Places {
    fn from_iter<I: IntoIterator<Item = (&'a String, &'a u32)>>(named: I) -> Self {
        let named = named.into_iter();
        let mut counts = IndexMap::with_capacity_and_hasher(named.size_hint().0, Default::default());
        counts
            .extend(named.filter(|&(_, &count)| count > 0).map(|(name, &count)| (Place::named(name), count)));
        Self { counts, tried: Cell::default() }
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
        self.counts.keys().copied()
    }

    /// `None` if the place was never wanted.
    pub(super) fn wanted_at(&self, place: Place) -> Option<u32> {
        self.counts.get(&place).copied()
    }

    pub(super) fn wants(&self, place: Place) -> bool {
        self.wanted_at(place).is_some_and(|count| count > 0)
    }

    pub(super) fn deduct(&mut self, place: Place) {
        if let Some(count) = self.counts.get_mut(&place) {
            *count = count.saturating_sub(1);
        }
    }

    /// The first room that `look` finds at a wanted place. Room only shrinks during a round, so no place is
    /// looked at in vain twice.
    pub(super) fn search<T>(&self, round: u64, look: impl Fn(Place) -> Option<T>) -> Option<T> {
        let (last_round, tried) = self.tried.get();
        let untried = self.counts.iter().enumerate().skip(if last_round == round { tried } else { 0 });
        let mut wanted = untried.filter(|&(_, (_, &count))| count > 0);
        let found = wanted.find_map(|(position, (&place, _))| Some((look(place)?, position)));
        self.tried.set((round, found.as_ref().map_or(self.counts.len(), |&(_, position)| position)));
        found.map(|(room, _)| room)
    }
}
