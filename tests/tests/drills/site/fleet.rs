//! What each zone can see of the others, and `bsfg ping`.

use bsfg_tests::harness::*;
use serde_json::{Value, json};

use super::plants::{Site, add_behind};
use super::{alert_saying, assert_says};

#[track_caller]
fn seen(by: &Zone, zone: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
    wait_for(&format!("{zone} in the fleet of {}", by.name), || {
        let fleet = by.ok(&["status", "--fleet", "--json"]).json();
        let mut zones = list(&fleet["zones"]).iter();
        zones
            .find(|far| far["zone"] == zone && is_wanted(far))
            .cloned()
    })
}

#[test]
fn enterprise_sees_a_plant_fall_silent_and_no_other_plant_learns_of_it() {
    let mut site = Site::new(2, 3).start();
    for plant in &site.plants {
        let far = seen(&site.enterprise, &plant.name, |far| far["links_up"] == 1);
        assert_eq!(
            (&far["reachable"], &far["alerts"]),
            (&json!(true), &json!([]))
        );
    }
    let far = seen(&site.plants[0], "Enterprise", |far| {
        far["reachable"] == true
    });
    assert!(far["version"].is_null());

    site.plants[2].stop();
    site.enterprise.append(facts("c", 1..=7, "PlantC"));
    let far = seen(&site.enterprise, "PlantC", |far| far["waiting"] == 7);
    assert!(far["reachable"] == false && far["last_heard_unix_ms"].is_u64());
    alert_saying(&site.enterprise, "unreachable", r#""SiteDMZ" and "PlantC""#);
    let table = site.enterprise.ok(&["status", "--fleet"]).stdout;
    assert!(
        table.lines().nth(1).unwrap().starts_with("PlantC"),
        "{table}"
    );
    let status = site.plants[0].status().to_string();
    assert!(
        !status.contains("PlantB") && !status.contains("PlantC"),
        "{status}"
    );

    site.plants[2].start();
    seen(&site.enterprise, "PlantC", |far| {
        far["reachable"] == true && far["waiting"] == 0
    });
    wait_until("the alert to clear", || site.enterprise.alerts().is_empty());
}

#[test]
fn ping_gives_each_hops_verdict_and_stores_nothing() {
    let mut site = Site::new(2, 3).start();
    seen(&site.plants[0], "Enterprise", |far| {
        far["reachable"] == true
    });
    let verdicts = |zone: &Zone, args: &[&str]| {
        let ping = zone.run(&[&["ping", "--json"], args].concat()).json();
        let hops = list(&ping["hops"]).iter();
        let hops = hops.map(|hop| format!("{} {}", text(&hop["zone"]), text(&hop["verdict"])));
        hops.collect::<Vec<_>>().join(", ")
    };
    let plant = &site.plants[0];
    assert_eq!(
        verdicts(plant, &["Enterprise"]),
        "PlantA forwards, SiteDMZ forwards, IDMZ forwards, Enterprise arrives"
    );
    plant.ok(&["ping", "Enterprise"]);
    assert_eq!(verdicts(plant, &["Cloud"]), "PlantA stops");
    add_behind(plant, &site.relays[1], "Cloud");
    assert_eq!(
        verdicts(plant, &["Cloud"]),
        "PlantA forwards, SiteDMZ stops"
    );
    plant.ok(&["stream", "add", "lab"]);
    let outcome = plant.run(&["ping", "Enterprise", "--stream", "lab"]);
    assert_says(&outcome.refused("").stdout, "bsfg stream add");
    plant
        .run(&["ping", "Enterprise", "--stream", "other"])
        .refused("no stream");

    site.enterprise.stop();
    seen(&site.plants[0], "Enterprise", |far| {
        far["reachable"] == false
    });
    assert_eq!(
        verdicts(&site.plants[0], &["Enterprise"]),
        "PlantA forwards, SiteDMZ forwards, IDMZ stops"
    );
    assert!(site.plants[0].tail(&["--outbox", "SiteDMZ"]).is_empty());
}

#[test]
fn a_quarantine_two_hops_away_is_an_alert_at_the_origin() {
    let mut site = Site::new(1, 3).start();
    site.plants[0].append(facts("f", 1..=1, "Enterprise"));
    site.enterprise.wait_for_facts(1);
    for zone in [&mut site.plants[0], &mut site.relays[0]] {
        zone.stop();
        std::fs::remove_dir_all(zone.dir.join("data")).unwrap();
        zone.start_with(&mut zone.command(&["run", "--wiped"]));
    }
    let mut other = fact("f-1", "Enterprise");
    other["object"] = "other".into();
    site.plants[0].append(lines([other]));
    let words = r#""Enterprise" has quarantined them (conflicting_duplicate)"#;
    alert_saying(&site.plants[0], "quarantined_by_peer", words);
    site.enterprise
        .ok(&["quarantine", "drop", "--all", "--force"]);
    wait_until("the alert to clear", || {
        !site.plants[0]
            .alerts()
            .contains(&"quarantined_by_peer".into())
    });
}
