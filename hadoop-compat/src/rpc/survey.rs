//! What Hadoop's callers are told of the cluster's size.

use std::collections::BTreeSet;

use ryarn_hadoop_wire::{Resource, ResourceType};
use ryarn_proto::{Node, NodeState, Resources};
use ryarn_resourcemanager::Survey;

use super::fault::{Fault, INVALID_LABEL, INVALID_SIZE};
use super::records::{MEMORY, ToNative, VCORES, resource_name};
use crate::queue_tree::is_within;

/// A survey, summed up over the nodes that can run Hadoop's containers.
pub struct Room {
    pub survey: Survey,
    /// The most of each resource that a node has. It counts nodes that are away, so that no application
    /// fails for what it asked while one was.
    pub maximum: Resources,
    pub nodes_in_service: i32,
    labels: BTreeSet<String>,
    free: Resources,
    total: Resources,
}

impl Room {
    pub fn new(survey: Survey) -> Self {
        let [mut maximum, mut free, mut total] = std::array::from_fn(|_| Resources::default());
        let (mut nodes_in_service, mut labels) = (0, BTreeSet::new());
        for node in survey.nodes.iter().filter(|node| node.state() != NodeState::Decommissioned) {
            let Node { address: Some(address), capacity: Some(capacity), allocated: Some(used), .. } = node
            else {
                continue;
            };
            let (is_usable, is_in_service) = (address.hadoop_port != 0, node.state() == NodeState::Running);
            if is_in_service {
                total += capacity;
            }
            if is_usable {
                maximum.raise_to(capacity);
                labels.extend(node.labels.iter().cloned());
            }
            if is_usable && is_in_service {
                free += capacity;
                free -= used;
                nodes_in_service += 1;
            }
        }
        Self { survey, maximum, nodes_in_service, labels, free, total }
    }

    /// What an application in the queue could be granted now.
    pub fn headroom(&self, queue: &str) -> Resources {
        let mut headroom = self.free.clone();
        for queue in self.survey.queues.iter().filter(|outer| is_within(queue, outer)) {
            let mut left =
                self.total.map(|amount| (amount as f64 * queue.maximum.min(queue.user_limit)) as u64);
            left -= &queue.allocated.clone().unwrap_or_default();
            let mut excess = headroom.clone();
            excess -= &left;
            headroom -= &excess;
        }
        headroom
    }

    /// The size that is granted for a request, if a node could ever hold it.
    pub fn size_for(&self, asked: &Resource) -> Result<Resources, Fault> {
        let size =
            asked.to_native().ok_or_else(|| Fault::new(INVALID_SIZE, "a requested quantity is negative"))?;
        if self.maximum.covers(&size) {
            return Ok(size);
        }
        Err(Fault::new(
            INVALID_SIZE,
            format!("no node can hold a container of ({size}): the most is ({}); ask for less", self.maximum),
        ))
    }

    /// The labels that a node must have for a label expression.
    pub fn labels_for(&self, expression: &str) -> Result<Vec<String>, Fault> {
        match expression.trim() {
            "" => Ok(Vec::new()),
            label if self.labels.contains(label) => Ok(vec![label.into()]),
            label => Err(Fault::new(
                INVALID_LABEL,
                format!("no node has the label {label:?}; `ryarn node list --json` shows theirs"),
            )),
        }
    }

    pub fn resource_types(&self) -> Vec<ResourceType> {
        let named = self.maximum.named.keys().map(|name| (resource_name(name), ""));
        let all = [(MEMORY.into(), "Mi"), (VCORES.into(), "")].into_iter().chain(named);
        all.map(|(name, units)| ResourceType { name, units: units.into(), r#type: 0 }).collect()
    }
}
