//! What must hold of this crate's parsers for any bytes.

use ryarn_fuzzing::{Parser, texts, words};
use ryarn_hadoop_wire::Pair;

use crate::commands::fs::arguments::{Arguments, generic_options};
use crate::commands::fs::mode;
use crate::commands::fs::verbs::VERBS;
use crate::commands::yarn::options::Options;
use crate::container::script;
use crate::rest::submission;

const SUBMISSION: &str = r#"{"application-id":"application_1_0001","priority":"1","resource":{"memory":9},
    "application-tags":{"tag":["a"]},"am-container-spec":{"commands":{"command":"true"},
    "environment":{"entry":{"key":"A","value":1}},
    "local-resources":{"entry":[{"key":"f","value":{"type":"FILE","resource":"/a%20b"}}]}}}"#;

/// For `fuzz/`.
pub const PARSERS: &[Parser] = &[
    Parser { name: "fs-mode", check: fs_mode, samples: || texts(&["1777", "u+x,go=rX,-w", "+t"]) },
    Parser {
        name: "hadoop-options",
        check: options,
        samples: || texts(&["-D\na=b\n-fs\nu\n-put\n-f\n-t\n2\n--\na\nb", "--list\n-states\nA,B\n-5"]),
    },
    Parser {
        name: "launch-script",
        check: launch,
        samples: || texts(&["{{A}}\nA=${B}<CPS>$A\nB=<LOG_DIR>$A"]),
    },
    Parser {
        name: "rest-submission",
        check: |bytes| serde_json::from_slice(bytes).is_ok_and(|body| submission::context(&body).is_ok()),
        samples: || texts(&[SUBMISSION]),
    },
];

fn fs_mode(bytes: &[u8]) -> bool {
    let change = String::from_utf8_lossy(bytes);
    let Some(changed) = mode::changed(&change, 0o640, true) else { return false };
    assert!(changed <= 0o1777);
    assert_eq!(mode::changed(&change, changed, true), Some(changed));
    true
}

fn options(bytes: &[u8]) -> bool {
    let mut words = words(bytes);
    // That would read any file of this machine.
    words.retain(|word| word != "-conf");
    let of_fs = || {
        let (word, rest) = generic_options(&words).ok()?.1.split_first()?;
        let verb = VERBS.iter().find(|verb| word.strip_prefix('-') == Some(verb.name))?;
        let rest = Vec::from_iter(rest.iter().map(String::as_str));
        let operands = Arguments::parse(verb, &rest).ok()?.operands;
        assert!(rest.ends_with(operands) && verb.operands.contains(&operands.len()));
        Some(())
    };
    let of_yarn = Options::parse(&words, &["list", "states"], "").map(|options| options.list("states").len());
    of_fs().is_some() || of_yarn.is_ok()
}

/// The first line is the command, and the others are variables.
fn launch(bytes: &[u8]) -> bool {
    let words = words(bytes);
    let Some((command, variables)) = words.split_first() else { return false };
    let pair = |line: &String| {
        line.split_once('=').map(|(key, value)| Pair { key: key.into(), value: value.into() })
    };
    let Some(pairs) = variables.iter().map(pair).collect::<Option<Vec<_>>>() else { return false };
    let script = script::write(pairs.iter(), command, "/logs");
    assert!(pairs.iter().all(|pair| script.contains(&format!("\nexport {}=\"", pair.key))));
    true
}

#[test]
fn damaged_input_causes_no_panic() {
    ryarn_fuzzing::damage(PARSERS);
}
