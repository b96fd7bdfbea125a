//! Serving containers' logs, and removing old ones. The files are the daemon's own, out of users' reach.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ryarn_proto::{ApplicationId, ContainerId, LogChunk};
use ryarn_storage::failed_to;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{broadcast, mpsc};
use tokio::task::spawn_blocking;
use tonic::Status;

use crate::chores::Chores;
use crate::handle::{Handle, Pieces};
use crate::layout::{Layout, names_in};
use crate::lifecycle::Presence;
use crate::removal::remove_tree;

/// The names of a container's logs.
pub const STREAMS: [&str; 2] = ["stdout", "stderr"];

const CHUNK_BYTES: u64 = 256 << 10;
/// How long a follower waits for an application that the node has not heard of. Its first container may be
/// on its way.
const ARRIVAL_PATIENCE: Duration = Duration::from_secs(5);
const PRUNING_INTERVALS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(3600));

/// What wakes a follower.
#[derive(Clone, Copy)]
pub enum Activity {
    Wrote(ContainerId),
    Finished(ApplicationId),
}

/// Streams an application's logs.
pub fn read(node: Arc<Handle>, application: ApplicationId, follow: bool) -> Pieces<LogChunk> {
    let (sender, receiver) = mpsc::channel(1);
    let mut reader = Reader { node, application, sent: HashMap::new(), sender: sender.clone() };
    tokio::spawn(async move {
        let reading = async { if follow { reader.follow().await } else { reader.send_all().await } };
        tokio::select! {
            () = sender.closed() => {}
            outcome = reading => if let Err(status) = outcome {
                let _ = sender.send(Err(status)).await;
            }
        }
    });
    receiver.into()
}

struct Reader {
    node: Arc<Handle>,
    application: ApplicationId,
    /// How much of each log has been sent.
    sent: HashMap<(ContainerId, &'static str), u64>,
    sender: mpsc::Sender<Result<LogChunk, Status>>,
}

impl Reader {
    async fn follow(&mut self) -> Result<(), Status> {
        let mut activity =
            self.node.log_activity.upgrade().ok_or_else(|| self.node.shutting_down())?.subscribe();
        let mut may_yet_arrive = !self.node.layout.logs(self.application).exists();
        loop {
            let presence = self.node.presence(self.application).await?;
            self.send_all().await?;
            match presence {
                Presence::Live => self.send_as_written(&mut activity, None).await?,
                Presence::Unknown if std::mem::take(&mut may_yet_arrive) => {
                    self.send_as_written(&mut activity, Some(ARRIVAL_PATIENCE)).await?;
                }
                Presence::Unknown | Presence::Finished => return Ok(()),
            }
        }
    }

    /// Returns when it is time to look at the whole again: the application has finished, some activity was
    /// missed, or `patience` has run out.
    async fn send_as_written(
        &mut self,
        activity: &mut broadcast::Receiver<Activity>,
        patience: Option<Duration>,
    ) -> Result<(), Status> {
        let mut timeout = std::pin::pin!(tokio::time::sleep(patience.unwrap_or(Duration::MAX)));
        loop {
            let next = tokio::select! {
                next = activity.recv() => next,
                () = &mut timeout => return Ok(()),
            };
            match next {
                Ok(Activity::Wrote(id)) if id.application_id() == self.application => {
                    self.send_new(id).await?
                }
                Ok(Activity::Finished(id)) if id == self.application => return Ok(()),
                Ok(_) => {}
                Err(RecvError::Lagged(_)) => return Ok(()),
                Err(RecvError::Closed) => return Err(self.node.shutting_down()),
            }
        }
    }

    async fn send_all(&mut self) -> Result<(), Status> {
        let folder = self.node.layout.logs(self.application);
        let names = spawn_blocking(move || names_in(&folder)).await.map_err(io::Error::from)??;
        let mut containers: Vec<ContainerId> =
            names.iter().filter_map(|name| name.split_once('.')?.0.parse().ok()).collect();
        containers.sort_unstable();
        containers.dedup();
        for container in containers {
            self.send_new(container).await?;
        }
        Ok(())
    }

    async fn send_new(&mut self, container: ContainerId) -> Result<(), Status> {
        for name in STREAMS {
            let sent = self.sent.entry((container, name)).or_default();
            loop {
                let (path, offset) = (self.node.layout.log(container, name), *sent);
                let data =
                    spawn_blocking(move || read_chunk(&path, offset)).await.map_err(io::Error::from)??;
                let count = data.len() as u64;
                if count > 0 {
                    *sent += count;
                    let chunk = LogChunk { container: Some(container), name: name.into(), data: data.into() };
                    self.sender
                        .send(Ok(chunk))
                        .await
                        .map_err(|_| Status::cancelled("the reader has left"))?;
                }
                if count < CHUNK_BYTES {
                    break;
                }
            }
        }
        Ok(())
    }
}

fn read_chunk(path: &Path, offset: u64) -> io::Result<Vec<u8>> {
    let mut data = Vec::new();
    let read = File::open(path).and_then(|mut file| {
        file.seek(SeekFrom::Start(offset))?;
        file.take(CHUNK_BYTES).read_to_end(&mut data)
    });
    match read {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(failed_to("read", path)(error)),
        _ => Ok(data),
    }
}

/// Keeps removing the logs of applications that finished more than `retention` ago.
pub async fn prune_for_ever(layout: Layout, retention: Duration, chores: Chores) {
    loop {
        tokio::time::sleep(retention.clamp(PRUNING_INTERVALS.0, PRUNING_INTERVALS.1)).await;
        let layout = layout.clone();
        if let Ok(Err(error)) = chores.spawn(move || prune(&layout, retention)).await {
            tracing::warn!("{error}");
        }
    }
}

fn prune(layout: &Layout, retention: Duration) -> io::Result<()> {
    for application in names_in(&layout.all_logs())?.iter().filter_map(|name| name.parse().ok()) {
        // In this order: the logs are dated just before the application's folder is removed.
        let logs = layout.logs(application);
        if !layout.application(application).exists()
            && logs.metadata()?.modified()?.elapsed().is_ok_and(|age| age > retention)
        {
            remove_tree(&logs)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn only_the_old_logs_of_finished_applications_are_pruned() {
        let root = tempfile::tempdir().unwrap();
        let layout = Layout::create(root.path()).unwrap();
        let [old, recent, live] = [1, 2, 3].map(|sequence| ApplicationId { cluster_timestamp: 1, sequence });
        for (application, age) in [(old, 100), (recent, 10), (live, 100)] {
            fs::create_dir(layout.logs(application)).unwrap();
            let finished = SystemTime::now() - Duration::from_secs(age);
            File::open(layout.logs(application)).unwrap().set_modified(finished).unwrap();
        }
        fs::create_dir(layout.application(live)).unwrap();

        prune(&layout, Duration::from_secs(60)).unwrap();
        assert_eq!(
            [old, recent, live].map(|application| layout.logs(application).exists()),
            [false, true, true]
        );
    }
}
