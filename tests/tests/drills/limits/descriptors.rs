//! Idle connections, to a gateway that has very few file descriptors.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::process::Command;

use bsfg_client::dial_api;
use bsfg_tests::harness::*;

use crate::access::Gateway;
use crate::network::flows;

const IDLE_EACH: usize = 100;

/// A gateway with every listener and 64 descriptors, its stopped peer, and its metrics address.
fn site() -> (Gateway, Zone, SocketAddr) {
    let (api, metrics, plant) = (free_address(), free_address(), Zone::new("PlantA"));
    let flags = ["--metrics", &metrics.to_string()];
    let mut zone = Zone::init("IDMZ", Some(free_address()), &flags);
    link(&plant, &zone);
    plant.ok(&["peer", "set", "IDMZ", "--transport", "tcp"]);
    zone.configure(&format!("[api]\nlisten = '{api}'"));
    let mut limited = Command::new("prlimit");
    limited.arg("--nofile=64").arg(binary("bsfg"));
    zone.start_with(limited.args(["run", "--dir"]).arg(zone.dir.clone()));
    (Gateway { zone, api }, plant, metrics)
}

/// Asks something over HTTP/1.1, and says whether an answer began.
fn is_answered(stream: &mut (impl Read + Write), path: &str) -> bool {
    let request = format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n");
    stream.write_all(request.as_bytes()).is_ok() && stream.read_exact(&mut [0; 4]).is_ok()
}

/// Storage opens new files, and every listener serves a new caller.
fn assert_all_is_served(gateway: &mut Gateway, plant: &mut Zone, metrics: SocketAddr) {
    let dmz = &gateway.zone;
    for stream in ["operational", "documents"] {
        let input = facts("own", 1..=3, "IDMZ");
        dmz.try_append(input, &["--stream", stream]).success();
    }
    let operator = gateway.issue("operator", &["--operate"]);
    gateway.run(&operator, &["status"], "").success();
    let mut scrape = TcpStream::connect(metrics).unwrap();
    assert!(is_answered(&mut scrape, "/metrics"));
    plant.start();
    flows(dmz, plant, 1);
    assert!(!dmz.log().contains("Too many open files"), "{}", dmz.log());
    let open = fs::read_dir(format!("/proc/{}/fd", gateway.zone.gateway().id()));
    println!("descriptors in use: {}", open.unwrap().count());
}

#[test]
fn silent_connections_to_every_listener_shut_nobody_out() {
    let (mut gateway, mut plant, metrics) = site();
    let (ports, socket) = (
        [gateway.zone.address(), gateway.api, metrics],
        gateway.zone.dir.join("bsfg.sock"),
    );
    let call = |_| {
        let remote = ports.map(|address| TcpStream::connect(address).unwrap());
        (remote, UnixStream::connect(&socket).unwrap())
    };
    let _idle: Vec<_> = (0..IDLE_EACH).map(call).collect();
    assert_all_is_served(&mut gateway, &mut plant, metrics);
}

#[tokio::test]
async fn applications_that_leak_their_connections_shut_nobody_else_out() {
    let (mut gateway, mut plant, metrics) = site();
    let (leaky, api) = (
        gateway.issue("leaky", &["--operate"]),
        [gateway.api.to_string()],
    );
    let (mut local, mut remote) = (Vec::new(), Vec::new());
    for _ in 0..IDLE_EACH {
        let mut stream = UnixStream::connect(gateway.zone.dir.join("bsfg.sock")).unwrap();
        local.extend(is_answered(&mut stream, "/").then_some(stream));
        remote.extend(dial_api(&api, leaky.as_ref()).await);
    }
    assert_eq!((local.len(), remote.len()), (8, 4));
    assert_all_is_served(&mut gateway, &mut plant, metrics);
}

#[test]
fn with_no_descriptor_left_an_append_says_so_and_does_not_hang() {
    let mut zone = Zone::new("PlantA");
    zone.start();
    let gateway = zone.gateway().id();
    let limit = |count: u32| {
        let mut prlimit = Command::new("prlimit");
        prlimit.args([format!("--pid={gateway}"), format!("--nofile={count}:")]);
        run(&mut prlimit, "").success();
    };
    let lowest_free = || (0..).find(|n| fs::read_link(format!("/proc/{gateway}/fd/{n}")).is_err());
    let input = facts("a", 1..=1, "PlantA");
    // A descriptor that was in use for a moment may come free, and let the append in.
    let append = wait_for("the socket to run out", || {
        limit(lowest_free().unwrap());
        let mut append = Process::with_input(&mut zone.command(&["append"]), &input);
        // One that is cut off only after its handshake takes that for a restart.
        wait_until("its word", || {
            !append.is_running() || append.stderr().contains("retrying")
        });
        let has_failed =
            !append.stderr().contains(" appended,") || append.stderr().contains("error:");
        (has_failed && zone.log().contains("cannot accept a connection")).then_some(append)
    });
    limit(1024);
    append.finish();
    wait_until("an append", || zone.try_append(&input, &[]).code == Some(0));
}
