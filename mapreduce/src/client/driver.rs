//! The part of a program that runs on the submitter's machine.

use std::ffi::{OsStr, OsString};
use std::process::ExitCode;
use std::rc::Rc;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use ryarn_client::{Cluster, Error, Interrupts};
use ryarn_storage::{Location, Storage};

use super::intermediate::{Intermediate, Intermediates};
use super::rerun::{Attempt, CommandLine, Target, rerun};
use super::session::{FindCluster, Session, Started};
use super::staging::{Place, ensure_free};
use super::submit::Keyed;
use super::{Console, Event, JobOptions, Planned, Programs, Request};
use crate::{Counters, Job};

/// Submits a program's jobs, one after another. [`main`](crate::main) hands it to the program.
pub struct Driver<'a> {
    jobs: Vec<Rc<Job>>,
    options: JobOptions,
    arguments: Vec<OsString>,
    programs: Programs,
    find_cluster: Option<FindCluster<'a>>,
    session: Option<Rc<Session>>,
    intermediates: Intermediates,
    pub(crate) console: Console<'a>,
    /// The words after `ryarn` that run this command again.
    pub(crate) command: Vec<OsString>,
    /// How many jobs came before the next.
    step: u32,
    /// Whether any work has been started, after which an error is no refusal.
    pub(crate) has_begun: bool,
    /// The attempt that has failed the latest job.
    blamed: Option<Target>,
    rerun_outcome: Option<Result<()>>,
}

impl<'a> Driver<'a> {
    pub(crate) fn new(
        jobs: Vec<Job>,
        mut options: JobOptions,
        arguments: Vec<OsString>,
        programs: Programs,
        find_cluster: impl FnOnce() -> Result<Cluster, Error> + 'a,
    ) -> Self {
        if options.rerun.is_some() {
            (options.key, options.detach) = (None, false);
        }
        let exec = |_| ["mr".into(), "exec".into(), env::current_exe().unwrap_or_default().into()];
        Self {
            jobs: jobs.into_iter().map(Rc::new).collect(),
            command: programs.own.iter().flat_map(exec).chain(env::args_os().skip(1)).collect(),
            options,
            arguments,
            programs,
            find_cluster: Some(Box::new(find_cluster)),
            session: None,
            intermediates: Intermediates::default(),
            console: Console::default(),
            step: 0,
            has_begun: false,
            blamed: None,
            rerun_outcome: None,
        }
    }

    pub(crate) fn exit_with(mut self, drive: impl FnOnce(&mut Self) -> Result<()>) -> ExitCode {
        self.conduct(drive).map_or_else(|error| error.exit_code(), |()| ExitCode::SUCCESS)
    }

    /// Runs `drive`, and shows its error.
    pub(crate) fn conduct(&mut self, drive: impl FnOnce(&mut Self) -> Result<()>) -> Result<(), Error> {
        let outcome = drive(self).and_then(|()| match &self.options.rerun {
            Some(target) => bail!("the command has no job {} to rerun a task of", target.step + 1),
            None => Ok(()),
        });
        let Err(error) = self.rerun_outcome.take().unwrap_or(outcome) else {
            self.intermediates.remove_spent();
            return Ok(());
        };
        self.console.tell(Event::Error(&format!("{error:#}")));
        if let Some(target) = self.blamed.take() {
            let advice = self.command_line(&target).advice(&target);
            self.console.tell(Event::Advice(&advice));
        }
        let otherwise = if self.has_begun { Error::Failed } else { Error::Refused };
        Err(error.downcast().unwrap_or_else(|error| otherwise(format!("{error:#}"))))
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
        let output = Storage::from_environment(self.options.settings().0).locate(output)?;
        if self.options.rerun.is_none() && !self.next_job_has_run()? {
            ensure_free(&output)?;
        }
        self.intermediates.add(output, self.options.key.as_ref())
    }

    /// Runs the job called `job` to its end, with its progress on stderr. The folder `output` appears whole
    /// or not at all.
    ///
    /// With `--detach`, this returns once the job is submitted, and the counters are empty. With `--key`, it
    /// follows the job that an earlier run of the command submitted, if there is one. With `--rerun`, it runs one
    /// task of the job that is named, and then returns an error, which is to end the program.
    pub fn run(&mut self, job: &str, request: Request, output: impl AsRef<OsStr>) -> Result<Counters> {
        ensure!(
            !(self.options.detach && self.has_begun),
            "--detach leaves one job running, and this program has more"
        );
        ensure!(
            self.options.debugger.is_none() || self.options.rerun.is_some(),
            "--debugger needs --rerun ATTEMPT, which a failed job prints"
        );
        let job = self.job_called(job)?;
        self.intermediates.remove_spent();
        self.blamed = None;
        let counters = self.run_step(&job, &request, output.as_ref());
        self.step += 1;
        counters
    }

    fn job_called(&self, name: &str) -> Result<Rc<Job>> {
        let mut named = self.jobs.iter().filter(|job| job.name == name);
        let job = named.next().with_context(|| format!("the program has no job called {name:?}"))?;
        ensure!(named.next().is_none(), "the program has two jobs called {name:?}; rename one");
        Ok(job.clone())
    }

    fn run_step(&mut self, job: &Job, request: &Request, output: &OsStr) -> Result<Counters> {
        let settings = self.options.settings();
        let storage = request.storage(&settings);
        let output = storage.locate(output)?;
        match &self.options.rerun {
            Some(Target { step, attempt }) if *step <= self.step => {
                self.rerun_outcome.get_or_insert_with(|| {
                    let planned = Planned::with_storage(job, request, settings, storage)?;
                    self.has_begun = true;
                    rerun(&planned, &output, attempt, self.options.debugger.as_ref(), &mut self.console)
                });
                bail!("--rerun runs one task, and nothing after it");
            }
            Some(_) if output.find()?.is_some() => return Ok(Counters::default()),
            _ => {}
        }
        let started = self.start(job, request, &output, storage)?;
        self.has_begun = true;
        let mut counters = Counters::default();
        if let (true, Started::Submitted { id, .. } | Started::Attached(id)) = (self.options.detach, &started)
        {
            self.console.tell(Event::Detached(*id));
            return Ok(counters);
        }
        let outcome = self.session()?.follow(started, &mut self.console);
        if let Err(Error::Failed(cause)) = &outcome {
            self.blamed = Attempt::blamed_in(cause).map(|attempt| Target { step: self.step, attempt });
        }
        counters.add_all(outcome?.report.unwrap_or_default().counters);
        Ok(counters)
    }

    /// Submits the job, unless an earlier command with the same key has.
    fn start(
        &mut self,
        job: &Job,
        request: &Request,
        output: &Location,
        storage: Storage,
    ) -> Result<Started> {
        let Some(key) = self.options.key.as_ref().map(|key| key.step(self.step)) else {
            return self.submit(job, request, output, storage, None);
        };
        let program = self.session()?.shipped.own_hash().to_owned();
        let fingerprint = request.fingerprint(job, &program, self.options.settings(), output, &storage)?;
        let keyed = Keyed { key, fingerprint };
        if let Some(attached) = self.attach(job, &keyed, output)? {
            return Ok(attached);
        }
        self.submit(job, request, output, storage, Some(&keyed)).or_else(|error| match error.downcast_ref() {
            Some(Error::Unreachable(_) | Error::Killed(_)) => Err(error),
            // Another client may have taken the key meanwhile, and even have made the output.
            _ => self.attach(job, &keyed, output)?.ok_or(error),
        })
    }

    fn attach(&mut self, job: &Job, keyed: &Keyed, output: &Location) -> Result<Option<Started>> {
        let lasting = Some(output).filter(|output| !self.intermediates.is_resumable(output));
        let Some(id) = self.session()?.holder(keyed, lasting)? else { return Ok(None) };
        self.console.tell(Event::Attached { id, name: job.name, key: &keyed.key.text });
        Ok(Some(Started::Attached(id)))
    }

    fn next_job_has_run(&mut self) -> Result<bool> {
        let key = self.options.key.as_ref().map(|key| key.step(self.step));
        key.map_or(Ok(false), |key| self.session()?.is_held(&key))
    }

    fn submit(
        &mut self,
        job: &Job,
        request: &Request,
        output: &Location,
        storage: Storage,
        keyed: Option<&Keyed>,
    ) -> Result<Started> {
        // Planning may be interrupted at once, unless that would leave a folder behind.
        let early_interrupts = (!self.intermediates.is_empty()).then(Interrupts::listen);
        ensure_free(output)?;
        let place = Place::check(output.clone())?;
        let planned = Planned::with_storage(job, request, self.options.settings(), storage)?;
        let session = self.session()?;
        for (key, known) in planned.settings.near_misses().filter(|_| !self.has_begun) {
            self.console
                .tell(Event::Warning(&format!("ryarn does not read -D {key}; did you mean {known}?")));
        }
        let interrupts = early_interrupts.unwrap_or_else(Interrupts::listen)?;
        session.submit(planned, &place, keyed, interrupts, &mut self.console)
    }

    fn session(&mut self) -> Result<Rc<Session>> {
        if let Some(find_cluster) = self.find_cluster.take() {
            let session = Session::open(&self.programs, find_cluster, &self.options)?;
            self.console.tell(Event::Note(&format!("Using {}.", session.cluster.description)));
            self.session = Some(Rc::new(session));
        }
        self.session.clone().context("the cluster is not usable")
    }

    /// This command, in a form that works in another of the user's shells.
    fn command_line(&self, target: &Target) -> CommandLine {
        let site = Storage::from_environment(self.options.settings().0).site_folder();
        // The jobs before the target's may have to run again.
        let cluster = self.session.as_ref().map(|session| &session.cluster).filter(|_| target.step > 0);
        let variables = [
            ("HADOOP_CONF_DIR", site.map(Into::into)),
            ("HADOOP_USER_NAME", env::var_os("HADOOP_USER_NAME")),
            ("RYARN_CONFIG", cluster.filter(|it| !it.embedded).map(|it| it.config_path.clone().into())),
        ];
        let ryarn = fs::canonicalize(&self.programs.ryarn).unwrap_or_else(|_| "ryarn".into());
        CommandLine {
            folder: env::current_dir().unwrap_or_else(|_| ".".into()),
            variables: variables.into_iter().filter_map(|(name, value)| Some((name, value?))).collect(),
            words: [ryarn.into()].into_iter().chain(self.command.iter().cloned()).collect(),
        }
    }
}
