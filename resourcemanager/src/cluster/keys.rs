//! The keys by which a client that is run again finds the application that it submitted before.
//!
//! An application holds its key from its acceptance until it is forgotten, or until it has ended without
//! success. Keys are stored only in the applications' records, so they last exactly as long.

use std::collections::BTreeMap;

use ryarn_proto::{ApplicationId, KeyHolder, SubmissionKey};
use tonic::Status;

use super::validation::{check_name, ensure};
use super::{ApplicationRecord, Cluster};

/// The holders, by user and key.
#[derive(Default)]
pub struct Keys(BTreeMap<(String, SubmissionKey), ApplicationId>);

fn key_of(record: &ApplicationRecord) -> Option<(String, SubmissionKey)> {
    record.submission.key.clone().map(|key| (record.user.clone(), key))
}

impl Keys {
    pub fn hold(&mut self, id: ApplicationId, record: &ApplicationRecord) {
        self.0.extend(key_of(record).map(|key| (key, id)));
    }

    /// Does nothing if a later application has taken the key over.
    pub fn release(&mut self, id: ApplicationId, record: &ApplicationRecord) {
        if let Some(key) = key_of(record).filter(|key| self.0.get(key) == Some(&id)) {
            self.0.remove(&key);
        }
    }
}

impl Cluster {
    /// The user's application that holds the key.
    pub fn key_holder(&self, user: &str, key: &SubmissionKey) -> Option<KeyHolder> {
        let &id = self.keys.0.get(&(user.into(), key.clone()))?;
        Some(KeyHolder { id: Some(id), fingerprint: self.record(id)?.submission.fingerprint.clone() })
    }

    pub(super) fn check_key(&self, user: &str, key: &SubmissionKey) -> Result<(), Status> {
        ensure(!key.text.is_empty(), "key.text", || "must not be empty".into())?;
        check_name(&key.text, "key.text")?;
        match self.key_holder(user, key).and_then(|holder| holder.id) {
            Some(id) => Err(Status::already_exists(format!("{id} has the key {:?} already", key.text))),
            None => Ok(()),
        }
    }
}
