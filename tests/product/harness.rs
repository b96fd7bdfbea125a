//! Runs the built executables as a user would, each test in a folder and an environment of its own.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

/// Far more than anything takes, even in a debug build on a busy machine.
const PATIENCE: Duration = Duration::from_secs(240);

/// Looks again and again until `probe` finds something.
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10) + started.elapsed() / 20);
    }
}

pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// A command that has ended.
#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    /// Checks that stderr has these words.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "{words:?} is not in stderr:\n{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.succeeds().stdout).expect("stdout is JSON")
    }
}

/// A command that runs in a process group of its own, like a shell's job. Dropping it sends SIGTERM.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

fn text_of(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let append = |file: &NamedTempFile| File::options().append(true).open(file).unwrap();
        let child = command.stdout(append(&stdout)).stderr(append(&stderr)).process_group(0).spawn().unwrap();
        Self { child, stdout, stderr }
    }

    /// Signals the whole group, as a terminal does on Ctrl-C.
    pub fn signal_group(&self, signal: Signal) {
        kill(Pid::from_raw(-(self.child.id() as i32)), signal).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    /// What it has written to stdout so far.
    pub fn stdout(&self) -> String {
        text_of(&self.stdout)
    }

    /// What it has written to stderr so far.
    pub fn stderr(&self) -> String {
        text_of(&self.stderr)
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits until a daemon says that it is up.
    pub fn up(mut self) -> Self {
        wait_until("a daemon to be up", || {
            assert!(!self.has_ended(), "it has exited:\n{}", self.stderr());
            text_of(&self.stdout).contains(" is up")
        });
        self
    }

    pub fn finish(mut self) -> Finished {
        let status = wait_for("a command to end", || self.child.try_wait().unwrap());
        Finished { code: status.code(), stdout: text_of(&self.stdout), stderr: text_of(&self.stderr) }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            if std::thread::panicking() {
                eprintln!("stderr of process {}:\n{}", self.child.id(), text_of(&self.stderr));
            }
            self.signal(Signal::SIGTERM);
            self.signal(Signal::SIGCONT);
            let _ = self.child.wait();
        }
    }
}

/// A working folder, a home and a TMPDIR. Its commands use an embedded cluster until one is made.
pub struct Sandbox {
    config: Option<PathBuf>,
    /// Declared before `root`, so that it stops before its files go.
    cluster: Option<Process>,
    root: TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        let root = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        for folder in ["work", "home", "tmp"] {
            fs::create_dir(root.path().join(folder)).unwrap();
        }
        Self { config: None, cluster: None, root }
    }

    /// A sandbox whose commands find a running cluster of `nodes` nodes through RYARN_CONFIG.
    pub fn with_cluster(nodes: u32) -> Self {
        let mut sandbox = Self::new();
        sandbox.init(nodes);
        sandbox.start_cluster();
        sandbox
    }

    /// Makes a cluster in `../cluster`, and sets RYARN_CONFIG. It is not started.
    pub fn init(&mut self, nodes: u32) {
        self.run(&["init", "../cluster", "--nodes", &nodes.to_string()]).succeeds();
        self.config = Some(self.path("../cluster/client.toml"));
    }

    /// Sets a key in one of the cluster's files, such as `node-1`.
    pub fn configure(&self, file: &str, key: &str, value: impl Into<toml::Value>) {
        let path = format!("../cluster/{file}.toml");
        let mut settings: toml::Table = self.read(&path).parse().unwrap();
        settings.insert(key.into(), value.into());
        self.write(&path, settings.to_string());
    }

    pub fn start_cluster(&mut self) {
        self.cluster = Some(self.spawn(&["up", "../cluster"]).up());
    }

    pub fn stop_cluster(&mut self) -> Finished {
        let cluster = self.cluster.take().expect("the cluster runs");
        cluster.signal_group(Signal::SIGINT);
        cluster.finish()
    }

    /// A path relative to the commands' working folder.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.path().join("work").join(name)
    }

    /// Writes a file, and any folders above it.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The names in a folder, in order. The commands' TMPDIR is `../tmp`.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// The parts of a job's whole output, joined in order.
    pub fn output(&self, folder: &str) -> Vec<u8> {
        let names = self.list(folder);
        assert!(names.contains(&"_SUCCESS".into()), "{folder} has only {names:?}");
        let parts = names.iter().filter(|name| name.starts_with("part-"));
        parts.flat_map(|name| fs::read(self.path(folder).join(name)).unwrap()).collect()
    }

    /// Any program, in the sandbox's folder and environment.
    pub fn program(&self, program: impl AsRef<Path>, arguments: &[&str]) -> Command {
        let root = self.root.path();
        let mut command = Command::new(program.as_ref());
        command.args(arguments).current_dir(root.join("work")).stdin(Stdio::null()).env_clear();
        command.env("PATH", "/usr/bin:/bin").env("HOME", root.join("home")).env("TMPDIR", root.join("tmp"));
        command.envs(self.config.iter().map(|config| ("RYARN_CONFIG", config)));
        command
    }

    /// `ryarn`, for a test that changes its environment before [`Process::spawn`].
    pub fn command(&self, arguments: &[&str]) -> Command {
        self.program(env!("CARGO_BIN_EXE_ryarn"), arguments)
    }

    pub fn spawn(&self, arguments: &[&str]) -> Process {
        Process::spawn(&mut self.command(arguments))
    }

    /// Runs `ryarn` to its end.
    pub fn run(&self, arguments: &[&str]) -> Finished {
        self.spawn(arguments).finish()
    }

    /// The command lines of the live processes whose arguments or environment name the sandbox.
    pub fn processes(&self) -> Vec<String> {
        let root = self.root.path().as_os_str().as_bytes();
        let describe = |process: PathBuf| {
            let [line, environment] =
                ["cmdline", "environ"].map(|name| fs::read(process.join(name)).unwrap_or_default());
            let is_ours =
                [&line, &environment].iter().any(|text| text.windows(root.len()).any(|part| part == root));
            is_ours.then(|| String::from_utf8_lossy(&line).replace('\0', " "))
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| describe(entry.path())).collect()
    }

    /// Writes a folder of input that takes little disk, and far longer to read than any test lasts.
    pub fn write_endless_input(&self, folder: &str) {
        self.write(&format!("{folder}/0"), "word\n".repeat(4 << 20));
        for copy in 1..5000 {
            fs::hard_link(self.path(folder).join("0"), self.path(folder).join(copy.to_string())).unwrap();
        }
    }

    pub fn wait_for_a_task(&self) {
        wait_until("a task to run", || self.processes().iter().any(|line| line.contains("mr-worker")));
    }
}
