//! Writing for people: no control characters from others' text, and no panic when the reader has gone.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;

use crate::Error;

const ERASE_LINE: &str = "\r\x1b[K";

/// Whether stderr can show a line that is rewritten in place.
pub(crate) static REDRAWS: LazyLock<bool> = LazyLock::new(|| {
    io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
});

/// Spells out control characters, except newline and tab, so that text cannot command a terminal.
///
/// ```
/// assert_eq!(ryarn_client::printable("red\x1b[31m\r\n"), "red\\u{1b}[31m\n");
/// ```
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.replace("\r\n", "\n").chars() {
        if character.is_control() && !matches!(character, '\n' | '\t') {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Like [`printable`], for text that must stay on one line.
pub fn one_line(text: &str) -> String {
    printable(text).replace(['\n', '\t'], " ")
}

/// Writes a printable line to stderr, in place of any progress line. A closed stderr is no error.
pub fn note(text: &str) {
    redraw(&(printable(text.trim_end()) + "\n"));
}

/// Writes to stderr over the unfinished line, if there is one.
pub(crate) fn redraw(text: &str) {
    let erase = if *REDRAWS { ERASE_LINE } else { "" };
    let _ = io::stderr().write_all(format!("{erase}{text}").as_bytes());
}

/// Writes results to stdout, and says whether anybody still reads them.
pub(crate) fn output(bytes: &[u8]) -> Result<bool, Error> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Error::Failed(format!("cannot write to stdout: {error}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(printable("é\t\x1b[2J\u{9b}\r\nb\r"), "é\t\\u{1b}[2J\\u{9b}\nb\\r");
        assert_eq!(one_line("a\nb"), "a b");
    }
}
