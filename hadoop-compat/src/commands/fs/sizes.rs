//! The verbs that add up: `du` and `count`.

use std::io;

use ryarn_storage::in_parallel;

use super::item::Item;
use super::{Arguments, Fault, Shell};

/// All that is in and below an item.
#[derive(Default)]
pub struct Totals {
    folders: u64,
    pub files: u64,
    bytes: u64,
    bytes_with_replicas: u64,
}

impl Totals {
    /// It goes a level at a time, so that a remote store lists many folders at once. Only folders are kept.
    pub fn of(item: &Item) -> io::Result<Self> {
        let (mut totals, mut level) = Self::of_items(vec![item.clone()])?;
        while !level.is_empty() {
            let look_into = |folder: Item| Self::of_items(folder.descend()?);
            for (found, folders) in in_parallel(&item.location, std::mem::take(&mut level), look_into)? {
                totals.add(found);
                level.extend(folders);
            }
        }
        Ok(totals)
    }

    /// Counts the items themselves, and gives the folders among them.
    fn of_items(items: Vec<Item>) -> io::Result<(Self, Vec<Item>)> {
        let (folders, files): (Vec<_>, Vec<_>) = items.into_iter().partition(Item::is_folder);
        let mut totals = Self { folders: folders.len() as u64, ..Self::default() };
        for file in &files {
            let status = file.status()?;
            let bytes = status.version.length;
            let bytes_with_replicas = bytes.saturating_mul(status.replication.into());
            totals.add(Self { folders: 0, files: 1, bytes, bytes_with_replicas });
        }
        Ok((totals, folders))
    }

    fn add(&mut self, more: Self) {
        self.folders += more.folders;
        self.files += more.files;
        self.bytes = self.bytes.saturating_add(more.bytes);
        self.bytes_with_replicas = self.bytes_with_replicas.saturating_add(more.bytes_with_replicas);
    }
}

/// `1536` or, in short, `1.5 K`.
pub fn size_text(size: u64, short: bool) -> String {
    if !short || size < 1024 {
        return size.to_string();
    }
    let power = size.ilog2() / 10;
    let unit = |power: u32| char::from(b"KMGTPE"[power as usize - 1]);
    if size.trailing_zeros() >= power * 10 {
        return format!("{} {}", size >> (power * 10), unit(power));
    }
    // Java rounds halves up.
    match ((u128::from(size) * 20) >> (power * 10)).div_ceil(2) {
        10_240 => format!("1.0 {}", unit(power + 1)),
        tenths => format!("{}.{} {}", tenths / 10, tenths % 10, unit(power)),
    }
}

pub fn du(shell: &mut Shell, arguments: Arguments) -> Result<(), Fault> {
    let mut rows = Vec::new();
    let mut add = |_: &mut Shell, item: &Item| {
        let Totals { bytes, bytes_with_replicas, .. } = Totals::of(item)?;
        let [bytes, with_replicas] =
            [bytes, bytes_with_replicas].map(|size| size_text(size, arguments.has("h")));
        rows.push([bytes, with_replicas, item.to_string()]);
        Ok(())
    };
    shell.each_operand(arguments.operands_or_current(), |shell, item| {
        let items =
            if item.is_folder() && !arguments.has("s") { item.children()? } else { vec![item.clone()] };
        shell.each(items, &mut add);
        Ok(())
    })?;
    if arguments.has("v") && !rows.is_empty() {
        rows.insert(0, ["SIZE", "DISK_SPACE_CONSUMED_WITH_ALL_REPLICAS", "FULL_PATH_NAME"].map(String::from));
    }
    let [first, second] = [0, 1].map(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    for [bytes, with_replicas, name] in rows {
        shell.out.line(format!("{bytes:first$}  {with_replicas:second$}  {name}"));
    }
    Ok(())
}

pub fn count(shell: &mut Shell, arguments: Arguments) -> Result<(), Fault> {
    let row = |[folders, files, bytes]: [&str; 3], name: &str| {
        format!("{folders:>12} {files:>12} {bytes:>18} {name}")
    };
    if arguments.has("v") {
        shell.out.line(row(["DIR_COUNT", "FILE_COUNT", "CONTENT_SIZE"], "PATHNAME"));
    }
    shell.each_operand(arguments.operands, |shell, item| {
        let Totals { folders, files, bytes, .. } = Totals::of(item)?;
        let cells = [folders, files, bytes].map(|number| size_text(number, arguments.has("h")));
        shell.out.line(row(cells.each_ref().map(String::as_str), &item.to_string()));
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_sizes_are_rounded_as_in_java() {
        let sizes = [1023, 1024, 1025, 1280, (1 << 20) - 1, 3 << 30, u64::MAX];
        assert_eq!(
            sizes.map(|size| size_text(size, true)),
            ["1023", "1 K", "1.0 K", "1.3 K", "1.0 M", "3 G", "16.0 E"]
        );
    }
}
