//! Serving containers' logs. The files are the daemon's own, out of users' reach.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::fs::File;
use std::future::pending;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ryarn_proto::{ApplicationId, ContainerId, LogChunk, ReadLogsRequest};
use ryarn_storage::failed_to;
use tokio::sync::{broadcast, mpsc};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tonic::Status;

use crate::handle::{Handle, Pieces};
use crate::layout::names_in;
use crate::lifecycle::Presence;

/// The names of a container's logs.
pub const STREAMS: [&str; 2] = ["stdout", "stderr"];

const CHUNK_BYTES: u64 = 256 << 10;
/// How many of the first logs a tail shows, and how many of the last.
const TAILED_LOGS: usize = 32;
/// How many logs one trip to a blocking thread may read.
const LOGS_PER_TRIP: usize = 128;
/// How long a follower waits for an application that the node has not heard of: longer than a grant may go
/// unused, since a master may follow a node before its first start there.
const ARRIVAL_PATIENCE: Duration = Duration::from_secs(35);

/// What wakes a follower.
#[derive(Clone, Copy)]
pub enum Activity {
    Wrote(ContainerId),
    Finished(ApplicationId),
}

/// Streams an application's logs.
pub fn read(node: Arc<Handle>, application: ApplicationId, request: ReadLogsRequest) -> Pieces<LogChunk> {
    let ReadLogsRequest { follow, container, tail_bytes } = request;
    let (sender, receiver) = mpsc::channel(1);
    let mut reader =
        Reader { node, application, container, tail_bytes, sent: HashMap::new(), sender: sender.clone() };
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

/// A container, and an index into [`STREAMS`].
type Log = (ContainerId, usize);

fn logs_of(container: ContainerId) -> impl Iterator<Item = Log> {
    (0..STREAMS.len()).map(move |stream| (container, stream))
}

struct Reader {
    node: Arc<Handle>,
    application: ApplicationId,
    container: Option<ContainerId>,
    tail_bytes: u64,
    /// How much has been sent of each log that has anything.
    sent: HashMap<Log, u64>,
    sender: mpsc::Sender<Result<LogChunk, Status>>,
}

/// Gathers one application's activity, also while a slow follower holds its reader up.
struct Listener {
    activity: broadcast::Receiver<Activity>,
    application: ApplicationId,
    written: BTreeSet<Log>,
    /// The application has finished or some activity was missed, so all must be looked at again.
    is_stale: bool,
}

impl Listener {
    async fn hear_one(&mut self) {
        match self.activity.recv().await {
            Ok(Activity::Wrote(id)) if id.application_id() == self.application => {
                self.written.extend(logs_of(id));
            }
            Ok(Activity::Wrote(_)) => {}
            Ok(Activity::Finished(id)) => self.is_stale |= id == self.application,
            Err(_) => self.is_stale = true,
        }
    }

    async fn until_news(&mut self) {
        while self.written.is_empty() && !self.is_stale {
            self.hear_one().await;
        }
    }

    async fn for_ever(&mut self) {
        while !self.is_stale {
            self.hear_one().await;
        }
        pending().await
    }
}

impl Reader {
    async fn follow(&mut self) -> Result<(), Status> {
        let activity = self.node.log_activity.upgrade().ok_or_else(|| self.node.shutting_down())?.subscribe();
        let mut listener =
            Listener { activity, application: self.application, written: BTreeSet::new(), is_stale: false };
        let mut may_yet_arrive = !self.node.layout.logs(self.application).exists();
        loop {
            listener.is_stale = false;
            let patience = match self.node.presence(self.application).await? {
                Presence::Live => Duration::MAX,
                Presence::Unknown if std::mem::take(&mut may_yet_arrive) => ARRIVAL_PATIENCE,
                Presence::Unknown | Presence::Finished => return self.send_all().await,
            };
            listener.written = self.list().await?;
            while !listener.is_stale {
                tokio::select! {
                    sent = self.send_new(std::mem::take(&mut listener.written)) => sent?,
                    () = listener.for_ever() => {}
                }
                listener.is_stale |= timeout(patience, listener.until_news()).await.is_err();
            }
        }
    }

    async fn list(&self) -> io::Result<BTreeSet<Log>> {
        // The folder may hold the logs of very many others. A log that is missing reads as empty.
        if let Some(only) = self.container.filter(|only| only.application_id() == self.application) {
            return Ok(logs_of(only).collect());
        }
        let folder = self.node.layout.logs(self.application);
        let parse = |name: &String| {
            let (container, stream) = name.split_once('.')?;
            Some((container.parse().ok()?, STREAMS.iter().position(|&known| known == stream)?))
        };
        let list = move || io::Result::Ok(names_in(&folder)?.iter().filter_map(parse).collect());
        let mut logs: BTreeSet<Log> = spawn_blocking(list).await??;
        logs.retain(|log| self.wants(log));
        if self.tail_bytes > 0 {
            let (middle, mut places) = (TAILED_LOGS..logs.len().saturating_sub(TAILED_LOGS), 0..);
            logs.retain(|log| {
                places.next().is_some_and(|at| !middle.contains(&at)) || self.sent.contains_key(log)
            });
        }
        Ok(logs)
    }

    fn wants(&self, log: &Log) -> bool {
        self.container.is_none_or(|only| only == log.0)
    }

    /// Counts all but the tail as sent, of each log that is new to this reader.
    async fn skip_to_tails(&mut self, logs: &VecDeque<Log>) -> io::Result<()> {
        let new = logs.iter().filter(|log| !self.sent.contains_key(log));
        let paths = Vec::from_iter(new.map(|&log| (log, self.node.layout.log(log.0, STREAMS[log.1]))));
        let tail = self.tail_bytes;
        let start =
            move |(log, path): (Log, PathBuf)| Some((log, path.metadata().ok()?.len().saturating_sub(tail)));
        self.sent.extend(spawn_blocking(move || Vec::from_iter(paths.into_iter().filter_map(start))).await?);
        Ok(())
    }

    async fn send_all(&mut self) -> Result<(), Status> {
        self.send_new(self.list().await?).await
    }

    /// Sends each log up to its present end, one after another.
    async fn send_new(&mut self, logs: BTreeSet<Log>) -> Result<(), Status> {
        let mut unread = VecDeque::from_iter(logs.into_iter().filter(|log| self.wants(log)));
        if self.tail_bytes > 0 {
            self.skip_to_tails(&unread).await?;
        }
        while !unread.is_empty() {
            let locate = |log: &Log| {
                (self.node.layout.log(log.0, STREAMS[log.1]), self.sent.get(log).copied().unwrap_or(0))
            };
            let places: Vec<_> = unread.iter().take(LOGS_PER_TRIP).map(locate).collect();
            for data in spawn_blocking(move || read_chunks(&places)).await.map_err(io::Error::from)?? {
                let (log, count) = (unread[0], data.len() as u64);
                if count < CHUNK_BYTES {
                    unread.pop_front();
                }
                if count > 0 {
                    *self.sent.entry(log).or_default() += count;
                    let chunk =
                        LogChunk { container: Some(log.0), name: STREAMS[log.1].into(), data: data.into() };
                    self.sender
                        .send(Ok(chunk))
                        .await
                        .map_err(|_| Status::cancelled("the reader has left"))?;
                }
            }
        }
        Ok(())
    }
}

/// Reads from one file after another, until it has a chunk's worth. Only the last may have more.
fn read_chunks(places: &[(PathBuf, u64)]) -> io::Result<Vec<Vec<u8>>> {
    let (mut chunks, mut bytes) = (Vec::new(), 0);
    for (path, offset) in places {
        bytes += chunks.push_mut(read_chunk(path, *offset)?).len() as u64;
        if bytes >= CHUNK_BYTES {
            break;
        }
    }
    Ok(chunks)
}

fn read_chunk(path: &Path, offset: u64) -> io::Result<Vec<u8>> {
    let mut data = Vec::new();
    let read = File::open(path).and_then(|mut file| {
        // Sized first, so that one read fills it.
        data.reserve_exact(file.metadata()?.len().saturating_sub(offset).min(CHUNK_BYTES) as usize);
        file.seek(SeekFrom::Start(offset))?;
        file.take(CHUNK_BYTES).read_to_end(&mut data)
    });
    match read {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(failed_to("read", path)(error)),
        _ => Ok(data),
    }
}
