//! Who may see the page, and what others' text can do to it.

use bsfg_tests::harness::{Signal, Zone, lines, link};
use serde_json::json;

use super::super::{HOSTILE, http, started, step, with};
use super::{open, paste, serve};

#[test]
fn markup_in_facts_and_names_stays_text() {
    let (mut zone, peer) = (Zone::new("<u>Lab"), Zone::listening("<u>Peer"));
    link(&zone, &peer);
    zone.start();
    let everywhere = json!({
        "subject": HOSTILE, "predicate": HOSTILE, "object": HOSTILE, "correlation_id": HOSTILE, "labels": {"<u>": HOSTILE},
    });
    let fact = with(step(HOSTILE, Some("<u>cause"), "<u>Peer"), everywhere);
    let id = "-<u>no'; exit 3; $(exit 4)";
    let rejection = with(
        fact.clone(),
        json!({"message_id": id, "predicate": "rejected_by"}),
    );
    zone.append(lines([fact, rejection]));
    zone.ok(&["consumer", "add", "<u>mes"]);
    let (_console, page) = open(&zone);
    let spelt_out = r#"<img src=x onerror=alert(1)></svg>\u{1b}[2J\u{9b}31m\u{202e}"\\u{a}"#;
    page.wait_for_text("#recent", spelt_out);
    for selector in ["#summary", "#map", "#concerns", "#backlog", "#storage"] {
        page.wait_for_text(selector, "<u>Peer");
    }
    page.wait_for_text("#consumers", "<u>mes");

    page.click("#recent summary");
    page.click("#recent [open] a[href*=correlation_id]");
    page.wait_for_text(".findings", "<u>cause");
    page.wait_for_text("#outcomes", id);
    page.wait_for_text("#trace .found", spelt_out);
    // A command with this correlation could not be shown as it would run.
    assert_eq!(page.texts("#trace .command"), [""; 0]);

    page.submit("#search input", id);
    let traced = paste(&page, "trace --json -- ").success().json();
    assert_eq!(traced["facts"][0]["message_id"], id);
    let made = page.script("u, main img", "return document.querySelector(selector)");
    assert_eq!((made, page.errors()), (json!(null), json!([])));
}

#[test]
fn nothing_is_served_without_the_token() {
    let zone = started("Lab");
    let console = || serve(&mut zone.command(&["console"]));
    let ((mut first, url), (_second, other_url)) = (console(), console());
    let [(origin, _), (_, other_token)] =
        [&url, &other_url].map(|url| url.trim_end_matches('/').rsplit_once('/').unwrap());
    assert!(origin.starts_with("http://127.0.0.1:"));
    for path in [
        "/",
        "/state",
        "//state",
        &format!("/{other_token}"),
        &format!("/{other_token}/state"),
    ] {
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
