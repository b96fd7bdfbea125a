//! The queues, as the CapacityScheduler shows its own: a tree under `root`, in percent.

use axum::Extension;
use axum::extract::State;
use ryarn_proto::{Queue, Resources};
use ryarn_resourcemanager::{Caller, Handle, web};
use serde_json::{Value, json};

use super::{Answer, resource_info};
use crate::queue_tree::{self, Capacities};

pub async fn show(State(handle): State<Handle>, Extension(caller): Extension<Caller>) -> Answer {
    let (cluster, queues) = (handle.overview(&caller).await?, handle.list_queues(&caller).await?);
    let (Resources { memory_mib, cpu_millis, .. }, total) = (&cluster.allocated, &cluster.capacity);
    let share = ratio(*memory_mib as f64, total.memory_mib as f64)
        .max(ratio(*cpu_millis as f64, total.cpu_millis as f64));
    let leaves = queues.iter().filter(|queue| queue.leaf);
    let root = Queue {
        applications: leaves.map(|queue| queue.applications).sum(),
        allocated: Some(cluster.allocated),
        ..queue_tree::root(share)
    };
    let mut info = queue_info(&root, &root, &queues);
    info["type"] = "capacityScheduler".into();
    Ok(web::json(&json!({ "scheduler": { "schedulerInfo": info } })))
}

fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

fn queue_info(queue: &Queue, parent: &Queue, all: &[Queue]) -> Value {
    let percent = |fraction: f64| (fraction * 1e6).round() / 1e4;
    let Capacities { guarantee, maximum, used } = Capacities::of(queue, parent);
    let mut info = json!({
        "capacity": percent(guarantee),
        "usedCapacity": percent(used),
        "maxCapacity": percent(maximum),
        "absoluteCapacity": percent(queue.guarantee),
        "absoluteUsedCapacity": percent(queue.share),
        "absoluteMaxCapacity": percent(queue.maximum),
    });
    let mut partition = info.clone();
    partition["partitionName"] = "".into();
    info["capacities"] = json!({ "queueCapacitiesByPartition": [partition] });
    info["queueName"] = queue_tree::last_part(queue).into();
    info["queuePath"] = queue_tree::path(queue).into();
    info["state"] = if queue.removed { "DRAINING" } else { "RUNNING" }.into();
    info["numApplications"] = queue.applications.into();
    info["resourcesUsed"] = resource_info(&queue.allocated.clone().unwrap_or_default());
    if queue.leaf {
        info["type"] = "capacitySchedulerLeafQueueInfo".into();
        info["orderingPolicyInfo"] = if queue.fifo { "fifo" } else { "fair" }.into();
    } else {
        let children = all.iter().filter(|child| queue_tree::is_child(child, queue));
        info["queues"] =
            json!({ "queue": Value::from_iter(children.map(|child| queue_info(child, queue, all))) });
    }
    info
}
