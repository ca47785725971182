//! The console, as a browser sees it.

use bsfg_tests::harness::{Process, Signal, Zone, facts, lines, link, wait_for};
use serde_json::json;

use super::browser::Browser;
use super::{HOSTILE, http, started, step, with};

/// The running command, and the address that it printed.
fn console(zone: &Zone) -> (Process, String) {
    let console = Process::spawn(&mut zone.command(&["console"]));
    let url = wait_for("the console's address", || {
        Some(console.stdout().split_once('\n')?.0.to_owned())
    });
    (console, url)
}

#[test]
fn the_page_follows_an_outage_and_traces_a_batch() {
    let (mut plant, mut dmz) = (Zone::new("PlantA"), Zone::listening("IDMZ"));
    link(&plant, &dmz);
    plant.configure("[streams.operational]\ninbox = { max_bytes = \"64 KiB\" }");
    plant.start();
    plant.append(lines([
        step("fill", Some("mix"), "IDMZ"),
        step("mix", None, "IDMZ"),
    ]));
    let (_console, url) = console(&plant);
    let page = Browser::open(&url);
    page.wait_for_text("#links .bad", "2 waiting");
    page.wait_for_text("#backlog .legend", "IDMZ 2");

    page.click("#recent a[title=release]");
    page.wait_for_text("#outcomes", "no outcome recorded");
    assert_eq!(page.texts(".fact b"), ["mix", "fill"]);
    assert_eq!(page.texts(".fact .pill"), ["waiting for IDMZ"; 2]);
    assert_eq!(page.texts(".graph path").len(), 1);

    dmz.start();
    dmz.append(r#"{"message_id":"yes","causation_id":"fill","to_zone":"PlantA","subject":"batch:B1","predicate":"accepted_by","object":[1.10,9007199254740993]}"#);
    page.wait_for_text("#links .good", "nothing waiting");
    page.wait_for_text("#recent", "accepted_by");
    page.click("option[value=message_id]");
    page.fill("[name=value]", "yes");
    page.click("#query button");
    page.wait_for_text("#outcomes", "accepted_by [1.10,9007199254740993]");
    assert_eq!(page.texts(".fact b"), ["mix", "fill", "yes"]);

    plant.try_append(facts("m", 1..=2000, "PlantA"), &[]);
    page.wait_for_text("#alerts", "stream_full");
    plant.configure("[[inputs]]\nname = 'scale'\nkind = 'folder'\nformat = 'file'\nto = 'PlantA'\npath = '<b>absent'");
    plant.ok(&["reload"]);
    page.wait_for_text("#connectors", "cannot read <b>absent");
    assert_eq!(page.errors(), json!([]));

    plant.kill();
    page.wait_for_text("#summary", "offline");
    plant.start();
    page.wait_for_text("body:not(.stale) #summary", "alert");
}

#[test]
fn markup_in_facts_and_names_stays_text() {
    let (mut zone, peer) = (Zone::new("<u>Lab"), Zone::listening("<u>Peer"));
    link(&zone, &peer);
    zone.start();
    let everywhere = json!({
        "subject": HOSTILE, "predicate": HOSTILE, "object": HOSTILE, "correlation_id": HOSTILE, "labels": {"<u>": HOSTILE},
    });
    let fact = with(step(HOSTILE, Some("<u>cause"), "<u>Peer"), everywhere);
    zone.append(lines([
        fact.clone(),
        with(
            fact,
            json!({"message_id": "<u>no", "predicate": "rejected_by"}),
        ),
    ]));
    zone.ok(&["consumer", "add", "<u>mes"]);
    let (_console, url) = console(&zone);
    let page = Browser::open(&url);
    let spelt_out = r#"<img src=x onerror=alert(1)></svg>\u{1b}[2J\u{9b}31m\u{202e}"\\u{a}"#;
    page.wait_for_text("#recent", spelt_out);
    page.click("#recent td:last-child a");
    page.wait_for_text("#findings", "<u>cause");
    page.click(".fact");
    page.wait_for_text("#details", spelt_out);

    for (selector, text) in [
        ("h1", "<u>Lab"),
        ("#links", "<u>Peer"),
        ("#logs", "<u>mes"),
        ("#outcomes", "<u>no"),
    ] {
        page.wait_for_text(selector, text);
    }
    assert_eq!(page.texts("u, main img"), [""; 0]);
    assert_eq!(page.errors(), json!([]));
}

#[test]
fn nothing_is_served_without_the_token() {
    let zone = started("Lab");
    let ((mut first, url), (_second, other_url)) = (console(&zone), console(&zone));
    let [(origin, _), (_, other_token)] =
        [&url, &other_url].map(|url| url.trim_end_matches('/').rsplit_once('/').unwrap());
    assert!(origin.starts_with("http://127.0.0.1:"));
    for path in ["/", "/state", "//state", &format!("/{other_token}/state")] {
        assert_eq!(http(&format!("{origin}{path}"), &[]).0, 403, "{path}");
    }
    assert_eq!(http(&format!("{url}state"), &[]).0, 200);
    assert_eq!(
        http(
            &format!("{url}bsfg.v1.OperatorService/Reload"),
            &["--json", "{}"]
        )
        .0,
        404
    );
    first.signal(Signal::INT);
    first.finish().success();
}
