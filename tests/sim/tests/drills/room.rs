//! Logs that share a small disk.

use bsfg_core::{Fullness, Refusal};
use bsfg_sim::{Line, plan::Plan};

use crate::sites::{fill, line, settle};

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
