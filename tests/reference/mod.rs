//! Holds a table of `docs/configuration.md` against the type that reads the file. The crates that have such a
//! type include this in their unit tests.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;

const PAGE: &str = include_str!("../../docs/configuration.md");

/// A value of a documented type that is no key's default.
fn sample(kind: &str) -> &'static str {
    match kind {
        "text" | "path" => "'/sample'",
        "size" => "'77m'",
        "duration" => "'77s'",
        "integer" => "77",
        "number" => "0.5",
        "boolean" => "true",
        "list" => "['sample']",
        "table" => "{ sample = 1 }",
        "address" => "'127.0.0.1:77'",
        other => panic!("the reference has an unknown type, {other}"),
    }
}

/// The keys that a table takes, as the refusal of one more lists them.
pub fn keys_in_refusal(refusal: &str) -> BTreeSet<&str> {
    refusal.split_once(", of ").expect(refusal).1.split(", ").collect()
}

/// The key, type and default in each row under a heading.
fn rows(heading: &str) -> BTreeMap<&'static str, (&'static str, &'static str)> {
    let section = PAGE.split("\n## ").find(|section| section.starts_with(heading)).expect(heading);
    let rows = section.lines().filter_map(|line| line.strip_prefix("| `"));
    rows.map(|row| Vec::from_iter(row.split(" | ")))
        .map(|it| (it[0].trim_end_matches('`'), (it[1], it[2])))
        .collect()
}

/// `in_force` must show every setting that has a literal default, as the daemon would use it.
pub fn check<Config: DeserializeOwned>(heading: &str, in_force: impl Fn(Config) -> String) {
    let rows = rows(heading);
    let parse = |settings: &BTreeMap<&str, &str>| {
        let text = String::from_iter(settings.iter().map(|(key, value)| format!("{key} = {value}\n")));
        ryarn_proto::config::parse::<Config>(&text)
    };
    let refusal = parse(&[("zzzz", "1")].into()).err().unwrap();
    assert_eq!(
        BTreeSet::from_iter(rows.keys().copied()),
        keys_in_refusal(&refusal),
        "documented and real keys"
    );

    let required = rows.iter().filter(|(_, (_, default))| *default == "required");
    let required = BTreeMap::from_iter(required.map(|(&key, (kind, _))| (key, sample(kind))));
    let by_default = in_force(parse(&required).unwrap());
    for (&key, &(kind, default)) in &rows {
        let with = |value: &str| {
            let mut settings: BTreeMap<&str, &str> = required.clone();
            settings.insert(key, value);
            parse(&settings).unwrap_or_else(|refusal| panic!("`{key}` does not take {value}: {refusal}"))
        };
        let changed = with(sample(kind));
        if default == "required" {
            let mut rest = required.clone();
            rest.remove(key);
            assert!(parse(&rest).is_err(), "`{key}` is not required");
        } else if let Some(literal) = default.strip_prefix('`').and_then(|it| it.strip_suffix('`')) {
            let value = if sample(kind).starts_with('\'') { format!("'{literal}'") } else { literal.into() };
            assert_eq!(in_force(with(&value)), by_default, "the default of `{key}` is not {literal}");
            assert_ne!(in_force(changed), by_default, "this test does not see the effect of `{key}`");
        }
    }
}
