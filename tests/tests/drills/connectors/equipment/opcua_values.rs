//! Types, alarms and events, and browsing.

use super::*;

fn keys(server: std::net::SocketAddr, nodes: &str) -> String {
    format!("kind = 'opcua'\nendpoint = 'opc.tcp://{server}/'\nsecurity = 'None'\n{nodes}")
}

#[test]
fn pasted_lines_give_each_type_exactly_with_its_time_and_status() {
    let (server, mut zone) = (Equipment::start(Program::Asyncua, &[]), Zone::new("PlantA"));
    zone.configure(&input(&keys(server.address, "")));
    zone.run(&["connector", "browse", NAME, "Typs"])
        .refused("Types");
    let lines = zone
        .ok(&["connector", "browse", NAME, "/Objects/Types/"])
        .stdout;
    assert!(
        lines.contains("\"nsu=urn:plant;s=Int16\",  # Int16 = -87 (Int16)\n"),
        "{lines}"
    );
    assert!(!lines.contains('\x1b'));
    zone.configure(&lines);
    zone.start();
    let values = [
        ("Boolean", json!(true)),
        ("SByte", json!(-128)),
        ("Int16", json!(-87)),
        ("Int64", json!(i64::MIN)),
        ("UInt64", json!(u64::MAX)),
        ("Float", json!(0.1)),
        ("Double", json!(0.1 + 0.2)),
        ("NaN", json!("NaN")),
        ("Odd \"name\"\n\x1b[2J", json!("\x1b[31mred\n")),
        ("DateTime", json!("2026-03-01T06:00:00.123456Z")),
        ("Guid", json!("00000000-0000-0000-0000-000000000001")),
        ("ByteString", json!("AP8=")),
        ("LocalizedText", json!("Füller")),
        ("Long", (1u64 << 53..(1 << 53) + 5000).collect()),
        ("Matrix", json!([[1, 2, 3], [4, 5, 6]])),
        (
            "Structure",
            json!({"encoding": "i=886", "bytes": "AAAAAAAAAAAAAAAAAADwPw=="}),
        ),
    ];
    let facts = zone.wait_for_facts(values.len());
    for (point, value) in values {
        assert_eq!(objects(&zone, point)[0]["value"], value, "{point}");
    }
    let fact = facts
        .iter()
        .find(|it| it["subject"] == "point:far/Float")
        .unwrap();
    assert_eq!(fact["produced_at_unix_ms"], 1_772_344_800_123u64);
    assert_eq!(fact["predicate"], "measured");
    let object = json!({
        "node": "nsu=urn:plant;s=Float",
        "status": "UncertainSensorNotAccurate",
        "time": "2026-03-01T06:00:00.123456Z",
        "type": "Float",
        "value": 0.1,
    });
    assert_eq!(fact["object"], object);
}

#[test]
fn text_that_is_not_utf8_arrives_as_bytes_and_costs_no_other_value() {
    let mut server = Equipment::start(Program::Open62541, &[]);
    let zone = zone_reading(&keys(server.address, "under = 'Line 1/Filler'"));
    ["count 2", "latin", "count 2"]
        .into_iter()
        .for_each(|it| server.tell(it));
    assert_eq!(
        wait_for_value(&zone, "Line 1/Filler/Text", "MjAgsA==")["type"],
        "ByteString"
    );
    assert_eq!(counted_to(&zone, 4), [1, 2, 3, 4]);
    assert_eq!(losses(&zone), [""; 0]);
    // Where all nodes are read at once, it costs only its own.
    let shown = zone.ok(&["connector", "check", NAME]).stdout;
    assert_eq!(shown.matches("\"Good\"").count(), 2);
}

#[test]
fn a_folder_that_cannot_be_listed_raises_an_alert_and_costs_no_other() {
    let mut server = Equipment::start(Program::Asyncua, &[]);
    server.tell("close Types:BadUserAccessDenied");
    let zone = zone_reading(&keys(server.address, "under = '/'"));
    let wait_for_complaint = |words: &str| {
        wait_until(words, || alert(&zone, "connector_silent").contains(words));
    };
    wait_for_complaint("what is under Types (BadUserAccessDenied)");
    server.tell("count 1");
    wait_for_value(&zone, "Filler/Counter", 1);
    let said = zone.ok(&["connector", "browse", NAME]).stderr;
    assert!(said.contains("under Types (BadUserAccessDenied)"), "{said}");

    // One is found once it opens, and the other keeps the nodes that it had.
    server.tell("close Filler:BadInternalError");
    server.tell("close Types:Good");
    wait_for_value(&zone, "Types/Int16", -87);
    wait_for_complaint("what is under Filler (BadInternalError)");
    server.tell("count 1");
    assert_eq!(counted_to(&zone, 2), [1, 2]);

    server.tell("close Filler:Good");
    wait_until("the alert's end", || zone.alerts().is_empty());
}

#[test]
fn points_whose_subjects_are_too_long_are_stored_under_shortened_ones_that_differ() {
    let server = Equipment::start(Program::Asyncua, &[]);
    let nodes = "nodes = ['nsu=urn:plant;s=Int16', 'nsu=urn:plant;s=Int64']";
    let long = format!("{nodes}\nsubject = '{}{{point}}'", "é".repeat(254));
    let zone = zone_reading(&keys(server.address, &long));
    let facts = zone.wait_for_facts(2);
    let subjects = [0, 1].map(|at| text(&facts[at]["subject"]));
    assert_ne!(subjects[0], subjects[1]);
    assert!(subjects[0].starts_with(&("é".repeat(247) + "~")));
    assert_eq!(zone.alerts(), [""; 0]);
}

/// The objects of the events, once there are so many.
fn events(zone: &Zone, count: usize) -> Vec<Value> {
    let facts = zone.wait_for_facts(count).into_iter();
    facts
        .inspect(|it| assert_eq!(it["predicate"], "reported_event"))
        .map(|it| it["object"].clone())
        .collect()
}

#[test]
fn an_alarms_changes_arrive_once_across_a_kill() {
    let mut server = Equipment::start(Program::NodeOpcua, &[]);
    let mut zone = zone_reading(&keys(server.address, "events = 'Filler'"));
    server.tell("alarm on");
    zone.kill();
    server.tell("alarm off");
    zone.start();
    let states = events(&zone, 2)
        .into_iter()
        .map(|it| json!([it["condition"], it["message"], it["active"], it["severity"]]));
    assert_eq!(
        Value::from_iter(states),
        json!([["Jam", "Jam on", true, 700], ["Jam", "Jam off", false, 700]])
    );
}

#[test]
fn events_of_an_outage_come_from_history() {
    let mut plc = Wired::start(Program::Asyncua, &[("HISTORY", "100")]);
    let zone = zone_reading(&keys(plc.cable.address(), "events = 'Filler'"));
    plc.server.tell("event one");
    events(&zone, 1);
    plc.set_up(false);
    ["event two", "event three"]
        .into_iter()
        .for_each(|it| plc.server.tell(it));
    plc.set_up(true);
    events(&zone, 3);
    plc.server.tell("event four");
    let messages = Value::from_iter(events(&zone, 4).iter().map(|it| it["message"].clone()));
    assert_eq!(messages, json!(["one", "two", "three", "four"]));
    assert_eq!(losses(&zone), [""; 0]);
}
