//! Commands that expire, and what their origin learns of each destination.

use bsfg_tests::harness::*;
use serde_json::{Value, json};

use super::{changed, command};

fn unanswered(zone: &Zone, flags: &[&str]) -> Vec<Value> {
    zone.ok(&[&["unanswered", "--json"], flags].concat())
        .json_lines()
}

#[test]
fn a_command_that_waited_too_long_reaches_no_consumer_and_its_origin_is_told() {
    let [mut plant, mut dmz, mut enterprise] = three_zones();
    [&mut plant, &mut dmz, &mut enterprise]
        .into_iter()
        .for_each(Zone::start);
    let ages = [("late-1", 120_000), ("late-2", 120_000), ("in-time", 0)];
    enterprise.append(lines(
        ages.map(|(id, age_ms)| command(id, "PlantA", age_ms)),
    ));
    assert_eq!(plant.wait_for_facts(3).len(), 3);
    assert_eq!(plant.alerts(), [""; 0]);

    let fetched = plant.ok(&["fetch", "--consumer", "mes", "--confirm"]);
    assert_eq!(ids(&fetched.json_lines()), ["in-time"]);
    assert!(
        fetched.stderr.contains("offsets 1 to 2 are gone (expired)"),
        "{}",
        fetched.stderr
    );
    assert_eq!(plant.alerts(), ["expired"]);
    enterprise.wait_for_alert("expired");
    let marks: Vec<_> = unanswered(&enterprise, &[])
        .iter()
        .map(|it| it["expired"] == true)
        .collect();
    assert_eq!(marks, [true, true, false]);
    assert!(
        enterprise
            .ok(&["trace", "late-1"])
            .stdout
            .contains("expired after 1m")
    );
    assert_eq!(dmz.alerts(), [""; 0]);

    // Its duration is content, and the time that it counts from is not.
    assert_eq!(
        enterprise.append(lines([command("late-1", "PlantA", 1)]))[0]["status"],
        "duplicate"
    );
}

#[test]
fn each_destination_answers_for_its_own_copy() {
    let mut enterprise = Zone::listening("Enterprise");
    let mut plants = ["PlantA", "PlantB", "PlantC"].map(Zone::new);
    plants.iter().for_each(|plant| link(plant, &enterprise));
    enterprise.start();
    let order =
        json!({"message_id": "order", "subject": "order:7", "predicate": "released", "object": 1});
    enterprise
        .try_append(
            lines([order]),
            &["--to", "PlantA", "--to", "PlantB", "--to", "PlantC"],
        )
        .success();
    enterprise.append(facts("reading", 1..=6000, "PlantA"));
    let waiting = || {
        let facts = unanswered(&enterprise, &["--predicate", "released"]);
        facts
            .iter()
            .map(|it| text(&it["to_zone"]).to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(waiting(), ["PlantA", "PlantB", "PlantC"]);

    for (plant, outcome) in plants.iter_mut().zip(["accepted_by", "rejected_by"]) {
        plant.start();
        let answer = json!({"subject": "order:7", "predicate": outcome, "causation_id": "order"});
        plant.append(lines([changed(outcome, "Enterprise", answer)]));
    }
    enterprise.wait_for_facts(2);
    assert_eq!(waiting(), ["PlantC"]);
    assert_eq!(
        ids(&unanswered(&enterprise, &["--to-zone", "PlantA"])),
        numbered("reading", 1..=6000)
    );
    assert_eq!(
        unanswered(&plants[0], &[]),
        [Value::Null; 0],
        "nobody answers an answer"
    );
    enterprise
        .run(&["unanswered", "--subject", "order:7", "--check"])
        .refused("1 unanswered");
    enterprise.ok(&["unanswered", "--older-than", "1h", "--check"]);

    let trace = enterprise.ok(&["trace", "order", "--json"]).json();
    let answers = list(&trace["facts"])
        .iter()
        .filter(|it| it["causation_id"] == "order");
    let is_under_its_copy = |it: &Value| {
        trace["facts"][it["parent"].as_u64().unwrap() as usize]["to_zone"] == it["from_zone"]
    };
    assert_eq!(
        answers.map(is_under_its_copy).collect::<Vec<_>>(),
        [true; 2]
    );
    let subject = &trace["subjects"][0];
    let said: Vec<_> = list(&subject["destinations"])
        .iter()
        .map(|it| json!([it["zone"], it["outcomes"]]))
        .collect();
    assert_eq!(
        json!(said),
        json!([
            ["PlantA", ["accepted_by"]],
            ["PlantB", ["rejected_by"]],
            ["PlantC", []]
        ])
    );
    assert_eq!(subject["conflicting"], false);
}
