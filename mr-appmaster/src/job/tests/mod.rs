//! A pretend cluster around the job, which checks the job's promises after every event.

mod random;
mod stories;

use std::collections::{BTreeMap, BTreeSet};

use ryarn_mapreduce::wire::{Failed, Piece, Split, TaskPlan};
use ryarn_proto::{NodeAccess, NodeAddress};

use super::*;

const MASTER: AttemptId = AttemptId { cluster_timestamp: 1, application: 1, number: 1 };

fn plan(maps: usize, reducers: u32) -> Plan {
    let piece = Piece { path: b"/in/words".into(), length: 9, ..Piece::default() };
    Plan {
        tasks: Some(TaskPlan { reducers, ..TaskPlan::default() }),
        splits: vec![Split { pieces: vec![piece] }; maps],
        map_size: Some(Resources::new(256, 1000)),
        reduce_size: Some(Resources::new(256, 1000)),
        max_map_attempts: 2,
        max_reduce_attempts: 2,
        slowstart: 0.05,
        ..Plan::default()
    }
}

#[derive(Default)]
struct Container {
    node: String,
    attempt: Option<Attempt>,
    /// For a reduce: the attempt that it was told of, by map.
    told: BTreeMap<u32, String>,
    has_unread_batch: bool,
}

struct Cluster {
    job: Job,
    now: Time,
    asks: [Ask; 2],
    granted: u64,
    containers: BTreeMap<ContainerId, Container>,
    assigned: BTreeSet<Attempt>,
    reports: Vec<Report>,
    end: Option<Result<Vec<Part>, String>>,
}

impl Cluster {
    fn new(plan: Plan) -> Self {
        let (now, asks, granted, containers, assigned, reports, end) = Default::default();
        let job = Job::new(Arc::new(plan), MASTER);
        let mut cluster = Self { job, now, asks, granted, containers, assigned, reports, end };
        cluster.send(Event::Tick);
        cluster
    }

    fn send(&mut self, event: Event) {
        for effect in self.job.handle(self.now, event) {
            assert!(self.end.is_none(), "{effect:?} after the end");
            match effect {
                Effect::Ask(ask) => self.asks[ask.priority as usize] = ask.clone(),
                Effect::Assign(id, attempt) => {
                    assert!(self.assigned.insert(attempt), "{attempt:?} again");
                    let rivals = self.containers.values().filter_map(|container| container.attempt);
                    assert!(
                        !rivals
                            .into_iter()
                            .any(|rival| (rival.kind, rival.task) == (attempt.kind, attempt.task))
                    );
                    let container = self.containers.get_mut(&id).unwrap();
                    assert_eq!(container.attempt.replace(attempt), None);
                    container.told.clear();
                }
                Effect::Tell(id, batch) => {
                    let container = self.containers.get_mut(&id).unwrap();
                    assert_eq!(container.attempt.unwrap().kind, Kind::Reduce);
                    assert!(!std::mem::replace(&mut container.has_unread_batch, true), "two batches at once");
                    for output in batch.outputs {
                        assert!((output.node as usize) < batch.nodes.len());
                        assert_eq!(
                            container.told.insert(output.map, output.attempt),
                            None,
                            "a map named twice"
                        );
                    }
                }
                Effect::Release(id) => assert!(self.containers.remove(&id).is_some()),
                Effect::Report(report) => self.reports.push(report),
                Effect::End(end) => {
                    assert!(self.containers.is_empty());
                    self.end = Some(end);
                }
                Effect::Start(_) | Effect::Log(_) => {}
            }
        }
        if self.end.is_none() {
            for (tasks, ask) in self.job.tasks.iter().zip(&self.asks) {
                assert_eq!(tasks.waiting.len() + tasks.running + tasks.done, tasks.all.len());
                assert!(ask.count as usize <= tasks.waiting.len());
            }
        }
    }

    fn wanted(&self) -> [u32; 2] {
        self.asks.each_ref().map(|ask| ask.count)
    }

    fn grant(&mut self, kind: Kind, node: &str) -> ContainerId {
        self.granted += 1;
        let id = MASTER.container(0, self.granted);
        self.containers.insert(id, Container { node: node.into(), ..Container::default() });
        let node = Some(NodeAddress { name: node.into(), ..NodeAddress::default() });
        let access = Some(NodeAccess { node, token: String::new() });
        let size = Some(self.job.tasks(kind).size.clone());
        let ask = &mut self.asks[kind as usize];
        ask.count = ask.count.saturating_sub(1);
        self.cluster(ClusterEvent::Granted(Grant { container: Some(id), size, access, ..Grant::default() }));
        id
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

    fn finish(&mut self, id: ContainerId) {
        self.drain(id);
        let attempt = self.containers.get_mut(&id).unwrap().attempt.take().unwrap();
        let counters =
            vec![ryarn_proto::Counter { group: "g".into(), name: attempt.kind.name().into(), value: 1 }];
        self.worker(
            id,
            WorkerEvent::Said(News::Done(Done {
                counters,
                part_name: format!("part-{}", attempt.task),
                ..Done::default()
            })),
        );
    }

    fn fail(&mut self, id: ContainerId, failed: Failed) {
        self.worker(id, WorkerEvent::Said(News::Failed(failed)));
    }

    fn complain(&mut self, id: ContainerId, attempt: &str) {
        self.fail(
            id,
            Failed { cause: "bad checksum".into(), permanent: false, unreadable_maps: vec![attempt.into()] },
        );
    }

    fn exit(&mut self, id: ContainerId, exit_status: i32) {
        self.cluster(ClusterEvent::Completed(Completion {
            container: Some(id),
            exit_status,
            diagnostics: "gone".into(),
        }));
    }

    fn wait(&mut self) {
        self.now = self.job.next_deadline().unwrap_or(self.now).max(self.now);
        self.send(Event::Tick);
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
