//! The hidden folders through which a chain's jobs hand data on.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use ryarn_client::Key;
use ryarn_proto::hash::hash_reader;
use ryarn_storage::Location;

use super::staging::{Hidden, Place};

/// A place for one job's output that the next job reads. It is removed when this is dropped, unless the command
/// has a `--key` and fails, for then the next try goes on from there.
pub struct Intermediate {
    path: PathBuf,
    _folder: Arc<Hidden>,
}

impl AsRef<OsStr> for Intermediate {
    fn as_ref(&self) -> &OsStr {
        self.path.as_os_str()
    }
}

/// All that one command has made.
#[derive(Default)]
pub(super) struct Intermediates {
    count: u32,
    /// Those of a command with a key. One that a program drops on its way out with an error is still needed.
    resumable: Vec<Arc<Hidden>>,
}

impl Intermediates {
    /// With a key, every try of the command gets the same places. Each appears with its job's output.
    pub fn add(&mut self, output: Location, key: Option<&Key>) -> Result<Intermediate> {
        self.count += 1;
        let folder = match key {
            None => Arc::new(Place::check(output)?.hidden_neighbour("intermediate")?),
            Some(key) => {
                let name = hash_reader(format!("{key}\0{}\0{output}", self.count).as_bytes())?;
                let parent = output.parent().with_context(|| format!("{output} cannot be an output"))?;
                let folder = Hidden::new(parent.join(format!(".ryarn-intermediate-{name}")), &output);
                self.resumable.push_mut(Arc::new(folder)).clone()
            }
        };
        Ok(Intermediate { path: folder.location.join("parts").url(), _folder: folder })
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn is_resumable(&self, output: &Location) -> bool {
        self.resumable.iter().any(|folder| output.url().starts_with(folder.location.url()))
    }

    /// Removes those that the program has dropped, now that it goes on without them.
    pub fn remove_spent(&mut self) {
        self.resumable.retain(|folder| Arc::strong_count(folder) > 1);
    }
}

impl Drop for Intermediates {
    /// Leaves the rest for the next try.
    fn drop(&mut self) {
        self.resumable.drain(..).filter_map(Arc::into_inner).for_each(|mut folder| folder.is_kept = true);
    }
}
