//! Asks that are alike in what they need of a node share one search for room.

use std::collections::BTreeMap;
use std::ops::Index;

use ryarn_proto::Resources;

use super::nodes::{Needs, NodeId, Nodes};
use super::{Role, amounts};

pub type ShapeId = usize;

/// What decides whether a container fits on a node.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    pub size: Resources,
    pub role: Role,
    pub needs: Needs,
}

/// What is known of the room for a shape.
#[derive(Clone, Copy)]
enum Supply {
    /// There may be room anywhere, and there was on this node when last looked.
    Ample(Option<NodeId>),
    /// There is none, except perhaps on the fresh nodes from this position on.
    Scarce(usize),
}

pub struct Search {
    pub shape: Shape,
    /// Whether each pool's nodes meet its needs.
    pools: Vec<bool>,
    supply: Supply,
    asks: u32,
    /// The last round in which the application that was next in line found no room for it.
    pub missed_in: u64,
}

impl Search {
    fn survey(&mut self, nodes: &Nodes) {
        let Shape { size, needs, .. } = &self.shape;
        let suits = |offer: &super::Offer| {
            offer.meets(needs) && size.named.keys().all(|name| offer.capacity.named.contains_key(name))
        };
        self.pools = nodes.pools.iter().map(|pool| suits(&pool.sample)).collect();
        self.supply = Supply::Ample(None);
    }

    /// Whether the node is open, and meets the needs.
    pub fn suits(&self, nodes: &Nodes, node: NodeId) -> bool {
        nodes.rooms[node].pool.is_some_and(|pool| self.pools.get(pool as usize) == Some(&true))
    }

    /// How many containers the nodes that suit it could hold, were they empty.
    pub fn capacity(&self, nodes: &Nodes, per_node: u64) -> u64 {
        let pools = nodes.pools.iter().zip(&self.pools).filter(|(_, suits)| **suits);
        (pools.flat_map(|(pool, _)| &pool.capacities))
            .map(|(capacity, &count)| (amounts::copies(&self.shape.size, capacity).min(per_node), count))
            .fold(0, |sum, (each, count)| each.saturating_mul(count.into()).saturating_add(sum))
    }

    #[inline]
    pub fn fits(&self, nodes: &Nodes, node: NodeId) -> bool {
        let (room, Shape { size, role, .. }) = (&nodes.rooms[node], &self.shape);
        room.cpu_millis >= size.cpu_millis
            && room.memory_mib >= size.memory_mib
            && self.suits(nodes, node)
            && (size.named.is_empty() || nodes[node].free().covers(size))
            && nodes[node].admits(role, size)
    }

    /// Whether it fits anywhere. This must come between a change of room and the searches below.
    pub fn has_room(&mut self, nodes: &mut Nodes) -> bool {
        match self.supply {
            Supply::Ample(Some(node)) if self.fits(nodes, node) => true,
            Supply::Ample(_) => {
                nodes.rooms.refresh();
                let found = self.with_room(nodes).next();
                self.supply = found.map_or(Supply::Scarce(usize::MAX), |node| Supply::Ample(Some(node)));
                found.is_some()
            }
            Supply::Scarce(from) => {
                let rest = nodes.rooms.fresh().get(from..).unwrap_or_default();
                let found = rest.iter().position(|&node| self.fits(nodes, node));
                self.supply = Supply::Scarce(found.map_or(usize::MAX, |skipped| from + skipped));
                found.is_some()
            }
        }
    }

    /// The few nodes that may have room, if it is known that no others do.
    pub fn shortlist<'a>(&self, nodes: &'a Nodes) -> Option<&'a [NodeId]> {
        let Supply::Scarce(from) = self.supply else { return None };
        Some(nodes.rooms.fresh().get(from..).unwrap_or_default())
    }

    fn in_pools<'a>(&'a self, nodes: &'a Nodes) -> impl Iterator<Item = impl Iterator<Item = NodeId>> {
        (0..self.pools.len()).filter(|&pool| self.pools[pool]).map(move |pool| {
            nodes.rooms.roomiest(pool, &self.shape.size).filter(move |&node| self.fits(nodes, node))
        })
    }

    /// Every node where it fits. The index of room must be up to date.
    pub fn with_room<'a>(&'a self, nodes: &'a Nodes) -> impl Iterator<Item = NodeId> {
        self.in_pools(nodes).flatten()
    }

    /// The roomiest acceptable node where it fits. The index of room must be up to date.
    pub fn roomiest(&self, nodes: &Nodes, acceptable: impl Fn(NodeId) -> bool) -> Option<NodeId> {
        let best_of_each = self.in_pools(nodes).filter_map(|mut pool| pool.find(|&node| acceptable(node)));
        best_of_each.max_by_key(|&node| nodes.rooms.entry(node))
    }
}

/// The shapes of the open asks.
#[derive(Default)]
pub struct Shapes {
    ids: BTreeMap<Shape, ShapeId>,
    searches: Vec<Option<Search>>,
    vacant: Vec<ShapeId>,
    /// The shapes before this one have no room left in this round.
    exhausted: usize,
}

impl Index<ShapeId> for Shapes {
    type Output = Search;

    fn index(&self, id: ShapeId) -> &Search {
        self.searches[id].as_ref().expect("an ask keeps its shape")
    }
}

impl Shapes {
    pub fn get_mut(&mut self, id: ShapeId) -> &mut Search {
        self.searches[id].as_mut().expect("an ask keeps its shape")
    }

    /// False for a shape that nobody asks for any more.
    pub fn was_missed_in(&self, id: ShapeId, round: u64) -> bool {
        self.searches.get(id).and_then(Option::as_ref).is_some_and(|search| search.missed_in == round)
    }

    /// Counts one more ask of this shape.
    pub fn acquire(&mut self, shape: Shape, nodes: &Nodes) -> ShapeId {
        let id = *self.ids.entry(shape).or_insert_with_key(|shape| {
            let (shape, supply) = (shape.clone(), Supply::Ample(None));
            let mut search = Search { shape, pools: Vec::new(), supply, asks: 0, missed_in: 0 };
            search.survey(nodes);
            let id = self.vacant.pop().unwrap_or(self.searches.len());
            self.searches.resize_with(self.searches.len().max(id + 1), || None);
            self.searches[id] = Some(search);
            id
        });
        self.get_mut(id).asks += 1;
        id
    }

    pub fn release(&mut self, id: ShapeId) {
        self.get_mut(id).asks -= 1;
        if let Some(search) = self.searches[id].take_if(|search| search.asks == 0) {
            self.ids.remove(&search.shape);
            self.vacant.push(id);
        }
        if self.ids.is_empty() {
            *self = Self::default();
        }
    }

    /// Forgets what was known, because nodes have come or gone.
    pub fn survey(&mut self, nodes: &Nodes) {
        self.searches.iter_mut().flatten().for_each(|search| search.survey(nodes));
    }

    /// Whether the round can go on.
    pub fn any_has_room(&mut self, nodes: &mut Nodes) -> bool {
        let mut rest = self.searches.iter_mut().skip(self.exhausted);
        let found = rest.position(|search| search.as_mut().is_some_and(|search| search.has_room(nodes)));
        self.exhausted += found.unwrap_or(0);
        found.is_some()
    }

    /// Notes which shapes the next round need only try on the nodes that gain room.
    pub fn end_round(&mut self, nodes: &mut Nodes) {
        self.exhausted = 0;
        for search in self.searches.iter_mut().flatten() {
            search.supply = match (search.has_room(nodes), search.supply) {
                (false, _) => Supply::Scarce(0),
                (true, Supply::Scarce(at)) => Supply::Ample(Some(nodes.rooms.fresh()[at])),
                (true, ample) => ample,
            };
        }
    }
}
