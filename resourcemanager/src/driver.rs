//! The one task that owns the core. It gives it the time, and carries out its effects.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use ryarn_proto::time::now_millis;
use ryarn_proto::{Application, ApplicationId, AttemptId, FromNode, ToMaster, ToNode};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tonic::Status;

use crate::Handle;
use crate::cluster::{Batch, Cluster, Effect, Event, Now, Settings, Snapshot, attempt_is_over};
use crate::credentials::Credentials;
use crate::links::Links;
use crate::pacing::Pace;
use crate::role::Role;
use crate::store::Store;

/// Callers wait when this many calls do. All that wait are taken before one scheduling pass.
pub const INBOX: usize = 256;

/// Work to be done on the driver's task.
pub type Call = Box<dyn FnOnce(&mut Driver) + Send>;

pub struct Driver {
    pub cluster: Cluster,
    pub nodes: Links<String, ToNode>,
    pub masters: Links<AttemptId, ToMaster>,
    credentials: Arc<Credentials>,
    role: Arc<Role>,
    /// Effects were dropped because the lease had lapsed, so the core is of no more use.
    has_lapsed: bool,
    started: Instant,
    pace: Pace,
    /// When to send what is held for a master.
    flushes: BinaryHeap<Reverse<(Instant, AttemptId)>>,
    /// Away while it writes, and absent if nothing is to outlive the process.
    store: Option<Store>,
    writing: JoinSet<anyhow::Result<Store>>,
    awaiting_save: HashMap<ApplicationId, Vec<oneshot::Sender<()>>>,
    /// Callers who wait for the next batch, and for the one that is being written.
    awaiting_next_batch: Vec<oneshot::Sender<()>>,
    awaiting_batch: Vec<oneshot::Sender<()>>,
    watchers: HashMap<ApplicationId, watch::Sender<Application>>,
}

impl Driver {
    pub fn new(settings: Settings, snapshot: Snapshot, store: Option<Store>, handle: &Handle) -> Self {
        Self {
            cluster: Cluster::new(Now { monotonic: 0, unix: now_millis() }, settings, snapshot),
            nodes: Links::new(),
            masters: Links::new(),
            credentials: handle.credentials.clone(),
            role: handle.role.clone(),
            has_lapsed: false,
            started: Instant::now(),
            pace: Pace::new(Instant::now()),
            flushes: BinaryHeap::new(),
            store,
            writing: JoinSet::new(),
            awaiting_save: HashMap::new(),
            awaiting_next_batch: Vec::new(),
            awaiting_batch: Vec::new(),
            watchers: HashMap::new(),
        }
    }

    /// Serves calls until the store fails, or another may lead. Going on would mean promising what a crash or a
    /// successor could take back.
    pub async fn run(mut self, inbox: &mut mpsc::Receiver<Call>) -> anyhow::Result<()> {
        let mut calls = Vec::new();
        loop {
            self.flush_due();
            while self.settle() {}
            if self.has_lapsed {
                break;
            }
            let deadline =
                self.cluster.next_deadline().map(|millis| self.started + Duration::from_millis(millis));
            let deadline = deadline.into_iter().chain(self.flushes.peek().map(|next| next.0.0)).min();
            tokio::select! {
                biased;
                Some(written) = self.writing.join_next() => {
                    self.store = Some(written.context("the store's task failed")??);
                    let stored = self.stored();
                    self.note(stored);
                }
                1.. = inbox.recv_many(&mut calls, INBOX) => {
                    if !self.role.leads() {
                        break;
                    }
                    calls.drain(..).for_each(|call| call(&mut self));
                }
                () = tokio::time::sleep_until(deadline.unwrap_or(self.started)), if deadline.is_some() => {}
                else => break,
            }
        }
        Ok(())
    }

    fn now(&self) -> Now {
        Now { monotonic: self.started.elapsed().as_millis() as u64, unix: now_millis() }
    }

    pub fn handle(&mut self, event: Event) -> Result<(), Status> {
        self.cluster.handle(self.now(), event)
    }

    /// Feeds an event that has no sender to answer.
    pub fn note(&mut self, event: Event) {
        let _ = self.handle(event);
    }

    /// Feeds a later message on a node's current stream, on which the node was last told to leave `gap_millis`.
    pub fn hear_node(&mut self, name: String, message: FromNode, gap_millis: &mut u32) {
        let is_linked = if message.started.is_empty() && message.completions.is_empty() {
            self.nodes.flush(&name)
        } else {
            let wanted = self.pace.count_report(Instant::now());
            std::mem::replace(gap_millis, wanted) == wanted
                || self.nodes.send(&name, ToNode { report_gap_millis: Some(wanted), ..ToNode::default() })
        };
        self.note(if is_linked { Event::NodeSaid(name, message) } else { Event::NodeDetached(name) });
    }

    fn flush_due(&mut self) {
        while let Some(&Reverse((_, attempt))) = self.flushes.peek().filter(|next| next.0.0 <= Instant::now())
        {
            self.flushes.pop();
            if !self.masters.flush(&attempt) {
                self.note(Event::MasterDetached(attempt));
            }
        }
    }

    fn tell_master(&mut self, attempt: AttemptId, message: ToMaster) -> bool {
        let Some(gap) = self.pace.masters_gap() else { return self.masters.send(&attempt, message) };
        let was_holding = self.masters.is_holding(&attempt);
        let is_linked = self.masters.send_or_hold(&attempt, message);
        if !was_holding && self.masters.is_holding(&attempt) {
            self.flushes.push(Reverse((Instant::now() + gap, attempt)));
        }
        is_linked
    }

    /// Resolves when the application's record is durable.
    pub fn when_saved(&mut self, id: ApplicationId) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        if self.cluster.is_saved(id) {
            let _ = sender.send(());
        } else {
            let waiting = self.awaiting_save.entry(id).or_default();
            waiting.retain(|caller| !caller.is_closed());
            waiting.push(sender);
        }
        receiver
    }

    /// Resolves when the change to a record that was just made is durable.
    pub fn when_stored(&mut self) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        self.awaiting_next_batch.push(sender);
        receiver
    }

    fn stored(&mut self) -> Event {
        for caller in self.awaiting_batch.drain(..) {
            let _ = caller.send(());
        }
        Event::Stored
    }

    /// Follows an application from `current` on. The channel closes after the final state.
    pub fn watch(&mut self, id: ApplicationId, current: Application) -> watch::Receiver<Application> {
        if current.state().is_final() {
            return watch::channel(current).1;
        }
        self.watchers.entry(id).or_insert_with(|| watch::Sender::new(current)).subscribe()
    }

    /// Returns whether carrying out the effects gave the core further events.
    fn settle(&mut self) -> bool {
        let effects = self.cluster.settle(self.now());
        // The process may have been paused since it last looked.
        if !self.role.leads() {
            self.has_lapsed = true;
            return false;
        }
        let events: Vec<Event> = effects.into_iter().filter_map(|effect| self.carry_out(effect)).collect();
        let again = !events.is_empty();
        events.into_iter().for_each(|event| self.note(event));
        again
    }

    fn carry_out(&mut self, effect: Effect) -> Option<Event> {
        match effect {
            Effect::Store(batch) => return self.write(batch),
            Effect::Saved(id) => {
                for caller in self.awaiting_save.remove(&id).unwrap_or_default() {
                    let _ = caller.send(());
                }
            }
            Effect::ToNode(name, mut message) => {
                message.starts.iter_mut().for_each(|start| self.credentials.sign_assignment(start));
                message.trust.iter_mut().for_each(|trust| self.credentials.complete_trust(trust));
                return (!self.nodes.send_or_hold(&name, message)).then_some(Event::NodeDetached(name));
            }
            Effect::ToMaster(attempt, mut message) => {
                let user = &self.cluster.record(attempt.application_id())?.user;
                message.grants.iter_mut().for_each(|grant| self.credentials.sign_grant(grant, user));
                for kept in message.registered.iter_mut().flat_map(|registered| &mut registered.kept) {
                    self.credentials.sign_grant(kept, user);
                    kept.container_token.clear();
                }
                return (!self.tell_master(attempt, message)).then_some(Event::MasterDetached(attempt));
            }
            Effect::DismissNode(name) => {
                self.nodes.close(&name, Status::unavailable("this node was given up, or is stopping"));
            }
            Effect::DismissMaster(attempt) => self.masters.close(&attempt, attempt_is_over(attempt)),
            Effect::Changed(id) => self.show(id),
        }
        None
    }

    fn write(&mut self, batch: Batch) -> Option<Event> {
        self.awaiting_batch.append(&mut self.awaiting_next_batch);
        let Some(store) = self.store.take() else { return Some(self.stored()) };
        self.writing.spawn(store.commit(batch));
        None
    }

    fn show(&mut self, id: ApplicationId) {
        let Some(watchers) = self.watchers.get(&id) else { return };
        let latest = self.cluster.application(id).filter(|_| !watchers.is_closed());
        let goes_on = latest.as_ref().is_some_and(|latest| !latest.state().is_final());
        if let Some(latest) = latest.filter(|latest| *latest != *watchers.borrow()) {
            watchers.send_replace(latest);
        }
        if !goes_on {
            self.watchers.remove(&id);
        }
    }
}
