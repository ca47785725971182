//! Layouts that do not suit the flash, or what it holds.

use bsfg_core::position::GapReason;
use bsfg_core::zone::Event;
use bsfg_edge::{Layout, MountError, Region};

use crate::bench::gateway::Gateway;
use crate::bench::{Device, Flash, KEY, PAGE_BYTES, Shape, reading};

fn pages(first: u32, count: u32) -> Region {
    Region::new(first * PAGE_BYTES as u32, PAGE_BYTES as u32, count)
}

#[test]
fn a_layout_that_does_not_suit_the_flash_is_refused_with_its_rule() {
    let mut device = Device::<4>::new(Shape::SMALL, 1);
    for (outbox, rule) in [
        (pages(4, 1), "at least two sectors"),
        (Region::new(16385, 4096, 2), "aligned"),
        (pages(4, 4), "past the end"),
        (pages(3, 2), "overlap"),
    ] {
        device.layout = Layout::new(outbox, pages(0, 2), pages(2, 2));
        let error = device.mount_error();
        assert!(
            matches!(error, Some(MountError::Layout(broken)) if broken.contains(rule)),
            "{rule}"
        );
    }
}

#[test]
fn another_layout_is_refused_and_changes_nothing_even_on_the_first_releases_flash() {
    let current = Device::<4>::new(Shape::SMALL, 1);
    current.boot(|bench| (0..25).for_each(|number| _ = bench.ask(&reading(number))));
    let released = include_bytes!("../stored/v1.flash").to_vec();
    for (mut cells, is_recorded) in [(current.flash.into_inner().cells, true), (released, false)] {
        cells.resize(16 * PAGE_BYTES, 0xff);
        let mut device = Device::<4>::new(Shape::SMALL, 1);
        device.flash.replace(Flash::holding(cells.clone()));
        let mut others = vec![
            Layout::new(pages(4, 4), pages(0, 2), pages(2, 2)),
            Layout::new(pages(5, 3), pages(0, 2), pages(2, 2)),
            Layout::new(pages(4, 3), pages(0, 2), pages(8, 2)),
            Layout::new(pages(12, 3), pages(8, 2), pages(10, 2)),
            Layout::new(Region::new(4 * 4096, 8192, 2), pages(0, 2), pages(2, 2)),
        ];
        if is_recorded {
            others.push(Layout::new(pages(4, 2), pages(0, 2), pages(2, 2)));
        }
        for other in others {
            device.layout = other;
            assert_eq!(
                device.mount_error(),
                Some(MountError::OtherLayout),
                "{other:?}"
            );
            assert!(device.flash.borrow().cells == cells, "{other:?}");
        }
        device.layout = Shape::SMALL.layout();
        assert_eq!(device.mount_error(), None);
    }
}

#[test]
fn a_wiped_table_brings_back_no_command_and_loses_no_fact() {
    let (device, mut gateway) = (Device::<4>::new(Shape::SMALL, 1), Gateway::new(KEY));
    gateway.command("old", "1").unwrap();
    device.boot(|bench| {
        bench.until(&mut gateway, |bench, _| bench.take_commands() == ["old"]);
        bench.idle(&mut gateway, 1);
        bench.ask(&reading(0));
    });
    let mut cells = device.flash.borrow().cells.clone();
    cells[2 * PAGE_BYTES..4 * PAGE_BYTES].fill(0xff);
    device.flash.replace(Flash::holding(cells));
    gateway.command("new", "1").unwrap();
    device.boot(|bench| {
        assert_eq!(bench.status()["alert"], "state_damaged");
        bench.idle(&mut gateway, 10);
        assert_eq!(bench.take_commands(), ["new"]);
    });
    assert_eq!(gateway.received(), 1);
    let alerts = gateway.zone.alerts;
    assert!(
        matches!(alerts[..], [Event::Gap(gap)] if gap.reason == GapReason::Skipped),
        "{alerts:?}"
    );
}
