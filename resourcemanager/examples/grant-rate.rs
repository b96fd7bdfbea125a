//! Measures how many containers the ResourceManager's core grants a second, on one thread.
//!
//! `grant-rate NODES GRANTS` fills a cluster of 100 queues and 5,000 applications, and then lets random
//! containers finish. Each grant comes with its start, its completion and its master's answer. Only the time
//! inside the core counts, and the core's clock runs as it would at 250,000 grants a second.

use std::collections::VecDeque;
use std::fmt::Write;
use std::time::{Duration, Instant};

use fastrand::Rng;
use ryarn_proto::{
    Ask, AttemptId, Completion, ContainerId, FromMaster, FromNode, Launch, NodeAddress, Platform,
    Registration, Resources, Submission, ToMaster,
};
use ryarn_resourcemanager::cluster::{Cluster, Effect, Event, Now, Settings, Snapshot};
use ryarn_resourcemanager::queues::Queues;

const APPLICATIONS: usize = 5000;
const NODES_PER_RACK: usize = 40;
const NODE_CORES: u64 = 16;
/// GiB and cores.
const SIZES: [(u64, u64); 8] = [(1, 1), (2, 1), (2, 1), (4, 1), (3, 2), (8, 2), (12, 1), (16, 4)];
/// A master asks for this many containers, and again when half of them have come.
const WAVE: u32 = 48;
const REPLICAS: usize = 3;
/// As many events as the daemon takes before one pass.
const BATCH: usize = 256;
const GRANTS_PER_MILLI: u64 = 250;
const HEARTBEAT_MILLIS: u64 = 2000;

/// Ten departments of ten teams. Some have a maximum, some a limit for each user, and some are FIFO.
fn queues() -> Queues {
    let mut file = String::new();
    for department in 0..10 {
        let maximum = if department % 2 == 0 { 20 } else { 100 };
        writeln!(file, "[[queue]]\nname = 'd{department}'\nguarantee = '9%'\nmaximum = '{maximum}%'")
            .unwrap();
        for team in 0..10 {
            let guarantee = if team % 2 == 0 { 0.6 } else { 1.2 };
            let extra = ["user_limit = '0.6%'", "order = 'fifo'", "", "", ""][team % 5];
            writeln!(file, "[[queue]]\nname = 'd{department}.t{team}'\nguarantee = '{guarantee}%'\n{extra}")
                .unwrap();
        }
    }
    Queues::parse(&file).unwrap()
}

fn size(application: usize) -> Resources {
    let (gib, cores) = SIZES[application / 100 % SIZES.len()];
    Resources::new(gib * 1024, cores * 1000)
}

fn node_name(node: usize) -> String {
    format!("node-{node}")
}

fn rack_name(node: usize) -> String {
    format!("rack-{}", node / NODES_PER_RACK)
}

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
            address: Some(NodeAddress { name: node_name(node), host: node_name(node), port: 1 }),
            rack: rack_name(node),
            capacity: Some(Resources::new([64, 64, 96][node % 3] * 1024, NODE_CORES * 1000)),
            platform: Some(Platform::default()),
            ..Registration::default()
        };
        let first = FromNode { registration: Some(registration), ..FromNode::default() };
        self.inbox.push_back(Event::NodeAttached(node_name(node), first));
    }

    fn submit(&mut self, application: usize) {
        let user = format!("user-{}", application % 701);
        let submission = Submission {
            id: Some(self.cluster.issue_id(&user, Vec::new()).unwrap()),
            queue: format!("d{}.t{}", application / 10 % 10, application % 10),
            master: Some(Launch { argv: vec!["master".into()], ..Launch::default() }),
            master_size: Some(Resources::new(256, 0)),
            largest_container: Some(size(application)),
            ..Submission::default()
        };
        self.inbox.push_back(Event::Submit(user, Box::new(submission)));
    }

    /// A third of the masters name the hosts and racks of their input, a third racks alone, and a third nothing.
    fn next_wave(&mut self, application: usize) -> Ask {
        let mut ask = Ask { size: Some(size(application)), count: WAVE, ..Ask::default() };
        for _ in 0..WAVE as usize * [REPLICAS, 1, 0][application % 3] {
            let node = self.random.usize(..self.nodes);
            *ask.racks.entry(rack_name(node)).or_default() += 1;
            if application.is_multiple_of(3) {
                *ask.hosts.entry(node_name(node)).or_default() += 1;
            }
        }
        ask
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
            answer.asks.push(self.next_wave(application));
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

    fn busy_percent(&self) -> f64 {
        let busy: u64 =
            self.cluster.nodes().iter().flat_map(|node| &node.allocated).map(|it| it.cpu_millis).sum();
        busy as f64 / (self.nodes as u64 * NODE_CORES * 10) as f64
    }
}

fn main() {
    let numbers: Vec<u64> = std::env::args().skip(1).filter_map(|argument| argument.parse().ok()).collect();
    let [nodes @ (1000..), grants @ (1..)] = numbers[..] else {
        eprintln!("usage: grant-rate NODES GRANTS, with at least 1000 nodes");
        std::process::exit(2);
    };
    let mut bench = Bench::new(nodes as usize);
    // The first applications took more than their share while the cluster filled.
    bench.run(grants.min(bench.running.len() as u64));
    let each = bench.run(grants);
    println!(
        r#"{{"grants_per_second": {:.0}, "containers": {}, "busy_cores_percent": {:.1}}}"#,
        1.0 / each.as_secs_f64(),
        bench.running.len(),
        bench.busy_percent()
    );
}
