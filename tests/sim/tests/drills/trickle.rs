//! Facts that come one by one, for long enough that their receiver lets its position wait.

use bsfg_core::{Offset, log::WhenFull, peer::Deferral, route::LogName};
use bsfg_sim::{Loss, Target, World};

use crate::sites::{as_is, assert_no_alerts, cursor, pair, settle};

const INTERVAL_MS: u64 = 500;

/// Sends facts from A to B, and returns their ids.
fn trickle(world: &mut World, count: usize) -> Vec<String> {
    let send = |_| {
        let id = world.send("A", "B", 1).remove(0);
        world.run_for(INTERVAL_MS);
        id
    };
    (0..count).map(send).collect()
}

fn unconfirmed(world: &mut World) -> u64 {
    world.pulled("A", "B").since(cursor(world, "A", "B"))
}

#[test]
fn a_few_facts_are_each_confirmed_at_once() {
    let mut world = pair(as_is);
    for count in 1..=4 {
        trickle(&mut world, 1);
        assert_eq!(cursor(&mut world, "A", "B"), Offset(count));
    }
}

#[test]
fn a_trickle_is_shown_at_once_and_confirmed_now_and_then() {
    let (mut world, rule) = (pair(as_is), Deferral::GATEWAY);
    let (mut sent, mut cursors) = (trickle(&mut world, 10), Vec::new());
    for _ in 0..120 {
        sent.extend(trickle(&mut world, 1));
        assert_eq!(world.received("B"), sent);
        assert!(unconfirmed(&mut world) * INTERVAL_MS <= rule.delay_ms_max.into());
        cursors.push(cursor(&mut world, "A", "B"));
    }
    cursors.dedup();
    assert_eq!(cursors.len(), 4, "{cursors:?}");
    world.run_for(rule.pause_ms.into());
    assert_eq!(cursor(&mut world, "A", "B"), Offset(130));
}

#[test]
fn a_command_in_a_trickle_is_confirmed_at_once() {
    let mut world = pair(as_is);
    trickle(&mut world, 10);
    assert!(unconfirmed(&mut world) > 0);
    let command = world.new_command("A", "B", 60_000);
    world.append("A", &command).unwrap();
    world.run_for(100);
    assert_eq!(cursor(&mut world, "A", "B"), Offset(11));
}

#[test]
fn a_power_cut_in_a_trickle_repeats_nothing_however_little_is_kept() {
    let mut world = pair(|plan| plan.logs(Some(0), 6000, WhenFull::DropConfirmed));
    let sent = trickle(&mut world, 20);
    assert_eq!(world.consume("B", 0, 100), Some(20));
    world.tidy("A");
    world.tidy("B");
    assert!(unconfirmed(&mut world) > 0);
    world.cut_power("B");
    settle(&mut world);
    assert_eq!(world.received("B"), sent);
    assert_no_alerts(&mut world);
}

#[test]
fn facts_that_are_lost_before_their_position_is_stored_come_again() {
    let mut world = pair(as_is);
    let sent = trickle(&mut world, 20);
    assert!(unconfirmed(&mut world) > 0);
    world.lose_in_a_trickle("B", Target::Log(LogName::Inbox), Loss::Deleted);
    settle(&mut world);
    let mut again = world.received("B").split_off(sent.len());
    again.sort_by_key(|id| id.parse::<u64>().unwrap());
    assert_eq!(again, sent);
}
