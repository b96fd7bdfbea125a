use ryarn_proto::exit_status::PREEMPTED;
use ryarn_proto::{Empty, Preemption};

use super::*;

impl Cluster {
    /// Warns that so many containers are owed. The job is to ignore which ones the ResourceManager would take.
    pub(super) fn warn(&mut self, count: u64, millis_left: u32) {
        let victims = self.containers.keys().copied().take(count as usize).collect();
        let owed = Some(Resources::new(256 * count, 1000 * count));
        self.cluster(ClusterEvent::Preemption(Preemption { victims, owed, millis_left }));
    }

    fn held(&self) -> Vec<ContainerId> {
        self.containers.keys().copied().collect()
    }

    /// Lets time pass while every worker speaks.
    fn live(&mut self, millis: u64) {
        self.pass(millis, |cluster| {
            cluster.held().into_iter().for_each(|id| cluster.say(id, News::Alive(Empty {})))
        });
    }
}

#[test]
fn preemption_costs_no_attempt_and_no_launch_and_is_held_against_no_node() {
    let mut cluster = Cluster::new(plan(1, 1));
    for _ in 0..10 {
        let unstarted = cluster.grant(Map, "a");
        cluster.exit(unstarted, PREEMPTED);
        let worker = cluster.start(Map, "a");
        cluster.worker(worker, WorkerEvent::Disconnected);
        cluster.exit(worker, PREEMPTED);
    }
    assert_eq!((cluster.wanted(), cluster.avoided()), ([1, 0], &[][..]));
    assert_eq!(["Killed map tasks", "Failed map tasks"].map(|name| cluster.counter(name)), [10, 0]);
}

#[test]
fn idle_workers_go_at_once_and_then_the_worse_of_a_tasks_two_attempts() {
    for has_thawed in [false, true] {
        let mut cluster = Cluster::new(Plan { speculate_maps: true, ..plan(2, 0) });
        let [first, other] = ["a", "a"].map(|node| cluster.start(Map, node));
        cluster.idle(2000);
        let backup = cluster.start(Map, "b");
        cluster.grant(Map, "b");
        if has_thawed {
            cluster.progress(first, 0.5, 9);
        }
        cluster.warn(1, 15_000);
        assert_eq!(cluster.held(), [first, other, backup]);
        cluster.warn(2, 15_000);
        assert_eq!(cluster.held(), if has_thawed { [first, other] } else { [other, backup] });
        assert_eq!(cluster.wanted(), [0, 0]);
    }
}

#[test]
fn tasks_that_end_in_time_pay_the_debt_and_no_work_is_lost() {
    let mut cluster = Cluster::new(plan(9, 0));
    let workers = [(); 3].map(|()| cluster.start(Map, "a"));
    cluster.warn(2, 5000);
    cluster.live(3000);
    workers.into_iter().for_each(|worker| cluster.finish(worker));
    cluster.live(10_000);
    assert_eq!((cluster.held(), cluster.counter("Killed map tasks")), (vec![workers[2]], 0));
}

#[test]
fn just_before_the_time_is_up_a_waiting_reduce_goes_and_then_the_youngest_attempt() {
    let mut cluster = Cluster::new(plan(4, 1));
    let [reduce, old] = ["a", "a"].map(|node| cluster.start(Map, node));
    cluster.live(1000);
    let middle = cluster.start(Map, "a");
    cluster.live(1000);
    let young = cluster.start(Map, "a");
    cluster.finish(reduce);
    cluster.warn(2, 5000);
    cluster.live(3900);
    cluster.progress(reduce, 0.0, 0);
    assert_eq!(cluster.held(), [reduce, old, middle, young]);
    cluster.live(100);
    assert_eq!((cluster.held(), cluster.counter("Failed map tasks")), (vec![old, middle], 0));
}

#[test]
fn a_warning_that_is_withdrawn_costs_nothing() {
    let mut cluster = Cluster::new(plan(2, 0));
    let worker = cluster.start(Map, "a");
    cluster.warn(1, 5000);
    cluster.warn(0, 0);
    cluster.live(10_000);
    cluster.finish(worker);
    assert_eq!(cluster.running(worker), Some((Map, 1, 0)));
}
