//! Running daemons in the foreground, until a signal asks them to stop.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use ryarn_client::Error;
use ryarn_hadoop_compat::rest;
use ryarn_nodemanager::NodeManager;
use ryarn_resourcemanager::{Lifespan, ResourceManager, web};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::layout::{self, CLIENT_FILE, RESOURCEMANAGER_FILE};
use crate::{failed, hadoop_ports, logging, readiness, refused};

/// The `restart_grace` of a node whose containers are to end with its process, even if that is killed.
pub const NO_GRACE: &str = "0s";

/// SIGINT and SIGTERM, caught from the moment that this is made.
pub struct StopSignals([Signal; 2]);

impl StopSignals {
    pub async fn received(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

/// Whether a process has the machine to itself.
pub enum Company {
    Alone,
    /// More threads would mostly wake each other, on cores that the containers need.
    Containers,
}

/// Runs `daemon` on a new runtime.
pub fn host(
    log: logging::Options,
    company: Company,
    daemon: impl AsyncFnOnce(StopSignals) -> Result<(), Error>,
) -> Result<ExitCode, Error> {
    log.install();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = match company {
        Company::Alone => cores,
        Company::Containers => cores.div_ceil(2),
    };
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    let runtime = runtime.context("cannot start a runtime").map_err(failed)?;
    runtime.block_on(async {
        let catch = |kind| signal(kind).context("cannot catch signals").map_err(failed);
        daemon(StopSignals([catch(SignalKind::interrupt())?, catch(SignalKind::terminate())?])).await
    })?;
    Ok(ExitCode::SUCCESS)
}

fn start_resourcemanager(file: &Path) -> Result<ResourceManager, Error> {
    let config = ryarn_resourcemanager::Config::load(file).map_err(refused)?;
    let start = || {
        let resourcemanager = ResourceManager::start(&config, Lifespan::Durable)?;
        web::serve(&config, resourcemanager.handle(), rest::routes(resourcemanager.handle()))?;
        hadoop_ports::mount_on_resourcemanager(config.hadoop_listen, resourcemanager.handle())?;
        anyhow::Ok(resourcemanager)
    };
    start().map_err(|cause| cannot_start(file, cause))
}

async fn start_node(
    file: &Path,
    adjust: impl FnOnce(&mut ryarn_nodemanager::Config),
) -> Result<NodeManager, Error> {
    let mut config = ryarn_nodemanager::Config::load(file).map_err(refused)?;
    adjust(&mut config);
    hadoop_ports::start_node(config).await.map_err(|cause| cannot_start(file, cause))
}

fn cannot_start(file: &Path, cause: anyhow::Error) -> Error {
    let cause = format!("{cause:#}");
    let line = ryarn_proto::config::line_blamed(file, &cause).map(|line| format!("line {line}: "));
    Error::Refused(format!("cannot start from {}: {}{cause}", file.display(), line.unwrap_or_default()))
}

/// The one line on stdout, for scripts to wait for.
fn announce(line: &str) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

pub fn resourcemanager(file: &Path, log: logging::Options) -> Result<ExitCode, Error> {
    // Each node, master and client holds a connection, and the usual soft limit is 1,024.
    ryarn_nodemanager::raise_open_files_limit();
    host(log, Company::Alone, async |mut signals| {
        let mut resourcemanager = start_resourcemanager(file)?;
        resourcemanager.reload_on_hangup().context("cannot catch signals").map_err(failed)?;
        readiness::notify();
        announce(&format!("The ResourceManager is up at {}.", resourcemanager.address()));
        tokio::select! {
            () = signals.received() => {}
            cause = resourcemanager.failure() => return Err(failed(cause)),
        }
        resourcemanager.hand_over().await;
        Ok(())
    })
}

/// A signal leaves the containers running, for the next NodeManager to adopt.
pub fn nodemanager(file: &Path, cgroup: Option<PathBuf>, log: logging::Options) -> Result<ExitCode, Error> {
    host(log, Company::Containers, async |mut signals| {
        let node = start_node(file, |config| config.cgroup = config.cgroup.take().or(cgroup)).await?;
        // Not only once it is registered: it must go on waiting for a ResourceManager that is down.
        readiness::notify();
        tokio::select! {
            () = signals.received() => {}
            () = node.registered() => {
                announce("The NodeManager is up, and registered.");
                signals.received().await;
            }
        }
        node.shutdown(false).await;
        Ok(())
    })
}

/// However it ends, the containers end too. Their applications get new masters at the next start.
pub fn up(dir: &Path, log: logging::Options) -> Result<ExitCode, Error> {
    let node_files = node_files(dir)
        .with_context(|| format!("{0} holds no cluster; make one with `ryarn init {0}`", dir.display()))
        .map_err(refused)?;
    host(log, Company::Containers, async |mut signals| {
        let mut resourcemanager = start_resourcemanager(&dir.join(RESOURCEMANAGER_FILE))?;
        let mut nodes = Vec::new();
        let serve = async {
            for file in &node_files {
                nodes.push(start_node(file, |config| config.restart_grace = Some(NO_GRACE.into())).await?);
            }
            for node in &nodes {
                node.registered().await;
            }
            let client = std::path::absolute(dir.join(CLIENT_FILE)).map_err(failed)?;
            let (count, client) = (nodes.len(), client.display());
            announce(&format!(
                "The cluster is up, with {count} node(s). Use it with: export RYARN_CONFIG={client}"
            ));
            std::future::pending().await
        };
        let outcome = tokio::select! {
            () = signals.received() => Ok(()),
            cause = resourcemanager.failure() => Err(failed(cause)),
            refusal = serve => refusal,
        };
        // First, so that it does not replace the masters that are about to be stopped.
        drop(resourcemanager);
        for node in nodes {
            node.shutdown(true).await;
        }
        outcome
    })
}

fn node_files(dir: &Path) -> std::io::Result<Vec<PathBuf>> {
    dir.join(RESOURCEMANAGER_FILE).metadata()?;
    let mut files = Vec::new();
    for entry in std::fs::read_dir(dir)? {
        let entry = entry?;
        if layout::is_node_file(&entry.file_name().to_string_lossy()) {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}
