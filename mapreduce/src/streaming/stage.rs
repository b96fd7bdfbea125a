//! Running a mapper, a combiner or a reducer over pairs.

use anyhow::Result;

use super::aggregate::Aggregator;
use super::pairs::{Joiner, Sink};
use super::process::{Debugged, Environment, Script};
use super::spec::Code;
use crate::Task;

/// How much is gathered for one write to a script.
const BATCH_BYTES: usize = 128 << 10;

/// Code at work, and where its pairs go.
pub(super) struct Stage<'a, S> {
    running: Running<'a>,
    out: &'a mut S,
}

enum Running<'a> {
    Identity,
    Aggregate(Aggregator),
    Script { process: Process<'a>, stdin: &'a Joiner, batch: Vec<u8> },
}

enum Process<'a> {
    Piped(Box<Script<'a>>),
    Debugged(Box<Debugged<'a>>),
}

impl<'a, S: Sink> Stage<'a, S> {
    pub fn start(
        task: &'a Task,
        code: &'a Code,
        environment: &'a Environment,
        out: &'a mut S,
    ) -> Result<Self> {
        let running = match code {
            Code::Identity => Running::Identity,
            Code::Aggregate { is_final } => Running::Aggregate(Aggregator::new(*is_final)),
            Code::Command(command) => {
                let process = match Debugged::if_asked(task, command, environment)? {
                    Some(debugged) => Process::Debugged(Box::new(debugged)),
                    None => Process::Piped(Box::new(Script::start(task, command, environment)?)),
                };
                Running::Script { process, stdin: &command.stdin, batch: Vec::new() }
            }
        };
        Ok(Self { running, out })
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        match &mut self.running {
            Running::Identity => self.out.push(key, value),
            Running::Aggregate(aggregator) => aggregator.push(key, value, self.out),
            Running::Script { stdin, batch, .. } => {
                stdin.join(key, value, batch);
                if batch.len() < BATCH_BYTES { Ok(()) } else { self.push_values(&[]) }
            }
        }
    }

    /// Whether [`Self::push_values`] will do.
    pub fn ignores_keys(&self) -> bool {
        matches!(self.running, Running::Script { stdin: Joiner::Value, .. })
    }

    /// Passes on values that each end in LF already, without a copy.
    pub fn push_values(&mut self, lines: &[u8]) -> Result<()> {
        let Running::Script { process, batch, .. } = &mut self.running else { return Ok(()) };
        for bytes in [&batch[..], lines] {
            match process {
                Process::Piped(script) => script.write(bytes, self.out)?,
                Process::Debugged(debugged) => debugged.write(bytes)?,
            }
        }
        batch.clear();
        Ok(())
    }

    pub fn ignore_counters(&mut self) {
        if let Running::Script { process: Process::Piped(script), .. } = &mut self.running {
            script.ignore_counters();
        }
    }

    pub fn finish(mut self) -> Result<()> {
        self.push_values(&[])?;
        match &mut self.running {
            Running::Identity => Ok(()),
            Running::Aggregate(aggregator) => aggregator.flush(self.out),
            Running::Script { process: Process::Piped(script), .. } => script.finish(self.out),
            Running::Script { process: Process::Debugged(debugged), .. } => debugged.finish(self.out),
        }
    }
}
