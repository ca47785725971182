//! A used site, cleanly stopped, of which each case gets a copy.
//!
//! | Facts | From, to | Confirmed | Unconfirmed in the inbox | At the relay | At the origin |
//! |---|---|---|---|---|---|
//! | `reading` | PlantA, Enterprise | to 130, or 148 | to 160 | to 185 | to 210 |
//! | `record`, with artifacts | PlantA, Enterprise | 1 | 2 | 3 | 4 |
//! | `note` | PlantA, IDMZ | to 120 | to 160 | | to 165 |
//! | `order` | Enterprise, PlantA | to 30 | to 40 | | to 45 |
//! | `notice` | Enterprise, IDMZ | to 6 | to 8 | | |
//!
//! Each link feeds two of the relay's logs. PlantA's outbox is the largest, so it retains facts that
//! the logs after it have trimmed, and that a careless replay would deliver again.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::RangeInclusive;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use bsfg_tests::harness::*;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::Role::{self, *};

/// `nobody`, since root can read a file of any mode.
const STAND_IN_FOR_ROOT: u32 = 65_534;
const CAP: &str = "\"64 KiB\"";
const SOURCE_CAP: &str = "\"192 KiB\"";

/// Each consumer's zone, stream and name.
pub const CONSUMERS: [(Role, &str, &str); 5] = [
    (Source, "operational", "line"),
    (Relay, "operational", "monitor"),
    (Destination, "operational", "mes"),
    (Destination, "operational", "historian"),
    (Destination, "documents", "archive"),
];

pub struct Site {
    zones: [Zone; 3],
    /// The stream, destination and id of every fact.
    sent: Vec<(&'static str, &'static str, String)>,
    confirmed: BTreeMap<&'static str, BTreeSet<String>>,
    /// By role, the logs as they were at the stop.
    pub logs: Vec<Vec<Log>>,
    /// Open to the user whom the gateways run as. It holds a copy of the program.
    home: TempDir,
}

pub struct Log {
    pub stream: String,
    pub outbox: Option<String>,
    pub head: u64,
    /// Of applications, by name.
    pub cursors: BTreeMap<String, u64>,
    /// The offset through which all its consumers, or its peer, have confirmed it.
    pub confirmed: u64,
    pub facts: BTreeMap<u64, Value>,
}

impl Log {
    /// Reads each log of a running zone that has ever held a fact.
    pub fn read_all(zone: &Zone) -> Result<Vec<Self>, String> {
        let status = zone.status();
        let logs = list(&status["logs"]).iter();
        logs.filter(|log| log["head_offset"] != 0)
            .map(|log| Self::read(zone, log))
            .collect()
    }

    fn read(zone: &Zone, status: &Value) -> Result<Self, String> {
        let (stream, outbox) = (text(&status["stream"]), status["outbox"].as_str());
        let mut tail = vec!["tail", "--stream", stream];
        tail.extend(outbox.iter().flat_map(|peer| ["--outbox", *peer]));
        let facts = printed(zone.run(&tail))?.into_iter();
        let consumers = list(&status["consumers"]);
        let cursor = |consumer: &Value| consumer["cursor"].as_u64().unwrap();
        let applications = consumers.iter().filter(|c| c["is_peer"] == false);
        Ok(Self {
            stream: stream.into(),
            outbox: outbox.map(String::from),
            head: status["head_offset"].as_u64().unwrap(),
            cursors: applications
                .map(|consumer| (text(&consumer["name"]).into(), cursor(consumer)))
                .collect(),
            confirmed: consumers.iter().map(cursor).min().unwrap_or(0),
            facts: facts
                .map(|fact| (fact["offset"].as_u64().unwrap(), fact))
                .collect(),
        })
    }
}

/// The lines that a command printed, or else why it failed.
pub fn printed(outcome: Outcome) -> Result<Vec<Value>, String> {
    match outcome.code {
        Some(0) => Ok(outcome.json_lines()),
        _ => Err(outcome.stderr + &outcome.stdout),
    }
}

/// The artifact of the fact with this id. It spans several blocks.
pub fn artifact_of(id: &str) -> String {
    format!("{id}\n").repeat(2000)
}

impl Site {
    pub fn prepare() -> Self {
        // Root's own temporary folder may be closed to its stand-in.
        let home = TempDir::new_in("/tmp").unwrap();
        fs::set_permissions(&home, PermissionsExt::from_mode(0o755)).unwrap();
        copy(&binary("bsfg"), &home.path().join("bsfg"));
        let mut site = Self {
            zones: three_zones(),
            sent: Vec::new(),
            confirmed: BTreeMap::new(),
            logs: Vec::new(),
            home,
        };
        for (zone, outbox_cap) in site.zones.iter().zip([SOURCE_CAP, CAP, CAP]) {
            zone.configure(&format!(
                "[streams.operational]\ninbox.max_bytes = {CAP}\noutbox.max_bytes = {outbox_cap}"
            ));
        }
        for role in [Relay, Source, Destination] {
            site.zones[role as usize].start();
        }
        site.deliver_facts();
        site.leave_facts_waiting();
        for zone in &mut site.zones {
            zone.start();
            site.logs.push(Log::read_all(zone).unwrap());
            zone.stop();
        }
        for logs in &site.logs {
            let is_trimmed = |log: &Log| !log.facts.contains_key(&1);
            assert!(logs.iter().any(is_trimmed), "each zone has trimmed a log");
        }
        site
    }

    fn deliver_facts(&mut self) {
        for round in 1..=8 {
            let each = |count: u64| (round - 1) * count + 1..=round * count;
            let readings = self.lines("reading", each(20), "Enterprise");
            let notes = self.lines("note", each(20), "IDMZ");
            let mixed = readings.into_iter().zip(notes).flat_map(<[_; 2]>::from);
            self.zone(Source).append(lines(mixed));
            let orders = self.lines("order", each(5), "PlantA");
            let notices = self.lines("notice", each(1), "IDMZ");
            self.zone(Destination)
                .append(lines(orders) + &lines(notices));
            self.drain(&[Source, Destination, Relay]);
            if round <= 6 {
                for consumer in ["line", "monitor", "mes", "historian"] {
                    self.confirm(consumer, 100);
                }
            }
        }
        self.send_record(1);
        self.send_record(2);
        self.drain(&[Source, Relay]);
        for (consumer, count) in [("mes", 10), ("historian", 28), ("archive", 1)] {
            self.confirm(consumer, count);
        }
    }

    fn leave_facts_waiting(&mut self) {
        self.zones[Destination as usize].stop();
        self.send(Source, "reading", 161..=185, "Enterprise");
        self.send_record(3);
        self.drain(&[Source]);
        self.zones[Relay as usize].stop();
        self.send(Source, "note", 161..=165, "IDMZ");
        self.send(Source, "reading", 186..=210, "Enterprise");
        self.send_record(4);
        self.zones[Source as usize].stop();
        self.zones[Destination as usize].start();
        self.send(Destination, "order", 41..=45, "PlantA");
        self.zones[Destination as usize].stop();
    }

    /// Facts of which about eleven fill a segment of the smaller logs.
    fn lines(&mut self, kind: &str, numbers: RangeInclusive<u64>, to: &'static str) -> Vec<Value> {
        let line = |id: String| {
            let mut fact = fact(&id, to);
            fact["object"] = json!("x".repeat(650));
            self.sent.push(("operational", to, id));
            fact
        };
        numbered(kind, numbers).into_iter().map(line).collect()
    }

    fn send(&mut self, from: Role, kind: &str, numbers: RangeInclusive<u64>, to: &'static str) {
        let facts = self.lines(kind, numbers, to);
        self.zone(from).append(lines(facts));
    }

    fn send_record(&mut self, number: u64) {
        let (id, source) = (format!("record-{number}"), self.zone(Source));
        let file = source.scratch(&id);
        fs::write(&file, artifact_of(&id)).unwrap();
        let flags = ["--stream", "documents", "--attach", &file];
        source
            .try_append(lines([fact(&id, "Enterprise")]), &flags)
            .success();
        self.sent.push(("documents", "Enterprise", id));
    }

    /// Waits until each of these zones in turn has nothing waiting for a peer.
    fn drain(&self, roles: &[Role]) {
        for &role in roles {
            wait_until("the outboxes to drain", || {
                let status = self.zone(role).status();
                list(&status["links"])
                    .iter()
                    .all(|link| link["waiting"] == 0)
            });
        }
    }

    fn confirm(&mut self, name: &'static str, count: u32) {
        let (role, stream, _) = CONSUMERS.into_iter().find(|c| c.2 == name).unwrap();
        let mut fetch = self.zone(role).command(&["fetch", "--confirm"]);
        fetch.args(["--stream", stream, "--consumer", name]);
        let fetched = run(fetch.arg(format!("--limit={count}")), "").success();
        let confirmed = self.confirmed.entry(name).or_default();
        confirmed.extend(ids(&fetched.json_lines()));
    }

    fn zone(&self, role: Role) -> &Zone {
        &self.zones[role as usize]
    }

    /// The ids that are still to reach a consumer, from wherever they are.
    pub fn owed(&self, (role, stream, name): (Role, &str, &str)) -> BTreeSet<String> {
        let sent = self.sent.iter();
        sent.filter(|sent| (sent.0, sent.1) == (stream, &self.zone(role).name))
            .map(|sent| sent.2.clone())
            .filter(|id| !self.confirmed[name].contains(id))
            .collect()
    }

    pub fn data(&self, role: Role) -> PathBuf {
        self.zone(role).dir.join("data")
    }

    /// Every file under a zone's `data/`, in order.
    pub fn files(&self, role: Role) -> Vec<PathBuf> {
        let mut find = Command::new("find");
        find.arg(self.data(role));
        let found = run(find.args(["-type", "f", "-printf", "%P\\n"]), "").success();
        let files: BTreeSet<_> = found.stdout.lines().map(PathBuf::from).collect();
        files.into_iter().collect()
    }

    /// Stopped copies of the zones, with an address of their own, in a folder that is also returned.
    /// Their caps are raised, so that a fact which leaves a log can only have been lost.
    pub fn copy(&self) -> ([Zone; 3], TempDir) {
        let folder = TempDir::new_in(&self.home).unwrap();
        let (old_address, address) = (self.zone(Relay).address(), free_address());
        let zones = self.zones.each_ref().map(|original| {
            let mut zone = Zone::without_folder(&original.name, None);
            zone.dir = folder.path().join(&zone.name);
            copy(&original.dir, &zone.dir);
            zone.edit_config(|text| {
                text.replace(&old_address.to_string(), &address.to_string())
                    .replace(CAP, "\"16 MiB\"")
                    .replace(SOURCE_CAP, "\"16 MiB\"")
            });
            zone
        });
        if let Some(id) = stand_in() {
            let mut chown = Command::new("chown");
            run(
                chown.args(["-R", &format!("{id}:{id}")]).arg(folder.path()),
                "",
            )
            .success();
        }
        (zones, folder)
    }

    /// `bsfg COMMAND` in a copied zone, as a user other than root.
    pub fn unprivileged(&self, zone: &Zone, command: &str) -> Command {
        let mut bsfg = Command::new(self.home.path().join("bsfg"));
        bsfg.env_clear().current_dir(&zone.dir).arg(command);
        if let Some(id) = stand_in() {
            bsfg.uid(id).gid(id);
        }
        bsfg
    }
}

fn stand_in() -> Option<u32> {
    let is_root = rustix::process::geteuid().is_root();
    is_root.then_some(STAND_IN_FOR_ROOT)
}

/// In a process of its own: a program that this one had open for writing could not be started.
fn copy(from: &Path, to: &Path) {
    run(Command::new("cp").arg("-a").arg(from).arg(to), "").success();
}
