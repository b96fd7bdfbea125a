//! Which containers may be preempted, and in what order: the youngest first, and masters last.

use std::collections::BinaryHeap;

use ryarn_proto::{ApplicationId, ContainerId, Resources};

use super::amounts::{dominant_share, minus, plus, share_like, times};
use super::tree::QueueId;
use super::{Container, Role, Scheduler};

/// The container with the greatest is preempted first.
fn exposure(id: ContainerId, container: &Container) -> (bool, u64, ContainerId) {
    (container.role == Role::Task, container.booked_at, id)
}

/// Containers in the order in which they are preempted. An application's are sorted in only when its
/// youngest may be next, so a search that ends soon never sees most of them.
#[derive(Default)]
pub struct Suspects {
    in_order: Vec<ContainerId>,
    unsorted: BinaryHeap<(bool, u64, ContainerId)>,
    unopened: BinaryHeap<(u64, ApplicationId)>,
}

impl Suspects {
    pub fn of_applications(scheduler: &Scheduler, ids: impl Iterator<Item = ApplicationId>) -> Self {
        let unopened = ids.map(|id| (scheduler.tenants[&id].last_booked_at, id)).collect();
        Self { unopened, ..Self::default() }
    }

    pub fn among(scheduler: &Scheduler, ids: &[ContainerId]) -> Self {
        let unsorted = ids.iter().filter_map(|&id| Some(exposure(id, scheduler.containers.get(&id)?)));
        Self { unsorted: unsorted.collect(), ..Self::default() }
    }

    pub fn nth(&mut self, position: usize, scheduler: &Scheduler) -> Option<ContainerId> {
        while self.in_order.len() <= position {
            while let Some(&(youngest, id)) = self.unopened.peek()
                && self.unsorted.peek().is_none_or(|&(is_task, at, _)| (is_task, at) <= (true, youngest))
            {
                self.unopened.pop();
                let all =
                    scheduler.containers.of(id).filter(|(_, container)| container.role != Role::Cleanup);
                self.unsorted.extend(all.map(|(id, container)| exposure(id, container)));
            }
            self.in_order.push(self.unsorted.pop()?.2);
        }
        Some(self.in_order[position])
    }
}

impl Scheduler {
    pub(super) fn doom(&mut self, victims: &[ContainerId], is_doomed: bool) {
        victims.iter().for_each(|&id| self.change_fate(id, |container| container.is_doomed = is_doomed));
    }

    /// A container and all that go with it: the rest of its gang, or all that its master runs.
    pub fn companions(&self, id: ContainerId) -> Vec<ContainerId> {
        let Container { role, origin, .. } = &self.containers[&id];
        if *role == Role::Task && origin.gang == 0 {
            return vec![id];
        }
        let goes = |other: ContainerId, container: &Container| {
            let is_member = other.attempt == id.attempt && container.origin.gang == origin.gang;
            !container.is_leaving() && (*role != Role::Task || is_member)
        };
        let mut all: Vec<_> =
            self.containers.of(id.application_id()).filter(|it| goes(it.0, it.1)).map(|it| it.0).collect();
        all.sort_unstable();
        all
    }

    /// What a queue will hold once the preemptions under way are done.
    fn outlook(&self, queue: QueueId) -> Resources {
        let account = &self.tree.accounts[queue];
        minus(plus(account.used.clone(), &account.owed), &account.leaving)
    }

    /// The applications of the queues that hold more than their guarantee.
    pub(super) fn borrowers(&self) -> impl Iterator<Item = ApplicationId> {
        let borrows = |&(id, _): &(QueueId, _)| {
            dominant_share(&self.tree.accounts[id].used, &self.tree.total) > self.tree.guarantee(id)
        };
        self.tree
            .queues
            .iter()
            .enumerate()
            .filter(borrows)
            .flat_map(|(_, queue)| queue.tenants.iter().copied())
    }

    /// How many more containers of `size` a queue is owed: it is below its guarantee before each.
    pub(super) fn owed_to(&self, queue: QueueId, size: &Resources, most: u64) -> u64 {
        let (outlook, guarantee) = (self.outlook(queue), self.tree.guarantee(queue));
        let (mut owed, mut most) = (0, most);
        while owed < most {
            let middle = owed.midpoint(most);
            if share_like(size, &plus(times(size, middle), &outlook), &self.tree.total) < guarantee {
                owed = middle + 1;
            } else {
                most = middle;
            }
        }
        owed
    }

    /// Whether `victims`, which go together, may be preempted so that `taker` has `count` more containers of
    /// `size`. Either the taker stays within its guarantee and the victims' queue was above its own, or the
    /// taker was below and that queue does not fall below. So the room is never taken back in turn.
    pub(super) fn may_preempt(
        &self,
        taker: QueueId,
        size: &Resources,
        count: u64,
        victims: &[ContainerId],
    ) -> bool {
        let Some(tenant) = victims.first().and_then(|id| self.tenants.get(&id.application_id())) else {
            return false;
        };
        let Some((own, theirs)) = self.tree.fork(taker, tenant.queue) else { return false };
        let (tree, outlook) = (&self.tree, self.outlook(own));
        let share_with = |count| share_like(size, &plus(times(size, count), &outlook), &tree.total);
        if share_with(count - 1) >= tree.guarantee(own) {
            return false;
        }
        let stays_within = share_with(count) <= tree.guarantee(own);
        let lost = victims.iter().fold(Resources::default(), |sum, id| plus(sum, &self.containers[id].size));
        let above = tree.accounts[theirs].parent;
        tree.path(tenant.queue).take_while(|&queue| queue != above).all(|queue| {
            let held = minus(tree.accounts[queue].used.clone(), &tree.accounts[queue].leaving);
            match stays_within {
                true => share_like(&lost, &held, &tree.total) > tree.guarantee(queue),
                false => share_like(&lost, &minus(held, &lost), &tree.total) >= tree.guarantee(queue),
            }
        })
    }
}
