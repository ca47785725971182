//! Signed facts from PlantA, proven at Enterprise, whatever IDMZ does between them.

mod exports;
mod honest;
mod liar;
mod lies;

use bsfg_tests::harness::*;
use serde_json::{Value, json};

/// Has `origin` sign for `destination`, and that trust it as soon as it can. Both are running.
pub fn require_evidence(origin: &Zone, destination: &Zone) {
    origin.ok(&["evidence", "sign", "--for", &destination.name]);
    wait_until("the first manifest", || {
        let trusted =
            destination.run(&["evidence", "trust", &origin.name, "--cert", &origin.cert()]);
        assert!(
            trusted.code == Some(0) || trusted.stderr.contains("--force"),
            "{}",
            trusted.stderr
        );
        trusted.code == Some(0)
    });
}

/// Three running zones, of which PlantA signs and Enterprise trusts it.
fn site() -> [Zone; 3] {
    let mut zones = three_zones();
    zones.iter_mut().for_each(Zone::start);
    require_evidence(&zones[0], &zones[2]);
    zones
}

fn step(batch: &str, number: u64) -> Value {
    let mut step = fact(&format!("{batch}-{number}"), "Enterprise");
    step["correlation_id"] = batch.into();
    step
}

/// What status says of the operational facts from trusted origins: proven, unproven, missing and waiting.
fn counts(zone: &Zone) -> Value {
    let status = zone.status();
    let mut rows = list(&status["evidence"]).iter();
    let row = rows
        .find(|it| it["role"] == "trusts" && it["stream"] == "operational")
        .unwrap();
    json!([
        row["proven"],
        row["unproven"],
        row["missing"],
        row["waiting"]
    ])
}

#[track_caller]
fn wait_for_counts(zone: &Zone, expected: [u64; 4]) {
    wait_until(&format!("the counts {expected:?} in {}", zone.name), || {
        counts(zone) == json!(expected)
    });
}

/// Waits for `count` facts, all of which must be proven, with none in doubt.
#[track_caller]
fn wait_for_proven(zone: &Zone, count: usize) -> Vec<Value> {
    let facts = zone.wait_for_facts(count);
    assert!(facts.iter().all(|fact| fact["proven"] == true), "{facts:?}");
    wait_until("nothing in doubt", || list(&counts(zone))[1..] == [0, 0, 0]);
    facts
}
