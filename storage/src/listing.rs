//! Finding the files that a path or glob names.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::failed_to;

const MAX_ALTERNATIVES: usize = 100_000;

/// A file, with enough to notice that it was changed or replaced.
#[derive(Clone, Debug, PartialEq)]
pub struct FileInfo {
    /// Where it is.
    pub path: PathBuf,
    /// Its size in bytes.
    pub length: u64,
    /// When it was last written, in Unix nanoseconds.
    pub modified_nanos: i64,
}

impl FileInfo {
    /// Describes the file at `path`, whose metadata is at hand.
    pub fn new(path: PathBuf, metadata: &Metadata) -> Self {
        let modified_nanos = metadata.mtime().wrapping_mul(1_000_000_000).wrapping_add(metadata.mtime_nsec());
        Self { path, length: metadata.len(), modified_nanos }
    }
}

/// Lists the files that an absolute path names, in name order: itself, all that is in and below a folder, or
/// what a glob matches. A path that exists is never taken for a glob. Names that start with `_` or `.` are
/// passed over, as in Hadoop, unless they are written out.
pub fn list_files(pattern: &Path) -> io::Result<Vec<FileInfo>> {
    let is_glob = has_wildcards(pattern.as_os_str()) && fs::symlink_metadata(pattern).is_err();
    let roots = if is_glob { expand(pattern)? } else { vec![pattern.to_owned()] };
    if roots.is_empty() {
        return Err(io::Error::new(
            io::ErrorKind::NotFound,
            format!("{} matches no file", pattern.display()),
        ));
    }
    let mut files = Vec::new();
    for root in roots {
        walk(root, &mut Vec::new(), &mut files)?;
    }
    Ok(files)
}

fn has_wildcards(text: &OsStr) -> bool {
    text.as_bytes().iter().any(|byte| b"*?[{".contains(byte))
}

fn visible_names(folder: &Path) -> io::Result<Vec<OsString>> {
    let mut names = fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>())
        .map_err(failed_to("list", folder))?;
    names.retain(|name| !matches!(name.as_bytes(), [b'_' | b'.', ..]));
    names.sort_unstable();
    Ok(names)
}

fn expand(pattern: &Path) -> io::Result<Vec<PathBuf>> {
    let refuse =
        |why: &str| io::Error::new(io::ErrorKind::InvalidInput, format!("{} {why}", pattern.display()));
    let base = pattern.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new(""));
    let mut patterns = vec![pattern.strip_prefix(base).unwrap_or(pattern).as_os_str().as_bytes().to_vec()];
    let mut found = BTreeSet::new();
    for _ in 0..MAX_ALTERNATIVES {
        let Some(pattern) = patterns.pop() else { return Ok(found.into_iter().collect()) };
        if let Some(alternatives) = alternatives(&pattern) {
            patterns.extend(alternatives);
            continue;
        }
        let mut matches = vec![base.to_owned()];
        for component in Path::new(OsStr::from_bytes(&pattern)).iter().filter(|&component| component != "/") {
            let text = component.to_string_lossy().replace("[^", "[!");
            if text.contains("**") {
                return Err(refuse(
                    "has `**`; name the folder instead, which is read with all its subfolders",
                ));
            }
            let glob = glob::Pattern::new(&text);
            let mut deeper = Vec::new();
            for parent in matches {
                let literal = parent.join(component);
                if literal.exists() {
                    deeper.push(literal);
                } else if has_wildcards(component) && parent.is_dir() {
                    let glob =
                        glob.as_ref().map_err(|error| refuse(&format!("is not a glob: {}", error.msg)))?;
                    let names = visible_names(&parent)?
                        .into_iter()
                        .filter(|name| glob.matches(&name.to_string_lossy()));
                    deeper.extend(names.map(|name| parent.join(name)));
                }
            }
            matches = deeper;
        }
        found.extend(matches);
    }
    Err(refuse(&format!("has over {MAX_ALTERNATIVES} alternatives; use `*`, or name a folder")))
}

/// The patterns that the first innermost `{a,b}` stands for, if there is one.
fn alternatives(pattern: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut open = None;
    for (at, byte) in pattern.iter().enumerate() {
        match (byte, open) {
            (b'{', _) => open = Some(at),
            (b'}', Some(start)) => {
                let choices = pattern[start + 1..at].split(|&byte| byte == b',');
                return Some(
                    choices.map(|choice| [&pattern[..start], choice, &pattern[at + 1..]].concat()).collect(),
                );
            }
            _ => {}
        }
    }
    None
}

/// `above` identifies the folders that are being walked, since a link may lead back into one.
fn walk(path: PathBuf, above: &mut Vec<(u64, u64)>, files: &mut Vec<FileInfo>) -> io::Result<()> {
    let metadata = fs::metadata(&path).map_err(failed_to("read", &path))?;
    let refuse = |why| Err(failed_to("read", &path)(io::Error::new(io::ErrorKind::InvalidInput, why)));
    let identity = (metadata.dev(), metadata.ino());
    if metadata.is_file() {
        files.push(FileInfo::new(path, &metadata));
    } else if !metadata.is_dir() {
        return refuse("it is a pipe, socket or device; save its content to a file first");
    } else if above.contains(&identity) {
        return refuse("it is a link to a folder that holds it; remove the link");
    } else {
        above.push(identity);
        for name in visible_names(&path)? {
            walk(path.join(name), above, files)?;
        }
        above.pop();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(names: &[&str]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for name in names {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "x").unwrap();
        }
        root
    }

    fn listed(root: &tempfile::TempDir, pattern: &str) -> io::Result<Vec<String>> {
        let relative = |file: FileInfo| file.path.strip_prefix(root).unwrap().display().to_string();
        Ok(list_files(&root.path().join(pattern))?.into_iter().map(relative).collect())
    }

    #[test]
    fn folders_are_read_in_depth_and_in_order_without_hidden_names() {
        let root = tree(&["in/b", "in/a/z", "in/_SUCCESS", "in/.git/x"]);
        assert_eq!(listed(&root, "in").unwrap(), ["in/a/z", "in/b"]);
        assert_eq!(listed(&root, "in/_SUCCESS").unwrap(), ["in/_SUCCESS"]);
    }

    #[test]
    fn globs_match_by_component_and_yield_to_real_names() {
        let root = tree(&["d1/a.txt", "d2/b.log", "d2/c.txt", "d3", "[x]/a.txt", "x/a.txt"]);
        assert_eq!(listed(&root, "d?/*.{txt,csv}").unwrap(), ["d1/a.txt", "d2/c.txt"]);
        assert_eq!(listed(&root, "[x]/*.txt").unwrap(), ["[x]/a.txt"]);
        assert!(listed(&root, "*.gz").unwrap_err().to_string().contains("matches no file"));
    }

    #[test]
    fn globs_match_characters_and_braces_span_folders() {
        let root = tree(&["g/a", "g/é", "g/_x", "g/ab", "h/b"]);
        assert_eq!(listed(&root, "g/?").unwrap(), ["g/a", "g/é"]);
        assert_eq!(listed(&root, "g/[^a]").unwrap(), ["g/é"]);
        assert_eq!(listed(&root, "{h/b,g/{_x,a{,b}}}").unwrap(), ["g/_x", "g/a", "g/ab", "h/b"]);
    }

    #[test]
    fn a_link_loop_is_named() {
        let root = tree(&["in/a"]);
        std::os::unix::fs::symlink("..", root.path().join("in/up")).unwrap();
        assert!(listed(&root, "in").unwrap_err().to_string().contains("link to a folder that holds it"));
    }
}
