//! Nodes and masters that keep to the protocol, and do nothing else.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ryarn_proto::exit_status::ABORTED;
use ryarn_proto::{
    ApplicationId, Ask, Completion, ContainerId, FromMaster, FromNode, Grant, LiveContainer, Origin,
    Registration, Resources, ToMaster, ToNode,
};

/// Messages in flight in both directions. They are lost with the stream.
#[derive(Default)]
pub struct Wire<Down, Up> {
    pub down: VecDeque<Down>,
    pub up: VecDeque<Up>,
}

#[derive(Default)]
pub struct FakeNode {
    pub registration: Registration,
    pub wire: Option<Wire<ToNode, FromNode>>,
    pub running: BTreeMap<ContainerId, Resources>,
    pub origins: BTreeMap<ContainerId, Origin>,
    pub applications: BTreeSet<ApplicationId>,
    /// The epoch and the registration number of the grants that it accepts.
    pub terms: Option<(u64, u64)>,
    trouble: String,
    ended: BTreeSet<ContainerId>,
    pub unacknowledged: BTreeMap<ContainerId, Completion>,
}

impl FakeNode {
    pub fn new(registration: Registration) -> Self {
        Self { registration, ..Self::default() }
    }

    /// Opens a new stream, and returns its first message.
    pub fn connect(&mut self) -> FromNode {
        (self.wire, self.terms) = (Some(Wire::default()), None);
        let live = |(&id, size): (&ContainerId, &Resources)| LiveContainer {
            origin: self.origins.get(&id).copied(),
            id: Some(id),
            size: Some(size.clone()),
        };
        let registration = Registration {
            containers: self.running.iter().map(live).collect(),
            applications: self.applications.iter().copied().collect(),
            ..self.registration.clone()
        };
        let completions = self.unacknowledged.values().cloned().collect();
        FromNode {
            registration: Some(registration),
            completions,
            trouble: Some(self.trouble.clone()),
            ..FromNode::default()
        }
    }

    fn say(&mut self, message: FromNode) {
        self.wire.iter_mut().for_each(|wire| wire.up.push_back(message.clone()));
    }

    pub fn set_trouble(&mut self, trouble: &str) {
        self.trouble = trouble.into();
        self.say(FromNode { trouble: Some(trouble.into()), ..FromNode::default() });
    }

    pub fn announce_restart(&mut self, restart_grace_millis: u32) {
        self.say(FromNode { restart_grace_millis, ..FromNode::default() });
    }

    pub fn start(&mut self, id: ContainerId, size: Resources) {
        if !self.ended.contains(&id) {
            self.running.insert(id, size);
            self.applications.insert(id.application_id());
            self.say(FromNode { started: vec![id], ..FromNode::default() });
        }
    }

    pub fn exit(&mut self, id: ContainerId, exit_status: i32) {
        self.running.remove(&id);
        self.ended.insert(id);
        let completion = Completion { container: Some(id), exit_status, ..Completion::default() };
        let completion = self.unacknowledged.entry(id).or_insert(completion).clone();
        self.say(FromNode { completions: vec![completion], ..FromNode::default() });
    }

    pub fn hear(&mut self, message: ToNode) {
        self.terms = message.welcome.map(|it| (it.epoch, it.registration_number)).or(self.terms);
        for start in message.starts {
            self.start(start.container.unwrap(), start.size.unwrap());
        }
        for stop in message.stops {
            self.exit(stop.container.unwrap(), stop.exit_status);
        }
        for id in message.forget {
            self.unacknowledged.remove(&id);
        }
        for id in message.finished {
            let left: Vec<_> =
                self.running.keys().copied().filter(|left| left.application_id() == id).collect();
            left.into_iter().for_each(|container| self.exit(container, ABORTED));
            self.applications.remove(&id);
            self.say(FromNode { cleaned: vec![id], ..FromNode::default() });
        }
    }
}

/// What an application's masters are to do.
#[derive(Clone)]
pub struct Job {
    /// How many tasks must succeed. `None` leaves all asking and starting to the test.
    pub tasks: Option<u32>,
    pub size: Resources,
}

pub struct FakeMaster {
    pub job: Job,
    pub wire: Option<Wire<ToMaster, FromMaster>>,
    pub heard: Vec<ToMaster>,
    pub surplus: u32,
    held: BTreeSet<ContainerId>,
}

impl FakeMaster {
    pub fn new(job: Job) -> Self {
        Self { job, wire: None, heard: Vec::new(), surplus: 0, held: BTreeSet::new() }
    }

    /// Takes a message, and returns the grants to start.
    pub fn hear(&mut self, message: ToMaster) -> Vec<Grant> {
        self.heard.push(message.clone());
        self.surplus = message.surplus.unwrap_or(self.surplus);
        let Some(tasks) = &mut self.job.tasks else { return Vec::new() };
        self.held.extend(message.grants.iter().filter_map(|grant| grant.container));
        assert!(self.held.len() as u32 <= *tasks, "more was granted than was asked for");
        for completion in &message.completions {
            *tasks -=
                u32::from(self.held.remove(&completion.container.unwrap()) && completion.exit_status == 0);
        }
        let mut releases = Vec::new();
        if let Some(registered) = &message.registered {
            releases.extend(registered.containers.iter().filter(|id| !self.held.contains(id)));
            self.held.retain(|id| registered.incomplete || registered.containers.contains(id));
        }
        let ask = Ask {
            size: Some(self.job.size.clone()),
            count: *tasks - self.held.len() as u32,
            ..Ask::default()
        };
        let answer =
            FromMaster { acknowledged: message.sequence, asks: vec![ask], releases, ..FromMaster::default() };
        self.wire.iter_mut().for_each(|wire| wire.up.push_back(answer.clone()));
        message.grants
    }
}
