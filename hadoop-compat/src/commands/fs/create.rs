//! The verbs that make empty things: `mkdir`, `touchz` and `touch`.

use std::io;
use std::time::SystemTime;

use chrono::{Local, NaiveDateTime};

use super::item::{EXISTS, Item, NOT_FOLDER, NOT_FOUND};
use super::{Arguments, Fault, Shell};

pub fn mkdir(shell: &mut Shell, arguments: Arguments) -> Result<(), Fault> {
    let with_parents = arguments.has("p");
    shell.each_operand(arguments.operands, |_, item| match (&item.found, item.location.parent()) {
        (Some(_), _) if !item.is_folder() => Err(item.error(NOT_FOLDER)),
        (Some(_), _) if with_parents => Ok(()),
        (Some(_), _) => Err(item.error(EXISTS)),
        (None, Some(parent)) if !with_parents && parent.find()?.is_none() => {
            Err(io::Error::other(format!("`{parent}': {NOT_FOUND}")))
        }
        (None, _) => item.location.make_folders(),
    })
}

fn create_empty(item: &Item) -> io::Result<()> {
    item.require_parent()?;
    item.location.create()?.finish().map(drop)
}

pub fn touchz(shell: &mut Shell, arguments: Arguments) -> Result<(), Fault> {
    shell.each_operand(arguments.operands, |_, item| match &item.found {
        None => create_empty(item),
        Some(_) if item.file()?.version.length > 0 => Err(item.error("Not a zero-length file")),
        Some(_) if item.location.is_on_s3() => Ok(()),
        Some(_) => item.location.set_modified(SystemTime::now()),
    })
}

pub fn touch(shell: &mut Shell, arguments: Arguments) -> Result<(), Fault> {
    let parse = |text: &str| {
        let time = NaiveDateTime::parse_from_str(text, "%Y%m%d:%H%M%S").ok();
        let time = time.and_then(|time| time.and_local_timezone(Local).earliest());
        time.map(SystemTime::from).ok_or_else(|| {
            Fault::Misuse(format!(
                "Unable to parse the specified timestamp {text}. The expected format is yyyyMMdd:HHmmss"
            ))
        })
    };
    let time = arguments.value("t").map(parse).transpose()?;
    shell.each_operand(arguments.operands, |_, item| match &item.found {
        None if arguments.has("c") => Ok(()),
        None => {
            create_empty(item).and_then(|()| time.map_or(Ok(()), |time| item.location.set_modified(time)))
        }
        Some(_) => item.location.set_modified(time.unwrap_or_else(SystemTime::now)),
    })
}
