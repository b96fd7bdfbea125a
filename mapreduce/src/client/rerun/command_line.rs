//! The command that a failure prints, for the user to paste into a shell.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use ryarn_storage::is_secret;

use super::Target;

/// A longer command, as a shell's glob makes, would push the failure's cause off the screen.
const LONGEST_SHOWN: usize = 4000;
/// The last words of the names whose values stay out of terminals and logs.
const SECRET_ENDINGS: [&str; 8] =
    ["SECRET", "PASSWORD", "PASSWD", "TOKEN", "CREDENTIALS", "API_KEY", "ACCESS_KEY", "SECRET_KEY"];

/// A job's command, with what it depends on in its surroundings.
pub(crate) struct CommandLine {
    pub folder: PathBuf,
    pub variables: Vec<(&'static str, OsString)>,
    pub words: Vec<OsString>,
}

impl CommandLine {
    /// Tells the user how to rerun a task.
    pub fn advice(&self, target: &Target) -> String {
        const DEBUGGERS: &str = "with --debugger gdb, lldb, pdb or 'strace -f' if you like";
        let mut words = Vec::from_iter(self.words.iter().map(|word| without_secret(word)));
        let end_of_options = self.words.iter().position(|word| word == "--").unwrap_or(words.len());
        words.insert(end_of_options, format!("--rerun {target}"));
        let variables = self.variables.iter().map(|(name, value)| format!("{name}={} ", quote(value)));
        let (folder, variables) = (quote(self.folder.as_ref()), String::from_iter(variables));
        match format!("cd {folder} && {variables}{}", words.join(" ")) {
            command if command.len() <= LONGEST_SHOWN => {
                format!("Run that task again here, {DEBUGGERS}. It writes no output:\n  {command}")
            }
            _ => format!("To run that task again here, add `--rerun {target}` to your command, {DEBUGGERS}."),
        }
    }
}

/// A secret's place is taken by a variable, without which the shell stops and names it.
fn without_secret(word: &OsStr) -> String {
    let assignment = word.to_str().and_then(secret_in);
    assignment
        .map_or_else(|| quote(word), |(start, name)| format!("{}\"${{{name}:?}}\"", quote(start.as_ref())))
}

/// For `NAME=VALUE`, also after `-D` or `--flag=`: all before a secret value, and a variable's name for it.
fn secret_in(word: &str) -> Option<(&str, String)> {
    word.match_indices('=').take(2).find_map(|(equals, _)| {
        let name = word[..equals].rsplit('=').next()?;
        let name = name.strip_prefix("-D").unwrap_or(name).trim_start_matches('-');
        let variable = name.to_ascii_uppercase().replace(['.', '-'], "_");
        let is_name = variable.starts_with(|first: char| first.is_ascii_alphabetic())
            && variable.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let is_hidden = is_secret(name) || SECRET_ENDINGS.iter().any(|ending| variable.ends_with(ending));
        (is_name && is_hidden).then(|| (&word[..=equals], variable))
    })
}

/// One word for a shell, in printable characters.
pub(super) fn quote(word: &OsStr) -> String {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "%+,-./:=@_".contains(character);
    match word.to_str().filter(|text| !text.contains(char::is_control)) {
        Some(text) if !text.is_empty() && !text.starts_with('=') && text.chars().all(is_plain) => text.into(),
        Some(text) => format!("'{}'", text.replace('\'', r"'\''")),
        None => format!("$'{}'", word.as_bytes().escape_ascii()),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStringExt;
    use std::process::Command;

    use super::*;

    const ATTEMPT: &str = "attempt_17_0001_m_000003_0";

    fn advice(words: impl IntoIterator<Item: Into<OsString>>) -> String {
        let words = words.into_iter().map(Into::into).collect();
        CommandLine { folder: "/".into(), variables: Vec::new(), words }.advice(&ATTEMPT.parse().unwrap())
    }

    #[test]
    fn a_shell_reads_back_every_word() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet = Vec::from_iter("aF1 '\"$`\\!*~#;&|(){}<>=\t\n\r\x1bé".bytes());
        let mut word =
            |length| Vec::from_iter((0..length % 6).filter_map(|_| random.choice(&alphabet).copied()));
        let words = Vec::from_iter((0..200).map(&mut word));
        let start = ["printf", r"%s\0"].map(OsString::from);
        let advice = advice(start.into_iter().chain(words.iter().cloned().map(OsString::from_vec)));
        assert_eq!(ryarn_client::printable(&advice), advice);
        let printed = Command::new("bash").args(["-c", advice.lines().nth(1).unwrap()]).output().unwrap();
        assert_eq!(printed.stdout, [words.join(&0), format!("\0--rerun\0{ATTEMPT}\0").into()].concat());
    }

    #[test]
    fn secrets_become_variables_and_the_option_stays_an_option() {
        let words = "ryarn -Dfs.s3a.secret.key=a=b --cmdenv=DB_PASSWORD=c --api-key=d tokenizer=e -- f";
        let expected = format!(
            r#"cd / && ryarn -Dfs.s3a.secret.key="${{FS_S3A_SECRET_KEY:?}}" --cmdenv=DB_PASSWORD="${{DB_PASSWORD:?}}" --api-key="${{API_KEY:?}}" tokenizer=e --rerun {ATTEMPT} -- f"#
        );
        assert_eq!(advice(words.split(' ')).lines().nth(1).unwrap().trim(), expected);
    }

    #[test]
    fn a_very_long_command_is_not_repeated() {
        assert!(advice(["input"; 1000]).contains(&format!("add `--rerun {ATTEMPT}` to your command")));
    }
}
