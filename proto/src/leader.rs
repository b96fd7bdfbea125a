//! Finding the one that leads among several ResourceManagers, and leaving it when another takes over.
//!
//! A leader that is paused or cut off says nothing, and silence takes long to prove. So each of them is watched
//! through gRPC's health service, and the news comes from the successor.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tonic::Status;
use tonic::codegen::{BoxFuture, Service};
use tonic::transport::{Channel, Uri};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::channel::describe;

/// The health service says SERVING of this name on the leader, and NOT_SERVING on a standby.
pub const HEALTH_NAME: &str = "ryarn.leader";

/// Longer than an election takes.
const PATIENCE: Duration = Duration::from_secs(5);
/// Between tries to reach one that is down.
const PAUSE_WITHOUT_LEADER: Duration = Duration::from_millis(200);
const PAUSE_WITH_LEADER: Duration = Duration::from_secs(1);

struct Candidate {
    address: String,
    /// Its place among the claims to lead, or else why it does not.
    claim: Result<u64, String>,
}

/// The latest claim counts, because a paused leader cannot withdraw its own.
fn leader(candidates: &[Candidate]) -> Option<(u64, usize)> {
    let claims =
        candidates.iter().enumerate().filter_map(|(index, it)| Some((*it.claim.as_ref().ok()?, index)));
    claims.max()
}

/// Makes connections to the leader, for a channel.
#[derive(Clone)]
pub(crate) struct Connector(watch::Receiver<Vec<Candidate>>);

impl Connector {
    /// Starts to watch each address over its own channel, until this and its connections are dropped.
    pub(crate) fn watching(channels: Vec<(String, Channel)>) -> Self {
        let unheard =
            |address: &String| Candidate { address: address.clone(), claim: Err("no answer".into()) };
        let (news, candidates) = watch::channel(channels.iter().map(|it| unheard(&it.0)).collect());
        for (index, (_, channel)) in channels.into_iter().enumerate() {
            let news = news.clone();
            tokio::spawn(async move {
                tokio::select! {
                    () = news.closed() => {}
                    () = follow(&channel, index, &news) => {}
                }
            });
        }
        Self(candidates)
    }

    async fn connect(mut self) -> io::Result<LeaderStream> {
        let _ = timeout(PATIENCE, self.0.wait_for(|all| leader(all).is_some())).await;
        let (index, address) = self.choose()?;
        let mut replaced: Replaced = Box::pin(async move {
            let _ = self.0.wait_for(|all| leader(all).is_some_and(|(_, latest)| latest != index)).await;
        });
        let stream = tokio::select! {
            stream = timeout(PATIENCE, TcpStream::connect(address)) => stream??,
            () = &mut replaced => return Err(replacement()),
        };
        stream.set_nodelay(true)?;
        Ok(LeaderStream { stream, replaced: Some(replaced) })
    }

    fn choose(&self) -> io::Result<(usize, String)> {
        let all = self.0.borrow();
        leader(&all).map(|(_, index)| (index, all[index].address.clone())).ok_or_else(|| {
            let reason = |it: &Candidate| Some(format!("{}: {}", it.address, it.claim.as_ref().err()?));
            io::Error::other(format!(
                "none leads ({})",
                Vec::from_iter(all.iter().filter_map(reason)).join("; ")
            ))
        })
    }
}

async fn follow(channel: &Channel, index: usize, news: &watch::Sender<Vec<Candidate>>) {
    let note_refusal = |why: String| news.send_modify(|all| all[index].claim = Err(why));
    loop {
        let listen = async {
            let request = HealthCheckRequest { service: HEALTH_NAME.into() };
            let mut changes = HealthClient::new(channel.clone()).watch(request).await?.into_inner();
            while let Some(health) = changes.message().await? {
                if health.status() == ServingStatus::Serving {
                    news.send_modify(|all| {
                        all[index].claim = Ok(leader(all).map_or(0, |(place, _)| place + 1))
                    });
                } else {
                    note_refusal("a standby; if that lasts, its log says what is wrong with etcd".into());
                }
            }
            Ok::<_, Status>(())
        };
        note_refusal(listen.await.map_or_else(|status| describe(&status), |()| "it is stopping".into()));
        let is_led = leader(&news.borrow()).is_some();
        sleep(if is_led { PAUSE_WITH_LEADER } else { PAUSE_WITHOUT_LEADER }).await;
    }
}

impl Service<Uri> for Connector {
    type Response = TokioIo<LeaderStream>;
    type Error = io::Error;
    type Future = BoxFuture<Self::Response, io::Error>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let connector = self.clone();
        Box::pin(async move { connector.connect().await.map(TokioIo::new) })
    }
}

type Replaced = Pin<Box<dyn Future<Output = ()> + Send>>;

fn replacement() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, "another ResourceManager has taken over")
}

/// A connection that breaks, with every call on it, as soon as another ResourceManager leads.
pub(crate) struct LeaderStream {
    stream: TcpStream,
    /// Absent once it has happened.
    replaced: Option<Replaced>,
}

impl LeaderStream {
    fn unless_replaced(&mut self, task: &mut Context) -> io::Result<Pin<&mut TcpStream>> {
        self.replaced.take_if(|replaced| replaced.as_mut().poll(task).is_ready());
        if self.replaced.is_some() { Ok(Pin::new(&mut self.stream)) } else { Err(replacement()) }
    }
}

impl AsyncRead for LeaderStream {
    fn poll_read(mut self: Pin<&mut Self>, task: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.unless_replaced(task)?.poll_read(task, buffer)
    }
}

impl AsyncWrite for LeaderStream {
    fn poll_write(mut self: Pin<&mut Self>, task: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.unless_replaced(task)?.poll_write(task, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(task)
    }
}
