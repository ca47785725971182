//! The instrument port's lines.

use bsfg_edge::LINE_BYTES_MAX;
use serde_json::{Value, json};

use crate::bench::gateway::Gateway;
use crate::bench::{Device, KEY, Shape, reading};

#[test]
fn the_manuals_conversation_happens_as_shown() {
    let page = include_str!("../../../docs/guides/devices.md");
    let block = page
        .split("```text\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let (device, mut gateway) = (Device::<4>::new(Shape::SMALL, 1), Gateway::new(KEY));
    gateway.command("open-7", r#"{"open":true}"#).unwrap();
    device.boot(|bench| {
        let lines: Vec<_> = block.lines().collect();
        assert!(lines.len() >= 10);
        for pair in lines.chunks(2) {
            (0..20).for_each(|_| bench.step(&mut gateway));
            let request = pair[0].strip_prefix("> ").unwrap().to_owned() + "\n";
            let reply: Value = serde_json::from_str(pair[1].strip_prefix("< ").unwrap()).unwrap();
            assert_eq!(bench.send(request.as_bytes()), [reply]);
        }
    });
}

#[test]
fn any_line_ending_a_byte_order_mark_and_blank_lines_change_nothing() {
    Device::<4>::new(Shape::SMALL, 1).boot(|bench| {
        let text = format!(
            "\u{feff}{}\r\n\r\n  \n{}\r{}\n",
            reading(0),
            reading(1),
            reading(2)
        );
        let offsets: Vec<_> = bench
            .send(text.as_bytes())
            .iter()
            .map(|reply| reply["offset"].clone())
            .collect();
        assert_eq!(offsets, [1, 2, 3]);
    });
}

#[test]
fn a_bad_line_gets_one_clear_reply_and_costs_no_other() {
    let long = "x".repeat(100_000);
    let cases: [(&[u8], &str, &str); 11] = [
        (long.as_bytes(), "too_large", "limit of 2048 bytes"),
        (
            b"{\"message_id\":\"m\",\"subject\":\"s\",\"predicate\":\"p\",\"object\":1\x005}",
            "garbled",
            "send it again",
        ),
        (b"\xf8\x80~", "invalid_fact", "not UTF-8"),
        (b"21.5", "invalid_fact", "one JSON object"),
        (
            br#"{"message_id":"m","subjct":"s"}"#,
            "invalid_fact",
            "unknown field `subjct`",
        ),
        (
            br#"{"message_id":"m","subject":"s","predicate":"p","object":1,"from_zone":"B"}"#,
            "forbidden",
            "from_zone",
        ),
        (
            br#"{"op":"append","message_id":"m"}"#,
            "invalid_request",
            "send the fact with no op",
        ),
        (
            br#"{"op":"fetch","limt":1}"#,
            "invalid_request",
            "unknown field `limt`",
        ),
        (br#"{"op":"confirm"}"#, "invalid_request", "takes an offset"),
        (
            br#"{"offset":"1","op":"confirm"}"#,
            "invalid_request",
            "whole number",
        ),
        (
            br#"{"offset":1,"op":"confirm"}"#,
            "invalid_offset",
            "ends at offset 0",
        ),
    ];
    Device::<4>::new(Shape::SMALL, 1).boot(|bench| {
        for (number, (line, code, reason)) in (0..).zip(cases) {
            let replies =
                bench.send(&[line, format!("\n{}\n", reading(number)).as_bytes()].concat());
            let [refusal, next] = &replies[..] else {
                panic!("{replies:?}")
            };
            assert_eq!(refusal["code"], code, "{refusal}");
            assert!(
                refusal["error"].as_str().unwrap().contains(reason),
                "{refusal}"
            );
            assert_eq!(next["offset"], number + 1);
        }
    });
}

#[test]
fn the_longest_line_is_taken() {
    Device::<4>::new(Shape::SMALL, 1).boot(|bench| {
        let mut status = |bytes| {
            bench.send(format!("{:bytes$}\r\n", reading(0).to_string()).as_bytes())[0]["status"]
                .clone()
        };
        assert_eq!(
            [status(LINE_BYTES_MAX + 1), status(LINE_BYTES_MAX)],
            ["refused", "appended"]
        );
    });
}

#[test]
fn a_line_whose_ending_was_lost_is_still_answered() {
    let device = Device::<4>::new(Shape::SMALL, 1);
    device.boot(|bench| {
        assert!(bench.send(b"{\"mess\0").is_empty());
        device.now_ms.set(250);
        assert_eq!(bench.send(b"")[0]["code"], "garbled");
        assert_eq!(bench.ask(&reading(0))["status"], "appended");
    });
}

#[test]
fn noise_on_an_idle_line_draws_no_reply() {
    let device = Device::<4>::new(Shape::SMALL, 1);
    device.boot(|bench| {
        for (number, noise) in (0..).zip([&b"\0"[..], b"\0\0\xff", b"\0\n", b"\xff", b"\xff\xfe\n"])
        {
            assert!(bench.send(noise).is_empty());
            device.now_ms.update(|now_ms| now_ms + 250);
            assert!(bench.send(b"").is_empty());
            assert_eq!(bench.ask(&reading(number))["status"], "appended");
        }
    });
}

#[test]
fn a_damaged_command_is_shown_as_a_gap_in_its_place() {
    let (device, mut gateway) = (Device::<4>::new(Shape::SMALL, 1), Gateway::new(KEY));
    for id in ["first", "second", "third"] {
        gateway.command(id, "1").unwrap();
    }
    device.boot(|bench| {
        bench.until(&mut gateway, |bench, _| bench.node.status().unread == 3);
        let at = device
            .flash
            .borrow()
            .cells
            .windows(6)
            .position(|bytes| bytes == b"second")
            .unwrap();
        device.flash.borrow_mut().cells[at] = 0;
        let page = bench.ask(&json!({"op": "fetch"}));
        assert_eq!(page["facts"].as_array().unwrap().len(), 1);
        assert_eq!(
            page["gap"],
            json!({"first": 2, "last": 2, "reason": "damaged"})
        );
        bench.ask(&json!({"op": "confirm", "offset": 2}));
        assert_eq!(bench.take_commands(), ["third"]);
    });
}

#[test]
fn a_device_takes_no_fact_with_artifacts() {
    let mut fact = reading(0);
    fact["artifacts"] = json!([format!("sha256:{}", "0".repeat(64))]);
    Device::<4>::new(Shape::SMALL, 1)
        .boot(|bench| assert_eq!(bench.ask(&fact)["code"], "missing_artifact"));
}
