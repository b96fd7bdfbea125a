//! Running a slow attempt's task again on another node.
//!
//! An attempt is compared with the finished ones of its kind, scaled by size. When no task waits, a straggler
//! gets a backup, and the first to finish wins. While tasks wait a backup would take their room, so an attempt
//! that is far behind is moved instead: stopped, which frees its room, and begun again elsewhere. So is a
//! frozen one that gets no backup, as on a cluster of one node.

use std::cmp::Reverse;
use std::time::Duration;

use ryarn_proto::ContainerId;

use super::{Job, Kind, Run, State, Time, Worker};

/// Equal tasks differ by up to this factor and these seconds, so no attempt is judged before that.
const SPREAD: f64 = 2.0;
const JITTER: f64 = 0.05;
/// The seconds that a new attempt must gain, to be worth its container and the doubt in the estimates.
const LEAST_GAIN: f64 = 0.1;
/// An attempt is moved only if it has this many times a new one's duration still to go.
const MOVE_FACTOR: f64 = 3.0;
/// A worker that is not frozen speaks at least twice a second.
const FROZEN_AFTER: Duration = Duration::from_secs(2);
/// How long a frozen attempt may keep its room while it has no backup.
const FROZEN_LIMIT: Duration = Duration::from_secs(10);
/// How long to ask for no backups after the cluster turned out to have no other node.
const PAUSE: Duration = Duration::from_secs(10);

/// The most backups at once.
fn max_backups(running: usize) -> usize {
    (running / 10).max(4)
}

/// The most moves in all. They throw work away, in vain if the task is slow by nature.
fn max_moves(tasks: usize) -> usize {
    (tasks / 100).max(2)
}

/// What the winners of one kind have taken.
#[derive(Default)]
pub(super) struct Pace {
    count: f64,
    seconds: f64,
    size: f64,
}

impl Pace {
    pub(super) fn add(&mut self, time: Duration, size: u64, tasks: u32) {
        self.count += f64::from(tasks);
        self.seconds += time.as_secs_f64();
        self.size += size.max(1) as f64;
    }

    /// The seconds that so many tasks should take. Small ones get the mean, as some costs are fixed.
    fn expected(&self, size: u64, tasks: u32) -> Option<f64> {
        (self.count > 0.0)
            .then(|| self.seconds * (size as f64 / self.size).max(f64::from(tasks) / self.count))
    }
}

/// In seconds.
struct Outlook {
    /// How long the attempt has still to go.
    remaining: f64,
    /// How long a new one would take.
    afresh: f64,
}

impl Job {
    /// Whether a backup would take nothing from a task that waits, or from another application.
    pub(super) fn may_back_up(&self, kind: Kind) -> bool {
        let has_input = kind == Kind::Map || self.tasks(Kind::Map).are_done();
        has_input && self.tasks(kind).waiting.is_empty() && !self.owes_room()
    }

    pub(super) fn pause_speculation(&mut self) {
        self.speculate_from = self.now() + PAUSE;
        self.tasks.iter_mut().for_each(|tasks| tasks.stragglers.clear());
    }

    /// Counts an attempt's time as the price of speculation.
    pub(super) fn write_off(&mut self, container: ContainerId) {
        if let Some(Worker { state: State::Running(run), .. }) = self.workers.get(&container) {
            self.tasks[run.attempt.kind as usize].totals.duplicated_millis += run.millis(self.clock.now());
        }
    }

    pub(super) fn speculate(&mut self, kind: Kind) {
        let is_on = [self.plan.speculate_maps, self.plan.speculate_reduces][kind as usize];
        if !is_on {
            return;
        }
        self.move_the_frozen(kind);
        if self.now() < self.speculate_from {
            return;
        }
        self.move_the_slowest(kind);
        let tasks = self.tasks(kind);
        let (mut stragglers, mut doubled) = (Vec::new(), 0);
        for (_, node, run) in self.runs(kind) {
            let task = run.attempt.task;
            if tasks.containers_of(task).count() > 1 {
                doubled += 1;
            } else if tasks.all[task as usize].failures < tasks.max_attempts {
                stragglers.extend(self.gain(run).map(|gain| (Reverse(gain), task, node)));
            }
        }
        stragglers.sort();
        stragglers.truncate(max_backups(tasks.running.len()).saturating_sub(doubled / 2));
        self.tasks_mut(kind).stragglers =
            stragglers.into_iter().map(|(_, task, node)| (task, node)).collect();
    }

    pub(super) fn is_frozen(&self, run: &Run) -> bool {
        self.now() - run.heard >= FROZEN_AFTER
    }

    /// How many milliseconds a backup would save, if that is enough.
    fn gain(&self, run: &Run) -> Option<u64> {
        if self.is_frozen(run) {
            return Some(u64::MAX);
        }
        // A new reduce would first have lost maps made again, which is too dear for one that still moves.
        if run.attempt.kind == Kind::Reduce && self.outputs.any_is_lost() {
            return None;
        }
        let gain = self.outlook(run).map(|outlook| outlook.remaining - outlook.afresh)?;
        (gain > LEAST_GAIN).then_some((gain * 1000.0) as u64)
    }

    /// `None` for an attempt that is not overdue.
    fn outlook(&self, run: &Run) -> Option<Outlook> {
        let age = |time: Time| (self.now() - time).as_secs_f64();
        let afresh =
            self.tasks(run.attempt.kind).pace.expected(self.size_of(run), 1 + run.followers.count())?;
        let elapsed = age(run.working_since);
        if elapsed <= SPREAD * afresh + JITTER {
            return None;
        }
        // What has stood still for a while is likely to stand as long again.
        let remaining = match f64::from(run.share) {
            // A map's sort and a part's sync come now, and are slow at times.
            1.0 => age(run.advanced) / 2.0,
            0.0 => age(run.advanced),
            share => age(run.advanced).max(elapsed * (1.0 - share) / share),
        };
        Some(Outlook { remaining, afresh })
    }

    /// A map's size is known even if its worker has said nothing.
    pub(super) fn size_of(&self, run: &Run) -> u64 {
        match run.attempt.kind {
            Kind::Map => (self.plan.splits[run.attempt.task as usize..][..=run.followers.count() as usize]
                .iter())
            .flat_map(|split| &split.pieces)
            .fold(0, |size: u64, piece| size.saturating_add(piece.length))
            .max(run.size),
            Kind::Reduce => run.size,
        }
    }

    /// Once for each task, in case it is the task that freezes its worker. After that the timeout decides.
    fn move_the_frozen(&mut self, kind: Kind) {
        let tasks = self.tasks(kind);
        let is_stuck = |run: &Run| {
            let task = run.attempt.task;
            self.now() - run.heard >= FROZEN_LIMIT
                && run.ending.is_none()
                && !tasks.all[task as usize].was_moved
                && tasks.containers_of(task).count() == 1
        };
        let stuck = self.runs(kind).filter(|(_, _, run)| is_stuck(run));
        for (container, task) in
            Vec::from_iter(stuck.map(|(container, _, run)| (container, run.attempt.task)))
        {
            self.tasks_mut(kind).task(task).was_moved = true;
            self.write_off(container);
            self.move_away(container, "its worker is frozen, and there is no room for a backup");
        }
    }

    fn move_the_slowest(&mut self, kind: Kind) {
        let tasks = self.tasks(kind);
        if tasks.waiting.is_empty() || tasks.moved >= max_moves(tasks.all.len()) {
            return;
        }
        let far_behind = self.runs(kind).filter_map(|(container, node, run)| {
            let Outlook { remaining, afresh } = self.outlook(run)?;
            let is_due = remaining > MOVE_FACTOR * afresh + LEAST_GAIN;
            (is_due && !tasks.all[run.attempt.task as usize].was_moved).then_some((
                remaining - afresh,
                container,
                node,
                run.attempt.task,
            ))
        });
        let Some((_, container, node, task)) = far_behind.max_by(|a, b| a.0.total_cmp(&b.0)) else { return };
        let is_elsewhere = |other| other != node && !self.nodes.blacklist().contains(&other);
        if self.workers.values().any(|worker| is_elsewhere(worker.node)) {
            let tasks = self.tasks_mut(kind);
            tasks.moved += 1;
            tasks.task(task).was_moved = true;
            self.write_off(container);
            self.move_away(container, "it is far slower than its peers, and other tasks wait for its room");
        }
    }
}
