//! The `ryarn` executable: the command line, and dispatch to the part that does the work.

mod addresses;
mod daemons;
mod discovery;
mod embedded;
mod hadoop_ports;
mod init;
mod join;
mod keys;
mod layout;
mod logging;
mod readiness;
mod state;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use ryarn_client::{Cluster, Error, commands, note};
use ryarn_hadoop_compat::commands::{self as hadoop, Answer, home};
use ryarn_hadoop_compat::container;

use crate::embedded::Embedded;

/// Hadoop YARN and MapReduce in one executable
#[derive(Parser)]
#[command(
    version,
    after_help = "With no cluster configured, `mr` and `run` use an embedded one:\n  \
        ryarn mr wordcount README.md out\n\n\
        Exit codes: 0 succeeded, 1 failed, 2 refused, 3 killed, 4 cluster unreachable."
)]
struct Arguments {
    /// The cluster's client.toml, or a daemon's own file
    ///
    /// Without it, a client uses $RYARN_CONFIG, then the cluster that $HADOOP_HOME remembers, then
    /// ryarn/client.toml in your config folder, then /etc/ryarn/client.toml.
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a MapReduce job
    #[command(subcommand)]
    Mr(ryarn_mapreduce::cli::Command),
    /// Run copies of any command in containers, and print their output
    Run(ryarn_client::run::Options),
    #[command(flatten)]
    Client(commands::Command),
    /// Write a folder with the `hadoop`, `mapred` and `yarn` commands, for Spark, Java jobs, mrjob and scripts
    HadoopHome(home::Options),
    /// Write the keys and configuration files of a new cluster
    Init(init::Options),
    /// Make this machine a node, and start it
    Join(join::Options),
    /// Run all the daemons of a folder that `init` wrote, in the foreground
    Up {
        /// The folder
        dir: PathBuf,
        #[command(flatten)]
        log: logging::Options,
    },
    /// Run the ResourceManager that --config describes, in the foreground
    Resourcemanager(logging::Options),
    /// Run the NodeManager that --config describes, in the foreground
    Nodemanager {
        /// The cgroup to use if the file names none
        #[arg(long, value_name = "DIR")]
        cgroup: Option<PathBuf>,
        #[command(flatten)]
        log: logging::Options,
    },
    /// Export or import the state of the ResourceManager that --config describes
    #[command(subcommand)]
    State(state::Command),
    /// Print the script with which a shell completes ryarn's commands
    Completions { shell: clap_complete::Shell },
    /// Write a manual page for each command into a folder
    #[command(hide = true)]
    ManPages { dir: PathBuf },
}

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    // What ryarn starts for itself comes first: these lie on every job's path, and some fork, so no parser
    // is built and no thread exists before them.
    let outcome = match arguments.get(1).and_then(|name| name.to_str()) {
        Some("keeper") => return ryarn_nodemanager::keeper_main(arguments[2..].to_vec()),
        Some("mr-master") => return ryarn_mr_appmaster::master_main(),
        Some("mr-cleanup") => return ryarn_mr_appmaster::cleanup_main(),
        Some("mr-worker") => return ryarn_mapreduce::cli::worker(),
        Some(ryarn_client::run::MASTER_COMMAND) => ryarn_client::run::master_main(),
        Some(hadoop::SUBCOMMAND) => match hadoop::run(&arguments[2..], discovery::require(None)) {
            Answer::Exit(code) => Ok(code),
            Answer::Job(job) => on_a_cluster(None, |cluster| job.run(cluster)),
        },
        Some(container::SUBCOMMAND) => return container::main(),
        Some(embedded::SUBCOMMAND) => embedded::serve(),
        _ => run(Arguments::parse_from(arguments)),
    };
    outcome.unwrap_or_else(report)
}

fn run(Arguments { config, command }: Arguments) -> Result<ExitCode, Error> {
    let config = config.as_deref();
    match command {
        Command::Mr(command) => on_a_cluster(config, |cluster| ryarn_mapreduce::cli::run(command, cluster)),
        Command::Run(options) => {
            on_a_cluster(config, |cluster| ryarn_client::run::run(options, cluster).unwrap_or_else(report))
        }
        Command::Client(command) => commands::run(command, &discovery::require(config)?),
        Command::HadoopHome(options) => {
            home::write(&options, discovery::find(config)).map(|()| ExitCode::SUCCESS).map_err(refused)
        }
        Command::Init(options) => init::run(&options).map_err(refused),
        Command::Join(options) => join::run(&options),
        Command::Up { dir, log } => daemons::up(&dir, log),
        Command::Resourcemanager(log) => {
            daemons::resourcemanager(own_file(config, layout::RESOURCEMANAGER_FILE)?, log)
        }
        Command::Nodemanager { cgroup, log } => {
            daemons::nodemanager(own_file(config, "node-N.toml")?, cgroup, log)
        }
        Command::State(command) => state::run(&command, own_file(config, layout::RESOURCEMANAGER_FILE)?),
        Command::Completions { shell } => {
            // The generator panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "ryarn", &mut script);
            std::io::stdout().write_all(&script).map(|()| ExitCode::SUCCESS).map_err(failed)
        }
        Command::ManPages { dir } => {
            clap_mangen::generate_to(Arguments::command(), dir).map(|()| ExitCode::SUCCESS).map_err(failed)
        }
    }
}

/// Runs `work` on the configured cluster, or else on an embedded one, which starts while the work is planned.
fn on_a_cluster(
    config: Option<&Path>,
    work: impl FnOnce(&dyn Fn() -> Result<Cluster, Error>) -> ExitCode,
) -> Result<ExitCode, Error> {
    if let Some(cluster) = discovery::find(config) {
        return Ok(work(&|| Ok(cluster.clone())));
    }
    let embedded = Embedded::spawn()?;
    let exit_code = work(&|| embedded.ready());
    embedded.finish();
    Ok(exit_code)
}

fn report(error: Error) -> ExitCode {
    note(&format!("error: {error}"));
    error.exit_code()
}

fn own_file<'a>(config: Option<&'a Path>, name: &str) -> Result<&'a Path, Error> {
    config.ok_or_else(|| Error::Refused(format!("add `--config DIR/{name}`, which `ryarn init DIR` writes")))
}

/// An error that came before any work, with its causes.
fn refused(error: impl Into<anyhow::Error>) -> Error {
    Error::Refused(format!("{:#}", error.into()))
}

/// An error that ended work under way, with its causes.
fn failed(error: impl Into<anyhow::Error>) -> Error {
    Error::Failed(format!("{:#}", error.into()))
}
