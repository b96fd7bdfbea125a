//! Whether the cluster's nodes and a queue's limits could ever run an application, and in words why not.

use std::collections::BTreeSet;

use ryarn_proto::{Resources, Submission};

use super::{ApplicationRecord, Cluster};
use crate::queues::Part;
use crate::scheduler::{Needs, NodeId, Offer};

impl Cluster {
    /// What all of an application's containers require of their nodes.
    pub(super) fn needs(&self, user: &str, submission: &Submission) -> Needs {
        Needs {
            is_owner: user == self.settings.owner,
            platform: submission.platform.clone(),
            labels: submission.labels.iter().cloned().collect(),
        }
    }

    /// Why a limit of the queue is too small for the application. `None` also while there is no node.
    pub(super) fn queue_obstacle(&self, queue: &str, submission: &Submission) -> Option<String> {
        let spec = self.queues().leaf(queue).ok()?;
        let (part, key) = (spec.maximum, "maximum").min((spec.user_limit, "user_limit"));
        let (mut total, mut both) =
            (Resources::default(), submission.master_size.clone().unwrap_or_default());
        both += &submission.largest_container.clone().unwrap_or_default();
        let is_enough = |offer: &Offer| {
            total += &offer.capacity;
            part.of(&total).covers(&both)
        };
        (part < Part::WHOLE && !self.offers().any(is_enough) && total.memory_mib > 0).then(|| {
            format!(
                "its master and its largest container need ({both}), and the `{key}` of the queue {queue:?} is \
                 {part} of the cluster ({}); ask for less, or use another queue",
                part.of(&total)
            )
        })
    }

    /// Why none of the nodes could ever run the application. `None` also while there is no node.
    pub(super) fn node_obstacle(&self, user: &str, submission: &Submission) -> Option<String> {
        let master = submission.master_size.clone().unwrap_or_default();
        let largest = submission.largest_container.clone().unwrap_or_default();
        let (mut both, needs) = (master.clone(), self.needs(user, submission));
        both += &largest;
        let serving = || self.offers().filter(|offer| offer.serves(&needs));
        let running = || serving().filter(|offer| offer.meets(&needs));
        if self.offers().next().is_none() || running().any(|offer| offer.capacity.covers(&both)) {
            return None;
        }
        Some(match (running().max_by_key(|offer| &offer.capacity), serving().next(), &submission.platform) {
            (Some(Offer { capacity, .. }), ..) => {
                let beside = match master.memory_mib {
                    0 => String::new(),
                    _ => format!(" beside the master's ({master})"),
                };
                let keys = match both.named.is_empty() {
                    true => "`memory` or `vcores`",
                    false => "`gpus`, `resources`, `memory` or `vcores`",
                };
                format!(
                    "no node can hold a container of ({largest}){beside}: the node with the most memory has \
                     ({capacity}); ask for less, or raise {keys} in a node's .toml file"
                )
            }
            (None, Some(_), _) if serving().any(|offer| offer.runs(&needs)) => format!(
                "none of the {} node(s) that could run it has the labels {:?}; `ryarn node list --json` shows theirs",
                serving().filter(|offer| offer.runs(&needs)).count(),
                submission.labels
            ),
            (None, Some(Offer { platform, .. }), Some(needed)) => format!(
                "the program needs {needed}, which no node has (one has {platform}); build it for the nodes' \
                 architecture, and statically or against their glibc"
            ),
            _ => format!(
                "no node serves the user {user}: a NodeManager that is not root cannot keep users apart; submit \
                 as the cluster's owner, or run the NodeManagers as root"
            ),
        })
    }

    /// The nodes, lost ones aside, that once empty could run a container of `size` for the application.
    pub(super) fn able_nodes(
        &self,
        record: &ApplicationRecord,
        size: &Resources,
        labels: &BTreeSet<String>,
    ) -> impl Iterator<Item = NodeId> {
        let needs = self.needs(&record.user, &record.submission);
        self.living_nodes().filter(move |&node| {
            let offer = &self.scheduler.nodes[node].offer;
            offer.meets(&needs) && labels.is_subset(&offer.labels) && offer.capacity.covers(size)
        })
    }
}
