//! Taking apart what a user wrote. As in Hadoop, `%`, `?` and `#` in a URL are plain text.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use crate::invalid;

#[derive(Debug, PartialEq)]
pub(crate) enum Url<'a> {
    /// A path with no scheme.
    Plain(&'a Path),
    File(&'a Path),
    /// The scheme is in lower case, and the authority may be empty.
    Other {
        scheme: String,
        authority: &'a str,
        path: &'a Path,
    },
}

impl<'a> Url<'a> {
    pub fn parse(written: &'a OsStr) -> io::Result<Self> {
        let as_path = |bytes| Path::new(OsStr::from_bytes(bytes));
        let bytes = written.as_bytes();
        let (scheme, rest) = bytes.split_at(bytes.iter().take_while(|b| b.is_ascii_alphanumeric()).count());
        let scheme = String::from_utf8_lossy(scheme).to_lowercase();
        let (authority, path) = match rest {
            _ if bytes.is_empty() => return Err(invalid("\"\" is empty; give a path".into())),
            [b':', b'/', b'/', rest @ ..] if !scheme.is_empty() => {
                rest.split_at(rest.iter().take_while(|&&byte| byte != b'/').count())
            }
            [b':', b'/', ..] if ["file", "hdfs", "s3", "s3a"].contains(&&*scheme) => (&[][..], &rest[1..]),
            _ => return Ok(Self::Plain(as_path(bytes))),
        };
        // Such a URL is not repeated. A secret key may have a slash in it.
        if authority.contains(&b'@') || scheme.starts_with("s3") && authority.contains(&b':') {
            return Err(invalid(format!(
                "a {scheme}:// URL cannot hold a name or a key; give those in the environment, or with -D"
            )));
        }
        let is_name = |name: &&str| name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._:[]".contains(&b));
        match (&*scheme, str::from_utf8(authority).ok().filter(is_name)) {
            ("file", Some("" | "localhost")) if !path.is_empty() => Ok(Self::File(as_path(path))),
            ("file", _) => {
                Err(invalid(format!("{written:?} names a host; write file:///path, with three slashes")))
            }
            (_, Some(authority)) => Ok(Self::Other { scheme, authority, path: as_path(path) }),
            (_, None) => Err(invalid(format!("{written:?} does not start with a plain host or bucket name"))),
        }
    }
}

/// Resolves a path, or a `file:` URL, against the current folder, for what can only be local.
pub fn locate(written: impl AsRef<OsStr>) -> io::Result<PathBuf> {
    match Url::parse(written.as_ref())? {
        Url::Plain(path) | Url::File(path) => Ok(std::path::absolute(path)?.components().collect()),
        Url::Other { .. } => Err(io::Error::new(
            io::ErrorKind::Unsupported,
            format!("{:?} is not on this machine; give a path or a file:// URL", written.as_ref()),
        )),
    }
}

/// A path from a store's root, with `.` and `..` worked out.
pub(crate) fn from_root(path: &Path) -> io::Result<PathBuf> {
    let mut resolved = PathBuf::from("/");
    for component in path.components() {
        match component {
            Component::Normal(name) => resolved.push(name),
            Component::ParentDir if !resolved.pop() => {
                return Err(invalid(format!("{path:?} leads above the root; take out a `..`")));
            }
            _ => {}
        }
    }
    Ok(resolved)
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
        for written in ["s3://bucket/key", "hdfs:/a", "file://host/a", ""] {
            assert!(locate(written).is_err(), "{written}");
        }
    }

    #[test]
    fn a_key_in_a_url_is_refused_without_being_shown() {
        for written in ["s3a://id:hush@bucket/a", "s3://id:hush/hush@bucket/a"] {
            assert!(!Url::parse(written.as_ref()).unwrap_err().to_string().contains("hush"), "{written}");
        }
    }
}
