//! The MQTT connectors, against Mosquitto.

mod bridge;
mod crashes;
mod messages;
mod publishing;
mod sessions;
mod tls;

use std::fs;
use std::process::Command;

use bsfg_tests::harness::*;
use bsfg_tests::mosquitto::Broker;
use serde_json::{Value, json};

const FRESH_IDS: &[&str] = &["--to", "PlantA", "--fresh-id"];

fn inbound(zone: &Zone, url: &str, flags: &[&str]) -> Command {
    inbound_from(zone, url, &["plant/#"], flags)
}

fn inbound_from(zone: &Zone, url: &str, filters: &[&str], flags: &[&str]) -> Command {
    let mut command = zone.command(&["mqtt", "in", "--broker", url, "--client-id", "adapter"]);
    command
        .args(filters.iter().flat_map(|filter| ["--topic", filter]))
        .args(["--subject", "sensor:{topic.2}", "--predicate", "measured"])
        .args(flags);
    command
}

fn outbound(zone: &Zone, url: &str, flags: &[&str]) -> Command {
    let mut command = zone.command(&["mqtt", "out", "--broker", url, "--consumer", "office"]);
    command.args(flags);
    command
}

fn subscribed(command: &mut Command) -> Process {
    let adapter = Process::spawn(command);
    adapter.wait_for_stderr("subscribed to");
    adapter
}

fn readings(numbers: std::ops::RangeInclusive<u64>) -> String {
    lines(numbers.map(|seq| json!({"seq": seq, "celsius": 21.5})))
}

fn running() -> Zone {
    let mut zone = Zone::new("PlantA");
    zone.start();
    zone
}

fn stop(mut adapter: Process) {
    adapter.signal(Signal::TERM);
    adapter.finish().success();
}

fn objects(facts: &[Value]) -> Value {
    facts.iter().map(|fact| fact["object"].clone()).collect()
}

/// The objects of all facts, once a last message on `topic` shows that no earlier one is on its way.
fn objects_until_now(zone: &Zone, broker: &Broker, topic: &str) -> Value {
    broker.publish(topic, "end");
    wait_for("the last message", || {
        let facts = zone.tail(&[]);
        let (last, earlier) = facts.split_last()?;
        (last["object"] == "end").then(|| objects(earlier))
    })
}

fn wait_for_alert_saying(zone: &Zone, code: &str, words: &str) {
    wait_until(&format!("the alert {code} with {words:?}"), || {
        list(&zone.status()["alerts"])
            .iter()
            .any(|alert| alert["code"] == code && text(&alert["message"]).contains(words))
    });
}

/// The rows of `bsfg quarantine list`.
fn quarantine(zone: &Zone) -> Vec<String> {
    let table = zone.ok(&["quarantine", "list"]).stdout;
    table.lines().skip(1).map(String::from).collect()
}

fn wait_for_old_version_notice(zone: &Zone) {
    wait_until("a notice about MQTT 3.1.1", || {
        let notice = &zone.status()["connectors"][0]["notice"];
        notice.as_str().is_some_and(|it| it.contains("3.1.1"))
    });
}
