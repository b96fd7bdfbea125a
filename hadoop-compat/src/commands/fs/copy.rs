//! The verbs that copy. A file appears whole, and replaces another only then.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::time::SystemTime;

use ryarn_storage::{Kind, Location, Status, failed_to, in_parallel, sync_folder};
use uuid::Uuid;

use super::destination::{Destination, identical};
use super::item::{EXISTS, IS_FOLDER, Item, NOT_FOLDER, real_name};
use super::read::{BUFFER_BYTES, open};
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
        shell.each(sources, |shell, source| self.copy(shell, source, &destination.target(source)?));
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
            preserve(source.status()?, &target.location)?;
        }
        if is_whole { self.finish(source, target) } else { Ok(()) }
    }

    fn copy_content(self, shell: &mut Shell, source: &Item, target: &Item) -> io::Result<()> {
        let (folders, files) = source.descend()?.into_iter().partition(Item::is_folder);
        let copy_file = |file: Item| match file.status()?.kind {
            Kind::File => self.copy_file(&file, &target.child_like(&file.location)?),
            // A pipe that nobody named would block for ever.
            _ => Err(file.error("Operation not supported")),
        };
        let remote = if source.location.local_path().is_none() { source } else { target };
        for outcome in in_parallel(&remote.location, files, |file| io::Result::Ok(copy_file(file)))? {
            shell.attempt(outcome);
        }
        shell.each(folders, |shell, folder| self.copy(shell, folder, &target.child_like(&folder.location)?));
        Ok(())
    }

    fn copy_file(self, source: &Item, target: &Item) -> io::Result<()> {
        self.check(target)?;
        if self.removes_sources && real_name(&source.location) == real_name(&target.location) {
            return Err(identical(source, target));
        }
        let like = self.preserves.then_some(source.status()?);
        write_whole(target, like, |file| pour(source, file))?;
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
            let folder = target.location.parent().and_then(|folder| folder.local_path());
            folder.as_deref().map(sync_folder).transpose()?;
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
        Ok(write_whole(&target, None, |file| pour_stream(io::stdin(), file))?)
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

fn pour(source: &Item, file: &mut dyn Write) -> io::Result<()> {
    let poured = pour_stream(open(source, 0, u64::MAX)?, file);
    poured.map_err(|cause| source.error(&format!("cannot copy it: {cause}")))
}

fn pour_stream(content: impl Read, file: &mut dyn Write) -> io::Result<()> {
    io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, content), file).map(drop)
}

fn preserve(source: &Status, target: &Location) -> io::Result<()> {
    target.set_modified(source.modified)?;
    target.set_mode(source.mode & 0o1777)
}

/// Writes a draft that jobs do not see, and then gives it the target's name.
fn write_whole(
    target: &Item,
    like: Option<&Status>,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let is_replaced_whole = target.found.is_some() && target.location.is_on_s3();
    let write = |location: &Location| {
        let mut file = if is_replaced_whole { location.replace() } else { location.create() }?;
        // What is private stays so meanwhile.
        like.map(|source| location.set_mode(source.mode & 0o777 | 0o600)).transpose()?;
        fill(&mut file)?;
        file.finish()?;
        like.map_or(Ok(()), |source| preserve(source, location))
    };
    let location = &target.location;
    if location.is_on_s3() {
        return write(location);
    }
    let folder = location.parent().ok_or_else(|| target.error(IS_FOLDER))?;
    let draft = folder.join(format!(".{}._COPYING_", Uuid::new_v4()));
    let discard = |_: &io::Error| drop(draft.remove());
    write(&draft).inspect_err(discard)?;
    match (&target.found, draft.local_path().zip(location.local_path())) {
        (None, _) => draft.rename(location).inspect_err(discard),
        (_, Some((from, to))) => {
            fs::rename(from, &to).map_err(failed_to("replace", &to)).inspect_err(discard)
        }
        (_, None) => {
            location.remove().inspect_err(discard)?;
            // Should this fail, the draft is all that is left, and the error names it.
            draft.rename(location)
        }
    }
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
    let fill = |file: &mut dyn Write| {
        for source in sources.iter().filter(|source| !source.is_folder()) {
            let is_empty = source.status()?.version.length == 0;
            if !is_empty {
                pour(source, file)?;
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
    Ok(write_whole(&target, old.as_ref(), fill)?)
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
        pour_stream(io::stdin(), &mut file)?;
    }
    sources.iter().try_for_each(|source| pour(source, &mut file))?;
    Ok(file.finish().map(drop)?)
}
