//! The `opcua`, `modbus` and `sparkplug` inputs, against other people's implementations.

mod modbus;
mod opcua_outages;
mod opcua_security;
mod opcua_values;
mod sparkplug;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use bsfg_tests::equipment::{Equipment, Program};
use bsfg_tests::proxy::{Proxy, Shape};
use serde_json::json;

use super::inputs::{Origin, conforms};
use super::*;

#[test]
fn every_input_from_equipment_stores_or_reports_each_reading_whatever_stops() {
    side_by_side(&[
        ("opcua", || conforms(opcua_outages::Plc::start())),
        ("modbus", || conforms(modbus::Meter::start())),
        ("sparkplug", || conforms(sparkplug::EdgeNode::start())),
    ]);
}

/// A server behind a cable that can be pulled.
pub struct Wired {
    server: Equipment,
    cable: Proxy,
}

impl Wired {
    fn start(program: Program, settings: &[(&str, &str)]) -> Self {
        let server = Equipment::start(program, settings);
        let cable = Proxy::start(server.address, Shape::default());
        Self { server, cable }
    }

    fn set_up(&self, is_up: bool) {
        self.cable.set(if is_up {
            Shape::default()
        } else {
            Shape::down()
        });
        self.cable.cut();
    }

    fn set_frozen(&mut self, is_frozen: bool) -> bool {
        (self.server.process).signal(if is_frozen {
            Signal::STOP
        } else {
            Signal::CONT
        });
        true
    }
}

fn input(keys: &str) -> String {
    format!("[[inputs]]\nname = '{NAME}'\nto = 'PlantA'\n{keys}")
}

/// A zone whose input runs.
#[track_caller]
fn zone_reading(keys: &str) -> Zone {
    let zone = zone_with(&input(keys));
    wait_for_state(&zone, NAME, "running");
    zone
}

/// The objects of the facts whose subjects end so.
fn objects(zone: &Zone, point: &str) -> Vec<Value> {
    let facts = zone.tail(&[]).into_iter();
    let own = facts.filter(|it| text(&it["subject"]).ends_with(&format!("/{point}")));
    own.map(|it| it["object"].clone()).collect()
}

#[track_caller]
fn wait_for_value(zone: &Zone, point: &str, value: impl Into<Value>) -> Value {
    let value = value.into();
    wait_for(&format!("{value} at {point}"), || {
        objects(zone, point)
            .into_iter()
            .find(|it| it["value"] == value)
    })
}

/// The counter's value in a fact, once it has begun to count.
fn counted(fact: &Value) -> Option<u64> {
    let is_counter = text(&fact["subject"]).ends_with("/Counter");
    fact["object"]["value"]
        .as_u64()
        .filter(|&it| it > 0 && is_counter)
}

/// The counter's values, once `last` is among them.
#[track_caller]
fn counted_to(zone: &Zone, last: u64) -> Vec<u64> {
    wait_for(&format!("the counter's {last}"), || {
        let values = Vec::from_iter(zone.tail(&[]).iter().filter_map(counted));
        values.contains(&last).then_some(values)
    })
}

/// What the audit stream says was lost, once it has caught up with the alert.
fn losses(zone: &Zone) -> Vec<String> {
    let is_raised = zone.alerts().contains(&"lost_at_edge".into());
    let latest = is_raised.then(|| alert(zone, "lost_at_edge"));
    wait_for("the audit stream", || {
        let facts = zone.tail(&["--stream", "audit", "--predicate", "messages_lost"]);
        let losses = Vec::from_iter(
            facts
                .iter()
                .map(|it| text(&it["object"]["what"]).to_owned()),
        );
        let has = |alert: &String| losses.iter().any(|it| alert.contains(it));
        latest.as_ref().is_none_or(has).then_some(losses)
    })
}

fn span(loss: &str) -> Option<RangeInclusive<u64>> {
    let mut times = loss
        .split(' ')
        .filter_map(|word| word.parse::<jiff::Timestamp>().ok());
    let mut next = || Some(times.next()?.as_millisecond() as u64);
    Some(next()?..=next()?)
}

/// Requires that values were `read` once and in order, and that each one left out lies in a reported
/// span. Gives how many were left out.
#[track_caller]
pub fn lost(zone: &Zone, journal: &BTreeMap<u64, u64>, read: &[u64]) -> usize {
    assert!(read.is_sorted_by(|a, b| a < b), "{read:?}");
    assert!(read.iter().all(|it| journal.contains_key(it)), "{read:?}");
    let missing = journal.range(..read.last().unwrap());
    let missing = Vec::from_iter(missing.filter(|(value, _)| read.binary_search(value).is_err()));
    wait_until(&format!("reports that cover {missing:?}"), || {
        let spans = Vec::from_iter(losses(zone).iter().filter_map(|it| span(it)));
        (missing.iter()).all(|(_, time)| spans.iter().any(|it| it.contains(time)))
    });
    missing.len()
}

#[test]
fn mistakes_in_the_keys_are_refused_with_their_cause() {
    let (opcua, modbus) = (
        "kind = 'opcua'\nendpoint = 'plc'",
        "kind = 'modbus'\nendpoint = 'plc'",
    );
    let point = |keys| format!("{modbus}\npoints = [{{ name = 'p', table = 'Holding', {keys} }}]");
    for (keys, cause) in [
        (opcua.into(), "needs nodes, under or events"),
        (
            format!("{opcua}\nnodes = 'Line 1/Weight'"),
            "A path goes in under",
        ),
        (format!("{opcua}\nnodes = 'ns=2;é=1'"), "is no node id"),
        (
            format!("{opcua}\nunder = '/'\nsecurity = 'off'"),
            "encrypt, sign, none",
        ),
        (
            format!("{opcua}\nunder = '/'\nsubject = '{{tag}}'"),
            "nor {point}",
        ),
        (
            "kind = 'opcua'\nunder = '/'\nendpoint = 'opc.tcp://me:pw@plc'".into(),
            "keep credentials out",
        ),
        (modbus.into(), "needs `points`"),
        (point("address = 400001"), "400001 is 0"),
        (
            point("address = 65535, type = 'F32'"),
            "past the last address",
        ),
        (point("address = 0, type = 'real'"), "f32"),
        (point("address = 0, scaling = 2"), "scaling"),
        (point("address = 0, bit = 16"), "to 15"),
        (
            point("address = 0") + "\nbaud = 9600",
            "cannot be used with",
        ),
        (
            "kind = 'sparkplug'\nbroker = 'b'\nnodes = 'spBv1.0/#'".into(),
            "GROUP/NODE",
        ),
        (
            "kind = 'sparkplug'\nbroker = 'b'\nsubject = 'line:2'".into(),
            "put {point} in subject",
        ),
        (
            point("address = 0 }, { name = 'q', table = 'coil', address = 0")
                + "\nsubject = 'boiler:1'",
            "put {point} in subject",
        ),
    ] {
        let zone = Zone::new("PlantA");
        zone.configure(&input(&keys));
        zone.run(&["config", "check"]).refused(cause);
    }
}
