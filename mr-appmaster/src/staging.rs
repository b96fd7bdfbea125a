//! Where a job's output is put together, and the steps that make it appear whole.
//!
//! ```text
//! <staging>/master-2/<attempt>   what each attempt under the second master writes
//! <staging>/master-2/output/     the winners' files under their final names, and _SUCCESS
//! <staging>/retired-1/           the first master's folder, out of its and its workers' reach
//! ```

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ryarn_mapreduce::wire::Plan;
use ryarn_storage::{failed_to, publish_folder, sync_folder};

use crate::job::Part;

const SEALED: &str = "output";
const SUCCESS: &str = "_SUCCESS";

/// One job's staging folder and output.
#[derive(Clone)]
pub(crate) struct Staging {
    root: PathBuf,
    output: PathBuf,
}

impl Staging {
    pub(crate) fn of(plan: &Plan) -> Self {
        let path = |bytes: &[u8]| OsStr::from_bytes(bytes).into();
        Self { root: path(&plan.staging), output: path(&plan.output) }
    }

    fn folder(&self, master: u32) -> PathBuf {
        self.root.join(format!("master-{master}"))
    }

    /// The file that an attempt writes.
    pub(crate) fn file(&self, master: u32, attempt: &str) -> PathBuf {
        self.folder(master).join(attempt)
    }

    /// Makes a master's folder, after moving its predecessors' away so that they can change nothing more.
    pub(crate) fn begin(&self, master: u32) -> io::Result<()> {
        for earlier in 1..master {
            let folder = self.folder(earlier);
            unless_missing(fs::rename(&folder, self.root.join(format!("retired-{earlier}"))))
                .map_err(failed_to("move", &folder))?;
        }
        let folder = self.folder(master);
        fs::create_dir(&folder).map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => io::Error::other(format!(
                "the master's node does not see {}, which the client made. For files on several hosts, the \
                 input and output must be on one shared mount, at the same path on the client and every node",
                self.root.display()
            )),
            _ => failed_to("create", &folder)(cause),
        })
    }

    /// Gathers the winners' files, which their workers have synced, in a folder that is ready to publish.
    pub(crate) fn seal(&self, master: u32, parts: &[Part]) -> io::Result<()> {
        let sealed = self.folder(master).join(SEALED);
        fs::create_dir(&sealed).map_err(failed_to("create", &sealed))?;
        let mut taken = HashSet::from([SUCCESS]);
        for Part { attempt, name } in parts {
            if Path::new(name).file_name() != Some(OsStr::new(name)) || !taken.insert(name) {
                return Err(io::Error::other(format!(
                    "{attempt} calls its file {name:?}; each task's file needs a plain name of its own"
                )));
            }
            let written = self.file(master, attempt);
            fs::rename(&written, sealed.join(name)).map_err(failed_to("move", &written))?;
        }
        let marker = sealed.join(SUCCESS);
        File::create(&marker).map_err(failed_to("create", &marker))?;
        sync_folder(&sealed)
    }

    /// Carries out the recorded decision, from wherever this master or an earlier one had got to.
    pub(crate) fn publish(&self, master: u32) -> io::Result<()> {
        // Masters after the one that decided make no folder, so its folder is the latest.
        let decided = (1..=master).rev().map(|number| self.folder(number)).find(|folder| folder.exists());
        if let Some(sealed) = decided.map(|folder| folder.join(SEALED)) {
            match publish_folder(&sealed, &self.output) {
                Ok(()) => return Ok(()),
                Err(error) if sealed.exists() => return Err(self.explain(error)),
                // An earlier master has made the rename, perhaps just now.
                Err(_) => {}
            }
        }
        if !self.output.join(SUCCESS).exists() {
            return Err(io::Error::other(format!(
                "the finished output is neither in {} nor at {}; check that every node has that mount",
                self.root.display(),
                self.output.display()
            )));
        }
        self.output.parent().map_or(Ok(()), sync_folder)
    }

    fn explain(&self, error: io::Error) -> io::Error {
        if self.output.exists() {
            return io::Error::other(format!("{error}; something else made that output while the job ran"));
        }
        error
    }

    pub(crate) fn remove(&self) -> io::Result<()> {
        let remove = || unless_missing(fs::remove_dir_all(&self.root));
        // A stopped attempt may create its file during the first pass.
        remove().or_else(|_| remove()).map_err(failed_to("remove", &self.root))
    }
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    fn staging() -> (TempDir, Staging) {
        let top = tempfile::tempdir().unwrap();
        let staging = Staging { root: top.path().join(".staging"), output: top.path().join("out") };
        fs::create_dir(&staging.root).unwrap();
        (top, staging)
    }

    /// Runs a master's tasks: a winner, and a loser that leaves a file too.
    fn work(staging: &Staging, master: u32) -> Vec<Part> {
        staging.begin(master).unwrap();
        for attempt in ["winner", "loser"] {
            fs::write(staging.file(master, attempt), format!("{attempt} {master}")).unwrap();
        }
        vec![Part { attempt: "winner".into(), name: "part-r-00000".into() }]
    }

    fn names(folder: &Path) -> Vec<String> {
        let entries = fs::read_dir(folder).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    fn assert_published(top: &TempDir, content: &str) {
        assert_eq!(names(top.path()), ["out"]);
        assert_eq!(names(&top.path().join("out")), [SUCCESS, "part-r-00000"]);
        assert_eq!(fs::read_to_string(top.path().join("out/part-r-00000")).unwrap(), content);
    }

    #[test]
    fn a_later_master_finishes_the_decision_from_any_step() {
        let steps: [fn(&Staging) -> io::Result<()>; 3] =
            [|staging| staging.publish(1), |staging| fs::remove_dir_all(staging.folder(1)), Staging::remove];
        for completed in 0..=steps.len() {
            let (top, staging) = staging();
            staging.seal(1, &work(&staging, 1)).unwrap();
            steps[..completed].iter().for_each(|step| step(&staging).unwrap());
            staging.publish(3).and_then(|()| staging.remove()).unwrap();
            assert_published(&top, "winner 1");
        }
    }

    #[test]
    fn a_replaced_master_can_change_nothing() {
        let (top, staging) = staging();
        let old_parts = work(&staging, 1);
        let parts = work(&staging, 3);
        assert!(fs::write(staging.file(1, "late"), "").is_err() && staging.seal(1, &old_parts).is_err());
        staging.seal(3, &parts).and_then(|()| staging.publish(3)).and_then(|()| staging.remove()).unwrap();
        assert_published(&top, "winner 3");
    }

    #[test]
    fn another_jobs_output_is_neither_replaced_nor_taken_for_ours() {
        let (_top, staging) = staging();
        staging.seal(1, &work(&staging, 1)).unwrap();
        fs::create_dir(&staging.output).and_then(|()| fs::write(staging.output.join(SUCCESS), "")).unwrap();
        assert!(staging.publish(1).is_err() && staging.publish(2).is_err());
        assert_eq!(names(&staging.output), [SUCCESS]);
    }

    #[test]
    fn a_node_without_the_clients_folders_says_so() {
        let (_top, staging) = staging();
        staging.remove().unwrap();
        assert!(staging.begin(2).unwrap_err().to_string().contains("shared mount"));
        assert!(staging.publish(2).is_err());
    }

    #[test]
    fn a_part_cannot_leave_the_folder_or_replace_another() {
        for name in ["../escaped", "..", "a/", SUCCESS, "part-r-00000"] {
            let (_top, staging) = staging();
            let mut parts = work(&staging, 1);
            parts.push(Part { attempt: "loser".into(), name: name.into() });
            assert!(staging.seal(1, &parts).unwrap_err().to_string().contains("plain name"), "{name}");
        }
    }
}
