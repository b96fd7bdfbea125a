//! The arithmetic of shares, and of what masters may hold.

use std::collections::BTreeMap;

use ryarn_proto::Resources;

/// Each quantity of `size` that is not zero, with the same quantity of `other`.
pub fn quantities<'a>(
    size: &'a Resources,
    other: &'a Resources,
) -> impl Iterator<Item = (&'a str, u64, u64)> {
    let named = (size.named.iter())
        .map(|(name, &amount)| (name.as_str(), amount, other.named.get(name).copied().unwrap_or(0)));
    [("memory", size.memory_mib, other.memory_mib), ("vcores", size.cpu_millis, other.cpu_millis)]
        .into_iter()
        .chain(named)
        .filter(|&(_, amount, _)| amount > 0)
}

fn fraction(held: u64, total: u64) -> f64 {
    if total == 0 { 0.0 } else { held as f64 / total as f64 }
}

/// The largest fraction of any one of the cluster's resources.
pub fn dominant_share(held: &Resources, total: &Resources) -> f64 {
    let plain = fraction(held.memory_mib, total.memory_mib).max(fraction(held.cpu_millis, total.cpu_millis));
    if held.named.is_empty() {
        return plain;
    }
    quantities(held, total).map(|(_, held, total)| fraction(held, total)).fold(plain, f64::max)
}

/// The dominant share among the resources that a container of `size` uses.
pub fn share_like(size: &Resources, held: &Resources, total: &Resources) -> f64 {
    let pairs = quantities(size, held).zip(quantities(size, total));
    pairs.map(|((.., held), (.., total))| fraction(held, total)).fold(0.0, f64::max)
}

/// How many containers of `size` fit in `room`.
pub fn copies(size: &Resources, room: &Resources) -> u64 {
    quantities(size, room).map(|(_, size, room)| room / size).min().unwrap_or(u64::MAX)
}

pub fn times(size: &Resources, count: u64) -> Resources {
    size.map(|amount| amount.saturating_mul(count))
}

pub fn plus(mut amounts: Resources, more: &Resources) -> Resources {
    amounts += more;
    amounts
}

pub fn minus(mut amounts: Resources, less: &Resources) -> Resources {
    amounts -= less;
    amounts
}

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
