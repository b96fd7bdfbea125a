//! What one master wants, and where: choosing the node for its next container.

use std::collections::{BTreeMap, BTreeSet};

use ryarn_proto::Resources;

use super::Needs;
use super::nodes::{Node, NodeId, Nodes, Offer};

/// How many of the roomiest nodes are tried before the preferred places are looked up one by one. In a
/// full cluster they are all that have room, so a long list of preferences costs nothing.
const SAMPLE: usize = 16;

/// Names an ask. An application's asks are served in this order, but one that avoids nodes holds up no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AskKey {
    pub priority: u32,
    pub request_id: i64,
}

/// Containers of one size that are still wanted. No count in it is zero, except `count` to cancel.
pub struct Demand {
    pub size: Resources,
    pub count: u32,
    pub hosts: BTreeMap<String, u32>,
    pub racks: BTreeMap<String, u32>,
    pub strict: bool,
    /// Names of nodes.
    pub avoid: BTreeSet<String>,
}

impl Demand {
    /// Takes off one container that was granted on `node`.
    pub fn deduct(&mut self, node: &Offer) {
        self.count = self.count.saturating_sub(1);
        for (places, place) in [(&mut self.hosts, &node.host), (&mut self.racks, &node.rack)] {
            match places.get_mut(place) {
                Some(wanted @ 2..) => *wanted -= 1,
                _ => drop(places.remove(place)),
            }
        }
    }

    /// Whether it may find no room where another ask of its size does.
    pub(super) fn is_choosy(&self) -> bool {
        self.strict || !self.avoid.is_empty()
    }

    fn is_within_bounds(&self, node: &Offer) -> bool {
        !self.strict || self.hosts.contains_key(&node.host) || self.racks.contains_key(&node.rack)
    }

    /// Whether the node is to be avoided, and another could take its place once its tasks have ended.
    fn shuns(&self, node: &Offer, nodes: &Nodes, needs: &Needs) -> bool {
        let is_alternative = |other: &Node| {
            !self.avoid.contains(&other.offer.name)
                && self.is_within_bounds(&other.offer)
                && other.is_open_to(needs)
                && other.room_beside_masters().covers(&self.size)
        };
        self.avoid.contains(&node.name) && nodes.iter().any(is_alternative)
    }

    pub(super) fn allows(&self, node: &Offer, nodes: &Nodes, needs: &Needs) -> bool {
        self.is_within_bounds(node) && !self.shuns(node, nodes, needs)
    }

    /// A node with room on a preferred host, or else in a preferred rack, or else anywhere. Room elsewhere
    /// is never left idle in the hope of a better place.
    pub(super) fn choose_node(&self, nodes: &Nodes, needs: &Needs) -> Option<NodeId> {
        let has_preferences = !self.hosts.is_empty() || !self.racks.is_empty();
        let acceptable = |node: &Node| !self.shuns(&node.offer, nodes, needs);
        let sample = nodes.roomiest(&self.size, needs, if has_preferences { SAMPLE } else { 1 }, acceptable);
        let unseen_room = sample.len() >= SAMPLE;
        let fits = |id: &NodeId| nodes.fits(*id, &self.size, needs) && acceptable(&nodes[*id]);
        let sampled =
            |wanted: &dyn Fn(&Offer) -> bool| sample.iter().copied().find(|&id| wanted(&nodes[id].offer));

        let on_any_host = || self.hosts.keys().flat_map(|host| nodes.on_host(host)).find(fits);
        let in_any_rack = || self.racks.keys().flat_map(|rack| nodes.in_rack(rack)).find(fits);
        sampled(&|node| self.hosts.contains_key(&node.host))
            .or_else(|| unseen_room.then(on_any_host)?)
            .or_else(|| sampled(&|node| self.racks.contains_key(&node.rack)))
            .or_else(|| unseen_room.then(in_any_rack)?)
            .or_else(|| sampled(&|_| !self.strict))
    }
}
