//! One plant's trouble stops no other, both ends are told, and the flow goes on in order.

use bsfg_tests::harness::*;
use serde_json::json;

use super::plants::{Site, add_behind, paste};
use super::{alert_saying, assert_says};

fn arrived(zone: &Zone, prefix: &str) -> Vec<String> {
    let mut ids = ids(&zone.tail(&[]));
    ids.retain(|id| id.starts_with(prefix));
    ids
}

#[track_caller]
fn assert_arrives(zone: &Zone, prefix: &str, count: u64) {
    let what = format!("{count} of {prefix} in {}", zone.name);
    wait_until(&what, || arrived(zone, prefix).len() as u64 >= count);
    assert_eq!(arrived(zone, prefix), numbered(prefix, 1..=count));
}

#[track_caller]
fn assert_clears(site: &mut Site) {
    for zone in site.zones() {
        let what = format!("no alerts in {}", zone.name);
        wait_until(&what, || zone.alerts().is_empty());
    }
}

#[test]
fn a_plant_that_enterprise_has_not_been_told_of_waits_alone() {
    for relays in [1, 2] {
        let mut site = Site::new(relays, 2).start();
        let ([a, _, c], enterprise, dmz) = (&site.plants, &site.enterprise, &site.relays[0]);
        c.append(facts("c", 1..=1500, "Enterprise"));
        let advice = alert_saying(c, "flow_held", r#"held in "IDMZ""#);
        alert_saying(enterprise, "flow_held", "--add-behind PlantC");
        a.append(facts("a", 1..=10, "Enterprise"));
        assert_arrives(enterprise, "a", 10);
        assert!(a.alerts().is_empty());
        assert_says(&enterprise.ok(&["status", "--fleet"]).stdout, "PlantC");
        assert_says(
            &c.run(&["ping", "Enterprise"]).stdout,
            "--add-behind PlantC",
        );

        let holds = wait_for("all to be set aside", || {
            let holds = list(&dmz.status()["holds"]).to_vec();
            holds.into_iter().find(|hold| hold["waiting"] == 1500)
        });
        assert_eq!(holds["flows"], json!([["PlantC", "Enterprise"]]));
        assert_eq!(dmz.confirmed_by("Enterprise"), 0);
        assert_eq!(dmz.tail(&["--outbox", text(&holds["siding"])]).len(), 1500);
        let trace = dmz.ok(&["trace", "c-7"]).stdout;
        assert_says(&trace, "held until Enterprise can take it");
        assert!(!trace.contains("committed in"), "{trace}");

        site.relays[0].kill_and_restart();
        paste(&site.enterprise, &advice);
        assert_arrives(&site.enterprise, "c", 1500);
        assert_clears(&mut site);
        site.relays[0].ok(&["verify"]);
    }
}

#[test]
fn a_plant_that_sends_where_it_should_not_stops_no_commands() {
    for relays in [1, 2] {
        let site = Site::new(relays, 3).start();
        let ([a, b, _], dmz) = (&site.plants, site.relays.last().unwrap());
        add_behind(b, dmz, "PlantA");
        b.append(facts("b", 1..=1100, "PlantA"));
        alert_saying(b, "flow_held", "--add-behind PlantB");
        let advice = alert_saying(a, "flow_held", "--add-behind PlantB");
        site.enterprise.append(facts("order", 1..=3, "PlantA"));
        assert_arrives(a, "order", 3);
        paste(a, &advice);
        assert_arrives(a, "b", 1100);
    }
}

#[test]
fn a_dead_plants_hold_passes_back_to_the_origin_which_refuses_that_plant_alone() {
    for relays in [1, 2] {
        let site = Site::new(relays, 3);
        for zone in site.relays.iter().chain([&site.enterprise]) {
            zone.ok(&["stream", "set", "operational", "--outbox-max-bytes", "1MiB"]);
        }
        let mut site = site.start();
        site.plants[2].kill();
        let (enterprise, mut taken) = (&site.enterprise, 0);
        let padded = |number: u64, prefix: &str, to| {
            let mut fact = fact(&format!("{prefix}-{number}"), to);
            fact["object"] = "x".repeat(20_000).into();
            fact
        };
        wait_until("a refusal for the siding", || {
            let outcome = enterprise.try_append(lines([padded(taken + 1, "c", "PlantC")]), &[]);
            taken += u64::from(!outcome.stdout.contains("stream_full"));
            outcome.stdout.contains("siding")
        });
        alert_saying(enterprise, "flow_held", r#"to "PlantC" is full"#);

        // Three times what an outbox holds, each batch with a refusal in it.
        for first in (1..=150).step_by(10) {
            let orders = (first..first + 10).map(|number| padded(number, "order", "PlantA"));
            let mut batch = bsfg_client::Batch::default();
            for fact in [padded(taken + 1, "c", "PlantC")].into_iter().chain(orders) {
                let line = fact.to_string();
                batch.push(
                    &bsfg_core::fact::line::parse_draft(line.as_bytes(), &mut [])
                        .unwrap()
                        .draft(),
                );
            }
            let results = tokio::runtime::Runtime::new().unwrap().block_on(async {
                let client = bsfg_client::connect_local(&enterprise.dir).await.unwrap();
                client.append("operational", &batch, None).await.unwrap()
            });
            assert_eq!(results.iter().flatten().count(), 10);
            assert_arrives(&site.plants[0], "order", first + 9);
        }
        site.plants[2].start();
        assert_arrives(&site.plants[2], "c", taken);
        assert_clears(&mut site);
    }
}

#[test]
fn an_artifact_without_room_holds_up_no_other_plant() {
    let site = Site::new(1, 3);
    site.enterprise
        .configure("[artifacts]\nquota_bytes = '1MiB'");
    let site = site.start();
    let ([a, _, c], enterprise) = (&site.plants, &site.enterprise);
    let file = c.scratch("scan");
    std::fs::write(&file, vec![7; 2 << 20]).unwrap();
    let digest = c.ok(&["object", "put", &file]).json()["digest"].clone();
    let mut scan = fact("c-1", "Enterprise");
    scan["artifacts"] = json!([digest]);
    c.append(lines([scan, fact("c-2", "Enterprise")]));
    alert_saying(c, "flow_held", "artifact");
    a.append(facts("a", 1..=3, "Enterprise"));
    assert_arrives(enterprise, "a", 3);

    enterprise.edit_config(|text| text.replace("'1MiB'", "'8MiB'"));
    enterprise.ok(&["reload"]);
    assert_arrives(enterprise, "c", 2);
}

#[test]
fn a_flow_that_a_relay_bars_can_be_discarded_which_is_a_gap() {
    let site = Site::new(1, 3).start();
    let ([a, b, _], dmz) = (&site.plants, &site.relays[0]);
    dmz.ok(&["peer", "set", "PlantB", "--may-send-to", "Enterprise"]);
    add_behind(b, dmz, "PlantA");
    b.append(facts("x", 1..=5, "PlantA") + &facts("b", 1..=2, "Enterprise"));
    let advice = alert_saying(b, "flow_held", "--add-may-send-to PlantA");
    assert_arrives(&site.enterprise, "b", 2);
    assert_says(&b.ok(&["hold", "list"]).stdout, "PlantB to PlantA");

    b.run(&["hold", "drop", "IDMZ//0"]).refused("discards 5");
    b.run(&["hold", "drop", "IDMZ", "--force"])
        .refused("no siding");
    b.ok(&["hold", "drop", "IDMZ//0", "--force"]);
    for zone in [b, dmz] {
        wait_until("the gap alone", || zone.alerts() == ["gap"]);
    }
    assert_says(&b.ok(&["trace", "x-1"]).stdout, "dropped by an operator");
    assert!(a.alerts().is_empty() && a.tail(&[]).is_empty());

    dmz.run(&["peer", "set", "PlantB", "--may-send-to", "PlantA"])
        .refused(r#"cut off "Enterprise""#);
    add_behind(a, dmz, "PlantB");
    b.append(facts("y", 1..=2, "PlantA") + &facts("b", 3..=4, "Enterprise"));
    paste(dmz, &advice);
    assert_arrives(a, "y", 2);
    b.append(facts("b", 5..=5, "Enterprise"));
    assert_arrives(&site.enterprise, "b", 5);
}

#[test]
fn discarding_one_plants_facts_shows_at_once_and_alarms_no_other_plant() {
    let mut site = Site::new(1, 2).start();
    site.plants[2].append(facts("c", 1..=10, "Enterprise"));
    alert_saying(&site.plants[2], "flow_held", "10 so far");
    site.enterprise.stop();
    let ([a, _, c], dmz) = (&site.plants, &site.relays[0]);
    alert_saying(c, "flow_held", "is down");
    assert_says(&dmz.ok(&["hold", "list"]).stdout, "is down");

    let drop = ["hold", "drop", "Enterprise//0", "--force"];
    assert_says(&dmz.ok(&drop).stderr, "10 discarded");
    assert_eq!(dmz.ok(&drop).stderr, "0 discarded\n");
    assert!(!dmz.ok(&["hold", "list"]).stdout.contains("operational"));
    site.enterprise.start();
    for zone in [dmz, c, &site.enterprise] {
        alert_saying(zone, "gap", r#"facts from "PlantC" to "Enterprise""#);
    }
    alert_saying(&site.enterprise, "gap", "a siding");
    // A report of the gap would have reached PlantA long before this one.
    site.enterprise.stop();
    alert_saying(a, "unreachable", "Enterprise");
    assert_eq!(a.alerts(), ["unreachable"]);
}

#[test]
fn both_ends_are_told_of_a_stream_that_the_destination_lacks() {
    let site = Site::new(1, 3);
    let (plant, add) = (&site.plants[0], ["stream", "add", "lab"]);
    plant.ok(&add);
    site.relays[0].ok(&add);
    let site = site.start();
    let facts = facts("f", 1..=3, "Enterprise");
    (site.plants[0].try_append(facts, &["--stream", "lab"])).success();
    for zone in [&site.plants[0], &site.enterprise] {
        alert_saying(
            zone,
            "flow_held",
            r#""Enterprise" does not carry the stream lab"#,
        );
    }
    site.enterprise.ok(&add);
    wait_until("the facts", || {
        site.enterprise.tail(&["--stream", "lab"]).len() == 3
    });
}

#[test]
fn sidings_that_were_once_used_keep_none_from_being_pulled() {
    let (mut plant, mut dmz) = (Zone::new("PlantA"), Zone::listening("IDMZ"));
    link(&plant, &dmz);
    add_behind(&plant, &dmz, "Typo");
    dmz.start();
    plant.start();
    for stream in ["a", "b", "c"] {
        dmz.ok(&["stream", "add", stream]);
        plant.ok(&["stream", "add", stream]);
    }
    let holds = || list(&plant.status()["holds"]).to_vec();
    for stream in ["a", "b", "c", "operational"] {
        let flows = (1..=25).map(|n| fact(&format!("f-{n}"), &format!("Typo/{n}")));
        (plant.try_append(lines(flows), &["--stream", stream])).success();
        wait_until("every siding to be asked for", || {
            let holds = holds();
            let flows = holds.iter().map(|hold| list(&hold["flows"]).len());
            flows.sum::<usize>() == 25 && holds.iter().all(|hold| hold["cause"].is_string())
        });
        let ping = plant.run(&["ping", "Typo/25", "--stream", stream]);
        assert_says(&ping.refused("").stdout, "ahead of them");
        for hold in holds() {
            plant.ok(&[
                "hold",
                "drop",
                text(&hold["siding"]),
                "--stream",
                stream,
                "--force",
            ]);
        }
    }
}

#[test]
fn held_facts_come_back_with_a_backup() {
    let mut site = Site::new(1, 2).start();
    site.plants[2].append(facts("c", 1..=20, "Enterprise"));
    alert_saying(&site.plants[2], "flow_held", "20 so far");
    let dmz = &mut site.relays[0];
    let backup = dmz.scratch("backup");
    dmz.ok(&["backup", &backup]);
    dmz.stop();
    dmz.ok(&["restore", &backup, "--force"]);
    dmz.start();
    add_behind(&site.enterprise, dmz, "PlantC");
    assert_arrives(&site.enterprise, "c", 20);
}
