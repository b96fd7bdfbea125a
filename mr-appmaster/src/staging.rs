//! Where a job's output is put together, and the steps that make it appear whole.
//!
//! ```text
//! <staging>/master-2/<attempt>   what each attempt under the second master writes
//! <staging>/master-2/journal     its winners, with those that it took over
//! <staging>/master-2/output/     the winners' files under their final names, and _SUCCESS
//! <staging>/retired-1/           the first master's folder, out of its and its workers' reach
//! ```

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ryarn_mapreduce::wire::journal_entry::Fact;
use ryarn_mapreduce::wire::{JournalEntry, Plan};
use ryarn_storage::{Storage, failed_to, publish_folder, sync_folder};

use crate::job::Part;
use crate::journal::{self, Journal};

const JOURNAL: &str = "journal";
const SEALED: &str = "output";
const SUCCESS: &str = "_SUCCESS";

/// One job's staging folder and output.
#[derive(Clone)]
pub(crate) struct Staging {
    root: PathBuf,
    output: PathBuf,
}

impl Staging {
    pub(crate) fn of(plan: &Plan, storage: &Storage) -> io::Result<Self> {
        let path = |url: &[u8]| {
            storage.locate_bytes(url)?.local_path().ok_or(io::Error::from(ErrorKind::Unsupported))
        };
        let output = plan.tasks.as_ref().map_or(&[][..], |tasks| &tasks.output);
        Ok(Self { root: path(&plan.staging)?, output: path(output)? })
    }

    fn folder(&self, master: u32) -> PathBuf {
        self.root.join(format!("master-{master}"))
    }

    fn retired(&self, master: u32) -> PathBuf {
        self.root.join(format!("retired-{master}"))
    }

    /// The file that an attempt writes.
    pub(crate) fn file(&self, master: u32, attempt: &str) -> PathBuf {
        self.folder(master).join(attempt)
    }

    /// Makes a master's folder, after moving its predecessors' away so that they can change nothing more.
    /// Takes over their winners, and hands each entry that it keeps of their journal to `recall`.
    pub(crate) fn begin(&self, master: u32, mut recall: impl FnMut(JournalEntry)) -> io::Result<Journal> {
        for earlier in 1..master {
            let folder = self.folder(earlier);
            unless_missing(fs::rename(&folder, self.retired(earlier))).map_err(failed_to("move", &folder))?;
        }
        let folder = self.folder(master);
        fs::create_dir(&folder).map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => io::Error::other(format!(
                "the master's node does not see {}, which the client made. For files on several hosts, the \
                 input and output must be on one shared mount, at the same path on the client and every node",
                self.root.display()
            )),
            _ => failed_to("create", &folder)(cause),
        })?;
        // A master that died while taking over has left no journal, but may have moved some files.
        let latest = (1..master).rev().find_map(|earlier| {
            File::open(self.retired(earlier).join(JOURNAL)).ok().map(|file| (earlier, file))
        });
        let kept = latest.into_iter().flat_map(|(author, file)| {
            journal::read(file).filter(move |entry| self.adopt(entry, author, master))
        });
        Journal::create(&folder.join(JOURNAL), kept.inspect(|entry| recall(entry.clone())))
    }

    /// Moves the part that an entry names, if any, into a master's folder, and says whether it is there.
    fn adopt(&self, entry: &JournalEntry, author: u32, master: u32) -> bool {
        let Some(Fact::Win(win)) = &entry.fact else { return true };
        let Some(name) = win.done.as_ref().map(|done| &done.part_name).filter(|name| !name.is_empty()) else {
            return true;
        };
        let as_written = (author..master).map(|earlier| self.retired(earlier).join(&win.attempt));
        let mut places = as_written.chain([self.retired(author).join(SEALED).join(name)]);
        is_plain(name)
            && is_plain(&win.attempt)
            && places.any(|place| fs::rename(place, self.file(master, &win.attempt)).is_ok())
    }

    /// The folder of the master that decided. Those after it make none, so it is the latest.
    fn decided(&self, master: u32) -> Option<PathBuf> {
        (1..=master).rev().map(|number| self.folder(number)).find(|folder| folder.exists())
    }

    /// The journal of the master that decided, unless that has been cleared away.
    pub(crate) fn decided_journal(&self, master: u32) -> impl Iterator<Item = JournalEntry> {
        let file = self.decided(master).and_then(|folder| File::open(folder.join(JOURNAL)).ok());
        file.into_iter().flat_map(journal::read)
    }

    /// Gathers the winners' files, which their workers have synced, in a folder that is ready to publish.
    pub(crate) fn seal(&self, master: u32, parts: &[Part]) -> io::Result<()> {
        let sealed = self.folder(master).join(SEALED);
        fs::create_dir(&sealed).map_err(failed_to("create", &sealed))?;
        let mut taken = HashSet::from([SUCCESS]);
        for Part { attempt, name } in parts {
            if !is_plain(name) || !taken.insert(name) {
                return Err(io::Error::other(format!(
                    "{attempt} calls its file {name:?}; each task's file needs a plain name of its own"
                )));
            }
            let written = self.file(master, attempt);
            fs::rename(&written, sealed.join(name)).map_err(failed_to("move", &written))?;
        }
        let marker = sealed.join(SUCCESS);
        File::create(&marker).map_err(failed_to("create", &marker))?;
        self.apply_clients_umask(&sealed).map_err(failed_to("set the modes in", &sealed))?;
        sync_folder(&sealed)
    }

    /// Containers have the node's umask. The staging folder's mode shows the submitter's.
    fn apply_clients_umask(&self, folder: &Path) -> io::Result<()> {
        let mode = fs::metadata(&self.root)?.permissions();
        if fs::metadata(folder)?.permissions() == mode {
            return Ok(());
        }
        for file in fs::read_dir(folder)? {
            fs::set_permissions(file?.path(), Permissions::from_mode(mode.mode() & 0o666))?;
        }
        fs::set_permissions(folder, mode)
    }

    /// Carries out the recorded decision, from wherever this master or an earlier one had got to.
    pub(crate) fn publish(&self, master: u32) -> io::Result<()> {
        if let Some(sealed) = self.decided(master).map(|folder| folder.join(SEALED)) {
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

fn is_plain(name: &str) -> bool {
    Path::new(name).file_name() == Some(OsStr::new(name))
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use ryarn_mapreduce::wire::{Done, Win};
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
        staging.begin(master, drop).unwrap();
        for attempt in ["winner", "loser"] {
            fs::write(staging.file(master, attempt), format!("{attempt} {master}")).unwrap();
        }
        vec![Part { attempt: "winner".into(), name: "part-r-00000".into() }]
    }

    fn win(attempt: &str) -> JournalEntry {
        let done = Some(Done { part_name: "part-r-00000".into(), ..Done::default() });
        JournalEntry { fact: Some(Fact::Win(Win { attempt: attempt.into(), done, ..Win::default() })) }
    }

    /// The first master has a winner, on disk and in its journal.
    fn one_win(staging: &Staging) -> (Journal, [Part; 1]) {
        let mut journal = staging.begin(1, drop).unwrap();
        fs::write(staging.file(1, "winner"), "kept").unwrap();
        journal.append(&win("winner"));
        (journal, [Part { attempt: "winner".into(), name: "part-r-00000".into() }])
    }

    fn take_over(staging: &Staging, master: u32) -> Vec<JournalEntry> {
        let mut recalled = Vec::new();
        staging.begin(master, |entry| recalled.push(entry)).unwrap();
        recalled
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
    fn a_winner_outlasts_masters_that_die_while_sealing_or_taking_over() {
        for (was_sealed, is_takeover_cut_short) in
            [(false, false), (false, true), (true, false), (true, true)]
        {
            let (top, staging) = staging();
            let (_, parts) = one_win(&staging);
            if was_sealed {
                staging.seal(1, &parts).unwrap();
            }
            take_over(&staging, 2);
            if is_takeover_cut_short {
                fs::remove_file(staging.folder(2).join(JOURNAL)).unwrap();
            }
            assert_eq!(take_over(&staging, 3), [win("winner")]);
            staging.seal(3, &parts).and_then(|()| staging.publish(4)).unwrap();
            assert_eq!(staging.decided_journal(4).count(), 1);
            staging.remove().unwrap();
            assert_published(&top, "kept");
        }
    }

    #[test]
    fn what_a_cut_off_master_goes_on_writing_is_never_read() {
        let (_top, staging) = staging();
        let (mut old_journal, parts) = one_win(&staging);
        take_over(&staging, 2);
        old_journal.append(&JournalEntry { fact: Some(Fact::LostMap(0)) });
        assert!(staging.seal(1, &parts).is_err());
        assert_eq!(take_over(&staging, 3), [win("winner")]);
    }

    #[test]
    fn a_win_whose_file_is_gone_or_elsewhere_is_not_taken_over() {
        let (_top, staging) = staging();
        let (mut journal, _) = one_win(&staging);
        fs::write(staging.root.join("decoy"), "").unwrap();
        ["vanished", "../decoy"].into_iter().for_each(|attempt| journal.append(&win(attempt)));
        assert_eq!(take_over(&staging, 2), [win("winner")]);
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
        assert!(staging.begin(2, drop).err().unwrap().to_string().contains("shared mount"));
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
