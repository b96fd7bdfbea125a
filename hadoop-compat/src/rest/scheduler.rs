//! The queues, as the CapacityScheduler shows its own: a tree under `root`, in percent.

use axum::Extension;
use axum::extract::State;
use ryarn_proto::{Queue, Resources};
use ryarn_resourcemanager::{Caller, Handle, web};
use serde_json::{Value, json};

use super::{Answer, resource_info};

const ROOT: &str = "root";

/// A queue's name in ryarn, from Hadoop's path to it.
pub fn own_name(path: &str) -> &str {
    path.strip_prefix("root.").unwrap_or(path)
}

pub async fn show(State(handle): State<Handle>, Extension(caller): Extension<Caller>) -> Answer {
    let (cluster, queues) = (handle.overview(&caller).await?, handle.list_queues(&caller).await?);
    let (Resources { memory_mib, cpu_millis, .. }, total) = (&cluster.allocated, &cluster.capacity);
    let share = ratio(*memory_mib as f64, total.memory_mib as f64)
        .max(ratio(*cpu_millis as f64, total.cpu_millis as f64));
    let leaves = queues.iter().filter(|queue| queue.leaf);
    let root = Queue {
        guarantee: 1.0,
        maximum: 1.0,
        share,
        applications: leaves.map(|queue| queue.applications).sum(),
        allocated: Some(cluster.allocated),
        ..Queue::default()
    };
    let mut info = queue_info(&root, &root, &queues);
    info["type"] = "capacityScheduler".into();
    Ok(web::json(&json!({ "scheduler": { "schedulerInfo": info } })))
}

fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// The name of a queue's parent, which is empty for the root, and its own last part.
fn split(queue: &Queue) -> (&str, &str) {
    queue.name.rsplit_once('.').unwrap_or(("", &queue.name))
}

fn queue_info(queue: &Queue, parent: &Queue, all: &[Queue]) -> Value {
    let percent = |fraction: f64| (fraction * 1e6).round() / 1e4;
    // A queue with no guarantee has its use measured against the whole cluster.
    let used = if queue.guarantee > 0.0 { queue.share / queue.guarantee } else { queue.share };
    let mut info = json!({
        "capacity": percent(ratio(queue.guarantee, parent.guarantee)),
        "usedCapacity": percent(used),
        "maxCapacity": percent(ratio(queue.maximum, parent.maximum)),
        "absoluteCapacity": percent(queue.guarantee),
        "absoluteUsedCapacity": percent(queue.share),
        "absoluteMaxCapacity": percent(queue.maximum),
    });
    let mut partition = info.clone();
    partition["partitionName"] = "".into();
    info["capacities"] = json!({ "queueCapacitiesByPartition": [partition] });
    let is_root = queue.name.is_empty();
    info["queueName"] = if is_root { ROOT } else { split(queue).1 }.into();
    info["queuePath"] = if is_root { ROOT.into() } else { format!("{ROOT}.{}", queue.name) }.into();
    info["state"] = if queue.removed { "DRAINING" } else { "RUNNING" }.into();
    info["numApplications"] = queue.applications.into();
    info["resourcesUsed"] = resource_info(&queue.allocated.clone().unwrap_or_default());
    if queue.leaf {
        info["type"] = "capacitySchedulerLeafQueueInfo".into();
        info["orderingPolicyInfo"] = if queue.fifo { "fifo" } else { "fair" }.into();
    } else {
        let children = all.iter().filter(|child| split(child).0 == queue.name);
        info["queues"] =
            json!({ "queue": Value::from_iter(children.map(|child| queue_info(child, queue, all))) });
    }
    info
}
