//! A journal on S3 or HDFS: a folder of numbered files, which a second thread writes so that the job never waits.
//!
//! The journal holds tokens, and S3 has no modes, so each file is encrypted. That also shows a torn one.

use std::io::{self, ErrorKind, Write};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;
use ryarn_storage::{Location, PendingOutput, Status, failed_to, in_parallel};

/// Entries are gathered for longer as the job goes on, so that a day's journal is a few thousand files.
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const PAUSE_STEP: Duration = Duration::from_millis(10);

pub(crate) struct Segments {
    pub folder: Location,
    /// On S3.
    pub pending: Option<PendingOutput>,
    pub key: String,
}

impl Segments {
    fn cipher(&self) -> io::Result<LessSafeKey> {
        let key = UnboundKey::new(&CHACHA20_POLY1305, digest(&SHA256, self.key.as_bytes()).as_ref());
        key.map(LessSafeKey::new).map_err(|_| io::Error::other("cannot make the journal's key"))
    }

    fn write(&self, number: u32, mut content: Vec<u8>) -> io::Result<()> {
        let failed = |_| io::Error::other("cannot encrypt the journal");
        let nonce: [u8; NONCE_LEN] = ring::rand::generate(&SystemRandom::new()).map_err(failed)?.expose();
        let place = Aad::from(number.to_le_bytes());
        self.cipher()?
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), place, &mut content)
            .map_err(failed)?;
        content.extend(nonce);
        let file = self.folder.join(format!("{number:010}"));
        if let Some(pending) = &self.pending {
            return pending.write(&file, content);
        }
        if number == 0 {
            self.folder.make_folder()?;
        }
        let mut writer = file.create()?;
        writer
            .write_all(&content)
            .and_then(|()| writer.finish())
            .map(drop)
            .map_err(failed_to("write", &file.url()))
    }

    /// The content, up to the first file that is missing or torn. `None` if that is the very first.
    pub fn read(&self) -> io::Result<Option<Vec<u8>>> {
        let files = match self.folder.list() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            files => files?,
        };
        let cipher = self.cipher()?;
        let decrypt = |(number, file): (u32, Status)| {
            let mut stored = file.location.read().ok()?;
            let (content, nonce) = stored.split_last_chunk_mut()?;
            let opened = cipher.open_in_place(
                Nonce::assume_unique_for_key(*nonce),
                Aad::from(number.to_le_bytes()),
                content,
            );
            opened.ok().map(|content| content.to_vec())
        };
        let contents =
            in_parallel(&self.folder, (0..).zip(files).collect(), |file| io::Result::Ok(decrypt(file)))?;
        let whole: Vec<_> = contents.into_iter().map_while(|content| content).collect();
        Ok((!whole.is_empty()).then(|| whole.concat()))
    }
}

enum Order {
    Write(Vec<u8>),
    /// Dropped once all before it is written.
    Flush(Sender<()>),
}

/// Each write ends up within one file.
pub(super) struct SegmentWriter(Sender<Order>);

impl SegmentWriter {
    pub fn start(segments: Segments, first: Vec<u8>) -> io::Result<Self> {
        let (sender, orders) = mpsc::channel();
        let write =
            move || write_batches(&segments, first, &orders).inspect_err(|error| tracing::warn!("{error}"));
        thread::Builder::new().spawn(write).map(|_| Self(sender))
    }
}

fn write_batches(segments: &Segments, first: Vec<u8>, orders: &Receiver<Order>) -> io::Result<()> {
    segments.write(0, first)?;
    let mut number = 1;
    while let Ok(oldest) = orders.recv() {
        let due = Instant::now() + FIRST_PAUSE + PAUSE_STEP * number;
        let (mut content, mut order) = (Vec::new(), Some(oldest));
        while let Some(Order::Write(bytes)) = &order {
            content.extend(bytes);
            order =
                due.checked_duration_since(Instant::now()).and_then(|left| orders.recv_timeout(left).ok());
        }
        if !content.is_empty() {
            segments.write(number, content)?;
            number += 1;
        }
        if let Some(Order::Flush(written)) = order {
            drop(written);
        }
    }
    Ok(())
}

impl Write for SegmentWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0
            .send(Order::Write(bytes.into()))
            .map(|()| bytes.len())
            .map_err(|_| io::Error::other("a write has failed"))
    }

    fn flush(&mut self) -> io::Result<()> {
        let (written, wait) = mpsc::channel();
        drop(self.0.send(Order::Flush(written)));
        let _ = wait.recv();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn segments_hide_their_content_and_end_at_the_first_that_is_torn_or_missing() {
        let top = tempfile::tempdir().unwrap();
        let folder = Location::local(top.path().join("journal")).unwrap();
        let segments = || Segments { folder: folder.clone(), pending: None, key: "key".into() };
        let read = || segments().read().unwrap().map(|content| String::from_utf8(content).unwrap());
        assert_eq!(read(), None);
        let mut writer = SegmentWriter::start(segments(), b"token ".into()).unwrap();
        for word in ["one ", "two ", "three"] {
            writer.write_all(word.as_bytes()).and_then(|()| writer.flush()).unwrap();
        }
        assert_eq!(read().unwrap(), "token one two three");

        let files: Vec<_> = folder.list().unwrap().into_iter().map(|file| file.location).collect();
        let first = files[0].read().unwrap();
        assert!(!first.windows(5).any(|bytes| bytes == b"token"));
        files[2].remove().unwrap();
        assert_eq!(read().unwrap(), "token one ");
        std::fs::write(files[0].path(), &first[..first.len() - 1]).unwrap();
        assert_eq!(read(), None);
    }
}
