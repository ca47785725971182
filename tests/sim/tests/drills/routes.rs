//! Where facts go, and what becomes of them when that changes.

use bsfg_core::{
    Offset,
    fact::Fact,
    route::{LogName, PeerKind},
    zone::{
        quarantine::Reason,
        reroute::{Survey, survey},
    },
};
use bsfg_sim::{
    Line, World,
    plan::{Plan, fact},
};

use crate::sites::*;

#[test]
fn the_most_specific_side_wins_and_all_else_is_refused() {
    let mut plan = Plan::gateway("P")
        .peer("DMZ", &["HQ", "Q"])
        .peer("Q/lab", &[])
        .with("P/d", PeerKind::Device, &[]);
    plan.peers[2].accept_from = vec!["HQ"];
    let large = "7".repeat(1100);
    for (sender, from, to, object, expected) in [
        (None, "P", "P", "1", "Ok(Inbox)"),
        (None, "P", "Q/line", "1", r#"Ok(Outbox("DMZ"))"#),
        (None, "P", "Q/lab/scale", "1", r#"Ok(Outbox("Q/lab"))"#),
        (None, "P", "Quarry", "1", "Err(NoRoute)"),
        (None, "P", "P/other", "1", "Err(NoRoute)"),
        (None, "P", "P/d/part", "1", "Err(NoRoute)"),
        (None, "P/d", "HQ", "1", "Err(ForeignOrigin)"),
        (
            None,
            "P",
            "P/d",
            &large,
            "Err(TooLargeForDevice { bytes_max: 1024 })",
        ),
        (Some("P/d"), "P/d", "HQ", "1", r#"Ok(Outbox("DMZ"))"#),
        (Some("P/d"), "P", "HQ", "1", "Err(ForeignOrigin)"),
        (Some("DMZ"), "Q/lab", "P", "1", "Err(ForeignOrigin)"),
        (Some("DMZ"), "HQ", "Q", "1", "Err(RoutingLoop)"),
        (Some("DMZ"), "HQ/erp", "P/d", "1", r#"Ok(Outbox("P/d"))"#),
        (Some("DMZ"), "Q", "P/d", "1", "Err(OriginNotAccepted)"),
    ] {
        let bytes = fact(from, to, "m", object);
        let routed = plan.routes(0).route(&Fact::decode(&bytes).unwrap(), sender);
        assert_eq!(format!("{routed:?}"), expected, "{from} to {to}");
    }
}

/// A reaches Z through B, whose line is down, and could through C.
fn detour() -> World {
    detour_with(as_is)
}

fn detour_with(adjust: impl Fn(Plan) -> Plan) -> World {
    let mut world = World::new(
        1,
        [
            Plan::gateway("A").peer("B", &["Z"]).peer("C", &[]),
            Plan::gateway("B").peer("A", &[]).peer("Z", &[]),
            Plan::gateway("C").peer("A", &[]).peer("Z", &[]),
            Plan::gateway("Z").peer("B", &[]).peer("C", &["A"]),
        ]
        .map(adjust),
    );
    world.set_lines("A", "B", Line::DEAD);
    world
}

#[test]
fn waiting_facts_follow_a_zone_to_its_new_peer_in_order() {
    let (mut world, mut for_b, mut for_z) = (detour(), Vec::new(), Vec::new());
    for _ in 0..5 {
        for_z.extend(world.send("A", "Z", 2));
        for_b.extend(world.send("A", "B", 1));
    }
    world.reconfigure("A", |plan| plan.route_through("Z", "C"));
    world.run_for(1000);
    assert_eq!(world.received("Z"), for_z);
    world.heal();
    settle(&mut world);
    assert_eq!(world.received("B"), for_b);
    assert!(world.retained("B", LogName::Outbox("Z")).is_empty());
    assert_no_alerts(&mut world);
}

#[test]
fn a_source_restored_to_before_a_move_sends_the_facts_after_all() {
    let mut world = detour();
    let sent = [world.send("A", "Z", 1), world.send("A", "B", 2)];
    let backup = world.backup("A");
    world.set_lines("A", "C", Line::DEAD);
    world.reconfigure("A", |plan| plan.route_through("Z", "C"));
    world.set_lines("A", "B", Line::GOOD);
    while world.pulled("A", "B") < Offset(3) {
        world.step();
    }
    assert!(world.received("B").is_empty());
    world.reconfigure("A", |plan| plan.route_through("Z", "B"));
    world.reconfigure("Z", |plan| plan.route_through("A", "B"));
    world.restore(&backup);
    world.heal();
    settle(&mut world);
    assert_eq!([world.received("Z"), world.received("B")], sent);
}

#[test]
fn a_receiver_restored_to_the_end_of_a_lost_move_gets_what_a_second_move_left_out() {
    let mut world = detour_with(|mut plan| {
        (plan.pull.page_bytes_max, plan.pull.fetches) = (1, 1);
        plan
    });
    let sent = world.send("A", "Z", 4);
    let source = world.backup("A");
    world.set_lines("A", "C", Line::DEAD);
    world.set_lines("B", "Z", Line::DEAD);
    world.reconfigure("A", |plan| plan.route_through("Z", "C"));
    world.set_lines("A", "B", Line::GOOD);
    world.run_for(30_000);
    assert_eq!(world.pulled("A", "B"), Offset(4));
    let receiver = world.backup("B");

    // B takes the first fact, and only the others are moved again.
    world.set_lines("A", "B", Line::DEAD);
    world.reconfigure("A", |plan| plan.route_through("Z", "B"));
    world.restore(&source);
    world.set_lines("A", "B", Line::GOOD);
    assert!((0..20_000).any(|_| {
        world.step();
        cursor(&mut world, "A", "B") == Offset(1)
    }));
    world.set_lines("A", "B", Line::DEAD);
    world.reconfigure("A", |plan| plan.route_through("Z", "C"));
    world.set_lines("A", "B", Line::GOOD);
    world.run_for(30_000);

    world.restore(&receiver);
    world.heal();
    world.drain();
    // Z expects A's facts by way of C, so it may quarantine the one that B brings.
    let arrived = world.received("Z").len() + world.quarantined("Z").len();
    assert_eq!(arrived, sent.len());
}

#[test]
fn the_end_of_a_lost_move_does_not_pass_for_the_end_of_a_shorter_one() {
    let mut world = detour();
    world.set_lines("A", "C", Line::DEAD);
    world.set_lines("B", "Z", Line::DEAD);
    world.set_lines("A", "B", Line::GOOD);
    world.send("A", "Z", 1);
    world.run_for(60_000);
    assert_eq!(cursor(&mut world, "A", "B"), Offset(1));
    world.set_lines("A", "B", Line::DEAD);
    world.send("A", "Z", 3);
    let backup = world.backup("A");

    // B loses the first fact, so all four are moved.
    world.wipe("B");
    world.set_lines("A", "B", Line::GOOD);
    assert!((0..20_000).any(|_| {
        world.step();
        cursor(&mut world, "A", "B") == Offset(0)
    }));
    world.reconfigure("A", |plan| plan.route_through("Z", "C"));
    world.run_for(30_000);
    assert_eq!(world.pulled("A", "B"), Offset(4));

    // Restored, A moves only the last three.
    world.restore(&backup);
    world.tidy("A");
    world.heal();
    world.drain();
    assert_eq!(world.received("Z").len() + world.quarantined("Z").len(), 4);
}

#[test]
fn the_end_of_a_lost_move_does_not_pass_for_a_damaged_fact() {
    let mut world = detour();
    let sent = world.send("A", "Z", 3);
    world.damage("A", Some(TO_B), |image| {
        let (segment, bytes) = image.last()?;
        Some((*segment, bytes.iter().rposition(|&byte| byte == b'7')? - 5))
    });
    let backup = world.backup("A");
    world.set_lines("A", "C", Line::DEAD);
    world.reconfigure("A", |plan| plan.route_through("Z", "C"));
    world.set_lines("A", "B", Line::GOOD);
    world.run_for(30_000);
    assert_eq!(world.pulled("A", "B"), Offset(3));

    world.reconfigure("A", |plan| plan.route_through("Z", "B"));
    world.reconfigure("Z", |plan| plan.route_through("A", "B"));
    world.restore(&backup);
    world.heal();
    settle(&mut world);
    assert_eq!(world.received("Z"), sent[..2]);
}

#[test]
fn removing_a_peer_counts_the_facts_that_would_move_or_be_stranded() {
    let mut world = detour();
    world.send("A", "Z", 3);
    world.send("A", "B", 2);
    let without = Plan::gateway("A").peer("C", &["Z"]);
    let counted = survey(world.zone("A"), &without.routes(0), "B");
    assert_eq!(
        counted,
        Ok(Survey {
            moving: 3,
            stranded: 2
        })
    );
}

#[test]
fn a_routing_loop_ends_in_a_quarantine() {
    let a = Plan::gateway("A").peer("B", &["Z"]);
    let mut world = World::new(1, [a, Plan::gateway("B").peer("A", &["Z"])]);
    world.send("A", "Z", 1);
    world.drain();
    assert_eq!(world.quarantined("B").len(), 1);
    assert_eq!(
        verdicts(&mut world, "A"),
        [(Offset(1), Reason::RoutingLoop)]
    );
}

#[test]
fn facts_of_another_origin_wait_in_quarantine_until_the_routes_allow_them() {
    let mut world = line(as_is);
    world.reconfigure("C", |plan| {
        plan.peers[0].behind.clear();
        plan.limits.quarantine_facts_max = 2;
    });
    let mut sent = world.send("A", "C", 3);
    world.run_for(5000);
    assert!(world.received("C").is_empty());
    assert_eq!(
        cursor(&mut world, "B", "C"),
        Offset(2),
        "a full quarantine pauses the link"
    );
    assert_eq!(
        verdicts(&mut world, "B"),
        [1, 2].map(|at| (Offset(at), Reason::ForeignOrigin))
    );

    world.reconfigure("C", |plan| plan.route_through("A", "B"));
    for kept in world.quarantined("C") {
        world.retry("C", &kept).unwrap();
    }
    sent.extend(world.send("A", "C", 1));
    settle(&mut world);
    assert_eq!(world.received("C"), sent);
}

#[test]
fn a_rewind_to_the_end_of_moved_facts_does_not_confirm_them() {
    let mut world = detour();
    let sent = [world.send("A", "Z", 1), world.send("A", "B", 2)];
    let backup = world.backup("A");
    world.set_lines("A", "C", Line::DEAD);
    world.reconfigure("A", |plan| plan.route_through("Z", "C"));
    world.set_lines("A", "B", Line::GOOD);
    world.run_for(20_000);
    world.rewind("A", "B", Offset(3));
    world.reconnect("A");
    while world.pulled("A", "B") != Offset(3) {
        world.step();
    }
    world.reconfigure("A", |plan| plan.route_through("Z", "B"));
    world.reconfigure("Z", |plan| plan.route_through("A", "B"));
    world.restore(&backup);
    world.heal();
    settle(&mut world);
    assert_eq!([world.received("Z"), world.received("B")], sent);
}
