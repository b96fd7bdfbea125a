//! What must be true. The programs say what happens, and a check that fails panics.

mod blame;
mod losses;
mod outcomes;
mod output;
mod room;
mod sharing;
mod winners;

use std::collections::BTreeMap;

use ryarn_mr_appmaster::job::Effect;
use ryarn_proto::{ApplicationId, AttemptId, FinalStatus};
use ryarn_resourcemanager::cluster::Cluster;

use self::{
    blame::Blame, losses::Losses, outcomes::Outcomes, output::Output, room::Room, sharing::Sharing,
    winners::Winners,
};
use crate::Summary;
use crate::scenario::Weather;
use crate::system::{Host, JobFiles, Millis, Role, System};

#[derive(Default)]
pub struct Checks {
    pub blame: Blame,
    pub losses: Losses,
    pub outcomes: Outcomes,
    pub output: Output,
    pub room: Room,
    pub sharing: Sharing,
    pub winners: Winners,
}

impl Checks {
    pub fn new(weather: Weather) -> Self {
        let mut checks = Self { losses: Losses::new(weather.delays > 0), ..Self::default() };
        checks.sharing.is_disturbed = weather.delays > 0 || weather.breaks > 0;
        checks
    }

    pub fn job_acted(&mut self, master: AttemptId, effect: &Effect, now: Millis) {
        self.winners.job_acted(master, effect);
        self.blame.job_acted(master, effect, now);
    }

    pub fn application_changed(
        &mut self,
        cluster: &Cluster,
        id: ApplicationId,
        jobs: &BTreeMap<ApplicationId, JobFiles>,
        now: Millis,
    ) {
        self.outcomes.look_at(cluster, id);
        self.blame.justify_failure(cluster, id, &jobs[&id].shape, now);
    }
}

/// Why the run is not over. Nodes that never came back are left out.
pub fn leftover(system: &System) -> Option<&'static str> {
    let nodes = || (0..system.machines.len()).filter(|&node| system.has_power(Host::Node(node)));
    if !system.checks.outcomes.are_all_final() {
        Some("a job has not ended")
    } else if system.living().into_iter().any(|pid| system.role(pid) == Role::Client) {
        Some("a client has had no answer")
    } else if nodes().any(|node| !system.machines[node].containers.is_empty()) {
        Some("a container still runs")
    } else if !system.checks.room.is_cluster_idle() {
        Some("the ResourceManager has something on its books")
    } else if nodes().any(|node| !system.machines[node].folders.is_empty()) {
        Some("scratch files are left")
    } else if nodes().any(|node| !system.checks.room.is_node_vacant(node)) {
        Some("a NodeManager has something on its books")
    } else {
        None
    }
}

/// Compares what users were told with what they find, and counts the outcomes.
pub fn conclude(system: &System, summary: &mut Summary) {
    for (id, ending) in system.checks.outcomes.endings() {
        if system.jobs[&id].shape.fleet.is_none() {
            output::compare(id, ending, &system.jobs[&id].staging);
        }
        match ending.status {
            FinalStatus::Succeeded => summary.succeeded += 1,
            FinalStatus::Killed => summary.killed += 1,
            FinalStatus::Failed | FinalStatus::Undefined => summary.failed += 1,
        }
    }
}
