//! Submitting an application. The body is Hadoop's submission in JSON, and from there takes the way of its RPC.

use axum::Extension;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::IntoResponse;
use ryarn_hadoop_wire::{
    LaunchContext, LocalResource, NamedResource, Pair, Priority, Resource, Site, SubmissionContext,
    SubmitRequest, Url,
};
use ryarn_proto::ApplicationId;
use ryarn_resourcemanager::{Caller, Handle, web};
use serde_json::{Value, json};
use tonic::Status;

use super::Answer;
use crate::rpc::clients::Client;
use crate::rpc::launch;
use crate::rpc::records::{ToHadoop, ToNative};

pub(super) async fn new_application(
    State(handle): State<Handle>,
    Extension(caller): Extension<Caller>,
) -> Answer {
    let issued = Client { handle: &handle, caller: &caller, site: &Site::default() }
        .new_application()
        .await
        .map_err(Status::from)?;
    let maximum = json!({ "memory": issued.maximum.memory, "vCores": issued.maximum.vcores });
    Ok(web::json(
        &json!({ "application-id": issued.id.to_native().to_string(), "maximum-resource-capability": maximum }),
    ))
}

pub(super) async fn submit(
    State(handle): State<Handle>,
    Extension(caller): Extension<Caller>,
    body: Bytes,
) -> Answer {
    let body = serde_json::from_slice(&body)
        .map_err(|cause| Status::invalid_argument(format!("the body is not JSON: {cause}")))?;
    let context = context(&body)?;
    let location = format!("/ws/v1/cluster/apps/{}", context.id.to_native());
    Client { handle: &handle, caller: &caller, site: &Site::default() }
        .submit(SubmitRequest { context })
        .await
        .map_err(Status::from)?;
    Ok((StatusCode::ACCEPTED, [(LOCATION, location)]).into_response())
}

/// A field of the body. Hadoop takes numbers and truth values with quotes or without.
fn field<T: std::str::FromStr>(object: &Value, key: &str) -> Result<Option<T>, Status> {
    let wrong = || Status::invalid_argument(format!("`{key}` cannot be {}", object[key]));
    let text = match &object[key] {
        Value::Null => return Ok(None),
        Value::String(text) => text.clone(),
        Value::Array(_) | Value::Object(_) => return Err(wrong()),
        plain => plain.to_string(),
    };
    text.parse().map(Some).map_err(|_| wrong())
}

fn required<T: std::str::FromStr>(object: &Value, key: &str) -> Result<T, Status> {
    ryarn_proto::required(field(object, key)?, key)
}

/// One item may stand for a list of it.
fn items(list: &Value) -> &[Value] {
    match list {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}

fn texts(object: &Value, key: &str) -> Result<Vec<String>, Status> {
    let wrong = || Status::invalid_argument(format!("`{key}` must be text, or a list of it"));
    items(&object[key]).iter().map(|item| item.as_str().map(String::from).ok_or_else(wrong)).collect()
}

pub fn context(body: &Value) -> Result<SubmissionContext, Status> {
    let (default, size) = (SubmissionContext::default(), &body["resource"]);
    let cores = field(size, "vCores")?.unwrap_or(1);
    Ok(SubmissionContext {
        id: required::<ApplicationId>(body, "application-id")?.to_hadoop(),
        name: field(body, "application-name")?.unwrap_or(default.name),
        queue: field(body, "queue")?.unwrap_or(default.queue),
        r#type: field(body, "application-type")?.unwrap_or(default.r#type),
        priority: Priority { priority: field(body, "priority")?.unwrap_or(0) },
        master: launch_context(&body["am-container-spec"])?,
        master_size: field(size, "memory")?.map(|memory| Resource {
            memory,
            vcores: cores,
            named: Vec::new(),
        }),
        unmanaged: field(body, "unmanaged-AM")?.unwrap_or(false),
        max_attempts: field(body, "max-app-attempts")?.unwrap_or(0),
        keep_containers: field(body, "keep-containers-across-application-attempts")?.unwrap_or(false),
        tags: texts(&body["application-tags"], "tag")?,
        label: field(body, "app-node-label-expression")?.unwrap_or_default(),
        reservation: field(body, "reservation-id")?
            .filter(|id: &String| !id.is_empty())
            .map(String::into_bytes),
        ..default
    })
}

fn launch_context(spec: &Value) -> Result<LaunchContext, Status> {
    if ["tokens", "secrets"].iter().any(|kind| !items(&spec["credentials"][kind]["entry"]).is_empty()) {
        return Err(Status::invalid_argument(
            "`credentials` cannot be given here; submit with Hadoop's client",
        ));
    }
    let variable = |entry| Ok(Pair { key: required(entry, "key")?, value: required(entry, "value")? });
    Ok(LaunchContext {
        command: texts(&spec["commands"], "command")?,
        environment: items(&spec["environment"]["entry"])
            .iter()
            .map(variable)
            .collect::<Result<_, Status>>()?,
        resources: items(&spec["local-resources"]["entry"]).iter().map(resource).collect::<Result<_, _>>()?,
        ..LaunchContext::default()
    })
}

fn resource(entry: &Value) -> Result<NamedResource, Status> {
    let r#type = match &*required::<String>(&entry["value"], "type")? {
        "ARCHIVE" => launch::ARCHIVE,
        "FILE" => launch::FILE,
        "PATTERN" => launch::PATTERN,
        other => {
            return Err(Status::invalid_argument(format!(
                "`type` is {other:?}; give FILE, ARCHIVE or PATTERN"
            )));
        }
    };
    let written: String = required(&entry["value"], "resource")?;
    let file = percent_encoding::percent_decode_str(&written).decode_utf8_lossy().into();
    // With no scheme of its own, the URL reaches the node whole.
    Ok(NamedResource {
        name: required(entry, "key")?,
        resource: LocalResource {
            url: Url { file, ..Url::default() },
            timestamp: field(&entry["value"], "timestamp")?.unwrap_or(0),
            r#type,
        },
    })
}
