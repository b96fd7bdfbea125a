//! Stories of one master's polls.

use std::sync::Arc;

use ryarn_hadoop_wire::allocate_request::Blacklist;
use ryarn_hadoop_wire::{AllocateAnswer, AllocateRequest, RegisterRequest, Resource, ResourceRequest, Site};
use ryarn_proto::{
    Ask, AttemptId, Completion, ContainerId, FromMaster, Grant, Node, NodeAccess, NodeAddress, NodeState,
    Preemption, Queue, Registered, Resources, ToMaster,
};
use ryarn_resourcemanager::Survey;

use super::books::{Books, Heard, Identity};
use crate::rpc::fault::{INVALID_LABEL, INVALID_SIZE, OUT_OF_STEP};
use crate::rpc::records::ToHadoop;
use crate::rpc::survey::Room;

fn address() -> NodeAddress {
    NodeAddress { name: "node-1".into(), host: "one".into(), port: 1, hadoop_port: 2 }
}

fn room(state: NodeState) -> Arc<Room> {
    let (capacity, allocated) = (Some(Resources::new(8192, 4000)), Some(Resources::new(1024, 0)));
    let node = Node {
        address: Some(address()),
        state: state.into(),
        capacity,
        allocated: allocated.clone(),
        ..Node::default()
    };
    let queue = Queue { name: "half".into(), maximum: 0.5, user_limit: 1.0, allocated, ..Queue::default() };
    Room::new(Survey { nodes: vec![node], queues: vec![queue] }).into()
}

fn id(sequence: u64) -> ContainerId {
    AttemptId::default().container(1, sequence)
}

fn row(place: &str, count: i32, relax_locality: bool) -> ResourceRequest {
    let size = Resource { memory: 10, vcores: 1, named: Vec::new() };
    ResourceRequest {
        place: place.into(),
        count,
        relax_locality,
        size,
        request_id: 0,
        ..ResourceRequest::default()
    }
}

fn grant(sequence: u64) -> Grant {
    let access = Some(NodeAccess { node: Some(address()), token: String::new() });
    Grant { container: Some(id(sequence)), access, ..Grant::default() }
}

fn end(sequence: u64) -> Completion {
    Completion { container: Some(id(sequence)), ..Completion::default() }
}

struct Master {
    books: Books,
    response_id: i32,
    node: NodeState,
}

impl Master {
    fn holding(containers: Vec<ContainerId>) -> Self {
        let identity = Identity {
            attempt: AttemptId::default(),
            user: "ann".into(),
            queue: "half".into(),
            priority: 0,
            site: Site::default(),
        };
        let greeting = ToMaster {
            registered: Some(Registered { containers, ..Registered::default() }),
            ..ToMaster::default()
        };
        let (mut books, _) =
            Books::open(identity, RegisterRequest::default(), greeting, room(NodeState::Running));
        assert_eq!(books.take_message().unwrap().releases, []);
        Self { books, response_id: 0, node: NodeState::Running }
    }

    fn greet(&mut self, containers: Vec<ContainerId>, incomplete: bool) {
        let registered = Some(Registered { containers, incomplete, ..Registered::default() });
        self.books.receive(ToMaster { registered, ..ToMaster::default() });
    }

    fn poll(&mut self, request: AllocateRequest) -> (Vec<Ask>, AllocateAnswer) {
        let (message, answer) = self.exchange(request);
        (message.asks, answer)
    }

    fn exchange(&mut self, request: AllocateRequest) -> (FromMaster, AllocateAnswer) {
        self.books
            .hear(AllocateRequest { response_id: self.response_id, ..request }, room(self.node))
            .unwrap();
        let (message, answer) = (self.books.take_message().unwrap_or_default(), self.books.answer());
        self.response_id = answer.response_id;
        (message, answer)
    }

    fn ask(&mut self, asks: &[ResourceRequest]) -> (Vec<Ask>, AllocateAnswer) {
        self.poll(AllocateRequest { asks: asks.into(), ..AllocateRequest::default() })
    }
}

#[test]
fn a_count_that_crosses_a_grant_gets_nothing_twice() {
    let mut master = Master::holding(vec![]);
    let (asks, answer) = master.ask(&[row("*", 2, true)]);
    assert_eq!((asks[0].count, &asks[0].size), (2, &Some(Resources::new(1024, 1000))));
    assert_eq!((answer.headroom.memory, answer.headroom.vcores), (3072, 2));
    master.books.receive(ToMaster { sequence: 2, grants: vec![grant(2), grant(3)], ..ToMaster::default() });
    let (asks, answer) = master.ask(&[row("*", 3, true)]);
    assert_eq!((asks[0].count, answer.granted.len(), answer.node_tokens.len()), (1, 2, 1));
}

#[test]
fn rows_change_one_ask_and_a_blacklist_changes_all() {
    let mut master = Master::holding(vec![]);
    let (asks, _) = master.ask(&[row("one", 1, true), row("/rack", 1, false), row("*", 2, false)]);
    assert!(asks[0].strict && asks[0].racks.is_empty());
    let (asks, _) = master.ask(&[row("two", 1, true)]);
    assert_eq!((asks[0].count, asks[0].hosts.len()), (2, 2));
    let blacklist = Blacklist { added: vec!["one".into()], removed: vec![] };
    assert_eq!(
        master.poll(AllocateRequest { blacklist, ..AllocateRequest::default() }).0[0].avoid_nodes,
        ["node-1"]
    );
    assert_eq!(master.ask(&[row("one", 0, true), row("two", 0, true)]).0[0].count, 0);
}

#[test]
fn a_lost_answer_is_repeated_and_a_bad_poll_changes_nothing() {
    let mut master = Master::holding(vec![]);
    master.books.receive(ToMaster { grants: vec![grant(2)], ..ToMaster::default() });
    let (_, first) = master.ask(&[]);
    let mut hear = |response_id, asks| {
        master.books.hear(
            AllocateRequest { response_id, asks, ..AllocateRequest::default() },
            room(NodeState::Running),
        )
    };
    assert!(matches!(hear(0, vec![row("*", 9, true)]), Ok(Heard::Repeat(again)) if *again == first));
    let huge = ResourceRequest { size: Resources::new(8193, 0).to_hadoop(), ..row("*", 1, true) };
    let labelled = ResourceRequest { label: Some("ssd".into()), ..row("*", 1, true) };
    let refusals =
        [hear(5, vec![]), hear(1, vec![huge]), hear(1, vec![labelled])].map(|it| it.err().unwrap().class);
    assert_eq!(refusals, [OUT_OF_STEP, INVALID_SIZE, INVALID_LABEL]);
    assert_eq!(master.ask(&[]).0, []);
}

#[test]
fn an_end_comes_after_its_grant_and_also_for_a_container_from_before_a_restart() {
    let mut master = Master::holding(vec![id(2)]);
    master.books.receive(ToMaster {
        grants: vec![grant(4)],
        completions: vec![end(2), end(3), end(4)],
        ..ToMaster::default()
    });
    assert_eq!(master.ask(&[]).1.completed, [end(2).to_hadoop(), end(3).to_hadoop()]);
    assert_eq!(master.ask(&[]).1.completed, [end(4).to_hadoop()]);
}

#[test]
fn a_master_hears_of_a_lost_node_and_not_of_one_that_restarts() {
    let mut master = Master::holding(vec![]);
    let states =
        [NodeState::Shutdown, NodeState::Running, NodeState::Lost, NodeState::Lost, NodeState::Running];
    let told = states.map(|state| {
        master.node = state;
        master.ask(&[]).1.changed_nodes.first().map(|node| node.state)
    });
    assert_eq!(told, [None, None, Some(NodeState::Lost.into()), None, Some(NodeState::Running.into())]);
}

#[test]
fn a_warning_stands_until_it_is_withdrawn() {
    let mut master = Master::holding(vec![id(2)]);
    for victims in [vec![id(2)], vec![]] {
        let is_warned = !victims.is_empty();
        master.books.receive(ToMaster {
            preemption: Some(Preemption { victims, ..Preemption::default() }),
            ..ToMaster::default()
        });
        assert_eq!([(); 2].map(|()| master.ask(&[]).1.preemption.is_some()), [is_warned; 2]);
    }
}

#[test]
fn an_end_counts_as_heard_only_with_the_poll_after_it() {
    let mut master = Master::holding(vec![id(2)]);
    master.books.receive(ToMaster { completions: vec![end(2)], ..ToMaster::default() });
    let heard = [(); 3].map(|()| master.exchange(AllocateRequest::default()).0.heard);
    assert_eq!(heard, [vec![], vec![id(2)], vec![]]);
}

#[test]
fn containers_on_a_node_that_returns_late_go_on_unless_the_master_has_released_them() {
    let mut master = Master::holding(vec![]);
    master.greet(vec![id(2)], true);
    master.poll(AllocateRequest { releases: vec![id(4).to_hadoop()], ..AllocateRequest::default() });
    master.greet(vec![id(2), id(3), id(4)], false);
    assert_eq!(master.exchange(AllocateRequest::default()).0.releases, [id(4)]);
}
