//! What release 0.1.0 stored, which every later version must open whole. The script `make` beside
//! the archives says what the site holds.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use bsfg_core::link::Provisioning;
use bsfg_tests::harness::*;
use bsfg_tests::postgres::Postgres;
use bsfg_zone::config::Config;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

/// The addresses in the stored settings.
const STORED_RELAY: &str = "127.0.0.1:17443";
const STORED_DEVICE: &str = "127.0.0.1:17444";
const STORED_DATABASE: &str = "postgres://bsfg@127.0.0.1:17445/bsfg";

#[test]
fn the_folders_and_flash_of_the_first_release_open_whole_and_flow_on() {
    Site::unpack("files").check();
}

#[test]
fn a_backup_by_the_first_release_restores_whole_and_flows_on() {
    let site = Site::unpack("files");
    let dmz = &site.zones[1];
    fs::remove_dir_all(dmz.dir.join("data")).unwrap();
    dmz.ok(&["restore", site.path("backup").to_str().unwrap()]);
    site.check();
}

#[test]
fn a_database_dump_of_the_first_release_opens_whole_and_flows_on() {
    let (postgres, site) = (Postgres::start(), Site::unpack("postgres"));
    let mut psql = postgres.session("user=bsfg");
    let dump = fs::read_to_string(site.path("IDMZ.sql")).unwrap();
    write!(psql.stdin(), "\\set ON_ERROR_STOP on\n{dump}").unwrap();
    psql.finish().success();
    site.zones[1].edit_config(|text| text.replace(STORED_DATABASE, &postgres.url()));
    site.check();
}

/// PlantA with a device, IDMZ and Enterprise as they were stored, with new keys and addresses.
struct Site {
    zones: [Zone; 3],
    device_address: SocketAddr,
    unpacked: TempDir,
}

impl Site {
    fn unpack(archive: &str) -> Self {
        let unpacked = TempDir::new().unwrap();
        let archive = repository().join(format!("tests/fixtures/release-0.1.0/{archive}.tar.gz"));
        let mut tar = Command::new("tar");
        tar.arg("-xzf").arg(archive).arg("-C").arg(unpacked.path());
        run(&mut tar, "").success();

        let (relay_address, device_address) = (free_address(), free_address());
        let key_holders = ["PlantA", "IDMZ", "Enterprise"].map(Zone::new);
        let zones = key_holders.each_ref().map(|holder| {
            let zone = Zone::without_folder(&holder.name, None);
            fs::rename(unpacked.path().join(&zone.name), &zone.dir).unwrap();
            zone.edit_config(|text| {
                text.replace(STORED_RELAY, &relay_address.to_string())
                    .replace(STORED_DEVICE, &device_address.to_string())
            });
            for file in ["zone.crt", "zone.key"] {
                fs::copy(holder.dir.join(file), zone.dir.join(file)).unwrap();
            }
            for peer in Config::load(&zone.dir).unwrap().peers {
                let holder = key_holders.iter().find(|holder| holder.name == peer.name);
                fs::copy(holder.unwrap().cert(), &peer.certs[0]).unwrap();
            }
            zone
        });
        let site = Self {
            zones,
            device_address,
            unpacked,
        };
        site.provision_device();
        site
    }

    fn provision_device(&self) {
        let key = std::array::from_fn(|_| fastrand::u8(..));
        let config = Config::load(&self.zones[0].dir).unwrap();
        fs::write(&config.devices[0].key_file, hex::encode(key)).unwrap();
        let provisioning = Provisioning::new("PlantA/filler-3", "PlantA", "Enterprise", key);
        let mut block = [0; Provisioning::BYTES_MAX];
        fs::write(self.path("block"), provisioning.encode(&mut block).unwrap()).unwrap();
    }

    fn path(&self, name: &str) -> PathBuf {
        self.unpacked.path().join(name)
    }

    fn check(mut self) {
        let shown = self.path("shown");
        // Each runs alone at first, so that nothing has moved.
        for zone in &mut self.zones {
            let shown = Shown(shown.join(&zone.name));
            shown.assert_heads(zone);
            zone.start();
            shown.assert_logs(zone);
            shown.assert_quarantine(zone);
            shown.assert_artifacts(zone);
            shown.assert_alerts(zone);
            zone.stop();
        }
        self.assert_waiting_facts_flow();
        for zone in &mut self.zones {
            Shown(shown.join(&zone.name)).assert_alerts(zone);
            zone.stop();
            zone.ok(&["verify"]);
        }
    }

    fn assert_waiting_facts_flow(&mut self) {
        let mut node = Command::new(binary("bsfg-edge"));
        node.current_dir(self.unpacked.path())
            .args(["--provision", "block", "--flash", "filler-3.flash"])
            .args(["--listen", &self.device_address.to_string()]);
        let node = Process::with_input(&mut node, lines([json!({"op": "fetch"})]));
        let page: Value = wait_for("the device's page", || {
            serde_json::from_str(&node.stdout()).ok()
        });
        assert_eq!(ids(list(&page["facts"])), numbered("open", 2..=3));

        let [plant, dmz, enterprise] = &mut self.zones;
        dmz.start();
        plant.start();
        enterprise.start();
        for (consumer, first) in [("mes", 121), ("historian", 126)] {
            let expected = [numbered("reading", first..=150), numbered("weight", 1..=20)].concat();
            let mut arrived = ids(&unconfirmed(enterprise, "operational", consumer, &expected));
            // Each of the two flows keeps its own order.
            arrived.sort_by_key(|id| id.starts_with("weight"));
            assert_eq!(arrived, expected);
        }
        for (zone, consumer, expected) in [
            (&*plant, "line", numbered("order", 3..=6)),
            (&*dmz, "monitor", numbered("note", 3..=4)),
        ] {
            let arrived = unconfirmed(zone, "operational", consumer, &expected);
            assert_eq!(ids(&arrived), expected);
        }
        let expected = numbered("record", 1..=3);
        let records = unconfirmed(enterprise, "documents", "archive", &expected);
        assert_eq!(ids(&records), expected);
        for record in records {
            assert_artifact(enterprise, text(&record["artifacts"][0]));
        }
        // The stored id index still finds what it was made from.
        let again = plant.try_append(facts("reading", 125..=125, "Enterprise"), &[]);
        assert_eq!(again.json()["code"], "conflicting_duplicate");
    }
}

/// What a consumer has not confirmed, once that is as many facts as are expected.
fn unconfirmed(zone: &Zone, stream: &str, consumer: &str, expected: &[String]) -> Vec<Value> {
    wait_for(&format!("the facts for {consumer}"), || {
        let fetched = zone.ok(&["fetch", "--all", "--stream", stream, "--consumer", consumer]);
        Some(fetched.json_lines()).filter(|facts| facts.len() >= expected.len())
    })
}

/// The folder of what the release's own commands printed about one zone.
struct Shown(PathBuf);

impl Shown {
    fn values(&self, name: impl AsRef<Path>) -> Vec<Value> {
        let text = fs::read_to_string(self.0.join(name)).unwrap();
        let values = serde_json::Deserializer::from_str(&text).into_iter();
        values.map(Result::unwrap).collect()
    }

    fn assert_heads(&self, zone: &Zone) {
        let heads = fs::read_to_string(self.0.join("heads")).unwrap();
        zone.ok(&["verify", "--head"]
            .into_iter()
            .chain(heads.lines())
            .collect::<Vec<_>>());
    }

    fn assert_logs(&self, zone: &Zone) {
        let status = zone.status();
        for log in list(&self.values("status.json")[0]["logs"]) {
            let (stream, peer) = (text(&log["stream"]), log["outbox"].as_str());
            let mut flags = vec!["--stream", stream];
            flags.extend(peer.iter().flat_map(|peer| ["--outbox", *peer]));
            let file = format!("{stream}.{}.jsonl", peer.unwrap_or("").replace('/', "_"));
            let (stored, mut found) = (self.values(file), zone.tail(&flags));
            if stream == "audit" {
                // A start or a restore may add to it.
                found.truncate(stored.len());
            }
            assert_all_shown(&stored, &found);

            let is_same = |now: &&Value| now["stream"] == stream && now["outbox"] == log["outbox"];
            let now = list(&status["logs"]).iter().find(is_same).unwrap();
            let cursors = |log: &Value| -> Vec<_> {
                let cursor = |consumer: &Value| json!([consumer["name"], consumer["cursor"]]);
                list(&log["consumers"]).iter().map(cursor).collect()
            };
            assert_eq!(cursors(now), cursors(log), "{} {flags:?}", zone.name);
        }
    }

    fn assert_quarantine(&self, zone: &Zone) {
        let mut count = 0;
        for entry in fs::read_dir(&self.0).unwrap() {
            let name = entry.unwrap().file_name().into_string().unwrap();
            if let ["quarantined", id, "json"] = name.split('.').collect::<Vec<_>>()[..] {
                let found = zone.ok(&["quarantine", "show", id]).json();
                assert_all_shown(&self.values(&name), &[found]);
                count += 1;
            }
        }
        assert!(count > 0, "each zone was stored with a quarantined fact");
    }

    fn assert_artifacts(&self, zone: &Zone) {
        let stored = self.values("objects.jsonl");
        assert_all_shown(
            &stored,
            &zone.ok(&["object", "list", "--json"]).json_lines(),
        );
        for object in stored {
            assert_artifact(zone, text(&object["digest"]));
        }
    }

    /// The stored alerts are all there, and no other is.
    fn assert_alerts(&self, zone: &Zone) {
        let alerts = |status: &Value| -> BTreeSet<_> {
            let alerts = list(&status["alerts"]).iter();
            // This one says only that the test has taken long to start a neighbour.
            let alerts = alerts.filter(|alert| alert["code"] != "stalled");
            // Within seconds, the origin now hears of the facts that were quarantined for want of a route.
            let is_unrouted = |alert: &Value| {
                let to = alert["peer"].as_str().unwrap_or_default();
                alert["code"] == "flow_held" && (to == "Nowhere" || to.ends_with("/absent"))
            };
            let alerts = alerts.filter(|alert| !is_unrouted(alert));
            let brief =
                |alert: &Value| ["code", "stream", "peer", "ranges"].map(|f| alert[f].to_string());
            alerts.map(brief).collect()
        };
        let stored = alerts(&self.values("status.json")[0]);
        assert_eq!(alerts(&zone.status()), stored, "{}", zone.name);
    }
}

/// Each field is as the release printed it. A later version may print more fields.
#[track_caller]
fn assert_all_shown(stored: &[Value], found: &[Value]) {
    assert_eq!(found.len(), stored.len());
    for (stored, found) in stored.iter().zip(found) {
        for (field, value) in stored.as_object().unwrap() {
            assert_eq!(&found[field], value, "{field} of {stored}");
        }
    }
}

fn assert_artifact(zone: &Zone, digest: &str) {
    let out = zone.scratch("artifact");
    zone.ok(&["object", "get", "--digest", digest, "--out", &out]);
    let found = hex::encode(Sha256::digest(fs::read(out).unwrap()));
    assert_eq!(format!("sha256:{found}"), digest);
}
