//! Who a caller is, as far as queues care, what that lets them see, and users' calls about queues.

use std::ffi::CString;

use nix::unistd::{Group, User, getgrouplist};
use ryarn_proto::{Application, ApplicationId, MoveRequest, Queue, required};
use tonic::Status;

use crate::cluster::{ApplicationRecord, Cluster, Event};
use crate::driver::Driver;
use crate::handle::{stopped, unknown};
use crate::queues::Identity;
use crate::{Caller, Handle};

/// A user who has no account on this machine is in no group.
fn groups_of(user: &str) -> nix::Result<Vec<String>> {
    let (Some(account), Ok(name)) = (User::from_name(user)?, CString::new(user)) else {
        return Ok(Vec::new());
    };
    let groups = getgrouplist(&name, account.gid)?.into_iter().map(Group::from_gid);
    groups.filter_map(Result::transpose).map(|group| Ok(group?.name)).collect()
}

impl Identity {
    /// The record of an unreadable application names no user, and itself holds nothing to hide.
    fn may_see(&self, cluster: &Cluster, user: &str, queue: &str) -> bool {
        user == self.user || user.is_empty() || cluster.queues().is_admin(self, queue)
    }

    /// An application as this user's listings have it.
    pub(crate) fn listed(&self, cluster: &Cluster, id: ApplicationId) -> Option<Application> {
        let record = cluster.record(id)?;
        match self.may_see(cluster, &record.user, &record.submission.queue) {
            true => cluster.summary(id),
            false => cluster.outline(id),
        }
    }

    pub(crate) fn record<'a>(
        &self,
        cluster: &'a Cluster,
        id: ApplicationId,
    ) -> Result<&'a ApplicationRecord, Status> {
        let record = cluster.record(id).ok_or_else(|| unknown(id))?;
        if self.may_see(cluster, &record.user, &record.submission.queue) {
            return Ok(record);
        }
        Err(Status::permission_denied(format!(
            "{id} belongs to {}; only that user, its queue's admins and the cluster's owner may read, move or kill it",
            record.user
        )))
    }
}

impl Handle {
    pub(crate) async fn identify(&self, caller: &Caller) -> Result<Identity, Status> {
        let user = caller.user()?;
        let mut groups = Vec::new();
        if self.queue_file.names_groups() {
            let name = user.clone();
            groups = (tokio::task::spawn_blocking(move || groups_of(&name)).await.map_err(stopped)?)
                .map_err(|cause| {
                    Status::unavailable(format!("cannot look up the groups of {user}: {cause}"))
                })?;
        }
        Ok(Identity { is_owner: user == *self.owner, user, groups })
    }

    /// Every queue, each after its parent.
    pub async fn list_queues(&self, caller: &Caller) -> Result<Vec<Queue>, Status> {
        caller.user()?;
        self.call(|driver| Ok(driver.cluster.queue_views())).await
    }

    /// Takes an application to a queue that the caller may submit to, and returns once that is durable.
    pub async fn move_application(&self, caller: &Caller, request: MoveRequest) -> Result<(), Status> {
        let (who, id) = (self.identify(caller).await?, required(request.id, "id")?);
        crate::cluster::ensure((1..=255).contains(&request.queue.len()), "queue", || {
            "must name a queue".into()
        })?;
        let change = move |driver: &mut Driver| {
            who.record(&driver.cluster, id)?;
            driver.cluster.queues().route(&who, &request.queue)?;
            driver.handle(Event::Move(id, request.queue)).map(|()| driver.when_saved(id))
        };
        self.call(change).await?.await.map_err(stopped)
    }
}
