//! The verbs that copy. A file appears whole, and replaces another only then.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::time::SystemTime;

use ryarn_storage::{Kind, Location, Sink, WriteOptions, failed_to, in_parallel};

use super::destination::{Destination, identical};
use super::item::{EXISTS, IS_FOLDER, Item, NOT_FOLDER, real_name};
use super::{Arguments, Fault, Shell};

const STDIN: &str = "-";

#[derive(Clone, Copy)]
struct Copier {
    replaces: bool,
    preserves: bool,
    removes_sources: bool,
}

impl Copier {
    fn new(arguments: &Arguments) -> Self {
        Self { replaces: arguments.has("f"), preserves: arguments.has("p"), removes_sources: false }
    }

    fn copy_all(self, shell: &mut Shell, sources: Vec<Item>, destination: &Destination) -> Result<(), Fault> {
        destination.admit(sources.len(), self.replaces)?;
        Ok(self.copy_each(shell, sources, &destination.item, |source| destination.target(source))?)
    }

    /// Copies remote files many at once. Folders follow in turn, and so does whatever would meet an earlier
    /// source of the same name.
    fn copy_each(
        self,
        shell: &mut Shell,
        sources: Vec<Item>,
        into: &Item,
        target_of: impl Fn(&Item) -> io::Result<Item> + Sync,
    ) -> io::Result<()> {
        let remote = sources.iter().find(|source| source.location.local_path().is_none());
        let place = remote.unwrap_or(into).location.clone();
        let mut names = HashSet::new();
        let (at_once, in_turn) = sources
            .into_iter()
            .partition(|source| names.insert(source.location.name().to_owned()) && !source.is_folder());
        let copy_file = |file: Item| target_of(&file).and_then(|target| self.copy_file(&file, &target));
        for outcome in in_parallel(&place, at_once, |file| io::Result::Ok(copy_file(file)))? {
            shell.attempt(outcome);
        }
        shell.each(in_turn, |shell, source| self.copy(shell, source, &target_of(source)?));
        Ok(())
    }

    fn copy(self, shell: &mut Shell, source: &Item, target: &Item) -> io::Result<()> {
        if !source.is_folder() {
            return self.copy_file(source, target);
        }
        match target.found {
            None => target.location.make_folders()?,
            Some(_) if !target.is_folder() => return Err(target.error(NOT_FOLDER)),
            Some(_) if self.removes_sources => return Err(target.error(EXISTS)),
            Some(_) => {}
        }
        // Moving a link must not empty the folder that it leads to.
        let inner = Self { removes_sources: self.removes_sources && !source.is_link(), ..self };
        let had_failed = std::mem::take(&mut shell.has_failed);
        let content = inner.copy_content(shell, source, target);
        shell.attempt(content);
        let is_whole = !shell.has_failed;
        shell.has_failed |= had_failed;
        if self.preserves {
            target.location.set_time_and_mode(source.status()?)?;
        }
        if is_whole { self.finish(source, target) } else { Ok(()) }
    }

    fn copy_content(self, shell: &mut Shell, source: &Item, target: &Item) -> io::Result<()> {
        // A pipe that nobody named would block for ever.
        let is_special = |item: &Item| item.found.as_ref().is_some_and(|status| status.kind == Kind::Other);
        let (special, content) = source.descend()?.into_iter().partition(is_special);
        shell.each(special, |_, item| Err(item.error("Operation not supported")));
        self.copy_each(shell, content, target, |item| target.child_like(&item.location))
    }

    fn copy_file(self, source: &Item, target: &Item) -> io::Result<()> {
        self.check(target)?;
        if self.removes_sources && real_name(&source.location) == real_name(&target.location) {
            return Err(identical(source, target));
        }
        let status = source.status()?;
        let options = WriteOptions {
            replaces: target.found.is_some(),
            syncs: self.removes_sources,
            like: self.preserves.then_some(status),
        };
        target.location.write_whole(options, |file| file.copy_file(status))?;
        self.finish(source, target)
    }

    fn check(self, target: &Item) -> io::Result<()> {
        match &target.found {
            Some(status) if !self.replaces || status.kind != Kind::File => Err(target.error(EXISTS)),
            _ => Ok(()),
        }
    }

    fn finish(self, source: &Item, target: &Item) -> io::Result<()> {
        if self.removes_sources {
            // The copy's name must be as durable as the source's end.
            target.location.parent().map_or(Ok(()), |folder| folder.sync_folder())?;
            source.location.remove()?;
        }
        Ok(())
    }

    fn put(self, shell: &mut Shell, arguments: &Arguments) -> Result<(), Fault> {
        let (operands, destination) = arguments.sources_and_destination();
        let destination = Destination::find(shell, destination)?;
        if operands != [STDIN] {
            let sources = operands.iter().map(|operand| local_source(operand)).collect::<io::Result<_>>()?;
            return self.copy_all(shell, sources, &destination);
        }
        let mut target = destination.item;
        if target.is_folder() {
            target = target.child_like(&Location::local(STDIN)?)?;
        }
        self.check(&target)?;
        make_parents(&target)?;
        let options = WriteOptions { replaces: target.found.is_some(), syncs: true, like: None };
        Ok(target.location.write_whole(options, |file| file.copy_stream(io::stdin()))?)
    }
}

/// Hadoop takes a space in a local name only as `%20`, so scripts write that.
fn local_source(operand: &str) -> io::Result<Item> {
    let item = Item::local(operand)?;
    if item.found.is_some() { Ok(item) } else { Item::local(&operand.replace("%20", " ")) }
}

fn make_parents(target: &Item) -> io::Result<()> {
    let parent = target.location.parent().filter(|parent| !parent.is_on_s3());
    parent.map_or(Ok(()), |parent| parent.make_folders())
}

pub fn cp(shell: &mut Shell, arguments: Arguments) -> Result<(), Fault> {
    let (operands, destination) = arguments.sources_and_destination();
    let destination = Destination::find(shell, destination)?;
    let sources = shell.expand(operands);
    Copier::new(&arguments).copy_all(shell, sources, &destination)
}

pub fn get(shell: &mut Shell, arguments: Arguments) -> Result<(), Fault> {
    let (operands, destination) = arguments.sources_and_destination();
    let destination = Destination::new(destination, Item::local(destination)?);
    let sources = shell.expand(operands);
    Copier::new(&arguments).copy_all(shell, sources, &destination)
}

pub fn put(shell: &mut Shell, arguments: Arguments) -> Result<(), Fault> {
    Copier::new(&arguments).put(shell, &arguments)
}

pub fn move_from_local(shell: &mut Shell, arguments: Arguments) -> Result<(), Fault> {
    Copier { removes_sources: true, ..Copier::new(&arguments) }.put(shell, &arguments)
}

pub fn getmerge(shell: &mut Shell, arguments: Arguments) -> Result<(), Fault> {
    let (operands, destination) = arguments.sources_and_destination();
    let target = Item::local(destination)?;
    if target.is_folder() {
        return Err(target.error(IS_FOLDER).into());
    }
    let mut sources = Vec::new();
    shell.each_to_read(operands, |_, item| {
        item.status()?;
        match item.is_folder() {
            true => sources.extend(item.children()?.into_iter().filter(|child| !child.is_checksum())),
            false => sources.push(item.clone()),
        }
        Ok(())
    })?;
    if shell.has_failed {
        return Ok(());
    }
    let fill = |file: &mut dyn Sink| {
        for source in sources.iter().filter(|source| !source.is_folder()) {
            let is_empty = source.status()?.version.length == 0;
            if !is_empty {
                file.copy_file(source.status()?)?;
            }
            if arguments.has("nl") && !(is_empty && arguments.has("skip-empty-file")) {
                file.write_all(b"\n")?;
            }
        }
        Ok(())
    };
    // Such as /dev/stdout, which must be written to and not replaced.
    if target.is_link() || target.found.as_ref().is_some_and(|status| status.kind == Kind::Other) {
        let (path, real) = (target.location.path(), real_name(&target.location));
        if let Some(source) = sources.iter().find(|source| real_name(&source.location) == real) {
            return Err(identical(source, &target).into());
        }
        return Ok(fill(&mut File::create(path).map_err(failed_to("write to", path))?)?);
    }
    make_parents(&target)?;
    let mut old = target.found.clone();
    old.iter_mut().for_each(|old| old.modified = SystemTime::now());
    let options = WriteOptions { replaces: old.is_some(), syncs: false, like: old.as_ref() };
    Ok(target.location.write_whole(options, fill)?)
}

pub fn append(shell: &mut Shell, arguments: Arguments) -> Result<(), Fault> {
    let (operands, destination) = arguments.sources_and_destination();
    let target = Destination::find(shell, destination)?.item;
    let files = if operands == [STDIN] { &[] } else { operands };
    let sources = files.iter().map(|operand| Item::local(operand)).collect::<io::Result<Vec<_>>>()?;
    for source in &sources {
        source.file()?;
        if real_name(&source.location) == real_name(&target.location) {
            return Err(identical(source, &target).into());
        }
    }
    let mut file = match &target.found {
        Some(_) => target.file().and_then(|_| target.location.append())?,
        None => make_parents(&target).and_then(|()| target.location.create())?,
    };
    if sources.is_empty() {
        file.copy_stream(io::stdin())?;
    }
    sources.iter().try_for_each(|source| file.copy_file(source.file()?))?;
    Ok(file.finish().map(drop)?)
}
