//! Queues on real daemons: the file, access lists, limits and preemption.

use nix::unistd::{Gid, Group};
use ryarn_client::{Client, Error};
use ryarn_proto::{Launch, Submission};
use serde_json::Value;

use crate::cluster::{COUNTS, TEXT, status};
use crate::harness::{Finished, Sandbox, wait_until};
use crate::jobs::counter;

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

/// A job whose four maps hold the whole node until a job in another queue has come and gone.
fn a_preempted_job_and_its_rival_both_finish(warning: &str) {
    let sandbox = cluster(&format!(
        "preemption_warning = '{warning}'\nqueue = [{{ name = 'spare' }}, {{ name = 'prod', guarantee = '50%' }}]"
    ));
    (0..4).for_each(|map| sandbox.write(&format!("held/{map}"), format!("line {map}\n")));
    sandbox.write("text", TEXT);
    sandbox.write("gates/shut", "");
    let gates = sandbox.path("gates");
    let gates = gates.display();
    let script =
        format!("#!/bin/sh\ncat\n: > '{gates}'/$$\nwhile [ -e '{gates}/shut' ]; do sleep 0.2; done\n");
    sandbox.write("map.sh", script);
    let arguments = "mr streaming --queue spare -Dmapreduce.map.maxattempts=1 -Dmapreduce.map.speculative=false \
        -Dmapred.max.split.size=7 -files map.sh -mapper map.sh -reducer cat -input held -output held-out";
    let borrower = sandbox.spawn(&Vec::from_iter(arguments.split_whitespace()));
    wait_until("four maps", || sandbox.list("gates").len() == 5);

    sandbox.run(&["mr", "wordcount", "--queue", "prod", "text", "text-out"]).succeeds();
    assert_eq!(sandbox.output("text-out"), COUNTS);
    std::fs::remove_file(sandbox.path("gates/shut")).unwrap();
    let borrower = borrower.finish().succeeds();
    assert_eq!(sandbox.output("held-out"), b"line 0\t\nline 1\t\nline 2\t\nline 3\t\n");
    assert!(counter(&borrower, "Killed map tasks") > 0, "{}", borrower.stderr);
    assert!(!borrower.stderr.contains("Failed map tasks"), "{}", borrower.stderr);
}

#[test]
fn a_job_that_is_preempted_without_warning_loses_no_attempt_and_no_record() {
    a_preempted_job_and_its_rival_both_finish("0s");
}

#[test]
fn a_job_that_is_warned_of_preemption_loses_no_attempt_and_no_record() {
    a_preempted_job_and_its_rival_both_finish("2s");
}

#[test]
fn an_oversized_submission_is_refused_and_the_next_one_runs() {
    let sandbox = Sandbox::with_cluster(1);
    // The commands would refuse these themselves. The second is more than the daemon even reads.
    for (bytes, words) in [(300 << 10, "upload bulky data as a file"), (2 << 20, "too large")] {
        let submit = async {
            let client = Client::open(&sandbox.path("../cluster/client.toml"))?;
            let id = Some(client.new_application(&[]).await?);
            let master = Some(Launch { argv: vec!["x".repeat(bytes)], ..Launch::default() });
            client.submit(Submission { id, master, ..Submission::default() }).await
        };
        let refusal = tokio::runtime::Runtime::new().unwrap().block_on(submit).unwrap_err();
        assert!(matches!(&refusal, Error::Refused(cause) if cause.contains(words)), "{refusal:?}");
    }
    assert_eq!(sandbox.run(&["app", "list", "--json"]).json(), Value::Array(Vec::new()));
    sandbox.run(&["run", "--", "true"]).succeeds();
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
