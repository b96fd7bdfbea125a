//! `ryarn node`.

use clap::Subcommand;
use ryarn_proto::channel::{addresses, host_port};
use ryarn_proto::{DrainRequest, Name, Node, NodeState, format_mib};
use serde_json::{Value, json};

use super::{Format, resources_json, table};
use crate::client::Service;
use crate::terminal::output;
use crate::{Client, Error, note};

/// A command about nodes.
#[derive(Debug, Subcommand)]
pub enum NodeCommand {
    /// List the nodes, with how much of each is in use
    List(Format),
    /// Print the command with which one more machine joins; it works once, within an hour
    Add {
        /// The node's name, such as node-7
        name: String,
    },
    /// Grant nothing more on a node, and wait for its containers and for the files that it serves
    Drain {
        /// The node's name
        name: String,
        /// Return the node to service instead
        #[arg(long)]
        undo: bool,
        /// How to print.
        #[command(flatten)]
        format: Format,
    },
    /// Shut a node out for good; its containers are given up
    Revoke {
        /// The node's name
        name: String,
    },
}

pub(super) async fn run(client: &Client, command: NodeCommand) -> Result<(), Error> {
    match command {
        NodeCommand::List(format) => list(client, format).await,
        NodeCommand::Add { name } => add(client, name).await,
        NodeCommand::Drain { name, undo, format } => {
            drain(client, DrainRequest { node: name, undo }, format).await
        }
        NodeCommand::Revoke { name } => revoke(client, name).await,
    }
}

async fn add(client: &Client, name: String) -> Result<(), Error> {
    let token = client.call(Name { name }, Service::add_node).await?.token;
    note("On the new machine, run this as root within an hour:");
    // A list may be written with blanks, at which a shell would split it.
    let addresses = Vec::from_iter(addresses(&client.config.resourcemanager)).join(",");
    output(format!("ryarn join {addresses} {token}\n").as_bytes()).map(drop)
}

async fn revoke(client: &Client, name: String) -> Result<(), Error> {
    client.call(Name { name: name.clone() }, Service::revoke_node).await?;
    note(&format!("Revoked node {name}."));
    if !client.nodes().await?.iter().flat_map(|node| &node.address).any(|address| address.name == name) {
        note("No node of that name has ever registered; `ryarn node list` names those that have.");
    }
    Ok(())
}

async fn drain(client: &Client, request: DrainRequest, format: Format) -> Result<(), Error> {
    let name = &request.node;
    let node = 'drained: loop {
        let mut changes = client.call(request.clone(), Service::drain).await?;
        // A stream breaks when the ResourceManager restarts, and the drain goes on.
        while let Ok(Some(node)) = changes.message().await {
            if node.state() != NodeState::Decommissioning {
                break 'drained node;
            }
            note(&format!("{name}: {}", node.health_report));
        }
    };
    if !request.undo && node.state() != NodeState::Decommissioned {
        return Err(Error::Failed(format!("{name} was returned to service before it had drained")));
    }
    format.print(node_json(&node), format!("{name} is {}", state(&node)))
}

async fn list(client: &Client, format: Format) -> Result<(), Error> {
    let nodes = client.nodes().await?;
    let header = ["NAME", "STATE", "ADDRESS", "RACK", "CONTAINERS", "MEMORY", "VCORES", "PLATFORM", "HEALTH"];
    format.print(nodes.iter().map(node_json).collect(), table(header, nodes.iter().map(row)))
}

fn state(node: &Node) -> &'static str {
    node.state().name()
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
        "labels": node.labels,
        "state": state(node),
        "health_report": node.health_report,
        "capacity": resources_json(node.capacity.as_ref()),
        "allocated": resources_json(node.allocated.as_ref()),
        "running_containers": node.running_containers,
        "architecture": platform.architecture,
        "glibc": platform.glibc,
    })
}
