//! Where the finished maps' output lies, and how much of that each running reduce has been told.

use std::collections::{BTreeMap, BTreeSet};

use ryarn_mapreduce::wire::{MapOutput, MapOutputs};
use ryarn_proto::ContainerId;

use super::nodes::{NodeIndex, Nodes};

/// The most items of news in one message.
const BATCH: usize = 1024;

enum Item {
    /// This map has finished. It is passed over unless it is the map's latest, and that is not lost.
    Finished(u32),
    NodeLost(NodeIndex),
}

/// A map's latest output.
struct Output {
    followers: u32,
    attempt: String,
    node: NodeIndex,
    fingerprint: u64,
    /// Its place in the news, and the place of the first output with this fingerprint.
    place: usize,
    first_place: usize,
    /// Once it is lost: how many readers had begun by then. No later one is told of it.
    lost_after: Option<u64>,
}

struct Reader {
    /// How many readers began before this one.
    number: u64,
    /// How much of the news it has been sent.
    cursor: usize,
}

/// One list of news and a cursor for each running reduce, so nothing grows as maps x reducers.
#[derive(Default)]
pub(super) struct Outputs {
    news: Vec<Item>,
    latest: BTreeMap<u32, Output>,
    /// The maps whose output on each node is good.
    held: BTreeMap<NodeIndex, BTreeSet<u32>>,
    /// Maps whose output is lost and is not being made again.
    lost: BTreeSet<u32>,
    /// Whether a map was lost, or a reader began, since [`Outputs::needed`] last looked.
    has_changed: bool,
    readers: BTreeMap<ContainerId, Reader>,
    readers_begun: u64,
    /// The reduces that have been sent everything, and have room for more.
    caught_up: BTreeSet<ContainerId>,
}

impl Outputs {
    /// Adds a map's output. If it differs from the last, returns the reduces that may have been told of that.
    pub(super) fn add(
        &mut self,
        map: u32,
        followers: u32,
        attempt: String,
        node: NodeIndex,
        fingerprint: u64,
    ) -> Option<Vec<ContainerId>> {
        self.lose(map);
        self.lost.remove(&map);
        let place = self.news.len();
        let old = self.latest.remove(&map);
        let same = old.as_ref().filter(|old| old.fingerprint == fingerprint);
        let first_place = same.map_or(place, |old| old.first_place);
        self.news.push(Item::Finished(map));
        self.latest.insert(
            map,
            Output { followers, attempt, node, fingerprint, place, first_place, lost_after: None },
        );
        self.held.entry(node).or_default().insert(map);

        let old = old.filter(|old| old.fingerprint != fingerprint)?;
        let misled = (self.readers.iter())
            .filter(|(_, reader)| reader.cursor > old.first_place && Some(reader.number) < old.lost_after);
        Some(misled.map(|(&reduce, _)| reduce).collect())
    }

    pub(super) fn is_latest(&self, map: u32, attempt: &str) -> bool {
        self.latest.get(&map).is_some_and(|output| output.attempt == attempt)
    }

    /// Returns where the output was, unless it was lost before.
    pub(super) fn lose(&mut self, map: u32) -> Option<NodeIndex> {
        let output = self.latest.get_mut(&map).filter(|output| output.lost_after.is_none())?;
        output.lost_after = Some(self.readers_begun);
        self.held.entry(output.node).or_default().remove(&map);
        self.lost.insert(map);
        self.has_changed = true;
        Some(output.node)
    }

    /// Has the reduces told that a node is lost, if it holds any output, and returns those maps.
    pub(super) fn announce_loss(&mut self, node: NodeIndex) -> BTreeSet<u32> {
        let maps = self.held.remove(&node).unwrap_or_default();
        if !maps.is_empty() {
            self.news.push(Item::NodeLost(node));
        }
        maps
    }

    pub(super) fn any_is_lost(&self) -> bool {
        !self.lost.is_empty()
    }

    /// The lost maps that a running reduce was never told of, or all of them if a reduce has yet to begin.
    pub(super) fn needed(&mut self, any_reduce_waits: bool) -> Vec<u32> {
        let has_changed = std::mem::take(&mut self.has_changed);
        if self.lost.is_empty() || !(has_changed || any_reduce_waits) {
            return Vec::new();
        }
        let hindmost = self.readers.values().map(|reader| reader.cursor).min();
        let youngest = self.readers.values().map(|reader| reader.number).max();
        let is_untold = |output: &Output| {
            hindmost.is_some_and(|cursor| cursor <= output.place) || youngest >= output.lost_after
        };
        let lost = self.lost.iter().copied();
        lost.filter(|map| any_reduce_waits || self.latest.get(map).is_some_and(is_untold)).collect()
    }

    /// Says whether a map was lost and not being made again. From now on, it is.
    pub(super) fn take_lost(&mut self, map: u32) -> bool {
        self.lost.remove(&map)
    }

    pub(super) fn add_reader(&mut self, reduce: ContainerId) {
        self.readers.insert(reduce, Reader { number: self.readers_begun, cursor: 0 });
        self.readers_begun += 1;
        self.has_changed = true;
    }

    pub(super) fn remove_reader(&mut self, reduce: ContainerId) {
        self.readers.remove(&reduce);
        self.caught_up.remove(&reduce);
    }

    pub(super) fn take_caught_up(&mut self) -> BTreeSet<ContainerId> {
        std::mem::take(&mut self.caught_up)
    }

    /// The next news for a reduce whose stream has room. With none, it is remembered as caught up.
    pub(super) fn next_batch(&mut self, reduce: ContainerId, nodes: &Nodes) -> Option<MapOutputs> {
        let cursor = &mut self.readers.get_mut(&reduce)?.cursor;
        let mut batch = MapOutputs::default();
        let mut named = BTreeMap::new();
        while batch.outputs.len() + batch.lost_nodes.len() < BATCH
            && let Some(item) = self.news.get(*cursor)
        {
            let is_good = |output: &&Output| output.place == *cursor && output.lost_after.is_none();
            match *item {
                Item::NodeLost(node) => batch.lost_nodes.push(nodes.name(node).into()),
                Item::Finished(map) => {
                    if let Some(output) = self.latest.get(&map).filter(is_good) {
                        let node = *named.entry(output.node).or_insert_with(|| {
                            batch.nodes.push(nodes[output.node].clone());
                            batch.nodes.len() as u32 - 1
                        });
                        let (attempt, followers) = (output.attempt.clone(), output.followers);
                        batch.outputs.push(MapOutput { map, attempt, node, followers });
                    }
                }
            }
            *cursor += 1;
        }
        if batch == MapOutputs::default() {
            self.caught_up.insert(reduce);
            return None;
        }
        Some(batch)
    }
}
