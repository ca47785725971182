//! Artifacts within one zone.

use super::*;

fn running(tables: &str) -> Zone {
    let mut zone = Zone::new("PlantA");
    zone.configure(tables);
    zone.start();
    zone
}

#[test]
fn any_text_is_a_name_and_none_is_a_path() {
    let mut zone = running("");
    let (empty, file) = (zone.scratch("leer ü 空.pdf"), noise(&zone, 1000));
    fs::write(&empty, "").unwrap();
    let names = [
        ("..", "../x", &file),
        ("/", &*zone.scratch("escaped"), &file),
        ("Prüfung", "批次/\u{1b}[2J\n\"'", &empty),
    ];
    for (bucket, key, path) in names {
        let put = zone.ok(&["object", "put", path, "--bucket", bucket, "--key", key]);
        let size = fs::metadata(path).unwrap().len();
        let digest = run(Command::new("sha256sum").arg(path), "").stdout;
        let digest = format!("sha256:{}", &digest[..64]);
        let expected = json!({"bucket": bucket, "key": key, "digest": digest, "size": size});
        assert_eq!(put.json(), expected);
    }
    zone.kill_and_restart();
    for (bucket, key, path) in names {
        let out = zone.scratch("Ausgabe ü");
        zone.ok(&[
            "object", "get", "--bucket", bucket, "--key", key, "--out", &out,
        ]);
        assert_eq!(fs::read(out).unwrap(), fs::read(path).unwrap());
    }
    assert_eq!((objects(&zone).len(), folders(&zone).len()), (3, 1));
    assert!(!fs::exists(names[1].1).unwrap());
    let table = zone.ok(&["object", "list", "--bucket", "Prüfung"]).stdout;
    assert!(table.lines().count() == 2 && !table.contains('\u{1b}'));
}

#[test]
fn refusals_name_their_cause_and_store_nothing() {
    let zone = running("[artifacts]\nmax_bytes = '2 MiB'\nquota_bytes = '3 MiB'");
    let put_as =
        |path: &str, key: &str| zone.run(&["object", "put", path, "--bucket=b", "--key", key]);
    let digest = put_as(&noise(&zone, 2 * MIB), "k").success().json()["digest"].take();
    let digest = digest.as_str().unwrap();
    zone.append(listing("a", "PlantA", &[digest]));

    let (small, large) = (noise(&zone, 1), noise(&zone, 2 * MIB + 1));
    put_as(&small, "k").refused("artifact_immutable");
    put_as(&small, "").refused("both bucket and key");
    put_as(&small, &"k".repeat(1025)).refused("1024 bytes");
    put_as(&large, "l").refused("max_bytes");
    put_as(&noise(&zone, MIB + 1), "l").refused("quota_bytes");
    put_as(&zone.scratch("absent"), "l").refused("cannot read");
    put_as(&zone.scratch(""), "l").refused("cannot read");
    let piped = fs::read(large).unwrap();
    run(&mut zone.command(&["object", "put", "-"]), piped).refused("quota_bytes");

    let (absent, out) = (format!("sha256:{}", "0".repeat(64)), zone.scratch("out"));
    zone.run(&["object", "get", "--digest", &absent, "--out", &out])
        .refused("missing_artifact");
    assert!(!fs::exists(out).unwrap());
    let appended = zone.try_append(listing("b", "PlantA", &[digest, &absent]), &[]);
    assert!(appended.stdout.contains("missing_artifact"), "{appended:?}");

    wait_until("refused bytes to go", || folders(&zone).len() == 1);
    assert_eq!(objects(&zone).len(), 1);
    assert_eq!(objects(&zone)[0]["listed"], true);
}

#[test]
fn an_aborted_upload_leaves_nothing_whichever_end_is_killed() {
    let mut zone = running("[artifacts]\ngrace = '1s'");
    for kill_the_gateway in [false, true] {
        let mut put = zone.command(&["object", "put", "-", "--bucket=b", "--key=k"]);
        let mut upload = Process::spawn(&mut put);
        upload.stdin().write_all(&vec![1; MIB as usize]).unwrap();
        wait_until("the upload to begin", || {
            folders(&zone).len() == 1 && first_segment(&zone).exists()
        });
        if kill_the_gateway {
            zone.kill_and_restart();
            upload.finish().refused("cannot put");
        } else {
            upload.kill();
        }
        assert_eq!(objects(&zone).len(), 0);
        wait_until("its bytes to go", || folders(&zone).is_empty());
    }
    assert!(!zone.alerts().contains(&"artifact_expired".into()));
}

#[test]
fn damage_is_never_served_and_putting_the_file_again_repairs_it() {
    let zone = running("");
    let (file, out) = (noise(&zone, 5 * MIB), zone.scratch("out"));
    let digest = send(&zone, "a", "PlantA", &file);
    let truncate = |zone: &Zone| fs::write(first_segment(zone), "short").unwrap();
    for damage in [flip_a_byte, truncate] {
        damage(&zone);
        let verified = zone.run(&["verify"]);
        assert_eq!(verified.code, Some(1));
        assert!((verified.stdout + &verified.stderr).contains(&digest));
        zone.run(&["object", "get", "--digest", &digest, "--out", &out])
            .refused("is damaged");
        assert!(!fs::exists(&out).unwrap());
        zone.wait_for_alert("artifact_damaged");

        put(&zone, &file);
        assert_has(&zone, &digest, &file);
        zone.ok(&["verify"]);
        wait_until("the damaged copy to go", || {
            zone.alerts().is_empty() && folders(&zone).len() == 1
        });
    }
}

#[test]
fn a_backup_of_a_running_zone_restores_its_artifacts_and_names() {
    let zone = running("");
    let (file, backup) = (noise(&zone, 9 * MIB), zone.scratch("backup"));
    zone.ok(&["object", "put", &file, "--bucket=b", "--key=k"]);
    let digest = send(&zone, "a", "PlantA", &file);
    zone.ok(&["backup", &backup]);

    let mut restored = Zone::without_folder("PlantA", None);
    restored.ok(&["restore", &backup]);
    restored.ok(&["verify"]);
    restored.start();
    assert_has(&restored, &digest, &file);
    assert_eq!(objects(&restored), objects(&zone));

    restored.stop();
    lose_catalog(&restored);
    let verified = restored.run(&["verify"]);
    assert!((verified.stdout + &verified.stderr).contains("is absent"));
}

#[test]
fn an_artifact_goes_after_its_fact_or_with_an_alert_if_it_never_had_one() {
    let mut zone = running("");
    let file = noise(&zone, 1);
    let (kept, forgotten) = (
        send(&zone, "a", "PlantA", &file),
        put(&zone, &noise(&zone, 2)),
    );
    zone.stop();
    zone.configure("[artifacts]\ngrace = '1s'\n[streams.documents]\ninbox.keep = '1s'");
    zone.start();
    zone.wait_for_alert("artifact_expired");
    let audit = zone.tail(&["--stream", "audit"]);
    assert!(
        audit
            .iter()
            .any(|fact| fact["object"]["digest"] == forgotten)
    );
    assert_has(&zone, &kept, &file);

    zone.ok(&["confirm", "--stream=documents", "--consumer=c", "1"]);
    wait_until("the artifact to go", || folders(&zone).is_empty());
    assert_eq!(zone.tail(DOCUMENTS).len(), 0);
}

#[test]
fn attached_files_are_listed_by_every_fact_and_attaching_again_is_safe() {
    let zone = running("");
    let files = [0, 1000].map(|size| noise(&zone, size));
    let flags = ["--attach", &files[0], "--attach", &files[1]];
    for status in ["appended", "duplicate"] {
        let results = zone.try_append(facts("m", 1..=2, "PlantA"), &flags);
        assert_eq!(results.success().json_lines()[1]["status"], status);
    }
    for fact in zone.wait_for_facts(2) {
        for (index, file) in files.iter().enumerate() {
            assert_has(&zone, fact["artifacts"][index].as_str().unwrap(), file);
        }
    }
    let absent = ["--attach", &zone.scratch("absent")];
    zone.try_append(facts("n", 1..=1, "PlantA"), &absent)
        .refused("cannot read");
    assert_eq!(zone.tail(&[]).len(), 2);
}

#[test]
fn artifacts_that_the_catalog_has_lost_are_found_again() {
    let mut zone = running("");
    let zeros = zone.scratch("zeros");
    fs::write(&zeros, b"ends in zeros\0\0\0").unwrap();
    let mut files = [0, 4 * MIB, 5 * MIB + 1]
        .map(|size| noise(&zone, size))
        .to_vec();
    files.push(zeros);
    let sent = files.iter().zip(["a", "b", "c", "d"]);
    let digests: Vec<_> = sent
        .map(|(file, id)| send(&zone, id, "PlantA", file))
        .collect();
    put(&zone, &noise(&zone, 7));
    zone.stop();
    lose_catalog(&zone);
    zone.configure("[artifacts]\ngrace = '0s'");
    zone.start();
    zone.wait_for_alert("state_damaged");
    wait_until("what no fact lists to go", || folders(&zone).len() == 3);
    zone.kill_and_restart();
    for (digest, file) in digests.iter().zip(&files) {
        assert_has(&zone, digest, file);
    }
    zone.ok(&["verify"]);
}

#[test]
fn bytes_without_a_row_stay_for_as_long_as_a_listed_artifact_is_absent() {
    let mut zone = running("");
    let file = noise(&zone, 1000);
    let digest = send(&zone, "a", "PlantA", &file);
    zone.stop();
    flip_a_byte(&zone);
    let remains = first_segment(&zone);
    lose_catalog(&zone);
    zone.configure("[artifacts]\ngrace = '0s'");
    zone.start();
    zone.wait_for_alert("artifact_damaged");
    // An expiry shows that clean-up has run again.
    put(&zone, &noise(&zone, 1));
    zone.wait_for_alert("artifact_expired");
    assert!(remains.exists());

    put(&zone, &file);
    wait_until("the alert and the remains to go", || {
        !remains.exists() && !zone.alerts().contains(&"artifact_damaged".into())
    });
    assert_has(&zone, &digest, &file);
}

#[test]
fn a_damaged_artifact_whose_file_is_sound_again_is_served_again() {
    let mut zone = running("");
    let (file, out) = (noise(&zone, 1000), zone.scratch("out"));
    let digest = send(&zone, "a", "PlantA", &file);
    let get = ["object", "get", "--digest", &digest, "--out", &out];
    flip_a_byte(&zone);
    zone.run(&get).refused("is damaged");
    zone.wait_for_alert("artifact_damaged");
    zone.stop();
    flip_a_byte(&zone);
    zone.start();
    wait_until("the artifact", || zone.run(&get).code == Some(0));
    assert_has(&zone, &digest, &file);
    assert_eq!(zone.alerts(), [""; 0]);
}

/// With its mirror, which would stand in for it.
fn lose_catalog(zone: &Zone) {
    for folder in ["data/catalog", "data/mirror/catalog"] {
        fs::remove_dir_all(zone.dir.join(folder)).unwrap();
    }
}
