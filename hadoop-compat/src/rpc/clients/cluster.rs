//! Reports of nodes, labels and queues.

use std::collections::BTreeMap;

use ryarn_hadoop_wire::{
    ApplicationFilter, ClusterMetrics, LabelFilter, Labels, LabelsByNode, NodeFilter, NodeReports,
    NodesByLabel, QueueAcls, QueueAnswer, QueueInfo, QueueRequest, ResourceTypes, cluster_metrics, labels,
    labels_by_node, nodes_by_label, queue_acls,
};
use ryarn_proto::{ApplicationState, NodeState, Queue};
use ryarn_resourcemanager::QueueRights;

use super::Client;
use crate::queue_tree::{self, Capacities, ROOT, is_child, is_within};
use crate::rpc::fault::Fault;
use crate::rpc::records::ToHadoop;

const QUEUE_RUNNING: i32 = 2;
const QUEUE_DRAINING: i32 = 3;
const MAY_SUBMIT: i32 = 1;
const MAY_ADMINISTER: i32 = 2;

impl Client<'_> {
    pub(super) async fn nodes(&self, NodeFilter { states }: NodeFilter) -> Result<NodeReports, Fault> {
        let nodes = self.handle.list_nodes(self.caller).await?;
        let wanted = nodes.iter().filter(|node| states.is_empty() || states.contains(&node.state));
        Ok(NodeReports { reports: wanted.map(ToHadoop::to_hadoop).collect() })
    }

    pub(super) async fn metrics(&self) -> Result<ClusterMetrics, Fault> {
        let nodes = self.handle.list_nodes(self.caller).await?;
        let count = |state| nodes.iter().filter(|node| node.state() == state).count() as i32;
        let (active, unhealthy, decommissioning) =
            (count(NodeState::Running), count(NodeState::Unhealthy), count(NodeState::Decommissioning));
        let nodes = cluster_metrics::Nodes {
            in_service: active + unhealthy + decommissioning,
            decommissioned: count(NodeState::Decommissioned),
            active,
            lost: count(NodeState::Lost),
            unhealthy,
            decommissioning,
            shut_down: count(NodeState::Shutdown),
        };
        Ok(ClusterMetrics { nodes })
    }

    pub(super) async fn resource_types(&self) -> Result<ResourceTypes, Fault> {
        Ok(ResourceTypes { types: self.room().await?.resource_types() })
    }

    pub(super) async fn labels_by_node(&self) -> Result<LabelsByNode, Fault> {
        let labelled = self
            .nodes(NodeFilter::default())
            .await?
            .reports
            .into_iter()
            .filter(|node| !node.labels.is_empty());
        Ok(LabelsByNode {
            nodes: labelled.map(|node| labels_by_node::Node { id: node.id, labels: node.labels }).collect(),
        })
    }

    pub(super) async fn nodes_by_label(
        &self,
        LabelFilter { labels: wanted }: LabelFilter,
    ) -> Result<NodesByLabel, Fault> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for node in self.labels_by_node().await?.nodes {
            node.labels.into_iter().for_each(|label| all.entry(label).or_default().push(node.id.clone()));
        }
        all.retain(|label, _| wanted.is_empty() || wanted.contains(label));
        Ok(NodesByLabel {
            labels: all.into_iter().map(|(name, nodes)| nodes_by_label::Label { name, nodes }).collect(),
        })
    }

    pub(super) async fn labels(&self) -> Result<Labels, Fault> {
        let all = self.nodes_by_label(LabelFilter::default()).await?.labels;
        Ok(Labels {
            labels: all
                .into_iter()
                .map(|label| labels::Label { name: label.name, exclusive: false })
                .collect(),
        })
    }

    pub(super) async fn queue_acls(&self) -> Result<QueueAcls, Fault> {
        let acl = |QueueRights { queue, may_submit, is_admin }| {
            let rights = [may_submit.then_some(MAY_SUBMIT), is_admin.then_some(MAY_ADMINISTER)];
            queue_acls::Queue { name: queue, rights: rights.into_iter().flatten().collect() }
        };
        Ok(QueueAcls { queues: self.handle.queue_rights(self.caller).await?.into_iter().map(acl).collect() })
    }

    /// As in Hadoop, an unknown queue gives an empty answer.
    pub(super) async fn queue(&self, request: QueueRequest) -> Result<QueueAnswer, Fault> {
        let queues = self.handle.list_queues(self.caller).await?;
        let share = queues.iter().filter(|queue| queue.leaf).map(|queue| queue.share).sum::<f64>().min(1.0);
        let root = queue_tree::root(share);
        let name = queue_tree::native_name(&request.name, &queues);
        let Some(queue) = queues.iter().find(|queue| queue.name == name).or((name == ROOT).then_some(&root))
        else {
            return Ok(QueueAnswer::default());
        };
        let depth = match (request.with_children, request.recursive) {
            (false, _) => 0,
            (true, false) => 1,
            (true, true) => usize::MAX,
        };
        let parent = queues.iter().find(|parent| is_child(queue, parent)).unwrap_or(&root);
        let mut info = queue_info(queue, parent, &queues, depth);
        if request.with_applications {
            let states = vec![ApplicationState::Accepted.into(), ApplicationState::Running.into()];
            let queues =
                queues.iter().map(|it| it.name.clone()).filter(|name| is_within(name, queue)).collect();
            info.applications = self
                .applications(ApplicationFilter { states, queues, ..ApplicationFilter::default() })
                .await?
                .reports;
        }
        Ok(QueueAnswer { queue: Some(info) })
    }
}

fn queue_info(queue: &Queue, parent: &Queue, all: &[Queue], depth: usize) -> QueueInfo {
    let Capacities { guarantee, maximum, used } = Capacities::of(queue, parent);
    let children = all.iter().filter(|child| depth > 0 && is_child(child, queue));
    QueueInfo {
        name: if queue.name.is_empty() { ROOT } else { &queue.name }.into(),
        path: queue_tree::path(queue),
        capacity: guarantee as f32,
        maximum_capacity: maximum as f32,
        current_capacity: used as f32,
        state: if queue.removed { QUEUE_DRAINING } else { QUEUE_RUNNING },
        children: children.map(|child| queue_info(child, queue, all, depth - 1)).collect(),
        applications: Vec::new(),
        accessible_labels: vec!["*".into()],
    }
}
