//! Whether this ResourceManager is the one that serves the cluster.

use parking_lot::RwLock;
use ryarn_proto::introspection::Health;
use tonic::Status;

use crate::etcd::Deadline;

enum State {
    /// There is no standby.
    Sole,
    Elected(Deadline),
    Standby,
}

pub struct Leadership {
    state: RwLock<State>,
    pub health: Health,
}

impl Leadership {
    pub fn new(has_standbys: bool) -> Self {
        let state = if has_standbys { State::Standby } else { State::Sole };
        Self { state: state.into(), health: Health::default() }
    }

    /// It reads the clock, so it is right even just after a pause, before any timer has fired.
    pub fn leads(&self) -> bool {
        match &*self.state.read() {
            State::Sole => true,
            State::Elected(deadline) => !deadline.has_passed(),
            State::Standby => false,
        }
    }

    pub fn require_lead(&self) -> Result<(), Status> {
        self.leads().then_some(()).ok_or_else(|| {
            Status::unavailable("this ResourceManager is a standby; use the leader, or list them all")
        })
    }

    /// Leads until the deadline, or with none becomes a standby, and tells those who watch.
    pub async fn set(&self, deadline: Option<Deadline>) {
        let leads = deadline.is_some();
        *self.state.write() = deadline.map_or(State::Standby, State::Elected);
        self.health.announce_lead(leads).await;
    }
}
