//! The verbs that take names away: `rm`, `rmdir` and `mv`.

use std::io::{self, ErrorKind};

use ryarn_client::note;
use ryarn_proto::time::now_millis;
use ryarn_storage::Location;

use super::destination::Destination;
use super::item::{EXISTS, Item, NOT_FOLDER, root_of};
use super::shell::some_of;
use super::sizes::Totals;
use super::{Arguments, Fault, Shell};
use crate::commands::log;

const TRASH_INTERVAL: &str = "fs.trash.interval";
const SAFE_LIMIT: &str = "hadoop.shell.safely.delete.limit.num.files";
const DEFAULT_SAFE_LIMIT: f64 = 100.0;

pub fn rm(shell: &mut Shell, arguments: Arguments) -> Result<(), Fault> {
    let (force, recursive) = (arguments.has("f"), arguments.has("r") || arguments.has("R"));
    let mut items = Vec::new();
    for operand in arguments.operands {
        let matches =
            shell.matches(operand).and_then(|all| if force { Ok(all) } else { some_of(operand, all) });
        items.extend(
            shell.attempt(matches).into_iter().flatten().filter(|item| !force || item.found.is_some()),
        );
    }
    shell.each(items, |shell, item| {
        if recursive { item.status() } else { item.file() }?;
        if !arguments.has("skipTrash") && move_to_trash(shell, item)? {
            return keep_parent(item);
        }
        if !arguments.has("safely") || is_confirmed(shell, item)? {
            if recursive { item.location.remove_all() } else { item.location.remove() }?;
            shell.out.line(format!("Deleted {item}"));
        }
        keep_parent(item)
    });
    Ok(())
}

/// On S3, a folder would vanish with the last thing in it.
fn keep_parent(gone: &Item) -> io::Result<()> {
    match gone.location.parent().filter(Location::is_on_s3) {
        Some(parent) if parent.find()?.is_none() => parent.make_folders(),
        _ => Ok(()),
    }
}

fn number(shell: &Shell, key: &str) -> io::Result<Option<f64>> {
    let parse =
        |text: String| text.parse().map_err(|_| io::Error::other(format!("{key} is {text:?}, not a number")));
    shell.storage.setting(key)?.map(parse).transpose()
}

/// Says whether the site keeps what is removed, and so has it now.
fn move_to_trash(shell: &Shell, item: &Item) -> io::Result<bool> {
    let location = &item.location;
    let refusal = |why: String| io::Error::other(format!("{why}. Consider using -skipTrash option"));
    let announce = |kept: Location| {
        log::info("fs.TrashPolicyDefault", &format!("Moved: '{location}' to trash at: {kept}"));
        true
    };
    if let Some(kept) = location.move_to_trash().map_err(|cause| refusal(cause.to_string()))? {
        return Ok(announce(kept));
    }
    if !number(shell, TRASH_INTERVAL)?.is_some_and(|minutes| minutes > 0.0) {
        return Ok(false);
    }
    let home = match location.local_path() {
        Some(path) if path == location.path() => {
            Location::local(std::env::home_dir().ok_or_else(|| refusal("There is no home folder".into()))?)?
        }
        _ => root_of(location).join("user").join(shell.storage.user()),
    };
    let trash = home.join(".Trash");
    if location.path().starts_with(trash.path()) {
        return Ok(false);
    }
    if trash.path().starts_with(location.path()) {
        return Err(refusal(format!("Cannot move \"{location}\" to the trash, as it contains the trash")));
    }
    keep(location, &trash).map(announce).map_err(|cause| refusal(format!("Failed to move to trash: {cause}")))
}

/// A name that is taken, by an earlier file or as a folder, gets the time added.
fn keep(location: &Location, trash: &Location) -> io::Result<Location> {
    if trash.find()?.is_none() {
        trash.make_folders()?;
        trash.set_mode(0o700)?;
    }
    let now = now_millis().to_string();
    let (mut kept, mut names) = (trash.join("Current"), location.path().iter().skip(1).peekable());
    while let Some(name) = names.next() {
        kept.make_folders()?;
        let (mut name, is_last) = (name.to_owned(), names.peek().is_none());
        while Item::at("", kept.join(&name))
            .map(|there| there.found.is_some() && (is_last || !there.is_folder()))?
        {
            name.push(&now);
        }
        kept = kept.join(name);
    }
    location.rename(&kept).map(|()| kept)
}

fn is_confirmed(shell: &Shell, item: &Item) -> io::Result<bool> {
    let (limit, files) = (number(shell, SAFE_LIMIT)?.unwrap_or(DEFAULT_SAFE_LIMIT), Totals::of(item)?.files);
    if limit <= 0.0 || files as f64 <= limit {
        return Ok(true);
    }
    note(&format!("Proceed deleting {files} files? (Y or N)"));
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    let is_confirmed = matches!(&*answer.trim().to_lowercase(), "y" | "yes");
    if !is_confirmed {
        note("Delete aborted at user request.");
    }
    Ok(is_confirmed)
}

pub fn rmdir(shell: &mut Shell, arguments: Arguments) -> Result<(), Fault> {
    shell.each_operand(arguments.operands, |_, item| {
        item.status()?;
        if !item.is_folder() {
            Err(item.error(NOT_FOLDER))
        } else if item.children()?.is_empty() {
            item.location.remove().and_then(|()| keep_parent(item))
        } else if arguments.has("-ignore-fail-on-non-empty") {
            Ok(())
        } else {
            Err(item.error("Directory is not empty"))
        }
    })
}

pub fn mv(shell: &mut Shell, arguments: Arguments) -> Result<(), Fault> {
    let (operands, destination) = arguments.sources_and_destination();
    let destination = Destination::find(shell, destination)?;
    let sources = shell.expand(operands);
    destination.admit(sources.len(), false)?;
    shell.each(sources, |_, source| {
        let target = destination.target(source)?;
        let elsewhere = || source.error("Does not match target filesystem");
        // A local folder that stands in for HDFS is another file system than the disk that it is on.
        if root_of(&source.location).local_path() != root_of(&target.location).local_path() {
            return Err(elsewhere());
        }
        if target.found.is_some() {
            return Err(target.error(EXISTS));
        }
        (source.location.rename(&target.location))
            .map_err(|cause| if cause.kind() == ErrorKind::CrossesDevices { elsewhere() } else { cause })?;
        keep_parent(source)
    });
    Ok(())
}
