//! Reports of applications, their attempts and their containers.

use prost::Message;
use ryarn_hadoop_wire::{
    ApplicationFilter, ApplicationReport, ApplicationReports, AttemptReport, AttemptReports, ContainerReport,
    ContainerReports, OfApplication, OfAttempt, OfContainer, Priority, Resource, Usage, Whereabouts,
};
use ryarn_proto::{Application, ApplicationState, AttemptId, ListApplicationsRequest};
use ryarn_resourcemanager::ContainerView;

use super::Client;
use crate::queue_tree::without_root;
use crate::rpc::fault::{Fault, NO_ATTEMPT, NO_CONTAINER};
use crate::rpc::records::{CONTAINER_RUNNING, NO_EXIT_STATUS, ToHadoop, ToNative, address};
use crate::rpc::tokens;
use crate::vocabulary::{NOT_AVAILABLE, tracking_url};

const OWN_SCOPE: i32 = 2;

/// Hadoop's states of an attempt.
enum AttemptState {
    Scheduled = 3,
    Launched = 6,
    Failed = 7,
    Running = 8,
    Finished = 10,
    Killed = 11,
}

impl Client<'_> {
    pub(super) async fn application(
        &self,
        OfApplication { id }: OfApplication,
    ) -> Result<ApplicationReports, Fault> {
        let mut particulars = self.handle.particulars(self.caller, id.to_native()).await?;
        let master_token =
            |native: String| tokens::for_master(&native, id.to_native().attempt(1), self.site.clone());
        // Clients take a running master's address from the report. It is not stored, so after a restart of the
        // ResourceManager it is unknown until the master registers again.
        if particulars.master_polls
            && particulars.application.state() == ApplicationState::Running
            && said_at_registration(&particulars.application).is_none()
        {
            particulars.application.set_state(ApplicationState::Accepted);
        }
        let report = ApplicationReport {
            master_token: particulars.master_token.map(master_token),
            unmanaged: particulars.unmanaged,
            priority: Priority { priority: particulars.priority },
            ..report(particulars.application)
        };
        Ok(ApplicationReports { reports: vec![report] })
    }

    pub(super) async fn applications(&self, filter: ApplicationFilter) -> Result<ApplicationReports, Fault> {
        let limit = filter.limit.map_or(usize::MAX, |limit| limit.try_into().unwrap_or(0));
        let (mut reports, mut after, user) = (Vec::new(), None, self.user()?);
        loop {
            let request = ListApplicationsRequest { states: filter.states.clone(), after };
            let page = self.handle.list_applications(self.caller, request).await?;
            reports.extend(page.applications.into_iter().filter(|it| admits(&filter, it, user)).map(report));
            after = page.next;
            if after.is_none() || reports.len() >= limit {
                reports.truncate(limit);
                return Ok(ApplicationReports { reports });
            }
        }
    }

    pub(super) async fn attempts(
        &self,
        OfApplication { id }: OfApplication,
    ) -> Result<AttemptReports, Fault> {
        let application = self.handle.particulars(self.caller, id.to_native()).await?.application;
        let of = |number| attempt_report(&application, id.to_native().attempt(number));
        Ok(AttemptReports { reports: (1..=application.attempt).map(of).collect() })
    }

    pub(super) async fn attempt(&self, OfAttempt { id }: OfAttempt) -> Result<AttemptReports, Fault> {
        let all = self.attempts(OfApplication { id: id.application }).await?.reports;
        let report = all.into_iter().find(|report| report.id == id);
        Ok(AttemptReports {
            reports: vec![
                report.ok_or_else(|| Fault::new(NO_ATTEMPT, format!("there is no {}", id.to_native())))?,
            ],
        })
    }

    pub(super) async fn containers(&self, OfAttempt { id }: OfAttempt) -> Result<ContainerReports, Fault> {
        let mut all = self.handle.containers(self.caller, id.application.to_native()).await?;
        all.retain(|container| container.id.attempt_id() == id.to_native());
        all.sort_by_key(|container| container.id);
        Ok(ContainerReports { reports: all.iter().map(container_report).collect() })
    }

    pub(super) async fn container(&self, OfContainer { id }: OfContainer) -> Result<ContainerReports, Fault> {
        let all = self.handle.containers(self.caller, id.attempt.application.to_native()).await?;
        let found = all.iter().find(|container| container.id == id.to_native());
        let found =
            found.ok_or_else(|| Fault::new(NO_CONTAINER, format!("{} does not run", id.to_native())))?;
        Ok(ContainerReports { reports: vec![container_report(found)] })
    }
}

fn admits(filter: &ApplicationFilter, application: &Application, caller: &str) -> bool {
    let is_among = |wanted: &[String], own: &str| wanted.iter().any(|it| it.eq_ignore_ascii_case(own));
    let is_within = |from: Option<i64>, until: Option<i64>, time: u64| {
        (from.unwrap_or(0)..=until.unwrap_or(i64::MAX)).contains(&(time as i64))
    };
    let Application { name, r#type, user, queue, tags, .. } = application;
    (filter.types.is_empty() || is_among(&filter.types, r#type))
        && (filter.tags.is_empty() || tags.iter().any(|tag| is_among(&filter.tags, tag)))
        && (filter.users.is_empty() || filter.users.contains(user))
        && (filter.queues.is_empty() || filter.queues.iter().any(|it| without_root(it) == queue))
        && filter.name.as_ref().is_none_or(|wanted| wanted == name)
        && (filter.scope != OWN_SCOPE || user == caller)
        && is_within(filter.started_from, filter.started_until, application.submitted_at)
        && is_within(filter.finished_from, filter.finished_until, application.finished_at)
}

fn said_at_registration(application: &Application) -> Option<Whereabouts> {
    let said = Whereabouts::decode(&*application.report.as_ref()?.checkpoint).ok()?;
    (said.attempt == application.attempt).then_some(said)
}

/// The host and port that the latest master gave. MapReduce's client waits on an empty host, and gives up on `N/A`.
fn whereabouts(application: &Application) -> (String, i32) {
    match said_at_registration(application) {
        Some(Whereabouts { host, rpc_port, .. }) => (host, rpc_port),
        None if application.state() == ApplicationState::Running => (String::new(), -1),
        None => (NOT_AVAILABLE.into(), -1),
    }
}

fn report(application: Application) -> ApplicationReport {
    let (id, (host, rpc_port)) = (application.id.unwrap_or_default(), whereabouts(&application));
    let used = application.allocated.clone().unwrap_or_default().to_hadoop();
    ApplicationReport {
        id: id.to_hadoop(),
        attempt: id.attempt(application.attempt).to_hadoop(),
        host,
        rpc_port,
        tracking_url: tracking_url(&application).into(),
        original_tracking_url: tracking_url(&application).into(),
        progress: application.progress() as f32,
        usage: Usage {
            containers: application.running_containers as i32,
            reserved_containers: 0,
            needed: used.clone(),
            used,
            reserved: Resource::default(),
        },
        state: application.state,
        final_status: application.final_status,
        submitted_at: application.submitted_at as i64,
        started_at: application.submitted_at as i64,
        finished_at: application.finished_at as i64,
        user: application.user,
        queue: application.queue,
        name: application.name,
        r#type: application.r#type,
        tags: application.tags,
        diagnostics: application.diagnostics,
        ..ApplicationReport::default()
    }
}

fn attempt_report(application: &Application, id: AttemptId) -> AttemptReport {
    let master =
        application.masters.iter().find(|master| master.container.is_some_and(|it| it.attempt_id() == id));
    let earlier = AttemptReport {
        id: id.to_hadoop(),
        host: NOT_AVAILABLE.into(),
        rpc_port: -1,
        state: AttemptState::Failed as i32,
        diagnostics: master.map(|master| master.cause.clone()).unwrap_or_default(),
        master: master.and_then(|master| master.container).map(|container| container.to_hadoop()),
        started_at: master.map_or(application.submitted_at, |master| master.started_at) as i64,
        finished_at: master.map_or(0, |master| master.ended_at) as i64,
        ..AttemptReport::default()
    };
    if id.number < application.attempt {
        return earlier;
    }
    let state = match application.state() {
        ApplicationState::Running => AttemptState::Running,
        ApplicationState::Finished => AttemptState::Finished,
        ApplicationState::Failed => AttemptState::Failed,
        ApplicationState::Killed => AttemptState::Killed,
        // A master outside the cluster waits for this state, and has no container.
        _ if master.is_some() || application.diagnostics.is_empty() => AttemptState::Launched,
        _ => AttemptState::Scheduled,
    };
    let (host, rpc_port) = whereabouts(application);
    AttemptReport {
        host,
        rpc_port,
        tracking_url: tracking_url(application).into(),
        original_tracking_url: tracking_url(application).into(),
        diagnostics: application.diagnostics.clone(),
        state: state as i32,
        finished_at: application.finished_at as i64,
        ..earlier
    }
}

fn container_report(container: &ContainerView) -> ContainerReport {
    let node = container.node.to_hadoop();
    ContainerReport {
        id: container.id.to_hadoop(),
        size: container.size.to_hadoop(),
        node_http_address: format!("http://{}", address(&node)),
        node,
        priority: Priority { priority: container.priority.unwrap_or(0) as i32 },
        created_at: container.booked_at as i64,
        diagnostics: String::new(),
        exit_status: NO_EXIT_STATUS,
        state: CONTAINER_RUNNING,
    }
}
