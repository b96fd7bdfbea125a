//! What a command writes, and how it ends.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::os::fd::AsFd;

use ryarn_client::{Error, printable};
use ryarn_storage::ReadBuffer;

/// Java's `System.exit(-1)`, with which Hadoop's commands answer most mistakes.
pub const REFUSED: u8 = 255;
const BUFFER_BYTES: usize = 128 << 10;

/// An end that has a message for stderr.
#[derive(Debug)]
pub struct Stop {
    pub status: u8,
    pub message: String,
}

/// A command's exit status, or why it stopped.
pub type Outcome = Result<u8, Stop>;

impl Stop {
    pub fn refused(message: impl Display) -> Self {
        Self { status: REFUSED, message: message.to_string() }
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::refused(format!("error: {error}"))
    }
}

/// Buffered stdout. A failure to write is kept for [`Stdout::finish`], so that it cuts no work short.
pub struct Stdout {
    /// Not the standard library's stdout, which cuts each write in two at its last newline.
    writer: BufWriter<File>,
    /// For [`Self::copy`], which may be called for many small files.
    chunk: Box<ReadBuffer>,
    is_terminal: bool,
    failure: Option<io::Error>,
}

impl Stdout {
    pub fn open() -> Result<Self, Stop> {
        let file = File::from(io::stdout().as_fd().try_clone_to_owned().map_err(cannot_write)?);
        let (is_terminal, writer) = (file.is_terminal(), BufWriter::with_capacity(BUFFER_BYTES, file));
        Ok(Self { writer, chunk: ReadBuffer::new(), is_terminal, failure: None })
    }

    /// Writes text that holds others' words. Scripts get them as they are.
    pub fn text(&mut self, text: &[u8]) {
        if self.is_terminal {
            self.bytes(printable(&String::from_utf8_lossy(text)).as_bytes());
            self.flush();
        } else {
            self.bytes(text);
        }
    }

    pub fn line(&mut self, line: impl Display) {
        self.text(format!("{line}\n").as_bytes());
    }

    /// Writes data.
    pub fn bytes(&mut self, bytes: &[u8]) {
        if self.is_open() {
            self.failure = self.writer.write_all(bytes).err();
        }
    }

    /// Writes data until its end, or until nobody reads, and returns how much that was. An error is the reader's.
    pub fn copy(&mut self, mut content: impl Read) -> io::Result<u64> {
        let mut total = 0;
        while self.is_open()
            && let Some(bytes) = self.chunk.next_of(&mut content)?
        {
            self.failure = self.writer.write_all(bytes).err();
            total += bytes.len() as u64;
        }
        Ok(total)
    }

    pub fn flush(&mut self) {
        if self.is_open() {
            self.failure = self.writer.flush().err();
        }
    }

    /// Whether more can be written.
    pub fn is_open(&self) -> bool {
        self.failure.is_none()
    }

    /// A reader that has seen enough, such as `head`, is no failure.
    pub fn finish(mut self) -> Result<(), Stop> {
        self.flush();
        let failure = self.failure.filter(|cause| cause.kind() != io::ErrorKind::BrokenPipe);
        failure.map(cannot_write).map_or(Ok(()), Err)
    }
}

fn cannot_write(cause: io::Error) -> Stop {
    Stop { status: 1, message: format!("Unable to write to output stream: {cause}") }
}
