//! `yarn node`.

use ryarn_client::{Client, one_line};
use ryarn_proto::{Node, NodeState};

use super::{Options, report, row};
use crate::commands::output::{Outcome, REFUSED, Stdout};
use crate::vocabulary::{NOT_AVAILABLE, node_id, vcores};

pub const USAGE: &str = "\
usage: yarn node -list [-all] [-states STATE,...] [-showDetails]
       yarn node -status HOST:PORT";
pub const OPTIONS: &[&str] = &["list", "all", "states", "showDetails", "status"];

const WIDTHS: [usize; 4] = [16, 15, 17, 28];

pub async fn run(client: &Client, options: &Options, out: &mut Stdout) -> Outcome {
    if options.action(&["list", "status"])? == "list" {
        return list(client, options, out).await;
    }
    let [wanted] = options.values("status")?;
    let Some(node) = client.nodes().await?.into_iter().find(|node| id(node) == *wanted) else {
        out.line(format!("Could not find the node report for node id : {wanted}"));
        return Ok(REFUSED);
    };
    let [used, capacity] = [&node.allocated, &node.capacity].map(|amount| amount.clone().unwrap_or_default());
    let fields = [
        ("Node-Id", id(&node)),
        ("Rack", one_line(&node.rack)),
        ("Node-State", node.state().name().into()),
        ("Node-Http-Address", NOT_AVAILABLE.into()),
        ("Health-Report", one_line(&node.health_report)),
        ("Containers", node.running_containers.to_string()),
        ("Memory-Used", format!("{}MB", used.memory_mib)),
        ("Memory-Capacity", format!("{}MB", capacity.memory_mib)),
        ("CPU-Used", format!("{} vcores", vcores(&used))),
        ("CPU-Capacity", format!("{} vcores", vcores(&capacity))),
        ("Node-Labels", one_line(&node.labels.join(","))),
    ];
    report(out, "Node Report", &fields);
    Ok(0)
}

async fn list(client: &Client, options: &Options, out: &mut Stdout) -> Outcome {
    let parse = |name: &str| {
        NodeState::from_name(name).ok_or_else(|| options.misuse(&format!("Invalid node state: {name}")))
    };
    let mut states = options.list("states").into_iter().map(parse).collect::<Result<Vec<_>, _>>()?;
    if states.is_empty() {
        states.push(NodeState::Running);
    }
    let mut nodes = client.nodes().await?;
    nodes.retain(|node| options.has("all") || states.contains(&node.state()));

    out.line(format!("Total Nodes:{}", nodes.len()));
    out.line(row(WIDTHS, ["Node-Id", "Node-State", "Node-Http-Address", "Number-of-Running-Containers"]));
    for node in &nodes {
        out.line(row(
            WIDTHS,
            [&id(node), node.state().name(), NOT_AVAILABLE, &node.running_containers.to_string()],
        ));
        if options.has("showDetails") {
            out.line("Detailed Node Information :");
            for (name, amount) in [("Configured", &node.capacity), ("Allocated", &node.allocated)] {
                let amount = amount.clone().unwrap_or_default();
                let (memory, vcores) = (amount.memory_mib, vcores(&amount));
                out.line(format!("\t{name} Resources : <memory:{memory}, vCores:{vcores}>"));
            }
            out.line(format!("\tNode-Labels : {}", one_line(&node.labels.join(","))));
        }
    }
    Ok(0)
}

fn id(node: &Node) -> String {
    node_id(node.address.as_ref())
}
