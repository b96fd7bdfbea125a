//! The ResourceManager's port, which serves clients and masters alike.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use ryarn_hadoop_wire::MethodHeader;
use ryarn_proto::Claims;
use ryarn_resourcemanager::Handle;
use tokio::task::JoinSet;

use super::clients::Client;
use super::connection::{self, Service};
use super::fault::Fault;
use super::masters::Masters;
use super::tokens::Holder;

struct ResourceManager {
    handle: Handle,
    masters: Arc<Masters>,
}

/// Answers Hadoop's clients and masters at `address`, until the result is dropped. Needs a tokio runtime.
pub fn serve_resourcemanager(handle: Handle, address: SocketAddr) -> io::Result<JoinSet<()>> {
    let service = Arc::new(ResourceManager { masters: Masters::new(handle.clone()).into(), handle });
    connection::listen(address, move |stream, stranger| {
        connection::converse(service.clone(), stream, stranger)
    })
}

impl Service for ResourceManager {
    fn expected_token(&self, claims: Claims) -> String {
        self.handle.expected_token(claims)
    }

    async fn call(&self, holder: &Holder, method: &MethodHeader, request: &[u8]) -> Result<Vec<u8>, Fault> {
        let caller = self.handle.authenticate(&holder.token)?;
        // Boxed, so that a connection that waits holds no room for its largest call.
        match &*method.protocol {
            "org.apache.hadoop.yarn.api.ApplicationClientProtocolPB" => {
                let client = Client { handle: &self.handle, caller: &caller, site: &holder.site };
                Box::pin(client.call(method, request)).await
            }
            "org.apache.hadoop.yarn.api.ApplicationMasterProtocolPB" => {
                Box::pin(self.masters.call(caller, &holder.site, method, request)).await
            }
            _ => Err(Fault::no_such_protocol(method)),
        }
    }
}
