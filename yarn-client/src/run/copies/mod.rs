//! The life of a run's copies, as a state machine: `(now, input) -> effects`, with no I/O and no clock.
//!
//! It deals in units (see [`Plan::units`]), each of which has one try after another.

mod queue;
mod tally;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use prost::Message;
use ryarn_proto::{
    Ask, Completion, ContainerId, Grant, Launch, NodeAddress, Outcome, Report, Span, SpanState,
};

use self::queue::Queue;
use self::tally::{Tally, Totals};
use self::verdict::{Blame, Record, Verdict};
use super::plan::Plan;
use crate::master::Event;

#[derive(Debug)]
pub(super) enum Input {
    Cluster(Event),
    /// Answers [`Effect::FindPort`] for the grant of this container.
    Port(ContainerId, Result<u32, String>),
    Tick,
}

#[derive(Debug, PartialEq)]
pub(super) enum Effect {
    Ask(Ask),
    Start(Grant, Launch),
    Release(ContainerId),
    /// Find a free port on the node of this grant.
    FindPort(Grant),
    Notice(String),
    Report(Report),
    /// A copy begins or ends, for the timeline.
    Mark(Span),
}

#[derive(Default)]
struct Try {
    began: Duration,
    granted: u32,
    alive: BTreeSet<ContainerId>,
    /// A gang's grants, until it has them all and a port.
    unstarted: Vec<Grant>,
    /// Why it is being ended, if it is.
    verdict: Option<Verdict>,
}

struct Member {
    unit: u32,
    /// Unknown in a gang that has not started, or that an earlier master started.
    rank: Option<u32>,
    node: String,
}

/// How far a detached run has come, so that its next master repeats nothing that is done.
#[derive(Message)]
struct Checkpoint {
    #[prost(uint32, tag = 1)]
    first_fresh: u32,
    /// The units below `first_fresh` that have not ended for good.
    #[prost(uint32, repeated, tag = 2)]
    unfinished: Vec<u32>,
    #[prost(message, required, tag = 3)]
    totals: Totals,
}

pub(super) struct Copies {
    plan: Plan,
    now: Duration,
    queue: Queue,
    /// Units that have failed, and when they may be tried again.
    pausing: BTreeSet<(Duration, u32)>,
    tries: HashMap<u32, Try>,
    members: HashMap<ContainerId, Member>,
    records: HashMap<u32, Record>,
    lost_nodes: BTreeSet<String>,
    tally: Tally,
    effects: Vec<Effect>,
}

pub(super) fn node_of(grant: &Grant) -> NodeAddress {
    grant.access.as_ref().and_then(|access| access.node.clone()).unwrap_or_default()
}

impl Copies {
    /// Takes over what an earlier master left, if there was one. The first input should be a tick.
    pub fn new(plan: Plan, kept: &[Grant], checkpoint: &[u8]) -> Self {
        let Checkpoint { first_fresh, unfinished, totals } =
            Checkpoint::decode(checkpoint).unwrap_or_default();
        let mut by_unit = BTreeMap::<i64, Vec<&Grant>>::new();
        kept.iter().for_each(|grant| by_unit.entry(grant.request_id).or_default().push(grant));
        let mut copies = Self {
            now: Duration::ZERO,
            queue: Queue::new(first_fresh..plan.units(), unfinished),
            pausing: BTreeSet::new(),
            tries: HashMap::new(),
            members: HashMap::new(),
            records: HashMap::new(),
            lost_nodes: BTreeSet::new(),
            tally: Tally::new(totals),
            effects: Vec::new(),
            plan,
        };
        for (unit, grants) in by_unit {
            let is_whole = grants.len() == copies.plan.width() as usize;
            match u32::try_from(unit).ok().filter(|&unit| is_whole && copies.queue.remove(unit)) {
                Some(unit) => grants.into_iter().for_each(|grant| copies.enrol(unit, grant)),
                None => copies
                    .effects
                    .extend(grants.iter().filter_map(|grant| grant.container).map(Effect::Release)),
            }
        }
        copies
    }

    pub fn handle(&mut self, now: Duration, input: Input) -> Vec<Effect> {
        self.now = now;
        if !matches!(input, Input::Tick) {
            self.tally.note_change(now);
        }
        match input {
            Input::Cluster(Event::Granted(grant)) => self.granted(grant),
            Input::Cluster(Event::Completed(completion)) => self.completed(completion),
            Input::Cluster(Event::NodeLost(node)) => drop(self.lost_nodes.insert(node)),
            // Room goes back as each copy ends, and the ResourceManager's victims, the youngest, lose least.
            Input::Cluster(Event::Surplus(_) | Event::Preemption(_)) => {}
            Input::Port(container, port) => self.start_gang(container, port),
            Input::Tick => {}
        }
        while let Some(&(_, unit)) = self.pausing.first().filter(|(until, _)| *until <= now) {
            self.pausing.pop_first();
            self.queue.push(unit);
        }
        self.effects.extend(self.queue.new_asks(&self.plan).into_iter().map(Effect::Ask));
        if self.tally.take_turn(now) {
            self.effects.push(Effect::Report(self.report()));
        }
        std::mem::take(&mut self.effects)
    }

    /// When to send a tick, if nothing else happens first.
    pub fn next_deadline(&self) -> Option<Duration> {
        self.pausing.first().map(|&(until, _)| until).into_iter().chain(self.tally.report_due).min()
    }

    /// Whether containers have been asked for and not yet granted.
    pub fn is_waiting(&self) -> bool {
        !self.queue.is_empty()
    }

    /// How the run ended, once it has.
    pub fn outcome(&self) -> Option<Outcome> {
        let is_over = self.queue.is_empty() && self.tries.is_empty() && self.pausing.is_empty();
        is_over.then(|| self.tally.outcome(&self.plan, self.report()))
    }

    fn report(&self) -> Report {
        let mut report = self.tally.report(&self.plan, self.members.len());
        if self.plan.detached {
            let (first_fresh, queued) = self.queue.contents();
            let others = self.tries.keys().chain(self.pausing.iter().map(|(_, unit)| unit));
            let unfinished = queued.chain(others).copied().collect();
            report.checkpoint =
                Checkpoint { first_fresh, unfinished, totals: self.tally.totals.clone() }.encode_to_vec();
        }
        report
    }

    fn granted(&mut self, grant: Grant) {
        let width = self.plan.width();
        let is_gathering = self.plan.gang && self.tries.get(&0).is_some_and(|gang| gang.granted < width);
        let unit = if is_gathering { Some(0) } else { self.queue.take(&self.plan, grant.request_id) };
        let Some(unit) = unit else { return self.effects.extend(grant.container.map(Effect::Release)) };
        self.enrol(unit, &grant);
        if !self.plan.gang {
            return self.effects.push(Effect::Start(grant, self.plan.launch_for(unit)));
        }
        let gang = self.tries.entry(unit).or_default();
        if gang.verdict.is_some() {
            return self.effects.extend(grant.container.map(Effect::Release));
        }
        gang.unstarted.push(grant);
        if gang.granted == width {
            // Neighbours get neighbouring ranks, as collective operations expect.
            gang.unstarted.sort_by_cached_key(|grant| node_of(grant).name);
            self.effects.extend(gang.unstarted.first().cloned().map(Effect::FindPort));
        }
    }

    fn enrol(&mut self, unit: u32, grant: &Grant) {
        let (container, node) = (grant.container.unwrap_or_default(), node_of(grant).name);
        let current = self.tries.entry(unit).or_insert_with(|| Try { began: self.now, ..Try::default() });
        current.granted += 1;
        current.alive.insert(container);
        self.lost_nodes.remove(&node);
        self.members.insert(container, Member { unit, rank: (!self.plan.gang).then_some(unit), node });
        self.mark_start(container);
    }

    /// A member of a gang begins when it is given its rank.
    fn mark_start(&mut self, container: ContainerId) {
        if let Some(Member { rank: Some(rank), node, .. }) = self.members.get(&container) {
            let span = Span { phase: "rank".into(), task: *rank, node: node.clone(), ..Span::default() };
            self.effects.push(Effect::Mark(Span { container: Some(container), ..span }));
        }
    }

    fn start_gang(&mut self, first: ContainerId, port: Result<u32, String>) {
        // The answer may be for a try that is over.
        let gang =
            self.tries.get_mut(&0).filter(|gang| gang.verdict.is_none() && gang.alive.contains(&first));
        let Some(grants) = gang.map(|gang| std::mem::take(&mut gang.unstarted)) else { return };
        let NodeAddress { name, host, .. } = grants.first().map(node_of).unwrap_or_default();
        let port = match port {
            Ok(port) => port,
            Err(cause) => {
                let text = format!("the gang got no free port on {name}: {cause}");
                return self.condemn(0, Verdict { blame: Blame::Unclear, text });
            }
        };
        let mut on_node = HashMap::<String, u32>::new();
        for (rank, grant) in (0..).zip(grants) {
            let local_rank = on_node.entry(node_of(&grant).name).or_default();
            let launch = self.plan.gang_launch_for(rank, *local_rank, &host, port);
            *local_rank += 1;
            if let Some(member) = grant.container.and_then(|container| self.members.get_mut(&container)) {
                member.rank = Some(rank);
            }
            self.mark_start(grant.container.unwrap_or_default());
            self.effects.push(Effect::Start(grant, launch));
        }
    }

    fn completed(&mut self, end: Completion) {
        let container = end.container.unwrap_or_default();
        // Any other container was given back unused.
        let Some(Member { unit, rank, node }) = self.members.remove(&container) else { return };
        self.tries.entry(unit).or_default().alive.remove(&container);
        let mut span =
            Span { container: Some(container), state: SpanState::Succeeded.into(), ..Span::default() };
        if end.exit_status != 0 || self.plan.restart {
            let verdict = Verdict::of(&self.plan, &end, rank, &node, self.lost_nodes.contains(&node));
            if end.exit_status != 0 {
                span.set_state(if verdict.blame == Blame::Command {
                    SpanState::Failed
                } else {
                    SpanState::Stopped
                });
                span.note = end.diagnostics;
            }
            self.condemn(unit, verdict);
        }
        self.effects.push(Effect::Mark(span));
        let current = &self.tries[&unit];
        if current.alive.is_empty() && current.granted == self.plan.width() {
            self.end_try(unit);
        }
    }

    /// The first cause stands, unless the cluster turns out to be at fault: members of a gang often fail
    /// for want of a peer before that peer is known to be gone.
    fn condemn(&mut self, unit: u32, verdict: Verdict) {
        let current = self.tries.entry(unit).or_default();
        match &current.verdict {
            None => self.effects.extend(current.alive.iter().copied().map(Effect::Release)),
            Some(first) if first.blame != Blame::Cluster && verdict.blame == Blame::Cluster => {}
            Some(_) => return,
        }
        current.verdict = Some(verdict);
    }

    fn end_try(&mut self, unit: u32) {
        let Some(Try { began, verdict, .. }) = self.tries.remove(&unit) else { return };
        let mut record = self.records.remove(&unit).unwrap_or_default();
        let Some(Verdict { blame, text }) = verdict else {
            return self.tally.totals.succeeded += self.plan.width();
        };
        let notice = match record.pause_after(&self.plan, blame, self.now - began) {
            Some(pause) => {
                self.records.insert(unit, record);
                self.pausing.insert((self.now + pause, unit));
                self.tally.totals.restarts += 1;
                verdict::again(&self.plan, &text, pause)
            }
            None => {
                self.tally.fail(&self.plan, &text);
                text
            }
        };
        self.tally.add_notice(&notice);
        self.effects.push(Effect::Notice(notice));
    }
}
