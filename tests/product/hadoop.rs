//! Hadoop's commands, from a folder that `ryarn hadoop-home` wrote.

use std::os::unix::fs::symlink;

use crate::harness::{Finished, Process, Sandbox, wait_until};

/// All that a shell or XML would trip over.
const HOME: &str = "it's \"$my\" <home> & `more` é";

fn with_home(sandbox: Sandbox) -> Sandbox {
    sandbox.run(&["hadoop-home", HOME]).succeeds().says("env.sh");
    sandbox
}

/// Runs a script after `. env.sh`. Only the home knows of any cluster.
fn start(sandbox: &Sandbox, script: &str) -> Process {
    let script = format!(". \"$0\"/env.sh; {script}");
    let mut command = sandbox.program("sh", &["-ec", &script, &format!("./{HOME}")]);
    Process::spawn(command.env_remove("RYARN_CONFIG").env("HADOOP_USER_NAME", "ann"))
}

fn shell(sandbox: &Sandbox, script: &str) -> Finished {
    start(sandbox, script).finish()
}

#[track_caller]
fn prints(sandbox: &Sandbox, script: &str) -> String {
    shell(sandbox, script).succeeds().stdout
}

fn site(settings: &[(&str, &str)]) -> String {
    let property = |(name, value): &(&str, &str)| {
        format!("<property><name>{name}</name><value>{value}</value></property>")
    };
    format!("<configuration>{}</configuration>", String::from_iter(settings.iter().map(property)))
}

#[test]
fn a_home_keeps_its_files_in_a_folder_of_its_own() {
    let sandbox = with_home(Sandbox::new());
    sandbox.write("a", "text\n");
    assert!(prints(&sandbox, "hadoop version").starts_with("Hadoop 3."));
    let script = "hadoop fs -mkdir -p in; hdfs dfs -put a in; hadoop fs -ls -C -R hdfs:///user/ann";
    assert_eq!(prints(&sandbox, script), "hdfs:///user/ann/in\nhdfs:///user/ann/in/a\n");
    assert_eq!(sandbox.read(&format!("{HOME}/data/user/ann/in/a")), "text\n");
    assert_eq!(prints(&sandbox, "env -i \"$HADOOP_HOME/bin/hadoop\" fs -cat '/user/*/in/a'"), "text\n");
    assert_eq!(shell(&sandbox, "hadoop fs -ls b").exits(1).stderr, "ls: `b': No such file or directory\n");
    let script = "touch -d @86400 a; chmod 600 a; hadoop fs -put -p a b; hadoop fs -stat '%a %y' b";
    assert_eq!(prints(&sandbox, script), "600 1970-01-02 00:00:00\n");
    shell(&sandbox, "hadoop fs -ls -lR").exits(255).says("-ls: Illegal option -lR");
    shell(&sandbox, "hadoop fs -cat in/a > /dev/full").exits(1).says("Unable to write");
    shell(&sandbox, "hadoop distcp a b").exits(1).says("no `hadoop distcp`");
}

#[test]
fn a_home_replaces_nothing() {
    let sandbox = with_home(Sandbox::new());
    let core_site = format!("{HOME}/etc/hadoop/core-site.xml");
    sandbox.write(&core_site, site(&[]));
    shell(&sandbox, &format!("'{}' hadoop-home \"$HADOOP_HOME\"", env!("CARGO_BIN_EXE_ryarn"))).succeeds();
    sandbox.run(&["hadoop-home", HOME, "--default-fs", "other"]).exits(2).says("core-site.xml exists");
    assert_eq!(sandbox.read(&core_site), site(&[]));

    sandbox.write("real/bin/yarn", "mine");
    sandbox.run(&["hadoop-home", "real"]).exits(2).says("bin/yarn exists");
    assert_eq!((sandbox.list("real"), sandbox.read("real/bin/yarn")), (vec!["bin".into()], "mine".into()));
    sandbox.run(&["hadoop-home", "a:b"]).exits(2).says("colon");
}

#[test]
fn a_home_gains_a_cluster_and_jars_later_unless_its_settings_were_edited() {
    let mut sandbox = with_home(Sandbox::new());
    sandbox.init(1);
    sandbox.start_cluster();
    sandbox.write("jars/a.jar", "");
    sandbox.run(&["hadoop-home", HOME]).succeeds();
    assert_eq!(sandbox.list(&format!("{HOME}/etc/ryarn")), ["client.toml", "hadoop.token", "loopback.sh"]);

    let file = format!("{HOME}/etc/hadoop/mapred-site.xml");
    let (written, with_jars) = (sandbox.read(&file), ["hadoop-home", HOME, "--classpath", "jars/*"]);
    sandbox.write(&file, written.replace(">100<", ">200<"));
    sandbox.run(&with_jars).exits(2).says("mapred-site.xml exists");
    sandbox.write(&file, written);
    sandbox.run(&with_jars).succeeds();
    sandbox.run(&["hadoop-home", HOME]).succeeds();
    assert!(prints(&sandbox, "hadoop classpath").ends_with("/jars/*\n"));
}

#[test]
fn a_home_follows_the_site_that_was_in_force() {
    let sandbox = Sandbox::new();
    let root = format!("file://{}", sandbox.path("root").display());
    sandbox.write("site/core-site.xml", site(&[("fs.defaultFS", &root), ("fs.trash.interval", "60")]));
    sandbox.write("site/mapred-site.xml", site(&[("mapred.reduce.tasks", "2")]));
    sandbox.write("root/in", "a\n");
    Process::spawn(sandbox.command(&["hadoop-home", HOME]).env("HADOOP_CONF_DIR", "site"))
        .finish()
        .succeeds();
    shell(&sandbox, "mapred streaming -input /in -output /out -mapper cat").succeeds();
    assert_eq!(sandbox.list("root/out"), ["_SUCCESS", "part-00000", "part-00001"]);

    shell(&sandbox, "hadoop fs -rm /in; hadoop fs -touchz /in; hadoop fs -rm /in")
        .succeeds()
        .says("to trash");
    assert_eq!(sandbox.read("root/user/ann/.Trash/Current/in"), "a\n");
    assert_eq!(sandbox.list("root/user/ann/.Trash/Current").len(), 2);
    shell(&sandbox, "hadoop fs -rm -r /user").exits(1).says("contains the trash");
}

#[test]
fn file_commands_lose_nothing_by_accident() {
    let sandbox = with_home(Sandbox::new());
    let data = format!("{HOME}/data");
    for file in ["kept/deep/a", "kept/b", &format!("{data}/a")] {
        sandbox.write(file, "a");
    }
    symlink(sandbox.path("kept/deep"), sandbox.path("link")).unwrap();
    symlink(".", sandbox.path("kept/loop")).unwrap();
    for (script, complaint) in [
        ("hadoop fs -rm -r /", "root"),
        ("hadoop fs -rm -r ''", "empty"),
        ("hadoop fs -rm -r /..", "above the root"),
        ("hadoop fs -rm \"file://$PWD/link/../b\"", "No such file"),
        ("hadoop fs -put kept/b /a", "File exists"),
        ("hadoop fs -put -f /proc/self/mem /a", "cannot copy"),
        ("hadoop fs -moveFromLocal -f \"$HADOOP_HOME/data/a\" /a", "are identical"),
        ("hadoop fs -getmerge /a '/none*' kept/b", "No such file"),
        ("hadoop fs -count \"file://$PWD/kept\"", "Is a link to a directory that holds it"),
    ] {
        shell(&sandbox, script).exits(1).says(complaint);
    }
    shell(&sandbox, "hadoop fs -moveFromLocal link /moved; hadoop fs -getmerge /a /moved kept/b").succeeds();
    let files = ["kept/deep/a", "kept/b", &format!("{data}/a"), &format!("{data}/moved/a")];
    assert_eq!(files.map(|file| sandbox.read(file)), ["a", "aa", "a", "a"]);
    assert_eq!(sandbox.list(&data), ["a", "moved", "user"]);
    assert!(!sandbox.path("link").exists());
}

#[test]
fn streaming_speaks_as_hadoop_does() {
    let sandbox = with_home(Sandbox::new());
    let jar = "hadoop jar \"$HADOOP_HOME\"/share/hadoop/tools/lib/hadoop-streaming-*.jar -input in";
    prints(&sandbox, "printf 'b\\na\\n' | hadoop fs -put - in");
    let job =
        format!("{jar} -output out -mapper cat -reducer 'uniq -c' -outputformat SequenceFileOutputFormat");
    (shell(&sandbox, &job).succeeds())
        .says(" INFO mapreduce.Job: Running job: job_")
        .says(" INFO mapreduce.Job:  map 100% reduce 100%\n")
        .says("\n\t\tMap input records=2\n")
        .says(" INFO streaming.StreamJob: Output directory: hdfs:///user/ann/out\n");
    assert_eq!(prints(&sandbox, "hadoop fs -text 'out/part-*'"), "      1 a\t\n      1 b\t\n");
    shell(&sandbox, &job).exits(5).says("Error Launching job").says("\nStreaming Command Failed!\n");

    let failure =
        shell(&sandbox, &format!("{jar} -output no -mapper 'sh -c \"echo oh >&2; exit 3\"'")).exits(1);
    let cause = failure.stderr.split_once(", Status : FAILED\n").unwrap().1.split(" INFO ").next().unwrap();
    assert_eq!(cause.matches("\noh\n").count(), 1, "{}", failure.stderr);
    shell(&sandbox, "hadoop jar hadoop-mapreduce-examples.jar grep").exits(255).says("`ryarn mr grep`");
    shell(&sandbox, "yarn jar mine.jar Main").exits(255).says("Not a valid JAR: mine.jar");
    shell(&sandbox, "yarn application -list").exits(255).says("no cluster is configured");
}

#[test]
fn yarn_and_mapred_look_at_the_cluster_that_the_home_remembers() {
    let sandbox = with_home(Sandbox::with_cluster(1));
    let cell = |script: &str, column: usize| {
        let listing = prints(&sandbox, script);
        listing.lines().nth(2).map(|row| row.split('\t').nth(column).unwrap().trim().to_owned())
    };
    let node = cell("yarn node -list", 0).unwrap();
    assert!(prints(&sandbox, &format!("yarn node -status {node}")).contains("\tNode-State : RUNNING\n"));
    assert_eq!(cell("yarn node -list -states LOST", 0), None);

    let mapper = "sh -c \"echo reporter:counter:mine,n,7 >&2; echo logged >&2; cat\"";
    prints(&sandbox, "echo a | hadoop fs -put - in");
    prints(
        &sandbox,
        &format!("mapred streaming -D mapred.map.tasks=1 -input in -output out -mapper '{mapper}'"),
    );
    assert_eq!(cell("yarn application -list", 0), None);
    let done = cell("yarn application -list -appStates FINISHED -appTypes mapreduce", 0).unwrap();
    let job = cell("mapred job -list all", 0).unwrap();
    assert_eq!(job.replace("job", "application"), done);
    assert!(
        prints(&sandbox, &format!("yarn application -status {done}")).contains("\tFinal-State : SUCCEEDED\n")
    );
    assert!(prints(&sandbox, &format!("mapred job -status {job}")).contains("\nJob state: SUCCEEDED\n"));
    let counters = format!(
        "mapred job -counter {job} mine n; mapred job -counter {job} org.apache.hadoop.mapreduce.TaskCounter MAP_INPUT_RECORDS"
    );
    assert_eq!(prints(&sandbox, &counters), "7\n1\n");
    let logs = prints(&sandbox, &format!("yarn logs -applicationId {done} -log_files stderr"));
    assert!(logs.contains("\nLogType:stderr\n") && logs.contains("\nlogged\n"), "{logs}");
    assert!(
        shell(&sandbox, &format!("mapred job -kill {job}")).exits(255).stdout.contains("already succeeded")
    );
    assert!(
        shell(&sandbox, "yarn application -status application_1_1")
            .exits(255)
            .stdout
            .contains("doesn't exist")
    );

    for kill in ["yarn application -kill", "mapred job -kill"] {
        let client = start(&sandbox, "mapred streaming -input in -output never -mapper 'sleep 1000'");
        wait_until("the job to run", || cell("mapred job -list", 2).as_deref() == Some("RUNNING"));
        let id = cell("yarn application -list", 0).unwrap();
        shell(&sandbox, &format!("yarn application -movetoqueue {id} -queue nowhere"))
            .exits(255)
            .says("nowhere");
        assert!(prints(&sandbox, &format!("{kill} {id}")).starts_with("Kill"));
        client.finish().exits(1).says("failed with state KILLED");
    }
}

#[test]
fn a_removal_goes_no_further_than_in_hadoop() {
    let sandbox = with_home(Sandbox::new());
    let data = format!("{HOME}/data");
    ["a", "b", "b,c", "c"].iter().for_each(|name| sandbox.write(&format!("{data}/d/{name}"), ""));
    sandbox.write("other/d/b", "");
    shell(&sandbox, r"hadoop fs -rm -r '/d/{a,}' '/d/{..,b\,c}'").succeeds();
    shell(&sandbox, "hadoop fs -D \"fs.default.name=file://$PWD/other\" -rm /d/b").succeeds();
    assert_eq!(sandbox.list(&format!("{data}/d")), ["b", "c"]);
    assert_eq!(sandbox.list("other/d"), [""; 0]);
    shell(&sandbox, "hadoop fs -fs file:/// -rm -r \"hdfs://$PWD/other\"")
        .exits(1)
        .says("none is configured");
    assert!(sandbox.path("other").exists());
}

#[test]
fn joined_files_have_no_checksums_among_them_and_outlive_the_joining() {
    let sandbox = with_home(Sandbox::new());
    sandbox.write("out/part-0", "a\n");
    sandbox.write("out/.part-0.crc", "crc\0");
    let script = "hadoop fs -put out /; hadoop fs -cat '/out/*'; hadoop fs -getmerge /out all; cat all";
    assert_eq!(prints(&sandbox, script), "a\na\n");
    symlink("out/part-0", sandbox.path("link")).unwrap();
    shell(&sandbox, "hadoop fs -getmerge \"file://$PWD/out\" link").exits(1).says("are identical");
    assert_eq!(sandbox.read("out/part-0"), "a\n");
}
