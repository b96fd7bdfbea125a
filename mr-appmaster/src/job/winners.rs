//! Finished tasks, and the journal from which a later master knows them.

use ryarn_mapreduce::wire::journal_entry::Fact;
use ryarn_mapreduce::wire::{Done, JournalEntry, MAX_COUNTERS, Win};
use ryarn_proto::{ContainerId, SpanState};

use super::{Attempt, Effect, Followers, Job, Kind, Part, State};

impl Job {
    pub(super) fn succeeded(&mut self, container: ContainerId, mut done: Done) {
        let Some(mut worker) = self.take_worker(container) else { return };
        let State::Running(run) = &mut worker.state else { return };
        done.followers = self.settle_followers(run, &done);
        run.followers = Followers::Fixed(done.followers);
        let Attempt { kind, task, .. } = run.attempt;
        self.tasks_mut(kind).totals.count_launches(run.distance, done.followers);
        let now = self.now();
        self.mark_end(container, run, SpanState::Succeeded, "");
        if run.unwatched.is_zero() {
            // A reduce is not charged for waiting for maps.
            let began = if kind == Kind::Reduce { run.since.max(self.last_map_won) } else { run.since };
            let size = self.size_of(run).max(done.size);
            self.tasks_mut(kind).pace.add(now - began, size, 1 + done.followers);
        }
        let win = Win {
            attempt: run.attempt.name(self.master),
            is_reduce: kind == Kind::Reduce,
            task,
            node: (!self.writes_part(kind)).then(|| self.nodes[worker.node].clone()),
            done: Some(done),
            millis: run.millis(now),
            distance: run.distance.into(),
        };
        self.write_down(Fact::Win(win.clone()));
        self.crown(kind, win);
        for rival in self.tasks(kind).containers_of(task).collect::<Vec<_>>() {
            self.write_off(rival);
            self.kill(rival, "another attempt has finished first");
        }
        if run.ending.is_some() || self.owes_room() || self.is_ill_sized(kind) {
            self.repay(&worker.size);
            self.release(container);
        } else {
            self.employ(container, worker);
        }
    }

    pub(super) fn write_down(&mut self, fact: Fact) {
        self.effects.push(Effect::Journal(JournalEntry { fact: Some(fact) }));
    }

    /// Takes over one entry of an earlier master's journal, before the first event. Any beginning of a
    /// journal will do, and the wins of parts whose files are gone may be left out.
    pub fn recall(&mut self, entry: JournalEntry) {
        match entry.fact {
            Some(Fact::Win(win)) => {
                let kind = if win.is_reduce { Kind::Reduce } else { Kind::Map };
                let tasks = self.tasks_mut(kind);
                let followers = win.done.as_ref().map_or(0, |done| done.followers);
                if (win.task.saturating_add(followers) as usize) < tasks.all.len() {
                    tasks.totals.count_launches(win.distance(), 1 + followers);
                    tasks.totals.millis = tasks.totals.millis.saturating_add(win.millis);
                    self.crown(kind, win);
                }
            }
            Some(Fact::LostMap(map)) => drop(self.outputs.lose(map)),
            None => {}
        }
    }

    fn crown(&mut self, kind: Kind, win: Win) {
        let Done { counters, part_name, fingerprint, followers, .. } = win.done.unwrap_or_default();
        let tasks = &mut self.tasks[kind as usize];
        let followers = *tasks.task(win.task).followers.get_or_insert(followers);
        tasks.set_done(win.task, true);
        if !self.counters[kind as usize].replace(&mut tasks.task(win.task).counted, counters) {
            let kind = kind.name();
            self.reporting
                .notice(format!("The {kind} tasks use over {MAX_COUNTERS} counters; the rest are dropped."));
        }
        if !self.writes_part(kind) {
            let node = self.nodes.add(win.node.unwrap_or_default());
            self.last_map_won = self.now();
            self.add_output(win.task, followers, win.attempt, node, fingerprint);
        } else if !part_name.is_empty() {
            self.parts.insert(win.task, Part { attempt: win.attempt, name: part_name });
        }
    }
}
