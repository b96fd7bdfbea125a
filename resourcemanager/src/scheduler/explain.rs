//! Says what the books mean: why an application waits, and how the queues stand. Only views call this.

use std::collections::BTreeMap;

use ryarn_proto::{ApplicationId, Queue, Resources};

use super::amounts::{copies, dominant_share, minus, plus, quantities, times};
use super::claims::Ground;
use super::demand::Chooser;
use super::tenants::MAX_CONTAINERS;
use super::tree::{AccountId, ROOT};
use super::{Role, Scheduler, Terms};
use crate::queues::Order;

fn nodes(count: u64) -> String {
    if count == 1 { "1 node".into() } else { format!("{count} nodes") }
}

impl Scheduler {
    /// Names a limit: the setting, its queue and its size.
    fn limit_text(&self, account: AccountId, user: &str) -> String {
        let (queue, books) = (self.tree.queue_of(account), &self.tree.accounts[account]);
        let (name, limit) = (&self.tree.queues[queue].spec.name, books.limit.clone().unwrap_or_default());
        let setting = if queue == account { "`maximum`".into() } else { format!("`user_limit` for {user}") };
        format!("the {setting} of the queue {name:?}, {} of the cluster ({limit})", books.part)
    }

    /// The limit that an application would break by moving to a queue, with what is held under it.
    pub fn limit_against_move(&mut self, id: ApplicationId, queue: &str) -> Option<String> {
        let tenant = &self.tenants[&id];
        let to = self.tree.account_for(self.tree.leaf(queue)?, &tenant.terms.user);
        let mut entered =
            self.tree.path(to).filter(|&new| self.tree.path(tenant.account).all(|old| old != new));
        entered.find_map(|account| {
            let books = &self.tree.accounts[account];
            let limit = || self.limit_text(account, &tenant.terms.user);
            (books.allows(&tenant.allocated, || books.used.clone()) == 0).then(|| {
                format!(
                    "it holds ({}), and ({}) is already in use of {}",
                    tenant.allocated,
                    books.used,
                    limit()
                )
            })
        })
    }

    /// For how many milliseconds an application has waited without a grant.
    pub fn stalled_for(&self, id: ApplicationId) -> Option<u64> {
        self.tenants
            .get(&id)
            .filter(|tenant| !tenant.asks.is_empty())
            .map(|tenant| self.now - tenant.wait.since)
    }

    /// What keeps an application's first ask from the nodes that are in service.
    pub fn explain(&self, id: ApplicationId) -> Option<String> {
        let tenant = &self.tenants[&id];
        let chooser = self.chooser(id, *tenant.asks.keys().next()?);
        let demand = &chooser.ask.demand;
        let what = match (&chooser.search.shape.role, demand.count) {
            (Role::Master { .. }, _) => "its master".into(),
            (Role::Cleanup, _) => "its clean-up".into(),
            (_, 1) => "a container".into(),
            (_, count) if demand.is_gang => format!("a gang of {count} containers"),
            (_, count) => format!("{count} containers"),
        };
        let wish = format!("{what} ({}{})", if demand.count > 1 { "each " } else { "" }, demand.size);
        if let Some(why) = self.why_never(&chooser, tenant.account, &tenant.terms) {
            return Some(format!("waiting for {wish}, which cannot fit: {why}"));
        }
        if tenant.is_full() {
            return Some(format!("waiting for {wish}: an application may hold {MAX_CONTAINERS} containers"));
        }
        let why = self
            .why_limited(&chooser, tenant.account, &tenant.terms)
            .unwrap_or_else(|| self.why_no_room(&chooser));
        let claim = tenant.claims.first().map(|claim| &self.claims[claim]);
        let remedy = match claim.map(|claim| (claim.ground, claim.slots.len())) {
            Some((Ground::PassedOver, count)) => {
                format!("; room for {count} is kept for it as containers end")
            }
            Some((_, count)) => format!("; room for {count} is being preempted for it"),
            None if self.bars.contains_key(&id) => "; new masters are kept off its nodes".into(),
            None => String::new(),
        };
        Some(format!("waiting for room for {wish}: {why}{remedy}"))
    }

    /// Why it would not fit in the cluster as it is, even alone.
    fn why_never(&self, chooser: &Chooser, account: AccountId, terms: &Terms) -> Option<String> {
        let (demand, shape) = (&chooser.ask.demand, &chooser.search.shape);
        let kinds = || {
            let pools = self.nodes.pools.iter();
            pools.flat_map(|pool| {
                pool.capacities.iter().map(move |(size, &count)| (&pool.sample, size, u64::from(count)))
            })
        };
        let all = nodes(kinds().map(|(.., count)| count).sum());
        let capacity = chooser.search.capacity(&self.nodes, demand.per_node());
        if capacity == 0 {
            let labels = &shape.needs.labels;
            let mut largest = Resources::default();
            kinds()
                .filter(|(offer, ..)| offer.meets(&shape.needs))
                .for_each(|(_, size, _)| largest.raise_to(size));
            let is_missing = |label: &&String| kinds().all(|(offer, ..)| !offer.labels.contains(*label));
            let lacking = quantities(&demand.size, &largest).find(|(_, wanted, most)| most < wanted);
            return Some(match (labels.iter().find(is_missing), lacking) {
                (Some(label), _) => format!("the label {label:?} is on none of the {all} in service"),
                _ if largest.memory_mib == 0 => {
                    format!("none of the {all} in service has its platform and all of the labels {labels:?}")
                }
                (_, Some((name, ..))) => format!(
                    "it needs more {name} than any node has: the most on those of the {all} in service that it may use is ({largest})"
                ),
                _ => format!("none of the {all} in service has all of that at once"),
            });
        }
        if capacity < demand.batch() {
            let spread = if demand.max_per_node > 0 {
                format!(", at {} a node", demand.max_per_node)
            } else {
                String::new()
            };
            return Some(format!("even if empty, the {all} in service would hold only {capacity}{spread}"));
        }
        if demand.strict
            && !chooser
                .in_bounds()
                .any(|node| chooser.welcomes(node) && self.nodes[node].offer.capacity.covers(&demand.size))
        {
            let places = demand.hosts.len() + demand.racks.len();
            return Some(format!(
                "it is bound to {places} hosts or racks, where no node in service could hold it"
            ));
        }
        let tenant = &self.tenants[&chooser.application];
        let least = match &shape.role {
            Role::Master { largest } => plus(demand.size.clone(), largest),
            _ => plus(times(&demand.size, demand.batch()), &minus(tenant.allocated.clone(), &tenant.held)),
        };
        let too_small = self
            .tree
            .path(account)
            .find(|&id| self.tree.accounts[id].allows(&least, Resources::default) == 0)?;
        Some(format!(
            "the application needs ({least}) at once, which is over {}",
            self.limit_text(too_small, &terms.user)
        ))
    }

    fn why_limited(&self, chooser: &Chooser, account: AccountId, terms: &Terms) -> Option<String> {
        let (shape, is_claimant) =
            (&chooser.search.shape, !self.tenants[&chooser.application].claims.is_empty());
        let account = self.tree.limiting(account, shape, chooser.ask.demand.batch(), is_claimant)?;
        let (books, limit) = (&self.tree.accounts[account], self.limit_text(account, &terms.user));
        Some(if !books.admits(shape, false) {
            format!("masters hold ({}) of {limit}, and the rest is left for their tasks", books.masters.held)
        } else if !is_claimant && books.is_barred_to(shape) {
            format!("the room under {limit} is kept for a waiting request")
        } else if is_claimant || books.claimed.memory_mib == 0 {
            format!("({}) is in use of {limit}", books.used)
        } else {
            format!("({}) is in use of {limit}, and ({}) is kept for others", books.used, books.claimed)
        })
    }

    fn why_no_room(&self, chooser: &Chooser) -> String {
        let (demand, shape) = (&chooser.ask.demand, &chooser.search.shape);
        let (mut usable, mut fitting) = (0, 0);
        // How many nodes lack each resource, and how many have each other obstacle.
        let (mut shortages, mut obstacles) = (BTreeMap::<&str, u64>::new(), BTreeMap::<&str, u64>::new());
        for node in self.nodes.ids().filter(|&node| chooser.welcomes(node)) {
            let books = &self.nodes[node];
            if !books.offer.capacity.covers(&demand.size) {
                continue;
            }
            usable += 1;
            let unused = minus(books.offer.capacity.clone(), &books.allocated);
            let mut note = |cause| *obstacles.entry(cause).or_default() += 1;
            if chooser.allowance(node) == 0 {
                note("it has as many as it allows itself");
            } else if !unused.covers(&demand.size) {
                let lacks = quantities(&demand.size, &unused).map(|(_, wanted, free)| free < wanted);
                let names = quantities(&demand.size, &demand.size).map(|(name, ..)| name);
                names
                    .zip(lacks)
                    .filter(|&(_, lacks)| lacks)
                    .for_each(|(name, _)| *shortages.entry(name).or_default() += 1);
            } else if !books.free().covers(&demand.size) || books.is_barred_to(&shape.role) {
                note("the free room is kept for a waiting request");
            } else if !chooser.search.fits(&self.nodes, node) {
                note("masters hold all that they may");
            } else {
                fitting += copies(&shape.size, &books.free()).min(chooser.allowance(node));
            }
        }
        let shortages = shortages.iter().map(|(name, count)| format!("{name} short on {count}"));
        let obstacles = obstacles.iter().map(|(obstacle, count)| format!("{obstacle} on {count}"));
        let mut parts = Vec::from_iter(shortages.chain(obstacles));
        if demand.is_gang {
            parts.insert(0, format!("there is room for {fitting}"));
        }
        if self.tenants[&chooser.application].wait.is_jammed {
            parts.push("masters leave too little even when all tasks have ended".into());
        }
        format!("of the {} that it can use, {}", nodes(usable), parts.join(", "))
    }

    /// Each queue, after its parent.
    pub fn queue_views(&self) -> Vec<Queue> {
        let tree = &self.tree;
        let (mut applications, mut pending) =
            (vec![0; tree.queues.len()], vec![Resources::default(); tree.queues.len()]);
        for tenant in self.tenants.values() {
            let mut wanted = Resources::default();
            for ask in tenant.asks.values() {
                let mut more = times(&ask.demand.size, ask.demand.count.into());
                // Names that one user makes up would swell everyone's listing.
                more.named.retain(|name, _| tree.total.named.contains_key(name));
                wanted += &more;
            }
            for queue in tree.path(tenant.queue) {
                applications[queue] += 1;
                pending[queue] += &wanted;
            }
        }
        let (mut views, mut stack) = (Vec::new(), vec![ROOT]);
        while let Some(id) = stack.pop() {
            let (queue, used) = (&tree.queues[id], &tree.accounts[id].used);
            stack.extend(queue.children.iter().rev());
            if id != ROOT && !(queue.is_removed && queue.tenants.is_empty()) {
                views.push(Queue {
                    name: queue.spec.name.clone(),
                    leaf: queue.spec.is_leaf,
                    removed: queue.is_removed,
                    fifo: queue.spec.order == Order::Fifo,
                    guarantee: queue.spec.guarantee.fraction(),
                    maximum: queue.spec.maximum.fraction(),
                    user_limit: queue.spec.user_limit.fraction(),
                    share: dominant_share(used, &tree.total),
                    allocated: Some(used.clone()),
                    pending: Some(std::mem::take(&mut pending[id])),
                    applications: applications[id],
                    waiting_applications: queue.waiting,
                });
            }
        }
        views
    }
}
