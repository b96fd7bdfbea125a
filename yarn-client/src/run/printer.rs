//! Merging the copies' logs into stdout and stderr, a whole line at a time.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use bytes::Bytes;
use ryarn_proto::ContainerId;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};

use crate::lines::take_whole_lines;
use crate::terminal::output;
use crate::{Error, printable};

/// A container's end can overtake its last output, so a last line that lacks its newline is printed only
/// when the nodes have had nothing to send for this long.
const QUIET: Duration = Duration::from_secs(1);
/// Where a node cuts a log.
const LOG_LIMIT_BYTES: u64 = 256 << 20;

/// A container, and whether this is its stderr.
type Log = (ContainerId, bool);

pub(super) struct Piece {
    pub log: Log,
    /// A node that was away sends its logs again from the start.
    pub offset: u64,
    pub data: Bytes,
}

pub(super) enum News {
    Started(ContainerId),
    Ended(ContainerId),
    Notice(String),
}

#[derive(Default)]
pub(super) struct Printer {
    /// A single copy's stdout may be any bytes, which are passed on as they come.
    passes_stdout_on: bool,
    is_terminal: [bool; 2],
    running: HashSet<ContainerId>,
    received: HashMap<Log, u64>,
    unfinished: BTreeMap<Log, Vec<u8>>,
    /// Who has left stdout, or stderr, in the middle of a line.
    mid_line: [Option<ContainerId>; 2],
    /// For stdout and for stderr.
    ready: [Vec<u8>; 2],
}

impl Printer {
    pub fn new(copies: u32) -> Self {
        let is_terminal = [io::stdout().is_terminal(), io::stderr().is_terminal()];
        Self { passes_stdout_on: copies == 1 && !is_terminal[0], is_terminal, ..Self::default() }
    }

    pub async fn run(
        mut self,
        mut pieces: mpsc::Receiver<Piece>,
        mut news: mpsc::UnboundedReceiver<News>,
    ) -> Result<(), Error> {
        let (mut batch, mut last_piece) = (Vec::new(), Instant::now());
        let mut may_have_last_lines = false;
        loop {
            let most = pieces.max_capacity();
            tokio::select! {
                biased;
                Some(news) = news.recv() => self.hear(news),
                count = pieces.recv_many(&mut batch, most) => {
                    if count == 0 {
                        break;
                    }
                    batch.drain(..).for_each(|piece| self.take(piece));
                    self.write().await?;
                    last_piece = Instant::now();
                }
                () = async { sleep_until(last_piece + QUIET).await }, if may_have_last_lines => {
                    self.end_last_lines();
                    may_have_last_lines = false;
                    self.write().await?;
                    continue;
                }
            }
            may_have_last_lines = !self.unfinished.is_empty();
            self.write().await?;
        }
        self.running.clear();
        self.end_last_lines();
        self.write().await?;
        match self.received.iter().find(|&(&(_, is_stderr), &bytes)| !is_stderr && bytes > LOG_LIMIT_BYTES) {
            Some(((container, _), _)) => Err(Error::Failed(format!(
                "the stdout of {container} was cut at {} MiB; have the command write so much to a file",
                LOG_LIMIT_BYTES >> 20
            ))),
            None => Ok(()),
        }
    }

    fn hear(&mut self, news: News) {
        match news {
            News::Started(container) => drop(self.running.insert(container)),
            News::Ended(container) => drop(self.running.remove(&container)),
            News::Notice(text) => {
                self.put((ContainerId::default(), true), (printable(&text) + "\n").as_bytes())
            }
        }
    }

    fn take(&mut self, Piece { log, offset, data }: Piece) {
        let received = self.received.entry(log).or_default();
        let new = data.get(received.saturating_sub(offset) as usize..).unwrap_or_default();
        *received += new.len() as u64;
        if self.passes_stdout_on && !log.1 {
            return self.put(log, new);
        }
        let mut held = self.unfinished.remove(&log).unwrap_or_default();
        let lines = take_whole_lines(&mut held, new);
        if !held.is_empty() {
            self.unfinished.insert(log, held);
        }
        self.put(log, &lines);
    }

    fn end_last_lines(&mut self) {
        let has_ended = |log: &Log, _: &mut Vec<u8>| !self.running.contains(&log.0);
        for (log, mut line) in Vec::from_iter(self.unfinished.extract_if(.., has_ended)) {
            line.push(b'\n');
            self.put(log, &line);
        }
    }

    fn put(&mut self, (container, is_stderr): Log, text: &[u8]) {
        let Some(&last) = text.last() else { return };
        let stream = usize::from(is_stderr);
        let before = std::mem::replace(&mut self.mid_line[stream], (last != b'\n').then_some(container));
        if before.is_some_and(|other| other != container) {
            self.ready[stream].push(b'\n');
        }
        if self.is_terminal[stream] {
            self.ready[stream].extend(printable(&String::from_utf8_lossy(text)).bytes());
        } else {
            self.ready[stream].extend_from_slice(text);
        }
    }

    /// On another thread, since a pager may not read for hours.
    async fn write(&mut self) -> Result<(), Error> {
        if self.ready.iter().all(Vec::is_empty) {
            return Ok(());
        }
        let [stdout, stderr] = std::mem::take(&mut self.ready);
        let written = spawn_blocking(move || {
            let is_read = output(&stdout);
            let _ = io::stderr().write_all(&stderr);
            is_read
        });
        match written.await.unwrap_or(Ok(false))? {
            true => Ok(()),
            false => Err(Error::Killed("stopped, because nothing reads stdout any more".into())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(number: u64) -> ContainerId {
        ContainerId { number, ..ContainerId::default() }
    }

    fn stdout(printer: &mut Printer, pieces: &[(u64, u64, &'static str)]) -> String {
        for &(container, offset, text) in pieces {
            printer.take(Piece { log: (id(container), false), offset, data: text.into() });
        }
        printer.end_last_lines();
        String::from_utf8(std::mem::take(&mut printer.ready[0])).unwrap()
    }

    #[test]
    fn lines_stay_whole_and_come_once() {
        let mut printer = Printer::default();
        printer.hear(News::Started(id(1)));
        assert_eq!(stdout(&mut printer, &[(1, 0, "a\nb"), (2, 0, "x\ny"), (1, 3, "b")]), "a\nx\ny\n");
        // The node has restarted.
        assert_eq!(stdout(&mut printer, &[(1, 0, "a"), (1, 1, "\nbbb\nc"), (2, 0, "x\ny")]), "bbb\n");
        printer.hear(News::Ended(id(1)));
        assert_eq!(stdout(&mut printer, &[]), "c\n");
    }

    #[test]
    fn a_single_copy_is_passed_on_as_it_is_and_its_retry_starts_a_line() {
        let mut printer = Printer { passes_stdout_on: true, ..Printer::default() };
        assert_eq!(stdout(&mut printer, &[(1, 0, "\x1ba"), (1, 2, "b"), (2, 0, "c")]), "\x1bab\nc");
    }

    #[test]
    fn a_terminal_is_not_commanded() {
        let mut printer = Printer { is_terminal: [true; 2], ..Printer::default() };
        assert_eq!(stdout(&mut printer, &[(1, 0, "\x1b[2J\n")]), "\\u{1b}[2J\n");
    }
}
