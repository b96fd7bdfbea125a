//! The arithmetic of resources and shares.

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
