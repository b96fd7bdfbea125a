//! One of a container's two outputs: a pipe that the supervisor empties into a capped file.
//!
//! The container never holds the file, so it can neither pass the cap nor swap the file for a link.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::account::Account;

const LOG_LIMIT_BYTES: usize = 256 << 20;
const TAIL_BYTES: usize = 4 << 10;

/// A pipe that may serve one application's containers in turn.
pub struct Pipe {
    outlet: PipeReader,
    /// Kept open, so that the container's exit wakes the supervisor once, not once more for each pipe.
    inlet: PipeWriter,
}

impl Pipe {
    pub fn new(account: &Account) -> io::Result<Self> {
        let (outlet, inlet) = io::pipe()?;
        // Opening `/dev/stderr` needs permission to the pipe itself.
        if let Some(credentials) = &account.credentials {
            std::os::unix::fs::fchown(&inlet, Some(credentials.uid), None)?;
        }
        // The container may open it for reading, and take what has just woken the supervisor.
        fcntl(&outlet, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Self { outlet, inlet })
    }
}

pub struct LogSink<'a> {
    pipe: &'a Pipe,
    path: PathBuf,
    /// Made at the first output; many containers have none.
    file: Option<File>,
    /// How much more may be written, until the cap is passed.
    room: Option<usize>,
    tail: VecDeque<u8>,
    /// All that the container has written, stored or not.
    pub bytes: u64,
}

impl<'a> LogSink<'a> {
    pub fn new(path: PathBuf, pipe: &'a Pipe) -> io::Result<Self> {
        // The last container may have made it non-blocking.
        fcntl(&pipe.inlet, FcntlArg::F_SETFL(OFlag::empty()))?;
        Ok(Self { pipe, path, file: None, room: Some(LOG_LIMIT_BYTES), tail: VecDeque::new(), bytes: 0 })
    }

    /// The end that the container writes to.
    pub fn inlet(&self) -> BorrowedFd<'a> {
        self.pipe.inlet.as_fd()
    }

    /// The end to wait on before [`LogSink::copy`].
    pub fn outlet(&self) -> BorrowedFd<'a> {
        self.pipe.outlet.as_fd()
    }

    /// Moves one read's worth to the file. What a full disk refuses is dropped, so the container goes on.
    pub fn copy(&mut self, buffer: &mut [u8]) {
        let count = (&self.pipe.outlet).read(buffer).unwrap_or(0);
        let output = &buffer[..count];
        self.bytes += count as u64;
        self.tail.extend(&output[count.saturating_sub(TAIL_BYTES)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
        let _ = self.store(output);
    }

    fn store(&mut self, output: &[u8]) -> io::Result<()> {
        let Some(room) = self.room else { return Ok(()) };
        let file = match &mut self.file {
            Some(file) => file,
            absent => absent.insert(File::create(&self.path)?),
        };
        self.room = room.checked_sub(output.len());
        file.write_all(&output[..output.len().min(room)])?;
        if self.room.is_none() {
            let limit = LOG_LIMIT_BYTES >> 20;
            writeln!(file, "\n[ryarn: this log reached its limit of {limit} MiB; the rest is dropped]")?;
        }
        Ok(())
    }

    /// The last of the output, even if the file is capped.
    pub fn tail(&mut self) -> String {
        String::from_utf8_lossy(self.tail.make_contiguous()).trim_end().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_with_a_note_and_its_end_is_remembered() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        let pipe = Pipe::new(&Account::default()).unwrap();
        let mut sink = LogSink { room: Some(5), ..LogSink::new(path.clone(), &pipe).unwrap() };
        assert!(!path.exists());
        for output in ["abc", "defg", &"x".repeat(TAIL_BYTES), "end\n"] {
            (&pipe.inlet).write_all(output.as_bytes()).unwrap();
            sink.copy(&mut [0; 2 * TAIL_BYTES]);
        }
        let log = std::fs::read_to_string(path).unwrap();
        assert!(log.starts_with("abcde\n[ryarn: ") && log.ends_with("dropped]\n"), "{log}");
        assert_eq!(sink.tail(), "x".repeat(TAIL_BYTES - 4) + "end");
    }
}
