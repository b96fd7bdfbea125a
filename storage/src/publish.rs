//! Making a finished folder appear, whole and durably, without replacing data.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::{Location, failed_to};

/// The empty file that marks an output as whole.
pub const SUCCESS: &str = "_SUCCESS";

impl Location {
    /// [`sync_folder`], if this is local. A NameNode syncs each change before it answers.
    pub fn sync_folder(&self) -> io::Result<()> {
        self.local_path().map_or(Ok(()), |path| sync_folder(&path))
    }

    /// Renames this local or HDFS folder, whose content is synced, to `target`. It makes missing parents, and
    /// never replaces data.
    pub fn publish_as(&self, target: &Self) -> io::Result<()> {
        if let Some((staged, target)) = self.local_path().zip(target.local_path()) {
            return publish_folder(&staged, &target);
        }
        target.parent().map_or(Ok(()), |parent| parent.make_folders())?;
        self.rename(target)
    }

    /// Removes a local or HDFS staging folder, if it is there, or what an earlier call left of it. It is moved
    /// first, so that a publisher that still lives cannot publish half of it.
    pub fn discard(&self) -> io::Result<()> {
        let unless_missing = |result: io::Result<()>| match result {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        };
        let mut name = self.name().to_owned();
        name.push(".discarded");
        let Some(moved) = self.parent().map(|parent| parent.join(name)) else { return self.remove_all() };
        let discard =
            || unless_missing(self.rename(&moved)).and_then(|()| unless_missing(moved.remove_all()));
        // Another process may be doing the same, or a stopped attempt may just be creating its file.
        discard().or_else(|_| discard())
    }
}

/// Makes a folder's entries durable.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(failed_to("sync", folder))
}

/// A plain rename of a folder can replace nothing but an empty folder, so it is safe without
/// `RENAME_NOREPLACE`, which NFS lacks.
fn publish_folder(staged: &Path, target: &Path) -> io::Result<()> {
    let identity = |path| fs::symlink_metadata(path).map(|metadata| (metadata.dev(), metadata.ino()));
    let ours = identity(staged).map_err(failed_to("read", staged))?;
    let missing_parents = target.ancestors().skip(1).take_while(|parent| !parent.exists()).count();
    if let Some(parent) = target.parent() {
        fs::create_dir_all(parent).map_err(failed_to("create", parent))?;
    }
    // Over NFS, a rename that reports failure may have happened.
    if let Err(error) = fs::rename(staged, target)
        && identity(target).ok() != Some(ours)
    {
        return Err(failed_to("publish", target)(error));
    }
    target.ancestors().skip(1).take(missing_parents + 1).try_for_each(sync_folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn discarding_deletes_only_under_another_name_and_finishes_an_earlier_try() {
        let root = tempfile::tempdir().unwrap();
        let staging = Location::local(root.path().join("staging")).unwrap();
        let (part, moved) = (staging.join("part"), root.path().join("staging.discarded"));
        part.make_folders().and_then(|()| fs::create_dir(&moved)).unwrap();
        assert!(staging.discard().is_err() && part.path().exists());

        fs::rename(staging.path(), &moved).unwrap();
        staging.discard().unwrap();
        part.make_folders().and_then(|()| staging.discard()).and_then(|()| staging.discard()).unwrap();
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 0);
    }

    #[test]
    fn publishing_makes_parents_and_never_replaces_data() {
        let root = tempfile::tempdir().unwrap();
        let target = root.path().join("a/b/out");
        let [first, second] = ["first", "second"].map(|name| {
            let staged = root.path().join(name);
            fs::create_dir(&staged).unwrap();
            fs::write(staged.join("part"), name).unwrap();
            publish_folder(&staged, &target)
        });
        assert!(first.is_ok() && second.is_err());
        assert_eq!(fs::read_to_string(target.join("part")).unwrap(), "first");
    }
}
