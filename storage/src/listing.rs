//! Finding the files that a location or a glob names.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::parallel::in_parallel;
use crate::s3::CLAIM;
use crate::{Kind, Location, SUCCESS, Status, braces, invalid};

/// Lists what a filter of names accepts in a folder.
type Lister = fn(&Location, &dyn Fn(&OsStr) -> bool) -> io::Result<Vec<Status>>;

impl Location {
    /// What this names as a glob, in name order. A path that exists is never taken for a glob.
    pub fn glob(&self) -> io::Result<Vec<Status>> {
        self.matches(Self::list_where)
    }

    /// A job's input, in name order: this file, all that is in and below this folder, or what this glob
    /// matches. Names that start with `_` or `.` are passed over, as in Hadoop, unless they are written out.
    pub fn files(&self) -> io::Result<Vec<Status>> {
        let is_glob = has_wildcards(self.path().as_os_str());
        let roots = if is_glob { self.matches(Self::list_input)? } else { vec![self.status()?] };
        if roots.is_empty() {
            return Err(io::Error::new(ErrorKind::NotFound, format!("{self} matches no file")));
        }
        // A level at a time, so that a remote store lists many folders at once.
        let mut found: Vec<_> = roots.into_iter().map(|status| Found { status, above: Vec::new() }).collect();
        while found.iter().any(|found| found.status.kind != Kind::File) {
            found = in_parallel(self, found, Found::open_up)?.into_iter().flatten().collect();
        }
        Ok(found.into_iter().map(|found| found.status).collect())
    }

    /// Lists the visible names that `keep` accepts, unless the folder is an output that is not yet whole.
    fn list_input(&self, keep: &dyn Fn(&OsStr) -> bool) -> io::Result<Vec<Status>> {
        let is_input = |name: &OsStr| is_visible(name) && keep(name);
        let content = self.list_where(&|name| is_input(name) || name == CLAIM)?;
        if !content.iter().any(|file| file.location.name() == CLAIM) {
            return Ok(content);
        }
        if self.join(SUCCESS).find()?.is_none() {
            return Err(invalid(format!(
                "cannot read {self}: a job is still committing it, or died doing so; wait for its _SUCCESS"
            )));
        }
        // The first listing may be older than `_SUCCESS`.
        self.list_where(&is_input)
    }

    fn matches(&self, list: Lister) -> io::Result<Vec<Status>> {
        let is_glob = has_wildcards(self.path().as_os_str());
        match self.find() {
            // A glob may be too long for a name.
            Ok(None) | Err(_) if is_glob => {}
            found => return found.map(Vec::from_iter),
        }
        let mut base = self.clone();
        while has_wildcards(base.path().as_os_str())
            && !matches!(base.find(), Ok(Some(_)))
            && let Some(parent) = base.parent()
        {
            base = parent;
        }
        let rest = self.path().strip_prefix(base.path()).unwrap_or(self.path());
        let patterns = braces::expand(rest.as_os_str().as_bytes()).map_err(|excess| {
            invalid(format!("{:.300} has {excess}; use `*`, or name a folder", self.to_string()))
        })?;
        let Some(base) = base.find()? else { return Ok(Vec::new()) };
        let mut found = BTreeMap::new();
        for pattern in patterns {
            let mut matches = vec![base.clone()];
            for component in
                Path::new(OsStr::from_bytes(&pattern)).iter().filter(|&component| component != "/")
            {
                matches.retain(|parent| parent.kind == Kind::Folder);
                let deeper = |parent: Status| self.matches_in(&parent.location, component, list);
                matches = in_parallel(self, matches, deeper)?.into_iter().flatten().collect();
            }
            found.extend(matches.into_iter().map(|status| (status.location.path().to_owned(), status)));
        }
        Ok(found.into_values().collect())
    }

    /// What one component of this glob matches in one folder.
    fn matches_in(&self, folder: &Self, component: &OsStr, list: Lister) -> io::Result<Vec<Status>> {
        let text = component.to_string_lossy().replace("[^", "[!");
        if text.contains("**") {
            return Err(invalid(format!(
                "{self} has `**`; name the folder instead, which is read with all its subfolders"
            )));
        }
        let literal = folder.join(component).find()?;
        if literal.is_some() || !has_wildcards(component) {
            return Ok(Vec::from_iter(literal));
        }
        let glob = glob::Pattern::new(&text)
            .map_err(|error| invalid(format!("{self} is not a glob: {}", error.msg)))?;
        list(folder, &|name| glob.matches(&name.to_string_lossy()))
    }
}

fn has_wildcards(text: &OsStr) -> bool {
    text.as_bytes().iter().any(|byte| b"*?[{".contains(byte))
}

fn is_visible(name: &OsStr) -> bool {
    !matches!(name.as_bytes(), [b'_' | b'.', ..])
}

struct Found {
    status: Status,
    /// Identifies the local folders that it is in, since a link may lead back into one.
    above: Vec<(u64, u64)>,
}

impl Found {
    /// A folder's content, or a file itself.
    fn open_up(mut self) -> io::Result<Vec<Self>> {
        let Status { location, kind, identity, .. } = &self.status;
        let refuse = |why| Err(invalid(format!("cannot read {location}: {why}")));
        match kind {
            Kind::File => Ok(vec![self]),
            Kind::Other if location.local_path().is_some_and(|path| !path.exists()) => {
                refuse("it is a link that leads nowhere; remove it")
            }
            Kind::Other => refuse("it is a pipe, socket or device; save its content to a file first"),
            Kind::Folder if identity.is_some_and(|identity| self.above.contains(&identity)) => {
                refuse("it is a link to a folder that holds it; remove the link")
            }
            Kind::Folder => {
                self.above.extend(*identity);
                let content = location.list_input(&|_| true)?;
                Ok(content.into_iter().map(|status| Self { status, above: self.above.clone() }).collect())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(names: &[&str]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for name in names {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, "x").unwrap();
        }
        root
    }

    fn listed(root: &tempfile::TempDir, pattern: &str) -> io::Result<Vec<String>> {
        let relative = |file: Status| file.location.path().strip_prefix(root).unwrap().display().to_string();
        Ok(Location::local(root.path().join(pattern))?.files()?.into_iter().map(relative).collect())
    }

    #[test]
    fn folders_are_read_in_depth_and_in_order_without_hidden_names() {
        let root = tree(&["in/b", "in/a/z", "in/_SUCCESS", "in/.git/x"]);
        assert_eq!(listed(&root, "in").unwrap(), ["in/a/z", "in/b"]);
        assert_eq!(listed(&root, "in/_SUCCESS").unwrap(), ["in/_SUCCESS"]);
    }

    #[test]
    fn globs_match_by_component_and_yield_to_real_names() {
        let root = tree(&["d1/a.txt", "d2/b.log", "d2/c.txt", "d3", "[x]/a.txt", "x/a.txt"]);
        assert_eq!(listed(&root, "d?/*.{txt,csv}").unwrap(), ["d1/a.txt", "d2/c.txt"]);
        assert_eq!(listed(&root, "[x]/*.txt").unwrap(), ["[x]/a.txt"]);
        assert!(listed(&root, "*.gz").unwrap_err().to_string().contains("matches no file"));
    }

    #[test]
    fn globs_match_characters_and_braces_span_folders() {
        let root = tree(&["g/a", "g/é", "g/_x", "g/ab", "h/b"]);
        assert_eq!(listed(&root, "g/?").unwrap(), ["g/a", "g/é"]);
        assert_eq!(listed(&root, "g/[^a]").unwrap(), ["g/é"]);
        assert_eq!(listed(&root, "{h/b,g/{_x,a{,b}}}").unwrap(), ["g/_x", "g/a", "g/ab", "h/b"]);
    }

    #[test]
    fn an_output_that_is_being_committed_is_no_input_by_name_or_by_glob() {
        let root = tree(&["out/part-0", "out/_COMMITTING"]);
        let patterns = ["out", "o*", "out/part-*", "*/*"];
        for pattern in patterns {
            assert!(listed(&root, pattern).unwrap_err().to_string().contains("committing"), "{pattern}");
        }
        std::fs::write(root.path().join("out/_SUCCESS"), "").unwrap();
        patterns.iter().for_each(|pattern| assert_eq!(listed(&root, pattern).unwrap(), ["out/part-0"]));
    }

    #[test]
    fn a_choice_of_names_never_means_their_folder() {
        let root = tree(&["g/a", "g/b", "g/a,b", "g/h/c"]);
        for pattern in ["g/{a,}", "g/{a,.,..}", "{g/a,g/{,x}}", "g/{a,h/{,x}}"] {
            assert_eq!(listed(&root, pattern).unwrap(), ["g/a"], "{pattern}");
        }
        assert_eq!(listed(&root, "g/{,h/}{a,c,}").unwrap(), ["g/a", "g/h/c"]);
        assert_eq!(listed(&root, "g/{a[,]b,x}").unwrap(), ["g/a,b"]);
    }

    #[test]
    fn a_link_loop_is_named() {
        let root = tree(&["in/a"]);
        std::os::unix::fs::symlink("..", root.path().join("in/up")).unwrap();
        assert!(listed(&root, "in").unwrap_err().to_string().contains("link to a folder that holds it"));
    }
}
