//! Who holds more than a fair share while others wait, and by how many containers.
//!
//! Containers are moved, on paper, from the last in line to the first who waits, for as long as the giver
//! stays behind where the taker was and the room would be of use to the taker. So no container is given back
//! only to be granted to the same application again.

use std::collections::{BTreeMap, BTreeSet};

use ryarn_proto::{ApplicationId, Resources};

use super::amounts::{minus, plus};
use super::demand::Chooser;
use super::tree::{Account, AccountId, QueueId, ROOT, Rank};
use super::{Container, Map, NodeId, Role, Scheduler};

/// Bounds the work of one round. What it leaves unequal, the next round sees.
const MAX_MOVES: usize = 4096;
/// How many applications, and how many of the containers of each, are examined for room that suits one taker.
const MAX_GIVERS: usize = 16;
const MAX_CONTAINERS: usize = 64;

/// How many containers each application should give back, beyond those that are already stopping.
pub struct Surpluses {
    /// Applications that owe nothing are left out.
    pub owed: BTreeMap<ApplicationId, u32>,
    /// How many applications and containers were looked at.
    effort: u64,
}

impl Surpluses {
    /// When to compute them again: later by a millisecond for each so much effort.
    pub fn next_in_millis(&self) -> u64 {
        const LEAST_MILLIS: u64 = 50;
        const EFFORT_PER_MILLI: u64 = 100;
        LEAST_MILLIS + self.effort / EFFORT_PER_MILLI
    }
}

/// The books as they would be after the moves so far.
struct Paper<'a> {
    scheduler: &'a Scheduler,
    /// By account.
    used: Vec<Resources>,
    /// By queue: its applications that wait and those that run tasks, then its children that have such.
    takers: Vec<BTreeSet<Rank>>,
    givers: Vec<BTreeSet<Rank>>,
    taking: Vec<BTreeSet<(u64, QueueId)>>,
    giving: Vec<BTreeSet<(u64, QueueId)>>,
    held: Map<ApplicationId, Resources>,
    /// The tasks that each giver has left, the youngest last.
    tasks: Map<ApplicationId, Vec<&'a Container>>,
    /// What each node would have free, and how many containers each taker would have there.
    free: Map<NodeId, Resources>,
    placed: Map<(ApplicationId, NodeId), u64>,
    effort: u64,
}

impl<'a> Paper<'a> {
    fn new(scheduler: &'a Scheduler) -> Self {
        let tree = &scheduler.tree;
        let mut paper = Self {
            scheduler,
            used: tree.accounts.iter().map(|account| account.used.clone()).collect(),
            takers: vec![BTreeSet::new(); tree.queues.len()],
            givers: vec![BTreeSet::new(); tree.queues.len()],
            taking: vec![BTreeSet::new(); tree.queues.len()],
            giving: vec![BTreeSet::new(); tree.queues.len()],
            held: Map::default(),
            tasks: Map::default(),
            free: Map::default(),
            placed: Map::default(),
            effort: scheduler.tenants.len() as u64,
        };
        for tenant in scheduler.tenants.values() {
            // One launch of each line at a time: only then is it known whether a node would admit the next.
            let is_next = |(line, rank): &_| {
                tenant.launch.is_none() || tree.queues[tenant.queue].lines[line].first == *rank
            };
            paper.takers[tenant.queue].extend(tenant.place.filter(is_next).map(|(_, rank)| rank));
            if tenant.held.memory_mib > 0 && tenant.launch.is_none() {
                paper.givers[tenant.queue].insert(tenant.rank(tree, &tenant.held));
            }
        }
        (1..tree.queues.len()).rev().for_each(|queue| paper.list(queue));
        paper
    }

    fn precedence(&self, queue: QueueId) -> (u64, QueueId) {
        (self.scheduler.tree.precedence(queue, &self.used[queue]), queue)
    }

    fn list(&mut self, queue: QueueId) {
        let (parent, precedence) = (self.scheduler.tree.accounts[queue].parent, self.precedence(queue));
        if !self.takers[queue].is_empty() || !self.taking[queue].is_empty() {
            self.taking[parent].insert(precedence);
        }
        if !self.givers[queue].is_empty() || !self.giving[queue].is_empty() {
            self.giving[parent].insert(precedence);
        }
    }

    /// Changes what an application holds, and with `is_taker` false takes it off the list of those who wait.
    fn change(&mut self, id: ApplicationId, is_taker: bool, change: impl Fn(&mut Resources)) {
        let (tree, tenant) = (&self.scheduler.tree, &self.scheduler.tenants[&id]);
        let held = self.held.entry(id).or_insert_with(|| tenant.held.clone());
        let before = tenant.rank(tree, held);
        change(held);
        let after = tenant.rank(tree, held);
        if self.takers[tenant.queue].remove(&before) && is_taker {
            self.takers[tenant.queue].insert(after);
        }
        if self.givers[tenant.queue].remove(&before) && held.memory_mib > 0 {
            self.givers[tenant.queue].insert(after);
        }
        if tenant.account != tenant.queue {
            change(&mut self.used[tenant.account]);
        }
        for queue in tree.path(tenant.queue) {
            let (parent, precedence) = (tree.accounts[queue].parent, self.precedence(queue));
            self.taking[parent].remove(&precedence);
            self.giving[parent].remove(&precedence);
            change(&mut self.used[queue]);
            self.list(queue);
        }
    }

    fn next_taker(&self) -> Option<Rank> {
        let queues = std::iter::successors(Some(ROOT), |&queue| Some(self.taking[queue].first()?.1));
        self.takers[queues.last()?].first().copied()
    }

    /// Adds the last in line below a queue.
    fn last_in(&self, queue: QueueId, found: &mut Vec<ApplicationId>) {
        found.extend(self.givers[queue].iter().rev().take(MAX_GIVERS - found.len()).map(|rank| rank.id));
        for &(_, child) in self.giving[queue].iter().rev() {
            if found.len() < MAX_GIVERS {
                self.last_in(child, found);
            }
        }
    }

    /// Those who are behind the taker in line, within the innermost account that is at its limit.
    fn behind(&self, taker: Rank, size: &Resources) -> Vec<ApplicationId> {
        let (tree, tenant) = (&self.scheduler.tree, &self.scheduler.tenants[&taker.id]);
        let is_full =
            |&account: &AccountId| tree.accounts[account].allows(size, || self.used[account].clone()) == 0;
        let full = tree.path(tenant.account).find(is_full);
        let below: Vec<_> = tree
            .path(tenant.queue)
            .take_while(|&queue| full.is_none_or(|it| tree.queue_of(it) != queue))
            .collect();
        let mut found = Vec::new();
        for &own in below.iter().rev() {
            let siblings = self.giving[tree.accounts[own].parent].range(self.precedence(own)..);
            for &(_, sibling) in siblings.rev().filter(|&&(_, sibling)| sibling != own).take(MAX_GIVERS) {
                self.last_in(sibling, &mut found);
            }
        }
        // Those in its own queue get their chance even if other queues cannot help.
        let neighbours = self.givers[tenant.queue].range(taker..).rev().map(|rank| rank.id);
        let shares_limit = |id: &ApplicationId| {
            full != Some(tenant.account) || self.scheduler.tenants[id].account == tenant.account
        };
        found.extend(neighbours.filter(|&id| id != taker.id).take(MAX_GIVERS).filter(shares_limit));
        found
    }

    /// Whether the giver, without `given`, is still behind the taker.
    fn can_spare(&self, giver: ApplicationId, given: &Resources, taker: Rank) -> bool {
        let Scheduler { tree, tenants, .. } = self.scheduler;
        let tenant = &tenants[&giver];
        match tree.fork(tenants[&taker.id].queue, tenant.queue) {
            Some((own, theirs)) => {
                tree.precedence(theirs, &minus(self.used[theirs].clone(), given)) > self.precedence(own).0
            }
            None => {
                let held = self.held.get(&giver).unwrap_or(&tenant.held);
                let after = tenant.rank(tree, &minus(held.clone(), given));
                let is_fifo = after.share == 0;
                // Among equal shares the older is served first, but is not owed anything.
                after > Rank { id: if is_fifo { taker.id } else { after.id }, ..taker }
            }
        }
    }

    /// The fewest of a giver's youngest tasks that make room on one node, by their places in its list.
    fn gift(&mut self, giver: ApplicationId, taker: Rank, chooser: &Chooser) -> Option<(NodeId, Vec<usize>)> {
        let scheduler = self.scheduler;
        self.tasks.entry(giver).or_insert_with(|| {
            self.effort += u64::from(scheduler.tenants[&giver].containers);
            let all = scheduler.containers_of(giver).map(|(_, container)| container);
            let mut tasks: Vec<_> = all.filter(|it| it.role == Role::Task && it.origin.gang == 0).collect();
            tasks.sort_by_key(|container| container.is_stopping());
            tasks
        });
        let (shape, mut seen) = (&chooser.search.shape, Map::<NodeId, (Resources, Vec<usize>)>::default());
        for (position, task) in self.tasks[&giver].iter().enumerate().rev().take(MAX_CONTAINERS) {
            self.effort += 1;
            let (node, books) = (task.node, &scheduler.nodes[task.node]);
            let (given, positions) = seen.entry(node).or_default();
            *given += &task.size;
            positions.push(position);
            if !self.can_spare(giver, given, taker) {
                return None;
            }
            let free = self.free.get(&node).cloned().unwrap_or_else(|| books.free());
            let held =
                books.holds.iter().filter(|hold| scheduler.claims[&hold.claim].application == taker.id);
            let free =
                if held.count() > 0 { minus(books.offer.capacity.clone(), &books.allocated) } else { free };
            let is_admitted = books.admits(&shape.role, &shape.size);
            let placed = self.placed.get(&(taker.id, node)).copied().unwrap_or(0);
            let room = plus(free, given);
            if room.covers(&shape.size) && is_admitted && chooser.allowance(node) > placed {
                self.free.insert(node, minus(room, &shape.size));
                return Some((node, std::mem::take(positions)));
            }
        }
        None
    }

    /// Finds the taker one container, and returns a giver's id for each that is to be given back.
    fn transfer(&mut self, taker: Rank, chooser: &Chooser) -> Option<Vec<ApplicationId>> {
        let Scheduler { tree, tenants, .. } = self.scheduler;
        let (shape, account) = (&chooser.search.shape, tenants[&taker.id].account);
        let admits =
            |books: &Account| !books.is_barred_to(shape) && books.admits(shape, tree.has_no_master(account));
        if !tree.path(account).all(|id| admits(&tree.accounts[id])) {
            return None;
        }
        let mut givers = self.behind(taker, &shape.size).into_iter();
        let (giver, (node, positions)) =
            givers.find_map(|giver| Some((giver, self.gift(giver, taker, chooser)?)))?;
        *self.placed.entry((taker.id, node)).or_default() += 1;
        let tasks = self.tasks.get_mut(&giver)?;
        let given: Vec<_> = positions.into_iter().map(|position| tasks.remove(position)).collect();
        given.iter().for_each(|task| self.change(giver, true, |held| *held -= &task.size));
        let fits = |id: AccountId| tree.accounts[id].allows(&shape.size, || self.used[id].clone()) > 0;
        tree.path(account)
            .all(fits)
            .then(|| given.iter().filter(|task| !task.is_stopping()).map(|_| giver).collect())
    }
}

impl Scheduler {
    pub fn surpluses(&self) -> Surpluses {
        let (mut paper, mut owed) = (Paper::new(self), BTreeMap::new());
        // For each taker: how many containers it was found, and who would give them if its gang were complete.
        let mut found = Map::<ApplicationId, (u64, Vec<ApplicationId>)>::default();
        for _ in 0..MAX_MOVES {
            let Some(taker) = paper.next_taker() else { break };
            let Some(&key) = self.tenants[&taker.id].asks.keys().next() else { break };
            let chooser = self.chooser(taker.id, key);
            let demand = &chooser.ask.demand;
            paper.effort += 4;
            let Some(givers) = paper.transfer(taker, &chooser) else {
                paper.change(taker.id, false, |_| {});
                continue;
            };
            let (count, pending) = found.entry(taker.id).or_default();
            *count += 1;
            pending.extend(givers);
            if *count >= demand.batch() {
                pending.drain(..).for_each(|giver| *owed.entry(giver).or_default() += 1);
            }
            paper.change(taker.id, *count < demand.count.into(), |held| *held += &demand.size);
        }
        Surpluses { owed, effort: paper.effort }
    }
}
