//! The verbs that print what is in files: `cat`, `text`, `head` and `tail`.

use std::io::{self, Read};
use std::time::Duration;

use ryarn_storage::Reader;

use super::item::Item;
use super::{Arguments, Fault, Shell};

/// How much `head` and `tail` print.
const GLIMPSE: u64 = 1024;
const FOLLOW_PAUSE_MILLIS: u64 = 5000;

/// Reads a file from `start`, and fetches no further ahead than `end`.
fn open(item: &Item, start: u64, end: u64) -> io::Result<Reader> {
    item.location.open_version(item.file()?.version, start..end)
}

fn print(shell: &mut Shell, item: &Item, content: impl Read) -> io::Result<u64> {
    shell.out.copy(content).map_err(|cause| item.error(&cause.to_string()))
}

pub fn cat(shell: &mut Shell, arguments: Arguments) -> Result<(), Fault> {
    shell.each_to_read(arguments.operands, |shell, item| {
        print(shell, item, open(item, 0, u64::MAX)?).map(drop)
    })
}

pub fn text(shell: &mut Shell, arguments: Arguments) -> Result<(), Fault> {
    shell.each_to_read(arguments.operands, |shell, item| {
        let printed = ryarn_mapreduce::streaming::read_as_text(item.file()?, &mut |text| {
            shell.out.bytes(text);
            shell.out.is_open()
        });
        printed.map_err(|cause| item.error(&format!("{cause:#}")))
    })
}

pub fn head(shell: &mut Shell, arguments: Arguments) -> Result<(), Fault> {
    shell.each_operand(arguments.operands, |shell, item| {
        print(shell, item, open(item, 0, GLIMPSE)?.take(GLIMPSE)).map(drop)
    })
}

pub fn tail(shell: &mut Shell, arguments: Arguments) -> Result<(), Fault> {
    let pause = arguments.value("s").map_or(Ok(FOLLOW_PAUSE_MILLIS), str::parse);
    let pause = pause.map_err(|_| Fault::Misuse("-s takes a number of milliseconds".into()))?;
    shell.each_operand(arguments.operands, |shell, item| {
        let mut offset = item.file()?.version.length.saturating_sub(GLIMPSE);
        offset += print(shell, item, open(item, offset, u64::MAX)?)?;
        while arguments.has("f") && shell.out.is_open() {
            shell.out.flush();
            std::thread::sleep(Duration::from_millis(pause.max(1)));
            let item = Item::at(&item.name, item.location.clone())?;
            offset = offset.min(item.file()?.version.length);
            offset += print(shell, &item, open(&item, offset, u64::MAX)?)?;
        }
        Ok(())
    })
}
