//! Putting a debugger in front of a program.

use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::str::FromStr;

use anyhow::{Context, Result, bail};

use super::command_line::quote;

const UNDER_PDB: &str = include_str!("under_pdb.py");

/// What `--debugger` names: the start of a shell command.
#[derive(Clone, Debug)]
pub(crate) struct Debugger {
    program: String,
    arguments: String,
}

enum Kind {
    Gdb,
    Lldb,
    Pdb,
    /// Takes the command as its last arguments, and reads nothing itself.
    Other,
}

impl FromStr for Debugger {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let text = text.strip_suffix(" --args").or(text.strip_suffix(" --")).unwrap_or(text);
        match text.split_once(' ').unwrap_or((text, "")) {
            ("", _) => Err("give gdb, lldb, pdb, or a command"),
            (program, arguments) => Ok(Self { program: program.into(), arguments: arguments.into() }),
        }
    }
}

impl fmt::Display for Debugger {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        format!("{} {}", self.program, self.arguments).trim_end().fmt(formatter)
    }
}

impl Debugger {
    /// Also knows such names as `rust-gdb` and `lldb-22`.
    fn kind(&self) -> Kind {
        let name = self.program.rsplit('/').next().unwrap_or_default();
        let kind = name.split('-').find_map(|part| match part {
            "gdb" => Some(Kind::Gdb),
            "lldb" => Some(Kind::Lldb),
            "pdb" => Some(Kind::Pdb),
            _ => None,
        });
        kind.unwrap_or(Kind::Other)
    }

    /// For a program that may share the terminal.
    pub fn around(&self, words: &[OsString]) -> Result<Command> {
        if matches!(self.kind(), Kind::Pdb) {
            bail!("pdb is for Streaming's Python scripts; use --debugger gdb or lldb");
        }
        Ok(self.command(&[], words))
    }

    /// For a script that reads the file `stdin` and writes the file `stdout`, while the debugger keeps the terminal.
    pub fn around_script(&self, words: &[OsString], stdin: &Path, stdout: &Path) -> Result<Command> {
        let [from, to] = [stdin, stdout].map(|path| quote(path.as_ref()));
        Ok(match self.kind() {
            Kind::Gdb => self.command(&["-ex", &format!("set exec-wrapper env <{from} >{to}")], words),
            Kind::Lldb => {
                let set = |stream, path| format!("settings set target.{stream}-path {path}");
                self.command(&["-o", &set("input", from), "-o", &set("output", to)], words)
            }
            Kind::Pdb => under_pdb(words, stdin, stdout)?,
            Kind::Other => {
                let mut command = self.command(&[], words);
                command.stdin(File::open(stdin)?).stdout(File::create(stdout)?);
                command
            }
        })
    }

    fn command(&self, setup: &[&str], words: &[OsString]) -> Command {
        let before_words = match self.kind() {
            Kind::Gdb => "--args",
            Kind::Lldb => "--",
            Kind::Pdb | Kind::Other => "",
        };
        let Self { program, arguments } = self;
        let setup = Vec::from_iter(setup.iter().map(|word| quote(word.as_ref()))).join(" ");
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", &format!(r#"exec {program} {setup} {arguments} {before_words} "$@""#), "--debugger"])
            .args(words);
        command
    }
}

/// `python -m pdb` would read its commands from the script's data. Words before Python's, as of `env`, stay.
fn under_pdb(words: &[OsString], stdin: &Path, stdout: &Path) -> Result<Command> {
    let is_python = |word: &OsString| {
        let name = Path::new(word).file_name().unwrap_or_default().to_string_lossy();
        matches!(name.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.'), "python" | "pypy")
    };
    let python =
        words.iter().position(is_python).context("it does not run Python, so pdb cannot debug it")?;
    let mut script = python + 1;
    while let Some(flag) = words.get(script).and_then(|word| word.to_str()?.strip_prefix('-'))
        && !matches!(flag, "c" | "m")
    {
        script += if matches!(flag, "W" | "X") { 2 } else { 1 };
    }
    let (interpreter, script) = words.split_at(script.min(words.len()));
    let mut command = Command::new(&interpreter[0]);
    command.args(&interpreter[1..]).args(["-c", UNDER_PDB]).args([stdin, stdout]).args(script);
    Ok(command)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// The arguments that the debugger, or Python, is started with.
    fn arguments(debugger: &str, script: &str) -> String {
        let folder = tempfile::tempdir().unwrap();
        ["rust-gdb", "lldb-22"]
            .iter()
            .for_each(|name| symlink("/bin/echo", folder.path().join(name)).unwrap());
        let (debugger, words) =
            (debugger.parse::<Debugger>().unwrap(), script.split(' ').map(OsString::from));
        let mut command =
            debugger.around_script(&Vec::from_iter(words), "in".as_ref(), "o t".as_ref()).unwrap();
        let printed = command.current_dir(&folder).output().unwrap().stdout;
        String::from_utf8(printed).unwrap().replace(UNDER_PDB, "...").trim_end().into()
    }

    #[test]
    fn each_debugger_leaves_a_script_its_data() {
        assert_eq!(
            arguments("./rust-gdb -ex 'b  main' --args", "map $v"),
            "-ex set exec-wrapper env <in >'o t' -ex b  main --args map $v"
        );
        assert_eq!(
            arguments("./lldb-22", "map"),
            "-o settings set target.input-path in -o settings set target.output-path 'o t' -- map"
        );
        assert_eq!(
            arguments("pdb", "echo python3.15 -u -W error -m job -v"),
            "python3.15 -u -W error -c ... in o t -m job -v"
        );
    }
}
