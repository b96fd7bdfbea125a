//! What a step of a pipeline needs: `--key`, and the command that reruns a failed task.

use std::fs;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::cluster::{COUNTS, TEXT};
use crate::harness::{Finished, Process, Sandbox, wait_until};
use crate::jobs::{counter, example};

const ONE_TRY: &str = "-Dmapreduce.map.maxattempts=1 -Dmapreduce.reduce.maxattempts=1";

/// Runs a script in which `ryarn` is a command.
fn start(sandbox: &Sandbox, script: &str) -> Process {
    let script = format!("PATH=${{0%/*}}:$PATH; {script}");
    Process::spawn(&mut sandbox.program("bash", &["-ec", &script, env!("CARGO_BIN_EXE_ryarn")]))
}

fn shell(sandbox: &Sandbox, script: &str) -> Finished {
    start(sandbox, script).finish()
}

fn applications(sandbox: &Sandbox) -> usize {
    sandbox.run(&["app", "list", "--json"]).json().as_array().unwrap().len()
}

#[track_caller]
fn printed_command(failed: Finished) -> String {
    let failed = failed.exits(1);
    let command = failed.stderr.lines().find(|line| line.starts_with("  cd "));
    command.unwrap_or_else(|| panic!("no command in:\n{}", failed.stderr)).into()
}

#[test]
fn a_key_stands_for_one_piece_of_work_through_a_restart() {
    let mut sandbox = Sandbox::with_cluster(1);
    let count = "ryarn mr wordcount --key 'day 1' in out";
    sandbox.write("in", TEXT);
    let racers = [(); 2].map(|()| start(&sandbox, count)).map(|client| client.finish().succeeds());
    assert_eq!(racers.iter().filter(|client| client.stderr.contains("Attached to")).count(), 1);
    assert_eq!(sandbox.output("out"), COUNTS);
    assert_eq!(sandbox.list("."), ["in", "out"]);

    sandbox.stop_cluster().succeeds();
    sandbox.start_cluster();
    fs::remove_file(sandbox.path("in")).unwrap();
    let again =
        shell(&sandbox, "cd out; ryarn mr wordcount --key=$'day 1\\r' \"$OLDPWD\"/{in,out}").succeeds();
    assert_eq!(counter(&again, "Map input records"), 2);
    for other in ["sort in out", "wordcount more out", "wordcount in new", "wordcount in out --reducers 2"] {
        shell(&sandbox, &format!("ryarn mr {other} --key 'day 1'")).exits(2).says("another key");
    }
    shell(&sandbox, &format!("rm -r out; {count}")).exits(2).says("is gone");

    let run = "ryarn run --detach --key service --";
    let ids = [(); 2].map(|()| shell(&sandbox, &format!("{run} true")).succeeds().stdout);
    assert!(ids[0].starts_with("application_") && ids[0] == ids[1], "{ids:?}");
    shell(&sandbox, &format!("{run} false")).exits(2).says("another key");
    assert_eq!(applications(&sandbox), 2);
}

#[test]
fn a_retry_follows_the_running_job_and_replaces_a_failed_one() {
    let sandbox = Sandbox::with_cluster(1);
    sandbox.write("in", "a\n");
    sandbox.write(
        "map",
        "#!/bin/sh\nuntil [ -s \"$VERDICT\" ]; do sleep 0.02; done\nexec $(cat \"$VERDICT\")\n",
    );
    shell(&sandbox, "ryarn hadoop-home ../hadoop").succeeds();
    let job = format!(
        "exec ../hadoop/bin/mapred streaming {ONE_TRY} -files map -mapper map -cmdenv VERDICT=\"$PWD/verdict\" \
         -reducer NONE -input \"file://$PWD/in\" -output \"file://$PWD/out\" --key nightly"
    );
    let [first, interrupted, last] = ["The job has", "Attached to", "Attached to"].map(|words| {
        let client = start(&sandbox, &job);
        wait_until("the job to be followed", || client.stderr().contains(" map 0%"));
        assert!(client.stderr().contains(words), "{}", client.stderr());
        client
    });
    first.signal(Signal::SIGKILL);
    interrupted.signal_group(Signal::SIGINT);
    interrupted.finish().exits(1).says("which goes on");
    sandbox.write("verdict", "false");
    let rerun = printed_command(last.finish().says("failed with code 1"));

    sandbox.write("verdict", "cat");
    shell(&sandbox, &rerun).succeeds().says("has succeeded here");
    shell(&sandbox, &job).succeeds().says("The job has");
    shell(&sandbox, &job).succeeds().says("Attached to").says("Map input records=1").says("Output directory");
    shell(&sandbox, &format!("echo '# mended' >> map; {job}")).exits(5).says("another key");
    assert_eq!((applications(&sandbox), sandbox.output("out")), (2, b"a\t\n".into()));
}

#[test]
fn a_chain_goes_on_where_its_client_died() {
    let mut sandbox = Sandbox::new();
    sandbox.init(1);
    let _resourcemanager =
        sandbox.spawn(&["resourcemanager", "--config", "../cluster/resourcemanager.toml"]).up();
    sandbox.write("in", TEXT);
    let grep = "exec ryarn mr grep --key chain 'be|or' in new/out";
    let first = start(&sandbox, grep);
    wait_until("the first job to be submitted", || first.stderr().contains("Submitted grep-search"));
    first.signal(Signal::SIGKILL);
    sandbox.configure("node-1", "restart_grace", "0s");
    let _node = sandbox.spawn(&["nodemanager", "--config", "../cluster/node-1.toml"]).up();

    shell(&sandbox, grep).succeeds().says("Attached to grep-search").says("Submitted grep-sort");
    fs::remove_file(sandbox.path("in")).unwrap();
    shell(&sandbox, grep).succeeds().says("Attached to grep-search").says("Attached to grep-sort");
    assert_eq!(sandbox.output("new/out"), b"2\tbe\n1\tor\n");
    assert_eq!((sandbox.list("."), sandbox.list("new")), (vec!["new".into()], vec!["out".into()]));
}

#[test]
fn options_that_cannot_work_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("in", TEXT);
    let cases = [
        ("--key k", "outlives the command"),
        ("--key ''", "is a variable unset"),
        ("--key $(printf %0256d 0)", "255 bytes"),
        ("--debugger gdb", "needs --rerun"),
        ("--rerun map-3", "an attempt's name"),
    ];
    for (options, cause) in cases {
        shell(&sandbox, &format!("ryarn mr wordcount in out {options}")).exits(2).says(cause);
    }
    shell(&sandbox, "ryarn mr sort in out --rerun attempt_1_1_r_7_0").exits(1).says("no task of this job");
    assert_eq!(sandbox.list("."), ["in"]);
}

#[test]
fn a_rust_programs_reduce_is_rerun_on_its_remade_input() {
    let sandbox = Sandbox::new();
    sandbox.write("it's $here/in", "a\nb\nc\nunpacked d\npanic-in-reduce\n");
    let job = format!(
        "cd \"it's \\$here\"; ryarn mr exec {} in out --reducers 3 -Dmapreduce.job.maps=3 {ONE_TRY}",
        example("scripted")
    );
    let archive = "export ARCHIVE=$HOME/a.tgz";
    let rerun =
        printed_command(shell(&sandbox, &format!("{archive}; printf e > d; tar czf $ARCHIVE d; {job}")));
    let debugger = "--debugger 'sh -c \"echo under it >&2; exec \\\"\\$@\\\"\" -'";
    let again = shell(&sandbox, &format!("{archive}; export RUST_BACKTRACE=1; {rerun} {debugger}"));
    let again = again.exits(1).says("as the script says").says("scripted::Scripted");
    assert_eq!(again.stderr.matches("under it").count(), 1, "the maps run without the debugger");
    assert_eq!(sandbox.list("it's $here"), ["in"]);
    assert!(!sandbox.list("../tmp").iter().any(|name| name.contains("rerun")));
}

#[test]
fn the_second_job_of_a_chain_is_rerun_after_the_first() {
    let sandbox = Sandbox::new();
    sandbox.write("in", TEXT);
    let rerun = shell(&sandbox, "ryarn mr grep 'be|or' in out --rerun 2/attempt_1_1_r_0_0").succeeds();
    let (_, own) = rerun.stderr.split_once("Rerunning attempt_1_0001_r_000000_0 of grep-sort").unwrap();
    assert!(own.contains("Reduce output records=2"), "{own}");
    assert_eq!(sandbox.list("."), ["in"]);
}

#[test]
fn pdb_has_the_terminal_while_a_script_has_its_data() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "4\n0\n2\n");
    let python =
        Command::new("python3").args(["-c", "import sys; print(sys.executable)"]).output().unwrap().stdout;
    sandbox.write(
        "sum.py",
        [b"#!", &python[..], b"import sys\nfor line in sys.stdin:\n    print(8 // int(line))\n"].concat(),
    );
    let job = format!(
        "ryarn mr streaming {ONE_TRY} -input in -output out -files sum.py -mapper cat -reducer sum.py"
    );
    let rerun = printed_command(shell(&sandbox, &job));
    shell(&sandbox, &rerun).exits(1).says("ZeroDivisionError");
    let session =
        shell(&sandbox, &format!("{rerun} --debugger pdb <<< $'continue\\np line\\nquit'")).exits(1);
    assert!(session.stdout.contains("(Pdb) '0\\t\\n'"), "{session:?}");

    sandbox.write("sum.py", "#!/bin/sh\ncat\n");
    let mended = shell(&sandbox, &format!("{rerun} --debugger env")).succeeds();
    assert_eq!(counter(&mended, "Reduce output records"), 3);
    assert_eq!(sandbox.list("."), ["in", "sum.py"]);
}

#[test]
fn ctrl_c_ends_a_rerun_and_its_script() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    let job = "exec ryarn mr streaming -input in -output out -mapper 'sh -c \"echo hung >&2; sleep 600\"'";
    let rerun = start(&sandbox, &format!("{job} --rerun attempt_1_1_m_0_0"));
    wait_until("the script to hang", || sandbox.processes().contains(&"sleep 600 ".into()));
    rerun.signal_group(Signal::SIGINT);
    rerun.finish().exits(1).says("interrupted");
    wait_until("its processes to end", || sandbox.processes().is_empty());
    assert_eq!(sandbox.list("../tmp"), [""; 0]);
}
