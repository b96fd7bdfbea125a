//! Where sources go, by the rules that `cp`, `put`, `get` and `mv` share.

use std::io;

use super::Shell;
use super::item::{EXISTS, Item, NOT_FOLDER, real_name};
use super::shell::some_of;

pub struct Destination {
    pub item: Item,
    /// It was written as only a folder can be, such as with a slash at the end.
    means_folder: bool,
}

impl Destination {
    pub fn new(operand: &str, item: Item) -> Self {
        Self { item, means_folder: matches!(operand.rsplit('/').next(), Some("" | "." | "..")) }
    }

    /// A glob must match just once.
    pub fn find(shell: &Shell, operand: &str) -> io::Result<Self> {
        match <[Item; 1]>::try_from(some_of(operand, shell.matches(operand)?)?) {
            Ok([item]) => Ok(Self::new(operand, item)),
            Err(_) => Err(io::Error::other(format!("`{operand}': Too many matches"))),
        }
    }

    /// Checks that it can take so many sources.
    pub fn admit(&self, sources: usize, may_replace: bool) -> io::Result<()> {
        let item = &self.item;
        match &item.found {
            _ if item.is_folder() => Ok(()),
            _ if sources > 1 => item.status().and(Err(item.error(NOT_FOLDER))),
            Some(_) if !may_replace => Err(item.error(EXISTS)),
            Some(_) if self.means_folder => Err(item.error(NOT_FOLDER)),
            Some(_) => Ok(()),
            None if self.means_folder => Err(item.not_found_in_full()),
            None => item.require_parent(),
        }
    }

    /// What `source` is to become, which is neither itself nor inside it.
    pub fn target(&self, source: &Item) -> io::Result<Item> {
        source.status()?;
        let target =
            if self.item.is_folder() { self.item.child_like(&source.location)? } else { self.item.clone() };
        if self.item.is_folder() && !source.is_folder() {
            return Ok(target);
        }
        let (from, to) = (real_name(&source.location), real_name(&target.location));
        match to.strip_prefix(from) {
            Ok(rest) if !rest.as_os_str().is_empty() => {
                Err(io::Error::other(format!("`{source}' to `{target}': is a subdirectory of itself")))
            }
            Ok(_) if source.is_folder() => Err(identical(source, &target)),
            _ => Ok(target),
        }
    }
}

pub fn identical(source: &Item, target: &Item) -> io::Error {
    io::Error::other(format!("`{source}' to `{}': are identical", target.location))
}
