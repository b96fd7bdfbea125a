//! Measures how many containers the ResourceManager's core grants a second, on one thread.
//!
//! `grant-rate scheduler|messages NODES GRANTS` fills a cluster of 100 queues and 5,000 applications, and then
//! lets random containers finish. Only the time inside the core counts, and the core's clock runs as it would
//! at 250,000 grants a second. A first run is not counted, because the first applications took more than their
//! share while the cluster filled.

mod messages;
mod scheduler;
mod workload;

use std::time::Duration;

struct Measured {
    each: Duration,
    busy_cpu_millis: u64,
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let numbers: Vec<u64> = arguments.iter().filter_map(|argument| argument.parse().ok()).collect();
    let (nodes, measured) = match (arguments.first().map(String::as_str), &numbers[..]) {
        (Some("scheduler"), &[nodes @ (1000..), grants @ (1..)]) => {
            (nodes, scheduler::measure(nodes as usize, grants))
        }
        (Some("messages"), &[nodes @ (1000..), grants @ (1..)]) => {
            (nodes, messages::measure(nodes as usize, grants))
        }
        _ => {
            eprintln!("usage: grant-rate scheduler|messages NODES GRANTS, with at least 1000 nodes");
            std::process::exit(2);
        }
    };
    println!(
        r#"{{"grants_per_second": {:.0}, "busy_cores_percent": {:.1}}}"#,
        1.0 / measured.each.as_secs_f64(),
        measured.busy_cpu_millis as f64 / (nodes * workload::NODE_CORES * 10) as f64
    );
}
