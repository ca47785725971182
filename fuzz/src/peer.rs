//! A server and a puller talk, and their messages are garbled, repeated or replaced on the way.

use std::collections::VecDeque;

use crate::{garble, steps};
use bsfg_core::{
    log::WhenFull,
    peer::{Message, PullOptions, Puller, Server, message_bytes},
    route::PeerKind,
};
use bsfg_sim::{
    STREAM, World,
    plan::{FACT_BYTES_MAX, Plan},
};

pub fn run(script: &[u8]) -> bool {
    let Some((&first, script)) = script.split_first() else {
        return false;
    };
    let kind = [PeerKind::Gateway, PeerKind::Device, PeerKind::Upstream][usize::from(first % 3)];
    let mut source = Plan::gateway("A").with("B", kind, &["C"]);
    source.limits.verdicts_max = 2;
    let receiver = Plan::gateway("B").peer("A", &[]);
    let receiver = receiver.logs(None, 600, WhenFull::DropOldest);
    let mut world = World::new(0, [source.clone(), receiver.clone()]);
    world.admit_impostor();
    for to in ["B", "C", "B", "B"] {
        let fact = world.new_fact("A", to, 10);
        let _ = world.append("A", &fact);
    }

    let peer = (STREAM, source.neighbour("B"));
    let (mut server, mut puller) = (Server::default(), Puller::new(PullOptions::GATEWAY));
    let (mut now_ms, mut in_flight) = (0, VecDeque::<Vec<u8>>::new());
    let out = &mut [0; message_bytes(FACT_BYTES_MAX)];
    for (verb, bytes) in steps(script) {
        now_ms += u64::from(verb >> 4).pow(4);
        while let Some(length) = puller.poll(world.zone("B"), (STREAM, "A"), now_ms, out) {
            in_flight.push_back(out[..length].into());
        }
        while let Some(length) = server.poll(world.zone("A"), peer, now_ms, out) {
            in_flight.push_back(out[..length].into());
        }
        let mut message = match verb & 3 {
            0 => vec![0; bytes.len()],
            1 => in_flight.front().cloned().unwrap_or_default(),
            _ => in_flight.pop_front().unwrap_or_default(),
        };
        garble(&mut message, bytes);
        if let Ok((decoded, entries)) = Message::decode(&message) {
            let length = decoded.encode(out);
            assert_eq!([&out[..length], entries].concat(), message);
        }
        if let Ok(Some(length)) = server.handle(world.zone("A"), peer, now_ms, &message, out) {
            in_flight.push_back(out[..length].into());
        }
        let _ = puller.handle(
            world.zone("B"),
            (&receiver.routes(0), "A"),
            now_ms,
            &message,
        );
    }
    // The model checks that both zones still recover all that they committed.
    world.restart("A");
    world.restart("B");
    puller.offset().0 > 0
}
