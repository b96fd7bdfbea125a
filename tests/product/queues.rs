//! Queues on real daemons: the file, access lists, limits and preemption.

use nix::unistd::{Gid, Group};
use serde_json::Value;

use crate::cluster::status;
use crate::harness::{Finished, Sandbox, wait_until};

const FILE: &str = "../cluster/queues.toml";

/// One node with four cores.
fn cluster(queues: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.init(1);
    sandbox.configure("node-1", "vcores", 4);
    sandbox.configure("node-1", "memory", "8g");
    sandbox.write(FILE, queues);
    sandbox.start_cluster();
    sandbox
}

fn sleep_in(sandbox: &Sandbox, queue: &str, options: &[&str]) -> String {
    let arguments = [&["run", "--detach", "--queue", queue], options, &["--", "sleep", "600"]].concat();
    sandbox.run(&arguments).succeeds().stdout.trim().into()
}

fn cores(sandbox: &Sandbox, queue: &str) -> Value {
    let queues = sandbox.run(&["queue", "list", "--json"]).json();
    queues.as_array().unwrap().iter().find(|it| it["name"] == queue).unwrap()["allocated"]["vcores"].clone()
}

#[test]
fn a_limit_is_explained_and_lifted_by_a_reload_or_a_move() {
    let file =
        |maximum| format!("[[queue]]\nname = 'small'\nmaximum = '{maximum}'\n[[queue]]\nname = 'large'\n");
    let sandbox = cluster(&file("25%"));
    let id = sleep_in(&sandbox, "small", &["-n", "3"]);
    wait_until("the reason", || {
        let reason = "`maximum` of the queue \"small\", 25% of the cluster";
        status(&sandbox, &id)["diagnostics"].as_str().unwrap().contains(reason)
    });
    assert_eq!(cores(&sandbox, "small"), 1.0);

    sandbox.write(FILE, file("half"));
    sandbox.run(&["queue", "reload"]).exits(2).says("queues.toml: line 3");
    assert!(sandbox.run(&["queue", "list"]).stdout.contains("25%"));
    sandbox.write(FILE, file("50%"));
    sandbox.run(&["queue", "reload"]).succeeds();
    wait_until("a second container", || cores(&sandbox, "small") == 2.0);

    sandbox.run(&["app", "move", &id, "huge"]).exits(2).says("there is no queue \"huge\"");
    assert_eq!(sandbox.run(&["app", "move", &id, "large", "--json"]).json()["queue"], "large");
    wait_until("the third container", || cores(&sandbox, "large") == 3.0);
}

#[test]
fn a_guaranteed_queue_preempts_a_gang_that_then_starts_again_whole() {
    let sandbox = cluster(
        "preemption_warning = '200ms'\nqueue = [{ name = 'spare' }, { name = 'prod', guarantee = '50%' }]",
    );
    let gang = sleep_in(&sandbox, "spare", &["--gang", "-n", "4"]);
    wait_until("the gang", || cores(&sandbox, "spare") == 4.0);
    let urgent = sleep_in(&sandbox, "prod", &[]);
    wait_until("the preemption", || cores(&sandbox, "prod") == 1.0 && cores(&sandbox, "spare") == 0.0);

    sandbox.run(&["app", "kill", &urgent]).succeeds();
    wait_until("the gang's return", || cores(&sandbox, "spare") == 4.0);
    assert_eq!(status(&sandbox, &gang)["attempt"], 1);
}

#[test]
fn lists_and_default_queues_go_by_user_and_by_unix_group() {
    let mut sandbox = Sandbox::new();
    sandbox.init(1);
    let group = Group::from_gid(Gid::current()).unwrap().unwrap().name;
    let queues = format!(
        "queue = [{{ name = 'staff', submit = ['@{group}'], default_for = ['@{group}'], admin = ['eve'] }},
                  {{ name = 'guests', default_for = ['*'] }}]"
    );
    sandbox.write(FILE, queues);
    // With no node, applications wait, and their users need no accounts.
    let _daemon = sandbox.spawn(&["resourcemanager", "--config", "../cluster/resourcemanager.toml"]).up();
    let as_user =
        |user: &str, arguments: &[&str]| -> Finished { crate::access::run_as(&sandbox, user, arguments) };
    let submit = ["run", "--detach", "--", "true"];
    let [owners, anns] =
        [sandbox.run(&submit), as_user("ann", &submit)].map(|it| it.succeeds().stdout.trim().to_owned());
    assert_eq!([&owners, &anns].map(|id| status(&sandbox, id)["queue"].clone()), ["staff", "guests"]);

    as_user("ann", &["run", "--queue", "staff", "--", "true"]).exits(2).says("may not submit");
    as_user("ann", &["app", "move", &anns, "staff"]).exits(2).says("may not submit");
    as_user("eve", &["app", "kill", &anns]).exits(2).says("belongs to");
    as_user("eve", &["queue", "reload"]).exits(2).says("only the cluster's owner");
    as_user("eve", &["app", "kill", &owners]).succeeds();
}
