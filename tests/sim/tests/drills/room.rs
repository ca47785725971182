//! Logs that share a small disk.

use bsfg_core::{Fullness, Offset, Refusal, peer::Deferral};
use bsfg_sim::{Line, World, plan::Plan};

use crate::sites::{cursor, fill, line, settle};

fn small_relay(mut plan: Plan) -> Plan {
    plan.disk_bytes = (plan.name == "B").then_some(12_000);
    // What its peers leave unconfirmed is to the same scale.
    if let Some(deferral) = &mut plan.deferral {
        deferral.bytes_max = 100;
    }
    plan
}

#[test]
fn a_relay_passes_on_many_times_its_disk() {
    let mut world = line(small_relay);
    let sent = world.send("A", "C", 1000);
    settle(&mut world);
    assert_eq!(world.received("C"), sent);
}

#[test]
fn an_absent_peer_leaves_room_for_a_healthy_one() {
    let mut world = line(small_relay);
    world.set_lines("B", "C", Line::DEAD);
    let (waiting, refusal) = fill(&mut world, "B", "C");
    assert!(matches!(refusal, Refusal::StreamFull(Fullness::Disk)));
    for _ in 0..200 {
        world.send("B", "A", 1);
        world.run_for(100);
    }
    world.heal();
    settle(&mut world);
    assert_eq!(
        [world.received("A").len(), world.received("C").len()],
        [200, waiting]
    );
}

#[test]
fn a_disk_with_no_byte_free_drains_and_takes_facts_again() {
    let mut world = line(small_relay);
    world.set_lines("B", "C", Line::DEAD);
    let mut sent = world.send("B", "C", 40);
    world.zone("B").fill_disk();
    assert_eq!(fill(&mut world, "B", "C").0, 0);
    world.restart("B");
    world.heal();
    world.drain();
    sent.extend(world.send("B", "C", 5));
    settle(&mut world);
    assert_eq!(world.received("C"), sent);
}

/// Their first copies hold the disk until the link has passed them, and their second copies need
/// more than the reserve.
#[test]
fn facts_that_come_again_by_another_route_get_through_a_full_disk() {
    let mut relay = Plan::gateway("B")
        .peer("A", &[])
        .peer("C", &["Z"])
        .peer("D", &[]);
    relay.disk_bytes = Some(12_000);
    relay.deferral = Some(Deferral {
        after_ms: 0,
        ..Deferral::GATEWAY
    });
    let plans = [
        Plan::gateway("A").peer("B", &["D", "Z"]),
        relay,
        Plan::gateway("C").peer("B", &["A"]).peer("Z", &[]),
        Plan::gateway("D").peer("B", &["A"]).peer("Z", &[]),
        Plan::gateway("Z").peer("C", &["A"]).peer("D", &[]),
    ];
    let mut world = World::new(1, plans);
    for to in ["Z"; 9].into_iter().chain(["D"]) {
        let fact = world.new_fact("A", to, 400);
        world.append("A", &fact).unwrap();
        world.run_for(100);
    }
    world.set_lines("A", "B", Line::DEAD);
    world.restart("B");
    assert_eq!(cursor(&mut world, "A", "B"), Offset(1));
    fill(&mut world, "B", "C");
    fill(&mut world, "B", "D");
    world.reconfigure("B", |plan| plan.route_through("Z", "D"));
    world.reconfigure("Z", |plan| plan.route_through("A", "D"));

    world.heal();
    settle(&mut world);
    assert_eq!(cursor(&mut world, "A", "B"), Offset(10));
    assert_eq!(world.received("Z").len(), 9);
}
