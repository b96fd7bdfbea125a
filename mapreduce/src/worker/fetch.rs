//! Copying runs from another node: one request for the maps' index entries, and one for their data.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow};
use bytes::{Buf, Bytes, BytesMut};
use ryarn_proto::channel::{Channel, describe};
use ryarn_proto::container_service_client::ContainerServiceClient;
use ryarn_proto::{Chunk, FetchRequest, FileRange, NodeAccess};
use tokio::sync::mpsc::UnboundedSender;
use tonic::{Code, Status, Streaming};

use crate::engine::{Extent, MapFiles, Run, Store, prefer_huge_pages};
use crate::failure::UnreadableMaps;
use crate::task::JobContext;

/// How long a node may send nothing.
const PATIENCE: Duration = Duration::from_secs(30);
/// A restarting node refuses at once. One that was silent this long before a fetch failed is cut off, or frozen.
const UNANSWERED: Duration = Duration::from_secs(5);
/// The pauses before each new try at a node that does not answer, which may be restarting.
const RETRY_MILLIS: [u64; 6] = [50, 200, 500, 1000, 2000, 4000];

/// One map's output.
pub(super) struct Wanted {
    pub map: u32,
    pub attempt: Arc<str>,
}

/// Where a reduce's fetched runs go: into memory while it lasts, then into one file.
#[derive(Clone)]
pub(super) struct Landing {
    job: Arc<JobContext>,
    space: Arc<Mutex<Space>>,
}

#[derive(Default)]
struct Space {
    memory: Option<BytesMut>,
    file: Option<Arc<File>>,
    file_length: u64,
}

enum Place {
    Memory(BytesMut),
    File(Arc<File>, u64),
}

impl Landing {
    pub fn new(job: Arc<JobContext>) -> Self {
        Self { job, space: Arc::default() }
    }

    fn space(&self) -> MutexGuard<'_, Space> {
        self.space.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes back the last reduce's memory, which is cheaper than fresh.
    pub fn reuse(&self) {
        let mut space = self.space();
        let memory = space.memory.take();
        let reclaim =
            |mut memory: BytesMut| memory.try_reclaim(self.job.tuning.fetch_bytes).then_some(memory);
        *space = Space { memory: memory.and_then(reclaim), ..Space::default() };
    }

    fn place(&self, length: u64) -> Result<Place> {
        let mut space = self.space();
        let memory = space.memory.get_or_insert_with(|| {
            let mut memory = BytesMut::with_capacity(self.job.tuning.fetch_bytes);
            prefer_huge_pages(memory.spare_capacity_mut());
            memory
        });
        if length <= memory.capacity() as u64 {
            let rest = memory.split_off(length as usize);
            return Ok(Place::Memory(std::mem::replace(memory, rest)));
        }
        let file = match &space.file {
            Some(file) => file.clone(),
            None => {
                Arc::new(tempfile::tempfile_in(&self.job.scratch).context("cannot store fetched map output")?)
            }
        };
        let offset = space.file_length;
        (space.file, space.file_length) = (Some(file.clone()), offset.saturating_add(length));
        Ok(Place::File(file, offset))
    }
}

/// Why a fetch stopped.
enum Fault {
    /// The node's, at the map with this index in the request.
    Source(usize, Status),
    Own(Error),
}

/// When to ask a node again.
#[derive(Default)]
struct Retries {
    in_a_row: usize,
}

impl Retries {
    /// The pause after a try that failed, or `None` to give the node up.
    fn pause(&mut self, has_landed_a_run: bool, silence: Duration) -> Option<Duration> {
        let earlier = if has_landed_a_run { 0 } else { self.in_a_row };
        self.in_a_row = earlier + 1;
        RETRY_MILLIS
            .get(earlier)
            .filter(|_| silence < UNANSWERED)
            .map(|&millis| Duration::from_millis(millis))
    }
}

/// Takes each map's number and run as it arrives, so that none is lost if the rest of its batch is.
pub(super) type Landed = UnboundedSender<(u32, Run)>;

#[derive(Clone)]
pub(super) struct Fetcher(ContainerServiceClient<Channel>);

/// One batch on its way.
struct Transfer {
    node: ContainerServiceClient<Channel>,
    partition: u32,
    landing: Landing,
    landed: Landed,
    landed_count: usize,
    /// When this try began, or the node last sent anything.
    heard: Instant,
}

impl Fetcher {
    pub fn open(access: &NodeAccess, ca_certificate: &str) -> Result<Self> {
        Ok(Self(ContainerServiceClient::new(access.open(ca_certificate)?)))
    }

    pub async fn fetch(
        self,
        wanted: Vec<Wanted>,
        partition: u32,
        landing: Landing,
        landed: Landed,
    ) -> Result<()> {
        let mut transfer =
            Transfer { node: self.0, partition, landing, landed, landed_count: 0, heard: Instant::now() };
        let mut retries = Retries::default();
        loop {
            let landed_before = transfer.landed_count;
            let rest = &wanted[landed_before..];
            let (index, status) = match transfer.try_fetch(rest).await {
                Ok(()) => return Ok(()),
                Err(Fault::Own(error)) => return Err(error),
                Err(Fault::Source(index, status)) => (index, status),
            };
            let pause = retries.pause(transfer.landed_count > landed_before, transfer.heard.elapsed());
            let blamed = match (status.code(), pause) {
                (Code::NotFound | Code::OutOfRange | Code::DataLoss, _) => &rest[index..=index],
                (_, None) => &wanted[transfer.landed_count..],
                (_, Some(pause)) => {
                    tokio::time::sleep(pause).await;
                    continue;
                }
            };
            let blamed = UnreadableMaps(blamed.iter().map(|map| map.attempt.clone()).collect());
            return Err(anyhow!(describe(&status)).context(blamed));
        }
    }
}

impl Transfer {
    async fn try_fetch(&mut self, wanted: &[Wanted]) -> Result<(), Fault> {
        self.heard = Instant::now();
        let partition = self.partition;
        let range =
            |name: &Path, offset, length| FileRange { name: name.display().to_string(), offset, length };
        let files: Vec<_> = wanted.iter().map(|map| MapFiles::new(Path::new(""), &map.attempt)).collect();
        let entry =
            |files: &MapFiles| range(&files.index, Extent::entry_offset(partition), Extent::ENCODED as u64);
        let mut reply = self.request(files.iter().map(entry).collect()).await?;
        let mut extents = Vec::with_capacity(wanted.len());
        for index in 0..wanted.len() {
            let mut entry = Vec::with_capacity(Extent::ENCODED);
            while entry.len() < Extent::ENCODED {
                entry.extend_from_slice(&reply.next((Extent::ENCODED - entry.len()) as u64, index).await?);
            }
            let damaged = |error: Error| Fault::Source(index, Status::data_loss(error.to_string()));
            extents.push(Extent::decode(&entry).map_err(damaged)?);
            self.heard = Instant::now();
        }

        let ranges = files.iter().zip(&extents).filter(|(_, extent)| extent.length > 0);
        let ranges = ranges.map(|(files, extent)| range(&files.data, extent.offset, extent.length));
        let mut reply = self.request(ranges.collect()).await?;
        for (index, (map, extent)) in wanted.iter().zip(extents).enumerate() {
            let mut place = self.landing.place(extent.length).map_err(Fault::Own)?;
            let mut received = 0;
            while received < extent.length {
                let bytes = reply.next(extent.length - received, index).await?;
                self.heard = Instant::now();
                match &mut place {
                    Place::Memory(memory) => memory.extend_from_slice(&bytes),
                    Place::File(file, offset) => file
                        .write_all_at(&bytes, *offset + received)
                        .context("cannot store fetched map output")
                        .map_err(Fault::Own)?,
                }
                received += bytes.len() as u64;
            }
            let (store, offset) = match place {
                Place::Memory(memory) => (Store::Memory(memory.freeze()), 0),
                Place::File(file, offset) => (Store::File(file), offset),
            };
            let run = Run { store, extent: Extent { offset, ..extent }, origin: Some(map.attempt.clone()) };
            // Nobody listens once the node has been given up.
            let _ = self.landed.send((map.map, run));
            self.landed_count += 1;
        }
        Ok(())
    }

    async fn request(&mut self, ranges: Vec<FileRange>) -> Result<Reply, Fault> {
        let chunks = patiently(self.node.fetch(FetchRequest { ranges })).await;
        Ok(Reply {
            chunks: chunks.map_err(|status| Fault::Source(0, status))?.into_inner(),
            chunk: Bytes::new(),
        })
    }
}

async fn patiently<T>(call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    let silent = |_| Err(Status::deadline_exceeded(format!("the node sent nothing for {PATIENCE:?}")));
    tokio::time::timeout(PATIENCE, call).await.unwrap_or_else(silent)
}

struct Reply {
    chunks: Streaming<Chunk>,
    chunk: Bytes,
}

impl Reply {
    /// From one to `most` more bytes, of the map with this index.
    async fn next(&mut self, most: u64, index: usize) -> Result<Bytes, Fault> {
        while !self.chunk.has_remaining() {
            let chunk = patiently(self.chunks.message()).await;
            let chunk = chunk
                .and_then(|chunk| chunk.ok_or_else(|| Status::unavailable("the node's answer ended early")));
            self.chunk = chunk.map_err(|status| Fault::Source(index, status))?.data;
        }
        Ok(self.chunk.split_to(most.min(self.chunk.len() as u64) as usize))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_refuses_is_tried_for_seconds_and_afresh_after_each_run_that_it_yields() {
        let mut retries = Retries::default();
        for _ in 0..3 {
            let first = retries.pause(true, Duration::ZERO);
            let pauses = std::iter::successors(first, |_| retries.pause(false, Duration::ZERO));
            assert_eq!(pauses.sum::<Duration>(), Duration::from_millis(7750));
        }
    }

    #[test]
    fn a_node_that_lets_a_connection_time_out_is_not_tried_again() {
        for has_landed_a_run in [false, true] {
            assert_eq!(Retries::default().pause(has_landed_a_run, Duration::from_secs(10)), None);
        }
    }
}
