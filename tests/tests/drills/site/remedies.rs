//! A fact that is held for its origin or its destination comes with the command that mends that.

use bsfg_tests::harness::*;

use super::alert_saying;
use super::plants::paste;

/// A running line of three, whose last zone has not been told of the first.
fn line(names: [&str; 3]) -> [Zone; 3] {
    let mut zones = names.map(|name| {
        let zone = Zone::without_folder(name, Some(free_address()));
        let flags = [
            format!("--zone={name}"),
            format!("--listen={}", zone.address()),
        ];
        run(bsfg().arg("init").arg(&zone.dir).args(flags), "").success();
        zone
    });
    let add = |zone: &Zone, peer: &Zone, flags: &[&str]| {
        zone.ok(&[
            &["peer", "add", "--cert", &peer.cert()],
            flags,
            &["--", &peer.name],
        ]
        .concat());
    };
    let [first, relay, last] = &zones;
    let address = relay.address().to_string();
    add(first, relay, &["--dial", &address, "--behind", &last.name]);
    add(last, relay, &["--dial", &address]);
    add(relay, first, &[]);
    add(relay, last, &[]);
    zones.iter_mut().for_each(Zone::start);
    zones
}

#[test]
fn the_command_admits_a_forgotten_origin_whatever_its_name() {
    let [plant, _dmz, enterprise] = line(["-Werk \"Süd\"; it's $HOME!", "-the DMZ", "Enterprise"]);
    plant.append(facts("f", 1..=3, "Enterprise"));
    paste(
        &enterprise,
        &alert_saying(&enterprise, "flow_held", "--add-behind"),
    );
    assert_eq!(ids(&enterprise.wait_for_facts(3)), numbered("f", 1..=3));
    wait_until("the alert to clear", || enterprise.alerts().is_empty());
}

#[test]
fn both_ends_name_a_destination_without_a_route() {
    let [plant, dmz, _enterprise] = line(["PlantA", "IDMZ", "Enterprise"]);
    plant.ok(&["peer", "set", "IDMZ", "--add-behind", "Cloud"]);
    plant.append(facts("f", 1..=1, "Cloud"));
    alert_saying(&plant, "flow_held", r#""IDMZ" has no route to "Cloud""#);
    let advice = alert_saying(&dmz, "flow_held", r#""IDMZ" has no route to "Cloud""#);
    paste(&dmz, &advice.replace("PEER", "Enterprise"));
    assert_eq!(
        ids(&dmz.wait_for_facts_in(&["--outbox", "Enterprise"], 1)),
        ["f-1"]
    );
}

#[test]
fn no_command_is_offered_for_an_origin_that_is_another_peers() {
    let [plant, _dmz, enterprise] = line(["Lab/1", "IDMZ", "Enterprise"]);
    enterprise.add_peer(&Zone::new("Lab"), &[]);
    plant.append(facts("f", 1..=1, "Enterprise"));
    let advice = alert_saying(&enterprise, "flow_held", "on another side");
    assert!(!advice.contains("--add-behind"), "{advice}");
}
