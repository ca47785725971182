//! Dialling through tinyproxy.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use bsfg_tests::harness::*;

use crate::network::{flows, wait_for_error, wait_for_transport};

/// It takes the login `ann`, `hunter2`, and passes calls to `port` alone.
fn tinyproxy(zone: &Zone, address: SocketAddr, port: u16) -> Process {
    let (config, ip) = (zone.scratch("tinyproxy.conf"), address.ip());
    let own_port = address.port();
    let text = format!(
        "Listen {ip}\nPort {own_port}\nTimeout 600\nBasicAuth ann hunter2\nConnectPort {port}\n"
    );
    fs::write(&config, text).unwrap();
    let program = repository().join("target/tools/usr/bin/tinyproxy");
    let proxy = Process::spawn(Command::new(program).args(["-d", "-c", &config]));
    wait_until("tinyproxy", || TcpStream::connect(address).is_ok());
    proxy
}

#[test]
fn a_link_passes_a_proxy_and_says_what_keeps_it_from_doing_so() {
    let (mut plant, mut dmz) = (Zone::new("PlantA"), Zone::listening("IDMZ"));
    link(&plant, &dmz);
    let (address, password) = (free_address(), plant.scratch("proxy.password"));
    plant.ok(&[
        "peer",
        "set",
        "IDMZ",
        "--proxy",
        &format!("http://{address}/"),
    ]);
    dmz.start();
    plant.start();
    wait_for_error(&plant, "IDMZ", "through the proxy");

    let proxy = tinyproxy(&plant, address, dmz.address().port() + 1);
    wait_for_error(&plant, "IDMZ", "407");
    fs::write(&password, "wrong-one\n").unwrap();
    let login = ["--proxy-user", "ann", "--proxy-password-file", &password];
    plant.ok(&[&["peer", "set", "IDMZ"], &login[..]].concat());
    wait_for_error(&plant, "IDMZ", "check `proxy_user` and the password");
    // As Notepad saves it, and with no reload.
    fs::write(&password, "\u{feff}hunter2\r\n").unwrap();
    wait_for_error(&plant, "IDMZ", "allow CONNECT");
    assert!(!dmz.log().contains("link up"));

    proxy.kill();
    for count in 1..=2 {
        let proxy = tinyproxy(&plant, address, dmz.address().port());
        flows(&plant, &dmz, count);
        flows(&dmz, &plant, count);
        wait_for_transport(&dmz, "PlantA", "tcp");
        proxy.kill();
    }
    let shown = [
        plant.log(),
        plant.status().to_string(),
        plant.ok(&["tail", "--stream", "audit"]).stdout,
    ];
    assert!(!shown.concat().contains("hunter2"));

    plant.ok(&["peer", "set", "IDMZ", "--unset", "proxy"]);
    wait_for_transport(&plant, "IDMZ", "quic");
}

#[test]
fn a_proxy_that_leads_to_another_gateway_gets_no_facts() {
    let (mut plant, dmz) = (Zone::new("PlantA"), Zone::listening("IDMZ"));
    let mut impostor = Zone::listening("IDMZ");
    impostor.add_peer(&plant, &[]);
    link_via(&plant, &dmz, impostor.address());
    let (address, password) = (free_address(), plant.scratch("proxy.password"));
    fs::write(&password, "hunter2").unwrap();
    let _proxy = tinyproxy(&plant, address, impostor.address().port());
    plant.edit_config(|text| {
        format!(
            "{text}\nproxy = '{address}'\nproxy_user = 'ann'\nproxy_password_file = {password:?}\n"
        )
    });
    impostor.start();
    plant.start();
    plant.append(facts("secret", 1..=1, "IDMZ"));
    wait_for_error(&plant, "IDMZ", "through the proxy");
    wait_for_error(&plant, "IDMZ", "is not trusted here");
    assert!(impostor.tail(&[]).is_empty());
}
