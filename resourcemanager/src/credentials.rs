//! Everything that needs the root key: telling who calls, and signing what the core hands out.

use std::time::Duration;

use ryarn_proto::config::ClientConfig;
use ryarn_proto::container_env::MASTER_SECRET;
use ryarn_proto::token::{self, Key, Purpose, RESOURCEMANAGER};
use ryarn_proto::{
    ApplicationClaim, ApplicationId, Assignment, AttemptId, ContainerClaim, Grant, NodeAccess, NodeAddress,
};
use tonic::Status;

use crate::scheduler::MASTER_SEQUENCE;

/// An application may run for years and its tokens are not renewed. They are useless once it has ended,
/// except for reading its logs.
const APPLICATION_LIFETIME: Duration = Duration::from_secs(10 * 365 * 86_400);
/// Grants lapse much sooner, by the ResourceManager's clock; this allows for the node's.
const GRANT_LIFETIME: Duration = Duration::from_secs(3600);
const LOGS_LIFETIME: Duration = Duration::from_secs(86_400);

/// Who makes a call.
#[derive(Clone, Debug, PartialEq)]
pub enum Caller {
    /// A user, by name.
    User(String),
    /// A NodeManager, by name.
    Node(String),
    /// The master of this attempt.
    Master(AttemptId),
}

fn wrong_token(needed: &str) -> Status {
    Status::permission_denied(format!("this call needs the token of {needed}"))
}

impl Caller {
    pub(crate) fn user(&self) -> Result<String, Status> {
        let Self::User(name) = self else { return Err(wrong_token("a user")) };
        Ok(name.clone())
    }

    pub(crate) fn node(&self) -> Result<String, Status> {
        let Self::Node(name) = self else { return Err(wrong_token("a node")) };
        Ok(name.clone())
    }

    pub(crate) fn master(&self) -> Result<AttemptId, Status> {
        let Self::Master(attempt) = self else { return Err(wrong_token("an application's master")) };
        Ok(*attempt)
    }
}

pub struct Credentials {
    pub root_key: Key,
    /// Where masters find the ResourceManager.
    pub address: String,
    pub ca_certificate: String,
}

impl Credentials {
    pub fn authenticate(&self, token: &str) -> Result<Caller, Status> {
        let purpose = match token::claimed_purpose(token) {
            Some(Purpose::Node(name)) => self.root_key.for_node(&name).verify(token, RESOURCEMANAGER)?,
            _ => self.root_key.verify(token, RESOURCEMANAGER)?,
        };
        match purpose {
            Purpose::User(name) if !name.is_empty() => Ok(Caller::User(name)),
            Purpose::Node(name) => Ok(Caller::Node(name)),
            Purpose::Master(attempt) => Ok(Caller::Master(attempt)),
            _ => Err(Status::unauthenticated("the token names no user, node or master")),
        }
    }

    /// Gives a master what it needs to attach. Other launches get nothing.
    pub fn sign_assignment(&self, assignment: &mut Assignment) {
        let (Some(container), Some(launch)) = (assignment.container, &mut assignment.launch) else { return };
        if container.sequence() == MASTER_SEQUENCE {
            let purpose = Purpose::Master(container.attempt_id());
            let config = ClientConfig {
                resourcemanager: self.address.clone(),
                token: self.root_key.sign(purpose, RESOURCEMANAGER, APPLICATION_LIFETIME),
                ca_certificate: self.ca_certificate.clone(),
            };
            launch.secrets.insert(MASTER_SECRET.into(), config.to_toml().into_bytes());
        }
    }

    pub fn sign_grant(&self, grant: &mut Grant, user: &str) {
        let (Some(id), Some(NodeAccess { node: Some(node), token })) = (grant.container, &mut grant.access)
        else {
            return;
        };
        let key = self.root_key.for_node(&node.name);
        *token = key.sign(application_purpose(id.application_id(), user), &node.name, APPLICATION_LIFETIME);
        let claim = ContainerClaim {
            id: Some(id),
            user: user.into(),
            size: grant.size.clone(),
            registration_number: grant.registration_number,
            origin: None,
        };
        grant.container_token = key.sign(Purpose::Container(claim), &node.name, GRANT_LIFETIME);
    }

    pub fn log_access(&self, node: NodeAddress, id: ApplicationId, user: &str) -> NodeAccess {
        let token =
            self.root_key.for_node(&node.name).sign(application_purpose(id, user), &node.name, LOGS_LIFETIME);
        NodeAccess { node: Some(node), token }
    }
}

fn application_purpose(id: ApplicationId, user: &str) -> Purpose {
    Purpose::Application(ApplicationClaim { id: Some(id), user: user.into() })
}
