//! `ApplicationClientProtocol`: what `YarnClient` asks.

mod applications;
mod cluster;
mod submission;

use prost::Message;
use ryarn_hadoop_wire::{MethodHeader, Site};
use ryarn_resourcemanager::{Caller, Handle};

use super::fault::{Fault, NOT_ENABLED, decode};

/// One user's call.
pub struct Client<'a> {
    pub handle: &'a Handle,
    pub caller: &'a Caller,
    pub site: &'a Site,
}

impl Client<'_> {
    pub async fn call(&self, header: &MethodHeader, request: &[u8]) -> Result<Vec<u8>, Fault> {
        // The handle shows masters a little of the cluster too, but not through this protocol.
        self.user()?;
        Ok(match &*header.method {
            "getNewApplication" => self.new_application().await?.encode_to_vec(),
            "submitApplication" => self.submit(decode(request)?).await?.encode_to_vec(),
            "forceKillApplication" => self.kill(decode(request)?).await?.encode_to_vec(),
            "moveApplicationAcrossQueues" => self.move_application(decode(request)?).await?.encode_to_vec(),
            "getApplicationReport" => self.application(decode(request)?).await?.encode_to_vec(),
            "getApplications" => self.applications(decode(request)?).await?.encode_to_vec(),
            "getApplicationAttemptReport" => self.attempt(decode(request)?).await?.encode_to_vec(),
            "getApplicationAttempts" => self.attempts(decode(request)?).await?.encode_to_vec(),
            "getContainerReport" => self.container(decode(request)?).await?.encode_to_vec(),
            "getContainers" => self.containers(decode(request)?).await?.encode_to_vec(),
            "getClusterMetrics" => self.metrics().await?.encode_to_vec(),
            "getClusterNodes" => self.nodes(decode(request)?).await?.encode_to_vec(),
            "getQueueInfo" => self.queue(decode(request)?).await?.encode_to_vec(),
            "getQueueUserAcls" => self.queue_acls().await?.encode_to_vec(),
            "getClusterNodeLabels" => self.labels().await?.encode_to_vec(),
            "getNodeToLabels" => self.labels_by_node().await?.encode_to_vec(),
            "getLabelsToNodes" => self.nodes_by_label(decode(request)?).await?.encode_to_vec(),
            "getResourceTypeInfo" => self.resource_types().await?.encode_to_vec(),
            // No node has any.
            "getClusterNodeAttributes" | "getAttributesToNodes" | "getNodesToAttributes" => Vec::new(),
            "getResourceProfiles" | "getResourceProfile" => {
                return Err(Fault { class: NOT_ENABLED, ..Fault::unsupported("resource profiles") });
            }
            // Hadoop too refuses these to any caller who came without Kerberos.
            "getDelegationToken" | "renewDelegationToken" | "cancelDelegationToken" => {
                return Err(Fault::new(
                    "java.io.IOException",
                    "tokens come from `ryarn hadoop-home`, and end with `ryarn user revoke`",
                ));
            }
            method @ ("failApplicationAttempt"
            | "signalToContainer"
            | "updateApplicationPriority"
            | "updateApplicationTimeouts"
            | "getNewReservation"
            | "submitReservation"
            | "updateReservation"
            | "deleteReservation"
            | "listReservations") => {
                return Err(Fault::unsupported(method));
            }
            _ => return Err(Fault::no_such_method(header)),
        })
    }

    fn user(&self) -> Result<&str, tonic::Status> {
        let Caller::User(name) = self.caller else {
            return Err(tonic::Status::permission_denied("this call needs the token of a user"));
        };
        Ok(name)
    }
}
