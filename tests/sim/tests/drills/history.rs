//! Zones that are restored, wiped or left idle, and producers that repeat themselves.

use bsfg_core::{
    Offset, Refusal,
    fact::Draft,
    log::WhenFull,
    position::GapReason,
    route::{LogName, PeerKind},
    storage::Geometry,
    zone::{Role, quarantine::Reason},
};
use bsfg_sim::{
    Line, World,
    plan::{Plan, encode, fact},
};

use crate::sites::*;

fn assert_one_mismatch_at_each_end(world: &mut World) {
    world.restart("A");
    world.restart("B");
    settle(world);
    assert_eq!(mismatches(world, "A", Role::Source), 1);
    assert_eq!(mismatches(world, "B", Role::Receiver), 1);
}

#[test]
fn a_restored_source_delivers_fewer_as_many_or_more_new_facts() {
    for new_facts in [3, 10, 25] {
        let mut world = pair(as_is);
        let mut sent = world.send("A", "B", 5);
        let backup = world.backup("A");
        sent.extend(world.send("A", "B", 10));
        settle(&mut world);
        world.restore(&backup);
        sent.extend(world.send("A", "B", new_facts));
        settle(&mut world);
        assert_one_mismatch_at_each_end(&mut world);
        assert_eq!(world.received("B"), sent);
    }
}

#[test]
fn a_source_wiped_with_its_clock_at_1970_delivers_its_new_facts() {
    let mut world = pair(as_is);
    let mut sent = world.send("A", "B", 10);
    settle(&mut world);
    world.wipe("A");
    sent.extend(world.send("A", "B", 10));
    settle(&mut world);
    assert_one_mismatch_at_each_end(&mut world);
    assert_eq!(world.received("B"), sent);
}

#[test]
fn a_restored_or_wiped_receiver_gets_the_facts_again_or_a_gap() {
    for (is_wiped, is_trimmed) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut world = pair(as_is);
        let sent = world.send("A", "B", 5);
        settle(&mut world);
        let backup = world.backup("B");
        let all = [sent.clone(), world.send("A", "B", 10)].concat();
        settle(&mut world);
        world.idle_days(if is_trimmed { 8 } else { 1 });
        match is_wiped {
            true => world.wipe("B"),
            false => world.restore(&backup),
        }
        settle(&mut world);
        if is_trimmed {
            assert_eq!(gaps(&mut world, "B"), [(1, 15, GapReason::Trimmed)]);
            assert_eq!(world.received("B"), if is_wiped { vec![] } else { sent });
        } else {
            assert_eq!(world.received("B"), all);
            assert_no_alerts(&mut world);
        }
    }
}

#[test]
fn a_backup_whose_logs_know_a_link_that_its_table_does_not_is_still_trimmed() {
    let mut world = pair(as_is);
    let begun = world.begin_backup("B");
    settle(&mut world);
    world.send("A", "B", 5);
    settle(&mut world);
    let backup = world.finish_backup(begun);
    world.wipe("A");
    world.restore(&backup);
    settle(&mut world);
    world.idle_days(8);
    assert_eq!(world.retained("B", LogName::Inbox).len(), 0);
}

#[test]
fn a_position_from_a_history_that_the_source_has_left_hides_no_trimmed_fact() {
    let mut world = pair(|plan| plan.logs(None, 2500, WhenFull::DropOldest));
    world.send("A", "B", 1);
    settle(&mut world);
    let source = world.backup("A");
    world.send("A", "B", 5);
    settle(&mut world);
    let receiver = world.backup("B");
    world.restore(&source);
    world.send("A", "B", 2);
    settle(&mut world);
    world.set_lines("A", "B", Line::DEAD);
    world.restore(&receiver);
    world.send("A", "B", 60);
    world.heal();
    settle(&mut world);
    assert!(matches!(
        gaps(&mut world, "B")[..],
        [(1, 7.., GapReason::Trimmed)]
    ));
}

#[test]
fn a_new_board_is_not_sent_old_commands_until_an_operator_rewinds() {
    let gateway = Plan::gateway("A").with("A/d", PeerKind::Device, &[]);
    let device = Plan::device("A/d", "A", Geometry::flash(2048, 2, 4));
    let mut world = World::new(1, [gateway, device]);
    let old = world.send("A", "A/d", 3);
    settle(&mut world);
    world.wipe("A/d");
    let new = world.send("A", "A/d", 1);
    settle(&mut world);
    assert_eq!(world.received("A/d"), new);
    assert_eq!(gaps(&mut world, "A/d"), [(1, 3, GapReason::Skipped)]);

    world.rewind("A", "A/d", Offset(2));
    settle(&mut world);
    assert_eq!(world.received("A/d"), [&new[..], &old[2..]].concat());
}

#[test]
fn a_rewound_receiver_that_fills_up_is_not_sent_back_for_ever() {
    let mut world = pair(as_is);
    world.reconfigure("B", |plan| {
        *plan = plan.clone().logs(Some(0), 900, WhenFull::Refuse)
    });
    world.send("A", "B", 12);
    settle(&mut world);
    world.rewind("A", "B", Offset(0));
    settle(&mut world);
    assert_eq!(world.received("B").len(), 24);
}

#[test]
fn a_retry_after_a_restart_and_a_month_gets_its_first_offset() {
    let mut world = pair(|plan| plan.logs(None, 1 << 20, WhenFull::Refuse));
    let fact = |object, at_ms| {
        let mut draft = Draft::new("m", "s", "p", object);
        (draft.from_zone, draft.to_zone) = (Some("A"), Some("B"));
        draft.produced_at_unix_ms = Some(at_ms);
        encode(&draft)
    };
    world.send("A", "B", 2);
    world.append("A", &fact(r#"{"a":1,"b":2}"#, 1)).unwrap();
    settle(&mut world);
    world.restart("A");
    world.idle_days(30);
    let again = world.append("A", &fact(r#"{"b":2, "a":1}"#, 2)).unwrap();
    assert_eq!((again.offset, again.duplicate), (Offset(3), true));
    let other = world.append("A", &fact(r#"{"a":1}"#, 1));
    assert!(matches!(
        other,
        Err(Refusal::ConflictingDuplicate { first: Offset(3) })
    ));
}

#[test]
fn one_id_from_two_origins_or_to_two_zones_is_two_facts() {
    let mut world = line(as_is);
    for (from, to) in [("A", "C"), ("B", "C"), ("A", "B")] {
        assert!(
            !world
                .append(from, &fact(from, to, "m", "1"))
                .unwrap()
                .duplicate
        );
    }
    settle(&mut world);
    assert_eq!(
        (world.received("B").len(), world.received("C").len()),
        (1, 2)
    );
}

#[test]
fn a_conflict_from_a_peer_is_quarantined_and_the_link_flows() {
    let mut world = pair(as_is);
    world.append("A", &fact("A", "B", "m", "1")).unwrap();
    settle(&mut world);
    world.wipe("A");
    let other = fact("A", "B", "m", "2");
    world.append("A", &other).unwrap();
    let later = world.send("A", "B", 1);
    world.drain();
    assert_eq!(world.received("B"), ["m", &later[0]]);
    let [kept] = &world.quarantined("B")[..] else {
        panic!("one fact is kept")
    };
    assert_eq!(
        (&kept.fact, kept.held.reason),
        (&other, Reason::ConflictingDuplicate)
    );
    assert_eq!(
        verdicts(&mut world, "A"),
        [(Offset(1), Reason::ConflictingDuplicate)]
    );

    assert!(world.retry("B", kept).is_err());
    world.discard("B", kept);
    settle(&mut world);
    assert!(world.quarantined("B").is_empty());
}

#[test]
fn clock_steps_change_no_order_and_expire_nothing() {
    let (mut world, mut sent) = (pair(as_is), Vec::new());
    for year in [50, 0, 90, 20] {
        for zone in world.names() {
            world.zone(zone).epoch_unix_ms = year * 365 * 86_400_000;
            world.tidy(zone);
        }
        sent.extend(world.send("A", "B", 3));
        settle(&mut world);
    }
    assert_eq!(world.received("B"), sent);
    let facts = world.retained("A", TO_B);
    assert_eq!(facts.len(), 12);
    assert!(
        facts
            .iter()
            .all(|fact| world.append("A", fact).unwrap().duplicate)
    );
}

#[test]
fn crashes_lost_confirmations_and_idle_months_raise_no_alert() {
    let mut world = line(|plan| plan.logs(Some(3600), 8000, WhenFull::DropConfirmed));
    let mut sent = Vec::new();
    for round in 0..60 {
        sent.extend(world.send("A", "C", 4));
        (0..round).for_each(|_| world.step());
        world.set_line("B", "A", Line::DEAD);
        world.set_line("C", "B", Line::DEAD);
        world.run_for(100);
        world.cut_power(["A", "B", "C"][round % 3]);
        world.idle_days(60);
        world.heal();
        settle(&mut world);
    }
    assert_eq!(world.received("C"), sent);
    assert_no_alerts(&mut world);
}

#[test]
fn a_relay_carries_an_unknown_extension_unchanged() {
    let mut world = line(as_is);
    let future = [fact("A", "C", "m", "1"), vec![100, 3, 1, 2, 3]].concat();
    world.append("A", &future).unwrap();
    settle(&mut world);
    assert_eq!(world.retained("C", LogName::Inbox), [future]);
}

#[test]
fn delivery_waits_for_no_application_and_no_cause() {
    let mut world = pair(as_is);
    let mut effect = Draft::new("effect", "s", "p", "1");
    (effect.from_zone, effect.to_zone) = (Some("A"), Some("B"));
    effect.causation_id = Some("cause");
    world.append("A", &encode(&effect)).unwrap();
    world.run_for(100);
    assert_eq!(world.received("B"), ["effect"]);
    world.append("A", &fact("A", "B", "cause", "1")).unwrap();
    world.run_for(100);
    assert_eq!(world.received("B"), ["effect", "cause"]);
    assert_eq!(cursor(&mut world, "A", "B"), Offset(2));
}
