//! One run of a command under a debugger.
//!
//! Its stdin and stdout are files, so the debugger has the terminal, and can start it again on the same data.
//! It starts when all its input is there, so a mapper's debugger has ended before a combiner's begins.

use std::env;
use std::io::{BufWriter, PipeReader, Write};
use std::os::fd::OwnedFd;

use anyhow::{Context, Result, ensure};
use ryarn_client::{Interrupts, note};
use tempfile::NamedTempFile;

use super::Environment;
use super::lines::LinePipe;
use super::program::Program;
use crate::Task;
use crate::client::rerun::{DEBUGGER_VARIABLE, Debugger};
use crate::streaming::pairs::Sink;
use crate::streaming::spec::Command;

pub(in crate::streaming) struct Debugged<'a> {
    command: &'a Command,
    debugger: Debugger,
    environment: &'a Environment,
    stdin: BufWriter<NamedTempFile>,
    stdout: NamedTempFile,
}

impl<'a> Debugged<'a> {
    /// `None` unless the task is being rerun with a debugger.
    pub fn if_asked(task: &Task, command: &'a Command, environment: &'a Environment) -> Result<Option<Self>> {
        let Some(debugger) = env::var(DEBUGGER_VARIABLE).ok().and_then(|text| text.parse().ok()) else {
            return Ok(None);
        };
        let file = |name| NamedTempFile::with_prefix_in(name, &task.job.scratch);
        let (stdin, stdout) = (BufWriter::new(file("stdin-")?), file("stdout-")?);
        Ok(Some(Self { command, debugger, environment, stdin, stdout }))
    }

    pub fn write(&mut self, lines: &[u8]) -> Result<()> {
        self.stdin.write_all(lines).with_context(|| format!("cannot save the input of {}", self.command))
    }

    /// Runs the debugger, and takes what the script printed.
    pub fn finish(&mut self, out: &mut dyn Sink) -> Result<()> {
        self.stdin.flush()?;
        let Self { command, debugger, environment, .. } = &*self;
        let (stdin, stdout) = (self.stdin.get_ref().path(), self.stdout.path());
        note(&format!("Debugging {command}.\n  stdin:  {}\n  stdout: {}", stdin.display(), stdout.display()));
        let run = || {
            let program = Program::find(&command.text, environment)?;
            let mut process = debugger.around_script(&program.with_interpreter()?, stdin, stdout)?;
            // Ctrl-C is the debugger's to answer.
            let _ignored = Interrupts::listen()?;
            anyhow::Ok(program.surround(&mut process).status()?)
        };
        let status = run().with_context(|| format!("cannot run {command} under {debugger}"))?;
        ensure!(status.success() || !command.must_succeed, "{command} under {debugger} ended with {status}");

        let mut printed = LinePipe::new(PipeReader::from(OwnedFd::from(self.stdout.reopen()?)));
        while printed.descriptor().is_some() {
            printed.read(|data, lines| out.push_lines(&command.stdout, data, lines))?;
        }
        Ok(())
    }
}
