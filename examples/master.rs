//! A whole framework: runs each of some shell commands in a container of its own.
//!
//! ```sh
//! cargo run --example master -- demo/client.toml 'echo one' 'echo two'
//! ```
//!
//! The program submits itself, and is then started in the cluster as the application's master.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, bail};
use ryarn_client::master::{Event, Master};
use ryarn_client::{Client, Upload};
use ryarn_proto::exit_status::{DISKS_FAILED, KILLED_BY_RESOURCEMANAGER, PREEMPTED};
use ryarn_proto::{Ask, FinalStatus, Launch, Outcome, Resources, Submission};

const AS_MASTER: &str = "--as-master";

fn task_size() -> Option<Resources> {
    Some(Resources::new(256, 1000))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.split_first() {
        Some((first, commands)) if first == AS_MASTER => be_master(commands.to_vec()).await,
        Some((config, commands)) if !commands.is_empty() => submit(config.as_ref(), commands).await,
        _ => bail!("usage: master CLIENT.TOML COMMAND..."),
    }
}

async fn submit(config: &Path, commands: &[String]) -> Result<()> {
    let client = Client::open(config)?;
    let program = Upload::file(&std::env::current_exe()?)?;
    let argv = [&["./master".into(), AS_MASTER.into()], commands].concat();
    let launch = Launch { argv, files: vec![program.launch_file("master")], ..Launch::default() };
    let id = client.new_application(&[program]).await?;
    let submission = Submission {
        id: Some(id),
        name: "commands".into(),
        r#type: "EXAMPLE".into(),
        master: Some(launch),
        master_size: Some(Resources::new(256, 0)),
        largest_container: task_size(),
        ..Submission::default()
    };
    let id = client.submit(submission).await?;
    println!("{id}");
    client.follow(id, None).await?;
    Ok(())
}

async fn be_master(mut waiting: Vec<String>) -> Result<()> {
    let mut master = Master::register().await?;
    let mut running = HashMap::new();
    let mut failure = None;
    while failure.is_none() && !(waiting.is_empty() && running.is_empty()) {
        // An ask states all that is still wanted, so repeating it costs nothing.
        master.ask(Ask { size: task_size(), count: waiting.len() as u32, ..Ask::default() });
        match master.next_event().await? {
            Event::Granted(grant) => match waiting.pop() {
                Some(command) => {
                    let argv = vec!["sh".into(), "-c".into(), command.clone()];
                    running.insert(grant.container, command);
                    master.start(grant, Launch { argv, ..Launch::default() });
                }
                None => master.release(grant.container.unwrap_or_default()),
            },
            Event::Completed(end) => match (running.remove(&end.container), end.exit_status) {
                (None, _) | (_, 0) => {}
                (Some(command), PREEMPTED | DISKS_FAILED | KILLED_BY_RESOURCEMANAGER) => {
                    waiting.push(command)
                }
                (Some(command), _) => failure = Some(format!("`{command}` {}", end.diagnostics)),
            },
            Event::NodeLost(_) | Event::Surplus(_) | Event::Preemption(_) => {}
        }
    }
    let status = if failure.is_some() { FinalStatus::Failed } else { FinalStatus::Succeeded };
    let outcome =
        Outcome { status: status.into(), diagnostics: failure.unwrap_or_default(), ..Outcome::default() };
    Ok(master.unregister(outcome).await?)
}
