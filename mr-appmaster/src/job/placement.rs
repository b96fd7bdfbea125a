//! What runs in each container, and who makes room for whom.

use std::time::Duration;

use ryarn_proto::{ContainerId, Grant, Resources};

use super::demand::{Purpose, Want};
use super::nodes::NodeIndex;
use super::{Effect, Job, Kind, Run, Start, State, Worker};

/// How long maps wait for containers before a reduce makes room. The room that a failed map leaves comes
/// back sooner, and then no reduce's work is thrown away.
const YIELD_AFTER: Duration = Duration::from_secs(1);
/// The same for a map's backup. Room that is free is granted well within it.
const YIELD_TO_BACKUP_AFTER: Duration = Duration::from_millis(50);
/// So many tasks pay for new workers of their own size, of which more may fit.
const WORTH_RESIZING: usize = 64;

impl Job {
    pub(super) fn granted(&mut self, grant: Grant) {
        let Some(container) = grant.container else { return };
        let node = self.nodes.add(grant.access.clone().unwrap_or_default());
        self.nodes.set_rack(node, &grant.rack);
        self.tasks[Kind::Map as usize].waiting.locality.learn(self.nodes.place(node));
        if let Some(want) = self.demand.answered(grant.request_id).filter(|want| !self.welcomes(want, node)) {
            self.settle_for_less(&want);
        }
        let size = grant.size.clone().unwrap_or_default();
        // The grant may have crossed a lowered ask.
        let Some(want) = self.wanted().into_keys().find(|want| self.suits(want, node, &size)) else {
            return self.release(container);
        };
        self.demand.expect(&want);
        let start = Start { want, since: self.now(), is_late: false, failed_launches: self.failed_launches };
        self.workers.insert(container, Worker { node, size, state: State::Starting(start), has_room: true });
        self.effects.push(Effect::Start(grant));
    }

    /// The cluster has no node that this want would welcome.
    fn settle_for_less(&mut self, want: &Want) {
        let now = self.now();
        match want.purpose {
            Purpose::Retry => self.tasks_mut(want.kind).waiting.forgive_one(&want.shuns, now),
            Purpose::Backup => self.pause_speculation(),
            Purpose::Anywhere => {
                self.withdraw_asks(|_| true);
                self.nodes.pardon();
                self.effects.push(Effect::Log("no node is left but those that have failed the job".into()));
            }
        }
    }

    fn suits(&self, want: &Want, node: NodeIndex, size: &Resources) -> bool {
        self.welcomes(want, node) && size.covers(&self.tasks(want.kind).size)
    }

    /// Whether a worker that has run a task of this kind would only go on to many of another size.
    pub(super) fn is_ill_sized(&self, kind: Kind) -> bool {
        let other = self.tasks(if kind == Kind::Map { Kind::Reduce } else { Kind::Map });
        self.tasks(kind).waiting.is_empty()
            && other.waiting.len() >= WORTH_RESIZING
            && other.size != self.tasks(kind).size
    }

    /// Gives a free worker its next task, or else gives it back.
    pub(super) fn employ(&mut self, container: ContainerId, worker: Worker) {
        let want = self.ready().into_keys().find(|want| self.suits(want, worker.node, &worker.size));
        let Some((kind, task)) = want.and_then(|want| Some((want.kind, self.pick(&want, worker.node)?)))
        else {
            self.repay(&worker.size);
            return self.release(container);
        };
        let distance = self.tasks(kind).waiting.locality.distance(task, self.nodes.place(worker.node));
        let attempt = self.tasks_mut(kind).launch(task, container, distance);
        let followers = self.recruit_followers(attempt);
        let (run, node) = (Run::new(attempt, followers, distance, self.now()), worker.node);
        self.workers.insert(container, Worker { state: State::Running(run), ..worker });
        self.effects.push(Effect::Assign(container, attempt, followers));
        self.mark_start(container, attempt, node);
        if kind == Kind::Reduce {
            self.outputs.add_reader(container);
            self.tell_outputs(container);
        }
    }

    fn pick(&mut self, want: &Want, node: NodeIndex) -> Option<u32> {
        let now = self.now();
        let tasks = &mut self.tasks[want.kind as usize];
        match want.purpose {
            Purpose::Backup => {
                tasks.stragglers.iter().find(|&&(_, slow)| slow != node).map(|&(task, _)| task)
            }
            Purpose::Retry | Purpose::Anywhere => {
                tasks.waiting.serve(&want.shuns, self.nodes.place(node), now)
            }
        }
    }

    /// The map work that reduces keep out while they wait for it, and how long it bears that.
    fn starving_maps(&self) -> Option<(Want, Duration)> {
        let maps = self.tasks(Kind::Map);
        let (maps_running, reduces_running) = (maps.running.len(), self.tasks(Kind::Reduce).running.len());
        // A lost node's maps would otherwise pass through one container, while all the others wait for them.
        let is_stuck = maps_running < maps.waiting.len().min(reduces_running);
        let may_starve = is_stuck || (maps.waiting.is_empty() && !maps.stragglers.is_empty());
        if !may_starve || self.demand.expects(Kind::Map) || reduces_running == 0 {
            return None;
        }
        let want = self.ready().into_keys().next().filter(|want| want.kind == Kind::Map)?;
        Some((want, if is_stuck { YIELD_AFTER } else { YIELD_TO_BACKUP_AFTER }))
    }

    pub(super) fn watch_for_starving_maps(&mut self) {
        let due = self.starving_maps().map(|(_, patience)| self.now() + patience);
        self.yield_at = due.map(|due| self.yield_at.map_or(due, |earlier| earlier.min(due)));
    }

    /// Stops the youngest reduce whose room is of use, and as many on its node as a map's size needs. If that is
    /// not enough, more follow after the same wait. One that has all its input is left to finish.
    pub(super) fn yield_to_starving_maps(&mut self) {
        let now = self.now();
        let Some((want, _)) = self.yield_at.take_if(|due| *due <= now).and_then(|_| self.starving_maps())
        else {
            return;
        };
        let in_the_way = self.runs(Kind::Reduce).filter(|(_, _, run)| run.size == 0);
        let mut ranked = Vec::from_iter(
            in_the_way.map(|(container, node, run)| (self.welcomes(&want, node), run.since, container, node)),
        );
        ranked.sort_unstable();
        // A map that must run will settle for a node that it does not like, if there is no other.
        let must_run = want.purpose != Purpose::Backup && self.tasks(Kind::Map).running.is_empty();
        let Some(&(.., chosen)) = ranked.last().filter(|&&(is_welcome, ..)| is_welcome || must_run) else {
            return;
        };
        let mut freed = Resources::default();
        for (.., container, _) in ranked.into_iter().rev().filter(|&(.., node)| node == chosen) {
            freed += &self.workers[&container].size;
            self.kill(container, "a map needs its room");
            if freed.covers(&self.tasks(Kind::Map).size) {
                break;
            }
        }
    }
}
