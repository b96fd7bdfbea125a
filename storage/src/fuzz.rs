//! What must hold of this crate's parsers for any bytes.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Component;

use ryarn_fuzzing::{Parser, texts};
use tempfile::NamedTempFile;

use crate::s3::profile::Profile;
use crate::site::Keys;
use crate::url::{Url, from_root};
use crate::{Location, Storage, expand, read_configuration};

const SITE: &str = "<?xml version='1.0' encoding='ISO-8859-1'?><!DOCTYPE c [<!ENTITY e 'x'>]><c>\
    <property><name>a</name><value>${b}&e;<!-- -->${a}</value></property><property name='b' value='${c}'/></c>";

/// For `fuzz/`.
pub const PARSERS: &[Parser] = &[
    Parser {
        name: "url",
        check: url,
        samples: || texts(&["s3a://bucket/a/../b", "hdfs://[::1]:8020/a", "FILE:///a", "hdfs:/a", "a:b"]),
    },
    Parser { name: "glob", check: glob, samples: || texts(&["{a/b,c*}", "?/[^a]", "{a,}/{b,x[,]}"]) },
    Parser { name: "site-xml", check: site, samples: || texts(&[SITE]) },
    Parser {
        name: "aws-profile",
        check: profile,
        samples: || texts(&["[profile default] ; c\r\ns3 =\n  region = b\nRegion: a # c\n[other]\nregion=c"]),
    },
];

fn file_of(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).map(|()| file).unwrap()
}

fn url(bytes: &[u8]) -> bool {
    let Ok(url) = Url::parse(OsStr::from_bytes(bytes)) else { return false };
    let (Url::Plain(path) | Url::File(path) | Url::Other { path, .. }) = url;
    assert!(bytes.ends_with(path.as_os_str().as_bytes()));
    let resolved = from_root(path);
    resolved.is_ok_and(|path| {
        assert!(path.is_absolute() && path.components().all(|part| part != Component::ParentDir));
        true
    })
}

fn glob(pattern: &[u8]) -> bool {
    // Two dots may rightly lead out of the folder.
    if pattern.iter().filter(|&&byte| byte == b'.').count() > 1 {
        return false;
    }
    let root = tempfile::tempdir().unwrap();
    fs::create_dir(root.path().join("a")).unwrap();
    ["a/b", "cé"].iter().for_each(|name| fs::write(root.path().join(name), "").unwrap());
    let written = [root.path().as_os_str().as_bytes(), b"/", pattern].concat();
    let found =
        Location::local(OsStr::from_bytes(&written)).and_then(|glob| glob.files()).unwrap_or_default();
    assert!(
        found.iter().all(|file| file.location.path().starts_with(&root) && file.location.path().is_file())
    );
    !found.is_empty()
}

fn site(bytes: &[u8]) -> bool {
    // That would read any file of this machine.
    if bytes.windows(4).any(|word| word == b"href") {
        return false;
    }
    let Ok(keys) = read_configuration(file_of(bytes).path()) else { return false };
    keys.values().for_each(|value| drop(expand(value, |name| keys.get(name).cloned())));
    true
}

fn profile(bytes: &[u8]) -> bool {
    let file = file_of(bytes);
    let environment = [("AWS_CONFIG_FILE".into(), file.path().display().to_string())];
    let region = Profile::read(&Storage::new(Keys::new(), environment.into())).unwrap().get("region");
    region.inspect(|region| assert!(!region.is_empty() && !region.contains(['\r', '\n']))).is_some()
}

#[test]
fn damaged_input_causes_no_panic() {
    ryarn_fuzzing::damage(PARSERS);
}
