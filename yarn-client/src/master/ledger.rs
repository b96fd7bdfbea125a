//! A master's books: what it wants, what it holds, and what the ResourceManager has yet to hear.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ryarn_proto::exit_status::KILLED_BY_RESOURCEMANAGER;
use ryarn_proto::{Ask, Completion, ContainerId, FromMaster, Grant, Report, ToMaster};

use super::Event;

/// The priority and request id that name an ask.
type AskKey = (u32, i64);

/// An acknowledgement only lets the ResourceManager forget, so it waits for another reason to write, or for
/// this many grants and completions.
const NEWS_PER_ACKNOWLEDGEMENT: usize = 64;

/// Has no I/O and no clock, so every crossing of messages can be tested.
#[derive(Default)]
pub struct Ledger {
    /// What is still wanted, counting only the grants that the master has been handed.
    demand: BTreeMap<AskKey, Ask>,
    containers: BTreeMap<ContainerId, Holding>,
    report: Option<Report>,
    events: VecDeque<Event>,
    received: u64,
    unacknowledged: usize,
    unsent: Unsent,
}

#[derive(Default)]
struct Holding {
    released: bool,
    /// The ResourceManager did not list it at the last registration.
    doubtful: bool,
}

#[derive(Default, PartialEq)]
struct Unsent {
    acknowledgement: bool,
    asks: BTreeSet<AskKey>,
    releases: BTreeSet<ContainerId>,
    report: bool,
}

impl Ledger {
    pub fn ask(&mut self, ask: Ask) {
        let key = (ask.priority, ask.request_id);
        if self.demand.get(&key).map_or(ask.count > 0, |old| *old != ask) {
            self.demand.insert(key, ask);
            self.unsent.asks.insert(key);
        }
    }

    pub fn demand(&self) -> &BTreeMap<(u32, i64), Ask> {
        &self.demand
    }

    pub fn release(&mut self, container: ContainerId) {
        if let Some(holding) = self.containers.get_mut(&container) {
            holding.released = true;
            self.unsent.releases.insert(container);
        }
    }

    pub fn report(&mut self, report: Report) {
        self.report = Some(report);
        self.unsent.report = true;
    }

    /// Ends a container that the ResourceManager will not report by itself.
    pub fn abandon(&mut self, container: ContainerId, exit_status: i32, diagnostics: String) {
        self.release(container);
        self.complete(Completion {
            container: Some(container),
            exit_status,
            diagnostics,
            ..Completion::default()
        });
    }

    /// Takes over a container of an earlier attempt, which the next registration would otherwise release.
    pub fn adopt(&mut self, container: ContainerId) {
        self.containers.entry(container).or_default();
    }

    pub fn receive(&mut self, message: ToMaster) {
        if let Some(registered) = message.registered {
            self.resync(registered.containers.into_iter().collect(), !registered.incomplete);
        }
        self.received = message.sequence;
        self.unacknowledged += message.grants.len() + message.completions.len();
        self.unsent.acknowledgement |= self.unacknowledged >= NEWS_PER_ACKNOWLEDGEMENT;
        for grant in message.grants {
            if let Some(id) = grant.container
                && !self.containers.contains_key(&id)
            {
                self.containers.insert(id, Holding::default());
                self.events.push_back(Event::Granted(grant));
            }
        }
        for node in message.lost_nodes {
            self.events.push_back(Event::NodeLost(node));
            self.unsent.acknowledgement = true;
        }
        for completion in message.completions {
            self.complete(completion);
        }
        self.events.extend(message.surplus.map(Event::Surplus));
        self.events.extend(message.preemption.map(Event::Preemption));
    }

    /// A completion may come twice, but is handed over once.
    fn complete(&mut self, completion: Completion) {
        if completion.container.and_then(|id| self.containers.remove(&id)).is_some() {
            self.events.push_back(Event::Completed(completion));
        }
    }

    /// Says everything again, to a stream that knows nothing.
    fn resync(&mut self, live: BTreeSet<ContainerId>, is_complete: bool) {
        self.demand.retain(|_, ask| ask.count > 0);
        let unwanted = |id: &ContainerId| self.containers.get(id).is_none_or(|holding| holding.released);
        self.unsent = Unsent {
            acknowledgement: false,
            asks: self.demand.keys().copied().collect(),
            releases: live.iter().copied().filter(unwanted).collect(),
            report: self.report.is_some(),
        };
        // Its completion may be on the way, so one absence proves nothing.
        let mut gone = Vec::new();
        for (id, holding) in &mut self.containers {
            let is_absent = is_complete && !live.contains(id);
            if is_absent && holding.doubtful {
                gone.push(*id);
            }
            holding.doubtful = is_absent;
        }
        for id in gone {
            let why = "the container was lost while the ResourceManager was away";
            self.abandon(id, KILLED_BY_RESOURCEMANAGER, why.into());
        }
    }

    /// Whether registering again, after a while, would settle a container's fate.
    pub fn has_doubts(&self) -> bool {
        self.containers.values().any(|holding| holding.doubtful)
    }

    pub fn next_event(&mut self) -> Option<Event> {
        let event = self.events.pop_front()?;
        if let Event::Granted(grant) = &event {
            self.deduct(grant);
        }
        Some(event)
    }

    fn deduct(&mut self, grant: &Grant) {
        let Some(ask) = self.demand.get_mut(&(grant.priority, grant.request_id)) else { return };
        ask.count = ask.count.saturating_sub(1);
        let node = grant.access.as_ref().and_then(|access| access.node.as_ref());
        if let Some(preferred) = node.and_then(|node| ask.hosts.get_mut(&node.host)) {
            *preferred = preferred.saturating_sub(1);
        }
        for preferred in ask.hosts.values_mut().chain(ask.racks.values_mut()) {
            *preferred = ask.count.min(*preferred);
        }
    }

    /// Nothing is sent while events wait, or the asks would acknowledge grants that they do not count.
    pub fn has_message(&self) -> bool {
        self.events.is_empty() && self.unsent != Unsent::default()
    }

    pub fn take_message(&mut self) -> FromMaster {
        let unsent = std::mem::take(&mut self.unsent);
        self.unacknowledged = 0;
        let asks = unsent.asks.iter().filter_map(|key| self.demand.get(key).cloned()).collect();
        // A master may use any number of request ids over its life.
        self.demand.retain(|_, ask| ask.count > 0);
        FromMaster {
            acknowledged: self.received,
            asks,
            releases: unsent.releases.into_iter().collect(),
            report: unsent.report.then(|| self.report.clone()).flatten(),
            heard: Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use ryarn_proto::Registered;
    use ryarn_proto::exit_status::ABORTED;

    use super::*;

    fn id(number: u64) -> ContainerId {
        ContainerId { number, ..ContainerId::default() }
    }

    fn ask(count: u32) -> Ask {
        Ask { count, ..Ask::default() }
    }

    fn grants(sequence: u64, numbers: &[u64]) -> ToMaster {
        let grants = numbers.iter().map(|&n| Grant { container: Some(id(n)), ..Grant::default() }).collect();
        ToMaster { sequence, grants, ..ToMaster::default() }
    }

    fn registered(live: &[u64]) -> ToMaster {
        let registered =
            Registered { containers: live.iter().map(|&n| id(n)).collect(), ..Registered::default() };
        ToMaster { sequence: 1, registered: Some(registered), ..ToMaster::default() }
    }

    fn drain(ledger: &mut Ledger) -> Vec<Event> {
        std::iter::from_fn(|| ledger.next_event()).collect()
    }

    #[test]
    fn an_ask_made_between_two_grants_of_one_message_counts_the_second() {
        let mut ledger = Ledger::default();
        ledger.ask(ask(2));
        ledger.take_message();
        ledger.receive(grants(2, &[7, 8]));
        ledger.next_event();
        ledger.ask(ask(5));
        assert!(!ledger.has_message());
        ledger.next_event();
        let message = ledger.take_message();
        assert_eq!((message.acknowledged, message.asks), (2, vec![ask(4)]));
    }

    #[test]
    fn demand_that_the_resourcemanager_knows_is_not_sent() {
        let mut ledger = Ledger::default();
        ledger.ask(ask(0));
        assert!(!ledger.has_message());
        ledger.ask(ask(2));
        ledger.take_message();
        ledger.receive(grants(2, &[7]));
        drain(&mut ledger);
        ledger.ask(ask(1));
        assert!(ledger.take_message().asks.is_empty());
    }

    #[test]
    fn a_new_stream_hears_the_demand_the_releases_and_the_report_again() {
        let mut ledger = Ledger::default();
        ledger.ask(ask(5));
        ledger.receive(grants(9, &[7, 8]));
        drain(&mut ledger);
        ledger.release(id(7));
        ledger.report(Report::default());
        ledger.take_message();

        // The grant of 9 was lost with the old stream.
        ledger.receive(registered(&[7, 8, 9]));
        let (asks, releases, report) = (vec![ask(3)], vec![id(7), id(9)], Some(Report::default()));
        assert_eq!(
            ledger.take_message(),
            FromMaster { acknowledged: 1, asks, releases, report, heard: vec![] }
        );
    }

    #[test]
    fn grants_are_acknowledged_in_batches() {
        let mut ledger = Ledger::default();
        let mut acknowledged = Vec::new();
        for sequence in 1..=130 {
            ledger.receive(grants(sequence, &[sequence]));
            drain(&mut ledger);
            acknowledged.extend(ledger.has_message().then(|| ledger.take_message().acknowledged));
        }
        assert_eq!(acknowledged, [64, 128]);
    }

    #[test]
    fn only_adopted_containers_survive_the_first_registration() {
        let mut ledger = Ledger::default();
        ledger.adopt(id(7));
        ledger.receive(registered(&[7, 8]));
        assert_eq!(ledger.take_message().releases, [id(8)]);
    }

    #[test]
    fn a_container_ends_once() {
        let mut ledger = Ledger::default();
        ledger.receive(grants(2, &[7]));
        ledger.abandon(id(7), ABORTED, "no route".into());
        let completions = vec![Completion { container: Some(id(7)), ..Completion::default() }];
        ledger.receive(ToMaster { sequence: 3, completions, ..ToMaster::default() });
        assert!(matches!(&drain(&mut ledger)[..], [Event::Granted(_), Event::Completed(_)]));
        assert_eq!(ledger.take_message().releases, [id(7)]);
    }

    #[test]
    fn no_container_is_given_up_while_nodes_have_yet_to_return() {
        let mut ledger = Ledger::default();
        ledger.receive(grants(2, &[7]));
        drain(&mut ledger);
        for _ in 0..3 {
            let registered = Some(Registered { incomplete: true, ..Registered::default() });
            ledger.receive(ToMaster { sequence: 1, registered, ..ToMaster::default() });
        }
        assert!(!ledger.has_doubts() && drain(&mut ledger).is_empty());
    }

    #[test]
    fn a_container_is_given_up_only_when_two_registrations_lack_it() {
        let mut ledger = Ledger::default();
        ledger.receive(grants(2, &[7, 8]));
        drain(&mut ledger);
        ledger.receive(registered(&[]));
        assert!(ledger.has_doubts() && drain(&mut ledger).is_empty());
        ledger.receive(registered(&[8]));
        let blameless = (Some(id(7)), KILLED_BY_RESOURCEMANAGER);
        assert!(
            matches!(&drain(&mut ledger)[..], [Event::Completed(end)] if (end.container, end.exit_status) == blameless)
        );
        assert!(!ledger.has_doubts());
    }
}
