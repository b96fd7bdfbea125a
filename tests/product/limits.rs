//! Going past the limits of `docs/limits.md`, with little memory and processor time to do it in.

use std::fs::File;

use crate::harness::{Finished, Process, Sandbox};
use crate::http::{Web, setting};

/// For each process, those of an embedded cluster included.
const CAPS: [&str; 2] = ["--data=402653184", "--cpu=30"];
/// With these, a record may have 12 MiB.
const SMALL_TASKS: [&str; 2] = ["-Dmapreduce.map.memory.mb=64", "-Dmapreduce.reduce.memory.mb=64"];

fn capped(sandbox: &Sandbox, arguments: &[&str]) -> Finished {
    let line = [&CAPS[..], &[env!("CARGO_BIN_EXE_ryarn")], arguments].concat();
    Process::spawn(&mut sandbox.program("prlimit", &line)).finish()
}

fn job(sandbox: &Sandbox, arguments: &[&str]) -> Finished {
    capped(sandbox, &[&["mr"], arguments, &SMALL_TASKS, &["out"]].concat())
}

fn stream(sandbox: &Sandbox, input: &str, flags: &[&str]) -> Finished {
    let usual = ["mr", "streaming", "-Dmapreduce.job.maps=1", "-input", input, "-output", "out"];
    capped(sandbox, &[&usual, flags, &SMALL_TASKS].concat())
}

fn shell(sandbox: &Sandbox, script: &str) {
    assert!(sandbox.program("sh", &["-ec", script]).status().unwrap().success());
}

/// Takes no room on the disk.
fn write_zeros(sandbox: &Sandbox, name: &str, bytes: u64) {
    File::create(sandbox.path(name)).unwrap().set_len(bytes).unwrap();
}

#[track_caller]
fn fails_at_once(job: Finished, cause: &str) {
    let stderr = job.exits(1).says(cause).stderr;
    assert_eq!(stderr.matches("failed on node").count(), 1, "{stderr}");
}

#[test]
fn a_line_without_end_is_refused_plain_or_compressed() {
    let sandbox = Sandbox::new();
    write_zeros(&sandbox, "plain", 4 << 30);
    shell(&sandbox, "head -c 16M /dev/zero | gzip >part; for _ in $(seq 64); do cat part; done >packed.gz");
    for input in ["plain", "packed.gz"] {
        let cause = "at offset 0: a record is longer than 12 MiB, a fifth of a task's memory; raise";
        fails_at_once(job(&sandbox, &["wordcount", input]), cause);
    }
}

#[test]
fn a_script_cannot_make_endless_lines_keys_counters_or_variables() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    sandbox.write("count", "yes | awk '{ print \"reporter:counter:g,\" NR \",1\" }' >&2");
    let by_fields = "-Dmapreduce.job.output.key.comparator.class=KeyFieldBasedComparator";
    let thrice = "-Dmapreduce.partition.keycomparator.options=-k1 -k1 -k1";
    let doubling = format!("-Dmapreduce.map.env=A=a{}", ",A=$A$A".repeat(40));
    let cases: [(&[&str], _); 4] = [
        (&["-mapper", "cat /dev/zero"], "a line that a script printed is longer than 12 MiB"),
        (&["-mapper", "printf %4000000s a", by_fields, thrice], "a key with its value is longer than 12 MiB"),
        (&["-files", "count", "-mapper", "count"], "over 200 counters; print such data instead"),
        (&["-mapper", "cat", &doubling], "the variable A comes to over 128 KiB"),
    ];
    cases.into_iter().for_each(|(flags, cause)| fails_at_once(stream(&sandbox, "in", flags), cause));
}

#[test]
fn a_sequence_files_lengths_are_not_believed() {
    let sandbox = Sandbox::new();
    let text = b"\x19org.apache.hadoop.io.Text";
    sandbox.write("record", [&b"SEQ\x06"[..], text, text, &[0; 22], &[0x7f; 8]].concat());
    sandbox.write("header", b"SEQ\x06\x8c\x7f\xff\xff\xff");
    let flags = ["-inputformat", "SequenceFileAsTextInputFormat"];
    fails_at_once(stream(&sandbox, "record", &flags), "unless its length is damaged, is longer than 12 MiB");
    stream(&sandbox, "header", &flags).exits(5).says("its header is damaged");
    let shown = capped(&sandbox, &["hadoop-command", "hadoop", "fs", "-text", "record"]);
    assert!(!shown.exits(1).says("longer than 1024 MiB").stderr.contains("task"));
}

#[test]
fn too_many_tasks_are_refused_before_any_work() {
    let sandbox = Sandbox::new();
    write_zeros(&sandbox, "huge", 1 << 40);
    sandbox.write("lines", "\n".repeat(2_100_000));
    let tiny = job(&sandbox, &["sort", "-Dmapreduce.input.fileinputformat.split.maxsize=1", "huge"]);
    tiny.exits(2).says("over 2000000 maps; raise mapreduce.input.fileinputformat.split.maxsize");
    let by_lines = stream(&sandbox, "lines", &["-inputformat", "NLineInputFormat"]);
    by_lines.exits(5).says("over 2000000 maps; raise mapreduce.input.lineinputformat.linespermap");
    job(&sandbox, &["teragen", "-Dmapreduce.job.maps=2000001", "1t"]).exits(2).says("from 1 to 2000000");
    job(&sandbox, &["sort", "--reducers=50001", "lines"]).exits(2).says("50000");
}

#[test]
fn patterns_that_multiply_or_nest_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    let (wide, deep) = (format!("{{{}}}{}", ",".repeat(60_000), "a".repeat(60_000)), "{}".repeat(60_000));
    for glob in ["{a,b}".repeat(40), wide, deep] {
        job(&sandbox, &["sort", &glob]).exits(2).says("over 100000 alternatives, or 32 MiB of them");
    }
    let nested = "(".repeat(20_000) + &")".repeat(20_000);
    job(&sandbox, &["grep", &nested, "in"]).exits(2).says("nested parentheses/brackets (250)");
    job(&sandbox, &["grep", "((a{1000}){1000}){1000}", "in"]).exits(2).says("size limit of 10485760 bytes");
}

#[test]
fn files_of_settings_are_bounded_in_size_and_depth() {
    let mut sandbox = Sandbox::new();
    let too_large = "/dev/zero: a file of settings may have 4 MiB";
    capped(&sandbox, &["--config", "/dev/zero", "app", "list"]).exits(2).says(too_large);
    stream(&sandbox, "in", &["-conf", "/dev/zero"]).exits(1).says(too_large);
    sandbox.write("deep.xml", "<a>".repeat(70_000) + &"</a>".repeat(70_000));
    stream(&sandbox, "in", &["-conf", "deep.xml"]).exits(1).says("deep.xml");

    sandbox.init(1);
    for deep in [format!("queue = {}", "[".repeat(100_000)), format!("{}a = 1", "a.".repeat(100_000))] {
        sandbox.write("../cluster/queues.toml", deep);
        capped(&sandbox, &["up", "../cluster"]).exits(2).says("queues.toml: line 1").says("recurs");
    }
}

#[test]
fn a_cluster_refuses_what_is_too_much_and_goes_on() {
    let mut sandbox = Sandbox::new();
    sandbox.init(1);
    sandbox.configure("resourcemanager", "upload_quota", "2m");
    sandbox.configure("node-1", "cache_size", "4m");
    let line = [&CAPS[..], &[env!("CARGO_BIN_EXE_ryarn"), "up", "../cluster"]].concat();
    let _cluster = Process::spawn(&mut sandbox.program("prlimit", &line)).up();

    write_zeros(&sandbox, "large", 3 << 20);
    capped(&sandbox, &["run", "--file", "large", "--", "true"])
        .exits(2)
        .says("large is the largest")
        .says("`upload_quota`");
    write_zeros(&sandbox, "huge", 1 << 40);
    let deep = "a/".repeat(129);
    shell(&sandbox, &format!("tar --sparse -cf sparse.tar huge; mkdir -p {deep}; tar -cf deep.tar {deep}"));
    for (archive, cause) in [("sparse.tar", "cache, 4 MiB; raise"), ("deep.tar", "over 128 deep")] {
        capped(&sandbox, &["run", "--archive", archive, "--", "true"]).exits(1).says(cause);
    }
    sandbox.write("in", "a\n");
    shell(&sandbox, "mkdir many; cd many; seq 4097 | xargs touch");
    stream(&sandbox, "in", &["-files", "many"]).exits(5).says("may have 4096; send them as one archive");

    let token = setting(&sandbox, "client", "token");
    for (body, cause) in
        [(" ".repeat((1 << 20) + 1), "it may have 1 MiB"), ("[".repeat(1 << 20), "recursion limit")]
    {
        let answer = Web::of(&sandbox).call("POST", "/ws/v1/cluster/apps", Some(&token), &body);
        assert_eq!(answer.status, 400);
        assert!(answer.text().contains(cause), "{cause}");
    }
    capped(&sandbox, &["run", "--", "true"]).succeeds();
}
