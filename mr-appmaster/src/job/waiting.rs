//! Tasks that wait for a container, in lines by the nodes that they would rather not run on.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Time;
use super::locality::{Locality, Place};
use super::nodes::NodeIndex;

/// How long a line stands still before it takes any node. The others may be full for hours.
const PATIENCE: Duration = Duration::from_secs(10);

struct Line {
    tasks: BTreeSet<u32>,
    since: Time,
}

/// No line is empty.
pub(super) struct Waiting {
    lines: BTreeMap<Vec<NodeIndex>, Line>,
    /// Indexes the line that shuns no node. For the others, getting away matters more.
    pub(super) locality: Locality,
}

impl Waiting {
    pub(super) fn new(count: usize, locality: Locality) -> Self {
        let mut waiting = Self { lines: BTreeMap::new(), locality };
        waiting.add((0..).take(count), &[], Time::ZERO);
        waiting
    }

    pub(super) fn add(&mut self, tasks: impl IntoIterator<Item = u32>, shuns: &[NodeIndex], now: Time) {
        let mut tasks = tasks.into_iter().peekable();
        if tasks.peek().is_some() {
            let line = self.lines.entry(shuns.into()).or_insert(Line { tasks: BTreeSet::new(), since: now });
            line.tasks.extend(tasks.inspect(|&task| self.locality.set_waiting(task, shuns.is_empty())));
        }
    }

    pub(super) fn remove(&mut self, task: u32) {
        self.locality.set_waiting(task, false);
        self.lines.retain(|_, line| !(line.tasks.remove(&task) && line.tasks.is_empty()));
    }

    pub(super) fn has(&self, task: u32) -> bool {
        self.lines.values().any(|line| line.tasks.contains(&task))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.lines.values().map(|line| line.tasks.len()).sum()
    }

    /// The nodes that each line shuns, and its tasks.
    pub(super) fn lines(&self) -> impl Iterator<Item = (&[NodeIndex], &BTreeSet<u32>)> {
        self.lines.iter().map(|(shuns, line)| (&shuns[..], &line.tasks))
    }

    /// Takes from a line the task that is closest to `place`, or else its first.
    pub(super) fn serve(&mut self, shuns: &[NodeIndex], place: Place, now: Time) -> Option<u32> {
        let line = self.lines.get_mut(shuns)?;
        line.since = now;
        let closest = shuns.is_empty().then(|| self.locality.closest(place)).flatten();
        let task = closest.or(line.tasks.first().copied())?;
        self.remove(task);
        Some(task)
    }

    /// Has a line that shuns every node forgive the one that failed it longest ago.
    pub(super) fn forgive_one(&mut self, shuns: &[NodeIndex], now: Time) {
        if let Some((_, later)) = shuns.split_first()
            && let Some(line) = self.lines.remove(shuns)
        {
            self.add(line.tasks, later, now);
        }
    }

    pub(super) fn any_is_choosy(&self) -> bool {
        self.lines.last_key_value().is_some_and(|(shuns, _)| !shuns.is_empty())
    }

    /// Has the lines that have stood still for long take any node.
    pub(super) fn lose_patience(&mut self, now: Time) {
        let stale =
            self.lines.extract_if(.., |shuns, line| !shuns.is_empty() && line.since + PATIENCE <= now);
        for (_, line) in stale.collect::<Vec<_>>() {
            self.add(line.tasks, &[], now);
        }
    }
}
