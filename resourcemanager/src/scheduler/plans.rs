//! Planning a claim: a node for each container, and the fewest victims that make room there.
//!
//! Victims are marked on the books while the plan is made, and unmarked if it fails.

use ryarn_proto::{ApplicationId, ContainerId, Resources};

use super::amounts::{copies, dominant_share, minus, plus, quantities, times};
use super::claims::{Claim, Ground};
use super::demand::AskKey;
use super::masters::Masters;
use super::tree::AccountId;
use super::victims::Suspects;
use super::{Map, NodeId, Role, Scheduler};

/// How many nodes that would do are compared, beyond one for each container.
const SPARE_NODES: usize = 64;

/// What a plan is for.
#[derive(Clone, Copy)]
pub struct Goal {
    pub application: ApplicationId,
    pub key: AskKey,
    pub ground: Ground,
    /// A gang gets all of these or none, and any other ask as many as can be had.
    pub count: u64,
    /// Tasks from before this time are not counted on to end.
    pub written_off_before: u64,
    /// Others' masters are counted on to end, as tasks are. Such a plan is for a bar, never for a claim.
    pub outlasts_masters: bool,
}

/// Where a goal could be met, and at whose cost.
pub struct Plan {
    pub goal: Goal,
    pub slots: Vec<NodeId>,
    pub victims: Vec<ContainerId>,
    /// How many nodes and containers were looked at.
    pub effort: u64,
    size: Resources,
    is_gang: bool,
    per_node: Map<NodeId, u64>,
}

impl Plan {
    fn missing(&self) -> u64 {
        self.goal.count - self.slots.len() as u64
    }
}

impl Scheduler {
    /// Whether a claim is dropped for a plan that wants room on its node.
    pub(super) fn gives_way(&self, claim: &Claim, goal: &Goal) -> bool {
        let (queue, taker) = (self.tenants[&claim.application].queue, self.tenants[&goal.application].queue);
        let would_borrow = || {
            let account = &self.tree.accounts[queue];
            let all = plus(account.used.clone(), &account.claimed);
            dominant_share(&all, &self.tree.total) > self.tree.guarantee(queue)
        };
        claim.ground == Ground::PassedOver
            && match goal.ground {
                Ground::PassedOver => false,
                Ground::Guarantee if queue != taker => would_borrow(),
                Ground::Guarantee => (claim.application, claim.key) == (goal.application, goal.key),
                Ground::Jam => true,
            }
    }

    /// The room that a node will have for the plan, beyond the slots that the plan has there.
    fn prospect(&self, plan: &Plan, node: NodeId) -> Resources {
        let (books, goal) = (&self.nodes[node], &plan.goal);
        let stays = |id: &&ContainerId| {
            let (container, is_own) = (&self.containers[*id], id.application_id() == goal.application);
            let is_fixed =
                matches!(container.role, Role::Master { .. }) && (is_own || !goal.outlasts_masters);
            (is_fixed || container.booked_at < goal.written_off_before) && !container.is_leaving()
        };
        let staying = match goal.ground {
            Ground::Guarantee => minus(books.allocated.clone(), &books.leaving),
            _ if goal.written_off_before == 0 && books.masters.is_empty() => Resources::default(),
            _ => (books.containers.iter().filter(stays))
                .fold(Resources::default(), |sum, id| plus(sum, &self.containers[id].size)),
        };
        let holds = books.holds.iter().filter(|hold| !self.gives_way(&self.claims[&hold.claim], goal));
        let taken = holds.fold(staying, |sum, hold| plus(sum, &hold.size));
        let planned = times(&plan.size, plan.per_node.get(&node).copied().unwrap_or(0));
        minus(books.offer.capacity.clone(), &plus(taken, &planned))
    }

    /// How many more slots the plan can have on a node.
    fn openings(&self, plan: &Plan, node: NodeId) -> u64 {
        let (chooser, books) = (self.chooser(plan.goal.application, plan.goal.key), &self.nodes[node]);
        let allowance =
            chooser.allowance(node).saturating_sub(plan.per_node.get(&node).copied().unwrap_or(0));
        let openings =
            if allowance == 0 { 0 } else { copies(&plan.size, &self.prospect(plan, node)).min(allowance) };
        let Role::Master { largest } = &chooser.search.shape.role else { return openings };
        if books.bars > 0 && plan.goal.ground != Ground::Guarantee {
            return 0;
        }
        let is_first = plan.goal.ground == Ground::Guarantee
            && self.tree.has_no_master(self.tenants[&plan.goal.application].account);
        let is_admitted =
            self.staying_masters(node).admit(&books.offer.capacity, &plan.size, largest, is_first);
        if is_admitted { openings } else { 0 }
    }

    pub(super) fn staying_masters(&self, node: NodeId) -> Masters {
        let mut staying = Masters::default();
        let all = self.nodes[node].containers.iter().map(|id| &self.containers[id]);
        for container in all.filter(|container| !container.is_leaving()) {
            if let Role::Master { largest } = &container.role {
                staying.add(&container.size, largest);
            }
        }
        staying
    }

    fn fill(&self, plan: &mut Plan, node: NodeId) {
        let count = self.openings(plan, node).min(plan.missing());
        plan.slots.extend(std::iter::repeat_n(node, count as usize));
        *plan.per_node.entry(node).or_default() += count;
    }

    /// Takes the room that needs no victim: first on the `known` nodes, then where it will be free soonest.
    fn fill_unopposed(&mut self, plan: &mut Plan, known: &[NodeId]) {
        known.iter().for_each(|&node| self.fill(plan, node));
        let Goal { application, key, ground, .. } = plan.goal;
        let is_enough = plan.missing() as usize + if ground == Ground::Jam { 0 } else { SPARE_NODES };
        let mut looked_at = 0;
        let mut would_do = |node: &NodeId| {
            looked_at += 1;
            self.openings(plan, *node) > 0
        };
        let chooser = self.chooser(application, key);
        let mut nodes: Vec<NodeId> = if ground == Ground::Guarantee {
            let reserved = self.claims.values().filter(|claim| self.gives_way(claim, &plan.goal));
            let reserved = reserved.flat_map(|claim| claim.slots.iter().copied());
            let has_room = |&node: &NodeId| {
                let room = &self.nodes.rooms[node];
                room.cpu_millis >= plan.size.cpu_millis && room.memory_mib >= plan.size.memory_mib
            };
            self.nodes.ids().filter(has_room).chain(reserved).filter(&mut would_do).take(is_enough).collect()
        } else if chooser.ask.demand.strict {
            chooser.in_bounds().filter(&mut would_do).collect()
        } else {
            // Each claim starts somewhere else, so that they do not all pick the same few nodes.
            let (start, count) = (self.last_claim * SPARE_NODES as u64, u64::from(self.nodes.len()));
            let all = (0..count).map(|step| NodeId(((start + step) % count) as u32));
            all.filter(|&node| chooser.search.suits(&self.nodes, node))
                .filter(&mut would_do)
                .take(is_enough)
                .collect()
        };
        plan.effort += looked_at + u64::from(self.nodes.len()) / 64;
        // The largest part of the container that is not free on the node yet, in 65,536ths.
        let lack = |node: &NodeId| {
            let free = self.nodes[*node].free();
            quantities(&plan.size, &free)
                .map(|(_, size, free)| (size.saturating_sub(free) << 16) / size)
                .max()
        };
        nodes.sort_by_cached_key(lack);
        for node in nodes {
            if plan.missing() > 0 {
                self.fill(plan, node);
            }
        }
    }

    /// Marks a container and its companions as victims, if the plan may have them for its `nth` container.
    fn try_doom(&mut self, plan: &mut Plan, id: ContainerId, nth: u64) -> Option<Vec<ContainerId>> {
        if self.containers[&id].is_leaving() {
            return None;
        }
        let victims = self.companions(id);
        plan.effort += victims.len() as u64;
        let count = if plan.is_gang { plan.goal.count } else { nth };
        let queue = self.tenants[&plan.goal.application].queue;
        let may = plan.goal.ground == Ground::Jam || self.may_preempt(queue, &plan.size, count, &victims);
        may.then(|| self.doom(&victims, true)).map(|()| victims)
    }

    /// What will be taken under a limit whatever the plan does.
    fn staying_under(&self, account: AccountId, goal: &Goal) -> Resources {
        let (account, tenant) = (&self.tree.accounts[account], &self.tenants[&goal.application]);
        match goal.ground {
            Ground::PassedOver if goal.outlasts_masters => {
                let own_master = minus(tenant.allocated.clone(), &tenant.held);
                plus(own_master, &account.claimed)
            }
            Ground::Guarantee => minus(plus(account.used.clone(), &account.owed), &account.leaving),
            Ground::PassedOver => plus(account.masters.held.clone(), &account.claimed),
            Ground::Jam => minus(account.masters.held.clone(), &account.leaving),
        }
    }

    /// The claimant's accounts whose limit allows the plan only once other masters have ended.
    pub(super) fn limits_taken_by_masters(&self, plan: &Plan) -> Vec<AccountId> {
        let beside_masters = Goal { outlasts_masters: false, ..plan.goal };
        let is_taken = |&id: &AccountId| {
            self.tree.accounts[id].allows(&plan.size, || self.staying_under(id, &beside_masters))
                < plan.goal.count
        };
        self.tree.path(self.tenants[&plan.goal.application].account).filter(is_taken).collect()
    }

    /// Preempts under the claimant's limits until they allow the goal, and lowers the goal to what they do.
    fn clear_limits(&mut self, plan: &mut Plan, suspects: &mut Suspects) {
        let goal @ Goal { application, key, ground, .. } = plan.goal;
        let from = self.tenants[&application].account;
        for account in self.tree.path(from).collect::<Vec<_>>() {
            let (books, shape) = (&self.tree.accounts[account], &self.chooser(application, key).search.shape);
            let is_barred = books.is_barred_to(shape) && ground != Ground::Guarantee;
            if is_barred || !books.admits(shape, self.tree.has_no_master(from)) {
                plan.goal.count = 0;
            }
            let size = plan.size.clone();
            let allowed =
                |it: &Self| it.tree.accounts[account].allows(&size, || it.staying_under(account, &goal));
            let (mut position, mut doomed) = (0, Vec::new());
            while allowed(self) < plan.goal.count
                && let Some(id) = suspects.nth(position, self)
            {
                (position, plan.effort) = (position + 1, plan.effort + 1);
                // A victim's application may have finished since the warning.
                let tenant = self.tenants.get(&id.application_id());
                if tenant.is_some_and(|it| self.tree.path(it.account).any(|above| above == account)) {
                    doomed.extend(self.try_doom(plan, id, allowed(self) + 1));
                }
            }
            plan.goal.count = plan.goal.count.min(allowed(self));
            let count = plan.goal.count;
            plan.victims.extend(self.keep_needed(doomed, |it| allowed(it) >= count));
        }
    }

    /// Spares those of the doomed, the last ones first, without whom `suffices` still holds.
    fn keep_needed(
        &mut self,
        doomed: Vec<Vec<ContainerId>>,
        suffices: impl Fn(&Self) -> bool,
    ) -> Vec<ContainerId> {
        let mut needed = Vec::new();
        for victims in doomed.into_iter().rev() {
            self.doom(&victims, false);
            if !suffices(self) {
                self.doom(&victims, true);
                needed.extend(victims);
            }
        }
        needed
    }

    /// Goes through the suspects, and preempts on a node as soon as those seen there make room for a container.
    fn clear_nodes(&mut self, plan: &mut Plan, suspects: &mut Suspects) {
        let (mut position, mut seen) = (0, Map::<NodeId, (Resources, Vec<ContainerId>)>::default());
        while plan.missing() > 0
            && let Some(id) = suspects.nth(position, self)
        {
            (position, plan.effort) = (position + 1, plan.effort + 1);
            let container = &self.containers[&id];
            let node = container.node;
            if container.is_leaving() || !self.chooser(plan.goal.application, plan.goal.key).welcomes(node) {
                continue;
            }
            let (sum, here) = seen.entry(node).or_default();
            *sum += &container.size;
            here.push(id);
            if !plus(self.prospect(plan, node), sum).covers(&plan.size) {
                continue;
            }
            let (nth, mut doomed) = (plan.slots.len() as u64 + 1, Vec::new());
            // One that may not be preempted now may not be later either.
            here.retain(|&id| self.try_doom(plan, id, nth).map(|victims| doomed.push(victims)).is_some());
            let is_cleared = self.openings(plan, node) > 0;
            let victims = self.keep_needed(doomed, |it| !is_cleared || it.openings(plan, node) > 0);
            here.retain(|id| !self.containers[id].is_leaving());
            *sum = here.iter().fold(Resources::default(), |sum, id| plus(sum, &self.containers[id].size));
            self.fill(plan, node);
            victims.iter().for_each(|id| self.fill(plan, self.containers[id].node));
            plan.victims.extend(victims);
        }
    }

    /// A plan without slots has failed. The victims of any other are marked, for a claim that must follow.
    pub(super) fn plan(&mut self, mut goal: Goal, known: &[NodeId], suspects: &mut Suspects) -> Plan {
        let chooser = self.chooser(goal.application, goal.key);
        let (demand, mut effort) = (&chooser.ask.demand, 1);
        let (size, is_gang, batch) = (demand.size.clone(), demand.is_gang, demand.batch());
        goal.count = goal.count.min(chooser.search.capacity(&self.nodes, demand.per_node()));
        loop {
            let (slots, victims, per_node) = Default::default();
            let mut plan = Plan { goal, slots, victims, effort, size: size.clone(), is_gang, per_node };
            if goal.count < batch {
                return plan;
            }
            self.clear_limits(&mut plan, suspects);
            let for_limits = plan.victims.clone();
            if plan.goal.count >= batch {
                let freed = for_limits.iter().map(|id| self.containers[id].node);
                self.fill_unopposed(&mut plan, &known.iter().copied().chain(freed).collect::<Vec<_>>());
                self.clear_nodes(&mut plan, suspects);
            }
            if plan.slots.len() as u64 >= batch && (plan.missing() == 0 || for_limits.is_empty()) {
                return plan;
            }
            // Some would have been preempted in vain. Aim for what there is room for.
            self.doom(&plan.victims, false);
            (goal.count, effort) = (plan.slots.len() as u64, plan.effort);
        }
    }
}
