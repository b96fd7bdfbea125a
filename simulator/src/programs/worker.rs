//! A worker. Its attempts take time and leave fingerprints in place of records; some fail, crawl or hang.

use ryarn_mapreduce::wire::assignment::Work;
use ryarn_mapreduce::wire::from_worker::News;
use ryarn_mapreduce::wire::to_worker::Order;
use ryarn_mapreduce::wire::{Assignment, Done, Failed, Progress, Unreadable};
use ryarn_proto::exit_status::OVER_MEMORY;
use ryarn_proto::{ContainerId, Empty};

use super::calls::Heard;
use super::deadline::Deadline;
use super::shuffle::Shuffle;
use crate::scenario::TASK_SIZE;
use crate::system::{Call, Input, Message, Millis, PartFile, Pid, Program, Socket, System};

/// Real workers report more often in an attempt's first seconds, which would only make runs slower.
const PROGRESS_INTERVAL: Millis = 500;
const SLIGHT: Millis = 100;
const SLOWDOWN: Millis = 20;

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Succeeds,
    Fails,
    ExceedsMemory,
    Hangs,
}

struct Attempt {
    name: String,
    task: u32,
    /// How many it gets through, or else the place of the one that fails.
    followers: u32,
    fate: Fate,
    duration: Millis,
    /// When it had all its input.
    working_since: Option<Millis>,
    reported_at: Millis,
    /// Present for a reduce.
    shuffle: Option<Shuffle>,
}

pub struct Worker {
    node: usize,
    container: ContainerId,
    stream: Option<Socket>,
    attempt: Option<Attempt>,
    deadline: Deadline,
}

impl Program for Worker {
    fn handle(&mut self, system: &mut System, me: Pid, input: Input) {
        match input {
            Input::Began => {
                let master = system.job(self.container.application_id()).masters[&self.container.attempt];
                let first = Message::AttachWorker(self.container);
                self.stream = Some(system.connect(me, system.host_of(master), Some(master), first));
            }
            Input::Closed(socket) if self.stream == Some(socket) => return self.die(system, me, 1),
            Input::Received(_, Message::ToWorker(order)) if matches!(*order, Order::Run(_)) => {
                let Order::Run(assignment) = *order else { return };
                assert!(self.attempt.is_none(), "{} is given a second attempt", self.container);
                self.attempt = Some(self.begin(system, assignment));
            }
            input => self.gather(system, me, input),
        }
        self.work(system, me);
    }
}

impl Worker {
    pub fn new(node: usize, container: ContainerId) -> Self {
        Self { node, container, stream: None, attempt: None, deadline: Deadline::default() }
    }

    fn say(&self, system: &mut System, news: News) {
        self.stream.into_iter().for_each(|stream| system.send(stream, Message::FromWorker(news.clone())));
    }

    fn die(&self, system: &mut System, me: Pid, exit_status: i32) {
        system.checks.blame.container_failed(self.container);
        system.exit(me, exit_status);
    }

    fn begin(&self, system: &mut System, assignment: Assignment) -> Attempt {
        let (application, weather) = (self.container.application_id(), system.weather);
        let shape = system.job(application).shape.clone();
        let shuffle = match assignment.work {
            Some(Work::ReduceOfMaps(maps)) => Some(Shuffle::new(application, self.node, maps)),
            _ => None,
        };
        let mut followers = match &assignment.work {
            Some(Work::Map(work)) if work.needs_all_followers => work.followers.len() as u32,
            Some(Work::Map(work)) if !work.followers.is_empty() => {
                system.random.u32(..=work.followers.len() as u32)
            }
            _ => 0,
        };
        let doomed = shape.doomed_map.and_then(|map| map.checked_sub(assignment.task));
        let is_doomed = shuffle.is_none() && doomed.is_some_and(|place| place <= followers);
        followers = doomed.filter(|_| is_doomed).unwrap_or(followers);
        let fate =
            if is_doomed || system.machines[self.node].is_faulty || system.chance(weather.failed_attempts) {
                if system.random.bool() { Fate::Fails } else { Fate::ExceedsMemory }
            } else if system.chance(weather.hung_attempts) {
                Fate::Hangs
            } else {
                Fate::Succeeds
            };
        let slowdown = if system.chance(weather.slow_attempts) { SLOWDOWN } else { 1 };
        let duration = system.random.u64(shape.task_millis / 2..=shape.task_millis) * slowdown;
        let Assignment { attempt: name, task, .. } = assignment;
        Attempt {
            name,
            task,
            followers,
            fate,
            duration,
            working_since: None,
            reported_at: system.now(),
            shuffle,
        }
    }

    /// A reduce that has all its input listens no more.
    fn gather(&mut self, system: &mut System, me: Pid, input: Input) {
        let Some(Attempt { shuffle: Some(shuffle), working_since: None, .. }) = &mut self.attempt else {
            return;
        };
        let attempts = match shuffle.calls.hear(system, me, input) {
            Heard::Ended(Call::Fetch(_, attempts), answer) => shuffle.fetched(system, attempts, answer),
            Heard::Other(Input::Received(_, Message::ToWorker(order))) => {
                let Order::MapOutputs(news) = *order else { return };
                shuffle.hear(system, me, news)
            }
            _ => return,
        };
        if !attempts.is_empty() {
            self.say(system, News::Unreadable(Unreadable { attempts, cause: "it did not come".into() }));
        }
    }

    fn work(&mut self, system: &mut System, me: Pid) {
        let now = system.now();
        let Some(mut attempt) = self.attempt.take() else { return };
        if attempt.shuffle.as_ref().is_none_or(Shuffle::is_complete) {
            attempt.working_since.get_or_insert(now);
        }
        let end = attempt
            .working_since
            .filter(|_| attempt.fate != Fate::Hangs)
            .map(|since| since + attempt.duration);
        if end.is_some_and(|end| end <= now) {
            return self.finish(system, me, attempt);
        }
        if attempt.reported_at + PROGRESS_INTERVAL <= now {
            attempt.reported_at = now;
            let news = match attempt.working_since {
                None => News::Progress(Progress::default()),
                Some(_) if attempt.fate == Fate::Hangs => News::Alive(Empty {}),
                Some(since) => News::Progress(Progress {
                    share: (now - since) as f32 / attempt.duration as f32,
                    size: TASK_SIZE,
                }),
            };
            self.say(system, news);
        }
        let next_report = attempt.reported_at + PROGRESS_INTERVAL;
        self.deadline.wake_by(system, me, Some(end.map_or(next_report, |end| end.min(next_report))));
        self.attempt = Some(attempt);
    }

    fn finish(&self, system: &mut System, me: Pid, attempt: Attempt) {
        if attempt.fate == Fate::ExceedsMemory {
            return self.die(system, me, OVER_MEMORY);
        }
        let machine = &system.machines[self.node];
        let can_write = attempt.fate == Fate::Succeeds && !machine.is_disk_full;
        let inputs = attempt.shuffle.as_ref().map_or(Ok(Vec::new()), |shuffle| shuffle.merge(machine));
        let news =
            match inputs.map(|inputs| can_write.then(|| self.write(system, &attempt, inputs)).flatten()) {
                Ok(Some(done)) => {
                    system.checks.winners.finished(&attempt.name, attempt.followers);
                    News::Done(done)
                }
                Ok(None) => {
                    system.checks.blame.container_failed(self.container);
                    system.checks.blame.follower_failed(self.container, attempt.followers);
                    let culprit = Some(attempt.followers);
                    News::Failed(Failed { cause: "the task failed".into(), culprit, ..Failed::default() })
                }
                Err(damaged) => {
                    system.checks.blame.unreadable(&damaged);
                    News::Failed(Failed { unreadable_maps: vec![damaged], ..Failed::default() })
                }
            };
        self.say(system, news);
    }

    fn write(&self, system: &mut System, attempt: &Attempt, inputs: Vec<u64>) -> Option<Done> {
        let application = self.container.application_id();
        let done = Done {
            size: TASK_SIZE,
            followers: attempt.followers,
            is_slight: attempt.duration < SLIGHT,
            ..Done::default()
        };
        let job = system.job(application);
        if attempt.shuffle.is_some() || job.shape.reduces == 0 {
            job.staging.write(
                self.container.attempt,
                &attempt.name,
                PartFile { task: attempt.task, inputs },
            )?;
            return Some(Done { part_name: format!("part-{}", attempt.task), ..done });
        }
        // With few versions, a map can also return to an earlier one.
        let fingerprint = if job.shape.is_deterministic { 1 } else { system.random.u64(1..=3) };
        system.machines[self.node]
            .folders
            .get_mut(&application)?
            .outputs
            .insert(attempt.name.clone(), fingerprint);
        Some(Done { fingerprint, ..done })
    }
}
