//! Keeps the books of room and demand, and decides who gets what where. It knows nothing of peers, time or
//! storage. Policy modules propose; only [`Scheduler::book`] and [`Scheduler::unbook`] change the totals.

mod demand;
mod fair_queue;
mod launches;
mod nodes;
mod surplus;

use std::collections::BTreeMap;
use std::sync::Arc;

use ryarn_proto::{ApplicationId, AttemptId, ContainerId, Platform, Resources, Stop};

pub use demand::{AskKey, Demand};
use fair_queue::{FairQueue, Tenant};
use launches::{LaunchShape, Launches};
pub use nodes::{NodeId, Nodes, Offer};

/// The master's place among its attempt's containers.
pub const MASTER_SEQUENCE: u64 = 1;

/// What an application requires of any node that it uses.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Needs {
    pub user: String,
    pub platform: Option<Platform>,
}

/// What a container is for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Master {
        largest: Resources,
    },
    Cleanup,
    Task,
    /// Found on a node after everyone was told that it is gone. It takes room until it has stopped.
    Orphan,
}

/// How far a container has come.
#[derive(Debug, PartialEq)]
pub enum Status {
    /// Its master has yet to start it.
    Granted,
    Running,
    /// Its node was sent this order, and is sent it again when it reconnects.
    Stopping(Stop),
}

/// Room that is taken on a node.
pub struct Container {
    pub node: NodeId,
    pub size: Resources,
    pub role: Role,
    pub status: Status,
}

/// A container that a pass has put on the books.
pub enum Placement {
    Task { container: ContainerId, key: AskKey },
    Launch { container: ContainerId },
}

/// Where an application's next container id comes from.
struct Numbering {
    attempt: AttemptId,
    last_sequence: u64,
}

/// The books, and the policy that fills them.
#[derive(Default)]
pub struct Scheduler {
    pub nodes: Nodes,
    epoch: u64,
    containers: BTreeMap<ContainerId, Container>,
    numbering: BTreeMap<ApplicationId, Numbering>,
    queue: FairQueue,
    launches: Launches,
    demand_changed: bool,
}

impl Scheduler {
    pub fn new(epoch: u64) -> Self {
        Self { epoch, ..Self::default() }
    }

    pub fn add_application(&mut self, attempt: AttemptId, needs: Needs) {
        self.queue.add(attempt.application_id(), Arc::new(needs));
        self.begin_attempt(attempt);
    }

    /// Makes later grants to the application belong to `attempt`.
    pub fn begin_attempt(&mut self, attempt: AttemptId) {
        self.numbering
            .insert(attempt.application_id(), Numbering { attempt, last_sequence: MASTER_SEQUENCE });
    }

    /// Forgets an application. Its containers stay on the books until they have ended.
    pub fn remove_application(&mut self, id: ApplicationId) {
        self.withdraw(id);
        self.queue.remove(id);
        self.numbering.remove(&id);
    }

    /// Asks for room for a master or a clean-up launch.
    pub fn request_launch(&mut self, id: ApplicationId, role: Role, size: Resources) {
        let needs = self.tenant(id).needs.clone();
        self.launches.add(id, LaunchShape { role, size, needs });
        self.demand_changed = true;
    }

    /// Replaces one ask.
    pub fn ask(&mut self, id: ApplicationId, key: AskKey, demand: Demand) {
        self.queue.update(id, |tenant| match demand.count {
            0 => drop(tenant.asks.remove(&key)),
            _ => drop(tenant.asks.insert(key, demand)),
        });
        self.demand_changed = true;
    }

    /// What an application that was added holds and wants.
    pub fn tenant(&self, id: ApplicationId) -> &Tenant {
        &self.queue.tenants()[&id]
    }

    /// Drops all that an application waits for.
    pub fn withdraw(&mut self, id: ApplicationId) {
        self.launches.remove(id);
        self.queue.update(id, |tenant| tenant.asks.clear());
        self.demand_changed = true;
    }

    pub fn is_anyone_waiting(&self) -> bool {
        self.queue.is_anyone_waiting() || !self.launches.lines.is_empty()
    }

    /// Places all that fits. `None` if neither room nor demand has changed since the last pass.
    pub fn pass(&mut self) -> Option<Vec<Placement>> {
        let changed = self.nodes.take_changed();
        if !std::mem::take(&mut self.demand_changed) && changed.is_empty() {
            return None;
        }
        let mut placements = Vec::new();
        self.place_launches(&changed, &mut placements);
        self.place_tasks(&mut placements);
        Some(placements)
    }

    pub fn containers(&self) -> &BTreeMap<ContainerId, Container> {
        &self.containers
    }

    pub fn status_mut(&mut self, id: ContainerId) -> Option<&mut Status> {
        self.containers.get_mut(&id).map(|container| &mut container.status)
    }

    /// An application's containers, oldest first and orphans aside.
    pub fn containers_of(&self, id: ApplicationId) -> impl Iterator<Item = (ContainerId, &Container)> {
        (self.containers.range(id.attempt(0).container(0, 0)..))
            .take_while(move |(container, _)| container.application_id() == id)
            .filter(|(_, container)| container.role != Role::Orphan)
            .map(|(&id, container)| (id, container))
    }

    /// Enters a container that is not on the books.
    pub fn book(&mut self, id: ContainerId, container: Container) {
        self.nodes.book(id, &container);
        if container.role != Role::Orphan {
            self.queue.update(id.application_id(), |tenant| {
                tenant.containers += 1;
                tenant.allocated += &container.size;
                if container.role == Role::Task {
                    tenant.held += &container.size;
                }
            });
        }
        self.containers.insert(id, container);
    }

    /// Frees a container's room.
    pub fn unbook(&mut self, id: ContainerId) -> Option<Container> {
        let container = self.containers.remove(&id)?;
        self.nodes.unbook(id, &container);
        if container.role != Role::Orphan {
            self.queue.update(id.application_id(), |tenant| {
                tenant.containers -= 1;
                tenant.allocated -= &container.size;
                if container.role == Role::Task {
                    tenant.held -= &container.size;
                }
            });
        }
        Some(container)
    }

    fn next_container_id(&mut self, id: ApplicationId) -> ContainerId {
        let numbering = self.numbering.get_mut(&id).expect("a waiting application was added");
        numbering.last_sequence += 1;
        numbering.attempt.container(self.epoch, numbering.last_sequence)
    }
}
