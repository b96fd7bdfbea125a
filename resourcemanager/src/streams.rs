//! Carrying the messages of nodes and masters to the driver. `links` has the other direction.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use ryarn_proto::{FromMaster, FromNode, ToMaster, ToNode};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::{Instant, sleep_until};
use tokio_stream::{Stream, StreamExt};
use tonic::Status;

use crate::cluster::Event;
use crate::driver::{Call, Driver};
use crate::handle::Outgoing;
use crate::links::Opened;
use crate::{Caller, Handle};

/// How many of one peer's messages the driver takes in a row.
const MAX_BATCH: usize = 64;
/// A peer whose batch took the core this long rests for a multiple of that time. The core may merely have
/// been paused, so the rest stays far below any expiry.
const COSTLY: Duration = Duration::from_millis(1);
const REST_FACTOR: u32 = 9;
const MAX_REST: Duration = Duration::from_millis(100);

impl Handle {
    /// Registers a node with the first of its messages, and serves it until either side ends the stream.
    pub async fn attach_node(
        &self,
        caller: &Caller,
        mut incoming: impl Stream<Item = Result<FromNode, Status>> + Send + Unpin + 'static,
    ) -> Result<Outgoing<ToNode>, Status> {
        let name = caller.node()?;
        let first = incoming.try_next().await?.unwrap_or_default();
        let peer = name.clone();
        let attach = move |driver: &mut Driver| {
            driver.handle(Event::NodeAttached(peer.clone(), first)).map(|()| driver.nodes.open(peer))
        };
        let Opened { id, outgoing, closed } = self.call(attach).await?;
        let mut gap_millis = 0;
        relay(self.inbox.clone(), incoming, closed, move |driver, message| match message {
            _ if !driver.nodes.is_current(&name, id) => {}
            Ok(message) => driver.hear_node(name.clone(), message, &mut gap_millis),
            Err(end) => {
                driver.nodes.close(&name, end);
                driver.note(Event::NodeDetached(name.clone()));
            }
        });
        Ok(outgoing)
    }

    /// Registers a master, and serves it until either side ends the stream.
    pub async fn attach_master(
        &self,
        caller: &Caller,
        incoming: impl Stream<Item = Result<FromMaster, Status>> + Send + Unpin + 'static,
    ) -> Result<Outgoing<ToMaster>, Status> {
        let attempt = caller.master()?;
        let attach = move |driver: &mut Driver| {
            driver.handle(Event::MasterAttached(attempt)).map(|()| driver.masters.open(attempt))
        };
        let Opened { id, outgoing, closed } = self.call(attach).await?;
        relay(self.inbox.clone(), incoming, closed, move |driver, message| {
            if driver.masters.is_current(&attempt, id)
                && let Err(end) =
                    message.and_then(|message| driver.handle(Event::MasterSaid(attempt, message)))
            {
                driver.masters.close(&attempt, end);
                driver.note(Event::MasterDetached(attempt));
            }
        });
        Ok(outgoing)
    }
}

/// What a peer's task and the driver pass back and forth. Whoever has the lock has the turn.
struct Turn<Message, Deliver> {
    batch: Vec<Result<Message, Status>>,
    deliver: Deliver,
    rest_until: Option<Instant>,
}

/// Has the driver `deliver` each of a peer's messages, and then an error for the end of its stream.
///
/// All that have arrived go together, so that they share one scheduling pass and one answer. A peer has one batch
/// in the inbox at a time, and rests after a costly one, so one that floods cannot crowd out the others.
fn relay<Message: Send + 'static>(
    inbox: mpsc::Sender<Call>,
    incoming: impl Stream<Item = Result<Message, Status>> + Send + Unpin + 'static,
    mut closed: oneshot::Receiver<()>,
    deliver: impl FnMut(&mut Driver, Result<Message, Status>) + Send + 'static,
) {
    let end =
        tokio_stream::iter(std::iter::once_with(|| Err(Status::cancelled("the caller ended the stream"))));
    let mut incoming = incoming.chain(end);
    // The lock is mostly free again by the next message, so unlike an answer from the driver it wakes nobody.
    let turn = Arc::new(Mutex::new(Turn { batch: Vec::new(), deliver, rest_until: None }));
    tokio::spawn(async move {
        loop {
            let first = tokio::select! {
                biased;
                _ = &mut closed => return,
                next = incoming.next() => next,
            };
            let Some(first) = first else { return };
            let mut turn = turn.clone().lock_owned().await;
            if let Some(until) = turn.rest_until.take() {
                sleep_until(until).await;
            }
            turn.batch.push(first);
            add_arrived(&mut incoming, &mut turn.batch).await;
            let call: Call = Box::new(move |driver| {
                let (Turn { batch, deliver, rest_until }, started) = (&mut *turn, Instant::now());
                batch.drain(..).for_each(|message| deliver(driver, message));
                let cost = started.elapsed();
                *rest_until = (cost >= COSTLY).then(|| started + cost + (cost * REST_FACTOR).min(MAX_REST));
            });
            if inbox.send(call).await.is_err() {
                return;
            }
        }
    });
}

/// Fills the batch with what needs no waiting for.
async fn add_arrived<Item>(incoming: &mut (impl Stream<Item = Item> + Unpin), batch: &mut Vec<Item>) {
    poll_fn(|task| {
        while batch.len() < MAX_BATCH
            && let Poll::Ready(Some(next)) = Pin::new(&mut *incoming).poll_next(task)
        {
            batch.push(next);
        }
        Poll::Ready(())
    })
    .await;
}

#[cfg(test)]
mod tests {
    use tokio_stream::wrappers::ReceiverStream;

    use super::*;

    #[tokio::test]
    async fn a_batch_has_what_has_arrived_up_to_its_bound() {
        let (sender, receiver) = mpsc::channel(2 * MAX_BATCH);
        (0..MAX_BATCH + 2).for_each(|message| sender.try_send(message).unwrap());
        let mut incoming = ReceiverStream::new(receiver);
        for expected in [0..MAX_BATCH, MAX_BATCH..MAX_BATCH + 2, 0..0] {
            let mut batch = Vec::new();
            add_arrived(&mut incoming, &mut batch).await;
            assert_eq!(batch, Vec::from_iter(expected));
        }
    }
}
