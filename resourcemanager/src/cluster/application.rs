//! A live application, and the steps that it takes by itself once its record is durable.

use std::collections::{BTreeMap, BTreeSet};

use ryarn_proto::{ApplicationId, AttemptId, ContainerId, Resources};

use super::mailbox::Mailbox;
use super::timers::Timer;
use super::{ApplicationRecord, Cluster};
use crate::scheduler::{NodeId, Role, Set, Terms};

/// Where a live application stands. The phases from `Lingering` on have an outcome in the record.
#[derive(Debug, PartialEq)]
pub enum Phase {
    /// Read from the store, and no node has reported its master so far.
    Recovered,
    /// Its master is to be queued.
    Accepted,
    /// Its master waits for room.
    Queued,
    /// Its master has a container.
    Launched { registered: bool },
    /// Its master has unregistered, and has a while to exit by itself.
    Lingering,
    /// Its containers are to be stopped.
    Concluded,
    /// Its containers are stopping.
    Stopping,
    /// Its clean-up launch waits for room, or runs in this container.
    CleaningUp(Option<ContainerId>),
    /// These nodes are removing its scratch files.
    Sweeping(BTreeSet<NodeId>),
    /// Its last record is on the way to the store.
    Closing,
}

pub struct Application {
    pub record: ApplicationRecord,
    pub phase: Phase,
    /// It dates from before the restart, and nodes that may run its containers have yet to return.
    pub relearning: bool,
    /// The nodes that were given its containers, and so hold its logs.
    pub nodes: Set<NodeId>,
    /// Present while the latest attempt's master may be alive.
    pub mailbox: Option<Mailbox>,
    /// Between two masters of an application that keeps its containers: what the next one is to hear.
    pub bequest: Option<Mailbox>,
    /// The completions that these nodes keep until a master that polls has heard of them.
    pub unheard: BTreeMap<ContainerId, NodeId>,
    /// Whether the timer for its unused grants is set.
    pub has_grants: bool,
    /// The nodes that serve files of it.
    pub published_on: BTreeSet<NodeId>,
}

impl Application {
    pub fn id(&self) -> ApplicationId {
        self.record.submission.id.unwrap_or_default()
    }

    pub fn attempt(&self) -> AttemptId {
        self.id().attempt(self.record.attempt)
    }

    pub fn has_outcome(&self) -> bool {
        self.record.outcome().is_final()
    }

    pub fn keeps_containers(&self) -> bool {
        self.record.submission.keep_containers && !self.has_outcome()
    }

    /// Whether its next step would be unsafe on a partial picture of its containers.
    pub fn needs_all_nodes(&self) -> bool {
        match self.phase {
            Phase::Recovered => !self.record.submission.unmanaged,
            // A master learns what it has inherited only once.
            Phase::Launched { .. } => self.keeps_containers() && self.record.attempt > 1,
            Phase::Closing => false,
            _ => true,
        }
    }

    pub fn master_size(&self) -> Resources {
        self.record.submission.master_size.clone().unwrap_or_default()
    }

    pub fn master_role(&self) -> Role {
        Role::Master { largest: self.record.submission.largest_container.clone().unwrap_or_default().into() }
    }
}

impl Cluster {
    pub(super) fn add_application(&mut self, id: ApplicationId, record: ApplicationRecord, phase: Phase) {
        let terms = Terms {
            user: record.user.clone(),
            queue: record.submission.queue.clone(),
            priority: record.submission.priority,
            needs: self.needs(&record.user, &record.submission),
        };
        self.scheduler.add_application(id.attempt(record.attempt), terms);
        if self.offers().next().is_none() && !record.outcome().is_final() {
            self.admission.unvetted.insert(id);
        }
        self.admission.enter(id, &record);
        self.keys.hold(id, &record);
        let may_have_master = phase == Phase::Recovered;
        let application = Application {
            record,
            phase,
            relearning: false,
            nodes: Set::default(),
            mailbox: None,
            bequest: None,
            unheard: BTreeMap::new(),
            has_grants: false,
            published_on: BTreeSet::new(),
        };
        self.live.insert(id, application);
        self.live_in_order.insert(id);
        self.touched.insert(id);
        if may_have_master {
            self.open_mailbox(id);
        }
    }

    /// A live application, to be changed. It is looked at again when the cluster next settles.
    pub(super) fn touch(&mut self, id: ApplicationId) -> Option<&mut Application> {
        let application = self.live.get_mut(&id)?;
        self.touched.insert(id);
        Some(application)
    }

    /// As [`Cluster::touch`], for a change to the record that must be durable before anyone acts on it.
    pub(super) fn amend(&mut self, id: ApplicationId) -> &mut Application {
        self.journal.applications.insert(id);
        self.touch(id).expect("only live applications are amended")
    }

    /// Takes the application's next step, if it has one. No step is taken on a record that a crash could
    /// take back.
    pub(super) fn advance(&mut self, id: ApplicationId) {
        let saved = self.is_saved(id);
        let Some(application) = self.live.get_mut(&id).filter(|_| saved) else { return };
        if application.relearning
            && (self.timers.is_set(Timer::NodesReturning) || application.needs_all_nodes())
        {
            return;
        }
        match &application.phase {
            Phase::Recovered if application.record.submission.unmanaged => {
                self.found_master(id);
                self.greet_master(id);
            }
            Phase::Accepted if application.record.submission.unmanaged => self.await_master(id),
            Phase::Recovered => {
                self.master_ended(id, "no node had it after a restart of the ResourceManager", false)
            }
            Phase::Accepted => {
                application.phase = Phase::Queued;
                self.scheduler.request_launch(id, application.master_role(), application.master_size());
            }
            Phase::Launched { .. } => self.greet_master(id),
            Phase::Lingering => self.linger(id),
            Phase::Concluded => self.begin_stopping(id),
            Phase::Stopping if self.scheduler.tenant(id).containers == 0 => self.begin_cleanup(id),
            Phase::Sweeping(nodes) if nodes.is_empty() => self.close(id),
            Phase::Closing => self.retire(id),
            Phase::Queued | Phase::Stopping | Phase::CleaningUp(_) | Phase::Sweeping(_) => {}
        }
    }
}
