//! One job as a state machine: `(now, event) -> effects`, with no I/O, clock or locks.

mod bundles;
mod clock;
mod counters;
mod demand;
mod failures;
mod locality;
mod nodes;
mod notices;
mod outputs;
mod placement;
mod preemption;
mod report;
mod run;
mod shuffle;
mod speculation;
mod tasks;
#[cfg(test)]
mod tests;
mod timeline;
mod timeouts;
mod waiting;
mod winners;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ryarn_client::master::Event as ClusterEvent;
use ryarn_mapreduce::wire::from_worker::News;
use ryarn_mapreduce::wire::{JournalEntry, MapOutputs, Plan};
use ryarn_proto::{Ask, AttemptId, ContainerId, Grant, Report, Resources, Span};

pub use self::bundles::Followers;
use self::clock::{Clock, STEP};
use self::counters::Counters;
use self::demand::{Demand, Want};
use self::failures::LONGEST_CAUSE;
use self::locality::Locality;
use self::nodes::{NodeIndex, Nodes};
use self::notices::Untold;
use self::outputs::Outputs;
use self::preemption::Debt;
use self::report::{Reporting, shorten};
use self::run::{Ending, Run};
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
    Assign(ContainerId, Attempt, Followers),
    Tell(ContainerId, MapOutputs),
    /// End the worker's stream, and give its container back.
    Release(ContainerId),
    Report(Report),
    /// An attempt begins or ends, for the timeline.
    Mark(Span),
    /// Append this to the journal. A later master hands [`Job::recall`] as much of that as has survived, and
    /// begins its own journal with the same entries.
    Journal(JournalEntry),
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
    /// Whether its stream has taken the last batch of map outputs.
    has_room: bool,
}

enum State {
    Starting(Start),
    Running(Run),
}

/// A worker that has not connected yet.
struct Start {
    want: Want,
    since: Time,
    /// Whether the job has stopped counting on it.
    is_late: bool,
    /// How many launches in a row had failed before it.
    failed_launches: u32,
}

pub struct Job {
    plan: Arc<Plan>,
    master: AttemptId,
    clock: Clock,
    tasks: [Tasks; 2],
    workers: BTreeMap<ContainerId, Worker>,
    nodes: Nodes,
    demand: Demand,
    outputs: Outputs,
    /// By task.
    parts: BTreeMap<u32, Part>,
    counters: [Counters; 2],
    reporting: Reporting,
    /// How many containers others are owed.
    surplus: u32,
    /// What the ResourceManager will take, unless it is given back.
    debt: Option<Debt>,
    /// When to look for attempts that hang or straggle.
    next_round: Time,
    /// When a reduce must make room, if maps go on waiting with no container.
    yield_at: Option<Time>,
    speculate_from: Time,
    last_map_won: Time,
    /// The most followers to offer the next map.
    offer: u32,
    /// How many launches in a row have failed before their worker connected.
    failed_launches: u32,
    has_seen_failure: bool,
    /// The oldest first.
    untold: Vec<Untold>,
    /// Why the job must end, once this event has been handled.
    failure: Option<String>,
    has_ended: bool,
    effects: Vec<Effect>,
}

impl Job {
    pub fn new(plan: Arc<Plan>, master: AttemptId) -> Self {
        let reducers = plan.tasks.as_ref().map_or(0, |tasks| tasks.reducers as usize);
        let (maps, locality) = (plan.splits.len(), Locality::new(&plan.splits));
        Self {
            tasks: [
                Tasks::new(Kind::Map, maps, plan.map_size.clone(), plan.max_map_attempts, locality),
                Tasks::new(
                    Kind::Reduce,
                    reducers,
                    plan.reduce_size.clone(),
                    plan.max_reduce_attempts,
                    Locality::default(),
                ),
            ],
            plan,
            master,
            clock: Clock::default(),
            workers: BTreeMap::new(),
            nodes: Nodes::default(),
            demand: Demand::default(),
            outputs: Outputs::default(),
            parts: BTreeMap::new(),
            counters: Default::default(),
            reporting: Reporting::new(),
            surplus: 0,
            debt: None,
            next_round: STEP,
            yield_at: None,
            speculate_from: Time::ZERO,
            last_map_won: Time::ZERO,
            offer: 0,
            failed_launches: 0,
            has_seen_failure: false,
            untold: Vec::new(),
            failure: None,
            has_ended: false,
            effects: Vec::new(),
        }
    }

    pub fn handle(&mut self, now: Time, event: Event) -> Vec<Effect> {
        if self.has_ended {
            return Vec::new();
        }
        if let Some(pause) = self.clock.read(now) {
            for worker in self.workers.values_mut() {
                if let State::Running(run) = &mut worker.state {
                    run.unwatched += pause;
                }
            }
        }
        if !matches!(event, Event::Tick | Event::Worker(_, WorkerEvent::Said(News::Alive(_)))) {
            self.reporting.note_change();
        }
        match event {
            Event::Cluster(ClusterEvent::Granted(grant)) => self.granted(grant),
            Event::Cluster(ClusterEvent::Completed(completion)) => self.exited(completion),
            Event::Cluster(ClusterEvent::NodeLost(node)) => self.lose_node(&node),
            Event::Cluster(ClusterEvent::Surplus(count)) => self.surplus = count,
            Event::Cluster(ClusterEvent::Preemption(warning)) => self.warned(warning),
            Event::Worker(container, event) => self.hear(container, event),
            Event::Tick => {}
        }
        self.advance();
        std::mem::take(&mut self.effects)
    }

    /// When the job wants a [`Event::Tick`], if nothing else happens first. It takes one that comes much
    /// later to mean that the master was frozen, and does not count that time.
    pub fn next_deadline(&self) -> Option<Time> {
        let needs_rounds =
            !self.workers.is_empty() || self.tasks.iter().any(|tasks| tasks.waiting.any_is_choosy());
        let deadlines = [
            self.reporting.deadline(),
            self.stderr_deadline(),
            self.debt.as_ref().map(|debt| debt.due),
            self.yield_at,
            needs_rounds.then_some(self.next_round),
        ];
        let first = deadlines.into_iter().flatten().min().filter(|_| !self.has_ended)?;
        Some(self.clock.next_reading(first))
    }

    /// Whether the whole output has been written.
    pub fn is_done(&self) -> bool {
        self.tasks(if self.is_map_only() { Kind::Map } else { Kind::Reduce }).are_done()
    }

    /// Draws the consequences of any change.
    fn advance(&mut self) {
        if !self.is_done() {
            self.make_rounds();
            self.pay_debt_if_due();
            self.yield_to_starving_maps();
            self.remake_needed_maps();
        }
        self.tell_overdue();
        if self.is_doomed() {
            self.kill_all();
        }
        if self.failure.is_none() && !self.is_done() {
            self.watch_for_starving_maps();
            self.ask();
            return self.report_if_due();
        }
        self.tell(&|_| true, "");
        let parts = std::mem::take(&mut self.parts).into_values().collect();
        let end = self.failure.take().map_or(Ok(parts), Err);
        self.has_ended = true;
        self.withdraw_asks(|_| true);
        self.kill_all();
        self.effects.push(Effect::End(end));
    }

    fn kill_all(&mut self) {
        while let Some(&container) = self.workers.keys().next() {
            self.kill(container, "the job has ended");
        }
    }

    fn make_rounds(&mut self) {
        let now = self.now();
        if now < self.next_round {
            return;
        }
        self.next_round = now + STEP;
        self.expire_workers();
        for kind in Kind::ALL {
            self.tasks_mut(kind).waiting.lose_patience(now);
            self.speculate(kind);
        }
    }

    fn hear(&mut self, container: ContainerId, event: WorkerEvent) {
        let now = self.now();
        // A container that was given back may have had more to say.
        let Some(worker) = self.workers.get_mut(&container) else { return };
        match (&mut worker.state, event) {
            (State::Starting(_), WorkerEvent::Connected) => {
                self.failed_launches = 0;
                if let Some(worker) = self.take_worker(container) {
                    self.employ(container, worker);
                }
            }
            (State::Running(run), WorkerEvent::Said(news)) => match (news, run.attempt.kind) {
                (News::Progress(progress), _) => run.note(progress, now),
                (News::Alive(_), _) | (News::Unreadable(_), Kind::Map) => run.heard = now,
                (News::Unreadable(complaint), Kind::Reduce) => {
                    self.complained(container, &complaint.attempts, &shorten(complaint.cause, LONGEST_CAUSE));
                }
                (News::Done(done), _) => self.succeeded(container, done),
                (News::Failed(failed), kind) => self.reported_failure(container, kind, failed),
            },
            (State::Running(_), WorkerEvent::Drained) => {
                worker.has_room = true;
                self.tell_outputs(container);
            }
            (State::Running(run), WorkerEvent::Disconnected) => {
                if let Some((Ending::Exited(completion), _)) = run.ending.replace((Ending::Disconnected, now))
                {
                    self.died(container, completion);
                }
            }
            // A stream begins with `Connected`, and a container gets only one.
            (State::Starting(_), _) | (State::Running(_), WorkerEvent::Connected) => {}
        }
    }

    /// Takes a worker, and whatever it was doing, off the books. Followers that it was offered wait again.
    fn take_worker(&mut self, container: ContainerId) -> Option<Worker> {
        let worker = self.workers.remove(&container)?;
        match &worker.state {
            State::Starting(start) if start.is_late => {}
            State::Starting(start) => self.demand.stop_expecting(&start.want),
            State::Running(run) => {
                let millis = run.millis(self.now());
                let tasks = self.tasks_mut(run.attempt.kind);
                tasks.running.remove(&(run.attempt.task, container));
                tasks.forget_straggler(run.attempt.task);
                tasks.totals.millis = tasks.totals.millis.saturating_add(millis);
                self.outputs.remove_reader(container);
                self.take_back_followers(run);
            }
        }
        Some(worker)
    }

    /// The running attempts of one kind, and where they are.
    fn runs(&self, kind: Kind) -> impl Iterator<Item = (ContainerId, NodeIndex, &Run)> {
        self.workers.iter().filter_map(move |(&container, worker)| match &worker.state {
            State::Running(run) if run.attempt.kind == kind => Some((container, worker.node, run)),
            _ => None,
        })
    }

    fn now(&self) -> Time {
        self.clock.now()
    }

    fn release(&mut self, container: ContainerId) {
        self.surplus = self.surplus.saturating_sub(1);
        self.effects.push(Effect::Release(container));
    }

    fn owes_room(&self) -> bool {
        self.surplus > 0 || self.debt.is_some()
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
