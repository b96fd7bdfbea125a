//! A master's stream to the ResourceManager, around the client library's real ledger.

use std::collections::VecDeque;

use ryarn_client::master::Event;
use ryarn_client::master::ledger::Ledger;
use ryarn_proto::AttemptId;

use super::calls::{ANSWER_TIMEOUT, dial, pause_after};
use crate::system::{Alarm, Answer, Host, Input, Message, Millis, Pid, Socket, System};

/// How long after registering a master waits to settle the ledger's doubts.
const RELEARNING: Millis = 20_000;

/// The ResourceManager will not have this master back.
pub struct Dismissed;

pub struct MasterLink {
    pub ledger: Ledger,
    /// From the first registration on: whether an earlier master had recorded its decision.
    pub inherits_decision: Option<bool>,
    attempt: AttemptId,
    stream: Option<Socket>,
    is_registered: bool,
    failed_streams: u32,
    /// The link moves only while the master waits for its next event.
    unread: VecDeque<Input>,
}

impl MasterLink {
    pub fn new(attempt: AttemptId) -> Self {
        Self {
            ledger: Ledger::default(),
            inherits_decision: None,
            attempt,
            stream: None,
            is_registered: false,
            failed_streams: 0,
            unread: VecDeque::new(),
        }
    }

    pub fn attach(&mut self, system: &mut System, me: Pid) {
        let stream = dial(system, me, Host::ResourceManager, Message::AttachMaster(self.attempt));
        system.set_alarm(me, ANSWER_TIMEOUT, Alarm::Unanswered(stream));
        self.stream = Some(stream);
    }

    /// Keeps an input that is the link's, and hands any other back.
    pub fn offer(&mut self, input: Input) -> Option<Input> {
        if !matches!(input, Input::Alarm(Alarm::Reconnect))
            && input.socket().is_none_or(|it| Some(it) != self.stream)
        {
            return Some(input);
        }
        self.unread.push_back(input);
        None
    }

    pub fn next_event(&mut self, system: &mut System, me: Pid) -> Result<Option<Event>, Dismissed> {
        loop {
            if let Some(event) = self.ledger.next_event() {
                return Ok(Some(event));
            }
            if !self.step(system, me)? {
                return Ok(None);
            }
        }
    }

    /// Sends or reads one message, and returns whether there was one.
    pub fn step(&mut self, system: &mut System, me: Pid) -> Result<bool, Dismissed> {
        if let Some(stream) = self.stream.filter(|_| self.is_registered && self.ledger.has_message()) {
            system.send(stream, Message::FromMaster(Box::new(self.ledger.take_message())));
            return Ok(true);
        }
        let Some(input) = self.unread.pop_front() else { return Ok(false) };
        match input {
            Input::Alarm(Alarm::Reconnect) => self.attach(system, me),
            _ if input.socket() != self.stream => {}
            Input::Received(_, Message::Answer(Answer::Refused)) => return Err(Dismissed),
            Input::Received(stream, Message::ToMaster(message)) => {
                if let Some(registered) = &message.registered {
                    self.inherits_decision.get_or_insert(registered.decided);
                }
                let is_greeting = message.registered.is_some();
                self.ledger.receive(*message);
                self.is_registered = true;
                if is_greeting && self.ledger.has_doubts() {
                    system.set_alarm(me, RELEARNING, Alarm::Recheck(stream));
                }
                self.failed_streams = 0;
            }
            Input::Alarm(Alarm::Unanswered(_)) if self.is_registered => {}
            Input::Alarm(Alarm::Recheck(_)) if !self.ledger.has_doubts() => {}
            _ => {
                self.stream.take().into_iter().for_each(|stream| system.close(stream));
                (self.is_registered, self.failed_streams) = (false, self.failed_streams + 1);
                system.set_alarm(me, pause_after(self.failed_streams), Alarm::Reconnect);
            }
        }
        Ok(true)
    }
}
