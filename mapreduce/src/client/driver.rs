//! The part of a program that runs on the submitter's machine.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use ryarn_client::{Client, Cluster, Error, Interrupts};
use ryarn_storage::Storage;
use tokio::runtime::Runtime;

use super::staging::{FreePlace, Hidden};
use super::submit::{Shipped, submit};
use super::{Console, Event, JobOptions, Planned, Programs, Request};
use crate::{Counters, Job};

type FindCluster<'a> = Box<dyn FnOnce() -> Result<Cluster, Error> + 'a>;

/// Submits a program's jobs, one after another.
pub struct Driver<'a> {
    jobs: Vec<Job>,
    options: JobOptions,
    arguments: Vec<OsString>,
    programs: Programs,
    find_cluster: Option<FindCluster<'a>>,
    session: Option<Session>,
    pub(crate) console: Console<'a>,
    pub(crate) submitted: bool,
    has_intermediates: bool,
}

struct Session {
    shipped: Shipped,
    client: Client,
    runtime: Runtime,
    embedded: bool,
}

/// A place for one job's output that the next job reads. It is removed when this is dropped.
pub struct Intermediate {
    path: PathBuf,
    _folder: Hidden,
}

impl AsRef<OsStr> for Intermediate {
    fn as_ref(&self) -> &OsStr {
        self.path.as_os_str()
    }
}

impl<'a> Driver<'a> {
    pub(crate) fn new(
        jobs: Vec<Job>,
        options: JobOptions,
        arguments: Vec<OsString>,
        programs: Programs,
        find_cluster: impl FnOnce() -> Result<Cluster, Error> + 'a,
    ) -> Self {
        let find_cluster: Option<FindCluster> = Some(Box::new(find_cluster));
        Self {
            jobs,
            options,
            arguments,
            programs,
            find_cluster,
            session: None,
            console: Console::default(),
            submitted: false,
            has_intermediates: false,
        }
    }

    /// Runs `drive`, and shows its error, which is a refusal if no job had been submitted.
    pub(crate) fn exit_with(mut self, drive: impl FnOnce(&mut Self) -> Result<()>) -> ExitCode {
        let Err(error) = drive(&mut self) else { return ExitCode::SUCCESS };
        self.console.tell(Event::Error(&format!("{error:#}")));
        let otherwise = if self.submitted { Error::Failed } else { Error::Refused };
        error.downcast().unwrap_or_else(|_| otherwise(String::new())).exit_code()
    }

    /// The program's arguments, less the options that every job takes.
    pub fn arguments(&self) -> &[OsString] {
        &self.arguments
    }

    /// Reads the arguments as `IN... OUT`.
    pub fn inputs_and_output(&self) -> Result<(Vec<OsString>, OsString)> {
        match self.arguments.split_last() {
            Some((output, inputs)) if !inputs.is_empty() => Ok((inputs.to_vec(), output.clone())),
            _ => bail!("give one or more inputs, and then the output"),
        }
    }

    /// Makes a hidden place for data on its way to `output`, and checks already that `output` is free.
    pub fn intermediate(&mut self, output: impl AsRef<OsStr>) -> Result<Intermediate> {
        ensure!(
            !self.options.detach,
            "this is a chain of jobs, which the client starts in turn; leave out --detach"
        );
        let storage = Storage::from_environment(self.options.settings().0);
        let folder = FreePlace::check(&storage, output.as_ref())?.hidden_neighbour("intermediate")?;
        self.has_intermediates = true;
        Ok(Intermediate { path: folder.location.join("parts").url(), _folder: folder })
    }

    /// Runs the job called `job` to its end, with its progress on stderr. The folder `output` appears whole
    /// or not at all. With `--detach`, this returns once the job is submitted, and the counters are empty.
    pub fn run(&mut self, job: &str, request: Request, output: impl AsRef<OsStr>) -> Result<Counters> {
        let detach = self.options.detach;
        ensure!(!(detach && self.submitted), "--detach leaves one job running, and this program has more");
        let mut named = self.jobs.iter().filter(|known| known.name == job);
        let job = named.next().with_context(|| format!("the program has no job called {job:?}"))?;
        ensure!(named.next().is_none(), "the program has two jobs called {:?}; rename one", job.name);
        // Planning may be interrupted at once, unless that would leave a folder behind.
        let early_interrupts = self.has_intermediates.then(Interrupts::listen);
        let storage = request.storage(&self.options.settings());
        let output = FreePlace::check(&storage, output.as_ref())?;
        let planned = Planned::with_storage(job, &request, self.options.settings(), storage)?;
        let name = job.name;

        if let Some(find_cluster) = self.find_cluster.take() {
            self.session = Some(Session::open(&self.programs, find_cluster, detach, &mut self.console)?);
        }
        let Session { shipped, client, runtime, embedded } =
            self.session.as_ref().context("the cluster is not usable")?;
        if !self.submitted {
            for (key, known) in planned.settings.near_misses() {
                self.console
                    .tell(Event::Warning(&format!("ryarn does not read -D {key}; did you mean {known}?")));
            }
        }
        let mut interrupts = early_interrupts.unwrap_or_else(Interrupts::listen)?;
        let mut staging = output.hidden_neighbour("staging")?;
        let summary = planned.summary();
        let id = runtime.block_on(async {
            tokio::select! {
                id = submit(client, shipped, planned, &output.location, &staging.location) => id,
                // Should the submission have arrived, its master finds no staging folder, and gives up.
                _ = interrupts.next() => Err(Error::Killed(format!("{name} was interrupted before it started")).into()),
            }
        })?;
        // From here on, the application removes it.
        staging.is_kept = true;
        self.submitted = true;
        self.console.tell(Event::Submitted { id, name, summary: &summary });

        let mut counters = Counters::default();
        if detach {
            self.console.tell(Event::Detached(id));
        } else {
            let outcome = runtime.block_on(self.console.follow(client, id, &mut interrupts));
            let application = outcome.map_err(with_memory_remedy).inspect_err(|error| {
                // A full disk, or the death of an embedded cluster, may have stopped its clean-up.
                staging.is_kept = !(matches!(error, Error::Failed(_)) || *embedded);
            })?;
            counters.add_all(application.report.unwrap_or_default().counters);
        }
        Ok(counters)
    }
}

/// The cluster reports a master's memory kill, and knows nothing of the setting.
fn with_memory_remedy(error: Error) -> Error {
    let sign = format!("the last one ended so: exit status {}", ryarn_proto::exit_status::OVER_MEMORY);
    match error {
        Error::Failed(cause) if cause.contains(&sign) => Error::Failed(format!(
            "{cause}\nGive the master more memory with -D {}=MIB",
            crate::settings::MASTER_MEMORY
        )),
        other => other,
    }
}

impl Session {
    fn open(
        programs: &Programs,
        find_cluster: FindCluster,
        detach: bool,
        console: &mut Console,
    ) -> Result<Self> {
        // An embedded cluster is starting meanwhile.
        let shipped = programs.ship()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let cluster = find_cluster()?;
        ensure!(
            !(detach && cluster.embedded),
            "--detach needs a cluster that outlives the command; make one with `ryarn init` and `ryarn up`"
        );
        console.tell(Event::Note(&format!("Using {}.", cluster.description)));
        let client = runtime.block_on(async { Client::open(&cluster.config_path) })?;
        let client = if cluster.embedded { client.without_patience() } else { client };
        Ok(Self { shipped, client, runtime, embedded: cluster.embedded })
    }
}
