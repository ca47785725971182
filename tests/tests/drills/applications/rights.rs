//! A client reaches only what is its own.

use std::fs;

use bsfg_tests::harness::*;
use serde_json::json;

use super::{changed, consumer};
use crate::access::Gateway;

fn gateway() -> Gateway {
    let zone = Zone::new("PlantA");
    zone.add_peer(&Zone::new("IDMZ"), &[]);
    Gateway::start(zone)
}

#[test]
fn others_consumers_outboxes_and_the_audit_stream_must_be_named() {
    let mut gateway = gateway();
    let vendor = gateway.issue("vendor", &["--consume", "--append"]);
    let named = gateway.issue(
        "backup",
        &["--consume", "--consumer", "erp", "--consumer", "reserved"],
    );
    let auditor = gateway.issue(
        "auditor",
        &[
            "--consume",
            "--stream",
            "audit",
            "--stream",
            "operational",
            "--outbox",
            "IDMZ",
        ],
    );
    gateway
        .run(&vendor, &["append"], &facts("m", 1..=3, "PlantA"))
        .success();
    assert_eq!(gateway.zone.tail(&[])[0]["appended_by"], "client:vendor");
    gateway.zone.ok(&["consumer", "add", "erp"]);
    gateway
        .run(
            &vendor,
            &["fetch", "--consumer", "feed", "--limit", "1", "--confirm"],
            "",
        )
        .success();
    gateway.zone.kill_and_restart();

    gateway
        .run(&vendor, &["confirm", "--consumer", "feed", "2"], "")
        .success();
    for name in ["erp", "reserved", "auditor"] {
        gateway
            .run(&vendor, &["confirm", "--consumer", name, "3"], "")
            .refused("not its own");
    }
    gateway
        .run(&auditor, &["fetch", "--consumer", "feed"], "")
        .refused("not its own");
    assert_eq!(consumer(&gateway.zone, "erp")["cursor"], 0);
    gateway
        .run(&named, &["confirm", "--consumer", "erp", "3"], "")
        .success();
    for log in [["--stream", "audit"], ["--outbox", "IDMZ"]] {
        let tail = [&["tail"][..], &log].concat();
        gateway.run(&vendor, &tail, "").refused("forbidden");
        gateway.run(&auditor, &tail, "").success();
    }
    gateway
        .run(
            &vendor,
            &["append", "--stream", "audit"],
            &facts("m", 1..=1, "PlantA"),
        )
        .refused("forbidden");
}

#[test]
fn a_client_gets_only_artifacts_that_it_has_put_or_that_its_facts_list() {
    let mut gateway = gateway();
    let vendor = gateway.issue("vendor", &["--consume", "--append"]);
    let put = |name: &str| {
        let path = gateway.zone.scratch(name);
        fs::write(&path, name).unwrap();
        let stored = gateway
            .zone
            .ok(&["object", "put", &path, "--bucket", "b", "--key", name])
            .json();
        text(&stored["digest"]).to_owned()
    };
    let [inbound, outbound] = ["inbound", "outbound"].map(put);
    let listing = |id, to, digest: &str| lines([changed(id, to, json!({"artifacts": [digest]}))]);
    gateway
        .zone
        .append(listing("in", "PlantA", &inbound) + &listing("out", "IDMZ", &outbound));
    let own = gateway
        .run(&vendor, &["object", "put", "-"], "own")
        .success()
        .json();
    gateway.zone.kill_and_restart();

    let get = |which: &[&str]| {
        gateway.run(
            &vendor,
            &[&["object", "get", "--out", "-"], which].concat(),
            "",
        )
    };
    assert_eq!(get(&["--digest", &inbound]).success().stdout, "inbound");
    assert_eq!(
        get(&["--digest", text(&own["digest"])]).success().stdout,
        "own"
    );
    get(&["--digest", &outbound]).refused("missing_artifact");
    let [secret, absent] = ["outbound", "absent"].map(|key| {
        get(&["--bucket", "b", "--key", key])
            .refused("missing_artifact")
            .stderr
    });
    assert_eq!(secret, absent);
    gateway
        .run(&vendor, &["append"], &listing("theft", "PlantA", &outbound))
        .refused("missing_artifact");
    gateway
        .run(&vendor, &["append"], &listing("forward", "IDMZ", &inbound))
        .success();
}
