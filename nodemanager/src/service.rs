//! `ContainerService` over gRPC: it unwraps each call and passes it to the handle.

use std::sync::Arc;

use ryarn_proto::container_service_server::ContainerService;
use ryarn_proto::{Chunk, Empty, FetchRequest, LogChunk, Port, ReadLogsRequest, StartRequest, required};
use tonic::{Request, Response, Status};

use crate::handle::{Caller, Handle, Pieces};

pub struct Service(pub Arc<Handle>);

/// The caller, whom `admission` has checked, and the message.
fn open<T>(request: Request<T>) -> Result<(Caller, T), Status> {
    let (_, mut extensions, message) = request.into_parts();
    Ok((extensions.remove().ok_or_else(|| Status::internal("the call was not admitted"))?, message))
}

#[tonic::async_trait]
impl ContainerService for Service {
    type FetchStream = Pieces<Chunk>;
    type ReadLogsStream = Pieces<LogChunk>;

    async fn start(&self, request: Request<StartRequest>) -> Result<Response<Empty>, Status> {
        let (caller, StartRequest { container_token, launch }) = open(request)?;
        self.0.start(&caller, &container_token, required(launch, "launch")?).await?;
        Ok(Response::new(Empty {}))
    }

    async fn fetch(&self, request: Request<FetchRequest>) -> Result<Response<Self::FetchStream>, Status> {
        let (caller, FetchRequest { ranges }) = open(request)?;
        self.0.fetch(&caller, ranges).await.map(Response::new)
    }

    async fn read_logs(
        &self,
        request: Request<ReadLogsRequest>,
    ) -> Result<Response<Self::ReadLogsStream>, Status> {
        let (caller, request) = open(request)?;
        self.0.read_logs(&caller, request).await.map(Response::new)
    }

    async fn free_port(&self, request: Request<Empty>) -> Result<Response<Port>, Status> {
        let (caller, Empty {}) = open(request)?;
        Ok(Response::new(Port { port: self.0.free_port(&caller)?.into() }))
    }
}
