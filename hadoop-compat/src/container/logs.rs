//! Hadoop's containers write their logs to files in a folder, and ryarn keeps a container's stdout and stderr.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::Path;

use super::script::LOG_DIR;

const STDOUT: u8 = 1;
const STDERR: u8 = 2;

/// Makes the folder. The usual files, and those that the command redirects to, lead to this process's outputs.
pub fn prepare(folder: &Path, command: &str) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut streams = BTreeMap::from_iter(redirections(command));
    streams.extend([("stdout", STDOUT), ("stderr", STDERR), ("syslog", STDERR)]);
    let own = std::process::id();
    streams
        .into_iter()
        .try_for_each(|(name, stream)| symlink(format!("/proc/{own}/fd/{stream}"), folder.join(name)))
}

fn redirections(command: &str) -> impl Iterator<Item = (&str, u8)> {
    command.match_indices(LOG_DIR).filter_map(|(at, _)| {
        let before = command[..at].trim_end().strip_suffix('>')?.trim_end_matches('>');
        let after = command[at + LOG_DIR.len()..].strip_prefix('/')?;
        let end = after
            .find(|letter: char| !letter.is_alphanumeric() && !"._-".contains(letter))
            .unwrap_or(after.len());
        let is_file = !after[end..].starts_with('/') && !after[..end].trim_matches('.').is_empty();
        is_file.then(|| (&after[..end], if before.ends_with('2') { STDERR } else { STDOUT }))
    })
}

/// Copies the other files to stderr, each after its name, since the folder goes with the container.
pub fn pass_on(folder: &Path) -> io::Result<()> {
    let mut stderr = io::stderr().lock();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.metadata().is_ok_and(|found| found.is_file() && found.len() > 0) {
            writeln!(stderr, "\n==> {} <==", entry.file_name().display())?;
            io::copy(&mut File::open(entry.path())?, &mut stderr)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_files_that_are_redirected_to_become_streams() {
        let command = "a -Dlog=<LOG_DIR>/gc.log 1><LOG_DIR>/A.out 2>> <LOG_DIR>/A.err; b ><LOG_DIR>/sub/x ><LOG_DIR>/..";
        assert_eq!(Vec::from_iter(redirections(command)), [("A.out", STDOUT), ("A.err", STDERR)]);
    }
}
