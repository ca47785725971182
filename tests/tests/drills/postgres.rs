//! One gateway on PostgreSQL: what it stores, which servers it refuses, and how it rides out outages.

mod failover;
mod upkeep;
mod whereabouts;

use std::fs;
use std::io::Write;

use bsfg_core::storage::{Storage, check_conformance};
use bsfg_store::{Access, InUse};
use bsfg_tests::harness::*;
use bsfg_tests::postgres::Postgres;
use bsfg_zone::config::Config;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

fn zone_at(url: &str) -> Zone {
    Zone::init("Enterprise", None, &["--postgres", url])
}

pub fn is_active(zone: &Zone) -> bool {
    zone.run(&["status"]).code == Some(0)
}

/// Appends until the gateway takes every fact.
fn append_patiently(zone: &Zone, input: &str) -> Vec<serde_json::Value> {
    let accepted = || Some(zone.try_append(input, &[])).filter(|outcome| outcome.code == Some(0));
    wait_for("an append to succeed", accepted).json_lines()
}

#[test]
fn the_store_conforms_and_has_one_writer() {
    let postgres = Postgres::start();
    let (zone, other) = (zone_at(&postgres.url()), zone_at(&postgres.url()));
    let open = |zone: &Zone, access| Config::load(&zone.dir).unwrap().location().open(access);
    let backend = open(&zone, Access::Write).unwrap();
    check_conformance(&mut backend.medium("conformance").writer()).unwrap();
    for second in [&zone, &other] {
        assert!(open(second, Access::Write).err().unwrap().is::<InUse>());
    }

    // Writes of every size, across rows and cached blocks, read back with and without a cache.
    let mut random = fastrand::Rng::with_seed(10);
    let (mut writer, mut expected) = (backend.medium("bytes").writer(), Vec::new());
    writer.mount().unwrap();
    writer.create(7).unwrap();
    for _ in 0..120 {
        expected.resize(expected.len() + random.usize(..3), 0);
        let mut bytes = vec![0; [1, 16, 7_999, 8_000, 8_001, 300_000][random.usize(..6)]];
        random.fill(&mut bytes);
        writer.write(7, expected.len() as u32, &bytes).unwrap();
        expected.extend(bytes);
        if random.u8(..4) == 0 {
            writer.sync().unwrap();
        }
    }
    writer.sync().unwrap();
    let written = expected.len();
    expected.resize(written + 100_000, 0);
    for backend in [backend.clone(), open(&other, Access::Read).unwrap()] {
        assert_eq!(backend.names().unwrap(), ["bytes", "conformance"]);
        let mut reader = backend.medium("bytes").reader();
        assert_eq!(reader.extent(7), Ok(written as u32));
        for _ in 0..300 {
            let (at, mut buffer) = (random.usize(..written), vec![1; random.usize(..100_000)]);
            reader.read(7, at as u32, &mut buffer).unwrap();
            assert!(buffer == expected[at..][..buffer.len()]);
        }
    }
    backend.remove("bytes").unwrap();
    assert_eq!(backend.names().unwrap(), ["conformance"]);

    // The fence alone stops a writer, even one whose session and lock are intact.
    let mut writer = backend.medium("fenced").writer();
    writer.create(0).unwrap();
    backend.confirm_writer().unwrap();
    let count = "SELECT count(*) FROM bsfg.chunks";
    let before = postgres.sql(count);
    postgres.sql("UPDATE bsfg.zone SET lease = 0");
    writer.write(0, 0, b"late").unwrap();
    assert!(writer.sync().is_err() && writer.mount().is_err());
    assert!(backend.confirm_writer().is_err());
    assert_eq!(postgres.sql(count), before);
}

#[test]
fn real_readings_cross_three_zones_in_postgres() {
    let postgres = Postgres::start();
    let mut zones = three_zones();
    for (zone, database) in zones.iter_mut().zip(["plant", "dmz", "enterprise"]) {
        zone.configure(&format!(
            "[postgres]\nurl = '{}'",
            postgres.add_database(database)
        ));
        // Adding its peers began a zone in files.
        fs::remove_dir_all(zone.dir.join("data")).unwrap();
        zone.start();
    }
    let [plant, _, enterprise] = &zones;
    let path = readings_file();
    let import = |id| {
        let mut append = plant.command(&["append", "--csv", "--to=Enterprise", "--id", id]);
        run(
            append
                .args(["--subject=machine:PlantA/1", "--predicate=measured"])
                .arg(&path),
            "",
        )
    };
    assert!(
        import("row-{row}")
            .success()
            .stderr
            .contains("22695 appended")
    );
    assert!(ids(&enterprise.wait_for_facts(22_695)) == numbered("row", 1..=22_695));
    let text = fs::read_to_string(&path).unwrap();
    let readings = text.lines().skip(1).map(|row| row.split_once(',').unwrap());
    let objects =
        readings.map(|(time, value)| format!(r#"{{"timestamp":"{time}","value":{value}}}"#));
    assert!(objects.eq(crate::delivery::raw_objects(
        &enterprise.ok(&["tail"]).stdout
    )));

    assert!(
        import("row-{row}")
            .success()
            .stderr
            .contains("22695 duplicate")
    );
    import("{timestamp}").refused("22683 appended, 0 duplicate, 12 refused");
}

#[test]
fn an_unfit_database_is_refused_with_its_cause() {
    let postgres = Postgres::start();
    let mut zone = zone_at(&postgres.url());
    for setting in ["fsync", "synchronous_commit", "full_page_writes"] {
        postgres.set(setting, "off");
        zone.run(&["run"]).refused(&format!("{setting} is off"));
        postgres.set(setting, "on");
    }
    zone_at(&format!("{}2", postgres.url()))
        .run(&["run"])
        .refused("\"bsfg2\" does not exist");

    zone.start();
    zone.run(&["run"]).refused("another gateway is running");
    let stranger = Zone::init("IDMZ", None, &["--postgres", &postgres.url()]);
    stranger
        .run(&["run"])
        .refused("belongs to the zone \"Enterprise\"");

    zone.append(facts("a", 1..=1, "Enterprise"));
    for (number, setting) in [(2, "fsync"), (3, "full_page_writes")] {
        let input = facts("a", number..=number, "Enterprise");
        postgres.set(setting, "off");
        zone.try_append(&input, &[]).refused("storage_failed");
        zone.wait_for_log(&format!("{setting} is off"));
        postgres.set(setting, "on");
        append_patiently(&zone, &input);
    }
    zone.stop();

    postgres.sql("UPDATE bsfg.zone SET version = version + 1");
    zone.run(&["run"]).refused("newer release");
}

#[test]
fn tls_checks_the_server_and_the_password_comes_from_a_file_or_the_environment() {
    let authority = || {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap()
    };
    let (postgres, ca, key) = (Postgres::start(), authority(), KeyPair::generate().unwrap());
    let mut zone = zone_at(&postgres.url());
    let configure = |zone: &Zone, key: &str| {
        zone.edit_config(|text| text.replace("[postgres]", &format!("[postgres]\n{key}")));
    };
    configure(&zone, "ca = 'ca.crt'");
    fs::write(zone.dir.join("ca.crt"), authority().pem()).unwrap();
    zone.run(&["run"]).refused("does not support TLS");

    let subject = CertificateParams::new([postgres.address.ip().to_string()]).unwrap();
    postgres.write("server.crt", &subject.signed_by(&key, &ca).unwrap().pem());
    postgres.write("server.key", &key.serialize_pem());
    postgres.write(
        "pg_hba.conf",
        "host all postgres all trust\nhostssl all bsfg all scram-sha-256\n",
    );
    postgres.sql("ALTER ROLE bsfg PASSWORD 'two words'");
    postgres.set("ssl", "on");
    zone.run(&["run"]).refused("certificate");

    fs::write(zone.dir.join("ca.crt"), ca.pem()).unwrap();
    run(zone.command(&["run"]).env("PGPASSWORD", "wrong"), "")
        .refused("password authentication failed");
    zone.start_with(zone.command(&["run"]).env("PGPASSWORD", "two words"));
    zone.append(facts("a", 1..=3, "Enterprise"));
    zone.stop();

    fs::write(zone.dir.join("password"), "\u{feff}two words\r\n").unwrap();
    configure(&zone, "password_file = 'password'");
    zone.start();
    wait_until("the restart", || is_active(&zone));
    assert_eq!(ids(&zone.tail(&[])), numbered("a", 1..=3));
}

#[test]
fn while_the_database_is_down_appends_fail_and_then_all_resumes() {
    let mut postgres = Postgres::start();
    postgres.set("autovacuum", "off");
    let mut zone = zone_at(&postgres.url());
    zone.start();
    zone.append(facts("a", 1..=100, "Enterprise"));
    zone.ok(&["confirm", "--consumer", "mes", "40"]);

    postgres.stop();
    for numbers in [100..=100, 101..=101] {
        zone.try_append(facts("a", numbers, "Enterprise"), &[])
            .refused("storage_failed");
    }
    postgres.resume();
    append_patiently(&zone, &facts("a", 101..=150, "Enterprise"));

    postgres.crash();
    zone.kill_and_restart();
    zone.try_append(facts("a", 151..=151, "Enterprise"), &[])
        .refused("waiting for the database");
    postgres.resume();
    append_patiently(&zone, &facts("a", 1..=200, "Enterprise"));
    let unconfirmed = zone
        .ok(&["fetch", "--consumer", "mes", "--all"])
        .json_lines();
    assert_eq!(ids(&unconfirmed), numbered("a", 41..=200));
    assert_eq!(zone.alerts(), [""; 0]);

    wait_until_idle(&postgres);
}

/// Waits until the zone has stored its witnesses, and has then written nothing through several
/// pings: it takes no transaction id.
fn wait_until_idle(postgres: &Postgres) {
    let next_id = "SELECT pg_snapshot_xmax(pg_current_snapshot())";
    let last_ping = "SELECT max(query_start) FROM pg_stat_activity WHERE application_name = 'bsfg'";
    wait_until("the zone to write nothing", || {
        let (before, since) = (postgres.sql(next_id), std::time::Instant::now());
        while since.elapsed().as_secs() < 3 {
            let ping = postgres.sql(last_ping);
            wait_until("a ping", || postgres.sql(last_ping) != ping);
        }
        postgres.sql(next_id) == before
    });
}

#[test]
fn a_commit_of_unknown_outcome_is_not_acknowledged_until_it_is_read_back() {
    let postgres = Postgres::start();
    let mut zone = zone_at(&postgres.url());
    zone.start();
    zone.append(facts("a", 1..=1, "Enterprise"));
    // Each interrupts a commit that is on the primary's disk and waits for a replica. After the
    // first, PostgreSQL goes on to report success.
    for (number, interrupt) in [(2, "pg_cancel_backend"), (3, "pg_terminate_backend")] {
        wait_until_idle(&postgres);
        postgres.set("synchronous_standby_names", "absent");
        let input = facts("a", number..=number, "Enterprise");
        let append = Process::with_input(&mut zone.command(&["append"]), &input);
        let interrupt =
            format!("SELECT {interrupt}(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
        wait_until("the commit to wait", || postgres.sql(&interrupt) == "t");
        append.finish().refused("storage_failed");
        zone.try_append(&input, &[]).refused("storage_failed");

        postgres.set("synchronous_standby_names", "");
        let again = &append_patiently(&zone, &input)[0];
        assert!(
            again["status"] == "duplicate" && again["offset"] == number,
            "{again}"
        );
    }
}

#[test]
fn a_writer_frozen_in_mid_transaction_does_not_hold_up_the_next() {
    let postgres = Postgres::start();
    let mut zone = zone_at(&postgres.url());
    zone.start();
    zone.stop();
    let mut frozen = postgres.session("user=bsfg application_name=bsfg");
    writeln!(
        frozen.stdin(),
        "BEGIN; SELECT 'locked' FROM bsfg.zone FOR SHARE;"
    )
    .unwrap();
    wait_until("the lock", || frozen.stdout().contains("locked"));
    zone.start();
    append_patiently(&zone, &facts("a", 1..=1, "Enterprise"));
}

#[test]
fn no_gateway_serves_a_zone_whose_restore_did_not_finish() {
    let postgres = Postgres::start();
    let (mut first, second) = (
        zone_at(&postgres.url()),
        Zone::without_folder("Enterprise", None),
    );
    first.copy_to(&second.dir);
    first.start();
    append_patiently(&first, &facts("a", 1..=5, "Enterprise"));
    let backup = first.scratch("backup");
    first.ok(&["backup", &backup]);
    first.stop();
    // The database stops taking bytes once the old ones are gone.
    postgres.sql("ALTER TABLE bsfg.chunks ADD CONSTRAINT fault CHECK (false) NOT VALID");
    first
        .run(&["restore", &backup, "--force"])
        .refused("cannot copy");
    postgres.sql("ALTER TABLE bsfg.chunks DROP CONSTRAINT fault");
    second.run(&["run"]).refused("did not finish");
    second.run(&["verify"]).refused("did not finish");
    second
        .run(&["backup", &second.scratch("half")])
        .refused("did not finish");
    first.ok(&["restore", &backup]);
    first.start();
    wait_until("the gateway", || is_active(&first));
    assert_eq!(ids(&first.wait_for_facts(5)), numbered("a", 1..=5));
}

#[test]
fn backup_and_restore_move_a_zone_there_and_back_with_its_history() {
    let postgres = Postgres::start();
    let (mut plant, mut enterprise) = (Zone::new("PlantA"), Zone::listening("Enterprise"));
    link(&plant, &enterprise);
    plant.start();
    let in_files = fs::read_to_string(enterprise.dir.join("bsfg.toml")).unwrap();
    let in_postgres = format!("{in_files}\n[postgres]\nurl = '{}'\n", postgres.url());
    let mut digests = Vec::new();
    let mut exchange = |enterprise: &mut Zone, round: u64| {
        enterprise.start();
        let (numbers, all) = (round * 100 + 1..=round * 100 + 100, round * 100 + 100);
        append_patiently(enterprise, &facts("down", numbers.clone(), "PlantA"));
        plant.append(facts("up", numbers, "Enterprise"));
        assert_eq!(
            ids(&plant.wait_for_facts(all as usize)),
            numbered("down", 1..=all)
        );
        assert_eq!(
            ids(&enterprise.wait_for_facts(all as usize)),
            numbered("up", 1..=all)
        );
        let page = enterprise.ok(&["fetch", "--consumer", "mes", "--all", "--confirm"]);
        assert_eq!(page.json_lines().len(), 100);
        for zone in [&plant, &*enterprise] {
            assert!(
                zone.alerts().iter().all(|code| code == "stalled"),
                "{}",
                zone.status()
            );
        }
        // Each round stores a file of its own, and finds those of all rounds.
        let content = |round: u64| format!("report {round}\n").repeat(600_000);
        let file = enterprise.scratch("report");
        fs::write(&file, content(round)).unwrap();
        let put = [
            "object",
            "put",
            &file,
            "--bucket=reports",
            &format!("--key={round}"),
        ];
        digests.push(
            enterprise.ok(&put).json()["digest"]
                .as_str()
                .unwrap()
                .to_owned(),
        );
        for (round, digest) in (0..).zip(&digests) {
            fs::remove_file(&file).unwrap();
            enterprise.ok(&["object", "get", "--digest", digest, "--out", &file]);
            assert!(fs::read_to_string(&file).unwrap() == content(round));
        }
        enterprise.ok(&["verify"]);
        enterprise.stop();
        let backup = enterprise.scratch(&format!("backup-{round}"));
        enterprise.ok(&["backup", &backup]);
        backup
    };

    let backup = exchange(&mut enterprise, 0);
    enterprise.edit_config(|_| in_postgres);
    enterprise.run(&["run"]).refused("holds a zone in files");
    enterprise.ok(&["restore", &backup]);
    fs::remove_dir_all(enterprise.dir.join("data")).unwrap();
    let backup = exchange(&mut enterprise, 1);

    enterprise.edit_config(|_| in_files);
    enterprise.ok(&["restore", &backup]);
    drop(postgres);
    exchange(&mut enterprise, 2);
}
