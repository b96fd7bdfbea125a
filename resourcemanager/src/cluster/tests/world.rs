//! Connects the core to its simulated surroundings, one message at a time.

use std::collections::BTreeMap;

use ryarn_proto::{
    Application, ApplicationId, Ask, AttemptId, ContainerId, FinalStatus, FromMaster, FromNode, Grant,
    Launch, NodeAddress, Origin, Outcome, Platform, Registration, Resources, Submission,
};
use tonic::Status;

use super::peers::{FakeMaster, FakeNode, Job, Wire};
use crate::cluster::{Batch, Cluster, Effect, Event, Now, Settings, Snapshot};
use crate::queues::Queues;

pub const EXPIRY: u64 = 10_000;

pub fn task() -> Resources {
    Resources::new(512, 1000)
}

/// A node whose host is named like itself.
pub fn node(name: &str, memory_mib: u64, cores: u64) -> Registration {
    Registration {
        address: Some(NodeAddress { name: name.into(), host: name.into(), port: 1, hadoop_port: 0 }),
        capacity: Some(Resources::new(memory_mib, cores * 1000)),
        platform: Some(Platform { architecture: "x86_64".into(), glibc: "2.36".into() }),
        ..Registration::default()
    }
}

pub fn submission(largest: Resources) -> Submission {
    let launch = |program: &str| Some(Launch { argv: vec![program.into()], ..Launch::default() });
    Submission {
        master: launch("master"),
        cleanup: launch("cleanup"),
        master_size: Some(Resources::new(256, 0)),
        largest_container: Some(largest),
        ..Submission::default()
    }
}

pub struct World {
    pub cluster: Cluster,
    pub now: u64,
    pub disk: Snapshot,
    /// Whether `run` lets writes finish.
    pub disk_works: bool,
    pub nodes: BTreeMap<String, FakeNode>,
    pub masters: BTreeMap<AttemptId, FakeMaster>,
    pub cleanups: Vec<ContainerId>,
    /// Masters that run outside the cluster.
    pub outside: Vec<AttemptId>,
    /// Who submits.
    pub user: &'static str,
    queues: Queues,
    jobs: BTreeMap<ApplicationId, Job>,
    writing: Option<Batch>,
}

fn start(now: u64, disk: &mut Snapshot, queues: &Queues) -> Cluster {
    disk.begin_epoch(now);
    let settings = Settings {
        owner: "owner".into(),
        node_expiry_millis: EXPIRY,
        master_expiry_millis: 60_000,
        max_finished_applications: 600,
        queues: queues.clone(),
    };
    Cluster::new(Now { monotonic: now, unix: now }, settings, disk.clone())
}

impl World {
    pub fn with(nodes: impl IntoIterator<Item = Registration>) -> Self {
        let mut disk = Snapshot::default();
        let mut world = Self {
            cluster: start(0, &mut disk, &Queues::default()),
            now: 0,
            disk,
            disk_works: true,
            nodes: BTreeMap::new(),
            masters: BTreeMap::new(),
            cleanups: Vec::new(),
            outside: Vec::new(),
            user: "ann",
            queues: Queues::default(),
            jobs: BTreeMap::new(),
            writing: None,
        };
        nodes.into_iter().for_each(|registration| world.add_node(registration));
        world
    }

    pub fn with_queues(file: &str, nodes: impl IntoIterator<Item = Registration>) -> Self {
        let mut world = Self::with(nodes);
        world.set_queues(file);
        world
    }

    pub fn set_queues(&mut self, file: &str) {
        self.queues = Queues::parse(file).unwrap();
        self.handle(Event::SetQueues(self.queues.clone())).unwrap();
    }

    pub fn add_node(&mut self, registration: Registration) {
        let name = registration.address.clone().unwrap().name;
        self.nodes.insert(name.clone(), FakeNode::new(registration));
        self.connect_node(&name);
        self.run();
    }

    pub fn node(&mut self, name: &str) -> &mut FakeNode {
        self.nodes.get_mut(name).unwrap()
    }

    /// The names of all the lost nodes that a master has heard of.
    pub fn losses_heard(&self, attempt: AttemptId) -> Vec<String> {
        self.masters[&attempt].heard.iter().flat_map(|message| message.lost_nodes.clone()).collect()
    }

    pub fn connect_node(&mut self, name: &str) {
        let first = self.nodes.get_mut(name).unwrap().connect();
        self.handle(Event::NodeAttached(name.into(), first)).unwrap();
    }

    pub fn disconnect_node(&mut self, name: &str) {
        if self.nodes.get_mut(name).unwrap().wire.take().is_some() {
            self.handle(Event::NodeDetached(name.into())).unwrap();
        }
    }

    pub fn disconnect_master(&mut self, attempt: AttemptId) {
        if self.masters.get_mut(&attempt).is_some_and(|master| master.wire.take().is_some()) {
            self.handle(Event::MasterDetached(attempt)).unwrap();
        }
    }

    /// Kills the ResourceManager and starts another. Nodes stay disconnected.
    pub fn restart(&mut self) {
        self.writing = None;
        self.nodes.values_mut().for_each(|node| node.wire = None);
        self.masters.values_mut().for_each(|master| master.wire = None);
        self.cluster = start(self.now, &mut self.disk, &self.queues);
    }

    pub fn handle(&mut self, event: Event) -> Result<(), Status> {
        self.cluster.handle(Now { monotonic: self.now, unix: self.now }, event)
    }

    pub fn try_submit(
        &mut self,
        submission: Submission,
        tasks: Option<u32>,
    ) -> Result<ApplicationId, Status> {
        let id = self.cluster.issue_id(self.user, Vec::new())?;
        self.jobs.insert(id, Job { tasks, size: submission.largest_container.clone().unwrap() });
        self.handle(Event::Submit(self.user.into(), Box::new(Submission { id: Some(id), ..submission })))?;
        Ok(id)
    }

    /// Submits a job of ordinary tasks, and lets it get as far as it can.
    pub fn submit(&mut self, tasks: impl Into<Option<u32>>) -> ApplicationId {
        self.submit_to("", tasks)
    }

    pub fn submit_to(&mut self, queue: &str, tasks: impl Into<Option<u32>>) -> ApplicationId {
        let id =
            self.try_submit(Submission { queue: queue.into(), ..submission(task()) }, tasks.into()).unwrap();
        self.run();
        id
    }

    /// All that the first attempt's master was granted.
    pub fn grants(&self, id: ApplicationId) -> Vec<Grant> {
        self.masters[&id.attempt(1)].heard.iter().flat_map(|message| message.grants.clone()).collect()
    }

    pub fn granted_nodes(&self, id: ApplicationId) -> Vec<String> {
        self.grants(id).into_iter().map(|grant| grant.access.unwrap().node.unwrap().name).collect()
    }

    pub fn start(&mut self, grant: Grant) {
        let (id, Grant { priority, request_id, gang, .. }) = (grant.container.unwrap(), &grant);
        let origin = Origin { priority: *priority, request_id: *request_id, gang: *gang };
        let node = self.node(&grant.access.unwrap().node.unwrap().name);
        if node.terms == Some((id.epoch(), grant.registration_number)) {
            node.origins.insert(id, origin);
            node.start(id, grant.size.unwrap());
        }
    }

    /// Has the first attempt's master send an ask.
    pub fn ask(&mut self, id: ApplicationId, acknowledged: u64, ask: Ask) {
        let message = FromMaster { acknowledged, asks: vec![ask], ..FromMaster::default() };
        self.handle(Event::MasterSaid(id.attempt(1), message)).unwrap();
        self.run();
    }

    pub fn exit(&mut self, id: ContainerId, status: i32) {
        self.nodes
            .values_mut()
            .filter(|node| node.running.contains_key(&id))
            .for_each(|node| node.exit(id, status));
    }

    /// All that runs on any node.
    pub fn running(&self) -> Vec<ContainerId> {
        self.nodes.values().flat_map(|node| node.running.keys().copied()).collect()
    }

    pub fn tasks_of(&self, id: ApplicationId) -> Vec<ContainerId> {
        let is_task = |it: &ContainerId| !it.is_master() && !self.cleanups.contains(it);
        self.running().into_iter().filter(|it| it.application_id() == id).filter(is_task).collect()
    }

    /// Lets all tasks and clean-up launches that now run succeed.
    pub fn finish_work(&mut self) {
        for id in self.running().into_iter().filter(|id| !id.is_master()) {
            self.exit(id, 0);
        }
        self.run();
    }

    pub fn view(&self, id: ApplicationId) -> Application {
        self.cluster.application(id).unwrap()
    }

    pub fn settle(&mut self) {
        for effect in self.cluster.settle(Now { monotonic: self.now, unix: self.now }) {
            match effect {
                Effect::Store(batch) => assert!(self.writing.replace(batch).is_none()),
                Effect::ToNode(name, message) => {
                    let cleanups =
                        message.starts.iter().filter(|it| it.launch.as_ref().unwrap().argv == ["cleanup"]);
                    self.cleanups.extend(cleanups.filter_map(|start| start.container));
                    self.nodes.get_mut(&name).unwrap().wire.as_mut().unwrap().down.push_back(message);
                }
                Effect::ToMaster(attempt, message) => {
                    self.masters.get_mut(&attempt).unwrap().wire.as_mut().unwrap().down.push_back(message);
                }
                Effect::DismissNode(name) => self.nodes.get_mut(&name).unwrap().wire = None,
                Effect::DismissMaster(attempt) => {
                    self.masters.get_mut(&attempt).into_iter().for_each(|master| master.wire = None);
                }
                Effect::Saved(_) | Effect::Changed(_) => {}
            }
        }
    }

    /// These three each take one step, and say whether there was one to take.
    pub fn step_disk(&mut self) -> bool {
        let Some(batch) = self.writing.take() else { return false };
        self.disk.apply(batch);
        self.handle(Event::Stored).is_ok()
    }

    pub fn step_node(&mut self, name: &str) -> bool {
        let node = self.nodes.get_mut(name).unwrap();
        let Some(wire) = &mut node.wire else { return false };
        if let Some(message) = wire.up.pop_front() {
            return self.handle(Event::NodeSaid(name.into(), message)).is_ok();
        }
        wire.down.pop_front().map(|message| node.hear(message)).is_some()
    }

    pub fn step_master(&mut self, container: ContainerId) -> bool {
        let attempt = container.attempt_id();
        let job = &self.jobs[&attempt.application_id()];
        let master = self.masters.entry(attempt).or_insert_with(|| FakeMaster::new(job.clone()));
        let Some(wire) = &mut master.wire else {
            match self.handle(Event::MasterAttached(attempt)) {
                Ok(()) => self.masters.get_mut(&attempt).unwrap().wire = Some(Wire::default()),
                Err(_) => self.exit(container, 1),
            }
            return true;
        };
        // Hearing first makes asks cross grants.
        if let Some(message) = wire.down.pop_front() {
            master.hear(message).into_iter().for_each(|grant| self.start(grant));
        } else if let Some(message) = wire.up.pop_front() {
            self.handle(Event::MasterSaid(attempt, message)).unwrap();
        } else if master.job.tasks == Some(0) && self.cluster.is_saved(attempt.application_id()) {
            let outcome = Outcome { status: FinalStatus::Succeeded.into(), ..Outcome::default() };
            let decided = self.cluster.record(attempt.application_id()).is_some_and(|record| record.decided);
            let event =
                if decided { Event::Unregister(attempt, outcome) } else { Event::RecordDecision(attempt) };
            if self.handle(event).is_err() || decided {
                self.exit(container, 0);
            }
        } else {
            return false;
        }
        true
    }

    /// Delivers messages until there are none. No time passes.
    pub fn run(&mut self) {
        loop {
            self.settle();
            let mut busy = self.disk_works && self.step_disk();
            for name in self.nodes.keys().cloned().collect::<Vec<_>>() {
                while self.step_node(&name) {
                    busy = true;
                }
            }
            for master in self.running().into_iter().filter(|id| id.is_master()) {
                busy |= self.step_master(master);
            }
            for attempt in self.outside.clone() {
                let lives =
                    self.cluster.record(attempt.application_id()).is_some_and(|it| !it.outcome().is_final());
                busy |= lives && self.step_master(attempt.container(0, ContainerId::MASTER_SEQUENCE));
            }
            if !busy {
                return;
            }
        }
    }

    /// One second, in which the connected nodes send a heartbeat.
    pub fn tick(&mut self) {
        self.beat_after(1000);
    }

    /// As [`World::wait`], in steps fine enough for the scheduler's reviews, and with the books checked.
    pub fn pass_time(&mut self, millis: u64) {
        for _ in 0..millis / 100 {
            self.beat_after(100);
            self.run();
            self.cluster.audit();
        }
    }

    fn beat_after(&mut self, millis: u64) {
        self.now += millis;
        let connected =
            self.nodes.iter().filter(|(_, node)| node.wire.is_some()).map(|(name, _)| name.clone());
        for name in connected.collect::<Vec<_>>() {
            self.handle(Event::NodeSaid(name, FromNode::default())).unwrap();
        }
    }

    pub fn wait(&mut self, millis: u64) {
        for _ in 0..millis.div_ceil(1000) {
            self.tick();
            self.run();
        }
    }
}
