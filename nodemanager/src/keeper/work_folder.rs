//! A container's working folder, with its links and secrets.

use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, symlink};
use std::path::Path;
use std::time::Duration;

use ryarn_storage::failed_to;

use super::protocol::{Run, as_path};
use crate::layout::{PRIVATE, SECRETS};

/// A new folder is dated back by this, so that a change shows even within a tick of the file system's clock.
const BACKDATING: Duration = Duration::from_secs(2);

/// A working folder, as it was when its container started.
pub struct WorkFolder<'a> {
    pub path: &'a Path,
    at_start: Metadata,
}

impl<'a> WorkFolder<'a> {
    /// Makes and furnishes the folder, unless it is one that an earlier container left untouched.
    pub fn prepare(run: &'a Run) -> io::Result<Self> {
        let path = run.tenant.place.work();
        let at_start = path.symlink_metadata().or_else(|_| create(path, run))?;
        Ok(Self { path, at_start })
    }

    /// Whether the folder has the same entries and rights as before.
    pub fn is_untouched(&self) -> bool {
        let marks =
            |of: &Metadata| (of.modified().ok(), of.ctime(), of.ctime_nsec(), of.mode(), of.uid(), of.gid());
        self.path.symlink_metadata().is_ok_and(|now| marks(&now) == marks(&self.at_start))
    }
}

fn create(work: &Path, run: &Run) -> io::Result<Metadata> {
    make_private(work)?;
    run.account.give(work)?;
    run.account.act(|| {
        furnish(work, run)?;
        let folder = File::open(work)?;
        folder.set_modified(folder.metadata()?.modified()? - BACKDATING)?;
        folder.metadata()
    })?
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
        symlink(as_path(target), &link).map_err(failed_to("create", &link))?;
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
