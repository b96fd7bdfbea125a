//! Finding an application's logs: on its nodes, or among those that the cluster has collected.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use ryarn_proto::channel::{describe, is_connection_loss};
use ryarn_proto::container_service_client::ContainerServiceClient;
use ryarn_proto::{
    ApplicationId, ContainerId, LogChunk, NodeAccess, ReadCollectedLogsRequest, ReadLogsRequest,
};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tonic::{Status, Streaming};

use crate::client::Service;
use crate::retry::{RECONNECT_PAUSE, until_answered};
use crate::{Client, Error};

/// How often to look for nodes that a followed application has begun to use. No change announces them.
const LOCATE_INTERVAL: Duration = Duration::from_secs(1);
/// How long a node that is away is waited for once the application has ended.
const LAST_PATIENCE: Duration = Duration::from_secs(5);

/// What the readers hand over.
pub(crate) enum News {
    Chunk {
        node: String,
        chunk: LogChunk,
    },
    /// Why some logs are missing.
    Unreadable(String),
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
                    News::Unreadable(why) => outcome = Err(Error::Unreachable(why)),
                }
            }
            outcome
        };
        let (read, received) = tokio::join!(read(self, id, sender), receive);
        read.and(received)
    }

    async fn locate_logs(&self, id: ApplicationId) -> Result<BTreeMap<String, NodeAccess>, Error> {
        let nodes = self.call(id, Service::locate_logs).await?.nodes;
        Ok(nodes.into_iter().map(|access| (access.node.clone().unwrap_or_default().name, access)).collect())
    }

    /// For each node whose logs are collected, whether they are whole.
    async fn collected_logs(&self, id: ApplicationId) -> Result<BTreeMap<String, bool>, Error> {
        let listing = self.call(id, Service::list_collected_logs).await?;
        Ok(listing.nodes.into_iter().map(|logs| (logs.node, logs.whole)).collect())
    }
}

/// Reads the nodes one after another, so that each log comes out in one piece.
pub(crate) async fn read(client: &Client, id: ApplicationId, news: mpsc::Sender<News>) -> Result<(), Error> {
    let (located, collected) = tokio::join!(client.locate_logs(id), client.collected_logs(id));
    let (located, collected) = match (located, collected) {
        (Ok(located), Ok(collected)) => (located, collected),
        // Collected logs outlast the application's record.
        (Err(_), Ok(collected)) if !collected.is_empty() => (BTreeMap::new(), collected),
        (Ok(located), Err(failure)) => {
            crate::note(&format!("Reading from the nodes alone: {failure}"));
            (located, BTreeMap::new())
        }
        (Err(error), Ok(_)) | (Err(_), Err(error)) => return Err(error),
    };
    for node in BTreeSet::from_iter(located.keys().chain(collected.keys())) {
        let mut reader = Reader::new(node, &news);
        let (access, is_whole) = (located.get(node), collected.get(node).copied());
        // A machine that is gone takes long to say so.
        if is_whole == Some(true) && reader.read_collected(client, id).await.is_ok() {
            continue;
        }
        let direct = match access {
            Some(access) => reader.read_node(access, &client.config.ca_certificate, false).await,
            None => Err(Status::not_found("the cluster no longer has that node for the application")),
        };
        if let Err(cause) = direct {
            reader.fall_back(client, id, &cause, is_whole).await;
        }
    }
    Ok(())
}

/// Reads each node from when the application first uses it, and again whenever it has been away.
pub(crate) async fn follow(
    client: &Client,
    id: ApplicationId,
    news: mpsc::Sender<News>,
) -> Result<(), Error> {
    match client.watch(id).await {
        Ok((application, _)) if !application.state().is_final() => {}
        Ok(_) | Err(Error::Refused(_)) => return read(client, id, news).await,
        Err(error) => return Err(error),
    }
    let (mut accesses, mut readers) = (HashMap::new(), JoinSet::new());
    let (mut end, mut has_ended) = (Box::pin(client.until_final(id, drop)), false);
    loop {
        for (node, access) in client.locate_logs(id).await? {
            let latest = accesses.entry(node).or_insert_with_key(|node| {
                let (latest, updates) = watch::channel(access.clone());
                readers.spawn(Reader::new(node, &news).follow(updates, client.config.ca_certificate.clone()));
                latest
            });
            latest.send_replace(access);
        }
        if has_ended {
            break;
        }
        has_ended = timeout(LOCATE_INTERVAL, &mut end).await.ok().transpose()?.is_some();
    }
    drop(accesses);
    for (mut reader, cause) in readers.join_all().await.into_iter().flatten() {
        let is_whole = client.collected_logs(id).await.unwrap_or_default().remove(&reader.node);
        reader.fall_back(client, id, &cause, is_whole).await;
    }
    Ok(())
}

/// Hands over each byte of one node's logs once, however often they are read.
struct Reader {
    node: String,
    news: mpsc::Sender<News>,
    handed_over: HashMap<(Option<ContainerId>, String), usize>,
}

impl Reader {
    fn new(node: &str, news: &mpsc::Sender<News>) -> Self {
        Self { node: node.into(), news: news.clone(), handed_over: HashMap::new() }
    }

    /// `access` closes when the application has ended. Comes back, with the cause, if it could not read all.
    async fn follow(
        mut self,
        access: watch::Receiver<NodeAccess>,
        authority: String,
    ) -> Option<(Self, Status)> {
        let mut away_since_end = None;
        loop {
            let latest = access.borrow().clone();
            let cause = self.read_node(&latest, &authority, true).await.err()?;
            let is_late = access.has_changed().is_err()
                && away_since_end.get_or_insert_with(tokio::time::Instant::now).elapsed() > LAST_PATIENCE;
            if is_late || !is_connection_loss(&cause) {
                return Some((self, cause));
            }
            sleep(RECONNECT_PAUSE).await;
        }
    }

    async fn read_node(&mut self, access: &NodeAccess, authority: &str, follow: bool) -> Result<(), Status> {
        let service = ContainerServiceClient::new(access.open(authority)?);
        let call =
            || async { service.clone().read_logs(ReadLogsRequest { follow, ..Default::default() }).await };
        self.hand_over(until_answered(Duration::ZERO, call).await?.into_inner()).await
    }

    async fn read_collected(&mut self, client: &Client, id: ApplicationId) -> Result<(), Error> {
        let request = ReadCollectedLogsRequest { id: Some(id), node: self.node.clone() };
        let chunks = client.call(request, Service::read_collected_logs).await?;
        Ok(self.hand_over(chunks).await?)
    }

    /// Makes do with what was collected, if anything was, from a node that cannot be read.
    async fn fall_back(
        &mut self,
        client: &Client,
        id: ApplicationId,
        cause: &Status,
        is_whole: Option<bool>,
    ) {
        let mut why = format!("cannot read the logs on node {}: {}", self.node, describe(cause));
        if let Some(is_whole) = is_whole {
            match self.read_collected(client, id).await {
                Ok(()) if is_whole => return,
                Ok(()) => why += "; those shown end where the node was last stopped",
                Err(failure) => why += &format!("; nor those that were collected: {failure}"),
            }
        }
        let _ = self.news.send(News::Unreadable(why)).await;
    }

    async fn hand_over(&mut self, mut chunks: Streaming<LogChunk>) -> Result<(), Status> {
        let mut to_skip = self.handed_over.clone();
        while let Some(mut chunk) = chunks.message().await? {
            let log = (chunk.container, chunk.name.clone());
            if let Some(to_skip) = to_skip.get_mut(&log) {
                *to_skip -= chunk.data.split_to(chunk.data.len().min(*to_skip)).len();
            }
            *self.handed_over.entry(log).or_default() += chunk.data.len();
            if !chunk.data.is_empty()
                && self.news.send(News::Chunk { node: self.node.clone(), chunk }).await.is_err()
            {
                break;
            }
        }
        Ok(())
    }
}
