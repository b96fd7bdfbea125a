//! What the cluster shows of itself. Nothing here changes anything, or asks who is looking.

use std::collections::BTreeSet;
use std::ops::Bound;

use ryarn_proto::{
    Application, ApplicationId, ApplicationState, AttemptId, ContainerId, FinalStatus, Node, NodeAddress,
    Report, Resources,
};

use super::application::{self, Phase};
use super::sharing::STALL_MILLIS;
use super::{ApplicationRecord, Cluster};

/// A container that takes room.
pub struct ContainerView {
    /// Its id.
    pub id: ContainerId,
    /// Where it is.
    pub node: NodeAddress,
    /// What it was granted.
    pub size: Resources,
    /// That of the ask that it answers. A master has none.
    pub priority: Option<u32>,
    /// When it was granted, or found after a restart, in Unix milliseconds.
    pub booked_at: u64,
}

/// What every user may know of an application, for searching.
pub struct Entry<'a> {
    /// Its id.
    pub id: ApplicationId,
    /// As it was submitted.
    pub name: &'a str,
    /// Its framework.
    pub r#type: &'a str,
    /// The queue that it is in now.
    pub queue: &'a str,
    /// As it was submitted.
    pub tags: &'a [String],
    /// Who submitted it.
    pub user: &'a str,
    /// The state that users see.
    pub state: ApplicationState,
    /// Undefined until that is final.
    pub final_status: FinalStatus,
    /// Unix milliseconds.
    pub submitted_at: u64,
    /// Zero until its state is final.
    pub finished_at: u64,
}

fn beyond(id: Option<ApplicationId>) -> (Bound<ApplicationId>, Bound<ApplicationId>) {
    (id.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)
}

impl application::Application {
    pub(super) fn state(&self) -> ApplicationState {
        match self.phase {
            Phase::Recovered | Phase::Accepted | Phase::Queued => ApplicationState::Accepted,
            Phase::Launched { registered: false } => ApplicationState::Accepted,
            Phase::Launched { registered: true } => ApplicationState::Running,
            _ if self.nodes.is_empty() => ApplicationState::Accepted,
            _ => ApplicationState::Running,
        }
    }
}

impl Cluster {
    /// An application's containers.
    pub fn container_views(&self, id: ApplicationId) -> impl Iterator<Item = ContainerView> {
        self.scheduler.containers().of(id).map(|(id, container)| ContainerView {
            id,
            node: self.member(container.node).address.clone(),
            size: container.size.clone(),
            priority: (container.role == crate::scheduler::Role::Task).then_some(container.origin.priority),
            booked_at: self
                .unix_millis
                .saturating_sub(self.scheduler.now.saturating_sub(container.booked_at)),
        })
    }

    /// The record of a live or finished application.
    pub fn record(&self, id: ApplicationId) -> Option<&ApplicationRecord> {
        self.live.get(&id).map(|application| &application.record).or_else(|| self.finished.get(&id))
    }

    /// Whether the attempt is the latest of an application that has no outcome yet.
    pub fn is_current(&self, attempt: AttemptId) -> bool {
        self.live
            .get(&attempt.application_id())
            .is_some_and(|it| it.attempt() == attempt && !it.has_outcome())
    }

    /// The state that users see.
    pub fn state(&self, id: ApplicationId) -> Option<ApplicationState> {
        self.live.get(&id).map(|it| it.state()).or_else(|| Some(self.finished.get(&id)?.outcome()))
    }

    /// An application's public facts. It copies nothing.
    pub fn entry(&self, id: ApplicationId) -> Option<Entry<'_>> {
        let (record, state) = (self.record(id)?, self.state(id)?);
        Some(Entry {
            id,
            name: &record.submission.name,
            r#type: &record.submission.r#type,
            queue: &record.submission.queue,
            tags: &record.submission.tags,
            user: &record.user,
            state,
            final_status: if state.is_final() { record.final_status() } else { FinalStatus::Undefined },
            submitted_at: record.submitted_at,
            finished_at: record.finished_at.filter(|_| state.is_final()).unwrap_or(0),
        })
    }

    /// All that is known of an application.
    pub fn application(&self, id: ApplicationId) -> Option<Application> {
        let record = self.record(id)?;
        let mut report = record.report.clone();
        // A notice that gives the outcome away is held back with it.
        if let Some(report) = report.as_mut().filter(|_| self.live.contains_key(&id)) {
            report.notices.pop_if(|last| record.diagnostics.contains(&**last));
        }
        let view = self.outline(id)?;
        Some(Application {
            report,
            masters: record.masters.clone(),
            diagnostics: self.diagnostics(id),
            ..view
        })
    }

    /// An application for a listing: of its report only the phases and the URL, and of its masters the last.
    pub fn summary(&self, id: ApplicationId) -> Option<Application> {
        let record = self.record(id)?;
        let report = record.report.as_ref().map(|it| Report {
            phases: it.phases.clone(),
            tracking_url: it.tracking_url.clone(),
            ..Report::default()
        });
        let (view, masters) = (self.outline(id)?, record.masters.last().cloned().into_iter().collect());
        Some(Application { report, masters, diagnostics: self.diagnostics(id), ..view })
    }

    /// An application without anything that its master said, which may quote its data.
    pub fn outline(&self, id: ApplicationId) -> Option<Application> {
        let (entry, record) = (self.entry(id)?, self.record(id)?);
        let tenant = self.live.contains_key(&id).then(|| self.scheduler.tenant(id));
        Some(Application {
            id: Some(id),
            name: entry.name.into(),
            r#type: entry.r#type.into(),
            user: entry.user.into(),
            queue: entry.queue.into(),
            tags: entry.tags.into(),
            state: entry.state.into(),
            final_status: entry.final_status.into(),
            submitted_at: entry.submitted_at,
            finished_at: entry.finished_at,
            attempt: record.attempt,
            running_containers: tenant.map_or(0, |tenant| tenant.containers),
            allocated: Some(tenant.map_or_else(Resources::default, |tenant| tenant.allocated.clone())),
            ..Application::default()
        })
    }

    fn diagnostics(&self, id: ApplicationId) -> String {
        let text = match self.live.get(&id) {
            Some(application) => self.why_waiting(application),
            None => self.finished.get(&id).map(|record| record.diagnostics.clone()),
        };
        text.unwrap_or_default()
    }

    fn why_waiting(&self, application: &application::Application) -> Option<String> {
        let record = &application.record;
        if application.relearning && application.needs_all_nodes() {
            let nodes = self.expected.len();
            return Some(format!(
                "waiting for {nodes} node(s) to return after a restart of the ResourceManager"
            ));
        }
        if application.phase == Phase::Stopping {
            let mut nodes =
                self.scheduler.containers().of(application.id()).map(|(_, container)| container.node);
            let away = &self.member(nodes.find(|&node| !self.is_connected(node))?).address.name;
            return Some(format!("waiting for {away} to return and stop its containers"));
        }
        let (id, tenant) = (application.id(), self.scheduler.tenant(application.id()));
        let is_stalled = |_: &_| self.scheduler.stalled_for(id) >= Some(STALL_MILLIS);
        let demand = tenant.vital_ask().or_else(|| tenant.first_ask().filter(is_stalled))?;
        if self.offers().next().is_none() {
            return Some("waiting for a node: none is registered; start one with `ryarn nodemanager`".into());
        }
        let for_node = self.node_obstacle(&record.user, &record.submission);
        match for_node.or_else(|| self.why_out_of_service(record, demand)) {
            Some(why) => Some(format!("waiting for a node: {why}")),
            None => self.scheduler.explain(id),
        }
    }

    /// The ids of the unfinished applications after `after`, in order.
    pub fn live_ids(&self, after: Option<ApplicationId>) -> impl Iterator<Item = ApplicationId> {
        self.live_in_order.range(beyond(after)).copied()
    }

    /// The ids of all applications after `after`, in order.
    pub fn application_ids(&self, after: Option<ApplicationId>) -> impl Iterator<Item = ApplicationId> {
        let mut live = self.live_ids(after).peekable();
        let mut finished = self.finished.range(beyond(after)).map(|(&id, _)| id).peekable();
        std::iter::from_fn(move || {
            let next_finished = finished.peek().copied();
            live.next_if(|&id| next_finished.is_none_or(|other| id < other)).or_else(|| finished.next())
        })
    }

    /// Every node that has registered, in order of name.
    pub fn nodes(&self) -> Vec<Node> {
        self.node_ids.keys().collect::<BTreeSet<_>>().into_iter().filter_map(|name| self.node(name)).collect()
    }

    /// A node that has registered.
    pub fn node(&self, name: &str) -> Option<Node> {
        let &node = self.node_ids.get(name)?;
        let (books, (state, health_report)) = (&self.scheduler.nodes[node], self.condition(node));
        Some(Node {
            address: Some(self.member(node).address.clone()),
            rack: books.offer.rack.clone(),
            state: state.into(),
            capacity: Some(books.offer.capacity.clone()),
            allocated: Some(books.allocated.clone()),
            running_containers: books.containers.len() as u32,
            platform: Some(books.offer.platform.clone()),
            health_report,
            labels: books.offer.labels.iter().cloned().collect(),
        })
    }

    /// Whether a node of this name has a stream, whatever its health and its drain.
    pub fn is_node_connected(&self, name: &str) -> bool {
        self.node_ids.get(name).is_some_and(|&node| self.is_connected(node))
    }

    /// The nodes that hold an application's logs.
    pub fn log_nodes(&self, id: ApplicationId) -> Vec<NodeAddress> {
        let live = self.live.get(&id).into_iter().flat_map(|application| &application.nodes);
        let names = self.finished.get(&id).into_iter().flat_map(|record| &record.nodes);
        let nodes: BTreeSet<_> = live.chain(names.filter_map(|name| self.node_ids.get(name))).collect();
        let addresses = nodes.into_iter().map(|&node| self.member(node).address.clone());
        addresses.filter(|address| !self.is_node_revoked(&address.name)).collect()
    }

    /// Whether the user has an application that has not finished.
    pub fn has_live_application(&self, user: &str) -> bool {
        self.admission.has_live(user)
    }

    /// The uploads that live applications need, as (user, hash).
    pub fn uploads_in_use(&self) -> BTreeSet<(String, String)> {
        let records = self.live.values().map(|application| &application.record);
        records
            .flat_map(|record| record.uploads.iter().map(|hash| (record.user.clone(), hash.clone())))
            .collect()
    }
}
