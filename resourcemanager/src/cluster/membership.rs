//! Nodes: registering, reconnecting, falling silent, and the messages that wait for them.

use std::collections::BTreeSet;

use ryarn_proto::exit_status::{ABORTED, KILLED_BY_RESOURCEMANAGER};
use ryarn_proto::{
    ApplicationId, ContainerId, FinalStatus, FromNode, NodeAddress, Registration, Resources, ToNode, Welcome,
    required,
};

use super::application::{Application, Phase};
use super::mailbox::News;
use super::timers::Timer;
use super::validation::check_registration;
use super::{Cluster, Effect, Holder, NodeRecord};
use crate::scheduler::{Container, NodeId, Offer, Role, Stage};

const HEARTBEATS_PER_EXPIRY: u64 = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    /// It was alive before this ResourceManager started, and has not registered since.
    Expected,
    Connected,
    /// Its stream broke. Its containers count as alive until it expires.
    Disconnected,
    /// It said that it would be back. Its containers count as alive for this long.
    Restarting {
        grace_millis: u32,
    },
    Lost,
}

impl Presence {
    fn grace_millis(self) -> u32 {
        if let Self::Restarting { grace_millis } = self { grace_millis } else { 0 }
    }
}

/// A node that has registered at some time.
pub struct Member {
    pub address: NodeAddress,
    pub presence: Presence,
    /// How often it has registered with this ResourceManager.
    pub registrations: u64,
    /// Why it last said that it could take no containers. Empty if it is healthy.
    pub trouble: String,
    /// Whether the owner has taken it out of service.
    pub draining: bool,
    /// When it last spoke. Its timer is put off only when it runs out.
    heard_at: u64,
}

impl Cluster {
    pub(super) fn member(&self, node: NodeId) -> &Member {
        &self.members[node.0 as usize]
    }

    pub(super) fn is_connected(&self, node: NodeId) -> bool {
        self.member(node).presence == Presence::Connected
    }

    /// The nodes that are not lost.
    pub(super) fn living_nodes(&self) -> impl Iterator<Item = NodeId> {
        (0..self.members.len() as u32)
            .map(NodeId)
            .filter(|&node| self.member(node).presence != Presence::Lost)
    }

    pub(super) fn offers(&self) -> impl Iterator<Item = &Offer> {
        self.living_nodes().map(|node| &self.scheduler.nodes[node].offer)
    }

    /// A node's name, and what is stored of it.
    pub(super) fn node_record(&self, node: NodeId) -> (String, NodeRecord) {
        let Member { address, presence, draining, .. } = self.member(node);
        let offer = self.scheduler.nodes[node].offer.clone();
        let registration = Registration {
            address: Some(address.clone()),
            rack: offer.rack,
            capacity: Some(offer.capacity),
            platform: Some(offer.platform),
            only_owner: offer.only_owner,
            labels: offer.labels.into_iter().collect(),
            ..Registration::default()
        };
        let record = NodeRecord {
            registration,
            lost: *presence == Presence::Lost,
            restart_grace_millis: presence.grace_millis(),
            draining: *draining,
        };
        (address.name.clone(), record)
    }

    /// Adds to the node's next message. A node that is not connected is brought up to date when it registers.
    pub(super) fn tell_node(&mut self, node: NodeId, add: impl FnOnce(&mut ToNode)) {
        if self.is_connected(node) {
            add(self.node_mail.draft(node));
        }
    }

    /// Notes what a checked registration says of the node itself.
    pub(super) fn enrol(&mut self, registration: &Registration, presence: Presence) -> NodeId {
        let address = registration.address.clone().unwrap_or_default();
        let node = *self.node_ids.entry(address.name.clone()).or_insert_with(|| self.scheduler.nodes.add());
        let offer = Offer {
            name: address.name.clone(),
            host: address.host.clone(),
            rack: registration.rack.clone(),
            capacity: registration.capacity.clone().unwrap_or_default(),
            platform: registration.platform.clone().unwrap_or_default(),
            labels: registration.labels.iter().cloned().collect(),
            only_owner: registration.only_owner,
        };
        self.scheduler.nodes.describe(node, offer);
        match self.members.get_mut(node.0 as usize) {
            Some(member) => member.address = address,
            None => self.members.push(Member {
                address,
                presence,
                registrations: 0,
                trouble: String::new(),
                draining: false,
                heard_at: 0,
            }),
        }
        self.set_presence(node, presence);
        node
    }

    fn set_presence(&mut self, node: NodeId, presence: Presence) {
        self.members[node.0 as usize].presence = presence;
        if presence == Presence::Lost {
            self.lost.insert(node);
        } else {
            self.lost.remove(&node);
        }
    }

    fn patience_millis(&self, node: NodeId) -> u64 {
        self.settings.node_expiry_millis.max(self.member(node).presence.grace_millis().into())
    }

    /// Starts the time after which a silent node is lost.
    pub(super) fn await_word(&mut self, node: NodeId) {
        self.members[node.0 as usize].heard_at = self.timers.awake();
        self.timers.set(Timer::NodeSilent(node), self.patience_millis(node));
    }

    pub(super) fn node_attached(&mut self, name: &str, mut first: FromNode) -> Result<(), tonic::Status> {
        let mut registration = required(first.registration.take(), "registration")?;
        self.refuse_if_revoked(&Holder::Node(name.into()))?;
        check_registration(name, &mut registration)?;
        self.node_detached(name);
        let node = self.enrol(&registration, Presence::Connected);
        self.journal.nodes.insert(node);
        self.set_trouble(node, first.trouble.take().unwrap_or_default());
        tracing::info!(node = %name, capacity = self.scheduler.nodes[node].offer.capacity.to_string(), "node registered");
        self.members[node.0 as usize].registrations += 1;
        let welcome = Welcome {
            registration_number: self.member(node).registrations,
            epoch: self.epoch,
            epoch_began_at: self.cluster_timestamp,
            heartbeat_millis: u32::try_from(self.settings.node_expiry_millis / HEARTBEATS_PER_EXPIRY)
                .unwrap_or(u32::MAX),
            owner: self.settings.owner.clone(),
        };
        let trust = self.trust();
        self.tell_node(node, |message| (message.welcome, message.trust) = (Some(welcome), Some(trust)));

        let booked = self.containers_on(node);
        let mut reported: BTreeSet<ContainerId> =
            registration.containers.iter().filter_map(|live| live.id).collect();
        first.started.extend(booked.intersection(&reported));
        reported.extend(first.completions.iter().filter_map(|completion| completion.container));
        if self.expected.contains(&node) {
            self.relearn(node, &registration, &first.completions);
        }
        for live in registration.containers {
            self.disown_if_unknown(node, live.id.unwrap_or_default(), live.size.unwrap_or_default());
        }
        for id in booked {
            self.reconcile(node, id, reported.contains(&id));
        }
        for id in registration.applications {
            self.note_files(node, id);
        }
        self.await_word(node);
        self.node_said(name, first);

        self.stop_expecting(node);
        if !self.admission.unvetted.is_empty() && !self.timers.is_set(Timer::Vetting) {
            // Larger nodes may be on their way.
            self.timers.set(Timer::Vetting, self.settings.node_expiry_millis);
        }
        Ok(())
    }

    fn containers_on(&self, node: NodeId) -> BTreeSet<ContainerId> {
        self.scheduler.nodes[node].containers.iter().copied().collect()
    }

    fn disown_if_unknown(&mut self, node: NodeId, id: ContainerId, size: Resources) {
        if !self.scheduler.containers().contains_key(&id) {
            self.scheduler.book(id, Container::running(node, size, Role::Orphan, Default::default()));
            self.stop(id, KILLED_BY_RESOURCEMANAGER, "it was given up while its node was out of reach");
        }
    }

    /// Makes up for messages about a booked container that were lost with the node's previous stream. One
    /// that the node does not report can never start, so its room is free.
    fn reconcile(&mut self, node: NodeId, id: ContainerId, reported: bool) {
        let Some(container) = self.scheduler.containers().get(&id) else { return };
        let (exit_status, why) = match (&container.stage, reported) {
            (Stage::Stopping(stop), true) => {
                let stop = (**stop).clone();
                return self.tell_node(node, |message| message.stops.push(stop));
            }
            (_, true) => return,
            (Stage::Stopping(stop), false) => (stop.exit_status, stop.diagnostics.as_str()),
            (Stage::Running, false) => {
                (KILLED_BY_RESOURCEMANAGER, "its node did not have it after reconnecting")
            }
            (Stage::Granted, false) => {
                (KILLED_BY_RESOURCEMANAGER, "its node reconnected before it was started")
            }
        };
        self.container_lost(id, exit_status, why.into());
    }

    /// Notes that the node holds files of an application, or has it remove them.
    fn note_files(&mut self, node: NodeId, id: ApplicationId) {
        if let Some(application) = self.live.get_mut(&id) {
            application.nodes.insert(node);
            match &mut application.phase {
                Phase::Sweeping(nodes) => drop(nodes.insert(node)),
                // A success is announced when it is durable, any other end before its last record.
                Phase::Closing if application.record.final_status() != FinalStatus::Succeeded => {}
                _ => return,
            }
        }
        self.tell_node(node, |message| message.finished.push(id));
    }

    pub(super) fn node_said(&mut self, name: &str, message: FromNode) {
        let Some(&node) = self.node_ids.get(name).filter(|&&node| self.is_connected(node)) else { return };
        self.members[node.0 as usize].heard_at = self.timers.awake();
        if let Some(trouble) = message.trouble {
            self.set_trouble(node, trouble);
        }
        for id in message.publishers {
            self.note_publisher(node, id);
        }
        for id in message.started {
            self.container_started(node, id);
        }
        for completion in message.completions {
            self.container_completed(node, completion);
        }
        for id in message.cleaned {
            self.swept(id, node);
        }
        if message.restart_grace_millis > 0 {
            self.node_restarting(node, message.restart_grace_millis);
        }
    }

    pub(super) fn node_detached(&mut self, name: &str) {
        if let Some(&node) = self.node_ids.get(name).filter(|&&node| self.is_connected(node)) {
            self.cut_off(node, Presence::Disconnected);
        }
    }

    pub(super) fn cut_off(&mut self, node: NodeId, presence: Presence) {
        self.set_presence(node, presence);
        self.scheduler.nodes.close(node);
        self.node_mail.discard(node);
        self.service_changed();
        for id in self.users_of(node) {
            self.swept(id, node);
        }
    }

    fn users_of(&self, node: NodeId) -> Vec<ApplicationId> {
        self.live
            .iter()
            .filter(|(_, application)| application.nodes.contains(&node))
            .map(|(&id, _)| id)
            .collect()
    }

    /// Which applications used a node that has not returned since the restart is unknown: any older one may have.
    fn may_have_used(&self, application: &Application, node: NodeId) -> bool {
        let is_older = application.id().cluster_timestamp != self.cluster_timestamp;
        application.nodes.contains(&node) || (is_older && self.member(node).registrations == 0)
    }

    /// The mailbox for a master that knows nothing of the losses so far, or may have missed some.
    pub(super) fn open_mailbox(&mut self, id: ApplicationId) {
        let mut mailbox = self.live.get_mut(&id).and_then(|it| it.bequest.take()).unwrap_or_default();
        for &node in self.lost.iter().filter(|&&node| self.may_have_used(&self.live[&id], node)) {
            mailbox.post(News::NodeLost(self.member(node).address.name.clone()));
        }
        if let Some(application) = self.live.get_mut(&id) {
            application.mailbox = Some(mailbox);
        }
    }

    pub(super) fn node_expired(&mut self, node: NodeId) {
        let silence = self.timers.awake() - self.member(node).heard_at;
        if silence < self.patience_millis(node) {
            return self.timers.set(Timer::NodeSilent(node), self.patience_millis(node) - silence);
        }
        let (name, seconds) = (&self.member(node).address.name, self.patience_millis(node) as f64 / 1000.0);
        self.give_up_node(node, &format!("node {name} was silent for {seconds} s"));
    }

    /// Counts the node as lost, with its containers and files.
    pub(super) fn give_up_node(&mut self, node: NodeId, why: &str) {
        let name = self.member(node).address.name.clone();
        tracing::warn!(node = %name, cause = why, "node lost");
        self.timers.cancel(Timer::NodeSilent(node));
        self.cut_off(node, Presence::Lost);
        self.journal.nodes.insert(node);
        for id in self.containers_on(node) {
            self.container_lost(id, ABORTED, why.into());
        }
        let told = self.live.values().filter(|application| self.may_have_used(application, node));
        for attempt in told.map(|application| application.attempt()).collect::<Vec<_>>() {
            self.tell_master(attempt, News::NodeLost(name.clone()));
        }
        self.stop_expecting(node);
        self.effects.push(Effect::DismissNode(name));
    }
}
