//! Looks for those whom the rounds fail, makes claims for them, and sees the claims through.

use std::collections::BTreeMap;

use ryarn_proto::{ApplicationId, ContainerId, Preemption};

use super::amounts::{copies, dominant_share, minus, plus, share_like};
use super::claims::{Claim, ClaimId, Ground};
use super::demand::AskKey;
use super::plans::{Goal, Plan};
use super::tree::{Line, QueueId, ROOT};
use super::victims::Suspects;
use super::{Role, Scheduler, Set};

const REVIEW_MILLIS: u64 = 200;
/// How long an application is passed over before room is kept for it.
const STARVATION_MILLIS: u64 = 1000;
/// A review begins no plan after this effort, and the next one starts elsewhere.
const MAX_EFFORT: u64 = 20_000;
/// A plan that falls short is tried again after a millisecond for each so much of its effort.
const EFFORT_PER_PAUSE_MILLI: u64 = 10;
/// How many asks of one application, and how many containers of one ask, a review claims room for.
const MAX_ASKS: usize = 256;
const MAX_SLOTS: u64 = 10_000;

/// What a review has decided.
#[derive(Default)]
pub struct Verdict {
    /// To be stopped now, each with the reason.
    pub evictions: Vec<(ContainerId, String)>,
    /// All the warnings that stand.
    pub warnings: BTreeMap<ApplicationId, Preemption>,
    pub next_in_millis: u64,
    effort: u64,
}

impl Scheduler {
    /// To be called after a pass, and followed by another.
    pub fn review(&mut self) -> Verdict {
        let mut verdict = Verdict { next_in_millis: REVIEW_MILLIS, ..Verdict::default() };
        self.reviews += 1;
        for id in self.claims.keys().copied().collect::<Vec<_>>() {
            self.reconsider(id, &mut verdict);
        }
        if let Some(warning_millis) = self.queues.warning_millis {
            self.claim_guarantees(warning_millis, &mut verdict);
        }
        self.lift_spent_bars();
        self.claim_for_the_starving(&mut verdict);
        self.pronounce(&mut verdict);
        verdict
    }

    fn goal(&self, application: ApplicationId, key: AskKey, ground: Ground, count: u64) -> Goal {
        let written_off_before = self.tenants[&application].wait.written_off_before;
        Goal { application, key, ground, count, written_off_before, outlasts_masters: false }
    }

    /// Makes the claim of a plan, if that has found room.
    fn adopt(&mut self, plan: Plan, evicts_at: u64, verdict: &mut Verdict) -> bool {
        let Plan { goal, slots, victims, effort, .. } = plan;
        verdict.effort += effort;
        let (now, tenant) = (self.now, self.tenant_mut(goal.application));
        if (slots.len() as u64) < goal.count || slots.is_empty() {
            tenant.plan_after = now + effort / EFFORT_PER_PAUSE_MILLI;
        }
        if slots.is_empty() {
            return false;
        }
        let (size, patience) = (tenant.asks[&goal.key].demand.size.clone(), tenant.wait.patience_millis());
        let holds = slots.iter().flat_map(|&node| &self.nodes[node].holds).map(|hold| hold.claim);
        for claim in holds.filter(|claim| self.gives_way(&self.claims[claim], &goal)).collect::<Vec<_>>() {
            self.drop_claim(claim);
        }
        self.drop_claims_of(goal.application, |it| it.key == goal.key && it.ground == Ground::PassedOver);
        self.make_claim(Claim {
            application: goal.application,
            key: goal.key,
            size,
            ground: goal.ground,
            slots,
            evicts_at: (!victims.is_empty()).then_some(evicts_at),
            victims,
            made_at: now,
            lapses_at: evicts_at.max(now) + patience,
        });
        true
    }

    /// Lets a claim lapse, or plans it again among the victims that were warned, to spare those not needed.
    fn reconsider(&mut self, id: ClaimId, verdict: &mut Verdict) {
        let Some(claim) = self.claims.get(&id) else { return };
        let Claim { application, key, ground, made_at, .. } = *claim;
        if claim.lapses_at <= self.now {
            self.tenant_mut(application).wait.note_lapse(made_at);
            return self.drop_claim(id);
        }
        if ground == Ground::Guarantee && claim.evicts_at.is_none() && !self.will_have_room(claim) {
            return self.drop_claim(id);
        }
        // A large claim is dear to plan, so before its time is up that is done less often.
        let is_due = |&at: &u64| at <= self.now || self.reviews.is_multiple_of(1 + claim.slots.len() / 100);
        let Some(evicts_at) = claim.evicts_at.filter(is_due) else { return };
        let (slots, mut suspects) = (claim.slots.clone(), Suspects::among(self, &claim.victims));
        self.drop_claim(id);
        let count = match ground {
            Ground::Guarantee => self.entitlement(application, key).min(slots.len() as u64),
            _ => slots.len() as u64,
        };
        let plan = self.plan(self.goal(application, key, ground, count), &slots, &mut suspects);
        self.adopt(plan, evicts_at, verdict);
    }

    /// False if the claim counted on the victims of another, which has spared them since, or if another's
    /// master has come that leaves its own no place.
    fn will_have_room(&self, claim: &Claim) -> bool {
        claim.slots.iter().all(|&id| {
            let (node, launch) = (&self.nodes[id], &self.tenants[&claim.application].launch);
            let holds =
                node.holds.iter().filter(|hold| self.claims[&hold.claim].ground != Ground::PassedOver);
            let staying = minus(node.allocated.clone(), &node.leaving);
            node.offer.capacity.covers(&holds.fold(staying, |sum, hold| plus(sum, &hold.size)))
                && match launch {
                    Some(Role::Master { largest }) => {
                        self.staying_masters(id).admit(&node.offer.capacity, &claim.size, largest, true)
                    }
                    _ => true,
                }
        })
    }

    /// The queue and those above it that have a sibling to take room from.
    fn rivalled(&self, queue: QueueId) -> impl Iterator<Item = QueueId> {
        self.tree.path(queue).filter(|&id| self.tree.queues[self.tree.accounts[id].parent].children.len() > 1)
    }

    /// How many more containers of an ask a guarantee covers.
    fn entitlement(&self, id: ApplicationId, key: AskKey) -> u64 {
        let tenant = &self.tenants[&id];
        let demand = &tenant.asks[&key].demand;
        let unclaimed =
            u64::from(demand.count) - self.claimed(id, key, |ground| ground != Ground::PassedOver);
        let most = unclaimed.min(MAX_SLOTS);
        self.rivalled(tenant.queue).map(|queue| self.owed_to(queue, &demand.size, most)).max().unwrap_or(0)
    }

    /// The queues in which applications wait, from a start that moves on.
    fn waiting_leaves(&self) -> Vec<QueueId> {
        let all = self.tree.queues.iter().enumerate();
        let mut leaves: Vec<_> = all.filter(|(_, queue)| !queue.lines.is_empty()).map(|(id, _)| id).collect();
        // A large prime, so that successive reviews start far apart.
        let start = self.reviews.wrapping_mul(7919) % leaves.len().max(1);
        leaves.rotate_left(start);
        leaves
    }

    fn claim_guarantees(&mut self, warning_millis: u64, verdict: &mut Verdict) {
        let mut suspects = None;
        for leaf in self.waiting_leaves() {
            let total = &self.tree.total;
            let is_short = self.rivalled(leaf).any(|queue| {
                let used = &self.tree.accounts[queue].used;
                // It may lack one resource while it has plenty of another.
                let like = |line: &Line| share_like(&self.shapes[line.shape].shape.size, used, total);
                let least =
                    self.tree.queues[leaf].lines.keys().map(like).fold(dominant_share(used, total), f64::min);
                least < self.tree.guarantee(queue)
            });
            // In a busy cluster most shortfalls are made up at once, by containers that end. So one counts only
            // when two reviews in a row have seen it.
            if !(std::mem::replace(&mut self.tree.queues[leaf].was_short, is_short) && is_short) {
                continue;
            }
            let mut waiting: Vec<_> = (self.tree.queues[leaf].lines.iter())
                .flat_map(|(&line, ranks)| ranks.all.iter().take(MAX_ASKS).map(move |&rank| (rank, line)))
                .collect();
            waiting.sort_unstable();
            let mut failed = Set::default();
            for (rank, line) in waiting {
                if verdict.effort > MAX_EFFORT || failed.contains(&line) {
                    continue;
                }
                let suspects =
                    suspects.get_or_insert_with(|| Suspects::of_applications(self, self.borrowers()));
                if !self.claim_guarantee(rank.id, self.now + warning_millis, suspects, verdict) {
                    failed.insert(line);
                }
            }
        }
    }

    /// Returns false if the application is left wanting, so that those behind it would be too.
    fn claim_guarantee(
        &mut self,
        id: ApplicationId,
        evicts_at: u64,
        suspects: &mut Suspects,
        verdict: &mut Verdict,
    ) -> bool {
        let tenant = &self.tenants[&id];
        if tenant.launch.is_some() && tenant.yielded_to.is_some_and(|other| self.tenants.contains_key(&other))
        {
            return true;
        }
        let keys: Vec<_> = tenant.asks.keys().copied().take(MAX_ASKS).collect();
        keys.into_iter().all(|key| {
            let is_claimed = |it: &Self| {
                it.claimed(id, key, |ground| ground != Ground::PassedOver)
                    == u64::from(it.tenants[&id].asks[&key].demand.count)
            };
            if !is_claimed(self) && self.tenants[&id].plan_after <= self.now {
                let goal = self.goal(id, key, Ground::Guarantee, self.entitlement(id, key));
                let plan = self.plan(goal, &[], suspects);
                self.adopt(plan, evicts_at, verdict);
            }
            is_claimed(self)
        })
    }

    fn claim_for_the_starving(&mut self, verdict: &mut Verdict) {
        let mut jammed = Vec::new();
        let budget = verdict.effort + MAX_EFFORT;
        for leaf in self.waiting_leaves() {
            let mut fronts: Vec<_> = self.tree.queues[leaf].lines.values().map(|it| it.first).collect();
            fronts.sort_unstable();
            for id in fronts.into_iter().map(|rank| rank.id) {
                let tenant = &self.tenants[&id];
                let is_starving =
                    tenant.claims.is_empty() && tenant.wait.since + STARVATION_MILLIS <= self.now;
                if is_starving && tenant.plan_after <= self.now && verdict.effort <= budget {
                    self.reserve(id, verdict);
                }
                let tenant = &self.tenants[&id];
                if tenant.wait.is_jammed {
                    jammed.extend(
                        self.tree.queues[leaf].lines[&tenant.place.expect("it waits").0].all.iter().copied(),
                    );
                }
            }
        }
        jammed.retain(|rank| self.tenants[&rank.id].held.memory_mib == 0);
        jammed.sort_unstable_by_key(|rank| (rank.priority, rank.id));
        if self.claims.values().all(|claim| claim.ground != Ground::Jam) {
            self.break_jam(&jammed.iter().map(|rank| rank.id).collect::<Vec<_>>(), verdict);
        }
    }

    /// Keeps room for an application that is passed over, and finds out whether one that runs nothing is jammed.
    fn reserve(&mut self, id: ApplicationId, verdict: &mut Verdict) {
        let tenant = &self.tenants[&id];
        let Some((&key, ask)) = tenant.asks.first_key_value() else { return };
        let (demand, is_idle) = (&ask.demand, tenant.held.memory_mib == 0 && tenant.launch.is_none());
        let batch = demand.batch();
        if tenant.wait.is_passed_over {
            // More as it holds more, so that it reaches its share in few steps and overshoots it little.
            let is_at_limit =
                self.tree.limiting(tenant.account, &self.shapes[ask.shape].shape, 1, false).is_some();
            let step = if is_at_limit { 1 } else { 1 + copies(&demand.size, &tenant.held) / 4 };
            let goal = self.goal(id, key, Ground::PassedOver, step.clamp(batch, demand.count.into()));
            let plan = self.plan(goal, &[], &mut Suspects::default());
            if self.adopt(plan, self.now, verdict) {
                return;
            }
            // The end of tasks would not do. Perhaps the end of masters would.
            if self.tenants[&id].launch.is_none() && !self.bars.contains_key(&id) {
                let goal = Goal { count: batch, outlasts_masters: true, ..goal };
                let plan = self.plan(goal, &[], &mut Suspects::default());
                verdict.effort += plan.effort;
                self.bar_masters(plan);
            }
        }
        if is_idle {
            // A probe, which is never adopted: would it fit if every task ended?
            let goal = Goal { written_off_before: 0, ..self.goal(id, key, Ground::Jam, batch) };
            let probe = self.plan(goal, &[], &mut Suspects::default());
            verdict.effort += probe.effort;
            let (now, tenant) = (self.now, self.tenant_mut(id));
            tenant.wait.is_jammed = probe.slots.is_empty();
            tenant.plan_after = tenant.plan_after.max(now + probe.effort / EFFORT_PER_PAUSE_MILLI);
        }
    }

    /// Makes room for the first of the jammed that the masters of those after it could make room for.
    fn break_jam(&mut self, jammed: &[ApplicationId], verdict: &mut Verdict) {
        let master_of = |&id| self.containers.of(id).find(|(_, it)| matches!(it.role, Role::Master { .. }));
        let masters: Vec<_> = jammed.iter().map(|id| master_of(id).map(|(master, _)| master)).collect();
        let budget = verdict.effort + MAX_EFFORT;
        for (position, &id) in jammed.iter().enumerate() {
            let later: Vec<_> = masters[position + 1..].iter().flatten().copied().collect();
            let tenant = &self.tenants[&id];
            let Some((&key, ask)) = tenant.asks.first_key_value().filter(|_| tenant.claims.is_empty()) else {
                continue;
            };
            if later.is_empty() || verdict.effort > budget {
                return;
            }
            verdict.effort += later.len() as u64;
            let goal = self.goal(id, key, Ground::Jam, ask.demand.batch());
            let plan = self.plan(goal, &[], &mut Suspects::among(self, &later));
            // They run nothing, so there is nothing for them to choose from or to save.
            if self.adopt(plan, self.now, verdict) {
                return;
            }
        }
    }

    /// Turns the claims' victims into evictions where the time is up, and into warnings elsewhere.
    fn pronounce(&mut self, verdict: &mut Verdict) {
        for claim in self.claims.values_mut() {
            let Some(evicts_at) = claim.evicts_at else { continue };
            let millis_left = evicts_at.saturating_sub(self.now);
            let victims = claim.victims.iter().filter_map(|&id| Some((id, self.containers.get(&id)?)));
            if millis_left == 0 {
                let why = match claim.ground {
                    Ground::Jam => {
                        for victim in &claim.victims {
                            let tenant = self.tenants.entry(victim.application_id());
                            tenant.and_modify(|tenant| tenant.yielded_to = Some(claim.application));
                        }
                        format!("preempted, because waiting masters left no room for {}", claim.application)
                    }
                    _ => {
                        let queue = &self.tenants[&claim.application].terms.queue;
                        format!("preempted for the queue {queue:?}, which was below its guarantee")
                    }
                };
                verdict.evictions.extend(victims.map(|(id, _)| (id, why.clone())));
                claim.evicts_at = None;
                continue;
            }
            verdict.next_in_millis = verdict.next_in_millis.min(millis_left);
            for (id, container) in victims.filter(|(_, container)| !container.is_stopping()) {
                let first = || Preemption { millis_left: u32::MAX, ..Preemption::default() };
                let warning = verdict.warnings.entry(id.application_id()).or_insert_with(first);
                warning.victims.push(id);
                *warning.owed.get_or_insert_default() += &container.size;
                warning.millis_left = warning.millis_left.min(millis_left as u32);
            }
        }
        verdict.warnings.values_mut().for_each(|warning| warning.victims.sort_unstable());
        if self.tree.queues[ROOT].waiting == 0 {
            self.tree.queues.iter_mut().for_each(|queue| queue.was_short = false);
        }
    }
}
