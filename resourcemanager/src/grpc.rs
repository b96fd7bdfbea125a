//! The gRPC services. They tell who calls, and leave the rest to the [`Handle`].

use std::sync::Arc;

use ryarn_proto::client_service_server::{self, ClientService, ClientServiceServer};
use ryarn_proto::master_service_server::{self, MasterService, MasterServiceServer};
use ryarn_proto::node_service_server::{self, NodeService, NodeServiceServer};
use ryarn_proto::{
    Application, ApplicationId, CertifyRequest, Chunk, DownloadRequest, DrainRequest, Empty, FromMaster,
    FromNode, Invitation, KeyHolder, ListApplicationsRequest, ListApplicationsResponse,
    ListCollectedLogsResponse, ListNodesResponse, ListQueuesResponse, ListUsersResponse, LocateLogsResponse,
    LogChunk, LogDelivery, MoveRequest, Name, NewApplicationRequest, NewApplicationResponse, Node,
    NodeCertificate, NodeCredential, Outcome, ReadCollectedLogsRequest, SignInTicket, SpanBatch, Submission,
    SubmissionKey, SubmitResponse, ToMaster, ToNode, UploadResponse, UserCredential, channel, introspection,
    required,
};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::{ReceiverStream, WatchStream};
use tonic::codegen::BoxStream;
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Response, Status, Streaming};

use crate::throttle::{Allowances, Throttled};
use crate::{Caller, Handle, metrics};

type Answer<T> = Result<Response<T>, Status>;
type Outgoing<T> = ReceiverStream<Result<T, Status>>;

/// A registration repeats every completion that was not acknowledged, each with its diagnostics.
const MAX_FROM_NODE_BYTES: usize = 64 << 20;
/// Above an upload's chunk, and the largest submission.
const MAX_FROM_CLIENT_BYTES: usize = 1 << 20;

/// The services. A call without a good token is refused before its body is read.
pub fn routes(handle: &Handle) -> anyhow::Result<Routes> {
    let checker = handle.clone();
    let authenticate = move |mut request: Request<()>| {
        let caller = checker.authenticate(channel::bearer_token(request.metadata())?)?;
        request.extensions_mut().insert(caller);
        Ok(request)
    };
    let allowances = Arc::<Allowances>::default();
    let clients = Throttled {
        service: ClientServiceServer::new(handle.clone()).max_decoding_message_size(MAX_FROM_CLIENT_BYTES),
        allowances: allowances.clone(),
    };
    let masters = Throttled { service: MasterServiceServer::new(handle.clone()), allowances };
    let nodes = NodeServiceServer::new(handle.clone()).max_decoding_message_size(MAX_FROM_NODE_BYTES);
    let routes = Routes::new(InterceptedService::new(clients, authenticate.clone()))
        .add_service(InterceptedService::new(masters, authenticate.clone()))
        .add_service(InterceptedService::new(nodes, authenticate.clone()));
    let names = [
        client_service_server::SERVICE_NAME,
        master_service_server::SERVICE_NAME,
        node_service_server::SERVICE_NAME,
    ];
    let mut routes = introspection::add_to(routes, &names, &handle.leadership.health, authenticate)?;
    // Prometheus speaks HTTP/2, so this port serves it too, as each node's does.
    let router = routes.axum_router_mut();
    *router = std::mem::take(router).merge(metrics::routes(handle));
    Ok(routes)
}

fn open<T>(request: Request<T>) -> Result<(Caller, T), Status> {
    let (_, mut extensions, body) = request.into_parts();
    Ok((extensions.remove().ok_or_else(|| Status::unauthenticated("the caller is unknown"))?, body))
}

fn done((): ()) -> Response<Empty> {
    Response::new(Empty {})
}

#[tonic::async_trait]
impl ClientService for Handle {
    type WatchStream = BoxStream<Application>;
    type DrainStream = BoxStream<Node>;
    type ReadCollectedLogsStream = Outgoing<LogChunk>;

    async fn new_application(
        &self,
        request: Request<NewApplicationRequest>,
    ) -> Answer<NewApplicationResponse> {
        let (caller, request) = open(request)?;
        self.new_application(&caller, request.uploads).await.map(Response::new)
    }

    async fn upload(&self, request: Request<Streaming<Chunk>>) -> Answer<UploadResponse> {
        let (caller, chunks) = open(request)?;
        Ok(Response::new(UploadResponse { hash: self.upload(&caller, chunks).await? }))
    }

    async fn submit(&self, request: Request<Submission>) -> Answer<SubmitResponse> {
        let (caller, submission) = open(request)?;
        self.submit(&caller, submission).await.map(Response::new)
    }

    async fn find_key(&self, request: Request<SubmissionKey>) -> Answer<KeyHolder> {
        let (caller, key) = open(request)?;
        self.find_key(&caller, key).await.map(Response::new)
    }

    async fn watch(&self, request: Request<ApplicationId>) -> Answer<Self::WatchStream> {
        let (caller, id) = open(request)?;
        Ok(Response::new(Box::pin(WatchStream::new(self.watch(&caller, id).await?).map(Ok))))
    }

    async fn kill(&self, request: Request<ApplicationId>) -> Answer<Empty> {
        let (caller, id) = open(request)?;
        self.kill(&caller, id).await.map(done)
    }

    async fn list_applications(
        &self,
        request: Request<ListApplicationsRequest>,
    ) -> Answer<ListApplicationsResponse> {
        let (caller, request) = open(request)?;
        self.list_applications(&caller, request).await.map(Response::new)
    }

    async fn list_nodes(&self, request: Request<Empty>) -> Answer<ListNodesResponse> {
        let (caller, _) = open(request)?;
        Ok(Response::new(ListNodesResponse { nodes: self.list_nodes(&caller).await? }))
    }

    async fn locate_logs(&self, request: Request<ApplicationId>) -> Answer<LocateLogsResponse> {
        let (caller, id) = open(request)?;
        Ok(Response::new(LocateLogsResponse { nodes: self.locate_logs(&caller, id).await? }))
    }

    async fn list_collected_logs(
        &self,
        request: Request<ApplicationId>,
    ) -> Answer<ListCollectedLogsResponse> {
        let (caller, id) = open(request)?;
        Ok(Response::new(ListCollectedLogsResponse { nodes: self.list_collected_logs(&caller, id).await? }))
    }

    async fn read_collected_logs(
        &self,
        request: Request<ReadCollectedLogsRequest>,
    ) -> Answer<Self::ReadCollectedLogsStream> {
        let (caller, ReadCollectedLogsRequest { id, node }) = open(request)?;
        Ok(Response::new(self.read_collected_logs(&caller, required(id, "id")?, &node).await?.into()))
    }

    async fn r#move(&self, request: Request<MoveRequest>) -> Answer<Empty> {
        let (caller, request) = open(request)?;
        self.move_application(&caller, request).await.map(done)
    }

    async fn list_queues(&self, request: Request<Empty>) -> Answer<ListQueuesResponse> {
        let (caller, _) = open(request)?;
        Ok(Response::new(ListQueuesResponse { queues: self.list_queues(&caller).await? }))
    }

    async fn sign_in(&self, request: Request<Empty>) -> Answer<SignInTicket> {
        let (caller, _) = open(request)?;
        self.issue_ticket(&caller).map(Response::new)
    }

    async fn locate_hadoop(&self, request: Request<Empty>) -> Answer<ryarn_proto::HadoopEndpoint> {
        self.locate_hadoop(&open(request)?.0).map(Response::new)
    }

    async fn reload_queues(&self, request: Request<Empty>) -> Answer<ListQueuesResponse> {
        let (caller, _) = open(request)?;
        Ok(Response::new(ListQueuesResponse { queues: self.reload_queues(&caller).await? }))
    }

    async fn add_user(&self, request: Request<Name>) -> Answer<UserCredential> {
        let (caller, user) = open(request)?;
        Ok(Response::new(UserCredential { token: self.add_user(&caller, user.name).await? }))
    }

    async fn add_scraper(&self, request: Request<Name>) -> Answer<UserCredential> {
        let (caller, user) = open(request)?;
        Ok(Response::new(UserCredential { token: self.add_scraper(&caller, user.name).await? }))
    }

    async fn revoke_user(&self, request: Request<Name>) -> Answer<Empty> {
        let (caller, user) = open(request)?;
        self.revoke_user(&caller, user.name).await.map(done)
    }

    async fn list_users(&self, request: Request<Empty>) -> Answer<ListUsersResponse> {
        let (caller, _) = open(request)?;
        Ok(Response::new(ListUsersResponse { users: self.list_users(&caller).await? }))
    }

    async fn add_node(&self, request: Request<Name>) -> Answer<Invitation> {
        let (caller, node) = open(request)?;
        Ok(Response::new(Invitation { token: self.add_node(&caller, node.name).await? }))
    }

    async fn revoke_node(&self, request: Request<Name>) -> Answer<Empty> {
        let (caller, node) = open(request)?;
        self.revoke_node(&caller, node.name).await.map(done)
    }

    async fn drain(&self, request: Request<DrainRequest>) -> Answer<Self::DrainStream> {
        let (caller, DrainRequest { node, undo }) = open(request)?;
        Ok(Response::new(Box::pin(self.drain(&caller, node, !undo).await?)))
    }
}

#[tonic::async_trait]
impl NodeService for Handle {
    type AttachStream = Outgoing<ToNode>;
    type DownloadStream = Outgoing<Chunk>;

    async fn attach(&self, request: Request<Streaming<FromNode>>) -> Answer<Self::AttachStream> {
        let (caller, incoming) = open(request)?;
        Ok(Response::new(self.attach_node(&caller, incoming).await?.into()))
    }

    async fn download(&self, request: Request<DownloadRequest>) -> Answer<Self::DownloadStream> {
        let (caller, request) = open(request)?;
        Ok(Response::new(self.download(&caller, request).await?.into()))
    }

    async fn join(&self, request: Request<Empty>) -> Answer<NodeCredential> {
        let peer = request.remote_addr().map(|peer| peer.ip());
        let (caller, _) = open(request)?;
        self.join(&caller, peer).await.map(Response::new)
    }

    async fn certify(&self, request: Request<CertifyRequest>) -> Answer<NodeCertificate> {
        let (caller, request) = open(request)?;
        self.certify(&caller, request).map(Response::new)
    }

    async fn collect_logs(&self, request: Request<Streaming<LogDelivery>>) -> Answer<Empty> {
        let (caller, incoming) = open(request)?;
        self.collect_logs(&caller, incoming).await.map(done)
    }
}

#[tonic::async_trait]
impl MasterService for Handle {
    type AttachStream = Outgoing<ToMaster>;

    async fn attach(&self, request: Request<Streaming<FromMaster>>) -> Answer<Self::AttachStream> {
        let (caller, incoming) = open(request)?;
        Ok(Response::new(self.attach_master(&caller, incoming).await?.into()))
    }

    async fn record_decision(&self, request: Request<Empty>) -> Answer<Empty> {
        let (caller, _) = open(request)?;
        self.record_decision(&caller).await.map(done)
    }

    async fn report_spans(&self, request: Request<SpanBatch>) -> Answer<Empty> {
        let (caller, spans) = open(request)?;
        self.report_spans(&caller, spans).await.map(done)
    }

    async fn unregister(&self, request: Request<Outcome>) -> Answer<Empty> {
        let (caller, outcome) = open(request)?;
        self.unregister(&caller, outcome).await.map(done)
    }
}
