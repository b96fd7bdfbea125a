//! Uploading an object in parts, several at once, while its content is still being made.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};
use std::mem;

use bytes::{Bytes, BytesMut};
use object_store::PutMode;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use tokio::task::JoinHandle;

use super::Client;
use crate::Sink;
use crate::remote::{failure, runtime, wait};

/// S3's limits: no part but the last may be smaller, and there may be no more.
const SMALLEST_PART: usize = 5 << 20;
const MAX_PARTS: usize = 10_000;
/// Parts grow by their first size after each so many, so that even a huge object needs few enough.
const PARTS_PER_SIZE: usize = 1000;
const BUFFERS: usize = 4;

pub(super) struct Upload {
    client: Client,
    key: Path,
    /// `None` before the first part, and once the upload is no longer this value's to abort.
    id: Option<String>,
    filling: BytesMut,
    /// Each gives its part's tag, and its buffer back.
    sending: VecDeque<JoinHandle<io::Result<(String, Bytes)>>>,
    tags: Vec<String>,
    length: u64,
    /// So that no later part can take a failed one's place.
    has_failed: bool,
}

/// An upload that has all its parts.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Uploaded {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, repeated, tag = "2")]
    pub tags: Vec<String>,
    #[prost(uint64, tag = "3")]
    pub length: u64,
}

impl Upload {
    pub fn new(client: Client, key: Path) -> Self {
        let (filling, sending, tags) = Default::default();
        Self { client, key, id: None, filling, sending, tags, length: 0, has_failed: false }
    }

    pub fn id(&mut self) -> io::Result<String> {
        let Self { client, key, .. } = &*self;
        let known = self.id.clone();
        let id = known.map_or_else(|| wait(client.call(|| client.store.create_multipart(key))), Ok)?;
        Ok(self.id.insert(id).clone())
    }

    fn parts_begun(&self) -> usize {
        self.tags.len() + self.sending.len()
    }

    fn part_bytes(&self) -> usize {
        SMALLEST_PART.max(self.client.allowance.buffer_bytes / BUFFERS)
            * (1 + self.parts_begun() / PARTS_PER_SIZE)
    }

    fn send_part(&mut self) -> io::Result<()> {
        let (client, key, id, index) =
            (self.client.clone(), self.key.clone(), self.id()?, self.parts_begun());
        if index == MAX_PARTS {
            return Err(failure(
                ErrorKind::FileTooLarge,
                "it is too large for one object; use more reducers",
            ));
        }
        let content = mem::take(&mut self.filling).freeze();
        self.sending.push_back(runtime()?.spawn(async move {
            let part =
                client.call(|| client.store.put_part(&key, &id, index, content.clone().into())).await?;
            Ok((part.content_id, content))
        }));
        Ok(())
    }

    /// Waits until at most `limit` parts are on their way, and takes a buffer over from one that has arrived.
    fn settle(&mut self, limit: usize) -> io::Result<()> {
        while let Some(oldest) = self.sending.front()
            && (self.sending.len() > limit || oldest.is_finished() && self.filling.capacity() == 0)
            && let Some(oldest) = self.sending.pop_front()
        {
            let (tag, buffer) = wait(async { oldest.await? })?;
            self.tags.push(tag);
            self.filling = buffer.try_into_mut().unwrap_or_default();
            self.filling.clear();
        }
        Ok(())
    }

    fn flush_part(&mut self, still_sending: usize) -> io::Result<()> {
        if mem::replace(&mut self.has_failed, true) {
            return Err(failure(ErrorKind::Other, "an earlier part could not be sent"));
        }
        self.send_part().and_then(|()| self.settle(still_sending))?;
        self.has_failed = false;
        Ok(())
    }

    /// Sends the rest. The upload is aborted on drop unless it is then [released](Self::release).
    pub fn send_all(&mut self) -> io::Result<Uploaded> {
        self.flush_part(0)?;
        Ok(Uploaded { id: self.id()?, tags: self.tags.clone(), length: self.length })
    }

    pub fn release(&mut self) {
        self.id = None;
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.filling.len() >= self.part_bytes() {
            let buffers = self.client.allowance.buffer_bytes / self.part_bytes();
            self.flush_part(buffers.max(2) - 1)?;
        }
        let room = self.part_bytes() - self.filling.len();
        let bytes = &bytes[..bytes.len().min(room)];
        self.filling.reserve(room);
        self.filling.extend_from_slice(bytes);
        self.length += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Sink for Upload {
    fn finish(mut self: Box<Self>) -> io::Result<u64> {
        if self.id.is_none() && !self.has_failed {
            self.client.put(&self.key, mem::take(&mut self.filling), PutMode::Overwrite)?;
        } else {
            let uploaded = self.send_all()?;
            self.client.complete(&self.key, &uploaded)?;
            self.release();
        }
        Ok(self.length)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.sending.iter().for_each(JoinHandle::abort);
        if let Some(id) = &self.id {
            let _ = wait(async { Ok(self.client.store.abort_multipart(&self.key, id).await) });
        }
    }
}

impl Client {
    /// Safe to repeat. Fails with `NotFound` if the upload was aborted.
    pub(super) fn complete(&self, key: &Path, upload: &Uploaded) -> io::Result<()> {
        let parts = || upload.tags.iter().map(|tag| PartId { content_id: tag.clone() }).collect();
        match wait(self.call(|| self.store.complete_multipart(key, &upload.id, parts()))) {
            Ok(_) => Ok(()),
            // An upload that is complete is no longer known.
            Err(error) => match self.head(key)? {
                Some(object) if object.size == upload.length && error.kind() == ErrorKind::NotFound => Ok(()),
                _ => Err(error),
            },
        }
    }

    /// Safe to repeat, and harmless once the upload is complete.
    pub(super) fn abort(&self, key: &Path, id: &String) -> io::Result<()> {
        match wait(self.call(|| self.store.abort_multipart(key, id))) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            aborted => aborted,
        }
    }
}
