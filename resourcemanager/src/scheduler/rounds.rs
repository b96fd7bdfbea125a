//! Granting free room, always to the application that is first in line among those that can use it.
//!
//! Room only shrinks during a round. So a queue, a line or a shape that fails once is out of the round, and
//! a grant costs one descent of the tree.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::btree_map::Entry;

use ryarn_proto::{ApplicationId, ContainerId, Origin};

use super::demand::{AskKey, Chooser};
use super::tenants::Wait;
use super::tree::{AccountId, QueueId, ROOT};
use super::{Container, NodeId, Role, Scheduler, Stage};

/// Bounds what one application costs a round that finds it no room.
const MAX_ASKS_PASSED_OVER: usize = 64;

/// What the rounds of one pass have done so far.
#[derive(Default)]
pub struct Pass {
    pub placed: Vec<ContainerId>,
    missed: Vec<Miss>,
}

/// An application that was next in line and got nothing. If a later one gets something, it was passed over.
struct Miss {
    application: ApplicationId,
    /// The account that was at its limit, or [`ROOT`] for lack of room.
    account: AccountId,
    /// How many grants that account had made by then.
    grants: u64,
}

impl Scheduler {
    /// Books all that fits, with a gang's members in a row. `None` if nothing has changed since the last pass.
    pub fn pass(&mut self) -> Option<Vec<ContainerId>> {
        let mut pass = None;
        while std::mem::take(&mut self.has_changed) || self.nodes.rooms.has_gains() || self.nodes.is_reshaped
        {
            self.run_round(pass.get_or_insert_with(Pass::default));
        }
        pass.map(|pass| pass.placed)
    }

    fn run_round(&mut self, pass: &mut Pass) {
        self.round += 1;
        if std::mem::take(&mut self.nodes.is_reshaped) {
            self.adapt_to_nodes();
        }
        self.nodes.rooms.begin_round();
        self.serve_claims(pass);
        while self.shapes.any_has_room(&mut self.nodes) && self.serve_queue(ROOT, pass) {}
        self.shapes.end_round(&mut self.nodes);
        while let Some(Miss { application, account, grants }) = pass.missed.pop() {
            if self.grants_of(account, pass) > grants {
                self.tenant_mut(application).wait.is_passed_over = true;
            }
        }
    }

    fn note_miss(&self, application: ApplicationId, account: AccountId, pass: &mut Pass) {
        pass.missed.push(Miss { application, account, grants: self.grants_of(account, pass) });
    }

    fn grants_of(&self, account: AccountId, pass: &Pass) -> u64 {
        if account == ROOT { pass.placed.len() as u64 } else { self.tree.accounts[account].grants }
    }

    fn adapt_to_nodes(&mut self) {
        // Skipping a number makes every ask forget that it was stuck in the last round.
        self.round += 1;
        self.shapes.survey(&self.nodes);
        self.drop_misplaced_claims();
        if self.tree.total != *self.nodes.total() {
            self.tree.set_total(self.nodes.total());
            self.tenants.values_mut().for_each(|tenant| tenant.requeue(&mut self.tree));
        }
    }

    fn turn_of(&self, queue: QueueId) -> Option<Reverse<(u64, QueueId)>> {
        let precedence = || self.tree.precedence(queue, &self.tree.accounts[queue].used);
        (self.tree.queues[queue].waiting > 0).then(|| Reverse((precedence(), queue)))
    }

    /// Gives a turn in this round to each child in which somebody waits, and to the first of each line.
    fn deal_turns(&mut self, id: QueueId) {
        let mut turns = std::mem::take(&mut self.tree.queues[id].child_turns);
        turns.clear();
        turns.extend(self.tree.queues[id].children.iter().filter_map(|&child| self.turn_of(child)));
        let queue = &mut self.tree.queues[id];
        queue.child_turns = turns;
        queue.line_turns.clear();
        queue.line_turns.extend(queue.lines.iter().map(|(&line, ranks)| Reverse((ranks.first, line))));
    }

    /// Makes one grant in or below the queue, if any is possible.
    fn serve_queue(&mut self, id: QueueId, pass: &mut Pass) -> bool {
        if std::mem::replace(&mut self.tree.queues[id].turns_of, self.round) != self.round {
            self.deal_turns(id);
        }
        while let Some(Reverse((_, child))) = self.tree.queues[id].child_turns.pop() {
            if self.serve_queue(child, pass) {
                let turn = self.turn_of(child);
                self.tree.queues[id].child_turns.extend(turn);
                return true;
            }
        }
        while let Some(Reverse((rank, line))) = self.tree.queues[id].line_turns.pop() {
            let is_hopeless = line.only_for.is_none() && self.shapes.was_missed_in(line.shape, self.round);
            // An application that has changed lines may have left a turn behind.
            if is_hopeless || self.tenants[&rank.id].place != Some((line, rank)) || !self.serve(rank.id, pass)
            {
                continue;
            }
            // The line gets another turn, and so does the one that the application may have moved to.
            let (queue, place) = (&mut self.tree.queues[id], self.tenants[&rank.id].place);
            let next = queue.lines.get(&line).map(|ranks| ranks.first);
            queue.line_turns.extend(next.map(|next| Reverse((next, line))));
            queue
                .line_turns
                .extend(place.filter(|it| it.0 != line).map(|(line, rank)| Reverse((rank, line))));
            return true;
        }
        false
    }

    /// Grants the first of an application's asks that can be served.
    fn serve(&mut self, id: ApplicationId, pass: &mut Pass) -> bool {
        let mut next = self.tenants[&id].asks.first_key_value().map(|(&key, _)| key);
        for _ in 0..MAX_ASKS_PASSED_OVER {
            let Some(key) = next else { break };
            if self.serve_ask(id, key, pass) {
                return true;
            }
            // The nodes that it avoids need not stand idle.
            let mut rest = self.tenants[&id].asks.range(key..);
            let avoids_nodes = rest.next().is_some_and(|(_, ask)| !ask.demand.avoid.is_empty());
            next = rest.next().map(|(&key, _)| key).filter(|_| avoids_nodes);
        }
        false
    }

    fn serve_ask(&mut self, id: ApplicationId, key: AskKey, pass: &mut Pass) -> bool {
        let tenant = &self.tenants[&id];
        let ask = &tenant.asks[&key];
        let claim = tenant.claims.iter().copied().rfind(|claim| self.claims[claim].key == key);
        let (is_gang, is_choosy) = (ask.demand.is_gang, ask.demand.is_choosy());
        let search = self.shapes.get_mut(ask.shape);
        if let Some(limit) =
            self.tree.limiting(tenant.account, &search.shape, ask.demand.batch(), is_gang && claim.is_some())
        {
            if std::mem::replace(&mut self.tree.accounts[limit].missed_in, self.round) != self.round {
                self.note_miss(id, limit, pass);
            }
            return false;
        }
        if !search.has_room(&mut self.nodes) {
            if std::mem::replace(&mut search.missed_in, self.round) != self.round {
                self.note_miss(id, ROOT, pass);
            }
            return false;
        }
        let is_served = if is_gang {
            self.serve_gang(id, key, claim, pass)
        } else if let Some(node) = self.choose(id, key) {
            claim.into_iter().for_each(|claim| self.shrink_claim(claim));
            self.grant(id, key, node, 0, pass);
            true
        } else {
            let round = self.round;
            self.tenant_mut(id).asks.entry(key).and_modify(|ask| ask.stuck_in = round);
            false
        };
        if !is_served && is_choosy {
            self.note_miss(id, ROOT, pass);
        }
        is_served
    }

    pub(super) fn chooser(&self, id: ApplicationId, key: AskKey) -> Chooser<'_> {
        let ask = &self.tenants[&id].asks[&key];
        let (search, nodes, round) = (&self.shapes[ask.shape], &self.nodes, self.round);
        Chooser { application: id, ask, search, nodes, round, has_alternative: OnceCell::new() }
    }

    fn choose(&mut self, id: ApplicationId, key: AskKey) -> Option<NodeId> {
        let chooser = self.chooser(id, key);
        if chooser.shortlist().is_some() {
            return chooser.choose();
        }
        self.nodes.rooms.refresh();
        self.chooser(id, key).choose()
    }

    /// Grants all of a gang or none of it, from the room that its claim has and the room that is free.
    pub(super) fn serve_gang(
        &mut self,
        id: ApplicationId,
        key: AskKey,
        claim: Option<super::ClaimId>,
        pass: &mut Pass,
    ) -> bool {
        let ripe = claim.map(|claim| self.ripe_slots(claim)).unwrap_or_default();
        if self.chooser(id, key).search.shortlist(&self.nodes).is_none() {
            self.nodes.rooms.refresh();
        }
        let chooser = self.chooser(id, key);
        if !chooser.has_room_for_all(&ripe) {
            return false;
        }
        let (count, tenant) = (chooser.ask.demand.count as usize, &self.tenants[&id]);
        let gang = tenant.attempt.container(self.epoch, tenant.last_sequence + 1).number;
        for (&node, claim) in ripe.iter().zip(claim.into_iter().cycle()) {
            self.vacate_slot(claim, node);
            self.grant(id, key, node, gang, pass);
        }
        for _ in ripe.len()..count {
            let node = self.choose(id, key).expect("the gang's room was counted");
            self.grant(id, key, node, gang, pass);
        }
        claim.into_iter().for_each(|claim| self.drop_claim(claim));
        true
    }

    /// Books one container of an ask.
    pub(super) fn grant(&mut self, id: ApplicationId, key: AskKey, node: NodeId, gang: u64, pass: &mut Pass) {
        let Some(tenant) = self.tenants.get_mut(&id) else { return };
        let Entry::Occupied(mut ask) = tenant.asks.entry(key) else { return };
        let demand = &mut ask.get_mut().demand;
        demand.deduct(&self.nodes, node);
        let size = demand.size.clone();
        if demand.count == 0 {
            let ask = ask.remove();
            tenant.uncount(&ask);
            self.shapes.release(ask.shape);
        }
        tenant.wait = Wait { since: self.now, ..Wait::default() };
        let role = tenant.launch.take().unwrap_or(Role::Task);
        let container = tenant.next_id(self.epoch, &role);
        let stage = if role == Role::Task { Stage::Granted } else { Stage::Running };
        let origin = Origin { priority: key.priority, request_id: key.request_id, gang };
        self.book(container, Container { stage, ..Container::running(node, size, role, origin) });
        pass.placed.push(container);
    }
}
