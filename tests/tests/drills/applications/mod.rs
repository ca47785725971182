//! What keeps producers, consumers and commands safe on default settings.

mod answers;
mod append;
mod consumers;
mod libraries;
mod rights;
mod workers;

use std::time::SystemTime;

use bsfg_tests::harness::{Zone, fact};
use serde_json::{Value, json};

fn running() -> Zone {
    let mut zone = Zone::new("PlantA");
    zone.start();
    zone
}

fn unix_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

/// A fact with the members of `changes` put in.
fn changed(id: &str, to: &str, changes: Value) -> Value {
    let mut fact = fact(id, to);
    (fact.as_object_mut().unwrap()).extend(changes.as_object().unwrap().clone());
    fact
}

/// A fact that was produced `age_ms` ago. It is valid for a minute if that is any time at all, and
/// otherwise for longer than a test takes.
pub fn command(id: &str, to: &str, age_ms: u64) -> Value {
    let valid_for_ms = if age_ms > 0 { 60_000 } else { 3_600_000 };
    changed(
        id,
        to,
        json!({"produced_at_unix_ms": unix_ms() - age_ms, "valid_for_ms": valid_for_ms}),
    )
}

/// An inbox consumer's row of the status, or null.
fn consumer(zone: &Zone, name: &str) -> Value {
    let consumers = zone.status()["logs"][0]["consumers"].take();
    let found = consumers
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["name"] == name);
    found.cloned().unwrap_or_default()
}
