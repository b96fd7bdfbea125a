//! Letting calls in, so that no client can slow the others or grow the daemon.
//!
//! A call's token is checked before its message is read. It then waits for one of its application's places
//! and one of its user's, and keeps them until the last byte of its answer has left the daemon.

mod gate;
mod lines;

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};

use gate::Gate;
use http_body_util::{BodyExt, Limited};
use lines::{Connection, Line, Lines};
use ryarn_proto::callers::{WhileHeld, hold_until_sent};
use ryarn_proto::channel::bearer_token;
use ryarn_proto::container_service_server::{ContainerServiceServer, SERVICE_NAME};
use ryarn_proto::{ApplicationId, introspection, metrics};
use tokio_stream::{Stream, StreamExt};
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::{BoxFuture, http};
use tonic::metadata::MetadataMap;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::{TcpIncoming, TlsConnectInfo};

use crate::handle::Handle;
use crate::service::Service;

const MESSAGE_BYTES: usize = 1 << 20;
/// The health service is the only one that needs no token.
const HEALTH_PREFIX: &str = "/grpc.health.v1.Health/";
const HEALTH_MESSAGE_BYTES: usize = 1 << 10;
/// How much of its message a call that waits may have sent.
const STREAM_WINDOW: u32 = 32 << 10;
const STREAMS_PER_CONNECTION: u32 = 128;
/// The least that HTTP/2 allows. It bounds only what the node receives.
const FRAME_BYTES: u32 = 16 << 10;
/// How many calls of one kind an application, and a user, may have under way or waiting.
const MOST_CALLS: [usize; 2] = [2048, 4096];

/// Calls of one kind never wait for those of another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Fetch,
    /// Streams that may be idle for long.
    Lasting,
    Brief,
}

impl Kind {
    fn of(path: &str) -> Self {
        match path.rsplit('/').next() {
            Some("Fetch") => Self::Fetch,
            Some("ReadLogs" | "Watch" | "ServerReflectionInfo") => Self::Lasting,
            _ => Self::Brief,
        }
    }

    /// For an application, and for a user. A stream that is not read holds about 1 MiB.
    fn places(self) -> [usize; 2] {
        match self {
            Self::Fetch => [32, 128],
            Self::Lasting => [16, 256],
            Self::Brief => [8, 32],
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Party {
    Application(ApplicationId),
    User(String),
    Anyone,
}

/// Limits what one connection can make the server hold.
pub fn bound(server: Server) -> Server {
    server
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .initial_stream_window_size(STREAM_WINDOW)
        .max_frame_size(FRAME_BYTES)
}

/// The node's gRPC services, behind their gates.
#[derive(Clone)]
pub struct Admission(Arc<Shared>);

struct Shared {
    node: Arc<Handle>,
    routes: Routes,
    lines: Lines,
    gates: WhileHeld<(Kind, Party), Gate>,
}

impl Admission {
    pub fn new(node: Arc<Handle>) -> anyhow::Result<Self> {
        let service =
            ContainerServiceServer::new(Service(node.clone())).max_decoding_message_size(MESSAGE_BYTES);
        let routes =
            introspection::add_to(Routes::new(service), &[SERVICE_NAME], &Default::default(), Ok)?.prepare();
        Ok(Self(Arc::new(Shared { node, routes, lines: Lines::default(), gates: WhileHeld::default() })))
    }

    /// The connections that this must be served with.
    pub fn watch(&self, incoming: TcpIncoming) -> impl Stream<Item = io::Result<Connection>> + use<> {
        let shared = self.0.clone();
        incoming.map(move |stream| Ok(shared.lines.accept(stream?)))
    }
}

impl Shared {
    async fn serve(&self, request: http::Request<Body>) -> Result<http::Response<Body>, Status> {
        let (mut head, body) = request.into_parts();
        let line = head.extensions.get::<TlsConnectInfo<Arc<Line>>>().map(|tls| tls.get_ref().clone());
        let line = line.ok_or_else(|| Status::internal("the call came by an unknown connection"))?;
        if head.uri.path() == "/metrics" {
            return Ok(metrics::response(self.node.metrics(&head.headers).await).map(Body::new));
        }
        let (parties, most_bytes) = if head.uri.path().starts_with(HEALTH_PREFIX) {
            ([None, Some(Party::Anyone)], HEALTH_MESSAGE_BYTES)
        } else {
            let metadata = MetadataMap::from_headers(head.headers);
            let caller = self.node.authenticate(bearer_token(&metadata)?)?;
            head.headers = metadata.into_headers();
            self.lines.identify(&line, &caller.user);
            let parties = [Party::Application(caller.application), Party::User(caller.user.clone())];
            head.extensions.insert(caller);
            // The service refuses a message that is too long, and says so better.
            (parties.map(Some), 2 * MESSAGE_BYTES)
        };

        let kind = Kind::of(head.uri.path());
        let mut passes = Vec::new();
        for ((party, places), most_calls) in parties.into_iter().zip(kind.places()).zip(MOST_CALLS) {
            let Some(party) = party else { continue };
            let gate = self.gates.get_or_make(&(kind, party), || Gate::new(places, most_calls));
            let pass = gate.enter(&line).await;
            passes.push(pass.ok_or_else(|| {
                let node = &self.node.name;
                Status::unavailable(format!(
                    "{most_calls} such calls of yours wait at the node {node}; try again"
                ))
            })?);
        }

        let request = http::Request::from_parts(head, Limited::new(body, most_bytes));
        let Ok(response) = tonic::codegen::Service::call(&mut self.routes.clone(), request).await;
        Ok(response.map(|body| {
            Body::new(body.map_frame(move |frame| {
                line.touch();
                frame.map_data(|data| hold_until_sent(data, passes.clone()))
            }))
        }))
    }
}

impl tonic::codegen::Service<http::Request<Body>> for Admission {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let shared = self.0.clone();
        Box::pin(async move { Ok(shared.serve(request).await.unwrap_or_else(Status::into_http)) })
    }
}
