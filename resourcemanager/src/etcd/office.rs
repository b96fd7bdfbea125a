//! The right to write, which belongs to whoever holds the key `leader`.
//!
//! The key goes with its holder's lease. Every transaction writes it again, on condition that it has not changed
//! since the last one. So a former leader's write fails however late it comes, and so does a delayed copy of an
//! earlier write.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use prost::Message;
use tokio::time::{sleep, timeout};
use tonic::Code;

use super::lease::{Deadline, Lease};
use super::messages::{Compact, Delete, Operation, Put, Range, Transaction};
use super::{Etcd, Trouble};
use crate::store::Changes;

const LEADER: &str = "leader";
/// By default etcd takes 128 operations and 1.5 MiB. The largest record is below that, and goes alone.
const MAX_CHANGES: usize = 127;
const MAX_BYTES: usize = 1 << 20;
/// etcd keeps every old value until it is told not to. Between this much and twice as much is left.
const HISTORY_REVISIONS: i64 = 1000;
const HISTORY_BYTES: usize = 16 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// In case every watch has gone silent.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(10);

pub struct Office {
    etcd: Arc<Etcd>,
    lease: Lease,
    holder: String,
    /// Of the last write.
    revision: i64,
    /// The revision at the last compaction, and what was written since.
    compacted_at: i64,
    bytes_since: usize,
}

impl Etcd {
    /// Who leads, if anyone does, and as of which revision.
    pub async fn leader(&self) -> Result<Option<(String, i64)>, Trouble> {
        let mut found = self.call(Range { key: self.key(LEADER), ..Range::default() }).await?;
        Ok(found.kvs.pop().map(|it| (String::from_utf8_lossy(&it.value).into(), found.header.revision)))
    }

    /// Waits until the one that led at `revision` may have gone.
    pub async fn vacancy(&self, revision: i64) {
        let _ = timeout(LOOK_AGAIN_AFTER, self.deletion(self.key(LEADER), revision)).await;
    }

    /// `None` if another holds it. Either way, [`Etcd::resign`] gives the lease back.
    pub async fn take_office(self: &Arc<Self>, holder: &str) -> Result<Option<Office>, Trouble> {
        let (etcd, lease, holder) = (self.clone(), self.grant_lease().await?, holder.into());
        let mut office = Office { etcd, lease, holder, revision: 0, compacted_at: 0, bytes_since: 0 };
        Ok(office.transact(Vec::new()).await?.then_some(office))
    }
}

/// Groups operations, in order, into transactions that etcd accepts.
fn in_transactions(operations: impl Iterator<Item = Operation>) -> Vec<Vec<Operation>> {
    let (mut groups, mut bytes) = (Vec::<Vec<Operation>>::new(), 0);
    for operation in operations {
        bytes += operation.encoded_len();
        match groups.last_mut().filter(|group| group.len() < MAX_CHANGES && bytes <= MAX_BYTES) {
            Some(group) => group.push(operation),
            None => {
                bytes = operation.encoded_len();
                groups.push(vec![operation]);
            }
        }
    }
    groups
}

impl Office {
    pub fn deadline(&self) -> Deadline {
        self.lease.deadline.clone()
    }

    /// Returns once etcd has all the changes. After an error it may have the first of them.
    pub async fn write(&mut self, changes: Changes) -> anyhow::Result<()> {
        let operation = |(name, value): (String, Option<Vec<u8>>)| match (self.etcd.record_key(&name), value)
        {
            (key, Some(value)) => {
                Operation { put: Some(Put { key, value, lease: 0 }), ..Operation::default() }
            }
            (key, None) => Operation { delete: Some(Delete { key }), ..Operation::default() },
        };
        for operations in in_transactions(changes.into_iter().map(operation)) {
            self.bytes_since += operations.iter().map(Message::encoded_len).sum::<usize>();
            if !self.transact(operations).await.context("a write failed")? {
                bail!("a write was refused, because the lease in etcd has expired");
            }
            self.compact_if_due();
        }
        Ok(())
    }

    /// Returns whether the office was this one's. It tries for as long as the lease lasts.
    async fn transact(&mut self, mut operations: Vec<Operation>) -> Result<bool, Trouble> {
        let key = self.etcd.key(LEADER);
        let renewal = Put { key: key.clone(), value: self.holder.clone().into(), lease: self.lease.id };
        operations.push(Operation { put: Some(renewal), ..Operation::default() });
        let transaction = Transaction::if_unchanged(&key, self.revision, operations);
        let outcome = loop {
            match self.etcd.call(transaction.clone()).await {
                Err(trouble) if trouble.is_silence() && !self.lease.deadline.has_passed() => {
                    sleep(RETRY_PAUSE).await;
                }
                outcome => break outcome?,
            }
        };
        let written_at = match outcome.succeeded {
            true => Some(outcome.header.revision),
            // A try whose answer was lost has gone through.
            false => outcome.obstacle().filter(|it| it.lease == self.lease.id).map(|it| it.mod_revision),
        };
        self.revision = written_at.unwrap_or(self.revision);
        Ok(written_at.is_some())
    }

    fn compact_if_due(&mut self) {
        if self.revision - self.compacted_at <= HISTORY_REVISIONS && self.bytes_since <= HISTORY_BYTES {
            return;
        }
        let (etcd, revision) = (self.etcd.clone(), self.compacted_at.max(self.revision - HISTORY_REVISIONS));
        (self.compacted_at, self.bytes_since) = (self.revision, 0);
        tokio::spawn(async move {
            // OUT_OF_RANGE says that it was done before.
            if let Err(trouble) = etcd.call(Compact { revision }).await
                && trouble.status.code() != Code::OutOfRange
            {
                tracing::warn!("old values were not compacted: {trouble}");
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group_sizes(value_sizes: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let put = |size| Operation {
            put: Some(Put { value: vec![0; size], ..Put::default() }),
            ..Default::default()
        };
        in_transactions(value_sizes.into_iter().map(put)).iter().map(Vec::len).collect()
    }

    #[test]
    fn transactions_stay_within_etcds_limits() {
        assert_eq!(group_sizes([1; 300]), [127, 127, 46]);
        assert_eq!(group_sizes([400_000, 400_000, 400_000, 1_300_000, 1, 1]), [2, 1, 1, 2]);
    }
}
