//! Who holds more than a fair share while others wait, and by how many containers.
//!
//! Containers are moved, on paper, from the largest share to the smallest waiting one, for as long as the
//! giver stays above where the taker was and the room would be of use to the taker. So no container is
//! given back only to be granted to the same application again.

use std::collections::BTreeMap;

use ryarn_proto::{ApplicationId, Resources};

use super::demand::Demand;
use super::fair_queue::{Rank, dominant_share};
use super::launches::LaunchShape;
use super::{Container, Needs, Role, Scheduler, Status};

/// Bounds the work of one round. What it leaves unequal, the next round sees.
const MAX_MOVES: usize = 4096;
/// How many of the largest shares are examined for room that suits one waiter.
const MAX_GIVERS: usize = 16;

enum Wish<'a> {
    Task(&'a Demand),
    Launch(&'a LaunchShape),
}

struct Taker<'a> {
    held: Resources,
    needs: &'a Needs,
    wish: Wish<'a>,
    count: u32,
}

struct Giver<'a> {
    held: Resources,
    /// Its task containers, the youngest last.
    containers: Vec<&'a Container>,
}

impl Taker<'_> {
    fn size(&self) -> &Resources {
        match self.wish {
            Wish::Task(demand) => &demand.size,
            Wish::Launch(shape) => &shape.size,
        }
    }
}

impl Scheduler {
    /// How many containers each application should give back, beyond those that are already stopping.
    /// Applications that owe nothing are left out.
    pub fn surpluses(&self) -> BTreeMap<ApplicationId, u32> {
        let rank = |id, held: &Resources| (dominant_share(held, self.nodes.total()), id);
        let mut takers = self.takers();
        let mut givers: BTreeMap<Rank, Option<Giver>> = (self.queue.tenants().iter())
            .filter(|(_, tenant)| tenant.held.memory_mib > 0)
            .map(|(&id, tenant)| (rank(id, &tenant.held), None))
            .collect();
        let mut owed = BTreeMap::<ApplicationId, u32>::new();

        for _ in 0..MAX_MOVES {
            let Some(((share, taker_id), mut taker)) = takers.pop_first() else { break };
            let found = givers.iter_mut().rev().take(MAX_GIVERS).find_map(|(&place @ (_, id), giver)| {
                let giver = giver.get_or_insert_with(|| self.giver(id));
                let youngest = giver.containers.last()?;
                let mut after = giver.held.clone();
                after -= &youngest.size;
                (rank(id, &after).0 > share && self.would_help(youngest, &taker)).then_some((place, after))
            });
            let Some((place @ (_, giver_id), after)) = found else { continue };
            let Some(mut giver) = givers.remove(&place).flatten() else { continue };
            if giver.containers.pop().is_some_and(|given| !matches!(given.status, Status::Stopping(_))) {
                *owed.entry(giver_id).or_default() += 1;
            }
            givers.insert(rank(giver_id, &after), Some(Giver { held: after, ..giver }));

            let size = taker.size().clone();
            taker.held += &size;
            taker.count -= 1;
            if taker.count > 0 {
                takers.insert(rank(taker_id, &taker.held), taker);
            }
        }
        owed
    }

    fn takers(&self) -> BTreeMap<Rank, Taker<'_>> {
        let tasks = self.queue.tenants().iter().filter_map(|(&id, tenant)| {
            let ask = tenant.first_ask()?;
            let taker = Taker {
                held: tenant.held.clone(),
                needs: &tenant.needs,
                wish: Wish::Task(ask),
                count: ask.count,
            };
            Some(((dominant_share(&tenant.held, self.nodes.total()), id), taker))
        });
        // One launch of each shape at a time: only then is it known whether a node would admit the next.
        let launches = self.launches.lines.iter().filter_map(|(shape, line)| {
            let taker = Taker {
                held: Resources::default(),
                needs: &shape.needs,
                wish: Wish::Launch(shape),
                count: 1,
            };
            Some(((0, *line.applications.first()?), taker))
        });
        tasks.chain(launches).collect()
    }

    fn giver(&self, id: ApplicationId) -> Giver<'_> {
        let tasks = self.containers_of(id).map(|(_, container)| container);
        let mut containers: Vec<_> = tasks.filter(|container| container.role == Role::Task).collect();
        containers.sort_by_key(|container| matches!(container.status, Status::Stopping(_)));
        Giver { held: self.tenant(id).held.clone(), containers }
    }

    fn would_help(&self, container: &Container, taker: &Taker) -> bool {
        let node = &self.nodes[container.node];
        let mut room = node.free();
        room += &container.size;
        let wanted_here = match taker.wish {
            Wish::Task(demand) => demand.allows(&node.offer, &self.nodes, taker.needs),
            Wish::Launch(shape) => shape.is_welcome_on(node),
        };
        wanted_here && node.is_open_to(taker.needs) && room.covers(taker.size())
    }
}
