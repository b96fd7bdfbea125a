//! Checking an output, and making hidden folders beside it.

use std::io::ErrorKind;

use anyhow::{Context, Result, bail};
use nix::unistd::{AccessFlags, access};
use ryarn_storage::{Location, PendingOutput};

pub(super) fn ensure_free(output: &Location) -> Result<()> {
    match output.status() {
        Ok(_) => bail!("the output {output} already exists; remove it, or choose another"),
        Err(error) if error.kind() == ErrorKind::NotFound && !output.name().is_empty() => Ok(()),
        Err(error) => Err(error).with_context(|| unwritable(output)),
    }
}

/// A place where the user can make a folder.
pub(super) struct Place {
    pub location: Location,
    nearest_folder: Location,
}

impl Place {
    pub fn check(location: Location) -> Result<Self> {
        let mut nearest_folder = location.clone();
        while let Some(parent) = nearest_folder.parent() {
            nearest_folder = parent;
            if location.is_on_s3() || nearest_folder.find()?.is_some() {
                break;
            }
        }
        if let Some(folder) = nearest_folder.local_path() {
            // Syncing the folder, once the output is in it, takes the right to read it.
            let writable = access(&folder, AccessFlags::R_OK | AccessFlags::W_OK | AccessFlags::X_OK);
            writable.map_err(std::io::Error::from).with_context(|| unwritable(&location))?;
        }
        Ok(Self { location, nearest_folder })
    }

    /// Makes a folder on the same file system, which input listings pass over.
    pub fn hidden_neighbour(&self, purpose: &str) -> Result<Hidden> {
        let random: String = std::iter::repeat_with(fastrand::alphanumeric).take(12).collect();
        let location = self.nearest_folder.join(format!(".ryarn-{purpose}-{random}"));
        let pending = PendingOutput::of(&location, &self.location);
        let made = pending.as_ref().map_or_else(|| location.make_folder(), PendingOutput::open);
        made.with_context(|| unwritable(&self.location))?;
        Ok(Hidden { location, pending, is_kept: false })
    }
}

fn unwritable(output: &Location) -> String {
    format!("cannot write the output {output}; choose a folder that you can read and write")
}

/// A folder that is discarded when this is dropped, unless it is kept.
pub(super) struct Hidden {
    pub location: Location,
    pending: Option<PendingOutput>,
    pub is_kept: bool,
}

impl Hidden {
    /// For a folder beside `output` that may not be there yet.
    pub fn new(location: Location, output: &Location) -> Self {
        Self { pending: PendingOutput::of(&location, output), location, is_kept: false }
    }
}

impl Drop for Hidden {
    fn drop(&mut self) {
        if !self.is_kept {
            let _ = self.pending.as_ref().map_or_else(|| self.location.discard(), PendingOutput::remove);
        }
    }
}
