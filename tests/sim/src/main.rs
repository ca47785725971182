//! `bsfg-sim FIRST_SEED [COUNT]` runs seeds until one breaks a rule. A single seed is traced.

use std::{env, process::ExitCode, sync::atomic::Ordering};

use bsfg_sim::{IS_TRACING, chaos};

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
    IS_TRACING.store(count == 1, Ordering::Relaxed);
    chaos::run_all(first..first.saturating_add(count));
    println!("{count} seeds from {first} passed");
    ExitCode::SUCCESS
}
