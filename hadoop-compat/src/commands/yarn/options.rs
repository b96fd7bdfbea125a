//! YARN's style of options: a word after one dash or two, and then any number of values.

use std::collections::BTreeMap;

use crate::commands::output::Stop;

pub struct Options {
    given: BTreeMap<&'static str, Vec<String>>,
    usage: &'static str,
}

impl Options {
    pub fn parse(words: &[String], names: &[&'static str], usage: &'static str) -> Result<Self, Stop> {
        let mut options = Self { given: BTreeMap::new(), usage };
        let mut current = None;
        for word in words {
            if word.starts_with('-') && word.parse::<i64>().is_err() {
                current = names.iter().find(|&&name| name == word.trim_start_matches('-'));
                let name =
                    current.ok_or_else(|| options.misuse(&format!("ryarn has no option {word} here")))?;
                options.given.entry(name).or_default();
            } else {
                let name =
                    current.ok_or_else(|| options.misuse(&format!("{word:?} belongs to no option")))?;
                options.given.entry(name).or_default().push(word.clone());
            }
        }
        if options.given.is_empty() { Err(options.misuse("say what to do")) } else { Ok(options) }
    }

    pub fn misuse(&self, complaint: &str) -> Stop {
        Stop::refused(format!("error: {complaint}\n{}", self.usage))
    }

    /// The one of `actions` that was given.
    pub fn action<'a>(&self, actions: &[&'a str]) -> Result<&'a str, Stop> {
        match Vec::from_iter(actions.iter().filter(|action| self.has(action)))[..] {
            [action] => Ok(action),
            _ => Err(self.misuse(&format!("give exactly one of -{}", actions.join(", -")))),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.given.contains_key(name)
    }

    /// An option's values, which commas may separate too.
    pub fn list(&self, name: &str) -> Vec<&str> {
        let values = self.given.get(name).into_iter().flatten().flat_map(|value| value.split(','));
        values.map(str::trim).filter(|value| !value.is_empty()).collect()
    }

    /// The values of an option that must be there, and have just so many.
    pub fn values<const N: usize>(&self, name: &str) -> Result<&[String; N], Stop> {
        let values = self.given.get(name).ok_or_else(|| self.misuse(&format!("-{name} is missing")))?;
        (values[..].try_into())
            .map_err(|_| self.misuse(&format!("-{name} takes {N} value(s), not {}", values.len())))
    }

    /// The value of an option that may be left out.
    pub fn optional(&self, name: &str) -> Result<Option<&str>, Stop> {
        self.has(name).then(|| self.values(name).map(|[value]| value.as_str())).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Options, Stop> {
        Options::parse(&Vec::from_iter(line.split(' ').map(String::from)), &["list", "states", "size"], "")
    }

    #[test]
    fn values_follow_their_option_and_may_be_negative() {
        let options = parse("--list -states A,B C -size -5").unwrap();
        assert_eq!(
            (options.list("states"), options.optional("size").unwrap()),
            (vec!["A", "B", "C"], Some("-5"))
        );
        assert!(options.action(&["list", "size"]).is_err() && options.optional("states").is_err());
        assert!(parse("-lst").is_err() && parse("list").is_err());
    }
}
