//! A ResourceManager and one NodeManager, with the test itself as an application's master.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::geteuid;
use ryarn_client::{Client, Upload};
use ryarn_proto::channel::{self, Channel, RESOURCEMANAGER_NAME};
use ryarn_proto::client_service_client::ClientServiceClient;
use ryarn_proto::config::{self, ClientConfig};
use ryarn_proto::container_service_client::ContainerServiceClient;
use ryarn_proto::master_service_client::MasterServiceClient;
use ryarn_proto::token::{Key, Purpose, RESOURCEMANAGER};
use ryarn_proto::{
    ApplicationId, Ask, Completion, ContainerId, FromMaster, Grant, Launch, LogChunk, NodeAccess,
    ReadLogsRequest, Resources, StartRequest, Submission, ToMaster,
};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Status, Streaming};

use crate::cluster::nodes;
use crate::harness::{Process, Sandbox, wait_for, wait_until};

pub const NODE_FILE: &str = "../cluster/node-1.toml";
const RESOURCEMANAGER_FILE: &str = "../cluster/resourcemanager.toml";
const CLIENT_FILE: &str = "../cluster/client.toml";
const CONTAINER_MIB: u64 = 64;

pub fn shell(script: &str) -> Launch {
    Launch { argv: ["sh", "-c", script].map(String::from).into(), ..Launch::default() }
}

pub struct Rig {
    runtime: Runtime,
    node: Option<Process>,
    pub resourcemanager: Process,
    pub state: PathBuf,
    pub sandbox: Sandbox,
}

impl Rig {
    pub fn new() -> Self {
        Self::configured(|_, _| {})
    }

    /// `configure` may change both daemons' settings. The cluster's owner submits.
    pub fn configured(
        configure: impl FnOnce(&mut ryarn_nodemanager::Config, &mut ryarn_resourcemanager::Config),
    ) -> Self {
        let mut sandbox = Sandbox::new();
        sandbox.init(1);
        let mut node = ryarn_nodemanager::Config::load(&sandbox.path(NODE_FILE)).unwrap();
        let mut cluster = ryarn_resourcemanager::Config::load(&sandbox.path(RESOURCEMANAGER_FILE)).unwrap();
        node.restart_grace = Some("0s".into());
        cluster.node_expiry = Some("2min".into());
        configure(&mut node, &mut cluster);
        sandbox.write(NODE_FILE, toml::to_string(&node).unwrap());
        sandbox.write(RESOURCEMANAGER_FILE, toml::to_string(&cluster).unwrap());
        let mut rig = Self {
            runtime: tokio::runtime::Builder::new_multi_thread()
                .worker_threads(1)
                .enable_all()
                .build()
                .unwrap(),
            node: None,
            resourcemanager: sandbox.spawn(&["resourcemanager", "--config", RESOURCEMANAGER_FILE]).up(),
            state: node.state_dir,
            sandbox,
        };
        rig.become_user(&cluster.owner);
        rig.start_node();
        rig
    }

    /// Makes later submissions and commands this user's.
    pub fn become_user(&self, user: &str) {
        let key = Key::from_text(&self.sandbox.read("../cluster/keys/root.secret")).unwrap();
        let token = key.sign(Purpose::User(user.into()), RESOURCEMANAGER, Duration::from_secs(3600));
        self.sandbox.write(CLIENT_FILE, ClientConfig { token, ..self.client_config() }.to_toml());
    }

    pub fn start_node(&mut self) {
        self.node = Some(self.sandbox.spawn(&["nodemanager", "--config", NODE_FILE]).up());
    }

    /// Starts the node anew, after the script `before`, in a mount namespace of its own and any others that
    /// `flags` ask `unshare` for. Says whether this account may make them.
    pub fn restart_node_in(&mut self, flags: &[&str], before: &str) -> bool {
        let rights: &[&str] = if geteuid().is_root() { &[] } else { &["--map-current-user", "--keep-caps"] };
        let spawn = |command: &[&str]| {
            Process::spawn(
                &mut self.sandbox.program("unshare", &[rights, flags, &["--mount"], command].concat()),
            )
        };
        if spawn(&["mount", "-t", "tmpfs", "trial", "."]).finish().code != Some(0) {
            return false;
        }
        drop(self.node.take());
        let script = format!("set -e\n{before}\nexec \"$@\"");
        let ryarn = env!("CARGO_BIN_EXE_ryarn");
        self.node =
            Some(spawn(&["sh", "-c", &script, "sh", ryarn, "nodemanager", "--config", NODE_FILE]).up());
        true
    }

    /// Kills the ResourceManager, and starts another.
    pub fn crash_resourcemanager(&mut self) {
        self.resourcemanager.signal(Signal::SIGKILL);
        wait_until("the ResourceManager to die", || self.resourcemanager.has_ended());
        self.resourcemanager =
            self.sandbox.spawn(&["resourcemanager", "--config", RESOURCEMANAGER_FILE]).up();
    }

    pub fn node(&self) -> &Process {
        self.node.as_ref().unwrap()
    }

    pub fn stop_node(&mut self, signal: Signal) {
        self.node().signal(signal);
        self.node.take().unwrap().finish();
    }

    /// Waits until `node list` shows this state, and returns the reason that it gives.
    pub fn node_becomes(&self, state: &str) -> String {
        let listed = wait_for(state, || nodes(&self.sandbox).pop().filter(|node| node["state"] == state));
        listed["health_report"].as_str().unwrap().into()
    }

    pub fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        let patient = async { tokio::time::timeout(Duration::from_secs(120), future).await };
        self.runtime.block_on(patient).expect("an answer comes")
    }

    fn client_config(&self) -> ClientConfig {
        config::load(&self.sandbox.path(CLIENT_FILE)).unwrap()
    }

    fn channel(&self, config: &ClientConfig) -> Channel {
        let _inside = self.runtime.enter();
        let ClientConfig { resourcemanager, token, ca_certificate } = config;
        channel::open(resourcemanager, RESOURCEMANAGER_NAME, ca_certificate, token).unwrap()
    }

    pub fn node_client(&self, access: &NodeAccess) -> ContainerServiceClient<Channel> {
        ContainerServiceClient::new(self.node_channel(access))
    }

    pub fn node_channel(&self, access: &NodeAccess) -> Channel {
        let _inside = self.runtime.enter();
        access.open(&self.client_config().ca_certificate).unwrap()
    }

    /// Leaves a task running for as long as the rig lasts.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(task);
    }

    pub fn upload(&self, upload: &Upload) {
        self.wait(async { Client::open(&self.sandbox.path(CLIENT_FILE))?.upload(upload).await }).unwrap();
    }

    /// Submits an application with one attempt at `master`.
    pub fn submit(&self, master: Launch) -> Result<ApplicationId, ryarn_client::Error> {
        self.wait(async {
            let client = Client::open(&self.sandbox.path(CLIENT_FILE))?;
            let id = client.new_application(&[]).await?;
            let submission = Submission {
                id: Some(id),
                master: Some(master),
                master_size: Some(Resources::new(CONTAINER_MIB, 0)),
                max_attempts: 1,
                ..Submission::default()
            };
            client.submit(submission).await
        })
    }

    pub fn read_logs(&self, application: ApplicationId, follow: bool) -> Streaming<LogChunk> {
        let mut cluster = ClientServiceClient::new(self.channel(&self.client_config()));
        let locate = || self.wait(cluster.locate_logs(application)).unwrap().into_inner().nodes.pop();
        let mut node = self.node_client(&wait_for("the application to reach the node", locate));
        self.wait(node.read_logs(ReadLogsRequest { follow, ..Default::default() })).unwrap().into_inner()
    }

    pub fn log(&self, container: ContainerId, name: &str) -> String {
        let (mut chunks, mut log) = (self.read_logs(container.application_id(), false), Vec::new());
        while let Some(chunk) = self.wait(chunks.message()).unwrap() {
            if chunk.container == Some(container) && chunk.name == name {
                log.extend(chunk.data);
            }
        }
        String::from_utf8(log).unwrap()
    }

    /// Waits for a container's first line of output.
    pub fn first_line(&self, container: ContainerId) -> String {
        wait_for("a line of output", || Some(self.log(container, "stdout").split_once('\n')?.0.to_owned()))
    }

    /// Submits an application whose master only shows its secret, and takes its place.
    pub fn master(&self) -> Master {
        let application =
            self.submit(shell("cat $RYARN_SECRETS_DIR/cluster.toml && exec sleep 600")).unwrap();
        let secret =
            self.wait(self.read_logs(application, true).message()).unwrap().expect("the master runs");
        let mut cluster = MasterServiceClient::new(self.channel(&toml::from_slice(&secret.data).unwrap()));
        let (outgoing, requests) = mpsc::unbounded_channel();
        outgoing.send(FromMaster::default()).unwrap();
        let incoming =
            self.wait(cluster.attach(UnboundedReceiverStream::new(requests))).unwrap().into_inner();
        Master { application, outgoing, incoming, heard: 0, grants: Vec::new(), completions: HashMap::new() }
    }

    pub fn grant(&self, master: &mut Master) -> Grant {
        self.grant_of(master, Resources::new(CONTAINER_MIB, 0))
    }

    pub fn grant_of(&self, master: &mut Master, size: Resources) -> Grant {
        let ask = Ask { size: Some(size), count: 1, ..Ask::default() };
        master.send(FromMaster { asks: vec![ask], ..FromMaster::default() });
        self.listen(master, |master| master.grants.pop())
    }

    pub fn start_granted(&self, grant: &Grant, launch: Launch) -> Result<ContainerId, Status> {
        let request = StartRequest { container_token: grant.container_token.clone(), launch: Some(launch) };
        self.wait(self.node_client(grant.access.as_ref().unwrap()).start(request))?;
        Ok(grant.container.unwrap())
    }

    pub fn start(&self, master: &mut Master, launch: Launch) -> ContainerId {
        self.start_granted(&self.grant(master), launch).unwrap()
    }

    pub fn completion(&self, master: &mut Master, container: ContainerId) -> Completion {
        self.listen(master, |master| master.completions.remove(&container))
    }

    pub fn run(&self, master: &mut Master, launch: Launch) -> Completion {
        let container = self.start(master, launch);
        self.completion(master, container)
    }

    /// Runs a container that must succeed, and returns its stdout.
    #[track_caller]
    pub fn output(&self, master: &mut Master, launch: Launch) -> String {
        let completion = self.run(master, launch);
        assert_eq!(completion.exit_status, 0, "{}", completion.diagnostics);
        self.log(completion.container.unwrap(), "stdout")
    }

    pub fn release(&self, master: &mut Master, container: ContainerId) -> Completion {
        master.send(FromMaster { releases: vec![container], ..FromMaster::default() });
        self.completion(master, container)
    }

    pub fn end(&self, master: Master) {
        let id = master.application.to_string();
        self.sandbox.run(&["app", "kill", &id]).succeeds();
        self.sandbox.run(&["app", "wait", &id]).exits(3);
    }

    fn listen<T>(&self, master: &mut Master, mut find: impl FnMut(&mut Master) -> Option<T>) -> T {
        loop {
            if let Some(found) = find(master) {
                return found;
            }
            let message = self.wait(master.incoming.message()).unwrap().expect("the stream goes on");
            master.heard = message.sequence;
            master.grants.extend(message.grants);
            master
                .completions
                .extend(message.completions.into_iter().map(|end| (end.container.unwrap(), end)));
        }
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        drop(self.node.take());
        if !std::thread::panicking() {
            let is_resourcemanager = |line: &String| line.contains("resourcemanager --config");
            wait_until("the node's processes to end", || {
                self.sandbox.processes().iter().all(is_resourcemanager)
            });
        }
        let _ = ryarn_nodemanager::remove_tree(&self.state);
    }
}

pub struct Master {
    pub application: ApplicationId,
    outgoing: mpsc::UnboundedSender<FromMaster>,
    incoming: Streaming<ToMaster>,
    heard: u64,
    grants: Vec<Grant>,
    completions: HashMap<ContainerId, Completion>,
}

impl Master {
    fn send(&self, message: FromMaster) {
        self.outgoing.send(FromMaster { acknowledged: self.heard, ..message }).unwrap();
    }
}
