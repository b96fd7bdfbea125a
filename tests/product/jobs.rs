//! Built-in jobs and authors' programs, from the command line.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::signal::Signal;

use crate::harness::{Finished, Process, Sandbox};

/// A program from `examples/` or `tests/jobs/`, which `cargo test` builds.
pub fn example(name: &str) -> String {
    Path::new(env!("CARGO_BIN_EXE_ryarn")).with_file_name("examples").join(name).display().to_string()
}

fn data(name: &str) -> String {
    format!("{}/examples/data/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn mr(sandbox: &Sandbox, line: &str) -> Finished {
    sandbox.run(&["mr"].into_iter().chain(line.split(' ')).collect::<Vec<_>>())
}

pub fn counter(job: &Finished, name: &str) -> u64 {
    let value = job.stderr.lines().find_map(|line| line.trim().strip_prefix(name)?.strip_prefix('='));
    value.unwrap_or_else(|| panic!("no counter {name:?} in:\n{}", job.stderr)).parse().unwrap()
}

fn text(sandbox: &Sandbox, folder: &str) -> String {
    String::from_utf8(sandbox.output(folder)).unwrap()
}

#[test]
fn terasort_gives_the_same_bytes_however_its_data_are_shuffled() {
    let cluster = Sandbox::with_cluster(3);
    let generated = mr(&cluster, "teragen 10000 rows").succeeds();
    assert_eq!(counter(&generated, "CHECKSUM"), 21_555_350_172_850);
    assert_eq!(cluster.list("rows"), ["_SUCCESS", "part-m-00000", "part-m-00001"]);
    let mut expected: Vec<_> = cluster.output("rows").chunks(100).map(<[u8]>::to_vec).collect();
    expected.sort();

    // Maps and reduces of different sizes use different containers, which are spread over the nodes.
    let spread = "-Dmapreduce.job.maps=9 --reducers 6 -Dmapreduce.map.memory.mb=100";
    let ways = [
        ("in-memory", "-Dio.sort.factor=100"),
        ("on-disk", "-Dio.sort.factor=2 -Dmapreduce.reduce.shuffle.input.buffer.percent=0"),
        ("compressed", "-Dmapreduce.map.output.compress=true"),
    ];
    for (way, settings) in ways {
        let has_fetched = |round: u32| {
            let output = format!("{way}-{round}");
            let sorted = mr(&cluster, &format!("terasort rows {output} {spread} {settings}")).succeeds();
            assert!(cluster.output(&output) == expected.concat(), "{output}");
            let fetched = counter(&sorted, "Bytes fetched from other nodes");
            assert_eq!(
                fetched + counter(&sorted, "Bytes read in place"),
                counter(&sorted, "Reduce shuffle bytes")
            );
            fetched > 0
        };
        // Now and then one node is so much quicker that it runs every task.
        assert!((0..10).any(has_fetched), "{way}: nothing crossed the network");
    }

    mr(&cluster, "teravalidate on-disk-0 report").succeeds();
    assert_eq!(text(&cluster, "report"), "checksum\t139abefd74b2\n");
    mr(&cluster, "teravalidate rows no-report").exits(1).says("out of order").says("rows/part-m-0000");
}

#[test]
fn hundreds_of_slight_maps_run_in_bundles_and_give_what_one_map_does() {
    let cluster = Sandbox::with_cluster(2);
    cluster.write(
        "in",
        (0..6000).map(|line| format!("{:05} {}\n", line * 7919 % 6000, line % 7)).collect::<String>(),
    );
    mr(&cluster, "wordcount in whole --reducers 3").succeeds();
    let job = mr(&cluster, "wordcount in bundled --reducers 3 -Dmapred.max.split.size=80").succeeds();
    assert!(cluster.output("bundled") == cluster.output("whole"));
    assert_eq!([counter(&job, "Map input records"), counter(&job, "Shuffled Maps ")], [6000, 3 * 600]);
    let id = job.stderr.split([' ', ':']).find(|word| word.starts_with("application_")).unwrap();
    assert!(cluster.run(&["logs", id]).succeeds().stdout.contains("followed by up to"));
}

#[test]
fn text_jobs_read_folders_globs_and_their_own_compressed_output() {
    let sandbox = Sandbox::new();
    sandbox.write("in/a.txt", "\u{feff}pear 12\r\napple 7\r\n");
    sandbox.write("in/deeper/b.txt", "fig 12");
    sandbox.write("in/_ignored", "x");
    let gzip = "-Dmapred.output.compress=true -Dmapred.output.compression.codec=gzip";
    mr(&sandbox, &format!("sort in packed --reducers 2 {gzip}")).succeeds().says("2 reducers");
    assert_eq!(sandbox.list("packed"), ["_SUCCESS", "part-r-00000.gz", "part-r-00001.gz"]);
    mr(&sandbox, "sort packed/part-* new/parent/sorted").succeeds();
    assert_eq!(text(&sandbox, "new/parent/sorted"), "apple 7\nfig 12\npear 12\n");
    mr(&sandbox, r"grep \d+ in numbers").succeeds();
    assert_eq!(text(&sandbox, "numbers"), "2\t12\n1\t7\n");
    mr(&sandbox, "grep absent in nothing").succeeds();
    assert_eq!(text(&sandbox, "nothing"), "");
    mr(&sandbox, "wordcount in/deeper unreduced --reducers 0").succeeds();
    assert_eq!(sandbox.read("unreduced/part-m-00000"), "fig\t1\n12\t1\n");
    assert_eq!(sandbox.list("."), ["in", "new", "nothing", "numbers", "packed", "unreduced"]);
}

#[test]
fn bad_requests_are_refused_before_any_work() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    sandbox.write("table", b"PAR1\x15\x04\x15");
    sandbox.write("taken/kept", "kept");
    let cases = [
        ("wordcount absent out", "absent: No such file"),
        ("wordcount *.absent out", "matches no file"),
        ("wordcount in", "and then the output"),
        ("wordcount in taken", "already exists"),
        ("grep a in taken", "already exists"),
        ("wordcount in in/out", "cannot write the output"),
        ("wordcount in /proc/out", "cannot write the output"),
        ("wordcount table out", "Parquet"),
        ("wordcount gs://bucket/key out", "gs://bucket/key"),
        ("wordcount in out -D io.sort.mb=lots", "io.sort.mb=lots"),
        ("grep (a in out", "unclosed group"),
        ("exec ./absent in out", "cannot run ./absent"),
    ];
    for (command, words) in cases {
        assert!(!mr(&sandbox, command).exits(2).says(words).stderr.contains("Submitted"), "{command}");
    }
    assert_eq!(sandbox.list("."), ["in", "table", "taken"]);
    assert_eq!(sandbox.read("taken/kept"), "kept");
    mr(&sandbox, "wordcount in out -D mapreduce.job.reducers=2")
        .succeeds()
        .says("did you mean mapreduce.job.reduces?");
}

#[test]
fn a_failed_job_says_what_where_and_on_which_node_and_leaves_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("cut.gz", b"\x1f\x8b\x08\0\0\0\0\0\0\x03\x4b\x4c");
    sandbox.write("map", "fine\npanic-in-map\n");
    sandbox.write("reduce", "panic-in-reduce\n");
    sandbox.write("hog", "hog\n");
    let scripted = |arguments: &str| format!("exec {} {arguments}", example("scripted"));
    let cases = [
        ("wordcount cut.gz out".into(), ["cut.gz at offset", "truncated"]),
        (scripted("map out"), ["map at offset 5: panicked at tests/jobs/scripted.rs", "as the script says"]),
        (scripted("reduce out"), ["reducing the key \"panic-in-reduce\"", "as the script says"]),
        (
            scripted("hog out -Dmapreduce.map.memory.mb=100 -Dmapreduce.map.maxattempts=1"),
            ["physical memory used", "memory.mb=200"],
        ),
    ];
    for (command, [place, cause]) in cases {
        mr(&sandbox, &command).exits(1).says(place).says(cause).says("on node node-1");
        assert_eq!(sandbox.list("."), ["cut.gz", "hog", "map", "reduce"]);
        assert_eq!(sandbox.processes(), [""; 0]);
    }
}

#[test]
fn the_examples_rank_and_join() {
    let sandbox = Sandbox::new();
    sandbox
        .run(&["mr", "exec", &example("traffic"), &data("traffic.txt"), "ranking", "--reducers", "3"])
        .succeeds();
    let ranking =
        "5550101\t200\t10000\t10200\n5550102\t9000\t300\t9300\n5550103\t40\t60\t100\n5550104\t50\t50\t100\n";
    assert_eq!(text(&sandbox, "ranking"), ranking);

    let [customers, orders, countries] = ["customers.tsv", "orders.tsv", "countries.tsv"].map(data);
    let join =
        sandbox.run(&["mr", "exec", &example("join"), &customers, &orders, &countries, "joined"]).succeeds();
    let joined = "1\tHarbour Cafe\tPortugal\tcoffee\n1\tHarbour Cafe\tPortugal\tsugar\n2\tNorth Mill\tFinland\tflour\n";
    assert_eq!(text(&sandbox, "joined"), joined);
    assert_eq!(counter(&join, "Orders without a customer"), 1);
    assert_eq!(sandbox.list("."), ["joined", "ranking"]);
}

#[test]
fn output_has_the_submitters_umask_and_not_the_nodes() {
    let cluster = Sandbox::with_cluster(1);
    cluster.write("in", "secret\n");
    let script = "umask 027; exec \"$0\" mr sort in out";
    Process::spawn(&mut cluster.program("sh", &["-c", script, env!("CARGO_BIN_EXE_ryarn")]))
        .finish()
        .succeeds();
    let modes = ["out", "out/part-r-00000"].map(|name| cluster.path(name).metadata().unwrap().mode() & 0o777);
    assert_eq!(modes, [0o750, 0o640]);
}

#[test]
fn tasks_see_a_side_archive_unpacked() {
    let sandbox = Sandbox::new();
    sandbox.write("inner/word", "packed");
    sandbox.write("in", "unpacked inner/word\n");
    assert!(sandbox.program("tar", &["czf", "side.tar.gz", "inner"]).status().unwrap().success());
    let mut command = sandbox.command(&["mr", "exec", &example("scripted"), "in", "out"]);
    Process::spawn(command.env("ARCHIVE", "side.tar.gz")).finish().succeeds();
    assert_eq!(text(&sandbox, "out"), "packed\t1\n");
}

#[test]
fn an_interrupted_chain_leaves_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("in/0", "subscriber 1 2\n".repeat(1 << 20));
    (1..2000).for_each(|copy| {
        std::fs::hard_link(sandbox.path("in/0"), sandbox.path(format!("in/{copy}"))).unwrap()
    });
    // A terminal signals the whole group, and `kill` only the command.
    for whole_group in [true, false] {
        let job = sandbox.spawn(&["mr", "exec", &example("traffic"), "in", "out"]);
        sandbox.wait_for_a_task();
        if whole_group {
            job.signal_group(Signal::SIGINT)
        } else {
            job.signal(Signal::SIGTERM)
        }
        job.finish().exits(3).says("was killed");
        assert_eq!(sandbox.list("."), ["in"]);
        assert_eq!(sandbox.processes(), [""; 0]);
    }
}
