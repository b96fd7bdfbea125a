//! Unpacking zip and tar archives, confined to one fresh folder and bounded in size.
//!
//! Links are made last, when every folder on the way to any member already exists as a real one. So nothing
//! is ever written through a link, wherever it points.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail, ensure};
use ryarn_proto::ArchiveFormat;
use tar::EntryType;

use super::cache::too_large;
use crate::layout::{PRIVATE, ensure_folder, set_mode};

/// The mode of all that is cached. Zip archives often lack modes, so every file is executable, as in Hadoop.
pub const READ_ONLY: u32 = 0o555;

const MAX_MEMBERS: u32 = 500_000;
/// What a member is taken to cost on disk, beside its content.
const MEMBER_BYTES: u64 = 4 << 10;
const MAX_NAME_BYTES: u64 = 4 << 10;
/// Bounds a tar member's long names and attributes, which are read into memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;

/// Unpacks into the new folder `target`, and returns the size of the result, which is at most `limit`.
pub fn unpack(archive: File, format: ArchiveFormat, target: &Path, limit: u64) -> anyhow::Result<u64> {
    ensure_folder(target, PRIVATE)?;
    let folders = BTreeSet::from([target.to_owned()]);
    let mut tree = Tree { root: target, limit, bytes: 0, members: 0, folders, links: Vec::new() };
    let archive = BufReader::with_capacity(64 << 10, archive);
    match format {
        ArchiveFormat::Zip => read_zip(archive, &mut tree)?,
        ArchiveFormat::TarGzip => read_tar(flate2::bufread::MultiGzDecoder::new(archive), &mut tree)?,
        ArchiveFormat::Tar | ArchiveFormat::None => read_tar(archive, &mut tree)?,
    }
    tree.finish()
}

fn read_zip(archive: BufReader<File>, tree: &mut Tree) -> anyhow::Result<()> {
    let mut archive = zip::ZipArchive::new(archive)?;
    for index in 0..archive.len() {
        let mut member = archive.by_index(index)?;
        let name = PathBuf::from(member.name()?.as_ref());
        let kind = if member.is_dir() {
            Member::Folder
        } else if member.is_symlink() {
            let mut target = Vec::new();
            (&mut member).take(MAX_NAME_BYTES).read_to_end(&mut target)?;
            Member::Link(OsStr::from_bytes(&target).into())
        } else {
            Member::File { content: &mut member, modified: None }
        };
        tree.add(&name, kind).with_context(|| format!("at {name:?}"))?;
    }
    Ok(())
}

fn read_tar(archive: impl Read, tree: &mut Tree) -> anyhow::Result<()> {
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let mut archive = tar::Archive::new(Rationed { inner: archive, allowance: &allowance });
    for member in archive.entries()? {
        let mut member = member?;
        allowance.set(u64::MAX);
        let name = member.path()?.into_owned();
        let target = member.link_name()?.unwrap_or_default().into_owned();
        let modified = member.header().mtime().ok();
        let modified =
            modified.and_then(|seconds| SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds)));
        let kind = match member.header().entry_type() {
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                Some(Member::File { content: &mut member, modified })
            }
            EntryType::Directory => Some(Member::Folder),
            EntryType::Symlink => Some(Member::Link(target)),
            EntryType::Link => Some(Member::SecondName(target)),
            EntryType::XGlobalHeader => None,
            other => bail!("{name:?} is of the kind {other:?}; pack only files, folders and links"),
        };
        match kind {
            Some(kind) => tree.add(&name, kind).with_context(|| format!("at {name:?}"))?,
            None => tree.count_member()?,
        }
        allowance.set(MAX_HEADER_BYTES);
    }
    Ok(())
}

struct Rationed<'a, R> {
    inner: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("a member's header is too large"))?);
        Ok(count)
    }
}

enum Member<'a> {
    Folder,
    File {
        content: &'a mut dyn Read,
        modified: Option<SystemTime>,
    },
    Link(PathBuf),
    /// A hard link to an earlier member.
    SecondName(PathBuf),
}

struct Tree<'a> {
    root: &'a Path,
    limit: u64,
    bytes: u64,
    members: u32,
    folders: BTreeSet<PathBuf>,
    /// Each link's path, and what it points to.
    links: Vec<(PathBuf, PathBuf)>,
}

impl Tree<'_> {
    fn add(&mut self, name: &Path, member: Member) -> anyhow::Result<()> {
        let path = self.confine(name)?;
        if let Member::Folder = member {
            self.count_member()?;
            return self.make_folders(&path);
        }
        self.make_folders(path.parent().filter(|_| path != self.root).context("a member has no name")?)?;
        self.count_member()?;
        match member {
            Member::Folder => {}
            Member::Link(target) => {
                ensure!(target.as_os_str().len() as u64 <= MAX_NAME_BYTES, "the link's target is too long");
                self.links.push((path, target));
            }
            Member::SecondName(first) => fs::hard_link(self.confine(&first)?, path)?,
            Member::File { content, modified } => {
                // A later member of the same name replaces the earlier, as when tar appends.
                let mut file = File::create_new(&path).or_else(|error| match error.kind() {
                    io::ErrorKind::AlreadyExists => {
                        fs::remove_file(&path).and_then(|()| File::create_new(&path))
                    }
                    _ => Err(error),
                })?;
                let room = self.limit - self.bytes;
                self.charge(io::copy(&mut content.take(room.saturating_add(1)), &mut file)?)?;
                modified.map_or(Ok(()), |modified| file.set_modified(modified))?;
                set_mode(&path, READ_ONLY)?;
            }
        }
        Ok(())
    }

    fn confine(&self, name: &Path) -> anyhow::Result<PathBuf> {
        ensure!(name.as_os_str().len() as u64 <= MAX_NAME_BYTES, "the name is too long");
        let mut path = self.root.to_owned();
        for component in name.components() {
            match component {
                Component::Normal(part) => path.push(part),
                Component::CurDir => {}
                _ => bail!("{name:?} leads outside the archive's folder; pack it with relative names"),
            }
        }
        Ok(path)
    }

    fn make_folders(&mut self, deepest: &Path) -> anyhow::Result<()> {
        let missing =
            Vec::from_iter(deepest.ancestors().take_while(|folder| !self.folders.contains(*folder)));
        for folder in missing.into_iter().rev() {
            if folder != deepest {
                self.count_member()?;
            }
            fs::create_dir(folder)?;
            self.folders.insert(folder.into());
        }
        Ok(())
    }

    fn count_member(&mut self) -> anyhow::Result<()> {
        self.members += 1;
        ensure!(self.members <= MAX_MEMBERS, "it has more than {MAX_MEMBERS} members; split it");
        self.charge(MEMBER_BYTES)
    }

    fn charge(&mut self, bytes: u64) -> anyhow::Result<()> {
        self.bytes = self.bytes.saturating_add(bytes);
        ensure!(self.bytes <= self.limit, too_large(self.limit));
        Ok(())
    }

    fn finish(self) -> anyhow::Result<u64> {
        for (path, target) in &self.links {
            let name = path.strip_prefix(self.root).unwrap_or(path);
            std::os::unix::fs::symlink(target, path).with_context(|| format!("at the link {name:?}"))?;
        }
        self.folders.iter().try_for_each(|folder| set_mode(folder, READ_ONLY))?;
        Ok(self.bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Seek, Write};
    use std::os::unix::fs::MetadataExt;

    use super::*;
    use crate::removal::remove_tree;

    /// Members are (kind, name, content or target). Names go in unchecked, as a hostile packer's would.
    fn tar_of(members: &[(EntryType, &str, &str)]) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for &(kind, name, text) in members {
            let (content, target) =
                if kind.is_symlink() || kind.is_hard_link() { ("", text) } else { (text, "") };
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_link_name_literal(target).unwrap();
            header.set_entry_type(kind);
            header.set_size(content.len() as u64);
            header.set_cksum();
            builder.append(&header, content.as_bytes()).unwrap();
        }
        builder.into_inner().unwrap()
    }

    /// Unpacks beside a decoy, which must come through untouched, and reads `probe` from the result.
    fn unpacked(archive: &[u8], format: ArchiveFormat, probe: &str) -> Result<String, String> {
        let root = tempfile::tempdir().unwrap();
        let (target, decoy) = (root.path().join("target"), root.path().join("decoy"));
        fs::write(&decoy, "decoy").unwrap();
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(archive).and_then(|()| file.rewind()).unwrap();

        let outcome =
            unpack(file, format, &target, 64 << 10).map_err(|error| format!("{error:#}")).map(|_| {
                assert_eq!(target.join(probe).metadata().unwrap().mode() & 0o7777, READ_ONLY);
                fs::read_to_string(target.join(probe)).unwrap()
            });
        assert_eq!(
            (fs::read_to_string(&decoy).unwrap().as_str(), decoy.metadata().unwrap().nlink()),
            ("decoy", 1)
        );
        remove_tree(&target).unwrap();
        assert_eq!(fs::read_dir(&root).unwrap().count(), 1);
        outcome
    }

    #[test]
    fn all_three_formats_unpack_with_their_links() {
        let tar = tar_of(&[
            (EntryType::Directory, "./", ""),
            (EntryType::Symlink, "./link", "a/second"),
            (EntryType::Regular, "./a/b/file", "old"),
            (EntryType::Regular, "./a/b/file", "text"),
            (EntryType::Link, "./a/second", "./a/b/file"),
        ]);
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(&tar).unwrap();
        let mut zip = zip::ZipWriter::new(io::Cursor::new(Vec::new()));
        let options = zip::write::SimpleFileOptions::default();
        zip.add_symlink("link", "a/file", options).unwrap();
        zip.start_file("a/file", options).unwrap();
        zip.write_all(b"text").unwrap();

        for (archive, format) in [
            (gzip.finish().unwrap(), ArchiveFormat::TarGzip),
            (zip.finish().unwrap().into_inner(), ArchiveFormat::Zip),
            (tar, ArchiveFormat::Tar),
        ] {
            assert_eq!(unpacked(&archive, format, "link").as_deref(), Ok("text"), "{format:?}");
            assert!(unpacked(&archive[..archive.len() / 3], format, "link").is_err(), "{format:?}");
        }
    }

    #[test]
    fn nothing_is_written_outside_the_folder() {
        for members in [
            &[(EntryType::Regular, "../decoy", "x")][..],
            &[(EntryType::Link, "link", "../decoy")],
            &[(EntryType::Symlink, "up", ".."), (EntryType::Regular, "up/decoy", "x")],
            &[(EntryType::Symlink, "up", ".."), (EntryType::Symlink, "up/new", "x")],
            &[(EntryType::Symlink, "link", "../decoy"), (EntryType::Regular, "link", "x")],
            &[(EntryType::Regular, ".", "x")],
            &[(EntryType::Fifo, "pipe", "")],
        ] {
            assert!(unpacked(&tar_of(members), ArchiveFormat::Tar, "").is_err(), "{members:?}");
        }
    }

    #[test]
    fn size_members_and_headers_are_bounded() {
        let huge = "x".repeat(2 << 20);
        for (members, expected) in [
            (&[(EntryType::Regular, "huge", huge.as_str())][..], "cache_size"),
            (&[(EntryType::Regular, "empty", ""); 20], "cache_size"),
            (
                &[(EntryType::GNULongName, "name", &huge), (EntryType::Regular, "a", "")],
                "header is too large",
            ),
        ] {
            let refusal = unpacked(&tar_of(members), ArchiveFormat::Tar, "").unwrap_err();
            assert!(refusal.contains(expected), "{refusal}");
        }
    }
}
