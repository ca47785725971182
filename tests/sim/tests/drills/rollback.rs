//! A zone that has gone back, and could not yet store that it has.

use bsfg_core::{
    backup,
    peer::{PullOptions, Puller},
    zone::{Host, start},
};
use bsfg_sim::{World, plan::Plan};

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
