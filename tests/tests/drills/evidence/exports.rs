//! Exported files, as `bsfg evidence check` and a checker of another's making judge them.

use std::fs;
use std::process::Command;

use bsfg_base::tls::signature::PublicKey;
use bsfg_gateway::evidence::check::check;
use bsfg_gateway::evidence::file;
use bsfg_tests::harness::*;
use serde_json::json;

use super::{require_evidence, site, step, wait_for_proven};

const CHECKER: &str = "examples/check-evidence/check_evidence.py";

fn python(script: &str, args: &[&str]) -> Outcome {
    let mut python = Command::new(repository().join("target/tools/python/bin/python"));
    run(python.current_dir(repository()).arg(script).args(args), "")
}

/// What `check` prints, once the other checker has agreed with it.
#[track_caller]
fn checked(file: &str, cert: &str) -> Outcome {
    let ours = run(bsfg().args(["evidence", "check", file, "--cert", cert]), "");
    let theirs = python(CHECKER, &[file, cert]);
    assert_eq!(ours.code, theirs.code, "{}{}", ours.stdout, theirs.stderr);
    assert!(!theirs.stderr.contains("Traceback"), "{}", theirs.stderr);
    ours
}

/// Exports until the file passes for complete.
fn export_closed(enterprise: &Zone, batch: &str, cert: &str) -> String {
    let file = enterprise.scratch("batch.evidence");
    wait_until("the closing", || {
        let exported =
            enterprise.run(&["evidence", "export", "--correlation", batch, "--out", &file]);
        exported.code == Some(0)
            && checked(&file, cert)
                .stdout
                .starts_with("PROVEN AND COMPLETE")
    });
    file
}

/// Three steps among another batch's, and a report in another stream.
fn closed_batch(plant: &Zone) {
    plant.append(lines(
        (1..=3).flat_map(|number| [step("B1", number), step("secret", number)]),
    ));
    let (report, mut fact) = (plant.scratch("report.txt"), step("B1", 4));
    fs::write(&report, "1,200 vials").unwrap();
    fact["object"] = json!("<script>\u{1b}[2J");
    plant
        .try_append(
            lines([fact]),
            &["--stream", "documents", "--attach", &report],
        )
        .success();
    let closed = plant.ok(&["evidence", "close", "--correlation", "B1"]);
    assert!(
        closed.stderr.contains("is closed with 4 facts"),
        "{}",
        closed.stderr
    );
}

/// The kind of each record, and its place.
fn records(bytes: &[u8]) -> Vec<(u8, std::ops::Range<usize>)> {
    let (mut records, mut at) = (Vec::new(), file::MAGIC.len());
    while at < bytes.len() {
        let end = at + 9 + u64::from_be_bytes(bytes[at + 1..at + 9].try_into().unwrap()) as usize;
        records.push((bytes[at], at..end));
        at = end;
    }
    records
}

#[test]
fn a_closed_batch_is_complete_and_any_change_to_its_file_shows() {
    let [plant, _dmz, enterprise] = site();
    closed_batch(&plant);
    let (cert, file) = (
        plant.cert(),
        export_closed(&enterprise, "B1", &plant.cert()),
    );
    let whole = fs::read(&file).unwrap();
    assert!(!whole.windows(6).any(|it| it == b"secret"));

    let page = enterprise.scratch("page.html");
    let flags = [
        "evidence", "check", &file, "--cert", &cert, "--json", "--html", &page,
    ];
    let verdict = run(bsfg().args(flags), "").success().json();
    assert_eq!(
        (
            list(&verdict["facts"]).len(),
            &verdict["artifacts"][0]["size"]
        ),
        (4, &json!(11))
    );
    assert!(
        plant
            .ok(&["key", "show"])
            .stdout
            .contains(text(&verdict["signers"][0]["key"]))
    );
    let page = fs::read_to_string(page).unwrap();
    assert!(page.contains("B1-4") && page.contains("&lt;script>") && !page.contains("<script"));

    let keys = [(cert.clone(), PublicKey::read(cert.as_ref()).unwrap())];
    for (at, mask) in (0..whole.len()).flat_map(|at| [(at, 1), (at, 128)]) {
        let mut changed = whole.clone();
        changed[at] ^= mask;
        assert!(
            !check(&changed[..], &keys).is_ok_and(|it| it.proven),
            "byte {at}"
        );
        assert!(check(&whole[..at], &keys).is_err(), "cut at {at}");
    }
    let flipped = python("tests/python/flip_evidence.py", &[CHECKER, &file, &cert]).success();
    assert!(
        flipped
            .stdout
            .ends_with(&format!("{} bytes changed\n", whole.len()))
    );

    let short = enterprise.scratch("short.evidence");
    let is_step = |place: &std::ops::Range<usize>| {
        whole[place.clone()].windows(5).any(|it| it == b"\x04B1-2")
    };
    for (kind, place) in records(&whole) {
        if kind == b'A' || (kind == b'F' && is_step(&place)) {
            fs::write(
                &short,
                [&whole[..place.start], &whole[place.end..]].concat(),
            )
            .unwrap();
            let words = if kind == b'A' {
                "is not in the file"
            } else {
                "only 3 are proven here"
            };
            let said = checked(&short, &cert);
            assert!(
                said.code == Some(1) && said.stdout.contains(words),
                "{}",
                said.stdout
            );
        }
    }
    let other = checked(&file, &enterprise.cert());
    assert!(
        other.code == Some(1)
            && other
                .stdout
                .contains("which no certificate that was given has")
    );
}

#[test]
fn an_export_says_only_what_it_can_show() {
    let [plant, _dmz, enterprise] = site();
    let (cert, file) = (plant.cert(), enterprise.scratch("out.evidence"));
    let export = |zone: &Zone, flags: &[&str]| {
        zone.run(&[&["evidence", "export", "--out", &file], flags].concat())
    };
    plant
        .run(&["evidence", "close", "--correlation", "B1"])
        .refused("retains no fact");
    plant.append(lines((1..=5000).map(|number| step("B1", number))));
    wait_for_proven(&enterprise, 5000);
    export(&plant, &["--correlation", "B1"]).refused("exported at its destination");
    export(&enterprise, &["--subject", "nothing"]).refused("no proven fact");
    assert!(!fs::exists(&file).unwrap());
    for flags in [
        &["--correlation", "B1"][..],
        &["--subject", "machine:PlantA/filler-3"],
        &["--since", "1h"],
    ] {
        export(&enterprise, flags).success();
        let said = checked(&file, &cert).success().stdout;
        assert!(
            said.starts_with("PROVEN: 5000 facts") && said.contains("no closing"),
            "{said}"
        );
    }
    export(&enterprise, &["--until", "1h"]).refused("no proven fact");

    plant.ok(&["evidence", "close", "--correlation", "B1"]);
    assert!(
        plant
            .ok(&["evidence", "close", "--correlation", "B1"])
            .stderr
            .contains("already")
    );
    plant.append(lines([step("B1", 5001)]));
    assert_eq!(wait_for_proven(&enterprise, 5001).len(), 5001);
    export(&enterprise, &["--correlation", "B1"]).success();
    assert!(
        checked(&file, &cert)
            .stdout
            .contains("some came after its closing")
    );
    plant.ok(&["evidence", "close", "--correlation", "B1"]);
    export_closed(&enterprise, "B1", &cert);
}

#[test]
fn a_file_past_a_limit_is_refused_before_it_is_read() {
    let zone = Zone::new("PlantA");
    let keys = [(zone.cert(), PublicKey::read(zone.cert().as_ref()).unwrap())];
    for kind in *b"PFE" {
        let start = [file::MAGIC, &file::header(kind, 1 << 40)].concat();
        let endless = std::io::Read::chain(&start[..], std::io::repeat(0));
        let error = check(endless, &keys).err().unwrap().to_string();
        assert!(error.contains("longer than any can be"), "{error}");
    }
    let cert = zone.cert();
    zone.run(&["evidence", "check", &cert, "--cert", &cert])
        .refused("not a whole evidence file");
}

#[test]
fn keys_of_every_kind_that_a_site_ca_issues_can_sign() {
    for kind in [
        &["rsa:2048"][..],
        &["ed25519"],
        &["ec", "-pkeyopt", "ec_paramgen_curve:P-384"],
    ] {
        let (mut plant, mut enterprise) = (Zone::new("PlantA"), Zone::listening("Enterprise"));
        let mut openssl = Command::new("openssl");
        openssl.current_dir(&plant.dir).args([
            "req",
            "-x509",
            "-nodes",
            "-subj",
            "/CN=plant.example",
        ]);
        openssl.args(["-keyout", "zone.key", "-out", "zone.crt", "-newkey"]);
        run(openssl.args(kind), "").success();
        link(&plant, &enterprise);
        plant.start();
        enterprise.start();
        require_evidence(&plant, &enterprise);
        closed_batch(&plant);
        export_closed(&enterprise, "B1", &plant.cert());
    }
}
