//! Everything that needs the root key: telling who calls, and signing what the core hands out.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use ryarn_proto::certificates::Authority;
use ryarn_proto::config::ClientConfig;
use ryarn_proto::container_env::MASTER_SECRET;
use ryarn_proto::join_token::JoinToken;
use ryarn_proto::token::{self, Key, Purpose, RESOURCEMANAGER, Verified};
use ryarn_proto::{
    ApplicationClaim, ApplicationId, Assignment, AttemptId, ContainerClaim, NodeAccess, NodeAddress, Origin,
    ToMaster, Trust,
};
use tonic::Status;

use crate::cluster::{Holder, Standing};

/// An application may run for years and its tokens are not renewed. They are useless once it has ended,
/// except for reading its logs.
const APPLICATION_LIFETIME: Duration = Duration::from_secs(10 * 365 * 86_400);
/// Grants lapse much sooner, by the ResourceManager's clock; this allows for a node's that is hours ahead.
const GRANT_LIFETIME: Duration = Duration::from_secs(86_400);
const LOGS_LIFETIME: Duration = Duration::from_secs(86_400);
const JOIN_LIFETIME: Duration = Duration::from_secs(3600);

/// Who makes a call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Caller {
    /// A user, by name.
    User(String),
    /// A NodeManager, by name.
    Node(String),
    /// The master of this attempt.
    Master(AttemptId),
    /// A machine that is invited to be the named node, in this generation.
    Recruit(String, u64),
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

    pub(crate) fn recruit(&self) -> Result<(String, u64), Status> {
        let Self::Recruit(name, generation) = self else { return Err(wrong_token("a machine that joins")) };
        Ok((name.clone(), *generation))
    }

    pub(crate) fn master(&self) -> Result<AttemptId, Status> {
        let Self::Master(attempt) = self else { return Err(wrong_token("an application's master")) };
        Ok(*attempt)
    }
}

/// The user whom a token for a node names.
struct Bearer<'a> {
    user: &'a str,
    generation: u64,
}

impl Bearer<'_> {
    fn application_token(
        &self,
        key: &Key,
        node: &NodeAddress,
        id: ApplicationId,
        lifetime: Duration,
    ) -> String {
        let purpose = Purpose::Application(ApplicationClaim { id: Some(id), user: self.user.into() });
        key.sign_revocable(purpose, &node.name, lifetime, self.generation)
    }
}

pub struct Credentials {
    pub root_key: Key,
    pub authority: Authority,
    pub certificate_lifetime: Duration,
    /// The name by which others reach this machine.
    pub host: String,
    /// Where masters find the ResourceManager.
    pub address: String,
    pub ca_certificate: String,
    /// A copy of the core's, so that a bad token costs the core nothing.
    pub standings: RwLock<BTreeMap<Holder, Standing>>,
    /// Of the nodes that have had a grant. Deriving one costs as much as signing a token.
    pub node_keys: Mutex<HashMap<String, Key>>,
}

impl Credentials {
    pub fn authenticate(&self, token: &str) -> Result<Caller, Status> {
        let claimed = token::claimed(token).unwrap_or_default();
        let Verified { purpose, generation } = match &claimed.purpose {
            Some(Purpose::Node(name)) => self.root_key.for_node(name).verify(token, RESOURCEMANAGER)?,
            _ => self.root_key.verify(token, RESOURCEMANAGER)?,
        };
        match purpose {
            Purpose::User(name) if !name.is_empty() => self.admit(name, generation),
            Purpose::Node(name) => {
                self.good_standing(&Holder::Node(name.clone())).map(|_| Caller::Node(name))
            }
            Purpose::Master(attempt) => Ok(Caller::Master(attempt)),
            Purpose::Recruit(name) => Ok(Caller::Recruit(name, generation)),
            _ => Err(Status::unauthenticated("the token names no user, node or master")),
        }
    }

    /// Takes the word of a verified token, unless its user has been revoked since.
    pub fn admit(&self, name: String, generation: u64) -> Result<Caller, Status> {
        let is_current = self.generation(&name)? == generation;
        if is_current { Ok(Caller::User(name)) } else { Err(Holder::User(name).refusal()) }
    }

    /// The same for a standby, which may not have heard that the user was revoked and added again.
    pub fn admit_unless_outdated(&self, name: String, generation: u64) -> Result<Caller, Status> {
        let user = Holder::User(name.clone());
        if generation >= self.standing(&user).generation {
            Ok(Caller::User(name))
        } else {
            Err(user.refusal())
        }
    }

    /// The generation of a user's good tokens. A revoked user has none.
    pub fn generation(&self, user: &str) -> Result<u64, Status> {
        Ok(self.good_standing(&Holder::User(user.into()))?.generation)
    }

    fn standing(&self, holder: &Holder) -> Standing {
        self.standings.read().get(holder).copied().unwrap_or_default()
    }

    fn good_standing(&self, holder: &Holder) -> Result<Standing, Status> {
        Some(self.standing(holder)).filter(|it| !it.revoked).ok_or_else(|| holder.refusal())
    }

    pub fn note_standing(&self, holder: Holder, standing: Standing) {
        self.standings.write().insert(holder, standing);
    }

    pub fn user_token(&self, name: String) -> Result<String, Status> {
        let generation = self.generation(&name)?;
        Ok(self.root_key.sign_for_user(name, generation))
    }

    pub fn join_token(&self, node: String) -> Result<JoinToken, Status> {
        // Its key derives from its name, so the old machine's would pass for the new one's.
        let standing = self.good_standing(&Holder::Node(node.clone())).map_err(|_| {
            Status::failed_precondition(format!(
                "node {node} was revoked, and its name with it; choose another"
            ))
        })?;
        let bearer = self.root_key.sign_for_recruit(node.clone(), standing.generation, JOIN_LIFETIME);
        Ok(JoinToken { node, bearer, authority: self.authority.public_key() })
    }

    pub fn master_token(&self, attempt: AttemptId) -> String {
        self.root_key.sign(Purpose::Master(attempt), RESOURCEMANAGER, APPLICATION_LIFETIME)
    }

    /// Gives a master what it needs to attach. Other launches get nothing.
    pub fn sign_assignment(&self, assignment: &mut Assignment) {
        let (Some(container), Some(launch)) = (assignment.container, &mut assignment.launch) else { return };
        if container.is_master() {
            let config = ClientConfig {
                resourcemanager: self.address.clone(),
                token: self.master_token(container.attempt_id()),
                ca_certificate: self.ca_certificate.clone(),
            };
            launch.secrets.insert(MASTER_SECRET.into(), config.to_toml().into_bytes());
        }
    }

    /// Adds the tokens to the grants in a message for one of `user`'s masters.
    pub fn sign_grants(&self, message: &mut ToMaster, user: &str) {
        if message.grants.is_empty() && message.registered.is_none() {
            return;
        }
        let (mut keys, bearer) = (self.node_keys.lock(), self.bearer(user));
        let kept = message.registered.iter_mut().flat_map(|registered| &mut registered.kept);
        for (grant, is_new) in
            message.grants.iter_mut().map(|grant| (grant, true)).chain(kept.map(|grant| (grant, false)))
        {
            let (Some(id), Some(NodeAccess { node: Some(node), token })) =
                (grant.container, &mut grant.access)
            else {
                continue;
            };
            let key = match keys.get(&node.name) {
                Some(key) => key,
                None => keys.entry(node.name.clone()).or_insert(self.root_key.for_node(&node.name)),
            };
            *token = bearer.application_token(key, node, id.application_id(), APPLICATION_LIFETIME);
            if is_new {
                let claim = ContainerClaim {
                    id: Some(id),
                    user: user.into(),
                    size: grant.size.clone(),
                    registration_number: grant.registration_number,
                    origin: Some(Origin {
                        priority: grant.priority,
                        request_id: grant.request_id,
                        gang: grant.gang,
                    }),
                };
                grant.container_token = key.sign(Purpose::Container(claim), &node.name, GRANT_LIFETIME);
            }
        }
    }

    /// The token names the reader, so that it lapses with that user's others.
    pub fn log_access(&self, node: NodeAddress, id: ApplicationId, reader: &str) -> NodeAccess {
        let key = self.root_key.for_node(&node.name);
        let token = self.bearer(reader).application_token(&key, &node, id, LOGS_LIFETIME);
        NodeAccess { node: Some(node), token }
    }

    /// A revoked user's master may still be granted room, but gets no token that a node would take.
    fn bearer<'a>(&self, user: &'a str) -> Bearer<'a> {
        Bearer { user, generation: self.generation(user).unwrap_or(0) }
    }

    pub fn complete_trust(&self, trust: &mut Trust) {
        trust.metrics_key = self.root_key.for_metrics().to_text();
    }
}
