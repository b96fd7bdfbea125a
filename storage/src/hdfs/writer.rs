//! Writing a file on HDFS, and going on after the faults at which the library stops.
//!
//! The library mends a pipeline that breaks, but not one that starts with a dead data node, which a NameNode
//! hands out for minutes before it notices. That shows within a block's first packets. So the latest bytes are
//! kept, and the file is opened again to get other data nodes.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use bytes::Bytes;
use hdfs_native::file::FileWriter;
use hdfs_native::{HdfsError, WriteOptions};

use super::{Hdfs, explain};
use crate::Sink;
use crate::remote::wait;

/// More than the 100 packets of 64 KiB that the library queues.
const KEPT_BYTES: u64 = 8 << 20;
/// In close succession.
const MAX_FAILURES: u32 = 20;
/// After this many, the cluster may have no other data node, so the file goes on with one copy less.
const FAILURES_WITH_ALL_COPIES: u32 = 3;
/// Data nodes learn of a recovery by their heartbeats.
const RECOVERY_PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct OpenFile {
    hdfs: Hdfs,
    path: String,
    /// `None` while it is being replaced.
    writer: Option<FileWriter>,
    length: u64,
    /// The file's end, from `kept_from` on.
    kept: VecDeque<Bytes>,
    kept_from: u64,
    failures: u32,
    /// While the file has fewer copies, how many it should have.
    wanted_copies: Option<u32>,
}

fn new_file(overwrite: bool) -> WriteOptions {
    WriteOptions::default().create_parent(false).overwrite(overwrite)
}

fn open(writer: &mut Option<FileWriter>) -> io::Result<&mut FileWriter> {
    writer.as_mut().ok_or_else(|| io::Error::other("an earlier write has failed"))
}

impl OpenFile {
    pub fn create(hdfs: &Hdfs, path: &str) -> io::Result<Self> {
        let create = |is_repeat| async move {
            let was_made =
                is_repeat && hdfs.client.get_file_info(path).await.is_ok_and(|file| file.length == 0);
            hdfs.client.create(path, new_file(was_made)).await
        };
        Ok(Self::new(hdfs, path, wait(hdfs.call(create))?, 0))
    }

    pub fn append(hdfs: &Hdfs, path: &str) -> io::Result<Self> {
        let writer = wait(async { hdfs.client.append(path).await.map_err(explain) })?;
        let length = wait(hdfs.call(|_| hdfs.client.get_file_info(path)))?.length;
        Ok(Self::new(hdfs, path, writer, length as u64))
    }

    fn new(hdfs: &Hdfs, path: &str, writer: FileWriter, length: u64) -> Self {
        let (hdfs, path, writer, kept) = (hdfs.clone(), path.into(), Some(writer), VecDeque::new());
        Self { hdfs, path, writer, length, kept, kept_from: length, failures: 0, wanted_copies: None }
    }

    /// Leaves a new writer that has been given all that the old one was.
    async fn recover(&mut self, cause: HdfsError) -> io::Result<()> {
        let mut cause = explain(cause);
        while cause.kind() == ErrorKind::Other && self.failures < MAX_FAILURES {
            self.failures += 1;
            let Some(stored) = self.reopen().await? else { break };
            match self.replay(stored).await {
                Ok(()) => return Ok(()),
                Err(error) => cause = explain(error),
            }
        }
        Err(cause)
    }

    /// Says how much of the file is stored, unless more is missing than was kept.
    async fn reopen(&mut self) -> io::Result<Option<u64>> {
        // Dropping a writer ends the renewal of its file's lease, even if a newer writer has that file.
        self.writer = None;
        let (mut hdfs, path) = (self.hdfs.clone(), &*self.path);
        hdfs.allowance.patience = hdfs.allowance.patience.max(RECOVERY_PATIENCE);
        let client = &hdfs.client;
        let copies = hdfs.call(|_| client.get_file_info(path)).await?.replication.unwrap_or(1);
        let is_fewer = self.failures > FAILURES_WITH_ALL_COPIES && self.wanted_copies.is_none() && copies > 2;
        if is_fewer {
            self.wanted_copies = Some(copies);
        }
        let copies = copies - u32::from(is_fewer);
        if self.kept_from == 0 {
            self.writer = Some(hdfs.call(|_| client.create(path, new_file(true).replication(copies))).await?);
            return Ok(Some(0));
        }
        let close = |_| async move {
            match client.recover_lease(path).await? {
                true => Ok(client.get_file_info(path).await?.length as u64),
                false => Err(io::Error::other("the file is still being closed").into()),
            }
        };
        let stored = hdfs.call(close).await?;
        if !(self.kept_from..=self.length).contains(&stored) {
            return Ok(None);
        }
        hdfs.call(|_| client.set_replication(path, copies)).await?;
        self.writer = Some(client.append(path).await.map_err(explain)?);
        Ok(Some(stored))
    }

    async fn replay(&mut self, stored: u64) -> hdfs_native::Result<()> {
        let mut skipped = (stored - self.kept_from) as usize;
        for chunk in &self.kept {
            open(&mut self.writer)?.write_bytes(chunk.slice(skipped.min(chunk.len())..)).await?;
            skipped = skipped.saturating_sub(chunk.len());
        }
        Ok(())
    }
}

impl Write for OpenFile {
    /// The library sends the packets from its own task.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        while let Some(oldest) = self.kept.front().map(|chunk| chunk.len() as u64)
            && self.length - self.kept_from - oldest >= KEPT_BYTES
        {
            self.kept.pop_front();
            (self.kept_from, self.failures) = (self.kept_from + oldest, self.failures.saturating_sub(1));
        }
        let chunk = Bytes::copy_from_slice(bytes);
        self.kept.push_back(chunk.clone());
        self.length += bytes.len() as u64;
        wait(async {
            match open(&mut self.writer)?.write_bytes(chunk).await {
                Ok(_) => Ok(bytes.len()),
                Err(error) => self.recover(error).await.map(|()| bytes.len()),
            }
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Sink for OpenFile {
    fn finish(mut self: Box<Self>) -> io::Result<u64> {
        wait(async {
            while let Err(error) = open(&mut self.writer)?.close().await {
                self.recover(error).await?;
            }
            if let Some(copies) = self.wanted_copies {
                self.hdfs.call(|_| self.hdfs.client.set_replication(&self.path, copies)).await?;
            }
            // A recovery must never have lost or repeated anything.
            match self.hdfs.call(|_| self.hdfs.client.get_file_info(&self.path)).await?.length as u64 {
                stored if stored == self.length => Ok(stored),
                stored => Err(io::Error::other(format!("HDFS has {stored} of its {} bytes", self.length))),
            }
        })
    }
}
