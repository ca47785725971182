//! Instruments that send text, on a Linux node.

use std::fs;
use std::io::Write;

use bsfg_tests::harness::{Zone, fact, lines, wait_for, wait_until};
use serde_json::json;

use super::{Node, ask, link_of, wait_for_commands};

const LINES: [&str; 6] = [
    "--instrument",
    "lines",
    "--subject",
    "scanner:1",
    "--predicate",
    "read",
];

#[test]
fn lines_become_facts_that_stay_text_and_lost_ones_raise_an_alert() {
    let mut plant = Zone::new("PlantA");
    let device = Node::add(&plant, "scanner", &LINES);
    // A new key keeps what the instrument was given.
    plant.ok(&[
        "device",
        "replace",
        "scanner",
        "--out",
        &plant.scratch("scanner"),
    ]);
    let mut node = device.start(&plant);
    let input = b"0104012345\x1d10AB\r\n40\x0012\r\n\x1b[2J\x9b1m\r";
    node.stdin().write_all(input).unwrap();
    plant.start();

    let objects: Vec<_> = (plant.wait_for_facts(2).iter())
        .map(|it| it["object"].clone())
        .collect();
    assert_eq!(
        objects,
        [
            json!({"text": "0104012345\x1d10AB"}),
            json!({"text": "\x1b[2J\u{9b}1m"})
        ]
    );
    assert!(!plant.ok(&["tail"]).stdout.contains('\x1b'));
    assert_eq!(node.stdout(), "");
    plant.wait_for_alert("lost_at_edge");
    let message = plant.status()["alerts"][0]["message"].to_string();
    assert!(
        message.contains("errors on its instrument port; 1 in"),
        "{message}"
    );
    let audited = wait_for("the audit fact", || {
        let mut audit = plant.tail(&["--stream", "audit"]).into_iter();
        audit.find(|fact| fact["predicate"] == "messages_lost")
    });
    assert_eq!(audited["object"]["cause"], "garbled", "{audited}");
}

#[test]
fn a_line_that_stops_halfway_raises_an_alert_and_is_not_joined_to_the_next() {
    let mut plant = Zone::new("PlantA");
    let flags = [&LINES[..], &["--pause-max", "1s"]].concat();
    let device = Node::add(&plant, "scale", &flags);
    plant.start();
    let mut node = device.start(&plant);
    node.stdin().write_all(b"12").unwrap();
    plant.wait_for_alert("lost_at_edge");
    node.stdin().write_all(b"4.5 kg\n7.5 kg\n").unwrap();
    assert_eq!(plant.wait_for_facts(1)[0]["object"]["text"], "7.5 kg");
}

#[test]
fn reload_says_that_an_edited_instrument_needs_a_new_block() {
    let mut plant = Zone::new("PlantA");
    Node::add(&plant, "scanner", &LINES);
    plant.start();
    let path = plant.dir.join("bsfg.toml");
    let edited = (fs::read_to_string(&path).unwrap()).replace("scanner:1", "scanner:2");
    fs::write(&path, edited).unwrap();
    let said = plant.ok(&["reload"]).stderr;
    let command = r#"`bsfg device replace "PlantA/scanner" "#;
    assert!(said.contains(command), "{said}");
    assert_eq!(plant.ok(&["reload"]).stderr, "bsfg.toml is in force\n");
}

#[test]
fn an_instrument_that_ignores_its_polls_stops_the_device_until_it_answers() {
    let mut plant = Zone::new("PlantA");
    let device = Node::add(
        &plant,
        "scale",
        &[&LINES[..], &["--poll", r"\x1bP"]].concat(),
    );
    plant.start();
    let mut node = device.start(&plant);
    plant.wait_for_alert("device_stopped");
    assert!(node.stdout().starts_with("\x1bP\r\n\x1bP\r\n"));
    wait_until("the alert to clear", || {
        writeln!(node.stdin(), "12.5 kg").unwrap();
        plant.alerts().is_empty()
    });
}

#[test]
fn settings_that_no_port_can_follow_are_refused() {
    let plant = Zone::new("PlantA");
    let (block, long) = (plant.scratch("block"), "x".repeat(500));
    let add = [
        "device",
        "add",
        "scale",
        "--serial",
        "/dev/null",
        "--to",
        "PlantA",
        "--out",
        &block,
    ];
    for (flags, rule) in [
        (["--data-bits", "7"], "7 with even or odd parity"),
        (["--instrument-baud", "300"], "1200 to 1000000"),
        (["--poll", r"S\q"], "escapes"),
        (["--poll-every", "1s"], "needs a `poll`"),
        (["--pause-max", "1ms"], "100 ms to 49 days"),
        (["--poll", &long], "exceeds 512 bytes"),
    ] {
        plant
            .run(&[&add[..], &LINES, &flags].concat())
            .refused(rule);
    }
    plant
        .run(&[&add[..], &["--subject", "s"]].concat())
        .refused("of the kind `lines`");
    assert!(!fs::exists(&block).unwrap());
}

#[test]
fn a_command_that_expires_on_the_device_is_reported_by_its_gateway() {
    let mut plant = Zone::new("PlantA");
    let device = Node::add(&plant, "filler", &[]);
    plant.start();
    let mut node = device.start(&plant);
    plant.append(lines([fact("first", "PlantA/filler")]));
    wait_for_commands(&mut node);
    wait_until("its report", || {
        link_of(&plant, "PlantA/filler").get("device").is_some()
    });
    // It goes straight to the device's own inbox, so no gateway can have judged it.
    let late = crate::applications::command("late", "PlantA/filler", 120_000);
    assert_eq!(ask(&mut node, late)["status"], "appended");
    assert_eq!(
        ask(&mut node, json!({"op": "fetch"}))["gap"]["reason"],
        "expired"
    );
    plant.wait_for_alert("expired");
}
