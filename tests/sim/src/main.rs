//! `bsfg-sim FIRST_SEED [COUNT [STEP]]` runs seeds until one breaks a rule. A single seed is traced.

use std::{env, process::ExitCode, sync::atomic::Ordering};

use bsfg_sim::{IS_TRACING, chaos};

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> = env::args().skip(1).map(|text| text.parse()).collect();
    let (first, count, step) = match numbers.as_deref() {
        Ok(&[first]) => (first, 1, 1),
        Ok(&[first, count]) => (first, count, 1),
        Ok(&[first, count, step]) => (first, count, step),
        _ => {
            eprintln!("usage: bsfg-sim FIRST_SEED [COUNT [STEP]]");
            return ExitCode::from(2);
        }
    };
    IS_TRACING.store(count == 1, Ordering::Relaxed);
    chaos::run_all((0..count).map(|index| first.wrapping_add(index.wrapping_mul(step))));
    println!("{count} seeds from {first} passed");
    ExitCode::SUCCESS
}
