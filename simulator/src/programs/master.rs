//! A job's master: the real job, with its workers' streams and the steps of the commit.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ryarn_client::master::Event as ClusterEvent;
use ryarn_mapreduce::wire::assignment::Work;
use ryarn_mapreduce::wire::to_worker::Order;
use ryarn_mapreduce::wire::{Assignment, Follower, MapWork};
use ryarn_mr_appmaster::job::{Attempt, Effect, Event, Followers, Job, Kind, Part, WorkerEvent};
use ryarn_proto::exit_status::{ABORTED, KILLED_BY_RESOURCEMANAGER};
use ryarn_proto::{AttemptId, ContainerId, FinalStatus, Grant, Outcome};

use super::calls::{Calls, Heard};
use super::deadline::Deadline;
use super::master_link::{Dismissed, MasterLink};
use super::{WORKER, start_granted};
use crate::system::{
    Alarm, Answer, Call, Host, Input, Message, Millis, Pid, Program, Socket, Staging, System,
};

enum Phase {
    Registering,
    Beginning,
    TakingOver,
    /// The job's clock began at this time.
    Running(Millis),
    /// With the parts that have yet to be moved.
    Sealing(Vec<Part>),
    Publishing,
    Removing,
    /// It waits for the ResourceManager to record its decision or its outcome.
    Calling,
}

pub struct Master {
    attempt: AttemptId,
    phase: Phase,
    link: MasterLink,
    calls: Calls,
    job: Job,
    deadline: Deadline,
    /// The containers that were started and not given back, with their streams once they have connected.
    workers: BTreeMap<ContainerId, Option<Socket>>,
}

impl Program for Master {
    fn handle(&mut self, system: &mut System, me: Pid, input: Input) {
        system.tally.masters.messages += u64::from(matches!(input, Input::Received(..)));
        match self.link.offer(input).map(|input| self.calls.hear(system, me, input)) {
            Some(Heard::Other(input)) => self.hear(system, me, input),
            Some(Heard::Ended(call, answer)) => self.call_ended(system, me, call, answer),
            Some(Heard::Nothing) | None => {}
        }
        if self.follow_link(system, me).is_err() {
            return system.exit(me, 1);
        }
        self.deadline.wake_by(system, me, self.next_tick());
    }
}

impl Master {
    pub fn new(system: &mut System, attempt: AttemptId) -> Self {
        Self {
            attempt,
            phase: Phase::Registering,
            link: MasterLink::new(attempt),
            calls: Calls::default(),
            job: Job::new(Arc::new(system.job(attempt.application_id()).shape.plan()), attempt),
            deadline: Deadline::default(),
            workers: BTreeMap::new(),
        }
    }

    fn next_tick(&self) -> Option<Millis> {
        let Phase::Running(began) = self.phase else { return None };
        Some(began + self.job.next_deadline()?.as_micros().div_ceil(1000) as Millis)
    }

    fn hear(&mut self, system: &mut System, me: Pid, input: Input) {
        let (socket, event) = match input {
            Input::Began => {
                let earlier =
                    system.job(self.attempt.application_id()).masters.insert(self.attempt.number, me);
                assert!(earlier.is_none(), "{} has a second master", self.attempt);
                return self.link.attach(system, me);
            }
            Input::Alarm(Alarm::Written) => return self.step_on_disk(system, me),
            Input::Alarm(Alarm::Deadline) if self.next_tick().is_some_and(|due| due <= system.now()) => {
                return self.feed(system, me, Event::Tick);
            }
            Input::Received(socket, Message::AttachWorker(container)) => {
                let Some(stream @ None) = self.workers.get_mut(&container) else {
                    return system.close(socket);
                };
                *stream = Some(socket);
                (socket, WorkerEvent::Connected)
            }
            Input::Received(socket, Message::FromWorker(news)) => (socket, WorkerEvent::Said(news)),
            Input::Alarm(Alarm::Drained(socket)) => (socket, WorkerEvent::Drained),
            Input::Closed(socket) => (socket, WorkerEvent::Disconnected),
            _ => return,
        };
        if let Some((&container, _)) = self.workers.iter().find(|(_, stream)| **stream == Some(socket)) {
            system.checks.blame.heard(container, &event, system.agenda.now());
            self.feed(system, me, Event::Worker(container, event));
        }
    }

    fn follow_link(&mut self, system: &mut System, me: Pid) -> Result<(), Dismissed> {
        while matches!(self.phase, Phase::Registering) && self.link.step(system, me)? {
            match self.link.inherits_decision {
                Some(true) => self.go_to_disk(system, me, Phase::Publishing),
                Some(false) => self.go_to_disk(system, me, Phase::Beginning),
                None => {}
            }
        }
        while matches!(
            self.phase,
            Phase::Running(_) | Phase::Sealing(_) | Phase::Publishing | Phase::Removing
        ) && let Some(event) = self.link.next_event(system, me)?
        {
            match (&self.phase, event) {
                (Phase::Running(_), event) => self.feed(system, me, Event::Cluster(event)),
                (_, ClusterEvent::Granted(late)) => {
                    self.link.ledger.release(late.container.unwrap_or_default())
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn feed(&mut self, system: &mut System, me: Pid, event: Event) {
        let Phase::Running(began) = self.phase else { return };
        let now = Duration::from_millis(system.now() - began);
        for effect in system.tally.masters.time(|| self.job.handle(now, event)) {
            system.checks.job_acted(self.attempt, &effect, system.agenda.now());
            match effect {
                Effect::Ask(ask) => self.link.ledger.ask(ask),
                Effect::Start(grant) => self.start(system, me, grant),
                Effect::Assign(container, attempt, followers) => {
                    self.assign(system, container, attempt, followers)
                }
                Effect::Tell(container, outputs) => {
                    let stream = self.stream_of(container);
                    system.set_alarm(me, 0, Alarm::Drained(stream));
                    system.send(stream, Message::ToWorker(Box::new(Order::MapOutputs(outputs))));
                }
                Effect::Release(container) => {
                    self.workers
                        .remove(&container)
                        .flatten()
                        .into_iter()
                        .for_each(|stream| system.close(stream));
                    self.link.ledger.release(container);
                }
                Effect::Report(report) => self.link.ledger.report(report),
                Effect::Journal(entry) => self.staging(system).append(self.attempt.number, entry),
                Effect::Log(_) | Effect::Mark(_) => {}
                Effect::End(Ok(parts)) => self.go_to_disk(system, me, Phase::Sealing(parts)),
                Effect::End(Err(cause)) => self.unregister(system, me, FinalStatus::Failed, cause),
            }
        }
    }

    fn stream_of(&self, container: ContainerId) -> Socket {
        self.workers.get(&container).copied().flatten().expect("orders go to workers that have connected")
    }

    fn start(&mut self, system: &mut System, me: Pid, grant: Grant) {
        self.workers.insert(grant.container.unwrap_or_default(), None);
        start_granted(system, me, &mut self.calls, grant, WORKER);
    }

    fn assign(&self, system: &mut System, container: ContainerId, attempt: Attempt, followers: Followers) {
        let work = Some(match attempt.kind {
            Kind::Map => Work::Map(MapWork {
                split: None,
                followers: vec![Follower::default(); followers.count() as usize],
                needs_all_followers: matches!(followers, Followers::Fixed(_)),
            }),
            Kind::Reduce => Work::ReduceOfMaps(system.job(self.attempt.application_id()).shape.maps),
        });
        let (name, task) = (attempt.name(self.attempt), attempt.task);
        let assignment = Assignment { attempt: name, task, work, ..Assignment::default() };
        system.send(self.stream_of(container), Message::ToWorker(Box::new(Order::Run(assignment))));
    }

    fn call_ended(&mut self, system: &mut System, me: Pid, call: Call, answer: Answer) {
        match (call, answer) {
            (Call::Start(..), Answer::Done) => {}
            (Call::Start(start, _), why) => {
                let exit_status = if why == Answer::Refused { KILLED_BY_RESOURCEMANAGER } else { ABORTED };
                self.link.ledger.abandon(start.container, exit_status, "its node did not start it".into());
            }
            (Call::RecordDecision(_), Answer::Done) => self.go_to_disk(system, me, Phase::Publishing),
            (_, answer) => system.exit(me, i32::from(answer != Answer::Done)),
        }
    }

    fn staging<'a>(&self, system: &'a mut System) -> &'a mut Staging {
        &mut system.job(self.attempt.application_id()).staging
    }

    fn go_to_disk(&mut self, system: &mut System, me: Pid, phase: Phase) {
        self.phase = phase;
        let delay = system.delay(5);
        system.set_alarm(me, delay, Alarm::Written);
    }

    fn step_on_disk(&mut self, system: &mut System, me: Pid) {
        if self.try_step_on_disk(system, me).is_none() {
            self.unregister(system, me, FinalStatus::Failed, "a staged file or folder is missing".into());
        }
    }

    fn try_step_on_disk(&mut self, system: &mut System, me: Pid) -> Option<()> {
        let (id, number) = (self.attempt.application_id(), self.attempt.number);
        match std::mem::replace(&mut self.phase, Phase::Calling) {
            Phase::Beginning => {
                self.staging(system).begin(number)?;
                self.go_to_disk(system, me, Phase::TakingOver);
            }
            Phase::TakingOver => {
                // The journal is not synced.
                let lost = if system.chance(200) { system.random.usize(..8) } else { 0 };
                for entry in self.staging(system).take_over(number, |length| length.saturating_sub(lost))? {
                    system.checks.winners.journaled(self.attempt, &entry);
                    self.job.recall(entry);
                }
                self.phase = Phase::Running(system.now());
                self.feed(system, me, Event::Tick);
            }
            Phase::Sealing(mut parts) => {
                self.staging(system).seal(number, parts.pop())?;
                if parts.is_empty() {
                    self.call(system, me, Call::RecordDecision(self.attempt));
                } else {
                    self.go_to_disk(system, me, Phase::Sealing(parts));
                }
            }
            Phase::Publishing => {
                if self.staging(system).publish(number) {
                    system.checks.output.published(id, &system.jobs[&id], &system.store);
                }
                self.staging(system).output()?;
                self.go_to_disk(system, me, Phase::Removing);
            }
            Phase::Removing => {
                self.staging(system).remove();
                self.unregister(system, me, FinalStatus::Succeeded, String::new());
            }
            Phase::Registering | Phase::Running(_) | Phase::Calling => unreachable!("no write was under way"),
        }
        Some(())
    }

    fn unregister(&mut self, system: &mut System, me: Pid, status: FinalStatus, diagnostics: String) {
        let outcome = Outcome { status: status.into(), diagnostics, ..Outcome::default() };
        self.call(system, me, Call::Unregister(self.attempt, Box::new(outcome)));
    }

    fn call(&mut self, system: &mut System, me: Pid, call: Call) {
        self.phase = Phase::Calling;
        self.calls.make(system, me, Host::ResourceManager, call, Millis::MAX);
    }
}
