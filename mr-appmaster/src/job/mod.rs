//! One job as a state machine: `(now, event) -> effects`, with no I/O, clock or locks.

mod counters;
mod failures;
mod outputs;
mod placement;
mod report;
mod tasks;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ryarn_client::master::Event as ClusterEvent;
use ryarn_mapreduce::wire::from_worker::News;
use ryarn_mapreduce::wire::{Done, MAX_COUNTERS, MapOutputs, Plan};
use ryarn_proto::{Ask, AttemptId, Completion, ContainerId, Grant, Report, Resources};

use self::counters::Counters;
use self::outputs::{NodeIndex, Outputs};
use self::report::Reporting;
use self::tasks::Tasks;
pub use self::tasks::{Attempt, Kind};

/// The time since the job began under this master.
pub type Time = Duration;

#[derive(Debug)]
pub enum Event {
    Cluster(ClusterEvent),
    Worker(ContainerId, WorkerEvent),
    /// Time has passed. It is also the first event.
    Tick,
}

/// What happens on a worker's stream, in order.
#[derive(Debug)]
pub enum WorkerEvent {
    Connected,
    Said(News),
    /// The stream has taken the last batch of map outputs, and has room for another.
    Drained,
    Disconnected,
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    Ask(Ask),
    /// Start a worker.
    Start(Grant),
    Assign(ContainerId, Attempt),
    Tell(ContainerId, MapOutputs),
    /// End the worker's stream, and give its container back.
    Release(ContainerId),
    Report(Report),
    Log(String),
    /// The last effect: publish these parts, or fail for this cause.
    End(Result<Vec<Part>, String>),
}

/// A winning attempt's file, and its name in the output.
#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    pub attempt: String,
    pub name: String,
}

/// A container. One that has no work is given back, so none is ever idle.
struct Worker {
    node: NodeIndex,
    size: Resources,
    state: State,
}

enum State {
    /// Started for a task of this kind, after so many launches in a row had failed.
    Starting {
        kind: Kind,
        failed_launches: u32,
    },
    Running(Run),
}

struct Run {
    attempt: Attempt,
    since: Time,
    progress: f32,
    ending: Option<Ending>,
}

/// A worker's death shows in two ways, in either order. Its last words come before the one, and the node's
/// account of it with the other, so the attempt ends when both are in.
enum Ending {
    Disconnected,
    Exited(Completion),
}

pub struct Job {
    plan: Arc<Plan>,
    master: AttemptId,
    now: Time,
    tasks: [Tasks; 2],
    workers: BTreeMap<ContainerId, Worker>,
    outputs: Outputs,
    parts: Vec<Part>,
    counters: Counters,
    reporting: Reporting,
    /// The counts that were last asked for, unless a grant has changed them since.
    asked: Option<[usize; 2]>,
    /// How many containers others are owed.
    surplus: u32,
    /// When a reduce must make room, if maps go on waiting with no container.
    yield_at: Option<Time>,
    /// How many launches in a row have failed before their worker connected.
    failed_launches: u32,
    has_shown_failure: bool,
    /// Why the job must end, once this event has been handled.
    failure: Option<String>,
    has_ended: bool,
    effects: Vec<Effect>,
}

impl Job {
    pub fn new(plan: Arc<Plan>, master: AttemptId) -> Self {
        let reducers = plan.tasks.as_ref().map_or(0, |tasks| tasks.reducers as usize);
        Self {
            tasks: [
                Tasks::new(Kind::Map, plan.splits.len(), plan.map_size.clone(), plan.max_map_attempts),
                Tasks::new(Kind::Reduce, reducers, plan.reduce_size.clone(), plan.max_reduce_attempts),
            ],
            plan,
            master,
            now: Time::ZERO,
            workers: BTreeMap::new(),
            outputs: Outputs::default(),
            parts: Vec::new(),
            counters: Counters::default(),
            reporting: Reporting::new(),
            asked: Some([0; 2]),
            surplus: 0,
            yield_at: None,
            failed_launches: 0,
            has_shown_failure: false,
            failure: None,
            has_ended: false,
            effects: Vec::new(),
        }
    }

    pub fn handle(&mut self, now: Time, event: Event) -> Vec<Effect> {
        if self.has_ended {
            return Vec::new();
        }
        self.now = now;
        if !matches!(event, Event::Tick) {
            self.reporting.note_change();
        }
        match event {
            Event::Cluster(ClusterEvent::Granted(grant)) => self.granted(grant),
            Event::Cluster(ClusterEvent::Completed(completion)) => self.exited(completion),
            Event::Cluster(ClusterEvent::NodeLost(node)) => self.lose_node(&node),
            Event::Cluster(ClusterEvent::Surplus(count)) => self.surplus = count,
            Event::Worker(container, event) => self.hear(container, event),
            Event::Tick => {}
        }
        self.advance();
        std::mem::take(&mut self.effects)
    }

    /// When the job wants a [`Event::Tick`], if nothing else happens first.
    pub fn next_deadline(&self) -> Option<Time> {
        [self.reporting.deadline(), self.yield_at].into_iter().flatten().min()
    }

    /// Draws the consequences of any change.
    fn advance(&mut self) {
        self.yield_to_starving_maps();
        if !self.tasks(Kind::Reduce).waiting.is_empty() {
            self.remake_lost_maps();
        }
        let last_kind = if self.is_map_only() { Kind::Map } else { Kind::Reduce };
        let end = match self.failure.take() {
            Some(cause) => Err(cause),
            None if self.tasks(last_kind).are_done() => Ok(std::mem::take(&mut self.parts)),
            None => {
                self.watch_for_starving_maps();
                self.ask();
                return self.report_if_due();
            }
        };
        self.has_ended = true;
        while let Some(&container) = self.workers.keys().next() {
            self.kill(container, "the job has ended");
        }
        self.effects.push(Effect::End(end));
    }

    fn hear(&mut self, container: ContainerId, event: WorkerEvent) {
        // A container that was given back may have had more to say.
        let Some(worker) = self.workers.get_mut(&container) else { return };
        match (&mut worker.state, event) {
            (State::Starting { .. }, WorkerEvent::Connected) => {
                self.failed_launches = 0;
                if let Some(worker) = self.take_worker(container) {
                    self.employ(container, worker);
                }
            }
            (State::Running(run), WorkerEvent::Said(News::Progress(progress))) => {
                run.progress = if progress.share.is_nan() { 0.0 } else { progress.share.clamp(0.0, 1.0) };
            }
            (State::Running(_), WorkerEvent::Said(News::Done(done))) => self.succeeded(container, done),
            (State::Running(_), WorkerEvent::Said(News::Failed(failed))) => {
                self.reported_failure(container, failed)
            }
            (State::Running(_), WorkerEvent::Drained) => self.tell_outputs(container),
            (State::Running(run), WorkerEvent::Disconnected) => {
                if let Some(Ending::Exited(completion)) = run.ending.replace(Ending::Disconnected) {
                    self.exited(completion);
                }
            }
            // A stream begins with `Connected`, and a container gets only one.
            (State::Starting { .. }, _) | (State::Running(_), WorkerEvent::Connected) => {}
        }
    }

    fn succeeded(&mut self, container: ContainerId, done: Done) {
        let Some(worker) = self.take_worker(container) else { return };
        let State::Running(Run { attempt, ref ending, .. }) = worker.state else { return };
        let tasks = self.tasks_mut(attempt.kind);
        tasks.done += 1;
        // A map that is made again would count its input twice.
        let is_first_win = !std::mem::replace(&mut tasks.task(attempt.task).has_won, true);
        if is_first_win && !self.counters.add(attempt.kind, done.counters) {
            let kind = attempt.kind.name();
            self.reporting
                .notice(format!("The {kind} tasks use over {MAX_COUNTERS} counters; the rest are dropped."));
        }
        if !self.writes_part(attempt.kind) {
            for reduce in self.outputs.add(attempt, worker.node) {
                self.tell_outputs(reduce);
            }
        } else if !done.part_name.is_empty() {
            self.parts.push(Part { attempt: attempt.name(self.master), name: done.part_name });
        }
        if ending.is_some() || self.surplus > 0 {
            self.release(container);
        } else {
            self.employ(container, worker);
        }
    }

    fn tell_outputs(&mut self, reduce: ContainerId) {
        if let Some(batch) = self.outputs.next_batch(reduce, self.master) {
            self.effects.push(Effect::Tell(reduce, batch));
        }
    }

    /// Takes a worker, and whatever it was doing, off the books.
    fn take_worker(&mut self, container: ContainerId) -> Option<Worker> {
        let worker = self.workers.remove(&container)?;
        match &worker.state {
            State::Starting { kind, .. } => self.tasks_mut(*kind).starting -= 1,
            State::Running(run) => {
                let millis = self.now.saturating_sub(run.since).as_millis() as i64;
                let tasks = self.tasks_mut(run.attempt.kind);
                tasks.running -= 1;
                tasks.totals.millis += millis;
                self.outputs.remove_reader(container);
            }
        }
        Some(worker)
    }

    fn release(&mut self, container: ContainerId) {
        self.surplus = self.surplus.saturating_sub(1);
        self.effects.push(Effect::Release(container));
    }

    /// Whether tasks of this kind write the job's output.
    pub fn writes_part(&self, kind: Kind) -> bool {
        kind == Kind::Reduce || self.is_map_only()
    }

    fn is_map_only(&self) -> bool {
        self.tasks(Kind::Reduce).all.is_empty()
    }

    fn tasks(&self, kind: Kind) -> &Tasks {
        &self.tasks[kind as usize]
    }

    fn tasks_mut(&mut self, kind: Kind) -> &mut Tasks {
        &mut self.tasks[kind as usize]
    }
}
