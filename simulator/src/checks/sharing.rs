//! No grant takes a queue past its maximum, gangs come and go whole, and a guarantee is regained in time.
//!
//! That nobody starves needs no check here: a flood lasts until all other jobs have ended.

use std::collections::{BTreeMap, BTreeSet};

use ryarn_proto::exit_status::PREEMPTED;
use ryarn_proto::{ContainerId, Grant, NodeState, Resources, ToNode};
use ryarn_resourcemanager::cluster::Cluster;

use crate::scenario::master_size;
use crate::system::{Machine, Millis, node_name};

#[derive(Default)]
pub struct Sharing {
    /// Messages are late or get lost, or a fault has struck, so no deadline holds.
    pub is_disturbed: bool,
    /// The gang of each container that is in one.
    gangs: BTreeMap<ContainerId, Vec<ContainerId>>,
    told_to_stop: BTreeSet<ContainerId>,
    /// Those of the latest pass.
    granted: Vec<(ContainerId, Resources)>,
    preempted: Vec<ContainerId>,
    /// Since when the queue that is guaranteed everything has waited while it held this little.
    owed_since: Option<(Millis, Resources)>,
}

impl Sharing {
    /// `members` is the size of the application's gang, if it asks for one.
    pub fn master_told(&mut self, grants: &[Grant], members: Option<u32>) {
        let ids = Vec::from_iter(grants.iter().filter_map(|grant| grant.container));
        if let Some(members) = members.filter(|_| !ids.is_empty()) {
            assert!(
                ids.len() == members as usize,
                "{} comes with {} of a gang of {members}",
                ids[0],
                ids.len()
            );
            self.gangs.extend(ids.iter().map(|&id| (id, ids.clone())));
        }
        self.granted.extend(ids.into_iter().zip(grants.iter().filter_map(|grant| grant.size.clone())));
    }

    pub fn node_told(&mut self, message: &ToNode) {
        let starts = message.starts.iter();
        self.granted.extend(starts.filter_map(|start| Some((start.container?, start.size.clone()?))));
        for (stop, id) in message.stops.iter().filter_map(|stop| Some((stop, stop.container?))) {
            if self.told_to_stop.insert(id) && stop.exit_status == PREEMPTED {
                self.preempted.push(id);
            }
        }
    }

    pub fn pass_ended(&mut self, cluster: &Cluster, machines: &[Machine], now: Millis) {
        let in_service =
            |node| cluster.node(&node_name(node)).is_some_and(|it| it.state() == NodeState::Running);
        for victim in std::mem::take(&mut self.preempted) {
            for mate in self.gangs.get(&victim).into_iter().flatten() {
                let runs = (0..machines.len())
                    .any(|node| machines[node].containers.contains_key(mate) && in_service(node));
                assert!(!runs || self.told_to_stop.contains(mate), "{victim} is preempted without {mate}");
            }
        }
        let granted = std::mem::take(&mut self.granted);
        if cluster.queues().all.len() == 1 {
            return;
        }
        let mut total = Resources::default();
        (0..machines.len())
            .filter(|&node| in_service(node))
            .for_each(|node| total += &machines[node].capacity);
        // With no node in service, a clean-up goes wherever it can.
        for (id, size) in granted.into_iter().filter(|_| total.memory_mib > 0) {
            check_maxima(cluster, id, &size, &total);
        }
        if !self.is_disturbed {
            self.check_guarantee(cluster, total.memory_mib > 0, now);
        }
    }

    /// The one job of a queue that is guaranteed everything may preempt whatever is in its way.
    fn check_guarantee(&mut self, cluster: &Cluster, has_nodes: bool, now: Millis) {
        let mut queues = cluster.queue_views().into_iter();
        let owed =
            queues.find(|it| it.guarantee == 1.0 && it.applications == 1 && it.waiting_applications == 1);
        let held =
            owed.and_then(|queue| queue.allocated).filter(|held| has_nodes && master_size().covers(held));
        self.owed_since = match (self.owed_since.take(), held) {
            (Some((since, before)), Some(held)) if before == held => Some((since, held)),
            (_, held) => held.map(|held| (now, held)),
        };
        if let (Some((since, _)), Some(warning)) = (&self.owed_since, cluster.queues().warning_millis) {
            assert!(
                now - since <= warning + 1000,
                "a queue has been without its guarantee for {} ms",
                now - since
            );
        }
    }
}

fn check_maxima(cluster: &Cluster, id: ContainerId, size: &Resources, total: &Resources) {
    let leaf = format!("{}.", cluster.record(id.application_id()).expect("it lives").submission.queue);
    for queue in &cluster.queues().all {
        let name = format!("{}.", queue.name);
        if !leaf.starts_with(&name) || queue.maximum.fraction() == 1.0 {
            continue;
        }
        let mut held = Resources::default();
        let all = cluster.application_ids(None).filter_map(|id| cluster.application(id));
        for application in all.filter(|it| format!("{}.", it.queue).starts_with(&name)) {
            held += &application.allocated.unwrap_or_default();
        }
        let is_within = |of: fn(&Resources) -> u64| {
            of(size) == 0 || of(&held) as f64 <= of(total) as f64 * queue.maximum.fraction()
        };
        assert!(
            is_within(|it| it.memory_mib) && is_within(|it| it.cpu_millis),
            "{id} takes the queue {} past its maximum: ({held}) of ({total})",
            queue.name
        );
    }
}
