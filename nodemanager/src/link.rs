//! The stream to the ResourceManager, opened again whenever it breaks.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use ryarn_proto::channel::{Channel, describe};
use ryarn_proto::node_service_client::NodeServiceClient;
use ryarn_proto::{Registration, Trust, Welcome};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::chores::Chores;
use crate::clock::Clock;
use crate::driver::Input;
use crate::layout::Layout;
use crate::lifecycle::Event;

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
/// Short, because a ResourceManager that has restarted can grant nothing until its nodes are back.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// One message may carry many launches.
const MAX_MESSAGE_BYTES: usize = 64 << 20;

pub struct Link {
    pub resourcemanager: NodeServiceClient<Channel>,
    pub address: String,
    /// The parts of a registration that the core does not fill in.
    pub description: Registration,
    pub clock: Clock,
    pub layout: Layout,
    pub chores: Chores,
    pub driver: mpsc::Sender<Input>,
    /// The cluster's owner, from the first welcome on.
    pub owner: watch::Sender<Option<String>>,
    /// Empty until the first welcome.
    pub trust: watch::Sender<Trust>,
    /// The epoch and the registration number that the core has been told, while the stream lasts.
    pub registration: watch::Sender<Option<(u64, u64)>>,
}

impl Link {
    /// Keeps the node attached, until the driver is gone.
    pub async fn run(self) {
        let mut pause = SHORTEST_PAUSE;
        let mut last_cause = String::new();
        let mut latest_epoch_began_at = 0;
        loop {
            let opened = Instant::now();
            let Err(end) = self.attach(&mut latest_epoch_began_at).await;
            let was_welcomed = self.registration.send_replace(None).is_some();
            if self.driver.send(Input::Event(Event::Detached)).await.is_err() {
                return;
            }
            let cause = describe(&end);
            if was_welcomed || cause != last_cause {
                tracing::warn!("no stream to the ResourceManager at {}: {cause}; trying again", self.address);
                last_cause = cause;
            }
            if opened.elapsed() > LONGEST_PAUSE {
                pause = SHORTEST_PAUSE;
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Runs one stream, to its end.
    async fn attach(&self, latest_epoch_began_at: &mut u64) -> Result<Infallible, Status> {
        let (reports, outgoing) = mpsc::channel(1);
        self.tell(Input::Attach(self.description.clone(), reports)).await?;
        let mut client = self.resourcemanager.clone().max_decoding_message_size(MAX_MESSAGE_BYTES);
        let mut incoming = client.attach(ReceiverStream::new(outgoing)).await?.into_inner();
        while let Some(mut orders) = incoming.message().await? {
            let welcome = orders.welcome.clone();
            if let Some(Welcome { epoch_began_at, .. }) = welcome {
                refuse_if_superseded(epoch_began_at, latest_epoch_began_at)?;
            }
            // Before the owner, from whom callers tell that the revocations are known.
            if let Some(trust) = orders.trust.take() {
                self.trust.send_replace(trust);
            }
            if let Some(Welcome { owner, .. }) = &welcome {
                self.clock.reset();
                self.owner.send_replace(Some(owner.clone()));
            }
            for &application in &orders.expired {
                self.chores.remove(self.layout.logs(application));
            }
            self.tell(Input::Event(Event::Ordered(orders))).await?;
            if let Some(Welcome { epoch, registration_number, .. }) = welcome {
                tracing::info!("registered with the ResourceManager at {}, in epoch {epoch}", self.address);
                self.registration.send_replace(Some((epoch, registration_number)));
            }
        }
        Err(Status::unavailable("it ended the stream"))
    }

    async fn tell(&self, input: Input) -> Result<(), Status> {
        self.driver.send(input).await.map_err(|_| Status::cancelled("the node is shutting down"))
    }
}

/// A former leader whose clock stood still may not know that it is one.
fn refuse_if_superseded(began_at: u64, latest: &mut u64) -> Result<(), Status> {
    if began_at < *latest {
        return Err(Status::unavailable(
            "it is older than one that this node has obeyed. If the cluster's state was replaced, restart this \
             NodeManager",
        ));
    }
    *latest = began_at;
    Ok(())
}
