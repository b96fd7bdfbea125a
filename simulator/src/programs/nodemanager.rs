//! A NodeManager: its real core, with the stream to the ResourceManager, localizing, and the shuffle.

use std::collections::BTreeMap;
use std::time::Duration;

use ryarn_nodemanager::lifecycle::{Effect, Event, Lifecycle, Refusal, Start};
use ryarn_proto::{ContainerId, NodeAddress, Platform, Registration, ToNode};

use super::calls::{answer, dial, pause_after};
use super::deadline::Deadline;
use super::load;
use crate::system::{
    Alarm, Answer, Call, Host, Input, Message, Millis, Pid, Program, Role, Socket, System, node_name,
};

const REGISTRATION_PATIENCE: Millis = 5000;
const ANNOUNCEMENT_PATIENCE: Millis = 5000;

#[derive(Default)]
struct NodeManager {
    node: usize,
    core: Lifecycle,
    born: Millis,
    deadline: Deadline,
    stream: Option<Socket>,
    failed_streams: u32,
    /// The epoch and the number that this stream's welcome gave.
    registration: Option<(u64, u64)>,
    was_ever_welcomed: bool,
    /// Starts that came before the welcome that they belong to.
    early_starts: BTreeMap<Socket, (Start, u64)>,
    localizing: BTreeMap<ContainerId, Start>,
    is_stopping: bool,
}

pub fn start_nodemanager(system: &mut System, node: usize) {
    let program = NodeManager { node, born: system.now(), ..NodeManager::default() };
    system.machines[node].daemon = Some(system.spawn(Role::NodeManager(node), 0, Box::new(program)));
}

impl Program for NodeManager {
    fn handle(&mut self, system: &mut System, me: Pid, input: Input) {
        match input {
            Input::Began => {
                self.take_stock(system, me);
                self.check_disk(system, me);
                self.attach(system, me);
            }
            Input::KeeperReplaced => self.take_stock(system, me),
            Input::DiskCheckDue => self.check_disk(system, me),
            Input::Local(event) => self.hear_locally(system, me, *event),
            Input::Received(socket, Message::Call(call)) => self.serve(system, me, socket, call),
            Input::Received(socket, Message::ToNode(orders)) if self.stream == Some(socket) => {
                self.obey(system, me, *orders);
            }
            Input::Closed(socket) if self.stream == Some(socket) && self.is_stopping => {
                return system.exit(me, 0);
            }
            Input::Closed(socket) if self.stream == Some(socket) => {
                (self.stream, self.registration) = (None, None);
                self.feed(system, me, Event::Detached);
                system.set_alarm(me, pause_after(self.failed_streams), Alarm::Reconnect);
                self.failed_streams += 1;
            }
            Input::Alarm(Alarm::Reconnect) => self.attach(system, me),
            Input::Alarm(Alarm::Unanswered(socket)) => self.start(system, me, socket),
            Input::Alarm(Alarm::Step) => return system.exit(me, 0),
            _ => {}
        }
        self.report(system, me);
        system.checks.room.note_node(self.node, self.core.is_vacant());
    }
}

impl NodeManager {
    fn uptime(&self, system: &System) -> Duration {
        Duration::from_millis(system.now() - self.born)
    }

    fn feed(&mut self, system: &mut System, me: Pid, event: Event) {
        let mut effects = Vec::new();
        self.core.handle(self.uptime(system), event, &mut effects);
        self.carry_out(system, me, effects);
    }

    fn take_stock(&mut self, system: &mut System, me: Pid) {
        self.feed(system, me, Event::Recovered(system.machines[self.node].inventory()));
    }

    fn check_disk(&mut self, system: &mut System, me: Pid) {
        let trouble = system.machines[self.node].is_disk_full.then(|| "the disk is full".into());
        self.feed(system, me, Event::Checked(trouble));
    }

    fn hear_locally(&mut self, system: &mut System, me: Pid, event: Event) {
        match &event {
            Event::Exited(exit) if exit.exit_status != 0 => self.check_disk(system, me),
            Event::Localized(id, Err(_)) => {
                system.checks.blame.container_failed(*id);
                self.check_disk(system, me);
            }
            Event::Removed(id) => drop(system.machines[self.node].folders.remove(id)),
            Event::Restarting(_) => {
                self.is_stopping = true;
                system.set_alarm(me, self.registration.map_or(0, |_| ANNOUNCEMENT_PATIENCE), Alarm::Step);
            }
            _ => {}
        }
        self.feed(system, me, event);
    }

    fn attach(&mut self, system: &mut System, me: Pid) {
        let name = node_name(self.node);
        let description = Registration {
            address: Some(NodeAddress { name: name.clone(), host: name.clone(), port: 1, hadoop_port: 0 }),
            capacity: Some(system.machines[self.node].capacity.clone()),
            platform: Some(Platform::default()),
            ..Registration::default()
        };
        self.feed(system, me, Event::Attached(description));
        let first = self.core.take_report(self.uptime(system)).expect("a stream is opening");
        self.stream =
            Some(dial(system, me, Host::ResourceManager, Message::AttachNode(name, Box::new(first))));
    }

    fn obey(&mut self, system: &mut System, me: Pid, orders: ToNode) {
        let welcome = orders.welcome.as_ref().map(|welcome| (welcome.epoch, welcome.registration_number));
        self.feed(system, me, Event::Ordered(orders));
        if welcome.is_some() {
            (self.registration, self.was_ever_welcomed, self.failed_streams) = (welcome, true, 0);
            for socket in Vec::from_iter(self.early_starts.keys().copied()) {
                self.start_if_welcomed(system, me, socket);
            }
        }
    }

    fn report(&mut self, system: &mut System, me: Pid) {
        let (Some(stream), now) = (self.stream, self.uptime(system)) else { return };
        while self.core.next_report().is_some_and(|due| due <= now)
            && let Some(report) = self.core.take_report(now)
        {
            system.send(stream, Message::FromNode(Box::new(report)));
        }
        let due = self.core.next_report().map(|due| self.born + due.as_millis() as Millis);
        self.deadline.wake_by(system, me, due);
    }

    fn serve(&mut self, system: &mut System, me: Pid, socket: Socket, call: Call) {
        match call {
            Call::Start(start, registration_number) => {
                self.early_starts.insert(socket, (*start, registration_number));
                if !self.start_if_welcomed(system, me, socket) {
                    system.set_alarm(me, REGISTRATION_PATIENCE, Alarm::Unanswered(socket));
                }
            }
            Call::Fetch(application, attempts) if self.was_ever_welcomed => {
                let machine = &system.machines[self.node];
                let outputs =
                    attempts.iter().map(|attempt| machine.read_output(application, attempt)).collect();
                answer(system, socket, Answer::Fetched(outputs));
            }
            _ => answer(system, socket, Answer::Unavailable),
        }
    }

    fn start_if_welcomed(&mut self, system: &mut System, me: Pid, socket: Socket) -> bool {
        let (start, registration_number) = &self.early_starts[&socket];
        let is_welcomed = self.registration >= Some((start.container.epoch(), *registration_number));
        if is_welcomed {
            self.start(system, me, socket);
        }
        is_welcomed
    }

    fn start(&mut self, system: &mut System, me: Pid, socket: Socket) {
        let Some((start, registration_number)) = self.early_starts.remove(&socket) else { return };
        let mut effects = Vec::new();
        let verdict = match self.core.start(start, registration_number, &mut effects) {
            Ok(()) => Answer::Done,
            Err(Refusal::Unregistered) => Answer::Unavailable,
            Err(Refusal::Lapsed | Refusal::Finished) => Answer::Refused,
        };
        answer(system, socket, verdict);
        self.carry_out(system, me, effects);
    }

    fn carry_out(&mut self, system: &mut System, me: Pid, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::Localize(start) => self.localize(system, me, start),
                Effect::Run(id) => {
                    let start = self.localizing.remove(&id).expect("only a localized container runs");
                    let program = load(system, self.node, &start);
                    system.machines[self.node].origins.extend(start.origin.map(|origin| (id, origin)));
                    system.run_container(self.node, id, start.size, program);
                }
                Effect::Stop(verdict) => system.stop_container(self.node, verdict),
                Effect::Release(id) => drop(self.localizing.remove(&id)),
                Effect::Remove(id) => {
                    let delay = system.delay(20);
                    system.tell(me, delay, Input::local(Event::Removed(id)));
                }
            }
        }
    }

    fn localize(&mut self, system: &mut System, me: Pid, start: Start) {
        let id = start.container;
        system.machines[self.node].folders.entry(id.application_id()).or_default();
        let fails = system.machines[self.node].is_disk_full || system.chance(system.weather.failed_launches);
        let outcome = if fails { Err("a file cannot be stored".into()) } else { Ok(()) };
        let delay = system.delay(50);
        system.tell(me, delay, Input::local(Event::Localized(id, outcome)));
        self.localizing.insert(id, start);
    }
}
