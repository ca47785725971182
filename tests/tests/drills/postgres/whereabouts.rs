//! Hosts that answer, but do not hold the zone.

use std::fs;

use bsfg_tests::harness::*;
use bsfg_tests::postgres::Postgres;

use super::{append_patiently, is_active, zone_at};

const HAS_SCHEMA: &str = "SELECT to_regnamespace('bsfg') IS NOT NULL";
const UNRELATED: &str = "not the cluster that holds this zone";

fn url_of(first: &Postgres, second: &Postgres) -> String {
    format!("postgres://bsfg@{},{}/bsfg", first.address, second.address)
}

#[track_caller]
fn wait_for_reason(zone: &Zone, words: &str) {
    wait_until(words, || zone.run(&["status"]).stderr.contains(words));
}

#[test]
fn no_gateway_makes_a_new_zone_on_an_empty_cluster_while_its_own_is_down() {
    let (mut own, empty) = (Postgres::start(), Postgres::start());
    let mut first = zone_at(&url_of(&own, &empty));
    let mut second = Zone::without_folder("Enterprise", None);
    first.copy_to(&second.dir);
    first.start();
    first.append(facts("a", 1..=3, "Enterprise"));
    second.start();
    wait_for_reason(&second, "standing by");

    own.stop();
    wait_for_reason(&first, UNRELATED);
    wait_for_reason(&second, UNRELATED);
    second.stop();
    let peer = Zone::new("PlantA");
    second
        .run(&["peer", "add", "PlantA", "--cert", &peer.cert()])
        .refused(UNRELATED);
    first.kill();
    first.start_with(&mut first.command(&["run", "--wiped"]));
    wait_for_reason(&first, UNRELATED);

    own.resume();
    append_patiently(&first, &facts("a", 4..=4, "Enterprise"));
    assert_eq!(ids(&first.tail(&[])), numbered("a", 1..=4));
    assert_eq!(empty.sql(HAS_SCHEMA), "f");
}

#[test]
fn a_namesake_on_a_later_timeline_of_another_cluster_is_left_alone() {
    let (mut own, other) = (Postgres::start(), Postgres::start().replica());
    other.promote();
    let (mut zone, mut namesake) = (zone_at(&own.url()), zone_at(&other.url()));
    for (zone, prefix) in [(&mut zone, "own"), (&mut namesake, "other")] {
        zone.start();
        zone.append(facts(prefix, 1..=1, "Enterprise"));
        zone.stop();
    }
    zone.edit_config(|text| text.replace(&own.url(), &url_of(&other, &own)));
    zone.start();
    own.stop();
    wait_for_reason(&zone, UNRELATED);
    own.resume();
    wait_until("the gateway", || is_active(&zone));
    assert_eq!(ids(&zone.tail(&[])), ["own-1"]);
    assert!(!zone.log().contains("has been promoted"));

    // As after a move with `pg_dump`.
    zone.stop();
    zone.edit_config(|text| text.replace(&url_of(&other, &own), &other.url()));
    zone.start();
    assert_eq!(ids(&zone.tail(&[])), ["other-1"]);
}

#[test]
fn an_emptied_database_takes_a_restore_or_the_flag() {
    let mut postgres = Postgres::start();
    // A server may keep its identifier from the zone's role.
    postgres.sql("REVOKE EXECUTE ON FUNCTION pg_control_system FROM PUBLIC");
    let mut zone = zone_at(&postgres.url());
    // Waiting for the database is not yet a run.
    postgres.stop();
    zone.start();
    zone.stop();
    postgres.resume();
    zone.start();
    zone.append(facts("a", 1..=3, "Enterprise"));
    let backup = zone.scratch("backup");
    zone.ok(&["backup", &backup]);

    postgres.sql("DROP SCHEMA bsfg CASCADE");
    postgres.stop();
    postgres.resume();
    wait_for_reason(&zone, "this database is empty");
    zone.stop();
    zone.run(&["run"]).refused("`bsfg run --wiped`");
    // As the first release left it.
    fs::remove_file(zone.dir.join("last-run.toml")).unwrap();
    zone.run(&["run"]).refused("may not be mounted");
    assert_eq!(postgres.sql(HAS_SCHEMA), "f");

    zone.ok(&["restore", &backup]);
    zone.start();
    assert_eq!(ids(&zone.tail(&[])), numbered("a", 1..=3));
    zone.stop();
    postgres.sql("DROP SCHEMA bsfg CASCADE");
    zone.start_with(&mut zone.command(&["run", "--wiped"]));
    assert_eq!(zone.append(facts("b", 1..=1, "Enterprise"))[0]["offset"], 1);
}
