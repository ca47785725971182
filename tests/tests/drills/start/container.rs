//! A gateway that is set up by variables, as in a container.

use std::fs;
use std::process::Command;

use bsfg_tests::harness::*;

fn first_start(zone: &Zone, name: &str) -> Command {
    let mut command = zone.command(&["run"]);
    command.env("BSFG_INIT_ZONE", name);
    command
}

#[test]
fn the_first_start_makes_the_zone_and_later_ones_keep_it() {
    let (mut zone, address) = (Zone::without_folder("PlantA", None), free_address());
    fs::create_dir_all(zone.dir.join("lost+found")).unwrap();
    let mut command = first_start(&zone, "PlantA");
    command.env("BSFG_INIT_LISTEN", address.to_string());
    command.env("BSFG_INIT_ALERTS_TO", "IDMZ,Enterprise");
    zone.start_with(&mut command);
    zone.append(facts("a", 1..=3, "PlantA"));
    let (config, cert) = (zone.dir.join("bsfg.toml"), zone.cert());
    let files = || [fs::read_to_string(&config), fs::read_to_string(&cert)].map(Result::unwrap);
    let made = files();
    assert!(made[0].contains(&format!("\nlisten = \"{address}\"")));
    assert!(made[0].contains("\nalerts_to = [\"IDMZ\", \"Enterprise\"]"));

    // An alert that a restart would not mend leaves it ready.
    zone.wait_for_alert("no_route");
    assert_eq!(zone.ok(&["status", "--ready"]).stdout, "");
    zone.stop();
    zone.run(&["status", "--ready"]).refused("not running");

    run(&mut first_start(&zone, "PlantB"), "").refused("holds the zone \"PlantA\"");
    zone.start_with(&mut first_start(&zone, "PlantA"));
    assert_eq!(ids(&zone.tail(&[])), numbered("a", 1..=3));
    assert_eq!(files(), made);
}

#[test]
fn no_zone_is_made_over_what_is_left_of_one() {
    let mut zone = Zone::without_folder("PlantA", None);
    zone.start_with(&mut first_start(&zone, "PlantA"));
    zone.append(facts("a", 1..=3, "PlantA"));
    zone.stop();
    let cert = fs::read(zone.cert()).unwrap();

    fs::remove_dir_all(zone.dir.join("data")).unwrap();
    run(&mut first_start(&zone, "PlantA"), "").refused("may not be mounted");
    fs::remove_file(zone.dir.join("bsfg.toml")).unwrap();
    run(&mut first_start(&zone, "PlantA"), "").refused("what is left of a zone");
    zone.run(&["run"]).refused("copy it from a backup");
    assert_eq!(fs::read(zone.cert()).unwrap(), cert);
    assert!(!zone.dir.join("bsfg.toml").exists());
}

#[test]
fn a_typed_folder_beats_a_remote_gateway_in_the_environment() {
    let mut zone = Zone::new("PlantA");
    zone.start();
    let (dir, nobody) = (zone.dir.to_str().unwrap(), free_address().to_string());
    let with_variables = |args: &[&str]| {
        let variables = [("BSFG_DIR", dir), ("BSFG_REMOTE", &nobody)];
        run(bsfg().envs(variables).args(args), "")
    };
    with_variables(&["--dir", dir, "status"]).success();
    with_variables(&["peer", "list", "--dir", dir]).success();
    with_variables(&["status"]).refused("--remote needs --credentials");
    with_variables(&["--dir", dir, "status", "--remote", &nobody]).refused("--remote needs");
}

#[test]
fn a_variable_that_is_empty_counts_as_unset() {
    let mut zone = Zone::without_folder("PlantA", None);
    let mut command = first_start(&zone, "PlantA");
    for name in ["INIT_LISTEN", "INIT_ALERTS_TO", "REMOTE", "CREDENTIALS"] {
        command.env(format!("BSFG_{name}"), "");
    }
    zone.start_with(&mut command);
    zone.append(facts("a", 1..=3, "PlantA"));
    zone.stop();
    zone.start_with(&mut first_start(&zone, ""));
    assert_eq!(ids(&zone.tail(&[])), numbered("a", 1..=3));
}

#[test]
fn a_restore_over_a_zone_that_was_made_anew_says_that_its_key_differs() {
    let (mut lost, remade) = (Zone::new("PlantA"), Zone::new("PlantA"));
    lost.start();
    let backup = lost.scratch("backup");
    lost.ok(&["backup", &backup]);
    let warns = |zone: &Zone| (zone.ok(&["restore", &backup]).stderr).contains("not the backup's");
    assert!(warns(&remade));
    assert!(!warns(&Zone::without_folder("PlantA", None)));
}
