//! Callers that never finish a handshake.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use bsfg_tests::harness::{PATIENCE, Zone};
use rustix::process::{Resource, getrlimit, setrlimit};

use super::{assert_small, quic, site, tls};
use crate::network::flows;

/// The first datagrams of `count` QUIC handshakes, caught on a socket of our own.
fn quic_openings(count: usize, zone: &Zone, listener: &Zone) -> Vec<Vec<u8>> {
    let catcher = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    catcher.set_read_timeout(Some(PATIENCE)).unwrap();
    let catch = |_| {
        // Dropped with the runtime, so that it sends nothing more.
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        runtime.block_on(async {
            let endpoint = quic(zone, listener);
            let _connecting = endpoint
                .connect(catcher.local_addr().unwrap(), "bsfg.internal")
                .unwrap();
            while endpoint.stats().outgoing_handshakes == 0 || !has_mail(&catcher) {
                tokio::task::yield_now().await;
            }
            let mut datagram = vec![0; 1500];
            let length = catcher.recv(&mut datagram).unwrap();
            datagram[..length].to_vec()
        })
    };
    (0..count).map(catch).collect()
}

fn has_mail(socket: &UdpSocket) -> bool {
    socket.set_nonblocking(true).unwrap();
    socket.peek(&mut [0]).is_ok()
}

#[test]
fn thousands_of_idle_and_half_open_connections_leave_room_for_real_peers() {
    let mut descriptors = getrlimit(Resource::Nofile);
    descriptors.current = descriptors.maximum;
    setrlimit(Resource::Nofile, descriptors).unwrap();
    let (mut gateway, mut honest, mut plant) = site();
    plant.ok(&["peer", "set", "IDMZ", "--transport", "tcp"]);
    let operator = gateway.issue("operator", &["--operate"]);
    let dmz = &gateway.zone;
    honest.start();
    flows(dmz, &honest, 1);

    let mut hello = Vec::new();
    let mut client = rustls::ClientConnection::new(
        Arc::new(tls(&plant, dmz)),
        "bsfg.internal".try_into().unwrap(),
    )
    .unwrap();
    client.write_tls(&mut hello).unwrap();
    let call = |address: SocketAddr, bytes: &[u8]| {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.write_all(bytes).ok();
        stream
    };
    let forger = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let mut idle = Vec::new();
    for (number, opening) in quic_openings(1000, &plant, dmz).iter().enumerate() {
        forger.send_to(opening, dmz.address()).unwrap();
        // Nothing, part of TLS's first message, or all of it.
        let bytes = &hello[..hello.len() * (number % 3) / 2];
        idle.extend([
            call(dmz.address(), bytes),
            call(gateway.api, &bytes[..bytes.len() / 2]),
        ]);
    }

    flows(dmz, &honest, 2);
    plant.start();
    flows(dmz, &plant, 1);
    honest.kill_and_restart();
    flows(dmz, &honest, 3);
    gateway.run(&operator, &["status"], "").success();
    idle[0]
        .set_read_timeout(Some(Duration::from_secs(20)))
        .unwrap();
    assert_eq!(
        idle[0].read(&mut [0]).unwrap(),
        0,
        "the oldest caller made room"
    );
    assert_small(&mut gateway.zone);
}
