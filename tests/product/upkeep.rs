//! What keeps a cluster going for years: joins, certificates, upgrades and the daemons' logs.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::signal::Signal;
use ryarn_proto::acceptor::Acceptor;
use ryarn_proto::certificates::{Authority, ServerKey};
use ryarn_proto::channel::{self, RESOURCEMANAGER_NAME};
use ryarn_proto::join_token::JoinToken;
use ryarn_proto::token::Key;
use serde_json::Value;

use crate::cluster::{COUNTS, TEXT, detach, nodes};
use crate::harness::{Process, Sandbox, wait_until};

pub const RESOURCEMANAGER: [&str; 3] = ["resourcemanager", "--config", "../cluster/resourcemanager.toml"];
pub const NODE_1: [&str; 3] = ["nodemanager", "--config", "../cluster/node-1.toml"];
const NODE_2: [&str; 3] = ["nodemanager", "--config", "../cluster/node-2.toml"];

/// The address and the token in the command that `node add` prints.
pub fn invite(sandbox: &Sandbox, name: &str) -> (String, String) {
    let command = sandbox.run(&["node", "add", name]).succeeds().stdout;
    let ["ryarn", "join", address, token] = command.split_whitespace().collect::<Vec<_>>()[..] else {
        panic!("{command}")
    };
    (address.into(), token.into())
}

#[test]
fn a_token_for_joining_is_good_once_for_a_while_and_for_its_own_cluster() {
    let [mut sandbox, mut other] = [Sandbox::new(), Sandbox::new()];
    sandbox.init(1);
    other.init(1);
    let (resourcemanager, _other) =
        (sandbox.spawn(&RESOURCEMANAGER).up(), other.spawn(&RESOURCEMANAGER).up());
    let (address, token) = invite(&sandbox, "extra");
    let join = |address: &str, token: &str, dir: &str| sandbox.spawn(&["join", address, token, "--dir", dir]);

    // None of these spends it.
    join(&invite(&other, "extra").0, &token, "n").finish().exits(4).says("invalid peer certificate");
    join(&address, &token[..token.len() - 3], "n").finish().exits(2).says("not a whole token");
    sandbox.write("file", "");
    join(&address, &token, "file").finish().exits(2).says("cannot write to file");
    let root = Key::from_text(&sandbox.read("../cluster/keys/root.secret")).unwrap();
    let bearer = root.sign_for_recruit("extra".into(), 0, Duration::ZERO);
    let expired = JoinToken { bearer, ..token.parse().unwrap() }.to_string();
    join(&address, &expired, "n").finish().exits(2).says("expired");

    let _node = join(&address, &token, "n").up();
    assert_eq!(sandbox.list("n/keys"), ["node-ca.crt", "node.secret"]);
    sandbox.run(&["node", "add", "extra"]).exits(2).says("is running");
    join(&address, &token, "n").finish().exits(2).says("not overwritten");
    resourcemanager.signal(Signal::SIGKILL);
    resourcemanager.finish();
    let _resourcemanager = sandbox.spawn(&RESOURCEMANAGER).up();
    join(&address, &token, "twin").finish().exits(2).says("already joined");
}

#[test]
fn a_node_joins_through_a_list_of_resourcemanagers() {
    let mut sandbox = Sandbox::new();
    sandbox.init(1);
    let _resourcemanager = sandbox.spawn(&RESOURCEMANAGER).up();
    let [running, absent] = [("client", "resourcemanager"), ("node-1", "listen")].map(|(file, key)| {
        let settings: toml::Table = sandbox.read(&format!("../cluster/{file}.toml")).parse().unwrap();
        settings[key].as_str().unwrap().to_owned()
    });
    sandbox.configure("client", "resourcemanager", format!("{absent}, {running}"));
    let (addresses, token) = invite(&sandbox, "extra");
    let _node = sandbox.spawn(&["join", &addresses, &token, "--dir", "n"]).up();
    assert!(sandbox.read("n/node.toml").contains(&format!("\"{absent},{running}\"")));
}

#[test]
fn certificates_are_renewed_while_the_daemons_run() {
    let mut sandbox = Sandbox::new();
    sandbox.init(1);
    sandbox.configure("resourcemanager", "certificate_lifetime", "6s");
    let daemons =
        [RESOURCEMANAGER, NODE_1].map(|it| sandbox.spawn(&[&it[..], &["--log-level=debug"]].concat()).up());
    // One comes every 2 s, so by then the first ones have expired.
    wait_until("renewals", || daemons.iter().all(|daemon| daemon.stderr().matches("renewed").count() > 4));
    sandbox.write("in", TEXT);
    sandbox.run(&["mr", "wordcount", "in", "out"]).succeeds();
    assert_eq!(sandbox.output("out"), COUNTS);
}

#[test]
fn a_certificate_that_is_not_renewed_is_refused() {
    let mut sandbox = Sandbox::new();
    sandbox.init(1);
    let settings =
        ryarn_resourcemanager::Config::load(&sandbox.path("../cluster/resourcemanager.toml")).unwrap();
    let authority = Authority::from_pem(&sandbox.read("../cluster/keys/ca.key")).unwrap();
    let (key, acceptor) = (ServerKey::generate().unwrap(), Acceptor::default());
    let certificate = authority.certify(&key.public(), RESOURCEMANAGER_NAME, None, Duration::from_secs(1));
    acceptor.show(&certificate.unwrap(), &key).unwrap();

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _entered = runtime.enter();
    let connections = acceptor.secure(channel::listen(&settings.listen).unwrap().0);
    let server = channel::server_behind_acceptor().add_routes(Default::default());
    runtime.spawn(server.serve_with_incoming(connections));
    wait_until("it to expire", || sandbox.run(&["node", "list"]).stderr.contains("certificate expired"));
}

/// As a package manager does it: a new file takes the old one's name.
fn install(sandbox: &Sandbox, version: &str) -> PathBuf {
    let (new, installed) = (sandbox.path("../ryarn.new"), sandbox.path("../ryarn"));
    // By another process, so that no child of this one inherits it open for writing.
    let script = format!("cp \"$0\" ../ryarn.new && echo {version} >>../ryarn.new");
    Process::spawn(&mut sandbox.program("sh", &["-c", &script, env!("CARGO_BIN_EXE_ryarn")]))
        .finish()
        .succeeds();
    fs::rename(new, &installed).unwrap();
    installed
}

/// How many processes run a file that `installed` has replaced, and have this as their first argument.
fn outdated(installed: &Path, subcommand: &str) -> usize {
    let replaced = PathBuf::from(format!("{} (deleted)", installed.canonicalize().unwrap().display()));
    let is_outdated = |process: &PathBuf| {
        let arguments = fs::read_to_string(process.join("cmdline")).unwrap_or_default();
        process.join("exe").read_link().is_ok_and(|exe| exe == replaced)
            && arguments.split('\0').nth(1) == Some(subcommand)
    };
    fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()).filter(is_outdated).count()
}

#[test]
fn upgrading_the_daemons_one_by_one_under_load_loses_no_container() {
    const LASTING: usize = 2;
    let mut sandbox = Sandbox::new();
    sandbox.init(2);
    for node in ["node-1", "node-2"] {
        sandbox.configure(node, "vcores", 1);
        sandbox.configure(node, "restart_grace", "1min");
    }
    let installed = install(&sandbox, "old");
    let start = |arguments: &[&str]| Process::spawn(&mut sandbox.program(&installed, arguments)).up();
    let commands = [RESOURCEMANAGER, NODE_1, NODE_2];
    let old_daemons = commands.map(|arguments| start(&arguments));

    let here = sandbox.path("").display().to_string();
    let copies = |count: usize, vcores: &str, script: &str| {
        let script = format!("cd \"$0\" && {script}");
        sandbox.spawn(&[
            "run",
            "-n",
            &count.to_string(),
            "--vcores",
            vcores,
            "--",
            "sh",
            "-c",
            &script,
            &here,
        ])
    };
    let lines = |file: &str| sandbox.read(file).lines().count();
    ["lasting", "brief"].iter().for_each(|file| sandbox.write(file, ""));
    // Too large for two on a node, so each node's keeper has a container throughout.
    let wait = "echo $RYARN_RANK >>lasting; while [ -e lasting -a ! -e done ]; do sleep 0.1; done";
    let lasting = copies(LASTING, "0.6", wait);
    wait_until("the lasting copies to start", || lines("lasting") == LASTING);
    let brief = copies(300, "0.2", "echo $RYARN_RANK >>brief; [ -e done ] || sleep 0.2");

    install(&sandbox, "new");
    let mut daemons = Vec::new();
    for (old, arguments) in old_daemons.into_iter().zip(commands) {
        let before = lines("brief");
        wait_until("more copies to start", || lines("brief") > before + 4);
        old.signal(Signal::SIGTERM);
        old.finish().succeeds();
        daemons.push(start(&arguments));
    }
    assert_eq!(["resourcemanager", "nodemanager"].map(|daemon| outdated(&installed, daemon)), [0, 0]);
    assert!(outdated(&installed, "keeper") >= 2 * LASTING, "the old keepers and supervisors are gone");
    sandbox.write("in", TEXT);
    sandbox.write("done", "");

    for (run, file, count) in [(lasting, "lasting", LASTING), (brief, "brief", 300)] {
        run.finish().succeeds();
        let mut ranks = Vec::from_iter(sandbox.read(file).lines().map(|rank| rank.parse::<usize>().unwrap()));
        ranks.sort();
        assert_eq!(ranks, Vec::from_iter(0..count), "each of the {file} copies runs once");
    }
    Process::spawn(&mut sandbox.program(&installed, &["mr", "wordcount", "in", "out"])).finish().succeeds();
    assert_eq!(sandbox.output("out"), COUNTS);
    assert!(nodes(&sandbox).iter().all(|node| node["state"] == "RUNNING"));
    // The nodes first, so that they need not wait for their ResourceManager.
    daemons.reverse();
}

#[test]
fn the_daemons_log_json_that_names_applications_and_containers() {
    let mut sandbox = Sandbox::new();
    sandbox.init(1);
    let daemons =
        [RESOURCEMANAGER, NODE_1].map(|it| sandbox.spawn(&[&it[..], &["--log-format=json"]].concat()).up());
    sandbox.write("in", TEXT);
    let id = detach(&sandbox, "in", "out");
    sandbox.run(&["app", "wait", &id]).succeeds();
    let name = "two\nlines \u{1b}[31m\"";
    sandbox.run(&["run", "--name", name, "--", "sh", "-c", "exit 7"]).exits(1);

    let [managers, nodes] = daemons.each_ref().map(|daemon| {
        Vec::from_iter(daemon.stderr().lines().map(|line| serde_json::from_str::<Value>(line).expect(line)))
    });
    let find = |events: &[Value], key: &str, value: Value| {
        events.iter().find(|it| it[key] == value).unwrap().clone()
    };
    let launch = find(&managers, "message", "master launched".into());
    assert_eq!([&launch["application"], &launch["node"], &launch["level"]], [&*id, "node-1", "INFO"]);
    assert!(launch["container"].as_str().unwrap().ends_with("_01_000001"), "{launch}");
    let (accepted, failure) = (find(&managers, "name", name.into()), find(&nodes, "status", 7.into()));
    assert_eq!(failure["application"], accepted["application"]);
    assert!(failure["container"].as_str().unwrap().starts_with("container_"), "{failure}");
}

#[test]
fn an_idle_node_keeps_no_file_of_an_application_open() {
    let sandbox = Sandbox::with_cluster(1);
    sandbox.run(&["run", "--", "true"]).succeeds();
    let applications = sandbox.path("../cluster/state/node-1/apps").canonicalize().unwrap();
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
    wait_until("its files to be closed", || {
        let mut open = entries("/proc".into()).flat_map(|process| entries(process.join("fd")));
        !open.any(|link| link.read_link().is_ok_and(|file| file.starts_with(&applications)))
    });
}
