//! A node's port: `ContainerManagementProtocol`, and beside it MapReduce's shuffle, which is HTTP.

mod shuffle;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use prost::Message;
use ryarn_hadoop_wire::start_requests::Start;
use ryarn_hadoop_wire::{
    BytesPair, ContainerFailure, ContainerId, ContainerIdentifier, ContainerPlan, ContainerStatus, Exception,
    LaunchContext, MethodHeader, OfContainers, StartAnswer, StartRequests, StatusAnswer, StopAnswer,
};
use ryarn_nodemanager::{Caller, ContainerState, Handle};
use ryarn_proto::Claims;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tonic::{Code, Status};

use self::shuffle::Shuffle;
use super::connection::{self, HANDSHAKE_PATIENCE, Service, Stranger};
use super::fault::{Fault, INVALID_CONTAINER, INVALID_SERVICE, NODE_NOT_READY, YARN, decode};
use super::launch;
use super::records::{CONTAINER_RUNNING, NO_EXIT_STATUS, ToHadoop, ToNative};
use super::tokens::Holder;
use crate::container::SHUFFLE_SERVICE;

/// An answer may quote 4 KiB of each one's stderr.
const MAX_STATUSES: usize = 4096;

struct Node {
    handle: Arc<Handle>,
    shuffle: Shuffle,
    port: u16,
}

/// Answers Hadoop's masters and reduces at `address`, until the result is dropped. Needs a tokio runtime.
pub fn serve_node(handle: Arc<Handle>, address: SocketAddr) -> io::Result<JoinSet<()>> {
    let node = Arc::new(Node {
        shuffle: Shuffle::new(handle.clone(), address.port()),
        handle,
        port: address.port(),
    });
    connection::listen(address, move |stream, stranger| node.clone().serve(stream, stranger))
}

/// As a NodeManager's caller expects it.
fn fault(status: Status) -> Fault {
    match status.code() {
        Code::Unavailable => Fault::new(NODE_NOT_READY, status.message()),
        Code::FailedPrecondition => Fault::new(INVALID_CONTAINER, status.message()),
        Code::NotFound => Fault::new(YARN, status.message()),
        _ => status.into(),
    }
}

/// Sorts one container's outcome into an answer. Only a node that is not ready fails the whole call, which
/// callers then repeat.
fn file<T>(
    id: ContainerId,
    outcome: Result<T, Fault>,
    done: &mut Vec<T>,
    failed: &mut Vec<ContainerFailure>,
) -> Result<(), Fault> {
    match outcome {
        Ok(result) => done.push(result),
        Err(fault) if fault.class == NODE_NOT_READY => return Err(fault),
        Err(Fault { class, message, .. }) => {
            failed.push(ContainerFailure { id, exception: Exception { class: class.into(), message } })
        }
    }
    Ok(())
}

impl Service for Node {
    fn expected_token(&self, claims: Claims) -> String {
        self.handle.expected_token(claims)
    }

    async fn call(&self, holder: &Holder, header: &MethodHeader, request: &[u8]) -> Result<Vec<u8>, Fault> {
        let caller = self.handle.authenticate(&holder.token).map_err(fault)?;
        if header.protocol != "org.apache.hadoop.yarn.api.ContainerManagementProtocolPB" {
            return Err(Fault::no_such_protocol(header));
        }
        Ok(match &*header.method {
            "startContainers" => self.start_all(&caller, decode(request)?).await?.encode_to_vec(),
            "stopContainers" => self.stop_all(&caller, decode(request)?).await?.encode_to_vec(),
            "getContainerStatuses" => self.statuses(&caller, decode(request)?).await?.encode_to_vec(),
            method @ ("increaseContainersResource"
            | "updateContainer"
            | "signalToContainer"
            | "localize"
            | "getLocalizationStatuses"
            | "reInitializeContainer"
            | "restartContainer"
            | "rollbackLastReInitialization"
            | "commitLastReInitialization") => {
                return Err(Fault::unsupported(method));
            }
            _ => return Err(Fault::no_such_method(header)),
        })
    }
}

impl Node {
    async fn serve(self: Arc<Self>, stream: TcpStream, stranger: Stranger) {
        let mut first = [0];
        match timeout(HANDSHAKE_PATIENCE, stream.peek(&mut first)).await {
            Ok(Ok(1)) if first == *b"h" => connection::converse(self, stream, stranger).await,
            Ok(Ok(1)) => self.shuffle.serve(stream, stranger).await,
            _ => {}
        }
    }

    async fn start_all(
        &self,
        caller: &Caller,
        StartRequests { starts }: StartRequests,
    ) -> Result<StartAnswer, Fault> {
        let shuffle =
            BytesPair { key: SHUFFLE_SERVICE.into(), value: u32::from(self.port).to_be_bytes().into() };
        let mut answer = StartAnswer { services: vec![shuffle], ..StartAnswer::default() };
        for Start { launch, token } in starts {
            let identifier: ContainerIdentifier = decode(&token.identifier)?;
            let id = identifier.container;
            let outcome = self.start(caller, identifier, launch).await.map(|()| id);
            file(id, outcome, &mut answer.started, &mut answer.failed)?;
        }
        Ok(answer)
    }

    async fn start(
        &self,
        caller: &Caller,
        grant: ContainerIdentifier,
        mut launch: LaunchContext,
    ) -> Result<(), Fault> {
        let mut shuffle_key = None;
        for BytesPair { key, value } in std::mem::take(&mut launch.service_data) {
            if key != SHUFFLE_SERVICE {
                let why = format!(
                    "ryarn's nodes have no service {key:?}; for Spark, unset spark.shuffle.service.enabled and use shuffle tracking"
                );
                return Err(Fault::new(INVALID_SERVICE, why));
            }
            shuffle_key = Some(shuffle::key(&value)?);
        }
        let launch = launch::native(
            ContainerPlan { launch, site: grant.site, ..ContainerPlan::default() },
            caller.user(),
        )?;
        self.handle.start(caller, &grant.native_token, launch).await.map_err(fault)?;
        if let Some(key) = shuffle_key {
            self.handle.keep_note(caller, key).await.map_err(fault)?;
        }
        Ok(())
    }

    async fn stop_all(
        &self,
        caller: &Caller,
        OfContainers { ids }: OfContainers,
    ) -> Result<StopAnswer, Fault> {
        let mut answer = StopAnswer::default();
        for id in ids {
            let outcome = self.handle.stop(caller, id.to_native()).await.map(|()| id).map_err(fault);
            file(id, outcome, &mut answer.stopped, &mut answer.failed)?;
        }
        Ok(answer)
    }

    async fn statuses(
        &self,
        caller: &Caller,
        OfContainers { ids }: OfContainers,
    ) -> Result<StatusAnswer, Fault> {
        if ids.len() > MAX_STATUSES {
            return Err(Fault::new(YARN, format!("the call names over {MAX_STATUSES} containers; split it")));
        }
        let states = self
            .handle
            .states(caller, &Vec::from_iter(ids.iter().map(ToNative::to_native)))
            .await
            .map_err(fault)?;
        let mut answer = StatusAnswer::default();
        for (id, state) in ids.into_iter().zip(states) {
            let status = |state| match state {
                ContainerState::Ended(end) => end.to_hadoop(),
                ContainerState::Live(size) => ContainerStatus {
                    id,
                    state: CONTAINER_RUNNING,
                    diagnostics: String::new(),
                    exit_status: NO_EXIT_STATUS,
                    size: size.to_hadoop(),
                },
            };
            file(id, state.map(status).map_err(fault), &mut answer.statuses, &mut answer.failed)?;
        }
        Ok(answer)
    }
}
