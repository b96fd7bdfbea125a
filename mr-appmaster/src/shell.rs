//! The master's I/O: it feeds the job its events, carries out the effects, and commits.

use std::io;
use std::sync::Arc;

use prost::Message;
use ryarn_client::master::{Event as ClusterEvent, Master};
use ryarn_mapreduce::wire::assignment::Work;
use ryarn_mapreduce::wire::to_worker::Order;
use ryarn_mapreduce::wire::{Assignment, Follower, MapWork, Plan, WORKER_SECRET};
use ryarn_proto::{ContainerId, FinalStatus, Grant, Outcome, Report};
use tokio::task::{JoinError, spawn_blocking};
use tokio::time::{Instant, sleep_until};

use crate::job::{Attempt, Effect, Event, Followers, Job, Kind, Part};
use crate::journal::Journal;
use crate::staging::Staging;
use crate::workers::Workers;
use crate::{read_plan, read_storage};

/// Why a master stops short of success.
enum Stop {
    /// The job has failed, and the ResourceManager is to be told why.
    JobFailed(String),
    /// The application was killed, or this master was replaced or cut off. It must touch nothing more.
    Dismissed(ryarn_client::Error),
}

impl From<ryarn_client::Error> for Stop {
    fn from(error: ryarn_client::Error) -> Self {
        Self::Dismissed(error)
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::JobFailed(error.to_string())
    }
}

/// A master's whole life.
pub(crate) async fn run() -> anyhow::Result<()> {
    let preparing = spawn_blocking(|| anyhow::Ok((read_plan()?, Workers::listen()?)));
    let mut master = Master::register().await?;
    let mut report = None;
    let end = match preparing.await? {
        Ok((plan, workers)) => conduct(&mut master, Arc::new(plan), workers, &mut report).await,
        Err(error) => Err(Stop::JobFailed(format!("{error:#}"))),
    };
    let (status, diagnostics) = match end {
        Ok(()) => (FinalStatus::Succeeded, String::new()),
        Err(Stop::JobFailed(cause)) => (FinalStatus::Failed, cause),
        Err(Stop::Dismissed(error)) => return Err(error.into()),
    };
    Ok(master
        .unregister(Outcome { status: status.into(), diagnostics, report, ..Outcome::default() })
        .await?)
}

/// Runs the tasks and publishes their output, leaving the last word to the user in `report`. Without one, the
/// ResourceManager keeps the last that it was sent.
async fn conduct(
    master: &mut Master,
    plan: Arc<Plan>,
    workers: Workers,
    report: &mut Option<Report>,
) -> Result<(), Stop> {
    let storage = read_storage()?;
    let staging = Staging::of(&plan, &storage)?;
    let number = master.attempt().number;
    let mut job = Job::new(plan.clone(), master.attempt());
    if master.inherits_decision() {
        let recount = move |staging: Staging| {
            staging.decided_journal(number).for_each(|entry| job.recall(entry));
            Ok(job.is_done().then(|| job.report()))
        };
        *report = on_disk(master, &staging, recount).await?;
    } else {
        let take_over = move |staging: Staging| Ok((staging.begin(number, |entry| job.recall(entry))?, job));
        // Events are left waiting, for the job: a lost node may hold output that it is taking over.
        let beginning = staging.clone();
        let (journal, job) = spawn_blocking(|| take_over(beginning)).await.unwrap_or_else(crashed)?;
        let mut shell = Shell {
            master,
            workers,
            job,
            journal,
            plan,
            staging: &staging,
            storage_secret: storage.secret(),
        };
        let end = shell.run_tasks().await;
        let last_report = report.insert(shell.job.report());
        let (parts, journal) = (end?, shell.journal);
        // The counters must outlast the journal, which goes with the staging folder.
        master.report(last_report.clone());
        on_disk(master, &staging, move |staging| journal.close_after(|| staging.seal(number, &parts)))
            .await?;
        master.record_decision().await?;
    }
    let removal =
        on_disk(master, &staging, move |staging| staging.publish(number).map(|()| staging.remove())).await?;
    if let Err(error) = removal {
        report.get_or_insert_default().notices.push(format!("The output is whole, but ryarn {error}"));
    }
    Ok(())
}

fn crashed<T>(error: JoinError) -> io::Result<T> {
    Err(error.into())
}

/// Does file work on another thread. It can take long, and meanwhile containers go back to the cluster and
/// the master stays registered.
async fn on_disk<T: Send + 'static>(
    master: &mut Master,
    staging: &Staging,
    step: impl FnOnce(Staging) -> io::Result<T> + Send + 'static,
) -> Result<T, Stop> {
    let staging = staging.clone();
    let mut work = spawn_blocking(move || step(staging));
    loop {
        tokio::select! {
            done = &mut work => return Ok(done.unwrap_or_else(crashed)?),
            event = master.next_event() => {
                if let ClusterEvent::Granted(Grant { container: Some(late), .. }) = event? {
                    master.release(late);
                }
            }
        }
    }
}

struct Shell<'a> {
    master: &'a mut Master,
    workers: Workers,
    job: Job,
    journal: Journal,
    plan: Arc<Plan>,
    staging: &'a Staging,
    storage_secret: Option<Vec<u8>>,
}

impl Shell<'_> {
    async fn run_tasks(&mut self) -> Result<Vec<Part>, Stop> {
        let began = Instant::now();
        let mut event = Event::Tick;
        loop {
            for effect in self.job.handle(began.elapsed(), event) {
                match effect {
                    Effect::Ask(ask) => self.master.ask(ask),
                    Effect::Start(grant) => self.start(grant),
                    Effect::Assign(container, attempt, followers) => {
                        self.assign(container, attempt, followers)
                    }
                    Effect::Tell(container, outputs) => {
                        self.workers.send(container, Order::MapOutputs(outputs))
                    }
                    Effect::Release(container) => {
                        self.workers.dismiss(container);
                        self.master.release(container);
                    }
                    Effect::Report(report) => self.master.report(report),
                    Effect::Mark(span) => self.master.mark(span),
                    Effect::Journal(entry) => self.journal.append(&entry),
                    Effect::Log(line) => tracing::warn!("{line}"),
                    Effect::End(end) => return end.map_err(Stop::JobFailed),
                }
            }
            let deadline = self.job.next_deadline();
            event = tokio::select! {
                event = self.master.next_event() => Event::Cluster(event?),
                Some((container, event)) = self.workers.events.recv() => Event::Worker(container, event),
                () = sleep_until(began + deadline.unwrap_or_default()), if deadline.is_some() => Event::Tick,
            };
        }
    }

    fn start(&mut self, grant: Grant) {
        let container = grant.container.unwrap_or_default();
        let secret = self.workers.expect(container, self.master.ca_certificate());
        self.workers.send(container, Order::Plan(self.plan.tasks.clone().unwrap_or_default()));
        let mut launch = self.plan.worker.clone().unwrap_or_default();
        launch.secrets.insert(WORKER_SECRET.into(), secret.encode_to_vec());
        launch
            .secrets
            .extend(self.storage_secret.clone().map(|secret| (ryarn_storage::SECRET.into(), secret)));
        self.master.start(grant, launch);
    }

    fn assign(&self, container: ContainerId, attempt: Attempt, followers: Followers) {
        let master = self.master.attempt();
        let name = attempt.name(master);
        match followers.count() {
            0 => tracing::info!("{name} runs in {container}"),
            count => tracing::info!("{name} runs in {container}, followed by up to {count} maps"),
        }
        let split = |attempt: Attempt| Some(self.plan.splits[attempt.task as usize].clone());
        let work = match attempt.kind {
            Kind::Map => Work::Map(MapWork {
                split: split(attempt),
                followers: (followers.attempts(attempt))
                    .map(|next| Follower { attempt: next.name(master), split: split(next) })
                    .collect(),
                needs_all_followers: matches!(followers, Followers::Fixed(_)),
            }),
            Kind::Reduce => Work::ReduceOfMaps(self.plan.splits.len() as u32),
        };
        let file = self.job.writes_part(attempt.kind).then(|| self.staging.file(master.number, &name));
        let output_file = file.map(|file| file.to_bytes()).unwrap_or_default();
        let assignment = Assignment { attempt: name, task: attempt.task, work: Some(work), output_file };
        self.workers.send(container, Order::Run(assignment));
    }
}
