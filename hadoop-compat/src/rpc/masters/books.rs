//! What one master has said, and has yet to be told. It has no I/O and no clock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use prost::Message;
use ryarn_client::master::Event;
use ryarn_client::master::ledger::Ledger;
use ryarn_hadoop_wire::allocate_answer::UpdateError;
use ryarn_hadoop_wire::preemption::{Contract, Owed};
use ryarn_hadoop_wire::{
    AllocateAnswer, AllocateRequest, Container, ContainerIdentifier, NodeIdentifier, NodeReport, NodeToken,
    OfContainer, Preemption, Priority, RegisterAnswer, RegisterRequest, ResourceRequest, Site, Token,
    Whereabouts,
};
use ryarn_proto::{
    Ask, AttemptId, Completion, ContainerId, FromMaster, Grant, NodeAccess, NodeState, Phase, Report,
    ToMaster,
};

use super::demand;
use crate::rpc::fault::{Fault, OUT_OF_STEP};
use crate::rpc::records::{ToHadoop, ToNative, address};
use crate::rpc::survey::Room;
use crate::rpc::tokens;
use crate::vocabulary::NOT_AVAILABLE;

const BY_MEMORY: i32 = 0;
const BY_CPU: i32 = 1;
const MAX_EARLY_RELEASES: usize = 10_000;

/// What a master is told of a node, with Hadoop's numbers.
#[derive(Clone, Copy, PartialEq)]
enum Usability {
    Usable = 0,
    Gone = 1,
    Draining = 2,
}

pub struct Identity {
    pub attempt: AttemptId,
    pub user: String,
    /// As it was at registration.
    pub queue: String,
    pub priority: i32,
    pub site: Site,
}

pub enum Heard {
    /// The master missed this answer.
    Repeat(Box<AllocateAnswer>),
    New {
        awaits_grants: bool,
    },
}

pub struct Books {
    identity: Identity,
    ledger: Ledger,
    room: Arc<Room>,
    report: Report,
    avoided: BTreeSet<String>,
    /// The nodes for which the master has a token.
    introduced: BTreeSet<String>,
    /// The nodes that the master was last told are not usable.
    unusable: BTreeMap<String, Usability>,
    lost: BTreeSet<String>,
    ends: Vec<Completion>,
    /// The ends that the master is now known to have, and the ResourceManager has yet to be told so.
    heard: Vec<ContainerId>,
    /// How many more releases are kept for nodes that have yet to return to a new ResourceManager.
    early_releases: usize,
    warning: Option<Preemption>,
    last: AllocateAnswer,
    next: AllocateAnswer,
}

pub fn after(response_id: i32) -> i32 {
    response_id.wrapping_add(1) & i32::MAX
}

/// Masters may give their pages as `host:port`.
pub fn with_scheme(url: String) -> String {
    match url.trim() {
        "" | NOT_AVAILABLE => String::new(),
        bare if !bare.contains("://") => format!("http://{bare}"),
        _ => url,
    }
}

impl Books {
    pub fn open(
        identity: Identity,
        request: RegisterRequest,
        greeting: ToMaster,
        room: Arc<Room>,
    ) -> (Self, RegisterAnswer) {
        let RegisterRequest { host, rpc_port, tracking_url, .. } = request;
        let report = Report {
            phases: vec![Phase { name: "progress".into(), progress: 0.0 }],
            checkpoint: Whereabouts { attempt: identity.attempt.number, host, rpc_port }.encode_to_vec(),
            tracking_url: with_scheme(tracking_url),
            ..Report::default()
        };
        let mut ledger = Ledger::default();
        ledger.report(report.clone());
        let kept = greeting.registered.as_ref().map(|it| it.kept.clone()).unwrap_or_default();
        let mut books = Self {
            identity,
            ledger,
            room,
            report,
            avoided: BTreeSet::new(),
            introduced: BTreeSet::new(),
            unusable: BTreeMap::new(),
            lost: BTreeSet::new(),
            ends: Vec::new(),
            heard: Vec::new(),
            early_releases: 0,
            warning: None,
            last: AllocateAnswer::default(),
            next: AllocateAnswer::default(),
        };
        let answer = RegisterAnswer {
            kept: kept.into_iter().map(|grant| books.container(grant)).collect(),
            node_tokens: std::mem::take(&mut books.next.node_tokens),
            maximum: books.room.maximum.to_hadoop(),
            queue: books.identity.queue.clone(),
            scheduled_by: vec![BY_MEMORY, BY_CPU],
            resource_types: books.room.resource_types(),
        };
        books.receive(greeting);
        books.gather();
        (books, answer)
    }

    pub fn receive(&mut self, message: ToMaster) {
        // After a restart of the ResourceManager, the master still has these. Those on a node that was slow to
        // return come in a second greeting.
        if let Some(registered) = &message.registered {
            registered.containers.iter().for_each(|&container| self.ledger.adopt(container));
            self.early_releases = if registered.incomplete { MAX_EARLY_RELEASES } else { 0 };
        }
        // These books may be younger than a container, and the master must hear of its end all the same.
        let granted = BTreeSet::from_iter(message.grants.iter().map(|grant| grant.container));
        let older = message.completions.iter().map(|end| end.container).filter(|id| !granted.contains(id));
        older.flatten().for_each(|container| self.ledger.adopt(container));
        self.ledger.receive(message);
    }

    /// Takes a poll. A refused one changes nothing.
    pub fn hear(&mut self, request: AllocateRequest, room: Arc<Room>) -> Result<Heard, Fault> {
        if after(request.response_id) == self.last.response_id {
            return Ok(Heard::Repeat(self.last.clone().into()));
        }
        if request.response_id != self.last.response_id {
            let (sent, expected) = (request.response_id, self.last.response_id);
            return Err(Fault::new(OUT_OF_STEP, format!("the responseId is {sent}, and must be {expected}")));
        }
        if !request.scheduling_requests.is_empty() {
            return Err(Fault::unsupported("scheduling requests; send resource requests"));
        }
        let mut asks = demand::changed_by(request.asks, self.ledger.demand(), &room)?;
        let wants_more = |(key, ask): (&(u32, i64), &Ask)| {
            ask.count > self.ledger.demand().get(key).map_or(0, |open| open.count)
        };
        let wants_more = asks.iter().any(wants_more);
        self.room = room;

        let before = self.avoided.clone();
        demand::blacklist(&mut self.avoided, request.blacklist.added, true, &self.room.survey.nodes);
        demand::blacklist(&mut self.avoided, request.blacklist.removed, false, &self.room.survey.nodes);
        for (&key, open) in self.ledger.demand().iter().filter(|_| self.avoided != before) {
            asks.entry(key).or_insert_with(|| open.clone());
        }
        for ask in asks.into_values() {
            self.ledger.ask(Ask { avoid_nodes: self.avoided.iter().cloned().collect(), ..ask });
        }
        request.releases.iter().for_each(|container| self.release(container.to_native()));
        self.heard.extend(self.last.completed.iter().map(|end| end.id.to_native()));
        self.note_progress(request.progress, request.tracking_url);
        let refuse = |request| UpdateError { reason: "ryarn does not resize containers".into(), request };
        self.next.update_errors.extend(request.updates.into_iter().map(refuse));

        // Only now, so that the grants which the master has yet to see come off its new counts.
        self.gather();
        Ok(Heard::New { awaits_grants: wants_more && self.next.granted.is_empty() })
    }

    fn release(&mut self, container: ContainerId) {
        if let Some(left) = self.early_releases.checked_sub(1) {
            self.early_releases = left;
            self.ledger.adopt(container);
        }
        self.ledger.release(container);
    }

    fn note_progress(&mut self, progress: f32, tracking_url: Option<String>) {
        let mut report = self.report.clone();
        report.phases.iter_mut().for_each(|phase| phase.progress = progress);
        report.tracking_url = tracking_url.map_or(report.tracking_url, with_scheme);
        if report != self.report {
            self.report = report.clone();
            self.ledger.report(report);
        }
    }

    /// For the time just after a poll, when no event waits.
    pub fn take_message(&mut self) -> Option<FromMaster> {
        (self.ledger.has_message() || !self.heard.is_empty())
            .then(|| FromMaster { heard: std::mem::take(&mut self.heard), ..self.ledger.take_message() })
    }

    /// All that has happened since the last answer.
    pub fn answer(&mut self) -> AllocateAnswer {
        self.gather();
        // Java's client handles ends before grants, so an end waits until its grant is known.
        let granted =
            BTreeSet::from_iter(self.next.granted.iter().map(|container| Some(container.id.to_native())));
        let completed = self
            .ends
            .extract_if(.., |end| !granted.contains(&end.container))
            .map(|end| end.to_hadoop())
            .collect();
        self.last = AllocateAnswer {
            response_id: after(self.last.response_id),
            completed,
            headroom: self.room.headroom(&self.identity.queue).to_hadoop(),
            changed_nodes: self.changed_nodes(),
            node_count: self.room.nodes_in_service,
            preemption: self.warning.clone(),
            priority: Priority { priority: self.identity.priority },
            ..std::mem::take(&mut self.next)
        };
        self.last.clone()
    }

    fn gather(&mut self) {
        while let Some(event) = self.ledger.next_event() {
            match event {
                Event::Granted(grant) => {
                    let container = self.container(grant);
                    self.next.granted.push(container);
                }
                Event::Completed(end) => self.ends.push(end),
                Event::NodeLost(name) => _ = self.lost.insert(name),
                Event::Preemption(warning) => self.warning = contract(warning),
                // Hadoop has no gentler word than a warning.
                Event::Surplus(_) => {}
            }
        }
    }

    /// A node that is merely away keeps its containers and files, so the master is not told.
    fn changed_nodes(&mut self) -> Vec<NodeReport> {
        let (lost, mut changed) = (std::mem::take(&mut self.lost), Vec::new());
        for node in &self.room.survey.nodes {
            let Some(name) = node.address.as_ref().map(|address| &address.name) else { continue };
            let told = self.unusable.get(name).copied().unwrap_or(Usability::Usable);
            let state = if lost.contains(name) { NodeState::Lost } else { node.state() };
            let usability = match state {
                NodeState::Running => Usability::Usable,
                NodeState::Lost | NodeState::Decommissioned => Usability::Gone,
                NodeState::Decommissioning => Usability::Draining,
                _ => told,
            };
            if usability != told {
                self.unusable.insert(name.clone(), usability);
                changed.push(NodeReport {
                    state: state.into(),
                    update: Some(usability as i32),
                    ..node.to_hadoop()
                });
            }
        }
        changed
    }

    /// Also notes a token for the node, if it is new to the master.
    fn container(&mut self, grant: Grant) -> Container {
        let NodeAccess { node, token: access } = grant.access.unwrap_or_default();
        let (node, user) = (node.unwrap_or_default().to_hadoop(), self.identity.user.clone());
        if self.introduced.insert(address(&node)) {
            let identifier = NodeIdentifier {
                attempt: self.identity.attempt.to_hadoop(),
                node: node.clone(),
                user: user.clone(),
            };
            let token = Token { service: address(&node), ..tokens::for_node(&access, identifier) };
            self.next.node_tokens.push(NodeToken { node: node.clone(), token });
        }
        let (id, size) =
            (grant.container.unwrap_or_default().to_hadoop(), grant.size.unwrap_or_default().to_hadoop());
        let (priority, request_id) = (Priority { priority: grant.priority as i32 }, grant.request_id);
        let identifier = ContainerIdentifier {
            container: id,
            node: address(&node),
            user,
            size: size.clone(),
            expires_at: i64::MAX,
            priority,
            request_id,
            native_token: grant.container_token,
            site: self.identity.site.clone(),
            ..ContainerIdentifier::default()
        };
        // The native token is its own proof.
        let token = Token {
            identifier: identifier.encode_to_vec(),
            password: Vec::new(),
            kind: "ContainerToken".into(),
            service: address(&node),
        };
        Container {
            id,
            node_http_address: address(&node),
            node,
            size,
            priority,
            token: Some(token),
            request_id,
        }
    }
}

fn contract(warning: ryarn_proto::Preemption) -> Option<Preemption> {
    let size = warning.owed.unwrap_or_default().to_hadoop();
    let request = ResourceRequest { place: "*".into(), size, count: 1, ..ResourceRequest::default() };
    let victims = Vec::from_iter(warning.victims.iter().map(|victim| OfContainer { id: victim.to_hadoop() }));
    (!victims.is_empty()).then(|| Preemption { contract: Contract { owed: vec![Owed { request }], victims } })
}
