//! A front for the client commands of the `ryarn` that is installed beside it.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

const COMMANDS: [&str; 8] = ["mr", "run", "app", "node", "queue", "user", "logs", "ui"];
const USAGE: &str = "\
Runs ryarn's client commands

Usage: yarn-client [--config FILE] <COMMAND>

Commands:
  mr     Run a MapReduce job
  run    Run copies of any command in containers
  app    List, inspect, wait for, move or kill applications
  node   List, add, drain or revoke nodes
  queue  List or reload the queues
  user   Issue, revoke or list users' credentials
  logs   Print what an application's containers wrote
  ui     Print a link that signs you in to the web pages

`yarn-client COMMAND --help` says more. To make or run a cluster, use `ryarn`.";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let word = |index: usize| arguments.get(index).map(|word| word.to_string_lossy()).unwrap_or_default();
    let command = match &*word(0) {
        "--config" => word(2),
        first => word(usize::from(first.starts_with("--config="))),
    };
    match &*command {
        "-h" | "--help" | "help" => {
            println!("{USAGE}");
            ExitCode::SUCCESS
        }
        known if COMMANDS.contains(&known) || matches!(known, "-V" | "--version") => {
            let ryarn = std::env::current_exe().unwrap_or_default().with_file_name("ryarn");
            let cause = Command::new(&ryarn).arg0("yarn-client").args(&arguments).exec();
            eprintln!("error: cannot run {}: {cause}; install ryarn beside yarn-client", ryarn.display());
            ExitCode::FAILURE
        }
        _ => {
            eprintln!("{USAGE}");
            ExitCode::from(2)
        }
    }
}
