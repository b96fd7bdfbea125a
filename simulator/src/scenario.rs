//! What a seed stands for: a cluster, some jobs, and the troubles that they meet.
//!
//! Each seed leaves most kinds of trouble out, so that the rest come often enough to combine.

use std::sync::Arc;

use fastrand::Rng;
use ryarn_mapreduce::wire::{Piece, Plan, Split, TaskPlan};
use ryarn_proto::Resources;
use ryarn_resourcemanager::queues::Queues;

use crate::faults::Fault;
use crate::system::Millis;

/// Long enough that a node's loss is known before its attempts count as hung.
pub const TASK_TIMEOUT: Millis = 15_000;
/// The input of every task, in bytes.
pub const TASK_SIZE: u64 = 1000;

const FEW_MAPS: u32 = 12;

pub fn master_size() -> Resources {
    Resources::new(256, 0)
}

#[derive(Debug)]
pub struct Scenario {
    pub nodes: Vec<Resources>,
    pub jobs: Vec<Arc<JobShape>>,
    pub queues: Queues,
    /// The same without maxima, which may be too small for a job once nodes are gone for good.
    pub queues_after_storm: Queues,
    pub weather: Weather,
    pub faults: Vec<Fault>,
    /// How many faults strike at most.
    pub strikes: u32,
    /// The chance in a thousand that one follows an ordinary step.
    pub strike_rate: u32,
    pub longest_outage: Millis,
}

/// How often in a thousand these things happen, until the cluster heals.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    /// A message, a write or a launch takes up to many seconds.
    pub delays: u32,
    /// A connection breaks as a message is sent.
    pub breaks: u32,
    pub failed_launches: u32,
    pub failed_attempts: u32,
    pub hung_attempts: u32,
    pub slow_attempts: u32,
}

/// The containers of a job that is not MapReduce.
#[derive(Clone, Debug)]
pub struct Fleet {
    pub size: Resources,
    /// So many as a gang, or else a flood that lasts until all other jobs have ended.
    pub members: Option<u32>,
}

#[derive(Debug)]
pub struct JobShape {
    pub queue: &'static str,
    pub fleet: Option<Fleet>,
    pub submitted_at: Millis,
    pub killed_after: Option<Millis>,
    pub maps: u32,
    pub reduces: u32,
    /// About how long an attempt works.
    pub task_millis: Millis,
    /// Whether every attempt of a map writes the same.
    pub is_deterministic: bool,
    /// A map that always fails.
    pub doomed_map: Option<u32>,
    pub task_attempts: u32,
    pub master_attempts: u32,
    node_failures: u32,
    map_size: Resources,
    reduce_size: Resources,
    slowstart: f32,
    speculates: bool,
}

fn pick<T: Copy, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    choices[random.usize(..N)]
}

impl Scenario {
    pub fn draw(random: &mut Rng) -> Self {
        let scenario = Self::draw_for_one_team(random);
        if random.u32(..4) == 0 { scenario.shared(random) } else { scenario }
    }

    /// Gives the jobs many short maps, which run in bundles.
    pub fn with_slight_maps(mut self) -> Self {
        for job in self.jobs.iter_mut().filter_map(Arc::get_mut).filter(|job| job.fleet.is_none()) {
            (job.maps, job.task_millis) = (5 * job.maps, 60);
            job.doomed_map = job.doomed_map.map(|map| 5 * map);
        }
        self
    }

    /// Gives the jobs many reduces, two to a core.
    pub fn with_slight_reduces(mut self) -> Self {
        for job in self.jobs.iter_mut().filter_map(Arc::get_mut).filter(|job| job.fleet.is_none()) {
            job.reduces *= 18;
            job.reduce_size.cpu_millis /= 2;
        }
        self
    }

    pub fn large(nodes: u32) -> Self {
        let size = Resources::new(512, 1000);
        let job = JobShape {
            submitted_at: 3000,
            killed_after: None,
            maps: 20 * nodes,
            reduces: nodes.div_ceil(5),
            task_millis: 10_000,
            is_deterministic: true,
            doomed_map: None,
            map_size: size.clone(),
            reduce_size: size,
            slowstart: 0.05,
            speculates: true,
            ..JobShape::draw(&mut Rng::with_seed(0))
        };
        Self {
            nodes: vec![Resources::new(2560, 4000); nodes as usize],
            jobs: vec![Arc::new(job)],
            weather: Weather::default(),
            strikes: 0,
            ..Self::draw_for_one_team(&mut Rng::with_seed(0))
        }
    }

    /// Adds queues and other frameworks. Half of these runs are calm, so that deadlines can be checked.
    fn shared(mut self, random: &mut Rng) -> Self {
        let [prod, batch] = pick(random, [[100, 0], [100, 0], [50, 50], [30, 0]]);
        let (warning, order) = (pick(random, [0, 300, 2000]), pick(random, ["fair", "fair", "fifo"]));
        let (maximum, has_flood) = (pick(random, [50, 75, 100, 100]), random.u32(..4) == 0);
        // A flood with a guarantee would rightly preempt, without end, whatever needs more than the rest.
        let batch = if has_flood { 0 } else { batch };
        let queues = |maximum: u32| {
            let file = format!(
                "preemption_warning = '{warning}ms'
                 queue = [{{ name = 'prod', guarantee = '{prod}%', order = '{order}' }},
                          {{ name = 'batch', guarantee = '{batch}%', maximum = '{maximum}%' }},
                          {{ name = 'batch.day', guarantee = '{batch}%' }}, {{ name = 'batch.night' }}]"
            );
            Queues::parse(&file).expect("the guarantees add up")
        };
        (self.queues, self.queues_after_storm) = (queues(maximum), queues(100));
        self.jobs.clear();
        for _ in 0..random.u32(2..=4) {
            // A gang fits beside its own master on any node. Beside a flood's too, if there is one.
            let size = Resources::new(if has_flood { 64 } else { 256 }, 250);
            let fleet = random.bool().then(|| Fleet { size, members: Some(pick(random, [2, 3, 4, 4])) });
            let queue = pick(random, ["prod", "batch.day", "batch.night"]);
            self.jobs.push(Arc::new(JobShape { queue, fleet, ..JobShape::draw(random) }));
        }
        if has_flood {
            self.nodes.truncate(2);
            self.nodes.iter_mut().for_each(|node| *node = Resources::new(2560, node.cpu_millis.min(2000)));
            let fleet = Some(Fleet { size: Resources::new(64, 250), members: None });
            let flood = JobShape { queue: "batch.night", fleet, task_millis: 3000, ..JobShape::draw(random) };
            self.jobs.push(Arc::new(flood));
        }
        if random.bool() {
            (self.strikes, self.weather.delays, self.weather.breaks) = (0, 0, 0);
        }
        self
    }

    fn draw_for_one_team(random: &mut Rng) -> Self {
        // Any node can hold a master beside the largest task.
        let node =
            |random: &mut Rng| Resources::new(pick(random, [1280, 1536, 2560]), random.u64(1..=3) * 1000);
        let mut faults = Vec::from_iter(Fault::ALL.into_iter().filter(|_| random.u32(..3) == 0));
        faults.push(pick(random, [Fault::Kill, Fault::Kill, Fault::Freeze, Fault::PowerCut]));
        Self {
            nodes: (0..random.u32(1..=4)).map(|_| node(random)).collect(),
            jobs: (0..pick(random, [1, 1, 2, 3])).map(|_| Arc::new(JobShape::draw(random))).collect(),
            queues: Queues::default(),
            queues_after_storm: Queues::default(),
            weather: Weather {
                delays: pick(random, [0, 0, 10, 40]),
                breaks: pick(random, [0, 0, 5, 20]),
                failed_launches: pick(random, [0, 0, 0, 50]),
                failed_attempts: pick(random, [0, 0, 30, 150]),
                hung_attempts: pick(random, [0, 0, 0, 60]),
                slow_attempts: pick(random, [0, 0, 50, 200]),
            },
            faults,
            strikes: pick(random, [2, 4, 8, 16, 32]),
            strike_rate: pick(random, [10, 25, 60]),
            longest_outage: pick(random, [3000, 30_000, 90_000, 90_000]),
        }
    }
}

impl JobShape {
    fn draw(random: &mut Rng) -> Self {
        let (maps, task_millis) = (random.u32(..=FEW_MAPS), pick(random, [20, 500, 3000]));
        let size = |random: &mut Rng| Resources::new(pick(random, [512, 512, 1024]), 1000);
        Self {
            queue: "default",
            fleet: None,
            submitted_at: random.u64(..3000),
            killed_after: (random.u32(..8) == 0).then(|| random.u64(..task_millis * 8)),
            maps,
            reduces: random.u32(..=4),
            task_millis,
            is_deterministic: random.bool(),
            doomed_map: (maps > 0 && random.u32(..20) == 0).then(|| random.u32(..maps)),
            task_attempts: pick(random, [1, 2, 4, 4]),
            master_attempts: pick(random, [1, 2, 4, 4]),
            node_failures: pick(random, [0, 1, 3]),
            map_size: size(random),
            reduce_size: size(random),
            slowstart: pick(random, [0.0, 0.5, 1.0]),
            speculates: random.u32(..4) > 0,
        }
    }

    pub fn largest_container(&self) -> Resources {
        if let Some(fleet) = &self.fleet {
            return fleet.size.clone();
        }
        let mut largest = self.map_size.clone();
        largest.raise_to(&self.reduce_size);
        largest
    }

    /// How many files the output has.
    pub fn parts(&self) -> u32 {
        if self.reduces == 0 { self.maps } else { self.reduces }
    }

    pub fn plan(&self) -> Plan {
        let split =
            Split { pieces: vec![Piece { length: TASK_SIZE, ..Piece::default() }], ..Split::default() };
        Plan {
            tasks: Some(TaskPlan { reducers: self.reduces, ..TaskPlan::default() }),
            splits: vec![split; self.maps as usize],
            map_size: Some(self.map_size.clone()),
            reduce_size: Some(self.reduce_size.clone()),
            max_map_attempts: self.task_attempts,
            max_reduce_attempts: self.task_attempts,
            slowstart: self.slowstart,
            task_timeout_millis: TASK_TIMEOUT,
            max_node_failures: self.node_failures,
            bundles_maps: self.reduces > 0 && self.maps > FEW_MAPS,
            speculate_maps: self.speculates,
            speculate_reduces: self.speculates,
            ..Plan::default()
        }
    }
}
