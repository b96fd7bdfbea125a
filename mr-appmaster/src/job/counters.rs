//! The sum of the counters of the maps, or of the reduces.

use std::collections::HashMap;

use ryarn_mapreduce::wire::MAX_COUNTERS;
use ryarn_proto::Counter;

use super::report::shorten;

const LONGEST_NAME: usize = 128;

#[derive(Clone, Default)]
pub(super) struct Counters {
    /// In the order in which tasks first gave them.
    pub(super) sums: Vec<Counter>,
    places: HashMap<(String, String), usize>,
}

impl Counters {
    /// Adds one task's counters, and says whether there was room for all.
    pub(super) fn add(&mut self, counters: Vec<Counter>) -> bool {
        self.add_up_to(counters, MAX_COUNTERS)
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.add_up_to(other.sums.clone(), usize::MAX);
    }

    fn add_up_to(&mut self, counters: Vec<Counter>, limit: usize) -> bool {
        let mut all_fit = true;
        for Counter { group, name, value } in counters {
            let key = (shorten(group, LONGEST_NAME), shorten(name, LONGEST_NAME));
            if let Some(&place) = self.places.get(&key) {
                let sum = &mut self.sums[place].value;
                *sum = if key.1.starts_with("Peak ") { value.max(*sum) } else { value.saturating_add(*sum) };
            } else if self.sums.len() < limit {
                self.places.insert(key.clone(), self.sums.len());
                self.sums.push(Counter { group: key.0, name: key.1, value });
            } else {
                all_fit = false;
            }
        }
        all_fit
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
            counters.add(vec![counter("n", value), counter("Peak n", value % 10)]);
        }
        assert_eq!(counters.sums, [counter("n", i64::MAX), counter("Peak n", 7)]);
    }

    #[test]
    fn maps_with_too_many_counters_leave_room_for_the_reduces() {
        let mut counters = Counters::default();
        assert!(!counters.add((0..=MAX_COUNTERS).map(|n| counter(&n.to_string(), 1)).collect()));
        let mut of_reduces = Counters::default();
        assert!(of_reduces.add(vec![counter("Reduce input groups", 1), counter("0", 1)]));
        counters.merge(&of_reduces);
        assert_eq!(counters.sums.len(), MAX_COUNTERS + 1);
    }
}
