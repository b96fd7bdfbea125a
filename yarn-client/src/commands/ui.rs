//! `ryarn ui`.

use std::net::SocketAddr;

use ryarn_proto::{ApplicationId, Empty, SignInTicket};

use crate::client::Service;
use crate::terminal::{note, one_line, output};
use crate::{Client, Error};

pub(super) async fn run(client: &Client, application: Option<ApplicationId>) -> Result<(), Error> {
    let SignInTicket { url, ticket } = client.call(Empty {}, Service::sign_in).await?;
    let page = application.map(|id| format!("/app/{id}")).unwrap_or_default();
    output(format!("{}\n", one_line(&format!("{url}/cluster{page}#{ticket}"))).as_bytes())?;
    note("The link signs you in once, within 5 minutes.");
    let address = url.split_once("://").and_then(|(_, address)| address.parse::<SocketAddr>().ok());
    if let Some(address) = address.filter(|address| address.ip().is_loopback()) {
        note(&format!(
            "It works on the ResourceManager's machine. From another, first run: ssh -NL {address}:{address} MACHINE"
        ));
    }
    Ok(())
}
