//! What masters may hold, so that many applications at once never leave each other no room to work.

use std::collections::BTreeMap;

use ryarn_proto::Resources;

use super::amounts::{minus, plus};

/// The masters on a node, or under a limit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Masters {
    pub held: Resources,
    /// The largest containers that they will ask for, and how many masters named each.
    promised: BTreeMap<Resources, u32>,
}

impl Masters {
    pub fn is_empty(&self) -> bool {
        self.promised.is_empty()
    }

    pub fn add(&mut self, size: &Resources, largest: &Resources) {
        self.held += size;
        *self.promised.entry(largest.clone()).or_default() += 1;
    }

    pub fn remove(&mut self, size: &Resources, largest: &Resources) {
        self.held -= size;
        self.promised.retain(|promised, masters| {
            *masters -= u32::from(promised == largest);
            *masters > 0
        });
    }

    /// Whether one more may come. Each master's largest container must still fit once the tasks have ended,
    /// so every running application can advance. Masters also leave half of the room to the work itself,
    /// unless the new one is the first here or `is_first` in its queue.
    pub fn admit(&self, room: &Resources, size: &Resources, largest: &Resources, is_first: bool) -> bool {
        let held = plus(self.held.clone(), size);
        let within_half = held.memory_mib <= room.memory_mib / 2 && held.cpu_millis <= room.cpu_millis / 2;
        (within_half || is_first || self.is_empty()) && {
            let rest = minus(room.clone(), &held);
            self.promised.keys().chain([largest]).all(|container| rest.covers(container))
        }
    }
}
