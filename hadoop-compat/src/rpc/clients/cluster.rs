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
use super::submission::queue_named;
use crate::rpc::fault::Fault;
use crate::rpc::records::ToHadoop;

const ROOT: &str = "root";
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
        let root = Queue { guarantee: 1.0, maximum: 1.0, share, ..Queue::default() };
        let name = queue_named(&request.name, &queues);
        let Some(queue) = queues.iter().find(|queue| queue.name == name).or((name == ROOT).then_some(&root))
        else {
            return Ok(QueueAnswer::default());
        };
        let depth = if !request.with_children {
            0
        } else if request.recursive {
            usize::MAX
        } else {
            1
        };
        let mut info = queue_info(queue, &queues, depth);
        if request.with_applications {
            let states = vec![ApplicationState::Accepted.into(), ApplicationState::Running.into()];
            let within = queues.iter().map(|it| it.name.clone()).filter(|name| below(queue, name).is_some());
            let queues = within.chain([queue.name.clone()]).collect();
            info.applications = self
                .applications(ApplicationFilter { states, queues, ..ApplicationFilter::default() })
                .await?
                .reports;
        }
        Ok(QueueAnswer { queue: Some(info) })
    }
}

/// The rest of the name of a queue within `outer`. The root has no name.
fn below<'a>(outer: &Queue, name: &'a str) -> Option<&'a str> {
    if outer.name.is_empty() { Some(name) } else { name.strip_prefix(&outer.name)?.strip_prefix('.') }
}

/// Hadoop gives shares as parts of the parent's, and use as a part of the guarantee.
fn queue_info(queue: &Queue, all: &[Queue], depth: usize) -> QueueInfo {
    let is_child =
        |outer: &Queue, inner: &Queue| below(outer, &inner.name).is_some_and(|rest| !rest.contains('.'));
    let (guarantee, maximum) =
        all.iter().find(|outer| is_child(outer, queue)).map_or((1.0, 1.0), |it| (it.guarantee, it.maximum));
    let part = |own: f64, whole: f64| if whole > 0.0 { own / whole } else { own } as f32;
    let children = all.iter().filter(|inner| depth > 0 && is_child(queue, inner));
    QueueInfo {
        name: if queue.name.is_empty() { ROOT } else { &queue.name }.into(),
        path: format!("{ROOT}.{}", queue.name).trim_end_matches('.').into(),
        capacity: part(queue.guarantee, guarantee),
        maximum_capacity: part(queue.maximum, maximum),
        current_capacity: part(queue.share, queue.guarantee),
        state: if queue.removed { QUEUE_DRAINING } else { QUEUE_RUNNING },
        children: children.map(|child| queue_info(child, all, depth - 1)).collect(),
        applications: Vec::new(),
        accessible_labels: vec!["*".into()],
    }
}
