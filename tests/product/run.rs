//! `ryarn run`, and the example master in Rust.

use std::io::Read;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::cluster::status;
use crate::harness::{Finished, Process, Sandbox, wait_for, wait_until};
use crate::jobs::example;

/// Leaves its process id in `pid-RANK`, and then waits.
const SERVICE: &str = "echo up $RYARN_RANK; echo $$ >> $HERE/pid-$RYARN_RANK; exec sleep 600";

/// `ryarn run OPTIONS -- sh -c SCRIPT`, with the sandbox's folder in $HERE.
fn start(sandbox: &Sandbox, options: &str, script: &str) -> Process {
    let here = format!("HERE={}", sandbox.path("").display());
    let mut arguments = vec!["run", "--env", &here];
    arguments.extend(options.split_whitespace().chain(["--", "sh", "-c", script]));
    sandbox.spawn(&arguments)
}

fn run(sandbox: &Sandbox, options: &str, script: &str) -> Finished {
    start(sandbox, options, script).finish()
}

fn sorted_lines(finished: &Finished) -> Vec<&str> {
    let mut lines: Vec<&str> = finished.stdout.lines().collect();
    lines.sort_unstable();
    lines
}

/// Nodes with two cores each, whatever the machine has. They are not started.
fn cluster(nodes: u32) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.init(nodes);
    for node in (1..=nodes).map(|number| format!("node-{number}")) {
        sandbox.configure(&node, "vcores", 2.0);
        sandbox.configure(&node, "memory", "4g");
    }
    sandbox
}

fn running_cluster(nodes: u32) -> Sandbox {
    let mut sandbox = cluster(nodes);
    sandbox.start_cluster();
    sandbox
}

fn daemon(sandbox: &Sandbox, command: &str, file: &str) -> Process {
    sandbox.spawn(&[command, "--config", &format!("../cluster/{file}.toml")]).up()
}

/// Waits for a rank of [`SERVICE`] to have started `times` times, and returns its latest process.
fn service(sandbox: &Sandbox, rank: u32, times: usize) -> Pid {
    wait_for("a copy to start", || {
        let pids = std::fs::read_to_string(sandbox.path(format!("pid-{rank}"))).ok()?;
        Some(Pid::from_raw(pids.lines().nth(times - 1)?.parse().ok()?))
    })
}

fn is_gone(process: Pid) -> bool {
    kill(process, None).is_err()
}

fn application_of(run: &Process) -> String {
    wait_for("its id", || Some(run.stderr().split_once("Running as ")?.1.split_once('.')?.0.into()))
}

#[test]
fn copies_print_whole_lines_to_the_right_streams() {
    let sandbox = running_cluster(2);
    let script = "printf \"$RYARN_RANK of \"; echo oops >&2; sleep 0.06; printf $RYARN_SIZE";
    let finished = run(&sandbox, "-n 40 --vcores 0.25 --memory 64m", script).succeeds();
    let mut expected: Vec<String> = (0..40).map(|rank| format!("{rank} of 40")).collect();
    expected.sort();
    assert_eq!(sorted_lines(&finished), expected);
    assert_eq!(finished.stderr.lines().filter(|line| *line == "oops").count(), 40);

    // One copy's stdout is passed on byte for byte.
    let long = run(&sandbox, "", "seq 300000; printf end").succeeds().stdout;
    assert!(long == (1..=300_000).map(|number| format!("{number}\n")).collect::<String>() + "end");
}

#[test]
fn local_programs_and_side_files_travel_to_an_embedded_cluster() {
    let sandbox = Sandbox::new();
    sandbox.write("tools/greet", "#!/bin/sh\ncat words lib/inner/more; echo $1 $PASSED $SET");
    sandbox.write("plain", "echo no interpreter line");
    sandbox.write("data.txt", "side\n");
    sandbox.write("inner/more", "packed\n");
    Process::spawn(&mut sandbox.program("tar", &["czf", "a.tgz", "inner"])).finish().succeeds();
    let options = "run --file data.txt#words --archive a.tgz#lib --env PASSED --env SET=a=b";
    let arguments: Vec<&str> = options.split(' ').chain(["tools/greet", "--detach"]).collect();
    let mut front = sandbox.program(env!("CARGO_BIN_EXE_yarn-client"), &arguments);
    let finished = Process::spawn(front.env("PASSED", "mine")).finish().succeeds().says("embedded");
    assert_eq!(finished.stdout, "side\npacked\n--detach mine a=b\n");

    assert_eq!(sandbox.run(&["run", "plain"]).succeeds().stdout, "no interpreter line\n");
    std::fs::copy("/bin/echo", sandbox.path("mine")).unwrap();
    assert_eq!(sandbox.run(&["run", "./mine", "compiled"]).succeeds().stdout, "compiled\n");
    assert!(sandbox.list("../tmp").is_empty() && sandbox.processes().is_empty());
}

#[test]
fn a_side_file_in_storage_is_fetched_with_the_clients_settings() {
    let sandbox = Sandbox::new();
    sandbox.write("store/words", "stored\n");
    let root = sandbox.path("store");
    let site =
        format!("<property><name>fs.defaultFS</name><value>file://{}</value></property>", root.display());
    sandbox.write("conf/core-site.xml", format!("<configuration>{site}</configuration>"));
    let cat = |url| {
        let mut command = sandbox.command(&["run", "--file", url, "cat", "words"]);
        Process::spawn(command.env("HADOOP_CONF_DIR", sandbox.path("conf"))).finish()
    };
    assert_eq!(cat("hdfs:///words").succeeds().stdout, "stored\n");
    cat("hdfs:///absent").exits(2).says("hdfs:///absent");
    assert!(sandbox.list("../tmp").is_empty());
}

#[test]
fn what_cannot_run_is_refused_before_any_work() {
    let sandbox = running_cluster(1);
    sandbox.write("windows.sh", "#!/bin/sh\r\necho\r\n");
    sandbox.write("marked.sh", "\u{feff}#!/bin/sh\necho\n");
    for (arguments, words) in [
        ("--memory 100g true", "no node"),
        ("--gpus 1 true", "gpu"),
        ("--label ssd true", "ssd"),
        ("--queue nowhere true", "nowhere"),
        ("--gang -n 3 true", "a gang of 3 can never start"),
        ("--gang -n 2 --per-node 1 true", "--per-node"),
        ("--memory 512 true", "give a unit"),
        ("--vcores=-1 true", "--vcores"),
        ("-n 0 true", "--copies"),
        ("--gpus 1 --resource gpu=2 true", "twice"),
        ("--env UNSET true", "UNSET"),
        ("--file missing true", "missing"),
        ("--file . true", "--archive"),
        ("--file windows.sh#../x true", "relative name"),
        ("--file windows.sh#x --file marked.sh#x true", "two files"),
        ("--archive windows.sh true", ".tar.gz"),
        ("./absent.sh", "absent.sh"),
        ("./windows.sh", "CRLF"),
        ("./marked.sh", "byte order mark"),
    ] {
        sandbox.run(&Vec::from_iter(["run"].into_iter().chain(arguments.split(' ')))).exits(2).says(words);
    }
    assert_eq!(sandbox.run(&["app", "list", "--json"]).json().as_array().unwrap().len(), 0);
    Sandbox::new().run(&["run", "--detach", "true"]).exits(2).says("outlives");
}

#[test]
fn failures_are_retried_and_explained() {
    let sandbox = running_cluster(1);
    let third_time = "echo >> $HERE/tries-$RYARN_RANK; test $(wc -l < $HERE/tries-$RYARN_RANK) = 3";
    run(&sandbox, "-n 2 --retries 2", third_time).succeeds().says("starts again");
    let one_bad = run(&sandbox, "-n 3 --retries 1", "echo $RYARN_RANK; test $RYARN_RANK != 1 || exit 7");
    let one_bad =
        one_bad.exits(1).says("1 of 3 copies failed; first, rank 1 failed on node-1: exited with code 7");
    assert_eq!(sorted_lines(&one_bad), ["0", "1", "1", "2"]);

    let stderr = run(&sandbox, "", "echo its last words >&2; exit 1").exits(1).stderr;
    assert_eq!(stderr.matches("its last words").count(), 1, "{stderr}");
    sandbox.run(&["run", "no-such-program"]).exits(1).says("the node's PATH");
    run(&sandbox, "--memory 20m", "(head -c 200M /dev/zero; sleep 600) | tail").exits(1).says("--memory 40m");
    sandbox.write("torn.zip", "not a zip");
    run(&sandbox, "--archive torn.zip", "true").exits(1).says("torn.zip");
}

#[test]
fn ctrl_c_a_kill_or_a_closed_pipe_ends_the_copies() {
    let sandbox = running_cluster(1);
    let interrupted = start(&sandbox, "--restart", SERVICE);
    let copy = service(&sandbox, 0, 1);
    interrupted.signal_group(Signal::SIGINT);
    assert_eq!(interrupted.finish().exits(3).stdout, "up 0\n");
    assert!(is_gone(copy));

    let killed = start(&sandbox, "", SERVICE);
    let copy = service(&sandbox, 0, 2);
    sandbox.run(&["app", "kill", &application_of(&killed)]).succeeds();
    killed.finish().exits(3).says("was killed");
    assert!(is_gone(copy));

    let mut command = sandbox.command(&["run", "sh", "-c", "while sleep 0.1; do echo y; done"]);
    let mut piped = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    piped.stdout.take().unwrap().read_exact(&mut [0; 2]).unwrap();
    assert_eq!(piped.wait().unwrap().code(), Some(3));
}

#[test]
fn the_copies_of_a_client_that_is_killed_outright_end_too() {
    for sandbox in [Sandbox::new(), running_cluster(1)] {
        let client = start(&sandbox, "", SERVICE);
        let copy = service(&sandbox, 0, 1);
        client.signal(Signal::SIGKILL);
        wait_until("the copy to end", || is_gone(copy));
    }
}

#[test]
fn copies_go_where_their_labels_and_resources_are() {
    let mut sandbox = cluster(3);
    for node in ["node-2", "node-3"] {
        sandbox.configure(node, "labels", vec!["ssd"]);
    }
    sandbox.configure("node-3", "gpus", 2);
    sandbox.configure("node-1", "resources", toml::toml! { fpga = 1 });
    sandbox.start_cluster();
    let together = |options: &str, name: &str| {
        let script = format!(
            "echo $RYARN_NODE $CUDA_VISIBLE_DEVICES; touch $HERE/{name}-$RYARN_RANK
            until test $(ls $HERE/{name}-* | wc -l) = $RYARN_SIZE; do sleep 0.05; done"
        );
        sorted_lines(&run(&sandbox, options, &script).succeeds()).join(", ")
    };
    assert_eq!(together("-n 2 --label ssd --per-node 1", "spread"), "node-2, node-3");
    assert_eq!(together("-n 2 --gpus 1", "gpus"), "node-3 0, node-3 1");
    assert_eq!(together("--resource fpga=1", "fpga"), "node-1");
}

#[test]
fn a_detached_run_repeats_no_finished_copy_after_its_master_dies() {
    let sandbox = running_cluster(1);
    let script = "echo $$ >> $HERE/pid-$RYARN_RANK
        test $RYARN_RANK != 0 || until test -e $HERE/end; do sleep 0.05; done";
    let id = run(&sandbox, "-n 3 --detach", script).succeeds().stdout.trim().to_owned();
    service(&sandbox, 0, 1);
    wait_until("two to be done", || status(&sandbox, &id)["counters"]["Copies"]["Succeeded"] == 2);
    kill(master_process(&id), Signal::SIGKILL).unwrap();
    wait_until("a second master", || {
        let now = status(&sandbox, &id);
        now["attempt"] == 2 && now["state"] == "RUNNING"
    });
    sandbox.write("end", "");
    assert_eq!(sandbox.run(&["app", "wait", &id, "--json"]).json()["counters"]["Copies"]["Succeeded"], 3);
    assert_eq!([0, 1, 2].map(|rank| sandbox.read(&format!("pid-{rank}")).lines().count()), [1; 3]);
}

#[test]
fn a_run_says_why_it_waits() {
    let sandbox = running_cluster(1);
    let hog = start(&sandbox, "--vcores 2", SERVICE);
    service(&sandbox, 0, 1);
    let second = start(&sandbox, "", "echo at last");
    wait_until("an explanation", || second.stderr().contains("waiting"));
    drop(hog);
    assert_eq!(second.finish().succeeds().stdout, "at last\n");
}

#[test]
fn a_detached_service_is_restarted_and_survives_its_master() {
    let sandbox = running_cluster(1);
    let id = run(&sandbox, "-n 2 --restart --detach --name web", SERVICE).succeeds().stdout.trim().to_owned();
    let [first, second] = [0, 1].map(|rank| service(&sandbox, rank, 1));
    let is_running = |attempt: u32| {
        let now = status(&sandbox, &id);
        now["attempt"] == attempt && now["state"] == "RUNNING" && now["counters"]["Copies"]["Running"] == 2
    };
    wait_until("both to be reported", || is_running(1));
    kill(master_process(&id), Signal::SIGKILL).unwrap();
    wait_until("a second master", || is_running(2));

    // The new master knows which rank this was.
    kill(second, Signal::SIGKILL).unwrap();
    let third = service(&sandbox, 1, 2);
    assert!(!is_gone(first) && sandbox.read("pid-0").lines().count() == 1);
    sandbox.run(&["app", "kill", &id]).succeeds();
    assert!(is_gone(first) && is_gone(third));
}

fn master_process(application: &str) -> Pid {
    let is_master = |pid: &i32| {
        let read = |name| std::fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default();
        read("cmdline").contains("run-master") && read("environ").contains(application)
    };
    let names = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
    Pid::from_raw(names.filter_map(|name| name.to_str()?.parse().ok()).find(is_master).unwrap())
}

#[test]
fn a_run_rides_out_restarts_of_the_daemons_and_the_loss_of_a_node() {
    let sandbox = cluster(2);
    sandbox.configure("node-1", "restart_grace", "2min");
    let resourcemanager = daemon(&sandbox, "resourcemanager", "resourcemanager");
    let node = daemon(&sandbox, "nodemanager", "node-1");
    let script = "echo on $RYARN_NODE; echo $$ >> $HERE/pid-0
        until test -e $HERE/$RYARN_NODE-speak; do sleep 0.05; done; echo still here
        until test -e $HERE/$RYARN_NODE-end; do sleep 0.05; done";
    let client = start(&sandbox, "", script);
    let copy = service(&sandbox, 0, 1);

    resourcemanager.signal(Signal::SIGKILL);
    resourcemanager.finish();
    let _resourcemanager = daemon(&sandbox, "resourcemanager", "resourcemanager");
    drop(node);
    sandbox.configure("node-1", "restart_grace", "1s");
    let node = daemon(&sandbox, "nodemanager", "node-1");
    sandbox.write("node-1-speak", "");
    wait_until("the output to go on", || client.stdout().contains("still here"));

    sandbox.configure("node-2", "restart_grace", "0s");
    let _spare = daemon(&sandbox, "nodemanager", "node-2");
    ["node-2-speak", "node-2-end"].into_iter().for_each(|gate| sandbox.write(gate, ""));
    drop(node);
    let finished =
        client.finish().succeeds().says("Lost the ResourceManager").says("rank 0 was lost on node-1");
    assert_eq!(finished.stdout, "on node-1\nstill here\non node-2\nstill here\n");
    wait_until("the lost copy to end", || is_gone(copy));
}

#[test]
fn output_that_a_node_could_not_store_fails_the_run() {
    let sandbox = running_cluster(1);
    let script = "rm -r $HERE/../cluster/state/node-1/logs/application_*; echo result";
    run(&sandbox, "", script).exits(1).says("only 0 of the 7 bytes of the stdout");
}

#[test]
fn a_node_that_is_drained_and_stopped_does_not_fail_a_run_that_used_it() {
    let sandbox = cluster(2);
    sandbox.configure("node-1", "restart_grace", "2min");
    sandbox.configure("node-2", "restart_grace", "0s");
    let _resourcemanager = daemon(&sandbox, "resourcemanager", "resourcemanager");
    let [drained, _other] = ["node-1", "node-2"].map(|node| daemon(&sandbox, "nodemanager", node));
    let script = "echo $RYARN_NODE; until test $RYARN_NODE = node-1 -o -e $HERE/end; do sleep 0.05; done";
    let client = start(&sandbox, "-n 2 --per-node 1", script);
    wait_until("both to speak", || client.stdout().lines().count() == 2);
    sandbox.run(&["node", "drain", "node-1"]).succeeds();
    drop(drained);
    sandbox.write("end", "");
    assert_eq!(sorted_lines(&client.finish().succeeds()), ["node-1", "node-2"]);
}

#[test]
fn a_gang_knows_its_ranks_and_restarts_whole() {
    let sandbox = running_cluster(2);
    let script = "mkdir $HERE/tried-$RANK 2> /dev/null || {
            echo $RANK $RYARN_RANK $LOCAL_RANK $WORLD_SIZE $RYARN_NODE; echo $MASTER_ADDR:$MASTER_PORT >> $HERE/meet
            exit; }
        test $RANK = 2 || exec sleep 600
        until test $(ls -d $HERE/tried-* | wc -l) = 4; do sleep 0.05; done; exit 1";
    let finished = run(&sandbox, "--gang -n 4 --retries 1", script).succeeds().says("the gang starts again");
    assert_eq!(
        sorted_lines(&finished),
        ["0 0 0 4 node-1", "1 1 1 4 node-1", "2 2 0 4 node-2", "3 3 1 4 node-2"]
    );
    let meet = sandbox.read("meet");
    let address = meet.lines().next().unwrap();
    assert_eq!(meet, format!("{address}\n").repeat(4));
    assert!(address.parse::<std::net::SocketAddr>().unwrap().port() > 0);
}

#[test]
fn the_example_master_runs_its_commands() {
    let sandbox = running_cluster(1);
    let submit = |commands: &[&str]| {
        let arguments = [&["../cluster/client.toml"], commands].concat();
        Process::spawn(&mut sandbox.program(example("master"), &arguments)).finish()
    };
    let id = submit(&["echo one", "echo two", "echo three"]).succeeds().stdout;
    let logs = sandbox.run(&["logs", id.trim()]).succeeds();
    assert!(sorted_lines(&logs).ends_with(&["one", "three", "two"]), "{}", logs.stdout);
    submit(&["true", "exit 7"]).exits(1).says("`exit 7` exited with code 7");
}
