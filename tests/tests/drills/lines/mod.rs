//! Lines that are narrow, paid for, or behind a proxy.

mod proxy;

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use bsfg_tests::harness::*;
use bsfg_tests::proxy::{Direction, Proxy, Shape};

use crate::network::{TRANSPORTS, each, flows, link_status, padded, shaped};

fn carried(proxy: &Proxy) -> u64 {
    proxy.bytes(Direction::ToListener) + proxy.bytes(Direction::ToDialler)
}

/// The bytes for each of the readings, in both directions, with the DMZ's settings changed by `flags`.
fn bytes_for_a_reading(transport: &str, flags: &[&str]) -> u64 {
    let shape = Shape {
        delay: Duration::from_millis(50),
        bits_per_second: Some(10_000_000),
        ..Shape::default()
    };
    let (mut plant, mut dmz, proxy) = shaped(transport, shape);
    dmz.ok(&[&["peer", "set", "PlantA"], flags].concat());
    plant.start();
    let file = readings_file().display().to_string();
    let import = "--csv --to IDMZ --id row-{row} --subject machine:1 --predicate measured --time timestamp --time-zone UTC";
    plant.ok(&[vec!["append", &file], import.split(' ').collect()].concat());
    dmz.start();
    wait_until("the confirmation", || plant.confirmed_by("IDMZ") == 22_695);
    let facts = dmz.tail(&[]);
    assert_eq!(ids(&facts), numbered("row", 1..=22_695));
    assert_eq!(facts[0]["produced_at_unix_ms"], 1_386_018_900_000_u64);

    // The sender counts what the line drops too, and status is up to a second behind.
    let sent = proxy.bytes(Direction::ToListener);
    for (zone, peer, field) in [
        (&plant, "IDMZ", "sent_bytes"),
        (&dmz, "PlantA", "received_bytes"),
    ] {
        wait_until(field, || {
            let counted = link_status(zone, peer)[field].as_u64().unwrap();
            (sent * 9 / 10..2 * sent).contains(&counted)
        });
    }
    carried(&proxy) / 22_695
}

#[test]
fn readings_are_compressed_unless_either_end_objects() {
    each(TRANSPORTS, |transport| {
        let packed = bytes_for_a_reading(transport, &[]);
        let plain = bytes_for_a_reading(transport, &["--compress", "false"]);
        assert!(packed < 35 && plain > 100, "{packed} and {plain} bytes");
    });
}

#[test]
fn a_cap_in_one_zone_holds_in_both_directions() {
    each(TRANSPORTS, |transport| {
        let (mut plant, mut dmz, proxy) = shaped(transport, Shape::default());
        plant.ok(&["peer", "set", "IDMZ", "--max-rate", "100 kB/s"]);
        dmz.start();
        let sent = numbered("out", 1..=400);
        dmz.append(padded(&sent, 1000).replace("\"IDMZ\"", "\"PlantA\""));
        let began = Instant::now();
        plant.start();
        assert_eq!(ids(&plant.wait_for_facts(sent.len())), sent);
        let is_within = |direction, began: Instant| {
            let bytes = proxy.bytes(direction) as f64;
            bytes > 300_000.0 && bytes < 110_000.0 * began.elapsed().as_secs_f64()
        };
        assert!(is_within(Direction::ToDialler, began));

        let began = Instant::now();
        plant.append(padded(&sent, 1000));
        assert_eq!(ids(&dmz.wait_for_facts(sent.len())), sent);
        assert!(is_within(Direction::ToListener, began));
    });
}

#[test]
fn a_command_passes_a_document_which_goes_on_when_the_cap_is_lifted() {
    each(TRANSPORTS, |transport| {
        let (mut plant, mut dmz, proxy) = shaped(transport, Shape::default());
        dmz.ok(&["peer", "set", "PlantA", "--max-rate", "64 kbit/s"]);
        dmz.start();
        plant.start();
        let (file, mut document) = (dmz.scratch("recipe"), vec![0; 4 << 20]);
        fastrand::Rng::with_seed(1).fill(&mut document);
        fs::write(&file, document).unwrap();
        let flags = ["--stream", "documents", "--attach", &file];
        dmz.try_append(facts("recipe", 1..=1, "PlantA"), &flags)
            .success();
        wait_until("the document to be on its way", || carried(&proxy) > 25_000);

        flows(&dmz, &plant, 1);
        assert!(plant.tail(&flags[..2]).is_empty());
        let counted = link_status(&dmz, "PlantA")["sent_bytes"].as_u64();
        dmz.ok(&["peer", "set", "PlantA", "--unset", "max-rate"]);
        plant.wait_for_facts_in(&flags[..2], 1);
        assert!(link_status(&dmz, "PlantA")["sent_bytes"].as_u64() >= counted);
    });
}

#[test]
fn an_idle_metered_link_is_silent_and_stays_up() {
    each(TRANSPORTS, |transport| {
        let (mut plant, mut dmz, proxy) = shaped(transport, Shape::default());
        dmz.ok(&["peer", "set", "PlantA", "--metered"]);
        dmz.start();
        plant.start();
        flows(&plant, &dmz, 1);
        let mut last = (carried(&proxy), Instant::now());
        wait_until("a silence that would end any other link", || {
            sleep(Duration::from_millis(100));
            if carried(&proxy) != last.0 {
                last = (carried(&proxy), Instant::now());
            }
            last.1.elapsed() > Duration::from_secs(12)
        });
        flows(&dmz, &plant, 1);
        flows(&plant, &dmz, 2);
        assert_eq!(dmz.log().matches("link up").count(), 1);
    });
}

#[test]
fn mistakes_in_the_settings_of_a_line_are_named() {
    let (plant, dmz) = (Zone::new("PlantA"), Zone::listening("IDMZ"));
    link(&plant, &dmz);
    for (flags, words) in [
        ("--max-rate 2000000", "not a clear rate"),
        ("--max-rate 1kbit/s", "at least"),
        ("--proxy socks5://proxy.test:1080", "HTTP proxy"),
        ("--proxy http://proxy.test", "with its port"),
        (
            "--proxy http://ann:hunter2@proxy.test:3128",
            "proxy_password_file",
        ),
        ("--proxy proxy.test:3128 --proxy-user ann", "go together"),
        ("--proxy proxy.test:3128 --transport quic", "QUIC cannot"),
    ] {
        let args = [vec!["peer", "set", "IDMZ"], flags.split(' ').collect()].concat();
        let said = plant.run(&args);
        assert!(said.stderr.contains(words), "{flags}: {}", said.stderr);
        assert!(!said.stderr.contains("hunter2"));
    }
    (dmz.run(&["peer", "set", "PlantA", "--proxy", "proxy.test:3128"])).refused("needs `dial`");
    assert!(!plant.ok(&["peer", "list"]).stdout.contains("proxy"));
}
