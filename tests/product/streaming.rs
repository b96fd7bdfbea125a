//! `ryarn mr streaming`, above all where it must differ from Hadoop. What they share is in `tests/interop`.

use std::fs;
use std::path::Path;

use crate::harness::{Finished, Process, Sandbox};

const ONE_MAP: &str = "-Dmapreduce.job.maps=1";
const ONE_TRY: &str = "-Dmapreduce.map.maxattempts=1";

/// Runs a job from `in` to a fresh `out`.
fn stream(sandbox: &Sandbox, flags: &[&str]) -> Finished {
    let _ = fs::remove_dir_all(sandbox.path("out"));
    sandbox.run(&[&["mr", "streaming"], flags, &["-input", "in", "-output", "out"]].concat())
}

fn text(sandbox: &Sandbox) -> String {
    String::from_utf8(sandbox.output("out")).unwrap()
}

fn sandbox_with(input: impl AsRef<[u8]>) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("in", input);
    sandbox
}

#[test]
fn shipped_scripts_count_words_into_hadoops_parts() {
    let sandbox = sandbox_with("to be or\nnot to be");
    sandbox.write("jobs/map.sh", "#!/bin/sh\necho reporter:counter:Mine,Maps,1 >&2\ntr ' ' '\\n'\n");
    sandbox.write("jobs/lib/_count", "cut -f1 | uniq -c | sed 's/^ *//'\n");
    let flags =
        ["-files", "jobs/lib#l", "-file", "jobs/map.sh", "-mapper", "jobs/map.sh", "-reducer", "l/_count"];
    let job = stream(&sandbox, &[&flags[..], &["-numReduceTasks", "3"]].concat());
    job.succeeds().says("2 maps, 3 reducers").says("\tMine\n\t\tMaps=2").says("Reduce input groups=4");
    assert_eq!(sandbox.list("out"), ["_SUCCESS", "part-00000", "part-00001", "part-00002"]);
    let parts = [0, 1, 2].map(|part| sandbox.read(&format!("out/part-0000{part}")));
    assert_eq!(parts, ["2 to\t\n", "1 or\t\n", "2 be\t\n1 not\t\n"]);
}

#[test]
fn refusals_have_hadoops_statuses_and_leave_nothing() {
    let sandbox = Sandbox::new();
    stream(&sandbox, &["-mapper", "cat"]).exits(5).says("/in");
    sandbox.write("in", "a\n");
    stream(&sandbox, &["-mapper", "com.example.Tokens"]).exits(1).says("com.example.Tokens");
    stream(&sandbox, &["-files", "absent.py"]).exits(1).says("absent.py");
    stream(&sandbox, &["-inputformat", "SequenceFileInputFormat"]).exits(5).says("not a SequenceFile");
    sandbox.run(&["mr", "streaming", "-input", "in", "-output", "in"]).exits(5).says("already exists");
    assert_eq!(sandbox.list("."), ["in"]);
    assert!(sandbox.run(&["mr", "streaming", "--help"]).succeeds().stdout.contains("-mapper COMMAND"));
}

#[test]
fn a_failing_script_is_shown_with_its_stderr_or_the_fault_in_its_first_line() {
    let sandbox = sandbox_with("a\n");
    let scripts = [
        ("#!/bin/sh\nseq 100000 >&2; printf 'no such column' >&2; exit 3", "100000\nno such column"),
        ("#!/bin/sh\nkill -SEGV $$", "was ended by SIGSEGV"),
        ("#!/bin/sh\r\ncat\r\n", "ends in CRLF"),
        ("#!/usr/bin/env sh\r\ncat\r\n", "ends in CRLF"),
        ("\u{feff}#!/bin/sh\ncat\n", "byte order mark"),
        ("#!/opt/absent/python\n", "the interpreter /opt/absent/python"),
        ("#!/usr/bin/env absent-python\n", "the interpreter absent-python"),
    ];
    for (script, cause) in scripts {
        sandbox.write("map", script);
        stream(&sandbox, &[ONE_MAP, ONE_TRY, "-files", "map", "-mapper", "map"]).exits(1).says(cause);
    }
    stream(&sandbox, &[ONE_TRY, "-mapper", "./map"]).exits(1).says("ship it with -files");
    let mapper = "sh -c 'echo >$mapreduce_task_output_dir/extra'";
    stream(&sandbox, &["-mapper", mapper]).exits(1).says("wrote \"extra\"");
    assert_eq!(sandbox.list("."), ["in", "map"]);
}

#[test]
fn a_script_may_stop_reading_and_a_line_may_be_longer_than_a_pipe() {
    let long = "x".repeat(3 << 20);
    let sandbox = sandbox_with(format!("{long}\n{}", "line\n".repeat(1 << 20)));
    stream(&sandbox, &[ONE_MAP, "-mapper", "head -2", "-reducer", "tail -1"]).succeeds();
    assert!(text(&sandbox) == long + "\t\n");
    stream(&sandbox, &[ONE_MAP, "-mapper", "cut -c1-4", "-reducer", "head -1"]).succeeds();
    assert_eq!(text(&sandbox), "line\t\n");
}

#[test]
fn a_combiner_may_change_keys_however_often_the_map_spills() {
    let words = ["Pear", "apple", "APPLE", "pear", "Fig", "Apple"];
    let sandbox = sandbox_with(words.map(|word| format!("{word}\t1\n")).concat().repeat(1000));
    let sum = "awk '$1 != key && NR > 1 {print key, n; n = 0} {key = $1; n += $2} END {print key, n}'";
    let flags =
        ["-Dio.sort.mb=0.05", "-mapper", "cat", "-combiner", "tr A-Z a-z", "-reducer", sum, "--reducers=3"];
    stream(&sandbox, &flags).succeeds().says("Combine input records=6000");
    let mut lines: Vec<_> = text(&sandbox).lines().map(String::from).collect();
    lines.sort();
    assert_eq!(lines, ["apple 3000\t", "fig 1000\t", "pear 2000\t"]);
}

#[test]
fn variables_arrive_whole_and_one_that_cannot_fit_stops_nothing() {
    let sandbox = sandbox_with("a\n");
    let property = |(name, bytes)| {
        format!("<property><name>big.{name}</name><value>{}</value></property>", "x".repeat(bytes))
    };
    let properties: String = (0..).zip([200_000].into_iter().chain([100_000; 25])).map(property).collect();
    sandbox.write("big.xml", format!("<configuration>{properties}</configuration>"));
    let mapper = "sh -c 'echo $GREETING,$my_key,${big_0-unset},$fs_s3a_secret_key'";
    let flags =
        ["-conf", "big.xml", "-Dmy.key=${mapred.task.partition}", "-Dfs.s3a.secret.key=hush", ONE_MAP];
    stream(&sandbox, &[&flags[..], &["-cmdenv", "GREETING=good day", "-mapper", mapper]].concat()).succeeds();
    assert_eq!(text(&sandbox), "good day,0,unset,\t\n");
}

#[test]
fn an_attempt_leaves_no_file_or_process_to_the_next_in_its_container() {
    let sandbox = Sandbox::new();
    (0..12).for_each(|file| sandbox.write(&format!("in/{file}"), "a\n"));
    sandbox.write("data", "");
    let script = r#"#!/bin/sh -e
        mkdir made && rm data
        last=$mapreduce_job_local_dir/$RYARN_CONTAINER_ID
        if [ -f "$last" ]; then kill -0 "$(cat "$last")" 2>/dev/null && echo alive || echo gone; fi
        setsid sh -c 'sleep 1000 & echo $! >"$0"' "$last" >/dev/null
        trap '' TERM; kill 0"#;
    sandbox.write("map", script);
    stream(&sandbox, &[ONE_TRY, "-files", "map,data", "-mapper", "map", "-reducer", "uniq"]).succeeds();
    assert_eq!(text(&sandbox), "gone\t\n");
    assert_eq!(sandbox.processes(), [""; 0]);
}

#[test]
fn output_that_comes_after_the_scripts_exit_is_kept() {
    let sandbox = sandbox_with("a\n");
    let mapper = "sh -c '(while kill -0 $$ 2>/dev/null; do sleep 0.01; done; echo late) &'";
    stream(&sandbox, &[ONE_MAP, "-mapper", mapper]).succeeds();
    assert_eq!(text(&sandbox), "late\t\n");
}

#[test]
fn a_scripts_descendants_count_towards_its_memory() {
    let sandbox = sandbox_with("a\n");
    let mapper = "sh -c '(head -c 300000000 /dev/zero; sleep 1000) | tail -1 >/dev/null'";
    let job = stream(&sandbox, &[ONE_MAP, ONE_TRY, "-Dmapreduce.map.memory.mb=128", "-mapper", mapper]);
    job.exits(1).says("mapreduce.map.memory.mb=256");
}

#[test]
fn sequence_files_are_split_at_their_syncs_and_a_cut_one_is_named() {
    let lines: String = (0..40_000u64)
        .map(|n| format!("{n:05}\t{:x}\n", u128::from(n).wrapping_mul(u128::MAX / 7919 * 31)))
        .collect();
    for kind in ["NONE", "BLOCK"] {
        let sandbox = sandbox_with(&lines);
        let kind = format!("-Dmapred.output.compression.type={kind}");
        let flags = ["-Dmapred.output.compress=true", &kind, "-outputformat", "SequenceFileOutputFormat"];
        stream(&sandbox, &[&flags[..], &["-mapper", "cat"]].concat()).succeeds();
        fs::rename(sandbox.path("out/part-00000"), sandbox.path("in")).unwrap();
        let flags = ["-Dmapreduce.job.maps=7", "-inputformat", "SequenceFileAsTextInputFormat"];
        assert!(!stream(&sandbox, &flags).succeeds().stderr.contains(" 1 map,"));
        assert!(text(&sandbox) == lines);
        shorten(&sandbox.path("in"));
        stream(&sandbox, &flags).exits(1).says("truncated");
    }
}

fn shorten(file: &Path) {
    let file = fs::File::options().write(true).open(file).unwrap();
    file.set_len(file.metadata().unwrap().len() - 3).unwrap();
}

#[test]
fn each_map_gets_its_lines_once_even_after_an_empty_first_line() {
    let sandbox = sandbox_with("\na\r\n\nbb\rc");
    stream(&sandbox, &["-inputformat", "NLineInputFormat", "-mapper", "cat"]).succeeds().says("4 maps");
    assert_eq!(text(&sandbox), "0\t\n1\ta\n4\t\n5\tbb\n8\tc\n");
}

#[test]
fn damage_between_a_sequence_files_blocks_loses_no_record_in_silence() {
    let sandbox = sandbox_with("a\nb\nc\n");
    let flags = ["-Dmapred.output.compress=true", "-Dmapred.output.compression.type=BLOCK"];
    stream(&sandbox, &[&flags[..], &["-outputformat", "SequenceFileOutputFormat"]].concat()).succeeds();
    let whole = fs::read(sandbox.path("out/part-00000")).unwrap();
    let sync = whole.windows(4).position(|bytes| bytes == [0xff; 4]).unwrap();
    for (place, cause) in [(sync, "sync mark is damaged"), (sync + 20, "count of records is damaged")] {
        let mut damaged = whole.clone();
        damaged[place] -= 1;
        sandbox.write("in", damaged);
        stream(&sandbox, &["-inputformat", "SequenceFileAsTextInputFormat"]).exits(1).says(cause);
    }
}

#[test]
fn a_site_gives_defaults_with_their_blanks_and_holds_the_cached_files() {
    let sandbox = Sandbox::new();
    let site = |name: &str, value: &str| {
        format!(
            "<configuration><property><name>{name}</name><value>{value}</value></property></configuration>"
        )
    };
    sandbox.write(
        "site/core-site.xml",
        site("fs.defaultFS", &format!("file://{}", sandbox.path("root").display())),
    );
    sandbox.write("site/mapred-site.xml", site("stream.map.output.field.separator", " "));
    sandbox.write("root/in", "a b\n");
    sandbox.write("root/one", "c d\n");
    sandbox.write("root/two", "e f\n");
    let flags = [ONE_MAP, "-Dmapred.cache.files=/one", "-cacheFile", "/two#2", "-mapper", "cat - one 2"];
    let words = [&["mr", "streaming", "-input", "/in", "-output", "/out"], &flags[..]].concat();
    Process::spawn(sandbox.command(&words).env("HADOOP_CONF_DIR", "site")).finish().succeeds();
    assert_eq!(sandbox.read("root/out/part-00000"), "a\tb\nc\td\ne\tf\n");
}

#[test]
fn only_subfolders_are_passed_over_wherever_the_input_lies() {
    let sandbox = Sandbox::new();
    sandbox.write("a,b/in/top", "top\n");
    sandbox.write("a,b/in/sub/deep", "deep\n");
    let flag = "-Dmapreduce.input.fileinputformat.input.dir.nonrecursive.ignore.subdirs=true";
    let words = ["mr", "streaming", flag, "-input", "in", "-output", "../out", "-mapper", "cat"];
    Process::spawn(sandbox.command(&words).current_dir(sandbox.path("a,b"))).finish().succeeds();
    assert_eq!(text(&sandbox), "top\t\n");
}

#[test]
fn the_client_holds_no_line_that_a_task_could_not() {
    let sandbox = sandbox_with(vec![b'x'; 20 << 20]);
    let flags = ["-Dmapreduce.map.memory.mb=64", "-inputformat", "NLineInputFormat"];
    stream(&sandbox, &flags).exits(5).says("a line is longer than 12 MiB");
}

#[test]
fn a_script_finds_what_was_shipped_with_it_beside_its_real_place() {
    let sandbox = sandbox_with("a\n");
    let script = "#!/bin/sh -e\ncat \"$(dirname \"$(readlink -f \"$0\")\")/module\"\n";
    for (name, text) in
        [("main", script), ("module", "top\n"), ("lib/main", script), ("lib/module", "inner\n")]
    {
        sandbox.write(name, text);
    }
    let flags = [ONE_MAP, ONE_TRY, "-files", "main,module,lib", "-mapper", "sh -ec './main; lib/main'"];
    stream(&sandbox, &flags).succeeds();
    assert_eq!(text(&sandbox), "inner\t\ntop\t\n");
}

#[test]
fn a_scripts_orphans_do_not_pile_up_as_zombies() {
    let sandbox = sandbox_with("a\n");
    let script = "#!/bin/sh\norphan=$(sleep 0.1 & echo $!)\nwhile [ -e /proc/$orphan ]; do sleep 0.01; done";
    sandbox.write("map", script);
    stream(
        &sandbox,
        &[ONE_MAP, ONE_TRY, "-Dmapreduce.task.timeout=30000", "-files", "map", "-mapper", "map"],
    )
    .succeeds();
}
