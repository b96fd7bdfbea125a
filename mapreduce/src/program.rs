//! A job author's program: how `ryarn mr exec` starts it, and its `main`.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode};

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use ryarn_client::{Cluster, Error, Interrupts, note};

use crate::client::{JobOptions, Programs, rerun};
use crate::{Driver, Job, wire, worker};

const VERSION: &str = env!("CARGO_PKG_VERSION");
pub(crate) const VERSION_VARIABLE: &str = "RYARN_EXEC_VERSION";
const EXECUTABLE_VARIABLE: &str = "RYARN_EXEC_EXECUTABLE";
const DESCRIPTION_VARIABLE: &str = "RYARN_EXEC_CLUSTER";
const EMBEDDED_VARIABLE: &str = "RYARN_EXEC_EMBEDDED";
const CONFIG_VARIABLE: &str = "RYARN_CONFIG";
/// This process's executable, even if its file has been replaced since.
pub(crate) const OWN_EXECUTABLE: &str = "/proc/self/exe";

/// The whole of a job program's `main`. Under `ryarn mr exec` it calls `drive`, which submits some of
/// `jobs`; in a container it runs their tasks, and `drive` is not called.
///
/// ```no_run
/// use ryarn_mapreduce::{Job, Request};
///
/// fn count_then_rank(count: Job, rank: Job) -> std::process::ExitCode {
///     ryarn_mapreduce::main([count, rank], |driver| {
///         let (inputs, output) = driver.inputs_and_output()?;
///         let counts = driver.intermediate(&output)?;
///         driver.run("count", Request::files(inputs), &counts)?;
///         driver.run("rank", Request::files([&counts]), output).map(drop)
///     })
/// }
/// ```
pub fn main(jobs: impl IntoIterator<Item = Job>, drive: impl FnOnce(&mut Driver) -> Result<()>) -> ExitCode {
    let jobs = jobs.into_iter().collect();
    let mut arguments = env::args_os().skip(1).peekable();
    if env::var_os(VERSION_VARIABLE).is_none() && arguments.next_if_eq(wire::WORKER_COMMAND).is_some() {
        return serve(jobs);
    }
    let (options, arguments) = JobOptions::extract(arguments).unwrap_or_else(|error| error.exit());
    match handed_over() {
        Ok((programs, cluster)) => {
            Driver::new(jobs, options, arguments, programs, || Ok(cluster)).exit_with(drive)
        }
        Err(error) => fail(&error),
    }
}

/// Runs tasks: those of a master, or the one of `--rerun`.
pub(crate) fn serve(jobs: Vec<Job>) -> ExitCode {
    match &Vec::from_iter(env::args_os().skip(2))[..] {
        [] => worker::main(jobs),
        orders => rerun::task::main(jobs, orders)
            .map_or_else(|error| fail(&Error::Failed(format!("{error:#}"))), |()| ExitCode::SUCCESS),
    }
}

pub(crate) fn fail(error: &Error) -> ExitCode {
    note(&format!("error: {error}"));
    error.exit_code()
}

/// What [`exec`] told this program.
fn handed_over() -> Result<(Programs, Cluster), Error> {
    let variable = |name| {
        env::var_os(name).ok_or_else(|| {
            Error::Refused("this is a ryarn job; run it with `ryarn mr exec PROGRAM ARGS`".into())
        })
    };
    let version = variable(VERSION_VARIABLE)?;
    if version != VERSION {
        return Err(Error::Refused(format!(
            "this program was built for ryarn {VERSION}, and its master would be ryarn {}; rebuild it, or use that ryarn",
            version.display()
        )));
    }
    let programs =
        Programs { ryarn: variable(EXECUTABLE_VARIABLE)?.into(), own: Some(OWN_EXECUTABLE.into()) };
    let cluster = Cluster {
        config_path: variable(CONFIG_VARIABLE)?.into(),
        description: variable(DESCRIPTION_VARIABLE)?.to_string_lossy().into_owned(),
        embedded: variable(EMBEDDED_VARIABLE)? == "true",
    };
    Ok((programs, cluster))
}

pub(crate) fn end_with_parent(command: &mut Command) {
    // SAFETY: between fork and exec this makes one system call, and allocates nothing.
    unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)) };
}

/// Runs a job author's program as a child, since an embedded cluster must be cleared away after it.
pub(crate) fn exec(
    program: &OsString,
    options: &JobOptions,
    arguments: &[OsString],
    cluster: &Cluster,
) -> Result<ExitCode, Error> {
    let refused = |cause: std::io::Error| {
        Error::Refused(format!(
            "cannot run {}: {cause}; give the path of a built job, such as ./my-job",
            program.display()
        ))
    };
    let mut command = Command::new(program);
    command
        .args(options.to_arguments())
        .args(arguments)
        .env(VERSION_VARIABLE, VERSION)
        .env(EXECUTABLE_VARIABLE, env::current_exe().map_err(refused)?)
        .env(CONFIG_VARIABLE, std::path::absolute(&cluster.config_path).map_err(refused)?)
        .env(DESCRIPTION_VARIABLE, &cluster.description)
        .env(EMBEDDED_VARIABLE, cluster.embedded.to_string());
    end_with_parent(&mut command);

    let mut interrupts = Interrupts::listen().map_err(refused)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(refused)?;
    let status = runtime.block_on(async {
        let mut child = tokio::process::Command::from(command).spawn()?;
        loop {
            tokio::select! {
                status = child.wait() => return status,
                Ok(()) = interrupts.next() => {
                    // The id is known only until the child has been waited for, so it cannot be another's.
                    child.id().map(|id| kill(Pid::from_raw(id as i32), Signal::SIGTERM));
                }
            }
        }
    });
    let status = status.map_err(refused)?;
    match (status.code(), status.signal().and_then(|number| Signal::try_from(number).ok())) {
        (Some(code), _) => Ok(ExitCode::from(code as u8)),
        (_, Some(Signal::SIGINT | Signal::SIGTERM)) => {
            Err(Error::Killed(format!("{} was interrupted", program.display())))
        }
        _ => Err(Error::Failed(format!("{} ended with {status}", program.display()))),
    }
}
