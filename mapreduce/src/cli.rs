//! The `ryarn mr` commands.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Subcommand};
use ryarn_client::{Cluster, Error};

use crate::builtin::{self, grep, sort, tera, wordcount};
use crate::client::{JobOptions, Programs};
use crate::program::{OWN_EXECUTABLE, exec, fail, serve};
use crate::{Driver, Request};

/// The jobs.
#[derive(Subcommand, Debug)]
pub enum Command {
    /// Count words, which are separated by spaces, tabs, form feeds and line ends
    Wordcount(Files),
    /// Sort lines by their bytes
    Sort(Files),
    /// Count the matches of a regular expression, most frequent first
    Grep(Grep),
    /// Generate the 100-byte records of the standard sorting benchmark
    Teragen(Teragen),
    /// Sort teragen's records
    Terasort(Files),
    /// Check that terasort's output is in order, and write its checksum
    Teravalidate(Files),
    /// Run a job whose mapper and reducer are commands, with the flags of Hadoop Streaming
    #[command(disable_help_flag = true)]
    Streaming(Streaming),
    /// Run a job program written in Rust
    Exec(Exec),
}

/// The arguments of a job that reads files.
#[derive(Args, Debug)]
pub struct Files {
    /// Files, globs, or folders with their subfolders; and last, the folder to create
    #[arg(value_name = "IN... OUT", required = true)]
    paths: Vec<OsString>,
    #[command(flatten)]
    options: JobOptions,
}

/// The arguments of `grep`.
#[derive(Args, Debug)]
pub struct Grep {
    /// A regular expression, as in Java but without look-around and back-references
    pattern: String,
    #[command(flatten)]
    files: Files,
}

/// The arguments of `teragen`.
#[derive(Args, Debug)]
pub struct Teragen {
    /// How many, such as 10000 or 10k; also m, b and t
    #[arg(value_parser = tera::parse_rows)]
    rows: u64,
    /// The folder to create
    out: OsString,
    #[command(flatten)]
    options: JobOptions,
}

/// The arguments of `streaming`, which has a parser of its own.
#[derive(Args, Debug)]
pub struct Streaming {
    /// `-help` lists them
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    flags: Vec<OsString>,
}

/// The arguments of `exec`.
#[derive(Args, Debug)]
pub struct Exec {
    /// The executable, and then its arguments, among which job options may be too
    #[arg(value_name = "PROGRAM [ARGS]", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    options: JobOptions,
}

/// Runs a command to its end. `cluster` is called once the job's input and output have been checked.
pub fn run(command: Command, cluster: impl FnOnce() -> Result<Cluster, Error>) -> ExitCode {
    let driver = |cluster, options, paths| {
        let programs = Programs { ryarn: OWN_EXECUTABLE.into(), own: None };
        Driver::new(builtin::jobs(), options, paths, programs, cluster)
    };
    let on_files = |cluster, name, Files { paths, options }| {
        driver(cluster, options, paths).exit_with(|driver| {
            let (inputs, output) = driver.inputs_and_output()?;
            driver.run(name, Request::files(inputs), output).map(drop)
        })
    };
    match command {
        Command::Wordcount(files) => on_files(cluster, wordcount::NAME, files),
        Command::Sort(files) => on_files(cluster, sort::NAME, files),
        Command::Terasort(files) => on_files(cluster, tera::SORT, files),
        Command::Teravalidate(Files { paths, options }) => {
            driver(cluster, options, paths).exit_with(tera::validate)
        }
        Command::Grep(Grep { pattern, files: Files { paths, options } }) => {
            driver(cluster, options, paths).exit_with(|driver| grep::drive(driver, &pattern))
        }
        Command::Teragen(Teragen { rows, out, options }) => driver(cluster, options, Vec::new())
            .exit_with(|driver| driver.run(tera::GENERATE, Request::rows(rows), out).map(drop)),
        Command::Streaming(Streaming { flags }) => crate::streaming::run(flags, cluster, None).into(),
        Command::Exec(Exec { command, options }) => cluster()
            .and_then(|cluster| exec(&command[0], &options, &command[1..], &cluster))
            .unwrap_or_else(|error| fail(&error)),
    }
}

/// Runs the tasks of a built-in job, in a container or for `--rerun`.
pub fn worker() -> ExitCode {
    serve(builtin::jobs())
}
