//! Looking at a cluster's applications and nodes, and moving applications.

use ryarn_proto::{
    Application, ApplicationId, ApplicationState, Empty, ListApplicationsRequest, MoveRequest, Node,
};

use crate::client::Service;
use crate::{Client, Error};

impl Client {
    /// An application as it is now.
    pub async fn application(&self, id: ApplicationId) -> Result<Application, Error> {
        Ok(self.watch(id).await?.0)
    }

    /// The applications in one of `states`, or all if there are none, oldest first.
    pub async fn applications(&self, states: &[ApplicationState]) -> Result<Vec<Application>, Error> {
        let mut request =
            ListApplicationsRequest { states: states.iter().map(|&s| s.into()).collect(), after: None };
        let mut applications = Vec::new();
        loop {
            let page = self.call(request.clone(), Service::list_applications).await?;
            applications.extend(page.applications);
            if page.next <= request.after {
                return Ok(applications);
            }
            request.after = page.next;
        }
    }

    /// Moves an application, with its containers, to another queue.
    pub async fn move_to(&self, id: ApplicationId, queue: &str) -> Result<(), Error> {
        let request = MoveRequest { id: Some(id), queue: queue.into() };
        self.call(request, Service::r#move).await.map(drop)
    }

    /// Each `host:port` at which a ResourceManager answers Hadoop's protocols, joined by commas, if any does.
    pub async fn hadoop_address(&self) -> Result<Option<String>, Error> {
        let found = self.call(Empty {}, Service::locate_hadoop).await?;
        Ok(Some(found.address).filter(|address| !address.is_empty()))
    }

    /// The nodes, in any state.
    pub async fn nodes(&self) -> Result<Vec<Node>, Error> {
        Ok(self.call(Empty {}, Service::list_nodes).await?.nodes)
    }
}
