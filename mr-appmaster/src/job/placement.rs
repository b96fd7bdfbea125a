//! How many containers the job wants, and what runs in each.

use std::time::Duration;

use ryarn_proto::{Ask, ContainerId, Grant};

use super::{Effect, Job, Kind, Run, State, Worker};

/// How long maps wait with no container before a reduce makes room. The room that a failed map leaves comes
/// back sooner, and then no reduce's work is thrown away.
const YIELD_AFTER: Duration = Duration::from_secs(1);

impl Job {
    /// How many tasks of a kind could start now.
    fn ready(&self, kind: Kind) -> usize {
        let maps = self.tasks(Kind::Map);
        let enough_maps = (self.plan.slowstart.clamp(0.0, 1.0) * maps.all.len() as f32).ceil() as usize;
        let reduces_may_start = maps.waiting.is_empty() && maps.done >= enough_maps.min(maps.all.len());
        if kind == Kind::Map || reduces_may_start { self.tasks(kind).waiting.len() } else { 0 }
    }

    /// How many of those have no container on its way.
    fn wanted(&self, kind: Kind) -> usize {
        let size = &self.tasks(kind).size;
        // A container that was started for the other kind takes these tasks if it finds none of its own.
        let coming = Kind::ALL.into_iter().map(|other| match self.tasks(other) {
            tasks if other == kind => tasks.starting,
            tasks if tasks.size.covers(size) => tasks.starting.saturating_sub(self.ready(other)),
            _ => 0,
        });
        self.ready(kind).saturating_sub(coming.sum())
    }

    pub(super) fn ask(&mut self) {
        let wanted = Kind::ALL.map(|kind| self.wanted(kind));
        let asked = self.asked.replace(wanted);
        for kind in Kind::ALL {
            let count = wanted[kind as usize];
            if asked.is_none_or(|asked| asked[kind as usize] != count) {
                let size = Some(self.tasks(kind).size.clone());
                self.effects.push(Effect::Ask(Ask {
                    priority: kind as u32,
                    size,
                    count: count as u32,
                    ..Ask::default()
                }));
            }
        }
    }

    pub(super) fn granted(&mut self, grant: Grant) {
        let Some(container) = grant.container else { return };
        self.asked = None;
        let size = grant.size.clone().unwrap_or_default();
        let fits = |&kind: &Kind| self.wanted(kind) > 0 && size.covers(&self.tasks(kind).size);
        // The grant may have crossed a lowered ask.
        let Some(kind) = Kind::ALL.into_iter().find(fits) else { return self.release(container) };
        self.tasks_mut(kind).starting += 1;
        let node = self.outputs.add_node(grant.access.clone().unwrap_or_default());
        let state = State::Starting { kind, failed_launches: self.failed_launches };
        self.workers.insert(container, Worker { node, size, state });
        self.effects.push(Effect::Start(grant));
    }

    /// Gives a free worker its next task, or else gives it back.
    pub(super) fn employ(&mut self, container: ContainerId, worker: Worker) {
        let fits = |&kind: &Kind| self.ready(kind) > 0 && worker.size.covers(&self.tasks(kind).size);
        let Some(attempt) = Kind::ALL.into_iter().find(fits).and_then(|kind| self.tasks_mut(kind).launch())
        else {
            return self.release(container);
        };
        let state = State::Running(Run { attempt, since: self.now, progress: 0.0, ending: None });
        self.workers.insert(container, Worker { state, ..worker });
        self.effects.push(Effect::Assign(container, attempt));
        if attempt.kind == Kind::Reduce {
            self.outputs.add_reader(container);
            self.tell_outputs(container);
        }
    }

    /// Whether reduces hold all of the job's containers, and wait for a map that has none.
    fn maps_starve(&self) -> bool {
        let maps = self.tasks(Kind::Map);
        !maps.waiting.is_empty() && maps.starting + maps.running == 0 && self.tasks(Kind::Reduce).running > 0
    }

    pub(super) fn watch_for_starving_maps(&mut self) {
        self.yield_at = self.maps_starve().then(|| self.yield_at.unwrap_or(self.now + YIELD_AFTER));
    }

    /// Stops the youngest reduce. If its room is not enough, another follows after the same wait.
    pub(super) fn yield_to_starving_maps(&mut self) {
        let now = self.now;
        if self.yield_at.take_if(|due| *due <= now).is_none() || !self.maps_starve() {
            return;
        }
        let reduces = self.workers.iter().filter_map(|(&container, worker)| match &worker.state {
            State::Running(run) => Some((run.since, container)),
            State::Starting { .. } => None,
        });
        if let Some((_, youngest)) = reduces.max() {
            self.kill(youngest, "a map needs its room");
        }
    }
}
