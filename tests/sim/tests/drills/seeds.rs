//! Random runs.

use bsfg_core::route::LogName;
use bsfg_sim::chaos;

#[test]
fn seeds_0_to_499_break_no_rule() {
    chaos::run_all(0..500);
}

#[test]
fn seeds_500_to_999_break_no_rule() {
    chaos::run_all(500..1000);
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
