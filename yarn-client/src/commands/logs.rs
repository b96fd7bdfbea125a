//! `ryarn logs`.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};

use ryarn_proto::{ApplicationId, ContainerId, LogChunk};
use serde_json::json;
use tokio::sync::mpsc;

use super::{Format, escape_controls};
use crate::lines::take_whole_lines;
use crate::log_sources::{self, News};
use crate::terminal::{one_line, output};
use crate::{Client, Error, note, printable};

pub(super) async fn run(
    client: &Client,
    id: ApplicationId,
    follow: bool,
    format: Format,
) -> Result<(), Error> {
    let (sender, mut news) = mpsc::channel(4);
    let read = async move {
        if follow {
            log_sources::follow(client, id, sender).await
        } else {
            log_sources::read(client, id, sender).await
        }
    };
    let print = async {
        let mut printer = Printer::new(format);
        let mut unreadable = Vec::new();
        while let Some(item) = news.recv().await {
            match item {
                News::Chunk { node, chunk } => {
                    if !output(&printer.take(node, chunk))? {
                        return Ok(());
                    }
                }
                News::Unreadable(why) => unreadable.push(why),
            }
        }
        if printer.unfinished.is_empty() && unreadable.is_empty() {
            note(&format!("{id} has written no logs."));
        }
        output(&printer.finish())?;
        if unreadable.is_empty() {
            Ok(())
        } else {
            Err(Error::Unreachable(printable(&unreadable.join("\n"))))
        }
    };
    tokio::select! {
        biased;
        Err(error) = read => Err(error),
        printed = print => printed,
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Log {
    container: ContainerId,
    name: String,
    node: String,
}

/// Turns chunks, which are cut anywhere, into whole lines under the name of their log.
struct Printer {
    format: Format,
    to_terminal: bool,
    /// For each log seen, what follows its last newline.
    unfinished: BTreeMap<Log, Vec<u8>>,
    current: Option<Log>,
}

impl Printer {
    fn new(format: Format) -> Self {
        Self { format, to_terminal: io::stdout().is_terminal(), unfinished: BTreeMap::new(), current: None }
    }

    fn take(&mut self, node: String, chunk: LogChunk) -> Vec<u8> {
        let log = Log { container: chunk.container.unwrap_or_default(), name: chunk.name, node };
        let lines = take_whole_lines(self.unfinished.entry(log.clone()).or_default(), &chunk.data);
        self.render(log, &lines)
    }

    fn finish(mut self) -> Vec<u8> {
        let unfinished =
            std::mem::take(&mut self.unfinished).into_iter().filter(|(_, rest)| !rest.is_empty());
        unfinished.flat_map(|(log, rest)| self.render(log, &[&rest[..], b"\n"].concat())).collect()
    }

    fn render(&mut self, log: Log, lines: &[u8]) -> Vec<u8> {
        let Log { container, name, node } = &log;
        if self.format.json {
            let container = container.to_string();
            let record = |line| json!({ "container": container, "node": node, "log": name, "line": line });
            let text = String::from_utf8_lossy(lines);
            return escape_controls(
                &text.lines().map(|line| format!("{}\n", record(line))).collect::<String>(),
            )
            .into();
        }
        let mut text = Vec::new();
        if !lines.is_empty() && self.current.as_ref() != Some(&log) {
            let gap = if self.current.is_some() { "\n" } else { "" };
            text.extend(
                format!("{gap}==> {} <==\n", one_line(&format!("{container} {name} on {node}"))).bytes(),
            );
            self.current = Some(log);
        }
        if self.to_terminal {
            text.extend(printable(&String::from_utf8_lossy(lines)).bytes());
        } else {
            text.extend(lines);
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interleaved_chunks_come_out_as_whole_lines_under_their_logs() {
        let mut printer = Printer { to_terminal: true, ..Printer::new(Format { json: false }) };
        let chunks: [(&str, &[u8]); 3] =
            [("stdout", b"caf\xc3"), ("stderr", b"\x1b\n"), ("stdout", b"\xa9\nend")];
        let mut text = Vec::new();
        for (name, data) in chunks {
            text.extend(
                printer.take("n".into(), LogChunk { container: None, name: name.into(), data: data.into() }),
            );
        }
        text.extend(printer.finish());
        let text = String::from_utf8(text).unwrap().replace(&ContainerId::default().to_string(), "c");
        assert_eq!(text, "==> c stderr on n <==\n\\u{1b}\n\n==> c stdout on n <==\ncafé\nend\n");
    }
}
