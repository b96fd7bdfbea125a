//! The variables that a script gets, beside its container's: the job's settings, its task's, and the user's own.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, ensure};
use nix::unistd::{SysconfVar, sysconf};
use regex::{Captures, Regex};
use ryarn_proto::container_env;
use ryarn_storage::expand;

use super::Workspace;
use crate::streaming::keys::{self, *};
use crate::wire::Piece;
use crate::{Task, permanent};

/// `-cmdenv NAME=VALUE` is kept as the setting of this name and `NAME`, with the value `=VALUE`.
pub(in crate::streaming) const COMMAND_VARIABLE: &str = "ryarn.stream.cmdenv.";
/// Linux starts no process with a longer name and value.
pub(in crate::streaming) const LONGEST_VARIABLE: usize = (128 << 10) - 2;

pub(in crate::streaming) struct Environment {
    pub(super) folder: PathBuf,
    pub(super) variables: BTreeMap<String, OsString>,
}

impl Environment {
    /// `input` is a map's.
    pub fn new(task: &Task, workspace: &Workspace, input: Option<&Piece>) -> Result<Self> {
        let (settings, of_task) = (task.settings(), of_task(task, workspace, input)?);
        let look_up = |name: &str| match name.strip_prefix("env.") {
            Some(name) => std::env::var(name).ok(),
            None => {
                let name = keys::current_name(name);
                let of_task =
                    of_task.iter().find(|(key, _)| *key == name).and_then(|(_, value)| value.to_str());
                of_task.or(settings.text(name)).map(String::from)
            }
        };
        let limit = settings.get::<i64>(TRUNCATE_LIMIT)?.and_then(|limit| usize::try_from(limit).ok());
        let of_job =
            settings.0.iter().filter(|(key, _)| !key.starts_with(COMMAND_VARIABLE)).map(|(key, value)| {
                let mut value = expand(value, look_up);
                value.truncate(
                    limit
                        .and_then(|limit| value.char_indices().nth(limit))
                        .map_or(value.len(), |(end, _)| end),
                );
                (key.as_str(), OsString::from(value))
            });
        let mut variables = BTreeMap::new();
        for (key, value) in of_job.chain(of_task.iter().cloned()) {
            let safe = |name: &str| name.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
            variables.extend(keys::names(key).map(|name| (safe(name), value.clone())));
        }
        let mut environment = Self { folder: workspace.folder.clone(), variables };
        environment.leave_out_what_cannot_fit()?;

        environment.set("HADOOP_ROOT_LOGGER", "");
        environment.set("PWD", &workspace.folder);
        environment.set("TMPDIR", &workspace.folder);
        let key = if input.is_some() { MAP_VARIABLES } else { REDUCE_VARIABLES };
        let listed =
            settings.text(key).or(settings.text("mapred.child.env")).map(split_list).unwrap_or_default();
        let with_prefix = |prefix: String| {
            settings
                .0
                .iter()
                .filter_map(move |(key, value)| Some((key.strip_prefix(&prefix)?, value.as_str())))
        };
        for (name, value) in listed.into_iter().chain(with_prefix(format!("{key}."))) {
            let value = environment.substitute(&expand(value, look_up));
            environment.set_from_user(name, value)?;
        }
        for (name, value) in with_prefix(COMMAND_VARIABLE.into()) {
            environment.set_from_user(name, expand(value.strip_prefix('=').unwrap_or(value), look_up))?;
        }
        Ok(environment)
    }

    pub(super) fn get(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(name).map(OsString::as_os_str)
    }

    fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.variables.insert(name.into(), value.into());
    }

    fn set_from_user(&mut self, name: &str, value: String) -> Result<()> {
        ensure!(
            name.len() + value.len() <= LONGEST_VARIABLE,
            permanent(anyhow!("the variable {name:.100} comes to over 128 KiB; ship its value as a file"))
        );
        self.set(name, value);
        Ok(())
    }

    /// Replaces each `$NAME`, as the shell that starts Hadoop's containers does.
    fn substitute(&self, value: &str) -> String {
        static NAME: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})").expect("the pattern is valid")
        });
        let replace = |found: &Captures| {
            let (_, [name]) = found.extract();
            let value = self.get(name).map(Into::into).or_else(|| std::env::var_os(name));
            value.unwrap_or_default().to_string_lossy().into_owned()
        };
        if value.contains('$') { NAME.replace_all(value, replace).into_owned() } else { value.into() }
    }

    /// Drops the longest settings, rather than fail to start or cut a value short. Half of the room stays for
    /// the rest, and for the commands that the script runs itself.
    fn leave_out_what_cannot_fit(&mut self) -> Result<()> {
        let room = sysconf(SysconfVar::ARG_MAX)?.map_or(usize::MAX, |bytes| bytes as usize / 2);
        let size = |(name, value): (&String, &OsString)| name.len() + value.len();
        let pointer_and_ends = size_of::<usize>() + 2;
        let mut total: usize = self.variables.iter().map(|variable| size(variable) + pointer_and_ends).sum();
        if total <= room.min(LONGEST_VARIABLE) {
            return Ok(());
        }
        let mut sizes: Vec<_> =
            self.variables.iter().map(|variable| (Reverse(size(variable)), variable.0.clone())).collect();
        sizes.sort();
        for (Reverse(size), name) in sizes {
            if size > LONGEST_VARIABLE || total > room {
                ryarn_client::note(&format!(
                    "ryarn leaves {name:.100} out of the environment: its {size} bytes do not fit"
                ));
                self.variables.remove(&name);
                total -= size + pointer_and_ends;
            }
        }
        Ok(())
    }
}

/// Reads `A=1,B=2,3`, in which a comma that no name and `=` follow is part of a value.
pub(in crate::streaming) fn split_list(list: &str) -> Vec<(&str, &str)> {
    let starts_entry = |text: &str| {
        let name = text.trim_start().split_once('=').unwrap_or_default().0;
        !name.is_empty()
            && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
    };
    let ends =
        list.match_indices(',').map(|(comma, _)| comma).filter(|comma| starts_entry(&list[comma + 1..]));
    let mut start = 0;
    let entries = ends.chain([list.len()]).map(|end| &list[std::mem::replace(&mut start, end + 1)..end]);
    entries.filter_map(|entry| entry.trim_start().split_once('=')).collect()
}

fn of_task(
    task: &Task,
    workspace: &Workspace,
    input: Option<&Piece>,
) -> Result<Vec<(&'static str, OsString)>> {
    let parts: Vec<_> = task.attempt.split('_').collect();
    let [_, cluster, job, kind, number, _] = parts[..] else {
        anyhow::bail!("{:?} names no attempt", task.attempt)
    };
    let mut settings = vec![
        (JOB_ID, format!("job_{cluster}_{job}").into()),
        (TASK_ID, format!("task_{cluster}_{job}_{kind}_{number}").into()),
        (ATTEMPT_ID, (&task.attempt).into()),
        (IS_MAP, (kind == "m").to_string().into()),
        (PARTITION, number.parse::<u32>().context("the attempt has no task number")?.to_string().into()),
        (TASK_OUTPUT, (&workspace.output).into()),
        (JOB_FOLDER, std::env::var_os(container_env::SHARED_DIR).unwrap_or_default()),
    ];
    if let Some(piece) = input {
        settings.extend([
            (INPUT_FILE, keys::as_url(OsStr::from_bytes(&piece.path))),
            (INPUT_START, piece.start.to_string().into()),
            (INPUT_LENGTH, piece.length.to_string().into()),
        ]);
    }
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_variables_may_have_commas_in_its_values() {
        assert_eq!(split_list("A=1,2, B_2=x=y,C="), [("A", "1,2"), ("B_2", "x=y"), ("C", "")]);
    }
}
