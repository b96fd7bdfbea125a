//! What outlives a NodeManager on its machine: the keeper, its containers, and the files on the disk.

use std::collections::BTreeMap;

use ryarn_nodemanager::lifecycle::{Event, Inventory};
use ryarn_proto::exit_status::ABORTED;
use ryarn_proto::{ApplicationId, Completion, ContainerId, LiveContainer, Origin, Resources};

use super::{Happening, Host, Input, Millis, Pid, Program, Role, System};

/// How long containers wait for a new NodeManager.
pub const RESTART_GRACE: Millis = 40_000;

pub fn node_name(node: usize) -> String {
    format!("node{node}")
}

pub fn node_number(name: &str) -> usize {
    name.strip_prefix("node").and_then(|number| number.parse().ok()).expect("it is a node's name")
}

#[derive(Default)]
pub struct Machine {
    pub capacity: Resources,
    /// The latest NodeManager, which may be dead.
    pub daemon: Option<Pid>,
    pub containers: BTreeMap<ContainerId, (Pid, Resources)>,
    pub origins: BTreeMap<ContainerId, Origin>,
    pub folders: BTreeMap<ApplicationId, Folder>,
    pub is_disk_full: bool,
    /// Every attempt fails here, though the node looks healthy.
    pub is_faulty: bool,
}

/// An application's scratch files.
#[derive(Default)]
pub struct Folder {
    exits: Vec<Completion>,
    /// The fingerprints of the maps' output, by attempt.
    pub outputs: BTreeMap<String, u64>,
}

impl Machine {
    pub fn new(capacity: Resources) -> Self {
        Self { capacity, ..Self::default() }
    }

    pub fn inventory(&self) -> Inventory {
        let live = |(&id, (_, size)): (_, &(_, Resources))| LiveContainer {
            id: Some(id),
            size: Some(size.clone()),
            origin: self.origins.get(&id).copied(),
        };
        Inventory {
            running: self.containers.iter().map(live).collect(),
            exits: self.folders.values().flat_map(|folder| folder.exits.clone()).collect(),
            applications: self.folders.keys().copied().collect(),
        }
    }

    pub fn read_output(&self, application: ApplicationId, attempt: &str) -> Option<u64> {
        self.folders.get(&application)?.outputs.get(attempt).copied()
    }
}

impl System {
    pub fn run_container(
        &mut self,
        node: usize,
        id: ContainerId,
        size: Resources,
        program: Box<dyn Program>,
    ) {
        let delay = self.delay(20);
        let pid = self.spawn(Role::Container(node, id), delay, program);
        self.machines[node].containers.insert(id, (pid, size));
        self.checks.room.container_runs(id, &self.machines[node]);
    }

    /// The container runs on for a moment, and may end by itself first.
    pub fn stop_container(&mut self, node: usize, verdict: Completion) {
        if let Some(&(pid, _)) = verdict.container.and_then(|id| self.machines[node].containers.get(&id)) {
            let delay = self.delay(5);
            self.agenda.add(delay, Happening::Stopped(pid, verdict));
        }
    }

    pub(super) fn reap(&mut self, node: usize, id: ContainerId, completion: Completion) {
        let has_power = self.has_power(Host::Node(node));
        let machine = &mut self.machines[node];
        machine.containers.remove(&id);
        if has_power
            && !machine.is_disk_full
            && let Some(folder) = machine.folders.get_mut(&id.application_id())
        {
            folder.exits.push(completion.clone());
        }
        self.tell_daemon(node, 1, Input::local(Event::Exited(completion)));
    }

    pub fn tell_daemon(&mut self, node: usize, delay: Millis, input: Input) {
        if let Some(daemon) = self.machines[node].daemon {
            self.tell(daemon, delay, input);
        }
    }

    pub(super) fn await_successor(&mut self, node: usize, daemon: Pid) {
        self.agenda.add(RESTART_GRACE, Happening::GraceOver(node, daemon));
    }

    pub fn end_grace(&mut self, node: usize, daemon: Pid) {
        if self.machines[node].daemon == Some(daemon) {
            self.abort_containers(node);
        }
    }

    /// The containers die with their keeper, and nobody is left to report their exits.
    pub fn lose_keeper(&mut self, node: usize) {
        let daemon = self.machines[node].daemon.take();
        self.abort_containers(node);
        self.machines[node].daemon = daemon;
        self.tell_daemon(node, 5, Input::KeeperReplaced);
    }

    fn abort_containers(&mut self, node: usize) {
        for (id, (pid, _)) in self.machines[node].containers.clone() {
            self.checks.blame.container_failed(id);
            self.end(pid, Completion { container: Some(id), exit_status: ABORTED, ..Completion::default() });
        }
    }
}
