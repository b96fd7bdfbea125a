//! Backups of a ResourceManager on sled, and settings for etcd that are refused. `tests/interop` has real etcd.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use prost::Message;
use ryarn_proto::hash::hash_reader;

use crate::cluster::{COUNTS, TEXT, detach};
use crate::harness::{Finished, Sandbox, wait_until};
use crate::http::{Port, setting};
use crate::upkeep::NODE_1;

const CONFIG: &str = "--config=../cluster/resourcemanager.toml";

fn state(sandbox: &Sandbox, verb: &str, file: &str) -> Finished {
    sandbox.run(&["state", verb, file, CONFIG])
}

/// Changes the records of a stopped cluster, through a backup in the format that docs/failover.md gives.
pub fn edit_state(sandbox: &Sandbox, edit: impl FnOnce(&mut BTreeMap<String, Vec<u8>>)) {
    const FIRST_LINE: &[u8] = b"ryarn state 1\n";
    #[derive(Message)]
    struct Backup {
        #[prost(btree_map = "string, bytes", tag = "1")]
        records: BTreeMap<String, Vec<u8>>,
    }
    state(sandbox, "export", "unedited").succeeds();
    let bytes = fs::read(sandbox.path("unedited")).unwrap();
    let mut backup = Backup::decode(&bytes[FIRST_LINE.len()..bytes.len() - 16]).unwrap();
    edit(&mut backup.records);
    let mut bytes = [FIRST_LINE, &backup.encode_to_vec()].concat();
    bytes.extend(u128::from_str_radix(&hash_reader(&*bytes).unwrap(), 16).unwrap().to_be_bytes());
    sandbox.write("edited", bytes);
    remove_store(sandbox);
    state(sandbox, "import", "edited").succeeds();
}

fn remove_store(sandbox: &Sandbox) {
    fs::remove_dir_all(sandbox.path("../cluster/state/resourcemanager/store")).unwrap();
}

#[test]
fn a_backup_of_a_running_cluster_restores_it_and_overwrites_nothing() {
    let mut sandbox = Sandbox::new();
    sandbox.init(1);
    sandbox.write("in", TEXT);
    let resourcemanager = sandbox.spawn(&["resourcemanager", CONFIG]).up();
    let waiting = detach(&sandbox, "in", "out");
    sandbox.write("ann.toml", sandbox.run(&["user", "add", "ann"]).succeeds().stdout);
    sandbox.run(&["user", "revoke", "ann"]).succeeds();

    state(&sandbox, "export", "backup").succeeds();
    assert_eq!(sandbox.path("backup").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    state(&sandbox, "export", "backup").exits(2).says("not overwritten");
    state(&sandbox, "import", "backup").exits(2).says("another ResourceManager is using it");
    drop(resourcemanager);
    state(&sandbox, "import", "backup").exits(2).says("holds a state");
    state(&sandbox, "export", "stopped").succeeds();
    let backup = fs::read(sandbox.path("backup")).unwrap();
    assert_eq!(fs::read(sandbox.path("stopped")).unwrap(), backup);

    remove_store(&sandbox);
    state(&sandbox, "export", "nothing").exits(2).says("nothing to export");
    sandbox.write("cut", &backup[..backup.len() - 1]);
    state(&sandbox, "import", "cut").exits(2).says("cut short");
    state(&sandbox, "import", "backup").succeeds();
    sandbox.start_cluster();
    sandbox.run(&["app", "wait", &waiting]).succeeds();
    assert_eq!(sandbox.output("out"), COUNTS);
    sandbox.run(&["app", "list", "--config=ann.toml"]).exits(2).says("revoked");
}

#[test]
fn settings_for_etcd_that_are_partial_or_unsafe_are_refused() {
    let mut sandbox = Sandbox::new();
    sandbox.init(1);
    let refused = |key, value: toml::Value, words| {
        sandbox.configure("resourcemanager", key, value);
        sandbox.run(&["resourcemanager", CONFIG]).exits(2).says(words);
    };
    refused("etcd", vec!["https://127.0.0.1:1"].into(), "`resourcemanagers` go together");
    refused("resourcemanagers", "127.0.0.1:1,127.0.0.1".into(), "write HOST:PORT");
    refused("resourcemanagers", "127.0.0.1:1,127.0.0.1:2".into(), "add `file_area`");
    refused("file_area", sandbox.path("files").to_str().unwrap().into(), "add `etcd_ca_certificate`");
}

#[test]
fn a_standby_takes_a_scrapers_token_that_has_replaced_a_revoked_one() {
    let mut sandbox = Sandbox::new();
    sandbox.init(1);
    let leader = sandbox.spawn(&["resourcemanager", CONFIG]).up();
    let issue = || sandbox.run(&["user", "add", "prometheus", "--metrics"]).succeeds().stdout;
    let scrape = |token: &str| Port::of(&sandbox, "resourcemanager").get("/metrics", Some(token.trim()));
    let old = issue();
    sandbox.run(&["user", "revoke", "prometheus"]).succeeds();
    let new = issue();
    assert_eq!([scrape(&old).0, scrape(&new).0], [401, 200]);
    drop(leader);

    // The node does not run, so nothing answers as etcd at its address.
    let absent = format!("http://{}", setting(&sandbox, "node-1", "listen"));
    sandbox.configure("resourcemanager", "etcd", vec![absent]);
    sandbox.configure("resourcemanager", "resourcemanagers", setting(&sandbox, "resourcemanager", "listen"));
    sandbox.configure("resourcemanager", "file_area", "files");
    let _standby = sandbox.spawn(&["resourcemanager", CONFIG]).up();
    let (_, metrics) = scrape(&new);
    assert!(metrics.contains("ryarn_resourcemanager_active 0"), "{metrics}");
}

#[test]
fn a_node_takes_no_word_from_a_resourcemanager_older_than_its_last() {
    let mut sandbox = Sandbox::new();
    sandbox.init(1);
    sandbox.configure("node-1", "restart_grace", "0s");
    let start = || sandbox.spawn(&["resourcemanager", CONFIG]).up();
    drop(start());
    // With this one's epoch dated far ahead, any that starts afresh is older.
    edit_state(&sandbox, |records| {
        prost::encoding::uint64::encode(2, &(1 << 43), records.get_mut("starts").unwrap());
    });
    let (newer, node) = (start(), sandbox.spawn(&NODE_1).up());
    let token = sandbox.run(&["user", "add", "prometheus", "--metrics"]).succeeds().stdout;
    let scrape = || Port::of(&sandbox, "node-1").get("/metrics", Some(token.trim())).0;
    assert_eq!(scrape(), 200);
    sandbox.run(&["user", "revoke", "prometheus"]).succeeds();
    wait_until("the node to hear of it", || scrape() == 401);

    drop(newer);
    remove_store(&sandbox);
    let _older = start();
    wait_until("the node to refuse it", || node.stderr().contains("older than one"));
    assert_eq!(scrape(), 401);
}

#[test]
fn the_logs_of_a_forgotten_application_go_with_it() {
    let mut sandbox = Sandbox::new();
    sandbox.init(1);
    sandbox.configure("resourcemanager", "max_finished_applications", 1);
    sandbox.start_cluster();
    let logs = || sandbox.list("../cluster/state/node-1/logs");
    sandbox.run(&["run", "echo", "first"]).succeeds();
    let first = logs().pop().unwrap();
    sandbox.run(&["run", "echo", "second"]).succeeds();
    wait_until("only the second's logs to be left", || matches!(&logs()[..], [only] if *only != first));
}
