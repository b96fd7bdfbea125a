//! The verbs that describe files: `ls`, `stat` and `test`.

use std::cmp::Reverse;
use std::io;

use chrono::{DateTime, Local, Utc};
use nix::unistd::{AccessFlags, access};
use ryarn_proto::time::unix_millis;
use ryarn_storage::{Kind, Status};

use super::item::Item;
use super::mode::symbolic;
use super::sizes::size_text;
use super::{Arguments, Fault, Shell};

/// What Hadoop says of files that have no blocks.
const LOCAL_BLOCK_SIZE: u64 = 32 << 20;

pub fn ls(shell: &mut Shell, arguments: Arguments) -> Result<(), Fault> {
    let mut listing = Listing { arguments: &arguments, replication: 3, owner: 0, group: 0, length: 10 };
    shell.each_operand(arguments.operands_or_current(), |shell, item| {
        if item.is_folder() && !arguments.has("d") {
            listing.folder(shell, item.children()?)
        } else {
            listing.items(shell, std::slice::from_ref(item))
        }
    })
}

/// The columns' widths only grow.
struct Listing<'a> {
    arguments: &'a Arguments<'a>,
    replication: usize,
    owner: usize,
    group: usize,
    length: usize,
}

impl Listing<'_> {
    fn folder(&mut self, shell: &mut Shell, mut items: Vec<Item>) -> io::Result<()> {
        let has = |option| self.arguments.has(option);
        if !(items.is_empty() || has("R") || has("C")) {
            shell.out.line(format!("Found {} items", items.len()));
        }
        let rank = |item: &Item| match &item.found {
            Some(status) if has("t") => unix_millis(status.modified),
            Some(status) => status.version.length,
            None => 0,
        };
        match (has("t") || has("S"), has("r")) {
            (true, false) => items.sort_by_key(|item| Reverse(rank(item))),
            (true, true) => items.sort_by_key(rank),
            (false, true) => items.reverse(),
            (false, false) => {}
        }
        self.items(shell, &items)
    }

    fn items(&mut self, shell: &mut Shell, items: &[Item]) -> io::Result<()> {
        let has = |option| self.arguments.has(option);
        let mut rows = Vec::new();
        for item in items {
            let status = item.status()?;
            let (owner, group) = if has("C") { Default::default() } else { status.owner_and_group() };
            self.replication = self.replication.max(status.replication.to_string().len());
            self.length = self.length.max(status.version.length.to_string().len());
            self.owner = self.owner.max(owner.chars().count());
            self.group = self.group.max(group.chars().count());
            rows.push((item, status, owner, group));
        }
        for (item, status, owner, group) in rows {
            if !has("C") {
                shell.out.text(self.columns(status, &owner, &group).as_bytes());
            }
            if has("q") {
                shell.out.line(item.to_string().replace(char::is_control, "?"));
            } else {
                shell.out.text(&[item.name.as_os_str().as_encoded_bytes(), b"\n"].concat());
            }
            if has("R") && !has("d") && item.is_folder() && shell.out.is_open() {
                let outcome = item.descend().and_then(|children| self.folder(shell, children));
                shell.attempt(outcome);
            }
        }
        Ok(())
    }

    fn columns(&self, status: &Status, owner: &str, group: &str) -> String {
        let (kind, copies) = if status.kind == Kind::Folder {
            ('d', "-".into())
        } else {
            ('-', status.replication.to_string())
        };
        let name = |name: &str, width| if width > 0 { format!("{name:width$} ") } else { String::new() };
        format!(
            "{kind}{} {copies:>replication$} {}{}{:>length$} {} ",
            symbolic(status.mode),
            name(owner, self.owner),
            name(group, self.group),
            size_text(status.version.length, self.arguments.has("h")),
            modified(status).with_timezone(&Local).format("%Y-%m-%d %H:%M"),
            replication = self.replication,
            length = self.length,
        )
    }
}

fn modified(status: &Status) -> DateTime<Utc> {
    unix_millis(status.modified).try_into().ok().and_then(DateTime::from_timestamp_millis).unwrap_or_default()
}

pub fn stat(shell: &mut Shell, arguments: Arguments) -> Result<(), Fault> {
    let (format, operands) = match arguments.operands {
        [format] if format.contains('%') => {
            return Err(Fault::Misuse("Not enough arguments: expected 1 but got 0".into()));
        }
        [format, operands @ ..] if format.contains('%') => (*format, operands),
        operands => ("%y", operands),
    };
    let show = |shell: &mut Shell, item: &Item| {
        let line = describe(item.status()?, format)?;
        shell.out.line(line);
        Ok(())
    };
    shell.each_operand(operands, |shell, item| shell.walk(item, arguments.has("R"), &show))
}

fn describe(status: &Status, format: &str) -> io::Result<String> {
    let (mut text, mut characters) = (String::new(), format.chars());
    while let Some(character) = characters.next() {
        if character != '%' {
            text.push(character);
            continue;
        }
        text += &match characters.next() {
            Some('a') => format!("{:o}", status.mode & 0o1777),
            Some('A') => symbolic(status.mode),
            Some('b') => status.version.length.to_string(),
            Some('F') if status.kind == Kind::Folder => "directory".into(),
            Some('F') => "regular file".into(),
            Some('g') => status.owner_and_group().1,
            Some('n') => status.location.name().display().to_string(),
            Some('o') => status.block_size.unwrap_or(LOCAL_BLOCK_SIZE).to_string(),
            Some('r') => status.replication.to_string(),
            Some('u') => status.owner_and_group().0,
            Some('y') => modified(status).format("%Y-%m-%d %H:%M:%S").to_string(),
            Some('Y') => unix_millis(status.modified).to_string(),
            Some('x' | 'X') => return Err(io::Error::other("ryarn has no access times; use %y or %Y")),
            other => String::from_iter(other),
        };
    }
    Ok(text)
}

pub fn test(shell: &mut Shell, arguments: Arguments) -> Result<(), Fault> {
    let flag = match arguments.options()[..] {
        [flag] => flag,
        [] => return Err(Fault::Misuse("No test flag given".into())),
        _ => return Err(Fault::Misuse("Only one test flag is allowed".into())),
    };
    for item in shell.expand(arguments.operands) {
        let may = |rights| {
            // A plain failure would read as "no".
            let refusal = || Fault::Misuse(format!("ryarn can test -{flag} only on local files"));
            item.location.local_path().map(|path| access(&path, rights).is_ok()).ok_or_else(refusal)
        };
        shell.has_failed |= !match (&item.found, flag) {
            (None, _) => false,
            (_, "d") => item.is_folder(),
            (_, "f") => !item.is_folder(),
            (_, "r") => may(AccessFlags::R_OK)?,
            (_, "w") => may(AccessFlags::W_OK)?,
            (Some(status), "s") => status.version.length > 0,
            (Some(status), "z") => status.version.length == 0,
            _ => true,
        };
    }
    Ok(())
}
