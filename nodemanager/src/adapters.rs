//! What a server of another protocol, in this process, needs of the [`Handle`] beyond the native calls.

use std::collections::BTreeMap;
use std::io;

use ryarn_proto::exit_status::{ABORTED, KILLED_BY_MASTER};
use ryarn_proto::{Claims, Completion, ContainerId, Resources, Stop, ToNode};
use tonic::Status;

use crate::driver::Input;
use crate::handle::{Caller, Handle};
use crate::keeper::exits;
use crate::lifecycle::{Event, Sighting, completion};

/// How a container that was started on this node is doing.
pub enum ContainerState {
    /// It is on its way or runs, with this size.
    Live(Resources),
    /// It has ended so.
    Ended(Completion),
}

impl Caller {
    /// Whose application it may touch.
    pub fn user(&self) -> &str {
        &self.user
    }
}

impl Handle {
    /// The token that has these claims, for a protocol whose callers prove that they hold a token without
    /// sending it. It must be shown to nobody, and counts only once the proof is checked.
    pub fn expected_token(&self, claims: Claims) -> String {
        self.key.sign_claims(claims)
    }

    /// Stops one of the caller's containers, unless it has ended. The ResourceManager hears of it as of any end.
    pub async fn stop(&self, caller: &Caller, container: ContainerId) -> Result<(), Status> {
        if self.sight(caller, container).await?.is_some() {
            let diagnostics = "stopped by its master".into();
            let stop = Stop { container: Some(container), exit_status: KILLED_BY_MASTER, diagnostics };
            let order = Event::Ordered(ToNode { stops: vec![stop], ..ToNode::default() });
            self.driver.send(Input::Event(order)).await.map_err(|_| self.shutting_down())?;
        }
        Ok(())
    }

    /// How each of these containers of the caller's is doing.
    pub async fn states(
        &self,
        caller: &Caller,
        containers: &[ContainerId],
    ) -> Result<Vec<Result<ContainerState, Status>>, Status> {
        let mut sizes = Vec::new();
        for &container in containers {
            sizes.push(self.sight(caller, container).await);
        }
        let mut ends = BTreeMap::new();
        if sizes.iter().any(|size| matches!(size, Ok(None))) {
            let (layout, application) = (self.layout.clone(), caller.application);
            let recorded = tokio::task::spawn_blocking(move || exits::read(&layout, application));
            ends.extend(recorded.await.map_err(io::Error::from)?.into_iter().map(|end| (end.container, end)));
        }
        let end =
            |id| ends.get(&Some(id)).cloned().unwrap_or_else(|| completion(id, ABORTED, "it never ran"));
        let state =
            |size: Option<_>, id| size.map_or_else(|| ContainerState::Ended(end(id)), ContainerState::Live);
        Ok(sizes.into_iter().zip(containers).map(|(size, &id)| size.map(|size| state(size, id))).collect())
    }

    /// The container's size, or none if it has ended.
    async fn sight(&self, caller: &Caller, container: ContainerId) -> Result<Option<Resources>, Status> {
        if container.application_id() != caller.application {
            return Err(Status::permission_denied(format!(
                "{container} does not belong to {}",
                caller.application
            )));
        }
        match self.ask(|answer| Input::Sighting(container, answer)).await? {
            Sighting::Live(size) => Ok(Some(size)),
            Sighting::Ended => Ok(None),
            Sighting::Unknown => {
                Err(Status::not_found(format!("{container} was not started on the node {}", self.name)))
            }
        }
    }
}
