//! Runs the real cores of the ResourceManager, the NodeManagers and the job's master under a virtual clock,
//! through faults that a seed chooses. A seed replays exactly, on the same source.
//!
//! `scenario` is what a seed stands for, and `world` plays it. `programs` holds the processes, which run on
//! `system` and suffer `faults`. `checks` watches, and shares no logic with what it watches.
//!
//! ```
//! let summary = ryarn_simulator::run(42, None).expect("every check holds");
//! assert!(summary.steps > 0);
//! assert_eq!(ryarn_simulator::run(42, None), Ok(summary));
//! ```

mod checks;
mod faults;
mod programs;
mod scenario;
mod system;
mod tally;
mod trace;
mod world;

use std::ops::{AddAssign, Range};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::{fmt, thread};

use crate::scenario::Scenario;
pub use crate::tally::{Load, Tally};
use crate::trace::Trace;
use crate::world::World;

/// What happened in the runs that passed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Summary {
    /// Messages, alarms and the like.
    pub steps: u64,
    /// Virtual time.
    pub millis: u64,
    /// Those that struck a process or a machine.
    pub faults: u64,
    /// Jobs that succeeded.
    pub succeeded: u64,
    /// Jobs that failed, with cause.
    pub failed: u64,
    /// Jobs that their users killed.
    pub killed: u64,
}

impl AddAssign for Summary {
    fn add_assign(&mut self, other: Self) {
        self.steps += other.steps;
        self.millis += other.millis;
        self.faults += other.faults;
        self.succeeded += other.succeeded;
        self.failed += other.failed;
        self.killed += other.killed;
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { steps, millis, faults, succeeded, failed, killed } = self;
        write!(
            f,
            "{steps} steps and {faults} faults in {} virtual seconds; jobs: {succeeded} succeeded, {failed} failed \
             with cause, {killed} killed",
            millis / 1000
        )
    }
}

/// A check failed, or a core panicked.
#[derive(Debug, PartialEq)]
pub struct Violation {
    /// Replays it.
    pub seed: u64,
    /// What was wrong.
    pub complaint: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "seed {}: {}", self.seed, self.complaint)
    }
}

/// Runs one seed, and hands `trace` a line for each step.
pub fn run(seed: u64, trace: Option<&mut dyn FnMut(String)>) -> Result<Summary, Violation> {
    catch_unwind(AssertUnwindSafe(|| World::of_seed(seed, Trace(trace)).run().0)).map_err(|panic| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Violation { seed, complaint: text.unwrap_or("a panic").into() }
    })
}

/// Runs one large job on a calm cluster of so many nodes, with every check.
pub fn scale(nodes: u32) -> (Summary, Tally) {
    World::new(Scenario::large(nodes), fastrand::Rng::with_seed(0), Trace(None)).run()
}

/// Runs seeds on all cores, and returns the first violations among them, up to `max_violations`.
pub fn run_all(seeds: Range<u64>, max_violations: usize) -> (Summary, Vec<Violation>) {
    let shared = Mutex::new((seeds, Summary::default(), Vec::new()));
    let lock = || shared.lock().expect("runs catch their own panics");
    let next_seed = || {
        let (seeds, _, violations) = &mut *lock();
        seeds.next().filter(|_| violations.len() < max_violations)
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    match run(seed, None) {
                        Ok(summary) => lock().1 += summary,
                        Err(violation) => lock().2.push(violation),
                    }
                }
            });
        }
    });
    let (_, summary, violations) = &mut *lock();
    violations.sort_by_key(|violation| violation.seed);
    violations.truncate(max_violations);
    (*summary, std::mem::take(violations))
}
