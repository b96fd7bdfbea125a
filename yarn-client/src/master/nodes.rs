//! A master's connections to the nodes on which it was granted containers.

use std::collections::HashMap;
use std::time::Duration;

use ryarn_proto::channel::{Channel, describe};
use ryarn_proto::container_service_client::ContainerServiceClient;
use ryarn_proto::exit_status::{ABORTED, KILLED_BY_RESOURCEMANAGER};
use ryarn_proto::{Completion, Grant, Launch, NodeAddress, StartRequest, required};
use tonic::{Code, Status};

use crate::retry::until_answered;

/// Longer than a dead node takes to be declared lost, so that its loss is not taken for a bad launch.
const START_PATIENCE: Duration = Duration::from_secs(30);

type Service = ContainerServiceClient<Channel>;

pub(super) struct Nodes {
    pub(super) ca_certificate: String,
    /// By name. A grant's token for its node stays good, so only a new address needs a new connection.
    connections: HashMap<String, (NodeAddress, Service)>,
}

impl Nodes {
    pub(super) fn new(ca_certificate: String) -> Self {
        Self { ca_certificate, connections: HashMap::new() }
    }

    pub(super) fn service(&mut self, grant: &Grant) -> Result<Service, Status> {
        let access = required(grant.access.as_ref(), "access")?;
        let address = required(access.node.as_ref(), "node")?;
        if let Some((known, service)) = self.connections.get(&address.name)
            && known == address
        {
            return Ok(service.clone());
        }
        let service = Service::new(access.open(&self.ca_certificate)?);
        self.connections.insert(address.name.clone(), (address.clone(), service.clone()));
        Ok(service)
    }
}

pub(super) async fn start(
    service: Result<Service, Status>,
    grant: Grant,
    launch: Launch,
) -> Result<(), Completion> {
    let request = StartRequest { container_token: grant.container_token, launch: Some(launch) };
    let start = async {
        let service = service?;
        until_answered(START_PATIENCE, || async { service.clone().start(request.clone()).await.map(drop) })
            .await
    };
    start.await.map_err(|status| {
        let node = grant.access.and_then(|access| access.node).unwrap_or_default().name;
        let has_lapsed = status.code() == Code::FailedPrecondition;
        Completion {
            container: grant.container,
            exit_status: if has_lapsed { KILLED_BY_RESOURCEMANAGER } else { ABORTED },
            diagnostics: format!("node {node} did not start it: {}", describe(&status)),
            ..Completion::default()
        }
    })
}
