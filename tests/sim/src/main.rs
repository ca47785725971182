//! `bsfg-sim FIRST_SEED [COUNT]` runs seeds, and names each one that breaks a rule. A single
//! seed is traced.

use std::{env, panic, process::ExitCode, sync::atomic::Ordering};

/// Later failures would most likely be the same one again.
const FAILURES_MAX: usize = 10;

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> = env::args().skip(1).map(|text| text.parse()).collect();
    let (first, count) = match numbers.as_deref() {
        Ok(&[first]) => (first, 1),
        Ok(&[first, count]) => (first, count),
        _ => {
            eprintln!("usage: bsfg-sim FIRST_SEED [COUNT]");
            return ExitCode::from(2);
        }
    };
    bsfg_sim::IS_TRACING.store(count == 1, Ordering::Relaxed);
    let failures = (first..first.saturating_add(count))
        .filter(|&seed| panic::catch_unwind(|| drop(bsfg_sim::chaos::run(seed))).is_err())
        .inspect(|seed| eprintln!("seed {seed} failed"))
        .take(FAILURES_MAX)
        .count();
    if failures > 0 {
        return ExitCode::FAILURE;
    }
    println!("{count} seeds from {first} passed");
    ExitCode::SUCCESS
}
