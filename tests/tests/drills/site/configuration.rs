//! Changing `bsfg.toml` by command and by hand, and knowing whether it is in force.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bsfg_tests::harness::*;
use bsfg_zone::config::Config;
use bsfg_zone::config::edit::Edit;

use super::{alert_saying, assert_says, config_text, notices};

const DIFFERS: &str = "config_differs";

fn running() -> Zone {
    let mut zone = Zone::new("PlantA");
    zone.start();
    zone
}

/// The rows of `bsfg stream list` for one stream, with single spaces.
fn rows(zone: &Zone, stream: &str) -> Vec<String> {
    let listed = zone.ok(&["stream", "list"]).stdout;
    let rows = listed.lines().filter(|row| row.starts_with(stream));
    rows.map(|row| row.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect()
}

fn uptime(zone: &Zone) -> u64 {
    zone.status()["uptime_seconds"].as_u64().unwrap()
}

/// Requires `holds` for longer than the gateway takes to look at its file again.
#[track_caller]
fn throughout_a_review(zone: &Zone, mut holds: impl FnMut() -> bool) {
    let end = uptime(zone) + 5;
    wait_until("the gateway's next review", || {
        assert!(holds());
        uptime(zone) > end
    });
}

#[test]
fn a_stream_that_is_added_to_running_zones_carries_facts() {
    let (plant, dmz) = crate::network_trust::pinned("quic");
    let added = plant.ok(&["stream", "add", "lab", "--outbox-when-full", "drop_oldest"]);
    assert_says(
        &added.stderr,
        r#"streams.lab.outbox.when_full: set to "drop_oldest""#,
    );
    dmz.ok(&["stream", "add", "lab"]);
    let lab = ["--stream", "lab"];
    plant.try_append(facts("f", 1..=1, "IDMZ"), &lab).success();
    assert_eq!(ids(&dmz.wait_for_facts_in(&lab, 1)), ["f-1"]);

    let flags = ["--inbox-keep", "45 days", "--outbox-max-bytes", "1MiB"];
    let changed = plant.ok(&[&["stream", "set", "lab"], &flags[..]].concat());
    assert_says(
        &changed.stderr,
        r#"streams.lab.inbox.keep: "forever" -> "45 days""#,
    );
    assert_eq!(
        rows(&plant, "lab"),
        [
            "lab inbox 45 days 16 GiB refuse",
            "lab outbox forever 1 MiB drop_oldest"
        ]
    );
    let status = plant.status();
    let mut logs = list(&status["logs"]).iter();
    let outbox = logs.find(|log| log["stream"] == "lab" && log["outbox"] == "IDMZ");
    assert_eq!(outbox.unwrap()["max_bytes"], 1 << 20);
}

#[test]
fn a_mistake_in_a_stream_changes_nothing() {
    let zone = Zone::new("PlantA");
    let before = config_text(&zone);
    zone.run(&["stream", "add", "audit"]).refused("already");
    zone.run(&["stream", "set", "lab"]).refused("no stream lab");
    zone.run(&["stream", "add", "lab", "--inbox-keep", "a while"])
        .refused("not a duration");
    zone.run(&["stream", "add", "lab", "--inbox-max-bytes", "10"])
        .refused("64 KiB");
    assert_eq!(zone.run(&["stream", "add", "Lab"]).code, Some(2));
    assert_eq!(config_text(&zone), before);
}

#[test]
fn streams_are_edited_however_the_file_spells_them() {
    for streams in [
        "streams = { lab = { inbox = { keep = '1h' } } } # ours",
        "streams.lab.inbox.keep = '1h' # ours",
        "[streams.lab.inbox]\nkeep = '1h' # ours",
        "[streams]\nlab.inbox = { keep = '1h' } # ours",
    ] {
        let zone = Zone::new("PlantA");
        zone.configure(streams);
        zone.ok(&[
            "stream",
            "set",
            "lab",
            "--inbox-keep",
            "2h",
            "--outbox-keep",
            "3h",
        ]);
        zone.ok(&["stream", "add", "video"]);
        assert_eq!(
            rows(&zone, "lab"),
            [
                "lab inbox 2h 16 GiB refuse",
                "lab outbox 3h 16 GiB drop_confirmed"
            ]
        );
        assert_eq!(rows(&zone, "video").len(), 2);
        assert_says(&config_text(&zone), "# ours");
    }
}

#[test]
fn the_templates_keys_can_be_uncommented_after_a_stream_is_added() {
    let zone = Zone::new("PlantA");
    zone.ok(&["stream", "add", "lab"]);
    zone.edit_config(|text| text.replace("# metrics =", "metrics ="));
    assert!(Config::load(&zone.dir).unwrap().metrics.is_some());
}

#[test]
fn clients_and_devices_are_added_with_a_word_on_each_setting() {
    let zone = Zone::new("PlantA");
    let (out, block) = (zone.scratch("mes.pem"), zone.scratch("block"));
    let added = zone.ok(&["client", "add", "mes", "--operate", "--out", &out]);
    assert_says(&added.stderr, "clients.mes.operate: set to true");
    let line = free_address().to_string();
    let added = zone.ok(&[
        "device", "add", "d", "--dial", &line, "--to", "PlantA", "--out", &block,
    ]);
    assert_says(&added.stderr, r#"devices."PlantA/d".to: set to "PlantA""#);
}

#[test]
fn check_finds_mistakes_in_the_file_and_in_those_that_it_names() {
    let [zone, _, _] = three_zones();
    assert_eq!(zone.ok(&["config", "check"]).stderr, "bsfg.toml is valid\n");
    fs::remove_dir_all(zone.dir.join("peers")).unwrap();
    zone.run(&["config", "check"]).refused(r#"peer "IDMZ""#);
    zone.set("\nlisen = 1");
    zone.run(&["config", "check"]).refused("line 2");
}

#[test]
fn reload_names_the_line_of_a_mistake() {
    let zone = running();
    zone.set("lisen = 1");
    zone.run(&["reload"]).refused("line 1");
    assert_eq!(zone.alerts(), [DIFFERS]);
}

#[test]
fn an_edit_is_an_alert_until_it_is_reloaded() {
    let zone = running();
    zone.set("transport = 'tcp'");
    alert_saying(&zone, DIFFERS, "in transport; run `bsfg reload`");
    assert_says(
        &zone.ok(&["reload"]).stderr,
        r#"transport: "auto" -> "tcp""#,
    );
    zone.ok(&["status", "--check"]);
}

#[test]
fn a_typo_is_an_alert_with_its_line_until_it_is_undone() {
    let mut zone = running();
    zone.set("\nlisen = 1");
    zone.gateway().signal(Signal::HUP);
    alert_saying(&zone, DIFFERS, "line 2: unknown field `lisen`");
    zone.edit_config(|text| text.replace("lisen = 1", "transport = 'auto' # as it was"));
    wait_until("the alert's end", || zone.alerts().is_empty());
}

#[test]
fn a_reload_that_fails_on_another_file_is_an_alert_until_one_succeeds() {
    let mut zone = running();
    let (key, aside) = (zone.dir.join("zone.key"), zone.scratch("key"));
    fs::rename(&key, &aside).unwrap();
    zone.gateway().signal(Signal::HUP);
    alert_saying(&zone, DIFFERS, "zone.key");
    throughout_a_review(&zone, || zone.alerts() == [DIFFERS]);
    fs::rename(&aside, &key).unwrap();
    zone.ok(&["reload"]);
    zone.ok(&["status", "--check"]);
}

#[test]
fn a_commands_own_edit_is_no_alert_even_if_it_is_slow_or_refused() {
    let zone = running();
    let is_quiet = || !zone.alerts().contains(&DIFFERS.into());
    zone.add_peer(&Zone::new("IDMZ"), &[]);
    zone.append(facts("f", 1..=1, "IDMZ"));
    zone.run(&["peer", "remove", "IDMZ"]).refused("--force");
    assert!(is_quiet());

    let mut edit = Edit::begin(&zone.dir).unwrap();
    edit.stream("lab");
    edit.save().unwrap();
    throughout_a_review(&zone, is_quiet);
    assert_eq!(notices(&zone, DIFFERS).len(), 0);
    // As when the command is killed.
    drop(edit);
    alert_saying(&zone, DIFFERS, "streams.lab");
}

/// When each file under `folder` was last written.
fn written(folder: &Path) -> Vec<(PathBuf, SystemTime)> {
    let mut all = vec![(
        folder.to_owned(),
        folder.metadata().unwrap().modified().unwrap(),
    )];
    for entry in fs::read_dir(folder).into_iter().flatten() {
        all.extend(written(&entry.unwrap().path()));
    }
    all
}

#[test]
fn an_idle_zone_writes_nothing_while_its_file_differs() {
    let mut zone = Zone::init("PlantA", None, &["--alerts-to", "PlantA"]);
    zone.start();
    zone.set("transport = 'tcp'");
    wait_until("the audit fact", || notices(&zone, DIFFERS).len() == 1);
    // The upkeep that follows that fact ends by itself.
    let (mut last, mut since) = (written(&zone.dir), uptime(&zone));
    wait_until("twelve seconds without a write", || {
        let now = written(&zone.dir);
        if now != last {
            (last, since) = (now, uptime(&zone));
        }
        uptime(&zone) > since + 12
    });
    assert_eq!(zone.alerts(), [DIFFERS]);
}
