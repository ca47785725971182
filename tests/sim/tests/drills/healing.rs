//! The loss of whole files and of their ends.

use bsfg_core::{
    Offset,
    log::WhenFull,
    position::{Gap, GapReason},
    route::LogName,
    zone::{Finding, Host, holds},
};
use bsfg_sim::{Loss, Target, World, plan::Plan};

use crate::sites::{TO_B, as_is, gaps, line, pair, settle};

const INBOX: Target = Target::Log(LogName::Inbox);

/// Logs with a segment for every few facts.
fn segmented(plan: Plan) -> Plan {
    plan.logs(None, 6000, WhenFull::DropConfirmed)
}

fn holes(world: &mut World, zone: &'static str) -> Vec<Gap> {
    let hole = |finding: &Finding<'_>| match finding {
        Finding::Damaged(_, gap) => Some(*gap),
        _ => None,
    };
    world.zone(zone).findings.iter().filter_map(hole).collect()
}

#[test]
fn a_destination_gets_back_exactly_the_unconfirmed_facts_of_any_lost_file() {
    for (loss, back) in Loss::ALL
        .into_iter()
        .flat_map(|loss| [0, 1, 2, 99].map(|back| (loss, back)))
    {
        let mut world = pair(segmented);
        let sent = world.send("A", "B", 30);
        world.run_for(1000);
        world.consume("B", 0, 3);
        world.lose("B", INBOX, (loss, back), false);
        settle(&mut world);

        let lost = holes(&mut world, "B");
        assert!(!lost.is_empty(), "{loss:?} {back}");
        let offsets = lost.iter().flat_map(|gap| gap.first.0.max(4)..=gap.last.0);
        let again = offsets.map(|offset| sent[offset as usize - 1].clone());
        let expected: Vec<_> = sent.iter().cloned().chain(again).collect();
        assert_eq!(world.received("B"), expected, "{loss:?} {back}");
    }
}

#[test]
fn healing_one_log_brings_nothing_back_to_another() {
    let mut world = line(|mut plan| {
        plan.inbox.keep_s = Some(0);
        plan
    });
    world.set_lines("B", "C", bsfg_sim::Line::DEAD);
    let (mut commands, mut readings) = (Vec::new(), Vec::new());
    for _ in 0..10 {
        commands.extend(world.send("A", "B", 1));
        readings.extend(world.send("A", "C", 1));
    }
    world.run_for(1000);
    world.consume("B", 0, 100);
    world.run_for(2000);
    world.tidy("B");
    assert!(world.retained("B", LogName::Inbox).is_empty());

    world.lose(
        "B",
        Target::Log(LogName::Outbox("C")),
        (Loss::Deleted, 0),
        false,
    );
    world.heal();
    settle(&mut world);
    assert_eq!(
        (world.received("B"), world.received("C")),
        (commands, readings)
    );
}

#[test]
fn a_lost_oldest_segment_is_damage_and_not_trimming() {
    let mut world = pair(segmented);
    world.set_lines("A", "B", bsfg_sim::Line::DEAD);
    world.send("A", "B", 30);
    world.lose("A", Target::Log(TO_B), (Loss::Deleted, 99), false);
    world.heal();
    settle(&mut world);
    assert!(matches!(
        gaps(&mut world, "B")[..],
        [(1, _, GapReason::Damaged)]
    ));
}

#[test]
fn a_file_deleted_under_a_running_zone_gives_no_offset_twice() {
    let mut world = pair(as_is);
    world.send("A", "A", 5);
    world.lose("A", INBOX, (Loss::Deleted, 0), true);
    let fact = world.new_fact("A", "A", 1);
    assert!(world.append("A", &fact).is_err());
    assert_eq!(world.append("A", &fact).unwrap().offset, Offset(6));
    assert_eq!(holes(&mut world, "A").len(), 1);
}

#[test]
fn a_zone_without_its_table_trims_nothing_until_that_is_acknowledged() {
    let mut world = pair(|mut plan| {
        (plan.inbox.keep_s, plan.applications) = (Some(0), &["mes", "historian"]);
        plan
    });
    world.send("A", "A", 10);
    world.lose_state("A");
    world.consume("A", 0, 100);
    world.idle_days(1);
    assert!(holds::is_frozen(world.zone("A").rows()));
    assert_eq!(world.consume("A", 1, 100), Some(10));

    world.acknowledge("A");
    world.idle_days(1);
    assert!(world.retained("A", LogName::Inbox).is_empty());
}
