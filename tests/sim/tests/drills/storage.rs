//! Zones whose storage fails, is damaged or fills up.

use bsfg_core::{
    Fullness, Offset, Refusal,
    fact::Fact,
    journal::PulledFrom,
    log::{Arrival, Context, Holds, WhenFull},
    peer::{Pause, PullState},
    position::GapReason,
    route::LogName,
    storage::Geometry,
};
use bsfg_sim::{Line, index::Index, media::Trouble, plan::Plan};

use crate::bench::{Bench, SCRATCH_BYTES, fact};
use crate::sites::*;

#[test]
fn a_relay_that_loses_power_at_any_step_passes_each_fact_on_once() {
    for step in 0.. {
        let mut world = line(|plan| plan.logs(Some(0), 2500, WhenFull::DropConfirmed));
        let sent = world.send("A", "C", 6);
        world.zone("B").machine.cut_after(step);
        settle(&mut world);
        assert_eq!(world.received("C"), sent);
        assert_no_alerts(&mut world);
        if world.zone("B").machine.is_cut_pending() {
            return assert!(step > 30);
        }
    }
}

#[test]
fn damage_to_a_waiting_fact_reaches_the_receiver_as_a_gap() {
    let mut world = pair(as_is);
    let mut sent = world.send("A", "B", 1000);
    let fact = world.retained("A", TO_B).remove(499);
    world.damage("A", Some(TO_B), |image| {
        let at = image[0].1.windows(fact.len()).position(|b| b == fact);
        Some((0, at.unwrap()))
    });
    sent.remove(499);
    sent.extend(world.send("A", "B", 1));
    assert_eq!(world.zone("A").view(TO_B).head().offset, Offset(1001));
    settle(&mut world);
    assert_eq!(world.received("B"), sent);
    assert_eq!(gaps(&mut world, "B"), [(500, 500, GapReason::Damaged)]);
}

#[test]
fn duplicates_are_caught_when_the_index_is_lost_stale_or_corrupt() {
    let harms: [fn(&mut Index, Index); 3] = [
        |index, _| *index = Index::default(),
        |index, stale| *index = stale,
        |index, _| index.corrupt(),
    ];
    for harm in harms {
        let mut world = pair(|plan| plan.logs(None, 16_000, WhenFull::Refuse));
        world.send("A", "B", 40);
        let stale = world.zone("A").index(TO_B).copy();
        world.send("A", "B", 40);
        harm(world.zone("A").index(TO_B), stale);
        world.restart("A");
        let facts = world.retained("A", TO_B);
        assert_eq!(facts.len(), 80);
        for (offset, fact) in (1..).zip(facts) {
            let again = world.append("A", &fact).unwrap();
            assert_eq!((again.offset, again.duplicate), (Offset(offset), true));
        }
    }
}

#[test]
fn a_source_that_cannot_write_refuses_appends_and_still_drains() {
    for trouble in [Trouble::Full, Trouble::ReadOnly] {
        let mut world = pair(as_is);
        let mut sent = world.send("A", "B", 100);
        world.zone("A").machine.set_trouble(Some(trouble));
        assert!(matches!(
            fill(&mut world, "A", "B"),
            (0, Refusal::StorageFailed)
        ));
        world.restart("A");
        world.run_for(10_000);
        assert_eq!(world.received("B"), sent);

        world.heal();
        sent.extend(world.send("A", "B", 1));
        settle(&mut world);
        assert_eq!(world.received("B"), sent);
    }
}

#[test]
fn a_receiver_that_cannot_write_pauses_and_then_catches_up() {
    for trouble in [Trouble::Full, Trouble::ReadOnly, Trouble::Io] {
        let mut world = pair(as_is);
        let sent = world.send("A", "B", 100);
        world.zone("B").machine.set_trouble(Some(trouble));
        world.run_for(10_500);
        if trouble != Trouble::Io {
            let paused = PullState::Paused(Pause::StorageFailed);
            assert_eq!(world.pull_state("A", "B"), paused);
        }
        world.heal();
        settle(&mut world);
        assert_eq!(world.received("B"), sent);
    }
}

#[test]
fn offsets_go_on_after_a_log_is_trimmed_to_empty() {
    let mut world = pair(as_is);
    world.send("A", "B", 5);
    settle(&mut world);
    world.idle_days(8);
    assert!(world.retained("A", TO_B).is_empty());
    world.restart("A");
    let fact = world.new_fact("A", "B", 1);
    assert_eq!(world.append("A", &fact).unwrap().offset, Offset(6));
    settle(&mut world);
    assert_no_alerts(&mut world);
}

#[test]
fn three_full_zones_restart_and_drain_both_ways_under_a_lower_cap() {
    for when_full in [WhenFull::DropConfirmed, WhenFull::Refuse] {
        let mut world = line(|plan| plan.logs(Some(5), 4000, when_full));
        let (mut up, mut down) = (0, 0);
        for _ in 0..6 {
            up += fill(&mut world, "A", "C").0;
            down += fill(&mut world, "C", "A").0;
            world.run_for(20_000);
        }
        for (source, receiver) in [("A", "B"), ("B", "C"), ("C", "B"), ("B", "A")] {
            let state = world.pull_state(source, receiver);
            assert_eq!(state, PullState::Paused(Pause::LogFull));
        }
        for zone in world.names() {
            let lower = |plan: &mut Plan| *plan = plan.clone().logs(Some(5), 1000, when_full);
            world.reconfigure(zone, lower);
            world.restart(zone);
        }
        let refused = fill(&mut world, "A", "C");
        assert!(matches!(
            refused,
            (0, Refusal::StreamFull(Fullness::Unconfirmed))
        ));
        settle(&mut world);
        assert_eq!(
            (world.received("C").len(), world.received("A").len()),
            (up, down)
        );
        world.idle_days(1);
        world.send("A", "C", 1);
        assert_no_alerts(&mut world);
    }
}

#[test]
fn a_full_log_that_keeps_for_ever_says_so() {
    let mut world = pair(|plan| plan.logs(None, 2000, WhenFull::Refuse));
    fill(&mut world, "A", "A");
    settle(&mut world);
    world.idle_days(1000);
    let refused = fill(&mut world, "A", "A");
    assert!(matches!(refused, (0, Refusal::StreamFull(Fullness::Kept))));
}

#[test]
fn dropping_the_oldest_leaves_a_gap_for_exactly_those() {
    let mut world = pair(|plan| match plan.name {
        "A" => plan.logs(None, 2000, WhenFull::DropOldest),
        _ => plan,
    });
    let sent = world.send("A", "B", 100);
    let base = world.zone("A").view(TO_B).base().offset.0;
    settle(&mut world);
    assert_eq!(gaps(&mut world, "B"), [(1, base, GapReason::Trimmed)]);
    assert_eq!(world.received("B"), sent[base as usize..]);
}

#[test]
fn a_peer_or_application_that_first_comes_after_keep_gets_everything() {
    let mut world = pair(|plan| Plan {
        applications: &[],
        ..plan
    });
    world.set_lines("A", "B", Line::DEAD);
    let sent = world.send("A", "B", 20);
    world.idle_days(100);
    world.heal();
    settle(&mut world);
    assert_eq!(world.received("B"), sent);

    world.idle_days(100);
    world.reconfigure("B", |plan| plan.applications = &["late"]);
    assert_eq!(world.consume("B", 0, 100), Some(20));
    world.idle_days(1);
    assert!(world.retained("B", LogName::Inbox).is_empty());
    assert_no_alerts(&mut world);
}

#[test]
fn facts_that_may_be_sent_again_are_not_trimmed_for_one_that_comes_before_them() {
    struct Unsettled;

    impl Holds for Unsettled {
        fn confirmed(&self) -> Offset {
            Offset(u64::MAX)
        }

        fn has_passed(&self, _: PulledFrom) -> bool {
            false
        }
    }

    let mut bench = Bench::new(1, Geometry::DISK, 900);
    let mut pull = |offset| {
        let mut context = Context {
            policy: bench.policy,
            holds: &mut Unsettled,
            room: bsfg_core::log::Room::AMPLE,
            unix_ms: None,
            uptime_s: 0,
            scratch: &mut [0; SCRATCH_BYTES],
        };
        let (fact, via) = (
            fact(offset),
            PulledFrom {
                link: 1,
                epoch: 0,
                offset: Offset(offset),
                is_redelivered: false,
            },
        );
        let appended = bench.log.append(
            &Fact::decode(&fact).unwrap(),
            Arrival::Pulled(via),
            &mut context,
        );
        appended.map(|appended| appended.duplicate)
    };
    let taken = (10..100).take_while(|&offset| pull(offset).is_ok()).count() as u64;
    assert!((1..90).contains(&taken));
    assert!((1..10).all(|offset| matches!(pull(offset), Ok(false))));
    assert!((10..10 + taken).all(|offset| matches!(pull(offset), Ok(true))));
}
