//! What only the cluster's owner may do: issue and revoke credentials, and drain nodes.

use std::net::IpAddr;
use std::time::Duration;

use ryarn_proto::{Node, NodeCredential, NodeState, User};
use tokio_stream::Stream;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::cluster::{Event, Holder, ensure, unknown_node};
use crate::driver::Driver;
use crate::handle::stopped;
use crate::{Caller, Handle};

/// Looking costs less than telling a drain of every container that ends.
const LOOK_AT_DRAIN_EVERY: Duration = Duration::from_millis(100);

/// The names that Linux accounts and directory services use.
fn check_user_name(name: &str) -> Result<(), Status> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-@$".contains(c));
    ensure(is_plain && (1..=64).contains(&name.len()) && !name.starts_with(['.', '-']), "name", || {
        "must be an account's name: up to 64 letters, digits and `._-@$`, not starting with `.` or `-`".into()
    })
}

/// The name goes into a certificate, where letter case does not count.
fn check_node_name(name: &str) -> Result<(), Status> {
    let is_plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    let is_label = (1..=63).contains(&name.len()) && !name.starts_with('-') && !name.ends_with('-');
    ensure(is_plain && is_label, "name", || {
        "must be up to 63 lower-case letters, digits and inner hyphens, such as node-7".into()
    })
}

impl Handle {
    pub(crate) fn require_owner(&self, caller: &Caller) -> Result<(), Status> {
        if caller.user()? == *self.owner {
            return Ok(());
        }
        Err(Status::permission_denied(format!("only the cluster's owner, {}, may do this", self.owner)))
    }

    /// Feeds an event that changes a record, and answers once that is durable.
    async fn decree(&self, event: Event) -> Result<(), Status> {
        let stored = self.call(move |driver| driver.handle(event).map(|()| driver.when_stored())).await?;
        stored.await.map_err(stopped)
    }

    async fn change_standing(&self, event: Event, holder: Holder) -> Result<(), Status> {
        let credentials = self.credentials.clone();
        let change = move |driver: &mut Driver| {
            driver.handle(event)?;
            let standing = driver.cluster.standing(&holder);
            credentials.note_standing(holder, standing);
            Ok(driver.when_stored())
        };
        self.call(change).await?.await.map_err(stopped)
    }

    /// Issues a token to a user. Earlier ones stay as they are, good or revoked.
    pub async fn add_user(&self, caller: &Caller, name: String) -> Result<String, Status> {
        self.require_owner(caller)?;
        check_user_name(&name)?;
        self.change_standing(Event::AddUser(name.clone()), Holder::User(name.clone())).await?;
        self.credentials.user_token(name)
    }

    /// Refuses all of a user's tokens from now on, and kills the user's applications.
    pub async fn revoke_user(&self, caller: &Caller, name: String) -> Result<(), Status> {
        self.require_owner(caller)?;
        check_user_name(&name)?;
        let user = Holder::User(name);
        self.change_standing(Event::Revoke(user.clone()), user).await
    }

    /// The users who were added, in order of name.
    pub async fn list_users(&self, caller: &Caller) -> Result<Vec<User>, Status> {
        self.require_owner(caller)?;
        self.call(|Driver { cluster, .. }| {
            let users = cluster.standings().filter_map(|(holder, standing)| match holder {
                Holder::User(name) => Some(User { name: name.clone(), revoked: standing.revoked }),
                Holder::Node(_) => None,
            });
            Ok(users.collect())
        })
        .await
    }

    /// Issues the token with which one machine can join under this name.
    pub async fn add_node(&self, caller: &Caller, name: String) -> Result<String, Status> {
        self.require_owner(caller)?;
        check_node_name(&name)?;
        let token = self.credentials.join_token(name.clone())?;
        if self.call(move |driver| Ok(driver.cluster.is_node_connected(&name))).await? {
            let name = token.node;
            return Err(Status::already_exists(format!(
                "node {name} is running; stop it, or choose another name"
            )));
        }
        Ok(token.to_string())
    }

    /// Spends the caller's token, which has come from `peer`, and hands over the node's key.
    pub async fn join(&self, caller: &Caller, peer: Option<IpAddr>) -> Result<NodeCredential, Status> {
        let (name, generation) = caller.recruit()?;
        self.change_standing(Event::Join(name.clone(), generation), Holder::Node(name.clone())).await?;
        let credentials = &self.credentials;
        // A machine that calls itself is reached as its ResourceManager is.
        let peer = peer.map(|peer| peer.to_canonical()).filter(|peer| !peer.is_loopback());
        Ok(NodeCredential {
            node_key: credentials.root_key.for_node(&name).to_text(),
            ca_certificate: credentials.ca_certificate.clone(),
            host: peer.map_or_else(|| credentials.host.clone(), |peer| peer.to_string()),
        })
    }

    /// Shuts a node out for good, and gives up its containers.
    pub async fn revoke_node(&self, caller: &Caller, name: String) -> Result<(), Status> {
        self.require_owner(caller)?;
        check_node_name(&name)?;
        let node = Holder::Node(name);
        self.change_standing(Event::Revoke(node.clone()), node).await
    }

    /// Stops or resumes granting on a node. Then tells of the node, and of each change while it drains.
    pub async fn drain(
        &self,
        caller: &Caller,
        name: String,
        draining: bool,
    ) -> Result<impl Stream<Item = Result<Node, Status>> + use<>, Status> {
        self.require_owner(caller)?;
        self.decree(Event::Drain(name.clone(), draining)).await?;
        let (handle, (sender, changes)) = (self.clone(), tokio::sync::mpsc::channel(1));
        tokio::spawn(async move {
            let mut told = None;
            while !sender.is_closed() {
                let name = name.clone();
                let look = move |it: &mut Driver| it.cluster.node(&name).ok_or_else(|| unknown_node(&name));
                let node = handle.call(look).await;
                let goes_on = node.as_ref().is_ok_and(|node| node.state() == NodeState::Decommissioning);
                if !goes_on || node.as_ref().ok() != told.as_ref() {
                    told = node.as_ref().ok().cloned();
                    if sender.send(node).await.is_err() || !goes_on {
                        return;
                    }
                }
                tokio::time::sleep(LOOK_AT_DRAIN_EVERY).await;
            }
        });
        Ok(ReceiverStream::new(changes))
    }
}
