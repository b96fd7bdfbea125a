//! What the job does when attempts, containers and nodes fail.

use ryarn_mapreduce::wire::Failed;
use ryarn_proto::exit_status::{ABORTED, APPLICATION_ENDED, KILLED_BY_RESOURCEMANAGER, OVER_MEMORY};
use ryarn_proto::{Completion, ContainerId};

use super::report::shorten;
use super::tasks::ATTEMPTS_PER_MASTER;
use super::{Attempt, Effect, Ending, Job, Kind, State, Worker};

/// How many launches in a row may fail before their workers connect.
pub(super) const MAX_FAILED_LAUNCHES: u32 = 4;
/// How often one map's output may turn out unreadable. It is apart from the limit on attempts, because a
/// reduce notices a dead node before the ResourceManager does.
const MAX_COMPLAINTS: u32 = 4;
const LONGEST_CAUSE: usize = 4000;

impl Job {
    /// A worker has said that its attempt failed.
    pub(super) fn reported_failure(&mut self, container: ContainerId, failed: Failed) {
        let cause = shorten(failed.cause, LONGEST_CAUSE);
        if failed.unreadable_maps.is_empty() || self.is_map_only() {
            return self.fail(container, &cause, failed.permanent);
        }
        for name in &failed.unreadable_maps {
            let winner = Attempt::task_in(name).and_then(|map| self.outputs.winner(map));
            // A complaint about any other attempt is stale.
            let Some((map, node)) = winner.filter(|(map, _)| map.name(self.master) == *name) else {
                continue;
            };
            let node = self.outputs.node_name(node);
            let text = format!("the output of {name} on node {node} cannot be read: {cause}");
            self.outputs.lose(map.task);
            let task = self.tasks_mut(Kind::Map).task(map.task);
            task.complaints += 1;
            if task.complaints >= MAX_COMPLAINTS {
                self.failure
                    .get_or_insert(format!("map {} was run {MAX_COMPLAINTS} times, and {text}", map.task));
            }
        }
        self.kill(container, &cause);
    }

    /// The ResourceManager has said that a container ended.
    pub(super) fn exited(&mut self, completion: Completion) {
        let container = completion.container.unwrap_or_default();
        // A container that was given back has been accounted for.
        let Some(worker) = self.workers.get_mut(&container) else { return };
        match (&mut worker.state, completion.exit_status) {
            (State::Running(_), ABORTED) | (_, KILLED_BY_RESOURCEMANAGER | APPLICATION_ENDED) => {
                self.kill(container, &describe(completion));
            }
            (&mut State::Starting { kind, failed_launches }, _) => {
                let cause = self.explain(container, kind, None, completion);
                self.fail_launch(container, failed_launches + 1, &cause);
            }
            (State::Running(run), _) if matches!(run.ending, Some(Ending::Disconnected)) => {
                let attempt = run.attempt;
                let cause = self.explain(container, attempt.kind, Some(attempt.task), completion);
                self.fail(container, &cause, false);
            }
            (State::Running(run), _) => run.ending = Some(Ending::Exited(completion)),
        }
    }

    /// A dead worker cannot say what it was reading, or which setting would have saved it.
    fn explain(
        &self,
        container: ContainerId,
        kind: Kind,
        task: Option<u32>,
        completion: Completion,
    ) -> String {
        let is_over_memory = completion.exit_status == OVER_MEMORY;
        let mut cause = describe(completion);
        if let Some(input) = task.filter(|_| kind == Kind::Map).and_then(|map| self.input_of(map)) {
            cause += &format!("\nIts input was {input}.");
        }
        if is_over_memory && let Some(worker) = self.workers.get(&container) {
            let more = worker.size.memory_mib.saturating_mul(2);
            cause += &format!("\nGive it more memory, as with -D mapreduce.{}.memory.mb={more}", kind.name());
        }
        cause
    }

    fn input_of(&self, map: u32) -> Option<String> {
        let (first, others) = self.plan.splits.get(map as usize)?.pieces.split_first()?;
        let path = String::from_utf8_lossy(&first.path);
        let (start, end) = (first.start, first.start.saturating_add(first.length));
        Some(match others.len() {
            _ if first.path.is_empty() => format!("rows {start} to {end}"),
            0 => format!("{path}, bytes {start} to {end}"),
            count => format!("{path} and {count} more"),
        })
    }

    /// Containers that were started side by side count as one try.
    fn fail_launch(&mut self, container: ContainerId, tries: u32, cause: &str) {
        let Some(worker) = self.dismiss(container) else { return };
        let text =
            format!("{container} on node {} failed to start: {cause}", self.outputs.node_name(worker.node));
        self.failed_launches = self.failed_launches.max(tries);
        if tries >= MAX_FAILED_LAUNCHES {
            self.failure.get_or_insert(format!("no worker started in {tries} tries; {text}"));
        }
        self.announce_failure(text);
    }

    /// Ends an attempt by its own fault.
    fn fail(&mut self, container: ContainerId, cause: &str, is_permanent: bool) {
        let Some(Worker { node, state: State::Running(run), .. }) = self.dismiss(container) else { return };
        let Attempt { kind, task, .. } = run.attempt;
        let text = format!(
            "{} failed on node {}: {cause}",
            run.attempt.name(self.master),
            self.outputs.node_name(node)
        );
        let tasks = self.tasks_mut(kind);
        tasks.totals.failed += 1;
        tasks.task(task).failures += 1;
        let failures = tasks.task(task).failures;
        if failures < tasks.max_attempts && !is_permanent {
            self.retry(kind, task, cause);
        } else if failures == 1 {
            self.failure = Some(text.clone());
        } else {
            self.failure = Some(format!("{} {task} failed {failures} times; {text}", kind.name()));
        }
        self.announce_failure(text);
    }

    /// Logs every failure, and shows the user the first, unless the job's own failure is about to say the same.
    fn announce_failure(&mut self, text: String) {
        if self.failure.is_none() && !std::mem::replace(&mut self.has_shown_failure, true) {
            self.reporting.notice(format!("{text}\nTrying again."));
        }
        self.effects.push(Effect::Log(text));
    }

    /// Gives a container back, at no cost to the task in it.
    pub(super) fn kill(&mut self, container: ContainerId, why: &str) {
        let Some(Worker { state: State::Running(run), .. }) = self.dismiss(container) else { return };
        self.tasks_mut(run.attempt.kind).totals.killed += 1;
        self.effects.push(Effect::Log(format!("{} was stopped: {why}", run.attempt.name(self.master))));
        self.retry(run.attempt.kind, run.attempt.task, why);
    }

    fn dismiss(&mut self, container: ContainerId) -> Option<Worker> {
        let worker = self.take_worker(container)?;
        self.release(container);
        Some(worker)
    }

    fn retry(&mut self, kind: Kind, task: u32, why: &str) {
        let tasks = self.tasks_mut(kind);
        tasks.waiting.insert(task);
        if tasks.task(task).launches >= ATTEMPTS_PER_MASTER {
            let text =
                format!("{} {task} was begun {ATTEMPTS_PER_MASTER} times, to no avail: {why}", kind.name());
            self.failure.get_or_insert(text);
        }
    }

    pub(super) fn lose_node(&mut self, name: &str) {
        let Some(node) = self.outputs.find_node(name) else { return };
        self.reporting
            .notice(format!("Node {name} was lost; its work is done again where it is still needed."));
        let on_node = self.workers.iter().filter(|(_, worker)| worker.node == node);
        for container in on_node.map(|(&container, _)| container).collect::<Vec<_>>() {
            self.kill(container, "its node was lost");
        }
        // Reduces that were told of an output may have fetched it. If not, they will complain.
        if self.outputs.lose_node(node) {
            self.remake_lost_maps();
        }
    }

    /// A reduce hears of each map only once, so those that heard of the old output start afresh.
    pub(super) fn remake_lost_maps(&mut self) {
        let (maps, told) = self.outputs.take_lost();
        for map in maps {
            self.tasks_mut(Kind::Map).done -= 1;
            self.retry(Kind::Map, map, "its output was lost");
        }
        for reduce in told {
            self.kill(reduce, "map output that it needs is being made again");
        }
    }
}

fn describe(completion: Completion) -> String {
    match completion.diagnostics.trim_end() {
        "" => format!("its worker exited with status {}", completion.exit_status),
        diagnostics => shorten(diagnostics.into(), LONGEST_CAUSE),
    }
}
