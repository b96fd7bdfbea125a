//! Keeping new masters off the nodes, and from under the limits, that a starving request needs to itself.
//!
//! A claim cannot wait for a master, whose end may need the very room that the claim holds. A bar holds no
//! room: the masters that are there go on working, and once they have ended a claim takes over.

use ryarn_proto::ApplicationId;

use super::plans::Plan;
use super::tree::AccountId;
use super::{NodeId, Scheduler};

pub struct Bar {
    pub nodes: Vec<NodeId>,
    /// Those whose limit leaves the request too little beside the masters.
    pub accounts: Vec<AccountId>,
    /// The start of the wait that it is for.
    waiting_since: u64,
    made_at: u64,
}

impl Scheduler {
    /// Makes the bar of a plan that outlasts masters, if that has found room.
    pub(super) fn bar_masters(&mut self, plan: Plan) {
        if plan.slots.is_empty() {
            return;
        }
        let (id, nodes, accounts) =
            (plan.goal.application, plan.slots.clone(), self.limits_taken_by_masters(&plan));
        nodes.iter().for_each(|&node| self.nodes.bar(node));
        accounts.iter().for_each(|&account| self.tree.accounts[account].bars += 1);
        let waiting_since = self.tenants[&id].wait.since;
        self.bars.insert(id, Bar { nodes, accounts, waiting_since, made_at: self.now });
    }

    /// Lifts those that have done their work, or have waited too long for a master's end.
    pub(super) fn lift_spent_bars(&mut self) {
        let is_spent = |id: &ApplicationId, bar: &mut Bar| {
            let still_waiting = (self.tenants.get_mut(id)).filter(|it| {
                !it.asks.is_empty() && it.claims.is_empty() && it.wait.since == bar.waiting_since
            });
            let Some(tenant) = still_waiting else { return true };
            let has_lapsed = self.now >= bar.made_at + tenant.wait.patience_millis();
            if has_lapsed {
                tenant.wait.note_lapse(bar.made_at);
            }
            has_lapsed
        };
        for (_, bar) in Vec::from_iter(self.bars.extract_if(.., is_spent)) {
            self.lift(&bar);
        }
    }

    pub(super) fn lift_all_bars(&mut self) {
        std::mem::take(&mut self.bars).values().for_each(|bar| self.lift(bar));
    }

    fn lift(&mut self, bar: &Bar) {
        bar.nodes.iter().for_each(|&node| self.nodes.unbar(node));
        bar.accounts.iter().for_each(|&account| self.tree.accounts[account].bars -= 1);
    }
}
