//! The one task that owns the core. It gives it the time, and carries out its effects.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use ryarn_proto::time::now_millis;
use ryarn_proto::{ApplicationId, AttemptId, FromNode, ToMaster, ToNode};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tonic::Status;

use crate::Handle;
use crate::cluster::{Batch, Cluster, Effect, Event, Now, Settings, Snapshot, attempt_is_over};
use crate::credentials::Credentials;
use crate::leadership::Leadership;
use crate::links::Links;
use crate::pacing::Pace;
use crate::store::Store;
use crate::watchers::Watchers;

/// Callers wait when this many calls do. All that wait are taken before one scheduling pass.
pub const INBOX: usize = 256;

/// Work to be done on the driver's task.
pub type Call = Box<dyn FnOnce(&mut Driver) + Send>;

pub struct Driver {
    pub cluster: Cluster,
    pub nodes: Links<String, ToNode>,
    pub masters: Links<AttemptId, ToMaster>,
    credentials: Arc<Credentials>,
    leadership: Arc<Leadership>,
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
    pub watchers: Watchers,
}

impl Driver {
    pub fn new(settings: Settings, snapshot: Snapshot, store: Option<Store>, handle: &Handle) -> Self {
        Self {
            cluster: Cluster::new(Now { monotonic: 0, unix: now_millis() }, settings, snapshot),
            nodes: Links::new(),
            masters: Links::new(),
            credentials: handle.credentials.clone(),
            leadership: handle.leadership.clone(),
            has_lapsed: false,
            started: Instant::now(),
            pace: Pace::new(Instant::now()),
            flushes: BinaryHeap::new(),
            store,
            writing: JoinSet::new(),
            awaiting_save: HashMap::new(),
            awaiting_next_batch: Vec::new(),
            awaiting_batch: Vec::new(),
            watchers: Watchers::default(),
        }
    }

    /// Serves calls until the store fails, or another may lead. Going on would mean promising what a crash or a
    /// successor could take back.
    pub async fn run(mut self, inbox: &mut mpsc::Receiver<Call>) -> anyhow::Result<()> {
        let (mut calls, mut alarm) = (Vec::new(), pin!(sleep_until(self.started)));
        loop {
            self.flush_due();
            while self.settle() {}
            if self.has_lapsed {
                break;
            }
            let deadline = self.next_deadline();
            // An alarm that comes early does no harm, and setting one takes a lock and may wake another thread.
            if let Some(deadline) = deadline.filter(|&it| it < alarm.deadline() || alarm.is_elapsed()) {
                alarm.as_mut().reset(deadline);
            }
            tokio::select! {
                biased;
                Some(written) = self.writing.join_next() => {
                    self.store = Some(written.context("the store's task failed")??);
                    let stored = self.stored();
                    self.note(stored);
                }
                1.. = inbox.recv_many(&mut calls, INBOX) => {
                    if !self.leadership.leads() {
                        break;
                    }
                    calls.drain(..).for_each(|call| call(&mut self));
                }
                () = &mut alarm, if deadline.is_some() => {}
                else => break,
            }
        }
        Ok(())
    }

    fn next_deadline(&self) -> Option<Instant> {
        let core = self.cluster.next_deadline().map(|millis| self.started + Duration::from_millis(millis));
        let flush = self.flushes.peek().map(|&Reverse((due, _))| due);
        [core, flush, self.watchers.next_deadline()].into_iter().flatten().min()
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

    /// Sends what was held back for masters and watchers, and has waited long enough.
    fn flush_due(&mut self) {
        let now = Instant::now();
        self.watchers.catch_up(&self.cluster, now);
        while let Some(&Reverse((due, attempt))) = self.flushes.peek()
            && due <= now
        {
            self.flushes.pop();
            if !self.masters.flush(&attempt) {
                self.note(Event::MasterDetached(attempt));
            }
        }
    }

    /// Returns false if the master's link was dropped.
    fn tell_master(&mut self, attempt: AttemptId, message: ToMaster) -> bool {
        let Some(gap) = self.pace.news_gap() else { return self.masters.send(&attempt, message) };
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

    /// Returns whether carrying out the effects gave the core further events.
    fn settle(&mut self) -> bool {
        let effects = self.cluster.settle(self.now());
        // The process may have been paused since it last looked.
        if !self.leadership.leads() {
            self.has_lapsed = true;
            return false;
        }
        let events: Vec<Event> = effects.into_iter().filter_map(|effect| self.carry_out(effect)).collect();
        let again = !events.is_empty();
        events.into_iter().for_each(|event| self.note(event));
        again
    }

    /// Returns the event that results at once, if one does.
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
                self.credentials.sign_grants(&mut message, user);
                return (!self.tell_master(attempt, message)).then_some(Event::MasterDetached(attempt));
            }
            Effect::DismissNode(name) => {
                self.nodes.close(&name, Status::unavailable("this node was given up, or is stopping"));
            }
            Effect::DismissMaster(attempt) => self.masters.close(&attempt, attempt_is_over(attempt)),
            Effect::Changed(id) => self.watchers.changed(&self.cluster, id, self.pace.news_gap()),
        }
        None
    }

    fn write(&mut self, batch: Batch) -> Option<Event> {
        self.awaiting_batch.append(&mut self.awaiting_next_batch);
        let Some(store) = self.store.take() else { return Some(self.stored()) };
        self.writing.spawn(store.commit(batch));
        None
    }
}
