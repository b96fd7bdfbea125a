//! The files, folders and archives that a command line sends to each task.

use std::io;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
use ryarn_client::archive_format;
use ryarn_storage::{Kind, Status, Storage};

use crate::Request;

/// Far deeper than real folders, and an end to a link that leads back.
const DEEPEST_FOLDER: usize = 32;

#[derive(PartialEq)]
pub(super) struct Shipped {
    /// In a task's folder.
    pub name: String,
    /// A URL, or a path.
    pub location: String,
    /// Whether a path is on the default file system, rather than on the client.
    is_stored: bool,
    pub is_archive: bool,
}

impl Shipped {
    /// The files that one value of a flag names: a plain path for `-file`, and else `URL[#NAME],...`.
    pub fn read(flag: &str, value: &str) -> Result<Vec<Self>> {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let read_url = |written| {
            let (location, name) = str::split_once(written, '#').unwrap_or((written, ""));
            Self::new(flag, decode(location), decode(name))
        };
        match flag {
            "file" => Ok(vec![Self::new(flag, value.into(), String::new())?]),
            _ => value.split(',').map(read_url).collect(),
        }
    }

    /// Without a `name`, the file keeps its own.
    fn new(flag: &str, location: String, name: String) -> Result<Self> {
        let own_name = Path::new(&location).file_name().map(|name| name.display().to_string());
        let name = Some(name).filter(|name| !name.is_empty()).or(own_name);
        Ok(Self {
            name: name.with_context(|| format!("-{flag} {location:?} names no file"))?,
            is_stored: matches!(flag, "cacheFile" | "cacheArchive"),
            // As in Hadoop, what has no archive's suffix is shipped as it is.
            is_archive: matches!(flag, "archives" | "cacheArchive")
                && archive_format(location.as_ref()).is_ok(),
            location,
        })
    }

    pub fn add_to(&self, request: Request, storage: &Storage) -> Result<Request> {
        let locate = if self.is_stored { Storage::locate_as_hadoop } else { Storage::locate };
        let status = locate(storage, &self.location).and_then(|location| location.status());
        let status = status.with_context(|| format!("cannot ship {}", self.location))?;
        if self.is_archive {
            return Ok(request.side_archive(&self.name, status.location.url()));
        }
        add_all(request, &self.name, status, 0).with_context(|| format!("cannot ship {}", self.location))
    }
}

fn add_all(request: Request, name: &str, status: Status, depth: usize) -> Result<Request> {
    if status.kind != Kind::Folder {
        return Ok(request.side_file(name, status.location.url()));
    }
    ensure!(depth < DEEPEST_FOLDER, "its folders are over {DEEPEST_FOLDER} deep; a link may lead back");
    status.location.list()?.into_iter().try_fold(request, |request, inner| {
        let own_name = inner.location.name().to_str().ok_or(io::Error::other("a name in it is not UTF-8"))?;
        add_all(request, &format!("{name}/{own_name}"), inner.clone(), depth + 1)
    })
}
