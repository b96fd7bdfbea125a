//! From a command's text to a running process, and why a program would not run.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Context, Result, anyhow};
use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

use super::Environment;
use crate::client::rerun::RERUN_VARIABLE;
use crate::permanent;

/// Cuts a command into words as Hadoop does: at spaces outside quotes, and at each quote that opens or closes.
pub(in crate::streaming) fn split_words(command: &str) -> Vec<&str> {
    let mut open = None;
    let ends_word = |character: char| match (open, character) {
        (None, '\'' | '"') => open.replace(character).is_none(),
        (None, _) => character == ' ',
        (Some(quote), _) => open.take_if(|_| character == quote).is_some(),
    };
    command.split(ends_word).filter(|word| !word.is_empty()).collect()
}

pub(super) struct Program<'a> {
    path: PathBuf,
    arguments: Vec<&'a str>,
    environment: &'a Environment,
}

impl<'a> Program<'a> {
    /// Looks in the task's folder, and then on the `PATH`.
    pub fn find(command: &'a str, environment: &'a Environment) -> Result<Self> {
        let mut arguments = split_words(command).into_iter();
        let name = arguments.next().context("the command is empty")?;
        let local = environment.folder.join(name);
        let search_paths = [env::var_os("PATH"), environment.get("PATH").map(Into::into)];
        let on_path = || search_paths.iter().flatten().find_map(|path| find_on(path, name, environment));
        let path = if local.is_file() { Some(local) } else { on_path() };
        let path = path.with_context(|| {
            format!(
                "there is no program {name:?} in the task's folder or on this node's PATH, {}; \
                 ship it with -files, or install it on every node",
                search_paths[0].as_deref().unwrap_or_default().display()
            )
        })?;
        Ok(Self { path, arguments: arguments.collect(), environment })
    }

    pub fn start(&self, stdin: &PipeReader, stdout: &PipeWriter, stderr: &PipeWriter) -> Result<Child> {
        let start = |command: &mut Command| -> io::Result<Child> {
            self.surround(command).args(&self.arguments);
            command.stdin(stdin.try_clone()?).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
            // So that its `kill 0` spares the worker. In a rerun it stays where Ctrl-C and the terminal reach it.
            if env::var_os(RERUN_VARIABLE).is_none() {
                command.process_group(0);
            }
            command.spawn()
        };
        start(&mut Command::new(&self.path)).or_else(|error| {
            if let Some(fault) = self.fault() {
                return Err(fault);
            }
            let is_plain_script =
                error.raw_os_error() == Some(Errno::ENOEXEC as i32) && !self.head().contains(&0);
            let started =
                if is_plain_script { start(Command::new("/bin/sh").arg(&self.path)) } else { Err(error) };
            started.with_context(|| format!("cannot run {}", self.path.display()))
        })
    }

    /// Gives a command the program's folder and variables.
    pub fn surround<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        command.envs(&self.environment.variables).current_dir(&self.environment.folder)
    }

    /// Its words, starting with an executable that a debugger can load.
    pub fn with_interpreter(&self) -> Result<Vec<OsString>> {
        self.fault().map_or(Ok(()), Err)?;
        let head = String::from_utf8_lossy(&self.head()).into_owned();
        let interpreter = match head.strip_prefix("#!") {
            Some(rest) => rest.lines().next().unwrap_or_default(),
            None if head.contains('\0') => "",
            None => "/bin/sh",
        };
        let interpreter = interpreter.split_whitespace().map(OsString::from);
        Ok(interpreter
            .chain([self.path.clone().into()])
            .chain(self.arguments.iter().map(OsString::from))
            .collect())
    }

    fn head(&self) -> Vec<u8> {
        let mut head = Vec::new();
        let _ = File::open(&self.path).and_then(|file| file.take(256).read_to_end(&mut head));
        head
    }

    /// What is wrong with the program's `#!` line, if anything is.
    pub fn fault(&self) -> Option<anyhow::Error> {
        let head = self.head();
        let (line, name) = (String::from_utf8_lossy(&head), self.path.file_name()?.display());
        if line.starts_with("\u{feff}#!") {
            return Some(permanent(anyhow!(
                "{name} has a byte order mark before its #! line; save it without"
            )));
        }
        let line = line.strip_prefix("#!")?.split('\n').next()?;
        if line.ends_with('\r') {
            return Some(permanent(anyhow!(
                "the #! line of {name} ends in CRLF, as on Windows; save the file with LF line ends"
            )));
        }
        let mut words = line.split_whitespace();
        let mut interpreter = words.next()?;
        let mut is_there = self.environment.folder.join(interpreter).exists();
        if is_there && interpreter.ends_with("/env") {
            interpreter = words.next().filter(|word| !word.starts_with('-') && !word.contains('='))?;
            let path = self.environment.get("PATH").map(Into::into).or_else(|| env::var_os("PATH"))?;
            is_there = find_on(&path, interpreter, self.environment).is_some();
        }
        (!is_there).then(|| {
            anyhow!(
                "the #! line of {name} names the interpreter {interpreter}, which this node lacks; \
                 install it, or name another"
            )
        })
    }
}

fn find_on(search_path: &OsStr, name: &str, environment: &Environment) -> Option<PathBuf> {
    let is_program = |path: &Path| access(path, AccessFlags::X_OK).is_ok() && path.is_file();
    let folders = env::split_paths(search_path).map(|folder| environment.folder.join(folder));
    folders.map(|folder| folder.join(name)).find(|path| is_program(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_are_cut_as_in_hadoop() {
        assert_eq!(
            split_words(r#"a"b c"d  --x='1 "2"' '' e\ f"#),
            ["a", "b c", "d", "--x=", "1 \"2\"", "e\\", "f"]
        );
        assert_eq!(split_words("a\tb 'c d"), ["a\tb", "c d"]);
    }
}
