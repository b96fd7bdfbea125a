//! `ryarn run`: copies of any command, each in a container.
//!
//! In the foreground the client is the master. With `--detach`, the same master runs in the cluster.

mod copies;
mod detached;
mod files;
mod foreground;
mod options;
mod output;
mod plan;
mod printer;
mod shell;

use std::process::ExitCode;

use ryarn_proto::{Node, NodeState, Resources, Submission};

pub use self::detached::{MASTER_COMMAND, master_main};
use self::files::Files;
pub use self::options::Options;
use self::plan::Plan;
use crate::commands::block_on;
use crate::{Client, Cluster, Error, Interrupts, Upload, note};

/// All that is settled before the cluster is asked.
struct Request {
    plan: Plan,
    /// It still lacks its id.
    submission: Submission,
    uploads: Vec<Upload>,
}

/// Runs the command to its end, or submits it if it is to be detached. `find_cluster` is called once the
/// options and files have been checked.
pub fn run(
    options: Options,
    find_cluster: impl FnOnce() -> Result<Cluster, Error>,
) -> Result<ExitCode, Error> {
    let mut request = Request::new(options)?;
    let cluster = find_cluster()?;
    cluster.ensure_lasting("--detach", request.plan.detached)?;
    note(&format!("Using {}.", cluster.description));
    let mut interrupts =
        Interrupts::listen().map_err(|cause| Error::Failed(format!("cannot catch Ctrl-C: {cause}")))?;
    block_on(async {
        let client = cluster.client()?;
        if detached::attach(&client, &request.submission).await? {
            return Ok(());
        }
        let prepare = async {
            ensure_gang_fits(&client, &request).await?;
            client.new_application(&request.uploads).await
        };
        let id = tokio::select! {
            id = prepare => id?,
            _ = interrupts.next() => return Err(Error::Killed("interrupted before it started".into())),
        };
        request.submission.id = Some(id);
        match request.plan.detached {
            true => detached::submit(&client, request.submission).await,
            false => foreground::run(&client, request, &mut interrupts).await,
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

impl Request {
    fn new(options: Options) -> Result<Self, Error> {
        let Files { launch, uploads, platform } = Files::gather(&options)?;
        let plan = Plan::new(&options, launch)?;
        let submission = Submission {
            name: options.application_name(),
            r#type: "RUN".into(),
            queue: options.queue.unwrap_or_default(),
            priority: options.priority,
            labels: options.labels,
            largest_container: Some(plan.size.clone()),
            platform,
            key: options.key.map(|key| key.step(0)),
            ..Submission::default()
        };
        let mut request = Self { plan, submission, uploads };
        if request.plan.detached {
            detached::add_master(&mut request)?;
        }
        Ok(request)
    }
}

/// The ResourceManager vets one container's size, but would let a gang that outgrows the cluster wait.
async fn ensure_gang_fits(client: &Client, Request { plan, submission, .. }: &Request) -> Result<(), Error> {
    if !plan.gang {
        return Ok(());
    }
    let nodes = client.nodes().await?;
    let may_serve = |node: &&Node| {
        !matches!(node.state(), NodeState::Lost | NodeState::Decommissioned)
            && submission.labels.iter().all(|label| node.labels.contains(label))
    };
    let per_node = if plan.per_node == 0 { plan.copies } else { plan.per_node };
    let holds = |capacity: &Resources| times_covered(&plan.size, capacity).min(per_node.into());
    let room: u64 = nodes.iter().filter(may_serve).flat_map(|node| &node.capacity).map(holds).sum();
    // With no room at all, the ResourceManager says why, or waits for its first node.
    if (1..plan.copies.into()).contains(&room) {
        return Err(Error::Refused(format!(
            "a gang of {} can never start: even when empty, the nodes hold {room} of its containers ({}); lower \
             -n, --memory or --vcores{}, or add nodes",
            plan.copies,
            plan.size,
            if plan.per_node == 0 { "" } else { ", raise --per-node" }
        )));
    }
    Ok(())
}

fn times_covered(size: &Resources, capacity: &Resources) -> u64 {
    let named =
        size.named.iter().map(|(name, &amount)| (capacity.named.get(name).map_or(0, |&has| has), amount));
    let all = [(capacity.memory_mib, size.memory_mib), (capacity.cpu_millis, size.cpu_millis)];
    named.chain(all).filter_map(|(has, needs)| has.checked_div(needs)).min().unwrap_or(0)
}
