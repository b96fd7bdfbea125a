//! Keeps the books of room and demand, and decides who gets what where. It knows nothing of peers or storage.
//!
//! `rounds` grants free room, and is all that runs for each grant. A few times a second, `review` looks for
//! those whom the rounds fail, and gives them `claims` on room that is still taken. The words used throughout:
//!
//! | Word | Meaning |
//! |---|---|
//! | tenant | An application, as the scheduler sees it |
//! | ask | A count of containers of one size that a tenant still wants |
//! | launch | A master or a clean-up, which the ResourceManager asks for itself. All else is a task |
//! | shape | What decides whether a container fits on a node: size, role, platform and labels |
//! | account | What a queue holds, or one user in it, with the limit on that |
//! | line, rank | The tenants of an account whose next asks have one shape, and their order |
//! | round, pass | One sweep over the free room, and the rounds until nothing changes |
//! | claim | Room promised to an ask before it is free. It has a *slot* for each container, which its node knows as a *hold*, and which is *ripe* once the room is there |
//! | victim | A container that a claim will preempt. It is *doomed* until then, and *leaving* if doomed or stopping |
//! | bar | Keeps new masters away while a starving ask waits for the old ones to end |
//! | jam | Masters that all wait for room which only each other's end could free |
//! | surplus | Containers that a tenant is asked to give back, with no preemption |

mod amounts;
mod audit;
mod bars;
mod claims;
mod containers;
mod demand;
mod explain;
mod masters;
mod nodes;
mod places;
mod plans;
mod review;
mod room;
mod rounds;
mod shapes;
mod surplus;
mod tenants;
#[cfg(test)]
mod tests;
mod tree;
mod victims;

use std::collections::BTreeMap;

use ryarn_proto::{ApplicationId, ContainerId, Origin, Resources, Stop};

use crate::queues::Queues;
use bars::Bar;
use claims::{Claim, ClaimId};
pub use containers::{Container, Containers, Role, Stage};
pub use demand::{AskKey, Demand};
pub use nodes::{Needs, NodeId, Nodes, Offer};
pub use places::Places;
use shapes::Shapes;
use tenants::Tenant;
pub use tenants::Terms;
use tree::Tree;

/// A hash map with a fixed seed, so that the same events give the same effects.
pub type Map<Key, Value> = std::collections::HashMap<Key, Value, foldhash::fast::FixedState>;
/// The same for a set.
pub type Set<Key> = std::collections::HashSet<Key, foldhash::fast::FixedState>;

/// The books, and the policy that fills them.
pub struct Scheduler {
    /// Its owner adds, describes, opens and closes them.
    pub nodes: Nodes,
    /// In milliseconds. Its owner keeps it up to date.
    pub now: u64,
    epoch: u64,
    queues: Queues,
    tree: Tree,
    tenants: Map<ApplicationId, Tenant>,
    containers: Containers,
    shapes: Shapes,
    claims: BTreeMap<ClaimId, Claim>,
    last_claim: ClaimId,
    bars: BTreeMap<ApplicationId, Bar>,
    /// Claims that have their room, and are tried in every round because a limit is in their way.
    ripe_claims: Vec<ClaimId>,
    round: u64,
    /// Counts the reviews, so that each starts somewhere else.
    reviews: usize,
    /// Demand or the queues have changed since the last round.
    has_changed: bool,
}

impl Scheduler {
    /// With no node and no application. The `epoch` goes into the ids of its containers.
    pub fn new(epoch: u64, queues: Queues) -> Self {
        Self {
            nodes: Nodes::default(),
            now: 0,
            epoch,
            tree: Tree::new(&queues, std::iter::empty(), &Resources::default()),
            queues,
            tenants: Map::default(),
            containers: Containers::default(),
            shapes: Shapes::default(),
            claims: BTreeMap::new(),
            last_claim: 0,
            bars: BTreeMap::new(),
            ripe_claims: Vec::new(),
            round: 1,
            reviews: 0,
            has_changed: false,
        }
    }

    /// The queues in force.
    pub fn queues(&self) -> &Queues {
        &self.queues
    }

    /// What containers hold, and what the nodes in service offer.
    pub fn load(&self) -> (&Resources, &Resources) {
        (&self.nodes.allocated, self.nodes.total())
    }

    /// Whether any application has an ask in line.
    pub fn is_anyone_waiting(&self) -> bool {
        self.tree.queues[tree::ROOT].waiting > 0
    }

    /// All that takes room.
    pub fn containers(&self) -> &Containers {
        &self.containers
    }

    /// An application's containers, oldest first and orphans aside.
    pub fn containers_of(&self, id: ApplicationId) -> impl Iterator<Item = (ContainerId, &Container)> {
        let mut all: Vec<_> = self.containers.of(id).collect();
        all.sort_unstable_by_key(|&(id, _)| id);
        all.into_iter()
    }

    /// Enters a container that is not on the books, and is not stopping.
    pub fn book(&mut self, id: ContainerId, mut container: Container) {
        container.booked_at = self.now;
        self.nodes.book(id, &container);
        if let Some(tenant) =
            self.tenants.get_mut(&id.application_id()).filter(|_| container.role != Role::Orphan)
        {
            tenant.containers += 1;
            tenant.allocated += &container.size;
            tenant.last_booked_at = self.now;
            if container.role == Role::Task {
                tenant.held += &container.size;
            }
            self.tree.book(tenant.account, &container);
            tenant.requeue(&mut self.tree);
        }
        self.containers.insert(id, container);
    }

    /// Frees a container's room.
    pub fn unbook(&mut self, id: ContainerId) -> Option<Container> {
        let container = self.containers.remove(&id)?;
        self.nodes.unbook(id, &container);
        if container.is_leaving() {
            *self.nodes.leaving_mut(container.node) -= &container.size;
        }
        if let Some(tenant) =
            self.tenants.get_mut(&id.application_id()).filter(|_| container.role != Role::Orphan)
        {
            tenant.containers -= 1;
            tenant.allocated -= &container.size;
            if container.role == Role::Task {
                tenant.held -= &container.size;
            }
            self.tree.unbook(tenant.account, &container);
            tenant.requeue(&mut self.tree);
        }
        Some(container)
    }

    /// Books a master or a clean-up launch on a node that has the room.
    pub fn place_launch(
        &mut self,
        id: ApplicationId,
        role: Role,
        size: Resources,
        node: NodeId,
    ) -> ContainerId {
        let epoch = self.epoch;
        let container = self.tenant_mut(id).next_id(epoch, &role);
        self.book(container, Container::running(node, size, role, Origin::default()));
        container
    }

    /// Notes that a container has started, and returns false if it was not granted on that node.
    pub fn note_start(&mut self, id: ContainerId, node: NodeId) -> bool {
        let Some(container) = self.containers.get_mut(&id).filter(|it| it.node == node) else { return false };
        if container.stage == Stage::Granted {
            container.stage = Stage::Running;
        }
        true
    }

    /// Notes that a container is told to stop, and returns its node unless it was told before.
    pub fn note_stop(&mut self, id: ContainerId, stop: &Stop) -> Option<NodeId> {
        let node = self.containers.get(&id).filter(|container| !container.is_stopping())?.node;
        self.change_fate(id, |container| container.stage = Stage::Stopping(Box::new(stop.clone())));
        Some(node)
    }

    /// Changes a container, if it is still there, in a way that may decide whether it is leaving.
    fn change_fate(&mut self, id: ContainerId, change: impl FnOnce(&mut Container)) {
        let Some(container) = self.containers.get_mut(&id) else { return };
        let was_leaving = container.is_leaving();
        change(container);
        let adjust = |leaving: &mut Resources| match (was_leaving, container.is_leaving()) {
            (false, true) => *leaving += &container.size,
            (true, false) => *leaving -= &container.size,
            _ => {}
        };
        adjust(self.nodes.leaving_mut(container.node));
        if let Some(tenant) =
            self.tenants.get(&id.application_id()).filter(|_| container.role != Role::Orphan)
        {
            self.tree.charge(tenant.account, |account| adjust(&mut account.leaving));
        }
    }
}
