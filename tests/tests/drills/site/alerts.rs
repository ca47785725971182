//! A zone in `alerts_to` hears when an alert ends.

use bsfg_tests::harness::*;
use serde_json::Value;

use super::notices;

const CODE: &str = "config_differs";

/// A plant with an alert, and the zone that has heard of it.
fn alerted() -> (Zone, Zone) {
    let mut plant = Zone::init("PlantA", None, &["--alerts-to", "Enterprise"]);
    let mut enterprise = Zone::listening("Enterprise");
    link(&plant, &enterprise);
    enterprise.start();
    plant.start();
    plant.set("transport = 'tcp'");
    heard(&enterprise, 1);
    (plant, enterprise)
}

#[track_caller]
fn heard(zone: &Zone, count: usize) -> Vec<Value> {
    wait_for("the audit facts", || {
        Some(notices(zone, CODE)).filter(|facts| facts.len() >= count)
    })
}

#[track_caller]
fn assert_raised_and_cleared(zone: &Zone) {
    let [raised, cleared] = <[Value; 2]>::try_from(heard(zone, 2)).unwrap();
    assert_eq!(raised["predicate"], "alert_raised");
    assert_eq!(cleared["predicate"], "alert_cleared");
    assert_eq!(cleared["from_zone"], "PlantA");
    assert_eq!(cleared["object"], raised["object"]);
}

#[test]
fn the_end_of_an_alert_is_announced_but_hiding_it_is_not_its_end() {
    let (plant, enterprise) = alerted();
    plant.ok(&["alert", "ack", CODE]);
    // Once a later alert is announced, the acknowledgement has been seen.
    plant.append(facts("f", 1..=1, "Enterprise/absent"));
    plant.wait_for_alert("flow_held");
    wait_until("the later alert", || {
        !notices(&enterprise, "flow_held").is_empty()
    });
    plant.ok(&["hold", "drop", "Enterprise//0", "--force"]);
    plant.wait_for_alert("gap");
    assert_eq!(notices(&enterprise, CODE).len(), 1);

    plant.ok(&["reload"]);
    assert_raised_and_cleared(&enterprise);
    assert_raised_and_cleared(&plant);

    plant.ok(&["alert", "ack", "gap"]);
    wait_until("the incident's end", || {
        let facts = notices(&enterprise, "gap");
        facts
            .iter()
            .any(|fact| fact["predicate"] == "alert_cleared")
    });
}

#[test]
fn an_alert_that_a_restart_ends_is_announced_too() {
    let (mut plant, enterprise) = alerted();
    plant.stop();
    plant.start();
    assert_raised_and_cleared(&enterprise);
}
