//! The record of how an application's containers ended, which outlasts the daemon and the keeper.
//!
//! It is not synced: it matters only while the machine stays up, as the containers do.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;

use prost::Message;
use ryarn_proto::{ApplicationId, Completion};
use ryarn_storage::failed_to;

use crate::layout::Layout;

pub fn open(layout: &Layout, application: ApplicationId) -> io::Result<File> {
    let path = layout.exits(application);
    File::options().append(true).create(true).mode(0o600).open(&path).map_err(failed_to("open", &path))
}

/// Appends in one write, so that supervisors need no lock. If the disk is full the exit still reaches a
/// daemon that is there to hear it.
pub fn append(mut file: &File, exit: &Completion) {
    let _ = file.write_all(&exit.encode_length_delimited_to_vec());
}

/// Opens the record, and appends.
pub fn record(layout: &Layout, exit: &Completion) {
    if let Some(Ok(file)) = exit.container.map(|container| open(layout, container.application_id())) {
        append(&file, exit);
    }
}

/// The exits recorded so far, up to the first that is torn.
pub fn read(layout: &Layout, application: ApplicationId) -> Vec<Completion> {
    let bytes = fs::read(layout.exits(application)).unwrap_or_default();
    let mut rest = bytes.as_slice();
    std::iter::from_fn(|| Completion::decode_length_delimited(&mut rest).ok()).collect()
}
