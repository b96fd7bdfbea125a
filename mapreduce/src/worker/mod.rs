//! The process in a task container, which runs the attempts that its master assigns, one after another.
//!
//! The main thread talks to the master and fetches; user code runs on a second one.

mod fetch;
mod maps;
mod shuffle;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, bail};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use prost::Message;
use ryarn_proto::{Empty, channel, container_env};
use ryarn_storage::Storage;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use crate::counters::{
    CPU_MILLIS, PEAK_MAP_MEMORY, PEAK_REDUCE_MEMORY, SHUFFLED_IN_PLACE, SHUFFLED_OVER_NETWORK, Standard,
};
use crate::engine::MapFiles;
use crate::failure::{Permanent, UnreadableMaps};
use crate::progress::{Progress, Snapshot};
use crate::task::JobContext;
use crate::wire::assignment::Work;
use crate::wire::from_worker::News;
use crate::wire::to_worker::Order;
use crate::wire::worker_service_client::WorkerServiceClient;
use crate::wire::{self, Assignment, Done, Failed, FromWorker, ToWorker, WorkerSecret};
use crate::{Job, Task};
pub(crate) use maps::Maps;
use shuffle::Shuffle;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// Older attempts report less often, since one master hears them all.
const LONGEST_PROGRESS_INTERVAL: Duration = Duration::from_millis(500);
/// As on a main thread, which is what authors test their code on.
const STACK_BYTES: usize = 8 << 20;

/// Serves the master with whichever of `jobs` it names.
pub(crate) fn main(jobs: Vec<Job>) -> ExitCode {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().thread_stack_size(STACK_BYTES).build();
    let served = runtime.map_err(Error::from).and_then(|runtime| {
        let served = runtime.block_on(serve(jobs));
        runtime.shutdown_background();
        served
    });
    served.unwrap_or_else(|error| {
        ryarn_client::note(&format!("{error:#}"));
        ExitCode::FAILURE
    })
}

pub(crate) fn variable(name: &str) -> Result<PathBuf> {
    Ok(std::env::var_os(name)
        .with_context(|| format!("{name} is not set: only a job's master starts a worker"))?
        .into())
}

/// Finds the planned job, and what the container has for it.
pub(crate) fn settle_in(jobs: Vec<Job>, plan: wire::TaskPlan) -> Result<(Job, Arc<JobContext>)> {
    let job = jobs.into_iter().find(|job| job.name == plan.job);
    let job =
        job.with_context(|| format!("the program has no job called {:?} when it runs as a task", plan.job))?;
    let folder = std::env::current_dir()?;
    let side_files = plan.side_files.iter().map(|name| (name.clone(), folder.join(name))).collect();
    let memory_mib = variable(container_env::MEMORY_MIB)?.to_string_lossy().parse()?;
    let storage =
        Storage::from_secrets(Some(variable(container_env::SECRETS_DIR)?))?.within_memory(memory_mib);
    Ok((job, Arc::new(JobContext::new(plan, Arc::new(storage), side_files, folder)?)))
}

async fn serve(jobs: Vec<Job>) -> Result<ExitCode> {
    let secret = std::fs::read(variable(container_env::SECRETS_DIR)?.join(wire::WORKER_SECRET))?;
    let secret = WorkerSecret::decode(&*secret)?;
    let master = channel::open(&secret.master, wire::MASTER_NAME, &secret.master_certificate, &secret.token)?;
    let (news, outgoing) = mpsc::channel(4);
    let outbox = Outbox(news);
    let mut master = WorkerServiceClient::new(master).max_decoding_message_size(wire::MESSAGE_LIMIT);
    let orders = master.work(ReceiverStream::new(outgoing)).await;
    let orders = orders.with_context(|| format!("cannot reach the master at {}", secret.master))?;
    let mut orders = Orders(Ok(orders.into_inner()));

    let Some(Order::Plan(plan)) = orders.next().await? else { return Ok(ExitCode::SUCCESS) };
    let (job, context) = settle_in(jobs, plan)?;
    let shared = variable(container_env::SHARED_DIR)?;
    let node = variable(container_env::NODE)?.to_string_lossy().into_owned();
    let shuffle = Shuffle::new(context.clone(), node, shared.clone(), secret.ca_certificate);
    let mut worker = Worker { job: Arc::new(job), context, shared, shuffle, maps: Maps::default() };

    while let Some(order) = orders.next().await? {
        let assignment = match order {
            Order::Run(assignment) => assignment,
            // They were meant for the last reduce.
            Order::MapOutputs(_) => continue,
            Order::Plan(_) => bail!("the master sent an order out of turn"),
        };
        let progress = worker.context.progress.clone();
        progress.begin(0, 0);
        let timeout_millis = worker.context.tuning.task_timeout_millis;
        let outcome = tokio::select! {
            outcome = worker.run(assignment, &mut orders, &outbox) => outcome,
            () = outbox.report_progress(&progress, timeout_millis) => Err(anyhow!("lost the master")),
        };
        match outcome {
            Ok(done) => outbox.send(News::Done(done)).await?,
            // Only the node can tell whether its disk is to blame, and it looks when a container fails.
            Err(error) if is_out_of_space(&error) => return Err(error),
            Err(error) => {
                // The master logs the cause, and shows this process's stderr below it.
                let _ = outbox.send(News::Failed(failure(&error, worker.maps.culprit))).await;
                // A worker does not outlive a failed attempt, but exiting now could overtake the message.
                orders.until_end().await?;
                // The master has the cause. The node adds the tail of stderr only to a failure.
                return Ok(ExitCode::FAILURE);
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The master's stream, or why it broke.
struct Orders(Result<Streaming<ToWorker>, String>);

impl Orders {
    async fn next(&mut self) -> Result<Option<Order>> {
        loop {
            let stream = self.0.as_mut().map_err(|cause| anyhow!("lost the master: {cause}"))?;
            match stream.message().await {
                Ok(message) => return Ok(message.and_then(|message| message.order)),
                Err(status) => self.0 = Err(channel::describe(&status)),
            }
        }
    }

    async fn until_end(&mut self) -> Result<()> {
        while self.next().await?.is_some() {}
        Ok(())
    }

    /// Runs user code, unless the master goes away or gives the attempt up first.
    async fn meanwhile<T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        tokio::select! {
            done = spawn_blocking(work) => done?,
            end = self.until_end() => Err(end.err().unwrap_or_else(|| anyhow!("the master gave the attempt up"))),
        }
    }
}

struct Outbox(mpsc::Sender<FromWorker>);

impl Outbox {
    async fn send(&self, news: News) -> Result<()> {
        self.0.send(FromWorker { news: Some(news) }).await.map_err(|_| anyhow!("lost the master"))
    }

    /// Returns when the master is gone.
    async fn report_progress(&self, progress: &Progress, timeout_millis: u64) {
        let (began, mut reported) = (Instant::now(), Snapshot::default());
        let timeout = if timeout_millis == 0 { Duration::MAX } else { Duration::from_millis(timeout_millis) };
        let interval =
            || (began.elapsed().min(timeout) / 20).clamp(PROGRESS_INTERVAL, LONGEST_PROGRESS_INTERVAL);
        while tokio::time::timeout(interval(), self.0.closed()).await.is_err() {
            let now = progress.snapshot();
            let news = match now == reported {
                true => News::Alive(Empty {}),
                false => News::Progress(wire::Progress { share: now.share(), size: now.size }),
            };
            if self.0.try_send(FromWorker { news: Some(news) }).is_ok() {
                reported = now;
            }
        }
    }
}

fn cause_of(error: &Error) -> String {
    format!("{error:#}").chars().take(4000).collect()
}

fn is_out_of_space(error: &Error) -> bool {
    let causes = error.chain().filter_map(|cause| cause.downcast_ref::<std::io::Error>());
    causes.map(std::io::Error::kind).any(|kind| kind == std::io::ErrorKind::StorageFull)
}

fn failure(error: &Error, culprit: Option<u32>) -> Failed {
    let unreadable = error.downcast_ref::<UnreadableMaps>().map_or(&[][..], |maps| &maps.0);
    Failed {
        cause: cause_of(error),
        culprit,
        permanent: error.is::<Permanent>(),
        unreadable_maps: unreadable.iter().map(|attempt| attempt.to_string()).collect(),
    }
}

struct Worker {
    job: Arc<Job>,
    context: Arc<JobContext>,
    shared: PathBuf,
    shuffle: Shuffle,
    maps: Maps,
}

impl Worker {
    async fn run(&mut self, assignment: Assignment, orders: &mut Orders, outbox: &Outbox) -> Result<Done> {
        let Assignment { attempt, task: number, work, output_file: part } = assignment;
        let (job, context) = (self.job.clone(), self.context.clone());
        let mut maps = std::mem::take(&mut self.maps);
        let cpu_before = usage()?.0;
        let (mut done, peak) = match work.context("the assignment names no work")? {
            Work::Map(work) => {
                self.shuffle.release_memory();
                let files = MapFiles::new(&self.shared, &attempt);
                let map = move || {
                    let task = Task::of_attempt(context, attempt);
                    Ok((maps.run(&job, task, number, work, &files, &part), maps))
                };
                let done;
                (done, self.maps) = orders.meanwhile(map).await?;
                (done?, PEAK_MAP_MEMORY)
            }
            Work::ReduceOfMaps(count) => {
                drop(maps);
                let gathered = self.shuffle.gather(number, count, orders, outbox).await?;
                let reduce = move || {
                    let task = Task::of_attempt(context, attempt);
                    task.count(SHUFFLED_IN_PLACE, gathered.bytes_in_place);
                    task.count(SHUFFLED_OVER_NETWORK, gathered.bytes_fetched);
                    job.run_reduce(task, number, count, gathered.runs, &part)
                };
                (orders.meanwhile(reduce).await?, PEAK_REDUCE_MEMORY)
            }
        };
        let (cpu, memory) = usage()?;
        let counter = |(group, name): Standard, value| ryarn_proto::Counter {
            group: group.into(),
            name: name.into(),
            value,
        };
        done.counters.extend([counter(CPU_MILLIS, cpu - cpu_before), counter(peak, memory)]);
        Ok(done)
    }
}

/// The CPU time in milliseconds of the process and its ended children, and the peak resident bytes of any one.
fn usage() -> Result<(i64, i64)> {
    let (own, children) = (getrusage(UsageWho::RUSAGE_SELF)?, getrusage(UsageWho::RUSAGE_CHILDREN)?);
    let time = own.user_time() + own.system_time() + children.user_time() + children.system_time();
    Ok((time.num_milliseconds(), own.max_rss().max(children.max_rss()) * 1024))
}
