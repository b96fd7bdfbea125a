//! The first seeds pass, and a seed replays exactly.

use ryarn_simulator::{run, run_all};

/// About half a minute of a debug build on two cores. `.ci/run` goes on from here.
const SEEDS: u64 = 3000;

#[test]
fn every_check_holds_and_jobs_end_in_every_way() {
    let (summary, violations) = run_all(0..SEEDS, 1);
    if let Some(violation) = violations.first() {
        panic!("{violation}\nSee it with `cargo run -p ryarn-simulator -- trace {}`", violation.seed);
    }
    // Runs in which nothing goes wrong, or everything, would prove little.
    assert!(summary.faults > SEEDS && summary.succeeded > summary.failed + summary.killed, "{summary}");
    assert!(summary.failed > 0 && summary.killed > 0, "{summary}");
}

/// A master took the place that another had claimed; a guarantee undid the breaking of a jam, for ever.
#[test]
fn rare_seeds_that_found_bugs_pass() {
    for seed in [4498, 22229, 42029, 48377, 53388, 66804, 75346, 83685, 92415] {
        if let Err(violation) = run(seed, None) {
            panic!("{violation}");
        }
    }
}

#[test]
fn a_seed_replays_exactly() {
    let traced = |seed| {
        let mut lines = Vec::new();
        let outcome = run(seed, Some(&mut |line| lines.push(line)));
        (lines, outcome)
    };
    for seed in 0..10 {
        let first = traced(seed);
        assert!(first == traced(seed), "seed {seed} went another way");
        assert_eq!(first.1, run(seed, None), "tracing changed seed {seed}");
    }
}
