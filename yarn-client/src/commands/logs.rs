//! `ryarn logs`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, IsTerminal};
use std::time::Duration;

use ryarn_proto::channel::describe;
use ryarn_proto::container_service_client::ContainerServiceClient;
use ryarn_proto::{ApplicationId, ContainerId, LogChunk, NodeAccess, ReadLogsRequest};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tonic::Status;

use super::{Format, escape_controls};
use crate::lines::take_whole_lines;
use crate::retry::until_answered;
use crate::terminal::{one_line, output};
use crate::{Client, Error, note, printable};

/// How often to look for nodes that a followed application has begun to use. No change announces them.
const LOCATE_INTERVAL: Duration = Duration::from_secs(1);

/// What the readers of the nodes hand to the printer.
enum News {
    Chunk { node: String, chunk: LogChunk },
    Unreadable { node: String, cause: Status },
}

pub(super) async fn run(
    client: &Client,
    id: ApplicationId,
    follow: bool,
    format: Format,
) -> Result<(), Error> {
    let (sender, mut news) = mpsc::channel(4);
    let read = async move {
        if follow { follow_nodes(client, id, sender).await } else { read_nodes(client, id, sender).await }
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
                News::Unreadable { node, cause } => {
                    unreadable.push(cannot_read(&node, &cause));
                }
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

impl Client {
    /// Hands over an application's logs as they are now, one after another, with the name of each one's node.
    /// A node that cannot be read is an error, once the others have been.
    pub async fn read_logs(
        &self,
        id: ApplicationId,
        mut take: impl FnMut(String, LogChunk),
    ) -> Result<(), Error> {
        let (sender, mut news) = mpsc::channel(4);
        let receive = async {
            let mut outcome = Ok(());
            while let Some(item) = news.recv().await {
                match item {
                    News::Chunk { node, chunk } => take(node, chunk),
                    News::Unreadable { node, cause } => {
                        outcome = Err(Error::Unreachable(cannot_read(&node, &cause)))
                    }
                }
            }
            outcome
        };
        let (read, received) = tokio::join!(read_nodes(self, id, sender), receive);
        read.and(received)
    }
}

fn cannot_read(node: &str, cause: &Status) -> String {
    format!("cannot read the logs on node {node}: {}", describe(cause))
}

async fn locate(client: &Client, id: ApplicationId) -> Result<Vec<NodeAccess>, Error> {
    Ok(client.call(id, |mut service, id| async move { service.locate_logs(id).await }).await?.nodes)
}

/// Reads the nodes one after another, so that each log comes out in one piece.
async fn read_nodes(client: &Client, id: ApplicationId, news: mpsc::Sender<News>) -> Result<(), Error> {
    for access in locate(client, id).await? {
        read_node(access, client.config.ca_certificate.clone(), false, news.clone()).await;
    }
    Ok(())
}

/// Reads each node from when the application first uses it.
async fn follow_nodes(client: &Client, id: ApplicationId, news: mpsc::Sender<News>) -> Result<(), Error> {
    let mut known = BTreeSet::new();
    let mut has_ended = client.watch(id).await?.0.state().is_final();
    let mut end = Box::pin(client.until_final(id, drop));
    loop {
        for access in locate(client, id).await? {
            if known.insert(node_name(&access)) {
                tokio::spawn(read_node(
                    access,
                    client.config.ca_certificate.clone(),
                    !has_ended,
                    news.clone(),
                ));
            }
        }
        if has_ended {
            return Ok(());
        }
        has_ended = timeout(LOCATE_INTERVAL, &mut end).await.ok().transpose()?.is_some();
    }
}

fn node_name(access: &NodeAccess) -> String {
    access.node.as_ref().map(|node| node.name.clone()).unwrap_or_default()
}

async fn read_node(access: NodeAccess, ca_certificate: String, follow: bool, news: mpsc::Sender<News>) {
    let node = node_name(&access);
    let read = async {
        let service = ContainerServiceClient::new(access.open(&ca_certificate)?);
        let call = || {
            let mut service = service.clone();
            async move { service.read_logs(ReadLogsRequest { follow }).await }
        };
        let mut chunks = until_answered(Duration::ZERO, call).await?.into_inner();
        while let Some(chunk) = chunks.message().await?
            && news.send(News::Chunk { node: node.clone(), chunk }).await.is_ok()
        {}
        Ok(())
    };
    if let Err(cause) = read.await {
        let _ = news.send(News::Unreadable { node, cause }).await;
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
