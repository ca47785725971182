//! A fact that is quarantined for its origin or its destination comes with the command that mends that.

use std::process::Command;

use bsfg_tests::harness::*;

use super::{alert_saying, assert_says};

/// Gives a shell the `bsfg peer set` command in `advice`, as an operator of `zone` would.
#[track_caller]
fn paste(zone: &Zone, advice: &str) {
    let mut quoted = advice.split('`').skip(1).step_by(2);
    let command = quoted.find(|command| command.starts_with("bsfg peer set"));
    let path = std::env::join_paths([binary("bsfg").parent().unwrap()]).unwrap();
    let mut shell = Command::new("/bin/sh");
    shell.env_clear().env("PATH", path).current_dir(&zone.dir);
    run(shell.args(["-c", command.expect(advice)]), "").success();
}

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
fn the_receivers_command_admits_a_forgotten_origin_whatever_its_name() {
    for names in [
        ["PlantC", "IDMZ", "Enterprise"],
        ["-Werk \"Süd\"; it's $HOME!", "-the DMZ", "Enterprise"],
    ] {
        let [plant, _dmz, enterprise] = line(names);
        plant.append(facts("f", 1..=3, "Enterprise"));
        let advice = alert_saying(&enterprise, "quarantined", "3 operational facts");
        assert_says(&advice, &format!("the origin {:?}", plant.name));
        let listed = enterprise.ok(&["quarantine", "list"]);
        assert_eq!(listed.stdout.lines().count(), 4);
        let (_, remedy) = listed
            .stderr
            .trim_end()
            .split_once(" and 2 more: ")
            .unwrap();
        assert_says(&advice, remedy);

        paste(&enterprise, &advice);
        assert_eq!(ids(&enterprise.tail(&[])), numbered("f", 1..=3));
        enterprise.ok(&["status", "--check"]);
    }
}

#[test]
fn the_sender_names_the_origin_and_the_command_even_after_a_restart() {
    let [plant, mut dmz, enterprise] = line(["Plant C", "IDMZ", "Enterprise"]);
    plant.append(facts("f", 1..=1, "Enterprise"));
    dmz.wait_for_alert("quarantined_by_peer");
    dmz.kill_and_restart();
    let advice = alert_saying(&dmz, "quarantined_by_peer", r#"in "Enterprise", run"#);
    paste(&enterprise, &advice);
    assert_eq!(ids(&enterprise.tail(&[])), ["f-1"]);
}

#[test]
fn both_ends_name_a_destination_without_a_route() {
    let [plant, dmz, _enterprise] = line(["PlantA", "IDMZ", "Enterprise"]);
    plant.ok(&["peer", "set", "IDMZ", "--add-behind", "Cloud"]);
    plant.append(facts("f", 1..=1, "Cloud"));
    alert_saying(
        &plant,
        "quarantined_by_peer",
        r#""IDMZ" has no route to "Cloud""#,
    );
    let advice = alert_saying(&dmz, "quarantined", r#"no peer leads to "Cloud""#);
    dmz.run(&["quarantine", "retry", "--all"])
        .refused("--add-behind Cloud");
    paste(&dmz, &advice);
    assert_eq!(ids(&dmz.tail(&["--outbox", "Enterprise"])), ["f-1"]);
}

#[test]
fn no_command_is_offered_for_an_origin_that_is_another_peers() {
    let [plant, _dmz, enterprise] = line(["Lab/1", "IDMZ", "Enterprise"]);
    enterprise.add_peer(&Zone::new("Lab"), &[]);
    plant.append(facts("f", 1..=1, "Enterprise"));
    let advice = alert_saying(&enterprise, "quarantined", r#"on the side of "Lab""#);
    assert!(!advice.contains("--add-behind"), "{advice}");
}
