//! Arithmetic and text forms of resources.

use std::fmt;
use std::ops::{AddAssign, SubAssign};

use crate::Resources;

impl Resources {
    /// Memory and CPU, and nothing else.
    pub fn new(memory_mib: u64, cpu_millis: u64) -> Self {
        Self { memory_mib, cpu_millis, ..Self::default() }
    }

    /// Whether there is at least `wanted` of everything.
    #[inline]
    pub fn covers(&self, wanted: &Self) -> bool {
        self.memory_mib >= wanted.memory_mib
            && self.cpu_millis >= wanted.cpu_millis
            && (wanted.named.is_empty()
                || wanted.named.iter().all(|(name, amount)| self.named.get(name).unwrap_or(&0) >= amount))
    }

    #[inline]
    fn combine(&mut self, other: &Self, operation: fn(u64, u64) -> u64) {
        self.memory_mib = operation(self.memory_mib, other.memory_mib);
        self.cpu_millis = operation(self.cpu_millis, other.cpu_millis);
        if !other.named.is_empty() {
            self.combine_named(other, operation);
        }
    }

    fn combine_named(&mut self, other: &Self, operation: fn(u64, u64) -> u64) {
        for (name, &amount) in &other.named {
            let own = self.named.entry(name.clone()).or_default();
            *own = operation(*own, amount);
        }
        self.named.retain(|_, amount| *amount > 0);
    }

    /// With `change` applied to each quantity.
    #[inline]
    pub fn map(&self, change: impl Fn(u64) -> u64) -> Self {
        let mut changed = Self::new(change(self.memory_mib), change(self.cpu_millis));
        let named = self.named.iter().map(|(name, &amount)| (name.clone(), change(amount)));
        changed.named.extend(named.filter(|(_, amount)| *amount > 0));
        changed
    }

    /// Raises each quantity to at least `other`'s.
    pub fn raise_to(&mut self, other: &Self) {
        self.combine(other, u64::max);
    }
}

/// Saturates, because the amounts come from peers.
impl AddAssign<&Self> for Resources {
    #[inline]
    fn add_assign(&mut self, other: &Self) {
        self.combine(other, u64::saturating_add);
    }
}

/// Stops at zero.
impl SubAssign<&Self> for Resources {
    #[inline]
    fn sub_assign(&mut self, other: &Self) {
        self.combine(other, u64::saturating_sub);
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}, {} vcores", format_mib(self.memory_mib), self.cpu_millis as f64 / 1000.0)?;
        self.named.iter().try_for_each(|(name, amount)| write!(f, ", {amount} {name}"))
    }
}

/// Writes an amount of memory for people: `512 MiB`, `1.5 GiB`.
pub fn format_mib(mib: u64) -> String {
    match mib {
        ..1024 => format!("{mib} MiB"),
        _ => format!("{} GiB", (mib as f64 / 10.24).round() / 100.0),
    }
}

/// Reads a number of bytes such as `4096`, `512m` or `1.5GiB`. Units are binary, as in Hadoop.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_ascii_lowercase();
    let (number, unit) = lower.split_at(lower.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(lower.len()));
    let shift = match unit {
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        "t" | "tb" | "tib" => Some(40),
        _ => None,
    };
    match (number.trim().parse::<f64>(), shift) {
        (Ok(number), Some(shift)) if number >= 0.0 => Ok((number * (1u64 << shift) as f64) as u64),
        _ => Err(format!("{text:?} is not a size; write one like 512m or 4g")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_named_resource_counts_as_none() {
        let mut node = Resources::new(1024, 2000);
        let gpu = Resources { named: [("gpu".into(), 1)].into(), ..Resources::new(512, 0) };
        assert!(!node.covers(&gpu));
        node += &gpu;
        assert!(node.covers(&gpu));
        node -= &gpu;
        assert_eq!(node, Resources::new(1024, 2000));
    }

    #[test]
    fn sizes_are_binary() {
        assert_eq!(parse_size("4g"), Ok(4 << 30));
        assert_eq!(parse_size("1.5 MiB"), Ok(3 << 19));
        assert!(parse_size("-1m").is_err() && parse_size("4 apples").is_err() && parse_size("").is_err());
    }
}
