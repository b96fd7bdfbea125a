//! What one master wants, and where: choosing the node for its next container.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use ryarn_proto::{ApplicationId, Resources};

use super::Map;
use super::amounts::copies;
use super::nodes::{NodeId, Nodes};
use super::places::{Place, Places};
use super::shapes::{Search, ShapeId};

/// Up to this many nodes that may have room are compared with an ask's places. With more, it is cheaper to
/// look the places up.
const MAX_COMPARED: usize = 512;

/// Names an ask. An application's asks are served in this order, but one that avoids nodes holds up no other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct AskKey {
    pub priority: u32,
    pub request_id: i64,
}

/// Containers of one size that are still wanted.
#[derive(Default)]
pub struct Demand {
    pub size: Resources,
    /// Zero only to cancel.
    pub count: u32,
    pub hosts: Places,
    pub racks: Places,
    pub strict: bool,
    /// Names of nodes.
    pub avoid: BTreeSet<String>,
    pub labels: BTreeSet<String>,
    pub is_gang: bool,
    /// Zero means any number.
    pub max_per_node: u32,
}

impl Demand {
    /// Takes off one container that was granted on `node`.
    pub fn deduct(&mut self, nodes: &Nodes, node: NodeId) {
        self.count = self.count.saturating_sub(1);
        self.hosts.deduct(nodes.rooms[node].host);
        self.racks.deduct(nodes.rooms[node].rack);
    }

    /// How many names it holds.
    pub fn places(&self) -> usize {
        self.hosts.len() + self.racks.len() + self.avoid.len() + self.labels.len() + self.size.named.len()
    }

    /// Whether it may find no room where another ask of its shape does.
    pub(super) fn is_choosy(&self) -> bool {
        self.strict || self.is_gang || self.max_per_node > 0 || !self.avoid.is_empty()
    }

    /// How many containers are granted together.
    pub(super) fn batch(&self) -> u64 {
        if self.is_gang { self.count.into() } else { 1 }
    }

    pub(super) fn per_node(&self) -> u64 {
        if self.max_per_node == 0 { u64::MAX } else { self.max_per_node.into() }
    }
}

/// A demand on the books.
pub struct OpenAsk {
    pub demand: Demand,
    pub(super) shape: ShapeId,
    /// The last round in which no node would do. In the next, only one that gained room can.
    pub(super) stuck_in: u64,
}

/// Judges nodes for one ask, while the masters stay where they are.
pub struct Chooser<'a> {
    pub application: ApplicationId,
    pub ask: &'a OpenAsk,
    pub search: &'a Search,
    pub nodes: &'a Nodes,
    pub round: u64,
    pub has_alternative: OnceCell<bool>,
}

impl Chooser<'_> {
    /// A gang's counts are only preferences, so that any member can take any other's place.
    fn is_within_bounds(&self, node: NodeId) -> bool {
        let (demand, room) = (&self.ask.demand, &self.nodes.rooms[node]);
        let is_open = |wanted: Option<u32>| wanted.is_some_and(|count| count > 0 || demand.is_gang);
        !demand.strict
            || is_open(demand.hosts.wanted_at(room.host))
            || is_open(demand.racks.wanted_at(room.rack))
    }

    /// Whether the node is to be avoided, and another could take its place once its tasks have ended.
    fn shuns(&self, node: NodeId) -> bool {
        let Demand { avoid, size, .. } = &self.ask.demand;
        let is_alternative = |other| {
            self.search.suits(self.nodes, other)
                && self.is_within_bounds(other)
                && !avoid.contains(&self.nodes[other].offer.name)
                && self.nodes[other].room_beside_masters().covers(size)
        };
        !avoid.is_empty()
            && avoid.contains(&self.nodes[node].offer.name)
            && *self.has_alternative.get_or_init(|| self.nodes.ids().any(is_alternative))
    }

    /// Whether the ask would use the node, were it empty.
    pub fn welcomes(&self, node: NodeId) -> bool {
        self.search.suits(self.nodes, node) && self.is_within_bounds(node) && !self.shuns(node)
    }

    /// How many more containers the ask would have on the node, given the room.
    pub fn allowance(&self, node: NodeId) -> u64 {
        let (demand, room) = (&self.ask.demand, &self.nodes.rooms[node]);
        let by_count = match demand.max_per_node {
            _ if !self.welcomes(node) => return 0,
            0 => u64::MAX,
            most => u64::from(most).saturating_sub(self.nodes[node].tasks_of(self.application)),
        };
        match demand.hosts.wanted_at(room.host).max(demand.racks.wanted_at(room.rack)) {
            Some(wanted) if demand.strict && !demand.is_gang => by_count.min(wanted.into()),
            _ => by_count,
        }
    }

    fn takes(&self, node: NodeId) -> bool {
        self.search.fits(self.nodes, node) && (!self.ask.demand.is_choosy() || self.allowance(node) > 0)
    }

    /// The only nodes that may have room, if they are known to be few. Without such a list, the index of room
    /// must be up to date before [`Chooser::choose`].
    pub fn shortlist(&self) -> Option<&[NodeId]> {
        let was_stuck = self.ask.stuck_in + 1 == self.round;
        self.search.shortlist(self.nodes).or_else(|| was_stuck.then(|| self.nodes.rooms.fresh()))
    }

    /// A node with room on a preferred host, or else in a preferred rack, or else anywhere. Room elsewhere
    /// is never left idle in the hope of a better place.
    pub fn choose(&self) -> Option<NodeId> {
        let (demand, nodes, shortlist) = (&self.ask.demand, self.nodes, self.shortlist());
        let first = |listed: &[NodeId]| listed.iter().copied().find(|&node| self.takes(node));
        let preferred = |places: &Places,
                         place_of: fn(&Nodes, NodeId) -> Place,
                         at: &Map<Place, Vec<NodeId>>| {
            match shortlist.filter(|listed| listed.len() <= MAX_COMPARED) {
                _ if places.is_empty() => None,
                Some(listed) => listed.iter().copied().find(|&node| {
                    self.search.fits(nodes, node) && places.wants(place_of(nodes, node)) && self.takes(node)
                }),
                None => places.search(self.round, |place| first(at.get(&place)?)),
            }
        };
        preferred(&demand.hosts, |nodes, node| nodes.rooms[node].host, &nodes.by_host)
            .or_else(|| preferred(&demand.racks, |nodes, node| nodes.rooms[node].rack, &nodes.by_rack))
            .or_else(|| match shortlist {
                Some(listed) => first(listed),
                None if demand.strict => self.in_bounds().find(|&node| self.takes(node)),
                None => self.search.roomiest(nodes, |node| self.takes(node)),
            })
    }

    /// The nodes of a strict ask, some of them twice.
    pub fn in_bounds(&self) -> impl Iterator<Item = NodeId> {
        let on_hosts = self.ask.demand.hosts.iter().filter_map(|host| self.nodes.by_host.get(&host));
        let in_racks = self.ask.demand.racks.iter().filter_map(|rack| self.nodes.by_rack.get(&rack));
        on_hosts.chain(in_racks).flatten().copied()
    }

    /// Whether a whole gang fits, with the members that have their `ripe` holds. The index of room must be
    /// up to date unless the shape has a shortlist.
    pub fn has_room_for_all(&self, ripe: &[NodeId]) -> bool {
        let mut settled = Map::<NodeId, u64>::default();
        ripe.iter().for_each(|&node| *settled.entry(node).or_default() += 1);
        let mut missing = u64::from(self.ask.demand.count).saturating_sub(ripe.len() as u64);
        let is_complete = missing == 0;
        let mut completes = |node: NodeId| {
            let allowance = self.allowance(node).saturating_sub(settled.get(&node).copied().unwrap_or(0));
            missing = missing
                .saturating_sub(copies(&self.ask.demand.size, &self.nodes[node].free()).min(allowance));
            missing == 0
        };
        is_complete
            || match self.search.shortlist(self.nodes) {
                Some(listed) => listed.iter().any(|&node| completes(node)),
                None => self.search.with_room(self.nodes).any(completes),
            }
    }
}
