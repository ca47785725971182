//! One zone: its folder, and its gateway while that runs.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::process::show_log;
use super::{Outcome, Process, Signal, bsfg, free_address, run, wait_for, wait_until};

pub struct Zone {
    pub name: String,
    pub dir: PathBuf,
    listen: Option<SocketAddr>,
    gateway: Option<Process>,
    earlier_logs: String,
    scratch: TempDir,
}

impl Zone {
    /// A stopped zone that listens on no port.
    pub fn new(name: &str) -> Self {
        Self::init(name, None, &[])
    }

    /// A stopped zone that peers can dial.
    pub fn listening(name: &str) -> Self {
        Self::init(name, Some(free_address()), &[])
    }

    /// A stopped zone, made with further `flags` for `bsfg init`.
    pub fn init(name: &str, listen: Option<SocketAddr>, flags: &[&str]) -> Self {
        let zone = Self::without_folder(name, listen);
        let mut init = bsfg();
        init.arg("init")
            .arg(&zone.dir)
            .args(["--zone", name])
            .args(flags);
        init.args(listen.map(|address| format!("--listen={address}")));
        run(&mut init, "").success();
        zone
    }

    /// A zone whose folder the test makes itself, by copying or restoring.
    pub fn without_folder(name: &str, listen: Option<SocketAddr>) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let dir = scratch.path().join("zone");
        Self {
            name: name.to_owned(),
            dir,
            listen,
            gateway: None,
            earlier_logs: String::new(),
            scratch,
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.listen.expect("a listening zone")
    }

    pub fn cert(&self) -> String {
        self.dir.join("zone.crt").display().to_string()
    }

    /// A path for the test's own use, beside the zone's folder.
    pub fn scratch(&self, name: &str) -> String {
        self.scratch.path().join(name).display().to_string()
    }

    /// Copies the zone's folder, as `cp -a` does, to `to`, which must not exist.
    pub fn copy_to(&self, to: impl AsRef<Path>) {
        run(
            Command::new("cp").arg("-a").arg(&self.dir).arg(to.as_ref()),
            "",
        )
        .success();
    }

    /// Adds tables to the end of `bsfg.toml`.
    pub fn configure(&self, tables: &str) {
        self.edit_config(|text| format!("{text}\n{tables}\n"));
    }

    /// Adds top-level keys to `bsfg.toml`.
    pub fn set(&self, keys: &str) {
        self.edit_config(|text| format!("{keys}\n{text}"));
    }

    pub fn edit_config(&self, edit: impl FnOnce(String) -> String) {
        let path = self.dir.join("bsfg.toml");
        fs::write(&path, edit(fs::read_to_string(&path).unwrap())).unwrap();
    }

    /// `bsfg peer add`, with `peer`'s name and certificate.
    pub fn add_peer(&self, peer: &Zone, flags: &[&str]) {
        self.ok(&[&["peer", "add", &peer.name, "--cert", &peer.cert()], flags].concat());
    }

    /// Adds a device that never connects, and that takes facts from `origin`.
    pub fn add_absent_device(&self, name: &str, origin: &str) {
        let (dial, out) = (free_address().to_string(), self.scratch(name));
        self.ok(&[
            "device",
            "add",
            name,
            "--dial",
            &dial,
            "--out",
            &out,
            "--to",
            &self.name,
            "--accept-from",
            origin,
        ]);
    }

    /// Starts the gateway, and waits until it answers.
    #[track_caller]
    pub fn start(&mut self) {
        self.start_with(&mut self.command(&["run"]));
    }

    /// As [`Self::start`], for a `bsfg run` with a wrapper or an environment of its own.
    #[track_caller]
    pub fn start_with(&mut self, command: &mut Command) {
        self.launch(command);
        let (gateway, dir) = (self.gateway.as_mut().unwrap(), &self.dir);
        wait_until("the gateway's socket", || {
            assert!(
                gateway.is_running(),
                "the gateway exited: {}",
                gateway.stderr()
            );
            std::os::unix::net::UnixStream::connect(dir.join("bsfg.sock")).is_ok()
        });
    }

    /// Starts the gateway without waiting for it.
    pub fn launch(&mut self, command: &mut Command) {
        assert!(self.gateway.is_none(), "{} is already running", self.name);
        self.gateway = Some(Process::spawn(command));
    }

    pub fn gateway(&mut self) -> &mut Process {
        self.gateway.as_mut().expect("a running gateway")
    }

    /// Sends SIGTERM, and requires a clean exit.
    #[track_caller]
    pub fn stop(&mut self) {
        self.gateway().signal(Signal::TERM);
        self.earlier_logs += &self.gateway.take().unwrap().finish().success().stderr;
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.earlier_logs += &self
            .gateway
            .take()
            .expect("a running gateway")
            .kill()
            .stderr;
    }

    #[track_caller]
    pub fn kill_and_restart(&mut self) {
        self.kill();
        self.start();
    }

    /// Everything that the zone's gateways have logged.
    pub fn log(&self) -> String {
        let current = self.gateway.as_ref().map(Process::stderr);
        format!("{}{}", self.earlier_logs, current.unwrap_or_default())
    }

    #[track_caller]
    pub fn wait_for_log(&self, words: &str) {
        wait_until(&format!("{words:?} in {}'s log", self.name), || {
            self.log().contains(words)
        });
    }

    /// A `bsfg` command about this zone.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = bsfg();
        command.arg("--dir").arg(&self.dir).args(args);
        command
    }

    /// Runs a command, whatever comes of it.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Outcome {
        run(&mut self.command(args), "")
    }

    /// Runs a command that must succeed.
    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> Outcome {
        self.run(args).success()
    }

    /// `bsfg append --json` of `input`, whatever comes of it.
    #[track_caller]
    pub fn try_append(&self, input: impl AsRef<[u8]>, flags: &[&str]) -> Outcome {
        run(self.command(&["append", "--json"]).args(flags), input)
    }

    /// Appends fact lines that must all be accepted, and gives the result of each.
    #[track_caller]
    pub fn append(&self, input: impl AsRef<[u8]>) -> Vec<Value> {
        self.try_append(input, &[]).success().json_lines()
    }

    /// Every fact in the operational inbox, or in the log that `flags` name.
    #[track_caller]
    pub fn tail(&self, flags: &[&str]) -> Vec<Value> {
        self.ok(&[&["tail", "--from", "1"], flags].concat())
            .json_lines()
    }

    /// Waits until the operational inbox holds at least `count` facts, and gives all of them.
    #[track_caller]
    pub fn wait_for_facts(&self, count: usize) -> Vec<Value> {
        self.wait_for_facts_in(&[], count)
    }

    #[track_caller]
    pub fn wait_for_facts_in(&self, flags: &[&str], count: usize) -> Vec<Value> {
        let what = format!("{count} facts in {}", self.name);
        wait_for(&what, || {
            Some(self.tail(flags)).filter(|facts| facts.len() >= count)
        })
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.ok(&["status", "--json"]).json()
    }

    /// The offset up to which `peer` has confirmed its operational outbox.
    #[track_caller]
    pub fn confirmed_by(&self, peer: &str) -> u64 {
        let status = self.status();
        let mut logs = status["logs"].as_array().expect("status has `logs`").iter();
        let outbox = logs.find(|log| log["stream"] == "operational" && log["outbox"] == peer);
        outbox.map_or(0, |log| log["consumers"][0]["cursor"].as_u64().unwrap())
    }

    /// The codes of the alerts that status shows.
    #[track_caller]
    pub fn alerts(&self) -> Vec<String> {
        let status = self.status();
        let alerts = status["alerts"].as_array().expect("status has `alerts`");
        alerts
            .iter()
            .map(|alert| alert["code"].as_str().unwrap().to_owned())
            .collect()
    }

    #[track_caller]
    pub fn wait_for_alert(&self, code: &str) {
        let what = format!("the alert {code} in {}", self.name);
        wait_until(&what, || self.alerts().iter().any(|alert| alert == code));
    }
}

impl Drop for Zone {
    fn drop(&mut self) {
        if std::thread::panicking() && !self.earlier_logs.is_empty() {
            show_log(
                &format!("earlier runs of {}", self.name),
                &self.earlier_logs,
            );
        }
    }
}

/// Makes two zones each other's peers.
pub fn link(dialler: &Zone, listener: &Zone) {
    link_via(dialler, listener, listener.address());
}

/// As [`link`], dialling `address`, where a proxy for the listener is.
pub fn link_via(dialler: &Zone, listener: &Zone, address: SocketAddr) {
    dialler.add_peer(listener, &["--dial", &address.to_string()]);
    listener.add_peer(dialler, &[]);
}

/// PlantA, IDMZ and Enterprise in a line, all stopped. Only IDMZ listens.
pub fn three_zones() -> [Zone; 3] {
    let (plant, dmz, enterprise) = (
        Zone::new("PlantA"),
        Zone::listening("IDMZ"),
        Zone::new("Enterprise"),
    );
    let address = dmz.address().to_string();
    for (end, other_end) in [(&plant, &enterprise), (&enterprise, &plant)] {
        end.add_peer(&dmz, &["--dial", &address, "--behind", &other_end.name]);
        dmz.add_peer(end, &[]);
    }
    [plant, dmz, enterprise]
}
