//! A ResourceManager's life among several: it stands by, is elected, leads for as long as its lease lasts, and
//! stands by again. Each term starts from the store, exactly as after a restart.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use ryarn_proto::time::now_millis;
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::Handle;
use crate::cluster::{Settings, Snapshot};
use crate::driver::{Call, Driver};
use crate::etcd::{Etcd, Office};
use crate::store::{self, Store, Whereabouts};

/// After a failure, so that another may try first.
const PAUSE: Duration = Duration::from_millis(250);

pub struct Candidate {
    pub etcd: Arc<Etcd>,
    pub handle: Handle,
    pub settings: Settings,
    /// Its own `host:port`.
    pub address: String,
    pub whereabouts: Whereabouts,
}

/// Why it does not lead.
enum Setback {
    Passing(String),
    /// The admin must act.
    Fatal(anyhow::Error),
}

fn passing(cause: impl Into<anyhow::Error>) -> Setback {
    Setback::Passing(format!("{:#}", cause.into()))
}

impl Candidate {
    /// Ends only if it is set up wrongly.
    pub async fn run(self, mut inbox: mpsc::Receiver<Call>) -> anyhow::Result<()> {
        loop {
            let (office, snapshot) = tokio::select! {
                elected = self.stand_by() => elected?,
                never = turn_away(&mut inbox) => match never {},
            };
            let cause = self.lead(office, snapshot, &mut inbox).await;
            self.handle.leadership.set(None).await;
            tracing::warn!("no longer the leader: {cause:#}");
            sleep(PAUSE).await;
        }
    }

    async fn stand_by(&self) -> anyhow::Result<(Office, Snapshot)> {
        let mut last_note = String::new();
        let mut note = |text: String| {
            if text != last_note {
                tracing::warn!("standing by: {text}");
                last_note = text;
            }
        };
        loop {
            let setback = match self.campaign(&mut note).await {
                Ok(elected) => return Ok(elected),
                Err(setback) => setback,
            };
            let _ = self.etcd.resign().await;
            match setback {
                Setback::Passing(cause) => note(cause),
                Setback::Fatal(cause) => return Err(cause),
            }
            sleep(PAUSE).await;
        }
    }

    async fn campaign(&self, note: &mut impl FnMut(String)) -> Result<(Office, Snapshot), Setback> {
        let etcd = &self.etcd;
        if !etcd.claim(&self.handle.credentials.root_key.fingerprint()).await.map_err(passing)? {
            return Err(Setback::Fatal(anyhow!(
                "{0} in etcd belongs to a cluster with another `root_key`. For a standby, copy the leader's keys; \
                 for another cluster, set `etcd_prefix`; after replacing the keys, run `etcdctl del {0}cluster`",
                etcd.prefix
            )));
        }
        let mut office = loop {
            etcd.resign().await.map_err(passing)?;
            if let Some((leader, revision)) = etcd.leader().await.map_err(passing)? {
                if !self.whereabouts.is_etcd() && etcd.has_state().await.map_err(passing)? {
                    self.whereabouts.note_etcd();
                }
                note(format!("{leader} leads"));
                etcd.vacancy(revision).await;
            } else if let Some(office) = etcd.take_office(&self.address).await.map_err(passing)? {
                break office;
            }
        };
        let records = etcd.records().await.map_err(passing)?;
        if records.is_empty() {
            self.whereabouts.allow_empty_etcd().map_err(Setback::Fatal)?;
        }
        let (snapshot, start) = store::begin_epoch(records, now_millis()).map_err(Setback::Fatal)?;
        office.write(start).await.map_err(passing)?;
        self.whereabouts.note_etcd();
        Ok((office, snapshot))
    }

    /// Says why the term has ended. Every peer's stream ends with it.
    async fn lead(
        &self,
        office: Office,
        snapshot: Snapshot,
        inbox: &mut mpsc::Receiver<Call>,
    ) -> anyhow::Error {
        let Handle { credentials, uploads, queue_file, leadership, .. } = &self.handle;
        let settings = Settings { queues: queue_file.read_again(), ..self.settings.clone() };
        *credentials.standings.write() = snapshot.standings.clone();
        uploads.doubt_stock();
        let (deadline, epoch) = (office.deadline(), snapshot.epoch);
        let driver = Driver::new(settings, snapshot, Some(Store::Etcd(office)), &self.handle);
        leadership.set(Some(deadline.clone())).await;
        tracing::info!("leading, in epoch {epoch}");
        let outcome = tokio::select! {
            () = deadline.passed() => Ok(()),
            outcome = driver.run(inbox) => outcome,
        };
        outcome.err().unwrap_or_else(|| anyhow!("its lease in etcd was not renewed in time"))
    }
}

/// A call that is dropped fails as unavailable.
async fn turn_away(inbox: &mut mpsc::Receiver<Call>) -> Infallible {
    while inbox.recv().await.is_some() {}
    std::future::pending().await
}
