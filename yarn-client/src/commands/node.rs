//! `ryarn node`.

use clap::Subcommand;
use ryarn_proto::channel::host_port;
use ryarn_proto::{Node, format_mib};
use serde_json::{Value, json};

use super::{Format, resources_json, table};
use crate::{Client, Error};

/// A command about nodes.
#[derive(Debug, Subcommand)]
pub enum NodeCommand {
    /// List the nodes, with how much of each is in use
    List(Format),
}

pub(super) async fn run(client: &Client, NodeCommand::List(format): NodeCommand) -> Result<(), Error> {
    let nodes = client.nodes().await?;
    let header = ["NAME", "STATE", "ADDRESS", "RACK", "CONTAINERS", "MEMORY", "VCORES", "PLATFORM", "HEALTH"];
    format.print(nodes.iter().map(node_json).collect(), table(header, nodes.iter().map(row)))
}

fn state(node: &Node) -> &'static str {
    node.state().as_str_name().trim_start_matches("NODE_STATE_")
}

fn row(node: &Node) -> [String; 9] {
    let address = node.address.clone().unwrap_or_default();
    let [used, capacity] = [&node.allocated, &node.capacity].map(|amount| amount.clone().unwrap_or_default());
    [
        address.name,
        state(node).into(),
        host_port(&address.host, address.port),
        node.rack.clone(),
        node.running_containers.to_string(),
        format!("{} of {}", format_mib(used.memory_mib), format_mib(capacity.memory_mib)),
        format!("{} of {}", used.cpu_millis as f64 / 1000.0, capacity.cpu_millis as f64 / 1000.0),
        node.platform.clone().unwrap_or_default().to_string(),
        node.health_report.clone(),
    ]
}

fn node_json(node: &Node) -> Value {
    let address = node.address.clone().unwrap_or_default();
    let platform = node.platform.clone().unwrap_or_default();
    json!({
        "name": address.name,
        "host": address.host,
        "port": address.port,
        "rack": node.rack,
        "state": state(node),
        "health_report": node.health_report,
        "capacity": resources_json(node.capacity.as_ref()),
        "allocated": resources_json(node.allocated.as_ref()),
        "running_containers": node.running_containers,
        "architecture": platform.architecture,
        "glibc": platform.glibc,
    })
}
