//! Processes, which take one input at a time, and can be frozen or killed between any two.

use std::collections::VecDeque;
use std::fmt;

use ryarn_proto::{Completion, ContainerId};

use super::{Alarm, Happening, Input, Millis, System, node_name};

/// The code of a process, with its memory.
pub trait Program {
    fn handle(&mut self, system: &mut System, me: Pid, input: Input);
}

/// Never used twice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pid(usize);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Host {
    ResourceManager,
    Clients,
    Node(usize),
}

/// What a process is. The numbers are those of nodes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    ResourceManager,
    Client,
    NodeManager(usize),
    Container(usize, ContainerId),
}

impl Role {
    pub fn host(self) -> Host {
        match self {
            Self::ResourceManager => Host::ResourceManager,
            Self::Client => Host::Clients,
            Self::NodeManager(node) | Self::Container(node, _) => Host::Node(node),
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::ResourceManager => f.write_str("resourcemanager"),
            Self::Client => f.write_str("client"),
            Self::NodeManager(node) => f.write_str(&node_name(node)),
            Self::Container(node, id) => write!(f, "{id:?} on {}", node_name(node)),
        }
    }
}

pub(super) struct Process {
    role: Role,
    is_alive: bool,
    /// Away while it runs.
    program: Option<Box<dyn Program>>,
    is_frozen: bool,
    /// What came while it was frozen, to be handled before anything newer.
    backlog: VecDeque<Input>,
}

impl Process {
    fn new(role: Role, program: Option<Box<dyn Program>>) -> Self {
        Self { role, is_alive: program.is_some(), program, is_frozen: false, backlog: VecDeque::new() }
    }
}

impl System {
    pub fn spawn(&mut self, role: Role, delay: Millis, program: Box<dyn Program>) -> Pid {
        let pid = Pid(self.processes.len());
        self.processes.push(Process::new(role, Some(program)));
        self.tell(pid, delay, Input::Began);
        pid
    }

    pub fn tell(&mut self, pid: Pid, delay: Millis, input: Input) {
        self.agenda.add(delay, Happening::Input(pid, input));
    }

    pub fn set_alarm(&mut self, pid: Pid, delay: Millis, alarm: Alarm) {
        self.tell(pid, delay, Input::Alarm(alarm));
    }

    /// Hands the input back if the process can take it now.
    pub fn admit(&mut self, pid: Pid, input: Input) -> Option<Input> {
        let process = &mut self.processes[pid.0];
        if !process.is_frozen && process.backlog.is_empty() {
            return process.is_alive.then_some(input);
        }
        process.backlog.push_back(input);
        None
    }

    pub fn run(&mut self, pid: Pid, input: Input) {
        let Some(mut program) = self.processes[pid.0].program.take() else { return };
        program.handle(self, pid, input);
        self.processes[pid.0].program = self.is_alive(pid).then_some(program);
    }

    pub fn role(&self, pid: Pid) -> Role {
        self.processes[pid.0].role
    }

    pub fn host_of(&self, pid: Pid) -> Host {
        self.role(pid).host()
    }

    pub fn is_alive(&self, pid: Pid) -> bool {
        self.processes[pid.0].is_alive
    }

    pub fn is_frozen(&self, pid: Pid) -> bool {
        self.processes[pid.0].is_frozen
    }

    pub fn living(&self) -> Vec<Pid> {
        (0..self.processes.len()).map(Pid).filter(|&pid| self.is_alive(pid)).collect()
    }

    pub fn freeze(&mut self, pid: Pid) {
        self.processes[pid.0].is_frozen = true;
        self.ping_silent_peers();
    }

    pub fn thaw(&mut self, pid: Pid) {
        self.processes[pid.0].is_frozen = false;
        self.agenda.add(0, Happening::Backlog(pid));
    }

    pub fn catch_up(&mut self, pid: Pid) -> Option<Input> {
        let process = &mut self.processes[pid.0];
        process.backlog.pop_front_if(|_| !process.is_frozen)
    }

    /// Ends a process, by its own choice or not.
    pub fn exit(&mut self, pid: Pid, exit_status: i32) {
        let container = if let Role::Container(_, id) = self.role(pid) { Some(id) } else { None };
        self.end(pid, Completion { container, exit_status, ..Completion::default() });
    }

    pub fn end(&mut self, pid: Pid, completion: Completion) {
        let role = self.role(pid);
        if !self.is_alive(pid) {
            return;
        }
        self.processes[pid.0] = Process::new(role, None);
        self.drop_sockets_of(pid);
        match role {
            Role::Container(node, id) => self.reap(node, id, completion),
            Role::NodeManager(node) => self.await_successor(node, pid),
            Role::ResourceManager | Role::Client => {}
        }
    }
}
