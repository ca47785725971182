//! What Enterprise makes of a relay that invents, alters, drops, reorders and replays.

use bsfg_core::fact::Draft;
use bsfg_tests::harness::*;

use super::liar::Liar;
use super::{counts, step, wait_for_counts};

fn with_liar() -> (Zone, Liar, Zone) {
    let [mut plant, dmz, mut enterprise] = three_zones();
    // The liar does not follow a change of transport.
    plant.set("transport = 'quic'");
    enterprise.set("transport = 'quic'");
    plant.ok(&["evidence", "sign", "--for", "Enterprise"]);
    enterprise.ok(&[
        "evidence",
        "trust",
        "PlantA",
        "--cert",
        &plant.cert(),
        "--force",
    ]);
    plant.start();
    enterprise.start();
    let mut liar = Liar::start(&dmz);
    let first = liar.take(1);
    liar.give(&first);
    (plant, liar, enterprise)
}

/// Appends steps in one call, and gives their manifest and them.
fn run_of(plant: &Zone, liar: &mut Liar, numbers: std::ops::RangeInclusive<u64>) -> Vec<Vec<u8>> {
    let file = plant.scratch("steps.jsonl");
    std::fs::write(
        &file,
        lines(numbers.clone().map(|number| step("B1", number))),
    )
    .unwrap();
    plant.ok(&["append", &file]);
    liar.take(1 + numbers.count())
}

fn forged(id: &str, from: &str) -> Vec<u8> {
    let mut draft = Draft::new(id, "s", "p", "1");
    (draft.from_zone, draft.to_zone, draft.correlation_id) =
        (Some(from), Some("Enterprise"), Some("B1"));
    draft
        .encode(&mut [0; 200], &mut [])
        .unwrap()
        .as_bytes()
        .into()
}

fn replaced(bytes: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let at = bytes.windows(old.len()).rposition(|it| it == old).unwrap();
    [&bytes[..at], new, &bytes[at + old.len()..]].concat()
}

fn message(zone: &Zone, code: &str) -> String {
    zone.wait_for_alert(code);
    let status = zone.status();
    let alert = list(&status["alerts"]).iter().find(|it| it["code"] == code);
    text(&alert.unwrap()["message"]).into()
}

#[test]
fn invented_and_altered_facts_are_quarantined_and_the_true_ones_still_arrive() {
    let (plant, mut liar, enterprise) = with_liar();
    let run = run_of(&plant, &mut liar, 1..=3);
    let lies = [
        forged("B1-`reboot`", "PlantA"),
        forged("B1-9", "PlantA/scale"),
        replaced(&run[1], b"filler-3", b"filler-4"),
        replaced(&run[0], b"B1-2", b"B1-7"),
    ];
    liar.give(
        [&run[0]]
            .into_iter()
            .chain(&lies)
            .chain(&run[1..])
            .chain(&run),
    );
    // The fourth lie is a manifest, and no fact.
    wait_for_counts(&enterprise, [3, 3, 0, 0]);
    let facts = enterprise.tail(&[]);
    assert_eq!(ids(&facts), numbered("B1", 1..=3));
    assert!(
        facts
            .iter()
            .all(|it| it["proven"] == true && it["late"].is_null())
    );
    let said = message(&enterprise, "unproven");
    assert!(
        said.contains("\"B1-9\"") && !said.contains("`reboot`"),
        "{said}"
    );

    let retried = enterprise.run(&["quarantine", "retry", "--all"]);
    assert!(
        retried.code == Some(1) && enterprise.tail(&[]) == facts,
        "{}",
        retried.stderr
    );
    let trace = enterprise.ok(&["trace", "--correlation", "B1"]).stdout;
    assert_eq!(trace.matches("proven by its origin").count(), 3, "{trace}");
    assert_eq!(trace.matches("(unproven)").count(), 3, "{trace}");
}

#[test]
fn lies_are_caught_in_a_backlog_too_whose_pages_are_checked_ahead() {
    let (plant, mut liar, enterprise) = with_liar();
    let mut run = run_of(&plant, &mut liar, 1..=1500);
    let has = |bytes: &[u8], word: &[u8]| bytes.windows(word.len()).any(|it| it == word);
    let is_step = |bytes: &&Vec<u8>| has(bytes, b"filler-3");
    while run.iter().filter(is_step).count() < 1500 {
        run.extend(liar.take(1));
    }
    let manifest = 500 + run[500..].iter().position(|it| !is_step(&it)).unwrap();
    let lies = [
        replaced(&run[manifest], b"B1-", b"B2-"),
        replaced(&run[manifest + 1], b"filler-3", b"filler-4"),
    ];
    run.splice(manifest + 1..manifest + 1, lies);
    liar.give(&run);
    wait_for_counts(&enterprise, [1500, 1, 0, 0]);
    let facts = enterprise.tail(&[]);
    assert_eq!(ids(&facts), numbered("B1", 1..=1500));
    assert!(facts.iter().all(|it| it["proven"] == true));
    // The manifests of one batch share a seed, and each must still have stored its own proof.
    let file = enterprise.scratch("B1.evidence");
    enterprise.ok(&["evidence", "export", "--correlation", "B1", "--out", &file]);
    let report = enterprise
        .run(&[
            "evidence",
            "check",
            &file,
            "--cert",
            &plant.cert(),
            "--json",
        ])
        .json();
    assert_eq!(
        (&report["proven"], list(&report["facts"]).len()),
        (&true.into(), 1500)
    );
}

#[test]
fn a_forged_manifest_raises_the_alert_but_is_not_counted_as_a_fact() {
    let (plant, mut liar, enterprise) = with_liar();
    let run = run_of(&plant, &mut liar, 1..=2);
    let wait_for_words = |words: &str| {
        wait_until(words, || {
            message(&enterprise, "unproven").starts_with(words)
        });
    };
    liar.give([&replaced(&run[0], b"B1-2", b"B1-7")]);
    wait_for_words("1 operational manifest in the name of \"PlantA\" is not proven");
    liar.give([&run[1]]);
    wait_for_words("1 operational fact in the name of \"PlantA\" is not proven");
    assert_eq!(counts(&enterprise)[1], 1);
}

#[test]
fn a_dropped_fact_is_a_gap_until_it_comes_and_is_then_marked_late() {
    let (plant, mut liar, mut enterprise) = with_liar();
    let run = run_of(&plant, &mut liar, 1..=3);
    liar.give([&run[0], &run[1], &run[3]]);
    let said = message(&enterprise, "gap");
    assert!(
        said.starts_with("1 operational fact that \"PlantA\" has signed has not")
            && said.contains("\"B1-2\""),
        "{said}"
    );
    liar.give([&run[2]]);
    wait_for_counts(&enterprise, [3, 0, 0, 0]);
    let facts = enterprise.tail(&[]);
    assert_eq!(ids(&facts), ["B1-1", "B1-3", "B1-2"]);
    assert!(facts[2]["late"] == true && facts[1]["late"].is_null());
    wait_until("the gap to clear", || {
        !enterprise.alerts().contains(&"gap".into())
    });

    let [lost, next] = [4..=5, 6..=6].map(|numbers| run_of(&plant, &mut liar, numbers));
    liar.give(&next);
    wait_for_counts(&enterprise, [4, 0, 2, 0]);
    enterprise.wait_for_alert("gap");
    enterprise.ok(&["alert", "ack", "gap"]);
    liar.give(&lost);
    wait_for_counts(&enterprise, [6, 0, 0, 0]);
    enterprise.kill_and_restart();
    assert_eq!(counts(&enterprise), serde_json::json!([6, 0, 0, 0]));
}

#[test]
fn facts_without_their_manifest_wait_in_quarantine_until_it_comes() {
    let (plant, mut liar, enterprise) = with_liar();
    let run = run_of(&plant, &mut liar, 1..=2);
    liar.give(&run[1..]);
    enterprise.wait_for_alert("unproven");
    assert!(enterprise.tail(&[]).is_empty());
    liar.give(&run[..1]);
    wait_for_counts(&enterprise, [2, 0, 0, 0]);
    assert_eq!(ids(&enterprise.tail(&[])), numbered("B1", 1..=2));
}

#[test]
fn a_cut_tail_is_a_gap_though_nothing_follows_it() {
    let (plant, mut liar, mut enterprise) = with_liar();
    let run = run_of(&plant, &mut liar, 1..=2);
    liar.give(&run);
    run_of(&plant, &mut liar, 3..=5);
    assert!(message(&enterprise, "gap").starts_with("3 operational"));
    wait_for_counts(&enterprise, [2, 0, 0, 3]);
    enterprise.ok(&["alert", "ack", "gap"]);
    enterprise.kill_and_restart();
    assert_eq!(counts(&enterprise), serde_json::json!([2, 0, 0, 0]));
}
