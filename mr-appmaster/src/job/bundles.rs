//! Running slight maps in bundles: one attempt, with one output, for a map and the next few, its followers.
//!
//! Every reduce reads from every output, so 100,000 tiny ones would cost far more than their records do.
//! Followers are offered only while the maps before have proved slight, and the worker takes as many as it
//! gets through in a moment. From its first win on, a bundle is one task, under its first map's number.

use std::ops::Range;

use ryarn_mapreduce::wire::Done;
use ryarn_proto::ContainerId;

use super::tasks::Task;
use super::{Attempt, Job, Kind, Run, State, Worker};

const MAX_FOLLOWERS: u32 = 4096;
/// Bounds on the followers' input, and on the message that names it.
const MAX_BYTES: u64 = 32 << 20;
const MAX_PIECES: usize = 8192;

/// How many maps follow an attempt's own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Followers {
    /// The worker may stop short.
    Offered(u32),
    /// They were in the output that is being made again.
    Fixed(u32),
}

impl Followers {
    pub fn count(self) -> u32 {
        let (Self::Offered(count) | Self::Fixed(count)) = self;
        count
    }

    /// Their attempts, which are numbered as their leader's is.
    pub fn attempts(self, leader: Attempt) -> impl Iterator<Item = Attempt> {
        (1..=self.count()).map(move |step| Attempt { task: leader.task + step, ..leader })
    }
}

impl Run {
    /// The followers that are still tasks of their own.
    fn offered(&self) -> Range<u32> {
        let first = self.attempt.task + 1;
        first..first + if let Followers::Offered(count) = self.followers { count } else { 0 }
    }
}

impl Task {
    fn may_be_bundled(&self) -> bool {
        self.followers.is_none() && self.failures == 0 && !self.runs_alone
    }
}

impl Job {
    /// Takes the followers of an attempt that has just been launched out of their line.
    pub(super) fn recruit_followers(&mut self, leader: Attempt) -> Followers {
        let tasks = &mut self.tasks[leader.kind as usize];
        let task = &tasks.all[leader.task as usize];
        if leader.kind == Kind::Reduce || self.offer == 0 || !task.may_be_bundled() {
            return Followers::Fixed(task.followers.unwrap_or(0));
        }
        // Enough are left for every worker to have another turn, so that all end together.
        let share = tasks.waiting.len() / (tasks.running.len() + 1);
        let (mut bytes, mut pieces, mut count) = (0u64, 0, 0);
        for next in (leader.task + 1..).take(share.min(self.offer as usize)) {
            let Some(split) = self.plan.splits.get(next as usize) else { break };
            bytes = split.pieces.iter().fold(bytes, |sum, piece| sum.saturating_add(piece.length));
            pieces += split.pieces.len();
            let task = &tasks.all[next as usize];
            let is_free = task.may_be_bundled() && task.launches == leader.number && tasks.waiting.has(next);
            if !is_free || bytes > MAX_BYTES || pieces > MAX_PIECES {
                break;
            }
            tasks.task(next).launches += 1;
            tasks.waiting.remove(next);
            count += 1;
        }
        Followers::Offered(count)
    }

    pub(super) fn take_back_followers(&mut self, run: &Run) {
        let now = self.now();
        self.tasks_mut(Kind::Map).waiting.add(run.offered(), &[], now);
    }

    /// Learns from an attempt that has succeeded, and returns how many followers it has run.
    pub(super) fn settle_followers(&mut self, run: &Run, done: &Done) -> u32 {
        let count = match run.followers {
            Followers::Offered(offered) => done.followers.min(offered),
            Followers::Fixed(count) => count,
        };
        for untouched in run.offered().skip(count as usize) {
            self.tasks_mut(Kind::Map).task(untouched).launches -= 1;
        }
        if run.attempt.kind == Kind::Map && self.plan.bundles_maps {
            self.offer = if done.is_slight { (2 * count + 1).min(MAX_FOLLOWERS) } else { 0 };
        }
        count
    }

    /// Which of the maps in a container has failed, given its place among them. If that is not known, none is
    /// charged, and each will run alone.
    pub(super) fn find_culprit(&mut self, container: ContainerId, place: Option<u32>) -> Option<Attempt> {
        let Some(Worker { state: State::Running(run), .. }) = self.workers.get(&container) else {
            return None;
        };
        let (leader, offered) = (run.attempt, run.offered());
        if offered.is_empty() {
            return Some(leader);
        }
        let suspects = leader.task..offered.end;
        let culprit = place.and_then(|place| suspects.clone().nth(place as usize));
        if culprit.is_none() {
            suspects.for_each(|task| self.tasks_mut(Kind::Map).task(task).runs_alone = true);
        }
        culprit.map(|task| Attempt { task, ..leader })
    }
}
