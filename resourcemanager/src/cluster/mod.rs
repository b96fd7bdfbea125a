//! The ResourceManager's core: a state machine with no I/O, clock, locks or keys.
//!
//! Its owner feeds it any number of events with [`Cluster::handle`], calls [`Cluster::settle`], and carries
//! out the effects in order. The same events at the same times always give the same effects.

mod admission;
mod application;
mod audit;
mod containers;
mod drain;
mod ending;
mod health;
mod journal;
mod keys;
mod mailbox;
mod masters;
mod membership;
mod node_mail;
mod obstacles;
mod overview;
mod records;
mod recovery;
mod sharing;
mod standing;
#[cfg(test)]
pub(crate) mod tests;
mod timers;
mod usage;
mod validation;
mod views;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ryarn_proto::{ApplicationId, AttemptId, FromMaster, FromNode, Outcome, Submission, ToMaster, ToNode};
use tonic::Status;

use crate::queues::Queues;
use crate::scheduler::{Map, NodeId, Scheduler, Set};
use admission::Admission;
use application::Application;
pub(crate) use drain::unknown_node;
use journal::Journal;
use keys::Keys;
pub(crate) use masters::attempt_is_over;
use membership::Member;
use node_mail::NodeMail;
pub use overview::{Outcomes, Overview};
pub use records::{ApplicationRecord, Batch, Holder, NodeRecord, Snapshot, Standing};
use sharing::Sharing;
use timers::{Timer, Timers};
pub use usage::Sample;
use usage::Usage;
pub(crate) use validation::{check_name, ensure};
pub use views::{ContainerView, Entry};

/// The time of an event, in milliseconds.
#[derive(Clone, Copy)]
pub struct Now {
    /// From any fixed start. All deadlines use this one.
    pub monotonic: u64,
    /// Only shown to people.
    pub unix: u64,
}

/// What the admin chooses.
#[derive(Clone)]
pub struct Settings {
    /// The user who made the cluster.
    pub owner: String,
    /// How long a node may be silent.
    pub node_expiry_millis: u64,
    /// How long a master may be out of touch. Half of it is for the owner of the core to end a silent stream, and
    /// half for the master to open another.
    pub master_expiry_millis: u64,
    /// How many finished applications are remembered. At least 1.
    pub max_finished_applications: usize,
    /// The queues to start with.
    pub queues: Queues,
}

/// Something that happened. The names in it are authenticated, and its sender is authorized.
pub enum Event {
    /// A user submits an application.
    Submit(String, Box<Submission>),
    /// The named user kills an application.
    Kill(ApplicationId, String),
    /// An application is to go to the named queue.
    Move(ApplicationId, String),
    /// The queue file was read again.
    SetQueues(Queues),
    /// The named node opens a stream, in place of any earlier one, with this first message.
    NodeAttached(String, FromNode),
    /// A later message on the node's current stream.
    NodeSaid(String, FromNode),
    /// The node's current stream has ended.
    NodeDetached(String),
    /// A master opens a stream, in place of any earlier one.
    MasterAttached(AttemptId),
    /// A message on the master's current stream. If it is refused, the stream must be ended.
    MasterSaid(AttemptId, FromMaster),
    /// The master's current stream has ended.
    MasterDetached(AttemptId),
    /// A master is about to publish its result.
    RecordDecision(AttemptId),
    /// A master has done its work.
    Unregister(AttemptId, Outcome),
    /// The owner takes the named node out of service, or with `false` puts it back.
    Drain(String, bool),
    /// The owner issues a credential to the named user.
    AddUser(String),
    /// A machine redeems the token of this generation for the named node.
    Join(String, u64),
    /// The owner revokes credentials.
    Revoke(Holder),
    /// The batch of the last [`Effect::Store`] is durable.
    Stored,
}

/// Something for the core's owner to do.
pub enum Effect {
    /// Store the batch atomically and durably, then feed [`Event::Stored`]. There is never more than one.
    Store(Batch),
    /// The application's record has become durable: calls that changed it may be answered.
    Saved(ApplicationId),
    /// Send this to the named node, after giving each master's launch its secret.
    ToNode(String, ToNode),
    /// Send this to the master, after signing the tokens of its grants.
    ToMaster(AttemptId, ToMaster),
    /// End the stream of the named node, which is lost or about to restart.
    DismissNode(String),
    /// End the stream of an attempt that is over.
    DismissMaster(AttemptId),
    /// Those who watch the application should look again.
    Changed(ApplicationId),
}

/// All that the ResourceManager knows.
pub struct Cluster {
    settings: Settings,
    epoch: u64,
    cluster_timestamp: u64,
    unix_millis: u64,
    timers: Timers,
    journal: Journal,
    scheduler: Scheduler,
    admission: Admission,
    keys: Keys,
    standings: BTreeMap<Holder, Standing>,

    live: Map<ApplicationId, Application>,
    live_in_order: BTreeSet<ApplicationId>,
    finished: BTreeMap<ApplicationId, ApplicationRecord>,
    finish_order: VecDeque<ApplicationId>,
    sharing: Sharing,
    usage: Usage,
    /// Since this start.
    ended: Outcomes,
    granted: u64,

    /// Indexed by [`NodeId`].
    members: Vec<Member>,
    node_ids: Map<String, NodeId>,
    lost: BTreeSet<NodeId>,
    /// A node has entered or left service, so why applications wait may have changed.
    has_service_changed: bool,
    /// Nodes from before the restart that have neither returned nor expired.
    expected: BTreeSet<NodeId>,

    /// Applications that may have a step to take, or something to tell.
    touched: Set<ApplicationId>,
    node_mail: NodeMail,
    effects: Vec<Effect>,
}

impl Cluster {
    /// Starts from what was stored.
    pub fn new(now: Now, settings: Settings, snapshot: Snapshot) -> Self {
        let mut cluster = Self {
            epoch: snapshot.epoch,
            cluster_timestamp: snapshot.cluster_timestamp,
            unix_millis: now.unix,
            // Longer than the time between heartbeats, so an idle cluster wakes for those alone.
            timers: Timers::new(now.monotonic, settings.node_expiry_millis / 4),
            journal: Journal::default(),
            scheduler: Scheduler::new(snapshot.epoch, settings.queues.clone()),
            settings,
            admission: Admission::default(),
            keys: Keys::default(),
            standings: snapshot.standings.clone(),
            live: Map::default(),
            live_in_order: BTreeSet::new(),
            finished: BTreeMap::new(),
            finish_order: VecDeque::new(),
            sharing: Sharing::default(),
            usage: Usage::new(now.unix),
            ended: Outcomes::default(),
            granted: 0,
            members: Vec::new(),
            node_ids: Map::default(),
            lost: BTreeSet::new(),
            has_service_changed: false,
            expected: BTreeSet::new(),
            touched: Set::default(),
            node_mail: NodeMail::default(),
            effects: Vec::new(),
        };
        cluster.restore(snapshot);
        cluster
    }

    /// Takes one event. An error is the answer to its sender.
    pub fn handle(&mut self, now: Now, event: Event) -> Result<(), Status> {
        self.read_clock(now);
        match event {
            Event::Submit(user, submission) => self.submit(user, *submission)?,
            Event::Kill(id, by) => self.kill(id, &by),
            Event::Move(id, queue) => self.move_application(id, queue)?,
            Event::SetQueues(queues) => self.scheduler.set_queues(queues),
            Event::NodeAttached(name, first) => self.node_attached(&name, first)?,
            Event::NodeSaid(name, message) => self.node_said(&name, message),
            Event::NodeDetached(name) => self.node_detached(&name),
            Event::MasterAttached(attempt) => self.master_attached(attempt)?,
            Event::MasterSaid(attempt, message) => self.master_said(attempt, message)?,
            Event::MasterDetached(attempt) => self.master_detached(attempt),
            Event::RecordDecision(attempt) => self.record_decision(attempt)?,
            Event::Unregister(attempt, outcome) => self.unregister(attempt, outcome)?,
            Event::Drain(name, draining) => self.set_draining(&name, draining)?,
            Event::AddUser(name) => self.add_user(name),
            Event::Join(name, generation) => self.join(name, generation)?,
            Event::Revoke(holder) => self.revoke(holder)?,
            Event::Stored => self.stored(),
        }
        Ok(())
    }

    /// Does all that the events so far and the time call for, with one scheduling pass, and says what
    /// must happen outside.
    pub fn settle(&mut self, now: Now) -> Vec<Effect> {
        self.read_clock(now);
        while let Some(timer) = self.timers.pop_due() {
            self.expire(timer);
        }
        if std::mem::take(&mut self.has_service_changed) {
            self.touched.extend(self.live.keys());
        }
        let mut changed = self.advance_touched();
        self.grant_room();
        if self.review() {
            self.grant_room();
        }
        self.rebalance();
        self.write_changes();
        self.usage.observe(now.unix, self.scheduler.load());

        changed.extend(self.touched.drain());
        changed.sort_unstable();
        changed.dedup();
        self.send_mail(changed);
        std::mem::take(&mut self.effects)
    }

    /// Lets applications take their steps until none has one left, and returns those that were looked at.
    fn advance_touched(&mut self) -> Vec<ApplicationId> {
        let mut seen = Vec::new();
        while !self.touched.is_empty() {
            let first = seen.len();
            seen.extend(self.touched.drain());
            seen[first..].sort_unstable();
            seen[first..].iter().for_each(|&id| self.advance(id));
        }
        seen
    }

    /// Turns what has piled up for nodes, and for the masters and watchers of these applications, into effects.
    fn send_mail(&mut self, changed: Vec<ApplicationId>) {
        self.effects.reserve(self.node_mail.len() + 2 * changed.len());
        for (node, message) in self.node_mail.drain() {
            self.effects.push(Effect::ToNode(self.members[node.0 as usize].address.name.clone(), message));
        }
        for id in changed {
            if let Some(application) = self.live.get_mut(&id).filter(|application| !application.has_outcome())
            {
                let attempt = application.attempt();
                let messages = std::iter::from_fn(|| application.mailbox.as_mut()?.next_message());
                self.effects.extend(messages.map(|message| Effect::ToMaster(attempt, message)));
            }
            self.effects.push(Effect::Changed(id));
        }
    }

    /// The monotonic time by which [`Cluster::settle`] must be called again.
    pub fn next_deadline(&self) -> Option<u64> {
        self.timers.next_reading()
    }

    fn read_clock(&mut self, now: Now) {
        self.timers.read_clock(now.monotonic);
        self.scheduler.now = self.timers.awake();
        self.unix_millis = now.unix;
    }

    fn grant_room(&mut self) {
        if let Some(placed) = self.scheduler.pass() {
            self.sharing.has_changed = true;
            self.granted += placed.len() as u64;
            placed.into_iter().for_each(|container| self.announce(container));
        }
    }

    fn expire(&mut self, timer: Timer) {
        match timer {
            Timer::NodeSilent(node) => self.node_expired(node),
            Timer::GrantsUnused(id) => self.expire_grants(id),
            Timer::MasterAbsent(id) => self.master_ended(id, "it stayed out of touch for too long", true),
            Timer::EndingStuck(id) => self.give_up_step(id),
            Timer::KillPutOff(id) => self.kill_despite_decision(id),
            Timer::AllDisksBad => self.fail_stranded(),
            Timer::NodesReturning => self.touched.extend(self.live.keys()),
            Timer::Vetting => self.vet(),
            // `settle` goes on to do whichever of the two has no timer set.
            Timer::Rebalance | Timer::Review => {}
        }
    }
}
