//! Console messages in the layout of Hadoop's log4j, which tools such as mrjob parse.

use std::sync::LazyLock;

use chrono::Local;
use regex::Regex;
use ryarn_client::note;

/// What, in a line, makes mrjob take it for the start of another record. Many scripts log in this form.
static RECORD_START: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)\s[A-Z]+\s+(\[[[:ascii:]]*\]\s+)?[[:graph:]]+(\s+\([[:ascii:]]*\))?( - |: )")
        .expect("it is valid")
});

pub fn info(logger: &str, message: &str) {
    record("INFO", logger, message);
}

pub fn record(level: &str, logger: &str, message: &str) {
    note(&format!("{} {level} {logger}: {message}", Local::now().format("%Y-%m-%d %H:%M:%S,%3f")));
}

/// Makes others' lines fit to go on a record: where one would pass for a new record, a tab replaces the
/// space after each colon or dash.
pub fn quoted(text: &str) -> String {
    let quote = |line: &str| match RECORD_START.is_match(line) {
        true => line.replace(": ", ":\t").replace(" - ", " -\t"),
        false => line.into(),
    };
    text.lines().map(quote).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scripts_own_log_lines_do_not_start_a_record() {
        let stderr = "12:00 ERROR job: bad - row\nValueError: no";
        assert_eq!(quoted(stderr), "12:00 ERROR job:\tbad -\trow\nValueError: no");
    }
}
