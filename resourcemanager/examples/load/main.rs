//! Loads a real ResourceManager with simulated nodes and masters, each on a TLS connection of its own, and
//! prints what it measured as JSON. Containers are only timers.

mod flood;
mod masters;
mod nodes;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::Parser;
use ryarn_proto::channel::{self, Channel};
use ryarn_proto::config::{self, ClientConfig};
use ryarn_proto::token::Key;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::task::{JoinSet, LocalSet};

use crate::masters::Masters;
use crate::nodes::Nodes;

const WARM_UP: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_micros(500);

#[derive(Parser)]
struct Options {
    /// A folder that `ryarn init` wrote, whose ResourceManager runs
    cluster: PathBuf,
    /// That daemon's process id
    pid: u32,
    #[arg(long)]
    nodes: usize,
    #[arg(long)]
    masters: usize,
    /// The mean number of containers in one ask
    #[arg(long)]
    batch: u32,
    /// Containers asked for each second, whatever is granted. Without it, each master keeps 250 going
    #[arg(long)]
    rate: Option<f64>,
    /// Have another user flood the daemon meanwhile
    #[arg(long)]
    flood: bool,
    #[arg(long)]
    seconds: u64,
}

/// Makes connections to the ResourceManager.
pub struct Dialler {
    owner: ClientConfig,
    root_key: Key,
}

impl Dialler {
    fn open(&self, token: &str) -> Result<Channel, tonic::Status> {
        let ClientConfig { resourcemanager, ca_certificate, .. } = &self.owner;
        channel::open(resourcemanager, channel::RESOURCEMANAGER_NAME, ca_certificate, token)
    }
}

/// The simulated peers. One that ends has failed.
pub type Peers = JoinSet<anyhow::Result<()>>;

fn cpu_time(pid: u32) -> anyhow::Result<Duration> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task"))?;
    let statistics = threads.filter_map(|it| std::fs::read_to_string(it.ok()?.path().join("schedstat")).ok());
    Ok(Duration::from_nanos(statistics.filter_map(|line| line.split(' ').next()?.parse::<u64>().ok()).sum()))
}

/// tokio's timers round to a millisecond, which would count against the daemon.
fn ticks() -> mpsc::UnboundedReceiver<Instant> {
    let (sender, ticks) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        let mut due = Instant::now();
        while sender.send(due).is_ok() {
            due += TICK;
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
        }
    });
    ticks
}

async fn measure(options: &Options) -> anyhow::Result<serde_json::Value> {
    let root_key = std::fs::read_to_string(options.cluster.join("keys/root.secret"))?;
    let dialler = Dialler {
        owner: config::load(&options.cluster.join("client.toml"))?,
        root_key: Key::from_text(&root_key).context("the root key is damaged")?,
    };
    let mut peers = Peers::new();
    let nodes = Nodes::attach(&dialler, options.nodes, &mut peers).await?;
    let masters = Masters::attach(&dialler, options, &nodes, &mut peers).await?;
    if options.flood {
        flood::start(&dialler, &mut peers).await?;
    }

    let mut ticks = ticks();
    let mut run_for = async |time: Duration| {
        let end = Instant::now() + time;
        while Instant::now() < end {
            let due = ticks.recv().await.context("the clock has stopped")?;
            if let Some(ended) = peers.try_join_next() {
                ended??;
                anyhow::bail!("the daemon ended a stream");
            }
            masters.tick(due);
            nodes.tick(due);
        }
        anyhow::Ok(())
    };
    run_for(WARM_UP).await?;
    masters.take_tally();
    let (started, cpu_before) = (Instant::now(), cpu_time(options.pid)?);
    run_for(Duration::from_secs(options.seconds)).await?;
    let (seconds, cpu) = (started.elapsed().as_secs_f64(), cpu_time(options.pid)?.saturating_sub(cpu_before));

    let mut tally = masters.take_tally();
    anyhow::ensure!(tally.completions > 0, "no container completed");
    tally.waits.sort();
    let grants = tally.waits.len();
    let wait_millis =
        |percent: usize| tally.waits.get(grants * percent / 100).map(|it| it.as_secs_f64() * 1e3);
    Ok(json!({
        "grants_per_second": grants as f64 / seconds,
        "completions_per_second": tally.completions as f64 / seconds,
        "cpu_micros_per_grant": cpu.as_secs_f64() * 1e6 / grants as f64,
        "median_millis": wait_millis(50),
        "p99_millis": wait_millis(99),
    }))
}

fn main() -> anyhow::Result<()> {
    use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
    getrlimit(RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(RLIMIT_NOFILE, most, most))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    println!("{}", LocalSet::new().block_on(&runtime, measure(&Options::parse()))?);
    Ok(())
}
