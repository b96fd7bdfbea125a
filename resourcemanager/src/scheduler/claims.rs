//! Claims: room on chosen nodes, and under the claimant's limits, that nobody else is granted as it comes free.
//!
//! A claim is made whole or not at all, on room that no earlier claim counts on, and every node serves claims
//! in the order in which they were made. So two claims, and with them two gangs, never wait for each other.

use ryarn_proto::{ApplicationId, ContainerId, Resources};

use super::amounts::times;
use super::demand::{AskKey, OpenAsk};
use super::nodes::Hold;
use super::rounds::Pass;
use super::{Map, NodeId, Role, Scheduler};

pub type ClaimId = u64;

/// Why room is claimed, which decides how it is got.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ground {
    /// Smaller requests take all room as it comes free. The claim waits for containers to end by themselves.
    PassedOver,
    /// Its queue is below its guarantee. The claim preempts containers of queues that are above theirs.
    Guarantee,
    /// Masters that wait for room leave each other none. The claim preempts the younger ones.
    Jam,
}

pub struct Claim {
    pub application: ApplicationId,
    pub key: AskKey,
    pub size: Resources,
    pub ground: Ground,
    /// A node for each container.
    pub slots: Vec<NodeId>,
    /// These are stopped at `evicts_at`, if the claim still needs them.
    pub victims: Vec<ContainerId>,
    pub evicts_at: Option<u64>,
    pub made_at: u64,
    pub lapses_at: u64,
}

impl Scheduler {
    pub(super) fn make_claim(&mut self, claim: Claim) {
        self.last_claim += 1;
        let id = self.last_claim;
        let is_for_master = matches!(self.tenants[&claim.application].launch, Some(Role::Master { .. }));
        for &node in &claim.slots {
            self.nodes.hold(node, Hold { claim: id, size: claim.size.clone(), is_for_master });
        }
        let (tenant, amount) =
            (self.tenant_mut(claim.application), times(&claim.size, claim.slots.len() as u64));
        tenant.claims.push(id);
        let account = tenant.account;
        self.tree.charge(account, |account| {
            account.claimed += &amount;
            if claim.ground != Ground::PassedOver {
                account.owed += &amount;
            }
        });
        self.claims.insert(id, claim);
    }

    /// Gives up one of a claim's slots on a node, and with the last one the claim.
    pub(super) fn vacate_slot(&mut self, id: ClaimId, node: NodeId) {
        let Some(claim) = self.claims.get_mut(&id) else { return };
        let Some(position) = claim.slots.iter().rposition(|&slot| slot == node) else { return };
        claim.slots.remove(position);
        self.nodes.unhold(node, id);
        self.tree.charge(self.tenants[&claim.application].account, |account| {
            account.claimed -= &claim.size;
            if claim.ground != Ground::PassedOver {
                account.owed -= &claim.size;
            }
        });
        if claim.slots.is_empty()
            && let Some(claim) = self.claims.remove(&id)
        {
            self.tenant_mut(claim.application).claims.retain(|&other| other != id);
            self.doom(&claim.victims, false);
        }
    }

    pub(super) fn shrink_claim(&mut self, id: ClaimId) {
        if let Some(&node) = self.claims.get(&id).and_then(|claim| claim.slots.last()) {
            self.vacate_slot(id, node);
        }
    }

    pub(super) fn drop_claim(&mut self, id: ClaimId) {
        while self.claims.contains_key(&id) {
            self.shrink_claim(id);
        }
    }

    pub(super) fn drop_claims_of(&mut self, id: ApplicationId, is_obsolete: impl Fn(&Claim) -> bool) {
        for claim in self.tenants.get(&id).map(|tenant| tenant.claims.clone()).unwrap_or_default() {
            if is_obsolete(&self.claims[&claim]) {
                self.drop_claim(claim);
            }
        }
    }

    /// Whether each of a claim's slots is on a node that the ask would still use.
    fn is_well_placed(&self, claim: &Claim) -> bool {
        let (chooser, mut counts) = (self.chooser(claim.application, claim.key), Map::<_, u64>::default());
        claim.slots.iter().for_each(|&node| *counts.entry(node).or_default() += 1);
        counts.into_iter().all(|(node, count)| chooser.allowance(node) >= count)
    }

    pub(super) fn drop_misplaced_claims(&mut self) {
        let misplaced = self.claims.iter().filter(|(_, claim)| !self.is_well_placed(claim));
        for id in misplaced.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.drop_claim(id);
        }
    }

    /// How many of an ask's containers have a slot in a claim of these grounds.
    pub(super) fn claimed(&self, id: ApplicationId, key: AskKey, counts: impl Fn(Ground) -> bool) -> u64 {
        let claims = self.tenants[&id].claims.iter().map(|claim| &self.claims[claim]);
        claims.filter(|it| it.key == key && counts(it.ground)).map(|it| it.slots.len() as u64).sum()
    }

    /// Cuts the claims of an ask down to what its replacement wants.
    pub(super) fn fit_claims(&mut self, id: ApplicationId, key: AskKey, old: &OpenAsk) {
        let tenant = &self.tenants[&id];
        if tenant.claims.is_empty() {
            return;
        }
        let terms = |ask: &OpenAsk| (ask.shape, ask.demand.is_gang, ask.demand.batch());
        let alike = tenant.asks.get(&key).filter(|new| terms(new) == terms(old));
        let wanted = alike.map_or(0, |ask| ask.demand.count.into());
        let mut excess = self.claimed(id, key, |_| true).saturating_sub(wanted);
        for claim in tenant.claims.clone().into_iter().rev() {
            while excess > 0 && self.claims.get(&claim).is_some_and(|claim| claim.key == key) {
                self.shrink_claim(claim);
                excess -= 1;
            }
            if self.claims.get(&claim).is_some_and(|claim| claim.key == key && !self.is_well_placed(claim)) {
                self.drop_claim(claim);
            }
        }
    }

    /// The slots of a claim that have their room.
    pub(super) fn ripe_slots(&self, id: ClaimId) -> Vec<NodeId> {
        let claim = &self.claims[&id];
        let (chooser, mut nodes) = (self.chooser(claim.application, claim.key), claim.slots.clone());
        nodes.sort_unstable();
        nodes.dedup();
        let ripe = |node| (self.nodes[node].ripe_holds(id) as u64).min(chooser.allowance(node)) as usize;
        nodes.into_iter().flat_map(|node| std::iter::repeat_n(node, ripe(node))).collect()
    }

    /// Grants what has become ripe, the oldest claim first.
    pub(super) fn serve_claims(&mut self, pass: &mut Pass) {
        if self.claims.is_empty() {
            return self.ripe_claims.clear();
        }
        // A claim is due on each node that has gained room, or with `None` on all of its nodes.
        let holds = self.nodes.rooms.fresh().iter().flat_map(|&node| {
            let books = &self.nodes[node];
            books.holds.iter().map(move |hold| (hold.claim, Some(node)))
        });
        let mut due: Vec<_> = holds.chain(self.ripe_claims.iter().map(|&claim| (claim, None))).collect();
        self.ripe_claims.clear();
        due.sort_unstable();
        due.dedup();
        for due in due.chunk_by(|one, other| one.0 == other.0) {
            let id = due[0].0;
            let Some(claim) = self.claims.get(&id) else { continue };
            let is_waiting = match due.iter().map(|&(_, node)| node).collect::<Option<Vec<_>>>() {
                _ if self.chooser(claim.application, claim.key).ask.demand.is_gang => {
                    self.serve_gang_claim(id, pass)
                }
                Some(nodes) => self.serve_slots(id, nodes, pass),
                None => self.serve_slots(id, self.ripe_slots(id), pass),
            };
            if is_waiting {
                self.ripe_claims.push(id);
            }
        }
    }

    fn is_at_limit(&self, claim: &Claim) -> bool {
        let chooser = self.chooser(claim.application, claim.key);
        let account = self.tenants[&claim.application].account;
        self.tree.limiting(account, &chooser.search.shape, chooser.ask.demand.batch(), true).is_some()
    }

    /// Returns whether a limit is in the way.
    fn serve_gang_claim(&mut self, id: ClaimId, pass: &mut Pass) -> bool {
        let claim = &self.claims[&id];
        let is_at_limit = self.is_at_limit(claim);
        if !is_at_limit {
            self.serve_gang(claim.application, claim.key, Some(id), pass);
        }
        is_at_limit
    }

    /// Grants the ripe slots on these nodes. Returns whether a limit is in the way.
    fn serve_slots(&mut self, id: ClaimId, nodes: Vec<NodeId>, pass: &mut Pass) -> bool {
        for node in nodes {
            while let Some(claim) = self.claims.get(&id).filter(|_| self.nodes[node].ripe_holds(id) > 0) {
                let (application, key, books) = (claim.application, claim.key, &self.nodes[node]);
                let chooser = self.chooser(application, key);
                if self.is_at_limit(claim) {
                    return true;
                }
                if let Role::Master { largest } = &chooser.search.shape.role
                    && !books.masters.admit(&books.offer.capacity, &claim.size, largest, true)
                {
                    break; // Another master has yet to go.
                }
                let is_wanted = chooser.allowance(node) > 0;
                self.vacate_slot(id, node);
                if is_wanted {
                    self.grant(application, key, node, 0, pass);
                }
            }
        }
        false
    }
}
