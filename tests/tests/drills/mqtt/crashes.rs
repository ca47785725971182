//! Adapters and gateways that are killed, frozen or full.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;

use super::*;

#[test]
fn twenty_thousand_messages_cross_once_while_adapters_and_gateways_are_killed() {
    const ALL: u64 = 20_000;
    let (plant_broker, office_broker) = (Broker::open(), Broker::open());
    let [mut plant, mut dmz, mut enterprise] = three_zones();
    [&mut dmz, &mut plant, &mut enterprise]
        .into_iter()
        .for_each(Zone::start);
    let subscriber = office_broker.subscribe("facts/#", &[]);
    let mut commands = [
        inbound(
            &plant,
            &plant_broker.url(),
            &["--to", "Enterprise", "--id", "m-{payload.seq}"],
        ),
        enterprise.command(&[
            "mqtt",
            "out",
            "--broker",
            &office_broker.url(),
            "--consumer",
            "office",
            "--topic",
            "facts/{subject}",
        ]),
    ];
    let mut adapters = [
        subscribed(&mut commands[0]),
        Process::spawn(&mut commands[1]),
    ];
    let mut publisher =
        Process::spawn(plant_broker.tool("mosquitto_pub", "plant/filler").arg("-l"));

    let mut random = fastrand::Rng::with_seed(9);
    for (round, first) in (1..=ALL).step_by(1_000).enumerate() {
        publisher
            .stdin()
            .write_all(readings(first..=first + 999).as_bytes())
            .unwrap();
        // Somewhere in this thousand, so that the kill finds messages in flight.
        let moment = (first + random.u64(..500)).to_string();
        wait_until("some of them", || {
            !plant
                .run(&["tail", "--outbox", "IDMZ", "--from", &moment])
                .stdout
                .is_empty()
        });
        match round % 5 {
            0 | 2 => plant.kill_and_restart(),
            1 => enterprise.kill_and_restart(),
            _ => {}
        }
        let victim = usize::from(random.u8(..3) == 0);
        adapters[victim].signal(Signal::KILL);
        adapters[victim] = Process::spawn(&mut commands[victim]);
    }

    let mut arrived = ids(&enterprise.wait_for_facts(ALL as usize));
    let expected = BTreeSet::from_iter(numbered("m", 1..=ALL));
    arrived.sort();
    assert!(
        arrived.iter().eq(&expected),
        "{} facts arrived",
        arrived.len()
    );
    wait_until("the last confirmation", || {
        enterprise
            .ok(&["fetch", "--consumer", "office", "--limit", "1"])
            .stdout
            .is_empty()
    });
    wait_until("the subscriber to have them all", || {
        let received = subscriber.stdout();
        let facts: Vec<Value> = received
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect();
        BTreeSet::from_iter(ids(&facts)) == expected
    });
}

#[test]
fn a_full_log_or_a_missing_route_leaves_messages_with_the_broker() {
    let (mut zone, broker) = (Zone::new("PlantA"), Broker::open());
    zone.configure("[streams.operational.inbox]\nmax_bytes = '64 KiB'");
    zone.start();
    let misrouted = subscribed(&mut inbound(
        &zone,
        &broker.url(),
        &["--to", "Mars", "--fresh-id"],
    ));
    run(
        broker.tool("mosquitto_pub", "plant/filler").arg("-l"),
        readings(1..=1_500),
    )
    .success();
    misrouted.finish().refused("no_route");

    let adapter = Process::spawn(&mut inbound(
        &zone,
        &broker.url(),
        &["--to", "PlantA", "--fresh-id"],
    ));
    adapter.wait_for_stderr("stream_full");
    let mut read = Vec::new();
    wait_until("every message", || {
        let page = zone
            .ok(&["fetch", "--consumer", "c", "--all", "--confirm"])
            .json_lines();
        read.extend(
            page.iter()
                .map(|fact| fact["object"]["seq"].as_u64().unwrap()),
        );
        read.len() >= 1_500
    });
    read.sort_unstable();
    assert!(read.into_iter().eq(1..=1_500));
}

/// Returns once the broker has dropped a client for silence.
fn outlast_keep_alive(broker: &Broker) {
    let mut silent = TcpStream::connect(broker.address).unwrap();
    silent.set_read_timeout(Some(PATIENCE)).unwrap();
    silent
        .write_all(b"\x10\x0d\0\x04MQTT\x04\x02\0\x0a\0\x01s")
        .unwrap();
    let mut answer = Vec::new();
    silent.read_to_end(&mut answer).unwrap();
    assert_eq!(answer, [0x20, 2, 0, 0]);
}

fn connection_outlasts(leave: fn(&mut Zone), come_back: fn(&mut Zone)) {
    let mut zone = running();
    let broker = Broker::start("allow_anonymous true\nmax_keepalive 10\nlog_type notice");
    let _adapter = subscribed(&mut inbound(&zone, &broker.url(), FRESH_IDS));
    leave(&mut zone);
    run(
        broker.tool("mosquitto_pub", "plant/filler").arg("-l"),
        lines((1..=300).map(Value::from)),
    )
    .success();
    outlast_keep_alive(&broker);
    come_back(&mut zone);

    assert_eq!(
        objects_until_now(&zone, &broker, "plant/filler"),
        Value::from_iter(1..=300)
    );
    assert_eq!(broker.process.stderr().matches(" as adapter ").count(), 1);
}

#[test]
fn the_broker_connection_stays_up_while_the_gateway_is_away() {
    connection_outlasts(Zone::kill, Zone::start);
}

#[test]
fn the_broker_connection_stays_up_while_the_gateway_is_frozen() {
    connection_outlasts(
        |zone| zone.gateway().signal(Signal::STOP),
        |zone| zone.gateway().signal(Signal::CONT),
    );
}

#[test]
fn a_killed_adapter_is_an_alert_until_it_is_forgotten() {
    let (mut zone, broker) = (running(), Broker::open());
    subscribed(&mut inbound(&zone, &broker.url(), FRESH_IDS)).kill();
    wait_for_alert_saying(&zone, "connector_stopped", "mqtt-in-adapter");
    zone.kill_and_restart();
    wait_for_alert_saying(&zone, "connector_stopped", "mqtt-in-adapter");

    zone.ok(&["connector", "forget", "mqtt-in-adapter"]);
    wait_until("the alert to end", || zone.alerts().is_empty());
    assert!(list(&zone.status()["connectors"]).is_empty());
}
