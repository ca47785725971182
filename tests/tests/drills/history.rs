//! Restores, wipes, changed routes and quarantine, and the operator's commands for them.

use std::fs;
use std::process::Command;

use bsfg_tests::harness::*;
use serde_json::{Value, json};

fn linked() -> (Zone, Zone) {
    let (mut plant, mut dmz) = (Zone::new("PlantA"), Zone::listening("IDMZ"));
    link(&plant, &dmz);
    dmz.start();
    plant.start();
    (plant, dmz)
}

fn back_up(zone: &Zone) -> String {
    let backup = zone.scratch("backup");
    zone.ok(&["backup", &backup]);
    backup
}

fn restore(zone: &mut Zone, backup: &str) {
    zone.stop();
    zone.ok(&["restore", backup, "--force"]);
}

fn wipe(zone: &mut Zone) {
    zone.stop();
    fs::remove_dir_all(zone.dir.join("data")).unwrap();
}

fn start_wiped(zone: &mut Zone) {
    zone.start_with(&mut zone.command(&["run", "--wiped"]));
}

fn audited(zone: &Zone, predicate: &str) -> Vec<Value> {
    wait_for(predicate, || {
        let mut facts = zone.tail(&["--stream", "audit"]);
        facts.retain(|fact| fact["predicate"] == predicate);
        Some(facts).filter(|facts| !facts.is_empty())
    })
}

#[test]
fn a_restored_source_delivers_fewer_as_many_or_more_new_facts() {
    for new in [20, 50, 80] {
        let (mut plant, mut dmz) = linked();
        plant.append(facts("old", 1..=50, "IDMZ"));
        let backup = back_up(&plant);
        plant.append(facts("old", 51..=100, "IDMZ"));
        dmz.wait_for_facts(100);
        dmz.stop();
        restore(&mut plant, &backup);
        plant.start();
        plant.append(facts("new", 1..=new, "IDMZ"));
        dmz.start();

        let arrived = ids(&dmz.wait_for_facts(100 + new as usize));
        assert_eq!(
            arrived,
            [numbered("old", 1..=100), numbered("new", 1..=new)].concat()
        );
        for zone in [&plant, &dmz] {
            assert_eq!(zone.alerts(), ["history_mismatch"]);
            zone.ok(&["alert", "ack", "--all"]);
        }
        plant.kill_and_restart();
        plant.append(facts("later", 1..=1, "IDMZ"));
        dmz.wait_for_facts(101 + new as usize);
        assert_eq!(
            [plant.alerts(), dmz.alerts()].concat(),
            [""; 0],
            "it is raised once"
        );
    }
}

#[test]
fn a_wiped_source_delivers_its_new_facts_and_the_alert_travels() {
    let (mut plant, dmz) = linked();
    plant.append(facts("old", 1..=30, "IDMZ"));
    dmz.wait_for_facts(30);
    wipe(&mut plant);
    plant.set("alerts_to = [\"IDMZ\"]");
    start_wiped(&mut plant);
    plant.append(facts("new", 1..=30, "IDMZ"));
    assert_eq!(ids(&dmz.wait_for_facts(60))[30..], numbered("new", 1..=30));
    wait_until("PlantA's alert in IDMZ", || {
        let is_it = |fact: &Value| {
            fact["from_zone"] == "PlantA" && fact["object"]["code"] == "history_mismatch"
        };
        audited(&dmz, "alert_raised").iter().any(is_it)
    });
}

#[test]
fn a_restored_or_wiped_receiver_gets_the_missing_facts_again() {
    let (plant, mut dmz) = linked();
    plant.append(facts("f", 1..=50, "IDMZ"));
    dmz.wait_for_facts(50);
    let backup = back_up(&dmz);
    plant.append(facts("f", 51..=100, "IDMZ"));
    wait_until("the confirmation", || plant.confirmed_by("IDMZ") == 100);

    dmz.run(&["restore", &backup]).refused("stop the gateway");
    dmz.stop();
    dmz.run(&["restore", &backup]).refused("unconfirmed facts");
    dmz.ok(&["restore", &backup, "--force"]);
    dmz.start();
    assert_eq!(ids(&dmz.wait_for_facts(100)), numbered("f", 1..=100));
    wipe(&mut dmz);
    start_wiped(&mut dmz);
    assert_eq!(ids(&dmz.wait_for_facts(100)), numbered("f", 1..=100));
    assert_eq!([plant.alerts(), dmz.alerts()].concat(), [""; 0]);
}

#[test]
fn a_wiped_receiver_is_told_of_what_the_source_no_longer_has() {
    let (mut plant, mut dmz) = linked();
    plant.configure("[streams.operational.outbox]\nkeep = \"1s\"");
    plant.kill_and_restart();
    plant.append(facts("f", 1..=50, "IDMZ"));
    wait_until("the outbox to empty", || {
        plant.ok(&["tail", "--outbox", "IDMZ"]).stdout.is_empty()
    });
    wipe(&mut dmz);
    plant.append(facts("f", 51..=60, "IDMZ"));
    start_wiped(&mut dmz);
    assert_eq!(ids(&dmz.wait_for_facts(10)), numbered("f", 51..=60));
    let alert = &dmz.status()["alerts"][0];
    assert_eq!(
        (&alert["code"], &alert["ranges"]),
        (&json!("gap"), &json!([[1, 50]]))
    );
}

#[test]
fn a_backup_under_load_restores_to_a_new_folder_and_verifies() {
    let mut zone = Zone::new("A");
    zone.configure(
        "[streams.operational.inbox]\nmax_bytes = \"256 KiB\"\nwhen_full = \"drop_oldest\"",
    );
    zone.start();
    // The log is full from the start, so that each further batch trims it.
    let mut appended = 3000;
    zone.append(facts("f", 1..=appended, "A"));
    let backup = zone.scratch("backup");
    for command in [&["backup", &backup][..], &["verify"]] {
        let mut process = Process::spawn(&mut zone.command(command));
        wait_until("the command to end under load", || {
            zone.append(facts("f", appended + 1..=appended + 300, "A"));
            appended += 300;
            !process.is_running()
        });
        process.finish().success();
    }

    let mut copy = Zone::without_folder("A", None);
    copy.run(&["restore", &zone.scratch("absent")])
        .refused("not a backup");
    copy.ok(&["restore", &backup]);
    copy.ok(&["verify"]);
    copy.start();
    let restored = copy.ok(&["tail"]).json_lines();
    let first = restored[0]["offset"].as_u64().unwrap();
    let last = first + restored.len() as u64 - 1;
    assert_eq!(ids(&restored), numbered("f", first..=last));
    assert!(
        first > 1 && (3000..appended).contains(&last),
        "{first} to {last} of {appended}"
    );
}

#[test]
fn a_recorded_head_shows_a_rewritten_history() {
    let mut zone = Zone::new("A");
    zone.start();
    zone.append(facts("f", 1..=5, "A"));
    let backup = back_up(&zone);
    zone.append(facts("f", 6..=10, "A"));
    let head = zone.ok(&["verify"]).stdout;
    zone.append(facts("f", 11..=15, "A"));
    zone.ok(&["verify", "--head", &head]);

    restore(&mut zone, &backup);
    zone.start();
    zone.append(facts("other", 6..=15, "A"));
    zone.run(&["verify", "--head", &head])
        .refused("offset 10 is not in this history");
}

#[test]
fn a_conflict_from_a_peer_is_quarantined_and_the_link_flows_on() {
    let (mut plant, dmz) = linked();
    plant.append(facts("f", 1..=1, "IDMZ"));
    dmz.wait_for_facts(1);
    wipe(&mut plant);
    start_wiped(&mut plant);
    let mut other = fact("f-1", "IDMZ");
    other["object"] = json!("\u{1b}[2J other content");
    plant.append(lines([other, fact("f-2", "IDMZ")]));
    assert_eq!(ids(&dmz.wait_for_facts(2)), numbered("f", 1..=2));
    dmz.wait_for_alert("quarantined");
    plant.wait_for_alert("quarantined_by_peer");

    let listed = dmz.ok(&["quarantine", "list"]).stdout;
    assert!(listed.contains("conflicting_duplicate"), "{listed}");
    let id = listed.lines().nth(1).unwrap().split(' ').next().unwrap();
    assert_eq!(
        dmz.ok(&["quarantine", "show", id]).json()["object"],
        "\u{1b}[2J other content"
    );
    assert_eq!(
        dmz.status()["alerts"].as_array().unwrap().last().unwrap()["ranges"],
        json!([[1, 1]])
    );
    dmz.run(&["quarantine", "retry", id])
        .refused("conflicting_duplicate");
    dmz.run(&["quarantine", "drop", id])
        .refused("1 undelivered");
    dmz.ok(&["quarantine", "drop", id, "--force"]);
    assert!(!dmz.alerts().contains(&"quarantined".into()));
    assert_eq!(
        audited(&dmz, "quarantine_dropped")[0]["object"]["message_id"],
        "f-1"
    );
}

#[test]
fn a_fact_held_for_want_of_a_route_goes_on_once_there_is_one() {
    let (plant, dmz) = linked();
    plant.ok(&["peer", "set", "IDMZ", "--behind", "Enterprise"]);
    plant.append(facts("f", 1..=3, "Enterprise"));
    plant.wait_for_alert("flow_held");

    let mut enterprise = Zone::new("Enterprise");
    enterprise.add_peer(
        &dmz,
        &["--dial", &dmz.address().to_string(), "--behind", "PlantA"],
    );
    dmz.add_peer(&enterprise, &[]);
    enterprise.start();
    assert_eq!(ids(&enterprise.wait_for_facts(3)), numbered("f", 1..=3));
}

#[test]
fn waiting_facts_follow_a_zone_to_its_new_peer() {
    let [mut plant, mut dmz, mut enterprise] = three_zones();
    plant.start();
    plant.append(facts("far", 1..=100, "Enterprise") + &facts("near", 1..=10, "IDMZ"));
    plant.run(&["peer", "remove", "IDMZ"]).refused("110 facts");

    // Enterprise is now reached directly, and the edit is made while PlantA is stopped.
    plant.kill();
    let address = free_address();
    enterprise.set(&format!("listen = \"{address}\""));
    for (zone, far) in [(&plant, "Enterprise"), (&enterprise, "PlantA")] {
        zone.edit_config(|text| text.replace(&format!("behind = [\"{far}\"]"), ""));
    }
    enterprise.add_peer(&plant, &[]);
    plant.add_peer(&enterprise, &["--dial", &address.to_string()]);
    plant.start();
    enterprise.start();
    assert_eq!(
        ids(&enterprise.wait_for_facts(100)),
        numbered("far", 1..=100)
    );
    dmz.start();
    assert_eq!(ids(&dmz.wait_for_facts(10)), numbered("near", 1..=10));
    assert!(dmz.tail(&["--outbox", "Enterprise"]).is_empty());
    assert!(!dmz.alerts().contains(&"gap".into()));
}

#[test]
fn a_peer_deleted_from_the_file_strands_its_facts_loudly_and_loses_none() {
    let (mut plant, mut dmz) = linked();
    dmz.stop();
    plant.append(facts("f", 1..=5, "IDMZ"));
    let config = fs::read_to_string(plant.dir.join("bsfg.toml")).unwrap();
    plant.edit_config(|_| "zone = \"PlantA\"".into());
    plant.gateway().signal(Signal::HUP);
    plant.wait_for_log("5 facts waiting");
    plant.kill_and_restart();
    plant.wait_for_alert("stranded");

    plant.edit_config(|_| config);
    plant.gateway().signal(Signal::HUP);
    dmz.start();
    assert_eq!(ids(&dmz.wait_for_facts(5)), numbered("f", 1..=5));
}

#[test]
fn a_rewound_consumer_reads_again_and_every_change_is_audited() {
    let (plant, mut dmz) = linked();
    plant.append(facts("f", 1..=10, "IDMZ"));
    dmz.wait_for_facts(10);
    dmz.ok(&["fetch", "--consumer", "c", "--confirm"]);
    dmz.ok(&["consumer", "rewind", "c", "--to", "8"]);
    assert_eq!(
        ids(&dmz.ok(&["fetch", "--consumer", "c"]).json_lines()),
        numbered("f", 8..=10)
    );
    assert!(dmz.ok(&["consumer", "list"]).stdout.contains("application"));
    dmz.run(&["consumer", "rewind", "typo"])
        .refused("no consumer");
    dmz.ok(&["consumer", "remove", "c", "--force"]);
    assert_eq!(
        audited(&dmz, "consumer_removed")[0]["object"]["unconfirmed"],
        3
    );

    wait_until("the confirmation", || plant.confirmed_by("IDMZ") == 10);
    dmz.stop();
    plant.ok(&["consumer", "rewind", "IDMZ", "--outbox", "IDMZ"]);
    assert_eq!(plant.confirmed_by("IDMZ"), 0);
    assert_eq!(
        audited(&plant, "consumer_rewound")[0]["object"]["cursor"],
        0
    );
    dmz.start();
    wait_until("the peer to confirm again", || {
        plant.confirmed_by("IDMZ") == 10
    });
    assert_eq!(dmz.tail(&[]).len(), 10);
}

#[test]
fn a_rewound_peer_is_sent_again_what_it_has_trimmed() {
    let (plant, mut dmz) = linked();
    dmz.configure("[streams.operational.inbox]\nkeep = \"1s\"");
    dmz.kill_and_restart();
    plant.append(facts("f", 1..=10, "IDMZ"));
    wait_until("the confirmation", || plant.confirmed_by("IDMZ") == 10);
    dmz.ok(&["fetch", "--consumer", "c", "--confirm"]);
    wait_until("the inbox to empty", || dmz.ok(&["tail"]).stdout.is_empty());

    plant.ok(&[
        "consumer", "rewind", "IDMZ", "--outbox", "IDMZ", "--to", "8",
    ]);
    let again = dmz.wait_for_facts(3);
    assert_eq!(ids(&again), numbered("f", 8..=10));
    assert_eq!(again[0]["offset"], 11);
}

#[test]
fn a_reroute_that_fails_part_way_loses_nothing_and_finishes_later() {
    let (mut plant, old, mut new) = (
        Zone::new("PlantA"),
        Zone::new("Old"),
        Zone::listening("Site/new"),
    );
    plant.add_peer(&old, &["--behind", "Site"]);
    new.add_peer(&plant, &[]);
    plant.start();
    plant.append(facts("first", 1..=5, "Site/new"));
    plant
        .try_append(
            facts("second", 1..=5, "Site/new"),
            &["--stream", "documents"],
        )
        .success();
    // A dangling link where the second stream's new outbox would go makes that move fail.
    let obstacle = plant
        .dir
        .join("data/logs/documents/to-Site_new-eddbccb701c84261");
    std::os::unix::fs::symlink("absent", &obstacle).unwrap();

    plant.add_peer(&new, &["--dial", &new.address().to_string()]);
    plant.wait_for_alert("reroute_failed");
    fs::remove_file(obstacle).unwrap();
    plant.kill_and_restart();
    new.start();
    assert_eq!(ids(&new.wait_for_facts(5)), numbered("first", 1..=5));
    assert_eq!(
        ids(&new.wait_for_facts_in(&["--stream", "documents"], 5)),
        numbered("second", 1..=5)
    );
}

#[test]
fn removing_a_peer_discards_only_what_was_counted() {
    let (mut plant, dmz) = linked();
    plant.append(facts("f", 1..=9, "IDMZ"));
    wait_until("the confirmation", || plant.confirmed_by("IDMZ") == 9);
    plant.ok(&["peer", "remove", &dmz.name]);
    let other = Zone::new("Other");
    plant.add_peer(&other, &[]);
    plant.append(facts("g", 1..=2, "Other"));
    plant
        .try_append(facts("g", 1..=3, "Other"), &["--stream", "documents"])
        .success();
    let refusal = plant
        .run(&["peer", "remove", "Other"])
        .refused("2 facts waiting");
    assert!(
        refusal.stderr.contains("3 facts waiting"),
        "{}",
        refusal.stderr
    );
    plant.ok(&["peer", "remove", "Other", "--force"]);
    plant.kill_and_restart();
    assert_eq!(
        audited(&plant, "configuration_changed").last().unwrap()["object"]["discarded"],
        5
    );
    assert_eq!(plant.tail(&["--outbox", "IDMZ"]).len(), 9);
}

#[test]
fn facts_that_go_with_a_relays_peer_are_a_gap_at_both_ends_and_can_be_sent_again() {
    let [mut plant, mut dmz, mut enterprise] = three_zones();
    dmz.start();
    plant.start();
    plant.append(facts("f", 1..=3, "Enterprise"));
    wait_until("the confirmation", || plant.confirmed_by("IDMZ") == 3);
    dmz.ok(&["peer", "remove", "Enterprise", "--force"]);
    dmz.wait_for_alert("gap");
    let status = dmz.ok(&["status"]).stdout;
    assert!(status.contains("3 facts in"), "{status}");
    plant.wait_for_alert("gap");
    dmz.add_peer(&enterprise, &[]);
    enterprise.start();
    enterprise.wait_for_alert("gap");

    let again = plant.append(facts("f", 1..=3, "Enterprise"));
    assert_eq!(again[0]["status"], "duplicate");
    plant.ok(&[
        "consumer", "rewind", "IDMZ", "--outbox", "IDMZ", "--to", "0",
    ]);
    assert_eq!(ids(&enterprise.wait_for_facts(3)), numbered("f", 1..=3));
}

#[test]
fn an_incomplete_backup_is_refused_before_anything_is_touched() {
    let mut zone = Zone::new("A");
    zone.start();
    zone.append(facts("f", 1..=5, "A"));
    let backup = back_up(&zone);
    zone.stop();
    fs::remove_dir_all(format!("{backup}/data/logs")).unwrap();
    zone.run(&["restore", &backup, "--force"])
        .refused("logs/operational/inbox");
    zone.start();
    assert_eq!(zone.tail(&[]).len(), 5);
}

#[test]
fn facts_discarded_on_a_wrong_route_can_be_appended_again() {
    let [mut plant, mut dmz, _] = three_zones();
    plant.start();
    plant.append(facts("f", 1..=3, "Enterprise/erp"));
    plant.add_peer(&Zone::new("Wrong"), &["--behind", "Enterprise/erp"]);
    plant.ok(&["peer", "set", "IDMZ", "--remove-behind", "Enterprise"]);
    plant.ok(&["peer", "remove", "Wrong", "--force"]);
    plant.ok(&["peer", "set", "IDMZ", "--add-behind", "Enterprise"]);
    assert_eq!(
        plant.append(facts("f", 1..=3, "Enterprise/erp"))[0]["status"],
        "appended"
    );
    dmz.start();
    assert_eq!(
        dmz.wait_for_facts_in(&["--outbox", "Enterprise"], 3).len(),
        3
    );
}

#[test]
fn a_folder_stored_by_the_first_release_opens_whole() {
    let mut zone = Zone::new("IDMZ");
    let fixture = repository().join("tests/fixtures/gateway-1/.");
    run(Command::new("cp").arg("-r").arg(fixture).arg(&zone.dir), "").success();
    let heads = fs::read_to_string(zone.dir.join("heads")).unwrap();
    zone.ok(&[
        &["verify", "--head"],
        &heads.lines().collect::<Vec<_>>()[..],
    ]
    .concat());
    zone.start();
    assert_eq!(
        ids(&zone.ok(&["fetch", "--consumer", "historian"]).json_lines()),
        ["f-3", "f-4"]
    );
    assert_eq!(ids(&zone.tail(&["--outbox", "PlantA"])), ["command-1"]);
    assert!(zone.ok(&["quarantine", "list"]).stdout.contains("lost-1"));
    assert!(zone.alerts().contains(&"history_mismatch".into()));
    assert_eq!(
        zone.append(facts("command", 1..=1, "PlantA"))[0]["status"],
        "duplicate"
    );
    let out = zone.scratch("record");
    zone.ok(&[
        "object", "get", "--bucket", "records", "--key", "B1", "--out", &out,
    ]);
    assert_eq!(fs::read_to_string(out).unwrap(), "a record\n");
}
