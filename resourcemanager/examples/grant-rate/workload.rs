//! The cluster and the demand that both measurements use.

use std::fmt::Write;

use fastrand::Rng;
use ryarn_proto::{Ask, Resources};
use ryarn_resourcemanager::queues::Queues;

pub const APPLICATIONS: usize = 5000;
const NODES_PER_RACK: usize = 40;
pub const NODE_CORES: u64 = 16;
/// GiB and cores.
const SIZES: [(u64, u64); 8] = [(1, 1), (2, 1), (2, 1), (4, 1), (3, 2), (8, 2), (12, 1), (16, 4)];
/// A master asks for this many containers, and again when half of them have come.
pub const WAVE: u32 = 48;
const REPLICAS: usize = 3;
/// As many events as the daemon takes before one pass.
pub const BATCH: usize = 256;
pub const GRANTS_PER_MILLI: u64 = 250;

/// Ten departments of ten teams. Some have a maximum, some a limit for each user, and some are FIFO.
pub fn queues() -> Queues {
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

pub fn size(application: usize) -> Resources {
    let (gib, cores) = SIZES[application / 100 % SIZES.len()];
    Resources::new(gib * 1024, cores * 1000)
}

pub fn node_name(node: usize) -> String {
    format!("node-{node}")
}

pub fn rack_name(node: usize) -> String {
    format!("rack-{}", node / NODES_PER_RACK)
}

pub fn capacity(node: usize) -> Resources {
    Resources::new([64, 64, 96][node % 3] * 1024, NODE_CORES * 1000)
}

pub fn user(application: usize) -> String {
    format!("user-{}", application % 701)
}

pub fn queue(application: usize) -> String {
    format!("d{}.t{}", application / 10 % 10, application % 10)
}

pub fn master_size() -> Resources {
    Resources::new(256, 0)
}

/// A third of the masters name the hosts and racks of their input, a third racks alone, and a third nothing.
pub fn next_wave(application: usize, nodes: usize, random: &mut Rng) -> Ask {
    let mut ask = Ask { size: Some(size(application)), count: WAVE, ..Ask::default() };
    for _ in 0..WAVE as usize * [REPLICAS, 1, 0][application % 3] {
        let node = random.usize(..nodes);
        *ask.racks.entry(rack_name(node)).or_default() += 1;
        if application.is_multiple_of(3) {
            *ask.hosts.entry(node_name(node)).or_default() += 1;
        }
    }
    ask
}
