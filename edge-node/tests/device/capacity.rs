//! Wear, full logs, and facts too large for a device.

use serde_json::json;

use crate::bench::gateway::Gateway;
use crate::bench::{Device, KEY, PAGE_BYTES, Shape, id, ids, reading};

#[test]
fn a_hundred_thousand_facts_wear_the_flash_evenly_and_an_idle_day_not_at_all() {
    const FACTS: u64 = 100_000;
    let (device, mut gateway) = (Device::<4>::new(Shape(8, 1), 1), Gateway::new(KEY));
    device.boot(|bench| {
        for number in 0..FACTS {
            // With its time, it is 200 bytes.
            bench.append(number, 194).unwrap();
            bench.step(&mut gateway);
        }
        bench.drain(&mut gateway);
        let erases = device.flash.borrow().erases.clone();
        let ideal = FACTS as f64 * 200.0 / PAGE_BYTES as f64;
        let ratio = erases.iter().sum::<usize>() as f64 / ideal;
        println!("erases are {ratio:.2} times the ideal: {erases:?}");
        assert!(ratio <= 1.5);
        let outbox = &erases[Shape::OUTBOX_PAGE..];
        assert!(outbox.iter().max().unwrap() - outbox.iter().min().unwrap() <= 1);
        assert!(erases[..Shape::OUTBOX_PAGE].iter().max() <= outbox.iter().max());

        bench.status();
        let work = || {
            (
                device.flash.borrow().programmed_bytes,
                device.flash.borrow().erased_pages(),
            )
        };
        let (before, day_ends_ms) = (work(), device.now_ms.get() + 86_400_000);
        for step in (0..).take_while(|_| device.now_ms.get() < day_ends_ms) {
            device.now_ms.update(|now_ms| now_ms + 980);
            bench.step(&mut gateway);
            if step % 600 == 0 {
                assert_eq!(bench.status()["link"], "up");
                assert!(bench.take_commands().is_empty());
            }
        }
        assert_eq!(work(), before);
    });
    assert_eq!(
        (gateway.received(), gateway.sessions, gateway.zone.resent),
        (FACTS, 1, 0)
    );
}

#[test]
fn a_full_outbox_refuses_and_takes_facts_again_once_drained() {
    let (device, mut gateway) = (Device::<4>::new(Shape::SMALL, 1), Gateway::new(KEY));
    let kept = device.boot(|bench| {
        (0..)
            .find(|&number| bench.ask(&reading(number))["status"] == "refused")
            .unwrap()
    });
    device.boot(|bench| {
        let refusal = bench.ask(&reading(kept));
        assert_eq!(refusal["code"], "stream_full");
        assert_eq!(refusal["error"], "the log is full of unconfirmed facts");
        assert_eq!(bench.ask(&reading(0))["status"], "duplicate");
        assert_eq!(bench.status()["waiting"], kept);
        bench.drain(&mut gateway);
        assert_eq!(bench.ask(&reading(kept))["status"], "appended");
        bench.drain(&mut gateway);
    });
    assert_eq!(gateway.ids(), ids(0..kept + 1));
}

#[test]
fn commands_flow_while_the_outbox_is_stuck_full() {
    let (device, mut gateway) = (Device::<4>::new(Shape::SMALL, 1), Gateway::new(KEY));
    gateway.zone.is_inbox_full = true;
    device.boot(|bench| {
        let mut kept = 0;
        for _ in 0..100 {
            kept += u64::from(bench.append(kept, 1_000).is_ok());
            bench.step(&mut gateway);
        }
        assert_eq!(bench.append(kept, 1_000).unwrap_err().code(), "stream_full");
        gateway.command("stop", "1").unwrap();
        bench.until(&mut gateway, |bench, _| bench.take_commands() == ["stop"]);
    });
}

#[test]
fn an_unread_inbox_pauses_only_its_own_direction() {
    let (device, mut gateway) = (Device::<4>::new(Shape::SMALL, 1), Gateway::new(KEY));
    (0..300).for_each(|number| _ = gateway.command(&id(number), "1").unwrap());
    device.boot(|bench| {
        bench.until(&mut gateway, |bench, _| {
            bench.status()["paused"] == "stream_full"
        });
        for number in 0..200 {
            assert_eq!(bench.ask(&reading(number))["status"], "appended");
            bench.drain(&mut gateway);
        }
        let programmed = device.flash.borrow().programmed_bytes;
        (0..1_000).for_each(|_| bench.step(&mut gateway));
        assert_eq!(
            device.flash.borrow().programmed_bytes,
            programmed,
            "a paused link wears nothing"
        );

        let mut commands = Vec::new();
        bench.until(&mut gateway, |bench, _| {
            commands.extend(bench.take_commands());
            commands.len() >= 300
        });
        assert_eq!(commands, ids(0..300));
    });
    assert_eq!(gateway.ids(), ids(0..200));
}

#[test]
fn the_largest_fact_crosses_both_ways_and_a_larger_is_refused() {
    let (device, mut gateway) = (Device::<32>::new(Shape::SMALL, 1), Gateway::new(KEY));
    device.boot(|bench| {
        let refusal = bench.append(0, 1_025).unwrap_err();
        assert_eq!(
            (refusal.code(), &*refusal.to_string()),
            ("too_large", "fact: exceeds the limit of 1024 bytes")
        );
        bench.append(0, 1_024).unwrap();
        let object = |bytes: usize| "1".repeat(bytes - 44);
        assert_eq!(
            gateway.command("big", &object(1_025)).unwrap_err().code(),
            "too_large"
        );
        gateway.command("big", &object(1_024)).unwrap();
        bench.until(&mut gateway, |bench, gateway| {
            bench.node.status().unread == 1 && gateway.received() == 1
        });
    });
}

#[test]
fn a_busy_instrument_sees_erases_only_while_it_waits_for_a_reply() {
    let (device, mut gateway) = (Device::<4>::new(Shape::SMALL, 1), Gateway::new(KEY));
    device.boot(|bench| {
        for number in 0..1_000 {
            assert_eq!(bench.ask(&reading(number))["status"], "appended");
            gateway
                .command(&id(number), &json!({"n": number}).to_string())
                .unwrap();
            let erased = device.flash.borrow().erased_pages();
            bench.until(&mut gateway, |bench, _| bench.node.status().unread == 1);
            assert_eq!(device.flash.borrow().erased_pages(), erased, "at {number}");
            assert_eq!(bench.take_commands(), [id(number)]);
        }
    });
    assert!(
        device
            .flash
            .borrow()
            .erases
            .iter()
            .all(|&erases| erases > 10)
    );
}
