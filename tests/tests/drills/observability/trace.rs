//! What a trace says, and what it refuses to guess.

use bsfg_tests::harness::{Zone, bsfg, free_address, lines, link, run, three_zones, wait_until};
use serde_json::{Value, json};

use super::{HOSTILE, each, started, step, trace, with};

const RELEASE: [&str; 2] = ["--correlation", "release"];

fn transport(zone: &Zone, id: &str) -> Vec<String> {
    let trace = trace(zone, &[id]);
    let fact = trace["facts"]
        .as_array()
        .unwrap()
        .iter()
        .find(|fact| fact["message_id"] == id);
    each(&fact.unwrap()["transport"], "message")
        .into_iter()
        .map(String::from)
        .collect()
}

fn outcome(id: &str, predicate: &str, cause: Option<&str>, to: &str) -> Value {
    with(
        step(id, cause, to),
        json!({"predicate": predicate, "correlation_id": null}),
    )
}

#[test]
fn the_tree_is_right_when_effects_come_first_and_clocks_run_backwards() {
    let zone = started("Lab");
    let facts = [
        ("pack", "fill", 1),
        ("sample", "mix", 2),
        ("fill", "mix", 3),
        ("mix", "weigh", 4),
        ("weigh", "", 5),
    ];
    zone.append(lines(facts.map(|(id, cause, time)| {
        with(
            step(id, Some(cause).filter(|cause| !cause.is_empty()), "Lab"),
            json!({"produced_at_unix_ms": time}),
        )
    })));

    for args in [&RELEASE[..], &["--subject", "batch:B1"], &["mix"]] {
        let facts = &trace(&zone, args)["facts"];
        assert_eq!(
            each(facts, "message_id"),
            ["weigh", "mix", "sample", "fill", "pack"]
        );
        let parents = [0, 1, 2, 3, 4].map(|index| facts[index]["parent"].as_u64());
        assert_eq!(parents, [None, Some(0), Some(1), Some(1), Some(3)]);
    }
    assert_eq!(
        each(&trace(&zone, &["fill"])["facts"], "message_id"),
        ["weigh", "mix", "fill", "pack"]
    );

    let text = zone.ok(&["trace", "mix"]).stdout;
    let tree: Vec<_> = text
        .lines()
        .filter_map(|line| Some(line.split_once("  batch:B1 ")?.0))
        .collect();
    assert_eq!(
        tree,
        ["● weigh", "● mix", "├─● sample", "└─● fill", "  ● pack"]
    );
}

#[test]
fn delivery_is_never_shown_as_an_outcome() {
    let [mut plant, mut dmz, mut enterprise] = three_zones();
    plant.start();
    plant.append(lines([step("fill", None, "Enterprise")]));
    assert_eq!(transport(&plant, "fill"), ["waiting for IDMZ"]);

    dmz.start();
    enterprise.start();
    enterprise.ok(&["consumer", "add", "qa"]);
    enterprise.wait_for_facts(1);
    assert_eq!(transport(&enterprise, "fill"), ["unread by qa"]);
    enterprise.ok(&["confirm", "--consumer", "qa", "1"]);
    assert_eq!(transport(&enterprise, "fill"), ["confirmed by qa"]);
    wait_until("IDMZ's confirmation", || {
        transport(&plant, "fill") == ["committed in IDMZ"]
    });
    assert!(
        plant
            .ok(&["trace", "fill"])
            .stdout
            .contains("batch:B1: no outcome recorded")
    );

    // One answers the fact under another subject; the other names only the subject.
    let accepted = with(
        outcome("yes", "accepted_by", Some("fill"), "PlantA"),
        json!({"subject": "order:7"}),
    );
    enterprise.append(lines([
        accepted,
        outcome("no", "rejected_by", None, "PlantA"),
    ]));
    plant.wait_for_facts(2);
    let trace = trace(&plant, &RELEASE);
    assert_eq!(each(&trace["facts"], "message_id"), ["fill", "yes"]);
    let batch = &trace["subjects"][0];
    assert_eq!(
        each(&batch["outcomes"], "predicate"),
        ["accepted_by", "rejected_by"]
    );
    assert_eq!(batch["conflicting"], true);
}

#[test]
fn a_quarantined_fact_is_never_shown_as_committed() {
    let (mut plant, mut dmz) = (Zone::new("PlantA"), Zone::listening("IDMZ"));
    link(&plant, &dmz);
    dmz.add_absent_device("scale", "PlantA");
    dmz.start();
    plant.start();
    let mut large = step("lost", None, "IDMZ/scale");
    large["object"] = "x".repeat(1024).into();
    plant.append(lines([large, step("next", Some("lost"), "IDMZ")]));
    wait_until("both to be confirmed", || plant.confirmed_by("IDMZ") == 2);

    assert_eq!(
        transport(&plant, "lost"),
        ["quarantined in IDMZ (too_large)"]
    );
    assert_eq!(transport(&plant, "next"), ["committed in IDMZ"]);
    let facts = &trace(&dmz, &["next"])["facts"];
    assert_eq!(each(facts, "message_id"), ["lost", "next"]);
    assert_eq!(each(&facts[0]["transport"], "place"), ["quarantine"]);

    dmz.ok(&["quarantine", "drop", "--all", "--force"]);
    wait_until("the source to be told", || {
        transport(&plant, "lost") == ["quarantined in IDMZ (too_large), and dropped by an operator"]
    });
}

#[test]
fn a_rerouted_fact_is_one_fact_and_is_not_committed_where_it_first_waited() {
    let (mut plant, mut old, new) = (
        Zone::new("PlantA"),
        Zone::listening("Old"),
        Zone::new("New"),
    );
    plant.add_peer(
        &old,
        &[
            "--dial",
            &old.address().to_string(),
            "--behind",
            "Enterprise",
        ],
    );
    old.add_peer(&plant, &[]);
    plant.start();
    plant.append(lines([
        step("moved", None, "Enterprise/QA"),
        step("stays", None, "Old"),
    ]));
    plant.add_peer(
        &new,
        &[
            "--dial",
            &free_address().to_string(),
            "--behind",
            "Enterprise/QA",
        ],
    );
    old.start();
    wait_until("Old's confirmation", || plant.confirmed_by("Old") == 3);

    assert_eq!(
        transport(&plant, "moved"),
        ["waiting for New", "moved when routes changed"]
    );
    assert_eq!(
        transport(&plant, "stays"),
        ["moved when routes changed", "committed in Old"]
    );
}

#[test]
fn missing_causes_cycles_and_shared_ids_are_named() {
    let (mut plant, mut dmz) = (Zone::new("PlantA"), Zone::listening("IDMZ"));
    link(&plant, &dmz);
    dmz.start();
    plant.start();
    plant.append(lines([step("1", None, "IDMZ")]));
    dmz.wait_for_facts(1);
    let facts = [
        ("orphan", "gone"),
        ("hen", "egg"),
        ("egg", "hen"),
        ("reply", "1"),
    ];
    dmz.append(lines(
        facts.map(|(id, cause)| step(id, Some(cause), "IDMZ")),
    ));
    dmz.append(lines([
        step("1", None, "IDMZ"),
        step("outbound", None, "PlantA"),
    ]));

    let trace = trace(&dmz, &RELEASE);
    assert_eq!(
        each(&trace["findings"], "code"),
        ["missing_cause", "cycle", "ambiguous_id"]
    );
    assert!(each(&trace["findings"], "message")[2].ends_with(r#"from "PlantA", "IDMZ""#));
    let facts = trace["facts"].as_array().unwrap();
    let fact = |id: &str| facts.iter().find(|fact| fact["message_id"] == id).unwrap();
    for (id, cause) in [
        ("orphan", "missing"),
        ("hen", "cycle"),
        ("reply", "ambiguous"),
    ] {
        assert_eq!(
            (&fact(id)["cause"], &fact(id)["parent"]),
            (&json!(cause), &Value::Null)
        );
    }
    assert!(
        fact("outbound")["unordered_with"].is_u64() && fact("orphan")["unordered_with"].is_null()
    );
    assert!(
        dmz.ok(&["trace", "--correlation", "release"])
            .stdout
            .contains("unordered")
    );
}

#[test]
fn causes_are_followed_only_so_far_out_of_a_correlation() {
    let zone = started("Lab");
    let batch = |n: u32| {
        with(
            step(&format!("b{n}"), Some(&format!("b{}", n - 1)), "Lab"),
            json!({"correlation_id": format!("c{n}")}),
        )
    };
    zone.append(lines((1..=50).map(batch)));
    let trace = trace(&zone, &["--correlation", "c40"]);
    assert_eq!(
        each(&trace["facts"], "message_id"),
        (20..=40).map(|n| format!("b{n}")).collect::<Vec<_>>()
    );
    assert_eq!(each(&trace["findings"], "code"), ["cause_not_followed"]);
}

#[test]
fn a_sequence_orders_facts_and_shows_its_holes() {
    let zone = started("Lab");
    let facts = [
        ("j", json!(10)),
        ("b", json!(2)),
        ("none", json!(null)),
        ("a", json!(1)),
        ("d", json!(4)),
        ("d2", json!(4)),
    ];
    zone.append(lines(facts.map(|(id, seq)| {
        with(step(id, None, "Lab"), json!({"object": {"seq": seq}}))
    })));
    let trace = trace(&zone, &["--subject", "batch:B1", "--order-by", "/seq"]);
    assert_eq!(
        each(&trace["facts"], "message_id"),
        ["a", "b", "d", "d2", "j", "none"]
    );
    assert_eq!(
        each(&trace["findings"], "message"),
        [
            "/seq skips 3",
            "/seq skips 5 to 9",
            "/seq is 4 in 2 facts",
            "/seq is no whole number in 1 of 6 facts"
        ]
    );
}

#[test]
fn a_chain_100_000_deep_is_traced_from_its_middle() {
    let zone = started("Lab");
    let link = |n: u32| {
        format!(
            r#"{{"message_id":"{n}","causation_id":"{}","subject":"s","predicate":"p","object":0}}"#,
            n - 1
        )
    };
    let chain: Vec<_> = (1..=100_000).map(link).collect();
    run(
        &mut zone.command(&["append", "--to", "Lab"]),
        chain.join("\n"),
    )
    .success();
    let text = zone.ok(&["trace", "50000"]).stdout;
    let ids = text.lines().filter_map(|line| {
        line.strip_prefix("● ")?
            .split(' ')
            .next()?
            .parse::<u32>()
            .ok()
    });
    assert!(ids.eq(1..=100_000));
}

#[test]
fn a_trace_past_its_limit_is_refused() {
    let zone = started("Lab");
    let text = "x".repeat(250 << 10);
    let large = |n| {
        format!(r#"{{"message_id":"{n}","subject":"large","predicate":"p","object":"{text}"}}"#)
            + "\n"
    };
    run(
        &mut zone.command(&["append", "--to", "Lab"]),
        (0..270).map(large).collect::<String>(),
    )
    .success();
    zone.run(&["trace", "--subject", "large"])
        .refused("too_large: a trace holds at most");
    assert_eq!(each(&trace(&zone, &["7"])["facts"], "message_id"), ["7"]);
}

#[test]
fn escapes_in_a_fact_never_reach_the_terminal() {
    let zone = started("Lab");
    let everywhere = json!({"subject": HOSTILE, "predicate": HOSTILE, "object": HOSTILE});
    zone.append(lines([with(
        step(HOSTILE, Some(&HOSTILE[1..]), "Lab"),
        everywhere,
    )]));
    zone.ok(&["consumer", "add", "\u{202e}<b>"]);
    let commands = [
        &["trace", HOSTILE][..],
        &["trace", HOSTILE, "--json"],
        &["status"],
        &["status", "--json"],
    ];
    for command in commands {
        let text = zone.ok(command).stdout;
        assert!(
            text.contains("<b>") && !text.contains(['\u{1b}', '\u{9b}', '\u{202e}']),
            "{text:?}"
        );
    }
    assert_eq!(trace(&zone, &[HOSTILE])["facts"][0]["subject"], HOSTILE);
}

#[test]
fn a_question_without_an_answer_says_so() {
    let zone = started("Lab");
    let nothing = zone
        .run(&["trace", "absent", "--json"])
        .refused("no fact in Lab matches");
    assert_eq!(nothing.json()["facts"], json!([]));
    for usage in [
        &["trace"][..],
        &["trace", "a", "--subject", "b"],
        &["trace", "a", "--order-by", "seq"],
    ] {
        assert_eq!(run(bsfg().args(usage), "").code, Some(2));
    }
}
