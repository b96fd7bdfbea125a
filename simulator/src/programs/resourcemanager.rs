//! The ResourceManager: its real core, with streams, answers that wait for the store, and a disk.

use std::collections::BTreeMap;

use ryarn_proto::channel::is_connection_loss;
use ryarn_proto::{ApplicationId, AttemptId};
use ryarn_resourcemanager::cluster::{Batch, Cluster, Effect, Event, Now, Settings};

use super::calls::answer;
use super::deadline::Deadline;
use crate::system::{Alarm, Answer, Call, Input, Message, Millis, Pid, Program, Role, Socket, System};

const USER: &str = "ann";

#[derive(Clone, PartialEq)]
enum Peer {
    Node(String),
    Master(AttemptId),
}

struct ResourceManager {
    cluster: Cluster,
    born: Millis,
    deadline: Deadline,
    streams: BTreeMap<Socket, Peer>,
    writing: Option<Batch>,
    awaiting_save: Vec<(ApplicationId, Socket)>,
}

pub fn start_resourcemanager(system: &mut System) {
    let born = system.now();
    system.store.begin_epoch(born);
    let settings = Settings {
        owner: USER.into(),
        node_expiry_millis: 10_000,
        master_expiry_millis: 60_000,
        max_finished_applications: 1000,
        queues: system.queues.clone(),
    };
    let cluster = Cluster::new(Now { monotonic: 0, unix: born }, settings, system.store.clone());
    system.checks.outcomes.look_at_all(&cluster);
    system.checks.blame.all_masters_detached(born);
    let program = ResourceManager {
        cluster,
        born,
        deadline: Deadline::default(),
        streams: BTreeMap::new(),
        writing: None,
        awaiting_save: Vec::new(),
    };
    system.resourcemanager = Some(system.spawn(Role::ResourceManager, 0, Box::new(program)));
}

impl Program for ResourceManager {
    fn handle(&mut self, system: &mut System, me: Pid, input: Input) {
        match input {
            Input::Received(socket, message) => {
                system.tally.resourcemanager.messages += 1;
                self.hear(system, socket, message);
                // Now and then several messages share one pass.
                if system.chance(100) {
                    return system.set_alarm(me, 0, Alarm::Step);
                }
            }
            Input::Closed(socket) => self.hang_up(system, socket),
            Input::Alarm(Alarm::Written) => {
                system.store.apply(self.writing.take().expect("a batch was being written"));
                // The batch is durable a moment before the core hears so.
                return system.set_alarm(me, 0, Alarm::Synced);
            }
            Input::Alarm(Alarm::Synced) => drop(self.feed(system, Event::Stored)),
            _ => {}
        }
        self.settle(system, me);
    }
}

impl ResourceManager {
    fn now(&self, system: &System) -> Now {
        Now { monotonic: system.now() - self.born, unix: system.now() }
    }

    /// Returns the answer, if the core did not accept the event.
    fn feed(&mut self, system: &mut System, event: Event) -> Option<Answer> {
        let now = self.now(system);
        let status = system.tally.resourcemanager.time(|| self.cluster.handle(now, event)).err()?;
        Some(if is_connection_loss(&status) { Answer::Unavailable } else { Answer::Refused })
    }

    fn hear(&mut self, system: &mut System, socket: Socket, message: Message) {
        match (message, self.streams.get(&socket).cloned()) {
            (Message::Call(call), _) => self.serve(system, socket, call),
            (Message::AttachNode(name, first), _) => {
                self.attach(system, socket, Peer::Node(name.clone()), Event::NodeAttached(name, *first));
            }
            (Message::AttachMaster(attempt), _) => {
                self.attach(system, socket, Peer::Master(attempt), Event::MasterAttached(attempt));
            }
            (Message::FromNode(message), Some(Peer::Node(name))) => {
                self.feed(system, Event::NodeSaid(name, *message));
            }
            (Message::FromMaster(message), Some(Peer::Master(attempt))) => {
                let is_accepted = self.feed(system, Event::MasterSaid(attempt, *message)).is_none();
                assert!(is_accepted, "the ResourceManager refused a message of the master of {attempt}");
            }
            // The last words on a stream that was replaced.
            _ => {}
        }
    }

    fn attach(&mut self, system: &mut System, socket: Socket, peer: Peer, event: Event) {
        if let Some(why) = self.feed(system, event) {
            return answer(system, socket, why);
        }
        self.dismiss(system, &peer, Answer::Unavailable);
        if let Peer::Master(attempt) = peer {
            system.checks.blame.master_attached(attempt);
        }
        self.streams.insert(socket, peer);
    }

    fn stream_of(&self, peer: &Peer) -> Option<Socket> {
        self.streams.iter().find(|(_, known)| *known == peer).map(|(&socket, _)| socket)
    }

    fn dismiss(&mut self, system: &mut System, peer: &Peer, why: Answer) {
        if let Some(socket) = self.stream_of(peer) {
            self.streams.remove(&socket);
            answer(system, socket, why);
        }
    }

    fn hang_up(&mut self, system: &mut System, socket: Socket) {
        let event = match self.streams.remove(&socket) {
            Some(Peer::Node(name)) => Event::NodeDetached(name),
            Some(Peer::Master(attempt)) => {
                system.checks.blame.master_detached(attempt, system.agenda.now());
                Event::MasterDetached(attempt)
            }
            None => return,
        };
        self.feed(system, event);
    }

    fn serve(&mut self, system: &mut System, socket: Socket, call: Call) {
        let (id, event) = match call {
            Call::NewApplication => {
                let id = self.cluster.issue_id(USER, Vec::new());
                return answer(system, socket, id.map_or(Answer::Refused, Answer::Id));
            }
            Call::Submit(submission) => {
                (submission.id.unwrap_or_default(), Event::Submit(USER.into(), submission))
            }
            Call::Kill(id) => (id, Event::Kill(id, USER.into())),
            Call::RecordDecision(attempt) => (attempt.application_id(), Event::RecordDecision(attempt)),
            Call::Unregister(attempt, outcome) => {
                (attempt.application_id(), Event::Unregister(attempt, *outcome))
            }
            Call::Start(..) | Call::Fetch(..) => unreachable!("these calls go to nodes"),
        };
        if let Some(why) = self.feed(system, event) {
            return answer(system, socket, why);
        }
        self.awaiting_save.push((id, socket));
        if self.cluster.is_saved(id) {
            self.answer_callers(system, id);
        }
    }

    fn answer_callers(&mut self, system: &mut System, id: ApplicationId) {
        for (_, socket) in self.awaiting_save.extract_if(.., |(awaited, _)| *awaited == id) {
            system.checks.outcomes.acknowledged(id);
            answer(system, socket, Answer::Done);
        }
    }

    fn send(&self, system: &mut System, peer: &Peer, message: Message) {
        if let Some(socket) = self.stream_of(peer) {
            system.send(socket, message);
        }
    }

    fn settle(&mut self, system: &mut System, me: Pid) {
        if *self.cluster.queues() != system.queues {
            self.feed(system, Event::SetQueues(system.queues.clone()));
        }
        let now = self.now(system);
        for effect in system.tally.resourcemanager.time(|| self.cluster.settle(now)) {
            match effect {
                Effect::Store(batch) => {
                    assert!(self.writing.replace(batch).is_none(), "two batches are written at once");
                    let delay = system.delay(8);
                    system.set_alarm(me, delay, Alarm::Written);
                }
                Effect::Saved(id) => self.answer_callers(system, id),
                Effect::ToNode(name, message) => {
                    system.checks.blame.masters_launched(&message.starts, system.agenda.now());
                    system.checks.sharing.node_told(&message);
                    self.send(system, &Peer::Node(name), Message::ToNode(Box::new(message)));
                }
                Effect::ToMaster(attempt, message) => {
                    system.checks.room.granted(&message.grants);
                    let fleet = system.jobs[&attempt.application_id()].shape.fleet.as_ref();
                    system.checks.sharing.master_told(&message.grants, fleet.and_then(|it| it.members));
                    self.send(system, &Peer::Master(attempt), Message::ToMaster(Box::new(message)));
                }
                Effect::DismissNode(name) => {
                    system.checks.losses.node_dismissed(&name);
                    self.dismiss(system, &Peer::Node(name), Answer::Unavailable);
                }
                Effect::DismissMaster(attempt) => {
                    self.dismiss(system, &Peer::Master(attempt), Answer::Refused);
                }
                Effect::Changed(id) => {
                    system.checks.application_changed(&self.cluster, id, &system.jobs, system.agenda.now())
                }
            }
        }
        system.checks.room.audit(&self.cluster);
        system.checks.sharing.pass_ended(&self.cluster, &system.machines, system.agenda.now());
        self.deadline.wake_by(system, me, self.cluster.next_deadline().map(|due| self.born + due));
    }
}
