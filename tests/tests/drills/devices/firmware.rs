//! The STM32F405 firmware, under QEMU.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::{fs::symlink, net::UnixStream};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use bsfg_tests::harness::{
    PATIENCE, Process, Zone, fact, facts, free_address, ids, numbered, readings_file, repository,
    three_zones, wait_for, wait_until,
};
use serde_json::{Value, json};

use crate::delivery::raw_objects;

const RAM_ADDRESS: u32 = 0x2000_0000;
/// What the start-up code fills the stack with.
const PAINT: u8 = 0xcc;
/// Room for an interrupt on top of the deepest call, and for paths that no drill takes.
const STACK_MARGIN_BYTES: usize = 1024;

fn build(image: &str) -> String {
    let output = Command::new(repository().join("tests/firmware"))
        .arg(image)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// A powered board. Its flash and its provisioning block are in the zone's scratch folder.
struct Board {
    qemu: Process,
    folder: PathBuf,
    instrument: BufReader<UnixStream>,
}

impl Board {
    /// `line` is QEMU's name for whatever the gateway's port is wired to.
    fn power_on(image: &str, zone: &Zone, line: &str) -> Self {
        let folder = PathBuf::from(zone.scratch(""));
        let mut command = Command::new("qemu-system-arm");
        command.current_dir(&folder).args([
            "-M",
            "netduinoplus2",
            "-display",
            "none",
            "-semihosting",
            "-kernel",
            image,
        ]);
        command.args(["-device", "loader,file=block,addr=0x0800c000,force-raw=on"]);
        command.args([
            "-serial",
            line,
            "-serial",
            "unix:instrument,server=on,wait=on",
        ]);
        command.args(["-monitor", "unix:monitor,server=on,wait=off"]);
        let qemu = Process::spawn(&mut command);
        let port = wait_for("QEMU", || {
            UnixStream::connect(folder.join("instrument")).ok()
        });
        Self {
            qemu,
            folder,
            instrument: BufReader::new(port),
        }
    }

    /// What is sent before the firmware has set up its port is lost, so this knocks until it answers.
    fn boot(image: &str, zone: &Zone, line: &str) -> Self {
        let mut board = Self::power_on(image, zone, line);
        board
            .instrument
            .get_ref()
            .set_read_timeout(Some(Duration::from_millis(100)))
            .unwrap();
        wait_until("the firmware", || {
            board.send(json!({"op": "status"}));
            board
                .instrument
                .fill_buf()
                .is_ok_and(|bytes| !bytes.is_empty())
        });
        board.send(json!({"op": "fetch", "limit": 1}));
        while board.reply()["status"] != "fetched" {}
        board
    }

    fn send(&mut self, line: impl ToString) {
        self.instrument
            .get_ref()
            .write_all((line.to_string() + "\n").as_bytes())
            .unwrap();
    }

    fn reply(&mut self) -> Value {
        let mut line = String::new();
        self.instrument
            .get_ref()
            .set_read_timeout(Some(PATIENCE))
            .unwrap();
        self.instrument.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap_or_else(|error| panic!("{error}: {line:?}"))
    }

    fn ask(&mut self, line: impl ToString) -> Value {
        self.send(line);
        self.reply()
    }

    fn append(&mut self, line: &str) {
        wait_until("room in the outbox", || {
            let reply = self.ask(line);
            assert!(
                reply["offset"].is_u64() || reply["code"] == "stream_full",
                "{reply}"
            );
            reply["offset"].is_u64()
        });
    }

    fn wait_for_link(&mut self) {
        wait_until("the link", || {
            self.ask(json!({"op": "status"}))["link"] == "up"
        });
    }

    /// Fetches and confirms until `count` commands have come.
    fn take_commands(&mut self, count: usize) -> Vec<String> {
        let mut commands = Vec::new();
        wait_until("the commands", || {
            for fact in self.ask(json!({"op": "fetch"}))["facts"]
                .as_array()
                .unwrap()
            {
                assert_eq!(
                    self.ask(json!({"op": "confirm", "offset": fact["offset"]}))["status"],
                    "confirmed"
                );
                commands.push(fact.clone());
            }
            commands.len() >= count
        });
        ids(&commands)
    }

    /// The stack is at the bottom of RAM, so whatever paint is left there was never reached.
    fn check_stack(&self) {
        let dump = self.folder.join("stack");
        _ = fs::remove_file(&dump);
        let mut monitor = UnixStream::connect(self.folder.join("monitor")).unwrap();
        writeln!(monitor, "memsave {RAM_ADDRESS} 32768 \"stack\"").unwrap();
        let ram = wait_for("the dump", || {
            fs::read(&dump).ok().filter(|ram| ram.len() == 32_768)
        });
        let unused = ram.iter().take_while(|&&byte| byte == PAINT).count();
        println!("{unused} bytes of the stack were never used");
        assert!(
            unused >= STACK_MARGIN_BYTES,
            "only {unused} bytes of the stack are spare"
        );
    }
}

fn add_device(zone: &Zone, flags: &[&str]) {
    zone.ok(&[
        &["device", "add", "filler-3", "--out", &zone.scratch("block")],
        flags,
    ]
    .concat());
}

#[test]
fn real_readings_reach_the_enterprise_once_while_the_board_is_killed_at_random() {
    // More than a sector holds. QEMU's serial ports are too slow for the whole file.
    const READINGS: usize = 1_000;
    let text = fs::read_to_string(readings_file()).unwrap();
    let rows = text
        .lines()
        .skip(1)
        .take(READINGS)
        .map(|row| row.split_once(',').unwrap());
    let objects: Vec<_> = rows
        .map(|(time, value)| format!(r#"{{"timestamp":"{time}","value":{value}}}"#))
        .collect();
    let line = |row: usize| {
        let about = r#""subject":"machine:PlantA/filler-3","predicate":"measured""#;
        format!(
            r#"{{"message_id":"row-{}",{about},"object":{}}}"#,
            row + 1,
            objects[row]
        )
    };

    let (image, address) = (build("qemu"), free_address());
    let [mut plant, mut dmz, mut enterprise] = three_zones();
    add_device(
        &plant,
        &[
            "--dial",
            &address.to_string(),
            "--to",
            "Enterprise",
            "--accept-from",
            "Enterprise",
        ],
    );
    [&mut dmz, &mut plant, &mut enterprise]
        .into_iter()
        .for_each(Zone::start);
    let boot = || {
        Board::boot(
            &image,
            &plant,
            &format!("tcp:{address},server=on,wait=off,nodelay=on"),
        )
    };

    let (mut rng, mut acknowledged, mut kills) = (fastrand::Rng::with_seed(1), 0, 0);
    while acknowledged < READINGS {
        let mut board = boot();
        if rng.bool() {
            board.wait_for_link();
        }
        kills += 1;
        enterprise.append(facts("command", kills..=kills, "PlantA/filler-3"));
        for _ in 0..rng.usize(..100).min(READINGS - acknowledged) {
            board.append(&line(acknowledged));
            acknowledged += 1;
        }
        // The power fails somewhere in the next append, whose reply nobody sees.
        board.send(line(acknowledged.min(READINGS - 1)));
        std::thread::sleep(Duration::from_micros(rng.u64(..8_000)));
        board.qemu.kill();
    }
    println!("killed {kills} times");

    let mut board = boot();
    assert_eq!(
        ids(&enterprise.wait_for_facts(READINGS)),
        numbered("row", 1..=READINGS as u64)
    );
    assert_eq!(raw_objects(&enterprise.ok(&["tail"]).stdout), objects);
    assert_eq!(
        board.take_commands(kills as usize),
        numbered("command", 1..=kills)
    );
    assert_eq!(plant.alerts(), [""; 0]);
    board.check_stack();
}

#[test]
fn a_board_on_a_serial_port_is_found_again_and_its_hardest_work_fits_its_stack() {
    let (image, mut plant) = (build("qemu"), Zone::new("PlantA"));
    let port = plant.scratch("port");
    add_device(&plant, &["--serial", &port, "--to", "PlantA"]);
    plant.start();
    let (mut sent, mut confirmed) = (0, 0);
    // The first round has enough commands to take the inbox and the table round their sectors.
    for (round, count) in [(1, 310), (2, 1)] {
        let mut board = Board::boot(&image, &plant, "pty");
        let said = board.qemu.stdout() + &board.qemu.stderr();
        symlink(
            said.split_whitespace()
                .find(|word| word.starts_with("/dev/pts/"))
                .unwrap(),
            &port,
        )
        .unwrap();

        // Deep, unsorted and near the limit.
        let deep = (0..60).fold("0".to_owned(), |inner, _| {
            format!(r#"{{"b":{inner},"a":0}}"#)
        });
        let about = r#""subject":"s","predicate":"p","labels":{"z":"\n","a":""}"#;
        let line = |id: &str, to| {
            format!(r#"{{"message_id":"{id}","to_zone":"{to}",{about},"object":{deep}}}"#)
        };
        let commands = numbered(&format!("round-{round}"), 1..=count);
        plant.append(
            commands
                .iter()
                .map(|id| line(id, "PlantA/filler-3") + "\n")
                .collect::<String>(),
        );
        board.append(&line(&format!("deep-{round}"), "PlantA"));
        board.append(&fact(&format!("astray-{round}"), "Nowhere").to_string());
        assert_eq!(board.ask("x".repeat(5_000))["code"], "too_large");
        // Only the last is fetched, to spare QEMU's slow ports.
        let last = sent + count;
        while confirmed < last - 1 {
            let unread = wait_for("a command", || {
                board.ask(json!({"op": "status"}))["unread"]
                    .as_u64()
                    .filter(|&unread| unread > 0)
            });
            confirmed = (confirmed + unread).min(last - 1);
            assert_eq!(
                board.ask(json!({"op": "confirm", "offset": confirmed}))["offset"],
                confirmed
            );
        }
        assert_eq!(board.take_commands(1), commands[commands.len() - 1..]);
        (sent, confirmed) = (last, last);
        assert_eq!(
            ids(&plant.wait_for_facts(round as usize)),
            numbered("deep", 1..=round)
        );
        wait_until("the verdict", || {
            board.ask(json!({"op": "status"}))["alert"] == "quarantined"
        });
        board.check_stack();
        // The next terminal of this name may be somebody else's.
        fs::remove_file(&port).unwrap();
    }
}

#[test]
fn the_boards_own_image_says_when_it_has_no_provisioning_block() {
    let zone = Zone::new("PlantA");
    fs::write(zone.scratch("block"), [0xff; 512]).unwrap();
    let mut board = Board::power_on(&build("board"), &zone, "null");
    for reply in [board.reply(), board.ask(fact("m", "PlantA"))] {
        assert_eq!(reply["code"], "not_started");
        assert!(
            reply["error"]
                .as_str()
                .unwrap()
                .contains("provisioning block is blank"),
            "{reply}"
        );
    }
}
