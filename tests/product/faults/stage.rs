//! A cluster of separate daemons, and a scripted job on it whose attempts wait at gates for the test's orders.

use std::cell::RefCell;
use std::fs;
use std::path::PathBuf;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::{Finished, Process, Sandbox, wait_for, wait_until};
use crate::jobs::example;

/// A container's process.
pub struct Actor {
    pub node: String,
    pid: Pid,
}

impl Actor {
    pub fn signal(&self, signal: Signal) {
        kill(self.pid, signal).unwrap();
    }

    pub fn wait_for_its_end(&self) {
        wait_until("a container's process to end", || kill(self.pid, None).is_err());
    }
}

fn start_daemon(sandbox: &Sandbox, name: &str) -> Process {
    let command = if name == "resourcemanager" { name } else { "nodemanager" };
    sandbox.spawn(&[command, "--config", &format!("../cluster/{name}.toml")]).up()
}

/// Its nodes have room for one task each. The fields stop in their order.
pub struct Stage {
    job: RefCell<Option<Process>>,
    nodes: Vec<(String, Process)>,
    pub resourcemanager: Process,
    pub sandbox: Sandbox,
}

impl Stage {
    /// A cluster that takes no node for lost, however busy the machine.
    pub fn new(nodes: u32) -> Self {
        Self::with_node_expiry(nodes, "10min")
    }

    pub fn with_node_expiry(nodes: u32, expiry: &str) -> Self {
        // So that no container outlives a test that fails.
        Self::build(nodes, expiry, "0s")
    }

    /// A cluster whose containers outlive their NodeManager.
    pub fn with_restart_grace(nodes: u32) -> Self {
        Self::build(nodes, "10min", "2min")
    }

    fn build(nodes: u32, expiry: &str, grace: &str) -> Self {
        let mut sandbox = Sandbox::new();
        sandbox.init(nodes);
        fs::create_dir(sandbox.path("../gates")).unwrap();
        sandbox.configure("resourcemanager", "node_expiry", expiry);
        let resourcemanager = start_daemon(&sandbox, "resourcemanager");
        let start_node = |name: String| {
            sandbox.configure(&name, "vcores", 1.0);
            sandbox.configure(&name, "restart_grace", grace);
            let daemon = start_daemon(&sandbox, &name);
            (name, daemon)
        };
        let nodes = (1..=nodes).map(|number| start_node(format!("node-{number}"))).collect();
        Self { job: RefCell::default(), nodes, resourcemanager, sandbox }
    }

    /// Kills a node's daemon, or the `resourcemanager`, and starts it again.
    pub fn crash_and_restart(&mut self, name: &str) {
        let node = self.nodes.iter_mut().find(|(node, _)| node == name);
        let daemon = node.map_or(&mut self.resourcemanager, |(_, daemon)| daemon);
        daemon.signal(Signal::SIGKILL);
        wait_until("a daemon to end", || daemon.has_ended());
        *daemon = start_daemon(&self.sandbox, name);
    }

    /// Starts a job with one map for each script. It does not speculate unless `options` say so.
    pub fn start(&self, scripts: &[&str], options: &str) {
        for (map, script) in scripts.iter().enumerate() {
            self.sandbox.write(&format!("in/script-{map}"), script);
        }
        let (program, gates) =
            (example("scripted"), format!("-Dgates={}", self.sandbox.path("../gates").display()));
        let usual = "in out -Dmapred.max.split.size=1000 -Dmapreduce.map.speculative=false \
            -Dmapreduce.reduce.speculative=false";
        let mut arguments = vec!["mr", "exec", &program, &gates];
        arguments.extend(usual.split_whitespace().chain(options.split_whitespace()));
        self.job.replace(Some(self.sandbox.spawn(&arguments)));
    }

    /// Waits for something that must happen while the job runs.
    fn wait_for<T>(&self, what: &str, mut probe: impl FnMut(&Process) -> Option<T>) -> T {
        let mut job = self.job.borrow_mut();
        let job = job.as_mut().expect("a job was started");
        wait_for(what, || {
            assert!(!job.has_ended(), "the job ended without {what}:\n{}", job.stderr());
            probe(job)
        })
    }

    /// Waits until the client's stderr has these words, and returns all of it.
    pub fn shown(&self, words: &str) -> String {
        self.wait_for(words, |job| Some(job.stderr()).filter(|text| text.contains(words)))
    }

    fn visitor(&self, visit: &str) -> Option<Actor> {
        let place = fs::read_link(self.sandbox.path("../gates").join(visit)).ok()?;
        let (node, pid) = place.to_str()?.split_once(' ')?;
        Some(Actor { node: node.into(), pid: Pid::from_raw(pid.parse().ok()?) })
    }

    /// Waits for a visit: `a.0` is the first attempt's at the gate `a`, `reduce-1.2` the third at reduce 1's.
    pub fn arrival(&self, visit: &str) -> Actor {
        self.wait_for(&format!("the visit {visit}"), |_| self.visitor(visit))
    }

    /// How many attempts have come to each of these gates.
    pub fn visits<const N: usize>(&self, gates: [&str; N]) -> [usize; N] {
        gates.map(|gate| (0..).map_while(|number| self.visitor(&format!("{gate}.{number}"))).count())
    }

    /// Tells one visit, or all others at a gate, to `pass`, `crash`, `fail` or `hang`.
    pub fn order(&self, whom: &str, order: &str) {
        self.sandbox.write(&format!("../gates/{whom}.order"), order);
    }

    pub fn nodemanager(&self, node: &str) -> &Process {
        &self.nodes.iter().find(|(name, _)| name == node).expect("there is such a node").1
    }

    fn state_of(&self, node: &str) -> PathBuf {
        self.sandbox.path("../cluster/state").join(node).canonicalize().unwrap()
    }

    /// The job's one master, known by its working folder.
    pub fn master(&self) -> Actor {
        let as_master = |process: fs::DirEntry| {
            let folder = fs::read_link(process.path().join("cwd")).ok()?;
            let (node, _) = self.nodes.iter().find(|(node, _)| folder.starts_with(self.state_of(node)))?;
            let line = fs::read_to_string(process.path().join("cmdline")).ok()?;
            let pid = Pid::from_raw(process.file_name().to_str()?.parse().ok()?);
            line.contains("mr-master").then(|| Actor { node: node.clone(), pid })
        };
        self.wait_for("a master", |_| fs::read_dir("/proc").unwrap().flatten().find_map(as_master))
    }

    /// Waits for the data file of the first map, on the node that ran it.
    pub fn first_map_output(&self, node: &str) -> PathBuf {
        let is_written = |file: &fs::DirEntry| {
            let name = file.file_name().to_string_lossy().into_owned();
            name.ends_with("_m_000000_0.index") && file.metadata().is_ok_and(|index| index.len() > 0)
        };
        self.wait_for("the first map's output", |_| {
            let application = fs::read_dir(self.state_of(node).join("apps")).ok()?.next()?.ok()?;
            let index = fs::read_dir(application.path().join("shared")).ok()?.flatten().find(is_written)?;
            Some(index.path().with_extension("data"))
        })
    }

    /// Waits until the first master has the whole output ready to publish.
    pub fn wait_for_the_seal(&self) {
        let is_sealed = |name: &String| self.sandbox.path(name).join("master-1/output/_SUCCESS").exists();
        self.wait_for("sealed output", |_| self.sandbox.list(".").into_iter().find(is_sealed));
    }

    pub fn finish(&self) -> Finished {
        self.job.take().expect("a job was started").finish()
    }

    /// The lines of the output, sorted. Nothing else may lie beside it.
    pub fn lines(&self) -> Vec<String> {
        assert_eq!(self.sandbox.list("."), ["in", "out"]);
        let output = String::from_utf8(self.sandbox.output("out")).unwrap();
        let mut lines: Vec<String> = output.lines().map(Into::into).collect();
        lines.sort();
        lines
    }
}
