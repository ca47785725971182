//! The lists of facts, and the cards about the zone itself.

use bsfg_tests::harness::*;
use serde_json::json;

use super::super::browser::{TAB, WINDOWS};
use super::super::{started, with};
use super::{open, paste};

const IDS: &str = ".facts .what > b";

fn newest_first(numbers: impl DoubleEndedIterator<Item = u64>) -> Vec<String> {
    numbers.rev().map(|number| format!("f-{number}")).collect()
}

#[test]
fn new_facts_undo_no_selection_click_or_focus() {
    let zone = started("Lab");
    let (_console, page) = open(&zone);
    let mut newest = 0;
    // Enough to push every row out of the list.
    let mut flow = || {
        zone.append(facts("f", newest + 1..=newest + 8, "Lab"));
        newest += 8;
        newest_first(newest - 7..=newest)
    };
    page.wait_for_texts(IDS, &flow());

    page.script(
        IDS,
        "getSelection().selectAllChildren(document.querySelector(selector))",
    );
    let next = flow();
    page.wait_for_text("#recent.old .note", "Paused while text is selected");
    assert_eq!(page.script("", "return String(getSelection())"), "f-8");
    page.script("", "getSelection().empty()");
    page.wait_for_texts(IDS, &next);

    page.script(
        "#recent",
        "document.querySelector(selector).scrollIntoView()",
    );
    page.point_at("#recent summary");
    flow();
    page.wait_for_text("#recent .note", "Paused while you point at it");
    page.click("#recent summary");
    page.point_at("#recent h2");
    page.wait_for_text("#recent .note", "Paused while a fact is open");
    page.wait_for_text("#recent [open] dl", "Idf-16");

    page.click("#recent summary");
    page.point_at("#recent h2");
    page.wait_for_text("#recent", "f-24");
    page.script("#storage a", "document.querySelector(selector).focus()");
    page.press(TAB);
    let focused = page.texts(":focus");
    assert!(focused[0].starts_with("f-24"), "{focused:?}");
    flow();
    page.wait_for_text("#recent .note", "Paused while the focus is here");
    assert_eq!(page.texts(":focus"), focused);
}

#[test]
fn facts_are_browsed_with_the_filters_of_the_command_line() {
    let zone = started("Lab");
    // The matches are dense and old, so the search must go far back, and then take shorter steps.
    let numbered = (1..=5000).map(|number| {
        let predicate = if number <= 1000 { "weighed" } else { "measured" };
        let more = json!({"subject": format!("vial:{number}"), "predicate": predicate, "labels": {"line": (number % 2).to_string()}});
        with(fact(&format!("f-{number}"), "Lab"), more)
    });
    zone.append(lines(numbered));
    let (_console, page) = open(&zone);
    page.click("nav [data-view=facts]");
    page.wait_for_texts(IDS, &newest_first(4951..=5000));
    page.submit("#facts-filter [name=predicate]", "weighed");
    page.wait_for_texts(IDS, &newest_first(951..=1000));
    page.click(".pages [data-key=Older]");
    page.wait_for_texts(IDS, &newest_first(901..=950));

    page.submit("#facts-filter [name=subject]", "vial:1?");
    page.wait_for_texts(IDS, &newest_first(10..=19));
    page.submit("#facts-filter [name=subject]:last-child", "vial:777");
    page.wait_for_text(IDS, "f-777");
    page.submit("#facts-filter [name=label]", "line=1");
    let matching = newest_first([11, 13, 15, 17, 19, 777].into_iter());
    page.wait_for_texts(IDS, &matching);
    let mut printed = ids(&paste(&page, " tail ").success().json_lines());
    printed.reverse();
    assert_eq!((printed, page.texts(".pages a")), (matching, Vec::new()));

    page.submit("#facts-filter [name=since]", "0s");
    page.wait_for_text("#facts", "No fact in this log matches");
    page.submit("#facts-filter [name=label]", "line");
    page.wait_for_text("#facts .failure", "is not NAME=VALUE");
}

#[test]
fn a_full_log_a_connector_the_unanswered_and_the_quarantine_each_have_their_place() {
    let (mut plant, mut dmz) = (
        Zone::new("PlantA/packaging-line-8"),
        Zone::listening("IDMZ"),
    );
    link(&plant, &dmz);
    plant.configure("[streams.operational]\ninbox = { max_bytes = \"64 KiB\" }");
    plant.start();
    dmz.start();
    plant.append(facts("f", 1..=2, "IDMZ"));
    dmz.wait_for_facts(2);
    // The plant forgets what it has sent, and sends one id again with another object.
    plant.stop();
    std::fs::remove_dir_all(plant.dir.join("data")).unwrap();
    plant.start_with(&mut plant.command(&["run", "--wiped"]));
    plant.append(lines([
        with(fact("f-1", "IDMZ"), json!({"object": 0})),
        fact("f-3", "IDMZ"),
    ]));
    let (_console, page) = open(&dmz);
    page.click("nav [data-view=quarantine]");
    page.wait_for_text(
        "#quarantine h3",
        "conflicting_duplicate 1 operational fact from PlantA",
    );
    assert_eq!(paste(&page, " show ").success().json()["object"], 0);
    drop(page);

    let (_console, page) = open(&plant);
    page.click("nav [data-view=unanswered]");
    page.wait_for_texts(IDS, &["f-1", "f-3"]);
    let answer = json!({"predicate": "accepted_by", "causation_id": "f-3"});
    dmz.append(lines([with(fact("yes", &plant.name), answer)]));
    page.wait_for_texts(IDS, &["f-1"]);

    page.click("nav [data-view=site]");
    plant.ok(&["consumer", "add", "mes"]);
    plant.try_append(facts("m", 1..=2000, &plant.name), &[]);
    plant.configure("[[inputs]]\nname = 'scale'\nkind = 'folder'\nformat = 'file'\nto = 'IDMZ'\npath = '<b>absent'");
    plant.ok(&["reload"]);
    page.wait_for_text(".verdict.bad", "stream full");
    page.wait_for_text("#connectors", "cannot read <b>absent");
    paste(&page, " connector check ").refused("absent");
    assert!(
        paste(&page, " consumer list")
            .success()
            .stdout
            .contains("mes")
    );
    page.wait_for_text("#consumers th", "mes");
    page.wait_for_text("#storage .gauge", "room for");
    let fill = plant.status()["logs"][0]["fill_percent"].as_f64().unwrap();
    page.wait_for_text(
        "#storage tbody tr:first-child .fill",
        &format!("{fill:.0}%"),
    );
    for window in WINDOWS {
        page.resize(window);
        page.assert_legible();
    }
    assert_eq!(page.errors(), json!([]));
}

#[test]
fn proven_facts_are_marked_and_an_unproven_one_ends_the_green() {
    let (mut plant, mut enterprise) = (Zone::new("PlantA"), Zone::listening("Enterprise"));
    link(&plant, &enterprise);
    plant.start();
    enterprise.start();
    crate::evidence::require_evidence(&plant, &enterprise);
    let (_console, page) = open(&enterprise);
    plant.append(facts("f", 1..=2, "Enterprise"));
    page.wait_for_text("#evidence", "2 proven");
    page.wait_for_text("#recent .marks .badge", "proven");
    super::wait_until_green(&page);

    plant.ok(&["evidence", "sign", "--for", "Enterprise", "--remove"]);
    plant.append(facts("f", 3..=3, "Enterprise"));
    page.wait_for_text("body", "is not proven to be its own");
    page.wait_for_text(".verdict:not(.good)", "");
}
