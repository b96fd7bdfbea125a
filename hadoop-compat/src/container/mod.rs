//! The first process of each of Hadoop's containers. It makes the native container into what Hadoop's
//! NodeManager would have given, runs the launch's shell text, and stays to pass its logs on.

mod logs;
pub(crate) mod script;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use prost::Message;
use ryarn_hadoop_wire::credentials::Credentials;
use ryarn_hadoop_wire::{ContainerPlan, Pair, Site};
use ryarn_proto::config::{self, ClientConfig};
use ryarn_proto::{ContainerId, channel, container_env};
use ryarn_storage::failed_to;

pub(crate) use self::script::OPEN_MODULES;
use crate::commands::home::CONFIGURATION;
use crate::rpc::tokens;

/// The hidden subcommand of `ryarn` that runs [`main`].
pub const SUBCOMMAND: &str = "hadoop-container";
pub(crate) const PLAN_SECRET: &str = "hadoop-plan";
/// In the working folder, for all that is not the application's.
pub(crate) const OWN_FOLDER: &str = ".hadoop";
pub(crate) const SHUFFLE_SERVICE: &str = "mapreduce_shuffle";
/// Without it, Spark passes over loopback and serves the network, with no authentication.
pub(crate) const SPARK_ADDRESS: &str = "SPARK_LOCAL_IP";
pub(crate) const TOKEN_VARIABLE: &str = "HADOOP_TOKEN_FILE_LOCATION";
/// The status that shells give to a program that they cannot run.
const CANNOT_RUN: u8 = 126;
const HOMES: [&str; 5] =
    ["HADOOP_HOME", "HADOOP_COMMON_HOME", "HADOOP_HDFS_HOME", "HADOOP_MAPRED_HOME", "HADOOP_YARN_HOME"];

type Variables = BTreeMap<String, OsString>;

/// Runs the container's launch, and ends as it does.
pub fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        ryarn_client::note(&format!("ryarn cannot start the container: {error:#}"));
        CANNOT_RUN.into()
    })
}

fn run() -> Result<ExitCode> {
    let (work, secrets) = (std::env::current_dir()?, PathBuf::from(variable(container_env::SECRETS_DIR)?));
    let plan = ContainerPlan::decode(&*fs::read(secrets.join(PLAN_SECRET))?)?;
    let (command, log_folder) = (plan.launch.command.join(" "), work.join(OWN_FOLDER).join("logs"));
    logs::prepare(&log_folder, &command).map_err(failed_to("prepare", &log_folder))?;
    for Pair { key, value } in &plan.spread {
        spread(&work.join(key), value.as_ref()).map_err(failed_to("link the files of", key.as_ref()))?;
    }
    // Frameworks point `java.io.tmpdir` there. One of the launch's files may have the name.
    let _ = fs::create_dir("tmp");

    let mut facts = facts(&plan)?;
    facts.insert("LOG_DIRS".into(), log_folder.clone().into());
    facts.insert(TOKEN_VARIABLE.into(), write_tokens(&plan, &secrets)?.into());
    let own = plan.launch.environment.iter().filter(|pair| !facts.contains_key(&pair.key));
    let text = script::write(own, &command, &log_folder.to_string_lossy());
    // Among the secrets, since an environment may hold some.
    let script = secrets.join("launch_container.sh");
    fs::write(&script, text).map_err(failed_to("write", &script))?;

    // The whole group is signalled, and the logs are still to be passed on.
    signal_hook::flag::register(signal_hook::consts::SIGTERM, std::sync::Arc::default())?;
    let status = Command::new(script::SHELL).arg(script).envs(defaults(&plan.site)).envs(facts).status();
    let status =
        status.with_context(|| format!("cannot run {}, which Hadoop's launches need", script::SHELL))?;
    let _ = logs::pass_on(&log_folder);
    Ok((status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8).into())
}

fn variable(name: &str) -> Result<String> {
    std::env::var(name).with_context(|| format!("${name} is not set; only a NodeManager runs this command"))
}

/// Links each entry of one folder into another, unless the name is taken. An empty folder is not localized.
fn spread(from: &Path, into: &Path) -> io::Result<()> {
    for entry in fs::read_dir(from).into_iter().flatten() {
        let name = entry?.file_name();
        match symlink(from.join(&name), into.join(&name)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            linked => linked?,
        }
    }
    Ok(())
}

/// The launch's tokens and, for a master, its own.
fn write_tokens(plan: &ContainerPlan, secrets: &Path) -> Result<PathBuf> {
    let mut credentials = Credentials::parse(&plan.launch.tokens)?;
    if plan.submitted_at.is_some() {
        let ClientConfig { token, .. } = config::load(&secrets.join(container_env::MASTER_SECRET))?;
        let attempt = variable(container_env::CONTAINER_ID)?.parse::<ContainerId>()?.attempt_id();
        credentials.tokens.retain(|(_, token)| token.kind != tokens::MASTER_KIND);
        credentials.tokens.push((Vec::new(), tokens::for_master(&token, attempt, plan.site.clone())));
    }
    let file = secrets.join("container_tokens");
    fs::write(&file, credentials.to_bytes()).map_err(failed_to("write", &file))?;
    Ok(file)
}

/// The variables that a launch cannot replace.
fn facts(plan: &ContainerPlan) -> Result<Variables> {
    let port = variable(container_env::HADOOP_PORT)?;
    let more = variable(container_env::MORE_SHARED_DIRS).map(|folders| folders.replace(':', ","));
    let shared = Vec::from_iter([variable(container_env::SHARED_DIR)?].into_iter().chain(more)).join(",");
    let mut facts = vec![
        ("CONTAINER_ID".into(), variable(container_env::CONTAINER_ID)?),
        ("NM_HOST".into(), variable(container_env::HOST)?),
        (format!("NM_AUX_SERVICE_{SHUFFLE_SERVICE}"), BASE64.encode(port.parse::<u32>()?.to_be_bytes())),
        ("NM_PORT".into(), port.clone()),
        ("NM_HTTP_PORT".into(), port),
        ("LOCAL_DIRS".into(), shared.clone()),
        ("LOCAL_USER_DIRS".into(), shared),
    ];
    if let Some(submitted_at) = plan.submitted_at {
        facts.extend([
            ("APP_SUBMIT_TIME_ENV".into(), submitted_at.to_string()),
            ("MAX_APP_ATTEMPTS".into(), plan.max_attempts.to_string()),
            // An application's pages are at its own address, behind no proxy.
            ("APPLICATION_WEB_PROXY_BASE".into(), String::new()),
        ]);
    }
    Ok(facts.into_iter().map(|(name, value)| (name, value.into())).collect())
}

/// The variables that Hadoop's containers inherit from their NodeManager.
fn defaults(site: &Site) -> Variables {
    // Hadoop's own setting. Without it, a JVM's threads each get a heap of the C library's.
    let mut defaults = Variables::from([("MALLOC_ARENA_MAX".into(), "4".into())]);
    if !site.home.is_empty() {
        defaults.extend(HOMES.map(|name| (name.into(), (&site.home).into())));
        defaults.insert("HADOOP_CONF_DIR".into(), Path::new(&site.home).join(CONFIGURATION).into());
    }
    let on_loopback = variable(container_env::HOST).ok().filter(|host| channel::is_loopback(host));
    defaults.extend(on_loopback.map(|host| (SPARK_ADDRESS.into(), host.into())));
    defaults.extend(java_home(&site.java_home).map(|home| ("JAVA_HOME".into(), home.into())));
    defaults
}

/// The submitter's Java if this node has it, or else the one on the `PATH`.
fn java_home(submitters: &str) -> Option<PathBuf> {
    if !submitters.is_empty() && Path::new(submitters).join("bin/java").exists() {
        return Some(submitters.into());
    }
    let java = std::env::split_paths(&std::env::var_os("PATH")?)
        .find_map(|folder| folder.join("java").canonicalize().ok())?;
    Some(java.parent()?.parent()?.into())
}
