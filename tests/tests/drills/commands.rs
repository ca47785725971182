//! The everyday commands, on good input and bad.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use bsfg_tests::harness::*;
use serde_json::{Value, json};

use crate::delivery::raw_objects;

fn running() -> Zone {
    let mut zone = Zone::new("PlantA");
    zone.start();
    zone
}

fn with(field: &str, value: Value) -> Value {
    let mut fact = fact("odd", "PlantA");
    fact[field] = value;
    fact
}

#[test]
fn a_bad_line_is_named_and_costs_no_other() {
    let zone = running();
    let bad = [
        (
            with("causation", json!("x")).to_string(),
            "invalid_fact: line: unknown field `causation`",
        ),
        (
            with("subject", json!(7)).to_string(),
            "invalid_fact: subject:",
        ),
        (
            with("predicate", json!(null)).to_string(),
            "invalid_fact: predicate:",
        ),
        (
            with("to_zone", json!(null)).to_string(),
            "invalid_fact: to_zone:",
        ),
        (with("to_zone", json!("Mars")).to_string(), "no_route:"),
        (with("from_zone", json!("Mars")).to_string(), "forbidden:"),
        (
            with("object", json!("@"))
                .to_string()
                .replace("\"@\"", r#"{"a":1,"a":2}"#),
            "invalid_fact: object:",
        ),
        (
            with("message_id", json!("good-1")).to_string(),
            "conflicting_duplicate:",
        ),
        ("{\"message_id\":".to_owned(), "invalid_fact: line:"),
    ];
    let input: String = (1..)
        .zip(&bad)
        .map(|(n, (line, _))| format!("{}{line}\n", facts("good", n..=n, "PlantA")))
        .collect();
    let outcome = zone
        .try_append(input, &[])
        .refused("9 appended, 0 duplicate, 9 refused");
    let results = outcome.json_lines();
    for (index, (_, reason)) in bad.iter().enumerate() {
        let (line, result) = (2 * index + 2, &results[2 * index + 1]);
        assert_eq!(
            (&result["line"], &result["status"]),
            (&json!(line), &json!("refused"))
        );
        assert!(
            result["error"].as_str().unwrap().starts_with(reason),
            "{result}"
        );
        assert!(
            outcome.stderr.contains(&format!("line {line}: {reason}")),
            "{}",
            outcome.stderr
        );
    }
    assert_eq!(ids(&zone.tail(&[])), numbered("good", 1..=9));
}

#[test]
fn a_byte_order_mark_crlf_and_blank_lines_change_nothing() {
    let zone = running();
    let clean = facts("m", 1..=3, "PlantA");
    zone.append(&clean);
    let windows = format!("\u{feff}\r\n{}", clean.replace('\n', "\r\n \r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for input in [windows.as_bytes(), &utf16, clean.trim_end().as_bytes()] {
        assert!(
            zone.try_append(input, &[])
                .success()
                .stderr
                .contains("0 appended, 3 duplicate")
        );
    }
}

#[test]
fn an_array_or_a_pretty_printed_file_is_told_what_to_do() {
    let zone = running();
    let array = json!([fact("a", "PlantA"), fact("b", "PlantA")]);
    for input in [
        array.to_string(),
        format!("{array:#}"),
        format!("[{},\n{}]", array[0], array[1]),
    ] {
        zone.try_append(input, &[]).refused("jq -c '.[]'");
    }
    zone.try_append(format!("{:#}", array[0]), &[])
        .refused("jq -c .");
    assert!(zone.tail(&[]).is_empty());
}

#[test]
fn each_limit_on_a_fact_is_refused_by_name() {
    let zone = running();
    let text = |len| json!("x".repeat(len));
    let nested = |levels| (0..levels).fold(json!(1), |inner, _| json!([inner]));
    let labels =
        |count: u32| Value::Object((0..count).map(|n| (n.to_string(), json!("v"))).collect());
    for (field, value, words) in [
        ("object", text(256 << 10), "262144 bytes"),
        ("object", text(20 << 20), "262144 bytes"),
        ("object", nested(65), "64 levels"),
        ("message_id", text(513), "512 bytes"),
        ("subject", text(513), "512 bytes"),
        ("predicate", text(513), "512 bytes"),
        ("to_zone", text(129), "128 bytes"),
        ("labels", labels(33), "32 labels"),
        (
            "artifacts",
            json!(vec![format!("sha256:{:064}", 0); 33]),
            "32 artifacts",
        ),
    ] {
        let results = zone
            .try_append(lines([with(field, value), fact("next", "PlantA")]), &[])
            .refused(words)
            .json_lines();
        assert_eq!(
            (&results[0]["code"], &results[1]["offset"]),
            (&json!("too_large"), &json!(1))
        );
    }
    let at_the_limit = [
        ("object", text(255 << 10)),
        ("object", nested(64)),
        ("subject", text(512)),
        ("labels", labels(32)),
    ];
    for (number, (field, value)) in at_the_limit.into_iter().enumerate() {
        let mut fact = with(field, value);
        fact["message_id"] = json!(number.to_string());
        zone.append(lines([fact]));
    }
}

#[test]
#[ignore = "needs ../shared/data"]
fn the_vectors_of_rfc_8785_are_stored_unchanged() {
    let files = fs::read_dir(outside_data("rfc8785/output")).unwrap();
    let vectors: Vec<_> = files
        .map(|file| fs::read_to_string(file.unwrap().path()).unwrap())
        .collect();
    assert_eq!(vectors.len(), 6);
    assert_stored_unchanged(&vectors);
}

#[test]
fn canonical_json_is_stored_unchanged() {
    let vectors = [
        r#"[7,{"":[],"10":null,"9":{"A":true,"a":false}}]"#,
        r#"{"numbers":[1e+21,0.000001,1e-7,-12.5],"text":"\u0001\b\n\"\\/é"}"#,
        // Keys sort by UTF-16, in which the face comes before the ligature.
        "{\"z\":1,\"\u{e9}\":2,\"\u{1f600}\":3,\"\u{fb01}\":4}",
    ];
    assert_stored_unchanged(&vectors.map(String::from));
}

fn assert_stored_unchanged(vectors: &[String]) {
    let zone = running();
    let line = |(id, json): (usize, _)| json!({"message_id": id.to_string(), "subject": "s", "predicate": "p", "object_json": json});
    zone.try_append(
        lines(vectors.iter().enumerate().map(line)),
        &["--to", "PlantA"],
    )
    .success();
    assert_eq!(raw_objects(&zone.ok(&["tail"]).stdout), vectors);
}

#[test]
fn a_slow_pipes_line_is_sent_at_once_and_followed_at_once() {
    let zone = running();
    let mut append = Process::spawn(&mut zone.command(&["append"]));
    let follow =
        Process::spawn(&mut zone.command(&["fetch", "--consumer", "c", "--follow", "--confirm"]));
    for n in 1..=3 {
        append
            .stdin()
            .write_all(facts("m", n..=n, "PlantA").as_bytes())
            .unwrap();
        wait_until("the fact", || follow.stdout().lines().count() as u64 == n);
    }
    append.finish().success();
    wait_until("the confirmation", || {
        zone.ok(&["fetch", "--consumer", "c"]).stdout.is_empty()
    });
}

#[test]
fn only_confirming_moves_a_cursor_and_only_forward() {
    let mut zone = running();
    zone.append(facts("m", 1..=250, "PlantA"));
    let fetch = |zone: &Zone, flags: &[&str]| {
        ids(&zone
            .ok(&[&["fetch", "--consumer", "c"], flags].concat())
            .json_lines())
    };
    assert_eq!(fetch(&zone, &[]), numbered("m", 1..=100));
    assert_eq!(
        fetch(&zone, &["--limit", "5", "--confirm"]),
        numbered("m", 1..=5)
    );
    zone.ok(&["confirm", "--consumer", "c", "20"]);
    zone.ok(&["confirm", "--consumer", "c", "7"]);
    zone.run(&["confirm", "--consumer", "c", "251"])
        .refused("invalid_offset");
    zone.kill_and_restart();
    assert_eq!(
        fetch(&zone, &["--all", "--limit", "60", "--confirm"]),
        numbered("m", 21..=250)
    );
    assert!(fetch(&zone, &[]).is_empty());
    assert_eq!(
        ids(&zone.ok(&["tail", "--from", "249"]).json_lines()),
        numbered("m", 249..=250)
    );
}

#[test]
fn facts_that_could_not_be_written_out_are_not_confirmed() {
    let zone = running();
    zone.append(facts("m", 1..=3, "PlantA"));
    let mut fetch = zone.command(&["fetch", "--consumer", "c", "--confirm"]);
    let full_disk = fs::File::options().write(true).open("/dev/full").unwrap();
    assert_eq!(
        fetch.stdout(full_disk).output().unwrap().status.code(),
        Some(1)
    );
    assert_eq!(zone.ok(&["fetch", "--consumer", "c"]).json_lines().len(), 3);
}

#[test]
fn each_to_gets_a_copy_of_a_fact_that_names_no_zone() {
    let (mut plant, dmz) = (Zone::new("PlantA"), Zone::new("IDMZ"));
    plant.add_peer(&dmz, &[]);
    plant.start();
    let input = lines([with("to_zone", json!(null)), fact("local", "PlantA")]);
    plant
        .try_append(input, &["--to", "PlantA", "--to", "IDMZ"])
        .success();
    assert_eq!(ids(&plant.tail(&[])), ["odd", "local"]);
    assert_eq!(ids(&plant.tail(&["--outbox", "IDMZ"])), ["odd"]);
}

#[test]
fn no_application_moves_a_peers_cursor() {
    let mut plant = Zone::new("PlantA");
    plant.add_peer(&Zone::new("IDMZ"), &[]);
    plant.start();
    plant.append(facts("m", 1..=1, "IDMZ"));
    plant.ok(&["confirm", "--consumer", "IDMZ", "--outbox", "IDMZ", "1"]);
    assert_eq!(plant.confirmed_by("IDMZ"), 0);
}

#[test]
fn peers_change_without_a_restart_but_never_strand_facts_unasked() {
    let (mut plant, mut dmz) = (running(), Zone::listening("IDMZ"));
    link(&plant, &dmz);
    plant.append(facts("m", 1..=7, "IDMZ"));
    let before = fs::read(plant.dir.join("bsfg.toml")).unwrap();
    plant.run(&["peer", "remove", "IDMZ"]).refused("7");
    plant.stop();
    plant.run(&["peer", "remove", "IDMZ"]).refused("--force");
    assert_eq!(fs::read(plant.dir.join("bsfg.toml")).unwrap(), before);

    plant.start();
    dmz.start();
    plant.ok(&["peer", "set", "IDMZ", "--behind", "Enterprise"]);
    assert!(plant.ok(&["peer", "list"]).stdout.contains("Enterprise"));
    wait_until("IDMZ's confirmation", || plant.confirmed_by("IDMZ") == 7);
    plant.ok(&["peer", "remove", "IDMZ"]);
    plant
        .try_append(facts("m", 8..=8, "IDMZ"), &[])
        .refused("no_route");
}

#[test]
fn mistakes_in_setting_up_say_what_to_do() {
    let (zone, other) = (Zone::new("PlantA"), Zone::new("IDMZ"));
    let key = fs::read(zone.dir.join("zone.key")).unwrap();
    run(bsfg().arg("init").arg(&zone.dir).args(["--zone", "B"]), "").refused("already");
    assert_eq!(fs::read(zone.dir.join("zone.key")).unwrap(), key);
    zone.run(&["tail"]).refused("bsfg run");
    run(bsfg().args(["tail", "--dir", &zone.scratch("nowhere")]), "").refused("bsfg init");
    zone.run(&["peer", "add", "IDMZ", "--cert", &zone.cert()])
        .refused("own certificate");
    zone.run(&[
        "peer",
        "add",
        "IDMZ",
        "--cert",
        &other.cert().replace(".crt", ".key"),
    ])
    .refused("not a PEM certificate");
    zone.run(&[
        "peer",
        "add",
        "IDMZ",
        "--cert",
        &other.cert(),
        "--dial",
        "dmz",
    ])
    .refused("HOST:PORT");
    assert_eq!(zone.run(&["fetch"]).code, Some(2));
    zone.set("\nlisen = '127.0.0.1:1'");
    zone.run(&["run"]).refused("line 2: unknown field `lisen`");
}

#[test]
fn a_deep_folder_works_and_keeps_its_secrets() {
    let mut zone = Zone::without_folder("PlantA", None);
    zone.dir.push("deep/".repeat(40));
    run(
        bsfg().arg("init").arg(&zone.dir).args(["--zone", "PlantA"]),
        "",
    )
    .success();
    zone.launch(&mut zone.command(&["run"]));
    wait_until("the gateway", || zone.run(&["tail"]).code == Some(0));
    let mode = |name| {
        fs::metadata(zone.dir.join(name))
            .unwrap()
            .permissions()
            .mode()
            & 0o777
    };
    assert_eq!(
        (mode("zone.key"), mode("bsfg.sock"), mode("data")),
        (0o600, 0o660, 0o700)
    );
    zone.stop();
}

#[test]
fn the_demo_checks_itself_and_tells_committed_from_accepted() {
    let story = run(bsfg().arg("demo"), "").success().stdout;
    let at = |words| {
        story
            .find(words)
            .unwrap_or_else(|| panic!("no {words:?} in: {story}"))
    };
    assert!(at("never took place") < at("1 fact unproven") && at("closes") < at("COMPLETE: 2"));
    assert!(at("cut") < at("no outcome") && at("no outcome") < at("accepted_by"));
    for words in ["B1042-decision", "accepted_by", "committed in IDMZ"] {
        assert!(story[at("bsfg trace")..].contains(words), "{story}");
    }
}

#[test]
fn a_kept_demo_runs_until_it_is_stopped_and_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let mut demo = Process::spawn(bsfg().args(["demo", "--keep"]).env("TMPDIR", folder.path()));
    let dir = wait_for("the end of the story", || {
        assert!(demo.is_running(), "{}", demo.stdout());
        Some(
            demo.stdout()
                .split_once("--dir ")?
                .1
                .strip_suffix('\n')?
                .to_owned(),
        )
    });
    assert!(demo.stdout().contains("http://127.0.0.1:"));
    run(bsfg().args(["status", "--dir", &dir]), "").success();
    demo.signal(Signal::TERM);
    demo.finish().success();
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn an_attached_file_is_listed_by_every_fact() {
    let zone = running();
    let (record, copy) = (zone.scratch("record"), zone.scratch("copy"));
    fs::write(&record, "signed").unwrap();
    zone.try_append(facts("m", 1..=2, "PlantA"), &["--attach", &record])
        .success();
    let stored = zone.tail(&[]);
    assert_eq!(stored[0]["artifacts"], stored[1]["artifacts"]);
    zone.ok(&[
        "object",
        "get",
        "--digest",
        stored[0]["artifacts"][0].as_str().unwrap(),
        "--out",
        &copy,
    ]);
    assert_eq!(fs::read_to_string(copy).unwrap(), "signed");
}
