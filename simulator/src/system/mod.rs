//! What the programs run on: time, chance, processes, a network and disks.

mod agenda;
mod machines;
mod messages;
mod network;
mod processes;
mod staging;

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use ryarn_proto::{ApplicationId, Completion};
use ryarn_resourcemanager::cluster::Snapshot;
use ryarn_resourcemanager::queues::Queues;

pub use self::agenda::Millis;
pub use self::machines::{Machine, RESTART_GRACE, node_name, node_number};
pub use self::messages::{Alarm, Answer, Call, Input, Message};
pub use self::network::Socket;
pub use self::processes::{Host, Pid, Program, Role};
pub use self::staging::{PartFile, Staging};
use self::{agenda::Agenda, network::Network, processes::Process};
use crate::Tally;
use crate::checks::Checks;
use crate::faults::Repair;
use crate::scenario::{JobShape, Scenario, Weather};

/// An entry in the agenda.
pub enum Happening {
    Input(Pid, Input),
    Arrival(Socket),
    /// A process that was frozen catches up.
    Backlog(Pid),
    PingUnanswered(Socket),
    /// A keeper has ended a container's processes.
    Stopped(Pid, Completion),
    /// The keeper has waited long enough for a successor to this NodeManager.
    GraceOver(usize, Pid),
    Fault,
    Repair(Repair),
}

/// What a job's client has left where the job's processes find it.
pub struct JobFiles {
    pub shape: Arc<JobShape>,
    pub staging: Staging,
    /// By attempt. It stands in for the address that a master gives its workers.
    pub masters: BTreeMap<u32, Pid>,
}

pub struct System {
    pub agenda: Agenda<Happening>,
    pub random: Rng,
    pub weather: Weather,
    pub checks: Checks,
    pub tally: Tally,
    pub machines: Vec<Machine>,
    pub jobs: BTreeMap<ApplicationId, JobFiles>,
    /// The ResourceManager's disk.
    pub store: Snapshot,
    /// Its queue file, which it reloads as soon as that changes.
    pub queues: Queues,
    /// The latest one, which may be dead.
    pub resourcemanager: Option<Pid>,
    pub unpowered: Vec<Host>,
    processes: Vec<Process>,
    network: Network,
}

impl System {
    pub fn new(scenario: &Scenario, random: Rng) -> Self {
        Self {
            agenda: Agenda::new(),
            random,
            weather: scenario.weather,
            checks: Checks::new(scenario.weather),
            tally: Tally::default(),
            machines: scenario.nodes.iter().cloned().map(Machine::new).collect(),
            jobs: BTreeMap::new(),
            store: Snapshot::default(),
            queues: scenario.queues.clone(),
            resourcemanager: None,
            unpowered: Vec::new(),
            processes: Vec::new(),
            network: Network::default(),
        }
    }

    pub fn now(&self) -> Millis {
        self.agenda.now()
    }

    pub fn chance(&mut self, per_thousand: u32) -> bool {
        per_thousand > 0 && self.random.u32(..1000) < per_thousand
    }

    /// A length of time that is as likely to be of one magnitude as of another.
    pub fn spell(&mut self, longest: Millis) -> Millis {
        let halvings = self.random.u32(..8);
        self.random.u64(..=longest >> halvings)
    }

    /// How long something takes that usually takes at most `usual`.
    pub fn delay(&mut self, usual: Millis) -> Millis {
        if self.chance(self.weather.delays) { self.spell(25_000) } else { self.random.u64(..=usual) }
    }

    pub fn job(&mut self, id: ApplicationId) -> &mut JobFiles {
        self.jobs.get_mut(&id).expect("only submitted jobs have processes")
    }

    pub fn daemon_on(&self, host: Host) -> Option<Pid> {
        match host {
            Host::ResourceManager => self.resourcemanager,
            Host::Node(node) => self.machines[node].daemon,
            Host::Clients => None,
        }
    }

    pub fn has_power(&self, host: Host) -> bool {
        !self.unpowered.contains(&host)
    }
}
