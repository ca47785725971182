//! `bsfg peer` catches the usual mistakes, and says what it has done.

use std::fs;

use bsfg_tests::harness::*;
use bsfg_tests::proxy::{Proxy, Shape};
use bsfg_zone::config::Config;

use super::{assert_says, config_text};
use crate::network::{flows, link_status, wait_for_transport};
use crate::network_trust::pinned;

fn set(zone: &Zone, flags: &[&str]) -> Outcome {
    zone.run(&[&["peer", "set", "IDMZ"], flags].concat())
}

fn behind(zone: &Zone) -> Vec<String> {
    Config::load(&zone.dir).unwrap().peers.remove(0).behind
}

fn key_of(zone: &Zone) -> String {
    let shown = zone.ok(&["key", "show"]).stdout;
    shown.split_whitespace().last().unwrap().to_owned()
}

#[test]
fn zones_are_added_and_removed_behind_a_peer_one_at_a_time() {
    let [_, _, mut zone] = three_zones();
    zone.edit_config(|text| text.replace(r#"["PlantA"]"#, "[\n  # the first\n  'PlantA',\n]"));
    let added = set(&zone, &["--add-behind", "PlantB"]).success();
    assert_says(&added.stderr, r#"peers.IDMZ.behind: added "PlantB""#);
    assert_eq!(added.stdout, "");
    assert_says(&config_text(&zone), "# the first");

    zone.start();
    let again = set(&zone, &["--add-behind", "PlantB"]).success();
    assert_eq!(again.stderr, "Enterprise: no setting has changed\n");
    let both = ["--add-behind", "PlantC", "--remove-behind", "PlantA"];
    let changed = set(&zone, &both).success();
    assert_says(&changed.stderr, r#"added "PlantC"; removed "PlantA""#);
    assert_eq!(behind(&zone), ["PlantB", "PlantC"]);
    set(&zone, &["--remove-behind", "PlantA"]).refused("not listed");

    zone.append(facts("f", 1..=2, "PlantC"));
    set(&zone, &["--remove-behind", "PlantC"]).refused("2 facts waiting");
    assert_eq!(behind(&zone), ["PlantB", "PlantC"]);
}

#[test]
fn a_list_that_cuts_a_zone_off_needs_force() {
    let [_, _, zone] = three_zones();
    set(&zone, &["--behind", "PlantC"]).refused(r#"would cut off "PlantA""#);
    assert_eq!(behind(&zone), ["PlantA"]);
    set(&zone, &["--behind", "PlantA", "--behind", "Plants/B"]).success();
    set(&zone, &["--behind", "PlantA", "--behind", "Plants"]).success();
    let forced = set(&zone, &["--behind", "PlantC", "--force"]).success();
    assert_says(&forced.stderr, r#"removed "PlantA", "Plants""#);
    assert_eq!(behind(&zone), ["PlantC"]);
}

#[test]
fn a_wildcard_is_refused_but_one_in_the_file_loads_and_can_be_removed() {
    let [_, _, zone] = three_zones();
    for flag in ["--behind", "--add-behind", "--remove-behind"] {
        set(&zone, &[flag, "Plant*", "--force"]).refused("nest them with `/`");
    }
    let other = Zone::new("Other");
    zone.run(&[
        "peer",
        "add",
        "Other",
        "--cert",
        &other.cert(),
        "--behind",
        "*",
    ])
    .refused("not patterns");

    zone.edit_config(|text| text.replace(r#"["PlantA"]"#, "'Plant*'"));
    assert_says(&zone.ok(&["config", "check"]).stderr, "not patterns");
    set(
        &zone,
        &["--remove-behind", "Plant*", "--add-behind", "PlantA"],
    )
    .success();
    assert_eq!(behind(&zone), ["PlantA"]);
}

#[test]
fn init_and_peer_add_print_the_same_fingerprint() {
    let (plant, dmz) = (Zone::new("PlantA"), Zone::without_folder("IDMZ", None));
    let made = run(
        bsfg().arg("init").arg(&dmz.dir).args(["--zone", "IDMZ"]),
        "",
    )
    .success();
    let added = plant.ok(&["peer", "add", "IDMZ", "--cert", &dmz.cert()]);
    for outcome in [made, added] {
        assert_says(&outcome.stderr, &key_of(&dmz));
        assert_eq!(outcome.stdout, "");
    }
    let made = dmz.ok(&["key", "next"]);
    let next = dmz.dir.join("zone.next.crt").display().to_string();
    let pinned = set(&plant, &["--cert", &dmz.cert(), "--cert", &next]).success();
    for outcome in [made, pinned] {
        assert_says(&outcome.stderr, &key_of(&dmz));
    }
}

#[test]
fn another_zones_certificate_needs_force() {
    let [plant, enterprise, other] = ["PlantA", "Enterprise", "Other"].map(Zone::new);
    let add = ["peer", "add", "IDMZ", "--cert", &enterprise.cert()];
    plant
        .run(&add)
        .refused(r#"made for "Enterprise", not for "IDMZ""#);
    assert!(!plant.dir.join("peers").exists());
    plant.ok(&[&add[..], &["--force"]].concat());
    set(&plant, &["--cert", &enterprise.cert()]).success();
    set(&plant, &["--cert", &other.cert()]).refused(r#"made for "Other""#);
}

#[test]
fn one_key_for_two_peers_needs_force_even_if_it_names_no_zone() {
    let mut zone = Zone::new("IDMZ");
    let cert = zone.scratch("host.crt");
    let host = rcgen::generate_simple_self_signed(["plant.example".to_owned()]).unwrap();
    fs::write(&cert, host.cert.pem()).unwrap();
    zone.ok(&["peer", "add", "PlantA", "--cert", &cert]);
    let add = ["peer", "add", "PlantB", "--cert", &cert];
    zone.run(&add).refused(r#"the key of the peer "PlantA""#);
    zone.ok(&[&add[..], &["--force"]].concat());
    assert_says(&zone.ok(&["config", "check"]).stderr, "could then pass for");
    zone.start();
    assert_eq!(list(&zone.status()["links"]).len(), 2);
}

#[test]
fn a_live_link_follows_its_transport_and_its_address() {
    let (plant, dmz) = pinned("quic");
    for (count, transport) in [(2, "tcp"), (3, "quic")] {
        set(&plant, &["--transport", transport]).success();
        wait_for_transport(&plant, "IDMZ", transport);
        flows(&plant, &dmz, count);
    }
    let proxy = Proxy::start(dmz.address(), Shape::default());
    set(&plant, &["--dial", &proxy.address().to_string()]).success();
    flows(&plant, &dmz, 4);
    assert!(proxy.connections() > 0);

    set(&plant, &["--unset", "dial"]).success();
    wait_until("the link's end", || {
        link_status(&dmz, "PlantA")["state"] == "down"
    });
}

#[test]
fn a_change_that_the_live_link_fits_leaves_it_alone() {
    let (plant, dmz) = pinned("quic");
    let [address, standby] = [dmz.address(), free_address()].map(|address| address.to_string());
    set(
        &plant,
        &[
            "--dial",
            &address,
            "--dial",
            &standby,
            "--transport",
            "auto",
        ],
    )
    .success();
    dmz.ok(&["peer", "set", "PlantA", "--dial", &standby]);
    dmz.ok(&["peer", "set", "PlantA", "--transport", "tcp"]);
    flows(&plant, &dmz, 2);
    assert_eq!(plant.log().matches("link up").count(), 1);
}
