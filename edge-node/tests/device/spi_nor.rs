//! The layout for a serial flash, with all 16 MiB in use.

use bsfg_edge::{Layout, MountError};

use crate::bench::gateway::Gateway;
use crate::bench::owned::Firmware;
use crate::bench::{Device, KEY, PAGE_BYTES, ids};

const FLASH_BYTES: usize = 16 << 20;

/// A part that programs a page of 256 bytes at once, in no particular order.
pub fn board() -> Device<1> {
    let board = Device::with_layout(Layout::spi_nor(FLASH_BYTES as u32), FLASH_BYTES);
    board.flash.borrow_mut().burst_bytes = 256;
    board
}

fn bytes_read<R>(board: &Device<1>, work: impl FnOnce() -> R) -> (usize, R) {
    let before = board.flash.borrow().read_bytes;
    let outcome = work();
    (board.flash.borrow().read_bytes - before, outcome)
}

/// Fills the inbox with commands, and takes the table some way round.
fn take_commands(firmware: &mut Firmware<'_, 1>, gateway: &mut Gateway, bytes: usize) {
    for (id, offset) in ids(0..(200 << 10) / (bytes as u64 + 50)).iter().zip(1..) {
        gateway.command(id, &"1".repeat(bytes - 50)).unwrap();
        firmware.until(gateway, |it, _| it.device.status().unread == 1);
        firmware.device.confirm(bsfg_edge::Offset(offset)).unwrap();
        firmware.maintain();
    }
}

#[test]
fn with_the_flash_full_an_append_reads_under_16_kib_and_a_mount_under_1_mib() {
    // A record of just over half the read buffer is the one that is read most often.
    for bytes in [200, 480, 560, 1_024] {
        let (board, mut gateway) = (board(), Gateway::new(KEY));
        let mut next = board.run(|firmware| {
            take_commands(firmware, &mut gateway, bytes);
            let next = firmware.fill(0, bytes);
            firmware.until(&mut gateway, |_, gateway| gateway.received() > 1_000);
            next
        });
        assert!(next as usize * bytes > 11 << 20, "only {next} fit");
        let (mut mount_max, mut append_max) = (0, 0);
        // Far enough to see a mount at every fill of a sector, and two sectors used again.
        for _ in 0..(80 << 10) / bytes / 4 {
            mount_max = mount_max.max(bytes_read(&board, || board.run(|_| ())).0);
            board.run(|firmware| {
                let retries = [1, 2, 30, (64 << 10) / (bytes as u64 + 80)].map(|ago| next - ago);
                for number in retries.into_iter().chain(next..next + 4) {
                    firmware.maintain();
                    let (read, appended) = bytes_read(&board, || firmware.append(number, bytes));
                    let appended = appended.unwrap();
                    assert_eq!(
                        (appended.offset.0, appended.duplicate),
                        (number + 1, number < next)
                    );
                    append_max = append_max.max(read);
                }
            });
            next += 4;
        }
        println!("facts of {bytes} bytes: an append reads {append_max}, a mount {mount_max}");
        assert!(append_max < 16 << 10 && mount_max < 1 << 20);
    }
}

#[test]
fn a_retry_from_before_the_window_is_caught_by_the_gateway() {
    let (board, mut gateway) = (board(), Gateway::new(KEY));
    board.run(|firmware| {
        (0..1_100).for_each(|number| _ = firmware.append(number, 60).unwrap());
        assert!(firmware.append(1_100 - 1_024, 60).unwrap().duplicate);
        assert!(!firmware.append(0, 60).unwrap().duplicate);
        firmware.drain(&mut gateway);
    });
    assert_eq!((gateway.ids(), gateway.zone.resent), (ids(0..1_100), 1));
}

#[test]
fn an_index_too_small_to_catch_a_retry_is_refused() {
    let mut board = board();
    board.index_bytes = 79;
    assert!(
        matches!(board.mount_error(), Some(MountError::Layout(rule)) if rule.contains("index"))
    );
}

/// Cuts the power in a step that trims the oldest sector, uses it again, and appends to it: at every
/// byte programmed, and at one in `erase_stride` of those erased.
fn cut_a_full_flash(erase_stride: usize) {
    const BYTES: usize = 1_024;
    let (board, mut gateway) = (board(), Gateway::new(KEY));
    let next = board.run(|firmware| {
        let next = firmware.fill(0, BYTES);
        firmware.until(&mut gateway, |_, gateway| gateway.received() > 200);
        next
    });
    let step = |firmware: &mut Firmware<'_, 1>| {
        firmware.maintain();
        firmware.append(next, 100).map(|it| it.offset.0).ok()
    };
    let before = board.flash.borrow().clone();
    board.run(step).unwrap();
    let after = board.flash.borrow().clone();
    let erased_at = &after.erased_at[before.erased_at.len()..];
    assert!(erased_at.len() * PAGE_BYTES >= 32 << 10);
    let is_erasing = |cut: usize| {
        let starts = (0..)
            .zip(erased_at)
            .map(|(pages, at)| at - before.programmed_bytes + pages * PAGE_BYTES);
        starts
            .into_iter()
            .any(|start| (start..start + PAGE_BYTES).contains(&cut))
    };
    let all_bytes = erased_at.len() * PAGE_BYTES + after.programmed_bytes - before.programmed_bytes;
    for cut in (0..all_bytes).filter(|&cut| cut % erase_stride == 0 || !is_erasing(cut)) {
        board.flash.borrow_mut().revert_to(&before);
        board.flash.borrow_mut().cut_after(cut);
        assert_eq!(
            board.try_run(step).flatten(),
            None,
            "acknowledged with no power"
        );
        board.flash.borrow_mut().restore_power();
        board.run(|firmware| {
            assert!(
                firmware.append(next - 1, BYTES).unwrap().duplicate,
                "byte {cut}"
            );
            assert_eq!(step(firmware), Some(next + 1), "byte {cut}");
            assert!(firmware.device.status().waiting > next - 220, "byte {cut}");
        });
    }
    board.run(|firmware| firmware.drain(&mut gateway));
    assert_eq!(
        (gateway.ids(), gateway.zone.alerts),
        (ids(0..next + 1), vec![])
    );
}

#[test]
fn a_cut_at_every_byte_programmed_in_a_full_flash_loses_nothing() {
    // `tests/long/board` sets this to 1.
    let stride = std::env::var("BSFG_ERASE_STRIDE").map_or(509, |it| it.parse().unwrap());
    cut_a_full_flash(stride);
}
