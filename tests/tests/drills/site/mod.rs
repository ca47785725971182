//! Sites of several plants.

mod alerts;
mod configuration;
mod fleet;
mod holds;
mod peers;
mod plants;
mod remedies;

use bsfg_tests::harness::{Zone, list, text, wait_for};
use serde_json::Value;

/// Waits for an alert whose message has `words`, and gives the message.
#[track_caller]
fn alert_saying(zone: &Zone, code: &str, words: &str) -> String {
    wait_for(&format!("{code} with {words:?} in {}", zone.name), || {
        let status = zone.status();
        let alerts = list(&status["alerts"]).iter();
        let mut messages = (alerts.filter(|alert| alert["code"] == code))
            .map(|alert| text(&alert["message"]).to_owned());
        messages.find(|message| message.contains(words))
    })
}

/// The starts and ends of the alerts with `code`, as the audit inbox of `zone` has them.
fn notices(zone: &Zone, code: &str) -> Vec<Value> {
    let mut facts = zone.tail(&["--stream", "audit"]);
    facts
        .retain(|fact| fact["object"]["code"] == code && fact["predicate"] != "alert_acknowledged");
    facts
}

fn config_text(zone: &Zone) -> String {
    std::fs::read_to_string(zone.dir.join("bsfg.toml")).unwrap()
}

#[track_caller]
fn assert_says(printed: &str, words: &str) {
    assert!(printed.contains(words), "no {words:?} in: {printed}");
}
