//! Following the copies' logs on every node that a foreground run uses.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ryarn_proto::channel::{Channel, describe, is_connection_loss};
use ryarn_proto::container_service_client::ContainerServiceClient;
use ryarn_proto::{Completion, Grant, NodeAddress, ReadLogsRequest};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tonic::Status;

use super::copies::node_of;
use super::plan::Plan;
use super::printer::{News, Piece, Printer};
use crate::Error;
use crate::master::Master;
use crate::retry::RECONNECT_PAUSE;

/// How often a node is tried again once the run is over.
const LAST_TRIES: u32 = 20;

/// The user's side of a foreground run.
pub(super) struct Output {
    readers: HashMap<String, Reader>,
    pieces: mpsc::Sender<Piece>,
    /// Unbounded, because the master must go on while stdout is stuck. It holds a few words for each copy.
    news: mpsc::UnboundedSender<News>,
    waiting: watch::Sender<bool>,
    is_over: Arc<AtomicBool>,
}

struct Reader {
    address: NodeAddress,
    task: JoinHandle<Result<(), Status>>,
    is_lost: bool,
}

impl Output {
    /// Also returns the task that prints. It ends once all is printed, or when it cannot write.
    pub fn new(plan: &Plan) -> (Self, JoinHandle<Result<(), Error>>) {
        let ((pieces, all_pieces), (news, all_news)) = (mpsc::channel(16), mpsc::unbounded_channel());
        let printing = tokio::spawn(Printer::new(plan.copies).run(all_pieces, all_news));
        let (readers, waiting, is_over) = Default::default();
        (Self { readers, pieces, news, waiting, is_over }, printing)
    }

    /// Whether copies wait for room. It also counts as changed whenever one starts.
    pub fn waiting(&self) -> watch::Receiver<bool> {
        self.waiting.subscribe()
    }

    pub fn set_waiting(&self, is_waiting: bool) {
        self.waiting.send_if_modified(|was| std::mem::replace(was, is_waiting) != is_waiting);
    }

    pub fn started(&mut self, master: &mut Master, grant: &Grant) -> Result<(), Error> {
        self.waiting.send_modify(|_| ());
        let address = node_of(grant);
        if let Some(reader) = self.readers.get_mut(&address.name) {
            reader.is_lost = false;
            if reader.address == address && !reader.task.is_finished() {
                return Ok(());
            }
            reader.task.abort();
        }
        let task = tokio::spawn(follow(master.node(grant)?, self.pieces.clone(), self.is_over.clone()));
        self.readers.insert(address.name.clone(), Reader { address, task, is_lost: false });
        Ok(())
    }

    pub fn ended(&self, end: &Completion) {
        let _ = self.news.send(News::Ended {
            container: end.container.unwrap_or_default(),
            bytes: [end.stdout_bytes, end.stderr_bytes],
            has_succeeded: end.exit_status == 0,
        });
    }

    /// Lets the printer end as soon as it has everything, without a word from nodes that have no more to send.
    pub fn succeeded(&self) {
        let _ = self.news.send(News::Succeeded);
    }

    /// Its reader goes on trying, in case it returns, but is not waited for.
    pub fn node_lost(&mut self, node: &str) {
        if let Some(reader) = self.readers.get_mut(node).filter(|reader| !reader.is_lost) {
            reader.is_lost = true;
            self.notice(format!("{node} is lost, with any output that it had not sent"));
        }
    }

    pub fn notice(&self, text: String) {
        let _ = self.news.send(News::Notice(text));
    }

    /// Waits until the nodes have sent everything, which they do once the application has ended.
    pub async fn finish(self) -> Result<(), Error> {
        self.is_over.store(true, Ordering::Relaxed);
        let mut unreadable = Vec::new();
        for (node, Reader { task, is_lost, .. }) in self.readers {
            if is_lost {
                task.abort();
            } else if let Ok(Err(status)) = task.await {
                unreadable.push(format!("{node} ({})", describe(&status)));
            }
        }
        if unreadable.is_empty() {
            return Ok(());
        }
        Err(Error::Unreachable(format!(
            "the run is over, but output is missing from {}; `ryarn logs` prints it once they are back",
            unreadable.join(", ")
        )))
    }
}

async fn follow(
    mut node: ContainerServiceClient<Channel>,
    pieces: mpsc::Sender<Piece>,
    is_over: Arc<AtomicBool>,
) -> Result<(), Status> {
    let mut last_tries = 0..LAST_TRIES;
    loop {
        match read_from_the_start(&mut node, &pieces).await {
            Err(status)
                if is_connection_loss(&status)
                    && (!is_over.load(Ordering::Relaxed) || last_tries.next().is_some()) =>
            {
                sleep(RECONNECT_PAUSE).await;
            }
            end => return end,
        }
    }
}

async fn read_from_the_start(
    node: &mut ContainerServiceClient<Channel>,
    pieces: &mpsc::Sender<Piece>,
) -> Result<(), Status> {
    let mut chunks =
        node.read_logs(ReadLogsRequest { follow: true, ..Default::default() }).await?.into_inner();
    let mut offsets = HashMap::new();
    while let Some(chunk) = chunks.message().await? {
        let log = (chunk.container.unwrap_or_default(), chunk.name == "stderr");
        let next: &mut u64 = offsets.entry(log).or_default();
        let offset = std::mem::replace(next, *next + chunk.data.len() as u64);
        if pieces.send(Piece { log, offset, data: chunk.data }).await.is_err() {
            break;
        }
    }
    Ok(())
}
