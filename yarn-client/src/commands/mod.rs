//! The commands that work for applications of any framework.

mod app;
mod logs;
mod node;
mod queue;
mod ui;
mod user;

use std::process::ExitCode;

use clap::{Args, Subcommand};
use comfy_table::{Table, presets};
use ryarn_proto::{ApplicationId, Resources};
use serde_json::{Value, json};

pub use app::AppCommand;
pub use node::NodeCommand;
pub use queue::QueueCommand;
pub use user::UserCommand;

use crate::terminal::{one_line, output};
use crate::{Cluster, Error};

/// A command that looks at a cluster, or at one application on it.
#[derive(Debug, Subcommand)]
pub enum Command {
    /// List, inspect, wait for, move or kill applications
    #[command(subcommand)]
    App(AppCommand),
    /// List, add, drain or revoke nodes
    #[command(subcommand)]
    Node(NodeCommand),
    /// List or reload the queues
    #[command(subcommand)]
    Queue(QueueCommand),
    /// Issue, revoke or list users' credentials
    #[command(subcommand)]
    User(UserCommand),
    /// Print a link that signs you in to the cluster's web pages
    Ui {
        /// The application to open, such as application_1700000000000_0001
        app: Option<ApplicationId>,
    },
    /// Print what an application's containers wrote to stdout and stderr
    Logs {
        /// The application's id, such as application_1700000000000_0001
        app: ApplicationId,
        /// Go on printing until the application ends
        #[arg(short, long)]
        follow: bool,
        /// How to print.
        #[command(flatten)]
        format: Format,
    },
}

/// How a command prints its results.
#[derive(Clone, Copy, Debug, Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Runs a client's work to its end, on a runtime of its own.
pub fn block_on<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|cause| Error::Failed(format!("cannot start a runtime: {cause}")))?;
    let outcome = runtime.block_on(work);
    // A write to stdout may be stuck.
    runtime.shutdown_background();
    outcome
}

/// Runs a command to its end.
pub fn run(command: Command, cluster: &Cluster) -> Result<ExitCode, Error> {
    block_on(async {
        let client = cluster.client()?;
        match command {
            Command::App(command) => app::run(&client, command).await,
            Command::Node(command) => node::run(&client, command).await,
            Command::Queue(command) => queue::run(&client, command).await,
            Command::User(command) => user::run(&client, command).await,
            Command::Ui { app } => ui::run(&client, app).await,
            Command::Logs { app, follow, format } => logs::run(&client, app, follow, format).await,
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

impl Format {
    fn print(self, json: Value, text: String) -> Result<(), Error> {
        let text = if self.json { escape_controls(&format!("{json:#}")) } else { text };
        output(format!("{text}\n").as_bytes()).map(drop)
    }
}

/// JSON leaves the control characters from DEL upwards as they are, and some terminals obey them.
fn escape_controls(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            '\u{7f}'..='\u{9f}' => safe += &format!("\\u{:04x}", u32::from(character)),
            _ => safe.push(character),
        }
    }
    safe
}

fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.map(|row| row.map(|cell| one_line(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

fn resources_json(resources: Option<&Resources>) -> Value {
    let Resources { memory_mib, cpu_millis, named } = resources.cloned().unwrap_or_default();
    json!({ "memory_mib": memory_mib, "vcores": cpu_millis as f64 / 1000.0, "named": named })
}
