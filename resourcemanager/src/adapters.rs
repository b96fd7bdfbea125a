//! What a server of another protocol, in this process, needs of the [`Handle`] beyond the native calls.

use ryarn_proto::{Application, ApplicationId, ApplicationState, Claims, HadoopEndpoint, Node, Queue};
use tonic::Status;

use crate::cluster::ContainerView;
use crate::driver::Driver;
use crate::handle::unknown;
use crate::queues::QueueSpec;
use crate::{Caller, Handle};

/// The cluster's room, and its use.
pub struct Survey {
    /// In order of name.
    pub nodes: Vec<Node>,
    /// Each after its parent.
    pub queues: Vec<Queue>,
}

/// An application, with what its own user and master may know besides.
pub struct Particulars {
    /// As [`Handle::watch`] shows it.
    pub application: Application,
    /// The final state that it has or is heading for; unspecified while that is open.
    pub outcome: ApplicationState,
    /// As submitted.
    pub priority: i32,
    /// Whether its master runs outside the cluster.
    pub unmanaged: bool,
    /// That master's token, for the application's own user.
    pub master_token: Option<String>,
    /// As submitted.
    pub master_polls: bool,
}

/// What a user may do in a queue.
pub struct QueueRights {
    /// The queue's name.
    pub queue: String,
    /// Submit to it.
    pub may_submit: bool,
    /// See, kill and move all of its applications.
    pub is_admin: bool,
}

impl Handle {
    /// The token that has these claims, for a protocol whose callers prove that they hold a token without
    /// sending it. It must be shown to nobody, and counts only once the proof is checked.
    pub fn expected_token(&self, claims: Claims) -> String {
        self.credentials.root_key.sign_claims(claims)
    }

    /// Where the ResourceManagers answer Hadoop's protocols.
    pub fn locate_hadoop(&self, caller: &Caller) -> Result<HadoopEndpoint, Status> {
        caller.user().map(|_| HadoopEndpoint { address: (*self.hadoop_addresses).into() })
    }

    /// The nodes and the queues, for a user or a master.
    pub async fn survey(&self, caller: &Caller) -> Result<Survey, Status> {
        caller.master().map(drop).or_else(|_| caller.user().map(drop))?;
        self.call(|Driver { cluster, .. }| {
            Ok(Survey { nodes: cluster.nodes(), queues: cluster.queue_views() })
        })
        .await
    }

    /// For a user who may watch the application, or one of its masters.
    pub async fn particulars(&self, caller: &Caller, id: ApplicationId) -> Result<Particulars, Status> {
        let viewer = match caller {
            Caller::Master(attempt) if attempt.application_id() == id => None,
            _ => Some(self.identify(caller).await?),
        };
        let credentials = self.credentials.clone();
        self.call(move |Driver { cluster, .. }| {
            let record = match &viewer {
                Some(viewer) => viewer.record(cluster, id)?,
                None => cluster.record(id).ok_or_else(|| unknown(id))?,
            };
            let (unmanaged, is_own) =
                (record.submission.unmanaged, viewer.is_some_and(|it| it.user == record.user));
            Ok(Particulars {
                application: cluster.application(id).ok_or_else(|| unknown(id))?,
                outcome: record.outcome(),
                priority: record.submission.priority,
                unmanaged,
                master_polls: record.submission.master_polls,
                master_token: (unmanaged && is_own).then(|| credentials.master_token(id.attempt(1))),
            })
        })
        .await
    }

    /// The containers that an application has now, for a user who may watch it.
    pub async fn containers(&self, caller: &Caller, id: ApplicationId) -> Result<Vec<ContainerView>, Status> {
        let viewer = self.identify(caller).await?;
        self.call(move |Driver { cluster, .. }| {
            viewer.record(cluster, id).map(|_| cluster.container_views(id).collect())
        })
        .await
    }

    /// What the caller may do in each queue.
    pub async fn queue_rights(&self, caller: &Caller) -> Result<Vec<QueueRights>, Status> {
        let who = self.identify(caller).await?;
        self.call(move |Driver { cluster, .. }| {
            let queues = cluster.queues();
            let rights = |queue: &QueueSpec| QueueRights {
                queue: queue.name.clone(),
                may_submit: queues.may_submit(&who, queue),
                is_admin: queues.administers(&who, queue),
            };
            Ok(queues.all.iter().map(rights).collect())
        })
        .await
    }
}
