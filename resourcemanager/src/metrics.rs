//! The ResourceManager's metrics, for Prometheus, and the list of nodes from which it learns the rest.

use axum::Router;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use ryarn_proto::channel::{host_port, http_token};
use ryarn_proto::metrics::{self, Metrics};
use ryarn_proto::time::now_millis;
use ryarn_proto::{Node, NodeAddress, NodeState, Queue, Resources};
use serde_json::{Value, json};
use tonic::{Code, Status};

use crate::handle::stopped;
use crate::{Caller, Handle, Overview, web};

const NODE_STATES: [NodeState; 6] = [
    NodeState::Running,
    NodeState::Unhealthy,
    NodeState::Shutdown,
    NodeState::Lost,
    NodeState::Decommissioning,
    NodeState::Decommissioned,
];

pub fn routes(handle: &Handle) -> Router {
    Router::new()
        .route("/metrics", get(scrape))
        .route("/metrics/nodes", get(targets))
        .with_state(handle.clone())
}

fn scraper(handle: &Handle, headers: &HeaderMap) -> Result<Caller, Status> {
    handle.authenticate_scraper(http_token(headers)?)
}

async fn scrape(State(handle): State<Handle>, headers: HeaderMap) -> Response {
    let measure = async {
        let caller = scraper(&handle, &headers)?;
        let mut metrics = tokio::task::spawn_blocking(Metrics::of_this_process).await.map_err(stopped)?;
        metrics
            .begin("ryarn_resourcemanager_active", "Whether this ResourceManager serves, and is no standby.");
        match handle.overview(&caller).await {
            Err(refusal) if refusal.code() == Code::Unavailable => drop(metrics.add(&[], 0.0)),
            overview => {
                add_cluster(metrics.add(&[], 1.0), &overview?);
                add_queues(&mut metrics, &handle.list_queues(&caller).await?);
            }
        }
        Ok(metrics)
    };
    metrics::response(measure.await).into_response()
}

fn add_cluster(metrics: &mut Metrics, cluster: &Overview) {
    metrics.begin("ryarn_resourcemanager_epoch", "Rises with each start and failover.");
    metrics.add(&[], cluster.epoch as f64);
    metrics.begin("ryarn_cluster_capacity", "What the nodes offer.").add_resources(&[], &cluster.capacity);
    metrics.begin("ryarn_cluster_allocated", "What containers hold.").add_resources(&[], &cluster.allocated);
    metrics.begin("ryarn_nodes", "Nodes, by state.");
    for state in NODE_STATES {
        metrics.add(&[("state", state.name())], cluster.nodes.get(&state).copied().unwrap_or(0) as f64);
    }
    metrics.begin("ryarn_containers", "Containers that hold room.").add(&[], cluster.containers as f64);
    metrics.begin("ryarn_containers_granted_total", "Containers granted.").add(&[], cluster.granted as f64);
    metrics.begin("ryarn_applications", "Unfinished applications, by state.");
    metrics
        .add(&[("state", "ACCEPTED")], cluster.waiting as f64)
        .add(&[("state", "RUNNING")], cluster.running as f64);
    metrics.begin("ryarn_applications_ended_total", "Applications that have ended, by final status.");
    let ended = cluster.ended;
    for (status, count) in
        [("SUCCEEDED", ended.succeeded), ("FAILED", ended.failed), ("KILLED", ended.killed)]
    {
        metrics.add(&[("status", status)], count as f64);
    }
    let waited = cluster.waiting_since.map_or(0, |since| now_millis().saturating_sub(since));
    metrics.begin("ryarn_applications_longest_wait_seconds", "The age of the oldest ACCEPTED application.");
    metrics.add(&[], waited as f64 / 1000.0);
}

fn add_queues(metrics: &mut Metrics, queues: &[Queue]) {
    let mut numbers = |name, help, number: fn(&Queue) -> f64| {
        metrics.begin(name, help);
        for queue in queues {
            metrics.add(&[("queue", &queue.name)], number(queue));
        }
    };
    numbers("ryarn_queue_guarantee_ratio", "The part of the cluster that a queue is owed.", |it| {
        it.guarantee
    });
    numbers("ryarn_queue_maximum_ratio", "The part that it may hold.", |it| it.maximum);
    numbers("ryarn_queue_share_ratio", "The largest part of any one resource that it holds.", |it| it.share);
    numbers("ryarn_queue_applications", "Its unfinished applications.", |it| it.applications.into());
    numbers("ryarn_queue_waiting_applications", "Those that ask for room.", |it| {
        it.waiting_applications.into()
    });
    let mut amounts = |name, help, amount: fn(&Queue) -> Option<Resources>| {
        metrics.begin(name, help);
        for queue in queues {
            metrics.add_resources(&[("queue", &queue.name)], &amount(queue).unwrap_or_default());
        }
    };
    amounts("ryarn_queue_allocated", "What its containers hold.", |it| it.allocated.clone());
    amounts("ryarn_queue_pending", "What its applications ask for.", |it| it.pending.clone());
}

/// In the form of Prometheus's `http_sd_configs`.
async fn targets(State(handle): State<Handle>, headers: HeaderMap) -> Response {
    let target = |node: Node| {
        let NodeAddress { name, host, port, .. } = node.address.unwrap_or_default();
        json!({ "targets": [host_port(&host, port)], "labels": { "node": name, "rack": node.rack } })
    };
    match async { handle.list_nodes(&scraper(&handle, &headers)?).await }.await {
        Ok(nodes) => {
            let expected = nodes.into_iter().filter(|node| node.state() != NodeState::Decommissioned);
            web::json(&expected.map(target).collect::<Value>())
        }
        Err(refusal) => metrics::response(Err(refusal)).into_response(),
    }
}
