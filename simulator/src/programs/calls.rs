//! Unary calls, repeated until they are answered or the caller's patience ends.

use std::collections::BTreeMap;

use crate::system::{Alarm, Answer, Call, Host, Input, Message, Millis, Pid, Socket, System};

pub const ANSWER_TIMEOUT: Millis = 20_000;

/// The pause before trying again, after so many tries have failed.
pub fn pause_after(tries: u32) -> Millis {
    (10 << tries.min(6)).min(500)
}

/// Opens a connection to the daemon on `host`.
pub fn dial(system: &mut System, me: Pid, host: Host, first: Message) -> Socket {
    system.connect(me, host, system.daemon_on(host), first)
}

pub fn answer(system: &mut System, socket: Socket, answer: Answer) {
    system.send(socket, Message::Answer(answer));
    system.close(socket);
}

struct Pending {
    host: Host,
    call: Call,
    /// Absent between two tries.
    socket: Option<Socket>,
    tries: u32,
    give_up_at: Millis,
}

/// What became of an input that was offered to [`Calls`].
pub enum Heard {
    Ended(Call, Answer),
    Nothing,
    /// It concerns no call.
    Other(Input),
}

#[derive(Default)]
pub struct Calls {
    made: u32,
    pending: BTreeMap<u32, Pending>,
}

impl Calls {
    pub fn make(&mut self, system: &mut System, me: Pid, host: Host, call: Call, patience: Millis) {
        self.made += 1;
        let give_up_at = system.now().saturating_add(patience);
        self.pending.insert(self.made, Pending { host, call, socket: None, tries: 0, give_up_at });
        self.try_once(system, me, self.made);
    }

    fn try_once(&mut self, system: &mut System, me: Pid, number: u32) {
        // A reduce's worker may hear the alarm of a call that its last attempt made.
        let Some(pending) = self.pending.get_mut(&number).filter(|it| it.socket.is_none()) else { return };
        let socket = dial(system, me, pending.host, Message::Call(pending.call.clone()));
        (pending.socket, pending.tries) = (Some(socket), pending.tries + 1);
        system.set_alarm(me, ANSWER_TIMEOUT, Alarm::Unanswered(socket));
    }

    pub fn hear(&mut self, system: &mut System, me: Pid, input: Input) -> Heard {
        if let Input::Alarm(Alarm::Retry(number)) = input {
            self.try_once(system, me, number);
            return Heard::Nothing;
        }
        let Some(socket) = input.socket() else { return Heard::Other(input) };
        let Some((&number, pending)) = self.pending.iter_mut().find(|(_, it)| it.socket == Some(socket))
        else {
            return Heard::Other(input);
        };
        pending.socket = None;
        system.close(socket);
        let answer = if let Input::Received(_, Message::Answer(answer)) = input {
            answer
        } else {
            Answer::Unavailable
        };
        if answer == Answer::Unavailable && system.now() < pending.give_up_at {
            system.set_alarm(me, pause_after(pending.tries), Alarm::Retry(number));
            return Heard::Nothing;
        }
        self.pending.remove(&number).map_or(Heard::Nothing, |ended| Heard::Ended(ended.call, answer))
    }
}
