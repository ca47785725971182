//! Links that break, crawl or fall silent, and peers that ask for too much.

use bsfg_core::{
    Offset,
    peer::{
        Malformed, Message, PullState, Server,
        message::{Body, Reply, Request},
    },
    position::{Position, Tag},
};
use bsfg_sim::{Line, STREAM, World};

use crate::sites::*;

#[test]
fn a_backlog_drains_unprompted_after_a_break_at_any_step() {
    let breaks: [fn(&mut World); 3] = [
        |world| world.reconnect("A"),
        |world| world.set_line("A", "B", Line::DEAD),
        |world| world.set_line("B", "A", Line::DEAD),
    ];
    for (steps, cut) in (0..70).flat_map(|steps| breaks.map(|cut| (steps, cut))) {
        let mut world = pair(as_is);
        let sent = world.send("A", "B", 100);
        (0..steps).for_each(|_| world.step());
        cut(&mut world);
        world.run_for(1000);
        world.heal();
        settle(&mut world);
        assert_eq!(world.received("B"), sent);
        assert_no_alerts(&mut world);
    }
}

#[test]
fn short_connections_on_a_slow_line_each_commit_something() {
    let mut world = pair(|mut plan| {
        plan.pull.page_bytes_max = 4 << 20;
        plan
    });
    world.set_lines(
        "A",
        "B",
        Line {
            bytes_per_s: 1200,
            ..Line::GOOD
        },
    );
    let sent = world.send("A", "B", 300);
    while let before @ ..300 = world.received("B").len() {
        world.run_for(1500);
        world.reconnect("A");
        assert!(world.received("B").len() > before);
    }
    assert_eq!(world.received("B"), sent);
}

#[test]
fn a_frozen_peer_shows_as_stalled_and_an_idle_one_does_not() {
    let mut world = pair(as_is);
    for _ in 0..100 {
        world.run_for(7000);
        assert_eq!(
            world.pull_state("A", "B"),
            PullState::Flowing { backlog: 0 }
        );
    }
    world.set_lines("A", "B", Line::DEAD);
    world.run_for(30_000);
    for _ in 0..100 {
        world.run_for(7000);
        assert_eq!(world.pull_state("A", "B"), PullState::Stalled);
    }
}

#[test]
fn a_peer_cannot_confirm_what_it_was_not_served_nor_move_another_cursor() {
    let mut world = line(as_is);
    world.admit_impostor();
    world.send("B", "A", 3);
    let sent = world.send("B", "C", 3);
    let head = |world: &mut World, peer| world.zone("B").view(Some(peer).into()).head();
    let (own, others) = (head(&mut world, "A"), head(&mut world, "C"));
    let plan = world.zone("B").plan.clone();
    let (peer, mut server) = ((STREAM, plan.neighbour("A")), Server::default());
    let mut ask = |request| {
        let (mut bytes, mut out) = ([0; 100], [0; 1000]);
        let length = Message {
            session: 0,
            body: Body::Request(request),
        }
        .encode(&mut bytes);
        let zone = world.zone("B");
        let reply = server.handle(zone, peer, 0, &bytes[..length], &mut out)?;
        let length = reply.or_else(|| server.poll(zone, peer, 0, &mut out));
        Message::decode(&out[..length.unwrap()]).map(|(reply, _)| reply.body)
    };

    assert_eq!(
        ask(Request::Confirm { position: own }),
        Ok(Body::Reply(Reply::Refused))
    );
    let opened = ask(Request::Open { position: others });
    let Ok(Body::Reply(Reply::Opened {
        start,
        is_mismatch: true,
        ..
    })) = opened
    else {
        panic!("{opened:?}")
    };
    assert_eq!(start, Position::ORIGIN);
    assert_eq!(ask(Request::Confirm { position: own }), Err(Malformed));
    ask(Request::Fetch {
        bytes_max: 1000,
        wait_ms: 0,
    })
    .unwrap();
    let unmoved = Ok(Body::Reply(Reply::Confirmed { cursor: Offset(0) }));
    for position in [
        others,
        Position {
            tag: Tag([1; 8]),
            ..own
        },
    ] {
        assert_eq!(ask(Request::Confirm { position }), unmoved);
    }
    assert_eq!(
        [cursor(&mut world, "B", "A"), cursor(&mut world, "B", "C")],
        [Offset(0); 2]
    );
    settle(&mut world);
    assert_eq!(world.received("C"), sent);
}
