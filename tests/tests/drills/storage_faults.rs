//! Trouble with one file, one log or one stream, which must be said and must stay where it is.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use bsfg_tests::harness::*;
use serde_json::{Value, json};

use crate::api::{call_with, new_fact};
use crate::storage::{files, plant_and_dmz, running, spoil_syncs, start_with_mount};

const SEGMENTED: &str =
    "[streams.operational]\ninbox = { max_bytes = '256 KiB' }\noutbox = { max_bytes = '256 KiB' }";

fn segments(zone: &Zone, stream: &str) -> Vec<PathBuf> {
    files(zone.dir.join("data/logs").join(stream))
}

fn alert(zone: &Zone, code: &str) -> Value {
    zone.wait_for_alert(code);
    let alerts = zone.status()["alerts"].as_array().unwrap().clone();
    alerts
        .into_iter()
        .find(|alert| alert["code"] == code)
        .unwrap()
}

fn audited(zone: &Zone, predicate: &str) -> Vec<Value> {
    let mut facts = zone.tail(&["--stream", "audit"]);
    facts.retain(|fact| fact["predicate"] == predicate);
    facts
}

/// Root reads any file whatever its mode, but not a link that leads to itself.
fn make_unreadable(zone: &Zone, file: &Path) -> impl FnOnce() + use<> {
    let (file, kept) = (file.to_owned(), zone.scratch("kept"));
    fs::rename(&file, &kept).unwrap();
    std::os::unix::fs::symlink(&file, &file).unwrap();
    move || fs::rename(kept, file).unwrap()
}

#[test]
fn an_unreadable_segment_holds_up_only_what_follows_it_and_loses_nothing() {
    let (mut plant, mut dmz) = plant_and_dmz();
    plant.configure(SEGMENTED);
    plant.start();
    plant.append(facts("f", 1..=1000, "IDMZ"));
    plant.stop();
    let file = segments(&plant, "operational").remove(2);
    let mend = make_unreadable(&plant, &file);
    plant.run(&["verify"]).refused("000000000002.seg");
    plant.start();
    dmz.start();

    let message = alert(&plant, "storage_failed")["message"].to_string();
    assert!(message.contains(file.to_str().unwrap()), "{message}");
    dmz.wait_for_alert("stalled");
    assert!((200..1000).contains(&dmz.tail(&[]).len()));

    mend();
    assert_eq!(ids(&dmz.wait_for_facts(1000)), numbered("f", 1..=1000));
    wait_until("the alert to clear", || plant.alerts().is_empty());
}

#[test]
fn a_log_that_cannot_be_opened_fails_alone() {
    let (mut plant, mut dmz) = plant_and_dmz();
    let documents = ["--stream", "documents"];
    plant.start();
    plant
        .try_append(facts("d", 1..=3, "IDMZ"), &documents)
        .success();
    plant.stop();
    let mend = make_unreadable(&plant, &segments(&plant, "documents")[0]);
    plant.start();
    dmz.start();

    plant.append(facts("f", 1..=1, "IDMZ"));
    dmz.wait_for_facts(1);
    assert_eq!(alert(&plant, "storage_failed")["stream"], "documents");
    assert_eq!(
        plant.try_append(facts("d", 4..=4, "IDMZ"), &documents).code,
        Some(1)
    );

    mend();
    assert_eq!(
        ids(&dmz.wait_for_facts_in(&documents, 3)),
        numbered("d", 1..=3)
    );
    wait_until("the alert to clear", || plant.alerts().is_empty());
}

#[test]
fn the_alert_for_a_read_only_segment_clears_only_once_appends_work() {
    let mut zone = running("");
    zone.append(facts("f", 1..=1, "A"));
    zone.stop();
    let file = "$1/logs/operational/inbox/000000000000.seg";
    start_with_mount(
        &mut zone,
        &format!(r#"mount --bind -o ro "{file}" "{file}""#),
    );
    assert_eq!(zone.try_append(facts("f", 2..=2, "A"), &[]).code, Some(1));
    wait_until("the alert to clear", || zone.alerts().is_empty());
    assert_eq!(zone.append(facts("f", 2..=2, "A"))[0]["offset"], 2);
}

#[test]
fn files_deleted_under_a_running_gateway_are_noticed_and_healed() {
    let (mut plant, mut dmz) = plant_and_dmz();
    plant.start();
    dmz.start();
    dmz.ok(&["consumer", "add", "mes"]);
    plant.append(facts("f", 1..=10, "IDMZ"));
    wait_until("the confirmation", || plant.confirmed_by("IDMZ") == 10);
    fs::remove_dir_all(dmz.dir.join("data/logs/operational/inbox")).unwrap();
    fs::remove_dir_all(dmz.dir.join("data/state")).unwrap();

    let mut sent = 10;
    wait_until("both alerts", || {
        sent += 1;
        plant.append(facts("f", sent..=sent, "IDMZ"));
        let alerts = dmz.alerts();
        ["gap", "state_damaged"]
            .iter()
            .all(|code| alerts.contains(&code.to_string()))
    });
    wait_until("every fact", || {
        let fetched = dmz
            .run(&["fetch", "--consumer", "mes", "--all"])
            .json_lines();
        let mut found = ids(&fetched);
        found.sort_by_key(|id| id[2..].parse::<u64>().unwrap());
        found == numbered("f", 1..=sent)
    });
}

#[test]
fn a_zone_that_has_lost_its_consumers_trims_nothing_until_that_is_acknowledged() {
    let mut zone = running("[streams.operational.inbox]\nmax_bytes = '64 KiB'");
    for name in ["fast", "slow"] {
        zone.ok(&["consumer", "add", name]);
    }
    zone.append(facts("f", 1..=50, "A"));
    zone.stop();
    for folder in ["data/state", "data/mirror"] {
        fs::remove_dir_all(zone.dir.join(folder)).unwrap();
    }
    zone.start();
    assert_eq!(zone.alerts(), ["state_damaged"]);
    zone.run(&["verify"]).refused("not yet acknowledged");
    zone.ok(&["fetch", "--consumer", "fast", "--all", "--confirm"]);
    let refused = zone.try_append(facts("f", 51..=1000, "A"), &[]);
    assert!(
        refused
            .stdout
            .contains("acknowledge the alert state_damaged"),
        "{}",
        refused.stderr
    );
    zone.ok(&["fetch", "--consumer", "fast", "--all", "--confirm"]);
    let slow = zone.ok(&["fetch", "--consumer", "slow", "--all", "--confirm"]);
    assert_eq!(ids(&slow.json_lines())[..50], numbered("f", 1..=50));

    zone.ok(&["alert", "ack", "state_damaged"]);
    zone.append(facts("g", 1..=100, "A"));
    zone.ok(&["verify"]);
}

#[test]
fn a_backup_that_filled_its_disk_does_not_verify() {
    let zone = running("");
    zone.append(facts("f", 1..=20_000, "A"));
    let folder = zone.scratch("small");
    fs::create_dir(&folder).unwrap();
    let script = r#"mount -t tmpfs -o size=2m tmpfs "$1" && ! "$2" --dir "$3" backup "$1/b" && "$2" --dir "$1/b" verify"#;
    let mut command = Command::new("unshare");
    command.args([
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        script,
        "sh",
        &folder,
    ]);
    run(command.arg(binary("bsfg")).arg(&zone.dir), "").refused("backup that did not finish");
}

#[test]
fn what_else_is_on_the_data_disk_is_left_alone() {
    let mut zone = Zone::new("A");
    let stray = zone.dir.join("data/lost+found");
    std::os::unix::fs::symlink(&stray, &stray).unwrap();
    zone.start();
    zone.append(facts("f", 1..=1, "A"));
    zone.ok(&["verify"]);
    zone.ok(&["backup", &zone.scratch("backup")]);
}

#[test]
fn narrowing_a_peers_streams_by_force_keeps_what_waits_in_the_others() {
    let (mut plant, mut dmz) = plant_and_dmz();
    let documents = ["--stream", "documents"];
    plant.start();
    plant
        .try_append(facts("d", 1..=3, "IDMZ"), &documents)
        .success();
    plant.ok(&["peer", "set", "IDMZ", "--stream", "operational", "--force"]);
    assert_eq!(alert(&plant, "stranded")["stream"], "documents");
    plant.ok(&[
        "peer",
        "set",
        "IDMZ",
        "--stream",
        "operational",
        "--stream",
        "documents",
    ]);
    dmz.start();
    assert_eq!(
        ids(&dmz.wait_for_facts_in(&documents, 3)),
        numbered("d", 1..=3)
    );
}

#[test]
fn a_log_full_of_few_large_facts_says_so() {
    let zone = running("[streams.operational.inbox]\nmax_bytes = '4 MiB'");
    zone.append(facts("f", 1..=2999, "A"));
    zone.ok(&["fetch", "--consumer", "c", "--all", "--confirm"]);
    let large = lines(numbered("g", 1..=30).iter().map(|id| {
        let mut fact = fact(id, "A");
        fact["object"] = json!("x".repeat(200_000));
        fact
    }));
    assert!(zone.try_append(large, &[]).stdout.contains("stream_full"));
    let status = zone.status();
    assert!(
        status["logs"][0]["fill_percent"].as_f64() > Some(80.0),
        "{status}"
    );
    assert_eq!(zone.alerts(), ["stream_full"]);
}

#[test]
fn calls_that_give_up_on_a_hung_sync_do_not_pile_up() {
    let (mut plant, _dmz) = plant_and_dmz();
    plant.start();
    plant.append(facts("f", 1..=1, "IDMZ"));
    let _strace = spoil_syncs(&mut plant, "delay_enter=600s");
    let mut fact = new_fact("late", &format!("\"{}\"", "x".repeat(100_000)));
    fact["envelope"]["to_zone"] = "IDMZ".into();
    let is_busy = |_| {
        let reply = call_with(
            &plant,
            "AppendFact",
            &fact,
            &["-H", "connect-timeout-ms: 30"],
        );
        reply.to_string().contains("waiting for the disk")
    };
    assert!((0..400).any(is_busy));
}

#[test]
fn a_reroute_behind_a_hung_sync_stops_no_other_stream() {
    let (mut plant, _dmz) = plant_and_dmz();
    plant.start();
    plant.append(facts("f", 1..=1, "IDMZ"));
    let mut strace = Command::new("strace");
    strace.args([
        "-f",
        "-e",
        "trace=fdatasync",
        "-e",
        "inject=fdatasync:delay_enter=600s",
        "-P",
    ]);
    strace.arg(segments(&plant, "operational").remove(0));
    let strace = Process::spawn(strace.arg("-p").arg(plant.gateway().id().to_string()));
    strace.wait_for_stderr("attached");
    let _hung = Process::with_input(&mut plant.command(&["append"]), facts("f", 2..=2, "IDMZ"));
    strace.wait_for_stderr("fdatasync(");

    let mut change =
        Process::spawn(&mut plant.command(&["peer", "set", "IDMZ", "--behind", "Far"]));
    wait_until("the new route in another stream", || {
        let appended = plant.try_append(facts("d", 1..=1, "Far"), &["--stream", "documents"]);
        appended.code == Some(0)
    });
    assert!(change.is_running());
}

#[test]
fn a_stream_that_only_the_source_has_is_an_alert() {
    let (mut plant, mut dmz) = plant_and_dmz();
    plant.configure("[streams.lab]");
    plant.start();
    dmz.start();
    plant
        .try_append(facts("f", 1..=1, "IDMZ"), &["--stream", "lab"])
        .success();
    let alert = alert(&plant, "stalled");
    assert!(
        alert["message"].to_string().contains("does not ask"),
        "{alert}"
    );
}

#[test]
fn a_command_on_a_stopped_zone_keeps_what_its_recovery_found() {
    let mut zone = running("");
    zone.append(facts("f", 1..=10, "A"));
    zone.kill();
    let segment = segments(&zone, "operational").remove(0);
    fs::write(
        &segment,
        [fs::read(&segment).unwrap(), b"\xC0half".to_vec()].concat(),
    )
    .unwrap();
    zone.add_peer(&Zone::new("B"), &[]);
    zone.start();
    assert_eq!(zone.alerts(), ["torn_tail"]);
}

#[test]
fn two_gaps_in_one_page_are_both_reported() {
    let (mut plant, mut dmz) = plant_and_dmz();
    plant.start();
    plant.append(facts("f", 1..=9, "IDMZ"));
    plant.stop();
    let segment = segments(&plant, "operational").remove(0);
    let mut bytes = fs::read(&segment).unwrap();
    for id in [b"f-3", b"f-7"] {
        let at = bytes.windows(3).position(|window| window == id).unwrap();
        bytes[at] ^= 1;
    }
    fs::write(segment, bytes).unwrap();
    plant.start();
    dmz.start();
    dmz.wait_for_facts(7);
    for zone in [&plant, &dmz] {
        assert_eq!(alert(zone, "gap")["ranges"], json!([[3, 3], [7, 7]]));
    }
}

#[test]
fn a_restore_and_a_change_that_the_audit_log_could_not_take_are_recorded() {
    let mut zone = running("");
    zone.ok(&["consumer", "add", "first"]);
    let backup = zone.scratch("backup");
    zone.ok(&["backup", &backup]);
    zone.stop();
    zone.ok(&["restore", &backup]);
    let mend = make_unreadable(&zone, &segments(&zone, "audit")[0]);
    zone.start();
    zone.ok(&["consumer", "add", "second"]);

    mend();
    wait_until("the audit log", || zone.alerts().is_empty());
    wait_until("both changes", || {
        audited(&zone, "consumer_added").len() == 2
    });
    assert_eq!(audited(&zone, "zone_restored").len(), 1);
}

#[test]
fn data_that_is_moved_away_under_a_running_gateway_is_noticed() {
    // After a restart nothing is left to store, so the gap's own report meets the missing table.
    for has_restarted in [false, true] {
        let mut zone = running("");
        zone.append(facts("f", 1..=10, "A"));
        if has_restarted {
            zone.stop();
            zone.start();
        }
        fs::rename(zone.dir.join("data"), zone.scratch("moved")).unwrap();
        fs::create_dir(zone.dir.join("data")).unwrap();
        let mut sent = 10;
        wait_until("the alert", || {
            sent += 1;
            zone.try_append(facts("f", sent..=sent, "A"), &[]);
            zone.alerts().contains(&"gap".into())
        });
    }
}

#[test]
fn old_data_that_is_copied_over_an_idle_gateway_is_noticed_and_no_offset_is_reused() {
    for (is_in_place, stops_at_once) in [(true, false), (false, false), (true, true)] {
        let mut zone = running("");
        zone.append(facts("f", 1..=10, "A"));
        zone.stop();
        let (old, data) = (zone.scratch("old"), zone.dir.join("data"));
        zone.copy_to(&old);
        zone.start();
        zone.append(facts("f", 11..=20, "A"));
        if !is_in_place {
            fs::rename(&data, zone.scratch("moved")).unwrap();
        }
        let mut copy = Command::new("cp");
        run(copy.arg("-a").arg(old + "/data/.").arg(&data), "").success();
        if !stops_at_once {
            zone.wait_for_alert("gap");
        }
        zone.stop();
        zone.run(&["verify"]).refused("11 to 20");
        zone.start();
        assert_eq!(alert(&zone, "gap")["ranges"], json!([[11, 20]]));
        assert_eq!(zone.append(facts("f", 21..=21, "A"))[0]["offset"], 21);
    }
}

#[test]
fn a_zone_whose_files_are_all_empty_does_not_verify() {
    let mut zone = running("");
    zone.append(facts("f", 1..=10, "A"));
    zone.stop();
    for file in files(zone.dir.join("data")) {
        fs::write(file, "").unwrap();
    }
    zone.run(&["verify"]).refused("gone or empty");
    zone.start();
    zone.wait_for_alert("state_damaged");
}

#[test]
fn a_table_runs_without_its_mirror_under_an_alert() {
    let mut zone = running("");
    zone.stop();
    let (mirror, kept) = (zone.dir.join("data/mirror/state"), zone.scratch("kept"));
    fs::rename(&mirror, &kept).unwrap();
    fs::write(&mirror, "not a folder").unwrap();
    zone.start();
    zone.append(facts("f", 1..=1, "A"));
    let message = alert(&zone, "storage_failed")["message"].to_string();
    assert!(message.contains("mirror/state"), "{message}");

    fs::remove_file(&mirror).unwrap();
    wait_until("the alert to clear", || zone.alerts().is_empty());
}

#[test]
fn a_failed_log_fails_no_append_to_another_of_its_stream() {
    let (mut plant, _dmz) = plant_and_dmz();
    plant.start();
    plant.append(facts("out", 1..=1, "IDMZ"));
    plant.stop();
    let outbox = segments(&plant, "operational").remove(0);
    plant.start();
    let mut strace = Command::new("strace");
    let inject = "inject=fdatasync:error=EIO:delay_enter=20ms";
    strace.args(["-f", "-e", "trace=fdatasync", "-e", inject, "-P"]);
    let strace = Process::spawn(
        strace
            .arg(outbox)
            .arg("-p")
            .arg(plant.gateway().id().to_string()),
    );
    strace.wait_for_stderr("attached");
    let plant = &plant;
    let failed = std::thread::scope(|scope| {
        let fail = |caller: u64| {
            let append =
                move |n| plant.try_append(facts(&format!("x{caller}"), n..=n, "IDMZ"), &[]);
            scope.spawn(move || (1..=30).filter(|&n| append(n).code != Some(0)).count())
        };
        let callers = [1, 2].map(fail);
        (1..=30).for_each(|n| _ = plant.append(facts("in", n..=n, "PlantA")));
        callers.map(|caller| caller.join().unwrap())
    });
    assert_ne!(failed, [0, 0]);
}

#[test]
fn a_full_audit_outbox_keeps_no_alert_from_the_local_audit_inbox() {
    let (mut plant, _dmz) = plant_and_dmz();
    plant.set("alerts_to = 'IDMZ'");
    plant.configure("[streams.audit.outbox]\nmax_bytes = '64 KiB'");
    plant.configure("[streams.operational.outbox]\nmax_bytes = '64 KiB'");
    plant.start();
    for stream in ["audit", "operational"] {
        plant.try_append(facts("f", 1..=2000, "IDMZ"), &["--stream", stream]);
        wait_until("the alert's audit fact", || {
            let mut alerts = audited(&plant, "alert_raised").into_iter();
            alerts.any(|fact| {
                fact["object"]["code"] == "stream_full" && fact["object"]["stream"] == stream
            })
        });
    }
}
