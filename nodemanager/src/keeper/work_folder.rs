//! Making a container's working folder, with its links and secrets.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use ryarn_storage::failed_to;

use super::protocol::Run;
use crate::layout::{Layout, PASSAGE, PRIVATE, SECRETS, ensure_folder, set_mode};

/// Makes the folder, and its application's folders if this is the first container, and returns its path.
pub fn create(layout: &Layout, run: &Run) -> io::Result<PathBuf> {
    let application = run.tenant.container.application_id();
    let shared = layout.shared(application);
    // Supervisors race here. Each does every step until one has done the last, which is to give `shared` away.
    if !is_given(&shared, run) {
        ensure_folder(&layout.logs(application), PRIVATE)?;
        ensure_folder(&layout.application(application), PASSAGE)?;
        set_mode(&layout.application(application), PASSAGE)?;
        ensure_folder(&shared, PRIVATE)?;
        run.account.give(&shared)?;
    }
    let work = layout.work(run.tenant.container);
    make_private(&work)?;
    run.account.give(&work)?;
    run.account.act(|| furnish(&work, run))??;
    Ok(work)
}

fn is_given(folder: &Path, run: &Run) -> bool {
    let credentials = run.account.credentials.as_ref();
    folder.metadata().is_ok_and(|found| credentials.is_none_or(|credentials| credentials.uid == found.uid()))
}

fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().mode(PRIVATE).create(folder).map_err(failed_to("create", folder))
}

fn furnish(work: &Path, run: &Run) -> io::Result<()> {
    for (name, target) in &run.links {
        let link = work.join(name);
        if let Some(parent) = link.parent().filter(|&parent| parent != work) {
            fs::create_dir_all(parent).map_err(failed_to("create", parent))?;
        }
        symlink(OsStr::from_bytes(target), &link).map_err(failed_to("create", &link))?;
    }
    if !run.secrets.is_empty() {
        make_private(&work.join(SECRETS))?;
    }
    for (name, secret) in &run.secrets {
        let path = work.join(SECRETS).join(name);
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
        file.and_then(|mut file| file.write_all(secret)).map_err(failed_to("write", &path))?;
    }
    Ok(())
}
