//! The master's I/O: it feeds the job its events, carries out the effects, and commits.

use std::io;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

use prost::Message;
use ryarn_client::master::{Event as ClusterEvent, Master};
use ryarn_mapreduce::wire::assignment::Work;
use ryarn_mapreduce::wire::to_worker::Order;
use ryarn_mapreduce::wire::{Assignment, Plan, WORKER_SECRET};
use ryarn_proto::{ContainerId, FinalStatus, Grant, Outcome, Report};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};

use crate::job::{Attempt, Effect, Event, Job, Kind, Part};
use crate::read_plan;
use crate::staging::Staging;
use crate::workers::Workers;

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
    let mut report = Report::default();
    let end = match preparing.await? {
        Ok((plan, workers)) => conduct(&mut master, Arc::new(plan), workers, &mut report).await,
        Err(error) => Err(Stop::JobFailed(format!("{error:#}"))),
    };
    let (status, diagnostics) = match end {
        Ok(()) => (FinalStatus::Succeeded, String::new()),
        Err(Stop::JobFailed(cause)) => (FinalStatus::Failed, cause),
        Err(Stop::Dismissed(error)) => return Err(error.into()),
    };
    Ok(master.unregister(Outcome { status: status.into(), diagnostics, report: Some(report) }).await?)
}

/// Runs the tasks and publishes their output, leaving the last word to the user in `report`.
async fn conduct(
    master: &mut Master,
    plan: Arc<Plan>,
    workers: Workers,
    report: &mut Report,
) -> Result<(), Stop> {
    let staging = Staging::of(&plan);
    let number = master.attempt().number;
    if master.inherits_decision() {
        report.notices.push("The tasks had finished; only their counters were lost with that master.".into());
    } else {
        staging.begin(number)?;
        let job = Job::new(plan.clone(), master.attempt());
        let mut shell = Shell { master, workers, job, plan, staging: &staging };
        let end = shell.run_tasks().await;
        *report = shell.job.report();
        let parts = end?;
        on_disk(master, &staging, move |staging| staging.seal(number, &parts)).await?;
        master.record_decision().await?;
    }
    let removal =
        on_disk(master, &staging, move |staging| staging.publish(number).map(|()| staging.remove())).await?;
    report.notices.extend(removal.err().map(|error| format!("The output is whole, but ryarn {error}")));
    Ok(())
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
            done = &mut work => return Ok(done.map_err(io::Error::from)??),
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
    plan: Arc<Plan>,
    staging: &'a Staging,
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
                    Effect::Assign(container, attempt) => self.assign(container, attempt),
                    Effect::Tell(container, outputs) => {
                        self.workers.send(container, Order::MapOutputs(outputs))
                    }
                    Effect::Release(container) => {
                        self.workers.dismiss(container);
                        self.master.release(container);
                    }
                    Effect::Report(report) => self.master.report(report),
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
        self.master.start(grant, launch);
    }

    fn assign(&self, container: ContainerId, attempt: Attempt) {
        let master = self.master.attempt();
        let name = attempt.name(master);
        tracing::info!("{name} runs in {container}");
        let work = match attempt.kind {
            Kind::Map => Work::Map(self.plan.splits[attempt.task as usize].clone()),
            Kind::Reduce => Work::ReduceOfMaps(self.plan.splits.len() as u32),
        };
        let file = self.job.writes_part(attempt.kind).then(|| self.staging.file(master.number, &name));
        let output_file = file.unwrap_or_default().into_os_string().into_vec();
        let assignment = Assignment { attempt: name, task: attempt.task, work: Some(work), output_file };
        self.workers.send(container, Order::Run(assignment));
    }
}
