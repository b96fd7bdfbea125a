//! The live tail of an application's logs, passed on as lines of JSON. They are read from its nodes, or from
//! what was collected of those that are gone.

use std::collections::{BTreeSet, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::{Path, RawQuery, State};
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ryarn_proto::channel::{describe, http_token};
use ryarn_proto::container_service_client::ContainerServiceClient;
use ryarn_proto::{ApplicationId, LogChunk, NodeAccess, ReadLogsRequest};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::api::Answer;
use super::{id, parameters};
use crate::{Caller, Handle};

const TAIL_OF_ONE: u64 = 512 << 10;
const TAIL_OF_EACH: u64 = 16 << 10;
const MAX_NODES: usize = 16;
const MAX_COLLECTED_LOGS: usize = 64;
/// How often to look for nodes that the application has begun to use, and at the reader's rights.
const LOOK_EVERY: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
struct Choice {
    container: Option<String>,
    node: Option<String>,
}

struct Tail {
    handle: Handle,
    session: String,
    application: ApplicationId,
    node: Option<String>,
    request: ReadLogsRequest,
    lines: mpsc::Sender<Value>,
}

pub async fn tail(
    State(handle): State<Handle>,
    Extension(caller): Extension<Caller>,
    Path(app): Path<String>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> Answer {
    let (application, Choice { container, node }) = (id(&app)?, parameters(query)?);
    let follow = !handle.application(&caller, application).await?.state().is_final();
    let container = container.as_deref().map(id).transpose()?;
    let tail_bytes = if container.is_some() { TAIL_OF_ONE } else { TAIL_OF_EACH };
    let (request, session) =
        (ReadLogsRequest { follow, container, tail_bytes }, http_token(&headers)?.into());
    let (lines, receiver) = mpsc::channel(1);
    let tail = Arc::new(Tail { handle, session, application, node, request, lines });
    tokio::spawn(async move {
        tokio::select! {
            () = tail.lines.closed() => {}
            end = tail.run() => if let Err(refusal) = end {
                tail.complain(refusal.message()).await;
            }
        }
    });
    let text = ReceiverStream::new(receiver).map(|line| Ok::<_, Infallible>(format!("{line}\n")));
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(text)).into_response())
}

impl Tail {
    async fn run(self: &Arc<Self>) -> Result<(), Status> {
        let (mut known, mut readers) = (BTreeSet::new(), JoinSet::new());
        loop {
            let caller = self.handle.authenticate_session(&self.session)?;
            let has_ended = self.handle.application(&caller, self.application).await?.state().is_final();
            let located = self.handle.locate_logs(&caller, self.application).await?.into_iter();
            let mut nodes =
                Vec::from_iter(located.map(|it| (it.node.clone().unwrap_or_default().name, Some(it))));
            if has_ended {
                // A node that was revoked is located no more.
                let collected = self.handle.list_collected_logs(&caller, self.application).await;
                nodes.extend(collected.unwrap_or_default().into_iter().map(|logs| (logs.node, None)));
            }
            for (node, access) in nodes {
                if self.node.as_ref().is_some_and(|only| *only != node) || !known.insert(node.clone()) {
                    continue;
                }
                if known.len() <= MAX_NODES {
                    readers.spawn(self.clone().read(caller.clone(), node, access));
                } else if known.len() == MAX_NODES + 1 {
                    self.complain(&format!(
                        "Only {MAX_NODES} nodes are shown. For another, click a bar in the timeline."
                    ))
                    .await;
                }
            }
            if has_ended {
                readers.join_all().await;
                return Ok(());
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    async fn complain(&self, trouble: &str) {
        let _ = self.lines.send(json!({ "trouble": trouble })).await;
    }

    async fn pass_on(&self, node: &str, LogChunk { container, name, data }: LogChunk) {
        // A chunk may end within a character.
        let (container, data) = (container.unwrap_or_default().to_string(), BASE64.encode(data));
        let _ =
            self.lines.send(json!({ "node": node, "container": container, "log": name, "data": data })).await;
    }

    async fn read(self: Arc<Self>, caller: Caller, node: String, access: Option<NodeAccess>) {
        let mut has_shown_some = false;
        let direct = async {
            let access = access.ok_or_else(|| Status::not_found("it has left the cluster"))?;
            let mut service =
                ContainerServiceClient::new(access.open(&self.handle.credentials.ca_certificate)?);
            let mut chunks = service.read_logs(self.request).await?.into_inner();
            while let Some(chunk) = chunks.message().await? {
                has_shown_some = true;
                self.pass_on(&node, chunk).await;
            }
            Ok(())
        };
        let outcome: Result<(), Status> = direct.await;
        // A node that has pruned the logs answers with none.
        if !has_shown_some && let Ok(tails) = self.collected_tails(&caller, &node).await {
            for tail in tails {
                self.pass_on(&node, tail).await;
            }
        } else if let Err(cause) = outcome {
            self.complain(&format!("Cannot read the logs on node {node}: {}", describe(&cause))).await;
        }
    }

    /// The ends of the last logs that were collected from a node.
    async fn collected_tails(&self, caller: &Caller, node: &str) -> Result<VecDeque<LogChunk>, Status> {
        let mut chunks = self.handle.read_collected_logs(caller, self.application, node).await?;
        let mut tails = VecDeque::<LogChunk>::new();
        while let Some(mut chunk) = chunks.recv().await.transpose()? {
            if self.request.container.is_some_and(|only| chunk.container != Some(only)) {
                continue;
            }
            let before =
                tails.pop_back_if(|last| (last.container, &last.name) == (chunk.container, &chunk.name));
            let data = [before.unwrap_or_default().data, chunk.data].concat();
            chunk.data = data[data.len().saturating_sub(self.request.tail_bytes as usize)..].to_vec().into();
            tails.push_back(chunk);
            tails.drain(..tails.len().saturating_sub(MAX_COLLECTED_LOGS));
        }
        Ok(tails)
    }
}
