//! A path that a verb works on.

use std::fmt;
use std::io;
use std::path::{Component, Path, PathBuf};

use ryarn_storage::{Kind, Location, Status};

pub const NOT_FOUND: &str = "No such file or directory";
pub const EXISTS: &str = "File exists";
pub const IS_FOLDER: &str = "Is a directory";
pub const NOT_FOLDER: &str = "Is not a directory";

#[derive(Clone)]
pub struct Item {
    /// In the form in which the user wrote it, or the operand that led to it.
    pub name: PathBuf,
    pub location: Location,
    /// What is there, if anything.
    pub found: Option<Status>,
}

impl Item {
    /// Looks at what is there.
    pub fn at(name: impl Into<PathBuf>, location: Location) -> io::Result<Self> {
        let location = without_dot_dots(location);
        Ok(Self { name: name.into(), found: location.find()?, location })
    }

    /// A path or `file:` URL on this machine, whatever the default file system.
    pub fn local(written: &str) -> io::Result<Self> {
        Self::at(written, Location::local(ryarn_storage::locate(written)?)?)
    }

    pub fn of(status: Status) -> Self {
        let name = status.location.as_written();
        let tidy = name.strip_prefix(".").ok().filter(|rest| !rest.as_os_str().is_empty()).map(PathBuf::from);
        Self { name: tidy.unwrap_or(name), location: status.location.clone(), found: Some(status) }
    }

    /// A fault, in Hadoop's form.
    pub fn error(&self, text: &str) -> io::Error {
        io::Error::other(format!("`{self}': {text}"))
    }

    pub fn status(&self) -> io::Result<&Status> {
        self.found.as_ref().ok_or_else(|| self.error(NOT_FOUND))
    }

    pub fn file(&self) -> io::Result<&Status> {
        if self.is_folder() { Err(self.error(IS_FOLDER)) } else { self.status() }
    }

    pub fn is_folder(&self) -> bool {
        self.found.as_ref().is_some_and(|status| status.kind == Kind::Folder)
    }

    pub fn is_link(&self) -> bool {
        self.location.local_path().is_some_and(|path| path.is_symlink())
    }

    /// Whether it is one of the files that Hadoop and Spark keep beside local ones, and never list.
    pub fn is_checksum(&self) -> bool {
        let name = self.location.name().as_encoded_bytes();
        name.starts_with(b".") && name.ends_with(b".crc") && self.location.local_path().is_some()
    }

    /// Checks that a new file could be made here. If not, the error has the full name too.
    pub fn require_parent(&self) -> io::Result<()> {
        let parent = self.location.parent();
        if parent.map(|parent| parent.find()).transpose()?.is_some_and(|found| found.is_none()) {
            return Err(self.not_found_in_full());
        }
        Ok(())
    }

    pub fn not_found_in_full(&self) -> io::Error {
        let full = self.location.to_string();
        if full == self.to_string() {
            self.error(NOT_FOUND)
        } else {
            self.error(&format!("{NOT_FOUND}: `{full}'"))
        }
    }

    fn child_name(&self, child: &Location) -> PathBuf {
        if self.name == Path::new(".") { child.name().into() } else { self.name.join(child.name()) }
    }

    /// What has the same last name as `other`, in this folder.
    pub fn child_like(&self, other: &Location) -> io::Result<Self> {
        let (name, location) = (self.child_name(other), self.location.join(other.name()));
        // A folder that was not there has nothing in it to look for.
        if self.found.is_some() { Self::at(name, location) } else { Ok(Self { name, location, found: None }) }
    }

    /// What is in this folder, in name order.
    pub fn children(&self) -> io::Result<Vec<Self>> {
        let child = |status: Status| Self {
            name: self.child_name(&status.location),
            location: status.location.clone(),
            found: Some(status),
        };
        Ok(self.location.list()?.into_iter().map(child).collect())
    }

    /// [`Self::children`] for a recursion, which a link might lead round in circles.
    pub fn descend(&self) -> io::Result<Vec<Self>> {
        if self.is_link() {
            let real = real_name(&self.location);
            let mut above = std::iter::successors(self.location.parent(), Location::parent);
            if above.any(|folder| real_name(&folder) == real) {
                return Err(self.error("Is a link to a directory that holds it"));
            }
        }
        self.children()
    }
}

impl fmt::Display for Item {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.name.display().fmt(formatter)
    }
}

/// To Hadoop, `link/..` is the folder that has the link, and not the one above its target.
pub fn without_dot_dots(location: Location) -> Location {
    if !location.path().components().any(|component| component == Component::ParentDir) {
        return location;
    }
    location.path().components().fold(root_of(&location), |at, component| match component {
        Component::ParentDir => at.parent().unwrap_or(at),
        name => at.join(name),
    })
}

pub fn root_of(location: &Location) -> Location {
    std::iter::successors(location.parent(), Location::parent).last().unwrap_or_else(|| location.clone())
}

/// The same for all the names of one place, which need not exist.
pub fn real_name(location: &Location) -> PathBuf {
    let Some(path) = location.local_path() else {
        let url = location.url();
        return url.strip_prefix("s3a:").map_or_else(|_| url.clone(), |rest| Path::new("s3:").join(rest));
    };
    let resolve = |known: &Path| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?));
    path.ancestors().find_map(resolve).unwrap_or(path)
}
