//! Addresses that cannot be listened on yet.

use std::net::{TcpListener, UdpSocket};
use std::process::Command;

use bsfg_tests::harness::*;

use crate::access::Gateway;
use crate::network::flows;

/// What the alert says, or nothing once it has cleared.
fn listen_failure(zone: &Zone) -> String {
    let status = zone.status();
    let mut alerts = status["alerts"].as_array().unwrap().iter();
    let alert = alerts.find(|alert| alert["code"] == "listen_failed");
    alert.map_or(String::new(), |alert| alert["message"].to_string())
}

#[test]
fn a_zone_takes_appends_and_changes_until_its_address_comes_up() {
    let addresses = ["192.0.2.1:9443", "192.0.2.1:9444", "192.0.2.1:9464"];
    let [peers, api, metrics] = addresses;
    let mut zone = Zone::init("IDMZ", peers.parse().ok(), &["--metrics", metrics]);
    zone.configure(&format!("[api]\nlisten = '{api}'"));
    // In a network of its own, which has only loopback.
    let mut apart = Command::new("unshare");
    apart.args(["--map-root-user", "--net", "sh", "-c"]);
    apart.arg(r#"PATH=$PATH:/sbin ip link set lo up && exec "$0" run --dir "$1""#);
    zone.start_with(apart.arg(binary("bsfg")).arg(zone.dir.clone()));

    zone.append(facts("a", 1..=3, "IDMZ"));
    zone.add_peer(&Zone::new("PlantA"), &[]);
    wait_until("an alert about each address", || {
        let failure = listen_failure(&zone);
        addresses.iter().all(|address| failure.contains(address))
    });

    let gateway = zone.gateway().id().to_string();
    let inside = |script: &str| {
        let mut enter = Command::new("nsenter");
        enter.args(["--target", &gateway, "--user", "--net"]);
        enter.args(["--preserve-credentials", "bash", "-ec", script]);
        run(&mut enter, "").success();
    };
    inside("PATH=$PATH:/sbin ip address add 192.0.2.1/32 dev lo");
    wait_until("the alert to clear", || listen_failure(&zone).is_empty());
    for address in addresses {
        inside(&format!(": </dev/tcp/{}", address.replace(':', "/")));
    }
}

#[test]
fn a_port_that_is_taken_costs_nothing_else_and_is_used_once_it_is_free() {
    let (metrics, mut plant) = (free_address(), Zone::new("PlantA"));
    let flags = ["--metrics", &metrics.to_string()];
    let dmz = Zone::init("IDMZ", Some(free_address()), &flags);
    link(&plant, &dmz);
    let for_peers = UdpSocket::bind(dmz.address()).unwrap();
    let for_metrics = TcpListener::bind(metrics).unwrap();
    let gateway = Gateway::start(dmz);
    let (dmz, operator) = (&gateway.zone, gateway.issue("operator", &["--operate"]));
    plant.start();
    let status = gateway.run(&operator, &["status"], "").success().stdout;
    assert!(status.contains("listen_failed"), "{status}");

    drop(for_peers);
    flows(dmz, &plant, 1);
    assert!(listen_failure(dmz).contains("`metrics`"));
    drop(for_metrics);
    wait_until("the alert to clear", || listen_failure(dmz).is_empty());
}

#[test]
fn the_units_reload_needs_only_a_shell() {
    let unit = std::fs::read_to_string(repository().join("packaging/bsfg.service")).unwrap();
    let mut lines = unit.lines();
    let script = lines.find_map(|line| line.strip_prefix("ExecReload=/bin/sh -c "));
    let mut zone = Zone::new("PlantA");
    zone.start();
    let mut reload = Command::new("/bin/sh");
    reload.args(["-c", script.unwrap().trim_matches('\'')]);
    reload.env("MAINPID", zone.gateway().id().to_string());
    run(reload.env("PATH", "/nonexistent"), "").success();
    zone.wait_for_log("reloaded the configuration");
}
