//! What a store says of a file.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::thread::LocalKey;
use std::time::SystemTime;

use nix::unistd::{Group, User, geteuid};

use crate::Location;

/// What is at a location, after following links.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A regular file, or an object.
    File,
    /// On S3, a prefix that some key has.
    Folder,
    /// A pipe, a socket, a device or a broken link.
    Other,
}

/// Enough of a file's state to notice that it was changed or replaced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Version {
    /// Its size in bytes. Zero for a folder.
    pub length: u64,
    /// Its time of change, or a hash of its ETag.
    pub stamp: i64,
}

#[derive(Clone, Debug)]
pub(crate) enum Ownership {
    /// Looked up only when asked for, since jobs list many files and never ask.
    Ids {
        user: u32,
        group: u32,
    },
    Names {
        user: String,
        group: String,
    },
    /// As Hadoop does on S3, the one who asks is shown as the owner.
    Anyone,
}

/// A file or a folder.
#[derive(Clone, Debug)]
pub struct Status {
    /// Where it is.
    pub location: Location,
    /// What it is.
    pub kind: Kind,
    /// Its size, and which content it has.
    pub version: Version,
    /// When it was last written.
    pub modified: SystemTime,
    /// Its permission bits.
    pub mode: u32,
    /// How many copies HDFS keeps. 1 elsewhere.
    pub replication: u32,
    /// The size of its blocks, on HDFS.
    pub block_size: Option<u64>,
    pub(crate) ownership: Ownership,
    /// A local file's device and inode.
    pub(crate) identity: Option<(u64, u64)>,
}

impl Status {
    /// The names of its owner and its group.
    pub fn owner_and_group(&self) -> (String, String) {
        match self.ownership.clone() {
            Ownership::Names { user, group } => (user, group),
            Ownership::Anyone => {
                let user = user_name(geteuid().as_raw());
                (user.clone(), user)
            }
            Ownership::Ids { user, group } => (user_name(user), group_name(group)),
        }
    }
}

type Names = RefCell<BTreeMap<u32, String>>;

thread_local! {
    static USERS: Names = Names::default();
    static GROUPS: Names = Names::default();
}

pub(crate) fn user_name(id: u32) -> String {
    remembered(&USERS, id, || Some(User::from_uid(id.into()).ok()??.name))
}

fn group_name(id: u32) -> String {
    remembered(&GROUPS, id, || Some(Group::from_gid(id.into()).ok()??.name))
}

/// A look-up reads `/etc/passwd` or asks a server, and a listing meets the same few ids again and again.
fn remembered(names: &'static LocalKey<Names>, id: u32, look_up: impl FnOnce() -> Option<String>) -> String {
    let name_or_number = || look_up().unwrap_or_else(|| id.to_string());
    names.with_borrow_mut(|names| names.entry(id).or_insert_with(name_or_number).clone())
}

/// A stretch of a file, and the machines that hold it.
#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    /// Its place in the file.
    pub range: Range<u64>,
    /// Their names, and their addresses too, since a node may go by either.
    pub hosts: Vec<String>,
}
