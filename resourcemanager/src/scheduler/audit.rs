//! Checks the books against the containers and claims that they sum up, for tests and the simulator.

use ryarn_proto::Resources;

use super::amounts::{plus, times};
use super::claims::Ground;
use super::masters::Masters;
use super::{Container, Role, Scheduler, Set};

fn total<'a>(containers: impl Iterator<Item = &'a Container>) -> Resources {
    containers.fold(Resources::default(), |sum, container| plus(sum, &container.size))
}

/// What the containers hold, the part of that which is leaving, and the masters among them.
fn sums(containers: &[&Container]) -> (Resources, Resources, Masters) {
    let mut masters = Masters::default();
    for container in containers {
        if let Role::Master { largest } = &container.role {
            masters.add(&container.size, largest);
        }
    }
    let all = || containers.iter().copied();
    (total(all()), total(all().filter(|container| container.is_leaving())), masters)
}

impl Scheduler {
    /// Recomputes every total, and panics if one is wrong.
    pub fn audit(&self) {
        self.audit_nodes();
        self.audit_queues();
        for (id, container) in self.containers.iter() {
            let claims = self.claims.values().filter(|claim| claim.victims.contains(id));
            assert_eq!(claims.count(), usize::from(container.is_doomed), "the claims on {id}");
        }
    }

    fn audit_nodes(&self) {
        let mut listed = 0;
        for node in self.nodes.ids() {
            let books = &self.nodes[node];
            let here: Vec<_> = books.containers.iter().map(|id| &self.containers[id]).collect();
            listed += here.len();
            assert!(here.iter().all(|container| container.node == node));
            assert_eq!((books.allocated.clone(), books.leaving.clone(), books.masters.clone()), sums(&here));
            assert!(
                books.offer.capacity.covers(&books.allocated),
                "node {} is over-committed",
                books.offer.name
            );
            let barred = self.bars.values().flat_map(|bar| &bar.nodes).filter(|&&barred| barred == node);
            assert_eq!(books.bars as usize, barred.count());
            let (room, free) = (&self.nodes.rooms[node], books.free());
            assert_eq!((room.cpu_millis, room.memory_mib), (free.cpu_millis, free.memory_mib));
            let slots = |(&id, claim): (_, &super::Claim)| {
                std::iter::repeat_n(id, claim.slots.iter().filter(|&&slot| slot == node).count())
            };
            assert!(books.holds.iter().map(|hold| hold.claim).eq(self.claims.iter().flat_map(slots)));
        }
        assert_eq!(listed, self.containers.iter().count());
    }

    fn audit_queues(&self) {
        let tree = &self.tree;
        for (&id, tenant) in &self.tenants {
            let all = || self.containers.of(id).map(|(_, container)| container);
            assert_eq!((tenant.containers as usize, &tenant.allocated), (all().count(), &total(all())));
            assert_eq!(tenant.held, total(all().filter(|container| container.role == Role::Task)));
            assert_eq!(tenant.places, tenant.asks.values().map(|ask| ask.demand.places()).sum::<usize>());
            assert_eq!(tenant.shapes(), Set::from_iter(tenant.asks.values().map(|ask| ask.shape)).len());
            assert_eq!(tenant.place.is_some(), !tenant.asks.is_empty() && !tenant.is_full());
            if let Some((line, rank)) = tenant.place {
                assert!(
                    rank == tenant.rank(tree, &tenant.held)
                        && tree.queues[tenant.queue].lines[&line].all.contains(&rank)
                );
            }
            for claim in tenant.claims.iter().map(|claim| &self.claims[claim]) {
                assert!(self.claimed(id, claim.key, |_| true) <= tenant.asks[&claim.key].demand.count.into());
            }
        }
        for (id, account) in tree.accounts.iter().enumerate().skip(1) {
            let is_under = |tenant: &super::Tenant| tree.path(tenant.account).any(|above| above == id);
            let tenants = || self.tenants.iter().filter(|(_, tenant)| is_under(tenant));
            let all: Vec<_> =
                tenants().flat_map(|(&id, _)| self.containers.of(id)).map(|(_, it)| it).collect();
            assert_eq!((account.used.clone(), account.leaving.clone(), account.masters.clone()), sums(&all));
            assert_eq!(
                account.bars as usize,
                self.bars.values().filter(|bar| bar.accounts.contains(&id)).count()
            );
            let claimed = |counts: fn(Ground) -> bool| {
                let claims =
                    tenants().flat_map(|(_, tenant)| &tenant.claims).map(|claim| &self.claims[claim]);
                let amounts =
                    claims.filter(|it| counts(it.ground)).map(|it| times(&it.size, it.slots.len() as u64));
                amounts.fold(Resources::default(), |sum, more| plus(sum, &more))
            };
            assert_eq!(
                (&account.claimed, &account.owed),
                (&claimed(|_| true), &claimed(|it| it != Ground::PassedOver))
            );
            if let Some(queue) = tree.queues.get(id) {
                assert_eq!(
                    queue.waiting as usize,
                    tenants().filter(|(_, tenant)| tenant.place.is_some()).count()
                );
            }
        }
    }
}
