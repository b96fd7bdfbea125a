//! The simulator's command line.

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use ryarn_simulator::{run, run_all, scale};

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
    /// Count what one large job costs the ResourceManager and its master, without faults.
    ///
    /// Each node has four slots. The job has twenty maps for each node, and a reduce for every fifth, and each
    /// task takes 5 to 10 seconds.
    Scale {
        #[arg(value_parser = clap::value_parser!(u32).range(1..=2000))]
        nodes: u32,
    },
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
        Command::Scale { nodes } => {
            let (summary, tally) = scale(nodes);
            tally.to_string().lines().for_each(|line| print(line.into()));
            (summary, Vec::new())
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
