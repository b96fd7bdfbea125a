//! Finding free room without visiting every node.
//!
//! In a full cluster, the only room is on the nodes that have just gained some, and those are listed. With
//! room to spare, nodes are looked up in order of what they have free. That order is brought up to date only
//! when it is needed.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Index;

use ryarn_proto::Resources;

use super::NodeId;
use super::places::Place;

/// The little that is read of a node to pass it over.
#[derive(Clone, Copy, Default)]
pub struct Room {
    pub cpu_millis: u64,
    pub memory_mib: u64,
    pub host: Place,
    pub rack: Place,
    /// Set while the node takes new containers.
    pub pool: Option<u32>,
    is_stale: bool,
    has_gained: bool,
}

/// Orders a pool's nodes by what they have free. Taking the greatest spreads containers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    cpu_millis: u64,
    memory_mib: u64,
    node: Reverse<NodeId>,
}

#[derive(Default)]
pub struct RoomIndex {
    rooms: Vec<Room>,
    by_pool: Vec<BTreeSet<Entry>>,
    /// Where each node stands in `by_pool`.
    entries: Vec<Option<(u32, Entry)>>,
    stale: Vec<NodeId>,
    /// The nodes that gained room since this round began.
    gained: Vec<NodeId>,
    /// Those that gained room between the starts of the last round and of this one.
    fresh: Vec<NodeId>,
}

impl Index<NodeId> for RoomIndex {
    type Output = Room;

    fn index(&self, id: NodeId) -> &Room {
        &self.rooms[id.0 as usize]
    }
}

impl RoomIndex {
    pub fn add(&mut self) {
        self.rooms.push(Room::default());
        self.entries.push(None);
    }

    pub fn locate(&mut self, id: NodeId, host: Place, rack: Place) {
        let room = &mut self.rooms[id.0 as usize];
        (room.host, room.rack) = (host, rack);
    }

    pub fn set_pool(&mut self, id: NodeId, pool: Option<u32>) {
        self.by_pool.resize_with(self.by_pool.len().max(pool.unwrap_or(0) as usize + 1), BTreeSet::new);
        self.change(id).pool = pool;
    }

    pub fn set_free(&mut self, id: NodeId, cpu_millis: u64, memory_mib: u64) {
        let room = self.change(id);
        (room.cpu_millis, room.memory_mib) = (cpu_millis, memory_mib);
    }

    fn change(&mut self, id: NodeId) -> &mut Room {
        let room = &mut self.rooms[id.0 as usize];
        if !std::mem::replace(&mut room.is_stale, true) {
            self.stale.push(id);
        }
        room
    }

    pub fn note_gain(&mut self, id: NodeId) {
        if !std::mem::replace(&mut self.rooms[id.0 as usize].has_gained, true) {
            self.gained.push(id);
        }
    }

    pub fn has_gains(&self) -> bool {
        !self.gained.is_empty()
    }

    pub fn begin_round(&mut self) {
        self.fresh.clear();
        std::mem::swap(&mut self.fresh, &mut self.gained);
        self.fresh.iter().for_each(|id| self.rooms[id.0 as usize].has_gained = false);
    }

    pub fn fresh(&self) -> &[NodeId] {
        &self.fresh
    }

    pub fn entry(&self, id: NodeId) -> Entry {
        Entry { cpu_millis: self[id].cpu_millis, memory_mib: self[id].memory_mib, node: Reverse(id) }
    }

    /// To be called between a change and [`RoomIndex::roomiest`].
    pub fn refresh(&mut self) {
        while let Some(id) = self.stale.pop() {
            self.rooms[id.0 as usize].is_stale = false;
            let now = self[id].pool.filter(|_| self[id].memory_mib > 0).map(|pool| (pool, self.entry(id)));
            let before = std::mem::replace(&mut self.entries[id.0 as usize], now);
            if let Some((pool, entry)) = before.filter(|_| before != now) {
                self.by_pool[pool as usize].remove(&entry);
            }
            if let Some((pool, entry)) = now.filter(|_| before != now) {
                self.by_pool[pool as usize].insert(entry);
            }
        }
    }

    /// A pool's nodes with enough CPU and memory, roomiest first. Nodes that lack the memory cost one step
    /// for each distinct amount of free CPU, however many they are.
    pub fn roomiest(&self, pool: usize, size: &Resources) -> impl Iterator<Item = NodeId> {
        debug_assert!(self.stale.is_empty());
        let (entries, cpu_millis, memory_mib) = (&self.by_pool[pool], size.cpu_millis, size.memory_mib);
        let mut rest = entries.range(..);
        std::iter::from_fn(move || {
            loop {
                let entry = *rest.next_back().filter(|entry| entry.cpu_millis >= cpu_millis)?;
                if entry.memory_mib >= memory_mib {
                    return Some(entry.node.0);
                }
                rest = entries.range(..Entry { memory_mib: 0, ..entry });
            }
        })
    }
}
