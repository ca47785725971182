//! Power cuts. The flash itself fails the test if a unit is ever programmed twice.

use std::collections::HashSet;

use bsfg_edge::{Draft, Fetched, Offset};
use fastrand::Rng;
use serde_json::json;

use crate::bench::gateway::Gateway;
use crate::bench::{Bench, DEVICE, Device, KEY, PAGE_BYTES, Shape, id, ids, reading};

/// Even steps append a fact to the device's own inbox and odd ones confirm the one before it,
/// which takes both a log and the table round their rings with no gateway.
fn perform<const UNIT: usize>(bench: &mut Bench<'_, UNIT>, step: u64) -> Option<Offset> {
    let (id, object) = (id(step / 2 + 1), "1".repeat(100));
    let mut draft = Draft::new(&id, "s", "p", &object);
    draft.to_zone = Some(DEVICE);
    match step % 2 {
        0 => bench
            .node
            .append(&draft)
            .ok()
            .map(|appended| appended.offset),
        _ => bench.node.confirm(Offset(step / 2)).ok(),
    }
}

fn unread<const UNIT: usize>(bench: &mut Bench<'_, UNIT>) -> Vec<u64> {
    let mut offsets = Vec::new();
    let fetched = bench.node.fetch(9, |item| match item {
        Fetched::Fact(offset, fact) if fact.message_id() == id(offset.0) => offsets.push(offset.0),
        other => panic!("{other:?}"),
    });
    fetched.map(|()| offsets).unwrap()
}

/// What is unread once the steps before `step` are done.
fn expected(step: u64) -> Vec<u64> {
    ((step / 2).max(1)..=step.div_ceil(2)).collect()
}

fn cut_each_kind_of_step<const UNIT: usize>(erase_stride: usize) {
    cut_each_kind_of_step_on(Device::<UNIT>::new(Shape::SMALL, 1), erase_stride);
}

fn cut_each_kind_of_step_on<const UNIT: usize>(device: Device<UNIT>, erase_stride: usize) {
    let mut kinds = HashSet::new();
    for step in 0..260 {
        let before = device.flash.borrow().clone();
        device.boot(|bench| perform(bench, step)).unwrap();
        let after = device.flash.borrow().clone();
        let erased = (0..4).find(|&page| after.erases[page] > before.erases[page]);
        // For both the inbox and the table: a plain write, a first sector, a second, and one reused.
        let sector = erased.map(|page| (page / 2, (page % 2 + 2 * before.erases[page]).min(2)));
        if !kinds.insert(sector.ok_or(step % 2)) {
            continue;
        }
        let erase_bytes = (after.erased_pages() - before.erased_pages()) * PAGE_BYTES;
        let all_bytes = erase_bytes + after.programmed_bytes - before.programmed_bytes;
        for cut in (0..erase_bytes)
            .step_by(erase_stride)
            .chain(erase_bytes..all_bytes)
        {
            device.flash.replace(before.clone());
            device.flash.borrow_mut().cut_after(cut);
            assert_eq!(
                device.try_boot(|bench| perform(bench, step)).flatten(),
                None,
                "acknowledged with no power"
            );
            device.flash.borrow_mut().restore_power();
            let place = format!("unit {UNIT}, step {step}, byte {cut}");
            device.boot(|bench| {
                let found = unread(bench);
                assert!(
                    found == expected(step) || found == expected(step + 1),
                    "{place}: {found:?}"
                );
                for step in step..step + 2 {
                    assert_eq!(
                        perform(bench, step),
                        Some(Offset(step / 2 + 1 - step % 2)),
                        "{place}"
                    );
                }
            });
            assert_eq!(device.boot(unread), expected(step + 2), "{place}");
        }
        device.flash.replace(after);
    }
    assert_eq!(kinds.len(), 8);
}

#[test]
fn a_cut_at_every_byte_programmed_or_erased_loses_nothing() {
    cut_each_kind_of_step::<4>(1);
}

#[test]
fn a_cut_at_every_byte_programmed_loses_nothing_with_any_write_unit() {
    cut_each_kind_of_step::<1>(61);
    cut_each_kind_of_step::<2>(61);
    cut_each_kind_of_step::<8>(61);
    cut_each_kind_of_step::<16>(61);
    cut_each_kind_of_step::<32>(61);
}

#[test]
fn a_cut_loses_nothing_on_ecc_flash_whose_driver_gives_zeros_for_a_bad_unit() {
    let device = Device::<16>::new(Shape::SMALL, 1);
    device.flash.borrow_mut().has_ecc = true;
    cut_each_kind_of_step_on(device, 61);
}

fn cut_again_and_again<const UNIT: usize>(seed: u64) {
    const COUNT: u64 = 300;
    let (device, mut gateway) = (Device::<UNIT>::new(Shape::SMALL, seed), Gateway::new(KEY));
    (0..COUNT).for_each(|number| _ = gateway.command(&id(number), "true").unwrap());
    let (mut rng, mut appended, mut commands) = (Rng::with_seed(seed), 0, Vec::<String>::new());
    for _ in 0..5_000 {
        let mut flash = device.flash.borrow_mut();
        flash.restore_power();
        flash.cut_after(rng.usize(..[40, 1_000, 20_000][rng.clone().usize(..3)]));
        drop(flash);
        let is_done = device.try_boot(|bench| {
            for _ in 0..300 {
                if appended < COUNT && bench.ask(&reading(appended))["status"] != "refused" {
                    appended += 1;
                }
                // As an instrument must, it acts on a command before confirming it, and only once.
                let page = bench.ask(&json!({"op": "fetch", "limit": 3}));
                assert!(page["gap"].is_null(), "seed {seed}: {page}");
                for fact in page["facts"].as_array().unwrap() {
                    let offset = fact["offset"].as_u64().unwrap() as usize;
                    commands.truncate(offset - 1);
                    commands.push(fact["message_id"].as_str().unwrap().to_owned());
                    bench.ask(&json!({"op": "confirm", "offset": offset}));
                }
                if device.flash.borrow().is_off {
                    return false;
                }
                bench.step(&mut gateway);
            }
            gateway.received() >= COUNT && commands.len() as u64 >= COUNT
        });
        if is_done == Some(true) {
            break;
        }
    }
    assert_eq!(gateway.ids(), ids(0..COUNT), "seed {seed}");
    assert_eq!(commands, ids(0..COUNT), "seed {seed}");
    assert_eq!(
        (gateway.zone.alerts, gateway.zone.resent),
        (vec![], 0),
        "seed {seed}"
    );
}

#[test]
fn facts_cross_once_and_in_order_through_repeated_cuts_even_during_recovery() {
    for seed in 0..4 {
        cut_again_and_again::<1>(seed);
        cut_again_and_again::<4>(seed);
        cut_again_and_again::<32>(seed);
    }
}
