//! One flow's trouble stops no other, and the flow goes on in order when it ends.

use bsfg_core::{Offset, Refusal, log::WhenFull, position::GapReason, route::LogName};
use bsfg_sim::{Line, Name, World, plan::Plan};

use crate::sites::{assert_no_alerts, gaps, pair, settle};

const PLANTS: [Name; 3] = ["A", "B", "C"];

/// HQ, two relays in a row, and three plants. HQ has been told of the plants that are `known`.
fn site(seed: u64, known: &[Name]) -> World {
    let behind_outer = [&["Inner"], known].concat();
    let inner = Plan::gateway("Inner").peer("Outer", &["HQ"]);
    let plans = [
        Plan::gateway("HQ").peer("Outer", &behind_outer),
        Plan::gateway("Outer")
            .peer("HQ", &[])
            .peer("Inner", &PLANTS),
        PLANTS
            .iter()
            .fold(inner, |plan, plant| plan.peer(plant, &[])),
    ];
    let plants = PLANTS.map(|plant| Plan::gateway(plant).peer("Inner", &["HQ"]));
    let plans = plans.into_iter().chain(plants).map(|plan| Plan {
        sidings: 2,
        outbox: plan
            .clone()
            .logs(None, 2500, WhenFull::DropConfirmed)
            .outbox,
        ..plan
    });
    World::new(seed, plans)
}

/// Sends until the hold has come back to the origin, and gives the ids that it took.
fn flood(world: &mut World, from: Name, to: Name) -> Vec<String> {
    let mut taken = Vec::new();
    for _ in 0..1000 {
        let fact = world.new_fact(from, to, 20);
        world.run_for(3000);
        match world.append(from, &fact) {
            Ok(_) => taken.push(
                bsfg_core::fact::Fact::decode(&fact)
                    .unwrap()
                    .message_id()
                    .into(),
            ),
            Err(Refusal::StreamFull(_)) => return taken,
            Err(other) => panic!("{other}"),
        }
    }
    panic!("the origin never refused")
}

/// Carries several times what any outbox holds, with a zone on the way upset before each fact.
fn assert_flows(world: &mut World, from: Name, to: Name) {
    let relay = ["Outer", "Inner"][world.rng.usize(..2)];
    let backup = world.backup(relay);
    for round in 0..80 {
        let zone = ["HQ", "Outer", "Inner"][world.rng.usize(..3)];
        match round {
            20 => world.restore(&backup),
            _ if round % 2 == 0 => world.cut_power(zone),
            _ => world.restart(zone),
        }
        world.run_for(2000);
        let id = world.send(from, to, 1).remove(0);
        world.run_for(500);
        assert_eq!(world.received(to).last(), Some(&id), "round {round}");
    }
}

#[test]
fn a_dead_plant_holds_up_no_other_though_relays_crash_and_are_restored() {
    for seed in 0..4 {
        let mut world = site(seed, &PLANTS);
        world.set_lines("Inner", "C", Line::DEAD);
        let held = flood(&mut world, "HQ", "C");
        assert_flows(&mut world, "HQ", "A");
        world.heal();
        settle(&mut world);
        assert_eq!(world.received("C"), held);
    }
}

#[test]
fn an_unknown_plant_holds_up_no_other_and_arrives_in_order_once_it_is_known() {
    let mut world = site(1, &["A", "B"]);
    let held = flood(&mut world, "C", "HQ");
    assert_flows(&mut world, "A", "HQ");
    let before = world.received("HQ").len();
    world.reconfigure("HQ", |plan| plan.route_through("C", "Outer"));
    settle(&mut world);
    assert_eq!(world.received("HQ")[before..], held);
}

#[test]
fn a_hold_ends_when_its_siding_has_drained() {
    let mut world = site(1, &["A", "B"]);
    world.send("C", "HQ", 3);
    world.run_for(3000);
    world.reconfigure("HQ", |plan| plan.route_through("C", "Outer"));
    world.run_for(3000);
    world.send("C", "HQ", 3);
    settle(&mut world);
    let siding = world.zone("Outer").view(LogName::Outbox("HQ//0"));
    assert_eq!((siding.head().offset.0, world.received("HQ").len()), (3, 6));
    assert_no_alerts(&mut world);
}

#[test]
fn what_an_operator_discards_is_a_gap() {
    let mut world = site(1, &["A", "B"]);
    world.send("C", "HQ", 3);
    world.run_for(3000);
    world.discard_held("Outer", "HQ//0");
    settle(&mut world);
    assert_eq!(gaps(&mut world, "HQ"), [(1, 3, GapReason::Skipped)]);
}

#[test]
fn a_source_that_is_restored_to_before_a_hold_sends_those_facts_again() {
    let mut world = site(1, &["A", "B"]);
    world.set_lines("Outer", "HQ", Line::DEAD);
    let held = world.send("C", "HQ", 3);
    world.run_for(3000);
    let backup = world.backup("Outer");
    world.heal();
    world.run_for(30_000);
    assert_eq!(world.pulled("Outer", "HQ").0, 3);
    world.restore(&backup);
    world.reconfigure("HQ", |plan| plan.route_through("C", "Outer"));
    settle(&mut world);
    assert_eq!(world.received("HQ"), held);
}

#[test]
fn what_was_set_aside_before_a_restore_does_not_pass_for_what_was_set_aside_after_it() {
    let mut world = site(1, &["C"]);
    world.set_lines("Outer", "HQ", Line::DEAD);
    let from_b = world.send("B", "HQ", 1).remove(0);
    world.run_for(3000);
    world.send("C", "HQ", 1);
    world.run_for(3000);
    let source = world.backup("Outer");
    world.heal();
    world.run_for(30_000);
    let receiver = world.backup("HQ");

    world.set_lines("Outer", "HQ", Line::DEAD);
    world.restore(&source);
    world.reconfigure("HQ", |plan| plan.peers[0].behind = vec!["Inner", "B"]);
    world.heal();
    world.run_for(30_000);
    world.send("C", "HQ", 1);
    world.run_for(30_000);
    world.restore(&receiver);
    assert!(!world.received("HQ").contains(&from_b));
    world.reconfigure("HQ", |plan| plan.route_through("C", "Outer"));
    settle(&mut world);
    assert!(world.received("HQ").contains(&from_b));
}

#[test]
fn a_fact_that_has_come_before_is_not_set_aside_for_want_of_room_for_its_artifact() {
    let mut world = pair(|plan| Plan { sidings: 1, ..plan });
    let document = world.new_document("A", "B");
    world.append("A", &document).unwrap();
    world.run_for(30_000);
    world.lose_artifact("B");
    world.zone("B").has_no_room_for_artifacts = true;
    world.rewind("A", "B", Offset(0));
    world.reconnect("A");
    world.run_for(30_000);
    assert_eq!(world.pulled("A", "B"), Offset(1));
    assert!(world.retained("A", LogName::Outbox("B//0")).is_empty());
}
