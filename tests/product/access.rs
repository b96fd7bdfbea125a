//! Who may do what.

use std::time::Duration;

use ryarn_proto::config::{self, ClientConfig};
use ryarn_proto::token::{Key, Purpose, RESOURCEMANAGER};

use crate::cluster::{TEXT, detach};
use crate::harness::{Finished, Sandbox};

fn token(key: &Key, purpose: Purpose) -> String {
    key.sign(purpose, RESOURCEMANAGER, Duration::from_secs(3600))
}

fn root_key(sandbox: &Sandbox) -> Key {
    Key::from_text(&sandbox.read("../cluster/keys/root.secret")).unwrap()
}

fn run_with(sandbox: &Sandbox, token: &str, arguments: &[&str]) -> Finished {
    let owners: ClientConfig = config::load(&sandbox.path("../cluster/client.toml")).unwrap();
    sandbox.write("../other.toml", ClientConfig { token: token.into(), ..owners }.to_toml());
    sandbox.run(&[&["--config", "../other.toml"], arguments].concat())
}

pub fn run_as(sandbox: &Sandbox, user: &str, arguments: &[&str]) -> Finished {
    run_with(sandbox, &token(&root_key(sandbox), Purpose::User(user.into())), arguments)
}

#[test]
fn a_missing_or_foreign_token_is_refused_and_so_is_a_nodes() {
    let sandbox = Sandbox::with_cluster(1);
    let foreign = token(&Key::generate().unwrap(), Purpose::User("root".into()));
    for token in ["", "nonsense", &foreign] {
        run_with(&sandbox, token, &["app", "list"]).exits(2).says("refused the token");
    }
    let nodes = token(&root_key(&sandbox).for_node("node-1"), Purpose::Node("node-1".into()));
    run_with(&sandbox, &nodes, &["app", "list"]).exits(2).says("token of a user");
}

#[test]
fn an_application_is_open_to_its_user_and_the_owner_and_only_listed_for_others() {
    let mut sandbox = Sandbox::new();
    sandbox.init(1);
    // With no node, applications wait, and their users need no accounts.
    let _daemon = sandbox.spawn(&["resourcemanager", "--config", "../cluster/resourcemanager.toml"]).up();
    let [ann, bob] = ["ann", "bob"].map(|user| token(&root_key(&sandbox), Purpose::User(user.into())));
    sandbox.write("in", TEXT);
    let owners = detach(&sandbox, "in", "out-1");
    let anns = run_with(&sandbox, &ann, &["mr", "wordcount", "--detach", "in", "out-2"]).succeeds().stdout;
    let anns = anns.trim();

    for id in [&owners, anns] {
        for command in [&["app", "status"][..], &["app", "wait"], &["app", "kill"], &["logs"]] {
            run_with(&sandbox, &bob, &[command, &[id]].concat()).exits(2).says("belongs to");
        }
    }
    let listed = run_with(&sandbox, &ann, &["app", "list", "--json"]).json();
    assert_eq!((&listed[0]["id"], &listed[0]["diagnostics"]), (&owners.into(), &"".into()));
    assert!(listed[1]["diagnostics"].as_str().unwrap().contains("waiting for a node"));

    sandbox.run(&["app", "kill", anns]).succeeds();
    run_with(&sandbox, &ann, &["app", "wait", anns]).exits(3);
}
