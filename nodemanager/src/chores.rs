//! Slow disk work, done aside so that it holds nothing up, and waited for at shutdown.

use std::path::PathBuf;

use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::removal::remove_tree;

/// Runs blocking work on threads. Each piece holds a receiver, so the channel closes when all are done.
#[derive(Clone, Default)]
pub struct Chores(watch::Sender<()>);

impl Chores {
    /// Starts `work`, which goes on even if the handle is dropped.
    pub fn spawn<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
        let unfinished = self.0.subscribe();
        tokio::task::spawn_blocking(move || {
            let _unfinished = unfinished;
            work()
        })
    }

    /// Starts to remove a file or folder.
    pub fn remove(&self, path: PathBuf) -> JoinHandle<()> {
        self.spawn(move || {
            if let Err(error) = remove_tree(&path) {
                tracing::warn!("{error}");
            }
        })
    }

    /// Waits until no work is left.
    pub async fn finished(&self) {
        self.0.closed().await;
    }
}
