//! Reading the queue file: at the start, for each new leader, and when the owner says so.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use ryarn_proto::Queue;
use tonic::Status;

use crate::cluster::Event;
use crate::handle::stopped;
use crate::queues::Queues;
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

    /// Whether any decision depends on a user's groups.
    pub fn names_groups(&self) -> bool {
        self.names_groups.load(Ordering::Relaxed)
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

impl Handle {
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
