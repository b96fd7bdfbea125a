//! A master's stream to the ResourceManager, opened again whenever it breaks.

use std::pin::Pin;
use std::time::Duration;

use ryarn_proto::channel::{Channel, describe, is_connection_loss};
use ryarn_proto::master_service_client::MasterServiceClient;
use ryarn_proto::{FromMaster, ToMaster};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status, Streaming};

use super::ledger::Ledger;
use crate::retry::{FIRST_PAUSE, note_loss, until_answered};

/// Time enough for the live nodes to tell a restarted ResourceManager of their containers.
const RELEARNING: Duration = Duration::from_secs(20);

pub(super) type Service = MasterServiceClient<Channel>;

/// A new stream, with the message that says `registered`.
type Attached = Result<(Stream, ToMaster), Status>;

pub(super) enum Link {
    Open(Box<Stream>),
    Opening(Pin<Box<dyn Future<Output = Attached> + Send>>),
    /// The ResourceManager will not have this master back.
    Closed(Status),
}

pub(super) struct Stream {
    outgoing: mpsc::Sender<FromMaster>,
    incoming: Streaming<ToMaster>,
    /// When to register again, to settle the ledger's doubts.
    recheck: Option<Instant>,
}

pub(super) async fn attach(service: Service, patience: Duration) -> Attached {
    until_answered(patience, || async {
        let (outgoing, messages) = mpsc::channel(1);
        let mut incoming = service.clone().attach(ReceiverStream::new(messages)).await?.into_inner();
        let first = incoming.message().await?.ok_or_else(|| Status::unavailable("it is stopping"))?;
        Ok((Stream { outgoing, incoming, recheck: None }, first))
    })
    .await
}

impl Link {
    pub(super) fn open(mut stream: Stream, first: ToMaster, ledger: &mut Ledger) -> Self {
        take_in(first, ledger, &mut stream.recheck);
        Self::Open(Box::new(stream))
    }

    /// Sends or receives one message, or reconnects. Nothing is lost if the call is cancelled.
    pub(super) async fn step(
        &mut self,
        service: &Service,
        patience: Duration,
        ledger: &mut Ledger,
    ) -> Result<(), Status> {
        match self {
            Self::Open(stream) => match stream.exchange(ledger).await {
                Ok(()) => {}
                Err(status) if is_worth_reconnecting(&status) => {
                    tracing::warn!("reconnecting to the ResourceManager: {}", describe(&status));
                    if is_connection_loss(&status) {
                        note_loss(patience);
                    }
                    let service = service.clone();
                    *self = Self::Opening(Box::pin(async move {
                        sleep(FIRST_PAUSE).await;
                        attach(service, patience).await
                    }));
                }
                Err(status) => *self = Self::Closed(status),
            },
            Self::Opening(opening) => {
                *self = match opening.await {
                    Ok((stream, first)) => Self::open(stream, first, ledger),
                    Err(status) => Self::Closed(status),
                }
            }
            Self::Closed(status) => return Err(status.clone()),
        }
        Ok(())
    }
}

/// A master that reads too slowly is dropped, and may come back too.
fn is_worth_reconnecting(status: &Status) -> bool {
    is_connection_loss(status) || matches!(status.code(), Code::Aborted | Code::ResourceExhausted)
}

fn take_in(message: ToMaster, ledger: &mut Ledger, recheck: &mut Option<Instant>) {
    let is_greeting = message.registered.is_some();
    ledger.receive(message);
    if is_greeting {
        *recheck = ledger.has_doubts().then(|| Instant::now() + RELEARNING);
    }
}

impl Stream {
    async fn exchange(&mut self, ledger: &mut Ledger) -> Result<(), Status> {
        tokio::select! {
            biased;
            // If sending has failed, the incoming side will say why.
            Ok(room) = self.outgoing.reserve(), if ledger.has_message() => room.send(ledger.take_message()),
            message = self.incoming.message() => {
                let message = message?.ok_or_else(|| Status::unavailable("it ended the stream"))?;
                take_in(message, ledger, &mut self.recheck);
            }
            () = sleep_until(self.recheck.unwrap_or_else(Instant::now)), if self.recheck.is_some() => {
                self.recheck = None;
                if ledger.has_doubts() {
                    return Err(Status::aborted("some containers are not accounted for"));
                }
            }
        }
        Ok(())
    }
}
