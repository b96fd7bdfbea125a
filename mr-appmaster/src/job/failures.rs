//! What the job does when attempts, containers and nodes fail.

use std::time::Duration;

use ryarn_mapreduce::wire::Failed;
use ryarn_proto::exit_status::{
    ABORTED, APPLICATION_ENDED, DISKS_FAILED, KILLED_BY_RESOURCEMANAGER, OVER_MEMORY, PREEMPTED,
};
use ryarn_proto::{Completion, ContainerId, SpanState};

use super::nodes::NodeIndex;
use super::notices::Sequel;
use super::report::shorten;
use super::tasks::ATTEMPTS_PER_MASTER;
use super::{Attempt, Effect, Ending, Job, Kind, State, Worker};

/// How many launches in a row may fail before their workers connect.
pub(super) const MAX_FAILED_LAUNCHES: u32 = 4;
pub(super) const LONGEST_CAUSE: usize = 4000;
const LONGEST_STDERR: usize = 5000;
/// Workers give up on a master that is silent for long, which is not their fault.
const LONG_PAUSE: Duration = Duration::from_secs(5);

impl Job {
    /// A worker has said that its attempt failed.
    pub(super) fn reported_failure(&mut self, container: ContainerId, kind: Kind, failed: Failed) {
        let cause = shorten(failed.cause, LONGEST_CAUSE);
        if failed.unreadable_maps.is_empty() || kind == Kind::Map {
            return self.fail_at(container, failed.culprit, &cause, failed.permanent);
        }
        self.complained(container, &failed.unreadable_maps, &cause);
        self.kill(container, &cause);
    }

    /// The ResourceManager has said that a container ended.
    pub(super) fn exited(&mut self, completion: Completion) {
        let (container, now) = (completion.container.unwrap_or_default(), self.now());
        // A container that was given back has been accounted for.
        let Some(worker) = self.workers.get_mut(&container) else { return self.add_stderr(&completion) };
        match (&mut worker.state, completion.exit_status) {
            (State::Running(_), ABORTED)
            | (_, DISKS_FAILED | PREEMPTED | KILLED_BY_RESOURCEMANAGER | APPLICATION_ENDED) => {
                self.kill(container, &describe(&completion).0);
            }
            (State::Starting(start), status) => {
                let kind = start.want.kind;
                self.fail_launch(container, &(describe(&completion).0 + &self.memory_note(kind, status)));
                self.add_stderr(&completion);
            }
            (State::Running(run), _) if matches!(run.ending, Some((Ending::Disconnected, _))) => {
                self.died(container, completion);
            }
            (State::Running(run), _) => run.ending = Some((Ending::Exited(completion), now)),
        }
    }

    /// A dead worker cannot say what it was reading, or which setting would have saved it.
    pub(super) fn died(&mut self, container: ContainerId, completion: Completion) {
        let Some(Worker { state: State::Running(run), .. }) = self.workers.get(&container) else { return };
        if run.unwatched >= LONG_PAUSE {
            return self.kill(container, "its worker ended while the master was paused");
        }
        let notes =
            self.input_note(run.attempt) + &self.memory_note(run.attempt.kind, completion.exit_status);
        self.fail(container, &(describe(&completion).0 + &notes), false);
        self.add_stderr(&completion);
    }

    fn memory_note(&self, kind: Kind, exit_status: i32) -> String {
        if exit_status != OVER_MEMORY {
            return String::new();
        }
        let more = self.tasks(kind).size.memory_mib.saturating_mul(2);
        format!("\nGive it more memory, as with -D mapreduce.{}.memory.mb={more}", kind.name())
    }

    pub(super) fn input_note(&self, attempt: Attempt) -> String {
        let split = self.plan.splits.get(attempt.task as usize).filter(|_| attempt.kind == Kind::Map);
        let Some((first, others)) = split.and_then(|split| split.pieces.split_first()) else {
            return String::new();
        };
        let path = String::from_utf8_lossy(&first.path);
        let (start, end) = (first.start, first.start.saturating_add(first.length));
        let input = match others.len() {
            _ if first.path.is_empty() => format!("rows {start} to {end}"),
            0 => format!("{path}, bytes {start} to {end}"),
            count => format!("{path} and {count} more"),
        };
        format!("\nIts input was {input}.")
    }

    /// Containers that were started side by side count as one try.
    pub(super) fn fail_launch(&mut self, container: ContainerId, cause: &str) {
        let Some(Worker { node, state: State::Starting(start), .. }) = self.dismiss(container) else {
            return;
        };
        let text = format!("{container} on node {} failed to start: {cause}", self.nodes.name(node));
        let tries = start.failed_launches + 1;
        let sequel = match tries {
            ..MAX_FAILED_LAUNCHES => Sequel::Retry,
            _ => Sequel::JobFails(format!("no worker started in {tries} tries; ")),
        };
        self.announce_failure(container, text, sequel);
        if tries > self.failed_launches {
            self.failed_launches = tries;
            self.blame(node);
        }
    }

    /// Ends an attempt by its own fault.
    pub(super) fn fail(&mut self, container: ContainerId, cause: &str, is_permanent: bool) {
        self.fail_at(container, None, cause, is_permanent);
    }

    /// `place` says which of a map and its followers is at fault.
    fn fail_at(&mut self, container: ContainerId, place: Option<u32>, cause: &str, is_permanent: bool) {
        let Some(culprit @ Attempt { kind, task, .. }) = self.find_culprit(container, place) else {
            return self.kill(container, &format!("it or one of its followers failed: {cause}"));
        };
        let Some(Worker { node, state: State::Running(run), .. }) = self.dismiss(container) else { return };
        self.mark_end(container, &run, SpanState::Failed, cause);
        if culprit != run.attempt {
            self.retry(kind, run.attempt.task, cause);
            self.tasks_mut(kind).waiting.remove(task);
            self.tasks_mut(kind).totals.count_launches(run.distance, 1);
        }
        let text = format!("{} failed on node {}: {cause}", culprit.name(self.master), self.nodes.name(node));
        let tasks = self.tasks_mut(kind);
        tasks.totals.failed += 1;
        tasks.task(task).failures += 1;
        tasks.task(task).shun(node);
        let failures = tasks.task(task).failures;
        let sequel = if !is_permanent && (failures < tasks.max_attempts || tasks.is_running(task)) {
            Sequel::Retry
        } else if failures == 1 {
            Sequel::JobFails(String::new())
        } else {
            Sequel::JobFails(format!("{} {task} failed {failures} times; ", kind.name()))
        };
        self.retry(kind, task, cause);
        self.announce_failure(container, text, sequel);
        if let Some((Ending::Exited(completion), _)) = &run.ending {
            self.add_stderr(completion);
        }
        self.blame(node);
    }

    pub(super) fn blame(&mut self, node: NodeIndex) {
        let limit = self.plan.max_node_failures;
        if !self.nodes.blame(node, limit) {
            return;
        }
        self.withdraw_asks(|_| true);
        let text = format!("Node {} has failed the job {limit} times; it is avoided.", self.nodes.name(node));
        if self.nodes.any_is_trusted() && self.failure.is_none() && !self.is_doomed() {
            self.reporting.notice(text.clone());
        }
        self.effects.push(Effect::Log(text));
    }

    /// Gives a container back, at no cost to the task in it.
    pub(super) fn kill(&mut self, container: ContainerId, why: &str) {
        let Some(Worker { state: State::Running(run), .. }) = self.dismiss(container) else { return };
        self.mark_end(container, &run, SpanState::Stopped, why);
        self.tasks_mut(run.attempt.kind).totals.killed += 1;
        self.effects.push(Effect::Log(format!("{} was stopped: {why}", run.attempt.name(self.master))));
        self.retry(run.attempt.kind, run.attempt.task, why);
    }

    /// Like [`Job::kill`], and has the task try another node.
    pub(super) fn move_away(&mut self, container: ContainerId, why: &str) {
        if let Some(Worker { node, state: State::Running(run), .. }) = self.workers.get(&container) {
            self.tasks[run.attempt.kind as usize].task(run.attempt.task).shun(*node);
        }
        self.kill(container, why);
    }

    fn dismiss(&mut self, container: ContainerId) -> Option<Worker> {
        let worker = self.take_worker(container)?;
        self.repay(&worker.size);
        self.release(container);
        Some(worker)
    }

    /// Has a task wait again, unless another of its attempts runs or has won.
    pub(super) fn retry(&mut self, kind: Kind, task: u32, why: &str) {
        let now = self.now();
        let tasks = self.tasks_mut(kind);
        let state = &tasks.all[task as usize];
        if state.is_done {
            return;
        }
        if !tasks.is_running(task) {
            tasks.waiting.add([task], &state.shuns, now);
        }
        if state.launches >= ATTEMPTS_PER_MASTER {
            let text =
                format!("{} {task} was begun {ATTEMPTS_PER_MASTER} times, to no avail: {why}", kind.name());
            self.failure.get_or_insert(text);
        }
    }

    pub(super) fn lose_node(&mut self, name: &str) {
        let Some(node) = self.nodes.find(name) else { return };
        self.reporting
            .notice(format!("Node {name} was lost; its work is done again where it is still needed."));
        let on_node = self.workers.iter().filter(|(_, worker)| worker.node == node);
        for container in on_node.map(|(&container, _)| container).collect::<Vec<_>>() {
            self.kill(container, "its node was lost");
        }
        self.lose_outputs_on(node);
    }
}

/// Why a container ended, and the lines below that, which have the tail of its stderr.
pub(super) fn describe(completion: &Completion) -> (String, String) {
    let text = completion.diagnostics.trim_end();
    let (cause, stderr) = text.split_at(text.find('\n').unwrap_or(text.len()));
    let cause = match cause {
        "" => format!("its worker exited with status {}", completion.exit_status),
        cause => shorten(cause.into(), LONGEST_CAUSE),
    };
    (cause, shorten(stderr.into(), LONGEST_STDERR))
}
