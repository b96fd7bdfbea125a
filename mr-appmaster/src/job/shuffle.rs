//! Getting the maps' output to the reduces, and making it again when it is lost.
//!
//! Every finished reduce, and every running one, has read only output with each map's latest fingerprint.

use ryarn_mapreduce::wire::journal_entry::Fact;
use ryarn_proto::ContainerId;

use super::nodes::NodeIndex;
use super::{Attempt, Effect, Job, Kind};

/// How often one map's output may turn out unreadable. It is apart from the limit on attempts, because a
/// reduce may notice a dead node before the ResourceManager does.
pub(super) const MAX_COMPLAINTS: u32 = 4;

impl Job {
    pub(super) fn tell_outputs(&mut self, reduce: ContainerId) {
        if let Some(worker) = self.workers.get_mut(&reduce).filter(|worker| worker.has_room)
            && let Some(batch) = self.outputs.next_batch(reduce, &self.nodes)
        {
            worker.has_room = false;
            self.effects.push(Effect::Tell(reduce, batch));
        }
    }

    fn tell_idle_reduces(&mut self) {
        for reduce in self.outputs.take_caught_up() {
            self.tell_outputs(reduce);
        }
    }

    pub(super) fn add_output(
        &mut self,
        map: u32,
        followers: u32,
        attempt: String,
        node: NodeIndex,
        fingerprint: u64,
    ) {
        if let Some(misled) = self.outputs.add(map, followers, attempt, node, fingerprint) {
            self.redo_reduces(map, misled);
        }
        self.tell_idle_reduces();
    }

    /// A map has written other records than before, so a reduce that keeps the old could lose or double some.
    fn redo_reduces(&mut self, map: u32, running: Vec<ContainerId>) {
        let why = format!("map {map} was run again, and its output differs");
        let reduces = self.tasks(Kind::Reduce);
        if reduces.done > 0 || !running.is_empty() {
            self.reporting.notice(
                "A map was run again and its output differs, so the reduces that took the old one run again too."
                    .into(),
            );
        }
        if self.tasks(Kind::Reduce).done > 0 {
            for task in (0..).take(self.tasks(Kind::Reduce).all.len()) {
                let reduces = &mut self.tasks[Kind::Reduce as usize];
                if reduces.task(task).is_done {
                    self.counters[Kind::Reduce as usize].subtract(&mut reduces.task(task).counted);
                    reduces.set_done(task, false);
                    self.retry(Kind::Reduce, task, &why);
                }
            }
            self.parts.clear();
        }
        for reduce in running {
            self.kill(reduce, &why);
        }
    }

    /// A reduce cannot read the output of these attempts.
    pub(super) fn complained(&mut self, reduce: ContainerId, attempts: &[String], cause: &str) {
        let (mut blamed, mut is_repeated) = (None, false);
        for name in attempts {
            // A complaint about any attempt but the map's latest winner is stale.
            let Some(map) = Attempt::task_in(name).filter(|&map| self.outputs.is_latest(map, name)) else {
                continue;
            };
            // Output that is known to be lost is nobody's fault, but now it is needed.
            if let Some(node) = self.lose_output(map) {
                let text =
                    format!("the output of {name} on node {} cannot be read: {cause}", self.nodes.name(node));
                let task = self.tasks_mut(Kind::Map).task(map);
                task.shun(node);
                task.complaints += 1;
                is_repeated |= task.complaints > 1;
                if task.complaints >= MAX_COMPLAINTS {
                    self.failure
                        .get_or_insert(format!("map {map} was run {MAX_COMPLAINTS} times, and {text}"));
                }
                blamed.get_or_insert((node, text));
            }
            self.remake(map);
        }
        if let Some((node, text)) = blamed {
            self.blame(node);
            self.effects.push(Effect::Log(text));
        }
        if is_repeated {
            self.move_away(
                reduce,
                "it cannot read a map's second output either, so its own node may be at fault",
            );
        }
    }

    /// Returns where the output was, unless it was lost before.
    fn lose_output(&mut self, map: u32) -> Option<NodeIndex> {
        let node = self.outputs.lose(map)?;
        self.write_down(Fact::LostMap(map));
        Some(node)
    }

    /// Reduces that were told of an output may have fetched it. They hear of the loss, and complain if not.
    pub(super) fn lose_outputs_on(&mut self, node: NodeIndex) {
        let maps = self.outputs.announce_loss(node);
        for map in maps {
            self.lose_output(map);
        }
        self.tell_idle_reduces();
    }

    /// Begins the maps whose output is lost and that a reduce is sure to need.
    pub(super) fn remake_needed_maps(&mut self) {
        for map in self.outputs.needed(!self.tasks(Kind::Reduce).waiting.is_empty()) {
            self.remake(map);
        }
    }

    fn remake(&mut self, map: u32) {
        if self.outputs.take_lost(map) {
            self.tasks_mut(Kind::Map).set_done(map, false);
            self.retry(Kind::Map, map, "its output was lost");
        }
    }
}
