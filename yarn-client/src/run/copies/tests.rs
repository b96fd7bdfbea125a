//! Stories, and seeded runs against a cluster that does its worst.

use ryarn_proto::exit_status::{ABORTED, OVER_MEMORY, PREEMPTED};
use ryarn_proto::{FinalStatus, NodeAccess, Resources};

use super::*;

/// The state machine, and what a cluster would know of it.
struct World {
    copies: Copies,
    now: Duration,
    last_container: u64,
    /// By request id.
    demand: BTreeMap<i64, u32>,
    running: BTreeMap<ContainerId, Launch>,
    released: BTreeSet<ContainerId>,
    port_searches: Vec<ContainerId>,
    notices: Vec<String>,
}

fn plan(copies: u32) -> Plan {
    Plan { copies, size: Resources::new(512, 0), ..Plan::default() }
}

fn grant(number: u64, request_id: i64, node: &str) -> Grant {
    let node = Some(NodeAddress { name: node.into(), host: format!("{node}.host"), port: 1, hadoop_port: 0 });
    let container = Some(ContainerId { number, ..ContainerId::default() });
    Grant {
        container,
        request_id,
        access: Some(NodeAccess { node, token: String::new() }),
        ..Grant::default()
    }
}

impl World {
    fn new(plan: Plan, kept: &[Grant]) -> Self {
        Self::of(Copies::new(plan, kept, &[]))
    }

    fn of(copies: Copies) -> Self {
        let (now, demand, running, released, port_searches, notices) = Default::default();
        let mut world =
            Self { copies, now, last_container: 100, demand, running, released, port_searches, notices };
        world.feed(Input::Tick);
        world
    }

    fn feed(&mut self, input: Input) {
        for effect in self.copies.handle(self.now, input) {
            match effect {
                Effect::Ask(ask) => drop(self.demand.insert(ask.request_id, ask.count)),
                Effect::Start(grant, launch) => drop(self.running.insert(grant.container.unwrap(), launch)),
                Effect::Release(container) => drop(self.released.insert(container)),
                Effect::FindPort(grant) => self.port_searches.extend(grant.container),
                Effect::Notice(text) => self.notices.push(text),
                Effect::Report(_) | Effect::Mark(_) => {}
            }
        }
        self.demand.retain(|_, count| *count > 0);
    }

    fn grant(&mut self, node: &str) -> ContainerId {
        let (&request_id, count) = self.demand.iter_mut().next().expect("something is asked for");
        *count -= 1;
        self.last_container += 1;
        let grant = grant(self.last_container, request_id, node);
        self.feed(Input::Cluster(Event::Granted(grant.clone())));
        grant.container.unwrap()
    }

    fn grant_gang<const N: usize>(&mut self, nodes: [&str; N]) -> [ContainerId; N] {
        let members = nodes.map(|node| self.grant(node));
        assert!(self.running.is_empty());
        let first = self.port_searches.pop().unwrap();
        self.feed(Input::Port(first, Ok(4000)));
        members
    }

    fn end(&mut self, container: ContainerId, exit_status: i32) {
        self.running.remove(&container);
        self.released.remove(&container);
        let end = Completion {
            container: Some(container),
            exit_status,
            diagnostics: "why".into(),
            ..Completion::default()
        };
        self.feed(Input::Cluster(Event::Completed(end)));
    }

    /// Lets time pass until something is asked for, and returns how much.
    fn wait(&mut self) -> Duration {
        let began = self.now;
        while self.demand.is_empty() {
            self.now = self.copies.next_deadline().expect("something is due");
            self.feed(Input::Tick);
        }
        self.now - began
    }

    fn run_once(&mut self, exit_status: i32) -> Duration {
        let pause = self.wait();
        let container = self.grant("n");
        self.end(container, exit_status);
        pause
    }

    fn variable(&self, container: ContainerId, name: &str) -> &str {
        &self.running[&container].env[name]
    }

    fn status(&self) -> Option<FinalStatus> {
        self.copies.outcome().map(|outcome| outcome.status())
    }
}

#[test]
fn a_failed_copy_does_not_stop_the_others_and_a_memory_kill_names_the_option() {
    let mut world = World::new(plan(2), &[]);
    world.run_once(OVER_MEMORY);
    assert_eq!(world.status(), None);
    world.run_once(0);
    let expected = "1 of 2 copies failed; first, rank 0 failed on n: why, such as --memory 1024m";
    assert_eq!(world.copies.outcome().unwrap().diagnostics, expected);
}

#[test]
fn only_the_commands_own_failures_cost_retries() {
    let mut world = World::new(Plan { retries: 1, ..plan(1) }, &[]);
    world.run_once(1);
    for _ in 0..10 {
        world.run_once(PREEMPTED);
        let container = world.grant("n");
        world.feed(Input::Cluster(Event::NodeLost("n".into())));
        world.end(container, ABORTED);
    }
    assert_eq!(world.status(), None);
    world.run_once(1);
    assert_eq!(world.status(), Some(FinalStatus::Failed));
}

#[test]
fn a_launch_that_never_starts_is_given_up() {
    let mut world = World::new(plan(1), &[]);
    (0..4).for_each(|_| _ = world.run_once(ABORTED));
    assert_eq!(world.status(), Some(FinalStatus::Failed));
}

#[test]
fn a_service_backs_off_until_it_has_run_for_a_while() {
    let mut world = World::new(Plan { restart: true, ..plan(1) }, &[]);
    let pauses: Vec<u128> = (0..12).map(|round| world.run_once(round % 2).as_millis()).collect();
    assert_eq!(pauses, [0, 100, 200, 400, 800, 1600, 3200, 6400, 12800, 25600, 30000, 30000]);
    world.wait();
    let container = world.grant("n");
    world.now += Duration::from_secs(60);
    world.end(container, 1);
    assert_eq!(world.wait().as_millis(), 100);
}

#[test]
fn a_gang_is_ranked_by_node_and_meets_at_its_first_member() {
    let mut world = World::new(Plan { gang: true, ..plan(3) }, &[]);
    let members = world.grant_gang(["b", "a", "b"]);
    let names = ["RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"];
    let seen = members.map(|member| names.map(|name| world.variable(member, name)).join(" "));
    assert_eq!(seen, ["1 0 3 a.host 4000", "0 0 3 a.host 4000", "2 1 3 a.host 4000"]);
}

#[test]
fn a_gang_that_fails_for_want_of_a_lost_member_restarts_whole_and_for_free() {
    let mut world = World::new(Plan { gang: true, ..plan(3) }, &[]);
    let [a, b, c] = world.grant_gang(["a", "b", "c"]);
    world.end(a, 1);
    assert_eq!(world.released, [b, c].into());
    world.end(b, ABORTED);
    assert!(world.demand.is_empty());
    world.feed(Input::Cluster(Event::NodeLost("c".into())));
    world.end(c, ABORTED);
    assert_eq!(world.notices, ["rank 2 was lost on c: why; the gang starts again"]);

    let [a, b, c] = world.grant_gang(["a", "b", "b"]);
    [(a, 0), (b, 1), (c, ABORTED)].into_iter().for_each(|(member, status)| world.end(member, status));
    assert_eq!(world.copies.outcome().unwrap().diagnostics, "rank 1 failed on b: why");
}

#[test]
fn a_new_master_starts_only_what_was_not_kept() {
    let service = Plan { restart: true, detached: true, ..plan(4) };
    let world = World::new(service.clone(), &[grant(1, 2, "n"), grant(2, 0, "n"), grant(3, 9, "n")]);
    assert_eq!(world.demand, [(1, 1), (3, 1)].into());
    assert_eq!(Vec::from_iter(world.released.iter().map(|id| id.number)), [3]);

    let gang = Plan { gang: true, copies: 2, ..service };
    let whole = World::new(gang.clone(), &[grant(1, 0, "n"), grant(2, 0, "n")]);
    assert!(whole.demand.is_empty() && whole.released.is_empty());
    let broken = World::new(gang, &[grant(1, 0, "n")]);
    assert_eq!((broken.demand, broken.released.len()), ([(0, 2)].into(), 1));
}

#[test]
fn a_new_master_repeats_nothing_that_was_done_and_forgets_no_failure() {
    let plan = Plan { detached: true, ..plan(4) };
    let mut first = World::new(plan.clone(), &[]);
    let [running, failed, done] = ["n"; 3].map(|node| first.grant(node));
    first.end(failed, 1);
    first.end(done, 0);

    let kept = [grant(running.number, 0, "n")];
    let mut second = World::of(Copies::new(plan, &kept, &first.copies.report().checkpoint));
    assert_eq!(second.demand, [(3, 1)].into());
    second.end(running, 0);
    second.run_once(0);
    assert_eq!(
        second.copies.outcome().unwrap().diagnostics,
        "1 of 4 copies failed; first, rank 1 failed on n: why"
    );
}

#[test]
fn whatever_happens_each_rank_runs_once_at_a_time_and_ends_in_success() {
    for seed in 0..500 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let plan = Plan { gang: rng.bool(), detached: rng.bool(), retries: u32::MAX, ..plan(rng.u32(1..5)) };
        let mut world = World::new(plan.clone(), &[]);
        let (mut live, mut successes) = (Vec::new(), vec![0; plan.copies as usize]);
        for step in 0.. {
            assert!(step < 10_000, "seed {seed} does not end");
            let is_calm = step > 200;
            match rng.u32(0..4) {
                0 if !world.demand.is_empty() => live.push(world.grant(["a", "b"][rng.usize(0..2)])),
                1 if !world.port_searches.is_empty() => {
                    let port = if is_calm || rng.bool() { Ok(1) } else { Err("none".into()) };
                    let first = world.port_searches.remove(0);
                    world.feed(Input::Port(first, port));
                }
                2 if !live.is_empty() => {
                    let index = rng.usize(0..live.len());
                    let container = live[index];
                    let status = match (world.released.contains(&container), world.running.get(&container)) {
                        (true, _) => ABORTED,
                        _ if !is_calm && rng.bool() => [1, ABORTED, PREEMPTED][rng.usize(0..3)],
                        (_, None) => continue,
                        (_, Some(launch)) => {
                            successes[launch.env["RYARN_RANK"].parse::<usize>().unwrap()] += 1;
                            0
                        }
                    };
                    world.end(live.swap_remove(index), status);
                }
                _ => {
                    world.now += Duration::from_secs(1);
                    world.feed(Input::Tick);
                }
            }
            let ranks = BTreeSet::from_iter(world.running.values().map(|launch| &launch.env["RYARN_RANK"]));
            assert_eq!(ranks.len(), world.running.len(), "seed {seed}");
            if world.status().is_some() {
                break;
            }
        }
        assert_eq!(world.status(), Some(FinalStatus::Succeeded), "seed {seed}");
        assert!(live.is_empty() && world.demand.is_empty(), "seed {seed}");
        assert!(successes.iter().all(|&count| count == 1 || (plan.gang && count > 1)), "seed {seed}");
    }
}
