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
}

/// How many containers would best be at each place.
#[derive(Default)]
pub struct Places {
    /// Sorted. An entry stays when its count reaches zero.
    counts: Vec<(Place, u32)>,
    /// A round, and how many entries were found to have no room in it.
    tried: Cell<(u64, usize)>,
}

impl<'a> FromIterator<(&'a String, &'a u32)> for Places {
    fn from_iter<I: IntoIterator<Item = (&'a String, &'a u32)>>(named: I) -> Self {
        let mut counts: Vec<_> =
            named.into_iter().map(|(name, &count)| (Place::named(name), count)).collect();
        counts.retain(|&(_, count)| count > 0);
        counts.sort_unstable_by_key(|&(place, _)| place);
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
        self.counts.iter().map(|&(place, _)| place)
    }

    /// Places are hashes, so each lies near its share of the list. That costs one cache miss, and a hash map three.
    fn position(&self, place: Place) -> Option<usize> {
        const NEAR: usize = 12;
        let guess = (((place.0 >> 32) * self.len() as u64) >> 32) as usize;
        let is_beyond = |at: &usize| self.counts[*at].0 > place;
        let stop = match self.counts.get(guess)?.0 > place {
            true => (guess.saturating_sub(NEAR)..guess).rfind(|at| !is_beyond(at)),
            false => (guess + 1..self.len().min(guess + NEAR)).find(is_beyond).map(|at| at - 1),
        };
        match stop {
            Some(at) => (self.counts[at].0 == place).then_some(at),
            None => self.counts.binary_search_by_key(&place, |&(place, _)| place).ok(),
        }
    }

    /// `None` if the place was never wanted.
    pub(super) fn wanted_at(&self, place: Place) -> Option<u32> {
        self.position(place).map(|at| self.counts[at].1)
    }

    pub(super) fn wants(&self, place: Place) -> bool {
        self.wanted_at(place).is_some_and(|count| count > 0)
    }

    pub(super) fn deduct(&mut self, place: Place) {
        if let Some(at) = self.position(place) {
            self.counts[at].1 = self.counts[at].1.saturating_sub(1);
        }
    }

    /// The first room that `look` finds at a wanted place. Room only shrinks during a round, so no place is
    /// looked at in vain twice.
    pub(super) fn search<T>(&self, round: u64, look: impl Fn(Place) -> Option<T>) -> Option<T> {
        let (last_round, tried) = self.tried.get();
        let untried = self.counts.iter().enumerate().skip(if last_round == round { tried } else { 0 });
        let mut wanted = untried.filter(|&(_, &(_, count))| count > 0);
        let found = wanted.find_map(|(position, &(place, _))| Some((look(place)?, position)));
        self.tried.set((round, found.as_ref().map_or(self.counts.len(), |&(_, position)| position)));
        found.map(|(room, _)| room)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_place_keeps_its_own_count_in_a_list_of_any_length() {
        let names: Vec<String> = (0..4000).map(|number| format!("host-{number}")).collect();
        for length in [0, 1, 2, 30, 2000] {
            let counts = Vec::from_iter(1..=length);
            let mut places: Places = names.iter().zip(&counts).collect();
            names.iter().for_each(|name| places.deduct(Place::named(name)));
            for (number, name) in (0..).zip(&names) {
                assert_eq!(places.wanted_at(Place::named(name)), (number < length).then_some(number));
            }
        }
    }
}
