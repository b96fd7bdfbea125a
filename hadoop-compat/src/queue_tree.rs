//! ryarn's list of queues, seen as Hadoop's tree under `root`.

use ryarn_proto::Queue;

pub const ROOT: &str = "root";

/// The queue that holds all others, and this share of the cluster. It has no name in ryarn.
pub fn root(share: f64) -> Queue {
    Queue { guarantee: 1.0, maximum: 1.0, share, ..Queue::default() }
}

/// Hadoop's path to a queue.
pub fn path(queue: &Queue) -> String {
    if queue.name.is_empty() { ROOT.into() } else { format!("{ROOT}.{}", queue.name) }
}

/// A queue's name in ryarn, from Hadoop's path to it.
pub fn without_root(path: &str) -> &str {
    path.strip_prefix("root.").unwrap_or(path)
}

/// The native name of a queue that Hadoop's callers may name from `root`, or by its last part if that is unique.
pub fn native_name(name: &str, queues: &[Queue]) -> String {
    if queues.iter().any(|queue| queue.name == name) {
        return name.into();
    }
    let leaves = queues.iter().filter(|queue| queue.leaf && last_part(queue) == name);
    match Vec::from_iter(leaves)[..] {
        [only] => only.name.clone(),
        _ => without_root(name).into(),
    }
}

fn split(queue: &Queue) -> (&str, &str) {
    queue.name.rsplit_once('.').unwrap_or(("", &queue.name))
}

/// A queue's name within its parent.
pub fn last_part(queue: &Queue) -> &str {
    if queue.name.is_empty() { ROOT } else { split(queue).1 }
}

pub fn is_child(queue: &Queue, parent: &Queue) -> bool {
    split(queue).0 == parent.name
}

/// Whether the queue of this name is `outer`, or below it.
pub fn is_within(name: &str, outer: &Queue) -> bool {
    let rest = name.strip_prefix(&outer.name);
    outer.name.is_empty() || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Hadoop gives a queue's limits as parts of its parent's, and its use as a part of its guarantee.
pub struct Capacities {
    pub guarantee: f64,
    pub maximum: f64,
    pub used: f64,
}

impl Capacities {
    pub fn of(queue: &Queue, parent: &Queue) -> Self {
        // Without a guarantee, use is measured against the whole cluster.
        let part = |own: f64, whole: f64| if whole > 0.0 { own / whole } else { own };
        Self {
            guarantee: part(queue.guarantee, parent.guarantee),
            maximum: part(queue.maximum, parent.maximum),
            used: part(queue.share, queue.guarantee),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leaf(name: &str) -> Queue {
        Queue { name: name.into(), leaf: true, ..Queue::default() }
    }

    #[test]
    fn a_queue_goes_by_any_of_hadoops_names_for_it() {
        let queues = ["a.x", "a.y", "b.y", "x"].map(leaf);
        let named = |name, known: usize| native_name(name, &queues[..known]);
        assert_eq!(
            [named("root.a.x", 4), named("x", 3), named("x", 4), named("y", 4)],
            ["a.x", "a.x", "x", "y"]
        );
    }

    #[test]
    fn a_queue_is_within_whole_names_only() {
        assert_eq!(["a", "a.b", "ab"].map(|name| is_within(name, &leaf("a"))), [true, true, false]);
        assert!(is_within("a.b", &root(0.0)) && !is_child(&leaf("a.b"), &root(0.0)));
    }
}
