//! Giving room back before the ResourceManager takes it, from where the job loses least.
//!
//! Workers that have no task yet go at once, and so does the second attempt of any task. After them, each
//! container goes as its task ends. Only if that is not enough, just before the time is up, is work thrown away.

use std::cmp::Reverse;
use std::time::Duration;

use ryarn_proto::{ContainerId, Preemption, Resources};

use super::{Job, Kind, Run, State, Time};

/// How long before the ResourceManager's deadline the job acts, so that its releases arrive in time.
const MARGIN: Duration = Duration::from_secs(1);

/// Room that has yet to be given back.
pub(super) struct Debt {
    owed: Resources,
    pub(super) due: Time,
}

impl Job {
    pub(super) fn warned(&mut self, warning: Preemption) {
        let left = Duration::from_millis(warning.millis_left.into());
        let debt =
            Debt { owed: warning.owed.unwrap_or_default(), due: self.now() + left - MARGIN.min(left / 2) };
        self.debt = Some(debt).filter(|debt| !warning.victims.is_empty() && !debt.is_paid());
        let idle = self.workers.iter().filter(|(_, worker)| matches!(worker.state, State::Starting(_)));
        let spare = idle.map(|(&container, _)| container).chain(self.second_attempts()).collect();
        self.give_up(spare);
    }

    /// Of each task that runs twice, the attempt that is silent, or else the one that is behind.
    fn second_attempts(&self) -> Vec<ContainerId> {
        let mut runs = self.all_runs();
        // The bits of a share, which is never negative, sort as it does.
        runs.sort_by_key(|(_, run)| {
            (
                run.attempt.kind,
                run.attempt.task,
                !self.is_frozen(run),
                run.share.to_bits(),
                Reverse(run.since),
            )
        });
        let task = |(_, run): (ContainerId, &Run)| (run.attempt.kind, run.attempt.task);
        runs.windows(2).filter(|pair| task(pair[0]) == task(pair[1])).map(|pair| pair[0].0).collect()
    }

    fn all_runs(&self) -> Vec<(ContainerId, &Run)> {
        Kind::ALL
            .into_iter()
            .flat_map(|kind| self.runs(kind))
            .map(|(container, _, run)| (container, run))
            .collect()
    }

    /// Stops frozen attempts, and then those that have worked least. A reduce that is still fetching has yet to begin.
    pub(super) fn pay_debt_if_due(&mut self) {
        let now = self.now();
        if self.debt.as_ref().is_none_or(|debt| now < debt.due) {
            return;
        }
        let mut runs = self.all_runs();
        runs.sort_by_key(|(_, run)| (!self.is_frozen(run), now - run.working_since, now - run.since));
        self.give_up(runs.into_iter().map(|(container, _)| container).collect());
        self.debt = None;
    }

    fn give_up(&mut self, containers: Vec<ContainerId>) {
        for container in containers {
            if self.debt.is_some() {
                self.kill(container, "another queue is owed its room");
            }
        }
    }

    /// Notes that a container of this size goes back, for whatever reason.
    pub(super) fn repay(&mut self, size: &Resources) {
        self.debt.take_if(|debt| {
            debt.owed -= size;
            debt.is_paid()
        });
    }
}

impl Debt {
    fn is_paid(&self) -> bool {
        Resources::default().covers(&self.owed)
    }
}
