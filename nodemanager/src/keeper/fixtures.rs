//! What a supervisor sets up for an application, and keeps from one of its containers to the next.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;

use nix::dir::Dir;
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use ryarn_proto::ApplicationId;
use ryarn_storage::failed_to;

use super::exits;
use super::log_sink::Pipe;
use super::protocol::{Run, as_path};
use crate::account::Account;
use crate::layout::{Layout, PASSAGE, PRIVATE, ensure_folder, set_mode};

pub struct Fixtures {
    application: ApplicationId,
    account: Account,
    /// For stdout and stderr. They are empty between containers.
    pub pipes: [Pipe; 2],
    pub exits: File,
    /// The shared folders so far, by path.
    shared: BTreeMap<Vec<u8>, Dir>,
    has_published: bool,
}

impl Fixtures {
    /// Makes whatever the container needs that the `last` one's fixtures lack. Supervisors race here, so
    /// each does every step.
    pub fn prepare(last: Option<Self>, layout: &Layout, run: &Run) -> io::Result<Self> {
        let application = run.tenant.container.application_id();
        let fitting = last.filter(|last| last.application == application && last.account == run.account);
        let mut fixtures = fitting.map_or_else(|| Self::new(layout, application, &run.account), Ok)?;
        for path in &run.tenant.place.shared {
            if !fixtures.shared.contains_key(path) {
                fixtures.shared.insert(path.clone(), open_shared(as_path(path), &run.account)?);
            }
        }
        Ok(fixtures)
    }

    fn new(layout: &Layout, application: ApplicationId, account: &Account) -> io::Result<Self> {
        ensure_folder(&layout.logs(application), PRIVATE)?;
        ensure_folder(&layout.application(application), PASSAGE)?;
        Ok(Self {
            application,
            account: account.clone(),
            pipes: [Pipe::new(account)?, Pipe::new(account)?],
            exits: exits::open(layout, application)?,
            shared: BTreeMap::new(),
            has_published: false,
        })
    }

    /// Whether the application has had files in a shared folder.
    pub fn has_published(&mut self) -> bool {
        let has_entries = |folder: &mut Dir| {
            let mut entries = folder.iter().map_while(Result::ok);
            entries.any(|entry| !matches!(entry.file_name().to_bytes(), b"." | b".."))
        };
        self.has_published = self.has_published || self.shared.values_mut().any(has_entries);
        self.has_published
    }
}

fn open_shared(shared: &Path, account: &Account) -> io::Result<Dir> {
    let application = shared.parent().unwrap_or(shared);
    ensure_folder(application, PASSAGE)?;
    set_mode(application, PASSAGE)?;
    ensure_folder(shared, PRIVATE)?;
    account.give(shared)?;
    let flags = OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    Dir::open(shared, flags, Mode::empty()).map_err(|errno| failed_to("open", shared)(errno.into()))
}
