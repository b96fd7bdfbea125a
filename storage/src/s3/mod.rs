//! A bucket of S3 as a tree: a folder is a prefix that some key has, or the empty object `folder/`.

mod client;
mod commit;
pub(crate) mod profile;
mod settings;
mod upload;

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::time::SystemTime;

use bytes::Bytes;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{GetOptions, ListResult, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use reqwest::Method;
use xxhash_rust::xxh3::xxh3_64;

pub(crate) use client::Client;
pub use commit::PendingOutput;
pub(crate) use commit::{CLAIM, create_staged};
pub(crate) use settings::Settings;

use crate::remote::{ReadAhead, failure, wait};
use crate::status::Ownership;
use crate::store::{Store, changed};
use crate::{Kind, Location, Reader, SUCCESS, Status, Version, Writer, in_parallel, invalid};
use client::explain;
use upload::Upload;

const KEYS_PER_DELETE: usize = 1000;
/// EMR and older Hadoop mark the folder `a` with the empty object `a_$folder$`.
const OLD_MARKER: &str = "_$folder$";

fn key(at: &Location) -> io::Result<Path> {
    let parsed = at.path().to_str().and_then(|path| Path::parse(path).ok());
    parsed.ok_or_else(|| invalid("a key must be UTF-8, without control characters".into()))
}

fn version_of(object: &ObjectMeta) -> Version {
    let tagged = object.e_tag.as_ref().map(|tag| xxh3_64(tag.trim_matches('"').as_bytes()) as i64);
    Version { length: object.size, stamp: tagged.unwrap_or(object.last_modified.timestamp()) }
}

/// Of an object, or else of a folder. The modes are those that Hadoop shows.
fn status(location: Location, object: Option<&ObjectMeta>) -> Status {
    Status {
        location,
        kind: if object.is_some() { Kind::File } else { Kind::Folder },
        version: object.map(version_of).unwrap_or_default(),
        modified: object.map_or(SystemTime::UNIX_EPOCH, |object| object.last_modified.into()),
        mode: if object.is_some() { 0o666 } else { 0o777 },
        replication: 1,
        block_size: None,
        ownership: Ownership::Anyone,
        identity: None,
    }
}

impl Client {
    fn head(&self, key: &Path) -> io::Result<Option<ObjectMeta>> {
        match wait(self.call(|| self.store.head(key))) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            object => object.map(Some),
        }
    }

    fn get(&self, key: &Path) -> io::Result<Option<Bytes>> {
        match wait(self.call(|| self.store.get(key).and_then(|object| object.bytes()))) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            content => content.map(Some),
        }
    }

    fn put(&self, key: &Path, content: impl Into<Bytes>, mode: PutMode) -> io::Result<()> {
        let content = content.into();
        wait(self.call(|| self.store.put_opts(key, content.clone().into(), mode.clone().into()))).map(drop)
    }

    fn delete(&self, keys: &[Path]) -> io::Result<()> {
        keys.chunks(KEYS_PER_DELETE).try_for_each(|keys| {
            let listed = || stream::iter(keys.to_vec()).map(Ok).boxed();
            wait(self.call(|| self.store.delete_stream(listed()).try_collect::<Vec<_>>())).map(drop)
        })
    }

    /// What is directly in a folder, with its own marker, or only the first of that. A page may be empty
    /// though more follow.
    fn entries(&self, folder: &Path, is_one_enough: bool) -> io::Result<ListResult> {
        let prefix = Some(format!("{folder}/")).filter(|prefix| prefix != "/");
        let mut options = PaginatedListOptions {
            delimiter: Some("/".into()),
            max_keys: is_one_enough.then_some(1),
            ..PaginatedListOptions::default()
        };
        let mut all =
            ListResult { common_prefixes: Vec::new(), objects: Vec::new(), extensions: Default::default() };
        loop {
            let page = wait(self.call(|| self.store.list_paginated(prefix.as_deref(), options.clone())))?;
            all.objects.extend(page.result.objects);
            all.common_prefixes.extend(page.result.common_prefixes);
            options.page_token = page.page_token;
            if options.page_token.is_none() || is_one_enough && !is_empty(&all) {
                return Ok(all);
            }
        }
    }

    /// The objects in and below a folder, and those folders that have a marker.
    fn tree(&self, folder: &Location) -> io::Result<(Vec<Path>, Vec<Path>)> {
        let (mut objects, mut marked, mut level) = (Vec::new(), Vec::new(), vec![key(folder)?]);
        while !level.is_empty() {
            let list = |prefix: Path| self.entries(&prefix, false).map(|entries| (prefix, entries));
            for (prefix, entries) in in_parallel(folder, std::mem::take(&mut level), list)? {
                for ObjectMeta { location, .. } in entries.objects {
                    if location == prefix { &mut marked } else { &mut objects }.push(location);
                }
                level.extend(entries.common_prefixes.into_iter().filter(|below| *below != prefix));
            }
        }
        Ok((objects, marked))
    }

    fn remove_tree(&self, folder: &Location) -> io::Result<()> {
        let (objects, marked) = self.tree(folder)?;
        self.delete(&objects)?;
        in_parallel(folder, marked, |marked| wait(self.send_marker(Method::DELETE, &marked)))?;
        Ok(())
    }

    /// Deletes an empty object that has a folder's own name, and would be a file once the folder is gone.
    fn remove_namesake(&self, folder: &Path) -> io::Result<()> {
        let empty = self.head(folder)?.filter(|object| object.size == 0);
        self.delete(empty.map(|object| object.location).as_slice())
    }

    fn refuse_existing(&self, at: &Location) -> io::Result<()> {
        match self.status(at) {
            Ok(_) => Err(failure(ErrorKind::AlreadyExists, "something is there already")),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            Err(error) => Err(error),
        }
    }
}

fn is_empty(entries: &ListResult) -> bool {
    entries.objects.is_empty() && entries.common_prefixes.is_empty()
}

fn missing() -> io::Error {
    failure(ErrorKind::NotFound, "no key is, or starts with, that")
}

impl Store for Client {
    fn bucket(&self) -> Option<&Client> {
        Some(self)
    }

    fn status(&self, at: &Location) -> io::Result<Status> {
        let key = key(at)?;
        if at.parent().is_none() {
            return self.entries(&key, true).map(|_| status(at.clone(), None));
        }
        // An answer to HEAD has no body, so the listing explains a refusal better.
        let object = self.head(&key).or_else(|error| match error.kind() {
            ErrorKind::PermissionDenied => self.entries(&key, true).and(Err(error)),
            _ => Err(error),
        })?;
        // Some tools mark a folder with an empty object of its own name.
        let may_be_folder = object.as_ref().is_none_or(|object| object.size == 0);
        match (may_be_folder && !is_empty(&self.entries(&key, true)?), object) {
            (true, _) => Ok(status(at.clone(), None)),
            (false, Some(object)) => Ok(status(at.clone(), Some(&object))),
            (false, None) => Err(missing()),
        }
    }

    fn list(&self, folder: &Location, keep: &dyn Fn(&OsStr) -> bool) -> io::Result<Vec<Status>> {
        let prefix = key(folder)?;
        let entries = self.entries(&prefix, false)?;
        if is_empty(&entries) && folder.parent().is_some() {
            return Err(missing());
        }
        let folders: HashSet<_> = entries.common_prefixes.iter().collect();
        let is_marker = |ObjectMeta { location, size, .. }: &ObjectMeta| {
            *size == 0 && (folders.contains(location) || location.as_ref().ends_with(OLD_MARKER))
        };
        let objects = entries.objects.iter().filter(|object| !is_marker(object));
        let objects = objects.map(|object| (&object.location, Some(object)));
        let all = objects.chain(entries.common_prefixes.iter().map(|below| (below, None)));
        let describe = |(key, object): (&Path, _)| {
            let name = key.filename().filter(|name| *key != prefix && keep(name.as_ref()))?;
            Some(status(folder.join(name), object))
        };
        Ok(all.filter_map(describe).collect())
    }

    fn open(&self, file: &Location, version: Version, wanted: Range<u64>) -> io::Result<Reader> {
        let (client, key) = (self.clone(), key(file)?);
        let request = move |range: Range<u64>| {
            let (client, key) = (client.clone(), key.clone());
            let content = async move {
                let options = GetOptions { range: Some(range.into()), ..GetOptions::default() };
                let object = client.call(|| client.store.get_opts(&key, options.clone())).await?;
                // The library resumes a body that breaks off, as long as the ETag stays.
                match version_of(&object.meta) == version {
                    true => Ok(object.into_stream().map_err(explain)),
                    false => Err(changed()),
                }
            };
            content.try_flatten_stream().boxed()
        };
        Ok(Box::new(ReadAhead::start(request, version.length, wanted, self.allowance)?))
    }

    fn create(&self, file: &Location) -> io::Result<Writer> {
        self.refuse_existing(file).and_then(|()| self.replace(file))
    }

    fn replace(&self, file: &Location) -> io::Result<Writer> {
        Ok(Box::new(Upload::new(self.clone(), key(file)?)))
    }

    fn make_folder(&self, at: &Location, with_parents: bool) -> io::Result<()> {
        match self.refuse_existing(at) {
            Err(error) if with_parents && error.kind() == ErrorKind::AlreadyExists => {
                if self.status(at)?.kind == Kind::Folder { Ok(()) } else { Err(error) }
            }
            free => free.and_then(|()| wait(self.send_marker(Method::PUT, &key(at)?))),
        }
    }

    fn rename(&self, from: &Location, to: &Location) -> io::Result<()> {
        let (kind, old, new) = (self.status(from)?.kind, key(from)?, key(to)?);
        self.refuse_existing(to)?;
        if to.path().starts_with(from.path()) {
            return Err(invalid(format!("{to} is within it")));
        }
        let (objects, marked) =
            if kind == Kind::Folder { self.tree(from)? } else { (vec![old.clone()], Vec::new()) };
        let moved =
            |key: &Path| Path::from_iter(new.parts().chain(key.prefix_match(&old).into_iter().flatten()));
        let copy = |key: &Path| {
            let target = moved(key);
            wait(self.call(|| self.store.copy(key, &target)))
        };
        // Neither folder may look whole while it is not.
        let (successes, others): (Vec<_>, _) =
            objects.into_iter().partition(|key| key.filename() == Some(SUCCESS));
        in_parallel(from, others.iter().collect(), copy)?;
        in_parallel(from, successes.iter().collect(), copy)?;
        self.delete(&successes).and_then(|()| self.delete(&others))?;
        if kind == Kind::Folder {
            self.remove_namesake(&old)?;
        }
        marked.iter().try_for_each(|folder| {
            wait(self.send_marker(Method::PUT, &moved(folder)))
                .and_then(|()| wait(self.send_marker(Method::DELETE, folder)))
        })
    }

    fn remove(&self, at: &Location, with_content: bool) -> io::Result<()> {
        if self.status(at)?.kind == Kind::File {
            return self.delete(&[key(at)?]);
        }
        if !with_content && !self.list(at, &|_| true)?.is_empty() {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        self.remove_tree(at)?;
        self.remove_namesake(&key(at)?)
    }

    // As with Hadoop's S3A, these succeed, so that a copy that preserves them works.
    fn set_mode(&self, _: &Location, _: u32) -> io::Result<()> {
        Ok(())
    }

    fn set_modified(&self, _: &Location, _: SystemTime) -> io::Result<()> {
        Ok(())
    }

    fn set_owner(&self, _: &Location, _: Option<&str>, _: Option<&str>) -> io::Result<()> {
        Ok(())
    }
}
