//! The `bsfg-edge` binary.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use bsfg_core::link::report::Loss;
use bsfg_edge::Provisioning;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Action, tcflow};
use serde_json::Value;
use tempfile::TempDir;

use crate::bench::gateway::Gateway;
use crate::bench::{DEVICE, Device, KEY, PLANT, Shape, ids, reading};

fn folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(
        folder.path().join("block"),
        include_bytes!("../stored/v1.provision"),
    )
    .unwrap();
    folder
}

fn command(folder: &Path, line: [&str; 2]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_bsfg-edge"));
    command
        .current_dir(folder)
        .args([
            "--provision",
            "block",
            "--flash",
            "image",
            "--size-mib",
            "1",
        ])
        .args(line);
    command
}

const LISTEN: [&str; 2] = ["--listen", "127.0.0.1:0"];

struct Running(Child);

impl Running {
    /// Starts a node, gives it all of `input`, and reads this many replies.
    fn answer(folder: &Path, line: [&str; 2], input: &str, replies: usize) -> (Self, Vec<Value>) {
        let mut command = command(folder, line);
        let mut node = Self(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        node.0
            .stdin
            .take()
            .unwrap()
            .write_all(input.as_bytes())
            .unwrap();
        let lines = BufReader::new(node.0.stdout.take().unwrap())
            .lines()
            .take(replies);
        (
            node,
            lines
                .map(|line| serde_json::from_str(&line.unwrap()).unwrap())
                .collect(),
        )
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

fn refusal(folder: &Path, line: [&str; 2]) -> String {
    let output = command(folder, line).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn facts_outlive_the_process_and_a_last_line_needs_no_ending() {
    let (folder, input) = (folder(), format!("{}\n{}", reading(0), reading(1)));
    for status in ["appended", "duplicate"] {
        let (_node, replies) = Running::answer(folder.path(), LISTEN, &input, 2);
        assert_eq!([&replies[0]["status"], &replies[1]["status"]], [status; 2]);
    }
}

fn serial_line() -> (fs::File, String) {
    let terminal =
        pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    pty::unlockpt(&terminal).unwrap();
    let port = pty::ptsname(&terminal, []).unwrap().into_string().unwrap();
    (terminal.into(), port)
}

fn fifty_readings() -> String {
    let line = |number| {
        let mut fact = reading(number);
        fact["to_zone"] = PLANT.into();
        format!("{fact}\n")
    };
    (0..50).map(line).collect()
}

fn receive_fifty_readings(mut terminal: fs::File) {
    let mut gateway = serve(&mut terminal, |gateway| gateway.received() >= 50);
    assert_eq!(gateway.ids(), ids(0..50));
}

/// Plays the gateway until `is_done`.
fn serve(terminal: &mut fs::File, mut is_done: impl FnMut(&Gateway) -> bool) -> Gateway {
    let mut gateway = Gateway::new(KEY);
    let (started, mut buffer) = (Instant::now(), [0; 4096]);
    while !is_done(&gateway) {
        assert!(started.elapsed().as_secs() < 120, "the node is stuck");
        let (input, second) = (
            PollFd::new(&*terminal, PollFlags::IN),
            Timespec {
                tv_sec: 1,
                tv_nsec: 0,
            },
        );
        if poll(&mut [input], Some(&second)).unwrap() == 0 {
            continue;
        }
        let len = terminal.read(&mut buffer).unwrap();
        let output = gateway.exchange(&buffer[..len], started.elapsed().as_millis() as u64);
        terminal.write_all(&output).unwrap();
    }
    gateway
}

#[test]
fn facts_go_on_over_a_serial_port_after_the_input_has_ended() {
    let ((terminal, port), folder) = (serial_line(), folder());
    let _node = Running::answer(folder.path(), ["--serial", &port], &fifty_readings(), 50);
    receive_fifty_readings(terminal);
}

#[test]
fn facts_go_on_while_replies_lie_unread_on_a_terminal_and_no_reply_is_lost() {
    let ((terminal, port), folder) = (serial_line(), folder());
    let (replies, instrument) = serial_line();
    // Far more replies than a terminal and a pipe hold.
    let input = fifty_readings() + &"{\"op\":\"status\"}\n".repeat(5000);
    fs::write(folder.path().join("input"), input).unwrap();
    let mut command = command(folder.path(), ["--serial", &port]);
    command.stdin(fs::File::open(folder.path().join("input")).unwrap());
    command.stdout(
        fs::File::options()
            .write(true)
            .custom_flags(OFlags::NOCTTY.bits() as i32)
            .open(instrument)
            .unwrap(),
    );
    let _node = Running(command.stderr(Stdio::null()).spawn().unwrap());
    let started = Instant::now();
    while rustix::io::ioctl_fionread(&replies).unwrap() < 4000 {
        assert!(
            started.elapsed().as_secs() < 120,
            "the terminal never filled"
        );
        std::thread::sleep(Duration::from_millis(10));
    }
    receive_fifty_readings(terminal);
    let replies = BufReader::new(replies).lines().take(5050);
    let statuses = replies
        .map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap()["status"].clone());
    assert_eq!(statuses.filter(|status| status == "ok").count(), 5000);
}

#[test]
fn the_instrument_is_served_while_the_gateways_port_takes_nothing() {
    let ((terminal, port), folder) = (serial_line(), folder());
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let line = rustix::fs::open(&port, flags, rustix::fs::Mode::empty()).unwrap();
    tcflow(&line, Action::OOff).unwrap();
    let (replies, sink) = std::io::pipe().unwrap();
    fs::write(folder.path().join("input"), fifty_readings()).unwrap();
    let mut command = command(folder.path(), ["--serial", &port]);
    command.stdin(fs::File::open(folder.path().join("input")).unwrap());
    let _node = Running(command.stdout(sink).stderr(Stdio::null()).spawn().unwrap());
    let patience = Timespec {
        tv_sec: 30,
        tv_nsec: 0,
    };
    let input = PollFd::new(&replies, PollFlags::IN);
    assert_eq!(poll(&mut [input], Some(&patience)), Ok(1), "it is stuck");
    assert_eq!(BufReader::new(&replies).lines().take(50).count(), 50);
    tcflow(&line, Action::OOn).unwrap();
    receive_fifty_readings(terminal);
}

#[test]
fn an_image_is_kept_for_its_device_through_a_change_of_key() {
    let (folder, input) = (folder(), format!("{}\n", reading(0)));
    let provision = |name, key| {
        let mut block = [0; _];
        let block = Provisioning::new(name, PLANT, "Enterprise", key)
            .encode(&mut block)
            .unwrap();
        fs::write(folder.path().join("block"), block).unwrap();
    };
    Running::answer(folder.path(), LISTEN, &input, 1);
    provision("PlantA/another", KEY);
    assert!(refusal(folder.path(), LISTEN).contains("image: it holds another device's facts"));
    provision(DEVICE, [9; 32]);
    let (_node, replies) = Running::answer(folder.path(), LISTEN, &input, 1);
    assert_eq!(replies[0]["status"], "duplicate");
}

#[test]
fn an_image_serves_one_node_at_a_time() {
    let folder = folder();
    let _first = Running::answer(folder.path(), LISTEN, "{\"op\":\"status\"}\n", 1);
    assert!(refusal(folder.path(), LISTEN).contains("image: another node is using it"));
}

#[test]
fn a_file_that_is_no_image_is_left_alone() {
    let folder = folder();
    fs::write(folder.path().join("image"), "notes").unwrap();
    assert!(refusal(folder.path(), LISTEN).contains("image: it is not a flash image"));
    assert_eq!(fs::read(folder.path().join("image")).unwrap(), b"notes");
}

#[test]
fn a_blank_block_or_a_missing_port_is_named_and_makes_no_image() {
    let folder = folder();
    assert!(refusal(folder.path(), ["--serial", "absent"]).contains("cannot open absent"));
    fs::write(folder.path().join("block"), [0xff; 512]).unwrap();
    assert!(refusal(folder.path(), LISTEN).contains("block: the provisioning block is blank"));
    assert!(!folder.path().join("image").exists());
}

#[test]
fn a_scale_on_a_serial_port_is_polled_and_a_line_cut_short_by_unplugging_is_not_kept() {
    let (mut terminal, port) = serial_line();
    let ((mut scale, scale_port), folder) = (serial_line(), folder());
    let mut provisioning = Device::<4>::new(Shape::SMALL, 1)
        .listening(b"SI\r\n")
        .provisioning();
    provisioning.instrument.baud = 2_400;
    fs::write(
        folder.path().join("block"),
        provisioning.encode(&mut [0; _]).unwrap(),
    )
    .unwrap();
    let mut command = command(folder.path(), ["--serial", &port]);
    command
        .args(["--instrument", &scale_port])
        .stderr(Stdio::null());
    let _node = Running(command.spawn().unwrap());

    let mut poll = [0; 4];
    scale.read_exact(&mut poll).unwrap();
    let baud = rustix::termios::tcgetattr(&scale).unwrap().input_speed();
    assert_eq!((&poll, baud), (b"SI\r\n", 2_400));
    scale.write_all(b"S S 100.00 g\r\nS S 10").unwrap();
    let mut scale = Some(scale);
    let mut gateway = serve(&mut terminal, |gateway| {
        scale.take_if(|_| gateway.received() > 0);
        gateway.losses[Loss::Garbled] > 0
    });
    assert_eq!(crate::text::texts(&mut gateway), ["S S 100.00 g"]);
}
