//! The new epochs that a zone gives its links when it has gone back.

use bsfg_core::{
    backup,
    peer::{PullOptions, Puller},
    zone::{Host, start, state::Pulled},
};
use bsfg_sim::{Loss, STREAM, Target, World, plan::Plan};

use crate::sites::*;

#[test]
fn it_pulls_nothing_before_its_links_have_their_new_epochs() {
    let mut world = World::new(0, [Plan::gateway("A")]);
    let zone = world.zone("A");
    backup::restored(|key, value| zone.put(key, value).unwrap());
    zone.commit().unwrap();
    let (mut puller, link, out) = (
        Puller::new(PullOptions::GATEWAY),
        ("operational", "B"),
        &mut [0; 1024],
    );
    assert_eq!(puller.poll(zone, link, 0, out), None);
    start::table(zone).unwrap();
    assert!(puller.poll(zone, link, puller.due_ms(), out).is_some());
}

#[test]
fn a_restore_gives_no_epoch_that_damage_gave_while_the_backup_was_made() {
    let mut world = pair(as_is);
    let epoch = |world: &mut World| Pulled::of(world.zone("B").rows(), STREAM, "A").epoch;
    world.send("A", "B", 2);
    settle(&mut world);
    let (before, begun) = (epoch(&mut world), world.begin_backup("B"));
    world.lose("B", Target::Table, (Loss::Halved, 0), false);
    let damaged = epoch(&mut world);
    let backup = world.finish_backup(begun);
    world.restore(&backup);
    assert!(before < damaged && damaged + 1000 < epoch(&mut world));
}
