//! Sending applications' logs to the ResourceManager, if it collects them.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use ryarn_proto::channel::{Channel, describe};
use ryarn_proto::node_service_client::NodeServiceClient;
use ryarn_proto::{ApplicationId, LogDelivery};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tokio_stream::StreamExt;
use tonic::{Code, Status};

use crate::handle::Handle;
use crate::layout::{Layout, has_entries, names_in};
use crate::logs;

/// In an application's folder of logs: there is nothing more to send.
const DELIVERED: &str = "delivered";
/// Also passes before the first delivery, which leaves a starting node to its first containers.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Courier {
    pub node: Arc<Handle>,
    pub resourcemanager: NodeServiceClient<Channel>,
}

fn is_not_collecting(refusal: &Status) -> bool {
    refusal.code() == Code::FailedPrecondition
}

impl Courier {
    /// Delivers each application's logs when it has `ended`, and those of which it has missed the end.
    pub async fn run(self, mut ended: mpsc::Receiver<ApplicationId>) {
        let mut registration = self.node.registration.clone();
        let mut pause = SHORTEST_PAUSE;
        loop {
            sleep(pause).await;
            let Ok(during) = registration.wait_for(Option::is_some).await.map(|now| *now) else { return };
            let Err(failure) = self.deliver_as_they_end(&mut ended, &mut pause).await else { return };
            if is_not_collecting(&failure) {
                // Only a ResourceManager that has started anew can have other settings.
                let _ = registration.wait_for(|now| *now != during).await;
            } else {
                tracing::warn!(cause = describe(&failure), "cannot have logs collected; trying again");
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }
    }

    async fn deliver_as_they_end(
        &self,
        ended: &mut mpsc::Receiver<ApplicationId>,
        pause: &mut Duration,
    ) -> Result<(), Status> {
        let (mut heard, mut has_missed_some) = (Vec::new(), true);
        loop {
            let mut due = BTreeSet::from_iter(heard.drain(..));
            if has_missed_some {
                due.extend(self.undelivered().await?.into_iter().filter(|&id| !self.is_live(id)));
            }
            // Logs that cannot be read or stored must not hold up those behind them.
            let mut outcome = Ok(());
            for id in due {
                match self.deliver(id, true).await {
                    Err(failure) if is_not_collecting(&failure) => return Err(failure),
                    delivered => outcome = outcome.and(delivered),
                }
            }
            outcome?;
            *pause = SHORTEST_PAUSE;
            let most = ended.max_capacity();
            match ended.recv_many(&mut heard, most).await {
                0 => return Ok(()),
                count => has_missed_some = count == most,
            }
        }
    }

    /// For a node that may never be back: delivers what is due, then what running applications have written.
    pub async fn deliver_everything(&self) {
        let deliver = async {
            let mut due = self.undelivered().await?;
            due.sort_by_key(|&id| self.is_live(id));
            for id in due {
                self.deliver(id, !self.is_live(id)).await?;
            }
            Ok(())
        };
        if let Err(failure) = deliver.await
            && !is_not_collecting(&failure)
        {
            tracing::warn!(cause = describe(&failure), "some logs are not collected");
        }
    }

    fn is_live(&self, id: ApplicationId) -> bool {
        self.node.layout.application(id).exists()
    }

    async fn undelivered(&self) -> io::Result<Vec<ApplicationId>> {
        let layout = self.node.layout.clone();
        spawn_blocking(move || {
            let all = names_in(&layout.all_logs())?.into_iter().filter_map(|name| name.parse().ok());
            Ok(all.filter(|&id| has_undelivered_logs(&layout, id)).collect())
        })
        .await?
    }

    async fn deliver(&self, id: ApplicationId, whole: bool) -> Result<(), Status> {
        if !has_undelivered_logs(&self.node.layout, id) {
            return Ok(());
        }
        let mut is_intact = true;
        let first = LogDelivery { application: Some(id), whole, ..LogDelivery::default() };
        let chunks =
            logs::read(self.node.clone(), id, Default::default()).map(Some).chain(tokio_stream::once(None));
        let rest = chunks.map(move |next| match next {
            Some(chunk) => {
                is_intact &= chunk.is_ok();
                LogDelivery { chunk: chunk.ok(), ..LogDelivery::default() }
            }
            None => LogDelivery { end: is_intact, ..LogDelivery::default() },
        });
        match self.resourcemanager.clone().collect_logs(tokio_stream::once(first).chain(rest)).await {
            Ok(_) => tracing::debug!(application = %id, whole, "logs collected"),
            Err(refusal) if refusal.code() == Code::NotFound => {
                tracing::warn!(application = %id, "logs not collected: the cluster has forgotten the application");
            }
            Err(failure) => return Err(failure),
        }
        if whole {
            mark_delivered(&self.node.layout, id)?;
        }
        Ok(())
    }
}

fn has_undelivered_logs(layout: &Layout, id: ApplicationId) -> bool {
    !layout.logs(id).join(DELIVERED).exists() && has_entries(&layout.logs(id))
}

fn mark_delivered(layout: &Layout, id: ApplicationId) -> io::Result<()> {
    // The folder's time is the application's end, from which the retention runs.
    let folder = File::open(layout.logs(id))?;
    let ended = folder.metadata()?.modified()?;
    File::create(layout.logs(id).join(DELIVERED))?;
    folder.set_modified(ended)
}
