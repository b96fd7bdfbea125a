//! Seeded runs of the scheduler alone. A failure names its seed, which replays it.

use std::collections::BTreeMap;
use std::fmt::Write;

use fastrand::Rng;
use ryarn_proto::{ApplicationId, ContainerId, Resources, Stop};

use super::{AskKey, Demand, Needs, NodeId, Offer, Role, Scheduler, Terms};
use crate::queues::{Order, Part, Queues};

fn for_seeds(count: u64, run: fn(&mut Rng)) {
    for seed in 0..count {
        assert!(std::panic::catch_unwind(|| run(&mut Rng::with_seed(seed))).is_ok(), "seed {seed} failed");
    }
}

fn draw_children(random: &mut Rng, file: &mut String, prefix: &str, mut guarantee: u32, maximum: u32) {
    for child in 0..random.u32(1..=3) {
        let maximum = if random.u32(..3) == 0 { random.u32(maximum / 3..=maximum) } else { maximum };
        let own = if random.u32(..4) == 0 { 0 } else { random.u32(..=guarantee.min(maximum)) };
        guarantee -= own;
        let (user_limit, order) =
            ([30, 100, 100][random.usize(..3)], ["fifo", "fair", "fair"][random.usize(..3)]);
        writeln!(file, "[[queue]]\nname = '{prefix}q{child}'\nguarantee = '{own}%'\nmaximum = '{maximum}%'")
            .unwrap();
        writeln!(file, "user_limit = '{user_limit}%'\norder = '{order}'").unwrap();
        if prefix.len() < 6 && random.bool() {
            draw_children(random, file, &format!("{prefix}q{child}."), own, maximum);
        }
    }
}

fn draw_queues(random: &mut Rng) -> Queues {
    let mut file = format!("preemption_warning = '{}ms'\n", random.u32(..2) * 700);
    draw_children(random, &mut file, "", 100, 100);
    Queues::parse(&file).unwrap()
}

fn draw_terms(random: &mut Rng, queues: &Queues) -> Terms {
    let leaves: Vec<_> = queues.all.iter().filter(|queue| queue.is_leaf).collect();
    Terms {
        user: ["ann", "bob"][random.usize(..2)].into(),
        queue: random.choice(leaves).unwrap().name.clone(),
        priority: i32::from(random.u32(..6) == 0),
        needs: Needs::default(),
    }
}

fn application(sequence: u32) -> ApplicationId {
    ApplicationId { cluster_timestamp: 1, sequence }
}

fn add_node(scheduler: &mut Scheduler, capacity: Resources, labels: &[&str]) {
    let node = scheduler.nodes.add();
    let (name, labels) = (format!("n{}", node.0), labels.iter().map(|&label| label.into()).collect());
    let offer = Offer {
        host: name.clone(),
        rack: format!("r{}", node.0 % 2),
        name,
        capacity,
        labels,
        ..Offer::default()
    };
    scheduler.nodes.describe(node, offer);
    scheduler.nodes.open(node);
}

/// Hierarchical fairness as the manual states it, recomputed from nothing for each container. It shares no
/// code with the scheduler, and sees the cluster as one node.
struct Naive<'a> {
    queues: &'a Queues,
    total: [u64; 2],
    /// Each with its containers' size, and how many it wants and has.
    applications: Vec<(Terms, [u64; 2], u64, u64)>,
}

impl Naive<'_> {
    fn held(&self, counts: impl Fn(&Terms) -> bool) -> [u64; 2] {
        let counted = || self.applications.iter().filter(|(terms, ..)| counts(terms));
        [0, 1].map(|resource| counted().map(|(_, size, _, has)| size[resource] * has).sum())
    }

    fn held_in(&self, queue: &str) -> [u64; 2] {
        self.held(|terms| format!("{}.", terms.queue).starts_with(&format!("{queue}.")))
    }

    fn share(&self, held: [u64; 2]) -> f64 {
        (held[0] as f64 / self.total[0] as f64).max(held[1] as f64 / self.total[1] as f64)
    }

    /// The least key is served first. `None` if the application can have no more.
    fn key(&self, index: usize) -> Option<Vec<f64>> {
        let (terms, size, wants, has) = &self.applications[index];
        let fits = |held: [u64; 2], part: Part| {
            [0, 1].iter().all(|&it| (held[it] + size[it]) * 10_000 <= self.total[it] * u64::from(part.0))
        };
        let (mut key, mut may) = (Vec::new(), has < wants && fits(self.held(|_| true), Part::WHOLE));
        for (position, queue) in self.queues.all.iter().enumerate() {
            if !format!("{}.", terms.queue).starts_with(&format!("{}.", queue.name)) {
                continue;
            }
            let (share, guarantee) =
                (self.share(self.held_in(&queue.name)), f64::from(queue.guarantee.0) / 1e4);
            may &= fits(self.held_in(&queue.name), queue.maximum);
            key.extend([
                if share < guarantee { share / guarantee } else { 1.0 + (share - guarantee) },
                position as f64,
            ]);
            if queue.is_leaf {
                may &= fits(
                    self.held(|other| (&other.queue, &other.user) == (&terms.queue, &terms.user)),
                    queue.user_limit,
                );
                let own = if queue.order == Order::Fair { self.share(size.map(|it| it * has)) } else { 0.0 };
                key.extend([f64::from(-terms.priority), own, index as f64]);
            }
        }
        may.then_some(key)
    }

    fn fill(&mut self) {
        let keys = |it: &Self| {
            Vec::from_iter((0..it.applications.len()).filter_map(|index| Some((it.key(index)?, index))))
        };
        while let Some((_, next)) =
            keys(self).into_iter().min_by(|one, other| one.partial_cmp(other).unwrap())
        {
            self.applications[next].3 += 1;
        }
    }
}

#[test]
fn shares_equal_a_naive_computation_as_containers_come_and_go() {
    for_seeds(150, |random| {
        let (queues, total) = (draw_queues(random), [random.u64(20..60) * 1024, random.u64(10..40) * 1000]);
        let mut naive = Naive { queues: &queues, total, applications: Vec::new() };
        let mut scheduler = Scheduler::new(1, queues.clone());
        add_node(&mut scheduler, Resources::new(total[0], total[1]), &[]);
        let mut running = Vec::new();
        for _ in 0..4 {
            for _ in 0..random.u32(1..4) {
                let (terms, count) = (draw_terms(random, &queues), random.u32(1..40));
                let (id, size) = (
                    application(naive.applications.len() as u32),
                    [random.u64(1..6) * 512, random.u64(..4) * 500],
                );
                scheduler.add_application(id.attempt(1), terms.clone());
                scheduler.ask(
                    id,
                    AskKey::default(),
                    Demand { size: Resources::new(size[0], size[1]), count, ..Demand::default() },
                );
                naive.applications.push((terms, size, count.into(), 0));
            }
            for ended in running.extract_if(.., |_| random.bool()).collect::<Vec<ContainerId>>() {
                scheduler.unbook(ended);
                let (_, _, wants, has) = &mut naive.applications[ended.application as usize];
                (*wants, *has) = (*wants - 1, *has - 1);
            }
            running.extend(scheduler.pass().unwrap());
            naive.fill();
            for (index, (.., has)) in naive.applications.iter().enumerate() {
                assert_eq!(u64::from(scheduler.tenant(application(index as u32)).containers), *has);
            }
        }
    });
}

fn draw_size(random: &mut Rng) -> Resources {
    let mut size = Resources::new(random.u64(1..=4) * 512, random.u64(..=2) * 1000);
    size.named.extend((random.u32(..8) == 0).then(|| ("gpu".into(), 1)));
    size
}

fn draw_demand(random: &mut Rng) -> Demand {
    let mut places = |prefix: &str| -> BTreeMap<String, u32> {
        (0..random.u32(..3)).map(|_| (format!("{prefix}{}", random.u32(..5)), random.u32(1..4))).collect()
    };
    let (hosts, racks, avoid) = (places("n"), places("r"), places("n"));
    Demand {
        size: draw_size(random),
        count: random.u32(..9),
        strict: random.u32(..6) == 0 && !hosts.is_empty(),
        hosts: hosts.iter().collect(),
        racks: racks.iter().collect(),
        avoid: avoid.into_keys().filter(|_| random.u32(..4) == 0).collect(),
        labels: (random.u32(..8) == 0).then(|| "ssd".into()).into_iter().collect(),
        is_gang: random.u32(..4) == 0,
        max_per_node: [0, 0, 0, 1, 2][random.usize(..5)],
    }
}

fn disturb(scheduler: &mut Scheduler, random: &mut Rng) {
    let (id, node) = (application(random.u32(..8)), NodeId(random.u32(..scheduler.nodes.len())));
    let mut all: Vec<_> = scheduler.containers.iter().map(|(&id, _)| id).collect();
    all.sort();
    let is_launching = scheduler.tenant(id).launch.is_some();
    match (random.u32(..100), random.choice(all)) {
        (0, _) => scheduler.set_queues(draw_queues(random)),
        (1, _) => scheduler.move_application(id, &draw_terms(random, &scheduler.queues).queue),
        (2, _) => scheduler.nodes.close(node),
        (3..=6, _) if scheduler.nodes.rooms[node].pool.is_none() => scheduler.nodes.open(node),
        (7, _) => scheduler.withdraw(id),
        (8..=10, _) => {
            scheduler.begin_attempt(id.attempt(scheduler.tenant(id).attempt.number + 1));
            scheduler.request_launch(
                id,
                Role::Master { largest: draw_size(random).into() },
                Resources::new(512, 0),
            );
        }
        (11..=30, _) if !is_launching => {
            scheduler.ask(id, AskKey { priority: random.u32(..2), request_id: 0 }, draw_demand(random));
        }
        (31..=55, Some(container)) => drop(scheduler.unbook(container)),
        (56..=58, Some(container)) => drop(scheduler.note_stop(container, &Stop::default())),
        (59, _) => scheduler.now += 20_000,
        _ => scheduler.now += 150,
    }
}

/// Runs a pass, and checks what it granted and what it left.
fn check_pass(scheduler: &mut Scheduler) {
    let gangs: BTreeMap<_, _> = (scheduler.tenants.iter())
        .flat_map(|(&id, tenant)| tenant.asks.iter().map(move |(key, ask)| ((id, key.priority), &ask.demand)))
        .filter_map(|(key, demand)| demand.is_gang.then_some((key, demand.count as usize)))
        .collect();
    let placed = scheduler.pass().unwrap_or_default();
    scheduler.audit();
    for id in &placed {
        let (origin, tenant) = (scheduler.containers[id].origin, scheduler.tenant(id.application_id()));
        if let Some(&count) = gangs.get(&(id.application_id(), origin.priority)) {
            let is_mate = |other: &&ContainerId| {
                other.application == id.application && scheduler.containers[*other].origin == origin
            };
            assert_eq!(placed.iter().filter(is_mate).count(), count, "a gang is not whole");
        }
        for account in scheduler.tree.path(tenant.account).map(|id| &scheduler.tree.accounts[id]) {
            let size = &scheduler.containers[id].size;
            let beside = || super::amounts::minus(account.used.clone(), size);
            assert!(account.allows(size, beside) > 0, "a limit is exceeded");
        }
    }
    for (&id, tenant) in &scheduler.tenants {
        let Some((&key, ask)) = tenant.asks.first_key_value().filter(|(_, ask)| !ask.demand.is_gang) else {
            continue;
        };
        let chooser = scheduler.chooser(id, key);
        let is_free = |node| chooser.search.fits(&scheduler.nodes, node) && chooser.allowance(node) > 0;
        let is_limited = scheduler.tree.limiting(tenant.account, &chooser.search.shape, 1, false).is_some();
        assert!(
            is_limited || !ask.demand.avoid.is_empty() || !scheduler.nodes.ids().any(is_free),
            "{id} waits beside free room"
        );
        assert!(scheduler.explain(id).is_some());
    }
}

#[test]
fn the_books_balance_limits_hold_and_no_room_is_left_idle() {
    for_seeds(100, |random| {
        let mut scheduler = Scheduler::new(1, draw_queues(random));
        for _ in 0..random.u32(1..=6) {
            let mut capacity = Resources::new(random.u64(2..=8) * 1024, random.u64(2..=4) * 1000);
            capacity.named.extend(random.bool().then(|| ("gpu".into(), 2)));
            add_node(&mut scheduler, capacity, if random.bool() { &["ssd"] } else { &[] });
        }
        for sequence in 0..8 {
            scheduler
                .add_application(application(sequence).attempt(1), draw_terms(random, &scheduler.queues));
        }
        for _ in 0..300 {
            (0..random.u32(1..=3)).for_each(|_| disturb(&mut scheduler, random));
            check_pass(&mut scheduler);
            for (victim, _) in scheduler.review().evictions {
                scheduler.note_stop(victim, &Stop::default());
            }
            check_pass(&mut scheduler);
            for (id, count) in scheduler.surpluses().owed {
                assert!(count <= scheduler.tenant(id).containers);
            }
        }
    });
}
