//! One case: what is done after the damage, and what must then hold.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use std::{env, fs};

use bsfg_tests::harness::{self, Zone, facts, ids, list, text, wait_for};
use serde_json::Value;

use super::Role::*;
use super::site::{CONSUMERS, Log, Site, artifact_of, printed};
use super::{Case, Damage, Role};

/// Shorter than the harness's, since one fault can fail hundreds of cases.
const PATIENCE_S: u64 = 60;

/// New facts for every log of the site: their origin, stream and destination.
const PROBES: [(Role, &str, Role); 5] = [
    (Source, "operational", Relay),
    (Source, "operational", Destination),
    (Source, "documents", Destination),
    (Destination, "operational", Relay),
    (Destination, "operational", Source),
];

type Ids = BTreeSet<String>;

/// Panics with the first rule that is broken. With no case, nothing is damaged.
pub fn run(site: &Site, case: Option<&Case>) {
    // Dropped last, once the gateways in it have ended.
    let _folder;
    let mut trial = {
        let zones;
        (zones, _folder) = site.copy();
        let role = case.map_or(Relay, |case| case.role);
        Trial {
            site,
            case,
            role,
            zones,
        }
    };
    let damaged = case.map(|case| {
        let path = trial.zone().dir.join("data").join(&case.file);
        let mode = fs::metadata(&path).unwrap().permissions();
        case.damage.apply(&path);
        (path, mode)
    });
    let verified = harness::run(&mut site.unprivileged(trial.zone(), "verify"), "");
    assert!(matches!(verified.code, Some(0 | 1)), "{verified:?}");
    for role in [Relay, Source, Destination] {
        let zone = &mut trial.zones[role as usize];
        zone.start_with(&mut site.unprivileged(zone, "run"));
    }
    if let Some((path, mode)) = damaged.filter(|_| trial.waits_for_its_file()) {
        eventually(|| trial.names_unreadable_file());
        // A segment that holds only confirmed facts may have been set aside by now.
        fs::set_permissions(path, mode).ok();
        eventually(|| {
            let is_failed = trial
                .zone()
                .alerts()
                .iter()
                .any(|code| code == "storage_failed");
            (!is_failed)
                .then_some(())
                .ok_or("the log never recovered".into())
        });
    }

    trial.probe(1);
    // Some damage is found only by reading. What that sets off is ahead of the second probes.
    eventually(|| trial.losses());
    trial.probe(2);
    let losses = eventually(|| {
        let losses = trial.losses()?;
        trial.check_reported(&losses, verified.code == Some(1))?;
        Ok(losses)
    });
    trial.check_losses_are_excused(&losses);
    trial.check_deliveries(&losses);
    if trial.is_unreadable_segment() {
        eventually(|| trial.names_unreadable_file());
    }
    if case.is_none() {
        verified.success();
        let alerts = trial.zones.each_ref().map(Zone::alerts).concat();
        assert_eq!(alerts, [""; 0]);
    }
}

/// Polls until `check` passes, or panics with its last complaint.
fn eventually<T>(mut check: impl FnMut() -> Result<T, String>) -> T {
    let seconds = env::var("BSFG_DAMAGE_PATIENCE_S").map_or(PATIENCE_S, |s| s.parse().unwrap());
    let deadline = Instant::now() + Duration::from_secs(seconds);
    wait_for("a case to settle", || match check() {
        Ok(value) => Some(value),
        Err(why) if Instant::now() > deadline => panic!("{why}"),
        Err(_) => None,
    })
}

/// What the damaged zone had, and has no longer. All are the ids of facts.
#[derive(Debug, Default)]
struct Losses {
    /// Gone from their offsets, though they may have come back under new ones.
    facts: Ids,
    /// Those of them that their log still owed to somebody.
    unconfirmed: Ids,
    /// Their artifacts cannot be read.
    artifacts: Ids,
}

struct Trial<'a> {
    site: &'a Site,
    case: Option<&'a Case>,
    role: Role,
    zones: [Zone; 3],
}

impl Trial<'_> {
    fn zone(&self) -> &Zone {
        &self.zones[self.role as usize]
    }

    fn is_under(&self, folder: &str) -> bool {
        self.case.is_some_and(|case| {
            let file = case.file.to_str().unwrap();
            file.starts_with(folder)
        })
    }

    fn is_unreadable_segment(&self) -> bool {
        self.is_under("logs/") && self.case.is_some_and(|c| c.damage == Damage::Unreadable)
    }

    /// A log that may hold the only copy of a fact must not give up a file that it cannot read.
    fn waits_for_its_file(&self) -> bool {
        let is_outbox =
            self.is_under("logs/operational/to-") || self.is_under("logs/documents/to-");
        let is_own = self.is_under("logs/audit/") || (is_outbox && self.role != Relay);
        self.is_unreadable_segment() && is_own
    }

    /// The gateway logs each alert, so one that has cleared again is found there.
    fn names_unreadable_file(&self) -> Result<(), String> {
        // Reading is what finds a closed segment unreadable, and it may well fail.
        Log::read_all(self.zone()).ok();
        let file = self.case.unwrap().file.to_str().unwrap();
        let (status, log) = (self.zone().status(), self.zone().log());
        let alerts = list(&status["alerts"]).iter().map(Value::to_string);
        let mut said = alerts.chain(log.lines().map(String::from));
        said.any(|line| line.contains("storage_failed") && line.contains(file))
            .then_some(())
            .ok_or("no storage_failed alert names the file".into())
    }

    /// The facts that were appended in the damaged zone and had not left it.
    fn only_copies(&self) -> Ids {
        let logs = self.site.logs[self.role as usize].iter();
        logs.flat_map(|log| log.facts.range(log.confirmed + 1..))
            .filter(|(_, fact)| fact["from_zone"] == self.zone().name)
            .map(|(_, fact)| text(&fact["message_id"]).into())
            .collect()
    }

    fn probe_ids(&self, (role, stream, _): (Role, &str, &str), round: u64) -> Ids {
        let probes = PROBES.iter().filter(|p| (p.1, p.2) == (stream, role));
        probes
            .flat_map(|(from, _, to)| harness::numbered(&format!("{from:?}-{to:?}"), 1..=round))
            .collect()
    }

    fn fetch(&self, (role, stream, name): (Role, &str, &str)) -> Result<Vec<Value>, String> {
        let fetch = ["fetch", "--all", "--stream", stream, "--consumer", name];
        let fetched = printed(self.zones[role as usize].run(&fetch));
        fetched.map_err(|why| format!("{name} cannot fetch: {why}"))
    }

    /// Sends new facts along every flow, and waits for them and for all that must come back.
    fn probe(&self, round: u64) {
        for (from, stream, to) in PROBES {
            let destination = &self.zones[to as usize].name;
            let probe = facts(&format!("{from:?}-{to:?}"), round..=round, destination);
            let origin = &self.zones[from as usize];
            eventually(|| printed(origin.try_append(&probe, &["--stream", stream])));
        }
        let only_copies = self.only_copies();
        for consumer in CONSUMERS {
            let owed = &self.site.owed(consumer) - &only_copies;
            let due = &owed | &self.probe_ids(consumer, round);
            eventually(|| {
                let missing = &due - &Ids::from_iter(ids(&self.fetch(consumer)?));
                let why = format!("{} never got {missing:?}", consumer.2);
                missing.is_empty().then_some(()).ok_or(why)
            });
        }
    }

    /// Reads all that the damaged zone had. It panics if an offset or a cursor has changed its meaning.
    fn losses(&self) -> Result<Losses, String> {
        let (logs, mut losses) = (Log::read_all(self.zone())?, Losses::default());
        for before in &self.site.logs[self.role as usize] {
            let name = (&before.stream, &before.outbox);
            let now = logs.iter().find(|log| (&log.stream, &log.outbox) == name);
            let now = now.filter(|now| now.head >= before.head);
            let now = now.unwrap_or_else(|| panic!("the head of {name:?} went back"));
            assert!(
                now.cursors == before.cursors,
                "the cursors {:?} became {:?}",
                before.cursors,
                now.cursors
            );
            for (offset, fact) in now.facts.range(..=before.head) {
                let is_same = before.facts.get(offset) == Some(fact);
                assert!(is_same, "offset {offset} of {name:?} was given out twice");
            }
            for (&offset, fact) in &before.facts {
                let id = || text(&fact["message_id"]).to_owned();
                if !now.facts.contains_key(&offset) {
                    losses.facts.insert(id());
                    losses
                        .unconfirmed
                        .extend((offset > before.confirmed).then(id));
                } else if !has_artifact(self.zone(), fact) {
                    losses.artifacts.insert(id());
                }
            }
        }
        Ok(losses)
    }

    fn check_reported(&self, losses: &Losses, did_verify_fail: bool) -> Result<(), String> {
        let status = self.zone().status();
        let has = |code: &str, word: &str| {
            let mut alerts = list(&status["alerts"]).iter();
            alerts.any(|alert| alert["code"] == code && text(&alert["message"]).contains(word))
        };
        let is_catalog_reported = self.is_under("catalog") && has("state_damaged", "");
        let is_artifact_reported = has("artifact_damaged", "") || is_catalog_reported;
        for (lost, what, is_reported) in [
            (&losses.facts, "facts", has("gap", "damaged")),
            (&losses.artifacts, "artifacts", is_artifact_reported),
        ] {
            if !lost.is_empty() && !did_verify_fail {
                return Err(format!("verify passed, but the {what} {lost:?} are lost"));
            }
            if !lost.is_empty() && !is_reported {
                return Err(format!("no alert says that the {what} {lost:?} are lost"));
            }
        }
        Ok(())
    }

    /// Only damage to a log may cost facts, and only damage to an artifact or the catalog, artifacts.
    fn check_losses_are_excused(&self, losses: &Losses) {
        let may_lose_artifacts = self.is_under("artifacts/") || self.is_under("catalog");
        assert!(
            (losses.facts.is_empty() || self.is_under("logs/"))
                && (losses.artifacts.is_empty() || may_lose_artifacts)
                && (losses.unconfirmed.is_empty() || !self.waits_for_its_file()),
            "this damage should not cost {losses:?}"
        );
    }

    fn check_deliveries(&self, losses: &Losses) {
        let beyond_healing = &self.only_copies() & &(&losses.facts | &losses.artifacts);
        for consumer @ (role, _, name) in CONSUMERS {
            let delivered = eventually(|| self.fetch(consumer));
            let arrived = Ids::from_iter(ids(&delivered));
            assert!(arrived.len() == delivered.len(), "{name} got a fact twice");
            let due = &self.site.owed(consumer) | &self.probe_ids(consumer, 2);
            let missing = &(&due - &arrived) - &beyond_healing;
            assert!(missing.is_empty(), "{name} never got {missing:?}");

            let mut again = &arrived - &due;
            // A fact that comes back to an inbox for one consumer is new to the others too.
            again.retain(|id| role != self.role || !losses.unconfirmed.contains(id));
            assert!(again.is_empty(), "{name} got {again:?} again");
            for fact in delivered {
                eventually(|| {
                    let why = format!("the artifact of {} never came", fact["message_id"]);
                    let is_whole = has_artifact(&self.zones[role as usize], &fact);
                    is_whole.then_some(()).ok_or(why)
                });
            }
        }
    }
}

/// Whether the zone gives out the artifact that `fact` lists, if it lists one.
fn has_artifact(zone: &Zone, fact: &Value) -> bool {
    let Some(digest) = fact["artifacts"][0].as_str() else {
        return true;
    };
    let out = zone.scratch("artifact");
    if zone
        .run(&["object", "get", "--digest", digest, "--out", &out])
        .code
        != Some(0)
    {
        return false;
    }
    let id = text(&fact["message_id"]);
    let is_right = fs::read(out).unwrap() == artifact_of(id).as_bytes();
    assert!(is_right, "the artifact of {id} came out wrong");
    true
}
