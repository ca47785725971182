//! Filters, times, and consumers that are new or have stopped.

use std::fs;

use bsfg_tests::harness::*;
use serde_json::json;

use super::{changed, consumer, running, unix_ms};

#[test]
fn a_filter_belongs_to_its_consumer_whose_cursor_passes_the_rest() {
    let mut zone = running();
    zone.ok(&[
        "consumer",
        "add",
        "qa",
        "--predicate",
        "tested",
        "--subject",
        "batch:*",
        "--label",
        "line=3",
    ]);
    let tested = |id, subject, line| {
        changed(
            id,
            "PlantA",
            json!({"predicate": "tested", "subject": subject, "labels": {"line": line}}),
        )
    };
    zone.append(lines([
        tested("tank", "tank:1", "3"),
        tested("mine", "batch:1", "3"),
        tested("other", "batch:1", "4"),
    ]));
    zone.append(facts("m", 1..=300, "PlantA"));
    zone.kill_and_restart();
    assert_eq!(
        ids(&zone.ok(&["fetch", "--consumer", "qa"]).json_lines()),
        ["mine"]
    );
    assert_eq!(consumer(&zone, "qa")["cursor"], 0);
    assert_eq!(
        ids(&zone.tail(&["--subject", "b?tch:*", "--from-zone", "PlantA"])),
        ["mine", "other"]
    );

    // A program that confirms only facts must not leave the others to fill the log.
    zone.ok(&["confirm", "--consumer", "qa", "2"]);
    assert_eq!(zone.ok(&["fetch", "--consumer", "qa"]).stdout, "");
    assert_eq!(consumer(&zone, "qa")["cursor"], 303);

    zone.ok(&["consumer", "add", "qa"]);
    assert!(
        zone.ok(&["consumer", "list"])
            .stdout
            .contains(r#"--predicate "tested""#)
    );
    zone.ok(&["consumer", "remove", "qa"]);
    zone.ok(&["confirm", "--consumer", "qa", "302"]);
    assert_eq!(
        ids(&zone.ok(&["fetch", "--consumer", "qa"]).json_lines()),
        ["m-300"]
    );
    zone.run(&["tail", "--label", "line"]).refused("NAME=VALUE");
}

#[test]
fn a_reader_starts_and_rewinds_by_commit_time() {
    let zone = running();
    zone.append(facts("early", 1..=50, "PlantA"));
    let boundary = unix_ms() + 1;
    wait_until("the clock", || unix_ms() > boundary);
    zone.append(facts("late", 1..=2, "PlantA"));
    let time = jiff::Timestamp::from_millisecond(boundary as i64)
        .unwrap()
        .to_string();
    let fetched = |name| {
        ids(&zone
            .ok(&["fetch", "--consumer", name, "--confirm"])
            .json_lines())
    };

    assert_eq!(
        ids(&zone.ok(&["tail", "--since", &time]).json_lines()),
        numbered("late", 1..=2)
    );
    assert_eq!(zone.ok(&["tail", "--since", "1h"]).json_lines().len(), 52);
    assert_eq!(zone.ok(&["tail", "--since", "0s"]).stdout, "");
    assert_eq!(zone.run(&["tail", "--since", "01/02/2026"]).code, Some(2));
    zone.ok(&["consumer", "add", "timed", "--start", &time]);
    assert_eq!(fetched("timed"), numbered("late", 1..=2));
    zone.ok(&["consumer", "add", "fresh", "--start", "now"]);
    assert_eq!(fetched("fresh"), [""; 0]);
    zone.ok(&["consumer", "rewind", "fresh", "--since", &time]);
    assert_eq!(fetched("fresh"), numbered("late", 1..=2));
}

#[test]
fn a_name_that_the_log_does_not_know_is_told_what_has_gone() {
    let mut zone = Zone::new("PlantA");
    zone.configure("[streams.operational]\ninbox = { max_bytes = '1 MiB' }");
    zone.start();
    assert_eq!(zone.ok(&["fetch", "--consumer", "erp"]).stdout, "");
    for number in 0..12 {
        zone.append(lines([changed(
            &number.to_string(),
            "PlantA",
            json!({"object": "x".repeat(150_000)}),
        )]));
        zone.ok(&["fetch", "--consumer", "other", "--confirm"]);
    }
    for flags in [&[][..], &["--confirm"]] {
        let fetched = zone.ok(&[&["fetch", "--consumer", "erp"], flags].concat());
        let gone = fetched.json_lines()[0]["offset"].as_u64().unwrap() - 1;
        let gap = format!("gap: offsets 1 to {gone} are gone (trimmed)");
        assert!(fetched.stderr.contains(&gap), "{}", fetched.stderr);
    }
    assert_eq!(zone.alerts(), [""; 0]);
}

#[test]
fn a_new_consumer_is_announced_and_audited_and_one_that_stops_is_an_alert() {
    let zone = running();
    zone.append(facts("m", 1..=3, "PlantA"));
    zone.run(&["confirm", "--consumer", "never", "9"])
        .refused("invalid_offset");
    let said = zone.ok(&["confirm", "--consumer", "epr", "1"]).stderr;
    assert!(said.contains(r#"added the consumer "epr""#), "{said}");
    assert!(
        !zone
            .ok(&["confirm", "--consumer", "epr", "2"])
            .stderr
            .contains("added")
    );
    let audited = zone.tail(&["--stream", "audit", "--predicate", "consumer_added"]);
    assert_eq!(
        (audited.len(), &audited[0]["object"]["consumer"]),
        (1, &json!("epr"))
    );

    zone.ok(&["consumer", "add", "epr", "--stalled-after", "1s"]);
    zone.wait_for_alert("consumer_stalled");
    zone.ok(&["confirm", "--consumer", "epr", "3"]);
    assert_eq!(zone.alerts(), [""; 0]);
}

#[test]
fn commands_that_reach_a_wiped_plant_again_are_marked() {
    let [mut plant, mut dmz, mut enterprise] = three_zones();
    [&mut plant, &mut dmz, &mut enterprise]
        .into_iter()
        .for_each(Zone::start);
    enterprise.append(facts("old", 1..=2, "PlantA"));
    assert!(
        plant
            .wait_for_facts(2)
            .iter()
            .all(|it| it.get("redelivered").is_none())
    );
    wait_until("the confirmation", || dmz.confirmed_by("PlantA") == 2);
    plant.stop();
    fs::remove_dir_all(plant.dir.join("data")).unwrap();
    enterprise.append(facts("new", 1..=1, "PlantA"));
    plant.start_with(&mut plant.command(&["run", "--wiped"]));
    plant.wait_for_facts(3);
    plant.kill_and_restart();
    let fetched = plant.ok(&["fetch", "--consumer", "mes"]);
    let marks: Vec<_> = fetched
        .json_lines()
        .iter()
        .map(|it| it["redelivered"] == true)
        .collect();
    assert_eq!(marks, [true, true, false]);
    run(&mut plant.command(&["append", "--dry-run"]), fetched.stdout).success();
}
