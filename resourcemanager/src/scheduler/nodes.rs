//! What each node offers, and what is taken on it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;

use ryarn_proto::{ApplicationId, ContainerId, Platform, Resources};

use super::amounts::minus;
use super::claims::ClaimId;
use super::masters::Masters;
use super::places::Place;
use super::room::{Room, RoomIndex};
use super::{Container, Map, Role};

/// A node's number. It is never reused, and means nothing outside this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u32);

/// What a container requires of its node, room aside.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Needs {
    /// Whether its user is the cluster's owner.
    pub is_owner: bool,
    pub platform: Option<Platform>,
    pub labels: BTreeSet<String>,
}

/// What a node offers.
#[derive(Clone, Default)]
pub struct Offer {
    pub name: String,
    pub host: String,
    pub rack: String,
    pub capacity: Resources,
    pub platform: Platform,
    pub labels: BTreeSet<String>,
    /// The node serves nobody but the cluster's owner.
    pub only_owner: bool,
}

impl Offer {
    pub fn serves(&self, needs: &Needs) -> bool {
        needs.is_owner || !self.only_owner
    }

    pub fn runs(&self, needs: &Needs) -> bool {
        needs.platform.as_ref().is_none_or(|needed| self.platform.runs(needed))
    }

    pub fn meets(&self, needs: &Needs) -> bool {
        self.serves(needs) && self.runs(needs) && needs.labels.is_subset(&self.labels)
    }

    /// Whether any container that one of the two accepts, room aside, the other does too.
    fn is_like(&self, other: &Self) -> bool {
        (&self.platform, self.only_owner, &self.labels) == (&other.platform, other.only_owner, &other.labels)
            && self.capacity.named.keys().eq(other.capacity.named.keys())
    }
}

/// Room for one container, which only a claim may have.
pub struct Hold {
    pub claim: ClaimId,
    pub size: Resources,
    /// If so, other masters are kept off the node: one that came first could leave this one no place.
    pub is_for_master: bool,
}

/// One node's books.
#[derive(Default)]
pub struct Node {
    pub offer: Offer,
    pub allocated: Resources,
    /// In no order.
    pub containers: Vec<ContainerId>,
    /// The part of `allocated` that is about to be free.
    pub(super) leaving: Resources,
    pub(super) masters: Masters,
    /// Room goes to these in order, and only then to anyone else.
    pub(super) holds: Vec<Hold>,
    /// While there is one, only a guarantee brings a new master here.
    pub(super) bars: u32,
}

impl Node {
    /// What is neither taken nor held.
    pub fn free(&self) -> Resources {
        let unused = minus(self.offer.capacity.clone(), &self.allocated);
        self.holds.iter().fold(unused, |free, hold| minus(free, &hold.size))
    }

    pub(super) fn is_barred_to(&self, role: &Role) -> bool {
        matches!(role, Role::Master { .. })
            && (self.bars > 0 || self.holds.iter().any(|hold| hold.is_for_master))
    }

    /// Whether a container of this role may come, given the room.
    #[inline]
    pub(super) fn admits(&self, role: &Role, size: &Resources) -> bool {
        let Role::Master { largest } = role else { return true };
        !self.is_barred_to(role) && self.masters.admit(&self.offer.capacity, size, largest, false)
    }

    pub(super) fn room_beside_masters(&self) -> Resources {
        minus(self.offer.capacity.clone(), &self.masters.held)
    }

    /// How many of a claim's holds have their room.
    pub(super) fn ripe_holds(&self, claim: ClaimId) -> usize {
        let mut unused = minus(self.offer.capacity.clone(), &self.allocated);
        let mut ripe = 0;
        for hold in &self.holds {
            ripe += usize::from(hold.claim == claim && unused.covers(&hold.size));
            unused -= &hold.size;
        }
        ripe
    }

    pub(super) fn tasks_of(&self, id: ApplicationId) -> u64 {
        let is_task = |it: &&ContainerId| it.application_id() == id && !it.is_master();
        self.containers.iter().filter(is_task).count() as u64
    }
}

/// Open nodes that accept the same kinds of work, so that a request skips all of them at once.
pub struct Pool {
    pub sample: Offer,
    /// How many of the nodes have each capacity.
    pub capacities: BTreeMap<Resources, u32>,
}

/// The books of all nodes.
#[derive(Default)]
pub struct Nodes {
    nodes: Vec<Node>,
    pub(super) rooms: RoomIndex,
    pub(super) pools: Vec<Pool>,
    /// The open nodes.
    pub(super) by_host: Map<Place, Vec<NodeId>>,
    pub(super) by_rack: Map<Place, Vec<NodeId>>,
    /// The capacity of the open nodes.
    total: Resources,
    /// What containers hold, on any node.
    pub(super) allocated: Resources,
    /// A node has opened or closed since the last pass.
    pub(super) is_reshaped: bool,
}

impl Index<NodeId> for Nodes {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0 as usize]
    }
}

impl Nodes {
    pub fn total(&self) -> &Resources {
        &self.total
    }

    pub fn is_any_open(&self) -> bool {
        self.total.memory_mib > 0
    }

    pub(super) fn len(&self) -> u32 {
        self.nodes.len() as u32
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.len()).map(NodeId)
    }

    /// Adds a node that offers nothing yet.
    pub fn add(&mut self) -> NodeId {
        self.nodes.push(Node::default());
        self.rooms.add();
        NodeId(self.len() - 1)
    }

    /// States what a node offers, and closes it.
    pub fn describe(&mut self, id: NodeId, offer: Offer) {
        self.close(id);
        self.rooms.locate(id, Place::named(&offer.host), Place::named(&offer.rack));
        self.change(id, |node| node.offer = offer);
    }

    /// Lets a closed node take new containers.
    pub fn open(&mut self, id: NodeId) {
        let offer = &self.nodes[id.0 as usize].offer;
        let pool = self.pools.iter().position(|pool| pool.sample.is_like(offer)).unwrap_or_else(|| {
            self.pools.push(Pool { sample: offer.clone(), capacities: BTreeMap::new() });
            self.pools.len() - 1
        });
        *self.pools[pool].capacities.entry(offer.capacity.clone()).or_default() += 1;
        self.rooms.set_pool(id, Some(pool as u32));
        self.by_host.entry(self.rooms[id].host).or_default().push(id);
        self.by_rack.entry(self.rooms[id].rack).or_default().push(id);
        self.total += &offer.capacity;
        self.is_reshaped = true;
    }

    /// Keeps new containers off a node. Those that it has stay on the books.
    pub fn close(&mut self, id: NodeId) {
        let Room { pool: Some(pool), host, rack, .. } = self.rooms[id] else { return };
        let capacity = &self.nodes[id.0 as usize].offer.capacity;
        let capacities = &mut self.pools[pool as usize].capacities;
        match capacities.get_mut(capacity) {
            Some(nodes @ 2..) => *nodes -= 1,
            _ => drop(capacities.remove(capacity)),
        }
        self.rooms.set_pool(id, None);
        self.total -= capacity;
        self.is_reshaped = true;
        for (places, place) in [(&mut self.by_host, host), (&mut self.by_rack, rack)] {
            let nodes = places.entry(place).or_default();
            nodes.retain(|&node| node != id);
            if nodes.is_empty() {
                places.remove(&place);
            }
        }
    }

    pub(super) fn book(&mut self, id: ContainerId, container: &Container) {
        self.allocated += &container.size;
        self.change(container.node, |node| {
            node.containers.push(id);
            node.allocated += &container.size;
            if let Role::Master { largest } = &container.role {
                node.masters.add(&container.size, largest);
            }
        });
    }

    pub(super) fn unbook(&mut self, id: ContainerId, container: &Container) {
        self.allocated -= &container.size;
        self.rooms.note_gain(container.node);
        self.change(container.node, |node| {
            if let Some(position) = node.containers.iter().position(|&other| other == id) {
                node.containers.swap_remove(position);
            }
            node.allocated -= &container.size;
            if let Role::Master { largest } = &container.role {
                node.masters.remove(&container.size, largest);
            }
        });
    }

    pub(super) fn leaving_mut(&mut self, id: NodeId) -> &mut Resources {
        &mut self.nodes[id.0 as usize].leaving
    }

    pub(super) fn bar(&mut self, id: NodeId) {
        self.nodes[id.0 as usize].bars += 1;
    }

    pub(super) fn unbar(&mut self, id: NodeId) {
        self.rooms.note_gain(id);
        self.nodes[id.0 as usize].bars -= 1;
    }

    pub(super) fn hold(&mut self, id: NodeId, hold: Hold) {
        self.rooms.note_gain(id); // The room may be there already.
        self.change(id, |node| node.holds.push(hold));
    }

    /// Gives up one of a claim's holds.
    pub(super) fn unhold(&mut self, id: NodeId, claim: ClaimId) {
        self.rooms.note_gain(id);
        self.change(id, |node| {
            if let Some(position) = node.holds.iter().position(|hold| hold.claim == claim) {
                node.holds.remove(position);
            }
        });
    }

    fn change(&mut self, id: NodeId, change: impl FnOnce(&mut Node)) {
        let node = &mut self.nodes[id.0 as usize];
        change(node);
        let free = |quantity: fn(&Resources) -> u64| {
            let held: u64 = node.holds.iter().map(|hold| quantity(&hold.size)).sum();
            quantity(&node.offer.capacity).saturating_sub(quantity(&node.allocated) + held)
        };
        self.rooms.set_free(id, free(|it| it.cpu_millis), free(|it| it.memory_mib));
    }
}
