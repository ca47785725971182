//! Seeing what happened: traces, status, metrics, the console, and the example that uses them.

mod browser;
mod console;
mod dashboard;
mod index;
mod monitoring;
mod release_engine;
mod trace;

use std::env;
use std::process::Command;

use bsfg_tests::harness::{Zone, repository, run};
use serde_json::{Value, json};

/// Markup, a terminal's escapes, and what would end a metric's label.
const HOSTILE: &str = "<img src=x onerror=alert(1)></svg>\u{1b}[2J\u{9b}31m\u{202e}\"\\\n";

/// A fact about batch B1, in the correlation `release`.
fn step(id: &str, cause: Option<&str>, to: &str) -> Value {
    json!({
        "message_id": id, "causation_id": cause, "correlation_id": "release", "to_zone": to,
        "subject": "batch:B1", "predicate": "step_completed", "object": {"step": id},
    })
}

/// `fact` with the members of `changes` put in.
fn with(mut fact: Value, changes: Value) -> Value {
    fact.as_object_mut()
        .unwrap()
        .extend(changes.as_object().unwrap().clone());
    fact
}

fn started(name: &str) -> Zone {
    let mut zone = Zone::new(name);
    zone.start();
    zone
}

#[track_caller]
fn trace(zone: &Zone, args: &[&str]) -> Value {
    zone.ok(&[&["trace", "--json"], args].concat()).json()
}

/// One text member of each element of a list.
#[track_caller]
fn each<'a>(list: &'a Value, member: &str) -> Vec<&'a str> {
    let elements = list.as_array().unwrap().iter();
    elements
        .map(|element| element[member].as_str().unwrap())
        .collect()
}

/// A program of Prometheus's. `tests/run` unpacks them, since installing their package would start a server.
fn prometheus_tool(name: &str) -> Command {
    let unpacked = repository().join("target/tools/usr/bin");
    let path = format!("{}:{}", env::var("PATH").unwrap(), unpacked.display());
    let mut command = Command::new(name);
    command.env("PATH", path);
    command
}

/// The status code and body of a request on loopback. The code is 0 if nothing answers.
fn http(url: &str, flags: &[&str]) -> (u16, String) {
    let mut curl = Command::new("curl");
    curl.args(["-s", "--noproxy", "*", "-w", "\n%{http_code}", url])
        .args(flags);
    let output = run(&mut curl, "").stdout;
    let (body, code) = output.rsplit_once('\n').unwrap();
    (code.parse().unwrap(), body.into())
}
