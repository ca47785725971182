//! The session that the broker keeps for an input, and the version of MQTT.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::thread;

use super::*;

#[test]
fn both_adapters_outlast_the_broker_and_a_lost_session_is_reported() {
    let (zone, broker) = (running(), Broker::open());
    let adapter = subscribed(&mut inbound(
        &zone,
        &broker.url(),
        &["--to", "PlantA", "--fresh-id"],
    ));
    let out = [
        "mqtt",
        "out",
        "--broker",
        &broker.url(),
        "--consumer",
        "c",
        "--topic",
        "out/{subject}",
        "--object-only",
    ];
    let publisher = Process::spawn(&mut zone.command(&out));
    publisher.wait_for_stderr("connected");

    let broker = broker.restart();
    adapter.wait_for_stderr("lost this session");
    zone.wait_for_alert("lost_at_edge");
    broker.process.wait_for_stderr("plant/#");
    let subscriber = broker.subscribe("out/+", &["-v", "-C", "1"]);
    broker.publish("plant/$1", "1.10");
    assert_eq!(subscriber.finish().stdout, "out/sensor:%241 1.10\n");
}

#[test]
fn topics_that_are_no_longer_configured_are_not_stored_even_if_queued() {
    let (zone, broker) = (running(), Broker::open());
    stop(subscribed(&mut inbound(&zone, &broker.url(), FRESH_IDS)));
    broker.publish("plant/recipes", "queued secret");
    broker.publish("plant/filler", "queued");

    let _adapter = subscribed(&mut inbound_from(
        &zone,
        &broker.url(),
        &["plant/filler"],
        FRESH_IDS,
    ));
    broker.publish("plant/recipes", "secret");
    assert_eq!(
        objects_until_now(&zone, &broker, "plant/filler"),
        json!(["queued"])
    );
    assert!(quarantine(&zone).is_empty());
}

#[test]
fn a_second_client_with_the_same_id_is_named() {
    let (zones, broker) = ([running(), running()], Broker::open());
    let _adapters = zones
        .each_ref()
        .map(|zone| Process::spawn(&mut inbound(zone, &broker.url(), FRESH_IDS)));
    wait_until("status to name the client id", || {
        zones.iter().any(|zone| {
            zone.ok(&["status"])
                .stdout
                .contains("the client id \"adapter\"")
        })
    });
}

#[test]
fn the_subscription_is_made_again_when_the_broker_goes_back_to_an_older_session() {
    let zone = running();
    let saved = zone.scratch("mosquitto.db");
    let mut broker = Broker::start(&format!(
        "allow_anonymous true\npersistence true\npersistence_location {}",
        zone.scratch("")
    ));
    let url = broker.url();
    stop(subscribed(&mut inbound_from(
        &zone,
        &url,
        &["plant/filler"],
        FRESH_IDS,
    )));
    broker.process.signal(Signal::USR1);
    wait_until("the broker to save its sessions", || {
        Path::new(&saved).exists()
    });
    let adapter = subscribed(&mut inbound_from(
        &zone,
        &url,
        &["plant/filler", "plant/capper"],
        FRESH_IDS,
    ));

    let broker = broker.restart();
    wait_until("another subscription", || {
        adapter.stderr().matches("subscribed to").count() == 2
    });
    broker.publish("plant/capper", "7");
    assert_eq!(objects(&zone.wait_for_facts(1)), json!([7]));
    assert!(!adapter.stderr().contains("lost this session"));
}

/// Answers version 5 with `refusal` and hangs up. Passes other connections on to `broker`.
fn only_old_version(broker: SocketAddr, refusal: &'static [u8]) -> String {
    const CONNECTIONS_MAX: usize = 20;
    let address = free_address();
    let listener = TcpListener::bind(address).unwrap();
    let serve = move |mut client: TcpStream| {
        let mut connect = vec![0; 2];
        client.read_exact(&mut connect)?;
        connect.resize(2 + usize::from(connect[1]), 0);
        client.read_exact(&mut connect[2..])?;
        if connect[8] == 5 {
            return client.write_all(refusal);
        }
        let mut server = TcpStream::connect(broker)?;
        server.write_all(&connect)?;
        for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
            thread::spawn(move || {
                _ = io::copy(&mut from, &mut to);
                to.shutdown(Shutdown::Both)
            });
        }
        Ok(())
    };
    thread::spawn(move || {
        for client in listener.incoming().take(CONNECTIONS_MAX) {
            _ = client.and_then(serve);
        }
    });
    format!("mqtt://{address}")
}

#[test]
fn a_broker_without_version_5_is_spoken_to_in_the_old_one() {
    for refusal in [&[0x20, 2, 0, 1][..], &[]] {
        let (zone, broker) = (running(), Broker::open());
        let url = only_old_version(broker.address, refusal);
        let _adapter = subscribed(&mut inbound(&zone, &url, FRESH_IDS));
        broker.publish("plant/filler", "7");
        assert_eq!(objects(&zone.wait_for_facts(1)), json!([7]));
        wait_for_old_version_notice(&zone);
    }
}
