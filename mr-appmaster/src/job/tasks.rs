//! Tasks and their attempts.

use std::collections::BTreeSet;

use ryarn_proto::{AttemptId, Resources};

/// Each master numbers a task's attempts from its own multiple of this, as in Hadoop, so that names never
/// collide. It also ends a job whose task is killed again and again.
pub(super) const ATTEMPTS_PER_MASTER: u32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Map,
    Reduce,
}

impl Kind {
    /// In the order in which they get room.
    pub const ALL: [Self; 2] = [Self::Map, Self::Reduce];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Map => "map",
            Self::Reduce => "reduce",
        }
    }
}

/// One run of a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Attempt {
    pub kind: Kind,
    pub task: u32,
    /// Counts from 0 under each master.
    pub number: u32,
}

impl Attempt {
    /// Hadoop's form of its id, under the given master.
    pub fn name(self, master: AttemptId) -> String {
        let AttemptId { cluster_timestamp, application, number: generation } = master;
        let number =
            u64::from(generation.saturating_sub(1)) * u64::from(ATTEMPTS_PER_MASTER) + u64::from(self.number);
        let letter = &self.kind.name()[..1];
        format!("attempt_{cluster_timestamp}_{application:04}_{letter}_{:06}_{number}", self.task)
    }

    /// The task that an attempt's name says it belongs to.
    pub(super) fn task_in(name: &str) -> Option<u32> {
        name.rsplit('_').nth(1)?.parse().ok()
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Task {
    pub(super) launches: u32,
    pub(super) failures: u32,
    /// How often a reduce could not read this map's output.
    pub(super) complaints: u32,
    /// Whether an attempt has ever won. A map may win again, after its output was lost.
    pub(super) has_won: bool,
}

/// All the maps, or all the reduces.
pub(super) struct Tasks {
    kind: Kind,
    pub(super) size: Resources,
    pub(super) max_attempts: u32,
    pub(super) all: Vec<Task>,
    pub(super) waiting: BTreeSet<u32>,
    pub(super) done: usize,
    /// Containers that were started for these tasks, and have not connected yet.
    pub(super) starting: usize,
    pub(super) running: usize,
    pub(super) totals: Totals,
}

/// What Hadoop's `Job Counters` say of one kind of task.
#[derive(Default)]
pub(super) struct Totals {
    pub(super) launched: i64,
    pub(super) failed: i64,
    pub(super) killed: i64,
    pub(super) millis: i64,
}

impl Tasks {
    pub(super) fn new(kind: Kind, count: usize, size: Option<Resources>, max_attempts: u32) -> Self {
        Self {
            kind,
            size: size.unwrap_or_default(),
            max_attempts,
            all: vec![Task::default(); count],
            waiting: (0..).take(count).collect(),
            done: 0,
            starting: 0,
            running: 0,
            totals: Totals::default(),
        }
    }

    pub(super) fn task(&mut self, task: u32) -> &mut Task {
        &mut self.all[task as usize]
    }

    /// Begins an attempt of the first task that waits.
    pub(super) fn launch(&mut self) -> Option<Attempt> {
        let task = self.waiting.pop_first()?;
        let number = self.task(task).launches;
        self.task(task).launches += 1;
        self.running += 1;
        self.totals.launched += 1;
        Some(Attempt { kind: self.kind, task, number })
    }

    pub(super) fn are_done(&self) -> bool {
        self.done == self.all.len()
    }
}
