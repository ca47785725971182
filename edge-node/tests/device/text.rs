//! An instrument that sends plain text.

use bsfg_core::link::report::Loss;
use serde_json::Value;

use crate::bench::gateway::Gateway;
use crate::bench::{Device, KEY, Shape};

pub fn texts(gateway: &mut Gateway) -> Vec<String> {
    gateway.facts(|fact| {
        assert_eq!((fact.subject(), fact.predicate()), ("scale:1", "weighed"));
        let object: Value = serde_json::from_str(fact.object_json()).unwrap();
        object["text"].as_str().unwrap().to_owned()
    })
}

fn scale(poll: &'static [u8]) -> (Device, Gateway) {
    (
        Device::new(Shape::SMALL, 1).listening(poll),
        Gateway::new(KEY),
    )
}

#[test]
fn each_line_becomes_a_fact_with_its_own_id_whatever_its_ending_and_its_bytes() {
    let (device, mut gateway) = scale(b"");
    for _ in 0..2 {
        device.boot(|bench| {
            let lines = b"S S  1.10 g\r\nS S  1.10 g\r\r\n\n\x02\"a\\\x1d\x1b[2J\x03\n21 \xb0C\r21 \xc2\xb0C\n";
            assert!(bench.send(lines).is_empty());
            bench.drain(&mut gateway);
        });
    }
    let run = [
        "S S  1.10 g",
        "S S  1.10 g",
        "\x02\"a\\\x1d\x1b[2J\x03",
        "21 °C",
        "21 °C",
    ];
    assert_eq!(texts(&mut gateway), [run, run].concat());
    assert_eq!(gateway.losses[Loss::Restart], 1);
    gateway.losses[Loss::Restart] = 0;
    assert!(gateway.losses.is_empty());
}

#[test]
fn spoilt_lines_are_counted_and_leave_holes_in_the_ids() {
    let (device, mut gateway) = scale(b"");
    device.boot(|bench| {
        let (large, endless) = ("x".repeat(1_000), "y".repeat(10_000));
        bench.send(format!("first\n1\x002.5\r\n{large}\n{endless}").as_bytes());
        bench.idle(&mut gateway, 60);
        assert_eq!(
            gateway.losses[Loss::TooLong],
            2,
            "though the last has not ended"
        );
        bench.send(b"\r\nlast\n");
        bench.idle(&mut gateway, 60);
    });
    assert_eq!(texts(&mut gateway), ["first", "last"]);
    let numbers = gateway.facts(|fact| fact.message_id()[16..].to_owned());
    assert_eq!(numbers, ["-1", "-5"]);
    assert_eq!(
        [gateway.losses[Loss::Garbled], gateway.losses[Loss::TooLong]],
        [1, 2]
    );
}

#[test]
fn the_rest_of_a_garbled_line_is_no_line_however_late_it_comes() {
    for (start, rest, lost) in [
        (&b"S S 1\x002"[..], &b"34.5 g\r\n"[..], 2),
        (b"S S 1\x002", b"\r\n", 1),
        (b"\xff\x00", b"", 1),
    ] {
        let (device, mut gateway) = scale(b"");
        device.boot(|bench| {
            for part in [start, b"", rest, b"S S 7 g\r\n"] {
                bench.send(part);
                bench.idle(&mut gateway, 30);
            }
        });
        assert_eq!(texts(&mut gateway), ["S S 7 g"]);
        assert_eq!(gateway.losses[Loss::Garbled], lost);
    }
}

/// Sends each part, with so many seconds of silence after it. Gives the lines kept, and how many were lost.
fn with_pauses(device: Device, parts: &[(&[u8], u64)]) -> (Vec<String>, u32) {
    let mut gateway = Gateway::new(KEY);
    device.boot(|bench| {
        for &(part, seconds) in parts {
            bench.send(part);
            for _ in 0..seconds {
                bench.idle(&mut gateway, 1);
                bench.send(b"");
            }
        }
        bench.idle(&mut gateway, 60);
    });
    (texts(&mut gateway), gateway.losses[Loss::Garbled])
}

#[test]
fn halves_of_two_lines_are_not_joined_across_a_pulled_cable() {
    let parts: [(&[u8], _); 2] = [(b"S S 5 g\r\nS S 1", 12), (b"34.5 g\r\nS S 7 g\r\n", 0)];
    let (texts, lost) = with_pauses(scale(b"").0, &parts);
    assert_eq!(texts, ["S S 5 g", "S S 7 g"]);
    assert_eq!(lost, 2);
}

#[test]
fn a_line_that_is_cut_off_for_good_is_reported() {
    assert_eq!(with_pauses(scale(b"").0, &[(b"S S 1", 12)]), (vec![], 1));
}

#[test]
fn a_slow_instrument_loses_nothing() {
    let slow: [(&[u8], _); 3] = [(b"Net", 8), (b" 12", 8), (b" g\r\n", 600)];
    assert_eq!(
        with_pauses(scale(b"").0, &slow),
        (vec!["Net 12 g".into()], 0)
    );

    let framed: [(&[u8], _); 2] = [(b"1 g\r\n\x03", 600), (b"2 g\r\n\x03", 600)];
    let (texts, lost) = with_pauses(scale(b"").0, &framed);
    assert_eq!((texts.join(","), lost), ("1 g,\x032 g".into(), 0));

    let (mut patient, _) = scale(b"");
    patient.instrument.lines.as_mut().unwrap().pause_max_ms = 120_000;
    let slower: [(&[u8], _); 2] = [(b"Net", 100), (b" 12 g\r\n", 0)];
    assert_eq!(with_pauses(patient, &slower), (vec!["Net 12 g".into()], 0));
}

#[test]
fn lines_that_find_the_outbox_full_are_counted_through_a_restart_and_reported_once() {
    const LINES: u32 = 300;
    let (device, mut gateway) = scale(b"");
    device.boot(|bench| {
        (0..LINES).for_each(|number| _ = bench.send(format!("{number}\n").as_bytes()));
        bench.node.poll_link(&mut bench.line).unwrap();
    });
    for _ in 0..2 {
        device.boot(|bench| bench.idle(&mut gateway, 70));
    }
    let kept = gateway.received() as u32;
    assert!((50..LINES).contains(&kept), "{kept}");
    assert_eq!(gateway.losses[Loss::OutboxFull], LINES - kept);
}

#[test]
fn an_instrument_is_polled_on_a_steady_beat_and_its_silence_is_reported_until_it_answers() {
    let (device, mut gateway) = scale(b"SI\r\n");
    device.boot(|bench| {
        let mut run = |seconds: u64, answer: &[u8]| {
            let mut polls = 0;
            for _ in 0..seconds * 50 {
                while bench.node.poll_instrument(&mut bench.instrument) == Ok(true) {}
                if std::mem::take(&mut bench.instrument.from_node) == b"SI\r\n" {
                    polls += 1;
                    bench.instrument.to_node.extend(answer);
                }
                bench.step(&mut gateway);
            }
            (polls, gateway.report.is_instrument_silent)
        };
        assert_eq!(run(30, b"S S 1.10 g\r\n"), (30, false));
        assert_eq!(run(9, b""), (9, false));
        assert_eq!(run(6, b""), (6, true));
        assert_eq!(run(5, b"S S 1.10 g\r\n"), (5, false));
    });
    assert_eq!(gateway.received(), 35);
}
