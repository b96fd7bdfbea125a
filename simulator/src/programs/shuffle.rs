//! A reduce's gathering of the maps' output: in place on its own node, and by fetching from others.

use std::collections::BTreeMap;

use ryarn_mapreduce::wire::MapOutputs;
use ryarn_proto::ApplicationId;

use super::calls::Calls;
use crate::system::{Answer, Call, Host, Machine, Millis, Pid, System, node_number};

/// How long a node that does not answer is tried.
const FETCH_PATIENCE: Millis = 8000;

struct Run {
    fingerprint: u64,
    /// The attempt, if its file is on this node. Such a file is read only when the reduce merges.
    in_place: Option<String>,
}

pub struct Shuffle {
    application: ApplicationId,
    node: usize,
    maps: usize,
    runs: BTreeMap<u32, Run>,
    /// For each map that has been named, or that follows one: the map whose output holds its records.
    leaders: BTreeMap<u32, u32>,
    /// By attempt: the maps that are being fetched, and the nodes that they come from.
    wanted: BTreeMap<String, (u32, usize)>,
    pub calls: Calls,
}

impl Shuffle {
    pub fn new(application: ApplicationId, node: usize, maps: u32) -> Self {
        let (runs, leaders, wanted, calls) = Default::default();
        Self { application, node, maps: maps as usize, runs, leaders, wanted, calls }
    }

    pub fn is_complete(&self) -> bool {
        self.leaders.len() == self.maps && self.leaders.values().all(|leader| self.runs.contains_key(leader))
    }

    /// Returns the attempts whose output cannot be had.
    pub fn hear(&mut self, system: &mut System, me: Pid, news: MapOutputs) -> Vec<String> {
        let lost = Vec::from_iter(news.lost_nodes.iter().map(|name| node_number(name)));
        let given_up = self.wanted.extract_if(.., |_, (_, node)| lost.contains(node));
        let mut unreadable = Vec::from_iter(given_up.map(|(attempt, _)| attempt));
        let mut requests = BTreeMap::<usize, Vec<String>>::new();
        for output in news.outputs {
            for map in output.map..=output.map + output.followers {
                assert_eq!(
                    *self.leaders.entry(map).or_insert(output.map),
                    output.map,
                    "a map is in two outputs"
                );
            }
            if self.runs.get(&output.map).is_some_and(|run| run.in_place.is_none()) {
                continue;
            }
            self.runs.remove(&output.map);
            let node =
                node_number(news.nodes[output.node as usize].node.as_ref().map_or("", |node| &node.name));
            if node != self.node {
                self.wanted.insert(output.attempt.clone(), (output.map, node));
                requests.entry(node).or_default().push(output.attempt);
            } else if let Some(fingerprint) =
                system.machines[node].read_output(self.application, &output.attempt)
            {
                self.runs.insert(output.map, Run { fingerprint, in_place: Some(output.attempt) });
            } else {
                system.checks.blame.unreadable(&output.attempt);
                unreadable.push(output.attempt);
            }
        }
        for (node, attempts) in requests {
            self.calls.make(
                system,
                me,
                Host::Node(node),
                Call::Fetch(self.application, attempts),
                FETCH_PATIENCE,
            );
        }
        unreadable
    }

    /// Returns the attempts whose output did not come.
    pub fn fetched(&mut self, system: &mut System, attempts: Vec<String>, answer: Answer) -> Vec<String> {
        let mut fingerprints = if let Answer::Fetched(all) = answer { all } else { Vec::new() }.into_iter();
        let mut unreadable = Vec::new();
        for attempt in attempts {
            match (self.wanted.remove(&attempt), fingerprints.next().flatten()) {
                (Some((map, _)), Some(fingerprint)) => {
                    drop(self.runs.insert(map, Run { fingerprint, in_place: None }))
                }
                (Some(_), None) => {
                    system.checks.blame.unreadable(&attempt);
                    unreadable.push(attempt);
                }
                (None, _) => {}
            }
        }
        unreadable
    }

    /// Each map's fingerprint, or else an attempt whose file on this node has been damaged.
    pub fn merge(&self, machine: &Machine) -> Result<Vec<u64>, String> {
        let read = |run: &Run| match &run.in_place {
            Some(attempt) => machine.read_output(self.application, attempt).ok_or_else(|| attempt.clone()),
            None => Ok(run.fingerprint),
        };
        self.runs.values().map(read).collect()
    }
}
