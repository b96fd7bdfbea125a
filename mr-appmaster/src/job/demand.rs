//! Which containers the job wants, and its asks for them.

use std::collections::{BTreeMap, BTreeSet};

use ryarn_proto::Ask;

use super::nodes::NodeIndex;
use super::{Effect, Job, Kind};

/// The most lines of retries that are served at once, each with an ask of its own.
const MAX_LINES: usize = 64;
/// An ask that lists hosts is dear, so it is not sent again until its count has fallen by one part in this.
const LOCATED_ASK_STEP: usize = 64;

/// In the order in which they get room, among tasks of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Purpose {
    /// For a task that has fared badly somewhere. It goes first so that a hopeless job fails soon.
    Retry,
    Anywhere,
    Backup,
}

/// A sort of work that needs containers. A map's backup ranks above reduces, which would only wait for it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Want {
    pub(super) kind: Kind,
    pub(super) purpose: Purpose,
    /// The nodes to stay away from, beside the blacklist.
    pub(super) shuns: Vec<NodeIndex>,
}

impl Want {
    fn priority(&self) -> u32 {
        self.kind as u32 * (Purpose::Backup as u32 + 1) + self.purpose as u32
    }
}

/// An ask that the ResourceManager knows. The nodes that one request id avoids never change, so a grant on
/// one of them proves that there is no other.
struct Request {
    id: i64,
    /// `None` if a grant has changed it.
    count: Option<usize>,
}

#[derive(Default)]
pub(super) struct Demand {
    requests: BTreeMap<Want, Request>,
    last_id: i64,
    /// Containers that were started for each want, and are expected to connect soon.
    starting: BTreeMap<Want, usize>,
}

impl Demand {
    /// Notes a grant, and returns what it was asked for, unless that ask has been withdrawn.
    pub(super) fn answered(&mut self, request_id: i64) -> Option<Want> {
        let (want, request) = self.requests.iter_mut().find(|(_, request)| request.id == request_id)?;
        request.count = None;
        Some(want.clone())
    }

    pub(super) fn expect(&mut self, want: &Want) {
        *self.starting.entry(want.clone()).or_default() += 1;
    }

    pub(super) fn stop_expecting(&mut self, want: &Want) {
        match self.starting.get_mut(want) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.starting.remove(want)),
        }
    }

    pub(super) fn expects(&self, kind: Kind) -> bool {
        self.starting.keys().any(|want| want.kind == kind)
    }
}

impl Job {
    fn reduces_may_start(&self) -> bool {
        let maps = self.tasks(Kind::Map);
        let enough_maps = (self.plan.slowstart.clamp(0.0, 1.0) * maps.all.len() as f32).ceil() as usize;
        maps.waiting.is_empty() && maps.done >= enough_maps.min(maps.all.len())
    }

    /// How many attempts could start now.
    pub(super) fn ready(&self) -> BTreeMap<Want, usize> {
        let mut ready = BTreeMap::new();
        if self.is_doomed() {
            return ready;
        }
        for kind in Kind::ALL.into_iter().filter(|&kind| kind == Kind::Map || self.reduces_may_start()) {
            for (shuns, tasks) in self.tasks(kind).waiting.lines().take(MAX_LINES) {
                let purpose = if shuns.is_empty() { Purpose::Anywhere } else { Purpose::Retry };
                ready.insert(Want { kind, purpose, shuns: shuns.into() }, tasks.len());
            }
            for &(_, node) in self.tasks(kind).stragglers.iter().filter(|_| self.may_back_up(kind)) {
                *ready.entry(Want { kind, purpose: Purpose::Backup, shuns: vec![node] }).or_default() += 1;
            }
        }
        ready
    }

    /// How many of those have no container on its way.
    pub(super) fn wanted(&self) -> BTreeMap<Want, usize> {
        let mut wanted = self.ready();
        let mut spare = [0; 2];
        for (want, &starting) in &self.demand.starting {
            let used = wanted.get_mut(want).map_or(0, |count| take_up_to(count, starting));
            spare[want.kind as usize] += starting - used;
        }
        // A container that finds none of the tasks that it was started for takes others that fit.
        for (want, count) in wanted.iter_mut().filter(|(want, _)| want.purpose == Purpose::Anywhere) {
            let size = &self.tasks(want.kind).size;
            for kind in Kind::ALL.into_iter().filter(|&kind| self.tasks(kind).size.covers(size)) {
                *count -= take_up_to(&mut spare[kind as usize], *count);
            }
        }
        wanted.retain(|_, count| *count > 0);
        // A backup's ask holds up no other, so smaller reduces would take back each piece that they had yielded.
        let has_backup = wanted.keys().any(|want| (want.kind, want.purpose) == (Kind::Map, Purpose::Backup));
        if has_backup && !self.tasks(Kind::Reduce).size.covers(&self.tasks(Kind::Map).size) {
            wanted.retain(|want, _| want.kind == Kind::Map);
        }
        wanted
    }

    pub(super) fn welcomes(&self, want: &Want, node: NodeIndex) -> bool {
        !want.shuns.contains(&node) && !self.nodes.blacklist().contains(&node)
    }

    /// Brings the asks up to date.
    pub(super) fn ask(&mut self) {
        let wanted = self.wanted();
        self.withdraw_asks(|want| !wanted.contains_key(want));
        for (want, count) in wanted {
            let slack = if self.is_located(&want) { count / LOCATED_ASK_STEP } else { 0 };
            let Demand { requests, last_id, .. } = &mut self.demand;
            let request = requests.entry(want.clone()).or_insert_with(|| {
                *last_id += 1;
                Request { id: *last_id, count: None }
            });
            if !request.count.is_some_and(|asked| (count..=count + slack).contains(&asked)) {
                request.count = Some(count);
                let id = request.id;
                self.send_ask(&want, id, count);
            }
        }
    }

    pub(super) fn withdraw_asks(&mut self, is_obsolete: impl Fn(&Want) -> bool) {
        let obsolete = self.demand.requests.extract_if(.., |want, _| is_obsolete(want));
        for (want, request) in obsolete.collect::<Vec<_>>() {
            self.send_ask(&want, request.id, 0);
        }
    }

    fn is_located(&self, want: &Want) -> bool {
        want.purpose == Purpose::Anywhere && !self.tasks(want.kind).waiting.locality.is_empty()
    }

    fn send_ask(&mut self, want: &Want, request_id: i64, count: usize) {
        let avoided: BTreeSet<_> = want.shuns.iter().chain(self.nodes.blacklist()).collect();
        let mut ask = Ask {
            priority: want.priority(),
            request_id,
            size: Some(self.tasks(want.kind).size.clone()),
            count: count as u32,
            avoid_nodes: avoided.into_iter().map(|&node| self.nodes.name(node).into()).collect(),
            ..Ask::default()
        };
        if count > 0 && self.is_located(want) {
            self.tasks(want.kind).waiting.locality.prefer(&mut ask);
        }
        self.effects.push(Effect::Ask(ask));
    }
}

fn take_up_to(stock: &mut usize, most: usize) -> usize {
    let taken = most.min(*stock);
    *stock -= taken;
    taken
}
