//! Short stories about the core, then seeded runs against a model of the world around it.

use ryarn_proto::exit_status::KILLED_BY_RESOURCEMANAGER as KILLED;
use ryarn_proto::{Launch, Welcome};

use super::*;

const APPLICATION: ApplicationId = ApplicationId { cluster_timestamp: 1, sequence: 1 };
const SECOND: Duration = Duration::from_secs(1);

fn id(sequence: u64) -> ContainerId {
    APPLICATION.attempt(1).container(1, sequence)
}

fn start_of(container: ContainerId) -> Start {
    Start {
        container,
        user: "ann".into(),
        size: Resources::new(1, 1),
        origin: None,
        launch: Launch::default(),
    }
}

fn stop_of(container: ContainerId) -> ToNode {
    let stop = Stop { container: Some(container), exit_status: KILLED, diagnostics: String::new() };
    ToNode { stops: vec![stop], ..ToNode::default() }
}

fn finish_of(application: ApplicationId) -> ToNode {
    ToNode { finished: vec![application], ..ToNode::default() }
}

fn live(id: ContainerId) -> LiveContainer {
    LiveContainer { id: Some(id), size: Some(Resources::new(1, 1)), origin: None }
}

fn exit(container: ContainerId, status: i32) -> Completion {
    completion(container, status, "")
}

fn statuses(report: &FromNode) -> Vec<i32> {
    report.completions.iter().map(|completion| completion.exit_status).collect()
}

#[derive(Default)]
struct Node {
    core: Lifecycle,
    now: Duration,
}

impl Node {
    fn registered() -> Self {
        let mut node = Self::default();
        node.register(1);
        node
    }

    /// Returns the stream's first message.
    fn register(&mut self, epoch: u64) -> FromNode {
        self.on(Event::Attached(Registration::default()));
        let first = self.report();
        let welcome = Welcome {
            epoch,
            heartbeat_millis: 1000,
            owner: "ann".into(),
            registration_number: 1,
            epoch_began_at: 0,
        };
        self.order(ToNode { welcome: Some(welcome), ..ToNode::default() });
        first
    }

    fn on(&mut self, event: Event) -> Vec<Effect> {
        let mut effects = Vec::new();
        self.core.handle(self.now, event, &mut effects);
        effects
    }

    fn order(&mut self, orders: ToNode) -> Vec<Effect> {
        self.on(Event::Ordered(orders))
    }

    fn start(&mut self, container: ContainerId) -> Result<Vec<Effect>, Refusal> {
        let mut effects = Vec::new();
        self.core.start(start_of(container), 1, &mut effects).map(|()| effects)
    }

    fn run(&mut self, container: ContainerId) {
        assert_eq!(self.start(container), Ok(vec![Effect::Localize(start_of(container))]));
        assert_eq!(self.on(Event::Localized(container, Ok(()))), [Effect::Run(container)]);
    }

    fn report(&mut self) -> FromNode {
        self.core.take_report(self.now).unwrap_or_default()
    }
}

#[test]
fn a_container_starts_once_however_often_it_is_asked() {
    let mut node = Node::registered();
    node.run(id(2));
    assert_eq!(node.start(id(2)), Ok(vec![]));
    assert_eq!(node.on(Event::Exited(exit(id(2), 3))), [Effect::Release(id(2))]);
    let report = node.report();
    assert_eq!((statuses(&report), report.started), (vec![3], vec![id(2)]));

    node.order(ToNode { forget: vec![id(2)], ..ToNode::default() });
    assert_eq!(node.start(id(2)), Ok(vec![]));
}

#[test]
fn completions_keep_the_gap_that_a_busy_resourcemanager_asks_for_until_the_stream_ends() {
    let mut node = Node::registered();
    node.order(ToNode { report_gap_millis: Some(250), ..ToNode::default() });
    node.run(id(2));
    node.on(Event::Exited(exit(id(2), 0)));
    assert_eq!(node.core.next_report(), Some(SECOND / 4));
    node.register(1);
    node.run(id(3));
    node.on(Event::Exited(exit(id(3), 0)));
    assert_eq!(node.core.next_report(), Some(Duration::ZERO));
}

#[test]
fn each_stream_hears_of_origins_and_once_of_each_publisher() {
    let mut node = Node::registered();
    let origin = Some(Origin { priority: 2, request_id: -7, gang: 5 });
    node.core.start(Start { origin, ..start_of(id(2)) }, 1, &mut Vec::new()).unwrap();
    for expected in [&[APPLICATION][..], &[]] {
        node.on(Event::Published(APPLICATION));
        assert_eq!(node.report().publishers, expected);
    }
    let first = node.register(2);
    assert_eq!(first.publishers, [APPLICATION]);
    assert_eq!(first.registration.unwrap().containers, [LiveContainer { origin, ..live(id(2)) }]);
}

#[test]
fn only_grants_of_the_present_registration_start() {
    let mut node = Node::default();
    assert_eq!(node.start(id(2)), Err(Refusal::Unregistered));
    node.register(2);
    assert_eq!(node.start(id(2)), Err(Refusal::Lapsed));
    let earlier = node.core.start(start_of(APPLICATION.attempt(1).container(2, 2)), 0, &mut Vec::new());
    assert_eq!(earlier, Err(Refusal::Lapsed));
    node.on(Event::Detached);
    assert_eq!(node.start(APPLICATION.attempt(1).container(2, 2)), Err(Refusal::Unregistered));
}

#[test]
fn a_stop_that_overtakes_its_start_is_answered_and_prevents_it() {
    let mut node = Node::registered();
    assert_eq!(node.order(stop_of(id(2))), []);
    assert_eq!(statuses(&node.report()), [KILLED]);
    assert_eq!(node.start(id(2)), Ok(vec![]));
}

#[test]
fn a_stop_while_localizing_needs_no_process() {
    let mut node = Node::registered();
    node.start(id(2)).unwrap();
    assert_eq!(node.order(stop_of(id(2))), [Effect::Release(id(2))]);
    assert_eq!(node.on(Event::Localized(id(2), Ok(()))), []);
    assert_eq!(statuses(&node.report()), [KILLED]);
}

#[test]
fn an_application_is_cleaned_only_after_its_processes_and_files_are_gone() {
    let mut node = Node::registered();
    node.run(id(2));
    assert_eq!(node.order(finish_of(APPLICATION)), [Effect::Stop(application_ended(id(2)))]);
    assert_eq!(
        (node.start(id(3)), node.core.presence(APPLICATION)),
        (Err(Refusal::Finished), Presence::Live)
    );
    let effects = node.on(Event::Exited(application_ended(id(2))));
    assert_eq!(effects, [Effect::Release(id(2)), Effect::Remove(APPLICATION)]);
    assert_eq!(node.report().cleaned, []);

    node.on(Event::Removed(APPLICATION));
    assert_eq!(node.report().cleaned, [APPLICATION]);
    assert_eq!(
        (node.start(id(3)), node.core.presence(APPLICATION)),
        (Err(Refusal::Finished), Presence::Finished)
    );
}

#[test]
fn a_new_stream_hears_what_runs_and_what_was_not_acknowledged() {
    let mut node = Node::registered();
    [2, 3, 4].map(id).into_iter().for_each(|container| node.run(container));
    node.on(Event::Exited(exit(id(2), 2)));
    node.order(ToNode { forget: vec![id(2)], ..ToNode::default() });
    node.on(Event::Detached);
    node.on(Event::Exited(exit(id(3), 3)));

    let first = node.register(2);
    assert_eq!(statuses(&first), [3]);
    let registration = first.registration.unwrap();
    assert_eq!((registration.containers, registration.applications), (vec![live(id(4))], vec![APPLICATION]));
}

#[test]
fn a_restarted_node_adopts_what_runs_and_reports_the_exits_that_it_missed() {
    let mut node = Node::default();
    let exits = vec![exit(id(2), 7), exit(id(3), 0)];
    node.on(Event::Recovered(Inventory {
        running: vec![live(id(3))],
        exits,
        applications: vec![APPLICATION],
    }));
    let first = node.register(1);
    assert_eq!((statuses(&first), first.registration.unwrap().containers), (vec![7], vec![live(id(3))]));
    assert_eq!((node.start(id(2)), node.start(id(3))), (Ok(vec![]), Ok(vec![])));
}

#[test]
fn containers_that_a_new_keeper_does_not_know_are_lost() {
    let mut node = Node::registered();
    node.run(id(2));
    node.start(id(3)).unwrap();
    assert_eq!(node.on(Event::Recovered(Inventory::default())), [Effect::Release(id(2))]);
    assert_eq!(statuses(&node.report()), [ABORTED]);
    assert_eq!(node.on(Event::Localized(id(3), Ok(()))), [Effect::Run(id(3))]);
}

#[test]
fn a_quiet_node_sends_only_heartbeats_and_long_news_is_split() {
    let mut node = Node::registered();
    assert_eq!(node.core.next_report(), Some(SECOND));
    for container in (2..1002).map(id) {
        node.run(container);
        node.on(Event::Exited(completion(container, 1, "x".repeat(4096))));
    }
    let counts = [(); 2].map(|()| node.report().completions.len());
    assert!(counts[1] > 0 && counts[0] + counts[1] == 1000, "{counts:?}");
    assert_eq!(node.core.next_report(), Some(SECOND));
}

#[test]
fn a_failure_on_a_bad_disk_is_excused_until_the_application_keeps_meeting_one() {
    let mut node = Node::registered();
    let mut fail = |container| {
        node.run(container);
        node.on(Event::Checked(Some("full".into())));
        node.on(Event::Exited(exit(container, 1)));
        let report = node.report();
        node.on(Event::Checked(None));
        assert_eq!(
            [report.trouble.clone(), node.report().trouble],
            ["full", ""].map(|text| Some(text.into()))
        );
        assert!(report.completions[0].diagnostics.contains("full"));
        report.completions[0].exit_status
    };
    assert_eq!(
        [2, 3, 4, 5].map(|sequence| fail(id(sequence))),
        [DISKS_FAILED, DISKS_FAILED, DISKS_FAILED, 1]
    );
}

#[test]
fn each_new_stream_hears_of_trouble_and_of_a_restart() {
    let mut node = Node::registered();
    node.on(Event::Checked(Some("full".into())));
    node.on(Event::Restarting(SECOND));
    assert_eq!(node.core.next_report(), Some(Duration::ZERO));
    for report in [node.report(), node.register(1)] {
        assert_eq!((report.trouble(), report.restart_grace_millis), ("full", 1000));
    }
}

/// The keeper, the disk and the ResourceManager, which answer the core's effects late and in any order.
#[derive(Default)]
struct World {
    node: Node,
    random: fastrand::Rng,
    answers: Vec<Event>,
    processes: BTreeSet<ContainerId>,
    ever_ran: BTreeSet<ContainerId>,
    folders: BTreeSet<ApplicationId>,
    recorded: Vec<Completion>,
    /// Containers for which the ResourceManager awaits a completion.
    awaited: BTreeSet<ContainerId>,
    finished: BTreeSet<ApplicationId>,
}

impl World {
    fn apply(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::Localize(Start { container, .. }) => {
                    self.awaited.insert(container);
                    let outcome = if self.random.u8(..8) == 0 { Err("no file".into()) } else { Ok(()) };
                    self.answers.push(Event::Localized(container, outcome));
                }
                Effect::Run(container) => {
                    assert!(self.ever_ran.insert(container), "{container} ran twice");
                    self.processes.insert(container);
                    self.folders.insert(container.application_id());
                }
                Effect::Stop(verdict) => self.answers.push(Event::Exited(verdict)),
                Effect::Release(container) => assert!(!self.processes.contains(&container)),
                Effect::Remove(application) => {
                    assert!(self.processes.iter().all(|process| process.application_id() != application));
                    self.answers.push(Event::Removed(application));
                }
            }
        }
    }

    fn deliver(&mut self, event: Event) {
        match &event {
            Event::Exited(exit) if self.processes.remove(&exit.container.unwrap()) => {
                self.recorded.push(exit.clone())
            }
            Event::Removed(application) => {
                self.folders.remove(application);
                self.recorded.retain(|exit| exit.container.unwrap().application_id() != *application);
            }
            _ => {}
        }
        let effects = self.node.on(event);
        self.apply(effects);
    }

    fn answer_one(&mut self) {
        if !self.answers.is_empty() {
            let answer = self.answers.swap_remove(self.random.usize(..self.answers.len()));
            self.deliver(answer);
        }
    }

    fn hear(&mut self, report: FromNode) {
        if let Some(registration) = &report.registration {
            let listed = Vec::from_iter(registration.containers.iter().filter_map(|container| container.id));
            assert!(self.processes.iter().all(|process| listed.contains(process)));
            assert!(self.folders.iter().all(|folder| registration.applications.contains(folder)));
        }
        let forget = Vec::from_iter(report.completions.iter().filter_map(|completion| completion.container));
        for container in &forget {
            assert!(!self.processes.contains(container), "{container} is reported while it runs");
            self.awaited.remove(container);
        }
        assert!(report.cleaned.iter().all(|application| !self.folders.contains(application)));
        self.deliver(Event::Ordered(ToNode { forget, ..ToNode::default() }));
    }

    fn recover(&mut self) {
        let running = self.processes.iter().copied().map(live).collect();
        let applications = self.folders.iter().copied().collect();
        self.deliver(Event::Recovered(Inventory { running, exits: self.recorded.clone(), applications }));
    }

    fn step(&mut self) {
        let application = ApplicationId { sequence: self.random.u32(1..4), ..APPLICATION };
        let container = application.attempt(1).container(self.random.u64(1..3), self.random.u64(1..9));
        self.node.now += SECOND;
        match self.random.u8(..100) {
            0..25 => {
                let effects = self.node.start(container).unwrap_or_default();
                self.apply(effects);
            }
            25..30 => {
                let starts = vec![Assignment { container: Some(container), ..Assignment::default() }];
                self.deliver(Event::Ordered(ToNode { starts, ..ToNode::default() }));
            }
            30..36 => {
                self.awaited.insert(container);
                self.deliver(Event::Ordered(stop_of(container)));
            }
            36..46 if self.processes.contains(&container) => self.deliver(Event::Exited(exit(container, 0))),
            46..47 => {
                self.finished.insert(application);
                self.deliver(Event::Ordered(finish_of(application)));
            }
            47..49 => self.deliver(Event::Detached),
            49..54 => {
                let first = self.node.register(self.random.u64(1..3));
                self.hear(first);
            }
            54..55 => self.kill_keeper(),
            55..56 => self.kill_daemon(),
            56..66 => {
                let report = self.node.report();
                self.hear(report);
            }
            _ => self.answer_one(),
        }
    }

    fn kill_keeper(&mut self) {
        self.recorded.extend(std::mem::take(&mut self.processes).into_iter().map(|id| exit(id, ABORTED)));
        self.recover();
    }

    /// The ResourceManager gives up whatever the next registration leaves out, and a daemon that has forgotten
    /// a finished application relies on it to refuse that application's containers.
    fn kill_daemon(&mut self) {
        self.node = Node::default();
        self.answers.clear();
        self.awaited.retain(|container| self.processes.contains(container));
        self.ever_ran.retain(|container| self.folders.contains(&container.application_id()));
        self.ever_ran.retain(|container| {
            self.processes.contains(container) || !self.finished.contains(&container.application_id())
        });
        self.recover();
    }

    fn heal(&mut self) {
        let first = self.node.register(2);
        self.hear(first);
        for sequence in 1..4 {
            self.deliver(Event::Ordered(finish_of(ApplicationId { sequence, ..APPLICATION })));
        }
        while !self.answers.is_empty() {
            self.answer_one();
        }
        let report = self.node.report();
        self.hear(report);
    }
}

#[test]
fn after_any_history_nothing_ran_twice_and_nothing_is_left() {
    for seed in 0..1000 {
        let mut world = World { random: fastrand::Rng::with_seed(seed), ..World::default() };
        let history = std::panic::AssertUnwindSafe(move || {
            (0..300).for_each(|_| world.step());
            world.heal();
            assert!(world.processes.is_empty() && world.folders.is_empty() && world.awaited.is_empty());
            assert!(world.node.core.applications.is_empty() && world.node.core.unacknowledged.is_empty());
        });
        assert!(std::panic::catch_unwind(history).is_ok(), "seed {seed}");
    }
}
