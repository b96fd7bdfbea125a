//! `ryarn init`, the daemons' files, and how a client finds its cluster.

use std::os::unix::fs::PermissionsExt;

use crate::harness::{Process, Sandbox};

#[test]
fn init_keeps_secrets_private_and_overwrites_nothing() {
    let sandbox = Sandbox::new();
    sandbox.run(&["init", "c", "--nodes", "2"]).succeeds();
    assert_eq!(
        sandbox.list("c"),
        ["client.toml", "keys", "node-1.toml", "node-2.toml", "resourcemanager.toml"]
    );
    let keys = sandbox.list("c/keys").into_iter().filter(|name| !name.ends_with(".crt"));
    for secret in keys.map(|name| format!("c/keys/{name}")).chain(["c/client.toml".into()]) {
        assert_eq!(sandbox.path(&secret).metadata().unwrap().permissions().mode() & 0o777, 0o600, "{secret}");
    }
    let before = sandbox.read("c/keys/root.secret");
    sandbox.run(&["init", "c"]).exits(2).says("overwrites nothing");
    assert_eq!(sandbox.read("c/keys/root.secret"), before);
}

#[test]
fn every_user_can_reach_a_nodes_state_and_none_the_resourcemanagers() {
    let mut sandbox = Sandbox::new();
    sandbox.init(1);
    let strict = ["-c", "umask 077; exec \"$0\" up ../cluster", env!("CARGO_BIN_EXE_ryarn")];
    let _cluster = Process::spawn(&mut sandbox.program("sh", &strict)).up();
    let mode =
        |name| sandbox.path("../cluster/state").join(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!([".", "node-1", "node-1/apps", "resourcemanager"].map(mode), [0o711, 0o711, 0o711, 0o700]);
}

#[test]
fn init_for_several_machines_names_the_host() {
    let sandbox = Sandbox::new();
    sandbox.run(&["init", "c", "--host", "head.example:80"]).exits(2).says("no port");
    sandbox.run(&["init", "c", "--host", "head.example", "--nodes", "1"]).succeeds();
    for file in ["c/client.toml", "c/node-1.toml"] {
        assert!(sandbox.read(file).contains("resourcemanager = \"head.example:8130\""), "{file}");
    }
}

#[test]
fn an_unknown_key_or_a_bad_value_is_refused_by_file_line_and_name() {
    let sandbox = Sandbox::new();
    sandbox.run(&["init", "c"]).succeeds();
    sandbox.write("c/queues.toml", "[[queue]]\nname = 'a'\n");
    let manager: &[&str] = &["resourcemanager", "--config", "c/resourcemanager.toml"];
    let node: &[&str] = &["nodemanager", "--config", "c/node-1.toml"];
    let cases = [
        ("c/resourcemanager.toml", "node_expirey", manager, "nearest valid key is `node_expiry`"),
        ("c/resourcemanager.toml", "node_expiry", manager, "give a duration"),
        ("c/resourcemanager.toml", "certificate_lifetime", manager, "give a duration"),
        ("c/queues.toml", "garantee", manager, "nearest valid key is `guarantee`"),
        ("c/node-1.toml", "memroy", node, "nearest valid key is `memory`"),
        ("c/node-1.toml", "cache_size", node, "not a size"),
        (
            "c/client.toml",
            "tokn",
            &["node", "list", "--config", "c/client.toml"],
            "nearest valid key is `token`",
        ),
    ];
    for (file, key, command, remedy) in cases {
        let good = sandbox.read(file);
        sandbox.write(file, format!("{good}{key} = 'soon'\n"));
        let place = format!("{file}: line {}: ", good.lines().count() + 1);
        sandbox.run(command).exits(2).says(&place).says(key).says(remedy);
        sandbox.write(file, good);
    }
    sandbox.run(&["up", "nowhere"]).exits(2).says("ryarn init nowhere");
}

#[test]
fn a_cluster_cannot_be_started_twice() {
    let sandbox = Sandbox::with_cluster(1);
    sandbox.run(&["up", "../cluster"]).exits(2).says("another ResourceManager");
    sandbox.run(&["node", "list"]).succeeds();
}

#[test]
fn the_option_comes_before_the_variable_and_that_before_the_config_folder() {
    let sandbox = Sandbox::with_cluster(1);
    let list = |variable: &str, option: &[&str]| {
        let mut command = sandbox.command(&[&["node", "list"], option].concat());
        Process::spawn(command.env("RYARN_CONFIG", variable)).finish()
    };
    sandbox.write("../home/.config/ryarn/client.toml", sandbox.read("../cluster/client.toml"));
    list("", &[]).succeeds();
    list("missing.toml", &[]).exits(2).says("missing.toml");
    list("missing.toml", &["--config", "../cluster/client.toml"]).succeeds();
}
