//! Dominant-resource fairness: which application gets the next container.

use std::cmp::Reverse;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::sync::Arc;

use ryarn_proto::{ApplicationId, Resources};

use super::demand::{AskKey, Demand};
use super::{Container, Needs, NodeId, Nodes, Placement, Role, Scheduler, Status};

/// Bounds what one application costs a pass that finds it no room.
const MAX_ASKS_PASSED_OVER: usize = 64;

/// The largest fraction of any one of the cluster's resources that an application holds, in units of 2^-32.
pub type Share = u64;

/// An application's place in line: the smallest share first, and the oldest among equals.
pub type Rank = (Share, ApplicationId);

pub fn dominant_share(held: &Resources, total: &Resources) -> Share {
    let named = held.named.iter().map(|(name, &held)| (held, total.named.get(name).copied().unwrap_or(0)));
    [(held.memory_mib, total.memory_mib), (held.cpu_millis, total.cpu_millis)]
        .into_iter()
        .chain(named)
        .filter_map(|(held, total)| (u128::from(held.min(total)) << 32).checked_div(total.into()))
        .fold(0, |largest, share| largest.max(share as u64))
}

/// What decides whether a container fits anywhere. Where one application finds no room, none with the same
/// shape will, so a pass skips them together.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    size: Resources,
    needs: Arc<Needs>,
    /// A choosy ask has a shape of its own.
    only_for: Option<ApplicationId>,
}

/// One application in the queue.
#[derive(Default)]
pub struct Tenant {
    pub needs: Arc<Needs>,
    /// Its task containers. The master is left out: it is the price of entry, which cannot be given back.
    pub held: Resources,
    /// All its containers, the master too: how many, and what they add up to.
    pub containers: u32,
    pub allocated: Resources,
    pub asks: BTreeMap<AskKey, Demand>,
}

impl Tenant {
    /// The ask that is served next.
    pub fn first_ask(&self) -> Option<&Demand> {
        self.asks.values().next()
    }

    /// The first ask that can be served, and where.
    fn next_grant(&self, nodes: &Nodes) -> Option<(AskKey, NodeId)> {
        for (&key, ask) in self.asks.iter().take(MAX_ASKS_PASSED_OVER) {
            match ask.choose_node(nodes, &self.needs) {
                Some(node) => return Some((key, node)),
                None if ask.avoid.is_empty() => break,
                None => {} // The nodes that it avoids need not stand idle.
            }
        }
        None
    }

    fn place_in_line(&self, id: ApplicationId, total: &Resources) -> Option<(Shape, Rank)> {
        let ask = self.first_ask()?;
        let shape = Shape {
            size: ask.size.clone(),
            needs: self.needs.clone(),
            only_for: ask.is_choosy().then_some(id),
        };
        Some((shape, (dominant_share(&self.held, total), id)))
    }
}

/// The applications, and the lines in which they wait.
#[derive(Default)]
pub struct FairQueue {
    tenants: BTreeMap<ApplicationId, Tenant>,
    lines: BTreeMap<Shape, BTreeSet<Rank>>,
    /// The capacity against which the ranks were computed.
    total: Resources,
}

impl FairQueue {
    pub fn tenants(&self) -> &BTreeMap<ApplicationId, Tenant> {
        &self.tenants
    }

    pub fn is_anyone_waiting(&self) -> bool {
        !self.lines.is_empty()
    }

    pub fn add(&mut self, id: ApplicationId, needs: Arc<Needs>) {
        self.tenants.insert(id, Tenant { needs, ..Tenant::default() });
    }

    pub fn remove(&mut self, id: ApplicationId) {
        self.update(id, |tenant| tenant.asks.clear());
        self.tenants.remove(&id);
    }

    /// Changes an application, if it is still here, and moves it to its new place in line.
    pub fn update(&mut self, id: ApplicationId, change: impl FnOnce(&mut Tenant)) {
        let Some(tenant) = self.tenants.get_mut(&id) else { return };
        if let Some((shape, rank)) = tenant.place_in_line(id, &self.total)
            && self.lines.get_mut(&shape).is_some_and(|line| line.remove(&rank) && line.is_empty())
        {
            self.lines.remove(&shape);
        }
        change(tenant);
        if let Some((shape, rank)) = tenant.place_in_line(id, &self.total) {
            self.lines.entry(shape).or_default().insert(rank);
        }
    }

    fn rank_against(&mut self, total: &Resources) {
        if self.total == *total {
            return;
        }
        self.total = total.clone();
        self.lines.clear();
        for (shape, rank) in self.tenants.iter().filter_map(|(&id, tenant)| tenant.place_in_line(id, total)) {
            self.lines.entry(shape).or_default().insert(rank);
        }
    }
}

impl Scheduler {
    /// Grants task containers, always to the smallest share that can be served, until nothing more fits.
    pub(super) fn place_tasks(&mut self, placements: &mut Vec<Placement>) {
        self.queue.rank_against(self.nodes.total());
        let mut fronts: BinaryHeap<Reverse<Rank>> =
            self.queue.lines.values().filter_map(|line| line.first().copied().map(Reverse)).collect();
        while let Some(Reverse(rank @ (_, id))) = fronts.pop() {
            let tenant = &self.queue.tenants[&id];
            let Some((shape, current)) = tenant.place_in_line(id, &self.queue.total) else { continue };
            if current != rank {
                continue;
            }
            let Some((key, node)) = tenant.next_grant(&self.nodes) else { continue };

            let size = tenant.asks[&key].size.clone();
            let container = self.next_container_id(id);
            self.book(container, Container { node, size, role: Role::Task, status: Status::Granted });
            self.queue.update(id, |tenant| {
                let Entry::Occupied(mut ask) = tenant.asks.entry(key) else { return };
                ask.get_mut().deduct(&self.nodes[node].offer);
                if ask.get().count == 0 {
                    ask.remove();
                }
            });
            placements.push(Placement::Task { container, key });

            fronts.extend(self.queue.lines.get(&shape).and_then(BTreeSet::first).copied().map(Reverse));
            let moved = self.queue.tenants[&id].place_in_line(id, &self.queue.total);
            fronts.extend(moved.filter(|(next, _)| *next != shape).map(|(_, rank)| Reverse(rank)));
        }
    }
}
