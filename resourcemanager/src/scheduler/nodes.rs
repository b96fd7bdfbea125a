//! The room on each node, and an index that finds room without visiting every node.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;

use ryarn_proto::{ContainerId, Platform, Resources};

use super::{Container, Needs, Role};

/// A node's number. It is never reused, and means nothing outside this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId(pub u32);

/// What a node offers.
#[derive(Clone, Default)]
pub struct Offer {
    pub name: String,
    pub host: String,
    pub rack: String,
    pub capacity: Resources,
    pub platform: Platform,
    /// Set if the node serves nobody else.
    pub only_user: Option<String>,
}

impl Offer {
    pub fn serves(&self, user: &str) -> bool {
        self.only_user.as_ref().is_none_or(|served| served == user)
    }

    pub fn runs(&self, needed: Option<&Platform>) -> bool {
        needed.is_none_or(|needed| self.platform.runs(needed))
    }

    pub fn meets(&self, needs: &Needs) -> bool {
        self.serves(&needs.user) && self.runs(needs.platform.as_ref())
    }
}

/// One node's books.
#[derive(Default)]
pub struct Node {
    pub offer: Offer,
    pub allocated: Resources,
    pub containers: BTreeSet<ContainerId>,
    /// The part of `allocated` that masters hold.
    masters: Resources,
    /// The largest containers that those masters will ask for, and how many masters named each.
    promised: BTreeMap<Resources, u32>,
    /// Set while the node takes new containers.
    pool: Option<usize>,
}

impl Node {
    pub fn free(&self) -> Resources {
        let mut free = self.offer.capacity.clone();
        free -= &self.allocated;
        free
    }

    pub fn room_beside_masters(&self) -> Resources {
        let mut room = self.offer.capacity.clone();
        room -= &self.masters;
        room
    }

    /// Whether the node takes new containers of such an application.
    pub fn is_open_to(&self, needs: &Needs) -> bool {
        self.pool.is_some() && self.offer.meets(needs)
    }

    /// Whether one more master may come. Each master's largest container must still fit on its own node
    /// once the tasks there have ended, so every running application can advance. Beyond the first, masters
    /// also leave half of the node to the work itself.
    pub fn admits_master(&self, size: &Resources, largest: &Resources) -> bool {
        let capacity = &self.offer.capacity;
        let mut masters = self.masters.clone();
        masters += size;
        let within_half =
            masters.memory_mib <= capacity.memory_mib / 2 && masters.cpu_millis <= capacity.cpu_millis / 2;
        let mut rest = capacity.clone();
        rest -= &masters;
        (within_half || self.promised.is_empty())
            && self.promised.keys().chain([largest]).all(|container| rest.covers(container))
    }

    fn room(&self, id: NodeId) -> Room {
        let (capacity, allocated) = (&self.offer.capacity, &self.allocated);
        Room {
            cpu_millis: capacity.cpu_millis.saturating_sub(allocated.cpu_millis),
            memory_mib: capacity.memory_mib.saturating_sub(allocated.memory_mib),
            node: Reverse(id),
        }
    }
}

/// Orders nodes by what they have free. Taking the greatest spreads containers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Room {
    cpu_millis: u64,
    memory_mib: u64,
    node: Reverse<NodeId>,
}

/// Open nodes that accept the same kinds of work, so that a request skips all of them at once.
struct Pool {
    sample: Offer,
    rooms: BTreeSet<Room>,
}

impl Pool {
    fn is_for(&self, offer: &Offer) -> bool {
        self.sample.platform == offer.platform
            && self.sample.only_user == offer.only_user
            && self.sample.capacity.named == offer.capacity.named
    }

    fn may_hold(&self, size: &Resources, needs: &Needs) -> bool {
        let named = &self.sample.capacity.named;
        self.sample.meets(needs) && size.named.iter().all(|(name, amount)| named.get(name) >= Some(amount))
    }

    /// The nodes with enough CPU and memory, roomiest first. Nodes that lack the memory cost one step for
    /// each distinct amount of free CPU, however many they are.
    fn with_room(&self, size: &Resources) -> impl Iterator<Item = Room> {
        let (cpu_millis, memory_mib) = (size.cpu_millis, size.memory_mib);
        std::iter::successors(self.rooms.last(), move |&&room| {
            let least_at_level = Room { memory_mib: 0, node: Reverse(NodeId(u32::MAX)), ..room };
            self.rooms.range(..if room.memory_mib >= memory_mib { room } else { least_at_level }).next_back()
        })
        .copied()
        .take_while(move |room| room.cpu_millis >= cpu_millis)
        .filter(move |room| room.memory_mib >= memory_mib)
    }
}

/// The books of all nodes.
#[derive(Default)]
pub struct Nodes {
    nodes: Vec<Node>,
    pools: Vec<Pool>,
    by_host: BTreeMap<String, BTreeSet<NodeId>>,
    by_rack: BTreeMap<String, BTreeSet<NodeId>>,
    /// The capacity of the open nodes.
    total: Resources,
    /// Nodes that gained room, opened or closed since the last pass.
    changed: BTreeSet<NodeId>,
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

    pub fn iter(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter()
    }

    /// Adds a node that offers nothing yet.
    pub fn add(&mut self) -> NodeId {
        self.nodes.push(Node::default());
        NodeId(self.nodes.len() as u32 - 1)
    }

    /// States what a node offers, and closes it.
    pub fn describe(&mut self, id: NodeId, offer: Offer) {
        self.close(id);
        self.nodes[id.0 as usize].offer = offer;
    }

    /// Lets a closed node take new containers.
    pub fn open(&mut self, id: NodeId) {
        let node = &mut self.nodes[id.0 as usize];
        let pool = self.pools.iter().position(|pool| pool.is_for(&node.offer)).unwrap_or_else(|| {
            self.pools.push(Pool { sample: node.offer.clone(), rooms: BTreeSet::new() });
            self.pools.len() - 1
        });
        node.pool = Some(pool);
        self.pools[pool].rooms.insert(node.room(id));
        self.by_host.entry(node.offer.host.clone()).or_default().insert(id);
        self.by_rack.entry(node.offer.rack.clone()).or_default().insert(id);
        self.total += &node.offer.capacity;
        self.changed.insert(id);
    }

    /// Keeps new containers off a node. Those that it has stay on the books.
    pub fn close(&mut self, id: NodeId) {
        let node = &mut self.nodes[id.0 as usize];
        let Some(pool) = node.pool.take() else { return };
        self.pools[pool].rooms.remove(&node.room(id));
        self.total -= &node.offer.capacity;
        // An ask that held out for this node may now take one that it avoids.
        self.changed.insert(id);
        for (places, place) in [(&mut self.by_host, &node.offer.host), (&mut self.by_rack, &node.offer.rack)]
        {
            if places.get_mut(place).is_some_and(|nodes| nodes.remove(&id) && nodes.is_empty()) {
                places.remove(place);
            }
        }
    }

    pub(super) fn book(&mut self, id: ContainerId, container: &Container) {
        self.reindex(container.node, |node| {
            node.containers.insert(id);
            node.allocated += &container.size;
            if let Role::Master { largest } = &container.role {
                node.masters += &container.size;
                *node.promised.entry(largest.clone()).or_default() += 1;
            }
        });
    }

    pub(super) fn unbook(&mut self, id: ContainerId, container: &Container) {
        self.changed.insert(container.node);
        self.reindex(container.node, |node| {
            node.containers.remove(&id);
            node.allocated -= &container.size;
            if let Role::Master { largest } = &container.role {
                node.masters -= &container.size;
                node.promised.retain(|size, masters| {
                    *masters -= u32::from(size == largest);
                    *masters > 0
                });
            }
        });
    }

    fn reindex(&mut self, id: NodeId, change: impl FnOnce(&mut Node)) {
        let node = &mut self.nodes[id.0 as usize];
        let before = node.room(id);
        change(node);
        if let Some(pool) = node.pool {
            self.pools[pool].rooms.remove(&before);
            self.pools[pool].rooms.insert(node.room(id));
        }
    }

    pub(super) fn take_changed(&mut self) -> BTreeSet<NodeId> {
        std::mem::take(&mut self.changed)
    }

    pub(super) fn fits(&self, id: NodeId, size: &Resources, needs: &Needs) -> bool {
        self[id].is_open_to(needs) && self[id].free().covers(size)
    }

    /// The acceptable nodes where a container fits, roomiest first: up to `limit` of them from each pool.
    pub(super) fn roomiest(
        &self,
        size: &Resources,
        needs: &Needs,
        limit: usize,
        acceptable: impl Fn(&Node) -> bool,
    ) -> Vec<NodeId> {
        let suits = |room: &Room| {
            let node = &self[room.node.0];
            (size.named.is_empty() || node.free().covers(size)) && acceptable(node)
        };
        let mut found: Vec<NodeId> = (self.pools.iter().filter(|pool| pool.may_hold(size, needs)))
            .flat_map(|pool| pool.with_room(size).filter(suits).take(limit))
            .map(|room| room.node.0)
            .collect();
        found.sort_by_key(|&id| Reverse(self[id].room(id)));
        found
    }

    pub(super) fn on_host(&self, host: &str) -> impl Iterator<Item = NodeId> {
        self.by_host.get(host).into_iter().flatten().copied()
    }

    pub(super) fn in_rack(&self, rack: &str) -> impl Iterator<Item = NodeId> {
        self.by_rack.get(rack).into_iter().flatten().copied()
    }
}
