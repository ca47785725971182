//! Zones on default settings and small disks carry many times what those hold, through an outage
//! that fills them, with no operator. `tests/long/small-disk` runs these at ten times the disk.

use std::process::Command;
use std::{env, fs};

use bsfg_tests::harness::*;
use serde_json::{Value, json};

const DISK_MIB: u64 = 40;
const FACT_BYTES: u64 = 200_000;
const BATCH_FACTS: u64 = 10;
const DOCUMENT_BYTES: u64 = 3 << 20;

/// With one of these a zone takes nothing more from its producer, or from the zone before it.
const REFUSING: [&str; 3] = ["stream_full", "paused", "artifacts_waiting"];
/// A full disk is no reason for any of these.
const FAULTS: [&str; 4] = ["gap", "storage_failed", "torn_tail", "quarantined"];

/// The consumer goes away, so that the destination fills, then the relay, then the source.
#[test]
fn three_small_disks_carry_operational_facts_through_an_outage() {
    let mut site = Site::start(Load::Facts);
    site.flow_until(total_bytes() / 4);
    site.fill();
    site.finish();
}

/// The destination goes away. Its own disk is large, since it keeps documents for ever.
#[test]
fn two_small_disks_carry_documents_through_an_outage() {
    let mut site = Site::start(Load::Documents);
    site.flow_until(total_bytes() / 4);
    site.zones[2].stop();
    site.fill();
    site.zones[2].start();
    site.finish();
}

fn total_bytes() -> u64 {
    env::var("BSFG_SMALL_DISK_MIB").map_or(DISK_MIB * 5 / 2, |mib| mib.parse().unwrap()) << 20
}

#[derive(Clone, Copy, PartialEq)]
enum Load {
    Facts,
    Documents,
}

struct Site {
    /// The source, the relay and the destination.
    zones: [Zone; 3],
    load: Load,
    /// One for each zone with a small disk, from the source on.
    has_refused: Vec<bool>,
    /// Counts of facts, which are numbered from 1.
    accepted: u64,
    consumed: u64,
}

impl Site {
    fn start(load: Load) -> Self {
        let small = if load == Load::Facts { 3 } else { 2 };
        let mut zones = [
            Zone::new("PlantA"),
            Zone::listening("IDMZ"),
            Zone::new("Enterprise"),
        ];
        zones[..small].iter_mut().for_each(start_on_a_small_disk);
        zones[small..].iter_mut().for_each(Zone::start);
        // Only now, since adding a peer to a stopped zone would write beneath the mount.
        let [plant, dmz, enterprise] = &zones;
        for (end, other_end) in [(plant, enterprise), (enterprise, plant)] {
            dmz.add_peer(end, &[]);
            let address = dmz.address().to_string();
            end.add_peer(dmz, &["--dial", &address, "--behind", &other_end.name]);
        }
        enterprise.ok(&["consumer", "add", "mes", "--stream", load.stream()]);
        Self {
            zones,
            load,
            has_refused: vec![false; small],
            accepted: 0,
            consumed: 0,
        }
    }

    fn accepted_bytes(&self) -> u64 {
        self.accepted * self.load.bytes_each()
    }

    fn held_bytes(&self) -> u64 {
        (self.accepted - self.consumed) * self.load.bytes_each()
    }

    /// Offers the next facts, and says whether all were taken. Those that were not are offered again.
    fn produce(&mut self) -> bool {
        let (source, first) = (&self.zones[0], self.accepted + 1);
        let outcome = match self.load {
            Load::Facts => {
                let batch = (first..first + BATCH_FACTS).map(|number| {
                    let mut fact = fact(&format!("f-{number}"), "Enterprise");
                    fact["object"] = json!(content(number, FACT_BYTES));
                    fact
                });
                source.try_append(lines(batch), &[])
            }
            Load::Documents => {
                let file = source.scratch("document");
                fs::write(&file, content(first, DOCUMENT_BYTES)).unwrap();
                let flags = ["--stream", "documents", "--attach", &file];
                source.try_append(facts("f", first..=first, "Enterprise"), &flags)
            }
        };
        let results = outcome.json_lines();
        let is_taken = |result: &&Value| result["status"] != "refused";
        self.accepted += results.iter().take_while(is_taken).count() as u64;
        if outcome.code == Some(0) {
            return true;
        }
        let said = outcome.stdout + &outcome.stderr;
        assert!(said.contains("stream_full"), "{said}");
        assert!(!said.contains("storage_failed"), "{said}");
        self.note_refusal(0, &source.alerts());
        false
    }

    /// Takes what has arrived, which must be the next facts, whole.
    fn consume(&mut self) {
        let destination = &self.zones[2];
        let mut fetch = destination.command(&["fetch", "--consumer=mes", "--all", "--confirm"]);
        let fetched = run(fetch.args(["--stream", self.load.stream()]), "").success();
        for fact in fetched.json_lines() {
            self.consumed += 1;
            assert_eq!(fact["message_id"], format!("f-{}", self.consumed));
            let arrived = match self.load {
                Load::Facts => text(&fact["object"]).to_owned(),
                Load::Documents => {
                    let (digest, out) = (text(&fact["artifacts"][0]), destination.scratch("out"));
                    destination.ok(&["object", "get", "--digest", digest, "--out", &out]);
                    fs::read_to_string(out).unwrap()
                }
            };
            assert!(arrived == content(self.consumed, self.load.bytes_each()));
        }
    }

    /// A producer may outrun the links and be refused, but never for long.
    fn flow_until(&mut self, bytes: u64) {
        while self.accepted_bytes() < bytes {
            wait_until("room at the source", || {
                self.consume();
                self.produce()
            });
        }
    }

    /// Produces, with nothing consumed, until every small disk is full.
    fn fill(&mut self) {
        let disks_bytes = (self.has_refused.len() as u64 * DISK_MIB) << 20;
        wait_until("the outage to fill every disk", || {
            while self.produce() {
                assert!(self.held_bytes() < 2 * disks_bytes, "the disks never fill");
            }
            for index in 1..self.has_refused.len() {
                let alerts = self.zones[index].alerts();
                if alerts.iter().any(|code| REFUSING.contains(&code.as_str())) {
                    self.note_refusal(index, &alerts);
                }
            }
            // Delivered facts must have made way, so most of the room holds waiting ones.
            !self.has_refused.contains(&false) && self.held_bytes() > disks_bytes / 2
        });
    }

    /// `alerts` are a zone's just as it refuses. By its first refusal it must have given warning.
    fn note_refusal(&mut self, index: usize, alerts: &[String]) {
        let zone = &self.zones[index];
        if !std::mem::replace(&mut self.has_refused[index], true) {
            // The log has it if facts have moved on since, and it has cleared.
            let has_warned = alerts.contains(&"disk_low".into()) || zone.log().contains("disk_low");
            assert!(has_warned, "{} refuses with only {alerts:?}", zone.name);
        }
    }

    /// The outage is over. At least half a disk more goes through, and then everything has arrived.
    fn finish(&mut self) {
        self.flow_until(total_bytes().max(self.accepted_bytes() + (DISK_MIB << 20) / 2));
        while self.consumed < self.accepted {
            let before = self.consumed;
            wait_until("the remaining facts", || {
                self.consume();
                self.consumed > before
            });
        }
        for zone in &self.zones {
            wait_until(&format!("{} to refuse no more", zone.name), || {
                let alerts = zone.alerts();
                alerts.iter().all(|code| !REFUSING.contains(&code.as_str()))
            });
            // The log has the alerts that have cleared.
            let said = format!("{:?}\n{}", zone.alerts(), zone.log());
            for code in FAULTS {
                assert!(!said.contains(&format!("{code:?}")), "{code}: {said}");
            }
        }
        self.consume();
        assert_eq!(self.consumed, self.accepted);
    }
}

impl Load {
    fn stream(self) -> &'static str {
        match self {
            Self::Facts => "operational",
            Self::Documents => "documents",
        }
    }

    fn bytes_each(self) -> u64 {
        match self {
            Self::Facts => FACT_BYTES,
            Self::Documents => DOCUMENT_BYTES,
        }
    }
}

/// Text that no other number has, so that no two documents share an artifact.
fn content(number: u64, bytes: u64) -> String {
    format!("{number:08}").repeat(bytes as usize / 8)
}

/// Starts a gateway in a mount namespace of its own, with a small file system for its `data/`.
fn start_on_a_small_disk(zone: &mut Zone) {
    let script = format!(
        r#"mount -t tmpfs -o size={DISK_MIB}m,mode=700 tmpfs "$1/data" && exec "$2" run --dir "$1""#
    );
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", &script, "sh"]);
    zone.start_with(command.arg(&zone.dir).arg(binary("bsfg")));
}
