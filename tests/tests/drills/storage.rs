//! Damage, full and failing disks, lost indexes and full logs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use bsfg_tests::harness::*;
use serde_json::json;

use crate::api::{call, call_with, new_fact};

/// The files under a zone's `data/`, in order.
pub fn files(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    paths.sort();
    paths
        .into_iter()
        .flat_map(|path| {
            if path.is_dir() {
                files(path)
            } else {
                vec![path]
            }
        })
        .collect()
}

fn inbox_segment(zone: &Zone) -> PathBuf {
    files(zone.dir.join("data/logs/operational/inbox")).remove(0)
}

fn flip(path: &Path, at: impl FnOnce(&[u8]) -> usize) {
    let mut bytes = fs::read(path).unwrap();
    let at = at(&bytes);
    bytes[at] ^= 0x04;
    fs::write(path, bytes).unwrap();
}

fn find(bytes: &[u8], text: &[u8]) -> usize {
    bytes
        .windows(text.len())
        .position(|window| window == text)
        .unwrap()
}

pub fn running(tables: &str) -> Zone {
    let mut zone = Zone::new("A");
    zone.configure(tables);
    zone.start();
    zone
}

#[test]
fn a_flipped_byte_costs_only_its_fact_and_no_offset_is_reused() {
    let payload: fn(&[u8]) -> usize = |bytes| find(bytes, b"f-500");
    let length: fn(&[u8]) -> usize = |bytes| find(bytes, &500u64.to_le_bytes()) - 2;
    let segment_header: fn(&[u8]) -> usize = |_| 33;
    let cases = [(payload, true), (length, true), (segment_header, false)];
    for ((place, is_lost), is_killed) in cases
        .into_iter()
        .flat_map(|case| [(case, false), (case, true)])
    {
        let mut zone = running("");
        zone.append(facts("f", 1..=1000, "A"));
        zone.ok(&["verify"]);
        if is_killed {
            zone.kill()
        } else {
            zone.stop()
        }
        flip(&inbox_segment(&zone), place);
        zone.start();

        assert_eq!(zone.append(facts("f", 1001..=1001, "A"))[0]["offset"], 1001);
        let fetched = zone.run(&["fetch", "--consumer", "c", "--all"]);
        let mut expected = numbered("f", 1..=1001);
        if is_lost {
            expected.remove(499);
            assert!(fetched.stderr.contains("500 to 500"), "{}", fetched.stderr);
            zone.wait_for_alert("gap");
            zone.run(&["verify"])
                .refused("offsets 500 to 500 are damaged");
        }
        assert_eq!(ids(&fetched.json_lines()), expected);
    }
}

#[test]
fn damage_to_a_cursor_is_reported_even_after_a_refused_restore() {
    let mut zone = running("");
    zone.append(facts("f", 1..=10, "A"));
    zone.ok(&["confirm", "--consumer", "historian", "5"]);
    let backup = zone.scratch("backup");
    zone.ok(&["backup", &backup]);
    zone.stop();
    flip(&zone.dir.join("data/state/000000000001.seg"), |bytes| {
        find(bytes, b"historian")
    });
    zone.run(&["restore", &backup]).refused("unconfirmed");
    zone.start();
    zone.wait_for_alert("state_damaged");
    let fetched = zone.ok(&["fetch", "--consumer", "historian", "--all"]);
    assert_eq!(ids(&fetched.json_lines()), numbered("f", 6..=10));
}

#[test]
fn damage_in_an_outbox_reaches_the_peer_as_a_gap() {
    let (mut plant, mut dmz) = (Zone::new("PlantA"), Zone::listening("IDMZ"));
    link(&plant, &dmz);
    plant.start();
    plant.append(facts("f", 1..=1000, "IDMZ"));
    plant.kill();
    flip(
        &files(plant.dir.join("data/logs/operational"))[0],
        |bytes| find(bytes, b"f-500"),
    );
    plant.start();
    dmz.start();
    assert_eq!(dmz.wait_for_facts(999).len(), 999);
    for zone in [&plant, &dmz] {
        zone.wait_for_alert("gap");
        assert_eq!(zone.status()["alerts"][0]["ranges"], json!([[500, 500]]));
    }
}

#[test]
fn a_torn_tail_is_cut_kept_and_reported_once() {
    let mut zone = running("");
    zone.append(facts("f", 1..=1000, "A"));
    zone.kill();
    let segment = inbox_segment(&zone);
    let torn = [fs::read(&segment).unwrap(), b"\xC0half a frame".to_vec()].concat();
    fs::write(&segment, &torn).unwrap();
    zone.start();
    zone.wait_for_alert("torn_tail");
    zone.ok(&["alert", "ack", "torn_tail"]);
    assert_eq!(zone.append(facts("f", 1001..=1001, "A"))[0]["offset"], 1001);
    zone.kill_and_restart();
    zone.ok(&["verify"]);
    assert_eq!((fs::read(&segment).unwrap(), zone.alerts()), (torn, vec![]));
}

#[test]
fn a_lost_stale_or_corrupt_id_index_is_rebuilt() {
    let mut zone = running("[streams.operational.inbox]\nmax_bytes = \"1 MiB\"");
    let (index, stale) = (zone.dir.join("data/index"), zone.scratch("stale"));
    let copy =
        |from: &Path, to: &Path| run(Command::new("cp").arg("-a").arg(from).arg(to), "").success();
    zone.append(facts("f", 1..=2000, "A"));
    zone.stop();
    copy(&index, stale.as_ref());
    zone.start();
    zone.append(facts("f", 2001..=5000, "A"));

    let corrupt = || {
        files(index.join("logs"))
            .iter()
            .for_each(|file| flip(file, |_| 100))
    };
    let lose = || fs::remove_dir_all(&index).unwrap();
    let go_back = || {
        lose();
        copy(stale.as_ref(), &index);
    };
    for spoil in [&corrupt as &dyn Fn(), &lose, &go_back] {
        zone.stop();
        assert!(!files(index.join("logs")).is_empty());
        spoil();
        zone.start();
        for (offset, again) in (1..).zip(zone.append(facts("f", 1..=5000, "A"))) {
            assert_eq!(
                (&again["status"], &again["offset"]),
                (&json!("duplicate"), &json!(offset))
            );
        }
    }
}

#[test]
fn a_log_trimmed_to_empty_keeps_its_offsets_and_an_unread_fact_stays() {
    let mut zone = running(
        "[streams.operational.inbox]\nkeep = \"1s\"\n[streams.documents.inbox]\nkeep = \"1s\"",
    );
    zone.try_append(facts("unread", 1..=1, "A"), &["--stream", "documents"])
        .success();
    zone.append(facts("f", 1..=10, "A"));
    zone.ok(&["fetch", "--consumer", "c", "--confirm"]);
    wait_until("the confirmed facts to leave", || {
        zone.ok(&["tail"]).stdout.is_empty()
    });
    zone.kill_and_restart();
    assert_eq!(zone.append(facts("f", 11..=11, "A"))[0]["offset"], 11);
    assert_eq!(zone.tail(&["--stream", "documents"]).len(), 1);
}

#[test]
fn a_fact_that_a_reader_waited_for_leaves_like_any_other() {
    let zone = running("[streams.operational.inbox]\nkeep = \"1s\"");
    let follower = Process::spawn(&mut zone.command(&["tail", "--follow"]));
    for n in 1..=3 {
        zone.append(facts("f", n..=n, "A"));
        wait_until("the reader", || {
            follower.stdout().contains(&format!("f-{n}"))
        });
    }
    zone.ok(&["fetch", "--consumer", "c", "--confirm"]);
    wait_until("the confirmed facts to leave", || {
        zone.run(&["tail"]).stdout.is_empty()
    });
    let page = call(&zone, "FetchFacts", &json!({"after": 2}));
    assert!(page["facts"].is_null() && page["gaps"].is_array(), "{page}");
}

#[test]
fn a_full_log_names_what_holds_it_and_accepts_again_once_drained() {
    let mut zone = running("[streams.operational.inbox]\nmax_bytes = \"64 KiB\"");
    zone.ok(&["consumer", "add", "historian"]);
    let results = zone.try_append(facts("f", 1..=1000, "A"), &[]).json_lines();
    let accepted = results
        .iter()
        .take_while(|result| result["status"] == "appended")
        .count() as u64;
    let refusal = results[accepted as usize].to_string();
    assert!(
        refusal.contains("stream_full") && refusal.contains("historian"),
        "{refusal}"
    );
    zone.wait_for_alert("stream_full");
    zone.run(&["consumer", "remove", "historian"])
        .refused(&format!("{accepted} unconfirmed"));

    zone.kill_and_restart();
    zone.wait_for_alert("nearly_full");
    let drained = zone
        .ok(&["fetch", "--consumer", "historian", "--all", "--confirm"])
        .json_lines();
    assert_eq!(ids(&drained), numbered("f", 1..=accepted));
    zone.append(facts("f", accepted + 1..=accepted + 100, "A"));
    assert_eq!(zone.alerts(), [""; 0]);
}

#[test]
fn drop_oldest_gives_a_slow_consumer_a_gap() {
    let zone =
        running("[streams.operational.inbox]\nmax_bytes = \"64 KiB\"\nwhen_full = \"drop_oldest\"");
    zone.ok(&["consumer", "add", "slow"]);
    zone.append(facts("f", 1..=2000, "A"));
    let fetched = zone.run(&["fetch", "--consumer", "slow", "--all"]);
    let first = fetched.json_lines()[0]["offset"].as_u64().unwrap();
    assert!(
        fetched.stderr.contains(&format!("1 to {}", first - 1)),
        "{}",
        fetched.stderr
    );
    assert_eq!(ids(&fetched.json_lines()), numbered("f", first..=2000));
    zone.wait_for_alert("gap");
}

/// Starts a gateway in a mount namespace of its own, where `mount` has been run on `$1`, its data.
pub fn start_with_mount(zone: &mut Zone, mount: &str) {
    let mut command = Command::new("unshare");
    let script = format!(r#"{mount} && exec "$2" run --dir "$3""#);
    command.args(["--map-root-user", "--mount", "sh", "-c", &script, "sh"]);
    zone.start_with(
        command
            .arg(zone.dir.join("data"))
            .arg(binary("bsfg"))
            .arg(&zone.dir),
    );
}

/// Each is larger than the space that a log of a thousand small facts has written ahead.
fn large_facts() -> String {
    lines(numbered("g", 1..=3).iter().map(|id| {
        let mut fact = fact(id, "IDMZ");
        fact["object"] = json!("x".repeat(200_000));
        fact
    }))
}

/// With storage failing: nothing is acknowledged, status says so, and what is there still drains.
fn refuses_but_drains(plant: &Zone, dmz: &mut Zone, code: &str) {
    let refused = plant.try_append(large_facts(), &[]);
    assert!(
        !refused.stdout.contains("\"appended\""),
        "{}",
        refused.stdout
    );
    assert!((refused.stdout + &refused.stderr).contains(code));
    plant.wait_for_alert(code);
    assert_eq!(plant.run(&["status", "--check"]).code, Some(1));
    dmz.start();
    assert_eq!(
        ids(&dmz.wait_for_facts(1000))[..1000],
        numbered("f", 1..=1000)
    );
}

fn recovers(plant: &Zone, dmz: &Zone) {
    wait_until("the alerts to clear", || plant.alerts().is_empty());
    wait_until("appends to succeed", || {
        plant.try_append(large_facts(), &[]).code == Some(0)
    });
    assert_eq!(
        ids(&dmz.wait_for_facts(1003)),
        [numbered("f", 1..=1000), numbered("g", 1..=3)].concat()
    );
}

pub fn plant_and_dmz() -> (Zone, Zone) {
    let (plant, dmz) = (Zone::new("PlantA"), Zone::listening("IDMZ"));
    link(&plant, &dmz);
    (plant, dmz)
}

#[test]
fn a_disk_filled_by_another_program_still_drains_and_then_recovers() {
    let (mut plant, mut dmz) = plant_and_dmz();
    start_with_mount(&mut plant, r#"mount -t tmpfs -o size=8m tmpfs "$1""#);
    plant.append(facts("f", 1..=1000, "IDMZ"));
    let filler = format!(
        "/proc/{}/root{}/data/filler",
        plant.gateway().id(),
        plant.dir.display()
    );
    assert_eq!(
        fs::write(&filler, vec![1; 9 << 20]).unwrap_err().kind(),
        std::io::ErrorKind::StorageFull
    );

    plant.wait_for_alert("disk_low");
    refuses_but_drains(&plant, &mut dmz, "stream_full");
    wait_until("the cursor to move", || plant.confirmed_by("IDMZ") >= 1000);

    fs::remove_file(filler).unwrap();
    recovers(&plant, &dmz);
}

#[test]
fn a_read_only_file_system_still_drains_and_then_recovers() {
    let (mut plant, mut dmz) = plant_and_dmz();
    plant.start();
    plant.append(facts("f", 1..=1000, "IDMZ"));
    plant.stop();
    start_with_mount(&mut plant, r#"mount --bind -o ro "$1" "$1""#);
    refuses_but_drains(&plant, &mut dmz, "storage_failed");

    let mut remount = Command::new("nsenter");
    remount.args([
        "--target",
        &plant.gateway().id().to_string(),
        "--user",
        "--mount",
        "--preserve-credentials",
    ]);
    run(
        remount
            .args(["mount", "-o", "remount,bind,rw"])
            .arg(plant.dir.join("data")),
        "",
    )
    .success();
    recovers(&plant, &dmz);
}

/// Injects `fault` into each of the gateway's syncs, until the process that is returned ends.
pub fn spoil_syncs(zone: &mut Zone, fault: &str) -> Process {
    let mut strace = Command::new("strace");
    strace
        .args(["-f", "-e", "trace=fdatasync", "-e"])
        .arg(format!("inject=fdatasync:{fault}"));
    let strace = Process::spawn(strace.arg("-p").arg(zone.gateway().id().to_string()));
    strace.wait_for_stderr("attached");
    strace
}

#[test]
fn a_stalled_sync_holds_up_only_those_who_wait_for_it() {
    let mut zone = running("");
    zone.append(facts("f", 1..=1, "A"));
    let mut strace = spoil_syncs(&mut zone, "delay_enter=600s");
    // Each is alone on its connection, whose thread therefore does the sync.
    let mut appends = ["operational", "documents", "audit"].map(|stream| {
        Process::with_input(
            &mut zone.command(&["append", "--stream", stream]),
            facts("f", 2..=2, "A"),
        )
    });
    wait_until("three syncs", || {
        strace.stderr().matches("fdatasync(").count() >= 3
    });
    assert_eq!(ids(&zone.tail(&[])), ["f-1"]);
    assert_eq!(zone.status()["zone"], "A");
    zone.wait_for_log("for a write to finish");
    assert_eq!(zone.run(&["status", "--check"]).code, Some(1));
    assert!(appends.iter_mut().all(Process::is_running));

    strace.signal(Signal::TERM);
    strace.finish();
    for append in appends {
        append.finish().success();
    }
    assert_eq!(ids(&zone.tail(&[])), ["f-1", "f-2"]);
    assert_eq!(zone.alerts(), [""; 0]);
}

#[test]
fn a_deadline_passes_during_a_stalled_sync() {
    let mut zone = running("");
    zone.append(facts("f", 1..=1, "A"));
    let _strace = spoil_syncs(&mut zone, "delay_enter=600s");
    let mut fact = new_fact("late", "1");
    fact["envelope"]["to_zone"] = "A".into();
    let reply = call_with(
        &zone,
        "AppendFact",
        &fact,
        &["-H", "connect-timeout-ms: 300"],
    );
    assert_eq!(reply["code"], "deadline_exceeded");
}

#[test]
fn failing_syncs_acknowledge_nothing_and_then_recover() {
    let (mut plant, mut dmz) = plant_and_dmz();
    plant.start();
    plant.append(facts("f", 1..=1000, "IDMZ"));
    let mut strace = spoil_syncs(&mut plant, "error=EIO");
    refuses_but_drains(&plant, &mut dmz, "storage_failed");
    assert_eq!(dmz.tail(&[]).len(), 1000, "nothing unsynced is served");
    assert!(
        plant
            .run(&["status", "--ready"])
            .stderr
            .starts_with("error: ")
    );

    strace.signal(Signal::TERM);
    strace.finish();
    recovers(&plant, &dmz);
}

#[test]
fn a_first_confirmation_skips_nothing_that_was_trimmed_meanwhile() {
    let zone =
        running("[streams.operational.inbox]\nmax_bytes = \"64 KiB\"\nwhen_full = \"drop_oldest\"");
    zone.append(facts("f", 1..=2000, "A"));
    zone.ok(&["confirm", "--consumer", "late", "10"]);
    let fetched = zone.run(&["fetch", "--consumer", "late"]);
    assert!(
        fetched.stderr.contains("offsets 11 to"),
        "{}",
        fetched.stderr
    );
}
