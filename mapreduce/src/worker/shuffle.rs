//! Gathering one partition's runs as the maps finish: in place on this node, and by fetching from others.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use ryarn_proto::NodeAccess;
use tokio::task::JoinSet;

use super::fetch::{Fetcher, Landing, Wanted};
use super::{Orders, PROGRESS_INTERVAL};
use crate::engine::{MapFiles, Run};
use crate::failure::UnreadableMaps;
use crate::task::JobContext;
use crate::wire::MapOutputs;
use crate::wire::to_worker::Order;

/// The most maps in one request to a node.
const BATCH: usize = 1000;

/// What a worker keeps from one reduce to the next.
pub(super) struct Shuffle {
    job: Arc<JobContext>,
    node: String,
    shared: PathBuf,
    ca_certificate: String,
    sources: BTreeMap<String, Source>,
    landing: Landing,
}

struct Source {
    access: NodeAccess,
    fetcher: Fetcher,
    /// Maps that finish while a request is under way wait here, and go together in the next.
    waiting: Vec<Wanted>,
    busy: bool,
}

pub(super) struct Gathered {
    /// In the maps' order.
    pub runs: Vec<Run>,
    pub bytes_in_place: u64,
    pub bytes_fetched: u64,
}

impl Shuffle {
    pub fn new(job: Arc<JobContext>, node: String, shared: PathBuf, ca_certificate: String) -> Self {
        let landing = Landing::new(job.clone());
        Self { job, node, shared, ca_certificate, sources: BTreeMap::new(), landing }
    }

    pub fn release_memory(&mut self) {
        self.landing = Landing::new(self.job.clone());
    }

    pub async fn gather(&mut self, partition: u32, maps: u32, orders: &mut Orders) -> Result<Gathered> {
        self.landing.reuse();
        let mut runs = BTreeMap::new();
        let mut fetches = JoinSet::new();
        let mut bytes_fetched = 0;
        while runs.len() < maps as usize {
            tokio::select! {
                order = orders.next() => {
                    let Some(Order::MapOutputs(outputs)) = order? else { bail!("the master gave the reduce up") };
                    self.sort_out(outputs, partition, &mut runs)?;
                }
                // Waiting for maps is not hanging, and fetches have timeouts of their own.
                () = tokio::time::sleep(PROGRESS_INTERVAL) => {}
                Some(fetch) = fetches.join_next() => {
                    let (node, fetched): (String, Result<Vec<(u32, Run)>>) = fetch?;
                    self.sources.entry(node).and_modify(|source| source.busy = false);
                    for (map, run) in fetched? {
                        bytes_fetched += run.extent.length;
                        runs.insert(map, run);
                    }
                }
            }
            self.job.progress.beat();
            // Each reduce starts at another node, so that they do not all queue at the first.
            let mut ready: Vec<_> = self
                .sources
                .iter_mut()
                .filter(|(_, source)| !source.busy && !source.waiting.is_empty())
                .collect();
            let first = partition as usize % ready.len().max(1);
            ready.rotate_left(first);
            for (node, source) in ready.into_iter().take(self.job.tuning.parallel_copies - fetches.len()) {
                let batch = source.waiting.split_off(source.waiting.len().saturating_sub(BATCH));
                let fetch = source.fetcher.clone().fetch(batch, partition, self.landing.clone());
                let node = node.clone();
                source.busy = true;
                fetches.spawn(async move { (node, fetch.await) });
            }
        }
        let runs: Vec<Run> = runs.into_values().collect();
        let bytes_in_place = runs.iter().map(|run| run.extent.length).sum::<u64>() - bytes_fetched;
        Ok(Gathered { runs, bytes_in_place, bytes_fetched })
    }

    /// Finds the runs that are on this node, and queues the others.
    fn sort_out(&mut self, outputs: MapOutputs, partition: u32, runs: &mut BTreeMap<u32, Run>) -> Result<()> {
        for output in outputs.outputs {
            let access = outputs.nodes.get(output.node as usize).context("a map output names no node")?;
            let node = &access.node.as_ref().context("a map output names no node")?.name;
            let attempt: Arc<str> = output.attempt.into();
            if *node == self.node {
                let run = MapFiles::new(&self.shared, &attempt).run_of(partition);
                let run = run.with_context(|| UnreadableMaps(vec![attempt.clone()]))?;
                runs.insert(output.map, Run { origin: Some(attempt), ..run });
                continue;
            }
            let open = || Fetcher::open(access, &self.ca_certificate);
            let source = match self.sources.entry(node.clone()) {
                std::collections::btree_map::Entry::Occupied(known) => known.into_mut(),
                new => {
                    let fetcher = open()?;
                    new.or_insert(Source {
                        access: access.clone(),
                        fetcher,
                        waiting: Vec::new(),
                        busy: false,
                    })
                }
            };
            if source.access != *access {
                (source.access, source.fetcher) = (access.clone(), open()?);
            }
            source.waiting.push(Wanted { map: output.map, attempt });
        }
        Ok(())
    }
}
