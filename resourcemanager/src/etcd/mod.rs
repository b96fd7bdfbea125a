//! etcd as the store and the elector. This file reaches its members; `office` decides who leads.
//!
//! Below the prefix, `leader` names the one that leads, `cluster` tells one cluster's keys from another's, and
//! `state/` holds the records.

mod lease;
mod messages;
mod office;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;
use ryarn_proto::channel::{self, describe, is_connection_loss};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_stream::StreamExt;
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Status};
use tonic_prost::ProstCodec;

pub use self::lease::Deadline;
use self::messages::{
    CreateWatch, NO_PUT, Operation, Put, Range, Request, Transaction, WATCH_PATH, Watch, Watched,
};
pub use self::office::Office;
use crate::Config;
use crate::config::read_file;
use crate::store::{Records, STARTS};

const STATE: &str = "state/";
/// A member that has not answered by then is not given up, but the next one is asked too.
const ASK_ANOTHER_AFTER: Duration = Duration::from_millis(300);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
const RECORDS_PER_PAGE: i64 = 500;

/// etcd did not answer, or refused. That may pass.
#[derive(Debug)]
pub struct Trouble {
    url: String,
    status: Status,
}

impl Trouble {
    fn is_silence(&self) -> bool {
        is_connection_loss(&self.status) || self.status.code() == Code::DeadlineExceeded
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "cannot use etcd at {}: {}", self.url, describe(&self.status))
    }
}

impl std::error::Error for Trouble {}

struct Member {
    url: String,
    endpoint: Endpoint,
    channel: Mutex<Channel>,
}

/// Without this, a member that is cut off from the others would keep its callers waiting.
fn needing_quorum<T>(message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.metadata_mut().insert("hasleader", AsciiMetadataValue::from_static("true"));
    request
}

impl Member {
    fn new(url: &str, tls: Option<&ClientTlsConfig>) -> anyhow::Result<Self> {
        let endpoint = Endpoint::from_shared(url.to_owned()).context("it is not a URL")?;
        let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let endpoint = match (endpoint.uri().scheme_str(), tls) {
            (Some("https"), Some(tls)) => (endpoint.tls_config(tls.clone().domain_name(host)))
                .context("the files that the `etcd_` keys name are not certificates and a key, in PEM")?,
            (Some("https"), None) => bail!("add `etcd_ca_certificate`, the authority that certified etcd"),
            (Some("http"), _) if ryarn_proto::channel::is_loopback(&host) => endpoint,
            (Some("http"), _) => {
                bail!("the store holds secrets, so an etcd on another machine needs https://")
            }
            _ => bail!("write https://HOST:PORT"),
        };
        let endpoint = endpoint.connect_timeout(ANSWER_TIMEOUT);
        Ok(Self { url: url.into(), channel: endpoint.connect_lazy().into(), endpoint })
    }

    async fn ready(&self) -> Result<Grpc<Channel>, Status> {
        let channel = self.channel.lock().clone();
        let mut client = Grpc::new(channel).max_decoding_message_size(usize::MAX);
        client.ready().await.map_err(|cause| Status::from_error(cause.into()))?;
        Ok(client)
    }

    async fn call<R: Request>(&self, request: R) -> Result<R::Response, Trouble> {
        let call = async {
            let (path, codec) = (PathAndQuery::from_static(R::PATH), ProstCodec::<R, R::Response>::default());
            self.ready().await?.unary(needing_quorum(request), path, codec).await
        };
        let answer = timeout(ANSWER_TIMEOUT, call).await.unwrap_or_else(|_| {
            // After a partition, TCP may take minutes to try again on the old connection.
            *self.channel.lock() = self.endpoint.connect_lazy();
            Err(Status::unavailable(format!("no answer in {} s", ANSWER_TIMEOUT.as_secs())))
        });
        answer.map(tonic::Response::into_inner).map_err(|status| Trouble { url: self.url.clone(), status })
    }

    /// Returns when the key is deleted, or the member can no longer tell.
    async fn watch(&self, create: CreateWatch) -> Result<(), Status> {
        let requests = needing_quorum(tokio_stream::once(Watch { create }).chain(tokio_stream::pending()));
        let (path, codec) = (PathAndQuery::from_static(WATCH_PATH), ProstCodec::<Watch, Watched>::default());
        let mut news = self.ready().await?.streaming(requests, path, codec).await?.into_inner();
        while news.message().await?.is_some_and(|news| news.events.is_empty() && !news.canceled) {}
        Ok(())
    }
}

/// One ryarn cluster's part of an etcd cluster.
pub struct Etcd {
    members: Vec<Arc<Member>>,
    /// The member that answered last.
    preferred: AtomicUsize,
    pub prefix: String,
    /// The lease that this process may still hold, or 0.
    lease: Mutex<i64>,
}

fn tls(config: &Config) -> anyhow::Result<Option<ClientTlsConfig>> {
    let read = |key, path: &Option<PathBuf>| path.as_deref().map(|path| read_file(key, path)).transpose();
    let Some(authority) = read("etcd_ca_certificate", &config.etcd_ca_certificate)? else { return Ok(None) };
    let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority)).timeout(ANSWER_TIMEOUT);
    let certificate = read("etcd_certificate", &config.etcd_certificate)?;
    Ok(Some(match (certificate, read("etcd_private_key", &config.etcd_private_key)?) {
        (Some(certificate), Some(key)) => tls.identity(Identity::from_pem(certificate, key)),
        (None, None) => tls,
        _ => bail!("`etcd_certificate` and `etcd_private_key` go together; add the other"),
    }))
}

impl Etcd {
    /// `None` if the configuration names no etcd. The first call connects. Needs a tokio runtime.
    pub fn open(config: &Config) -> anyhow::Result<Option<Arc<Self>>> {
        let Some(urls) = &config.etcd else { return Ok(None) };
        ensure!(!urls.is_empty(), "`etcd` is empty; list its members, as in [\"https://etcd-1:2379\"]");
        channel::install_cryptography();
        let tls = tls(config)?;
        let member = |url: &String| {
            Member::new(url, tls.as_ref()).map(Arc::new).with_context(|| format!("`etcd` has {url:?}"))
        };
        Ok(Some(Arc::new(Self {
            members: urls.iter().map(member).collect::<Result<_, _>>()?,
            preferred: 0.into(),
            prefix: config.etcd_prefix(),
            lease: Mutex::new(0),
        })))
    }

    fn key(&self, name: &str) -> Vec<u8> {
        format!("{}{name}", self.prefix).into_bytes()
    }

    fn record_key(&self, name: &str) -> Vec<u8> {
        self.key(&format!("{STATE}{name}"))
    }

    /// Takes the first answer of any member, so the request must be safe to repeat.
    async fn call<R: Request>(&self, request: R) -> Result<R::Response, Trouble> {
        let (first, count) = (self.preferred.load(Ordering::Relaxed), self.members.len());
        let mut unasked = (first..first + count).map(|index| index % count);
        let mut asked = JoinSet::new();
        loop {
            if let Some(index) = unasked.next() {
                let (member, request) = (self.members[index].clone(), request.clone());
                asked.spawn(async move { (index, member.call(request).await) });
            }
            let (index, answer) = tokio::select! {
                Some(Ok(answered)) = asked.join_next() => answered,
                () = sleep(ASK_ANOTHER_AFTER) => continue,
            };
            let is_last = asked.is_empty() && unasked.len() == 0;
            if is_last || !answer.as_ref().is_err_and(Trouble::is_silence) {
                self.preferred.store(index, Ordering::Relaxed);
                return answer;
            }
        }
    }

    /// Waits until the key may have been deleted since `revision`. Every member is watched, because the one on
    /// the leader's machine may be cut off along with it.
    async fn deletion(&self, key: Vec<u8>, revision: i64) {
        let create = CreateWatch { key, start_revision: revision + 1, filters: vec![NO_PUT] };
        let mut watches = JoinSet::new();
        for member in &self.members {
            let (member, create) = (member.clone(), create.clone());
            watches.spawn(async move {
                while member.watch(create.clone()).await.is_err() {
                    sleep(Duration::from_secs(1)).await;
                }
            });
        }
        watches.join_next().await;
    }

    /// Whether a ResourceManager has led, or an import has ended.
    pub async fn has_state(&self) -> Result<bool, Trouble> {
        Ok(!self.call(Range { key: self.record_key(STARTS), ..Range::default() }).await?.kvs.is_empty())
    }

    /// All records, as they were at one moment.
    pub async fn records(&self) -> Result<Records, Trouble> {
        let start = self.key(STATE);
        let range_end = [&start[..], &[u8::MAX]].concat();
        let mut range = Range { key: start.clone(), range_end, limit: RECORDS_PER_PAGE, revision: 0 };
        let mut records = Records::new();
        loop {
            let page = self.call(range.clone()).await?;
            if range.revision == 0 {
                range.revision = page.header.revision;
            }
            for found in page.kvs {
                let name = found.key.strip_prefix(&start[..]).unwrap_or_default();
                records.insert(String::from_utf8_lossy(name).into(), found.value);
                range.key = [&found.key[..], &[0]].concat();
            }
            if !page.more {
                return Ok(records);
            }
        }
    }

    /// Marks the prefix as that of the cluster whose root key has this fingerprint. Returns false if it is
    /// another's.
    pub async fn claim(&self, fingerprint: &str) -> Result<bool, Trouble> {
        let key = self.key("cluster");
        let put = Put { key: key.clone(), value: fingerprint.into(), lease: 0 };
        let mark = Operation { put: Some(put), ..Operation::default() };
        let found = self.call(Transaction::if_unchanged(&key, 0, vec![mark])).await?.obstacle();
        Ok(found.is_none_or(|found| found.value == fingerprint.as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_do_not_leave_the_machine_without_tls() {
        let refusal = |url| Member::new(url, None).err().unwrap().to_string();
        assert!(refusal("http://etcd.invalid:2379").contains("needs https://"));
        assert!(refusal("127.0.0.1:2379").contains("write https://"));
    }
}
