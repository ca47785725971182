//! Blocked, slow, long and silent paths between real gateways.

use std::net::{TcpListener, UdpSocket};
use std::thread;
use std::time::Duration;

use bsfg_tests::harness::{
    Signal, Zone, fact, facts, ids, lines, link, link_via, numbered, wait_until,
};
use bsfg_tests::proxy::{Direction, Proxy, Shape};
use serde_json::Value;

pub const TRANSPORTS: [&str; 2] = ["quic", "tcp"];

/// Runs the cases side by side, since they mostly wait.
pub fn each<T: Send>(cases: impl IntoIterator<Item = T>, drill: impl Fn(T) + Sync) {
    thread::scope(|scope| {
        for case in cases {
            scope.spawn(|| drill(case));
        }
    });
}

/// What status says of the link to `peer`.
pub fn link_status(zone: &Zone, peer: &str) -> Value {
    let status = zone.status();
    let links = status["links"].as_array().expect("status has `links`");
    links
        .iter()
        .find(|link| link["peer"] == peer)
        .expect("a link for each peer")
        .clone()
}

#[track_caller]
pub fn wait_for_transport(zone: &Zone, peer: &str, transport: &str) {
    wait_until(&format!("a link over {transport}"), || {
        link_status(zone, peer)["transport"] == transport
    });
}

#[track_caller]
pub fn wait_for_error(zone: &Zone, peer: &str, words: &str) {
    wait_until(&format!("{words:?} as the link's error"), || {
        link_status(zone, peer)["last_error"]
            .as_str()
            .is_some_and(|error| error.contains(words))
    });
}

/// Sends one more fact, and requires that `to` then holds just the first `count`, in order.
#[track_caller]
pub fn flows(from: &Zone, to: &Zone, count: u64) {
    from.append(facts(&from.name, count..=count, &to.name));
    assert_eq!(
        ids(&to.wait_for_facts(count as usize)),
        numbered(&from.name, 1..=count)
    );
}

/// A plant that dials a DMZ through a proxy. Both are stopped.
pub fn shaped(transport: &str, shape: Shape) -> (Zone, Zone, Proxy) {
    let (plant, dmz) = (Zone::new("PlantA"), Zone::listening("IDMZ"));
    let proxy = Proxy::start(dmz.address(), shape);
    link_via(&plant, &dmz, proxy.address());
    plant.ok(&["peer", "set", "IDMZ", "--transport", transport]);
    (plant, dmz, proxy)
}

/// Facts that compression shrinks by a quarter at most.
pub fn padded(ids: &[String], bytes: usize) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    lines(ids.iter().map(|id| {
        let mut fact = fact(id, "IDMZ");
        fact["object"] = (0..bytes)
            .map(|_| random.alphanumeric())
            .collect::<String>()
            .into();
        fact
    }))
}

#[test]
fn link_uses_whichever_transport_gets_through() {
    let no_udp = Shape {
        block_udp: true,
        ..Shape::default()
    };
    let no_tcp = Shape {
        block_tcp: true,
        ..Shape::default()
    };
    let only_handshakes = Shape {
        udp_bytes_max: Some(3000),
        ..Shape::default()
    };
    let mtu = |mtu| Shape {
        mtu: Some(mtu),
        ..Shape::default()
    };
    // QUIC needs datagrams of 1,200 bytes, which is 1,228 with their headers.
    let cases = [
        (no_udp, "tcp"),
        (no_tcp, "quic"),
        (only_handshakes, "tcp"),
        (mtu(1220), "tcp"),
        (mtu(1228), "quic"),
    ];
    each(cases, |(shape, transport)| {
        let (mut plant, mut dmz, proxy) = shaped("auto", Shape::down());
        dmz.start();
        plant.start();
        let sent = numbered("out", 1..=200);
        plant.append(padded(&sent, 2000));
        wait_until("an attempt over each transport", || {
            proxy.connections() >= 2
        });
        proxy.set(shape);
        assert_eq!(ids(&dmz.wait_for_facts(sent.len())), sent);
        flows(&dmz, &plant, 1);
        wait_for_transport(&plant, "IDMZ", transport);
    });
}

#[test]
fn link_returns_to_quic_and_leaves_it_again() {
    let no_udp = Shape {
        block_udp: true,
        ..Shape::default()
    };
    let (mut plant, mut dmz, proxy) = shaped("auto", no_udp);
    dmz.start();
    plant.start();
    for (count, (shape, transport)) in
        (1..).zip([(no_udp, "tcp"), (Shape::default(), "quic"), (no_udp, "tcp")])
    {
        proxy.set(shape);
        flows(&plant, &dmz, count);
        flows(&dmz, &plant, count);
        wait_for_transport(&plant, "IDMZ", transport);
        wait_for_transport(&dmz, "PlantA", transport);
    }
    assert!(!dmz.alerts().contains(&"cloned_zone".into()));
}

#[test]
fn host_names_and_ipv6_addresses_are_dialled() {
    // These two addresses are shared with the whole machine, so the port has to be looked for.
    let mut ports = 10_000 + (std::process::id() % 900) as u16 * 10..20_000;
    for (ip, host) in [("127.0.0.1", "localhost"), ("[::1]", "[::1]")] {
        let is_free = |port: &u16| {
            TcpListener::bind(format!("{ip}:{port}")).is_ok()
                && UdpSocket::bind(format!("{ip}:{port}")).is_ok()
        };
        let port = ports
            .find(is_free)
            .unwrap_or_else(|| panic!("cannot listen on {ip}"));
        let mut dmz = Zone::init("IDMZ", Some(format!("{ip}:{port}").parse().unwrap()), &[]);
        dmz.start();
        each(TRANSPORTS, |transport| {
            let mut plant = Zone::new(transport);
            dmz.add_peer(&plant, &[]);
            plant.add_peer(
                &dmz,
                &[
                    "--dial",
                    &format!("{host}:{port}"),
                    "--transport",
                    transport,
                ],
            );
            plant.start();
            flows(&dmz, &plant, 1);
        });
    }
}

#[test]
fn slow_link_commits_progress_though_no_connection_lasts_a_page() {
    each(TRANSPORTS, |transport| {
        let shape = Shape {
            bits_per_second: Some(9600),
            delay: Duration::from_millis(50),
            ..Shape::default()
        };
        let (mut plant, mut dmz, proxy) = shaped(transport, shape);
        plant.start();
        let sent = numbered("out", 1..=2000);
        plant.append(padded(&sent, 100));
        dmz.start();
        let first = dmz.wait_for_facts(1).len();
        let connections = proxy.connections();
        proxy.cut();
        wait_until("a new connection", || proxy.connections() > connections);
        let kept = dmz.tail(&[]).len();
        assert!(first <= kept && dmz.wait_for_facts(kept + 1).len() < sent.len());
        proxy.set(Shape::default());
        assert_eq!(ids(&dmz.wait_for_facts(sent.len())), sent);
    });
}

#[test]
fn backlog_on_a_long_path_does_not_hold_up_another_stream() {
    each(TRANSPORTS, |transport| {
        let (mut plant, mut dmz, proxy) = shaped(transport, Shape::satellite());
        plant.start();
        let backlog = numbered("bulk", 1..=300);
        plant.append(padded(&backlog, 100_000));
        dmz.start();
        wait_until("the path to fill", || {
            proxy.bytes(Direction::ToListener) > 3_000_000
        });
        plant
            .try_append(facts("urgent", 1..=1, "IDMZ"), &["--stream", "documents"])
            .success();
        dmz.wait_for_facts_in(&["--stream", "documents"], 1);
        let carried = proxy.bytes(Direction::ToListener);
        assert!(
            carried < 22_000_000,
            "the fact waited for the whole backlog: {carried}"
        );
        proxy.set(Shape::default());
        assert_eq!(ids(&dmz.wait_for_facts(backlog.len())), backlog);
    });
}

#[test]
fn frozen_peer_is_reported_and_its_lag_is_unknown() {
    each(TRANSPORTS, |transport| {
        let (mut plant, mut dmz, _proxy) = shaped(transport, Shape::default());
        dmz.start();
        plant.start();
        flows(&plant, &dmz, 1);
        plant.gateway().signal(Signal::STOP);
        wait_for_error(&dmz, "PlantA", "nothing was heard");
        let link = link_status(&dmz, "PlantA");
        assert_eq!(
            (&link["state"], &link["incoming"]),
            (&"down".into(), &Value::Null)
        );
        plant.gateway().signal(Signal::CONT);
        flows(&plant, &dmz, 2);
    });
}

#[test]
fn killed_gateway_takes_its_link_back_and_is_not_taken_for_a_clone() {
    each(TRANSPORTS, |transport| {
        let (mut plant, mut dmz, _proxy) = shaped(transport, Shape::default());
        dmz.start();
        plant.start();
        flows(&plant, &dmz, 1);
        plant.kill_and_restart();
        flows(&plant, &dmz, 2);
        assert_eq!(dmz.alerts(), [""; 0]);
        dmz.kill_and_restart();
        flows(&plant, &dmz, 3);
        assert_eq!(plant.alerts(), [""; 0]);
    });
}

#[test]
fn running_clone_raises_an_alert_and_does_not_disturb_the_link() {
    each(TRANSPORTS, |transport| {
        let (mut plant, mut dmz) = (Zone::new("PlantA"), Zone::listening("IDMZ"));
        link(&plant, &dmz);
        plant.ok(&["peer", "set", "IDMZ", "--transport", transport]);
        let mut clone = Zone::without_folder("PlantA", None);
        plant.copy_to(&clone.dir);
        let counter = Proxy::start(dmz.address(), Shape::default());
        clone.ok(&[
            "peer",
            "set",
            "IDMZ",
            "--dial",
            &counter.address().to_string(),
        ]);
        dmz.start();
        plant.start();
        flows(&plant, &dmz, 1);

        clone.start();
        clone.append(facts("clone", 1..=1, "IDMZ"));
        dmz.wait_for_alert("cloned_zone");
        wait_for_error(&clone, "IDMZ", "another running gateway");
        for count in 2..=10 {
            flows(&plant, &dmz, count);
        }
        assert_eq!(dmz.log().matches("link up").count(), 1);
        assert!(
            counter.connections() <= 3,
            "{} attempts",
            counter.connections()
        );
    });
}
