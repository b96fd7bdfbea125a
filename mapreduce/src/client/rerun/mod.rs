//! Running one task of a job again on the user's machine, where a debugger can have it.
//!
//! Nothing of a failed job is kept for this. The job's own command, with `--rerun`, plans the same tasks again,
//! lays out a folder as a node would, and starts itself there to run the one task.

mod command_line;
mod debugger;
mod launch;
pub(crate) mod task;

use std::fmt;
use std::str::FromStr;

pub(crate) use command_line::CommandLine;
pub(crate) use debugger::Debugger;
pub(super) use launch::rerun;
use ryarn_proto::ApplicationId;

use crate::wire::attempt_name;

/// Set in the process of a task that is rerun.
pub(crate) const RERUN_VARIABLE: &str = "RYARN_RERUN";
/// The [`Debugger`] for the scripts of a Streaming task that is rerun.
pub(crate) const DEBUGGER_VARIABLE: &str = "RYARN_DEBUGGER";

/// An attempt, by its name in Hadoop's form.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Attempt {
    job: ApplicationId,
    pub is_map: bool,
    pub task: u32,
    number: u64,
}

impl Attempt {
    /// The attempt that, by a job's diagnostics, has failed it.
    pub fn blamed_in(diagnostics: &str) -> Option<Self> {
        let (before, _) = diagnostics.lines().next()?.split_once(" failed on node ")?;
        before.rsplit(' ').next()?.parse().ok()
    }

    /// The first attempt of one of the same job's maps.
    fn of_map(&self, task: u32) -> Self {
        Self { job: self.job, is_map: true, task, number: 0 }
    }
}

impl FromStr for Attempt {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || match Vec::from_iter(text.split('_'))[..] {
            ["attempt", cluster, application, kind @ ("m" | "r"), task, number] => Some(Self {
                job: ApplicationId {
                    cluster_timestamp: cluster.parse().ok()?,
                    sequence: application.parse().ok()?,
                },
                is_map: kind == "m",
                task: task.parse().ok()?,
                number: number.parse().ok()?,
            }),
            _ => None,
        };
        parse().ok_or("give an attempt's name, such as attempt_1700000000000_0001_m_000003_0")
    }
}

impl fmt::Display for Attempt {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&attempt_name(self.job, self.is_map, self.task, self.number))
    }
}

/// What `--rerun` names: `ATTEMPT`, or `N/ATTEMPT` in the Nth job that a command runs.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Target {
    /// How many jobs come before.
    pub step: u32,
    pub attempt: Attempt,
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (place, attempt) = text.split_once('/').unwrap_or(("1", text));
        let step = place.parse::<u32>().ok().and_then(|place| place.checked_sub(1));
        let step = step.ok_or("before the slash, give the job's place in its chain, from 1")?;
        Ok(Self { step, attempt: attempt.parse()? })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.step {
            0 => self.attempt.fmt(formatter),
            step => write!(formatter, "{}/{}", step + 1, self.attempt),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_attempt_that_has_failed_the_job_is_blamed() {
        let name = "attempt_17_0001_r_000003_1000";
        let blamed = |text: String| Attempt::blamed_in(&text).map(|attempt| attempt.to_string());
        assert_eq!(blamed(format!("reduce 3 failed 4 times; {name} failed on node a: no")).unwrap(), name);
        assert_eq!(
            blamed(format!("no worker started in 4 tries; its stderr:\n{name} failed on node a")),
            None
        );
    }

    #[test]
    fn a_target_is_read_as_it_is_written() {
        for text in ["attempt_17_0001_m_000003_0", "2/attempt_17_0001_r_000000_3"] {
            assert_eq!(text.parse::<Target>().unwrap().to_string(), text);
        }
        for text in ["", "m3", "0/attempt_17_0001_m_000003_0", "attempt_.._0001_m_000003_0"] {
            assert!(text.parse::<Target>().is_err(), "{text}");
        }
    }
}
