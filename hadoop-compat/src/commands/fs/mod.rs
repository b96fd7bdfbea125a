//! `hadoop fs`. Its output, messages and exit statuses are those of Hadoop's `FsShell`.

pub(crate) mod arguments;
mod attributes;
mod copy;
mod create;
mod destination;
mod item;
mod list;
pub(crate) mod mode;
mod read;
mod remove;
mod shell;
mod sizes;
pub(crate) mod verbs;

use ryarn_storage::Storage;

use self::arguments::Arguments;
use self::shell::{Fault, Shell};
use self::verbs::{VERBS, Verb};
use super::output::{Outcome, Stdout, Stop};

const USAGE: &str = "Usage: hadoop fs [-D KEY=VALUE] [-fs URL] [-conf FILE]";

pub fn run(words: &[String], out: &mut Stdout) -> Outcome {
    let (defines, words) = arguments::generic_options(words)?;
    let (word, words) = words.split_first().ok_or_else(|| Stop::refused(usage(&[])))?;
    let name = word.strip_prefix('-').unwrap_or_default();
    let (replacement, flag) = match name {
        "help" | "usage" => {
            out.line(usage(words));
            return Ok(0);
        }
        "lsr" => ("ls", Some("-R")),
        "rmr" => ("rm", Some("-r")),
        "dus" => ("du", Some("-s")),
        name => (name, None),
    };
    let verb = VERBS.iter().find(|verb| verb.name == replacement);
    let verb = verb.ok_or_else(|| Stop::refused(format!("{word}: Unknown command\n{}", usage(&[]))))?;
    let words = Vec::from_iter(flag.into_iter().chain(words.iter().map(String::as_str)));

    let storage = Storage::from_environment(defines);
    let mut shell = Shell::new(name, &storage, out);
    match Arguments::parse(verb, &words).and_then(|arguments| (verb.run)(&mut shell, arguments)) {
        Ok(()) => {}
        Err(Fault::Failed(error)) => shell.report(&error),
        Err(Fault::Misuse(why)) => {
            return Err(Stop::refused(format!("{word}: {why}\n{USAGE} {}", line(verb))));
        }
    }
    Ok(shell.has_failed.into())
}

fn line(verb: &Verb) -> String {
    format!("-{} {}", verb.name, verb.usage)
}

/// Of the named verbs, or of all.
fn usage(names: &[String]) -> String {
    let verbs = VERBS.iter().filter(|verb| names.is_empty() || names.iter().any(|name| name == verb.name));
    verbs.fold(USAGE.into(), |text, verb| format!("{text}\n\t[{}]", line(verb)))
}
