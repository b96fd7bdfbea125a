//! Masters: their streams, their requests, and their replacement when they fail.

use ryarn_proto::exit_status::{ABORTED, KILLED_BY_RESOURCEMANAGER};
use ryarn_proto::{
    ApplicationId, ApplicationState, Ask, AttemptId, ContainerId, FinalStatus, FromMaster, MasterRun,
    Outcome, Registered,
};
use tonic::Status;

use super::Cluster;
use super::application::{Application, Phase};
use super::mailbox::{Mailbox, News, Stream};
use super::timers::Timer;
use super::validation::{check_ask, cut_report, cut_trouble, ensure};
use crate::scheduler::{NodeId, Role, Stage};

/// The least time that a master which polls has to attach, unless its stream was ended on purpose. It is Hadoop's
/// default.
const POLLING_ATTACH_MILLIS: u64 = 600_000;
/// Masters beyond `max_attempts` that may try to finish publishing a decided result.
const ATTEMPTS_AFTER_DECISION: u32 = 3;
const MASTERS_REMEMBERED: usize = 16;
const MAX_ASKS: usize = 10_000;
const MAX_PLACES: usize = 100_000;
/// Every round of grants looks at each distinct size and set of labels.
const MAX_SHAPES: usize = 64;

/// The answer to a master that no longer speaks for its application.
pub fn attempt_is_over(attempt: AttemptId) -> Status {
    Status::failed_precondition(format!("{attempt} is over: its application has ended or has a newer master"))
}

impl Cluster {
    /// The mailbox of an attempt that is not over.
    pub(super) fn mailbox(&mut self, attempt: AttemptId) -> Option<&mut Mailbox> {
        let application = self.touch(attempt.application_id())?;
        let is_current = application.attempt() == attempt && !application.has_outcome();
        application.mailbox.as_mut().filter(|_| is_current)
    }

    /// A master exits when it hears that it is over. Were that not stored yet, a restarted ResourceManager
    /// would hold the exit against it, so until then it is told to ask again.
    fn current_mailbox(&mut self, attempt: AttemptId) -> Result<&mut Mailbox, Status> {
        let is_saved = self.is_saved(attempt.application_id());
        self.mailbox(attempt).ok_or_else(|| match is_saved {
            true => attempt_is_over(attempt),
            false => Status::unavailable("the application's state is being stored"),
        })
    }

    pub(super) fn tell_master(&mut self, attempt: AttemptId, news: News) {
        if let Some(mailbox) = self.mailbox(attempt) {
            mailbox.post(news);
        }
    }

    /// Starts the time in which a new master must attach.
    pub(super) fn await_master(&mut self, id: ApplicationId) {
        let Some(application) = self.touch(id) else { return };
        application.phase = Phase::Launched { registered: false };
        self.open_mailbox(id);
        // Its files may be large.
        self.expect_attach(id, 2 * self.settings.master_expiry_millis);
    }

    /// How long a master whose stream broke has to come back.
    pub(super) fn reattach_millis(&self) -> u64 {
        self.settings.master_expiry_millis / 2
    }

    pub(super) fn expect_attach(&mut self, id: ApplicationId, usual_millis: u64) {
        let polls = self.record(id).is_some_and(|record| record.submission.master_polls);
        let least_millis = if polls { POLLING_ATTACH_MILLIS } else { 0 };
        self.timers.set(Timer::MasterAbsent(id), usual_millis.max(least_millis));
    }

    /// Notes where a master is launched, for those who look at the application.
    pub(super) fn note_master(&mut self, container: ContainerId, node: NodeId, started_at: u64) {
        let node = Some(self.member(node).address.clone());
        let Some(application) = self.touch(container.application_id()) else { return };
        let masters = &mut application.record.masters;
        if masters.len() >= MASTERS_REMEMBERED {
            masters.remove(0);
        }
        masters.reserve_exact(1);
        masters.push(MasterRun { container: Some(container), node, started_at, ..MasterRun::default() });
    }

    pub(super) fn master_attached(&mut self, attempt: AttemptId) -> Result<(), Status> {
        self.current_mailbox(attempt)?.reset(Stream::Opened);
        self.scheduler.withdraw(attempt.application_id());
        self.timers.cancel(Timer::MasterAbsent(attempt.application_id()));
        Ok(())
    }

    pub(super) fn master_detached(&mut self, attempt: AttemptId) {
        let Some(mailbox) = self.mailbox(attempt) else { return };
        mailbox.reset(Stream::Closed);
        self.scheduler.withdraw(attempt.application_id());
        self.timers.set(Timer::MasterAbsent(attempt.application_id()), self.reattach_millis());
    }

    pub(super) fn greet_master(&mut self, id: ApplicationId) {
        let is_new = |it: &&Application| it.mailbox.as_ref().is_some_and(|it| it.stream() == Stream::Opened);
        let Some(application) = self.live.get(&id).filter(is_new) else { return };
        let attempt = application.attempt();
        let mut greeting = Registered {
            attempt: Some(attempt),
            decided: application.record.decided,
            incomplete: application.relearning,
            checkpoint: application
                .record
                .report
                .as_ref()
                .map(|it| it.checkpoint.clone())
                .unwrap_or_default(),
            ..Registered::default()
        };
        for (id, container) in self.scheduler.containers_of(id).filter(|(_, it)| it.role == Role::Task) {
            if id.attempt_id() == attempt {
                greeting.containers.push(id);
            } else if application.keeps_containers() && container.stage == Stage::Running {
                greeting.containers.push(id);
                greeting.kept.push(self.grant(id));
            }
        }
        if let Some(Application { mailbox: Some(mailbox), phase, .. }) = self.live.get_mut(&id) {
            mailbox.greet(greeting);
            *phase = Phase::Launched { registered: true };
        }
    }

    pub(super) fn master_said(&mut self, attempt: AttemptId, message: FromMaster) -> Result<(), Status> {
        let id = attempt.application_id();
        // The last words of an attempt that is over. Its stream is about to be closed.
        let Some(mailbox) = self.mailbox(attempt) else { return Ok(()) };
        ensure(mailbox.acknowledge(message.acknowledged), "acknowledged", || {
            "is beyond the last message of this stream".into()
        })?;
        if !message.asks.is_empty() {
            self.take_asks(id, message.asks)?;
        }
        for container in message.releases.into_iter().filter(|container| container.application_id() == id) {
            let is_task =
                self.scheduler.containers().get(&container).is_some_and(|held| held.role == Role::Task);
            if is_task
                && self.stop(container, ABORTED, "released by its master")
                && let Some(mailbox) = self.mailbox(attempt)
            {
                mailbox.count_release();
            }
        }
        for container in message.heard.into_iter().filter(|container| container.application_id() == id) {
            self.completion_heard(container);
        }
        if let (Some(report), Some(application)) = (message.report, self.live.get_mut(&id)) {
            application.record.report = Some(cut_report(report));
        }
        Ok(())
    }

    fn take_asks(&mut self, id: ApplicationId, mut asks: Vec<Ask>) -> Result<(), Status> {
        let limits = || {
            format!(
                "may hold {MAX_ASKS} open asks, with {MAX_PLACES} names in all and {MAX_SHAPES} distinct sizes \
                 or sets of labels; count equal ones together"
            )
        };
        // Only the last under each key counts, so no unseen grant is deducted more than once.
        asks.reverse();
        asks.sort_by_key(|ask| (ask.priority, ask.request_id));
        asks.dedup_by_key(|ask| (ask.priority, ask.request_id));
        ensure(asks.iter().filter(|ask| ask.count > 0).count() <= 2 * MAX_ASKS, "asks", limits)?;
        let mut demands = asks.into_iter().map(check_ask).collect::<Result<Vec<_>, _>>()?;
        for (key, node) in self.live[&id].mailbox.iter().flat_map(Mailbox::unseen_grants) {
            if let Ok(position) = demands.binary_search_by_key(&key, |&(key, _)| key) {
                demands[position].1.deduct(&self.scheduler.nodes, node);
            }
        }
        demands.into_iter().for_each(|(key, demand)| self.scheduler.ask(id, key, demand));
        let tenant = self.scheduler.tenant(id);
        ensure(
            tenant.asks.len() <= MAX_ASKS && tenant.places <= MAX_PLACES && tenant.shapes() <= MAX_SHAPES,
            "asks",
            limits,
        )
    }

    pub(super) fn record_decision(&mut self, attempt: AttemptId) -> Result<(), Status> {
        self.current_mailbox(attempt)?;
        self.amend(attempt.application_id()).record.decided = true;
        Ok(())
    }

    pub(super) fn unregister(&mut self, attempt: AttemptId, outcome: Outcome) -> Result<(), Status> {
        let (id, status) = (attempt.application_id(), outcome.status());
        ensure(status != FinalStatus::Undefined, "status", || "must be SUCCEEDED, FAILED or KILLED".into())?;
        let is_repeat = (self.record(id)).is_some_and(|record| {
            record.attempt == attempt.number && record.outcome() == ApplicationState::Finished
        });
        if is_repeat {
            return Ok(());
        }
        self.current_mailbox(attempt)?;
        if let Some(report) = outcome.report {
            self.amend(id).record.report = Some(cut_report(report));
        }
        self.conclude(id, ApplicationState::Finished, status, outcome.diagnostics);
        Ok(())
    }

    /// Replaces the latest attempt's master, or fails the application if too many were `at_fault`.
    pub(super) fn master_ended(&mut self, id: ApplicationId, cause: &str, at_fault: bool) {
        tracing::warn!(application = %id, cause, "master ended");
        self.dismiss_master(id);
        let now = self.unix_millis;
        let application = self.amend(id);
        let record = &mut application.record;
        if let Some(master) = record.masters.last_mut().filter(|master| master.ended_at == 0) {
            (master.ended_at, master.cause) = (now, cut_trouble(cause.into()));
        }
        if record.submission.unmanaged {
            let diagnostics =
                format!("the application's master, which runs outside the cluster, is gone: {cause}");
            return self.conclude(id, ApplicationState::Failed, FinalStatus::Failed, diagnostics);
        }
        record.failures += u32::from(at_fault);
        let spare = if record.decided { ATTEMPTS_AFTER_DECISION } else { 0 };
        if record.failures >= record.submission.max_attempts + spare {
            let times =
                if record.failures == 1 { "once".into() } else { format!("{} times", record.failures) };
            let diagnostics =
                format!("the application's master failed {times}; the last one ended so: {cause}");
            return self.conclude(id, ApplicationState::Failed, FinalStatus::Failed, diagnostics);
        }
        record.attempt += 1;
        application.phase = Phase::Accepted;
        let (attempt, keeps) = (application.attempt(), application.keeps_containers());
        self.scheduler.begin_attempt(attempt);
        let ending = (self.scheduler.containers_of(id))
            .filter(|(_, it)| !(keeps && it.role == Role::Task && it.stage == Stage::Running));
        for container in ending.map(|(container, _)| container).collect::<Vec<_>>() {
            self.stop(container, KILLED_BY_RESOURCEMANAGER, "its attempt is over");
        }
    }

    /// Closes the master's stream for good, once the reason is stored, and drops its demand.
    pub(super) fn dismiss_master(&mut self, id: ApplicationId) {
        self.scheduler.withdraw(id);
        self.timers.cancel(Timer::MasterAbsent(id));
        let unheard = self.live.get(&id).filter(|it| !it.keeps_containers()).map(|it| it.unheard.keys());
        for container in Vec::from_iter(unheard.into_iter().flatten().copied()) {
            self.completion_heard(container);
        }
        if let Some(application) = self.live.get_mut(&id)
            && let Some(mut mailbox) = application.mailbox.take()
        {
            mailbox.reset(Stream::Closed);
            application.bequest = application.keeps_containers().then_some(mailbox);
            self.journal.dismissals.push(application.attempt());
        }
    }
}
