//! Status, metrics, health checks, and what is packaged with them.

use std::fs;
use std::process::Command;

use bsfg_tests::harness::{
    Outcome, Signal, Zone, bsfg, fact, facts, free_address, lines, link, repository, run, wait_for,
    wait_until,
};
use serde_json::{Value, json};

use super::{http, prometheus_tool, with};

/// A stopped zone, and the address of its metrics listener.
fn monitored(name: &str) -> (Zone, String) {
    let address = free_address().to_string();
    (Zone::init(name, None, &["--metrics", &address]), address)
}

fn get(address: &str, path: &str) -> (u16, String) {
    http(&format!("http://{address}/{path}"), &[])
}

#[track_caller]
fn sample(metrics: &str, series: &str) -> f64 {
    let value = metrics
        .lines()
        .find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    value
        .unwrap_or_else(|| panic!("no {series} in {metrics}"))
        .parse()
        .unwrap()
}

#[track_caller]
fn promtool(args: &[&str], input: &str) -> Outcome {
    let mut command = prometheus_tool("promtool");
    command.current_dir(repository().join("packaging/prometheus"));
    run(command.args(args), input).success()
}

fn log_of(zone: &Zone, outbox: Value) -> Value {
    let status = zone.status();
    let mut logs = status["logs"].as_array().unwrap().iter();
    logs.find(|log| log["stream"] == "operational" && log["outbox"] == outbox)
        .unwrap()
        .clone()
}

#[test]
fn after_an_outage_the_counts_are_the_tests_own() {
    let ((mut plant, address), mut dmz) = (monitored("PlantA"), Zone::listening("IDMZ"));
    link(&plant, &dmz);
    dmz.start();
    plant.start();
    plant.append(facts("early", 1..=30, "IDMZ"));
    wait_until("IDMZ's confirmation", || plant.confirmed_by("IDMZ") == 30);
    dmz.stop();
    plant.append(facts("early", 21..=42, "IDMZ"));
    let conflict = with(fact("early-1", "IDMZ"), json!({"object": 0}));
    plant.try_append(
        lines([
            conflict,
            fact("a", "Mars"),
            fact("b", "Mars"),
            fact("c", "PlantA"),
        ]),
        &[],
    );
    plant.ok(&["fetch", "--consumer", "m\"e\\s"]);
    plant.ok(&["confirm", "--consumer", "m\"e\\s", "1"]);
    let file = plant.scratch("report.txt");
    fs::write(&file, "passed").unwrap();
    plant.ok(&["object", "put", &file, "--bucket", "reports", "--key", "B1"]);

    let metrics = get(&address, "metrics").1;
    promtool(&["check", "metrics"], &metrics);
    for (series, count) in [
        (r#"bsfg_append_facts_total{status="appended"}"#, 43),
        (r#"bsfg_append_facts_total{status="duplicate"}"#, 10),
        (
            r#"bsfg_append_failures_total{code="conflicting_duplicate"}"#,
            1,
        ),
        (r#"bsfg_append_failures_total{code="no_route"}"#, 2),
        (r#"bsfg_append_failures_total{code="stream_full"}"#, 0),
        ("bsfg_confirm_requests_total", 1),
        ("bsfg_artifacts", 1),
        (r#"bsfg_link_waiting_facts{peer="IDMZ"}"#, 12),
        (
            r#"bsfg_head_offset{stream="operational",outbox="IDMZ"}"#,
            42,
        ),
        (
            r#"bsfg_frontier_offset{stream="operational",outbox="IDMZ",consumer=""}"#,
            30,
        ),
        (
            r#"bsfg_frontier_offset{stream="operational",outbox="",consumer="m\"e\\s"}"#,
            1,
        ),
    ] {
        assert_eq!(sample(&metrics, series), f64::from(count), "{series}");
    }
    assert!(sample(&metrics, r#"bsfg_replication_lag_seconds{peer="IDMZ"}"#) > 0.0);

    let rules = fs::read_to_string(repository().join("packaging/prometheus/rules.yml")).unwrap();
    let words = rules.split(|c: char| !c.is_alphanumeric() && c != '_');
    for name in words.filter(|word| word.starts_with("bsfg_")) {
        assert!(metrics.contains(name), "the rules use {name}");
    }

    dmz.start();
    wait_until("no lag", || {
        sample(
            &get(&address, "metrics").1,
            r#"bsfg_replication_lag_seconds{peer="IDMZ"}"#,
        ) == 0.0
    });
    assert_eq!(dmz.tail(&[]).len(), 42);
}

#[test]
fn every_call_is_counted_once_even_if_it_is_refused() {
    let (mut zone, address) = monitored("Lab");
    zone.start();
    let socket = zone.dir.join("bsfg.sock").display().to_string();
    let call = |method: &str, request: Value| {
        let url = format!("http://localhost/bsfg.v1.BoundaryService/{method}");
        http(
            &url,
            &["--unix-socket", &socket, "--json", &request.to_string()],
        )
        .0
    };
    let append = |stream, object| {
        let fact = json!({"subject": "s", "predicate": "p", "object_json": object});
        call(
            "AppendFact",
            json!({"stream": stream, "envelope": {"message_id": "m", "to_zone": "Lab"}, "fact": fact}),
        )
    };
    assert_eq!(
        [append("", "1"), append("", "{"), append("typo", "1")],
        [200, 400, 404]
    );
    assert_eq!([(); 2].map(|()| call("FetchFacts", json!({}))), [200; 2]);

    let metrics = get(&address, "metrics").1;
    for (series, count) in [
        ("bsfg_append_requests_total", 3),
        ("bsfg_append_latency_seconds_count", 2),
        (r#"bsfg_append_failures_total{code="invalid_fact"}"#, 1),
        (r#"bsfg_append_failures_total{code="unknown_stream"}"#, 1),
        ("bsfg_fetch_requests_total", 2),
    ] {
        assert_eq!(sample(&metrics, series), f64::from(count), "{series}");
    }
    assert!(!metrics.contains("typo"));
}

#[test]
fn a_full_log_is_unhealthy_until_it_drains() {
    let (mut zone, address) = monitored("Lab");
    zone.configure("[streams.operational]\ninbox = { max_bytes = \"64 KiB\" }");
    zone.start();
    assert_eq!(
        [get(&address, "healthz").0, get(&address, "readyz").0],
        [200, 200]
    );
    zone.ok(&["status", "--check"]);

    zone.try_append(facts("m", 1..=2000, "Lab"), &[])
        .refused("");
    let (code, why) = get(&address, "healthz");
    assert!(code == 503 && why.starts_with("stream_full"), "{why}");
    assert_eq!(get(&address, "readyz").0, 200);
    let check = zone.run(&["status", "--check"]);
    assert!(check.code == Some(1) && check.stdout.contains("stream_full"));
    let fill = r#"bsfg_store_buffer_fill_percent{stream="operational",outbox=""}"#;
    assert!(sample(&get(&address, "metrics").1, fill) > 80.0);

    zone.ok(&["fetch", "--consumer", "mes", "--all", "--confirm"]);
    assert_eq!(get(&address, "healthz").0, 200);
    assert_eq!(sample(&get(&address, "metrics").1, fill), 0.0);
}

#[test]
fn a_frozen_peer_is_unhealthy_and_its_lag_is_unknown() {
    let ((mut plant, address), mut dmz) = (monitored("PlantA"), Zone::listening("IDMZ"));
    link(&plant, &dmz);
    dmz.start();
    plant.start();
    let lag = || {
        sample(
            &get(&address, "metrics").1,
            r#"bsfg_replication_lag_seconds{peer="IDMZ"}"#,
        )
    };
    wait_until("no lag", || lag() == 0.0);
    dmz.gateway().signal(Signal::STOP);
    wait_until("an unknown lag", || lag().is_nan());
    assert_eq!(plant.status()["links"][0]["lag_seconds"], Value::Null);
    wait_until("ill health", || {
        get(&address, "healthz").1.starts_with("stalled")
    });
    dmz.gateway().signal(Signal::CONT);
    wait_until("health", || {
        get(&address, "healthz").0 == 200 && lag() == 0.0
    });
}

#[test]
fn status_tells_what_waits_and_when_there_will_be_no_room() {
    let (mut plant, dmz) = (Zone::new("PlantA"), Zone::listening("IDMZ"));
    link(&plant, &dmz);
    plant.start();
    plant.ok(&["consumer", "add", "mes"]);
    plant.append(facts("own", 1..=3, "PlantA"));
    let mut sent = 0;
    let outbox = wait_for("a rate", || {
        sent += 1;
        plant.append(facts("out", sent..=sent, "IDMZ"));
        Some(log_of(&plant, json!("IDMZ"))).filter(|log| log["seconds_left"].is_u64())
    });
    assert_eq!(outbox["consumers"][0]["unconfirmed"], sent);
    assert!(
        outbox["consumers"][0]["lag_seconds"].is_f64()
            && outbox["duplicate_horizon_seconds"].is_f64()
    );

    let text = plant.ok(&["status"]).stdout;
    let row = |start| {
        text.lines()
            .find(|line| line.starts_with(start))
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>()
    };
    assert_eq!(row("IDMZ")[..4], ["IDMZ", "down", "-", &sent.to_string()]);
    assert_eq!(row("mes")[..5], ["mes", "operational", "inbox", "0", "3"]);
}

#[test]
fn the_listener_moves_without_a_restart() {
    let ((mut zone, old), new) = (monitored("Lab"), free_address().to_string());
    zone.start();
    zone.edit_config(|text| text.replace(&old, &new));
    zone.gateway().signal(Signal::HUP);
    wait_until("the new listener", || get(&new, "readyz").0 == 200);
    assert_eq!([get(&old, "readyz").0, get(&new, "").0], [0, 404]);
}

#[test]
fn promtool_accepts_the_rules_and_they_fire() {
    promtool(&["check", "rules", "rules.yml"], "");
    promtool(&["test", "rules", "rules.test.yml"], "");
}

#[test]
fn bash_completes_commands() {
    let script = run(bsfg().args(["completions", "bash"]), "")
        .success()
        .stdout;
    let ask = "COMP_WORDS=(bsfg tr); COMP_CWORD=1; _bsfg bsfg tr bsfg; echo ${COMPREPLY[@]}";
    assert_eq!(
        run(&mut Command::new("bash"), format!("{script}\n{ask}"))
            .success()
            .stdout,
        "trace\n"
    );
}
