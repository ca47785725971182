//! Which messages become facts, and what happens to the others.

use std::collections::BTreeSet;

use super::*;

#[test]
fn any_payload_is_carried_and_equal_readings_are_not_merged() {
    let (zone, broker) = (running(), Broker::open());
    let _adapter = subscribed(&mut inbound(
        &zone,
        &broker.url(),
        &["--to", "PlantA", "--fresh-id"],
    ));
    for payload in [&b"21.5"[..], b"21.5", b"on \"now\"", b"\xff\x00"] {
        broker.publish("plant/filler", payload);
    }
    let facts = zone.wait_for_facts(4);
    let objects: Vec<_> = facts
        .iter()
        .map(|fact| json!([fact["object"], fact["object_media_type"]]))
        .collect();
    assert_eq!(
        json!(objects),
        json!([
            [21.5, null],
            [21.5, null],
            ["on \"now\"", "text/plain"],
            ["/wA=", "application/octet-stream;base64"]
        ])
    );
    assert_eq!(
        (&facts[0]["subject"], &facts[0]["labels"]["mqtt_topic"]),
        (&json!("sensor:filler"), &json!("plant/filler"))
    );
}

#[test]
fn a_message_that_cannot_be_a_fact_is_kept_in_the_rejects_file_and_blocks_no_other() {
    let (zone, broker) = (running(), Broker::open());
    let rejects = zone.scratch("rejects.jsonl");
    let adapter = subscribed(&mut inbound(
        &zone,
        &broker.url(),
        &[
            "--to",
            "PlantA",
            "--id",
            "m-{payload.seq}",
            "--rejects",
            &rejects,
        ],
    ));
    let bad = [
        "no id".to_owned(),
        r#"{"other":true}"#.to_owned(),
        "x".repeat(5 << 20),
    ];
    broker.publish("plant/filler", readings(1..=1));
    bad.iter()
        .for_each(|payload| broker.publish("plant/filler", payload));
    broker.publish("plant/filler", readings(2..=2));

    assert_eq!(ids(&zone.wait_for_facts(2)), ["m-1", "m-2"]);
    for code in ["invalid_fact", "too_large"] {
        adapter.wait_for_stderr(code);
    }
    let kept = fs::read_to_string(rejects).unwrap();
    let payload = |line| {
        serde_json::from_str::<Value>(line).unwrap()["payload"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    assert!(kept.lines().map(payload).collect::<BTreeSet<_>>() == BTreeSet::from(bad));
    assert!(quarantine(&zone).is_empty());
}

#[test]
fn a_message_over_the_size_limit_is_reported_once_and_blocks_no_other() {
    for protocol in ["5", "3.1.1"] {
        let (zone, broker) = (running(), Broker::open());
        let flags = [FRESH_IDS, &["--protocol", protocol]].concat();
        let start = || subscribed(&mut inbound(&zone, &broker.url(), &flags));
        let adapter = start();
        broker.publish("plant/filler", "1");
        broker.publish("plant/camera", "x".repeat(17 << 20));
        broker.publish("plant/filler", "2");
        wait_for_alert_saying(
            &zone,
            "lost_at_edge",
            "on \"plant/camera\" is over the limit",
        );
        zone.wait_for_facts(2);
        // By the time that a later message is stored, the large one has been acknowledged.
        assert_eq!(
            objects_until_now(&zone, &broker, "plant/end"),
            json!([1, 2])
        );
        assert!(quarantine(&zone).is_empty());

        stop(adapter);
        let adapter = start();
        broker.publish("plant/filler", "3");
        wait_until("the next message", || {
            zone.tail(&[]).iter().any(|fact| fact["object"] == 3)
        });
        assert!(!adapter.stderr().contains("over the limit"));
    }
}

#[test]
fn a_quarantined_message_is_stored_once_the_template_is_corrected() {
    let (zone, broker) = (running(), Broker::open());
    let start = |id| {
        subscribed(&mut inbound(
            &zone,
            &broker.url(),
            &["--to", "PlantA", "--id", id],
        ))
    };
    let adapter = start("m-{payload.sequence}");
    broker.publish("plant/filler", r#"{"seq":1}"#);
    zone.wait_for_alert("quarantined");
    let rows = quarantine(&zone);
    assert!(rows.len() == 1 && rows[0].contains("sequence"), "{rows:?}");
    let id = rows[0].split_whitespace().next().unwrap();
    let kept = zone.ok(&["quarantine", "show", id]).json();
    assert_eq!(
        [&kept["topic"], &kept["payload"]],
        ["plant/filler", r#"{"seq":1}"#]
    );
    zone.run(&["quarantine", "retry", id]).refused("sequence");

    stop(adapter);
    let _adapter = start("m-{payload.seq}");
    zone.ok(&["quarantine", "retry", "--all"]);
    assert_eq!(ids(&zone.tail(&[])), ["m-1"]);
    assert!(quarantine(&zone).is_empty());
    wait_until("the alert to end", || zone.alerts().is_empty());
}

#[test]
fn a_trailing_nul_is_accepted_and_nan_is_blamed_on_not_being_json() {
    let (zone, broker) = (running(), Broker::open());
    let flags = ["--to", "PlantA", "--id", "m-{payload.seq}"];
    let _adapter = subscribed(&mut inbound(&zone, &broker.url(), &flags));
    broker.publish("plant/filler", r#"{"seq":1,"celsius":nan}"#);
    broker.publish("plant/filler", "{\"seq\":2}\0");

    assert_eq!(objects(&zone.wait_for_facts(1)), json!([{"seq": 2}]));
    zone.wait_for_alert("quarantined");
    let rows = quarantine(&zone);
    assert!(rows.len() == 1 && rows[0].contains("not JSON"), "{rows:?}");
}

#[test]
fn every_reading_is_stored_though_its_counter_wraps() {
    let (zone, broker) = (running(), Broker::open());
    let flags = ["--to", "PlantA", "--id", "{topic}/{payload.seq}"];
    let _adapter = subscribed(&mut inbound(&zone, &broker.url(), &flags));
    run(
        broker.tool("mosquitto_pub", "plant/filler").arg("-l"),
        readings(1..=200).repeat(3),
    )
    .success();

    let facts = zone.wait_for_facts(600);
    let mut counters = Vec::from_iter(facts.iter().map(|it| it["object"]["seq"].as_u64().unwrap()));
    counters.sort_unstable();
    assert!(counters.into_iter().eq((1..=200).flat_map(|seq| [seq; 3])));
    assert_eq!(
        ids(&facts).iter().filter(|id| id.contains('~')).count(),
        400
    );
    assert!(quarantine(&zone).is_empty());
}

#[test]
fn with_the_payloads_time_only_an_identical_repeat_is_a_duplicate() {
    let (zone, broker) = (running(), Broker::open());
    let flags = [
        "--to",
        "PlantA",
        "--id",
        "m-{payload.seq}",
        "--time",
        "payload.t",
    ];
    let _adapter = subscribed(&mut inbound(&zone, &broker.url(), &flags));
    let send =
        |seq: u64, t: u64| broker.publish("plant/filler", json!({"seq": seq, "t": t}).to_string());
    for t in [1_772_344_800, 1_772_344_800, 1_772_344_860, 1_772_344_860] {
        send(1, t);
    }
    zone.wait_for_facts(2);
    send(2, 1_772_344_920);

    let facts = zone.wait_for_facts(3);
    assert_eq!(
        Value::from_iter(facts.iter().map(|it| it["produced_at_unix_ms"].clone())),
        json!([
            1_772_344_800_000_u64,
            1_772_344_860_000_u64,
            1_772_344_920_000_u64
        ])
    );
    assert!(ids(&facts)[1].starts_with("m-1~"));
}

#[test]
fn a_retained_message_is_stored_once_and_clearing_it_is_no_fact() {
    let (zone, broker) = (
        running(),
        Broker::start("allow_anonymous true\nlog_type debug"),
    );
    let retain = |flags: &[&str]| {
        run(
            broker
                .tool("mosquitto_pub", "plant/valve")
                .arg("-r")
                .args(flags),
            "",
        )
        .success()
    };
    retain(&["-m", "open"]);
    let mut command = inbound(&zone, &broker.url(), FRESH_IDS);
    let adapter = subscribed(&mut command);
    assert_eq!(zone.wait_for_facts(1)[0]["labels"]["mqtt_retain"], "true");
    broker
        .process
        .wait_for_stderr("Received PUBACK from adapter");
    stop(adapter);

    let _adapter = subscribed(&mut command);
    retain(&["-n"]);
    assert_eq!(
        objects_until_now(&zone, &broker, "plant/valve"),
        json!(["open"])
    );
}
