//! A zone in files whose data is not where it was.

use std::fs;

use bsfg_tests::harness::*;

fn used_zone() -> Zone {
    let mut zone = Zone::new("PlantA");
    zone.start();
    zone.append(facts("a", 1..=3, "PlantA"));
    zone.stop();
    zone
}

/// Leaves what an unmounted disk does: an empty folder.
fn unmount(zone: &Zone) {
    fs::rename(zone.dir.join("data"), zone.scratch("disk")).unwrap();
    fs::create_dir(zone.dir.join("data")).unwrap();
}

fn mount(zone: &Zone) {
    fs::remove_dir_all(zone.dir.join("data")).unwrap();
    fs::rename(zone.scratch("disk"), zone.dir.join("data")).unwrap();
}

#[test]
fn a_zone_whose_disk_is_not_mounted_is_neither_started_nor_changed() {
    let (mut zone, peer) = (used_zone(), Zone::new("IDMZ"));
    unmount(&zone);
    fs::remove_file(zone.dir.join("bsfg.sock")).unwrap();
    let add_peer = ["peer", "add", "IDMZ", "--cert", &peer.cert()];
    for command in [&["run"][..], &add_peer, &["run"]] {
        zone.run(command)
            .refused("may not be mounted")
            .refused("`bsfg run --wiped`");
    }
    assert_eq!(fs::read_dir(zone.dir.join("data")).unwrap().count(), 0);
    assert!(!zone.ok(&["peer", "list"]).stdout.contains("IDMZ"));

    mount(&zone);
    zone.start_with(&mut zone.command(&["run", "--wiped"]));
    assert_eq!(ids(&zone.tail(&[])), numbered("a", 1..=3));
}

#[test]
fn a_wipe_that_was_meant_needs_the_flag_once() {
    let mut zone = used_zone();
    fs::remove_dir_all(zone.dir.join("data")).unwrap();
    zone.run(&["run"]).refused("--wiped");
    zone.start_with(&mut zone.command(&["run", "--wiped"]));
    zone.append(facts("b", 1..=1, "PlantA"));
    zone.kill_and_restart();
    assert_eq!(ids(&zone.tail(&[])), ["b-1"]);
}

#[test]
fn the_socket_that_the_first_release_left_shows_that_it_ran() {
    let zone = used_zone();
    fs::remove_file(zone.dir.join("last-run.toml")).unwrap();
    unmount(&zone);
    zone.run(&["run"]).refused("may not be mounted");
}

#[test]
fn what_was_set_up_before_the_disk_was_mounted_is_no_run_and_no_stand_in() {
    let mut zone = Zone::new("PlantA");
    zone.add_peer(&Zone::new("IDMZ"), &[]);
    let (data, beneath) = (zone.dir.join("data"), zone.scratch("beneath"));
    fs::rename(&data, &beneath).unwrap();
    fs::create_dir(&data).unwrap();
    zone.start();
    zone.append(facts("a", 1..=3, "PlantA"));
    let backup = zone.scratch("backup");
    zone.ok(&["backup", &backup]);
    zone.stop();

    unmount(&zone);
    fs::rename(&beneath, &data).unwrap();
    zone.run(&["run"]).refused("may not be mounted");
    zone.ok(&["restore", &backup]);
    zone.start();
    assert_eq!(ids(&zone.tail(&[])), numbered("a", 1..=3));
}

#[test]
fn a_backup_restores_onto_a_new_disk() {
    let mut zone = used_zone();
    let backup = zone.scratch("backup");
    zone.ok(&["backup", &backup]);
    unmount(&zone);
    zone.ok(&["restore", &backup]);
    zone.start();
    assert_eq!(ids(&zone.tail(&[])), numbered("a", 1..=3));
}
