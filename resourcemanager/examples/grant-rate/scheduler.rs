//! The scheduler alone: asks, passes, starts and completions, with its reviews and surpluses when they are due.

use std::time::{Duration, Instant};

use fastrand::Rng;
use ryarn_proto::{ApplicationId, Ask, ContainerId};
use ryarn_resourcemanager::scheduler::{AskKey, Demand, NodeId, Offer, Role, Scheduler, Terms};

use crate::Measured;
use crate::workload::*;

struct Bench {
    scheduler: Scheduler,
    nodes: usize,
    random: Rng,
    running: Vec<ContainerId>,
    /// How many more containers each master expects, and the asks that are on their way.
    wanted: Vec<u32>,
    asks: Vec<(ApplicationId, Ask)>,
    review_at: u64,
    surpluses_at: u64,
    grants: u64,
    in_core: Duration,
}

impl Bench {
    fn new(nodes: usize) -> Self {
        let mut scheduler = Scheduler::new(1, queues());
        for node in 0..nodes {
            let (id, name) = (scheduler.nodes.add(), node_name(node));
            let (host, rack, capacity) = (name.clone(), rack_name(node), capacity(node));
            scheduler.nodes.describe(id, Offer { name, host, rack, capacity, ..Offer::default() });
            scheduler.nodes.open(id);
        }
        for application in 0..APPLICATIONS {
            let id = ApplicationId { cluster_timestamp: 1, sequence: application as u32 };
            let terms = Terms { user: user(application), queue: queue(application), ..Terms::default() };
            scheduler.add_application(id.attempt(1), terms);
            scheduler.request_launch(
                id,
                Role::Master { largest: Box::new(size(application)) },
                master_size(),
            );
        }
        let mut bench = Self {
            scheduler,
            nodes,
            random: Rng::with_seed(1),
            running: Vec::new(),
            wanted: vec![0; APPLICATIONS],
            asks: Vec::new(),
            review_at: 0,
            surpluses_at: 0,
            grants: 0,
            in_core: Duration::ZERO,
        };
        bench.step(0);
        while !bench.asks.is_empty() {
            bench.step(0);
        }
        bench
    }

    fn step(&mut self, finishing: usize) {
        let pick = |_| self.running.swap_remove(self.random.usize(..self.running.len()));
        let finished: Vec<ContainerId> = (0..finishing).map(pick).collect();
        let (scheduler, started) = (&mut self.scheduler, Instant::now());
        for id in finished {
            scheduler.unbook(id).expect("it ran");
        }
        for (id, Ask { size, count, hosts, racks, .. }) in &self.asks {
            let (size, hosts, racks) =
                (size.clone().unwrap(), hosts.iter().collect(), racks.iter().collect());
            scheduler.ask(
                *id,
                AskKey::default(),
                Demand { size, count: *count, hosts, racks, ..Demand::default() },
            );
        }
        if scheduler.now >= self.review_at {
            self.review_at = scheduler.now + scheduler.review().next_in_millis;
        }
        let granted = scheduler.pass().unwrap_or_default();
        for &id in &granted {
            assert!(scheduler.note_start(id, scheduler.containers()[&id].node));
        }
        if scheduler.now >= self.surpluses_at {
            self.surpluses_at = scheduler.now + scheduler.surpluses().next_in_millis();
        }
        self.in_core += started.elapsed();

        self.asks.clear();
        self.grants += granted.len() as u64;
        for id in granted {
            let application = id.application as usize;
            self.running.extend(Some(id).filter(|id| !id.is_master()));
            self.wanted[application] = self.wanted[application].saturating_sub(1);
            if self.wanted[application] <= WAVE / 2 {
                self.wanted[application] = WAVE;
                self.asks.push((id.application_id(), next_wave(application, self.nodes, &mut self.random)));
            }
        }
    }

    /// Returns the time in the scheduler for each grant.
    fn run(&mut self, grants: u64) -> Duration {
        let began = self.scheduler.now;
        (self.grants, self.in_core) = (0, Duration::ZERO);
        while self.grants < grants {
            self.scheduler.now = began + self.grants / GRANTS_PER_MILLI;
            self.step(BATCH / 4);
        }
        self.in_core.div_f64(self.grants as f64)
    }
}

pub fn measure(nodes: usize, grants: u64) -> Measured {
    let mut bench = Bench::new(nodes);
    bench.run(grants.min(bench.running.len() as u64));
    let each = bench.run(grants);
    let busy = (0..nodes as u32).map(|node| bench.scheduler.nodes[NodeId(node)].allocated.cpu_millis);
    Measured { each, busy_cpu_millis: busy.sum() }
}
