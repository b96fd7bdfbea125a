//! Regular expressions that find what Java's do.

use std::borrow::Cow;

use anyhow::{Result, anyhow, bail, ensure};
use regex::bytes::Regex;

/// Stands for a byte that is not UTF-8 while a line is searched: like Java's U+FFFD, it is no letter or space.
const SUBSTITUTE: u8 = 0x1a;

pub struct JavaPattern {
    regex: Regex,
    /// The group that counts as the match; 0 is the whole.
    group: usize,
}

impl JavaPattern {
    pub fn new(pattern: &str, group: usize) -> Result<Self> {
        let regex = Regex::new(&translate(pattern)?).map_err(|error| {
            let cause = error.to_string();
            let cause = cause.rsplit("error: ").next().unwrap_or_default();
            anyhow!("cannot use the pattern `{pattern}`: {cause}; rewrite it")
        })?;
        ensure!(group < regex.captures_len(), "the pattern `{pattern}` has no group {group}");
        Ok(Self { regex, group })
    }

    /// Unlike `find_iter`, Java also finds an empty match right after another match.
    pub fn matches<'a>(&'a self, line: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let text = if line.is_ascii() || str::from_utf8(line).is_ok() {
            Cow::Borrowed(line)
        } else {
            let chunks = line.utf8_chunks();
            chunks
                .flat_map(|chunk| chunk.valid().bytes().chain(chunk.invalid().iter().map(|_| SUBSTITUTE)))
                .collect()
        };
        let mut from = 0;
        let next = move || {
            let found = self.regex.find_at(&text, Some(from).filter(|&from| from <= text.len())?)?;
            from = found.end();
            if found.is_empty() {
                from += 1 + text.iter().skip(from + 1).take_while(|&&byte| byte & 0xc0 == 0x80).count();
            }
            let group = || self.regex.captures_at(&text, found.start())?.get(self.group);
            Some(if self.group == 0 { Some(found) } else { group() }.map(|found| &line[found.range()]))
        };
        std::iter::from_fn(next).flatten()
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
    let (mut in_count, mut folds_unicode) = (false, false);
    while let Some(first) = rest.chars().next() {
        rest = &rest[first.len_utf8()..];
        let ends_quantifier =
            matches!(first, '*' | '+' | '?') || first == '}' && std::mem::take(&mut in_count);
        match first {
            '[' => class_depth += 1,
            ']' => class_depth = class_depth.saturating_sub(1),
            ':' | '~' if class_depth > 0 => translated.push('\\'),
            '-' if class_depth > 0 && translated.ends_with('-') && !translated.ends_with(r"\-") => {
                translated.push('\\')
            }
            _ if class_depth > 0 => {}
            '{' => in_count = true,
            '(' if let Some(flags) = rest.strip_prefix('?') => {
                let flags = flags.split(|flag: char| !flag.is_ascii_alphabetic()).next().unwrap_or_default();
                ensure!(
                    !flags.contains('U'),
                    "cannot use the pattern `{pattern}`: (?U) is not supported; write \\p{{L}} for a letter"
                );
                folds_unicode |= flags.contains('u');
            }
            _ if ends_quantifier && rest.starts_with('+') => {
                bail!(
                    "cannot use the pattern `{pattern}`: possessive quantifiers are not supported; drop the second `+`"
                )
            }
            // Java's (?i) is for ASCII alone.
            _ if !first.is_ascii() && !folds_unicode => {
                translated += &format!("(?-i:{first})");
                continue;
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
            'h' => r"[\t\p{Zs}]".into(),
            'v' => r"[\n-\r\x85\u2028\u2029]".into(),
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
        let pattern = JavaPattern::new(pattern, 0).unwrap();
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
        assert_eq!(found(r"caf.", b"caf\xc3\xa9 \xff"), "café");
        assert_eq!(found(r"(?i)é|a", "éÉA".as_bytes()), "é|A");
        assert_eq!(found(r"[+--~~]+|\{k}+\h", b"a+,-~ {k}} "), "+,-~|{k}} ");
        assert_eq!(found(r"[[:alpha:]]+", b"x:lapz"), ":lap");
        assert!(JavaPattern::new(r"(\d)x|y", 1).unwrap().matches(b"1x y 2x").eq([b"1", b"2"]));
    }

    #[test]
    fn what_cannot_be_done_is_refused_with_its_cause() {
        for (pattern, cause) in [
            ("(?=a)", "look-around"),
            (r"(a)\1", "backreferences"),
            ("a{2}+", "possessive"),
            ("(?U)a", "(?U)"),
        ] {
            assert!(JavaPattern::new(pattern, 0).err().unwrap().to_string().contains(cause), "{pattern}");
        }
    }
}
