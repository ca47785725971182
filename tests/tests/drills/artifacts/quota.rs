//! A zone whose artifacts fill their quota, so that each new one takes the place of an old one.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use bsfg_tests::harness::*;

use crate::storage::{files, running};

const SETTINGS: &str =
    "[artifacts]\nquota_bytes = '24 MiB'\n[streams.operational.inbox]\nmax_bytes = '1 MiB'";

/// Appends a fact with a file of its own.
fn attach(zone: &Zone, number: u64, bytes: usize) -> Outcome {
    let file = zone.scratch("file");
    let mut content = vec![7; bytes];
    content[..8].copy_from_slice(&number.to_le_bytes());
    fs::write(&file, content).unwrap();
    zone.try_append(facts("f", number..=number, "A"), &["--attach", &file])
}

fn confirm(zone: &Zone) {
    zone.ok(&["fetch", "--consumer", "c", "--all", "--confirm"]);
}

#[test]
fn a_backup_is_whole_though_artifacts_go_while_it_is_made() {
    let (zone, is_done) = (running(SETTINGS), AtomicBool::new(false));
    let add = |number| {
        attach(&zone, number, 512 << 10).success();
        confirm(&zone);
    };
    (1..=50).for_each(add);
    std::thread::scope(|scope| {
        let numbers = (51..1000).take_while(|_| !is_done.load(Ordering::Relaxed));
        scope.spawn(move || numbers.for_each(add));
        let backups = ["a", "b", "c"].map(|name| {
            let backup = zone.scratch(name);
            (zone.run(&["backup", &backup]), backup)
        });
        is_done.store(true, Ordering::Relaxed);
        for (outcome, backup) in backups {
            assert!(!outcome.success().stderr.contains("warning"));
            run(bsfg().args(["--dir", &backup, "verify"]), "").success();
        }
    });
}

#[test]
fn nothing_makes_way_for_a_file_that_could_not_fit_even_then() {
    let zone = running(SETTINGS);
    attach(&zone, 1, 2 << 20).success();
    confirm(&zone);
    attach(&zone, 2, 16 << 20).success();
    attach(&zone, 3, 16 << 20).refused("stream_full");
    assert_eq!(ids(&zone.tail(&[])), numbered("f", 1..=2));
}

#[test]
fn facts_that_list_one_large_file_share_a_segment() {
    let zone = running(SETTINGS);
    let file = zone.scratch("file");
    fs::write(&file, vec![7; 1 << 20]).unwrap();
    zone.try_append(facts("f", 1..=100, "A"), &["--attach", &file])
        .success();
    assert_eq!(files(zone.dir.join("data/logs/operational")).len(), 2);
}
