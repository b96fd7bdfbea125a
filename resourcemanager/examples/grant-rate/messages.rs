//! The whole core, from the peers' messages to its answers: for each grant a start, a completion and an
//! acknowledgement come in, and a grant, a completion and a receipt go out.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use fastrand::Rng;
use ryarn_proto::{
    AttemptId, Completion, ContainerId, FromMaster, FromNode, Launch, NodeAddress, Platform, Registration,
    Submission, ToMaster,
};
use ryarn_resourcemanager::cluster::{Cluster, Effect, Event, Now, Settings, Snapshot};

use crate::Measured;
use crate::workload::*;

const HEARTBEAT_MILLIS: u64 = 2000;

struct Bench {
    cluster: Cluster,
    nodes: usize,
    random: Rng,
    inbox: VecDeque<Event>,
    running: Vec<(ContainerId, usize)>,
    /// How many more containers each master expects.
    wanted: Vec<u32>,
    now: u64,
    grants: u64,
    heartbeats: u64,
    in_core: Duration,
}

impl Bench {
    fn new(nodes: usize) -> Self {
        let settings = Settings {
            owner: "owner".into(),
            node_expiry_millis: 10_000,
            master_expiry_millis: 60_000,
            max_finished_applications: 1,
            queues: queues(),
        };
        let snapshot = Snapshot { epoch: 1, cluster_timestamp: 1, ..Snapshot::default() };
        let mut bench = Self {
            cluster: Cluster::new(Now { monotonic: 0, unix: 0 }, settings, snapshot),
            nodes,
            random: Rng::with_seed(1),
            inbox: VecDeque::new(),
            running: Vec::new(),
            wanted: vec![0; APPLICATIONS],
            now: 0,
            grants: 0,
            heartbeats: 0,
            in_core: Duration::ZERO,
        };
        (0..nodes).for_each(|node| bench.add_node(node));
        (0..APPLICATIONS).for_each(|application| bench.submit(application));
        while !bench.inbox.is_empty() {
            bench.step();
        }
        bench
    }

    fn add_node(&mut self, node: usize) {
        let registration = Registration {
            address: Some(NodeAddress {
                name: node_name(node),
                host: node_name(node),
                port: 1,
                hadoop_port: 0,
            }),
            rack: rack_name(node),
            capacity: Some(capacity(node)),
            platform: Some(Platform::default()),
            ..Registration::default()
        };
        let first = FromNode { registration: Some(registration), ..FromNode::default() };
        self.inbox.push_back(Event::NodeAttached(node_name(node), first));
    }

    fn submit(&mut self, application: usize) {
        let user = user(application);
        let submission = Submission {
            id: Some(self.cluster.issue_id(&user, Vec::new()).unwrap()),
            queue: queue(application),
            master: Some(Launch { argv: vec!["master".into()], ..Launch::default() }),
            master_size: Some(master_size()),
            largest_container: Some(size(application)),
            ..Submission::default()
        };
        self.inbox.push_back(Event::Submit(user, Box::new(submission)));
    }

    fn node_says(&mut self, node: usize, message: FromNode) {
        self.inbox.push_back(Event::NodeSaid(node_name(node), message));
    }

    fn complete(&mut self, id: ContainerId, node: usize, exit_status: i32) {
        let completion = Completion { container: Some(id), exit_status, ..Completion::default() };
        self.node_says(node, FromNode { completions: vec![completion], ..FromNode::default() });
    }

    fn master_hears(&mut self, attempt: AttemptId, message: ToMaster) {
        let application = attempt.application as usize - 1;
        for grant in message.grants {
            let (id, name) = (grant.container.unwrap(), grant.access.unwrap().node.unwrap().name);
            let node = name["node-".len()..].parse().unwrap();
            self.node_says(node, FromNode { started: vec![id], ..FromNode::default() });
            self.running.push((id, node));
            self.wanted[application] = self.wanted[application].saturating_sub(1);
            self.grants += 1;
        }
        let mut answer = FromMaster { acknowledged: message.sequence, ..FromMaster::default() };
        if self.wanted[application] <= WAVE / 2 {
            self.wanted[application] = WAVE;
            answer.asks.push(next_wave(application, self.nodes, &mut self.random));
        }
        self.inbox.push_back(Event::MasterSaid(attempt, answer));
    }

    /// One batch of events, one pass, and the peers' answers.
    fn step(&mut self) {
        let (now, started) = (Now { monotonic: self.now, unix: self.now }, Instant::now());
        for event in self.inbox.drain(..self.inbox.len().min(BATCH)) {
            self.cluster.handle(now, event).unwrap();
        }
        let effects = self.cluster.settle(now);
        self.in_core += started.elapsed();

        for effect in effects {
            match effect {
                Effect::Store(_) => self.inbox.push_back(Event::Stored),
                Effect::ToMaster(attempt, message) => self.master_hears(attempt, message),
                Effect::ToNode(name, message) => {
                    let masters = message.starts.iter().map(|start| start.container.unwrap().attempt_id());
                    self.inbox.extend(masters.map(Event::MasterAttached));
                    for stop in message.stops {
                        let node = name["node-".len()..].parse().unwrap();
                        self.complete(stop.container.unwrap(), node, stop.exit_status);
                    }
                }
                Effect::DismissNode(name) => panic!("{name} was lost"),
                Effect::DismissMaster(_) | Effect::Saved(_) | Effect::Changed(_) => {}
            }
        }
    }

    /// Returns the time in the core for each grant.
    fn run(&mut self, grants: u64) -> Duration {
        let began = self.now;
        (self.grants, self.in_core) = (0, Duration::ZERO);
        while self.grants < grants {
            self.now = began + self.grants / GRANTS_PER_MILLI;
            while self.heartbeats < self.now * self.nodes as u64 / HEARTBEAT_MILLIS {
                self.node_says(self.heartbeats as usize % self.nodes, FromNode::default());
                self.heartbeats += 1;
            }
            // In a steady state, a quarter of the events are completions.
            for _ in 0..if self.inbox.len() < BATCH { BATCH / 4 } else { 0 } {
                let (id, node) = self.running.swap_remove(self.random.usize(..self.running.len()));
                self.complete(id, node, 0);
            }
            self.step();
        }
        self.in_core.div_f64(self.grants as f64)
    }
}

pub fn measure(nodes: usize, grants: u64) -> Measured {
    let mut bench = Bench::new(nodes);
    bench.run(grants.min(bench.running.len() as u64));
    let each = bench.run(grants);
    let busy_cpu_millis =
        bench.cluster.nodes().iter().flat_map(|node| &node.allocated).map(|it| it.cpu_millis).sum();
    Measured { each, busy_cpu_millis }
}
