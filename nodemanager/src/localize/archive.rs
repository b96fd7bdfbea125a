//! Unpacking zip and tar archives, confined to one fresh folder and bounded in size.
//!
//! Links are made last, when every folder on the way to any member already exists as a real one. So nothing
//! is ever written through a link, wherever it points.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail, ensure};
use ryarn_proto::ArchiveFormat;
use tar::EntryType;

use super::cache::{OverLimit, too_large};
use crate::layout::{PRIVATE, ensure_folder, set_mode};

/// The mode of all that is cached. Zip archives often lack modes, so every file is executable, as in Hadoop.
pub const READ_ONLY: u32 = 0o555;

const MAX_MEMBERS: usize = 500_000;
/// What a member is taken to cost on disk, beside its content.
const MEMBER_BYTES: u64 = 4 << 10;
const MAX_NAME_BYTES: usize = 4 << 10;
const MAX_DEPTH: usize = 128;
/// Bounds what is held in memory until the end: a zip's directory, and the names of folders and links.
const MAX_DIRECTORY_BYTES: usize = 64 << 20;
/// Bounds a tar member's long names and attributes, which are read into memory.
const MAX_HEADER_BYTES: usize = 1 << 20;

/// Unpacks into the new folder `target`, and returns the size of the result, which is at most `limit`.
pub fn unpack(archive: File, format: ArchiveFormat, target: &Path, limit: u64) -> anyhow::Result<u64> {
    ensure_folder(target, PRIVATE)?;
    let folders = BTreeSet::from([target.to_owned()]);
    let mut tree =
        Tree { root: target, limit, bytes: 0, members: 0, name_bytes: 0, folders, links: Vec::new() };
    let archive = BufReader::with_capacity(64 << 10, archive);
    match format {
        ArchiveFormat::Zip => read_zip(archive, &mut tree)?,
        ArchiveFormat::TarGzip => read_tar(flate2::bufread::MultiGzDecoder::new(archive), &mut tree)?,
        ArchiveFormat::Tar | ArchiveFormat::None => read_tar(archive, &mut tree)?,
    }
    tree.finish()
}

fn read_zip(archive: BufReader<File>, tree: &mut Tree) -> anyhow::Result<()> {
    let allowance = Cell::new(MAX_DIRECTORY_BYTES);
    let archive = zip::ZipArchive::new(Rationed { inner: archive, allowance: &allowance });
    ensure!(
        allowance.replace(usize::MAX) > 0,
        OverLimit(format!("its directory is damaged, or over {} MiB; split it", MAX_DIRECTORY_BYTES >> 20))
    );
    let mut archive = archive?;
    // What the directory admits to is refused before any work.
    ensure!(archive.len() <= MAX_MEMBERS, too_many_members());
    ensure!(archive.decompressed_size().unwrap_or(0) <= tree.limit.into(), too_large(tree.limit));
    for index in 0..archive.len() {
        let mut member = archive.by_index(index)?;
        let name = PathBuf::from(member.name()?.as_ref());
        let kind = if member.is_dir() {
            Member::Folder
        } else if member.is_symlink() {
            let mut target = Vec::new();
            (&mut member).take(MAX_NAME_BYTES as u64 + 1).read_to_end(&mut target)?;
            Member::Link(OsStr::from_bytes(&target).into())
        } else {
            Member::File { content: &mut member, modified: None }
        };
        tree.add(&name, kind).with_context(|| format!("at {}", shown(&name)))?;
    }
    Ok(())
}

fn read_tar(archive: impl Read, tree: &mut Tree) -> anyhow::Result<()> {
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let mut archive = tar::Archive::new(Rationed { inner: archive, allowance: &allowance });
    for member in archive.entries()? {
        ensure!(
            allowance.replace(usize::MAX) > 0,
            OverLimit(format!(
                "a member's header is over {} MiB; pack it without attributes",
                MAX_HEADER_BYTES >> 20
            ))
        );
        let mut member = member?;
        ensure!(member.size() <= tree.limit - tree.bytes, too_large(tree.limit));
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
            other => bail!("{} is of the kind {other:?}; pack only files, folders and links", shown(&name)),
        };
        match kind {
            Some(kind) => tree.add(&name, kind).with_context(|| format!("at {}", shown(&name)))?,
            None => tree.count_member()?,
        }
        allowance.set(MAX_HEADER_BYTES);
    }
    Ok(())
}

fn shown(name: &Path) -> String {
    format!("{:?}", format!("{:.200}", name.to_string_lossy()))
}

fn too_many_members() -> OverLimit {
    OverLimit(format!("it has more than {MAX_MEMBERS} members; split it"))
}

/// Fails once its allowance is used up.
struct Rationed<'a, R> {
    inner: R,
    allowance: &'a Cell<usize>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.allowance.update(|left| left.saturating_sub(count));
        if self.allowance.get() > 0 { Ok(count) } else { Err(io::ErrorKind::QuotaExceeded.into()) }
    }
}

impl<R: Seek> Seek for Rationed<'_, R> {
    fn seek(&mut self, place: SeekFrom) -> io::Result<u64> {
        self.inner.seek(place)
    }

    fn stream_position(&mut self) -> io::Result<u64> {
        self.inner.stream_position()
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
    members: usize,
    /// Of `folders` and `links`, within the archive.
    name_bytes: usize,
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
                check_length(&target)?;
                self.hold_name(&path, &target)?;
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
        check_length(name)?;
        ensure!(
            name.components().nth(MAX_DEPTH).is_none(),
            OverLimit(format!("its folders are over {MAX_DEPTH} deep; flatten them"))
        );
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
            self.hold_name(folder, Path::new(""))?;
            fs::create_dir(folder)?;
            self.folders.insert(folder.into());
        }
        Ok(())
    }

    fn hold_name(&mut self, path: &Path, target: &Path) -> anyhow::Result<()> {
        self.name_bytes += path.as_os_str().len() - self.root.as_os_str().len() + target.as_os_str().len();
        ensure!(
            self.name_bytes <= MAX_DIRECTORY_BYTES,
            OverLimit(format!(
                "the names of its folders and links are over {} MiB; split it",
                MAX_DIRECTORY_BYTES >> 20
            ))
        );
        Ok(())
    }

    fn count_member(&mut self) -> anyhow::Result<()> {
        self.members += 1;
        ensure!(self.members <= MAX_MEMBERS, too_many_members());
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

fn check_length(name: &Path) -> anyhow::Result<()> {
    let fits = name.as_os_str().len() <= MAX_NAME_BYTES;
    ensure!(fits, OverLimit(format!("a name or a link's target is over {MAX_NAME_BYTES} bytes; shorten it")));
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;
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
                "header is over 1 MiB",
            ),
            (
                &[(EntryType::GNULongName, "name", &huge[..5000]), (EntryType::Regular, "a", "")],
                "over 4096 bytes",
            ),
            (
                &[(EntryType::GNULongName, "name", &"a/".repeat(129)), (EntryType::Directory, "a", "")],
                "over 128 deep",
            ),
        ] {
            let refusal = unpacked(&tar_of(members), ArchiveFormat::Tar, "").unwrap_err();
            assert!(refusal.contains(expected) && refusal.len() < 400, "{refusal}");
        }
    }

    #[test]
    fn what_is_held_in_memory_is_bounded_however_large_the_cache() {
        let refusal_of_links = |target: &str| {
            let root = Path::new("nowhere");
            let folders = BTreeSet::from([root.to_owned()]);
            let mut tree = Tree {
                root,
                limit: u64::MAX,
                bytes: 0,
                members: 0,
                name_bytes: 0,
                folders,
                links: Vec::new(),
            };
            let add = |_| tree.add(Path::new("a"), Member::Link(target.into())).err();
            (0..=MAX_MEMBERS).find_map(add).unwrap().downcast::<OverLimit>().unwrap().0
        };
        assert!(refusal_of_links("b").contains("more than 500000 members"));
        assert!(refusal_of_links(&"b".repeat(4000)).contains("over 64 MiB"));
    }

    #[test]
    fn a_zips_directory_is_bounded() {
        let mut zip = zip::ZipWriter::new(io::Cursor::new(Vec::new()));
        for member in 0..1100 {
            let name = member.to_string() + &"a".repeat(65_000);
            zip.add_directory(name, zip::write::SimpleFileOptions::default()).unwrap();
        }
        let refusal = unpacked(&zip.finish().unwrap().into_inner(), ArchiveFormat::Zip, "").unwrap_err();
        assert!(refusal.contains("over 64 MiB"), "{refusal}");
    }
}
