//! The embedded cluster's own process: the ordinary ResourceManager and one ordinary NodeManager.

use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use nix::errno::Errno;
use ryarn_client::Error;
use ryarn_nodemanager::{NodeManager, remove_tree};
use ryarn_proto::{ApplicationId, FinalStatus, ListApplicationsRequest, Node};
use ryarn_resourcemanager::{Caller, Handle, Lifespan, ResourceManager};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe;

use super::scratch;
use crate::daemons::{self, Company, NO_GRACE, StopSignals};
use crate::keys::Keys;
use crate::layout::{self, CLIENT_FILE, LOOPBACK};
use crate::{failed, logging};

/// Runs the cluster until its lifeline ends, and leaves nothing but the logs of failed jobs.
pub fn serve() -> Result<ExitCode, Error> {
    // Ctrl-C is for the client, which kills its job in good order.
    nix::unistd::setsid().and_then(|_| nix::sys::prctl::set_child_subreaper(true)).map_err(failed)?;
    // Otherwise `ps` would call it "exe".
    let _ = nix::sys::prctl::set_name(c"ryarn");
    let mut folder = None;
    let outcome = daemons::host(logging::Options::ERRORS_ONLY, Company::Containers, async |signals| {
        let folder = folder.insert(scratch::create().map_err(failed)?);
        tell_client(folder);
        run(folder, signals).await.context("the embedded cluster failed").map_err(failed)
    });
    // Nothing may still write to the folder when it is removed. Waiting also credits the processor time of
    // every descendant to the user's command.
    while nix::sys::wait::wait() != Err(Errno::ECHILD) {}
    folder.as_deref().map(remove_tree).transpose().map_err(failed)?;
    outcome
}

async fn run(folder: &Path, mut signals: StopSignals) -> anyhow::Result<()> {
    let lifeline = pipe::Receiver::from_owned_fd(std::io::stdin().as_fd().try_clone_to_owned()?)?;
    let mut lifeline = BufReader::new(lifeline).lines();
    // While it runs, not even root can write to it, and this path reaches it even if its file is replaced.
    let executable = Path::new("/proc/self").canonicalize()?.join("exe");
    let any_port = format!("{LOOPBACK}:0");
    let config = layout::resourcemanager(folder, any_port.clone(), LOOPBACK);
    let keys = Keys::create(folder, &config)?;
    let mut resourcemanager = ResourceManager::start(&config, Lifespan::Disposable)?;
    keys.add_client(&config.owner, resourcemanager.address())?;

    let mut node = layout::node(folder, "node-1", any_port, LOOPBACK);
    node.resourcemanager = resourcemanager.address().into();
    node.restart_grace = Some(NO_GRACE.into());
    // The owner is the only user, and may have no name by which the node could tell.
    node.serve_other_users = Some(true);
    keys.add_node(&node)?;
    let node = NodeManager::start(node).await?;

    let (handle, owner) = (resourcemanager.handle().clone(), Caller::User(config.owner.clone()));
    let hash = tokio::select! {
        line = lifeline.next_line() => line.ok().flatten(),
        () = signals.received() => None,
    };
    // A client that refuses its job hangs up without a word.
    let Some(hash) = hash else {
        node.shutdown(true).await;
        return Ok(());
    };
    // Jobs run the client's executable, which is this one. If linking fails, it travels like any upload.
    let _ = resourcemanager.link_upload(&hash, &executable);
    let serve_then_end = async {
        let serve = async {
            node.registered().await;
            ensure_healthy(&handle, &owner).await?;
            let _ = node.link_upload(&config.owner, &hash, &executable).await;
            tell_client(&folder.join(CLIENT_FILE));
            while let Ok(Some(_)) = lifeline.next_line().await {}
            anyhow::Ok(())
        };
        tokio::select! {
            served = serve => served?,
            () = signals.received() => {}
        }
        end_applications(&handle, &owner).await
    };
    let failures = tokio::select! {
        failures = serve_then_end => failures,
        cause = resourcemanager.failure() => Err(cause),
    };
    let logs = failures.map(|ids| ids.into_iter().map(|id| node.log_dir(id)).collect::<Vec<_>>());
    node.shutdown(true).await;
    logs?.iter().filter(|logs| logs.exists()).try_for_each(|logs| keep(logs, folder))
}

/// The user is waiting, and there is no other node that might take the job.
async fn ensure_healthy(handle: &Handle, owner: &Caller) -> anyhow::Result<()> {
    for Node { health_report, .. } in handle.list_nodes(owner).await? {
        ensure!(health_report.is_empty(), "{health_report}, or set TMPDIR to a folder on another disk");
    }
    Ok(())
}

/// Kills the applications that are left, waits until they have cleaned up, and returns all that failed.
async fn end_applications(handle: &Handle, owner: &Caller) -> anyhow::Result<Vec<ApplicationId>> {
    let (mut ids, mut after) = (Vec::new(), None);
    loop {
        let page =
            handle.list_applications(owner, ListApplicationsRequest { states: Vec::new(), after }).await?;
        ids.extend(page.applications.iter().filter_map(|application| application.id));
        after = page.next;
        if after.is_none() {
            break;
        }
    }
    for &id in &ids {
        handle.kill(owner, id).await?;
    }
    let mut failures = Vec::new();
    for id in ids {
        let mut watch = handle.watch(owner, id).await?;
        if watch.wait_for(|application| application.state().is_final()).await?.final_status()
            == FinalStatus::Failed
        {
            failures.push(id);
        }
    }
    Ok(failures)
}

/// Moves a job's logs out of the cluster's folder, into a private one beside it.
fn keep(logs: &Path, folder: &Path) -> anyhow::Result<()> {
    let shelter = scratch::private_folder(folder.parent().unwrap_or(folder), "ryarn-logs-")?;
    let kept = shelter.join(logs.file_name().unwrap_or_default());
    std::fs::rename(logs, &kept).context("cannot keep the failed job's logs")?;
    tell_client(&kept);
    Ok(())
}

/// A client that is gone has no need to know.
fn tell_client(path: &Path) {
    let mut client = std::io::stdout();
    let _ = client.write_all(&[path.as_os_str().as_bytes(), b"\0"].concat()).and_then(|()| client.flush());
}
