//! Removing folders that users filled, whatever they put there.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use nix::NixPath;
use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, openat, renameat};
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat};
use nix::unistd::{Uid, UnlinkatFlags, unlinkat};
use ryarn_storage::failed_to;

/// Folders nested deeper than this are moved to the top and removed from there, which bounds the stack and
/// the open descriptors.
const MAX_DEPTH: usize = 32;

/// Removes a file, or a folder with all that is in it. Unlike [`std::fs::remove_dir_all`], it copes with
/// read-only folders, which a node's cache has, and with any depth. It follows no link, and a path that is
/// already gone is no error.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let mut removal = Removal { is_root: Uid::effective().is_root(), hoisted: false };
    loop {
        match removal.remove(AT_FDCWD, path, None, 0) {
            Err(Errno::ENOTEMPTY) if std::mem::take(&mut removal.hoisted) => {}
            outcome => return outcome.map_err(|errno| failed_to("remove", path)(errno.into())),
        }
    }
}

struct Removal {
    is_root: bool,
    hoisted: bool,
}

impl Removal {
    fn remove<P: NixPath + ?Sized>(
        &mut self,
        parent: BorrowedFd,
        name: &P,
        top: Option<BorrowedFd>,
        depth: usize,
    ) -> nix::Result<()> {
        let outcome = match unlinkat(parent, name, UnlinkatFlags::NoRemoveDir) {
            Err(Errno::EISDIR) => self.remove_folder(parent, name, top, depth),
            outcome => outcome,
        };
        // An application's folder may be removed while one of its working folders still is.
        if outcome == Err(Errno::ENOENT) { Ok(()) } else { outcome }
    }

    fn remove_folder<P: NixPath + ?Sized>(
        &mut self,
        parent: BorrowedFd,
        name: &P,
        top: Option<BorrowedFd>,
        depth: usize,
    ) -> nix::Result<()> {
        // Root needs no permission, and must not risk changing what a swapped-in link points to.
        if !self.is_root {
            fchmodat(parent, name, Mode::S_IRWXU, FchmodatFlags::FollowSymlink)?;
        }
        if let Some(top) = top.filter(|_| depth > MAX_DEPTH) {
            self.hoisted = true;
            return renameat(parent, name, top, uuid::Uuid::new_v4().to_string().as_str());
        }
        let flags = OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let folder = openat(parent, name, flags, Mode::empty())?;
        for entry in Dir::openat(&folder, ".", flags, Mode::empty())? {
            let entry = entry?;
            if !matches!(entry.file_name().to_bytes(), b"." | b"..") {
                self.remove(folder.as_fd(), entry.file_name(), top.or(Some(folder.as_fd())), depth + 1)?;
            }
        }
        unlinkat(parent, name, UnlinkatFlags::RemoveDir)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::layout::set_mode;

    #[test]
    fn deep_and_read_only_folders_go_and_what_links_point_to_stays() {
        let root = tempfile::tempdir().unwrap();
        let (tree, kept) = (root.path().join("tree"), root.path().join("kept"));
        let deep = tree.join("d/".repeat(5 * MAX_DEPTH));
        fs::create_dir_all(&deep).unwrap();
        fs::create_dir(&kept).unwrap();
        fs::write(kept.join("file"), "").unwrap();
        std::os::unix::fs::symlink(&kept, deep.join("link")).unwrap();
        set_mode(&deep, 0o500).unwrap();
        set_mode(&tree.join("d"), 0).unwrap();

        remove_tree(&tree).unwrap();
        assert!(!tree.exists() && kept.join("file").exists());
        remove_tree(&tree).unwrap();
    }
}
