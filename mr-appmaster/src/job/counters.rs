//! The sum of the counters of the maps, or of the reduces.

use std::collections::HashMap;

use prost::Message;
use ryarn_mapreduce::wire::{MAX_COUNTER_NAME, MAX_COUNTERS, is_peak};
use ryarn_proto::Counter;

use super::report::shorten;

#[derive(Clone)]
struct Sum {
    group: String,
    name: String,
    /// Wide, so that a task's share can be taken out again exactly.
    value: i128,
}

#[derive(Clone, Default)]
pub(super) struct Counters {
    /// In the order in which tasks first gave them.
    sums: Vec<Sum>,
    places: HashMap<(String, String), usize>,
}

/// What one task has added to the sums. It is kept encoded, as a job may have a million maps.
#[derive(Clone, Default)]
pub(super) struct Share(Box<[u8]>);

#[derive(Message)]
struct Addends {
    #[prost(sint64, repeated, tag = "1")]
    by_place: Vec<i64>,
}

impl Counters {
    /// Puts a task's counters in the place of its earlier `share`, and says whether there was room for all.
    pub(super) fn replace(&mut self, share: &mut Share, counters: Vec<Counter>) -> bool {
        self.subtract(share);
        let (mut addends, mut all_fit) = (Addends::default(), true);
        for counter in counters {
            let Some((place, added)) = self.add(counter, MAX_COUNTERS) else {
                all_fit = false;
                continue;
            };
            addends.by_place.resize(addends.by_place.len().max(place + 1), 0);
            addends.by_place[place] = addends.by_place[place].saturating_add(added);
        }
        *share = Share(addends.encode_to_vec().into());
        all_fit
    }

    /// Peaks stay, as they were reached all the same.
    pub(super) fn subtract(&mut self, share: &mut Share) {
        let addends = Addends::decode(&*std::mem::take(share).0).unwrap_or_default();
        self.sums.iter_mut().zip(addends.by_place).for_each(|(sum, added)| sum.value -= i128::from(added));
    }

    pub(super) fn merge(&mut self, other: &Self) {
        for counter in other.totals() {
            self.add(counter, usize::MAX);
        }
    }

    pub(super) fn totals(&self) -> impl Iterator<Item = Counter> {
        self.sums.iter().cloned().map(|Sum { group, name, value }| Counter {
            group,
            name,
            value: value.clamp(i64::MIN.into(), i64::MAX.into()) as i64,
        })
    }

    /// Returns the counter's place and what was added there, unless it would be one more than `limit`.
    fn add(&mut self, Counter { group, name, value }: Counter, limit: usize) -> Option<(usize, i64)> {
        let key = (shorten(group, MAX_COUNTER_NAME), shorten(name, MAX_COUNTER_NAME));
        let place = match self.places.get(&key) {
            Some(&place) => place,
            None if self.sums.len() >= limit => return None,
            None => {
                self.places.insert(key.clone(), self.sums.len());
                self.sums.push(Sum { group: key.0, name: key.1, value: 0 });
                self.sums.len() - 1
            }
        };
        let sum = &mut self.sums[place];
        if is_peak(&sum.name) {
            sum.value = sum.value.max(value.into());
            return Some((place, 0));
        }
        sum.value += i128::from(value);
        Some((place, value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counter(name: &str, value: i64) -> Counter {
        Counter { group: "g".into(), name: name.into(), value }
    }

    #[test]
    fn values_are_summed_and_peaks_are_not() {
        let mut counters = Counters::default();
        for value in [3, i64::MAX, 2] {
            counters.replace(&mut Share::default(), vec![counter("n", value), counter("Peak n", value % 10)]);
        }
        assert_eq!(Vec::from_iter(counters.totals()), [counter("n", i64::MAX), counter("Peak n", 7)]);
    }

    #[test]
    fn a_tasks_second_counters_replace_its_first() {
        let (mut counters, mut share) = (Counters::default(), Share::default());
        counters.replace(&mut Share::default(), vec![counter("other", 1), counter("n", 5)]);
        counters.replace(&mut share, vec![counter("n", i64::MAX), counter("first", -4)]);
        counters.replace(&mut share, vec![counter("n", 2)]);
        assert_eq!(Vec::from_iter(counters.totals().map(|counter| counter.value)), [1, 7, 0]);
    }

    #[test]
    fn names_of_the_greatest_length_stay_apart() {
        let half = "n".repeat(MAX_COUNTER_NAME / 2);
        let given = ["a", "b"].map(|middle| counter(&format!("{half}{middle}{half}"), 1));
        let mut counters = Counters::default();
        counters.replace(&mut Share::default(), given.to_vec());
        assert_eq!(Vec::from_iter(counters.totals()), given);
    }

    #[test]
    fn maps_with_too_many_counters_leave_room_for_the_reduces() {
        let [mut counters, mut of_reduces] = [(); 2].map(|()| Counters::default());
        let too_many = (0..=MAX_COUNTERS).map(|n| counter(&n.to_string(), 1)).collect();
        assert!(!counters.replace(&mut Share::default(), too_many));
        let few = vec![counter("Reduce input groups", 1), counter("0", 1)];
        assert!(of_reduces.replace(&mut Share::default(), few));
        counters.merge(&of_reduces);
        assert_eq!(counters.totals().count(), MAX_COUNTERS + 1);
    }
}
