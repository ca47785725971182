//! The lineage index can be lost, stale or damaged, and no trace is the worse for it.

use std::fs;
use std::path::PathBuf;

use bsfg_tests::harness::{Zone, fact, lines, wait_until};
use serde_json::json;

use super::{each, started, trace, with};

/// Enough for files of two sizes, and an end that is in none.
const FACTS: usize = 4096 + 512 + 100;
const FILES: [&str; 2] = ["0-4096.keys", "4096-4608.keys"];

/// Appends facts of which every `stride`th is in the correlation `wanted`, and gives their ids.
fn fill(zone: &Zone, stride: usize) -> Vec<String> {
    let correlation = |n| if n % stride == 0 { "wanted" } else { "other" };
    zone.append(lines((0..FACTS).map(|n| {
        with(
            fact(&format!("m{n}"), "Lab"),
            json!({"correlation_id": correlation(n)}),
        )
    })));
    (0..FACTS)
        .step_by(stride)
        .map(|n| format!("m{n}"))
        .collect()
}

fn folder(zone: &Zone) -> PathBuf {
    zone.dir.join("data/index/lineage/logs.operational.inbox")
}

fn wait_for_index(zone: &Zone) -> [Vec<u8>; 2] {
    wait_until("the index", || {
        FILES.iter().all(|name| folder(zone).join(name).exists())
    });
    FILES.map(|name| fs::read(folder(zone).join(name)).unwrap())
}

#[track_caller]
fn assert_complete(zone: &Zone, wanted: &[String]) {
    assert_eq!(
        each(
            &trace(zone, &["--correlation", "wanted"])["facts"],
            "message_id"
        ),
        wanted
    );
}

#[test]
fn a_deleted_index_is_made_again_unasked() {
    let mut zone = started("Lab");
    let wanted = fill(&zone, 97);
    let intact = wait_for_index(&zone);
    zone.stop();
    fs::remove_dir_all(zone.dir.join("data/index")).unwrap();
    zone.start();
    assert!(wait_for_index(&zone) == intact);
    assert_complete(&zone, &wanted);
}

#[test]
fn a_trace_is_complete_whatever_is_in_the_index() {
    let other = started("Lab");
    fill(&other, 61);
    let zone = started("Lab");
    let wanted = fill(&zone, 97);
    assert_complete(&zone, &wanted);

    let (intact, stale) = (wait_for_index(&zone), wait_for_index(&other));
    let damage: [fn(&mut Vec<u8>); 4] = [
        |file| file[12] ^= 1,
        |file| {
            file.iter_mut()
                .skip(400)
                .step_by(50)
                .for_each(|byte| *byte ^= 0x80)
        },
        |file| file.truncate(400),
        |file| file.fill(0),
    ];
    let damaged = damage.map(|damage| {
        let mut files = intact.clone();
        files.iter_mut().for_each(damage);
        files
    });
    for files in damaged.into_iter().chain([stale]) {
        for (name, bytes) in FILES.iter().zip(files) {
            fs::write(folder(&zone).join(name), bytes).unwrap();
        }
        // A repair can be lost to the background thread's tidying, and is then made again.
        wait_until("the repair", || {
            assert_complete(&zone, &wanted);
            wait_for_index(&zone) == intact
        });
    }
}

#[test]
fn a_trace_is_complete_where_no_index_can_be_written() {
    let mut zone = Zone::new("Lab");
    fs::create_dir_all(zone.dir.join("data/index")).unwrap();
    fs::write(zone.dir.join("data/index/lineage"), "in the way").unwrap();
    zone.start();
    assert_complete(&zone, &fill(&zone, 97));
}

#[test]
fn a_trimmed_log_is_traced_as_far_as_it_is_retained() {
    let mut zone = Zone::new("Lab");
    zone.configure(
        "[streams.operational]\ninbox = { max_bytes = \"256 KiB\", when_full = \"drop_oldest\" }",
    );
    zone.start();
    let mut wanted = fill(&zone, 97);
    let retained = zone.tail(&[]);
    wanted.retain(|id| retained.iter().any(|fact| fact["message_id"] == **id));
    assert!((1..FACTS / 97).contains(&wanted.len()));
    assert_complete(&zone, &wanted);
}
