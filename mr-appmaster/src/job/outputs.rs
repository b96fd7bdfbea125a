//! Where the finished maps' output lies, and how much of that each running reduce has been told.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ryarn_mapreduce::wire::{MapOutput, MapOutputs};
use ryarn_proto::{AttemptId, ContainerId, NodeAccess};

use super::tasks::Attempt;

/// The most maps in one message.
const BATCH: usize = 1024;

/// A node's place in `Outputs::nodes`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct NodeIndex(usize);

struct Node {
    access: NodeAccess,
    /// The maps that have finished here. Some may have been made again elsewhere since.
    maps: Vec<u32>,
}

#[derive(Clone, Copy)]
struct Output {
    attempt: Attempt,
    node: NodeIndex,
}

/// One list of finished maps and a cursor for each running reduce, so nothing grows as maps x reducers.
#[derive(Default)]
pub(super) struct Outputs {
    nodes: Vec<Node>,
    nodes_by_name: HashMap<String, NodeIndex>,
    /// In the order of finishing. An output that is lost leaves a gap.
    finished: Vec<Option<Output>>,
    /// Each map's place in `finished`, while its output is good.
    places: HashMap<u32, usize>,
    /// Maps whose output is lost and is not being made again, with the places that they had.
    lost: Vec<(u32, usize)>,
    /// How much of `finished` the reduce in each container has been sent.
    cursors: BTreeMap<ContainerId, usize>,
    /// The reduces that have been sent everything, and have room for more.
    caught_up: BTreeSet<ContainerId>,
}

impl Outputs {
    /// Notes the latest leave to use a node.
    pub(super) fn add_node(&mut self, access: NodeAccess) -> NodeIndex {
        let name = access.node.as_ref().map(|node| node.name.clone()).unwrap_or_default();
        let index = *self.nodes_by_name.entry(name).or_insert(NodeIndex(self.nodes.len()));
        match self.nodes.get_mut(index.0) {
            Some(node) => node.access = access,
            None => self.nodes.push(Node { access, maps: Vec::new() }),
        }
        index
    }

    pub(super) fn find_node(&self, name: &str) -> Option<NodeIndex> {
        self.nodes_by_name.get(name).copied()
    }

    pub(super) fn node_name(&self, node: NodeIndex) -> &str {
        self.nodes[node.0].access.node.as_ref().map_or("", |node| &node.name)
    }

    /// Adds a map's output, and returns the reduces that were waiting for more.
    pub(super) fn add(&mut self, attempt: Attempt, node: NodeIndex) -> BTreeSet<ContainerId> {
        self.places.insert(attempt.task, self.finished.len());
        self.finished.push(Some(Output { attempt, node }));
        self.nodes[node.0].maps.push(attempt.task);
        std::mem::take(&mut self.caught_up)
    }

    /// The attempt whose output counts for a map, and where it is.
    pub(super) fn winner(&self, map: u32) -> Option<(Attempt, NodeIndex)> {
        self.finished[*self.places.get(&map)?].map(|output| (output.attempt, output.node))
    }

    pub(super) fn lose(&mut self, map: u32) {
        if let Some(place) = self.places.remove(&map) {
            self.finished[place] = None;
            self.lost.push((map, place));
        }
    }

    /// Loses every output on a node, and says whether a running reduce had yet to be told of one.
    pub(super) fn lose_node(&mut self, node: NodeIndex) -> bool {
        for map in std::mem::take(&mut self.nodes[node.0].maps) {
            if self.winner(map).is_some_and(|(_, holder)| holder == node) {
                self.lose(map);
            }
        }
        let last = self.lost.iter().map(|&(_, place)| place).max();
        last.is_some_and(|last| self.cursors.values().any(|&cursor| cursor <= last))
    }

    /// Hands over the maps whose output is lost, and the reduces that were told of any of it.
    pub(super) fn take_lost(&mut self) -> (Vec<u32>, Vec<ContainerId>) {
        let Some(first) = self.lost.iter().map(|&(_, place)| place).min() else { return Default::default() };
        let told = self.cursors.iter().filter(|&(_, &cursor)| cursor > first).map(|(&reduce, _)| reduce);
        (self.lost.drain(..).map(|(map, _)| map).collect(), told.collect())
    }

    pub(super) fn add_reader(&mut self, reduce: ContainerId) {
        self.cursors.insert(reduce, 0);
    }

    pub(super) fn remove_reader(&mut self, reduce: ContainerId) {
        self.cursors.remove(&reduce);
        self.caught_up.remove(&reduce);
    }

    /// The next outputs for a reduce whose stream has room. With none, it is remembered as waiting.
    pub(super) fn next_batch(&mut self, reduce: ContainerId, master: AttemptId) -> Option<MapOutputs> {
        let cursor = self.cursors.get_mut(&reduce)?;
        let mut batch = MapOutputs::default();
        let mut named = HashMap::new();
        while batch.outputs.len() < BATCH
            && let Some(place) = self.finished.get(*cursor)
        {
            *cursor += 1;
            let Some(Output { attempt, node }) = *place else { continue };
            let node = *named.entry(node).or_insert_with(|| {
                batch.nodes.push(self.nodes[node.0].access.clone());
                batch.nodes.len() as u32 - 1
            });
            batch.outputs.push(MapOutput { map: attempt.task, attempt: attempt.name(master), node });
        }
        if batch.outputs.is_empty() {
            self.caught_up.insert(reduce);
            return None;
        }
        Some(batch)
    }
}
