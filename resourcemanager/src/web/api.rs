//! What the pages' script fetches. It changes with the pages; tools have the REST API.

use axum::extract::{Path, RawQuery, State};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use ryarn_proto::channel::{host_port, http_status, http_token};
use ryarn_proto::time::now_millis;
use ryarn_proto::{Application, ApplicationState, FinalStatus, Node, Queue, Resources};
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::Status;

use super::{guard, id, json, logs, parameters, timeline};
use crate::cluster::ensure;
use crate::{Caller, Entry, Handle};

const PAGE: usize = 50;
const MAX_SEARCH_BYTES: usize = 200;

pub struct Refusal(Status);

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (http_status(&self.0), json(&json!({ "error": self.0.message() }))).into_response()
    }
}

pub type Answer = Result<Response, Refusal>;

pub fn routes(handle: &Handle) -> Router {
    let data = Router::new()
        .route("/api/cluster", get(cluster))
        .route("/api/queues", get(queues))
        .route("/api/nodes", get(nodes))
        .route("/api/apps", get(applications))
        .route("/api/apps/{app}", get(application))
        .route("/api/apps/{app}/kill", post(kill))
        .route("/api/apps/{app}/timeline", get(timeline::show))
        .route("/api/apps/{app}/logs", get(logs::tail))
        .with_state(handle.clone());
    let sign_in = Router::new().route("/api/session", post(sign_in)).with_state(handle.clone());
    guard::for_sessions(data, handle, |status| Refusal(status).into_response()).merge(sign_in)
}

/// The credential here is a link's ticket.
async fn sign_in(State(handle): State<Handle>, headers: HeaderMap) -> Answer {
    let token = handle.sessions.redeem(http_token(&headers)?)?;
    let user = handle.authenticate_session(&token)?.user()?;
    Ok(json(&json!({ "token": token, "user": user })))
}

fn amounts(resources: Option<&Resources>) -> Value {
    let Resources { memory_mib, cpu_millis, named } = resources.cloned().unwrap_or_default();
    json!({ "memory": memory_mib, "vcores": cpu_millis as f64 / 1000.0, "named": named })
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Window {
    millis: u64,
}

async fn cluster(
    State(handle): State<Handle>,
    Extension(caller): Extension<Caller>,
    RawQuery(query): RawQuery,
) -> Answer {
    let Window { millis } = parameters(query)?;
    let (cluster, samples) = (handle.overview(&caller).await?, handle.usage(&caller, millis).await?);
    let usage = samples.iter().map(|sample| {
        let [memory, all_memory, cpu, all_cpu] = sample.means.map(f64::round);
        (sample.at, sample.millis, memory, all_memory, cpu / 1000.0, all_cpu / 1000.0)
    });
    let nodes = cluster.nodes.iter().map(|(state, count)| (state.name(), *count));
    Ok(json(&json!({
        "now": now_millis(),
        "startedAt": cluster.started_at,
        "capacity": amounts(Some(&cluster.capacity)),
        "allocated": amounts(Some(&cluster.allocated)),
        "containers": cluster.containers,
        "nodes": Value::from_iter(nodes),
        "running": cluster.running,
        "waiting": cluster.waiting,
        "succeeded": cluster.ended.succeeded,
        "failed": cluster.ended.failed,
        "killed": cluster.ended.killed,
        "usage": Vec::from_iter(usage),
    })))
}

async fn queues(State(handle): State<Handle>, Extension(caller): Extension<Caller>) -> Answer {
    let row = |queue: &Queue| {
        json!({
            "name": queue.name,
            "leaf": queue.leaf,
            "removed": queue.removed,
            "fifo": queue.fifo,
            "guarantee": queue.guarantee,
            "maximum": queue.maximum,
            "share": queue.share,
            "allocated": amounts(queue.allocated.as_ref()),
            "pending": amounts(queue.pending.as_ref()),
            "applications": queue.applications,
            "waiting": queue.waiting_applications,
        })
    };
    let (queues, capacity) = (handle.list_queues(&caller).await?, handle.overview(&caller).await?.capacity);
    Ok(json(
        &json!({ "capacity": amounts(Some(&capacity)), "queues": Value::from_iter(queues.iter().map(row)) }),
    ))
}

async fn nodes(State(handle): State<Handle>, Extension(caller): Extension<Caller>) -> Answer {
    let row = |node: &Node| {
        let address = node.address.clone().unwrap_or_default();
        json!({
            "name": address.name,
            "address": host_port(&address.host, address.port),
            "rack": node.rack,
            "labels": node.labels,
            "state": node.state().name(),
            "health": node.health_report,
            "containers": node.running_containers,
            "capacity": amounts(node.capacity.as_ref()),
            "allocated": amounts(node.allocated.as_ref()),
        })
    };
    Ok(json(&Value::from_iter(handle.list_nodes(&caller).await?.iter().map(row))))
}

/// One word for how an application is doing. Hadoop's FINISHED says nothing of success.
fn standing(state: ApplicationState, status: FinalStatus) -> &'static str {
    match (state, status) {
        (ApplicationState::Running, _) => "running",
        _ if !state.is_final() => "waiting",
        (_, FinalStatus::Succeeded) => "succeeded",
        (_, FinalStatus::Killed) => "killed",
        _ => "failed",
    }
}

fn summary(application: &Application) -> Value {
    json!({
        "id": application.id.unwrap_or_default().to_string(),
        "name": application.name,
        "type": application.r#type,
        "user": application.user,
        "queue": application.queue,
        "standing": standing(application.state(), application.final_status()),
        "submittedAt": application.submitted_at,
        "finishedAt": application.finished_at,
        "containers": application.running_containers,
        "allocated": amounts(application.allocated.as_ref()),
        "progress": application.report.as_ref().map(|_| application.progress()),
    })
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Search {
    /// Words, each of which must be in the id, name, type, user or queue.
    q: String,
    /// Any of the words of [`standing`], with commas between.
    state: String,
    queue: String,
    page: usize,
}

async fn applications(
    State(handle): State<Handle>,
    Extension(caller): Extension<Caller>,
    RawQuery(query): RawQuery,
) -> Answer {
    let Search { q, state, queue, page } = parameters(query)?;
    ensure(q.len().max(state.len()) <= MAX_SEARCH_BYTES, "q", || {
        format!("may have {MAX_SEARCH_BYTES} bytes")
    })?;
    let words = Vec::from_iter(q.split_whitespace().map(str::to_lowercase));
    let has_words = move |Entry { id, name, r#type, user, queue, .. }: &Entry| {
        words.is_empty() || {
            let text = format!("{id} {name} {type} {user} {queue}").to_lowercase();
            words.iter().all(|word| text.contains(word))
        }
    };
    let pick = move |entry: &Entry| {
        let below = entry.queue.strip_prefix(&queue);
        let is_in_queue =
            queue.is_empty() || below.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        let is_in_state = state.is_empty() || state.contains(standing(entry.state, entry.final_status));
        (is_in_queue && is_in_state && has_words(entry)).then_some(entry.id)
    };
    let found = handle.search(&caller, pick).await?;
    let pages = found.len().div_ceil(PAGE).max(1);
    let page = page.clamp(1, pages);
    let shown = handle.summaries(&caller, found.chunks(PAGE).nth(page - 1).unwrap_or_default()).await?;
    let rows = Value::from_iter(shown.iter().map(summary));
    Ok(json(
        &json!({ "now": now_millis(), "total": found.len(), "page": page, "pages": pages, "apps": rows }),
    ))
}

async fn application(
    State(handle): State<Handle>,
    Extension(caller): Extension<Caller>,
    Path(app): Path<String>,
) -> Answer {
    let application = handle.application(&caller, id(&app)?).await?;
    let mut all = summary(&application);
    let report = application.report.unwrap_or_default();
    let masters = application.masters.into_iter().map(|master| {
        json!({
            "attempt": master.container.unwrap_or_default().attempt,
            "container": master.container.unwrap_or_default().to_string(),
            "node": master.node.unwrap_or_default().name,
            "startedAt": master.started_at,
            "endedAt": master.ended_at,
            "cause": master.cause,
        })
    });
    all["now"] = now_millis().into();
    all["attempt"] = application.attempt.into();
    all["trackingUrl"] = report.tracking_url.into();
    all["diagnostics"] = application.diagnostics.into();
    all["masters"] = masters.collect();
    all["phases"] = report.phases.iter().map(|phase| json!([phase.name, phase.progress])).collect();
    // As text, since a script's numbers have only 53 bits.
    all["counters"] =
        report.counters.iter().map(|it| json!([it.group, it.name, it.value.to_string()])).collect();
    all["notices"] = report.notices.into();
    Ok(json(&all))
}

async fn kill(
    State(handle): State<Handle>,
    Extension(caller): Extension<Caller>,
    Path(app): Path<String>,
) -> Answer {
    handle.kill(&caller, id(&app)?).await?;
    Ok(json(&json!({})))
}
