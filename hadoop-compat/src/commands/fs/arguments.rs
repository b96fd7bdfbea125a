//! A verb's options, which end at its first operand and are never joined as in `-rf`.

use std::collections::BTreeMap;

use ryarn_storage::{DEFAULT_FS, read_configuration};

use super::{Fault, Verb};
use crate::commands::output::Stop;

pub struct Arguments<'a> {
    options: BTreeMap<&'a str, &'a str>,
    pub operands: &'a [&'a str],
}

impl<'a> Arguments<'a> {
    pub fn parse(verb: &Verb, mut words: &'a [&'a str]) -> Result<Self, Fault> {
        let mut options = BTreeMap::new();
        while let [word, rest @ ..] = words
            && word.len() > 1
            && word.starts_with('-')
        {
            let is_listed = |end: &str| !word.contains(' ') && verb.usage.contains(&format!("[{word}{end}"));
            let value;
            (value, words) = match rest {
                _ if *word == "--" => {
                    words = rest;
                    break;
                }
                _ if is_listed("]") => ("", rest),
                [value, rest @ ..] if is_listed(" <") => (*value, rest),
                // A mode such as `-w`.
                _ if verb.name == "chmod" => break,
                _ => return Err(Fault::Misuse(format!("Illegal option {word}"))),
            };
            options.insert(&word[1..], value);
        }
        let (least, most, count) = (*verb.operands.start(), *verb.operands.end(), words.len());
        if count < least {
            Err(Fault::Misuse(format!("Not enough arguments: expected {least} but got {count}")))
        } else if count > most {
            Err(Fault::Misuse(format!("Too many arguments: expected {most} but got {count}")))
        } else {
            Ok(Self { options, operands: words })
        }
    }

    pub fn has(&self, option: &str) -> bool {
        self.options.contains_key(option)
    }

    pub fn value(&self, option: &str) -> Option<&'a str> {
        self.options.get(option).copied()
    }

    pub fn options(&self) -> Vec<&'a str> {
        self.options.keys().copied().collect()
    }

    pub fn operands_or_current(&self) -> &'a [&'a str] {
        if self.operands.is_empty() { &["."] } else { self.operands }
    }

    /// The sources, and the last operand if there are several.
    pub fn sources_and_destination(&self) -> (&'a [&'a str], &'a str) {
        match self.operands {
            [sources @ .., last] if !sources.is_empty() => (sources, last),
            sources => (sources, "."),
        }
    }
}

type Defines = Vec<(String, String)>;

/// Splits off the settings that may precede the verb.
pub fn generic_options(mut words: &[String]) -> Result<(Defines, &[String]), Stop> {
    let (mut from_files, mut defines) = (Vec::new(), Vec::new());
    let define = |text: &str| {
        let pair = text.split_once('=').map(|(key, value)| (key.trim().to_owned(), value.to_owned()));
        pair.ok_or_else(|| Stop::refused("-D: write the setting as KEY=VALUE"))
    };
    loop {
        words = match words {
            [flag, setting, rest @ ..] if flag == "-D" => {
                defines.push(define(setting)?);
                rest
            }
            [flag, url, rest @ ..] if flag == "-fs" => {
                defines.push((DEFAULT_FS.into(), url.clone()));
                rest
            }
            [flag, file, rest @ ..] if flag == "-conf" => {
                from_files.extend(read_configuration(file.as_ref()).map_err(Stop::refused)?);
                rest
            }
            [joined, rest @ ..] if joined.starts_with("-D") => {
                defines.push(define(&joined[2..])?);
                rest
            }
            _ => return Ok(([from_files, defines].concat(), words)),
        };
    }
}
