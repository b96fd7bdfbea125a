//! The records as keys and values, which are the same in sled, in etcd and in an exported file.
//!
//! The keys are `starts`, `node/<name>`, `application/<id>`, `standing/user/<name>` and `standing/node/<name>`. A
//! value is one byte for the format's version, then protobuf.

use std::collections::BTreeMap;

use anyhow::anyhow;
use prost::Message;

use crate::cluster::{ApplicationRecord, Batch, Holder, Snapshot, Standing};

const VERSION: u8 = 1;
/// A store that lacks this key has never been used, whatever else is in it.
pub const STARTS: &str = "starts";
const NODE: &str = "node/";
const USER_STANDING: &str = "standing/user/";
const NODE_STANDING: &str = "standing/node/";
const APPLICATION: &str = "application/";

pub type Records = BTreeMap<String, Vec<u8>>;
/// In the order in which they are to be written. `None` deletes.
pub type Changes = Vec<(String, Option<Vec<u8>>)>;

/// The latest start of a ResourceManager, or its latest election.
#[derive(Message)]
pub struct Starts {
    #[prost(uint64, tag = "1")]
    pub epoch: u64,
    #[prost(uint64, tag = "2")]
    pub cluster_timestamp: u64,
}

impl Starts {
    pub fn of(records: &Records) -> anyhow::Result<Self> {
        let Some(value) = records.get(STARTS) else { return Ok(Self::default()) };
        decode(value).map_err(|cause| anyhow!("the store's record of epochs is unreadable: {cause}"))
    }

    pub fn change(&self) -> (String, Option<Vec<u8>>) {
        (STARTS.into(), Some(encode(self)))
    }
}

pub fn encode(record: &impl Message) -> Vec<u8> {
    [&[VERSION], &record.encode_to_vec()[..]].concat()
}

pub fn decode<T: Message + Default>(value: &[u8]) -> Result<T, String> {
    match value.split_first() {
        Some((&VERSION, record)) => T::decode(record).map_err(|cause| cause.to_string()),
        Some((version, _)) => {
            Err(format!("it has format {version}, and this release reads format {VERSION}"))
        }
        None => Err("it is empty".into()),
    }
}

fn standing_key(holder: &Holder) -> String {
    match holder {
        Holder::User(name) => format!("{USER_STANDING}{name}"),
        Holder::Node(name) => format!("{NODE_STANDING}{name}"),
    }
}

fn holder_of(key: &str) -> Option<Holder> {
    let user = key.strip_prefix(USER_STANDING).map(|name| Holder::User(name.into()));
    user.or_else(|| Some(Holder::Node(key.strip_prefix(NODE_STANDING)?.into())))
}

/// etcd may get only the first of a large batch's changes. So causes come before their effects: a revocation
/// before the kills, and a node's loss before the new attempts.
pub fn changes(batch: &Batch) -> Changes {
    let standings = batch.standings.iter().map(|(holder, it)| (standing_key(holder), Some(encode(it))));
    let nodes = batch.nodes.iter().map(|(name, record)| (format!("{NODE}{name}"), Some(encode(record))));
    let applications = batch
        .applications
        .iter()
        .map(|(id, record)| (format!("{APPLICATION}{id}"), record.as_ref().map(encode)));
    standings.chain(nodes).chain(applications).collect()
}

/// An unreadable record costs only what it is about.
pub fn snapshot(records: Records) -> anyhow::Result<Snapshot> {
    let Starts { epoch, cluster_timestamp } = Starts::of(&records)?;
    let mut snapshot = Snapshot { epoch, cluster_timestamp, ..Snapshot::default() };
    for (key, value) in records {
        if let Some(id) = key.strip_prefix(APPLICATION).and_then(|id| id.parse().ok()) {
            let record = decode(&value).and_then(|record: ApplicationRecord| {
                let is_whole = record.submission.id == Some(id);
                is_whole.then_some(record).ok_or_else(|| "it does not name this application".into())
            });
            snapshot.applications.insert(id, record);
        } else if let Some(name) = key.strip_prefix(NODE) {
            match decode(&value) {
                Ok(record) => drop(snapshot.nodes.insert(name.into(), record)),
                Err(cause) => tracing::warn!("node {name} counts as new; its record is unreadable: {cause}"),
            }
        } else if let Some(holder) = holder_of(&key) {
            let standing = decode(&value).unwrap_or_else(|cause| {
                tracing::error!("{holder} counts as revoked; its record is unreadable: {cause}");
                Standing { generation: cluster_timestamp, revoked: true }
            });
            snapshot.standings.insert(holder, standing);
        }
    }
    Ok(snapshot)
}

#[cfg(test)]
mod tests {
    use ryarn_proto::{ApplicationId, Submission};

    use super::*;

    fn stored(batch: Batch) -> Records {
        changes(&batch).into_iter().map(|(key, value)| (key, value.unwrap())).collect()
    }

    #[test]
    fn records_come_back_and_a_damaged_one_stands_alone() {
        let [whole, damaged] = [1, 2].map(|sequence| ApplicationId { cluster_timestamp: 50, sequence });
        let submission = Submission { id: Some(whole), ..Submission::default() };
        let record = ApplicationRecord { submission, ..ApplicationRecord::default() };
        let mut records =
            stored(Batch { applications: vec![(whole, Some(record.clone()))], ..Batch::default() });
        records.insert(format!("{APPLICATION}{damaged}"), vec![VERSION, 0xff]);

        let found = snapshot(records).unwrap().applications;
        assert_eq!(found[&whole], Ok(record));
        assert!(found[&damaged].is_err());
    }

    #[test]
    fn a_damaged_standing_shuts_its_holder_out() {
        let (ann, node) = (Holder::User("ann".into()), Holder::Node("ann".into()));
        let mut records =
            stored(Batch { standings: vec![(ann.clone(), Standing::default())], ..Batch::default() });
        records.insert(standing_key(&node), vec![VERSION, 0xff]);
        let found = snapshot(records).unwrap().standings;
        assert_eq!((found[&ann].revoked, found[&node].revoked), (false, true));
    }
}
