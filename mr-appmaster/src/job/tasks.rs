//! Tasks and their attempts.

use std::collections::BTreeSet;

use ryarn_mapreduce::wire::{Distance, attempt_name};
use ryarn_proto::{AttemptId, ContainerId, Resources};

use super::counters::Share;
use super::locality::Locality;
use super::nodes::NodeIndex;
use super::speculation::Pace;
use super::waiting::Waiting;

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
        let number = u64::from(master.number.saturating_sub(1)) * u64::from(ATTEMPTS_PER_MASTER)
            + u64::from(self.number);
        attempt_name(master.application_id(), self.kind == Kind::Map, self.task, number)
    }

    /// The task that an attempt's name says it belongs to.
    pub(super) fn task_in(name: &str) -> Option<u32> {
        name.rsplit('_').nth(1)?.parse().ok()
    }
}

#[derive(Clone, Default)]
pub(super) struct Task {
    pub(super) launches: u32,
    pub(super) failures: u32,
    /// How often this map's output has turned out unreadable.
    pub(super) complaints: u32,
    /// Its latest winner's part in the counters. A map may win again, after its output was lost.
    pub(super) counted: Share,
    pub(super) is_done: bool,
    /// Once it has won: how many of the next maps are part of it.
    pub(super) followers: Option<u32>,
    /// Whether it was in a bundle that failed for a cause unknown.
    pub(super) runs_alone: bool,
    /// Whether an attempt has been stopped for being slow.
    pub(super) was_moved: bool,
    /// The nodes on which it has fared badly, the latest last.
    pub(super) shuns: Vec<NodeIndex>,
}

impl Task {
    pub(super) fn shun(&mut self, node: NodeIndex) {
        self.shuns.retain(|&other| other != node);
        self.shuns.push(node);
    }
}

/// All the maps, or all the reduces. Each is waiting, running or done.
pub(super) struct Tasks {
    kind: Kind,
    pub(super) size: Resources,
    pub(super) max_attempts: u32,
    pub(super) all: Vec<Task>,
    pub(super) waiting: Waiting,
    /// Each running attempt's task and container. A task with a backup is here twice.
    pub(super) running: BTreeSet<(u32, ContainerId)>,
    pub(super) done: usize,
    /// The tasks that deserve a backup, each with its slow attempt's node, the largest gain first.
    pub(super) stragglers: Vec<(u32, NodeIndex)>,
    /// How many attempts have been stopped for being slow.
    pub(super) moved: usize,
    pub(super) pace: Pace,
    pub(super) totals: Totals,
}

/// What Hadoop's `Job Counters` say of one kind of task.
#[derive(Default)]
pub(super) struct Totals {
    pub(super) failed: i64,
    pub(super) killed: i64,
    pub(super) millis: i64,
    /// The part of `millis` that went to attempts that lost a race, or were moved for being slow.
    pub(super) duplicated_millis: i64,
    /// The launches, by [`Distance`].
    by_distance: [i64; 4],
}

impl Totals {
    pub(super) fn count_launches(&mut self, distance: Distance, count: u32) {
        self.by_distance[distance as usize] += i64::from(count);
    }

    pub(super) fn launched(&self) -> i64 {
        self.by_distance.iter().sum()
    }

    pub(super) fn launched_at(&self, distance: Distance) -> i64 {
        self.by_distance[distance as usize]
    }
}

impl Tasks {
    pub(super) fn new(
        kind: Kind,
        count: usize,
        size: Option<Resources>,
        max_attempts: u32,
        locality: Locality,
    ) -> Self {
        Self {
            kind,
            size: size.unwrap_or_default(),
            max_attempts,
            all: vec![Task::default(); count],
            waiting: Waiting::new(count, locality),
            running: BTreeSet::new(),
            done: 0,
            stragglers: Vec::new(),
            moved: 0,
            pace: Pace::default(),
            totals: Totals::default(),
        }
    }

    pub(super) fn task(&mut self, task: u32) -> &mut Task {
        &mut self.all[task as usize]
    }

    /// Begins an attempt of a task that waits, or of a straggler.
    pub(super) fn launch(&mut self, task: u32, container: ContainerId, distance: Distance) -> Attempt {
        let number = self.task(task).launches;
        self.task(task).launches += 1;
        self.waiting.remove(task);
        self.forget_straggler(task);
        self.running.insert((task, container));
        self.totals.count_launches(distance, 1);
        Attempt { kind: self.kind, task, number }
    }

    pub(super) fn forget_straggler(&mut self, task: u32) {
        self.stragglers.retain(|&(straggler, _)| straggler != task);
    }

    /// The containers in which attempts of a task run.
    pub(super) fn containers_of(&self, task: u32) -> impl Iterator<Item = ContainerId> {
        let from_task = self.running.range((task, ContainerId::default())..);
        from_task.take_while(move |&&(other, _)| other == task).map(|&(_, container)| container)
    }

    pub(super) fn is_running(&self, task: u32) -> bool {
        self.containers_of(task).next().is_some()
    }

    pub(super) fn set_done(&mut self, task: u32, is_done: bool) {
        let was_done = std::mem::replace(&mut self.task(task).is_done, is_done);
        let followers = self.task(task).followers.unwrap_or(0);
        let size = 1 + followers as usize;
        self.done = self.done + size * usize::from(is_done) - size * usize::from(was_done);
        if is_done {
            (task..=task + followers).for_each(|task| self.waiting.remove(task));
        }
    }

    pub(super) fn are_done(&self) -> bool {
        self.done == self.all.len()
    }
}
