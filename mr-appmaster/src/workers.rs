//! The streams between the master and its workers.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Context;
use ryarn_mapreduce::wire::to_worker::Order;
use ryarn_mapreduce::wire::worker_service_server::{WorkerService, WorkerServiceServer};
use ryarn_mapreduce::wire::{FromWorker, MASTER_NAME, MESSAGE_LIMIT, ToWorker, WorkerSecret};
use ryarn_proto::token::{Key, Purpose};
use ryarn_proto::{ContainerClaim, ContainerId, channel, container_env};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_stream::{Stream, StreamExt};
use tonic::{Request, Response, Status, Streaming};

use crate::job::WorkerEvent;

const EVENT_BACKLOG: usize = 256;

type Events = mpsc::Sender<(ContainerId, WorkerEvent)>;

/// The orders for workers that have not connected yet. Each is taken once, so a token is good for one stream.
#[derive(Clone, Default)]
struct Expected(Arc<Mutex<HashMap<ContainerId, mpsc::UnboundedReceiver<Order>>>>);

impl Expected {
    fn lock(&self) -> MutexGuard<'_, HashMap<ContainerId, mpsc::UnboundedReceiver<Order>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The master's end of `WorkerService`.
pub(crate) struct Workers {
    address: String,
    certificate: String,
    key: Key,
    expected: Expected,
    /// The job bounds these: it sends one assignment, and one batch of map outputs, at a time.
    orders: HashMap<ContainerId, mpsc::UnboundedSender<Order>>,
    pub(crate) events: mpsc::Receiver<(ContainerId, WorkerEvent)>,
}

impl Workers {
    /// Starts to serve, on the address by which other nodes know this one and on no other.
    pub(crate) fn listen() -> anyhow::Result<Self> {
        let host = std::env::var(container_env::HOST)
            .with_context(|| format!("cannot read ${}", container_env::HOST))?;
        let (incoming, bound) = channel::listen(&channel::host_port(&host, 0)).with_context(|| {
            format!("the master cannot listen on {host}, which its node gives as its host")
        })?;
        let ryarn_proto::ServerIdentity { certificate, private_key } =
            ryarn_proto::certificates::self_signed(MASTER_NAME)?;
        let (sender, events) = mpsc::channel(EVENT_BACKLOG);
        let (key, expected) = (Key::generate()?, Expected::default());
        let service = Service { key: key.clone(), expected: expected.clone(), events: sender };
        let server = channel::server(&certificate, &private_key)?;
        tokio::spawn(server.serve_with_incoming(
            WorkerServiceServer::new(service).max_decoding_message_size(MESSAGE_LIMIT),
            incoming,
        ));
        let address = channel::host_port(&host, bound.port().into());
        Ok(Self { address, certificate, key, expected, orders: HashMap::new(), events })
    }

    /// Makes ready for a container's worker, and returns what it needs to connect.
    pub(crate) fn expect(&mut self, container: ContainerId, ca_certificate: &str) -> WorkerSecret {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.orders.insert(container, sender);
        self.expected.lock().insert(container, receiver);
        let claim = Purpose::Container(ContainerClaim { id: Some(container), ..ContainerClaim::default() });
        WorkerSecret {
            master: self.address.clone(),
            master_certificate: self.certificate.clone(),
            // The key dies with this master.
            token: self.key.sign(claim, MASTER_NAME, Duration::MAX),
            ca_certificate: ca_certificate.into(),
        }
    }

    pub(crate) fn send(&self, container: ContainerId, order: Order) {
        if let Some(orders) = self.orders.get(&container) {
            // If the worker has gone, the job is about to hear so.
            let _ = orders.send(order);
        }
    }

    /// Ends a worker's stream, upon which it exits.
    pub(crate) fn dismiss(&mut self, container: ContainerId) {
        self.orders.remove(&container);
        self.expected.lock().remove(&container);
    }
}

struct Service {
    key: Key,
    expected: Expected,
    events: Events,
}

#[tonic::async_trait]
impl WorkerService for Service {
    type WorkStream = Pin<Box<dyn Stream<Item = Result<ToWorker, Status>> + Send>>;

    async fn work(
        &self,
        request: Request<Streaming<FromWorker>>,
    ) -> Result<Response<Self::WorkStream>, Status> {
        let token = channel::bearer_token(request.metadata())?;
        let Purpose::Container(ContainerClaim { id: Some(container), .. }) =
            self.key.verify(token, MASTER_NAME)?.purpose
        else {
            return Err(Status::unauthenticated("the token is not a worker's"));
        };
        // A worker whose container was given back gets a stream that has ended, and so exits quietly.
        let Some(orders) = self.expected.lock().remove(&container) else {
            return Ok(Response::new(Box::pin(tokio_stream::empty())));
        };
        tokio::spawn(relay_news(container, request.into_inner(), self.events.clone()));
        let events = self.events.clone();
        Ok(Response::new(Box::pin(UnboundedReceiverStream::new(orders).then(move |order| {
            let events = events.clone();
            async move {
                // The transport asks for an order only when it has room for one.
                if matches!(order, Order::MapOutputs(_)) {
                    let _ = events.send((container, WorkerEvent::Drained)).await;
                }
                Ok(ToWorker { order: Some(order) })
            }
        }))))
    }
}

async fn relay_news(container: ContainerId, messages: Streaming<FromWorker>, events: Events) {
    let news = messages.map_while(Result::ok).filter_map(|message| message.news).map(WorkerEvent::Said);
    let mut all = tokio_stream::once(WorkerEvent::Connected)
        .chain(news)
        .chain(tokio_stream::once(WorkerEvent::Disconnected));
    while let Some(event) = all.next().await
        && events.send((container, event)).await.is_ok()
    {}
}
