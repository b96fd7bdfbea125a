//! Applications' timelines: one file for each, to which its masters' batches are added. None of it is held
//! in memory or touches the scheduler's task, and only a reader makes sense of the spans.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use prost::Message;
use ryarn_proto::time::now_millis;
use ryarn_proto::{ApplicationId, AttemptId, Span, SpanBatch, SpanState};
use ryarn_storage::Location;
use tokio::sync::{Mutex, Semaphore};
use tokio::task::spawn_blocking;
use tonic::Status;

use crate::cluster::attempt_is_over;
use crate::driver::Driver;
use crate::handle::stopped;
use crate::{Caller, Handle};

/// A file of this size takes no more.
const FULL_BYTES: u64 = 32 << 20;
/// Above this in all, the files that were written longest ago go.
const BUDGET_BYTES: u64 = 4 << 30;
/// Pruning comes after this many bytes, so no timer wakes for it.
const PRUNE_AFTER_BYTES: u64 = 256 << 20;
/// It also comes after this many new files, or an eighth of those that it kept last if that is more, since it
/// looks at every file.
const PRUNE_AFTER_FILES: u64 = 32;
/// What the last batches of ended applications may take while they wait for a slow store.
const BACKLOG_BYTES: usize = 64 << 20;
const MAX_TEXT_BYTES: usize = 512;
/// The applications of one lane take turns, so that a file has one writer, and the store only a few.
const LANES: usize = 16;

/// A batch as it is stored, after its length.
#[derive(Message)]
pub struct Entry {
    #[prost(uint32, tag = "1")]
    attempt: u32,
    /// Unix milliseconds.
    #[prost(uint64, tag = "2")]
    received_at: u64,
    #[prost(message, required, tag = "3")]
    batch: SpanBatch,
}

impl Entry {
    pub fn encode_batch(attempt: AttemptId, mut batch: SpanBatch) -> Vec<u8> {
        for Span { phase, node, note, .. } in &mut batch.spans {
            [phase, node, note]
                .into_iter()
                .for_each(|text| text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES)));
        }
        Self { attempt: attempt.number, received_at: now_millis(), batch }.encode_length_delimited_to_vec()
    }
}

/// All that is known of an application's spans.
#[derive(Default)]
pub struct Timeline {
    /// Each with the number of the attempt that reported it. Times are Unix milliseconds.
    pub spans: Vec<(u32, Span)>,
    /// Whether some were left out.
    pub is_partial: bool,
}

impl Timeline {
    /// An end stands in for its span's start, in whichever order the two were written.
    pub fn decode(mut file: &[u8]) -> Self {
        /// Bounds what a file of tiny spans can cost its reader.
        const MAX_SPANS: usize = 500_000;
        let (mut spans, mut origins) = (BTreeMap::<_, Span>::new(), BTreeMap::new());
        let mut is_partial = file.len() as u64 >= FULL_BYTES;
        while !file.is_empty() {
            let entry = Entry::decode_length_delimited(&mut file).ok().filter(|_| spans.len() < MAX_SPANS);
            let Some(Entry { attempt, received_at, batch }) = entry else {
                is_partial = true;
                break;
            };
            is_partial |= batch.partial;
            // The batch that was least delayed says best when the master's clock started.
            let origin = origins.entry(attempt).or_insert(u64::MAX);
            *origin = received_at.saturating_sub(batch.now).min(*origin);
            for span in batch.spans {
                if span.state() != SpanState::Running || !spans.contains_key(&(attempt, span.id)) {
                    spans.insert((attempt, span.id), span);
                }
            }
        }
        let date = |((attempt, _), mut span): ((u32, u32), Span)| {
            span.started_at = span.started_at.saturating_add(origins[&attempt]);
            span.ended_at = span.ended_at.saturating_add(origins[&attempt]).max(span.started_at);
            (attempt, span)
        };
        Self { spans: spans.into_iter().map(date).collect(), is_partial }
    }
}

pub struct Timelines {
    /// Absent if nothing is to outlive the process.
    folder: Option<Location>,
    lanes: [Mutex<()>; LANES],
    backlog: Arc<Semaphore>,
    /// Each timeline that is being read takes several times its file's size.
    readers: Semaphore,
    written_since_pruning: AtomicU64,
    files_kept: AtomicU64,
}

fn unusable(cause: io::Error) -> Status {
    Status::internal(format!("the ResourceManager cannot use its folder of timelines: {cause}"))
}

/// Returns what that counts towards pruning, a new file counting as `new_file_bytes`. A local file is not
/// synced: no job should wait for the disk behind a timeline.
fn append(folder: &Location, id: ApplicationId, entry: &[u8], new_file_bytes: u64) -> io::Result<u64> {
    let file = folder.join(id.to_string());
    let length = file.find()?.map(|status| status.version.length);
    if length >= Some(FULL_BYTES) {
        return Ok(0);
    }
    if length.is_none() {
        folder.make_folders()?;
    }
    if let Some(path) = file.local_path() {
        let mut file = fs::File::options().append(true).create(true).open(path)?;
        // On a full disk, half an entry would hide all the later ones.
        file.write_all(entry).inspect_err(|_| drop(file.set_len(length.unwrap_or(0))))?;
    } else {
        let (mut writer, before) = match length {
            None => (file.create()?, Vec::new()),
            Some(_) if file.is_on_s3() => (file.replace()?, file.read()?),
            Some(_) => (file.append()?, Vec::new()),
        };
        writer.write_all(&before).and_then(|()| writer.write_all(entry))?;
        writer.finish()?;
    }
    Ok(entry.len() as u64 + if length.is_none() { new_file_bytes } else { 0 })
}

impl Timelines {
    pub fn new(folder: Option<Location>) -> Self {
        Self {
            folder,
            lanes: Default::default(),
            backlog: Arc::new(Semaphore::new(BACKLOG_BYTES)),
            readers: Semaphore::new(2),
            // An earlier daemon may have left some to prune.
            written_since_pruning: PRUNE_AFTER_BYTES.into(),
            files_kept: 0.into(),
        }
    }

    fn new_file_bytes(&self) -> u64 {
        PRUNE_AFTER_BYTES / PRUNE_AFTER_FILES.max(self.files_kept.load(Ordering::Relaxed) / 8)
    }

    fn lane(&self, id: ApplicationId) -> &Mutex<()> {
        &self.lanes[id.sequence as usize % LANES]
    }
}

impl Handle {
    /// Adds to the timeline of the calling master's application.
    pub async fn report_spans(&self, caller: &Caller, batch: SpanBatch) -> Result<(), Status> {
        let (attempt, started) = (caller.master()?, Instant::now());
        let entry = Entry::encode_batch(attempt, batch);
        if !self.call(move |driver| Ok(driver.cluster.is_current(attempt))).await? {
            return Err(attempt_is_over(attempt));
        }
        // On a task of its own, so that the lane stays taken even if the caller leaves.
        tokio::spawn(self.clone().write_spans(attempt.application_id(), entry)).await.map_err(stopped)??;
        // A master that floods leaves its lane to others for half of the time.
        tokio::time::sleep(started.elapsed()).await;
        Ok(())
    }

    /// Adds the batch that came with an outcome, in the background.
    pub(crate) fn add_last_spans(&self, attempt: AttemptId, batch: SpanBatch) {
        let (id, entry, handle) =
            (attempt.application_id(), Entry::encode_batch(attempt, batch), self.clone());
        let Ok(room) = self.timelines.backlog.clone().try_acquire_many_owned(entry.len() as u32) else {
            return tracing::warn!(
                application = %id, "the end of a timeline is lost: the file area is far behind"
            );
        };
        tokio::spawn(async move {
            if let Err(refusal) = handle.write_spans(id, entry).await {
                tracing::warn!(application = %id, cause = refusal.message(), "the end of a timeline is lost");
            }
            drop(room);
        });
    }

    async fn write_spans(self, id: ApplicationId, entry: Vec<u8>) -> Result<(), Status> {
        let Some(folder) = self.timelines.folder.clone() else { return Ok(()) };
        let new_file_bytes = self.timelines.new_file_bytes();
        let charge = {
            let (_turn, folder) = (self.timelines.lane(id).lock().await, folder.clone());
            spawn_blocking(move || append(&folder, id, &entry, new_file_bytes))
                .await
                .map_err(stopped)?
                .map_err(unusable)?
        };
        let written = &self.timelines.written_since_pruning;
        if written.fetch_add(charge, Ordering::Relaxed) + charge >= PRUNE_AFTER_BYTES {
            written.store(0, Ordering::Relaxed);
            tokio::spawn(async move {
                if let Err(refusal) = self.prune_timelines(folder).await {
                    tracing::warn!(cause = refusal.message(), "cannot prune the timelines");
                }
            });
        }
        Ok(())
    }

    /// Removes those of forgotten applications, and the oldest beyond the budget.
    async fn prune_timelines(&self, folder: Location) -> Result<(), Status> {
        // Listed first, so that each file's application is either in the search or forgotten.
        let mut files = spawn_blocking(move || folder.list()).await.map_err(stopped)?.map_err(unusable)?;
        let known = self.search(&Caller::User(self.owner.to_string()), |entry| Some(entry.id)).await?;
        let remove = move || {
            files.sort_by_key(|file| std::cmp::Reverse(file.modified));
            let (mut kept_files, mut kept_bytes) = (0, 0);
            for file in files {
                let Ok(id) = file.location.name().to_string_lossy().parse::<ApplicationId>() else {
                    continue;
                };
                let is_known = known.binary_search_by(|other| id.cmp(other)).is_ok();
                kept_bytes += if is_known { file.version.length } else { 0 };
                if !is_known || kept_bytes > BUDGET_BYTES {
                    let _ = file.location.remove();
                } else {
                    kept_files += 1;
                }
            }
            kept_files
        };
        self.timelines.files_kept.store(spawn_blocking(remove).await.map_err(stopped)?, Ordering::Relaxed);
        Ok(())
    }

    /// Reads an application's timeline, and has `present` turn it into an answer, off the runtime's threads.
    pub(crate) async fn timeline<T: Send + 'static>(
        &self,
        caller: &Caller,
        id: ApplicationId,
        present: impl FnOnce(Timeline) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let viewer = self.identify(caller).await?;
        // Anyone may look at an application whose record is unreadable, but its timeline is still its user's.
        let check = move |Driver { cluster, .. }: &mut Driver| {
            viewer.record(cluster, id).map(|record| viewer.is_owner || !record.user.is_empty())
        };
        if !self.call(check).await? {
            return Ok(present(Timeline::default()));
        }
        let _reader = self.timelines.readers.acquire().await;
        let file = self.timelines.folder.as_ref().map(|folder| folder.join(id.to_string()));
        let read = move || match file.map(|file| file.read()).transpose() {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map_err(unusable),
        };
        let bytes = {
            let _turn = self.timelines.lane(id).lock().await;
            spawn_blocking(read).await.map_err(stopped)??.unwrap_or_default()
        };
        spawn_blocking(move || present(Timeline::decode(&bytes))).await.map_err(stopped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(attempt: u32, received_at: u64, now: u64, state: SpanState) -> Vec<u8> {
        let span = Span { started_at: 10, ended_at: now, state: state.into(), ..Span::default() };
        Entry { attempt, received_at, batch: SpanBatch { now, spans: vec![span], partial: false } }
            .encode_length_delimited_to_vec()
    }

    #[test]
    fn batches_may_be_late_repeated_or_torn() {
        let file = [
            entry(1, 1050, 50, SpanState::Failed),
            entry(1, 1900, 20, SpanState::Running),
            entry(1, 1950, 50, SpanState::Failed),
            entry(2, 5030, 30, SpanState::Succeeded),
        ]
        .concat();
        let Timeline { spans, is_partial } = Timeline::decode(&file);
        let seen = Vec::from_iter(
            spans.iter().map(|(attempt, it)| (*attempt, it.started_at, it.ended_at, it.state())),
        );
        assert_eq!(seen, [(1, 1010, 1050, SpanState::Failed), (2, 5010, 5030, SpanState::Succeeded)]);
        assert!(!is_partial);

        let torn = Timeline::decode(&file[..file.len() - 1]);
        assert!(torn.is_partial && torn.spans.len() == 1);
    }

    #[test]
    fn a_full_file_takes_no_more() {
        let folder = tempfile::tempdir().unwrap();
        let (folder, id) = (Location::local(folder.path().join("new")).unwrap(), ApplicationId::default());
        let half = vec![0; FULL_BYTES as usize / 2];
        let charges = [(); 3].map(|()| append(&folder, id, &half, 7).unwrap());
        assert_eq!(charges, [FULL_BYTES / 2 + 7, FULL_BYTES / 2, 0]);
    }
}
