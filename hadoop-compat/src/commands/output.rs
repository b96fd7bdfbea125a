//! What a command writes, and how it ends.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};

use ryarn_client::{Error, printable};

/// Java's `System.exit(-1)`, with which Hadoop's commands answer most mistakes.
pub const REFUSED: u8 = 255;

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
    writer: BufWriter<StdoutLock<'static>>,
    is_terminal: bool,
    failure: Option<io::Error>,
}

impl Stdout {
    pub fn new() -> Self {
        let stdout = io::stdout().lock();
        Self { is_terminal: stdout.is_terminal(), writer: BufWriter::new(stdout), failure: None }
    }

    /// Writes text that holds others' words. Scripts get them as they are.
    pub fn text(&mut self, text: &[u8]) {
        if self.is_terminal {
            self.bytes(printable(&String::from_utf8_lossy(text)).as_bytes());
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
        match self.failure.filter(|cause| cause.kind() != io::ErrorKind::BrokenPipe) {
            Some(cause) => {
                Err(Stop { status: 1, message: format!("Unable to write to output stream: {cause}") })
            }
            None => Ok(()),
        }
    }
}
