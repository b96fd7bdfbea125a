//! Who a caller is, as far as queues care, and the calls about queues.

use std::ffi::CString;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::unistd::{Group, User, getgrouplist};
use parking_lot::Mutex;
use ryarn_proto::{Application, ApplicationId, MoveRequest, Queue, required};
use tonic::Status;

use crate::cluster::{ApplicationRecord, Cluster, Event};
use crate::driver::Driver;
use crate::handle::{stopped, unknown};
use crate::queues::{Identity, Queues};
use crate::{Caller, Handle};

/// Where the queues come from.
pub struct QueueFile {
    path: Option<PathBuf>,
    /// Looking groups up may take a directory service's time, so it is done only if they matter.
    names_groups: AtomicBool,
    /// Keeps a slow reload from undoing a later one.
    reloading: tokio::sync::Mutex<()>,
    last_good: Mutex<Queues>,
}

impl QueueFile {
    /// Reads the file, if there is one.
    pub fn open(path: Option<PathBuf>) -> Result<(Self, Queues), String> {
        let is_absent = |path: &PathBuf| {
            path.symlink_metadata().is_err_and(|cause| cause.kind() == std::io::ErrorKind::NotFound)
        };
        let present = path.as_ref().filter(|path| !is_absent(path));
        let queues = present.map_or_else(|| Ok(Queues::default()), |path| Queues::load(path))?;
        let (names_groups, last_good) = (queues.name_groups().into(), queues.clone().into());
        Ok((Self { path, names_groups, reloading: Default::default(), last_good }, queues))
    }

    fn note_in_force(&self, queues: &Queues) {
        self.names_groups.store(queues.name_groups(), Ordering::Relaxed);
        *self.last_good.lock() = queues.clone();
    }

    /// The queues for a new leader, which a bad file must not keep from leading.
    pub fn read_again(&self) -> Queues {
        match Self::open(self.path.clone()) {
            Ok((_, queues)) => self.note_in_force(&queues),
            Err(cause) => tracing::error!("{cause}\nThe queues stay as they were last read."),
        }
        self.last_good.lock().clone()
    }
}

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
        if self.queue_file.names_groups.load(Ordering::Relaxed) {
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

    /// Has the cluster's owner put the queue file in force again. If it is bad, the old queues stay.
    pub async fn reload_queues(&self, caller: &Caller) -> Result<Vec<Queue>, Status> {
        self.require_owner(caller)?;
        self.reload_queue_file().await
    }

    pub(crate) async fn reload_queue_file(&self) -> Result<Vec<Queue>, Status> {
        let (file, _turn) = (self.queue_file.clone(), self.queue_file.reloading.lock().await);
        let path =
            file.path.clone().ok_or_else(|| Status::failed_precondition("this cluster has no queue file"))?;
        let queues = (tokio::task::spawn_blocking(move || Queues::load(&path)).await.map_err(stopped)?)
            .map_err(|cause| {
                Status::failed_precondition(format!("{cause}\nThe queues stay as they were."))
            })?;
        self.call(move |driver| {
            tracing::info!("reloaded the queue file, which has {} queue(s)", queues.all.len());
            file.note_in_force(&queues);
            driver.handle(Event::SetQueues(queues)).map(|()| driver.cluster.queue_views())
        })
        .await
    }
}
