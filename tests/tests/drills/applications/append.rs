//! `bsfg append` keeps its input's order, and loses no feed.

use std::fs;
use std::io::Write;

use bsfg_tests::harness::*;
use serde_json::json;

use super::{changed, running};

const SMALL_INBOX: &str = "[streams.operational]\ninbox = { max_bytes = '1 MiB' }";

/// Several batches. Most lines are large, so a small one would fit where a large one has not.
fn uneven(count: u64) -> String {
    let line = |number| {
        let object = "x".repeat(if number % 7 == 0 { 1 } else { 20_000 });
        changed(
            &format!("m-{number}"),
            "PlantA",
            json!({ "object": object }),
        )
    };
    lines((1..=count).map(line))
}

#[test]
fn a_full_log_stops_the_input_there_and_a_second_run_goes_on_in_order() {
    let mut zone = Zone::new("PlantA");
    zone.configure(SMALL_INBOX);
    zone.start();
    let stopped = zone.try_append(uneven(400), &[]).refused("stream_full");
    let stored = zone.tail(&[]).len() as u64;
    assert!(
        stopped
            .stderr
            .contains(&format!("stopped at line {}", stored + 1)),
        "{}",
        stopped.stderr
    );
    assert_eq!(stopped.json_lines().len() as u64, stored + 1);

    zone.ok(&["stream", "set", "operational", "--inbox-max-bytes", "1 GiB"]);
    zone.append(uneven(400));
    assert_eq!(ids(&zone.tail(&[])), numbered("m", 1..=400));
}

#[test]
fn with_wait_the_input_follows_a_consumer_through_a_small_log() {
    let mut zone = Zone::new("PlantA");
    zone.configure(SMALL_INBOX);
    let producer = Process::with_input(&mut zone.command(&["append", "--wait"]), uneven(400));
    producer.wait_for_stderr("is not running");
    zone.start();
    producer.wait_for_stderr("stream_full");
    let reader =
        Process::spawn(&mut zone.command(&["fetch", "--consumer", "c", "--follow", "--confirm"]));
    assert!(
        producer
            .finish()
            .success()
            .stderr
            .contains("400 appended, 0 duplicate")
    );
    wait_until("every fact", || {
        super::consumer(&zone, "c")["cursor"] == 400
    });
    assert_eq!(ids(&reader.kill().json_lines()), numbered("m", 1..=400));
}

#[test]
fn a_feed_and_its_followers_ride_out_restarts() {
    let mut zone = running();
    let followers = [
        &["tail", "--follow"][..],
        &["fetch", "--consumer", "c", "--follow", "--confirm"],
    ];
    let followers = followers.map(|args| Process::spawn(&mut zone.command(args)));
    let mut feed = Process::spawn(&mut zone.command(&["append"]));
    for round in 0..4 {
        write!(
            feed.stdin(),
            "{}",
            facts("m", round * 10 + 1..=round * 10 + 10, "PlantA")
        )
        .unwrap();
        if round > 0 {
            zone.start();
        }
        let count = round as usize * 10 + 10;
        wait_until("the followers", || {
            followers
                .iter()
                .all(|it| it.stdout().lines().count() >= count)
        });
        if round == 1 { zone.stop() } else { zone.kill() }
    }
    zone.start();
    feed.finish().success();
    for follower in followers {
        assert_eq!(ids(&follower.kill().json_lines()), numbered("m", 1..=40));
    }
}

#[test]
fn a_follower_starts_over_in_a_log_that_was_replaced_while_it_was_away() {
    let mut zone = running();
    zone.append(facts("old", 1..=3, "PlantA"));
    let mut follower = Process::spawn(&mut zone.command(&["tail", "--follow"]));
    wait_until("the old facts", || follower.stdout().lines().count() == 3);
    follower.signal(Signal::STOP);
    zone.kill();
    fs::remove_dir_all(zone.dir.join("data")).unwrap();
    zone.start_with(&mut zone.command(&["run", "--wiped"]));
    zone.append(facts("new", 1..=5, "PlantA"));
    follower.signal(Signal::CONT);
    wait_until("the new facts", || follower.stdout().lines().count() == 8);
    follower.wait_for_stderr("starting over");
}

#[test]
fn an_attached_file_arrives_with_its_name_and_never_without_a_fact() {
    let zone = running();
    let [report, table] = ["Prüfung 7.pdf", "b.csv"].map(|name| zone.scratch(name));
    fs::write(&report, "%PDF").unwrap();
    fs::write(&table, "a,b").unwrap();
    zone.try_append("", &["--attach", &report])
        .refused("nothing was sent");
    zone.try_append(
        facts("m", 1..=1, "PlantA"),
        &["--attach", &report, "--attach", &table],
    )
    .success();
    let names = json!({
        "file_name": "Prüfung 7.pdf", "file_media_type": "application/pdf",
        "file_name.2": "b.csv", "file_media_type.2": "text/csv",
    });
    assert_eq!(zone.tail(&[])[0]["labels"], names);
}

#[test]
fn flags_that_do_not_apply_and_facts_that_still_wait_are_mentioned() {
    let zone = running();
    let notes = zone
        .try_append(
            facts("m", 1..=150, "PlantA"),
            &["--to", "Lab", "--valid-for", "2h"],
        )
        .success()
        .stderr;
    assert_eq!(
        notes
            .matches("--to is only for lines that have none")
            .count(),
        1,
        "{notes}"
    );
    let first = zone.ok(&["fetch", "--consumer", "c", "--confirm"]);
    assert!(first.stderr.contains("50 more facts"), "{}", first.stderr);
    assert_eq!(first.json_lines()[0]["valid_for_ms"], 7_200_000);
    assert_eq!(
        zone.ok(&["fetch", "--consumer", "c", "--confirm"]).stderr,
        ""
    );
}
