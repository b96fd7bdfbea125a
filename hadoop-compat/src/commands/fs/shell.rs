//! What all verbs share: operands become items, and one item's failure does not stop the others.

use std::io;

use ryarn_client::note;
use ryarn_storage::Storage;

use super::item::{Item, NOT_FOUND, without_dot_dots};
use crate::commands::output::Stdout;

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

/// What ends a whole command.
pub enum Fault {
    Misuse(String),
    Failed(io::Error),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

pub struct Shell<'a> {
    verb: &'a str,
    pub storage: &'a Storage,
    pub out: &'a mut Stdout,
    pub has_failed: bool,
}

impl<'a> Shell<'a> {
    pub fn new(verb: &'a str, storage: &'a Storage, out: &'a mut Stdout) -> Self {
        Self { verb, storage, out, has_failed: false }
    }

    pub fn report(&mut self, error: &io::Error) {
        self.out.flush();
        note(&format!("{}: {error}", self.verb));
        self.has_failed = true;
    }

    /// Reports a failure, so that the work can go on.
    pub fn attempt<T>(&mut self, result: io::Result<T>) -> Option<T> {
        result.inspect_err(|error| self.report(error)).ok()
    }

    /// A glob's matches, which may be none, or else the one item that a path names, which need not exist.
    pub fn matches(&self, operand: &str) -> io::Result<Vec<Item>> {
        let (literal, glob) = unescape(operand);
        let location = without_dot_dots(self.storage.locate_as_hadoop(glob.as_ref().unwrap_or(&literal))?);
        if glob.is_some() {
            return Ok(location.glob()?.into_iter().map(Item::of).collect());
        }
        let item = Item::at(literal, location)?;
        Ok(vec![item.found.clone().map_or(item, Item::of)])
    }

    /// The items of all operands, as they are before any work.
    pub fn expand(&mut self, operands: &[&str]) -> Vec<Item> {
        let mut items = Vec::new();
        for operand in operands {
            let matches = self.matches(operand).and_then(|matches| some_of(operand, matches));
            items.extend(self.attempt(matches).into_iter().flatten());
        }
        items
    }

    pub fn each(&mut self, items: Vec<Item>, mut act: impl FnMut(&mut Self, &Item) -> io::Result<()>) {
        for item in items {
            let outcome = act(self, &item);
            self.attempt(outcome);
        }
    }

    pub fn each_operand(
        &mut self,
        operands: &[&str],
        act: impl FnMut(&mut Self, &Item) -> io::Result<()>,
    ) -> Result<(), Fault> {
        let items = self.expand(operands);
        self.each(items, act);
        Ok(())
    }

    /// [`Self::each_operand`] for what joins files' content, which checksums would spoil, unless they are asked for.
    pub fn each_to_read(
        &mut self,
        operands: &[&str],
        mut act: impl FnMut(&mut Self, &Item) -> io::Result<()>,
    ) -> Result<(), Fault> {
        let wants_checksums = operands.iter().any(|operand| operand.ends_with(".crc"));
        self.each_operand(operands, |shell, item| {
            if item.is_checksum() && !wants_checksums { Ok(()) } else { act(shell, item) }
        })
    }

    /// Acts on an item that must exist and, if `recursive`, on all below it but links, which may lead anywhere.
    pub fn walk(
        &mut self,
        item: &Item,
        recursive: bool,
        act: &impl Fn(&mut Self, &Item) -> io::Result<()>,
    ) -> io::Result<()> {
        item.status()?;
        act(self, item)?;
        if recursive && item.is_folder() {
            let children = item.children()?.into_iter().filter(|child| !child.is_link());
            self.each(children.collect(), |shell, child| shell.walk(child, true, act));
        }
        Ok(())
    }
}

pub fn some_of(operand: &str, matches: Vec<Item>) -> io::Result<Vec<Item>> {
    if matches.is_empty() { Err(io::Error::other(format!("`{operand}': {NOT_FOUND}"))) } else { Ok(matches) }
}

/// An operand without its backslashes, and the glob that it is, if it has a wildcard that none escapes.
fn unescape(operand: &str) -> (String, Option<String>) {
    let (mut literal, mut glob, mut is_glob) = (String::new(), String::new(), false);
    let mut characters = operand.chars();
    while let Some(character) = characters.next() {
        let escaped = if character == '\\' { characters.next() } else { None };
        literal.push(escaped.unwrap_or(character));
        is_glob |= WILDCARDS.contains(&character);
        match escaped {
            Some(special) if WILDCARDS.contains(&special) || ",}".contains(special) => {
                glob.extend(['[', special, ']'])
            }
            _ => glob.push(escaped.unwrap_or(character)),
        }
    }
    (literal, is_glob.then_some(glob))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backslash_takes_a_wildcards_power() {
        assert_eq!(unescape(r"a\*\\b\"), (r"a*\b\".into(), None));
        assert_eq!(unescape(r"a\?*").1.unwrap(), "a[?]*");
    }
}
