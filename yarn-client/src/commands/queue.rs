//! `ryarn queue`.

use clap::Subcommand;
use ryarn_proto::{Empty, Queue};
use serde_json::{Value, json};

use super::{Format, resources_json, table};
use crate::client::Service;
use crate::{Client, Error};

/// A command about queues.
#[derive(Debug, Subcommand)]
pub enum QueueCommand {
    /// List the queues, with their shares and what waits in each
    List(Format),
    /// Put the ResourceManager's queues.toml in force again; if it is bad, the old queues stay
    Reload(Format),
}

pub(super) async fn run(client: &Client, command: QueueCommand) -> Result<(), Error> {
    let (answer, format) = match command {
        QueueCommand::List(format) => (client.call(Empty {}, Service::list_queues).await?, format),
        QueueCommand::Reload(format) => (client.call(Empty {}, Service::reload_queues).await?, format),
    };
    let header =
        ["NAME", "GUARANTEE", "MAXIMUM", "USER-LIMIT", "ORDER", "SHARE", "APPS", "WAITING", "IN-USE"];
    format.print(answer.queues.iter().map(queue_json).collect(), table(header, answer.queues.iter().map(row)))
}

fn percent(fraction: f64) -> f64 {
    (fraction * 10_000.0).round() / 100.0
}

fn order(queue: &Queue) -> &'static str {
    if queue.fifo { "fifo" } else { "fair" }
}

fn row(queue: &Queue) -> [String; 9] {
    let text = |fraction| format!("{}%", percent(fraction));
    let of_leaf = |cell: String| if queue.leaf { cell } else { String::new() };
    [
        format!("{}{}", queue.name, if queue.removed { " (removed)" } else { "" }),
        text(queue.guarantee),
        text(queue.maximum),
        of_leaf(text(queue.user_limit)),
        of_leaf(order(queue).into()),
        text(queue.share),
        queue.applications.to_string(),
        queue.waiting_applications.to_string(),
        queue.allocated.clone().unwrap_or_default().to_string(),
    ]
}

fn queue_json(queue: &Queue) -> Value {
    json!({
        "name": queue.name,
        "leaf": queue.leaf,
        "removed": queue.removed,
        "order": order(queue),
        "guarantee_percent": percent(queue.guarantee),
        "maximum_percent": percent(queue.maximum),
        "user_limit_percent": percent(queue.user_limit),
        "share_percent": percent(queue.share),
        "allocated": resources_json(queue.allocated.as_ref()),
        "pending": resources_json(queue.pending.as_ref()),
        "applications": queue.applications,
        "waiting_applications": queue.waiting_applications,
    })
}
