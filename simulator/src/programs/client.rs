//! A user, who submits one job and perhaps kills it.

use std::collections::BTreeMap;
use std::sync::Arc;

use ryarn_proto::{ApplicationId, Submission};

use super::calls::{Calls, Heard};
use super::{CLEANUP, MASTER, launch};
use crate::scenario::{JobShape, master_size};
use crate::system::{Alarm, Answer, Call, Host, Input, JobFiles, Millis, Pid, Program, Staging, System};

pub struct Client {
    shape: Arc<JobShape>,
    calls: Calls,
    id: ApplicationId,
}

impl Client {
    pub fn new(shape: Arc<JobShape>) -> Self {
        Self { shape, calls: Calls::default(), id: ApplicationId::default() }
    }

    fn call(&mut self, system: &mut System, me: Pid, call: Call) {
        self.calls.make(system, me, Host::ResourceManager, call, Millis::MAX);
    }

    fn submit(&mut self, system: &mut System, me: Pid) {
        let files =
            JobFiles { shape: self.shape.clone(), staging: Staging::default(), masters: BTreeMap::new() };
        assert!(system.jobs.insert(self.id, files).is_none(), "{} was issued twice", self.id);
        let submission = Submission {
            id: Some(self.id),
            queue: self.shape.queue.into(),
            master: Some(launch(MASTER)),
            master_size: Some(master_size()),
            max_attempts: self.shape.master_attempts,
            largest_container: Some(self.shape.largest_container()),
            cleanup: Some(launch(CLEANUP)),
            ..Submission::default()
        };
        self.call(system, me, Call::Submit(Box::new(submission)));
    }
}

impl Program for Client {
    fn handle(&mut self, system: &mut System, me: Pid, input: Input) {
        match self.calls.hear(system, me, input) {
            Heard::Other(Input::Began | Input::Alarm(Alarm::Step)) => {
                self.call(system, me, Call::NewApplication)
            }
            Heard::Ended(_, Answer::Id(id)) => {
                self.id = id;
                self.submit(system, me);
            }
            // The id lapsed with the ResourceManager that issued it, or the queue is too small for now, so the
            // user runs the command again.
            Heard::Ended(Call::Submit(_), Answer::Refused) => {
                system.jobs.remove(&self.id);
                system.set_alarm(me, 2000, Alarm::Step);
            }
            Heard::Ended(Call::Submit(_), _) => match self.shape.killed_after {
                Some(delay) => system.set_alarm(me, delay, Alarm::Cancel),
                None => system.exit(me, 0),
            },
            Heard::Other(Input::Alarm(Alarm::Cancel)) => {
                system.checks.outcomes.user_kills(self.id);
                self.call(system, me, Call::Kill(self.id));
            }
            Heard::Ended(..) => system.exit(me, 0),
            Heard::Other(_) | Heard::Nothing => {}
        }
    }
}
