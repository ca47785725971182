//! The search box, and the trace that it shows.

use bsfg_tests::harness::*;
use serde_json::{Value, json};

use super::super::browser::{Browser, ENTER, TAB, WINDOWS};
use super::super::{started, step, with};
use super::{open, paste, serve};

const IDS: &str = ".step .what > b";

fn outcome(id: &str, cause: &str, predicate: &str, object: Value) -> Value {
    with(
        step(id, Some(cause), "Lab"),
        json!({"predicate": predicate, "object": object}),
    )
}

/// Facts `step-1` and so on, each caused by the one before.
fn chain(length: u32) -> impl Iterator<Item = Value> {
    (1..=length).map(|number| {
        let cause = (number > 1).then(|| format!("step-{}", number - 1));
        step(&format!("step-{number}"), cause.as_deref(), "Lab")
    })
}

#[test]
fn an_open_trace_follows_its_facts_and_their_outcome() {
    let (mut plant, mut dmz) = (Zone::new("PlantA"), Zone::listening("IDMZ"));
    link(&plant, &dmz);
    plant.start();
    let (_console, page) = open(&plant);
    page.submit("#search input", "release");
    page.wait_for_text("#trace", "No fact here");
    plant.append(lines([
        step("fill", Some("mix"), "IDMZ"),
        step("mix", None, "IDMZ"),
    ]));
    page.wait_for_texts(IDS, &["mix", "fill"]);
    page.wait_for_text("#outcomes", "no outcome recorded");
    assert_eq!(page.texts(".step .marks"), ["waiting for IDMZ"; 2]);
    page.click(".step summary");

    dmz.start();
    dmz.append(r#"{"message_id":"yes","causation_id":"fill","to_zone":"PlantA","subject":"batch:B1","predicate":"accepted_by","object":[1.10,9007199254740993]}"#);
    page.wait_for_text("#outcomes", "accepted_by [1.10,9007199254740993]");
    page.wait_for_text(".step [open] .marks", "committed in IDMZ");
    assert_eq!(page.texts(IDS), ["mix", "fill", "yes"]);
    assert!(page.texts(":focus")[0].starts_with("mix"));
    assert_eq!(page.errors(), json!([]));
}

#[test]
fn neither_a_large_object_nor_600_subjects_hide_a_rejection() {
    let zone = started("Lab");
    let vial = |number| {
        let subject = json!({"subject": format!("vial:{number}"), "correlation_id": "vials"});
        with(step(&format!("vial-{number}"), None, "Lab"), subject)
    };
    let cracked = outcome("cracked", "vial-590", "rejected_by", json!("a crack"));
    let cracked = with(
        cracked,
        json!({"subject": "vial:590", "correlation_id": "vials"}),
    );
    zone.append(lines((1..=600).map(vial).chain([cracked])));
    zone.append(lines(chain(2).chain([
        outcome(
            "large",
            "step-1",
            "validated_by",
            json!("x".repeat(200_000)),
        ),
        outcome("no", "step-2", "rejected_by", json!("too warm")),
    ])));
    let (_console, page) = open(&zone);

    page.submit("#search input", "release");
    for window in WINDOWS {
        page.resize(window);
        page.wait_in_view("#outcomes summary", "too warm");
    }
    page.click("#outcomes .fact:last-of-type summary");
    page.wait_for_text("#outcomes [open]", "196,002 more characters");
    let height = page.script(
        "html",
        "return document.querySelector(selector).scrollHeight",
    );
    assert!(height.as_u64().unwrap() < 3000, "{height}");
    page.assert_legible();

    page.submit("#search input", "vials");
    page.wait_in_view("#outcomes summary", "a crack");
    assert_eq!(
        page.texts(".tally .badge"),
        ["1 rejected", "599 no outcome recorded"]
    );
    page.wait_for_text("#outcomes .cut", "200 of 600 subjects");
    page.wait_for_text("#trace .cut", "500 of 601 facts");
    assert_eq!(page.texts(IDS).last().unwrap(), "cracked");
    let whole = paste(&page, " trace ").success().json();
    assert_eq!(list(&whole["facts"]).len(), 601);
}

#[test]
fn a_chosen_fact_opens_in_view_by_mouse_by_keyboard_and_by_its_id() {
    let zone = started("Lab");
    zone.append(lines(chain(40)));
    let (_console, page) = open(&zone);
    for window in WINDOWS {
        page.resize(window);
        page.submit("#search input", "release");
        page.wait_for_text(".found", "the correlation");
        page.click(".step:nth-child(35) summary");
        page.wait_in_view(".step [open] dl", "step-35");
        let fields = page.texts(".step [open] dl > div");
        for field in [
            "Subjectbatch:B1",
            "Predicatestep_completed",
            "FromLab",
            "ToLab",
        ] {
            assert!(fields.contains(&field.into()), "{fields:?}");
        }
        page.assert_legible();

        page.press(TAB);
        assert_eq!(page.texts(".step:nth-child(35) dl :focus"), ["step-35"]);
        let reaches_the_next = (0..10).any(|_| {
            page.press(TAB);
            page.texts("summary:focus").concat().starts_with("step-36")
        });
        assert!(reaches_the_next);
        page.press(ENTER);
        page.wait_in_view(".step [open] dl", "Idstep-36");

        page.submit("#search input", "step-30");
        page.wait_in_view(".step.chosen dl", "Idstep-30");
    }
}

#[test]
fn the_search_takes_whatever_is_pasted_and_back_leaves_the_trace() {
    let zone = started("Lab");
    let both = with(
        step("both", None, "Lab"),
        json!({"correlation_id": "both", "subject": "s"}),
    );
    zone.append(lines(chain(3).chain([both])));
    let (_console, url) = serve(&mut zone.command(&["console"]));
    let without_slash = url.trim_end_matches('/');
    let page = Browser::open(&format!("{without_slash}#by=correlation_id&value=batch:B1"));
    page.wait_for_text(".found", "3 facts for the subject batch:B1");

    page.click("nav [data-view=site]");
    page.wait_for_text("#recent", "step-3");
    let stored = &page.texts("#recent time")[0];
    jiff::civil::DateTime::strptime("%F %T", stored).unwrap();
    for (pasted, found) in [
        (" step-2 ", "3 facts for the message id step-2"),
        ("release ", "3 facts for the correlation release"),
        (
            "both",
            "1 fact for the message id both. It is also a correlation",
        ),
    ] {
        page.submit("#search input", pasted);
        page.wait_for_text(".found", found);
        page.back();
        page.wait_for_text("#recent", "step-3");
        assert_eq!(page.texts("#trace, #outcomes"), [""; 0]);
    }
    assert_eq!(page.errors(), json!([]));
}

#[test]
fn an_id_is_selected_with_all_its_spaces() {
    let zone = started("Lab");
    zone.append(lines([step("lot  7", None, "Lab")]));
    let (_console, page) = open(&zone);
    page.submit("#search input", "lot  7");
    page.wait_for_texts(IDS, &["lot  7"]);
    let select = "getSelection().selectAllChildren(document.querySelector(selector));
        return String(getSelection())";
    for place in [IDS, ".step dd", ".found b"] {
        assert_eq!(page.script(place, select), "lot  7");
    }
}

#[test]
fn searches_that_the_user_has_left_do_not_use_up_the_browsers_connections() {
    let mut zone = started("Lab");
    let (_console, page) = open(&zone);
    zone.gateway().signal(Signal::STOP);
    for number in 0..8 {
        page.submit("#search input", &format!("id-{number}"));
    }
    let ask = "return fetch(selector).then((reply) => reply.status)";
    assert_eq!(page.script("icon.svg?again", ask), 200);
    zone.gateway().signal(Signal::CONT);
    page.wait_for_text("#trace", "No fact here");
}
