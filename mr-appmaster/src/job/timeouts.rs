//! Giving up on workers that have gone quiet.

use std::time::Duration;

use ryarn_proto::ContainerId;

use super::{Ending, Job, State};

/// A worker that has not connected by then holds no task up: another container is asked for.
const LATE_AFTER: Duration = Duration::from_secs(5);
/// A large file can make all of them late, and more containers would then not help.
const MAX_LATE: usize = 4;
/// The limit on a launch is the task timeout, but no less than it takes to localize a program.
const SHORTEST_LAUNCH_LIMIT: Duration = Duration::from_secs(10);
const LAUNCH_LIMIT_WITHOUT_TIMEOUT: Duration = Duration::from_secs(600);
/// How long an exited worker's last words may take to arrive.
const LAST_WORDS_LIMIT: Duration = Duration::from_secs(2);
/// How long a node may take to account for a worker whose stream has ended.
const ACCOUNT_LIMIT: Duration = Duration::from_secs(15);

impl Job {
    pub(super) fn expire_workers(&mut self) {
        let is_late = |state: &State| matches!(state, State::Starting(start) if start.is_late);
        let mut late = self.workers.values().filter(|worker| is_late(&worker.state)).count();
        for container in self.workers.keys().copied().collect::<Vec<_>>() {
            self.expire(container, &mut late);
        }
    }

    fn expire(&mut self, container: ContainerId, late: &mut usize) {
        let now = self.now();
        let millis = self.plan.task_timeout_millis;
        let timeout = (millis > 0).then(|| Duration::from_millis(millis));
        let Some(worker) = self.workers.get_mut(&container) else { return };
        match &mut worker.state {
            State::Starting(start) => {
                let limit = timeout.unwrap_or(LAUNCH_LIMIT_WITHOUT_TIMEOUT).max(SHORTEST_LAUNCH_LIMIT);
                if now - start.since >= limit {
                    let cause = format!(
                        "its worker did not connect in {limit:?}; check that the node can reach the master's \
                         host, or raise -D mapreduce.task.timeout"
                    );
                    self.fail_launch(container, &cause);
                } else if now - start.since >= LATE_AFTER && !start.is_late && *late < MAX_LATE {
                    start.is_late = true;
                    *late += 1;
                    self.demand.stop_expecting(&start.want);
                }
            }
            State::Running(run) => match (&run.ending, timeout) {
                (Some((Ending::Exited(completion), since)), _) if now - *since >= LAST_WORDS_LIMIT => {
                    let completion = completion.clone();
                    self.died(container, completion);
                }
                (Some((Ending::Disconnected, since)), _) if now - *since >= ACCOUNT_LIMIT => {
                    self.move_away(container, "its worker is out of reach, and its node says nothing of it");
                }
                (None, Some(timeout)) if now - run.progressed >= timeout => {
                    let attempt = run.attempt;
                    let cause = format!(
                        "it made no progress for {timeout:?}.{}\nIf it needs longer, have it add to a counter \
                         now and then, or raise -D mapreduce.task.timeout={millis}",
                        self.input_note(attempt)
                    );
                    self.fail(container, &cause, false);
                }
                _ => {}
            },
        }
    }
}
