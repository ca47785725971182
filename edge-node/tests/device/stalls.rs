//! An instrument that never waits, on a port that DMA fills while the flash stalls the processor.
//! The firmware's own receiver reads that port.

#[path = "../../stm32f405/src/receiver.rs"]
mod receiver;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use bsfg_core::link::report::Loss;
use fastrand::Rng;
use receiver::{Receiver, Source};

use crate::bench::gateway::Gateway;
use crate::bench::{Device, INTERNAL, KEY};
use crate::text::texts;

const BYTES_PER_MS: u64 = 11;
const FIRMWARE_RING_BYTES: usize = 32 * 1024;

/// A UART and its DMA. They write each byte when its time has come, whether or not the ring has room.
struct Uart<'a> {
    board: &'a Device,
    cells: &'a [AtomicU8],
    /// Each byte with its time, and whether it has an error.
    coming: VecDeque<(u64, u8, bool)>,
    written: usize,
    has_error: bool,
}

impl Source for std::cell::RefCell<Uart<'_>> {
    fn position(&self) -> usize {
        let uart = &mut *self.borrow_mut();
        let now_ms = uart.board.now_ms.get();
        while let Some((_, byte, has_error)) = uart.coming.pop_front_if(|it| it.0 <= now_ms) {
            uart.cells[uart.written % uart.cells.len()].store(byte, Relaxed);
            uart.written += 1;
            uart.has_error |= has_error;
        }
        uart.written % uart.cells.len()
    }

    fn take_error(&mut self) -> bool {
        std::mem::take(&mut self.get_mut().has_error)
    }
}

/// Sends ten lines a second for five minutes, of which `garble` may change any byte. Returns the
/// lines, and the gateway that they went to.
fn weigh(ring_bytes: usize, mut garble: impl FnMut() -> Option<u8>) -> (Vec<String>, Gateway) {
    let board = Device::<4>::with_layout(INTERNAL, 1 << 20).listening(b"");
    let lines: Vec<_> = (0..3_000)
        .map(|number| format!("S S {number:>150} g"))
        .collect();
    let mut coming = VecDeque::new();
    for (line, start_ms) in lines.iter().zip((0..).step_by(100)) {
        for (byte, place) in line.bytes().chain(*b"\r\n").zip(0..) {
            let wrong = garble();
            let at_ms = start_ms + place / BYTES_PER_MS;
            coming.push_back((at_ms, wrong.unwrap_or(byte), wrong.is_some()));
        }
    }
    let cells: Vec<_> = (0..ring_bytes).map(|_| AtomicU8::new(0)).collect();
    let (mut receiver, mut gateway) = (Receiver::new(&cells, 8), Gateway::new(KEY));
    let mut uart = std::cell::RefCell::new(Uart {
        board: &board,
        cells: &cells,
        coming,
        written: 0,
        has_error: false,
    });
    board.run(|firmware| {
        while board.now_ms.get() < 360_000 {
            let mut input = [0; 64];
            while let len @ 1.. = receiver.read(&mut uart, &mut input) {
                let mut rest = &input[..len];
                while !rest.is_empty() {
                    let taken = firmware.device.serve_instrument(rest, &mut &mut [][..]);
                    rest = &rest[taken.unwrap()..];
                }
            }
            firmware.step(&mut gateway);
            firmware.device.maintain();
        }
    });
    let outbox_erases = board.flash.borrow().erased_pages() / 32;
    assert!(outbox_erases >= 5, "only {outbox_erases} long stalls");
    (lines, gateway)
}

/// Checks that only true lines arrived, in order, and returns how many did not.
fn missing(lines: &[String], gateway: &mut Gateway) -> u32 {
    let (arrived, mut sent) = (texts(gateway), lines.iter());
    for text in &arrived {
        assert!(sent.any(|line| line == text), "{text:?} was never sent");
    }
    (lines.len() - arrived.len()) as u32
}

#[test]
fn ten_lines_a_second_all_arrive_through_the_longest_erases() {
    let (lines, mut gateway) = weigh(FIRMWARE_RING_BYTES, || None);
    assert_eq!(missing(&lines, &mut gateway), 0);
    assert!(gateway.losses.is_empty(), "{:?}", gateway.losses);
}

#[test]
fn a_ring_that_overruns_gives_no_false_line_and_the_loss_is_reported() {
    for ring_bytes in [300, 1_024, 1_560, 3_000] {
        let (lines, mut gateway) = weigh(ring_bytes, || None);
        assert!(missing(&lines, &mut gateway) > 0);
        assert!(gateway.losses[Loss::Garbled] >= 5, "one for each stall");
    }
}

#[test]
fn a_byte_with_an_error_never_gives_a_false_line_even_if_it_looks_like_an_ending() {
    let mut rng = Rng::with_seed(1);
    let garble = || (rng.u32(..2_000) == 0).then(|| *rng.choice(b"7\r\n ").unwrap());
    let (lines, mut gateway) = weigh(FIRMWARE_RING_BYTES, garble);
    let (missing, reported) = (missing(&lines, &mut gateway), gateway.losses[Loss::Garbled]);
    assert!((200..500).contains(&missing), "{missing}");
    assert!(
        (missing..3 * missing).contains(&reported),
        "{reported} for {missing}"
    );
}
