//! From what a user wrote to an absolute path.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Resolves a path, or a `file:` URL, against the current folder. As in Hadoop, `%` in a URL is plain text.
pub fn locate(written: impl AsRef<OsStr>) -> io::Result<PathBuf> {
    let written = written.as_ref();
    let bytes = written.as_bytes();
    let scheme_length = bytes.iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
    let (scheme, rest) = bytes.split_at(scheme_length);
    let refuse = |why: &str| Err(io::Error::new(io::ErrorKind::Unsupported, format!("{written:?} {why}")));
    let path = if scheme.eq_ignore_ascii_case(b"file") && rest.starts_with(b":/") {
        match rest.strip_prefix(b"://localhost").or_else(|| rest.strip_prefix(b"://")).unwrap_or(&rest[1..]) {
            path @ [b'/', ..] => path,
            _ => return refuse("names a host; write file:///path, with three slashes"),
        }
    } else if !scheme.is_empty() && rest.starts_with(b"://") {
        return refuse("is on storage that ryarn cannot use; give a path or a file:// URL");
    } else if bytes.is_empty() {
        return refuse("is empty; give a path");
    } else {
        bytes
    };
    Ok(std::path::absolute(Path::new(OsStr::from_bytes(path)))?.components().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hadoops_spellings_of_a_local_path_agree() {
        for written in ["/a/b", "/a/./b/", "file:/a/b", "file:///a/b", "FILE://localhost/a/b"] {
            assert_eq!(locate(written).unwrap().as_os_str(), "/a/b", "{written}");
        }
        assert_eq!(locate("c:d").unwrap(), std::env::current_dir().unwrap().join("c:d"));
    }

    #[test]
    fn other_storage_is_never_taken_for_a_local_path() {
        for written in ["s3://bucket/key", "file://host/a", ""] {
            assert!(locate(written).is_err(), "{written}");
        }
    }
}
