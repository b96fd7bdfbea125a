//! What the commands, the REST API and the RPC all say in the same way.

use ryarn_proto::channel::host_port;
use ryarn_proto::{Application, ApplicationId, ApplicationState, NodeAddress, Resources};

/// Stands for what ryarn does not have.
pub const NOT_AVAILABLE: &str = "N/A";

pub const ALL_STATES: [ApplicationState; 8] = [
    ApplicationState::New,
    ApplicationState::NewSaving,
    ApplicationState::Submitted,
    ApplicationState::Accepted,
    ApplicationState::Running,
    ApplicationState::Finished,
    ApplicationState::Failed,
    ApplicationState::Killed,
];

/// What the commands list unless they are asked for more.
pub const LIVE_STATES: [ApplicationState; 3] =
    [ApplicationState::Submitted, ApplicationState::Accepted, ApplicationState::Running];

pub fn job_id(id: ApplicationId) -> String {
    format!("job_{}_{:04}", id.cluster_timestamp, id.sequence)
}

/// How the commands and the REST API name a node. Empty if there is none.
pub fn node_id(address: Option<&NodeAddress>) -> String {
    address.map(|address| host_port(&address.host, address.port)).unwrap_or_default()
}

/// The address of the master's own pages.
pub fn tracking_url(application: &Application) -> &str {
    let given = application.report.as_ref().map(|report| &*report.tracking_url);
    given.filter(|url| !url.is_empty()).unwrap_or(NOT_AVAILABLE)
}

/// Hadoop counts whole cores.
pub fn vcores(resources: &Resources) -> u64 {
    resources.cpu_millis.div_ceil(1000)
}
