//! Flash at every fill level, late in its life, and when it lies.

use std::cell::RefCell;

use bsfg_core::storage::{Segments, Storage, check_conformance};
use bsfg_edge::{Region, Ring};

use crate::bench::gateway::Gateway;
use crate::bench::{DEVICE, Device, Flash, KEY, PAGE_BYTES, Shape, ids, reading};

#[test]
fn the_ring_meets_the_storage_contract() {
    fn check<const UNIT: usize>(sectors: u32) {
        let flash = RefCell::new(Flash::<UNIT>::blank(sectors as usize));
        check_conformance(&mut Ring::new(
            &flash,
            Region::new(0, PAGE_BYTES as u32, sectors),
        ))
        .unwrap();
    }
    for sectors in [2, 3, 9] {
        [
            check::<1>,
            check::<2>,
            check::<4>,
            check::<8>,
            check::<16>,
            check::<32>,
        ]
        .iter()
        .for_each(|check| check(sectors));
    }
}

#[test]
fn a_remount_at_every_fill_level_finds_every_fact_with_or_without_an_index() {
    for index_bytes in [0, 512] {
        let (mut device, mut gateway) = (Device::<4>::new(Shape::SMALL, 1), Gateway::new(KEY));
        device.index_bytes = index_bytes;
        let size = |number: u64| 50 + number as usize * 37 % 100;
        let mut unsent = 0u64;
        for number in 0..400 {
            device.boot(|bench| {
                for kept in [unsent, unsent.midpoint(number)]
                    .into_iter()
                    .filter(|&kept| kept < number)
                {
                    let again = bench.append(kept, size(kept)).unwrap();
                    assert_eq!((again.offset.0, again.duplicate), (kept + 1, true));
                }
                let appended = bench
                    .append(number, size(number))
                    .unwrap_or_else(|refusal| {
                        assert_eq!(refusal.code(), "stream_full");
                        bench.drain(&mut gateway);
                        unsent = number;
                        bench.append(number, size(number)).unwrap()
                    });
                assert_eq!((appended.offset.0, appended.duplicate), (number + 1, false));
            });
        }
        device.boot(|bench| bench.drain(&mut gateway));
        assert!(unsent > 300);
        assert_eq!(gateway.ids(), ids(0..400));
    }
}

/// Leaves the outbox as if it had reached this segment and offset, in the bytes of `docs/internals/formats.md`.
fn age(device: &Device, segment: u64, offset: u64) {
    let mut start = [0; 96];
    start[..5].copy_from_slice(b"BSFG\x01");
    start[12..32].fill(9);
    start[12..16].copy_from_slice(&crc32fast::hash(DEVICE.as_bytes()).to_le_bytes());
    start[32..40].copy_from_slice(&offset.to_le_bytes());
    start[40..80].fill(5);
    start[80..88].copy_from_slice(&offset.to_le_bytes());
    start[88..92].fill(0xff);
    let crc = crc32fast::hash(&start[..92]) ^ segment as u32;
    start[92..].copy_from_slice(&crc.to_le_bytes());
    let mut ring = Ring::new(&device.flash, Shape::SMALL.outbox());
    ring.create(segment).unwrap();
    ring.write(segment, 0, &[start, start].concat()).unwrap();
    assert_eq!(ring.extent(segment), Ok(192));
}

#[test]
fn counters_pass_32_bits_and_come_near_64() {
    for near in [u64::from(u32::MAX) - 3, u64::MAX - 1_000_000] {
        let (device, mut gateway) = (Device::new(Shape::SMALL, 1), Gateway::new(KEY));
        age(&device, near, near);
        device.now_ms.set(near);
        for number in 0..150 {
            device.boot(|bench| {
                assert_eq!(
                    bench.append(number, 200).unwrap().offset.0,
                    near + number + 1
                );
                bench.drain(&mut gateway);
            });
        }
        assert_eq!(gateway.ids(), ids(0..150));
    }
}

#[test]
fn flash_that_held_other_data_is_empty() {
    let mut rng = fastrand::Rng::with_seed(1);
    for fill in [&mut || 0, &mut || rng.u8(..)] as [&mut dyn FnMut() -> u8; 2] {
        let device = Device::<4>::new(Shape::SMALL, 1);
        device
            .flash
            .replace_with(|blank| Flash::holding(blank.cells.iter().map(|_| fill()).collect()));
        assert_eq!(
            device.boot(|bench| bench.append(0, 60).unwrap().offset.0),
            1
        );
    }
}

#[test]
fn flash_that_writes_nothing_gets_no_acknowledgement_and_recovers() {
    let (device, mut gateway) = (Device::<4>::new(Shape::SMALL, 1), Gateway::new(KEY));
    device.boot(|bench| {
        for number in 0..60 {
            device.flash.borrow_mut().drops_writes = true;
            assert_eq!(bench.ask(&reading(number))["code"], "storage_failed");
            device.flash.borrow_mut().drops_writes = false;
            assert_eq!(bench.ask(&reading(number))["offset"], number + 1);
            bench.drain(&mut gateway);
        }
        device.flash.borrow_mut().drops_writes = true;
        gateway.command("open", "1").unwrap();
        bench.until(&mut gateway, |bench, _| {
            bench.status()["paused"] == "storage_failed"
        });
        device.flash.borrow_mut().drops_writes = false;
        bench.until(&mut gateway, |bench, _| bench.take_commands() == ["open"]);
    });
    device.boot(|bench| assert_eq!(bench.ask(&reading(59))["status"], "duplicate"));
    assert_eq!(gateway.ids(), ids(0..60));
}

#[test]
fn a_flipped_bit_costs_at_most_its_own_fact() {
    let device = Device::<4>::new(Shape::SMALL, 1);
    device.boot(|bench| (0..20).for_each(|number| _ = bench.append(number, 200).unwrap()));
    let sound = device.flash.borrow().clone();
    for at in (Shape::OUTBOX_PAGE * PAGE_BYTES..(Shape::OUTBOX_PAGE + 2) * PAGE_BYTES).step_by(7) {
        device.flash.replace(sound.clone());
        device.flash.borrow_mut().cells[at] ^= 0x10;
        device.boot(|bench| {
            assert_eq!(bench.append(20, 200).unwrap().offset.0, 21, "byte {at}");
            let lost = (0..20)
                .filter(|&number| !bench.append(number, 200).unwrap().duplicate)
                .count();
            assert!(lost <= 1, "byte {at}");
        });
    }
}
