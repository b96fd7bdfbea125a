//! A job fails only with cause: one of its limits was reached by things that really went wrong.
//!
//! The loss of a node, a restart of a daemon and giving room back are no cause.

use std::collections::{BTreeMap, BTreeSet};

use ryarn_mapreduce::wire::from_worker::News;
use ryarn_mr_appmaster::job::{Attempt, Effect, Followers, Kind, WorkerEvent};
use ryarn_proto::{
    ApplicationId, ApplicationState, Assignment, AttemptId, ContainerId, FinalStatus, NodeState,
};
use ryarn_resourcemanager::cluster::Cluster;

use crate::scenario::{JobShape, TASK_TIMEOUT};
use crate::system::Millis;

// The limits that are not the job's to choose.
const FAILED_LAUNCHES: usize = 4;
const UNREADABLE_OUTPUTS: usize = 4;
const MASTERS_AFTER_DECISION: u32 = 3;
const MASTER_ABSENCE: Millis = 30_000;
const ALL_DISKS_BAD: Millis = 60_000;

/// A worker's container, as its master has seen it.
struct Worker {
    attempt: Option<Attempt>,
    /// Whether its followers answer for themselves.
    has_offer: bool,
    progressed_at: Millis,
    is_released: bool,
}

#[derive(Default)]
pub struct Blame {
    workers: BTreeMap<ContainerId, Worker>,
    failed_workers: BTreeSet<ContainerId>,
    failed_masters: BTreeSet<AttemptId>,
    /// Since when each master has had no stream, unless it has one.
    absences: BTreeMap<AttemptId, Option<Millis>>,
    /// Each application's attempt, when it last changed.
    attempts: BTreeMap<ApplicationId, u32>,
    /// The map that each attempt is of.
    maps: BTreeMap<String, (ApplicationId, u32)>,
    unreadable: BTreeSet<String>,
    first_full_disk: Option<Millis>,
    justified: BTreeSet<ApplicationId>,
}

impl Blame {
    /// It could not be launched, its attempt failed, or it died on a machine that stayed up.
    pub fn container_failed(&mut self, id: ContainerId) {
        if id.is_master() {
            self.failed_masters.insert(id.attempt_id());
        } else if self.workers.get(&id).is_some_and(|worker| !worker.is_released) {
            self.failed_workers.insert(id);
        }
    }

    pub fn follower_failed(&mut self, id: ContainerId, place: u32) {
        if let Some(Worker { attempt: Some(attempt), has_offer: true, .. }) = self.workers.get_mut(&id) {
            attempt.task += place;
        }
    }

    pub fn unreadable(&mut self, attempt: &str) {
        self.unreadable.insert(attempt.into());
    }

    pub fn disk_filled(&mut self, now: Millis) {
        self.first_full_disk.get_or_insert(now);
    }

    pub fn heard(&mut self, container: ContainerId, event: &WorkerEvent, now: Millis) {
        if let (Some(worker), WorkerEvent::Said(News::Progress(_))) =
            (self.workers.get_mut(&container), event)
        {
            worker.progressed_at = now;
        }
    }

    pub fn job_acted(&mut self, master: AttemptId, effect: &Effect, now: Millis) {
        let worker = |attempt| Worker { attempt, has_offer: false, progressed_at: now, is_released: false };
        match *effect {
            Effect::Start(ref grant) => {
                self.workers.insert(grant.container.unwrap_or_default(), worker(None));
            }
            Effect::Assign(container, attempt, followers) => {
                let has_offer = matches!(followers, Followers::Offered(_));
                self.workers.insert(container, Worker { has_offer, ..worker(Some(attempt)) });
                if attempt.kind == Kind::Map {
                    self.maps.insert(attempt.name(master), (master.application_id(), attempt.task));
                }
            }
            Effect::Release(container) => {
                let Some(worker) = self.workers.get_mut(&container) else { return };
                worker.is_released = true;
                if now - worker.progressed_at >= TASK_TIMEOUT {
                    self.failed_workers.insert(container);
                }
            }
            _ => {}
        }
    }

    pub fn masters_launched(&mut self, launches: &[Assignment], now: Millis) {
        let masters = launches.iter().filter_map(|it| it.container).filter(|it| it.is_master());
        masters.for_each(|master| self.master_detached(master.attempt_id(), now));
    }

    pub fn master_attached(&mut self, master: AttemptId) {
        self.absences.insert(master, None);
    }

    pub fn master_detached(&mut self, master: AttemptId, now: Millis) {
        self.absences.insert(master, Some(now));
    }

    pub fn all_masters_detached(&mut self, now: Millis) {
        self.absences.values_mut().for_each(|since| *since = Some(now));
    }

    fn master_given_up(&mut self, master: AttemptId, now: Millis) {
        if self.absences.get(&master).copied().flatten().is_some_and(|since| now - since >= MASTER_ABSENCE) {
            self.failed_masters.insert(master);
        }
    }

    /// Looks at an application at each change, and judges it as soon as it is bound to fail.
    pub fn justify_failure(&mut self, cluster: &Cluster, id: ApplicationId, shape: &JobShape, now: Millis) {
        let Some(record) = cluster.record(id) else { return };
        if let Some(earlier) = self.attempts.insert(id, record.attempt).filter(|&it| it < record.attempt) {
            self.master_given_up(id.attempt(earlier), now);
        }
        if record.final_status() != FinalStatus::Failed || !self.justified.insert(id) {
            return;
        }
        self.master_given_up(id.attempt(record.attempt), now);
        let has_cause = if record.outcome() == ApplicationState::Finished {
            self.may_give_up(id.attempt(record.attempt), shape)
        } else {
            let failed = self.failed_masters.iter().filter(|master| master.application_id() == id).count();
            let limit = shape.master_attempts + if record.decided { MASTERS_AFTER_DECISION } else { 0 };
            let has_no_disk = self.first_full_disk.is_some_and(|since| now - since >= ALL_DISKS_BAD)
                && cluster.nodes().iter().all(|node| node.state() != NodeState::Running);
            failed >= limit as usize || has_no_disk
        };
        assert!(has_cause, "{id} fails without cause: {}", record.diagnostics);
    }

    fn may_give_up(&self, master: AttemptId, shape: &JobShape) -> bool {
        let failed = self.failed_workers.iter().filter(|container| container.attempt_id() == master);
        let tasks = Vec::from_iter(failed.map(|it| self.workers[it].attempt.map(|it| (it.kind, it.task))));
        let unreadable = self.unreadable.iter().map(|attempt| self.maps[attempt]);
        tasks.iter().filter(|task| task.is_none()).count() >= FAILED_LAUNCHES
            || most_repeats(tasks.into_iter().flatten()) >= shape.task_attempts as usize
            || most_repeats(unreadable.filter(|&(id, _)| id == master.application_id())) >= UNREADABLE_OUTPUTS
    }
}

fn most_repeats<T: Ord>(items: impl Iterator<Item = T>) -> usize {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts.into_values().max().unwrap_or(0)
}
