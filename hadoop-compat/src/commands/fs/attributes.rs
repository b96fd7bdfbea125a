//! The verbs that change what is said of files: `chmod`, `chown`, `chgrp` and `setrep`.

use std::io;

use super::item::Item;
use super::{Arguments, Fault, Shell, mode};

fn change(
    shell: &mut Shell,
    paths: &[&str],
    recursive: bool,
    act: impl Fn(&mut Shell, &Item) -> io::Result<()>,
) -> Result<(), Fault> {
    shell.each_operand(paths, |shell, item| shell.walk(item, recursive, &act))
}

pub fn chmod(shell: &mut Shell, arguments: Arguments) -> Result<(), Fault> {
    let (text, paths) = (arguments.operands[0], &arguments.operands[1..]);
    if mode::changed(text, 0, false).is_none() {
        return Err(Fault::Misuse(format!("chmod : mode '{text}' does not match the expected pattern.")));
    }
    change(shell, paths, arguments.has("R"), |_, item| {
        let old = item.status()?.mode & 0o1777;
        let new = mode::changed(text, old, item.is_folder()).filter(|&new| new != old);
        new.map_or(Ok(()), |new| item.location.set_mode(new))
    })
}

pub fn chown(shell: &mut Shell, arguments: Arguments) -> Result<(), Fault> {
    let text = arguments.operands[0];
    let (owner, group) = text.split_once(':').unwrap_or((text, ""));
    set_owner(shell, &arguments, owner, group)
}

pub fn chgrp(shell: &mut Shell, arguments: Arguments) -> Result<(), Fault> {
    set_owner(shell, &arguments, "", arguments.operands[0])
}

fn set_owner(shell: &mut Shell, arguments: &Arguments, owner: &str, group: &str) -> Result<(), Fault> {
    let [owner, group] = [owner, group].map(|name| Some(name.trim()).filter(|name| !name.is_empty()));
    if owner.is_none() && group.is_none() {
        return Err(Fault::Misuse(format!("'{}' does not specify owner or group.", arguments.operands[0])));
    }
    change(shell, &arguments.operands[1..], arguments.has("R"), |_, item| {
        item.location.set_owner(owner, group)
    })
}

pub fn setrep(shell: &mut Shell, arguments: Arguments) -> Result<(), Fault> {
    let copies = arguments.operands[0].parse().ok().filter(|&copies: &u16| copies > 0);
    let copies = copies.ok_or_else(|| Fault::Misuse("replication must be >= 1".into()))?;
    change(shell, &arguments.operands[1..], true, |shell, item| {
        if !item.is_folder() {
            item.location.set_replication(copies.into())?;
            shell.out.line(format!("Replication {copies} set: {item}"));
        }
        Ok(())
    })
}
