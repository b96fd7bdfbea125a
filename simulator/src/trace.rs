//! A readable account of a run, one line for each step.

use std::fmt::Arguments;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use ryarn_proto::ContainerId;

use crate::system::Millis;

/// Takes the lines, if anyone wants them.
pub struct Trace<'a>(pub Option<&'a mut dyn FnMut(String)>);

impl Trace<'_> {
    pub fn note(&mut self, now: Millis, text: Arguments) {
        if let Some(take) = &mut self.0 {
            take(format!("{:4}.{:03} {}", now / 1000, now % 1000, shorten(&text.to_string())));
        }
    }
}

/// Writes containers' ids as users see them, and leaves out the fields that are empty.
fn shorten(text: &str) -> String {
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        let container =
            r"ContainerId \{ cluster_timestamp: (\d+), application: (\d+), attempt: (\d+), number: (\d+) \}";
        let empty_field = r#" \w+: (\[\]|\{\}|None|""|0\b|false)(,|( \}))"#;
        [container, empty_field].map(|pattern| Regex::new(pattern).expect("the pattern is valid"))
    });
    let [container, empty_field] = &*PATTERNS;
    let text = container.replace_all(text, |fields: &Captures| {
        let [cluster_timestamp, application, attempt, number] =
            fields.extract().1.map(|digits| digits.parse::<u64>().unwrap_or_default());
        ContainerId { cluster_timestamp, application: application as u32, attempt: attempt as u32, number }
            .to_string()
    });
    empty_field.replace_all(&text, "$3").into_owned()
}
