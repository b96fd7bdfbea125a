//! Making many objects appear as one output, without a rename and without copying.
//!
//! Each writer uploads parts to its final key, where nothing shows until the upload is completed.
//!
//! ```text
//! <staging>/uploads/.open    exists until the staging folder's removal begins
//! <staging>/uploads/<name>   a writer's receipt: the upload's id before any part is sent, and its parts after
//! <staging>/prepared-2       the receipts that the second would-be publisher chose
//! <staging>/verdict          written once: the output was empty when it was claimed, or else removal came first
//! <output>/_COMMITTING       the claim, from before the first object appears until after _SUCCESS
//! ```
//!
//! Any process may be frozen and go on later. So each first writes into the staging folder and then looks for
//! `.open`, while removal first deletes `.open` and then looks at the folder: one of the two sees the other.
//! Where each sees the other, the verdict makes them agree on finishing the output or aborting it.

use std::collections::HashSet;
use std::io::{self, ErrorKind, Write};

use object_store::PutMode;
use prost::Message;

use super::upload::{Upload, Uploaded};
use super::{Client, key};
use crate::store::Store;
use crate::{Location, SUCCESS, Sink, Writer, failed_to, in_parallel};

pub(crate) const CLAIM: &str = "_COMMITTING";
const UPLOADS: &str = "uploads";
const OPEN: &str = ".open";
const PREPARED: &str = "prepared-";
const VERDICT: &str = "verdict";
const PUBLISH: &str = "publish";
const ABORT: &str = "abort";
/// S3 refuses a conditional put that overlaps another, and the other may then fail too.
const VERDICT_TRIES: usize = 20;

#[derive(Clone, PartialEq, Message)]
struct Receipt {
    /// Of the object, within the output.
    #[prost(string, tag = "1")]
    name: String,
    /// Without tags until all parts are sent.
    #[prost(message, required, tag = "2")]
    upload: Uploaded,
}

#[derive(Clone, PartialEq, Message)]
struct Choice {
    #[prost(message, repeated, tag = "1")]
    receipts: Vec<Receipt>,
}

/// An output on S3 that is not yet whole, and the staging folder that keeps track of it.
#[derive(Clone)]
pub struct PendingOutput {
    client: Client,
    staging: Location,
    output: Location,
}

impl PendingOutput {
    /// `None` unless the two are on S3.
    pub fn of(staging: &Location, output: &Location) -> Option<Self> {
        Some(Self { client: staging.bucket()?.clone(), staging: staging.clone(), output: output.clone() })
    }

    /// Makes the staging folder, and checks that the server can keep two publishers apart.
    pub fn open(&self) -> io::Result<()> {
        let marker = key(&self.receipt(OPEN))?;
        self.client.put(&marker, "", PutMode::Overwrite)?;
        match self.client.put(&marker, "", PutMode::Create) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            Err(error) => Err(error),
            Ok(()) => Err(io::Error::new(
                ErrorKind::Unsupported,
                "the server ignores `If-None-Match`, so two jobs could mix their output; upgrade it",
            )),
        }
        .inspect_err(|_| drop(self.client.delete(&[marker])))
    }

    /// The file to give to [`Location::create_staged`], for a writer with a name of its own.
    pub fn receipt(&self, writer: &str) -> Location {
        self.staging.join(UPLOADS).join(writer)
    }

    fn has(&self, file: &Location) -> io::Result<bool> {
        Ok(self.client.head(&key(file)?).map_err(failed_to("read", &file.url()))?.is_some())
    }

    fn read<T: Message + Default>(&self, file: &Location) -> io::Result<Option<T>> {
        let read = || self.client.get(&key(file)?)?.map(|content| Ok(T::decode(content)?)).transpose();
        read().map_err(failed_to("read", &file.url()))
    }

    /// Writes a small file in the staging folder. Fails with `NotFound`, and leaves nothing, once that is gone.
    pub fn write(&self, file: &Location, content: Vec<u8>) -> io::Result<()> {
        let write = || {
            self.client.put(&key(file)?, content, PutMode::Overwrite)?;
            if self.has(&self.receipt(OPEN))? {
                return Ok(());
            }
            self.client.delete(&[key(file)?])?;
            Err(io::Error::new(ErrorKind::NotFound, "the job's staging folder was removed"))
        };
        write().map_err(failed_to("write", &file.url()))
    }

    /// Notes which writers' files make up the output. [`Self::publish`] follows the highest `number`.
    pub fn prepare(&self, number: u32, writers: Vec<&str>) -> io::Result<()> {
        let finished = |writer| {
            let receipt = self
                .read::<Receipt>(&self.receipt(writer))?
                .filter(|receipt| !receipt.upload.tags.is_empty());
            receipt
                .ok_or_else(|| io::Error::other(format!("the receipt {} was removed", self.receipt(writer))))
        };
        let choice = Choice { receipts: in_parallel(&self.staging, writers, finished)? };
        self.write(&self.staging.join(format!("{PREPARED}{number}")), choice.encode_to_vec())
    }

    fn choice(&self) -> io::Result<Option<Choice>> {
        let names = self.client.entries(&key(&self.staging)?, false)?.objects;
        let numbers = names
            .iter()
            .filter_map(|object| object.location.filename()?.strip_prefix(PREPARED)?.parse::<u32>().ok());
        numbers.max().map_or(Ok(None), |number| self.read(&self.staging.join(format!("{PREPARED}{number}"))))
    }

    /// Makes the prepared output whole, from wherever an earlier call had got to. `_SUCCESS` comes last.
    pub fn publish(&self) -> io::Result<()> {
        let publish = || {
            if self.verdict()? != Some(true) {
                if !self.has(&self.receipt(OPEN))? {
                    // An earlier publisher has finished, and has begun to clear up.
                    return self.complete(None);
                }
                self.claim()?;
            }
            self.complete(self.choice()?.as_ref())
        };
        publish().map_err(failed_to("publish", &self.output.url()))
    }

    fn claim(&self) -> io::Result<()> {
        let taken =
            || io::Error::new(ErrorKind::AlreadyExists, "something else made that output while the job ran");
        let ours = self.staging.name().as_encoded_bytes().to_vec();
        match self.client.put(&key(&self.output.join(CLAIM))?, ours, PutMode::Create) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists && !self.holds_claim()? => {
                return Err(taken());
            }
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        // In this order: another publisher of this job gives the verdict before its first object appears.
        if !self.client.list(&self.output, &|name| name != CLAIM)?.is_empty() && self.verdict()? != Some(true)
        {
            return self.release_claim().and(Err(taken()));
        }
        // Removal may be completing the uploads, so only its own steps may give the claim up.
        if self.settle(PUBLISH)? && self.has(&self.receipt(OPEN))? { Ok(()) } else { self.remove() }
    }

    /// Whether the output is to be published, if that is settled.
    fn verdict(&self) -> io::Result<Option<bool>> {
        Ok(self.client.get(&key(&self.staging.join(VERDICT))?)?.map(|verdict| verdict == PUBLISH))
    }

    /// Gives the verdict unless there is one, and says whether the output is to be published.
    fn settle(&self, wish: &'static str) -> io::Result<bool> {
        for _ in 0..VERDICT_TRIES {
            match self.client.put(&key(&self.staging.join(VERDICT))?, wish, PutMode::Create) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                given => return given.map(|()| wish == PUBLISH),
            }
            if let Some(verdict) = self.verdict()? {
                return Ok(verdict);
            }
        }
        Err(io::Error::other(
            "the server keeps refusing a conditional put of an object that it does not have",
        ))
    }

    fn holds_claim(&self) -> io::Result<bool> {
        let holder = self.client.get(&key(&self.output.join(CLAIM))?)?;
        Ok(holder.is_some_and(|holder| holder == self.staging.name().as_encoded_bytes()))
    }

    fn release_claim(&self) -> io::Result<()> {
        if self.holds_claim()? { self.client.delete(&[key(&self.output.join(CLAIM))?]) } else { Ok(()) }
    }

    fn complete(&self, choice: Option<&Choice>) -> io::Result<()> {
        let success = self.output.join(SUCCESS);
        if self.has(&success)? {
            return Ok(());
        }
        let choice = choice.ok_or_else(|| io::Error::other(format!("{} was removed", self.staging)))?;
        let complete = |receipt: &Receipt| {
            self.client.complete(&key(&self.output.join(&receipt.name))?, &receipt.upload)
        };
        in_parallel(&self.output, choice.receipts.iter().collect(), complete)?;
        self.client.put(&key(&success)?, "", PutMode::Overwrite)
    }

    /// Aborts every upload that is not part of a whole output, and removes the staging folder. A publication
    /// that has begun is finished first, since its publisher may yet write `_SUCCESS`.
    pub fn remove(&self) -> io::Result<()> {
        let remove = || {
            self.client.delete(&[key(&self.receipt(OPEN))?])?;
            // A store that is full takes no verdict, and aborting the uploads is what makes room.
            let is_published =
                self.settle(ABORT).or_else(|_| self.verdict().map(|given| given == Some(true)))?;
            let chosen = if is_published { self.choice()? } else { None };
            let completed = chosen.as_ref().map_or(Ok(()), |chosen| self.complete(Some(chosen)));
            let chosen = chosen.unwrap_or_default().receipts;
            match completed {
                Ok(()) => self.abort_all_but(&chosen)?,
                // Something has aborted an upload, so nobody can finish.
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    self.abort_all_but(&[])?;
                    let keys = chosen.iter().map(|receipt| key(&self.output.join(&receipt.name)));
                    if self.holds_claim()? {
                        self.client.delete(&keys.collect::<io::Result<Vec<_>>>()?)?;
                    }
                }
                Err(error) => return Err(error),
            }
            self.release_claim()?;
            self.client.remove_tree(&self.staging)
        };
        remove().map_err(failed_to("remove", &self.staging.url()))
    }

    fn abort_all_but(&self, completed: &[Receipt]) -> io::Result<()> {
        let completed: HashSet<_> = completed.iter().map(|receipt| &receipt.upload.id).collect();
        let abort = |file: object_store::ObjectMeta| {
            let receipt =
                self.read::<Receipt>(&self.receipt(file.location.filename().unwrap_or_default()))?;
            match receipt
                .filter(|receipt| !receipt.name.is_empty() && !completed.contains(&receipt.upload.id))
            {
                Some(receipt) => {
                    self.client.abort(&key(&self.output.join(receipt.name))?, &receipt.upload.id)
                }
                None => Ok(()),
            }
        };
        let receipts = self.client.entries(&key(&self.staging.join(UPLOADS))?, false)?.objects;
        in_parallel(&self.staging, receipts, abort).map(drop)
    }
}

/// `None` unless `receipt`, which [`PendingOutput::receipt`] gave, is on S3.
pub(crate) fn create_staged(receipt: &Location, target: &Location) -> Option<io::Result<Writer>> {
    let pending = PendingOutput::of(&receipt.parent()?.parent()?, &target.parent()?)?;
    let start = || {
        let upload = Upload::new(pending.client.clone(), key(target)?);
        let name = target.name().to_string_lossy().into_owned();
        let mut staged = Staged { pending, receipt: receipt.clone(), name, upload };
        let id = staged.upload.id().map_err(failed_to("create", &target.url()))?;
        staged.note(Uploaded { id, ..Uploaded::default() })?;
        Ok(Box::new(staged) as Writer)
    };
    Some(start())
}

struct Staged {
    pending: PendingOutput,
    receipt: Location,
    name: String,
    upload: Upload,
}

impl Staged {
    fn note(&self, upload: Uploaded) -> io::Result<()> {
        self.pending.write(&self.receipt, Receipt { name: self.name.clone(), upload }.encode_to_vec())
    }
}

impl Write for Staged {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.upload.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Sink for Staged {
    fn finish(mut self: Box<Self>) -> io::Result<u64> {
        let uploaded = self.upload.send_all()?;
        let length = uploaded.length;
        self.note(uploaded)?;
        self.upload.release();
        Ok(length)
    }
}
