//! Making the folders above a daemon's state, which the daemons of one machine may share.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// The mode of a folder that anyone may pass through, but only its owner may list.
pub const PASSAGE: u32 = 0o711;

/// Makes the missing parts of an absolute path, each with the mode [`PASSAGE`] whatever the umask, because
/// every user's containers must be able to reach a node's state folder.
pub fn create_passage(path: &Path) -> io::Result<()> {
    let missing = Vec::from_iter(path.ancestors().take_while(|folder| !folder.exists()));
    missing.into_iter().rev().try_for_each(|folder| match fs::create_dir(folder) {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        made => made.and_then(|()| fs::set_permissions(folder, Permissions::from_mode(PASSAGE))),
    })
}
