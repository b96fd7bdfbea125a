//! The README's commands, run as they stand in the file.

use std::collections::BTreeMap;
use std::io::Write;

use crate::harness::{Process, Sandbox, wait_until};

const README: &str = include_str!("../../README.md");

/// The executable under test stands in for what cargo would build, and these tests are running already.
const PRELUDE: &str = r#"
trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT
cargo() {
    case "$*" in
        'run --release -- '*) "$RYARN" "${@:4}" ;;
        'install --locked --path .') PATH=$(dirname "$RYARN"):$PATH ;;
        'test --workspace') ;;
        *) echo "the test has no stand-in for: cargo $*" >&2; return 1 ;;
    esac
}
"#;

/// The shell blocks in order. After one that starts the cluster, the reader waits for its line.
fn script() -> String {
    let blocks = README.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let pause = |block: &str| if block.contains("ryarn up ") { "read -r\n" } else { "" };
    blocks.fold(PRELUDE.into(), |script, block| script + block + pause(block))
}

#[test]
fn the_readmes_commands_do_what_it_says() {
    let sandbox = Sandbox::new();
    sandbox.write("README.md", README);
    let (keyboard, mut reader) = std::io::pipe().unwrap();
    let mut bash = sandbox.program("bash", &["-euc", &script()]);
    let mut shell = Process::spawn(bash.env("RYARN", env!("CARGO_BIN_EXE_ryarn")).stdin(keyboard));
    wait_until("the cluster to be up", || shell.has_ended() || shell.stdout().contains(" is up"));
    writeln!(reader).unwrap();
    let printed = shell.finish().succeeds().says("embedded").says("named by RYARN_CONFIG").stdout;

    let text_of = |folder| String::from_utf8(sandbox.output(folder)).unwrap();
    let mut counts = BTreeMap::<_, u32>::new();
    README.split_ascii_whitespace().for_each(|word| *counts.entry(word).or_default() += 1);
    assert_eq!(text_of("out"), String::from_iter(counts.iter().map(|(word, n)| format!("{word}\t{n}\n"))));
    let mut lines = Vec::from_iter(README.lines());
    lines.sort();
    assert_eq!(text_of("sorted"), lines.join("\n") + "\n");
    assert_eq!(text_of("lines").trim(), lines.len().to_string());
    let host = nix::unistd::gethostname().unwrap();
    assert_eq!(printed.lines().filter(|line| **line == host).count(), 3, "{printed}");
    assert!(printed.contains("http://127.0.0.1:"), "{printed}");
    wait_until("the cluster to end", || sandbox.processes().is_empty());
}

#[test]
fn the_readme_lists_every_page() {
    for page in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap() {
        let link = format!("(docs/{})", page.unwrap().file_name().display());
        assert!(README.contains(&link), "README.md has no link {link}");
    }
}
