//! Artifacts between zones.

use std::time::{Duration, Instant};

use bsfg_tests::proxy::{Direction, Proxy, Shape};

use super::*;

fn two_zones() -> [Zone; 2] {
    let (plant, dmz) = (Zone::new("PlantA"), Zone::listening("IDMZ"));
    link(&plant, &dmz);
    [plant, dmz]
}

/// One link of the long way, and the bytes that have crossed it towards Enterprise.
struct Hop(Proxy, Direction);

impl Hop {
    fn bytes(&self) -> u64 {
        self.0.bytes(self.1)
    }
}

/// Set `BSFG_ARTIFACT_MIB=1024` for the full size, and `--nocapture` for the figures.
fn cross_with_kills(transport: &str, overhead_percent: u64) {
    let size = std::env::var("BSFG_ARTIFACT_MIB").map_or(96, |mib| mib.parse().unwrap()) * MIB;
    let mut zones = [
        Zone::new("PlantA"),
        Zone::listening("IDMZ"),
        Zone::new("Enterprise"),
    ];
    // Slow enough for the kills to fall within the transfer.
    let shape = || Shape {
        bits_per_second: Some(400_000_000),
        ..Shape::default()
    };
    let hops = [(0, Direction::ToListener), (2, Direction::ToDialler)].map(|(end, direction)| {
        let proxy = Proxy::start(zones[1].address(), shape());
        let (dial, behind) = (proxy.address().to_string(), &zones[2 - end].name);
        let flags = [
            "--dial",
            &dial,
            "--behind",
            behind,
            "--transport",
            transport,
        ];
        zones[end].add_peer(&zones[1], &flags);
        zones[1].add_peer(&zones[end], &[]);
        Hop(proxy, direction)
    });
    zones.iter_mut().for_each(Zone::start);
    let (mut probes, mut slowest) = (0, Duration::ZERO);
    let mut probe = |zones: &[Zone; 3]| {
        probes += 1;
        let began = Instant::now();
        zones[0].append(facts("m", probes..=probes, "Enterprise"));
        zones[2].wait_for_facts(probes as usize);
        began.elapsed()
    };
    probe(&zones);
    let memory = |zone: &mut Zone| zone.gateway().peak_memory_bytes();
    let at_rest = zones.each_mut().map(memory);
    let mut peaks = at_rest;

    let file = noise(&zones[0], size);
    let digest = send(&zones[0], "record", "Enterprise", &file);
    for (victim, hop, share) in [(0, 0, 3), (1, 0, 6), (2, 1, 5)] {
        wait_until("the moment for a kill", || {
            slowest = slowest.max(probe(&zones));
            hops[hop].bytes() >= size / 10 * share
        });
        peaks[victim] = memory(&mut zones[victim]);
        zones[victim].kill_and_restart();
        probe(&zones);
    }
    wait_until("the fact", || {
        slowest = slowest.max(probe(&zones));
        !zones[2].tail(DOCUMENTS).is_empty()
    });
    assert_has(&zones[2], &digest, &file);

    let extra = hops.each_ref().map(|hop| hop.bytes() - size);
    let growth = [0, 1, 2].map(|at| peaks[at].max(memory(&mut zones[at])) - at_rest[at]);
    let mib = |bytes: u64| bytes.div_ceil(MIB);
    println!(
        "{transport}: MiB sent besides the file {:?}, MiB of growth {:?}, slowest of {probes} other facts {slowest:?}",
        extra.map(mib),
        growth.map(mib),
    );
    for (extra, kills) in extra.into_iter().zip([2, 1]) {
        assert!(extra <= kills * 16 * MIB + size / 100 * overhead_percent);
    }
    assert!(growth.iter().all(|bytes| *bytes <= 32 * MIB));
}

#[test]
fn a_large_file_crosses_a_relay_over_tcp_with_each_gateway_killed() {
    cross_with_kills("tcp", 1);
}

/// Here the count includes packets' headers, and whatever was lost on the way.
#[test]
fn a_large_file_crosses_a_relay_over_quic_with_each_gateway_killed() {
    cross_with_kills("quic", 15);
}

#[test]
fn a_consumer_that_sees_a_fact_can_get_its_artifacts() {
    let [mut plant, mut dmz, mut enterprise] = three_zones();
    plant.start();
    let files: Vec<_> = (0..12).map(|index| noise(&plant, index * 70_000)).collect();
    let digests: Vec<_> = files.iter().map(|file| put(&plant, file)).collect();
    for (index, pair) in digests.windows(2).enumerate() {
        let id = index.to_string();
        plant.append(listing(&id, "Enterprise", &[&pair[0], &pair[1]]));
    }
    dmz.start();
    enterprise.start();
    for count in 1..digests.len() {
        let seen = enterprise.wait_for_facts(count).len();
        if count % 4 == 1 {
            enterprise.kill_and_restart();
        }
        for index in [count - 1, seen] {
            assert_has(&enterprise, &digests[index], &files[index]);
        }
    }
    assert_eq!(objects(&enterprise).len(), digests.len());
}

#[test]
fn connections_far_shorter_than_a_segment_still_get_an_artifact_across() {
    let (mut plant, mut dmz) = (Zone::new("PlantA"), Zone::listening("IDMZ"));
    let shape = Shape {
        connection_bytes_max: Some(100_000),
        ..Shape::default()
    };
    let proxy = Proxy::start(dmz.address(), shape);
    plant.set("transport = 'tcp'");
    link_via(&plant, &dmz, proxy.address());
    dmz.start();
    plant.start();
    let file = noise(&plant, 150_000);
    let digest = send(&plant, "a", "IDMZ", &file);
    dmz.wait_for_facts_in(DOCUMENTS, 1);
    assert_has(&dmz, &digest, &file);
    assert!(proxy.connections() > 1);
}

#[test]
fn bytes_lost_at_the_source_quarantine_their_fact_until_they_are_put() {
    let remove = |zone: &Zone| fs::remove_file(first_segment(zone)).unwrap();
    for damage in [flip_a_byte, remove] {
        let [mut plant, mut dmz] = two_zones();
        plant.start();
        let [lost, sound, next] = [5 * MIB, 1, 2].map(|size| noise(&plant, size));
        let lost_digest = put(&plant, &lost);
        damage(&plant);
        let sound_digest = put(&plant, &sound);
        plant.append(listing("a", "IDMZ", &[&lost_digest, &sound_digest]));
        plant.append(listing("b", "IDMZ", &[&put(&plant, &next)]));
        dmz.start();
        assert_eq!(ids(&dmz.wait_for_facts(1)), ["b"]);
        let quarantine = dmz.ok(&["quarantine", "list"]).stdout;
        assert!(quarantine.contains("missing_artifact"), "{quarantine}");
        plant.wait_for_alert("artifact_damaged");
        assert!(objects(&dmz).iter().all(|object| object["listed"] == true));

        assert_eq!(dmz.run(&["quarantine", "retry", "--all"]).code, Some(1));
        put(&dmz, &lost);
        dmz.ok(&["quarantine", "retry", "--all"]);
        assert_eq!(ids(&dmz.tail(&[])), ["b", "a"]);
        assert_has(&dmz, &sound_digest, &sound);
    }
}

#[test]
fn a_quarantined_fact_keeps_its_artifacts() {
    let [mut plant, mut dmz] = two_zones();
    dmz.add_absent_device("scale", "PlantA");
    dmz.configure("[artifacts]\ngrace = '0s'");
    dmz.start();
    plant.start();
    let file = noise(&plant, 1000);
    let digest = put(&plant, &file);
    let mut scan = fact("a", "IDMZ/scale");
    scan["artifacts"] = serde_json::json!([digest]);
    plant.append(lines([scan]));
    dmz.wait_for_alert("quarantined");
    plant.stop();
    dmz.kill_and_restart();
    put(&dmz, &noise(&dmz, 1));
    dmz.wait_for_alert("artifact_expired");
    assert_has(&dmz, &digest, &file);
}

#[test]
fn a_partial_copy_that_was_damaged_is_pulled_again() {
    let [mut plant, mut dmz] = two_zones();
    plant.start();
    let file = noise(&plant, 9 * MIB);
    let digest = send(&plant, "a", "IDMZ", &file);
    dmz.start();
    dmz.wait_for_facts_in(DOCUMENTS, 1);
    dmz.stop();
    // As if it had been killed just before it entered the bytes in its catalog.
    flip_a_byte(&dmz);
    for part in ["catalog", "logs", "state", "mirror", "index"] {
        let _ = fs::remove_dir_all(dmz.dir.join("data").join(part));
    }
    dmz.start();
    dmz.wait_for_facts_in(DOCUMENTS, 1);
    assert!(dmz.log().contains("resuming an artifact"));
    assert_has(&dmz, &digest, &file);
    assert!(!plant.alerts().contains(&"artifact_damaged".into()));
}

#[test]
fn a_full_quota_holds_up_one_stream_until_there_is_room() {
    let [mut plant, mut dmz] = two_zones();
    dmz.configure("[artifacts]\nquota_bytes = '3 MiB'\nmax_bytes = '2.5 MiB'");
    dmz.configure("[streams.documents]\ninbox.keep = '1s'");
    plant.start();
    let files = [2 * MIB, 4 * MIB, 2 * MIB + 1].map(|size| noise(&plant, size));
    let digests = [0, 1, 2].map(|at| send(&plant, &at.to_string(), "IDMZ", &files[at]));
    dmz.start();
    dmz.wait_for_alert("artifacts_waiting");
    assert!(dmz.alerts().contains(&"artifact_too_large".into()));
    plant.append(facts("m", 1..=1, "IDMZ"));
    dmz.wait_for_facts(1);
    assert_eq!(ids(&dmz.tail(DOCUMENTS)), ["0"]);
    assert_has(&dmz, &digests[0], &files[0]);

    dmz.ok(&["confirm", "--stream=documents", "--consumer=c", "1"]);
    wait_until("the next fact", || ids(&dmz.tail(DOCUMENTS)) == ["2"]);
    assert_has(&dmz, &digests[2], &files[2]);
    assert!(!dmz.alerts().contains(&"artifacts_waiting".into()));
}

/// With no room for `file`: a put is refused, a pull waits, and facts flow. Then `mend` makes room.
fn waits_for_the_disk(plant: &Zone, dmz: &mut Zone, cause: &str, mend: impl FnOnce(u32)) {
    let file = noise(plant, 12 * MIB);
    dmz.run(&["object", "put", &file]).refused(cause);
    let digest = send(plant, "a", "IDMZ", &file);
    dmz.wait_for_alert("artifacts_waiting");
    plant.append(facts("m", 1..=1, "IDMZ"));
    dmz.wait_for_facts(1);
    assert_eq!((dmz.tail(DOCUMENTS).len(), objects(dmz).len()), (0, 0));
    mend(dmz.gateway().id());
    dmz.wait_for_facts_in(DOCUMENTS, 1);
    assert_has(dmz, &digest, &file);
    assert_eq!(dmz.alerts(), [""; 0]);
}

/// Starts a gateway once `script` has run, with its data folder as `$1`.
fn start_after(zone: &mut Zone, shell: &mut Command, script: &str) {
    let script = format!(r#"{script} && exec "$2" run --dir "$3""#);
    shell.args(["-c", &script, "sh"]).arg(zone.dir.join("data"));
    zone.start_with(shell.arg(binary("bsfg")).arg(zone.dir.clone()));
}

#[test]
fn a_full_disk_refuses_a_put_and_holds_up_a_pull() {
    let [mut plant, mut dmz] = two_zones();
    let mut shell = Command::new("unshare");
    shell.args(["--map-root-user", "--mount", "sh"]);
    let fill = r#"mount -t tmpfs -o size=24m tmpfs "$1" && head -c 16M /dev/zero >"$1/filler""#;
    start_after(&mut dmz, &mut shell, fill);
    plant.start();
    let filler = dmz.dir.join("data/filler");
    waits_for_the_disk(&plant, &mut dmz, "disk is too full", |gateway| {
        fs::remove_file(format!("/proc/{gateway}/root{}", filler.display())).unwrap();
    });
}

#[test]
fn writes_that_fail_midway_refuse_a_put_and_hold_up_a_pull() {
    let [mut plant, mut dmz] = two_zones();
    let limit = "trap '' XFSZ && ulimit -S -f 3000";
    start_after(&mut dmz, &mut Command::new("bash"), limit);
    plant.start();
    waits_for_the_disk(&plant, &mut dmz, "storage_failed", |gateway| {
        let mut lift = Command::new("prlimit");
        lift.args([&format!("--pid={gateway}"), "--fsize=unlimited"]);
        run(&mut lift, "").success();
    });
}

#[test]
fn a_copy_that_has_rotted_is_pulled_again_for_the_next_fact_that_lists_it() {
    let [mut plant, mut dmz] = two_zones();
    dmz.start();
    plant.start();
    let file = noise(&plant, 1000);
    let digest = send(&plant, "a", "IDMZ", &file);
    dmz.wait_for_facts_in(DOCUMENTS, 1);
    flip_a_byte(&dmz);
    send(&plant, "b", "IDMZ", &file);
    dmz.wait_for_facts_in(DOCUMENTS, 2);
    assert_has(&dmz, &digest, &file);
}
