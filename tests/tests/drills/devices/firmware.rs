//! The STM32F405's own images, under Renode. `tests/long/board` runs these at greater length.

use std::time::Duration;
use std::{env, fs};

use bsfg_tests::harness::{
    Zone, fact, facts, ids, numbered, readings_file, three_zones, wait_for, wait_until,
};
use serde_json::{Value, json};

use super::board::{Board, add_device, build};
use super::link_of;
use crate::delivery::raw_objects;

const DEVICE: &str = "PlantA/filler-3";

fn setting(name: &str, default: &str) -> String {
    env::var(name).unwrap_or(default.into())
}

fn report_of(zone: &Zone) -> Value {
    wait_for("the board's report", || {
        link_of(zone, DEVICE).get("device").cloned()
    })
}

#[test]
fn real_readings_reach_the_enterprise_once_while_the_power_fails_at_random() {
    // More than a sector holds.
    let count: usize = setting("BSFG_READINGS", "200").parse().unwrap();
    let text = fs::read_to_string(readings_file()).unwrap();
    let rows = text.lines().skip(1).take(count);
    let objects: Vec<_> = (rows.map(|row| row.split_once(',').unwrap()))
        .map(|(time, value)| format!(r#"{{"timestamp":"{time}","value":{value}}}"#))
        .collect();
    let line = |row: usize| {
        let about = r#""subject":"machine:PlantA/filler-3","predicate":"measured""#;
        let (id, object) = (row + 1, &objects[row]);
        format!(r#"{{"message_id":"row-{id}",{about},"object":{object}}}"#)
    };

    let [mut plant, mut dmz, mut enterprise] = three_zones();
    add_device(
        &plant,
        &["--to", "Enterprise", "--accept-from", "Enterprise"],
    );
    let mut board = Board::flashed(&build(&setting("BSFG_IMAGE", "spi-nor")), &plant);
    [&mut dmz, &mut plant, &mut enterprise]
        .into_iter()
        .for_each(Zone::start);

    let (mut rng, mut acknowledged, mut cuts) = (fastrand::Rng::with_seed(1), 0, 0);
    while acknowledged < count {
        board.boot();
        if rng.bool() {
            board.wait_for_status("link", "up");
        }
        cuts += 1;
        enterprise.append(facts("command", cuts..=cuts, DEVICE));
        for _ in 0..rng.usize(..90).min(count - acknowledged) {
            board.append(line(acknowledged));
            acknowledged += 1;
        }
        // The power fails somewhere in the next append, whose reply nobody sees.
        board.send(line(acknowledged.min(count - 1)));
        std::thread::sleep(Duration::from_micros(rng.u64(..20_000)));
        board.cut_power();
    }
    println!("the power failed {cuts} times");

    board.boot();
    let arrived = enterprise.wait_for_facts(count);
    assert_eq!(ids(&arrived), numbered("row", 1..=count as u64));
    assert_eq!(raw_objects(&enterprise.ok(&["tail"]).stdout), objects);
    assert_eq!(
        board.take_commands(cuts as usize),
        numbered("command", 1..=cuts)
    );
    assert_eq!(plant.alerts(), [""; 0]);

    // The hardest work for the stack: deep, unsorted and near the limit, with the inbox moving on.
    let deep = (0..60).fold("0".to_owned(), |inner, _| {
        format!(r#"{{"b":{inner},"a":0}}"#)
    });
    let about = r#""subject":"s","predicate":"p","labels":{"z":"\n","a":""}"#;
    let line = |id: &str, to| {
        format!(r#"{{"message_id":"{id}","to_zone":"{to}",{about},"object":{deep}}}"#)
    };
    let commands = numbered("deep", 1..=20);
    plant.append(
        commands
            .iter()
            .map(|id| line(id, DEVICE) + "\n")
            .collect::<String>(),
    );
    board.append(line("deep", "PlantA"));
    board.append(fact("astray", "Nowhere"));
    assert_eq!(board.ask("x".repeat(5_000))["code"], "too_large");
    assert_eq!(board.take_commands(commands.len()), commands);
    board.wait_for_status("alert", "quarantined");
    board.check_stack();
}

#[test]
fn a_board_polls_a_scale_and_reports_on_itself() {
    let mut plant = Zone::new("PlantA");
    let lines = [
        "--instrument",
        "lines",
        "--subject",
        "scale:1",
        "--predicate",
        "weighed",
    ];
    let port = ["--parity", "even", "--data-bits", "7", "--poll", "SI"];
    add_device(&plant, &[&["--to", "PlantA"][..], &lines, &port].concat());
    let mut board = Board::flashed(&build("board"), &plant);
    board.monitor("meter CrystalKhz 12300\nstart");
    let weights = ["S S     100.00 g", "S D      99.75 g"];
    for weight in weights {
        assert_eq!(board.line(), "SI\r");
        board.send(format!("{weight}\r"));
    }

    plant.start();
    for (fact, weight) in plant.wait_for_facts(2).iter().zip(weights) {
        assert_eq!(
            (&fact["subject"], &fact["object"]),
            (&json!("scale:1"), &json!({"text": weight}))
        );
        assert!(fact["produced_at_unix_ms"].is_u64(), "{fact}");
    }
    let report = report_of(&plant);
    assert_eq!(
        report["version"],
        concat!(env!("CARGO_PKG_VERSION"), " on stm32f405")
    );
    assert_eq!(
        [&report["erase_cycles"], &report["rated_cycles"]],
        [1, 10_000]
    );
    // The divider for a 12 MHz crystal, brown-out level 3, and seven bits with even parity.
    let mut register = |name: &str, offset: u32| {
        let printed = board.monitor(&format!("{name} ReadDoubleWord {offset}"));
        u32::from_str_radix(&printed.split("0x").nth(1).unwrap()[..8], 16).unwrap()
    };
    assert_eq!(register("rcc", 4) & 0x3f, 12);
    assert_eq!(register("options", 0) & 0xff0c, 0xaa00);
    assert_eq!(register("usart2", 12) & 0x1600, 0x0400);
    board.check_stack();

    board.cut_power();
    board.monitor("meter CrystalKhz 0\nstart");
    plant.wait_for_alert("lost_at_edge");
    assert!(
        report_of(&plant)["version"]
            .to_string()
            .contains("no crystal")
    );
}

#[test]
fn each_way_to_update_keeps_the_key_the_cursors_and_the_facts() {
    let (mut plant, image) = (Zone::new("PlantA"), build("board"));
    add_device(&plant, &["--to", "PlantA"]);
    let mut board = Board::flashed(&setting("BSFG_OLD_IMAGE", &image), &plant);
    let stem = image.strip_suffix(".elf").unwrap();
    let binary = |at| format!("sysbus LoadBinary @{stem}-{at}.bin {at}");
    let ways = [
        format!("sysbus LoadELF @{image}"),
        format!("sysbus LoadHEX @{stem}.hex"),
        ["0x08000000", "0x08010000"].map(binary).join("\n"),
    ];
    plant.start();
    plant.append(facts("open", 1..=4, DEVICE));
    board.boot();
    assert_eq!(board.take_commands(1), ["open-1"]);
    board.wait_for_status("unread", 3);
    plant.stop();

    for (way, number) in ways.iter().zip(1..) {
        board.append(fact(&format!("kept-{number}"), "PlantA"));
        board.cut_power();
        // Sectors 0, 4 and 5, which is what a programmer erases for these files.
        board.monitor(&format!(
            "flash ZeroRange 0 0x4000\nflash ZeroRange 0x10000 0x30000\n{way}"
        ));
        board.monitor("runMacro $reset");
        board.boot();
        assert_eq!(board.take_commands(1), [format!("open-{}", number + 1)]);
    }

    board.cut_power();
    board.monitor(&format!(
        "sysbus LoadELF @{}\nrunMacro $reset",
        build("spi-nor")
    ));
    assert_refused(&mut board, "facts in its internal flash");
    board.monitor(&format!("{}\nrunMacro $reset", ways[0]));
    board.boot();
    plant.start();
    assert_eq!(ids(&plant.wait_for_facts(3)), numbered("kept", 1..=3));
    wait_until("no alert", || plant.alerts().is_empty());
}

#[track_caller]
fn assert_refused(board: &mut Board, cause: &str) {
    let reply = board.boot();
    assert_eq!(reply["code"], "not_started", "{reply}");
    assert!(reply["error"].to_string().contains(cause), "{reply}");
    board.cut_power();
}

#[test]
fn a_board_that_could_lose_facts_does_not_start_and_says_why() {
    let plant = Zone::new("PlantA");
    add_device(&plant, &["--to", "PlantA"]);
    let mut board = Board::flashed(&build("spi-nor"), &plant);
    board.monitor("controller AreOptionsFixed true");
    assert_refused(&mut board, "brown-out reset cannot be set");

    board.monitor("controller AreOptionsFixed false");
    assert_eq!(board.boot()["status"], "ok");
    board.cut_power();
    board.monitor(&format!(
        "sysbus LoadELF @{}\nrunMacro $reset",
        build("board")
    ));
    assert_refused(&mut board, "keeps its facts in SPI NOR");

    board.monitor("flash ZeroRange 0xc000 512");
    assert_refused(&mut board, "provisioning block is blank");
}
