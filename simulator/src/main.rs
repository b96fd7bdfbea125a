//! The simulator's command line.

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use ryarn_simulator::{run, run_all};

/// Runs ryarn's cores under seeded faults. Exits with 1 if a check fails.
#[derive(Parser)]
enum Command {
    /// Run the seeds from FIRST up to END, on all cores.
    Run {
        first: u64,
        /// The first seed not to run.
        end: u64,
        /// Stop after this many seeds have failed.
        #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
        max_violations: u16,
    },
    /// Print every step of one seed.
    Trace { seed: u64 },
}

fn main() -> ExitCode {
    // Unlike `println!`, this puts up with a reader that has seen enough.
    let mut print = |line: String| drop(writeln!(std::io::stdout(), "{line}"));
    let (summary, violations) = match Command::parse() {
        Command::Run { first, end, max_violations } => {
            // A trace shows where a panic came from.
            std::panic::set_hook(Box::new(|_| {}));
            run_all(first..end, max_violations.into())
        }
        Command::Trace { seed } => match run(seed, Some(&mut print)) {
            Ok(summary) => (summary, Vec::new()),
            Err(violation) => (Default::default(), vec![violation]),
        },
    };
    violations.iter().for_each(|violation| print(violation.to_string()));
    if !violations.is_empty() {
        return ExitCode::FAILURE;
    }
    print(format!("passed: {summary}"));
    ExitCode::SUCCESS
}
