//! The nouns that both sides have, from one form into the other.

use ryarn_hadoop_wire as wire;
use ryarn_proto::channel::host_port;
use ryarn_proto::exit_status::ABORTED;
use ryarn_proto::{ApplicationId, AttemptId, Completion, ContainerId, Node, NodeAddress, Resources};

use super::NODE_LABEL;

pub const MEMORY: &str = "memory-mb";
pub const VCORES: &str = "vcores";
const GPU: (&str, &str) = ("gpu", "yarn.io/gpu");
/// Hadoop's default for the least that it grants. Applications count on it: some ask for 10 MiB, and start a JVM.
const LEAST_MEMORY_MIB: u64 = 1024;

pub const CONTAINER_RUNNING: i32 = 2;
const CONTAINER_COMPLETE: i32 = 3;
pub const NO_EXIT_STATUS: i32 = -1000;

pub trait ToHadoop {
    type Record;
    fn to_hadoop(&self) -> Self::Record;
}

pub trait ToNative {
    type Record;
    fn to_native(&self) -> Self::Record;
}

impl ToHadoop for ApplicationId {
    type Record = wire::ApplicationId;
    fn to_hadoop(&self) -> wire::ApplicationId {
        wire::ApplicationId { id: self.sequence as i32, cluster_timestamp: self.cluster_timestamp as i64 }
    }
}

impl ToNative for wire::ApplicationId {
    type Record = ApplicationId;
    fn to_native(&self) -> ApplicationId {
        ApplicationId { sequence: self.id as u32, cluster_timestamp: self.cluster_timestamp as u64 }
    }
}

impl ToHadoop for AttemptId {
    type Record = wire::AttemptId;
    fn to_hadoop(&self) -> wire::AttemptId {
        wire::AttemptId { application: self.application_id().to_hadoop(), number: self.number as i32 }
    }
}

impl ToNative for wire::AttemptId {
    type Record = AttemptId;
    fn to_native(&self) -> AttemptId {
        self.application.to_native().attempt(self.number as u32)
    }
}

impl ToHadoop for ContainerId {
    type Record = wire::ContainerId;
    fn to_hadoop(&self) -> wire::ContainerId {
        wire::ContainerId { attempt: self.attempt_id().to_hadoop(), id: self.number as i64 }
    }
}

impl ToNative for wire::ContainerId {
    type Record = ContainerId;
    fn to_native(&self) -> ContainerId {
        ContainerId { number: self.id as u64, ..self.attempt.to_native().container(0, 0) }
    }
}

/// Hadoop's name of one of the named resources.
pub fn resource_name(native: &str) -> String {
    if native == GPU.0 { GPU.1 } else { native }.into()
}

/// Parts of a core are left out.
impl ToHadoop for Resources {
    type Record = wire::Resource;
    fn to_hadoop(&self) -> wire::Resource {
        let quantity = |(name, &amount): (&String, &u64)| wire::Quantity {
            name: resource_name(name),
            value: amount as i64,
            units: String::new(),
        };
        wire::Resource {
            memory: self.memory_mib as i64,
            vcores: (self.cpu_millis / 1000).try_into().unwrap_or(i32::MAX),
            named: self.named.iter().map(quantity).collect(),
        }
    }
}

/// The size of the container that is granted for a request, unless a quantity is negative.
impl ToNative for wire::Resource {
    type Record = Option<Resources>;
    fn to_native(&self) -> Option<Resources> {
        let (memory, cores) = (u64::try_from(self.memory).ok()?, u64::try_from(self.vcores).ok()?);
        let mut size = Resources::new(memory.max(LEAST_MEMORY_MIB), cores.max(1) * 1000);
        for wire::Quantity { name, value, .. } in &self.named {
            if name != MEMORY && name != VCORES && *value != 0 {
                size.named.insert(if name == GPU.1 { GPU.0 } else { name }.into(), (*value).try_into().ok()?);
            }
        }
        Some(size)
    }
}

/// A node that does not answer Hadoop's protocols goes by its native port.
impl ToHadoop for NodeAddress {
    type Record = wire::NodeId;
    fn to_hadoop(&self) -> wire::NodeId {
        wire::NodeId {
            host: self.host.clone(),
            port: if self.hadoop_port == 0 { self.port } else { self.hadoop_port } as i32,
        }
    }
}

pub fn address(node: &wire::NodeId) -> String {
    host_port(&node.host, node.port as u32)
}

impl ToHadoop for Node {
    type Record = wire::NodeReport;
    fn to_hadoop(&self) -> wire::NodeReport {
        let id = self.address.clone().unwrap_or_default().to_hadoop();
        wire::NodeReport {
            http_address: address(&id),
            id,
            rack: self.rack.clone(),
            used: self.allocated.clone().unwrap_or_default().to_hadoop(),
            capacity: self.capacity.clone().unwrap_or_default().to_hadoop(),
            containers: self.running_containers as i32,
            state: self.state,
            health_report: self.health_report.clone(),
            labels: self.labels.iter().filter(|label| *label != NODE_LABEL).cloned().collect(),
            update: None,
        }
    }
}

impl ToHadoop for Completion {
    type Record = wire::ContainerStatus;
    fn to_hadoop(&self) -> wire::ContainerStatus {
        // Spark and MapReduce excuse an aborted container, and would try the same launch for ever.
        let is_launchs_fault = self.not_localized && self.exit_status == ABORTED;
        wire::ContainerStatus {
            id: self.container.unwrap_or_default().to_hadoop(),
            state: CONTAINER_COMPLETE,
            diagnostics: self.diagnostics.clone(),
            exit_status: if is_launchs_fault { NO_EXIT_STATUS } else { self.exit_status },
            size: wire::Resource::default(),
        }
    }
}
