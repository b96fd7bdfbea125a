//! Regular expressions that find what Java's do.

use anyhow::{Result, anyhow, bail};
use regex::bytes::{Regex, RegexBuilder};

pub struct JavaPattern {
    text: Regex,
    /// For lines that are not UTF-8, where a stray byte counts as a character.
    bytes: Option<Regex>,
}

impl JavaPattern {
    pub fn new(pattern: &str) -> Result<Self> {
        let translated = translate(pattern)?;
        let text = Regex::new(&translated).map_err(|error| {
            let cause = error.to_string();
            let cause = cause.rsplit("error: ").next().unwrap_or_default();
            anyhow!("cannot use the pattern `{pattern}`: {cause}; rewrite it")
        })?;
        Ok(Self { text, bytes: RegexBuilder::new(&translated).unicode(false).build().ok() })
    }

    /// Unlike `find_iter`, Java also finds an empty match right after another match.
    pub fn matches<'a>(&'a self, line: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let is_text = line.is_ascii() || str::from_utf8(line).is_ok();
        let regex = self.bytes.as_ref().filter(|_| !is_text).unwrap_or(&self.text);
        let mut from = 0;
        std::iter::from_fn(move || {
            let found = regex.find_at(line, Some(from).filter(|&from| from <= line.len())?)?;
            from = found.end();
            if found.is_empty() {
                from += 1 + line
                    .iter()
                    .skip(from + 1)
                    .take_while(|&&byte| is_text && byte & 0xc0 == 0x80)
                    .count();
            }
            Some(found.as_bytes())
        })
    }
}

/// The classes that mean ASCII in Java, and Unicode or nothing in the regex crate.
const POSIX_CLASSES: [&str; 13] = [
    "Lower", "Upper", "ASCII", "Alpha", "Digit", "Alnum", "Punct", "Graph", "Print", "Blank", "Cntrl",
    "XDigit", "Space",
];

/// Respells what the two syntaxes both accept but read differently.
fn translate(pattern: &str) -> Result<String> {
    let (mut translated, mut rest, mut class_depth) = (String::new(), pattern, 0u32);
    while let Some(first) = rest.chars().next() {
        rest = &rest[first.len_utf8()..];
        match first {
            '[' => class_depth += 1,
            ']' => class_depth = class_depth.saturating_sub(1),
            '*' | '+' | '?' | '}' if class_depth == 0 && rest.starts_with('+') => {
                bail!(
                    "cannot use the pattern `{pattern}`: possessive quantifiers are not supported; drop the second `+`"
                )
            }
            _ => {}
        }
        let Some(escaped) = rest.chars().next().filter(|_| first == '\\') else {
            translated.push(first);
            continue;
        };
        rest = &rest[escaped.len_utf8()..];
        let class = |name: &str| {
            format!("[[:{}{}:]]", if escaped.is_uppercase() { "^" } else { "" }, name.to_lowercase())
        };
        translated += &match escaped {
            'w' | 'W' => class("word"),
            'd' | 'D' => class("digit"),
            's' | 'S' => class("space"),
            'b' | 'B' => format!(r"(?-u:\{escaped})"),
            '<' | '>' => escaped.into(),
            'Z' => "$".into(),
            'Q' => {
                let quoted;
                (quoted, rest) = rest.split_once(r"\E").unwrap_or((rest, ""));
                regex::escape(quoted)
            }
            'p' | 'P' | 'x'
                if let Some((name, after)) = rest.strip_prefix('{').and_then(|rest| rest.split_once('}')) =>
            {
                rest = after;
                if POSIX_CLASSES.contains(&name) { class(name) } else { format!(r"\{escaped}{{{name}}}") }
            }
            _ => format!(r"\{escaped}"),
        };
    }
    Ok(translated)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(pattern: &str, line: &[u8]) -> String {
        let pattern = JavaPattern::new(pattern).unwrap();
        String::from_utf8_lossy(&pattern.matches(line).collect::<Vec<_>>().join(&b'|')).into_owned()
    }

    #[test]
    fn matches_are_javas() {
        assert_eq!(found(r"\w+", "naïve x_1".as_bytes()), "na|ve|x_1");
        assert_eq!(found(r"[^\s\d]+", "é1 b\u{a0}".as_bytes()), "é|b\u{a0}");
        assert_eq!(found(r"a*", "baaé".as_bytes()), "|aa||");
        assert_eq!(found(r"\p{Upper}\p{L}+", "Éa Bé".as_bytes()), "Bé");
        assert_eq!(found(r"\<\Q.*\E[+*+]+", b"<.*+* <ab+"), "<.*+*");
        assert_eq!(found(r"a.b", b"a\xffb"), "a\u{fffd}b");
    }

    #[test]
    fn what_cannot_be_done_is_refused_with_its_cause() {
        for (pattern, cause) in
            [("(?=a)", "look-around"), (r"(a)\1", "backreferences"), ("a*+", "possessive")]
        {
            assert!(JavaPattern::new(pattern).err().unwrap().to_string().contains(cause), "{pattern}");
        }
    }
}
