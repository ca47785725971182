//! Random runs.

use bsfg_core::route::LogName;
use bsfg_sim::chaos;

#[test]
fn seeds_0_to_249_break_no_rule() {
    chaos::run_all(0..250);
}

#[test]
fn seeds_250_to_499_break_no_rule() {
    chaos::run_all(250..500);
}

#[test]
fn a_seed_replays_its_run() {
    // A head's tag depends on every fact, and on when each was committed.
    let heads = |seed| {
        let mut world = chaos::run(seed);
        let names = world.names().into_iter();
        names
            .map(|zone| world.zone(zone).view(LogName::Inbox).head())
            .collect::<Vec<_>>()
    };
    assert_eq!(heads(7), heads(7));
    assert_ne!(heads(7), heads(8));
}
