//! A user who calls as fast as the daemon answers, and leaves other answers unread.

use ryarn_proto::client_service_client::ClientServiceClient;
use ryarn_proto::{Empty, ListApplicationsRequest, Name, NewApplicationRequest};

use crate::{Dialler, Peers};

const CALLS_OF_EACH_KIND: usize = 300;

pub async fn start(dialler: &Dialler, peers: &mut Peers) -> anyhow::Result<()> {
    let mut owner = ClientServiceClient::new(dialler.open(&dialler.owner.token)?);
    let token = owner.add_user(Name { name: "flooder".into() }).await?.into_inner().token;
    // On a thread of its own, so that it delays the other peers only by way of the daemon.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (greedy, deaf) = {
        let _inside = runtime.enter();
        (dialler.open(&token)?, dialler.open(&token)?)
    };
    let flood = async move {
        let mut calls = tokio::task::JoinSet::new();
        for kind in (0..3).cycle().take(3 * CALLS_OF_EACH_KIND) {
            let mut service = ClientServiceClient::new(greedy.clone());
            calls.spawn(async move {
                loop {
                    let _ = match kind {
                        0 => service.list_nodes(Empty {}).await.map(drop),
                        1 => service.list_applications(ListApplicationsRequest::default()).await.map(drop),
                        _ => service
                            .new_application(NewApplicationRequest { uploads: vec!["0".repeat(32); 1000] })
                            .await
                            .map(drop),
                    };
                }
            });
        }
        let (mut deaf, mut unread) = (tonic::client::Grpc::new(deaf), Vec::new());
        for _ in 0..CALLS_OF_EACH_KIND {
            deaf.ready().await?;
            let path = "/ryarn.v1.ClientService/ListNodes".parse()?;
            let codec = tonic_prost::ProstCodec::<Empty, Empty>::default();
            unread.push(deaf.server_streaming(tonic::Request::new(Empty {}), path, codec).await);
        }
        calls.join_next().await;
        anyhow::Ok(())
    };
    let (failure, failed) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || failure.send(runtime.block_on(flood)));
    peers.spawn_local(async { failed.await? });
    Ok(())
}
