//! Whose credentials are good. The core holds no keys: it records what the owner decided, and acts on it.

use ryarn_proto::Trust;
use tonic::Status;

use super::Cluster;
use super::records::{Holder, Standing};

impl Cluster {
    /// Every user who was added, and every node that has joined or was revoked.
    pub fn standings(&self) -> impl Iterator<Item = (&Holder, &Standing)> {
        self.standings.iter()
    }

    /// What is recorded of a user or a node.
    pub fn standing(&self, holder: &Holder) -> Standing {
        self.standings.get(holder).copied().unwrap_or_default()
    }

    /// What nodes must know of revocations. Whoever holds the keys adds the rest.
    pub(super) fn trust(&self) -> Trust {
        let generations = self.standings.iter().filter_map(|(holder, standing)| match holder {
            Holder::User(name) if standing.generation > 0 => Some((name.clone(), standing.generation)),
            _ => None,
        });
        Trust { generations: generations.collect(), ..Trust::default() }
    }

    pub(super) fn is_node_revoked(&self, name: &str) -> bool {
        self.standing(&Holder::Node(name.into())).revoked
    }

    /// A call may have been authenticated before the revocation, and arrive after it.
    pub(super) fn refuse_if_revoked(&self, holder: &Holder) -> Result<(), Status> {
        if self.standing(holder).revoked { Err(holder.refusal()) } else { Ok(()) }
    }

    fn set_standing(&mut self, holder: Holder, standing: Standing) {
        self.journal.standings.insert(holder.clone());
        self.standings.insert(holder, standing);
    }

    pub(super) fn add_user(&mut self, name: String) {
        let user = Holder::User(name);
        let standing = Standing { revoked: false, ..self.standing(&user) };
        self.set_standing(user, standing);
    }

    pub(super) fn join(&mut self, name: String, generation: u64) -> Result<(), Status> {
        let node = Holder::Node(name.clone());
        self.refuse_if_revoked(&node)?;
        if self.standing(&node).generation != generation {
            return Err(Status::unauthenticated(format!(
                "a machine has already joined with this token; get another with `ryarn node add {name}`"
            )));
        }
        tracing::info!(node = %name, "node joined");
        self.set_standing(node, Standing { generation: generation + 1, revoked: false });
        Ok(())
    }

    pub(super) fn revoke(&mut self, holder: Holder) -> Result<(), Status> {
        match &holder {
            Holder::User(name) if *name == self.settings.owner => {
                return Err(Status::failed_precondition(format!(
                    "{name} owns the cluster, and nobody could issue a credential afterwards; to shut out the \
                     owner's token, make new keys with `ryarn init`"
                )));
            }
            Holder::User(name) if !self.standings.contains_key(&holder) => {
                return Err(Status::not_found(format!(
                    "no credential was issued to {name:?}; `ryarn user list` names the users"
                )));
            }
            Holder::User(_) => {}
            Holder::Node(name) => {
                if let Some(&node) = self.node_ids.get(name) {
                    self.give_up_node(node, &format!("the credential of node {name} was revoked"));
                }
            }
        }
        tracing::info!("revoked the credential of {holder}");
        // The time keeps it above a generation whose record was lost.
        let generation = self.unix_millis.max(self.standing(&holder).generation + 1);
        let is_user = matches!(holder, Holder::User(_));
        self.set_standing(holder, Standing { generation, revoked: true });
        if is_user {
            let trust = self.trust();
            for node in Vec::from_iter(self.living_nodes()) {
                self.tell_node(node, |message| message.trust = Some(trust.clone()));
            }
        }
        self.kill_for_the_revoked();
        Ok(())
    }

    /// Whoever held a user's token may have submitted them, and a master asks for containers without it.
    pub(super) fn kill_for_the_revoked(&mut self) {
        let users =
            self.live_in_order.iter().map(|&id| (id, Holder::User(self.live[&id].record.user.clone())));
        for (id, user) in users.filter(|(_, user)| self.standing(user).revoked).collect::<Vec<_>>() {
            self.kill(id, &format!("the revocation of the credential of {user}"));
        }
    }
}
