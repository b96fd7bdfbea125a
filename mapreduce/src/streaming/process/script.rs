//! One run of a mapper's, combiner's or reducer's command.
//!
//! The task's own thread serves all three pipes: whenever stdin is full, it takes what the script printed.

use std::io::{self, ErrorKind, PipeWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::wait::{Id, WaitPidFlag, waitid, waitpid};

use super::Environment;
use super::lines::LinePipe;
use super::program::Program;
use super::stderr::Stderr;
use crate::Task;
use crate::streaming::pairs::{Sink, Splitter};
use crate::streaming::spec::Command;

/// Lets the script and the task each work for long before they wait for the other, and stays in the cache.
const PIPE_BYTES: i32 = 256 << 10;
/// A pipe's end shows that the script has exited, unless a descendant holds it open. This covers that case.
const EXIT_CHECK_MILLIS: u8 = 100;
/// An interpreter moves a few kilobytes at a time, and waking up for each costs more than handling them. After
/// this many turns in a row that moved little, the task lets the pipes fill and empty for a moment first. They hold
/// enough for the script to go on meanwhile.
const SMALL_TURNS: u32 = 16;
const SMALL_TURN_BYTES: usize = 120 << 10;
const GATHERING: Duration = Duration::from_millis(2);
/// A longer line of stderr is logged in pieces.
const LONGEST_STDERR_LINE: usize = 1 << 20;
/// Enough to empty a pipe, and an end to reading from a descendant that goes on writing.
const LAST_READS: usize = 8;

pub(in crate::streaming) struct Script<'a> {
    task: &'a Task,
    command: &'a Command,
    program: Program<'a>,
    child: Child,
    status: Option<ExitStatus>,
    /// `None` once the script takes no more.
    stdin: Option<PipeWriter>,
    stdout: LinePipe,
    stderr: LinePipe,
    said: Stderr<'a>,
    /// The bytes that went through any pipe since the last wait.
    moved: usize,
    small_turns: u32,
}

impl<'a> Script<'a> {
    pub fn start(task: &'a Task, command: &'a Command, environment: &'a Environment) -> Result<Self> {
        let start = || {
            let program = Program::find(&command.text, environment)?;
            let (stdin, stdout, stderr) = (io::pipe()?, io::pipe()?, io::pipe()?);
            for ours in [stdin.1.as_fd(), stdout.0.as_fd(), stderr.0.as_fd()] {
                fcntl(ours, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
                // A user's pipes have a quota, and small ones work too.
                let _ = fcntl(ours, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES));
            }
            anyhow::Ok(Self {
                task,
                command,
                child: program.start(&stdin.0, &stdout.1, &stderr.1)?,
                program,
                status: None,
                stdin: Some(stdin.1),
                stdout: LinePipe::new(stdout.0),
                stderr: LinePipe::new(stderr.0),
                said: Stderr::new(task),
                moved: 0,
                small_turns: 0,
            })
        };
        start().with_context(|| format!("{command} did not start"))
    }

    /// Drops the counters that the script reports from now on.
    pub fn ignore_counters(&mut self) {
        self.said.takes_counters = false;
    }

    /// Writes whole lines to stdin. A script may stop reading, as `head` does: its exit status alone counts.
    pub fn write(&mut self, mut bytes: &[u8], out: &mut dyn Sink) -> Result<()> {
        while let Some(stdin) = self.stdin.as_mut().filter(|_| !bytes.is_empty()) {
            match stdin.write(bytes) {
                Ok(count) => (bytes, self.moved) = (&bytes[count..], self.moved + count),
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return self.finish(out),
                Err(error) => return Err(error).with_context(|| format!("cannot write to {}", self.command)),
            }
            if !bytes.is_empty() && !self.serve(out)? {
                return self.finish(out);
            }
        }
        Ok(())
    }

    /// Ends stdin, takes the rest of stdout, and waits for the exit.
    pub fn finish(&mut self, out: &mut dyn Sink) -> Result<()> {
        self.stdin = None;
        while self.serve(out)? {}
        for _ in 0..LAST_READS {
            self.stderr.read(|data, lines| self.said.take(data, lines))?;
        }
        self.stderr.cut(true, |data, lines| self.said.take(data, lines))?;
        self.status.filter(|_| self.has_failed()).map_or(Ok(()), |status| Err(self.failure(status)))
    }

    fn has_failed(&self) -> bool {
        self.command.must_succeed && self.status.is_some_and(|status| !status.success())
    }

    /// Waits until a pipe is ready, and takes what the script printed. Says whether more can come. As in a
    /// shell's pipeline, that is so while anything that the script started holds its stdout.
    fn serve(&mut self, out: &mut dyn Sink) -> Result<bool> {
        let (stdout, stderr) = (self.stdout.descriptor(), self.stderr.descriptor());
        if self.status.is_none() {
            let is_silent = self.stdin.is_none() && stdout.is_none() && stderr.is_none();
            self.status = if is_silent { Some(self.child.wait()?) } else { self.child.try_wait()? };
        }
        if self.has_failed() || self.status.is_some() && stdout.is_none() {
            return Ok(false);
        }
        // A combiner runs beside its mapper, whose exit status it must not take.
        if self.command.role != "combiner" {
            self.reap_orphans();
        }
        let was_small = std::mem::take(&mut self.moved) < SMALL_TURN_BYTES;
        self.small_turns = if was_small { self.small_turns.saturating_add(1) } else { 0 };
        if self.small_turns > SMALL_TURNS {
            std::thread::sleep(GATHERING);
        }
        let pipes = [(stdout, PollFlags::POLLIN), (stderr, PollFlags::POLLIN)];
        let pipes = pipes.into_iter().chain([(self.stdin.as_ref().map(AsFd::as_fd), PollFlags::POLLOUT)]);
        let mut pipes: Vec<_> = pipes.filter_map(|(pipe, event)| Some(PollFd::new(pipe?, event))).collect();
        match poll(&mut pipes, EXIT_CHECK_MILLIS) {
            Ok(0) | Err(Errno::EINTR) => return Ok(true),
            Ok(_) => self.task.job.progress.beat(),
            Err(error) => return Err(error).context("cannot wait for a script"),
        }
        let mut ready = pipes.iter().map(|pipe| pipe.any().unwrap_or(true));
        let [has_output, has_said] =
            [stdout, stderr].map(|pipe| pipe.is_some() && ready.next() == Some(true));
        if has_said {
            self.moved += self.stderr.read(|data, lines| self.said.take(data, lines))?;
            if self.stderr.unfinished_bytes() > LONGEST_STDERR_LINE {
                self.stderr.cut(true, |data, lines| self.said.take(data, lines))?;
            }
        }
        if has_output {
            self.take_output(&self.command.stdout, out)?;
        }
        Ok(true)
    }

    /// What a script leaves behind becomes the task's, and would hold a process id until the attempt ends.
    fn reap_orphans(&self) {
        let look_only = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        while let Some(ended) = waitid(Id::All, look_only).ok().and_then(|status| status.pid())
            && ended.as_raw() as u32 != self.child.id()
            && waitpid(ended, None).is_ok()
        {}
    }

    fn take_output(&mut self, splitter: &Splitter, out: &mut dyn Sink) -> Result<()> {
        self.moved += self.stdout.read(|data, lines| out.push_lines(splitter, data, lines))?;
        self.stdout.check_length(self.task.job.tuning.record_limit)
    }

    fn failure(&self, status: ExitStatus) -> Error {
        let end = match (
            status.code(),
            status.signal().and_then(|number| nix::sys::signal::Signal::try_from(number).ok()),
        ) {
            (Some(code), _) => format!("{} failed with code {code}", self.command),
            (_, Some(signal)) => format!("{} was ended by {signal}", self.command),
            _ => format!("{} ended with {status}", self.command),
        };
        // These are the codes of `env` for an interpreter that it cannot run.
        match matches!(status.code(), Some(126 | 127)).then(|| self.program.fault()).flatten() {
            Some(fault) => fault.context(end),
            None => anyhow!("{end}{}", self.said.last_words()),
        }
    }
}

impl Drop for Script<'_> {
    fn drop(&mut self) {
        if self.status.is_none() && self.child.kill().is_ok() {
            let _ = self.child.wait();
        }
    }
}
