//! What goes wrong with processes, machines and the network, and how it is put right.

use std::time::Duration;

use ryarn_nodemanager::lifecycle::Event;

use crate::programs::{start_nodemanager, start_resourcemanager};
use crate::system::{Host, Input, Millis, Pid, RESTART_GRACE, Role, System};

const KILLED: i32 = 128 + 9;
const DISK_CHECK_INTERVAL: Millis = 5000;

/// Each strikes one process, or the host that it is on.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Kill,
    Freeze,
    BreakConnection,
    /// From one other host.
    Partition,
    /// From all other hosts.
    Isolate,
    PowerCut,
    /// The NodeManager announces a restart.
    CleanStop,
    KillKeeper,
    FillDisk,
    /// Attempts fail on the node.
    SpoilNode,
    DamageMapOutput,
}

impl Fault {
    pub const ALL: [Self; 11] = [
        Self::Kill,
        Self::Freeze,
        Self::BreakConnection,
        Self::Partition,
        Self::Isolate,
        Self::PowerCut,
        Self::CleanStop,
        Self::KillKeeper,
        Self::FillDisk,
        Self::SpoilNode,
        Self::DamageMapOutput,
    ];

    pub fn can_strike(self, victim: Role) -> bool {
        match self {
            _ if victim == Role::Client => false,
            Self::Kill
            | Self::Freeze
            | Self::BreakConnection
            | Self::Partition
            | Self::Isolate
            | Self::PowerCut => true,
            _ => victim != Role::ResourceManager,
        }
    }

    /// Returns the repair that will be needed, if any.
    pub fn strike(self, system: &mut System, victim: Pid) -> Option<Repair> {
        let host = system.host_of(victim);
        system.checks.losses.struck(self, system.role(victim));
        match (self, host) {
            (Self::Kill, _) => kill(system, victim),
            (Self::Freeze, _) => {
                system.freeze(victim);
                // Nobody need ever come to a container's rescue.
                let is_container = matches!(system.role(victim), Role::Container(..));
                (!is_container || system.random.bool()).then_some(Repair::Thaw(victim))
            }
            (Self::BreakConnection, _) => {
                system.sever_any_connection_of(victim);
                None
            }
            (Self::Partition | Self::Isolate, _) => {
                let nodes = (0..system.machines.len()).map(Host::Node);
                let mut others =
                    Vec::from_iter(nodes.chain([Host::ResourceManager]).filter(|&other| other != host));
                if matches!(self, Self::Partition) {
                    others = Vec::from_iter(system.random.choice(others));
                }
                others.iter().for_each(|&other| system.cut([host, other]));
                Some(Repair::Rejoin(host, others))
            }
            (Self::PowerCut, _) => cut_power(system, host),
            (_, Host::Node(node)) => self.strike_node(system, node),
            (_, Host::ResourceManager | Host::Clients) => unreachable!("{self:?} strikes only nodes"),
        }
    }

    fn strike_node(self, system: &mut System, node: usize) -> Option<Repair> {
        match self {
            Self::CleanStop => {
                let restarting = Event::Restarting(Duration::from_millis(RESTART_GRACE));
                system.tell_daemon(node, 0, Input::local(restarting));
                Some(Repair::Restart(Host::Node(node)))
            }
            Self::KillKeeper => {
                system.lose_keeper(node);
                None
            }
            Self::FillDisk => {
                system.checks.blame.disk_filled(system.agenda.now());
                set_disk_full(system, node, true);
                Some(Repair::FreeDisk(node))
            }
            Self::SpoilNode => {
                system.machines[node].is_faulty = true;
                Some(Repair::MendNode(node))
            }
            _ => {
                for folder in system.machines[node].folders.values_mut() {
                    folder.outputs.retain(|_, _| system.random.bool());
                }
                None
            }
        }
    }
}

fn kill(system: &mut System, victim: Pid) -> Option<Repair> {
    system.exit(victim, KILLED);
    match system.role(victim) {
        Role::Container(_, id) => {
            system.checks.blame.container_failed(id);
            None
        }
        daemon => Some(Repair::Restart(daemon.host())),
    }
}

fn cut_power(system: &mut System, host: Host) -> Option<Repair> {
    system.unpowered.push(host);
    for pid in system.living() {
        if system.host_of(pid) == host {
            system.exit(pid, KILLED);
        }
    }
    let Host::Node(node) = host else { return Some(Repair::PowerOn(host)) };
    if system.random.bool() {
        system.machines[node].folders.clear();
    }
    // The first node always comes back, and any node can run any job.
    (node == 0 || system.chance(750)).then_some(Repair::PowerOn(host))
}

fn set_disk_full(system: &mut System, node: usize, is_full: bool) {
    system.machines[node].is_disk_full = is_full;
    let delay = system.random.u64(..DISK_CHECK_INTERVAL);
    system.tell_daemon(node, delay, Input::DiskCheckDue);
}

#[derive(Debug)]
pub enum Repair {
    /// Starts the host's daemon, after killing the last one if it is still there.
    Restart(Host),
    PowerOn(Host),
    Thaw(Pid),
    Rejoin(Host, Vec<Host>),
    FreeDisk(usize),
    MendNode(usize),
}

impl Repair {
    pub fn make(self, system: &mut System) {
        match self {
            Self::Restart(host) if !system.has_power(host) => {}
            Self::Restart(host) => {
                system.daemon_on(host).into_iter().for_each(|daemon| system.exit(daemon, KILLED));
                match host {
                    Host::Node(node) => start_nodemanager(system, node),
                    Host::ResourceManager | Host::Clients => start_resourcemanager(system),
                }
            }
            Self::PowerOn(host) => {
                system.unpowered.retain(|&other| other != host);
                Self::Restart(host).make(system);
            }
            Self::Thaw(pid) => system.thaw(pid),
            Self::Rejoin(host, others) => others.into_iter().for_each(|other| system.rejoin([host, other])),
            Self::FreeDisk(node) => set_disk_full(system, node, false),
            Self::MendNode(node) => system.machines[node].is_faulty = false,
        }
    }
}
