//! Merging the copies' logs into stdout and stderr, a whole line at a time.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, IsTerminal, Write};

use bytes::Bytes;
use ryarn_proto::ContainerId;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use crate::lines::take_whole_lines;
use crate::terminal::output;
use crate::{Error, printable};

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
    /// With how much it wrote to stdout and to stderr.
    Ended {
        container: ContainerId,
        bytes: [u64; 2],
        has_succeeded: bool,
    },
    Notice(String),
    /// The whole run has succeeded, so the printer is done once it has all that was written.
    Succeeded,
}

/// A log whose container's end has overtaken some of it.
struct Owed {
    length: u64,
    /// It is the stdout of a success, which the run cannot do without.
    is_result: bool,
}

#[derive(Default)]
pub(super) struct Printer {
    /// A single copy's stdout may be any bytes, which are passed on as they come.
    passes_stdout_on: bool,
    is_terminal: [bool; 2],
    has_succeeded: bool,
    received: HashMap<Log, u64>,
    owed: BTreeMap<Log, Owed>,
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
        let (mut batch, most) = (Vec::new(), pieces.max_capacity());
        while !(self.has_succeeded && self.owed.is_empty()) {
            tokio::select! {
                biased;
                Some(news) = news.recv() => self.hear(news),
                count = pieces.recv_many(&mut batch, most) => {
                    if count == 0 {
                        break;
                    }
                    batch.drain(..).for_each(|piece| self.take(piece));
                }
            }
            self.write().await?;
        }
        let whole = self.finish();
        self.write().await.and(whole)
    }

    /// Ends the last lines, and fails if part of a result is missing.
    fn finish(&mut self) -> Result<(), Error> {
        Vec::from_iter(self.unfinished.keys().copied()).into_iter().for_each(|log| self.end_last_line(log));
        let is_cut = |&(&(_, is_stderr), &bytes): &(&Log, &u64)| !is_stderr && bytes > LOG_LIMIT_BYTES;
        if let Some(((container, _), _)) = self.received.iter().find(is_cut) {
            return Err(Error::Failed(format!(
                "the stdout of {container} was cut at {} MiB; have the command write so much to a file",
                LOG_LIMIT_BYTES >> 20
            )));
        }
        let Some((&log, owed)) = self.owed.iter().max_by_key(|(_, owed)| owed.is_result) else {
            return Ok(());
        };
        let gap = format!(
            "only {} of the {} bytes of the {} of {} arrived",
            self.received_of(log),
            owed.length,
            if log.1 { "stderr" } else { "stdout" },
            log.0
        );
        if owed.is_result {
            return Err(Error::Failed(format!(
                "{gap}, as its node was lost or could not store them; check `ryarn node list`, and run it again"
            )));
        }
        self.hear(News::Notice(gap));
        Ok(())
    }

    fn received_of(&self, log: Log) -> u64 {
        self.received.get(&log).copied().unwrap_or(0)
    }

    fn hear(&mut self, news: News) {
        match news {
            News::Ended { container, bytes, has_succeeded } => {
                for (is_stderr, length) in [false, true].into_iter().zip(bytes) {
                    let owed = Owed { length, is_result: has_succeeded && !is_stderr };
                    self.owed.insert((container, is_stderr), owed);
                    self.settle((container, is_stderr));
                }
            }
            News::Succeeded => self.has_succeeded = true,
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
            self.put(log, new);
        } else {
            let mut held = self.unfinished.remove(&log).unwrap_or_default();
            let lines = take_whole_lines(&mut held, new);
            if !held.is_empty() {
                self.unfinished.insert(log, held);
            }
            self.put(log, &lines);
        }
        self.settle(log);
    }

    /// Closes a log if its container has ended and all of it has come.
    fn settle(&mut self, log: Log) {
        if self.owed.get(&log).is_some_and(|owed| owed.length <= self.received_of(log)) {
            self.owed.remove(&log);
            self.end_last_line(log);
        }
    }

    fn end_last_line(&mut self, log: Log) {
        if let Some(mut line) = self.unfinished.remove(&log) {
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

    fn ended(container: u64, stdout_bytes: u64, has_succeeded: bool) -> News {
        News::Ended { container: id(container), bytes: [stdout_bytes, 0], has_succeeded }
    }

    fn stdout(printer: &mut Printer, pieces: &[(u64, u64, &'static str)]) -> String {
        for &(container, offset, text) in pieces {
            printer.take(Piece { log: (id(container), false), offset, data: text.into() });
        }
        String::from_utf8(std::mem::take(&mut printer.ready[0])).unwrap()
    }

    #[test]
    fn lines_stay_whole_and_come_once() {
        let mut printer = Printer::default();
        printer.hear(ended(2, 3, true));
        assert_eq!(stdout(&mut printer, &[(1, 0, "a\nb"), (2, 0, "x\ny"), (1, 3, "b")]), "a\nx\ny\n");
        // The node has restarted.
        assert_eq!(stdout(&mut printer, &[(1, 0, "a"), (1, 1, "\nbbb\nc"), (2, 0, "x\ny")]), "bbb\n");
        // Its end overtakes the rest of its last line.
        printer.hear(ended(1, 8, true));
        assert_eq!(stdout(&mut printer, &[]), "");
        assert_eq!(stdout(&mut printer, &[(1, 7, "d")]), "cd\n");
        assert!(printer.finish().is_ok());
    }

    #[test]
    fn a_gap_fails_the_run_only_in_the_stdout_of_a_success() {
        for has_succeeded in [false, true] {
            let mut printer = Printer::default();
            printer.hear(ended(1, 9, has_succeeded));
            printer.hear(ended(2, 5, false));
            stdout(&mut printer, &[(1, 0, "a\nb")]);
            let refusal = printer.finish().err().map(|error| error.to_string());
            assert_eq!(refusal.is_some_and(|text| text.contains("only 3 of the 9 bytes")), has_succeeded);
            assert_eq!(printer.ready[1].is_empty(), has_succeeded, "any other gap gets a notice");
            assert_eq!(stdout(&mut printer, &[]), "b\n");
        }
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
