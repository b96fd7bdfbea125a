//! Containers' logs that have been copied from their nodes, so that they outlast them.
//!
//! They pass through this daemon both ways. So only it needs the right to the storage, and it decides who reads.

pub(crate) mod shelf;

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ryarn_proto::{ApplicationId, CollectedLogs, LogChunk, LogDelivery, required};
use ryarn_storage::Location;
use shelf::{Entry, Shelf};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_stream::{Stream, StreamExt};
use tonic::Status;

use crate::driver::Driver;
use crate::handle::{stopped, unknown};
use crate::{Caller, Handle};

/// Each transfer holds a thread, and the buffers of a remote file.
const DELIVERIES_AT_ONCE: usize = 4;
const READS_AT_ONCE: usize = 8;
/// How long a peer that does nothing may keep its place.
const IDLE_PATIENCE: Duration = Duration::from_secs(600);
/// The same for a reader, once others wait for one.
const IDLE_PATIENCE_IN_A_CROWD: Duration = Duration::from_secs(10);
const PRUNING_INTERVALS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(3600));

pub struct Collection {
    shelf: Shelf,
    retention: Duration,
    deliveries: Semaphore,
    reads: Semaphore,
}

fn storage_failed(cause: io::Error) -> Status {
    Status::internal(format!("the ResourceManager's storage for logs fails: {cause}"))
}

impl Collection {
    /// Touches nothing, so that storage which is down keeps no cluster from starting.
    pub fn new(root: Location, retention: Duration) -> Self {
        Self {
            shelf: Shelf { root },
            retention,
            deliveries: Semaphore::new(DELIVERIES_AT_ONCE),
            reads: Semaphore::new(READS_AT_ONCE),
        }
    }

    pub async fn prune_for_ever(self: Arc<Self>) -> anyhow::Result<()> {
        loop {
            let expiry = SystemTime::now().checked_sub(self.retention).unwrap_or(SystemTime::UNIX_EPOCH);
            let shelf = self.shelf.clone();
            if let Err(cause) = spawn_blocking(move || shelf.prune(expiry)).await? {
                tracing::warn!("cannot prune the collected logs: {cause}");
            }
            tokio::time::sleep(self.retention.clamp(PRUNING_INTERVALS.0, PRUNING_INTERVALS.1)).await;
        }
    }

    async fn send(
        &self,
        entry: Entry,
        reader: &mpsc::Sender<Result<LogChunk, Status>>,
    ) -> Result<(), Status> {
        let _place = self.reads.acquire().await;
        let (sender, mut chunks) = mpsc::channel(1);
        let reading = spawn_blocking(move || entry.read(|chunk| sender.blocking_send(chunk).is_ok()));
        while let Some(chunk) = chunks.recv().await {
            let mut idle = Duration::ZERO;
            let room = loop {
                if let Ok(room) = timeout(IDLE_PATIENCE_IN_A_CROWD, reader.reserve()).await {
                    break room.map_err(|_| Status::cancelled("the reader has left"))?;
                }
                idle += IDLE_PATIENCE_IN_A_CROWD;
                if idle >= IDLE_PATIENCE || self.reads.available_permits() == 0 {
                    return Err(Status::deadline_exceeded("the logs were left unread; save them to a file"));
                }
            };
            room.send(Ok(chunk));
        }
        reading.await.map_err(stopped)?.map_err(storage_failed)
    }
}

impl Handle {
    fn collection(&self) -> Result<&Arc<Collection>, Status> {
        let refusal = || Status::failed_precondition("this cluster collects no logs; see `collect_logs_to`");
        self.collection.as_ref().ok_or_else(refusal)
    }

    /// Stores the calling node's logs of one application, in place of those that it sent before.
    pub async fn collect_logs(
        &self,
        caller: &Caller,
        mut incoming: impl Stream<Item = Result<LogDelivery, Status>> + Unpin,
    ) -> Result<(), Status> {
        let (node, collection) = (caller.node()?, self.collection()?);
        let first = incoming.try_next().await?.unwrap_or_default();
        let id = required(first.application, "application")?;
        let user = move |it: &mut Driver| {
            let user = it.cluster.record(id).map(|record| record.user.clone());
            user.filter(|user| !user.is_empty()).ok_or_else(|| unknown(id))
        };
        let (user, shelf) = (self.call(user).await?, collection.shelf.clone());

        let _place = collection.deliveries.acquire().await;
        let (sender, mut deliveries) = mpsc::channel::<LogDelivery>(1);
        let writing = spawn_blocking(move || {
            let mut draft = shelf.begin(id, CollectedLogs { node, whole: first.whole }, &user)?;
            while let Some(LogDelivery { chunk, end, .. }) = deliveries.blocking_recv() {
                chunk.map(|chunk| draft.add(&chunk)).transpose()?;
                if end {
                    return draft.finish();
                }
            }
            Err(io::Error::other("the node has stopped sending"))
        });
        while let Ok(Some(Ok(delivery))) = timeout(IDLE_PATIENCE, incoming.next()).await
            && sender.send(delivery).await.is_ok()
        {}
        drop(sender);
        let written = writing.await.map_err(stopped)?;
        written.map_err(storage_failed).inspect_err(|failure| {
            tracing::warn!(application = %id, cause = failure.message(), "cannot collect logs");
        })
    }

    /// Once an application is forgotten, so is its queue: only its user and the cluster's owner may read then.
    async fn readable_entries(&self, caller: &Caller, id: ApplicationId) -> Result<Vec<Entry>, Status> {
        let viewer = self.identify(caller).await?;
        let check = move |Driver { cluster, .. }: &mut Driver| {
            let record = cluster.record(id).map(|_| viewer.record(cluster, id)).transpose()?;
            Ok((record.map(|record| record.user.clone()), viewer))
        };
        let (cleared_for, viewer) = self.call(check).await?;
        let Some(shelf) = self.collection.as_ref().map(|it| it.shelf.clone()) else { return Ok(Vec::new()) };
        let entries =
            spawn_blocking(move || shelf.list(id)).await.map_err(stopped)?.map_err(storage_failed)?;
        let may_read =
            |user: &String| viewer.is_owner || *user == viewer.user || cleared_for.as_ref() == Some(user);
        match entries.iter().find(|entry| !may_read(&entry.user)) {
            None => Ok(entries),
            Some(Entry { user, .. }) => Err(Status::permission_denied(format!(
                "{id} belongs to {user}; only that user and the cluster's owner may read its logs"
            ))),
        }
    }

    /// The nodes whose logs of an application have been collected, in order of name. There are none if the
    /// cluster collects none. The application may be one that is otherwise forgotten.
    pub async fn list_collected_logs(
        &self,
        caller: &Caller,
        id: ApplicationId,
    ) -> Result<Vec<CollectedLogs>, Status> {
        Ok(self.readable_entries(caller, id).await?.into_iter().map(|entry| entry.logs).collect())
    }

    /// Sends what was collected from one node, as the node itself would: one log after another.
    pub async fn read_collected_logs(
        &self,
        caller: &Caller,
        id: ApplicationId,
        node: &str,
    ) -> Result<mpsc::Receiver<Result<LogChunk, Status>>, Status> {
        let entry =
            self.readable_entries(caller, id).await?.into_iter().find(|entry| entry.logs.node == node);
        let entry = entry
            .ok_or_else(|| Status::not_found(format!("no logs of {id} were collected from {node:?}")))?;
        let (collection, (reader, chunks)) = (self.collection()?.clone(), mpsc::channel(1));
        tokio::spawn(async move {
            if let Err(failure) = collection.send(entry, &reader).await {
                let _ = reader.send(Err(failure)).await;
            }
        });
        Ok(chunks)
    }
}
