//! A pretend cluster around the job, which checks the job's promises after every event.

mod bundles;
mod failures;
mod locality;
mod masters;
mod placement;
mod preemption;
mod random;
mod shuffle;
mod speculation;

use std::collections::{BTreeMap, BTreeSet};

use ryarn_mapreduce::wire::{Done, Failed, Piece, Progress, Split, TaskPlan, Unreadable};
use ryarn_proto::exit_status::ABORTED;
use ryarn_proto::{Completion, Counter, NodeAccess, NodeAddress, SpanState};

use super::Kind::{Map, Reduce};
use super::*;

const MASTER: AttemptId = AttemptId { cluster_timestamp: 1, application: 1, number: 1 };

fn plan(maps: usize, reducers: u32) -> Plan {
    let piece = Piece { path: b"/in/words".into(), length: 9, ..Piece::default() };
    Plan {
        tasks: Some(TaskPlan { reducers, ..TaskPlan::default() }),
        splits: vec![Split { pieces: vec![piece], ..Split::default() }; maps],
        map_size: Some(Resources::new(256, 1000)),
        reduce_size: Some(Resources::new(256, 1000)),
        max_map_attempts: 2,
        max_reduce_attempts: 2,
        slowstart: 0.05,
        max_node_failures: 3,
        ..Plan::default()
    }
}

fn panicked() -> Failed {
    Failed { cause: "it panicked".into(), ..Failed::default() }
}

/// Map 0 has finished on node a, where a reduce now runs; map 1 still runs on node b.
fn halfway(reducers: u32) -> (Cluster, ContainerId, ContainerId) {
    let mut cluster = Cluster::new(plan(2, reducers));
    let [a, b] = ["a", "b"].map(|node| cluster.start(Map, node));
    cluster.finish(a);
    (cluster, a, b)
}

/// The first master's name for an attempt of a map.
fn map_attempt(task: u32, number: u32) -> String {
    Attempt { kind: Map, task, number }.name(MASTER)
}

#[derive(Default)]
struct Container {
    node: String,
    attempt: Option<Attempt>,
    followers: Option<Followers>,
    since: Time,
    /// For a reduce: the attempt that it was last told of, by map.
    told: BTreeMap<u32, String>,
    /// The maps that those outputs hold.
    covered: BTreeSet<u32>,
    lost_nodes: Vec<String>,
    has_unread_batch: bool,
}

struct Cluster {
    job: Job,
    now: Time,
    /// By priority and request id. None has a count of zero.
    asks: BTreeMap<(u32, i64), Ask>,
    granted: u64,
    containers: BTreeMap<ContainerId, Container>,
    assigned: BTreeSet<Attempt>,
    reports: Vec<Report>,
    marks: Vec<Span>,
    journal: Vec<JournalEntry>,
    /// The fingerprint of each map attempt's output, by name.
    written: BTreeMap<String, u64>,
    /// The fingerprints that each finished reduce attempt read, by name and then by map.
    read: BTreeMap<String, Vec<u64>>,
    end: Option<Result<Vec<Part>, String>>,
}

fn kind_of(ask: &Ask) -> Kind {
    Kind::ALL[ask.priority as usize / 3]
}

impl Cluster {
    fn new(plan: Plan) -> Self {
        Self::after(Job::new(Arc::new(plan), MASTER), Vec::new())
    }

    fn after(mut job: Job, journal: Vec<JournalEntry>) -> Self {
        journal.iter().for_each(|entry| job.recall(entry.clone()));
        let (now, asks, granted, containers, assigned, reports, marks, written, read, end) =
            Default::default();
        let mut cluster = Self {
            job,
            now,
            asks,
            granted,
            containers,
            assigned,
            reports,
            marks,
            journal,
            written,
            read,
            end,
        };
        cluster.send(Event::Tick);
        cluster
    }

    /// Replaces the master, whose journal loses so many entries at its end.
    fn restart(&mut self, torn: usize) {
        let master = AttemptId { number: self.job.master.number + 1, ..MASTER };
        let journal = self.journal[..self.journal.len().saturating_sub(torn)].to_vec();
        let next = Self::after(Job::new(self.job.plan.clone(), master), journal);
        *self =
            Self { written: std::mem::take(&mut self.written), read: std::mem::take(&mut self.read), ..next };
    }

    fn send(&mut self, event: Event) {
        for effect in self.job.handle(self.now, event) {
            assert!(self.end.is_none(), "{effect:?} after the end");
            match effect {
                Effect::Ask(ask) => {
                    let old = self.asks.insert((ask.priority, ask.request_id), ask.clone());
                    assert!(ask.count == 0 || old.is_none_or(|old| old.avoid_nodes == ask.avoid_nodes));
                    self.asks.retain(|_, ask| ask.count > 0);
                }
                Effect::Assign(id, attempt, followers) => self.assign(id, attempt, followers),
                Effect::Tell(id, batch) => {
                    let container = self.containers.get_mut(&id).unwrap();
                    assert_eq!(container.attempt.unwrap().kind, Reduce);
                    assert!(!std::mem::replace(&mut container.has_unread_batch, true), "two batches at once");
                    container.lost_nodes.extend(batch.lost_nodes);
                    for output in batch.outputs {
                        assert!((output.node as usize) < batch.nodes.len());
                        let is_new = !container.told.contains_key(&output.map);
                        for map in output.map..=output.map + output.followers {
                            assert_eq!(container.covered.insert(map), is_new, "outputs overlap");
                        }
                        if let Some(old) = container.told.insert(output.map, output.attempt.clone()) {
                            assert_ne!(old, output.attempt, "an output named twice");
                            assert_eq!(self.written[&old], self.written[&output.attempt], "two versions");
                        }
                    }
                }
                Effect::Release(id) => assert!(self.containers.remove(&id).is_some()),
                Effect::Report(report) => self.reports.push(report),
                Effect::Mark(span) => self.mark(span),
                Effect::Journal(entry) => self.journal.push(entry),
                Effect::End(end) => {
                    assert!(self.containers.is_empty() && self.asks.is_empty());
                    assert_eq!(self.marks.len(), 2 * self.assigned.len(), "each attempt begins and ends");
                    self.end = Some(end);
                }
                Effect::Start(_) | Effect::Log(_) => {}
            }
        }
        if self.end.is_none() {
            for tasks in &self.job.tasks {
                let running = tasks.running.iter().flat_map(|(task, id)| {
                    *task..=task + self.containers[id].followers.map_or(0, Followers::count)
                });
                let lines = || tasks.waiting.lines().map(|(_, line)| line);
                let mut waiting: usize = lines().map(BTreeSet::len).sum();
                if self.job.plan.bundles_maps {
                    let followers = lines().flatten().filter_map(|&task| tasks.all[task as usize].followers);
                    waiting += followers.sum::<u32>() as usize;
                }
                assert_eq!(waiting + BTreeSet::from_iter(running).len() + tasks.done, tasks.all.len());
            }
        }
    }

    fn mark(&mut self, span: Span) {
        let is_start = |span: &Span| span.state() == SpanState::Running;
        let is_open = self.marks.iter().rfind(|it| it.container == span.container).is_some_and(is_start);
        assert_ne!(is_open, is_start(&span), "a container's spans follow one another");
        self.marks.push(span);
    }

    fn assign(&mut self, id: ContainerId, attempt: Attempt, followers: Followers) {
        assert!(self.assigned.insert(attempt), "{attempt:?} again");
        let is_rival = |other: Attempt| (other.kind, other.task) == (attempt.kind, attempt.task);
        let mut rivals = self.containers.values().filter(|container| container.attempt.is_some_and(is_rival));
        if let Some(rival) = rivals.next() {
            assert!(rival.node != self.containers[&id].node && rivals.next().is_none());
        }
        let container = self.containers.get_mut(&id).unwrap();
        assert_eq!(container.attempt.replace(attempt), None);
        container.since = self.now;
        container.followers = Some(followers);
        container.told.clear();
        container.covered.clear();
    }

    fn wanted(&self) -> [u32; 2] {
        Kind::ALL.map(|kind| self.asks.values().filter(|ask| kind_of(ask) == kind).map(|ask| ask.count).sum())
    }

    /// The nodes that the first ask avoids.
    fn avoided(&self) -> &[String] {
        &self.asks.values().next().unwrap().avoid_nodes
    }

    /// Answers the first ask for a kind, or one that has been withdrawn. On a node that the ask avoids, that
    /// says that there is no other.
    fn grant(&mut self, kind: Kind, node: &str) -> ContainerId {
        let key = self.asks.iter().find(|(_, ask)| kind_of(ask) == kind).map(|(&key, _)| key);
        self.answer(key.unwrap_or_default(), kind, node)
    }

    fn answer(&mut self, key @ (priority, request_id): (u32, i64), kind: Kind, node: &str) -> ContainerId {
        self.granted += 1;
        let id = self.job.master.container(0, self.granted);
        self.containers.insert(id, Container { node: node.into(), ..Container::default() });
        self.asks.entry(key).and_modify(|ask| ask.count -= 1);
        self.asks.retain(|_, ask| ask.count > 0);
        // Hosts a1 and a2 are in the rack a.
        let rack = node[..1].into();
        let node = Some(NodeAddress { name: node.into(), host: node.into(), port: 1, hadoop_port: 0 });
        let access = Some(NodeAccess { node, token: String::new() });
        let size = Some(self.job.tasks(kind).size.clone());
        let grant =
            Grant { container: Some(id), priority, request_id, size, access, rack, ..Grant::default() };
        self.cluster(ClusterEvent::Granted(grant));
        id
    }

    /// Grants one container as the ResourceManager would, if these nodes, of so many slots each, have room.
    fn schedule(&mut self, nodes: &[&str], slots: usize) -> Option<ContainerId> {
        let has_room = |node: &str| self.containers.values().filter(|held| held.node == node).count() < slots;
        let (key, kind, node) = self.asks.iter().find_map(|(&key, ask)| {
            let is_avoided = |node: &&str| ask.avoid_nodes.iter().any(|avoided| avoided == node);
            let is_allowed = |node: &&str| !is_avoided(node) || nodes.iter().all(is_avoided);
            Some((key, kind_of(ask), *nodes.iter().find(|node| is_allowed(node) && has_room(node))?))
        })?;
        Some(self.answer(key, kind, node))
    }

    fn start(&mut self, kind: Kind, node: &str) -> ContainerId {
        let id = self.grant(kind, node);
        self.worker(id, WorkerEvent::Connected);
        id
    }

    fn cluster(&mut self, event: ClusterEvent) {
        self.send(Event::Cluster(event));
    }

    fn worker(&mut self, id: ContainerId, event: WorkerEvent) {
        self.send(Event::Worker(id, event));
    }

    /// The kind, task and number of what a container runs.
    fn running(&self, id: ContainerId) -> Option<(Kind, u32, u32)> {
        self.containers.get(&id)?.attempt.map(|attempt| (attempt.kind, attempt.task, attempt.number))
    }

    fn drain(&mut self, id: ContainerId) {
        while self
            .containers
            .get_mut(&id)
            .is_some_and(|container| std::mem::take(&mut container.has_unread_batch))
        {
            self.worker(id, WorkerEvent::Drained);
        }
    }

    fn say(&mut self, id: ContainerId, news: News) {
        self.worker(id, WorkerEvent::Said(news));
    }

    fn progress(&mut self, id: ContainerId, share: f32, size: u64) {
        self.say(id, News::Progress(Progress { share, size }));
    }

    fn finish(&mut self, id: ContainerId) {
        self.finish_with(id, Done::default());
    }

    fn finish_with(&mut self, id: ContainerId, done: Done) {
        self.drain(id);
        let Some(container) = self.containers.get_mut(&id) else { return };
        let attempt = container.attempt.take().unwrap();
        let name = attempt.name(self.job.master);
        self.read.insert(name.clone(), container.told.values().map(|map| self.written[map]).collect());
        self.written.insert(name, done.fingerprint);
        let mut counters = done.counters.clone();
        let followers = match container.followers.unwrap() {
            Followers::Offered(count) => count.min(done.followers),
            Followers::Fixed(count) => count,
        };
        let value = 1 + i64::from(followers);
        counters.push(Counter { group: "g".into(), name: attempt.kind.name().into(), value });
        self.say(id, News::Done(Done { counters, part_name: format!("part-{}", attempt.task), ..done }));
    }

    fn fail(&mut self, id: ContainerId, failed: Failed) {
        self.say(id, News::Failed(failed));
        if !self.containers.contains_key(&id) {
            self.exit(id, ABORTED);
        }
    }

    fn complain(&mut self, id: ContainerId, attempt: &str) {
        self.say(
            id,
            News::Unreadable(Unreadable { attempts: vec![attempt.into()], cause: "refused".into() }),
        );
    }

    fn lose(&mut self, node: &str) {
        self.cluster(ClusterEvent::NodeLost(node.into()));
    }

    fn exit(&mut self, id: ContainerId, exit_status: i32) {
        self.exit_saying(id, exit_status, "gone");
    }

    fn exit_saying(&mut self, id: ContainerId, exit_status: i32, diagnostics: &str) {
        let completion = Completion {
            container: Some(id),
            exit_status,
            diagnostics: diagnostics.into(),
            ..Completion::default()
        };
        self.cluster(ClusterEvent::Completed(completion));
    }

    fn wait(&mut self) {
        self.now = self.job.next_deadline().unwrap_or(self.now).max(self.now);
        self.send(Event::Tick);
    }

    /// Lets time pass, calling `each_step` ten times a second.
    fn pass(&mut self, millis: u64, mut each_step: impl FnMut(&mut Self)) {
        for _ in 0..millis / 100 {
            self.now += Duration::from_millis(100);
            each_step(self);
            self.send(Event::Tick);
        }
    }

    fn idle(&mut self, millis: u64) {
        self.pass(millis, |_| {});
    }

    fn notices(&self) -> String {
        self.reports.last().map_or(String::new(), |report| report.notices.join("\n"))
    }

    fn counter(&self, name: &str) -> i64 {
        self.job
            .report()
            .counters
            .iter()
            .find(|counter| counter.name == name)
            .map_or(0, |counter| counter.value)
    }

    fn failure(&self) -> &str {
        self.end.as_ref().unwrap().as_ref().unwrap_err()
    }
}
