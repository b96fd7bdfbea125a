//! Applications: finding them, their attempts, and killing and moving them.

use axum::Extension;
use axum::body::Bytes;
use axum::extract::{Path, RawQuery, State};
use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::IntoResponse;
use ryarn_proto::time::now_millis;
use ryarn_proto::{Application, ApplicationState, FinalStatus, MasterRun, MoveRequest};
use ryarn_resourcemanager::{Caller, Entry, Handle, web};
use serde_json::{Value, json};
use tonic::Status;

use super::{Answer, Parameters, admits, listing};
use crate::queue_tree;
use crate::vocabulary::{ALL_STATES, node_id, vcores};

fn page(handle: &Handle, application: &Application) -> String {
    handle.page_of(application.id.unwrap_or_default())
}

fn app_info(handle: &Handle, application: &Application) -> Value {
    let (id, has_ended) = (application.id.unwrap_or_default(), application.state().is_final());
    let end = if has_ended { application.finished_at } else { now_millis() };
    // Hadoop gives -1 for what an ended application holds.
    let held = |amount: u64| if has_ended { json!(-1) } else { json!(amount) };
    let allocated = application.allocated.clone().unwrap_or_default();
    let mut info = json!({
        "id": id.to_string(),
        "user": application.user,
        "name": application.name,
        "queue": application.queue,
        "state": application.state().name(),
        "finalStatus": application.final_status().name(),
        "progress": (application.progress() * 10_000.0).round() / 100.0,
        "trackingUI": if has_ended { "History" } else { "ApplicationMaster" },
        "trackingUrl": page(handle, application),
        "diagnostics": application.diagnostics,
        "clusterId": id.cluster_timestamp,
        "applicationType": application.r#type,
        "applicationTags": application.tags.join(","),
        "startedTime": application.submitted_at,
        "finishedTime": application.finished_at,
        "elapsedTime": end.saturating_sub(application.submitted_at),
        "allocatedMB": held(allocated.memory_mib),
        "allocatedVCores": held(vcores(&allocated)),
        "runningContainers": held(application.running_containers.into()),
    });
    if let Some(master) = application.masters.last() {
        info["launchTime"] = master.started_at.into();
        info["amHostHttpAddress"] = node_id(master.node.as_ref()).into();
        info["masterNodeId"] = node_id(master.node.as_ref()).into();
        info["amContainerLogs"] = logs_link(handle, application, master).into();
    }
    info
}

fn logs_link(handle: &Handle, application: &Application, master: &MasterRun) -> String {
    // Without the node, the page looks on only the first few.
    let (container, node) =
        (master.container.unwrap_or_default(), master.node.clone().unwrap_or_default().name);
    format!("{}?tab=logs&container={container}&node={node}", page(handle, application))
}

fn types(parameters: &Parameters) -> Result<Vec<String>, Status> {
    parameters.list("applicationTypes", |name| Some(name.to_lowercase()))
}

pub async fn list(
    State(handle): State<Handle>,
    Extension(caller): Extension<Caller>,
    RawQuery(query): RawQuery,
) -> Answer {
    let given = Parameters::of(query)?;
    let mut states = given.list("states", ApplicationState::from_name)?;
    states.extend(given.list("state", ApplicationState::from_name)?);
    states.sort();
    let (statuses, types) = (given.list("finalStatus", FinalStatus::from_name)?, types(&given)?);
    let (user, queue, name) = (given.text("user"), given.text("queue"), given.text("name"));
    let tags = given.list("applicationTags", |tag| Some(tag.to_lowercase()))?;
    let period = |begin: &str, end: &str| match (given.number(begin)?.unwrap_or(0), given.number(end)?) {
        (first, Some(last)) if last < first => {
            Err(Status::invalid_argument(format!("`{end}` is before `{begin}`")))
        }
        (first, last) => Ok(first..=last.unwrap_or(u64::MAX)),
    };
    let started = period("startedTimeBegin", "startedTimeEnd")?;
    let finished = period("finishedTimeBegin", "finishedTimeEnd")?;
    let limit = given.number("limit")?.unwrap_or(u64::MAX);
    if limit == 0 {
        return Err(Status::invalid_argument("`limit` must be above 0").into());
    }
    let pick = move |entry: &Entry| {
        let is_wanted = (tags.is_empty() || entry.tags.iter().any(|tag| admits(&tags, &tag.to_lowercase())))
            && admits(&states, &entry.state)
            && admits(&statuses, &entry.final_status)
            && user.as_ref().is_none_or(|user| user == entry.user)
            && queue.as_ref().is_none_or(|queue| queue_tree::without_root(queue) == entry.queue)
            && name.as_ref().is_none_or(|name| name == entry.name)
            && started.contains(&entry.submitted_at)
            && finished.contains(&entry.finished_at)
            && (types.is_empty() || admits(&types, &entry.r#type.to_lowercase()));
        is_wanted.then_some(entry.id)
    };
    let mut ids = handle.search(&caller, pick).await?;
    ids.truncate(limit.try_into().unwrap_or(usize::MAX));
    let applications = handle.summaries(&caller, &ids).await?;
    // Thousands take long enough to hold up whatever else runs on this thread.
    let write = move || listing("apps", "app", applications.iter().map(|it| app_info(&handle, it)));
    Ok(tokio::task::spawn_blocking(write).await.map_err(|cause| Status::internal(cause.to_string()))?)
}

pub async fn statistics(
    State(handle): State<Handle>,
    Extension(caller): Extension<Caller>,
    RawQuery(query): RawQuery,
) -> Answer {
    let given = Parameters::of(query)?;
    let (states, types) = (given.list("states", ApplicationState::from_name)?, types(&given)?);
    let kind = match &types[..] {
        [] => "*".to_owned(),
        [only] => only.clone(),
        _ => return Err(Status::invalid_argument("`applicationTypes` may name only one").into()),
    };
    let pick = move |entry: &Entry| admits(&types, &entry.r#type.to_lowercase()).then_some(entry.state);
    let found = handle.search(&caller, pick).await?;
    let items = ALL_STATES.iter().filter(|state| admits(&states, state)).map(|state| {
        json!({ "state": state.name(), "type": kind, "count": found.iter().filter(|it| *it == state).count() })
    });
    Ok(listing("appStatInfo", "statItem", items))
}

pub async fn show(
    State(handle): State<Handle>,
    Extension(caller): Extension<Caller>,
    Path(app): Path<String>,
) -> Answer {
    let application = handle.application(&caller, web::id(&app)?).await?;
    Ok(web::json(&json!({ "app": app_info(&handle, &application) })))
}

pub async fn attempts(
    State(handle): State<Handle>,
    Extension(caller): Extension<Caller>,
    Path(app): Path<String>,
) -> Answer {
    let id = web::id(&app)?;
    let application = handle.application(&caller, id).await?;
    let number =
        |master: &MasterRun| master.container.map_or(application.attempt, |container| container.attempt);
    // The latest may have no container: it waits for one, or runs outside the cluster.
    let is_launched = application.masters.last().is_some_and(|master| number(master) == application.attempt);
    let unlaunched =
        (!is_launched).then(|| MasterRun { started_at: application.submitted_at, ..MasterRun::default() });
    let attempts = application.masters.iter().chain(&unlaunched).map(|master| {
        let (state, ended_at, diagnostics) = match (master.ended_at, application.state()) {
            (1.., _) => ("FAILED", master.ended_at, &master.cause),
            (0, ApplicationState::Accepted) if is_launched => ("LAUNCHED", 0, &application.diagnostics),
            (0, ApplicationState::Accepted) => ("SCHEDULED", 0, &application.diagnostics),
            (0, state) => (state.name(), application.finished_at, &application.diagnostics),
        };
        json!({
            "id": number(master),
            "appAttemptId": id.attempt(number(master)).to_string(),
            "appAttemptState": state,
            "startTime": master.started_at,
            "finishedTime": ended_at,
            "containerId": master.container.map(|container| container.to_string()).unwrap_or_default(),
            "nodeId": node_id(master.node.as_ref()),
            "nodeHttpAddress": node_id(master.node.as_ref()),
            "logsLink": master.container.map(|_| logs_link(&handle, &application, master)).unwrap_or_default(),
            "diagnosticsInfo": diagnostics,
        })
    });
    Ok(listing("appAttempts", "appAttempt", attempts))
}

pub async fn state(
    State(handle): State<Handle>,
    Extension(caller): Extension<Caller>,
    Path(app): Path<String>,
) -> Answer {
    Ok(web::json(&json!({ "state": handle.application(&caller, web::id(&app)?).await?.state().name() })))
}

/// The text under `key`, in a body such as `{"state": "KILLED"}`.
fn wanted(body: &[u8], key: &str) -> Result<String, Status> {
    let text =
        serde_json::from_slice::<Value>(body).ok().and_then(|body| Some(body.get(key)?.as_str()?.to_owned()));
    text.ok_or_else(|| {
        Status::invalid_argument(format!("the body must be JSON, such as {{\"{key}\": \"...\"}}"))
    })
}

/// As in Hadoop, the answer is 202 until the application has ended.
pub async fn kill(
    State(handle): State<Handle>,
    Extension(caller): Extension<Caller>,
    Path(app): Path<String>,
    body: Bytes,
) -> Answer {
    let id = web::id(&app)?;
    let (before, target) = (handle.application(&caller, id).await?.state(), wanted(&body, "state")?);
    if target == ApplicationState::Killed.name() {
        handle.kill(&caller, id).await?;
    } else if target != before.name() {
        return Err(
            Status::invalid_argument("the only state that an application can be put in is KILLED").into()
        );
    }
    let state = handle.application(&caller, id).await?.state();
    let answer = web::json(&json!({ "state": state.name() }));
    if state.is_final() || target == state.name() {
        return Ok(answer);
    }
    Ok((StatusCode::ACCEPTED, [(LOCATION, format!("/ws/v1/cluster/apps/{id}/state"))], answer)
        .into_response())
}

pub async fn queue(
    State(handle): State<Handle>,
    Extension(caller): Extension<Caller>,
    Path(app): Path<String>,
) -> Answer {
    Ok(web::json(&json!({ "queue": handle.application(&caller, web::id(&app)?).await?.queue })))
}

pub async fn change_queue(
    State(handle): State<Handle>,
    Extension(caller): Extension<Caller>,
    Path(app): Path<String>,
    body: Bytes,
) -> Answer {
    let name = queue_tree::native_name(&wanted(&body, "queue")?, &handle.list_queues(&caller).await?);
    handle.move_application(&caller, MoveRequest { id: Some(web::id(&app)?), queue: name }).await?;
    queue(State(handle), Extension(caller), Path(app)).await
}
