//! Links that share a gateway's threads and its disk.

use std::process::Command;
use std::time::{Duration, Instant};

use bsfg_core::peer::Deferral;
use bsfg_tests::harness::*;

use crate::storage::{files, plant_and_dmz};

#[test]
fn a_hung_inbox_that_many_peers_feed_stops_no_other_log() {
    let mut hub = Zone::listening("Hub");
    // More than take their turns at once.
    let mut plants: Vec<_> = (0..20).map(|n| Zone::new(&format!("Plant{n}"))).collect();
    plants.iter().for_each(|plant| link(plant, &hub));
    hub.start();
    plants.iter_mut().for_each(Zone::start);
    plants[0].append(facts("f", 1..=1, "Hub"));
    wait_until("the first confirmation", || {
        plants[0].confirmed_by("Hub") == 1
    });

    let mut strace = Command::new("strace");
    strace.args(["-f", "-e", "trace=fdatasync"]);
    strace.args(["-e", "inject=fdatasync:delay_enter=600s", "-P"]);
    strace.arg(files(hub.dir.join("data/logs/operational/inbox")).remove(0));
    let strace = Process::spawn(strace.arg("-p").arg(hub.gateway().id().to_string()));
    strace.wait_for_stderr("attached");
    for plant in &plants {
        plant.append(facts("f", 2..=2, "Hub"));
    }
    strace.wait_for_stderr("fdatasync(");

    let documents = ["--stream", "documents"];
    (plants[19].try_append(facts("d", 1..=1, "Hub"), &documents)).success();
    hub.wait_for_facts_in(&documents, 1);
    hub.append(facts("c", 1..=1, "Plant19"));
    wait_until("the plant's confirmation", || {
        hub.confirmed_by("Plant19") == 1
    });
    hub.wait_for_alert("storage_failed");
    assert_eq!(plants[0].confirmed_by("Hub"), 1);

    drop(strace);
    hub.wait_for_facts(21);
}

/// Appends facts one by one, for long enough that their receiver lets its position wait.
fn trickle(plant: &Zone) -> u64 {
    let time = Duration::from_millis(2 * u64::from(Deferral::GATEWAY.after_ms));
    let (start, mut count) = (Instant::now(), 0);
    while start.elapsed() < time {
        count += 1;
        plant.append(facts("f", count..=count, "IDMZ"));
    }
    count
}

#[test]
fn the_end_of_a_trickle_is_confirmed() {
    let (mut plant, mut dmz) = plant_and_dmz();
    plant.start();
    dmz.start();
    let count = trickle(&plant);
    wait_until("the confirmation", || plant.confirmed_by("IDMZ") == count);
}

#[test]
fn a_stop_in_a_trickle_stores_the_position() {
    let (mut plant, mut dmz) = plant_and_dmz();
    plant.start();
    dmz.start();
    let count = trickle(&plant);
    dmz.wait_for_facts(count as usize);
    dmz.ok(&["consumer", "add", "mes", "--start", "now"]);
    dmz.stop();

    // Whatever lay past the stored position would now come again, though it has been dealt with.
    std::fs::remove_dir_all(dmz.dir.join("data/logs/operational/inbox")).unwrap();
    dmz.start();
    plant.append(facts("last", 1..=1, "IDMZ"));
    wait_until("the confirmation", || {
        plant.confirmed_by("IDMZ") == count + 1
    });
    let read = dmz.ok(&["fetch", "--consumer", "mes"]).json_lines();
    assert_eq!(ids(&read), numbered("last", 1..=1));
}
