//! A second framework, for what MapReduce never asks for: a gang, or small containers without end.

use std::collections::BTreeSet;

use ryarn_client::master::Event;
use ryarn_proto::exit_status::ABORTED;
use ryarn_proto::{Ask, AttemptId, ContainerId, FinalStatus, Outcome};

use super::calls::{Calls, Heard};
use super::master_link::{Dismissed, MasterLink};
use super::{MEMBER, start_granted};
use crate::scenario::Fleet;
use crate::system::{Alarm, Answer, Call, Host, Input, Millis, Pid, Program, System};

/// Members that have not all ended after this long are taken to hang.
const PATIENCE: Millis = 30_000;
/// How many containers a flood asks for at a time.
const FLOOD: u32 = 8;

/// A container that works for a while.
pub struct Member(pub Millis);

impl Program for Member {
    fn handle(&mut self, system: &mut System, me: Pid, input: Input) {
        match input {
            Input::Began => {
                let work = system.random.u64(self.0 / 2..=self.0);
                system.set_alarm(me, work, Alarm::Step);
            }
            _ => system.exit(me, 0),
        }
    }
}

pub struct FleetMaster {
    attempt: AttemptId,
    fleet: Fleet,
    link: MasterLink,
    calls: Calls,
    running: BTreeSet<ContainerId>,
    /// How many members of this try have succeeded, and when it began.
    succeeded: u32,
    began_at: Millis,
    is_done: bool,
}

impl FleetMaster {
    pub fn new(attempt: AttemptId, fleet: Fleet) -> Self {
        let (link, calls, running) = (MasterLink::new(attempt), Calls::default(), BTreeSet::new());
        Self { attempt, fleet, link, calls, running, succeeded: 0, began_at: 0, is_done: false }
    }

    fn ask(&mut self) {
        let (size, gang) = (Some(self.fleet.size.clone()), self.fleet.members.is_some());
        self.link.ledger.ask(Ask {
            size,
            count: self.fleet.members.unwrap_or(FLOOD),
            gang,
            ..Ask::default()
        });
    }

    fn release_all(&mut self) {
        self.running.iter().for_each(|&member| self.link.ledger.release(member));
    }

    fn member_ended(&mut self, system: &mut System, me: Pid, has_succeeded: bool) {
        self.succeeded += u32::from(has_succeeded);
        let is_complete = match self.fleet.members {
            Some(members) => self.succeeded == members,
            None => system.checks.outcomes.are_all_final_but(self.attempt.application_id()),
        };
        if is_complete {
            self.is_done = true;
            let outcome = Outcome { status: FinalStatus::Succeeded.into(), ..Outcome::default() };
            let call = Call::Unregister(self.attempt, Box::new(outcome));
            self.calls.make(system, me, Host::ResourceManager, call, Millis::MAX);
        } else if self.fleet.members.is_none() || self.running.is_empty() {
            self.succeeded = 0;
            self.ask();
        } else if !has_succeeded {
            self.release_all();
        }
    }

    fn follow_link(&mut self, system: &mut System, me: Pid) -> Result<(), Dismissed> {
        while !self.is_done
            && let Some(event) = self.link.next_event(system, me)?
        {
            match event {
                Event::Granted(grant) => {
                    self.running.extend(grant.container);
                    self.began_at = system.now();
                    system.set_alarm(me, PATIENCE, Alarm::Deadline);
                    start_granted(system, me, &mut self.calls, grant, MEMBER);
                }
                Event::Completed(end) if self.running.remove(&end.container.unwrap_or_default()) => {
                    self.member_ended(system, me, end.exit_status == 0);
                }
                _ => {}
            }
        }
        Ok(())
    }
}

impl Program for FleetMaster {
    fn handle(&mut self, system: &mut System, me: Pid, input: Input) {
        match self.link.offer(input).map(|input| self.calls.hear(system, me, input)) {
            Some(Heard::Other(Input::Began)) => {
                self.ask();
                self.link.attach(system, me);
            }
            Some(Heard::Other(Input::Alarm(Alarm::Deadline))) if system.now() >= self.began_at + PATIENCE => {
                self.release_all();
            }
            Some(Heard::Ended(Call::Start(..), Answer::Done)) => {}
            Some(Heard::Ended(Call::Start(start, _), _)) => {
                self.link.ledger.abandon(start.container, ABORTED, "its node did not start it".into());
            }
            Some(Heard::Ended(_, answer)) => return system.exit(me, i32::from(answer != Answer::Done)),
            _ => {}
        }
        if self.follow_link(system, me).is_err() {
            system.exit(me, 1);
        }
    }
}
