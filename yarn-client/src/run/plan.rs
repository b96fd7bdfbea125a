//! What a master needs to know of a run. A detached one gets it encoded.

use prost::Message;
use ryarn_proto::{Launch, Resources};

use super::Options;
use crate::Error;

/// A gang's grants come in one message.
const LARGEST_GANG: u32 = 4096;
/// A detached run's plan is part of its submission, which may have 256 KiB.
const LARGEST_LAUNCH_BYTES: usize = 240 << 10;

#[derive(Clone, Message)]
pub(super) struct Plan {
    #[prost(message, required, tag = 1)]
    pub launch: Launch,
    #[prost(message, required, tag = 2)]
    pub size: Resources,
    #[prost(uint32, tag = 3)]
    pub copies: u32,
    #[prost(bool, tag = 4)]
    pub gang: bool,
    /// Zero means no limit.
    #[prost(uint32, tag = 5)]
    pub per_node: u32,
    #[prost(uint32, tag = 6)]
    pub retries: u32,
    #[prost(bool, tag = 7)]
    pub restart: bool,
    #[prost(bool, tag = 8)]
    pub detached: bool,
}

impl Plan {
    pub fn new(options: &Options, launch: Launch) -> Result<Self, Error> {
        let &Options { copies, gang, retries, restart, detach: detached, .. } = options;
        if gang && copies > LARGEST_GANG {
            return Err(Error::Refused(format!("a gang may have {LARGEST_GANG} members; lower -n")));
        }
        let launch = Launch { env: options.env.iter().cloned().collect(), ..launch };
        if launch.encoded_len() > LARGEST_LAUNCH_BYTES {
            return Err(Error::Refused(format!(
                "the command, its variables and its files' names may take {} KiB in all; send bulky data with \
                 --file, and many files with --archive",
                LARGEST_LAUNCH_BYTES >> 10
            )));
        }
        let (size, per_node) = (options.size()?, options.per_node.unwrap_or(0));
        Ok(Self { launch, size, copies, gang, per_node, retries, restart, detached })
    }

    /// How many units there are. A unit is what starts and restarts together: a gang, or else one copy.
    pub fn units(&self) -> u32 {
        if self.gang { 1 } else { self.copies }
    }

    /// How many containers a unit has.
    pub fn width(&self) -> u32 {
        if self.gang { self.copies } else { 1 }
    }

    pub fn launch_for(&self, rank: u32) -> Launch {
        let mut launch = self.launch.clone();
        launch.env.insert("RYARN_RANK".into(), rank.to_string());
        launch.env.insert("RYARN_SIZE".into(), self.copies.to_string());
        launch
    }

    /// With the variables by which PyTorch and its like find each other.
    pub fn gang_launch_for(&self, rank: u32, local_rank: u32, host: &str, port: u32) -> Launch {
        let mut launch = self.launch_for(rank);
        let numbers =
            [("RANK", rank), ("WORLD_SIZE", self.copies), ("LOCAL_RANK", local_rank), ("MASTER_PORT", port)];
        launch.env.extend(numbers.map(|(name, number)| (name.into(), number.to_string())));
        launch.env.insert("MASTER_ADDR".into(), host.into());
        launch
    }
}
