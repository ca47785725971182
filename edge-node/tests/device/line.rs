//! The node and its gateway on a bad, slow or hostile line; and boards and keys that change.

use std::collections::VecDeque;

use bsfg_core::link::Fault;
use bsfg_core::position::GapReason;
use bsfg_core::zone::Event;
use fastrand::Rng;

use crate::bench::gateway::Gateway;
use crate::bench::{Bench, Device, KEY, Shape, id, ids, reading};

fn load(device: &Device, gateway: &mut Gateway, count: u64) {
    device.boot(|bench| (0..count).for_each(|number| _ = bench.append(number, 60).unwrap()));
    (0..count).for_each(|number| _ = gateway.command(&id(number), "1").unwrap());
}

/// Checks that `count` facts each way arrive once, and returns how long they took.
fn finish(bench: &mut Bench<'_, 4>, gateway: &mut Gateway, count: u64) -> u64 {
    let mut commands = Vec::new();
    let took_ms = bench.until(gateway, |bench, gateway| {
        commands.extend(bench.take_commands());
        commands.len() as u64 >= count && gateway.received() >= count
    });
    assert_eq!((commands, gateway.ids()), (ids(0..count), ids(0..count)));
    assert_eq!(gateway.zone.alerts, []);
    took_ms
}

#[test]
fn either_end_reset_at_any_byte_of_an_exchange_recovers_in_seconds() {
    for is_device_reset in [true, false] {
        for cut in 0.. {
            let (device, mut gateway) = (Device::new(Shape::SMALL, 1), Gateway::new(KEY));
            load(&device, &mut gateway, 2);
            let mut left = cut;
            let took_ms = device.boot(|bench| {
                for _ in 0..12 {
                    bench.step_with(&mut gateway, |bytes| {
                        bytes.truncate(left);
                        left -= bytes.len();
                    });
                }
                (!is_device_reset).then(|| {
                    gateway.link = Gateway::link(KEY);
                    finish(bench, &mut gateway, 2)
                })
            });
            let took_ms =
                took_ms.unwrap_or_else(|| device.boot(|bench| finish(bench, &mut gateway, 2)));
            assert!(took_ms <= 3_000, "{took_ms} ms after a reset at byte {cut}");
            if left > 0 {
                assert!(cut > 800, "the exchange was only {cut} bytes");
                break;
            }
        }
    }
}

#[test]
fn facts_get_through_a_line_that_garbles_one_byte_in_two_thousand() {
    let (device, mut gateway) = (Device::new(Shape(8, 4), 1), Gateway::new(KEY));
    load(&device, &mut gateway, 500);
    let (mut rng, mut commands) = (Rng::with_seed(1), Vec::new());
    device.boot(|bench| {
        while gateway.received() < 500 || commands.len() < 500 {
            assert!(device.now_ms.get() < 600_000);
            commands.extend(bench.take_commands());
            bench.step_with(&mut gateway, |bytes| {
                bytes.retain_mut(|byte| match rng.u32(..4_000) {
                    0 => false,
                    1 => {
                        *byte = rng.u8(..);
                        true
                    }
                    _ => true,
                });
            });
        }
    });
    assert!(gateway.sessions > 10);
    assert_eq!(
        (commands, gateway.ids(), gateway.zone.alerts),
        (ids(0..500), ids(0..500), vec![])
    );
}

#[test]
fn a_replayed_recording_changes_nothing_at_either_end() {
    let (device, mut gateway) = (Device::new(Shape::SMALL, 1), Gateway::new(KEY));
    load(&device, &mut gateway, 5);
    let mut recording = Vec::new();
    device.boot(|bench| {
        (0..50).for_each(|_| bench.step_with(&mut gateway, |bytes| recording.extend(&*bytes)))
    });
    assert_eq!(gateway.received(), 5);

    // A blank board and a blank gateway, with the same key, hear all of it.
    let (spare, mut fresh) = (Device::<4>::new(Shape::SMALL, 2), Gateway::new(KEY));
    fresh.reseed(78);
    spare.boot(|bench| {
        for frame in recording.split_inclusive(|&byte| byte == 0) {
            bench.step_with(&mut fresh, |bytes| *bytes = frame.to_vec());
            assert!(!bench.node.status().is_linked);
        }
    });
    assert_eq!(
        (
            fresh.sessions,
            fresh.received(),
            spare.flash.borrow().programmed_bytes
        ),
        (0, 0, 0)
    );
}

#[test]
fn a_new_key_is_named_until_the_device_has_it_and_keeps_the_outbox() {
    let (mut device, mut gateway) = (Device::new(Shape::SMALL, 1), Gateway::new([8; 32]));
    load(&device, &mut gateway, 20);
    device.boot(|bench| {
        bench.until(&mut gateway, |_, gateway| {
            gateway.faults.contains(&Fault::WrongKey)
        });
        bench.step(&mut gateway);
        let status = bench.status();
        assert_eq!(
            (&status["link"], &status["waiting"]),
            (&"down".into(), &20.into())
        );
        assert!(
            status["link_fault"]
                .as_str()
                .unwrap()
                .contains("different key")
        );
    });
    device.key = [8; 32];
    device.boot(|bench| finish(bench, &mut gateway, 20));
}

#[test]
fn a_replacement_board_gets_only_the_commands_that_the_old_one_never_confirmed() {
    let (old, mut gateway) = (Device::new(Shape::SMALL, 1), Gateway::new(KEY));
    load(&old, &mut gateway, 5);
    old.boot(|bench| {
        finish(bench, &mut gateway, 5);
        (0..10).for_each(|_| bench.step(&mut gateway));
    });
    gateway.command("new", "1").unwrap();
    let new = Device::<4>::new(Shape::SMALL, 2);
    new.now_ms.set(old.now_ms.get());
    new.boot(|bench| {
        bench.ask(&reading(5));
        bench.until(&mut gateway, |bench, gateway| {
            bench.node.status().unread > 0 && gateway.received() == 6
        });
        assert_eq!(bench.take_commands(), ["new"]);
        assert!(bench.status()["alert"].is_string());
    });
    let is_skip = |alert: &Event| matches!(alert, Event::Gap(gap) if (gap.last.0, gap.reason) == (5, GapReason::Skipped));
    assert!(
        gateway.zone.alerts.iter().any(is_skip),
        "{:?}",
        gateway.zone.alerts
    );
}

#[test]
fn a_wiped_gateway_is_sent_what_the_flash_still_holds() {
    let (device, mut gateway) = (Device::<4>::new(Shape::SMALL, 1), Gateway::new(KEY));
    device.boot(|bench| {
        (0..20).for_each(|number| _ = bench.append(number, 200).unwrap());
        bench.drain(&mut gateway);
        let mut wiped = Gateway::new(KEY);
        wiped.reseed(78);
        bench.until(&mut wiped, |bench, _| bench.node.status().waiting == 20);
        bench.drain(&mut wiped);
        assert_eq!(wiped.ids(), ids(0..20));
    });
}

#[test]
fn facts_that_the_gateway_quarantines_do_not_hold_up_the_rest() {
    let (device, mut gateway) = (Device::<4>::new(Shape::SMALL, 1), Gateway::new(KEY));
    device.boot(|bench| {
        for number in 0..10 {
            let mut misaddressed = reading(100 + number);
            misaddressed["to_zone"] = "Nowhere".into();
            assert_eq!(bench.ask(&misaddressed)["status"], "appended");
            bench.ask(&reading(number));
        }
        bench.drain(&mut gateway);
        assert_eq!(bench.status()["alert"], "quarantined");
    });
    assert_eq!((gateway.ids(), gateway.zone.alerts.len()), (ids(0..10), 10));
}

#[test]
fn a_backlog_fills_most_of_a_serial_line_with_facts() {
    const FACTS: u64 = 500;
    const BYTES_PER_S: u64 = 115_200 / 10;
    // A USB adapter and the gateway's sync: about 20 ms from a frame to its answer.
    const DELAY_BYTES: usize = 230;
    let (device, mut gateway) = (Device::<4>::new(Shape(8, 8), 1), Gateway::new(KEY));
    device.boot(|bench| {
        (0..FACTS).for_each(|number| _ = bench.append(number, 200).unwrap());
        bench.line.is_uart = true;
        let (mut up, mut down) = (VecDeque::from([None; DELAY_BYTES]), VecDeque::new());
        let mut byte_times = 0;
        while gateway.received() < FACTS {
            byte_times += 1;
            assert!(byte_times < 10 * FACTS * 200);
            device.now_ms.set(byte_times * 1_000 / BYTES_PER_S);
            // The processor gets round its loop a few times in the time of a byte.
            (0..4).for_each(|_| _ = bench.node.poll_link(&mut bench.line));
            up.push_back(bench.line.from_node.pop());
            down.extend(gateway.exchange(up.pop_front().flatten().as_slice(), device.now_ms.get()));
            bench.line.to_node.extend(down.pop_front());
        }
        let share = (FACTS * 200) as f64 / byte_times as f64;
        println!(
            "facts are {:.1}% of the line, handshake included",
            100.0 * share
        );
        assert!(share >= 0.7);
    });
}
