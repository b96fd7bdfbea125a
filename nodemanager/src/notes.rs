//! The few secret bytes that a server of another protocol may keep for an application. They outlast the daemon,
//! and go with the application's files. Like the record of exits, they are not synced.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;

use prost::Message;
use ryarn_proto::ApplicationId;
use ryarn_storage::failed_to;
use tokio::task::spawn_blocking;
use tonic::Status;
use uuid::Uuid;

use crate::handle::{Caller, Handle};
use crate::layout::{Layout, PASSAGE, ensure_folder};
use crate::lifecycle::Presence;
use crate::removal::remove_tree;

#[derive(Message)]
struct Note {
    #[prost(string, tag = "1")]
    user: String,
    #[prost(uint64, tag = "2")]
    generation: u64,
    #[prost(bytes = "vec", tag = "3")]
    secret: Vec<u8>,
}

impl Handle {
    /// Keeps a secret for a caller that has started a container here, in place of any other.
    pub async fn keep_note(&self, caller: &Caller, secret: Vec<u8>) -> Result<(), Status> {
        let note = Note { user: caller.user.clone(), generation: caller.generation, secret }.encode_to_vec();
        let (layout, application) = (self.layout.clone(), caller.application);
        let written =
            spawn_blocking(move || write(&layout, application, &note)).await.map_err(io::Error::from)?;
        // The application's folder may have been removed just before it was made again.
        if self.presence(application).await? != Presence::Live {
            let folder = self.layout.application(application);
            let _ = spawn_blocking(move || remove_tree(&folder)).await;
            return Ok(());
        }
        Ok(written?)
    }

    /// An application's secret, and the caller who left it. Act as that caller only for someone who proves to
    /// know the secret.
    pub async fn note(&self, application: ApplicationId) -> Option<(Caller, Vec<u8>)> {
        let path = self.layout.note(application);
        let bytes = spawn_blocking(move || fs::read(path)).await.ok()?.ok()?;
        let Note { user, generation, secret } =
            Note::decode(&*bytes).ok().filter(|it| !it.user.is_empty())?;
        Some((Caller { application, user, generation }, secret))
    }
}

fn write(layout: &Layout, application: ApplicationId, note: &[u8]) -> io::Result<()> {
    let path = layout.note(application);
    if fs::read(&path).is_ok_and(|kept| kept == note) {
        return Ok(());
    }
    ensure_folder(&layout.application(application), PASSAGE)?;
    let draft = path.with_extension(Uuid::new_v4().to_string());
    let file = File::options().write(true).create_new(true).mode(0o600).open(&draft);
    file.and_then(|mut file| file.write_all(note))
        .and_then(|()| fs::rename(&draft, &path))
        .map_err(failed_to("write", &path))
}
