//! How long the flash lasts, and sectors that wear out.

use bsfg_edge::Offset;
use fastrand::Rng;

use crate::bench::gateway::Gateway;
use crate::bench::{Device, INTERNAL, KEY, PAGE_BYTES, Shape, id, ids};

/// With its time, it is 200 bytes.
const FACT_BYTES: usize = 194;
const MANUAL: &str = include_str!("../../../docs/guides/firmware.md");

/// How many facts of 200 bytes the outbox is sure to have room for, and how many of them, and of
/// commands, take the flash to `rated_cycles`.
fn capacity_and_life<const UNIT: usize>(board: &Device<UNIT>, rated_cycles: f64) -> [f64; 3] {
    let mut gateway = Gateway::new(KEY);
    let take_cycles = || {
        let erases = &mut board.flash.borrow_mut().erases;
        let cycles = *erases.iter().max().unwrap();
        erases.fill(0);
        cycles
    };
    board.run(|firmware| {
        let lap = firmware.fill(0, FACT_BYTES);
        firmware.drain(&mut gateway);
        // The worst time for an outage is when the newest sector is all but full of delivered facts.
        let sure = firmware.fill(lap, FACT_BYTES) - lap;
        firmware.drain(&mut gateway);
        assert_eq!(
            take_cycles(),
            2,
            "no ring goes round faster than the outbox"
        );
        for number in 0..12_000 {
            gateway.command(&id(number), &"1".repeat(50)).unwrap();
            firmware.until(&mut gateway, |it, _| it.device.status().unread == 1);
            firmware.device.confirm(Offset(number + 1)).unwrap();
            firmware.maintain();
        }
        let commands = 12_000.0 / take_cycles() as f64;
        [
            sure as f64,
            lap as f64 * rated_cycles,
            commands * rated_cycles,
        ]
    })
}

fn spell(seconds: f64) -> String {
    let units = [
        (365.0 * 86_400.0, "years"),
        (86_400.0, "days"),
        (3_600.0, "h"),
        (60.0, "min"),
    ];
    let (unit, name) = units.into_iter().find(|it| seconds >= 2.0 * it.0).unwrap();
    match (seconds / unit) as u64 {
        100.. if name == "years" => "over 100 years".into(),
        count => format!("{count} {name}"),
    }
}

#[test]
fn the_manual_gives_the_life_and_the_cover_of_both_layouts() {
    let internal = capacity_and_life(&Device::<4>::with_layout(INTERNAL, 1 << 20), 10_000.0);
    let serial = capacity_and_life(&crate::spi_nor::board(), 100_000.0);
    let mut table = String::new();
    for (rate, every_s) in [
        ("1 a minute", 60.0),
        ("1 a second", 1.0),
        ("10 a second", 0.1),
    ] {
        let cells = [internal[0], internal[1], serial[0], serial[1]].map(|it| spell(it * every_s));
        table += &format!("| {rate} | {} |\n", cells.join(" | "));
    }
    let millions = [internal[2], serial[2]].map(|commands| (commands / 1e6) as u64);
    let commands = format!(
        "{} million commands, and SPI NOR for {} million",
        millions[0], millions[1]
    );
    println!("{internal:?} {serial:?}");
    assert!(
        MANUAL.contains(&table) && MANUAL.contains(&commands),
        "{table}{commands}"
    );
    // Ten times of that is the better flash, and the rest is the layout.
    assert!(serial[2] > 100.0 * internal[2]);
}

fn outbox_page(sector: usize) -> usize {
    Shape::OUTBOX_PAGE + sector
}

#[test]
fn worn_sectors_are_retired_and_reported_and_no_append_notices() {
    let (device, mut gateway) = (Device::<4>::new(Shape(6, 1), 1), Gateway::new(KEY));
    for number in 0..600 {
        match number {
            100 => device.flash.borrow_mut().stuck_pages = vec![outbox_page(5), outbox_page(0)],
            // Its label can be written, and the start of its segment cannot.
            300 => device.flash.borrow_mut().stuck_byte = Some(outbox_page(2) * PAGE_BYTES + 64),
            _ => {}
        }
        device.boot(|bench| {
            let appended = (0..2).find_map(|_| bench.append(number, 200).ok());
            assert_eq!(appended.unwrap().offset.0, number + 1);
            assert!(
                bench
                    .append(number.saturating_sub(10), 200)
                    .unwrap()
                    .duplicate
            );
            bench.drain(&mut gateway);
        });
    }
    assert_eq!(
        (gateway.ids(), &gateway.zone.alerts),
        (ids(0..600), &vec![])
    );
    let report = gateway.report;
    assert_eq!(
        (report.retired_sectors, report.is_flash_failing),
        (3, false)
    );
    assert!(
        device.flash.borrow().erases[outbox_page(5)] <= 5,
        "it is left alone"
    );
}

#[test]
fn a_fault_of_the_whole_flash_retires_nothing_and_is_reported_while_it_lasts() {
    let (device, mut gateway) = (Device::<4>::new(Shape(6, 1), 1), Gateway::new(KEY));
    device.boot(|bench| {
        device.flash.borrow_mut().stuck_pages = (0..6).map(outbox_page).collect();
        let mut kept = 0;
        while bench.append(kept, 200).is_ok() {
            kept += 1;
            bench.drain(&mut gateway);
        }
        let erased = device.flash.borrow().erased_pages();
        assert!((0..200).all(|_| bench.append(kept, 200).is_err()));
        let erases = device.flash.borrow().erased_pages() - erased;
        assert!(
            erases < 70,
            "{erases} erases: retries must not keep stalling it"
        );
        gateway.command("open", "1").unwrap();
        bench.until(&mut gateway, |bench, _| bench.take_commands() == ["open"]);
        bench.until(&mut gateway, |_, gateway| gateway.report.is_flash_failing);

        device.flash.borrow_mut().stuck_pages.clear();
        assert!((0..64).any(|_| bench.append(kept, 200).is_ok()));
        bench.until(&mut gateway, |_, gateway| !gateway.report.is_flash_failing);
        assert_eq!(gateway.ids(), ids(0..kept + 1));
    });
    assert_eq!(gateway.report.retired_sectors, 0);
}

#[test]
fn power_cuts_while_sectors_wear_out_lose_nothing() {
    for seed in 0..40 {
        let (device, mut gateway) = (Device::<4>::new(Shape(7, 1), seed), Gateway::new(KEY));
        let (mut rng, mut kept) = (Rng::with_seed(seed), 0);
        while kept < 400 {
            let mut flash = device.flash.borrow_mut();
            if rng.u32(..12) == 0 && flash.stuck_pages.len() < 4 {
                flash.stuck_pages.push(outbox_page(rng.usize(..7)));
            }
            flash.restore_power();
            // Often just after an erase, among the labels.
            flash.cut_after(rng.usize(..3) * PAGE_BYTES + rng.usize(..2_500));
            drop(flash);
            device.try_boot(|bench| {
                for steps in (0..).take_while(|_| !device.flash.borrow().is_off) {
                    assert!(steps < 2_000, "seed {seed} is stuck");
                    kept += u64::from(bench.append(kept, 200).is_ok());
                    bench.step(&mut gateway);
                }
            });
        }
        device.flash.borrow_mut().restore_power();
        device.boot(|bench| bench.drain(&mut gateway));
        assert!(gateway.ids().starts_with(&ids(0..kept)), "seed {seed}");
        assert_eq!(
            (gateway.zone.alerts, gateway.zone.resent),
            (vec![], 0),
            "seed {seed}"
        );
    }
}
