//! Leases, searches by time, and the marks on facts that come again.

use bsfg_core::{
    Offset,
    journal::{Item, Stamp},
    log::WhenFull,
    route::LogName,
    zone::{
        Host,
        consumer::Start,
        lease::{Claim, LEASE_MS, Lease},
    },
};
use bsfg_sim::{World, plan::Plan};
use fastrand::Rng;

use crate::sites::*;

fn stamps(world: &mut World, zone: &'static str) -> Vec<Stamp> {
    let mut stamps = Vec::new();
    let read = world.zone(zone).read(LogName::Inbox, |reader| {
        while let Some(Item::Record(record)) = reader.next_item()? {
            stamps.push(record.stamp);
        }
        Ok(())
    });
    read.unwrap();
    stamps
}

fn marks(world: &mut World, zone: &'static str) -> Vec<bool> {
    stamps(world, zone)
        .iter()
        .map(Stamp::is_redelivered)
        .collect()
}

#[test]
fn a_search_by_time_is_exact_on_a_steady_clock_and_misses_nothing_on_one_that_steps() {
    for seed in 0..60 {
        let (mut rng, steps) = (Rng::with_seed(seed), seed % 2 == 1);
        let mut world = World::new(seed, [Plan::gateway("A")]);
        world.zone("A").epoch_unix_ms = 1 << 40;
        for _ in 0..150 {
            world.send("A", "A", rng.usize(1..4));
            world.run_for(rng.u64(..3000));
            match rng.u8(..40) {
                0 => {
                    world.restart("A");
                    world.run_for(2000);
                }
                1 if steps => world.zone("A").epoch_unix_ms -= rng.u64(10_000..200_000),
                _ => {}
            }
        }
        let times = stamps(&mut world, "A");
        let times: Vec<_> = times
            .iter()
            .flat_map(|it| it.committed_at_unix_ms)
            .collect();
        for time in times.iter().flat_map(|&time| [time, time + 1]) {
            let first = times.iter().position(|&other| other >= time);
            let exact = Offset(first.unwrap_or(times.len()) as u64);
            let found = Start::UnixMs(time)
                .after(world.zone("A"), LogName::Inbox)
                .unwrap();
            assert!(
                found == exact || (steps && found < exact),
                "seed {seed}: {found}, not {exact}"
            );
        }
    }
}

#[test]
fn no_two_workers_ever_hold_a_lease_and_one_that_is_away_loses_it() {
    for seed in 0..200 {
        let (mut rng, mut lease, mut now_ms) = (Rng::with_seed(seed), Lease::default(), 0);
        // The last worker to be granted it, and when.
        let mut granted = None::<(u64, u64)>;
        for _ in 0..200 {
            now_ms += rng.u64(..LEASE_MS / 2);
            let claim = Claim {
                holder: rng.u64(..3),
                is_standing_by: rng.bool(),
                is_shared: false,
            };
            let is_due = match granted {
                Some((holder, at_ms)) => holder == claim.holder || now_ms >= at_ms + LEASE_MS,
                None => !claim.is_standing_by || now_ms >= LEASE_MS,
            };
            assert_eq!(lease.take(claim, now_ms), is_due, "seed {seed}");
            if is_due {
                granted = Some((claim.holder, now_ms));
                assert!(!lease.may_confirm(None, now_ms));
            }
            for worker in 0..3 {
                let is_holder = granted.is_some_and(|(holder, _)| holder == worker);
                assert_eq!(lease.may_confirm(Some(worker), now_ms), is_holder);
            }
            if rng.u8(..50) == 0 {
                (lease, now_ms, granted) = (Lease::default(), 0, None);
            }
        }
    }
}

fn with_sidings(plan: Plan) -> Plan {
    Plan { sidings: 1, ..plan }
}

#[test]
fn what_a_wiped_or_restored_zone_had_confirmed_comes_again_with_a_mark() {
    let mut world = pair(with_sidings);
    world.send("A", "B", 2);
    settle(&mut world);
    let backup = world.backup("B");
    world.send("A", "B", 2);
    settle(&mut world);
    assert_eq!(marks(&mut world, "B"), [false; 4]);

    world.restore(&backup);
    world.send("A", "B", 1);
    settle(&mut world);
    assert_eq!(marks(&mut world, "B"), [false, false, true, true, false]);

    world.wipe("B");
    world.send("A", "B", 1);
    settle(&mut world);
    assert_eq!(
        marks(&mut world, "B"),
        [true, true, true, true, true, false]
    );
}

#[test]
fn a_mark_passes_through_a_wiped_relay_to_a_zone_that_has_trimmed_the_first_copy() {
    let plans = [
        Plan::gateway("A").peer("R", &["B"]),
        Plan::gateway("R").peer("A", &[]).peer("B", &[]),
        (Plan::gateway("B").peer("R", &["A"])).logs(Some(8), 1 << 20, WhenFull::DropConfirmed),
    ];
    let mut world = World::new(1, plans.map(with_sidings));
    world.send("A", "B", 3);
    settle(&mut world);
    world.idle_days(1);
    assert_eq!(marks(&mut world, "B"), []);

    world.wipe("R");
    world.send("A", "B", 1);
    world.run_for(5000);
    assert_eq!(marks(&mut world, "B"), [true, true, true, false]);
}
