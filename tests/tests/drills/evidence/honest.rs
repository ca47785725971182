//! Evidence in ordinary life, where it must raise no alarm.

use bsfg_tests::harness::*;
use bsfg_tests::postgres::Postgres;

use super::{counts, require_evidence, site, step, wait_for_counts, wait_for_proven};

#[test]
fn trust_waits_for_the_first_manifest_and_for_the_right_certificate() {
    let [mut plant, mut dmz, mut enterprise] = three_zones();
    plant.start();
    enterprise.start();
    plant.append(facts("unsigned", 1..=3, "Enterprise"));
    plant
        .try_append(
            facts("paper", 1..=1, "Enterprise"),
            &["--stream", "documents"],
        )
        .success();
    plant
        .run(&["evidence", "sign", "--for", "enterprise"])
        .refused("check its spelling");
    plant.ok(&["evidence", "sign", "--for", "Enterprise"]);
    plant.append(facts("signed", 1..=2, "Enterprise"));
    let trust = |cert: &str| enterprise.run(&["evidence", "trust", "PlantA", "--cert", cert]);
    trust(&plant.cert()).refused("no manifest from \"PlantA\" has come yet");
    trust(&dmz.cert()).refused("has the key of the peer \"IDMZ\"");

    dmz.start();
    let before = enterprise.wait_for_facts(5);
    assert!(before.iter().all(|fact| fact["proven"].is_null()));
    let namesake = Zone::new("PlantA");
    wait_until("the manifest's row", || {
        trust(&namesake.cert())
            .stderr
            .contains("does not pass with this certificate")
    });
    require_evidence(&plant, &enterprise);
    plant.append(facts("proven", 1..=2, "Enterprise"));
    assert_eq!(enterprise.wait_for_facts(7)[6]["proven"], true);
    wait_for_counts(&enterprise, [2, 0, 0, 0]);
    assert!(
        enterprise
            .ok(&["status", "--check"])
            .stdout
            .contains("trusts PlantA")
    );
    assert_eq!(plant.tail(&["--outbox", "IDMZ"]).len(), 7);
    assert_eq!(plant.ok(&["unanswered", "--json"]).json_lines().len(), 7);

    let path = enterprise.dir.join("bsfg.toml");
    let settings = std::fs::read_to_string(&path).unwrap();
    std::fs::write(&path, settings.replace("\nPlantA =", "\nPlanta =")).unwrap();
    (enterprise.run(&["config", "check"])).refused("check its spelling");
    std::fs::write(&path, settings).unwrap();

    enterprise.ok(&["evidence", "trust", "PlantA", "--remove"]);
    plant.ok(&["evidence", "sign", "--for", "Enterprise", "--remove"]);
    plant.append(facts("plain", 1..=1, "Enterprise"));
    assert!(enterprise.wait_for_facts(8)[7]["proven"].is_null());
    assert!(enterprise.status()["evidence"].is_null());
}

#[test]
fn kills_under_load_lose_nothing_and_raise_no_alarm() {
    let mut zones = site();
    let file = zones[0].scratch("facts.jsonl");
    std::fs::write(&file, facts("m", 1..=20_000, "Enterprise")).unwrap();
    let producer = Process::spawn(&mut zones[0].command(&["append", &file]));
    for round in 0..6 {
        zones[2].wait_for_facts(round * 1500);
        zones[round % 3].kill_and_restart();
    }
    producer.finish().success();
    assert_eq!(
        ids(&wait_for_proven(&zones[2], 20_000)),
        numbered("m", 1..=20_000)
    );
    for zone in &zones {
        zone.ok(&["verify"]);
    }
}

#[test]
fn a_restored_origin_and_its_retries_raise_no_alarm() {
    let [mut plant, _dmz, enterprise] = site();
    plant.append(facts("m", 1..=2, "Enterprise"));
    let backup = plant.scratch("backup");
    plant.ok(&["backup", &backup]);
    plant.append(facts("m", 3..=4, "Enterprise"));
    wait_for_proven(&enterprise, 4);
    plant.stop();
    plant.ok(&["restore", &backup, "--force"]);
    plant.start();
    plant.append(facts("m", 1..=6, "Enterprise"));
    assert_eq!(ids(&wait_for_proven(&enterprise, 6)), numbered("m", 1..=6));
}

#[test]
fn a_key_is_replaced_without_an_alarm_and_a_forgotten_one_loses_nothing() {
    let [plant, dmz, enterprise] = site();
    let next = plant.dir.join("zone.next.crt").display().to_string();
    let both = ["--cert", &plant.cert(), "--cert", &next];
    let trust = [&["evidence", "trust", "PlantA"][..], &both].concat();
    let prepare = || {
        assert!(plant.ok(&["key", "next"]).stderr.contains("evidence trust"));
        dmz.ok(&[&["peer", "set", "PlantA"][..], &both].concat());
    };
    prepare();
    enterprise.ok(&trust);
    plant.append(facts("m", 1..=1, "Enterprise"));
    plant.ok(&["key", "switch"]);
    plant.append(facts("m", 2..=2, "Enterprise"));
    wait_for_proven(&enterprise, 2);

    prepare();
    plant.ok(&["key", "switch"]);
    plant.append(facts("m", 3..=4, "Enterprise"));
    enterprise.wait_for_alert("unproven");
    assert_eq!(counts(&enterprise)[0], 2);
    enterprise.ok(&trust[..5]);
    assert_eq!(ids(&wait_for_proven(&enterprise, 4)), numbered("m", 1..=4));
}

#[test]
fn a_command_is_proven_for_a_device_which_is_given_no_manifest() {
    let mut zones = three_zones();
    zones[0].add_absent_device("valve", "Enterprise");
    zones[2].set("alerts_to = 'PlantA'");
    zones.iter_mut().for_each(Zone::start);
    let [plant, _dmz, enterprise] = &zones;
    require_evidence(enterprise, plant);
    let mut command = step("open", 1);
    command["to_zone"] = "PlantA/valve".into();
    enterprise.append(lines([command]));
    enterprise.ok(&["evidence", "close", "--correlation", "open"]);
    let given = plant.wait_for_facts_in(&["--outbox", "PlantA/valve"], 1);
    assert_eq!(given[0]["proven"], true);
    wait_for_counts(plant, [2, 0, 0, 0]);
    let status = plant.status();
    let mut logs = list(&status["logs"]).iter();
    assert_eq!(
        logs.find(|log| log["outbox"] == "PlantA/valve").unwrap()["head_offset"],
        1
    );
    assert!(plant.tail(&[]).is_empty());
    wait_until("the audit fact of the closing", || {
        let audit = plant.tail(&["--stream", "audit", "--predicate", "batch_closed"]);
        audit.first().is_some_and(|fact| fact["proven"] == true)
    });
}

#[test]
fn standbys_at_both_ends_take_over_without_an_alarm() {
    let databases = [Postgres::start(), Postgres::start()];
    let mut plant = Zone::init("PlantA", None, &["--postgres", &databases[0].url()]);
    let address = Some(free_address());
    let mut enterprise = Zone::init("Enterprise", address, &["--postgres", &databases[1].url()]);
    link(&plant, &enterprise);
    let is_active = |zone: &Zone| zone.run(&["status"]).code == Some(0);
    for zone in [&mut plant, &mut enterprise] {
        zone.start();
        wait_until("an active gateway", || is_active(zone));
    }
    require_evidence(&plant, &enterprise);
    let mut zones = [plant, enterprise];
    for (round, end) in (0..).zip([0, 1]) {
        let mut standby = Zone::without_folder(&zones[end].name, address);
        std::fs::create_dir(&standby.dir).unwrap();
        for name in ["bsfg.toml", "zone.crt", "zone.key", "peers"] {
            let mut copy = std::process::Command::new("cp");
            run(
                copy.arg("-a")
                    .arg(zones[end].dir.join(name))
                    .arg(&standby.dir),
                "",
            )
            .success();
        }
        standby.start();
        zones[0].append(facts(
            "m",
            round * 500 + 1..=round * 500 + 500,
            "Enterprise",
        ));
        zones[end].kill();
        wait_until("the takeover", || is_active(&standby));
        zones[end] = standby;
    }
    zones[0].append(facts("m", 1001..=1001, "Enterprise"));
    assert_eq!(
        ids(&wait_for_proven(&zones[1], 1001)),
        numbered("m", 1..=1001)
    );
    wait_for_counts(&zones[1], [1001, 0, 0, 0]);
}
