//! Which cluster a command is to use.

use std::path::PathBuf;

use crate::{Client, Error};

/// The cluster that a command is to use.
#[derive(Clone, Debug)]
pub struct Cluster {
    /// Its `client.toml`.
    pub config_path: PathBuf,
    /// Which cluster it is and why it was chosen, in words for the user.
    pub description: String,
    /// Whether it was started for this command, and ends with it.
    pub embedded: bool,
}

impl Cluster {
    /// Like [`Client::open`], but an embedded cluster that has gone is not waited for.
    pub fn client(&self) -> Result<Client, Error> {
        let mut client = Client::open(&self.config_path)?;
        client.lasts = !self.embedded;
        Ok(client)
    }

    /// Refuses an option, if it is given, that means nothing on an embedded cluster.
    pub fn ensure_lasting(&self, option: &str, is_given: bool) -> Result<(), Error> {
        match is_given && self.embedded {
            true => Err(Error::Refused(format!(
                "{option} needs a cluster that outlives the command; name one with --config or RYARN_CONFIG, or \
                 make one with `ryarn init` and `ryarn up`"
            ))),
            false => Ok(()),
        }
    }
}
