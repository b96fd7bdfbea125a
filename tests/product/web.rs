//! What the pages are made from: signing in, timelines, searches, log tails and metrics. A browser's view of
//! them, and Hadoop's REST API, are in `tests/interop`.

use std::io::BufRead;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::cluster::{TEXT, detach};
use crate::harness::{Sandbox, wait_until};
use crate::http::{Port, Web, add_user};
use crate::logs::is_collected;
use crate::state::edit_state;
use crate::upkeep::{NODE_1, RESOURCEMANAGER};

const OWNER: &str = "../cluster/client.toml";

fn last_application(sandbox: &Sandbox) -> String {
    let all = sandbox.run(&["app", "list", "--json"]).json();
    all.as_array().unwrap().last().unwrap()["id"].as_str().unwrap().into()
}

/// Each span's phase, task and state, in order.
fn spans(web: &Web, session: &str, id: &str) -> Vec<String> {
    let table = web.get(&format!("/api/apps/{id}/timeline"), session).json();
    let number = |value: &Value| value.as_u64().unwrap() as usize;
    let describe = |row: &Value| {
        let state = ["running", "succeeded", "failed", "stopped"][number(&row[8])];
        format!("{} {} {state}", table["texts"][number(&row[1])].as_str().unwrap(), row[2])
    };
    table["spans"].as_array().unwrap().iter().map(describe).collect()
}

/// Each piece's container and text. A complaint comes as text with no container.
fn log_pieces(web: &Web, session: &str, path: &str) -> impl Iterator<Item = (String, String)> + use<> {
    web.get(path, session).body.lines().map(|line| {
        let piece: Value = serde_json::from_str(&line.unwrap()).unwrap();
        let Some(data) = piece["data"].as_str() else { return (String::new(), piece["trouble"].to_string()) };
        (
            piece["container"].as_str().unwrap().into(),
            String::from_utf8(BASE64.decode(data).unwrap()).unwrap(),
        )
    })
}

#[test]
fn a_link_works_once_and_only_at_the_servers_own_names() {
    let sandbox = Sandbox::with_cluster(1);
    let web = Web::of(&sandbox);
    let ticket = web.ticket(&sandbox, OWNER);
    assert_eq!(web.get("/api/apps", &ticket).status, 401);
    let answers = [(); 2].map(|()| web.call("POST", "/api/session", Some(&ticket), ""));
    assert_eq!(answers.each_ref().map(|answer| answer.status), [200, 401]);
    assert!(answers.iter().all(|it| it.head.contains("default-src 'none'") && !it.head.contains("cookie")));

    for (host, status) in [("localhost:9", 200), ("[::1]:9", 200), ("localhost.example.com", 421), ("", 421)]
    {
        assert_eq!(web.send("GET", "/cluster", &format!("Host: {host}\r\n"), "").status, status, "{host}");
    }
}

#[test]
fn settings_that_would_expose_tokens_or_cannot_work_are_refused() {
    for (key, value, complaint) in [
        ("web_url", "http://ryarn.example.com", "use https://"),
        ("web_certificate", "web.crt", "set both"),
        ("web_listen", "8088", "change `web_listen`"),
    ] {
        let mut sandbox = Sandbox::new();
        sandbox.init(1);
        sandbox.configure("resourcemanager", key, value);
        sandbox.run(&["up", "../cluster"]).exits(2).says(complaint);
    }
}

#[test]
fn timelines_show_retries_and_outlive_a_crash() {
    let mut sandbox = Sandbox::new();
    sandbox.init(1);
    sandbox.configure("node-1", "restart_grace", "0s");
    let start = || sandbox.spawn(&RESOURCEMANAGER).up();
    let resourcemanager = start();
    let _node = sandbox.spawn(&NODE_1).up();
    let web = Web::of(&sandbox);
    let session = web.sign_in(&sandbox, OWNER);

    sandbox.write("in", TEXT);
    sandbox.run(&["mr", "wordcount", "--reducers", "1", "in", "out"]).succeeds();
    let job = last_application(&sandbox);
    let whole = ["map 0 succeeded", "reduce 0 succeeded"];
    wait_until("the job's timeline", || spans(&web, &session, &job) == whole);

    let script = format!(
        "cd {}; mkdir tried && exit 1; until [ -e go ]; do sleep 0.05; done",
        sandbox.path("").display()
    );
    let run = sandbox.spawn(&["run", "--retries", "1", "--", "sh", "-c", &script]);
    wait_until("the first try", || sandbox.path("tried").exists());
    let id = last_application(&sandbox);
    wait_until("a live timeline", || spans(&web, &session, &id) == ["rank 0 failed", "rank 0 running"]);

    resourcemanager.signal(Signal::SIGKILL);
    resourcemanager.finish();
    let _resourcemanager = start();
    sandbox.write("go", "");
    run.finish().succeeds();
    assert_eq!(spans(&web, &session, &job), whole);
    wait_until("the rest of it", || spans(&web, &session, &id) == ["rank 0 failed", "rank 0 succeeded"]);
}

#[test]
fn a_timeline_stays_private_when_the_record_that_names_its_user_is_unreadable() {
    let mut sandbox = Sandbox::with_cluster(1);
    let web = Web::of(&sandbox);
    add_user(&sandbox, "bob");
    let [owner, bob] = [OWNER, "bob.toml"].map(|config| web.sign_in(&sandbox, config));
    sandbox.run(&["run", "--", "true"]).succeeds();
    let id = last_application(&sandbox);
    wait_until("the timeline", || spans(&web, &owner, &id) == ["rank 0 succeeded"]);
    sandbox.stop_cluster();
    // The first byte is the version of its format.
    edit_state(&sandbox, |records| records.get_mut(&format!("application/{id}")).unwrap()[0] += 1);
    sandbox.start_cluster();
    assert_eq!(spans(&web, &owner, &id), ["rank 0 succeeded"]);
    assert_eq!(spans(&web, &bob, &id), [""; 0]);
}

#[test]
fn the_timelines_of_forgotten_applications_go() {
    let mut sandbox = Sandbox::new();
    sandbox.init(1);
    sandbox.configure("resourcemanager", "max_finished_applications", 2);
    sandbox.start_cluster();
    sandbox.run(&["run", "--", "true"]).succeeds();
    let first = sandbox.path("../cluster/state/resourcemanager/timelines").join(last_application(&sandbox));
    wait_until("the first timeline", || first.exists());
    (0..34).for_each(|_| drop(sandbox.run(&["run", "--", "true"]).succeeds()));
    wait_until("it to be pruned", || !first.exists());
    assert!(first.with_file_name(last_application(&sandbox)).exists());
}

#[test]
fn a_tail_starts_near_the_end_follows_and_can_keep_to_one_container() {
    let sandbox = Sandbox::with_cluster(1);
    let web = Web::of(&sandbox);
    let session = web.sign_in(&sandbox, OWNER);
    let gate = sandbox.path("go");
    let script =
        format!("seq 20000; until [ -e {} ]; do sleep 0.05; done; echo done $RYARN_RANK", gate.display());
    let run = sandbox.spawn(&["run", "-n", "2", "--vcores", "0.1", "--", "sh", "-c", &script]);
    wait_until("both to have written", || run.stdout().matches("20000\n").count() == 2);
    let path = format!("/api/apps/{}/logs", last_application(&sandbox));
    let pieces = |path: &str| log_pieces(&web, &session, path);

    let mut live = pieces(&path);
    let (container, tail) = live.next().unwrap();
    assert!(tail.len() == 16 << 10 && tail.ends_with("20000\n"));
    sandbox.write("go", "");
    assert_eq!(live.filter(|(_, text)| text.contains("done")).count(), 2);
    run.finish().succeeds();
    let one: String = pieces(&format!("{path}?container={container}")).map(|(_, text)| text).collect();
    assert!(one.starts_with("1\n2\n") && one.matches("done").count() == 1);
}

#[test]
fn the_tail_of_a_node_that_is_gone_comes_from_what_was_collected() {
    let mut sandbox = Sandbox::new();
    sandbox.init(1);
    sandbox.configure("resourcemanager", "collect_logs_to", "collected");
    sandbox.configure("node-1", "restart_grace", "0s");
    let (_resourcemanager, node) = (sandbox.spawn(&RESOURCEMANAGER).up(), sandbox.spawn(&NODE_1).up());
    let web = Web::of(&sandbox);
    let session = web.sign_in(&sandbox, OWNER);
    sandbox.run(&["run", "--", "seq", "100000"]).succeeds();
    let id = last_application(&sandbox);
    wait_until("the logs to be collected", || is_collected(&sandbox, &id));
    drop(node);

    let tail = || Vec::from_iter(log_pieces(&web, &session, &format!("/api/apps/{id}/logs")).map(|it| it.1));
    assert!(matches!(&tail()[..], [text] if text.len() == 16 << 10 && text.ends_with("\n100000\n")));
    std::fs::remove_dir_all(sandbox.path("../cluster/collected")).unwrap();
    assert!(matches!(&tail()[..], [text] if text.contains("Cannot read the logs on node node-1")));
}

#[test]
fn applications_are_found_by_words_and_state_and_a_session_can_kill_one() {
    let mut sandbox = Sandbox::new();
    sandbox.init(1);
    let _daemon = sandbox.spawn(&RESOURCEMANAGER).up();
    let web = Web::of(&sandbox);
    let session = web.sign_in(&sandbox, OWNER);
    sandbox.write("in", TEXT);
    let ids = ["a", "b", "c"].map(|output| detach(&sandbox, "in", output));
    let found = |query: &str| {
        let page = web.get(&format!("/api/apps?{query}"), &session).json();
        Vec::from_iter(
            page["apps"].as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap().to_owned()),
        )
    };
    let waits = web.get(&format!("/api/apps/{}", ids[1]), &session).json();
    assert!(waits["diagnostics"].as_str().unwrap().contains("waiting for a node"));

    web.call("POST", &format!("/api/apps/{}/kill", ids[1]), Some(&session), "").json();
    wait_until("the kill", || found("state=killed") == ids[1..2]);
    assert_eq!(found("state=waiting&q=WORDCOUNT+mapred&page=9"), [&*ids[2], &*ids[0]]);
    assert_eq!(found("q=_0003&queue=default"), ids[2..]);
    assert!(found("queue=def").is_empty());
    assert_eq!(web.get("/api/apps?page=-1", &session).status, 400);
}

#[test]
fn both_daemons_count_what_has_run() {
    let sandbox = Sandbox::with_cluster(1);
    let token = sandbox.run(&["user", "add", "prometheus", "--metrics"]).succeeds().stdout;
    sandbox.run(&["run", "-n", "3", "--", "sh", "-c", "test $RYARN_RANK != 1"]).exits(1);
    let scrape = |daemon| Port::of(&sandbox, daemon).get("/metrics", Some(token.trim())).1;
    for (daemon, line) in [
        ("resourcemanager", "ryarn_containers_granted_total 3"),
        ("resourcemanager", "ryarn_applications_ended_total{status=\"FAILED\"} 1"),
        ("resourcemanager", "ryarn_nodes{state=\"RUNNING\"} 1"),
        ("node-1", "ryarn_node_containers_ended_total{outcome=\"succeeded\"} 2"),
        ("node-1", "ryarn_node_containers_ended_total{outcome=\"failed\"} 1"),
    ] {
        let metrics = scrape(daemon);
        assert!(metrics.lines().any(|it| it == line), "{line} is not in:\n{metrics}");
    }
}
