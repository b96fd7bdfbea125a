//! The cluster's information, its metrics and its nodes.

use axum::Extension;
use axum::extract::{Path, RawQuery, State};
use ryarn_proto::{Node, NodeState, Resources};
use ryarn_resourcemanager::{Caller, Handle, web};
use serde_json::{Value, json};
use tonic::Status;

use super::{Answer, Parameters, admits, listing, resource_info};
use crate::HADOOP_VERSION;
use crate::vocabulary::{node_id, vcores};

pub async fn info(State(handle): State<Handle>, Extension(caller): Extension<Caller>) -> Answer {
    let started_at = handle.overview(&caller).await?.started_at;
    let build = format!("{HADOOP_VERSION} from ryarn {}", env!("CARGO_PKG_VERSION"));
    Ok(web::json(&json!({ "clusterInfo": {
        "id": started_at,
        "startedOn": started_at,
        "state": "STARTED",
        "haState": "ACTIVE",
        "resourceManagerVersion": HADOOP_VERSION,
        "resourceManagerBuildVersion": build,
        "hadoopVersion": HADOOP_VERSION,
        "hadoopBuildVersion": build,
    }})))
}

fn free(capacity: &Resources, allocated: &Resources) -> Resources {
    let cores = vcores(capacity).saturating_sub(vcores(allocated));
    Resources::new(capacity.memory_mib.saturating_sub(allocated.memory_mib), cores * 1000)
}

pub async fn metrics(State(handle): State<Handle>, Extension(caller): Extension<Caller>) -> Answer {
    let cluster = handle.overview(&caller).await?;
    let mut pending = Resources::default();
    for queue in handle.list_queues(&caller).await?.into_iter().filter(|queue| queue.leaf) {
        pending += &queue.pending.unwrap_or_default();
    }
    let nodes = |state| cluster.nodes.get(&state).copied().unwrap_or(0);
    let (ended, free) = (cluster.ended, free(&cluster.capacity, &cluster.allocated));
    let (capacity, allocated) = (&cluster.capacity, &cluster.allocated);
    Ok(web::json(&json!({ "clusterMetrics": {
        "appsSubmitted": cluster.waiting + cluster.running + ended.succeeded + ended.failed + ended.killed,
        "appsCompleted": ended.succeeded,
        "appsPending": cluster.waiting,
        "appsRunning": cluster.running,
        "appsFailed": ended.failed,
        "appsKilled": ended.killed,
        "availableMB": free.memory_mib,
        "allocatedMB": allocated.memory_mib,
        "pendingMB": pending.memory_mib,
        "totalMB": capacity.memory_mib,
        "availableVirtualCores": vcores(&free),
        "allocatedVirtualCores": vcores(allocated),
        "pendingVirtualCores": vcores(&pending),
        "totalVirtualCores": vcores(capacity),
        "containersAllocated": cluster.containers,
        "totalNodes": cluster.nodes.values().sum::<u64>(),
        "activeNodes": nodes(NodeState::Running),
        "lostNodes": nodes(NodeState::Lost),
        "unhealthyNodes": nodes(NodeState::Unhealthy),
        "decommissioningNodes": nodes(NodeState::Decommissioning),
        "decommissionedNodes": nodes(NodeState::Decommissioned),
        "rebootedNodes": nodes(NodeState::Rebooted),
        "shutdownNodes": nodes(NodeState::Shutdown),
    }})))
}

fn node_info(node: Node) -> Value {
    let state = node.state().name();
    let (address, capacity) = (node.address.unwrap_or_default(), node.capacity.unwrap_or_default());
    let allocated = node.allocated.unwrap_or_default();
    let (id, free) = (node_id(Some(&address)), free(&capacity, &allocated));
    json!({
        "id": id,
        "rack": node.rack,
        "state": state,
        "nodeHostName": address.host,
        "nodeHTTPAddress": id,
        "healthReport": node.health_report,
        "numContainers": node.running_containers,
        "usedMemoryMB": allocated.memory_mib,
        "availMemoryMB": free.memory_mib,
        "usedVirtualCores": vcores(&allocated),
        "availableVirtualCores": vcores(&free),
        "usedResource": resource_info(&allocated),
        "availableResource": resource_info(&free),
        "totalResource": resource_info(&capacity),
        "nodeLabels": node.labels,
    })
}

pub async fn nodes(
    State(handle): State<Handle>,
    Extension(caller): Extension<Caller>,
    RawQuery(query): RawQuery,
) -> Answer {
    let states = Parameters::of(query)?.list("states", NodeState::from_name)?;
    let nodes = handle.list_nodes(&caller).await?.into_iter().filter(|node| admits(&states, &node.state()));
    Ok(listing("nodes", "node", nodes.map(node_info)))
}

pub async fn node(
    State(handle): State<Handle>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Answer {
    let is_meant =
        |node: &Node| node.address.as_ref().is_some_and(|it| it.name == id || node_id(Some(it)) == id);
    let node = handle.list_nodes(&caller).await?.into_iter().find(is_meant);
    let node = node.ok_or_else(|| Status::not_found(format!("this cluster has no node {id:?}")))?;
    Ok(web::json(&json!({ "node": node_info(node) })))
}
