//! Looking at the cluster, for the pages and for tools. Long lists are gone through in pieces, between which
//! the scheduler does its work.

use ryarn_proto::time::now_millis;
use ryarn_proto::{Application, ApplicationId};
use tonic::Status;

use crate::cluster::{Entry, Overview, Sample};
use crate::driver::Driver;
use crate::handle::{PAGE, unknown};
use crate::{Caller, Handle};

const ENTRIES_PER_TURN: usize = 512;

impl Handle {
    /// The cluster in figures.
    pub async fn overview(&self, caller: &Caller) -> Result<Overview, Status> {
        caller.user()?;
        self.call(|driver| Ok(driver.cluster.overview())).await
    }

    /// The cluster's use over the last `span_millis`, up to a day.
    pub(crate) async fn usage(&self, caller: &Caller, span_millis: u64) -> Result<Vec<Sample>, Status> {
        caller.user()?;
        self.call(move |driver| Ok(driver.cluster.usage(span_millis, now_millis()))).await
    }

    /// One application, as it is now.
    pub async fn application(&self, caller: &Caller, id: ApplicationId) -> Result<Application, Status> {
        let viewer = self.identify(caller).await?;
        self.call(move |Driver { cluster, .. }| {
            viewer.record(cluster, id)?;
            cluster.application(id).ok_or_else(|| unknown(id))
        })
        .await
    }

    /// What `pick` takes from each application, the newest first. It runs on the scheduler's task, so it must
    /// be quick.
    pub async fn search<T: Send + 'static>(
        &self,
        caller: &Caller,
        pick: impl Fn(&Entry) -> Option<T> + Send + 'static,
    ) -> Result<Vec<T>, Status> {
        caller.user()?;
        let (mut pick, mut found, mut after) = (pick, Vec::new(), None);
        loop {
            let turn = move |Driver { cluster, .. }: &mut Driver| {
                let ids = Vec::from_iter(cluster.application_ids(after).take(ENTRIES_PER_TURN));
                found.extend(ids.iter().filter_map(|&id| pick(&cluster.entry(id)?)));
                Ok((pick, found, ids.get(ENTRIES_PER_TURN - 1).copied()))
            };
            (pick, found, after) = self.call(turn).await?;
            if after.is_none() {
                found.reverse();
                return Ok(found);
            }
        }
    }

    /// These applications as listings have them, without any that has been forgotten meanwhile.
    pub async fn summaries(
        &self,
        caller: &Caller,
        ids: &[ApplicationId],
    ) -> Result<Vec<Application>, Status> {
        let (mut viewer, mut found) = (self.identify(caller).await?, Vec::with_capacity(ids.len()));
        for page in ids.chunks(PAGE).map(<[_]>::to_vec) {
            let turn = move |Driver { cluster, .. }: &mut Driver| {
                found.extend(page.into_iter().filter_map(|id| viewer.listed(cluster, id)));
                Ok((viewer, found))
            };
            (viewer, found) = self.call(turn).await?;
        }
        Ok(found)
    }
}
