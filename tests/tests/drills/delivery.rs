//! Facts get through once and in order, whatever happens to the processes and links on the way.

use std::collections::HashMap;
use std::io::Write;
use std::{fs, thread};

use bsfg_tests::harness::*;
use bsfg_tests::proxy::{Direction, Proxy, Shape};
use serde_json::json;
use serde_json::value::RawValue;

/// The readings as (timestamp, value), exactly as written.
fn readings() -> Vec<(String, String)> {
    let text = fs::read_to_string(readings_file()).unwrap();
    let rows = text.lines().skip(1).map(|row| row.split_once(',').unwrap());
    rows.map(|(time, value)| (time.to_owned(), value.to_owned()))
        .collect()
}

fn reading_object((time, value): &(String, String)) -> String {
    format!(r#"{{"timestamp":"{time}","value":{value}}}"#)
}

fn reading_line(id: &str, reading: &(String, String)) -> String {
    let fields = r#""to_zone":"Enterprise","subject":"machine:PlantA/1","predicate":"measured""#;
    format!(
        "{{\"message_id\":\"{id}\",{fields},\"object\":{}}}\n",
        reading_object(reading)
    )
}

/// Each line's object as text, since parsing it would round the numbers.
pub fn raw_objects(lines: &str) -> Vec<String> {
    let object = |line| {
        serde_json::from_str::<HashMap<&str, &RawValue>>(line).unwrap()["object"]
            .get()
            .to_owned()
    };
    lines.lines().map(object).collect()
}

#[test]
fn real_readings_cross_three_zones_once_in_order_with_their_digits() {
    let readings = readings();
    assert_eq!(readings.len(), 22_695);
    let [mut plant, mut dmz, mut enterprise] = three_zones();
    plant.start();
    enterprise.start();
    let by_row: String = (1..)
        .zip(&readings)
        .map(|(row, reading)| reading_line(&format!("row-{row}"), reading))
        .collect();
    let first = plant.append(&by_row);
    assert!(first.iter().all(|result| result["status"] == "appended"));
    assert!(enterprise.tail(&[]).is_empty());

    dmz.start();
    assert_eq!(
        ids(&enterprise.wait_for_facts(22_695)),
        numbered("row", 1..=22_695)
    );
    let objects: Vec<_> = readings.iter().map(reading_object).collect();
    assert!(raw_objects(&enterprise.ok(&["tail"]).stdout) == objects);

    let again = plant.append(&by_row);
    assert_eq!(again.len(), first.len());
    for (again, first) in again.iter().zip(&first) {
        assert_eq!(
            (&again["status"], &again["offset"]),
            (&json!("duplicate"), &first["offset"])
        );
    }

    let by_time: String = readings
        .iter()
        .map(|reading| reading_line(&reading.0, reading))
        .collect();
    let results = plant
        .try_append(by_time, &[])
        .refused("22683 appended, 0 duplicate, 12 refused")
        .json_lines();
    assert_eq!(
        results
            .iter()
            .filter(|result| result["code"] == "conflicting_duplicate")
            .count(),
        12
    );
}

#[test]
fn killing_any_process_under_load_loses_and_repeats_nothing() {
    const ROUNDS: u64 = 15;
    const EACH: u64 = 400;
    let mut zones = three_zones();
    zones.iter_mut().for_each(Zone::start);
    let mut random = fastrand::Rng::with_seed(2);
    let mut acknowledged = HashMap::new();
    for round in 0..ROUNDS {
        let numbers = round * EACH + 1..=(round + 1) * EACH;
        let inputs = [
            (0, facts("up", numbers.clone(), "Enterprise")),
            (2, facts("down", numbers, "PlantA")),
        ];
        let mut appends = inputs
            .each_ref()
            .map(|(zone, _)| Process::spawn(&mut zones[*zone].command(&["append", "--json"])));
        // The kill falls while earlier lines are being stored and relayed, and later ones are still to come.
        for (append, (_, input)) in appends.iter_mut().zip(&inputs) {
            let mut lines = input.split_inclusive('\n');
            append
                .stdin()
                .write_all(lines.next().unwrap().as_bytes())
                .unwrap();
            wait_until("the first result", || !append.stdout().is_empty());
            for line in lines.take(random.usize(..EACH as usize)) {
                append.stdin().write_all(line.as_bytes()).unwrap();
            }
        }
        zones[random.usize(..3)].kill_and_restart();

        for (append, (zone, input)) in appends.into_iter().zip(&inputs) {
            let before = append.kill().stdout;
            let whole_lines = before
                .split_inclusive('\n')
                .filter(|line| line.ends_with('\n'));
            for result in
                whole_lines.map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap())
            {
                acknowledged.insert(result["message_id"].to_string(), result["offset"].clone());
            }
            for result in zones[*zone].append(input) {
                if let Some(offset) = acknowledged.get(&result["message_id"].to_string()) {
                    assert_eq!(
                        (&result["status"], &result["offset"]),
                        (&json!("duplicate"), offset)
                    );
                }
            }
        }
    }
    let all = ROUNDS * EACH;
    assert_eq!(
        ids(&zones[2].wait_for_facts(all as usize)),
        numbered("up", 1..=all)
    );
    assert_eq!(
        ids(&zones[0].wait_for_facts(all as usize)),
        numbered("down", 1..=all)
    );
    for zone in &zones {
        let alerts = zone.alerts();
        assert!(
            !alerts
                .iter()
                .any(|code| code == "gap" || code == "history_mismatch"),
            "{alerts:?}"
        );
    }
}

#[test]
fn a_second_gateway_on_the_same_folder_is_refused() {
    let mut zone = Zone::new("PlantA");
    zone.start();
    zone.run(&["run"]).refused("another gateway is running");
    assert_eq!(zone.append(facts("m", 1..=1, "PlantA"))[0]["offset"], 1);
}

#[test]
fn a_retry_after_a_restart_with_a_new_time_and_key_order_is_a_duplicate() {
    const THIRTY_DAYS_MS: u64 = 30 * 24 * 3600 * 1000;
    let line = |time: u64, object: &str| {
        format!(
            r#"{{"message_id":"m","to_zone":"PlantA","subject":"s","predicate":"p","produced_at_unix_ms":{time},"object":{object}}}"#
        )
    };
    let mut zone = Zone::new("PlantA");
    zone.start();
    zone.append(facts("before", 1..=2, "PlantA"));
    zone.append(line(1_000, r#"{"a":1.10,"b":{"x":"é","y":2}}"#));
    zone.kill_and_restart();

    let retry = zone.append(line(
        1_000 + THIRTY_DAYS_MS,
        r#"{ "b": {"y":2, "x":"\u00e9"}, "a": 1.10 }"#,
    ));
    assert_eq!(
        (&retry[0]["status"], &retry[0]["offset"]),
        (&json!("duplicate"), &json!(3))
    );
    zone.try_append(line(1_000, r#"{"a":1.1,"b":{"x":"é","y":2}}"#), &[])
        .refused("conflicting_duplicate");
    assert_eq!(zone.tail(&[])[2]["produced_at_unix_ms"], 1_000);
}

#[test]
fn a_peer_confirms_with_no_reader_and_holds_no_effect_back_for_its_cause() {
    let (mut plant, mut dmz) = (Zone::new("PlantA"), Zone::listening("IDMZ"));
    link(&plant, &dmz);
    plant.start();
    dmz.start();
    let mut effect = fact("effect", "IDMZ");
    effect["causation_id"] = json!("cause");
    plant.append(lines([effect]));
    wait_until("IDMZ's confirmation", || plant.confirmed_by("IDMZ") == 1);
    assert_eq!(ids(&dmz.tail(&[])), ["effect"]);

    plant.append(lines([fact("cause", "IDMZ")]));
    wait_until("IDMZ's confirmation", || plant.confirmed_by("IDMZ") == 2);
    assert_eq!(ids(&dmz.tail(&[])), ["effect", "cause"]);
    assert!(plant.tail(&[]).is_empty(), "a confirmation is not a fact");
}

fn through_proxy(transport: &str) -> (Zone, Zone, Proxy) {
    let (mut plant, mut dmz) = (Zone::new("PlantA"), Zone::listening("IDMZ"));
    plant.set(&format!("transport = '{transport}'"));
    let proxy = Proxy::start(dmz.address(), Shape::default());
    link_via(&plant, &dmz, proxy.address());
    dmz.start();
    plant.start();
    (plant, dmz, proxy)
}

#[test]
fn a_link_cut_at_each_step_drains_without_a_new_append() {
    const STEPS: u64 = 12;
    // One whole exchange, from the handshake to the last confirmation, gives the range to cut in.
    let exchange = |bytes_max: Option<u64>| {
        let (plant, dmz) = (&mut Zone::new("PlantA"), &mut Zone::listening("IDMZ"));
        let proxy = Proxy::start(
            dmz.address(),
            Shape {
                connection_bytes_max: bytes_max,
                ..Shape::default()
            },
        );
        plant.set("transport = 'tcp'");
        link_via(plant, dmz, proxy.address());
        plant.start();
        plant.append(facts("m", 1..=10, "IDMZ"));
        plant.stop();
        dmz.start();
        plant.start();
        let carried = || proxy.bytes(Direction::ToListener) + proxy.bytes(Direction::ToDialler);
        wait_until("the cut, or the end", || {
            bytes_max.is_some_and(|max| carried() >= max) || plant.confirmed_by("IDMZ") == 10
        });
        proxy.set(Shape::default());
        wait_until("the last confirmation", || plant.confirmed_by("IDMZ") == 10);
        assert_eq!(ids(&dmz.tail(&[])), numbered("m", 1..=10));
        carried()
    };
    let whole = exchange(None);
    thread::scope(|scope| {
        let early = (1..STEPS).map(|step| whole * step / STEPS);
        let in_the_confirmation = [20, 60, 100].map(|short| whole - short);
        for bytes_max in early.chain(in_the_confirmation) {
            scope.spawn(move || exchange(Some(bytes_max)));
        }
    });
}

#[test]
fn a_link_black_holed_one_way_drains_without_a_new_append() {
    let drill = |transport, direction| {
        let (plant, dmz, proxy) = through_proxy(transport);
        plant.append(facts("up", 1..=1, "IDMZ"));
        dmz.append(facts("down", 1..=1, "PlantA"));
        wait_until("both confirmations", || {
            plant.confirmed_by("IDMZ") == 1 && dmz.confirmed_by("PlantA") == 1
        });

        // One way this loses a page, and the other way a confirmation and the next fetch.
        proxy.set(Shape {
            black_hole: Some(direction),
            ..Shape::default()
        });
        plant.append(facts("up", 2..=50, "IDMZ"));
        dmz.append(facts("down", 2..=50, "PlantA"));
        proxy.cut();
        proxy.set(Shape::default());

        wait_until("both confirmations", || {
            plant.confirmed_by("IDMZ") == 50 && dmz.confirmed_by("PlantA") == 50
        });
        assert_eq!(ids(&dmz.tail(&[])), numbered("up", 1..=50));
        assert_eq!(ids(&plant.tail(&[])), numbered("down", 1..=50));
    };
    thread::scope(|scope| {
        for transport in ["quic", "tcp"] {
            for direction in [Direction::ToListener, Direction::ToDialler] {
                scope.spawn(move || drill(transport, direction));
            }
        }
    });
}

#[test]
fn a_gateway_with_an_unknown_key_gets_nothing() {
    let (mut plant, mut dmz) = (Zone::new("PlantA"), Zone::listening("IDMZ"));
    link(&plant, &dmz);
    let mut stranger = Zone::new("PlantA");
    stranger.add_peer(&dmz, &["--dial", &dmz.address().to_string()]);
    dmz.start();
    dmz.append(facts("secret", 1..=3, "PlantA"));
    stranger.start();
    stranger.append(facts("forged", 1..=3, "IDMZ"));
    stranger.wait_for_log("does not know this certificate");
    dmz.wait_for_log("is not trusted here");

    plant.start();
    assert_eq!(ids(&plant.wait_for_facts(3)), numbered("secret", 1..=3));
    assert!(stranger.tail(&[]).is_empty());
    assert!(dmz.tail(&[]).is_empty());
}
