//! An STM32F405 board under Renode, wired to a zone by a terminal.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use bsfg_tests::harness::{PATIENCE, Process, Zone, ids, repository, wait_for, wait_until};
use serde_json::{Value, json};

const RAM_ADDRESS: u32 = 0x2000_0000;
const STACK_BYTES: usize = 24 * 1024;
/// What the start-up code fills the stack with.
const PAINT: u8 = 0xcc;
/// Room for an interrupt on top of the deepest call, and for paths that no drill takes.
const STACK_MARGIN_BYTES: usize = 2048;

/// Has `tests/firmware` build or install something, and gives its path.
pub fn build(what: &str) -> String {
    let script = repository().join("tests/firmware");
    let output = Command::new(script).arg(what).output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// Adds the device `filler-3` on the line that a [`Board`] of this zone will have.
pub fn add_device(zone: &Zone, flags: &[&str]) {
    let (port, block) = (zone.scratch("gateway"), zone.scratch("block"));
    let add = [
        "device", "add", "filler-3", "--serial", &port, "--out", &block,
    ];
    zone.ok(&[&add, flags].concat());
}

pub struct Board {
    renode: Process,
    instrument: File,
    /// The lines that the board sends to its instrument.
    said: Receiver<String>,
    dump: String,
    serial: u32,
}

impl Board {
    /// A new board that is switched off, with `image` and the zone's `block` in its flash.
    pub fn flashed(image: &str, zone: &Zone) -> Self {
        let mut command = Command::new(build("renode"));
        command.args(["--console", "--disable-gui", "--plain"]);
        command.current_dir(zone.scratch(""));
        command.envs(["HOME", "TMPDIR"].map(|name| (name, zone.scratch(""))));
        let mut renode = Process::spawn(&mut command);
        let [block, gateway, port] = ["block", "gateway", "port"].map(|name| zone.scratch(name));
        let script = repository().join("edge-node/stm32f405/renode/board.resc");
        let files = format!("$image=@{image}\n$block=@{block}");
        let terminals = format!("$gateway={gateway:?}\n$instrument={port:?}");
        writeln!(
            renode.stdin(),
            "{files}\n{terminals}\ninclude @{}",
            script.display()
        )
        .unwrap();

        let mut options = File::options();
        let no_control = rustix::fs::OFlags::NOCTTY.bits() as i32;
        options.read(true).write(true).custom_flags(no_control);
        let instrument = wait_for("Renode", || options.open(&port).ok());
        let (lines, (sender, said)) = (instrument.try_clone().unwrap(), mpsc::channel());
        std::thread::spawn(move || {
            let mut lines = BufReader::new(lines).split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
        });
        let dump = zone.scratch("dump");
        let mut board = Self {
            renode,
            instrument,
            said,
            dump,
            serial: 0,
        };
        board.monitor("mach set 0");
        board
    }

    /// Runs commands in Renode's monitor, and returns what it printed.
    #[track_caller]
    pub fn monitor(&mut self, commands: &str) -> String {
        self.serial += 1;
        let (start, serial) = (self.renode.stdout().len(), self.serial);
        writeln!(
            self.renode.stdin(),
            "{commands}\npython \"print 'done', {serial}\""
        )
        .unwrap();
        let printed = wait_for("Renode's monitor", || {
            let printed = self.renode.stdout().split_off(start);
            printed
                .contains(&format!("done {serial}"))
                .then_some(printed)
        });
        assert!(!printed.contains("error"), "{printed}");
        printed
    }

    /// Stops it wherever it is, and forgets all but its flash.
    pub fn cut_power(&mut self) {
        self.monitor("pause\nsram ZeroAll\nmachine Reset");
    }

    /// Switches it on, and returns its first reply. What is sent before the firmware has set up its
    /// port is lost, and the last reply may have been cut short, so this knocks until it is in step.
    pub fn boot(&mut self) -> Value {
        self.monitor("start");
        let [first, second] = ["a", "b"].map(|name| format!("{name}{}", self.serial));
        let is_answer =
            |line: &str, knock: &str| line.contains(knock) || line.contains("not_started");
        wait_until("the firmware", || {
            self.send(json!({"op": "status", &first: 1}));
            let mut said =
                std::iter::from_fn(|| self.said.recv_timeout(Duration::from_millis(300)).ok());
            said.any(|line| is_answer(&line, &first))
        });
        self.send(json!({"op": "status", &second: 1}));
        while !is_answer(&self.line(), &second) {}
        self.ask(json!({"op": "status"}))
    }

    pub fn send(&mut self, line: impl ToString) {
        (self
            .instrument
            .write_all((line.to_string() + "\n").as_bytes()))
        .unwrap();
    }

    #[track_caller]
    pub fn line(&mut self) -> String {
        self.said
            .recv_timeout(PATIENCE)
            .expect("a line from the board")
    }

    #[track_caller]
    pub fn ask(&mut self, line: impl ToString) -> Value {
        self.send(line);
        let reply = self.line();
        serde_json::from_str(&reply).unwrap_or_else(|error| panic!("{error}: {reply:?}"))
    }

    #[track_caller]
    pub fn append(&mut self, line: impl ToString) {
        let reply = self.ask(line);
        assert!(reply["offset"].is_u64(), "{reply}");
    }

    pub fn wait_for_status(&mut self, key: &str, value: impl Into<Value>) {
        let value = value.into();
        wait_until(&format!("{key} to be {value}"), || {
            self.ask(json!({"op": "status"}))[key] == value
        });
    }

    /// Fetches and confirms until `count` commands have come.
    pub fn take_commands(&mut self, count: usize) -> Vec<String> {
        let mut commands = Vec::new();
        wait_until("the commands", || {
            let page = self.ask(json!({"op": "fetch", "limit": (count - commands.len()).min(16)}));
            let facts = page["facts"].as_array().unwrap();
            if let Some(last) = facts.last() {
                let reply = self.ask(json!({"op": "confirm", "offset": last["offset"]}));
                assert_eq!(reply["status"], "confirmed");
            }
            commands.extend(ids(facts));
            commands.len() >= count
        });
        commands
    }

    /// The stack is at the bottom of RAM, so whatever paint is left there was never reached.
    pub fn check_stack(&mut self) {
        let read = format!("self.Machine.SystemBus.ReadBytes({RAM_ADDRESS}, {STACK_BYTES})");
        let dump = self.dump.clone();
        self.monitor(&format!(
            "python \"System.IO.File.WriteAllBytes('{dump}', {read})\""
        ));
        let stack = fs::read(dump).unwrap();
        let unused = stack.iter().take_while(|&&byte| byte == PAINT).count();
        println!("{} bytes of the stack were used", STACK_BYTES - unused);
        assert!(
            unused >= STACK_MARGIN_BYTES,
            "only {unused} bytes of the stack are spare"
        );
    }
}
