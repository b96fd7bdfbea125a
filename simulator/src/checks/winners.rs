//! A task has at most one winner at a time, and does not run again while it has one.

use std::collections::BTreeMap;

use ryarn_mapreduce::wire::JournalEntry;
use ryarn_mapreduce::wire::journal_entry::Fact;
use ryarn_mr_appmaster::job::{Effect, Kind};
use ryarn_proto::AttemptId;

/// What one master has made its own.
#[derive(Default)]
struct Standings {
    winners: BTreeMap<(Kind, u32), String>,
    /// Of each map's latest output, even if that is lost.
    fingerprints: BTreeMap<u32, u64>,
}

#[derive(Default)]
pub struct Winners {
    /// With the followers that each has really run.
    finished: BTreeMap<String, u32>,
    standings: BTreeMap<AttemptId, Standings>,
}

impl Winners {
    /// A worker has really finished the attempt.
    pub fn finished(&mut self, attempt: &str, followers: u32) {
        assert!(self.finished.insert(attempt.into(), followers).is_none(), "{attempt} was run twice");
    }

    /// The master has written the entry, or taken it over.
    pub fn journaled(&mut self, master: AttemptId, entry: &JournalEntry) {
        let Standings { winners, fingerprints } = self.standings.entry(master).or_default();
        match &entry.fact {
            Some(Fact::Win(win)) => {
                assert!(self.finished.contains_key(&win.attempt), "{} wins without finishing", win.attempt);
                let kind = if win.is_reduce { Kind::Reduce } else { Kind::Map };
                if let Some(rival) = winners.insert((kind, win.task), win.attempt.clone()) {
                    panic!("{} wins a task that {rival} has won", win.attempt);
                }
                let fingerprint = win.done.as_ref().map_or(0, |done| done.fingerprint);
                if kind == Kind::Map
                    && fingerprints.insert(win.task, fingerprint).is_some_and(|old| old != fingerprint)
                {
                    winners.retain(|&(kind, _), _| kind == Kind::Map);
                }
            }
            Some(Fact::LostMap(map)) => drop(winners.remove(&(Kind::Map, *map))),
            None => {}
        }
    }

    pub fn job_acted(&mut self, master: AttemptId, effect: &Effect) {
        let winner = |kind, task| self.standings.get(&master)?.winners.get(&(kind, task));
        match effect {
            Effect::Journal(entry) => self.journaled(master, entry),
            Effect::Assign(_, attempt, _) => {
                let rival = winner(attempt.kind, attempt.task);
                assert!(rival.is_none(), "{} runs a task that {rival:?} has won", attempt.name(master));
            }
            Effect::Tell(_, news) => {
                for output in &news.outputs {
                    let followers = self.finished.get(&output.attempt);
                    assert_eq!(
                        followers,
                        Some(&output.followers),
                        "{} is taken for other maps",
                        output.attempt
                    );
                    let is_winner = winner(Kind::Map, output.map) == Some(&output.attempt);
                    assert!(
                        is_winner,
                        "a reduce is sent to {}, which is not its map's winner",
                        output.attempt
                    );
                }
            }
            _ => {}
        }
    }
}
