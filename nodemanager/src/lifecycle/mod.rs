//! The life of containers and applications on one node, as a state machine: events go in, effects come out.
//! It has no I/O, clock or lock, so a simulator can run it unchanged.

mod census;
mod events;
mod session;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

pub use census::{Census, Exits};
pub use events::{Effect, Event, Inventory, Presence, Refusal, Sighting, Start};
use ryarn_proto::exit_status::{ABORTED, APPLICATION_ENDED, DISKS_FAILED};
use ryarn_proto::{
    ApplicationId, Assignment, Completion, ContainerId, FromNode, LiveContainer, Origin, Registration,
    Resources, Stop, ToNode,
};
use session::{Condition, Session};

/// How long a finished application's late starts are refused: as long as a container token lasts.
const FINISHED_MEMORY: Duration = Duration::from_secs(86_400);
/// Or until so many more have finished. The ResourceManager stops a container that starts later still.
const MOST_FINISHED: usize = 2048;

/// How often the disk may fail under one application at no cost to it. One that fills the disk by itself
/// would otherwise be retried for ever.
const EXCUSED_DISK_FAILURES: u32 = 3;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Localizing,
    Running,
    Stopping,
}

struct Container {
    size: Resources,
    origin: Option<Origin>,
    stage: Stage,
    disk_trouble: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Active,
    Draining,
    Removing,
}

#[derive(Default)]
struct Application {
    phase: Phase,
    containers: BTreeMap<ContainerId, Container>,
    /// Containers that have ended, and so can never start.
    spent: BTreeSet<ContainerId>,
    /// How often a disk has turned bad while it was here.
    disk_failures: u32,
    has_published: bool,
}

/// One node's books. Times are measured from any fixed moment.
#[derive(Default)]
pub struct Lifecycle {
    session: Option<Session>,
    condition: Condition,
    applications: BTreeMap<ApplicationId, Application>,
    unacknowledged: BTreeMap<ContainerId, Completion>,
    finished: BTreeSet<ApplicationId>,
    finished_until: VecDeque<(Duration, ApplicationId)>,
    exits: Exits,
}

impl Lifecycle {
    /// Takes an event. Afterwards, see whether [`Self::next_report`] has come.
    pub fn handle(&mut self, now: Duration, event: Event, out: &mut Vec<Effect>) {
        match event {
            Event::Recovered(inventory) => self.recover(inventory, out),
            Event::Attached(description) => self.attach(description),
            Event::Detached => self.session = None,
            Event::Ordered(orders) => self.obey(orders, out),
            // Any other stage means that it was stopped meanwhile.
            Event::Localized(id, _) if self.stage(id) != Some(Stage::Localizing) => {}
            Event::Localized(id, Ok(())) => {
                self.advance(id, Stage::Running);
                out.push(Effect::Run(id));
            }
            Event::Localized(id, Err(cause)) => {
                let exit = Completion { not_localized: true, ..completion(id, ABORTED, cause) };
                self.complete(id, self.blame_disk(id, exit), out)
            }
            Event::Exited(exit) => {
                if let Some(id) = exit.container.filter(|&id| self.stage(id).is_some()) {
                    self.complete(id, self.blame_disk(id, exit), out);
                }
            }
            Event::Published(application) => self.published(application),
            Event::Removed(application) => self.forget(now, application),
            Event::Checked(trouble) => self.checked(trouble.unwrap_or_default()),
            Event::DiskLost => self.count_disk_failure(),
            Event::Stranded(id, trouble) => {
                if let Some(container) = self.container_mut(id) {
                    container.disk_trouble = Some(trouble);
                }
            }
            Event::Restarting(grace) => {
                self.condition.restart_grace_millis = grace.as_millis().try_into().unwrap_or(u32::MAX);
            }
        }
    }

    /// Takes a master's start, whose tokens are checked, and its grant's registration number. Repeating one
    /// changes nothing.
    pub fn start(
        &mut self,
        start: Start,
        registration_number: u64,
        out: &mut Vec<Effect>,
    ) -> Result<(), Refusal> {
        let id = start.container;
        if self.has_seen(id) {
            return Ok(());
        }
        let accepts = self.accepts(id.application_id());
        let session = self.session.as_mut().ok_or(Refusal::Unregistered)?;
        match session.terms().ok_or(Refusal::Unregistered)? {
            terms if (terms.epoch, terms.registration_number) != (id.epoch(), registration_number) => {
                return Err(Refusal::Lapsed);
            }
            _ if !accepts => return Err(Refusal::Finished),
            _ => session.started.push(id),
        }
        self.admit(start, out);
        Ok(())
    }

    /// When there is next something to tell the ResourceManager. A time in the past means now.
    pub fn next_report(&self) -> Option<Duration> {
        self.session.as_ref()?.next_report(&self.condition)
    }

    /// All that has piled up for the ResourceManager, or a heartbeat. Call it when the stream has room.
    pub fn take_report(&mut self, now: Duration) -> Option<FromNode> {
        Some(self.session.as_mut()?.take_report(now, &self.unacknowledged, &self.condition))
    }

    /// Whether more may come of an application on this node.
    pub fn presence(&self, application: ApplicationId) -> Presence {
        match self.applications.get(&application).map(|application| application.phase) {
            Some(Phase::Active | Phase::Draining) => Presence::Live,
            None if !self.finished.contains(&application) => Presence::Unknown,
            Some(Phase::Removing) | None => Presence::Finished,
        }
    }

    /// What has become of a container of an application that is still here.
    pub fn sighting(&self, id: ContainerId) -> Sighting {
        let Some(application) = self.applications.get(&id.application_id()) else { return Sighting::Unknown };
        match application.containers.get(&id) {
            Some(container) => Sighting::Live(container.size.clone()),
            None if application.spent.contains(&id) => Sighting::Ended,
            None => Sighting::Unknown,
        }
    }

    /// Whether the last check found nothing wrong with the disk.
    pub fn is_healthy(&self) -> bool {
        self.condition.trouble.is_empty()
    }

    /// Whether no application has containers or files here.
    pub fn is_vacant(&self) -> bool {
        self.applications.is_empty()
    }

    fn published(&mut self, id: ApplicationId) {
        if let Some(application) = self.applications.get_mut(&id)
            && !std::mem::replace(&mut application.has_published, true)
            && let Some(session) = &mut self.session
        {
            session.publishers.push(id);
        }
    }

    fn checked(&mut self, trouble: String) {
        if self.is_healthy() && !trouble.is_empty() {
            self.count_disk_failure();
        }
        self.condition.trouble = trouble;
    }

    fn count_disk_failure(&mut self) {
        self.applications.values_mut().for_each(|application| application.disk_failures += 1);
    }

    /// Puts a failure on a bad disk down to the disk, unless the container was being stopped.
    fn blame_disk(&self, id: ContainerId, exit: Completion) -> Completion {
        let Some(application) = self.applications.get(&id.application_id()) else { return exit };
        let trouble = match application.containers.get(&id) {
            _ if !may_be_the_disks_fault(&exit) => return exit,
            Some(Container { stage: Stage::Stopping, .. }) => return exit,
            _ if !self.is_healthy() => format!("its node is unhealthy: {}", self.condition.trouble),
            Some(Container { disk_trouble: Some(trouble), .. }) => trouble.clone(),
            _ => return exit,
        };
        let is_excused = application.disk_failures <= EXCUSED_DISK_FAILURES;
        let diagnostics = format!("{trouble}\n{}", exit.diagnostics);
        Completion {
            exit_status: if is_excused { DISKS_FAILED } else { exit.exit_status },
            diagnostics,
            ..exit
        }
    }

    fn containers(&self) -> impl Iterator<Item = (&ContainerId, &Container)> {
        self.applications.values().flat_map(|application| &application.containers)
    }

    fn stage(&self, id: ContainerId) -> Option<Stage> {
        Some(self.applications.get(&id.application_id())?.containers.get(&id)?.stage)
    }

    fn container_mut(&mut self, id: ContainerId) -> Option<&mut Container> {
        self.applications.get_mut(&id.application_id())?.containers.get_mut(&id)
    }

    fn advance(&mut self, id: ContainerId, stage: Stage) {
        if let Some(container) = self.container_mut(id) {
            container.stage = stage;
        }
    }

    fn has_seen(&self, id: ContainerId) -> bool {
        let application = self.applications.get(&id.application_id());
        application.is_some_and(|known| known.containers.contains_key(&id) || known.spent.contains(&id))
    }

    fn accepts(&self, id: ApplicationId) -> bool {
        !self.finished.contains(&id)
            && self.applications.get(&id).is_none_or(|application| application.phase == Phase::Active)
    }

    fn attach(&mut self, description: Registration) {
        let live = |(&id, container): (&ContainerId, &Container)| LiveContainer {
            id: Some(id),
            size: Some(container.size.clone()),
            origin: container.origin,
        };
        let registration = Registration {
            containers: self.containers().map(live).collect(),
            applications: self.applications.keys().copied().collect(),
            ..description
        };
        // Newest first: if they take several messages, the old ones were most likely heard before a restart.
        let completed = self.unacknowledged.keys().rev().copied().collect();
        let publishers = self.applications.iter().filter(|(_, known)| known.has_published).map(|(&id, _)| id);
        self.session = Some(Session::new(registration, completed, publishers.collect()));
    }

    fn obey(&mut self, orders: ToNode, out: &mut Vec<Effect>) {
        if let (Some(welcome), Some(session)) = (&orders.welcome, &mut self.session) {
            session.welcome(welcome);
        }
        if let (Some(millis), Some(session)) = (orders.report_gap_millis, &mut self.session) {
            session.gap = Duration::from_millis(millis.into());
        }
        for id in orders.forget {
            self.unacknowledged.remove(&id);
        }
        // Stops go first, so that one which shares a message with its start saves the work.
        for Stop { container, exit_status, diagnostics } in orders.stops {
            if let Some(id) = container {
                self.stop(id, completion(id, exit_status, diagnostics), out);
            }
        }
        for assignment in orders.starts {
            self.assign(assignment, out);
        }
        for application in orders.finished {
            self.finish(application, out);
        }
    }

    fn assign(&mut self, assignment: Assignment, out: &mut Vec<Effect>) {
        let Assignment { container, user, size, launch } = assignment;
        let Some(id) = container.filter(|&id| !self.has_seen(id)) else { return };
        if self.accepts(id.application_id()) {
            let (size, launch) = (size.unwrap_or_default(), launch.unwrap_or_default());
            self.admit(Start { container: id, user, size, origin: None, launch }, out);
        } else {
            self.complete(id, application_ended(id), out);
        }
    }

    fn admit(&mut self, start: Start, out: &mut Vec<Effect>) {
        let application = self.applications.entry(start.container.application_id()).or_default();
        let container = Container {
            size: start.size.clone(),
            origin: start.origin,
            stage: Stage::Localizing,
            disk_trouble: None,
        };
        application.containers.insert(start.container, container);
        out.push(Effect::Localize(start));
    }

    fn stop(&mut self, id: ContainerId, verdict: Completion, out: &mut Vec<Effect>) {
        match self.stage(id) {
            Some(Stage::Running) => {
                self.advance(id, Stage::Stopping);
                out.push(Effect::Stop(verdict));
            }
            Some(Stage::Stopping) => {} // The first reason stands.
            None if self.unacknowledged.contains_key(&id) => {} // The answer is on its way.
            Some(Stage::Localizing) | None => self.complete(id, verdict, out),
        }
    }

    fn complete(&mut self, id: ContainerId, completion: Completion, out: &mut Vec<Effect>) {
        self.exits.count(completion.exit_status);
        self.unacknowledged.insert(id, completion);
        if let Some(session) = &mut self.session {
            session.completed.push_back(id);
        }
        if self.finished.contains(&id.application_id()) {
            return;
        }
        let application = self.applications.entry(id.application_id()).or_default();
        application.spent.insert(id);
        if application.containers.remove(&id).is_some() {
            out.push(Effect::Release(id));
        }
        self.remove_if_drained(id.application_id(), out);
    }

    fn finish(&mut self, id: ApplicationId, out: &mut Vec<Effect>) {
        let application = self.applications.entry(id).or_default();
        if application.phase == Phase::Active {
            application.phase = Phase::Draining;
            for container in Vec::from_iter(application.containers.keys().copied()) {
                self.stop(container, application_ended(container), out);
            }
            self.remove_if_drained(id, out);
        }
    }

    fn remove_if_drained(&mut self, id: ApplicationId, out: &mut Vec<Effect>) {
        if let Some(application) = self.applications.get_mut(&id)
            && application.phase == Phase::Draining
            && application.containers.is_empty()
        {
            application.phase = Phase::Removing;
            out.push(Effect::Remove(id));
        }
    }

    fn forget(&mut self, now: Duration, id: ApplicationId) {
        while let Some((_, old)) = self
            .finished_until
            .pop_front_if(|(until, _)| *until <= now || self.finished.len() >= MOST_FINISHED)
        {
            self.finished.remove(&old);
        }
        self.applications.remove(&id);
        if self.finished.insert(id) {
            self.finished_until.push_back((now + FINISHED_MEMORY, id));
        }
        if let Some(session) = &mut self.session {
            session.cleaned.push(id);
        }
    }

    fn recover(&mut self, inventory: Inventory, out: &mut Vec<Effect>) {
        for id in inventory.applications.into_iter().filter(|id| !self.finished.contains(id)) {
            self.applications.entry(id).or_default();
        }
        let mut running = BTreeSet::new();
        for LiveContainer { id, size, origin } in inventory.running {
            let Some(id) = id else { continue };
            running.insert(id);
            let containers = &mut self.applications.entry(id.application_id()).or_default().containers;
            containers.insert(
                id,
                Container {
                    size: size.unwrap_or_default(),
                    origin,
                    stage: Stage::Running,
                    disk_trouble: None,
                },
            );
        }
        for exit in inventory.exits {
            let Some(id) = exit.container.filter(|id| !running.contains(id)) else { continue };
            if self.applications.get(&id.application_id()).is_some_and(|known| !known.spent.contains(&id)) {
                self.complete(id, exit, out);
            }
        }
        let lost =
            self.containers().filter(|(id, held)| held.stage != Stage::Localizing && !running.contains(id));
        for id in Vec::from_iter(lost.map(|(&id, _)| id)) {
            self.complete(id, completion(id, ABORTED, "the node's keeper process was killed"), out);
        }
    }
}

/// How `container` ended, or is to end.
pub(crate) fn completion(
    container: ContainerId,
    exit_status: i32,
    diagnostics: impl Into<String>,
) -> Completion {
    Completion {
        container: Some(container),
        exit_status,
        diagnostics: diagnostics.into(),
        ..Completion::default()
    }
}

/// Whether a container failed by itself, or could not be started.
pub(crate) fn may_be_the_disks_fault(exit: &Completion) -> bool {
    exit.exit_status > 0 || exit.exit_status == ABORTED
}

fn application_ended(container: ContainerId) -> Completion {
    completion(container, APPLICATION_ENDED, "stopped because its application ended")
}
