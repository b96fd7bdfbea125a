//! Opening a task's pieces: remote ones some time before their turn, so that the waits overlap.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Error, Result, anyhow};
use ryarn_storage::{CHANGED, Reader, Storage, Version, failed_to};

use super::Splitting;
use crate::permanent;
use crate::wire::Piece;

/// How far to read past a piece's end, at first, for the end of its last record.
pub(super) const OVERRUN: usize = 4 << 10;
const PIECES_AHEAD: usize = 32;
const BYTES_AHEAD: u64 = 4 << 20;

/// A piece's file, open where the search for its first record starts.
pub(super) struct Opened {
    pub file: Reader,
    pub offset: u64,
    /// Whether what comes first is the end of an earlier piece's record.
    pub skip_first: bool,
}

/// Yields the file of each piece, in order.
pub(super) struct Sources<'a> {
    storage: &'a Storage,
    splitting: Splitting,
    unopened: &'a [Piece],
    /// With the length of each piece.
    opened: VecDeque<(u64, Result<Opened>)>,
}

impl<'a> Sources<'a> {
    pub fn new(storage: &'a Storage, splitting: Splitting, pieces: &'a [Piece]) -> Self {
        Self { storage, splitting, unopened: pieces, opened: VecDeque::new() }
    }

    fn open(&self, piece: &Piece) -> Result<Opened> {
        let (offset, skip_first) = match (piece.start, self.splitting) {
            (0, _) | (_, Splitting::Never) => (0, false),
            (start, Splitting::EveryBytes(length)) => ((start / length + 1) * length, false),
            (start, Splitting::AfterDelimiter(length)) => ((start + 1).saturating_sub(length), true),
        };
        let end = piece.start.saturating_add(piece.length).saturating_add(OVERRUN as u64);
        let location = self.storage.locate_bytes(&piece.path)?;
        let version = Version { length: piece.file_length, stamp: piece.stamp };
        let file = location
            .open_version(version, offset..end)
            .map_err(|error| lost(&location.url(), &error).unwrap_or_else(|| error.into()))?;
        check_unchanged(&file, &location.url())?;
        Ok(Opened { file, offset, skip_first })
    }

    fn is_due(&self, piece: &Piece) -> bool {
        let is_local = piece.path.starts_with(b"/");
        let bytes = || self.opened.iter().fold(piece.length, |sum, (length, _)| sum.saturating_add(*length));
        self.opened.is_empty() || !is_local && self.opened.len() < PIECES_AHEAD && bytes() <= BYTES_AHEAD
    }
}

impl Iterator for Sources<'_> {
    type Item = Result<Opened>;

    fn next(&mut self) -> Option<Self::Item> {
        while let [piece, rest @ ..] = self.unopened
            && self.is_due(piece)
        {
            self.opened.push_back((piece.length, self.open(piece)));
            self.unopened = rest;
        }
        self.opened.pop_front().map(|(_, opened)| opened)
    }
}

pub(super) fn check_unchanged(file: &Reader, path: &Path) -> Result<()> {
    file.check_unchanged()
        .map_err(|error| lost(path, &error).unwrap_or_else(|| failed_to("read", path)(error).into()))
}

/// The failure to report if `error` says that the file is not the one that the client saw.
pub(crate) fn lost(path: &Path, error: &io::Error) -> Option<Error> {
    let shown = path.display();
    Some(permanent(match (error.kind(), path.is_absolute()) {
        (ErrorKind::NotFound, true) => {
            anyhow!(
                "this node does not see {shown}: it was removed, or is not on a mount that all nodes share"
            )
        }
        (ErrorKind::NotFound, false) => anyhow!("{shown} was removed after the job was submitted"),
        (CHANGED, true) => anyhow!(
            "{shown} changed after the job was submitted, or this node has another file there; \
             run the job on files that are no longer written to, on a mount that all nodes share"
        ),
        (CHANGED, false) => {
            anyhow!(
                "{shown} changed after the job was submitted; run the job on files that are no longer written to"
            )
        }
        _ => return None,
    }))
}
