//! Counters: a task's own, and Hadoop's standard names.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use crate::progress::Progress;
use crate::wire::is_peak;

/// A number that is summed over the job's successful tasks. Get one from [`Task::counter`](crate::Task::counter).
#[derive(Clone, Debug)]
pub struct Counter(Rc<Cell<i64>>, Arc<Progress>);

impl Counter {
    pub(crate) fn new(progress: Arc<Progress>) -> Self {
        Self(Rc::default(), progress)
    }

    /// Adds to it. As in Hadoop, this also shows that the task is not hung.
    #[inline]
    pub fn add(&self, amount: i64) {
        self.0.set(self.0.get().wrapping_add(amount));
        self.1.beat();
    }

    pub(crate) fn value(&self) -> i64 {
        self.0.get()
    }
}

/// A finished job's counters.
#[derive(Clone, Debug, Default)]
pub struct Counters(BTreeMap<(String, String), i64>);

impl Counters {
    /// One counter's total, or zero if no task touched it.
    pub fn get(&self, group: &str, name: &str) -> i64 {
        self.0.get(&(group.into(), name.into())).copied().unwrap_or(0)
    }

    pub(crate) fn add_all(&mut self, counters: Vec<ryarn_proto::Counter>) {
        for counter in counters {
            let combine = if is_peak(&counter.name) { i64::max } else { i64::saturating_add };
            let total = self.0.entry((counter.group, counter.name));
            total.and_modify(|total| *total = combine(*total, counter.value)).or_insert(counter.value);
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn into_list(self) -> Vec<ryarn_proto::Counter> {
        self.0.into_iter().map(|((group, name), value)| ryarn_proto::Counter { group, name, value }).collect()
    }
}

/// A standard counter's group and name. The stray spaces are Hadoop's, and scripts match them.
pub(crate) type Standard = (&'static str, &'static str);

const FRAMEWORK: &str = "Map-Reduce Framework";
pub(crate) const MAP_INPUT_RECORDS: Standard = (FRAMEWORK, "Map input records");
pub(crate) const MAP_OUTPUT_RECORDS: Standard = (FRAMEWORK, "Map output records");
pub(crate) const MAP_OUTPUT_BYTES: Standard = (FRAMEWORK, "Map output bytes");
pub(crate) const MAP_OUTPUT_MATERIALIZED_BYTES: Standard = (FRAMEWORK, "Map output materialized bytes");
pub(crate) const COMBINE_INPUT_RECORDS: Standard = (FRAMEWORK, "Combine input records");
pub(crate) const COMBINE_OUTPUT_RECORDS: Standard = (FRAMEWORK, "Combine output records");
pub(crate) const SPILLED_RECORDS: Standard = (FRAMEWORK, "Spilled Records");
pub(crate) const SHUFFLED_MAPS: Standard = (FRAMEWORK, "Shuffled Maps ");
pub(crate) const MERGED_MAP_OUTPUTS: Standard = (FRAMEWORK, "Merged Map outputs");
pub(crate) const REDUCE_SHUFFLE_BYTES: Standard = (FRAMEWORK, "Reduce shuffle bytes");
pub(crate) const REDUCE_INPUT_GROUPS: Standard = (FRAMEWORK, "Reduce input groups");
pub(crate) const REDUCE_INPUT_RECORDS: Standard = (FRAMEWORK, "Reduce input records");
pub(crate) const REDUCE_OUTPUT_RECORDS: Standard = (FRAMEWORK, "Reduce output records");
pub(crate) const CPU_MILLIS: Standard = (FRAMEWORK, "CPU time spent (ms)");
pub(crate) const PEAK_MAP_MEMORY: Standard = (FRAMEWORK, "Peak Map Physical memory (bytes)");
pub(crate) const PEAK_REDUCE_MEMORY: Standard = (FRAMEWORK, "Peak Reduce Physical memory (bytes)");
pub(crate) const BYTES_READ: Standard = ("File Input Format Counters ", "Bytes Read");
pub(crate) const BYTES_WRITTEN: Standard = ("File Output Format Counters ", "Bytes Written");
pub(crate) const SHUFFLED_IN_PLACE: Standard = ("Shuffle", "Bytes read in place");
pub(crate) const SHUFFLED_OVER_NETWORK: Standard = ("Shuffle", "Bytes fetched from other nodes");
