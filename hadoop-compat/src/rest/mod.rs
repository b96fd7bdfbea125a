//! The ResourceManager's REST API, under `/ws/v1/cluster`. It speaks JSON, and takes a user's bearer token.

mod applications;
mod cluster;
mod scheduler;
pub(crate) mod submission;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use ryarn_proto::Resources;
use ryarn_proto::channel::http_status;
use ryarn_resourcemanager::{Handle, web};
use serde_json::{Value, json};
use tonic::Status;

use crate::vocabulary::vcores;

/// The API's routes, for [`web::serve`].
pub fn routes(handle: &Handle) -> Router {
    let routes = Router::new()
        .route("/ws/v1/cluster", get(cluster::info))
        .route("/ws/v1/cluster/info", get(cluster::info))
        .route("/ws/v1/cluster/metrics", get(cluster::metrics))
        .route("/ws/v1/cluster/scheduler", get(scheduler::show))
        .route("/ws/v1/cluster/nodes", get(cluster::nodes))
        .route("/ws/v1/cluster/nodes/{node}", get(cluster::node))
        .route("/ws/v1/cluster/appstatistics", get(applications::statistics))
        .route("/ws/v1/cluster/apps", get(applications::list).post(submission::submit))
        .route("/ws/v1/cluster/apps/new-application", post(submission::new_application))
        .route("/ws/v1/cluster/apps/{app}", get(applications::show))
        .route("/ws/v1/cluster/apps/{app}/appattempts", get(applications::attempts))
        .route("/ws/v1/cluster/apps/{app}/state", get(applications::state).put(applications::kill))
        .route("/ws/v1/cluster/apps/{app}/queue", get(applications::queue).put(applications::change_queue))
        .with_state(handle.clone());
    web::for_users(routes, handle, |status| RemoteException(status).into_response())
}

/// A refusal in Hadoop's form.
struct RemoteException(Status);

type Answer = Result<Response, RemoteException>;

impl From<Status> for RemoteException {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl IntoResponse for RemoteException {
    fn into_response(self) -> Response {
        let status = http_status(&self.0);
        let (package, exception) = match status {
            StatusCode::BAD_REQUEST => ("yarn.webapp", "BadRequestException"),
            StatusCode::UNAUTHORIZED => ("security.authorize", "AuthorizationException"),
            StatusCode::FORBIDDEN => ("yarn.webapp", "ForbiddenException"),
            StatusCode::NOT_FOUND => ("yarn.webapp", "NotFoundException"),
            _ => ("yarn.exceptions", "YarnException"),
        };
        let class = format!("org.apache.hadoop.{package}.{exception}");
        let details = json!({ "exception": exception, "message": self.0.message(), "javaClassName": class });
        (status, web::json(&json!({ "RemoteException": details }))).into_response()
    }
}

/// Hadoop writes an empty listing as an empty object. Each item becomes text at once, which is far smaller.
fn listing(plural: &str, singular: &str, items: impl Iterator<Item = Value>) -> Response {
    let items = Vec::from_iter(items.map(|item| item.to_string())).join(",");
    let inner = if items.is_empty() { items } else { format!("\"{singular}\":[{items}]") };
    ([(CONTENT_TYPE, "application/json")], format!("{{\"{plural}\":{{{inner}}}}}")).into_response()
}

fn resource_info(resources: &Resources) -> Value {
    json!({ "memory": resources.memory_mib, "vCores": vcores(resources) })
}

/// A request's parameters. One may be repeated, or hold a list with commas.
struct Parameters(Vec<(String, String)>);

impl Parameters {
    fn of(query: Option<String>) -> Result<Self, Status> {
        web::parameters(query).map(Self)
    }

    fn text(&self, name: &str) -> Option<String> {
        self.0.iter().find(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value.clone())
    }

    fn number(&self, name: &str) -> Result<Option<u64>, Status> {
        let wrong =
            |text| Status::invalid_argument(format!("`{name}` is {text:?}; give a whole number, 0 or more"));
        self.text(name).map(|text| text.parse().map_err(|_| wrong(text))).transpose()
    }

    /// Sorted, and without repeats.
    fn list<T: Ord>(&self, name: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Vec<T>, Status> {
        let values = self.0.iter().filter(|(key, _)| key == name).flat_map(|(_, value)| value.split(','));
        let wrong =
            |word| Status::invalid_argument(format!("`{name}` has {word:?}, which is none of its values"));
        let words = values.map(str::trim).filter(|word| !word.is_empty());
        let mut items =
            words.map(|word| parse(word).ok_or_else(|| wrong(word))).collect::<Result<Vec<_>, _>>()?;
        items.sort();
        items.dedup();
        Ok(items)
    }
}

/// Whether a filter from [`Parameters::list`] lets an item through. An empty one lets all.
fn admits<T: Ord>(filter: &[T], item: &T) -> bool {
    filter.is_empty() || filter.binary_search(item).is_ok()
}
