//! Keys, by which a command that is run again finds the application that it submitted before.

use std::fmt;
use std::str::FromStr;

use ryarn_proto::{ApplicationId, KeyHolder, SubmissionKey};

use crate::client::Service;
use crate::{Client, Error};

/// As many as the ResourceManager allows.
const LONGEST_KEY: usize = 255;

/// A user's name for a piece of work, as `--key` gives it.
///
/// ```
/// use ryarn_client::Key;
///
/// assert_eq!("sales/2027-01-08".parse::<Key>()?.step(0).text, "sales/2027-01-08");
/// assert!(" ".parse::<Key>().is_err());
/// # Ok::<(), String>(())
/// ```
#[derive(Clone, Debug)]
pub struct Key(String);

impl FromStr for Key {
    type Err = String;

    /// The white space around a key is no part of it: one that is read from a file may end in CR.
    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim() {
            "" => Err("the key is empty; is a variable unset?".into()),
            key if key.len() > LONGEST_KEY => Err(format!("a key may have {LONGEST_KEY} bytes; shorten it")),
            key if key.contains(char::is_control) => Err("a key may have no control characters".into()),
            key => Ok(Self(key.into())),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl Key {
    /// The key for one of the applications that a command submits in turn, counted from 0.
    pub fn step(&self, step: u32) -> SubmissionKey {
        SubmissionKey { text: self.0.clone(), step }
    }
}

impl Client {
    /// The user's application that holds the key, if one does: one that is yet to end, or that has succeeded.
    pub async fn key_holder(&self, key: &SubmissionKey) -> Result<KeyHolder, Error> {
        self.call(key.clone(), Service::find_key).await
    }

    /// Like [`Client::key_holder`], but a holder that was submitted with another fingerprint is an error, since
    /// its success would say nothing of the caller's work.
    pub async fn earlier_submission(
        &self,
        key: &SubmissionKey,
        fingerprint: &str,
    ) -> Result<Option<ApplicationId>, Error> {
        let holder = self.key_holder(key).await?;
        match holder.id {
            Some(id) if holder.fingerprint != fingerprint => Err(Error::Refused(format!(
                "the key {:?} belongs to {id}, whose command, settings or shipped files were not the same; give \
                 other work another key",
                key.text
            ))),
            id => Ok(id),
        }
    }
}
