//! Applications: what each holds and wants, and its place in line.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ryarn_proto::{ApplicationId, AttemptId, ContainerId, Resources};

use super::amounts::dominant_share;
use super::claims::ClaimId;
use super::demand::{AskKey, Demand, OpenAsk};
use super::shapes::{Shape, ShapeId};
use super::tree::{AccountId, Line, QueueId, Rank, Tree};
use super::{Map, Needs, Role, Scheduler};
use crate::queues::{Order, Queues};

/// How long a claim keeps room idle. It doubles with each lapse, so that it comes to outlast any task.
const PATIENCE_MILLIS: u64 = 30_000;
/// An application that has this many is out of line, which bounds one pass and the list that greets its master.
pub(super) const MAX_CONTAINERS: u32 = 100_000;

/// What stays the same while an application lives, a move aside.
#[derive(Clone, Default)]
pub struct Terms {
    pub user: String,
    pub queue: String,
    pub priority: i32,
    pub needs: Needs,
}

/// How an application's wait has gone.
#[derive(Default)]
pub struct Wait {
    /// When it began to wait, or was last granted a container.
    pub since: u64,
    /// Since then, room has gone to one that was behind it in line.
    pub is_passed_over: bool,
    /// Only the end of other masters could make room for it.
    pub is_jammed: bool,
    /// How many of its claims have lapsed, and when the last of them was made. A container that was there
    /// then has outlasted it, and is not counted on to end.
    pub lapses: u32,
    pub written_off_before: u64,
}

impl Wait {
    /// How long the next claim or bar may last.
    pub fn patience_millis(&self) -> u64 {
        PATIENCE_MILLIS << self.lapses.min(20)
    }

    pub fn note_lapse(&mut self, made_at: u64) {
        (self.lapses, self.written_off_before) = (self.lapses + 1, made_at + 1);
    }
}

/// An application on the books.
#[derive(Default)]
pub struct Tenant {
    pub terms: Terms,
    /// Its task containers. The master is left out: it is the price of entry, which cannot be given back.
    pub held: Resources,
    /// All its containers, the master too: how many, and what they add up to.
    pub containers: u32,
    pub allocated: Resources,
    /// A master or a clean-up launch that waits is the only ask.
    pub asks: BTreeMap<AskKey, OpenAsk>,
    /// How many names those hold.
    pub places: usize,
    /// How many of them have each shape.
    shapes: Map<ShapeId, u32>,
    pub(super) queue: QueueId,
    pub(super) account: AccountId,
    /// Where it waits, if it does.
    pub(super) place: Option<(Line, Rank)>,
    /// The role of what it asks for, unless that is tasks.
    pub(super) launch: Option<Role>,
    pub(super) attempt: AttemptId,
    pub(super) last_sequence: u64,
    pub(super) last_booked_at: u64,
    pub(super) claims: Vec<ClaimId>,
    pub(super) wait: Wait,
    /// No claim is planned for it before this time.
    pub(super) plan_after: u64,
    /// Its master was preempted to break a jam for this one. While that lives, no guarantee takes the room back
    /// for a new master, which would only jam again.
    pub(super) yielded_to: Option<ApplicationId>,
}

impl Tenant {
    /// The ask that is served next.
    pub fn first_ask(&self) -> Option<&Demand> {
        self.asks.values().next().map(|ask| &ask.demand)
    }

    /// That ask, if the application can do nothing without it.
    pub fn vital_ask(&self) -> Option<&Demand> {
        self.first_ask().filter(|_| self.launch.is_some() || self.held.memory_mib == 0)
    }

    /// How many distinct shapes its asks have.
    pub fn shapes(&self) -> usize {
        self.shapes.len()
    }

    /// Takes an ask that has been removed out of `places` and `shapes`.
    pub(super) fn uncount(&mut self, ask: &OpenAsk) {
        self.places -= ask.demand.places();
        match self.shapes.get_mut(&ask.shape) {
            Some(asks @ 2..) => *asks -= 1,
            _ => drop(self.shapes.remove(&ask.shape)),
        }
    }

    pub(super) fn next_id(&mut self, epoch: u64, role: &Role) -> ContainerId {
        if matches!(role, Role::Master { .. }) {
            return self.attempt.container(epoch, ContainerId::MASTER_SEQUENCE);
        }
        self.last_sequence += 1;
        self.attempt.container(epoch, self.last_sequence)
    }

    pub(super) fn is_full(&self) -> bool {
        self.containers >= MAX_CONTAINERS
    }

    /// Its rank, were it to hold these tasks.
    pub(super) fn rank(&self, tree: &Tree, held: &Resources) -> Rank {
        let spec = &tree.queues[self.queue].spec;
        Rank {
            is_ordinary: self.launch != Some(Role::Cleanup),
            priority: Reverse(self.terms.priority.min(spec.max_priority)),
            share: match self.launch {
                None if spec.order == Order::Fair => dominant_share(held, &tree.total).to_bits() + 1,
                _ => 0,
            },
            id: self.attempt.application_id(),
        }
    }

    /// To be called after any change to what it holds or wants.
    pub(super) fn requeue(&mut self, tree: &mut Tree) {
        let place = self.asks.first_key_value().filter(|_| !self.is_full()).map(|(_, ask)| {
            let rank = self.rank(tree, &self.held);
            let only_for = ask.demand.is_choosy().then_some(rank.id);
            (Line { shape: ask.shape, account: self.account, only_for }, rank)
        });
        if place != self.place {
            tree.requeue(self.queue, std::mem::replace(&mut self.place, place), place);
        }
    }
}

impl Scheduler {
    /// Enters an application, which asks for nothing yet. Its queue need not be in the file any more.
    pub fn add_application(&mut self, attempt: AttemptId, terms: Terms) {
        let (id, is_known) = (attempt.application_id(), self.tree.leaf(&terms.queue).is_some());
        self.tenants.insert(id, Tenant { terms, ..Tenant::default() });
        self.begin_attempt(attempt);
        if is_known { self.enter_queue(id) } else { self.rebuild() }
    }

    /// Makes later grants to the application belong to `attempt`.
    pub fn begin_attempt(&mut self, attempt: AttemptId) {
        let tenant = self.tenant_mut(attempt.application_id());
        (tenant.attempt, tenant.last_sequence) = (attempt, ContainerId::MASTER_SEQUENCE);
    }

    /// Forgets an application. Its containers stay on the books until they have ended.
    pub fn remove_application(&mut self, id: ApplicationId) {
        self.withdraw(id);
        self.leave_queue(id);
        self.tenants.remove(&id);
    }

    /// What an application that was added holds and wants.
    pub fn tenant(&self, id: ApplicationId) -> &Tenant {
        &self.tenants[&id]
    }

    pub(super) fn tenant_mut(&mut self, id: ApplicationId) -> &mut Tenant {
        self.tenants.get_mut(&id).expect("the application was added")
    }

    fn enter_queue(&mut self, id: ApplicationId) {
        let Some(tenant) = self.tenants.get_mut(&id) else { return };
        tenant.queue = self.tree.leaf(&tenant.terms.queue).expect("the tree has every queue in use");
        tenant.account = self.tree.account_for(tenant.queue, &tenant.terms.user);
        self.tree.queues[tenant.queue].tenants.insert(id);
        self.containers.of(id).for_each(|(_, container)| self.tree.book(tenant.account, container));
        tenant.place = None;
        tenant.requeue(&mut self.tree);
        self.has_changed = true;
    }

    fn leave_queue(&mut self, id: ApplicationId) {
        self.drop_claims_of(id, |_| true);
        let Some(tenant) = self.tenants.get_mut(&id) else { return };
        self.tree.requeue(tenant.queue, tenant.place.take(), None);
        self.tree.queues[tenant.queue].tenants.remove(&id);
        self.containers.of(id).for_each(|(_, container)| self.tree.unbook(tenant.account, container));
    }

    /// Takes an application, with all that it holds, to a queue that exists.
    pub fn move_application(&mut self, id: ApplicationId, queue: &str) {
        self.leave_queue(id);
        self.tenant_mut(id).terms.queue = queue.into();
        self.enter_queue(id);
    }

    /// Puts other queues in force. All claims and bars go, and the next review makes them anew.
    pub fn set_queues(&mut self, queues: Queues) {
        if queues != self.queues {
            self.queues = queues;
            self.rebuild();
        }
    }

    fn rebuild(&mut self) {
        while let Some((&claim, _)) = self.claims.first_key_value() {
            self.drop_claim(claim);
        }
        self.lift_all_bars();
        let mut ids: Vec<_> = self.tenants.keys().copied().collect();
        ids.sort();
        let in_use = ids.iter().map(|id| self.tenants[id].terms.queue.as_str());
        self.tree = Tree::new(&self.queues, in_use, &self.tree.total);
        ids.into_iter().for_each(|id| self.enter_queue(id));
    }

    /// Asks for room for a master or a clean-up launch.
    pub fn request_launch(&mut self, id: ApplicationId, role: Role, size: Resources) {
        self.withdraw(id);
        self.tenant_mut(id).launch = Some(role);
        self.ask(id, AskKey::default(), Demand { size, count: 1, ..Demand::default() });
    }

    /// Replaces one ask.
    pub fn ask(&mut self, id: ApplicationId, key: AskKey, demand: Demand) {
        let Some(tenant) = self.tenants.get_mut(&id) else { return };
        if tenant.asks.is_empty() {
            tenant.wait = Wait { since: self.now, ..Wait::default() };
        }
        let replaced = if demand.count == 0 {
            tenant.asks.remove(&key)
        } else {
            let mut needs = tenant.terms.needs.clone();
            needs.labels.extend(demand.labels.iter().cloned());
            let role = tenant.launch.clone().unwrap_or(Role::Task);
            let shape = self.shapes.acquire(Shape { size: demand.size.clone(), role, needs }, &self.nodes);
            tenant.places += demand.places();
            *tenant.shapes.entry(shape).or_default() += 1;
            tenant.asks.insert(key, OpenAsk { demand, shape, stuck_in: 0 })
        };
        tenant.requeue(&mut self.tree);
        self.has_changed = true;
        if let Some(old) = replaced {
            tenant.uncount(&old);
            self.fit_claims(id, key, &old);
            self.shapes.release(old.shape);
        }
    }

    /// Drops all that an application waits for.
    pub fn withdraw(&mut self, id: ApplicationId) {
        self.drop_claims_of(id, |_| true);
        let Some(tenant) = self.tenants.get_mut(&id) else { return };
        std::mem::take(&mut tenant.asks).into_values().for_each(|ask| self.shapes.release(ask.shape));
        (tenant.launch, tenant.places) = (None, 0);
        tenant.shapes.clear();
        tenant.requeue(&mut self.tree);
        self.has_changed = true;
    }
}
