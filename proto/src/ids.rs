//! Hadoop's text forms of application, attempt and container ids.

use std::fmt;
use std::str::FromStr;

use crate::{ApplicationId, AttemptId, ContainerId};

const SEQUENCE_BITS: u32 = 40;

/// Text that is not the id that it should be.
#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not an id of the form {example}")]
pub struct InvalidId {
    text: String,
    example: &'static str,
}

impl ApplicationId {
    /// The id of this application's attempt with the given number.
    pub fn attempt(self, number: u32) -> AttemptId {
        AttemptId { cluster_timestamp: self.cluster_timestamp, application: self.sequence, number }
    }
}

impl AttemptId {
    /// The application that this is an attempt of.
    pub fn application_id(self) -> ApplicationId {
        ApplicationId { cluster_timestamp: self.cluster_timestamp, sequence: self.application }
    }

    /// The id of this attempt's container with the given sequence, granted in `epoch`.
    pub fn container(self, epoch: u64, sequence: u64) -> ContainerId {
        ContainerId {
            cluster_timestamp: self.cluster_timestamp,
            application: self.application,
            attempt: self.number,
            number: epoch << SEQUENCE_BITS | sequence,
        }
    }
}

impl ContainerId {
    /// The [`sequence`](Self::sequence) of each attempt's master.
    pub const MASTER_SEQUENCE: u64 = 1;

    /// Whether the container is its attempt's master.
    pub fn is_master(self) -> bool {
        self.sequence() == Self::MASTER_SEQUENCE
    }

    /// The application that the container belongs to.
    pub fn application_id(self) -> ApplicationId {
        self.attempt_id().application_id()
    }

    /// The attempt that the container was granted to.
    pub fn attempt_id(self) -> AttemptId {
        AttemptId {
            cluster_timestamp: self.cluster_timestamp,
            application: self.application,
            number: self.attempt,
        }
    }

    /// The epoch of the ResourceManager that granted the container.
    pub fn epoch(self) -> u64 {
        self.number >> SEQUENCE_BITS
    }

    /// The container's place among its attempt's grants in that epoch.
    pub fn sequence(self) -> u64 {
        self.number & ((1 << SEQUENCE_BITS) - 1)
    }
}

impl fmt::Display for ApplicationId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "application_{}_{:04}", self.cluster_timestamp, self.sequence)
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "appattempt_{}_{:04}_{:06}", self.cluster_timestamp, self.application, self.number)
    }
}

impl fmt::Display for ContainerId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("container_")?;
        if self.epoch() > 0 {
            write!(f, "e{:02}_", self.epoch())?;
        }
        let Self { cluster_timestamp, application, attempt, .. } = self;
        write!(f, "{cluster_timestamp}_{application:04}_{attempt:02}_{:06}", self.sequence())
    }
}

fn numbers<const N: usize>(text: &str) -> Option<[u64; N]> {
    text.split('_').map(|part| part.parse().ok()).collect::<Option<Vec<u64>>>()?.try_into().ok()
}

impl FromStr for ApplicationId {
    type Err = InvalidId;

    /// Also takes a MapReduce job's id, which has the same numbers.
    fn from_str(text: &str) -> Result<Self, InvalidId> {
        let parse = || {
            let rest = text.strip_prefix("application_").or_else(|| text.strip_prefix("job_"))?;
            let [cluster_timestamp, sequence] = numbers(rest)?;
            Some(Self { cluster_timestamp, sequence: sequence.try_into().ok()? })
        };
        parse().ok_or_else(|| InvalidId { text: text.into(), example: "application_1700000000000_0001" })
    }
}

impl FromStr for ContainerId {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        let parse = || {
            let rest = text.strip_prefix("container_")?;
            let (epoch, rest) = match rest.strip_prefix('e') {
                Some(rest) => rest.split_once('_')?,
                None => ("0", rest),
            };
            let epoch: u64 = epoch.parse().ok()?;
            let [cluster_timestamp, application, attempt, sequence] = numbers(rest)?;
            let id = ApplicationId { cluster_timestamp, sequence: application.try_into().ok()? }
                .attempt(attempt.try_into().ok()?)
                .container(epoch, sequence);
            (id.epoch() == epoch && id.sequence() == sequence).then_some(id)
        };
        parse()
            .ok_or_else(|| InvalidId { text: text.into(), example: "container_1700000000000_0001_01_000001" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_have_hadoops_forms() {
        let application: ApplicationId = "job_17_0003".parse().unwrap();
        assert_eq!(application.to_string(), "application_17_0003");
        assert_eq!(application.attempt(2).to_string(), "appattempt_17_0003_000002");
        for (epoch, text) in [(0, "container_17_0003_02_000009"), (5, "container_e05_17_0003_02_000009")] {
            let container = application.attempt(2).container(epoch, 9);
            assert_eq!(container.to_string(), text);
            assert_eq!(text.parse::<ContainerId>().unwrap(), container);
        }
    }

    #[test]
    fn malformed_and_overflowing_ids_are_refused() {
        for text in ["", "application_1", "application_1_2_3", "application_1_99999999999"] {
            assert!(text.parse::<ApplicationId>().is_err(), "{text}");
        }
        assert!("container_e99999999_1_1_1_1".parse::<ContainerId>().is_err());
    }
}
