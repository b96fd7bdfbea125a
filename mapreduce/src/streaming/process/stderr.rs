//! What a script says on stderr: `reporter:` lines, and others for the log and for the cause of a failure.

use std::collections::HashMap;
use std::io::Write;
use std::ops::Range;

use anyhow::{Result, anyhow, ensure};

use crate::streaming::keys::REPORTER_PREFIX;
use crate::wire::{MAX_COUNTER_NAME, MAX_COUNTERS};
use crate::{Counter, Task, permanent};

/// A failure's cause has room for this beside the command.
const TAIL_BYTES: usize = 2800;
const STATUS_BYTES: usize = 200;

pub(in crate::streaming) struct Stderr<'a> {
    task: &'a Task,
    prefix: &'a [u8],
    pub takes_counters: bool,
    /// By `group,name`.
    counters: HashMap<String, Counter>,
    status: Vec<u8>,
    tail: Vec<u8>,
}

impl<'a> Stderr<'a> {
    pub fn new(task: &'a Task) -> Self {
        let prefix = task.settings().text(REPORTER_PREFIX).unwrap_or("reporter:").as_bytes();
        let (counters, status, tail) = Default::default();
        Self { task, prefix, takes_counters: true, counters, status, tail }
    }

    pub fn take(&mut self, data: &[u8], lines: &[Range<usize>]) -> Result<()> {
        let logged = self.tail.len();
        for line in lines.iter().map(|line| &data[line.clone()]) {
            if let Some(report) = line.strip_prefix(self.prefix) {
                if self.report(report)? {
                    continue;
                }
                self.tail.extend_from_slice(b"ryarn cannot read this report: ");
            }
            self.tail.extend_from_slice(line);
            self.tail.push(b'\n');
        }
        // A log that cannot be written does not fail the task.
        let _ = std::io::stderr().write_all(&self.tail[logged..]);
        let excess = self.tail.len().saturating_sub(TAIL_BYTES);
        if excess > 0 {
            let next_line = memchr::memchr(b'\n', &self.tail[excess - 1..][..TAIL_BYTES / 2]);
            self.tail.drain(..excess + next_line.unwrap_or(0));
        }
        Ok(())
    }

    /// Says whether the report was well formed.
    pub fn report(&mut self, report: &[u8]) -> Result<bool> {
        if let Some(status) = report.strip_prefix(b"status:") {
            status[..status.len().min(STATUS_BYTES)].trim_ascii().clone_into(&mut self.status);
            return Ok(true);
        }
        let text = String::from_utf8_lossy(report.strip_prefix(b"counter:").unwrap_or_default());
        let Some((names, amount)) = text.trim().rsplit_once(',') else { return Ok(false) };
        let (Some((group, name)), Ok(amount)) = (names.split_once(','), amount.parse()) else {
            return Ok(false);
        };
        if name.contains(',') || !self.takes_counters {
            return Ok(!name.contains(','));
        }
        if let Some(counter) = self.counters.get(names) {
            counter.add(amount);
            return Ok(true);
        }
        // As in Hadoop, a long name is cut rather than refused.
        let [group, name] = [group, name].map(|text| &text[..text.floor_char_boundary(MAX_COUNTER_NAME)]);
        self.counters.entry(format!("{group},{name}")).or_insert(self.task.counter(group, name)).add(amount);
        ensure!(
            self.counters.len() <= MAX_COUNTERS,
            permanent(anyhow!("the script made over {MAX_COUNTERS} counters; print such data instead"))
        );
        Ok(true)
    }

    /// The script's last words, to follow the cause of its failure.
    pub fn last_words(&self) -> String {
        let mut words = String::new();
        if !self.status.is_empty() {
            words += &format!("\nIts last status was: {}", String::from_utf8_lossy(&self.status));
        }
        if !self.tail.is_empty() {
            words += &format!("\nIts stderr ends:\n{}", String::from_utf8_lossy(&self.tail).trim_end());
        }
        words
    }
}
