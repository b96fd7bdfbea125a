//! Gathering one partition's runs as the maps finish: in place on this node, and by fetching from others.
//!
//! Output that cannot be had does not fail the reduce. The master is told, and names the map again once it
//! has been run again; the runs that are here already are kept.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use ryarn_proto::{NodeAccess, container_env};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::{AbortHandle, JoinSet};

use super::fetch::{Fetcher, Landing, Wanted};
use super::{Orders, Outbox, PROGRESS_INTERVAL, cause_of};
use crate::engine::{MapFiles, Run};
use crate::failure::UnreadableMaps;
use crate::task::JobContext;
use crate::wire::from_worker::News;
use crate::wire::to_worker::Order;
use crate::wire::{MapOutputs, Unreadable};

/// The most maps in one request to a node.
const BATCH: usize = 1000;

/// What a worker keeps from one reduce to the next.
pub(super) struct Shuffle {
    job: Arc<JobContext>,
    node: String,
    /// One on each of the disks that were sound when the worker started.
    shared: Vec<PathBuf>,
    ca_certificate: String,
    fetchers: HashMap<String, (NodeAccess, Fetcher)>,
    landing: Landing,
}

pub(super) struct Gathered {
    /// In the maps' order.
    pub runs: Vec<Run>,
    pub bytes_in_place: u64,
    pub bytes_fetched: u64,
}

/// The attempt whose output is wanted, by map.
type Maps = BTreeMap<u32, Arc<str>>;

/// What one reduce still wants from one node.
#[derive(Default)]
struct Source {
    /// Maps that finish while a request is under way wait here, and go together in the next.
    waiting: Maps,
    request: Option<Request>,
}

struct Request {
    fetch: AbortHandle,
    batch: Maps,
    landed: UnboundedReceiver<(u32, Run)>,
}

impl Request {
    /// Ends the request, keeps the runs that it has brought, and returns the maps that it has not.
    fn settle(mut self, runs: &mut BTreeMap<u32, (Run, bool)>) -> Maps {
        self.fetch.abort();
        while let Ok((map, run)) = self.landed.try_recv() {
            self.batch.remove(&map);
            runs.insert(map, (run, true));
        }
        self.batch
    }
}

/// One reduce's runs so far.
#[derive(Default)]
struct Gathering {
    /// Each with whether it was fetched.
    runs: BTreeMap<u32, (Run, bool)>,
    /// The maps whose outputs have followers' records too, and how many followers those are in all.
    leaders: BTreeSet<u32>,
    followers: usize,
    sources: BTreeMap<String, Source>,
    fetches: JoinSet<Result<()>>,
    complaints: Vec<Unreadable>,
}

impl Shuffle {
    pub fn new(job: Arc<JobContext>, node: String, shared: PathBuf, ca_certificate: String) -> Self {
        let landing = Landing::new(job.clone());
        let more = std::env::var_os(container_env::MORE_SHARED_DIRS);
        let shared = [shared].into_iter().chain(more.iter().flat_map(std::env::split_paths)).collect();
        Self { job, node, shared, ca_certificate, fetchers: HashMap::new(), landing }
    }

    pub fn release_memory(&mut self) {
        self.landing = Landing::new(self.job.clone());
    }

    pub async fn gather(
        &mut self,
        partition: u32,
        maps: u32,
        orders: &mut Orders,
        outbox: &Outbox,
    ) -> Result<Gathered> {
        self.landing.reuse();
        let mut gathering = Gathering::default();
        while gathering.runs.len() + gathering.followers < maps as usize {
            tokio::select! {
                order = orders.next() => {
                    let Some(Order::MapOutputs(outputs)) = order? else { bail!("the master gave the reduce up") };
                    self.sort_out(outputs, partition, &mut gathering)?;
                }
                // Waiting for maps is not hanging, and fetches have timeouts of their own.
                () = tokio::time::sleep(PROGRESS_INTERVAL) => {}
                Some(fetch) = gathering.fetches.join_next_with_id() => match fetch {
                    Ok((id, fetched)) => gathering.take_in(id, fetched)?,
                    Err(error) if error.is_cancelled() => {}
                    Err(error) => return Err(error.into()),
                }
            }
            self.job.progress.beat();
            self.start_fetches(partition, &mut gathering);
            for complaint in std::mem::take(&mut gathering.complaints) {
                outbox.send(News::Unreadable(complaint)).await?;
            }
        }
        // A fetch from a node that has been given up on would still write to the landing.
        gathering.fetches.shutdown().await;
        let bytes = |wanted: bool| {
            let runs = gathering.runs.values().filter(|&&(_, is_fetched)| is_fetched == wanted);
            runs.map(|(run, _)| run.extent.length).sum()
        };
        let (bytes_in_place, bytes_fetched) = (bytes(false), bytes(true));
        let runs = gathering.runs.into_values().map(|(run, _)| run).collect();
        Ok(Gathered { runs, bytes_in_place, bytes_fetched })
    }

    /// Finds the runs that are on this node, and queues the others.
    fn sort_out(&mut self, outputs: MapOutputs, partition: u32, gathering: &mut Gathering) -> Result<()> {
        for node in &outputs.lost_nodes {
            gathering.give_up_on(node);
        }
        for output in outputs.outputs {
            if output.followers > 0 && gathering.leaders.insert(output.map) {
                gathering.followers += output.followers as usize;
            }
            if gathering.runs.get(&output.map).is_some_and(|&(_, is_fetched)| is_fetched) {
                continue;
            }
            // A run in place has not been read yet, and another reduce has found its file wanting.
            gathering.runs.remove(&output.map);
            let access = outputs.nodes.get(output.node as usize).context("a map output names no node")?;
            let node = &access.node.as_ref().context("a map output names no node")?.name;
            let attempt: Arc<str> = output.attempt.into();
            // Failing that, the node is asked. It can serve from a disk that was full when this worker started.
            let mut places = self.shared.iter().map(|folder| MapFiles::new(folder, &attempt));
            if *node == self.node
                && let Some(run) = places.find_map(|files| files.run_of(partition).ok())
            {
                gathering.runs.insert(output.map, (Run { origin: Some(attempt), ..run }, false));
                continue;
            }
            if self.fetchers.get(node).is_none_or(|(known, _)| known != access) {
                self.fetchers
                    .insert(node.clone(), (access.clone(), Fetcher::open(access, &self.ca_certificate)?));
            }
            gathering.sources.entry(node.clone()).or_default().waiting.insert(output.map, attempt);
        }
        Ok(())
    }

    fn start_fetches(&self, partition: u32, gathering: &mut Gathering) {
        let Gathering { sources, fetches, .. } = gathering;
        let is_ready = |source: &Source| source.request.is_none() && !source.waiting.is_empty();
        let mut ready: Vec<_> = sources.iter_mut().filter(|(_, source)| is_ready(source)).collect();
        // Each reduce starts at another node, so that they do not all queue at the first.
        let first = partition as usize % ready.len().max(1);
        ready.rotate_left(first);
        for (node, source) in ready.into_iter().take(self.job.tuning.parallel_copies - fetches.len()) {
            let Some((_, fetcher)) = self.fetchers.get(node) else { continue };
            let batch: Maps = std::iter::from_fn(|| source.waiting.pop_first()).take(BATCH).collect();
            let wanted = batch.iter().map(|(&map, attempt)| Wanted { map, attempt: attempt.clone() });
            let (sender, landed) = unbounded_channel();
            let fetch = fetcher.clone().fetch(wanted.collect(), partition, self.landing.clone(), sender);
            source.request = Some(Request { fetch: fetches.spawn(fetch), batch, landed });
        }
    }
}

impl Gathering {
    /// Fails only if the reduce itself is at fault, as when its disk is full.
    fn take_in(&mut self, id: tokio::task::Id, fetched: Result<()>) -> Result<()> {
        let asked = self.sources.values_mut().find_map(|source| {
            let request = source.request.take_if(|request| request.fetch.id() == id)?;
            Some((source, request))
        });
        let Some((source, request)) = asked else { return Ok(()) };
        let missing = request.settle(&mut self.runs);
        let Err(error) = fetched else { return Ok(()) };
        let Some(UnreadableMaps(blamed)) = error.downcast_ref() else { return Err(error) };
        for (map, attempt) in missing.into_iter().filter(|(_, attempt)| !blamed.contains(attempt)) {
            source.waiting.entry(map).or_insert(attempt);
        }
        self.complain(blamed, cause_of(&error));
        Ok(())
    }

    fn give_up_on(&mut self, node: &str) {
        let Some(Source { mut waiting, request }) = self.sources.remove(node) else { return };
        for (map, attempt) in request.map(|request| request.settle(&mut self.runs)).unwrap_or_default() {
            waiting.entry(map).or_insert(attempt);
        }
        self.complain(waiting.values(), format!("node {node} was lost"));
    }

    fn complain<'a>(&mut self, attempts: impl IntoIterator<Item = &'a Arc<str>>, cause: String) {
        let attempts: Vec<String> = attempts.into_iter().map(|attempt| attempt.to_string()).collect();
        if !attempts.is_empty() {
            self.complaints.push(Unreadable { attempts, cause });
        }
    }
}

#[cfg(test)]
mod tests {
    use anyhow::{Error, anyhow};

    use super::*;
    use crate::engine::{Extent, Store};

    fn maps(numbers: &[u32]) -> Maps {
        numbers.iter().map(|&map| (map, format!("attempt {map}").into())).collect()
    }

    /// A request to node a, which never ends, has brought map 0 and not yet maps 1 and 3. Map 2 waits.
    fn fetching() -> (Gathering, tokio::task::Id) {
        let mut gathering = Gathering::default();
        let fetch = gathering.fetches.spawn(std::future::pending());
        let (id, (sender, landed)) = (fetch.id(), unbounded_channel());
        let run = Run { store: Store::Memory(Default::default()), extent: Extent::default(), origin: None };
        assert!(sender.send((0, run)).is_ok());
        let source =
            Source { waiting: maps(&[2]), request: Some(Request { fetch, batch: maps(&[0, 1, 3]), landed }) };
        gathering.sources.insert("a".into(), source);
        (gathering, id)
    }

    #[tokio::test]
    async fn only_the_map_at_fault_is_complained_of_and_only_what_is_missing_is_asked_for_again() {
        let (mut gathering, id) = fetching();
        gathering.take_in(id, Err(Error::new(UnreadableMaps(vec!["attempt 1".into()])))).unwrap();
        assert_eq!(gathering.complaints[0].attempts, ["attempt 1"]);
        assert_eq!(gathering.sources["a"].waiting, maps(&[2, 3]));
        assert!(gathering.runs.keys().eq(&[0]));
    }

    #[tokio::test]
    async fn a_full_disk_fails_the_reduce_and_blames_no_map() {
        let (mut gathering, id) = fetching();
        assert!(gathering.take_in(id, Err(anyhow!("no space left"))).is_err());
        assert!(gathering.complaints.is_empty());
    }

    #[tokio::test]
    async fn a_lost_node_is_not_waited_for_and_what_it_has_sent_is_kept() {
        let (mut gathering, _) = fetching();
        ["a", "b"].into_iter().for_each(|node| gathering.give_up_on(node));
        assert!(matches!(&gathering.complaints[..], [only] if only.attempts.len() == 3));
        assert!(gathering.runs.keys().eq(&[0]));
        assert!(gathering.fetches.join_next().await.unwrap().is_err_and(|end| end.is_cancelled()));
    }
}
