//! Publishing to a broker that refuses some facts, or is slow to reach.

use bsfg_tests::proxy::{Proxy, Shape};

use super::*;

const BY_ID: &[&str] = &["--topic", "facts/{message_id}"];

fn padded(id: &str, bytes: usize) -> Value {
    let mut fact = fact(id, "PlantA");
    fact["object"] = "x".repeat(bytes).into();
    fact
}

/// Without a limit on its queues, Mosquitto 2.0.11 hangs up after each refusal.
fn refusing(setting: &str) -> Broker {
    Broker::start(&format!(
        "allow_anonymous true\nmax_queued_messages 1000\n{setting}"
    ))
}

fn with_access_list(zone: &Zone, rules: &str) -> Broker {
    let path = zone.scratch("acl");
    fs::write(&path, rules).unwrap();
    refusing(&format!("acl_file {path}"))
}

fn cursor(zone: &Zone) -> u64 {
    let status = zone.status();
    let mut consumers = list(&status["logs"])
        .iter()
        .flat_map(|log| list(&log["consumers"]));
    consumers
        .find(|it| it["name"] == "office")
        .map_or(0, |it| it["cursor"].as_u64().unwrap())
}

/// The ids of the facts that `subscriber` has had, once `last` is among them.
fn received(subscriber: &Process, last: &str) -> Vec<String> {
    wait_for("the last fact at the subscriber", || {
        let output = subscriber.stdout();
        let facts = Vec::from_iter(
            output
                .lines()
                .filter_map(|it| serde_json::from_str(it).ok()),
        );
        Some(ids(&facts)).filter(|ids| ids.iter().any(|id| id == last))
    })
}

/// Publishes seven facts, of which `broker` refuses the fourth. Gives the ids that came through it.
fn publish_past_a_refusal(
    zone: &Zone,
    broker: &Broker,
    flags: &[&str],
    reason: &str,
) -> Vec<String> {
    let subscriber = broker.subscribe("facts/#", &[]);
    zone.append(
        facts("m", 1..=3, "PlantA") + &lines([padded("odd", 5_000)]) + &facts("m", 4..=6, "PlantA"),
    );
    let _adapter = Process::spawn(outbound(zone, &broker.url(), BY_ID).args(flags));

    wait_until("the last confirmation", || cursor(zone) == 7);
    zone.wait_for_alert("quarantined");
    let rows = quarantine(zone);
    assert!(
        rows.len() == 1 && rows[0].contains(reason) && rows[0].trim_end().ends_with("odd"),
        "{rows:?}"
    );
    received(&subscriber, "m-6")
}

#[test]
fn a_fact_that_the_access_list_forbids_is_quarantined() {
    let zone = running();
    let broker = with_access_list(&zone, "topic deny facts/odd\ntopic readwrite facts/#\n");
    assert_eq!(
        publish_past_a_refusal(&zone, &broker, &[], "not authorised"),
        numbered("m", 1..=6)
    );
}

#[test]
fn a_fact_over_the_message_size_limit_is_quarantined() {
    let broker = refusing("message_size_limit 2000");
    assert_eq!(
        publish_past_a_refusal(&running(), &broker, &[], "too large"),
        numbered("m", 1..=6)
    );
}

#[test]
fn a_fact_over_the_packet_size_limit_is_quarantined() {
    let broker = refusing("max_packet_size 2000");
    assert_eq!(
        publish_past_a_refusal(&running(), &broker, &[], "2000"),
        numbered("m", 1..=6)
    );
}

#[test]
fn the_old_version_shows_a_notice_and_still_isolates_an_oversized_fact() {
    let (zone, broker) = (running(), refusing("max_packet_size 2000"));
    let mut arrived = publish_past_a_refusal(&zone, &broker, &["--protocol", "3.1.1"], "too large");
    wait_for_old_version_notice(&zone);
    // The first hang-up may swallow the acknowledgements of the three facts before it.
    assert!(arrived.len() <= 9, "{arrived:?}");
    arrived.sort();
    arrived.dedup();
    assert_eq!(arrived, numbered("m", 1..=6));
}

#[test]
fn a_forbidden_constant_topic_fails_the_connector_and_confirms_nothing() {
    let zone = running();
    let broker = with_access_list(&zone, "topic read facts/#\n");
    zone.append(facts("m", 1..=3, "PlantA"));
    run(
        &mut outbound(&zone, &broker.url(), &["--topic", "facts/all"]),
        "",
    )
    .refused("not authorised");
    zone.wait_for_alert("connector_stopped");
    assert_eq!((cursor(&zone), quarantine(&zone).len()), (0, 0));
}

#[test]
fn more_than_ten_refusals_in_a_row_fail_the_connector() {
    let mut zone = Zone::new("PlantA");
    let broker = with_access_list(&zone, "topic read facts/#\n");
    zone.configure(&format!(
        "[[outputs]]\nname = 'office'\nkind = 'mqtt'\nbroker = '{}'\ntopic = 'facts/{{message_id}}'",
        broker.url()
    ));
    zone.start();
    zone.append(facts("m", 1..=30, "PlantA"));
    wait_for_alert_saying(&zone, "connector_stopped", "m-11");
    assert_eq!((cursor(&zone), quarantine(&zone).len()), (10, 10));
}

#[test]
fn large_facts_on_a_slow_link_are_confirmed_as_they_go_and_none_repeats() {
    let (zone, broker) = (running(), Broker::open());
    let slow = Shape {
        bits_per_second: Some(256_000),
        ..Shape::default()
    };
    let proxy = Proxy::start(broker.address, slow);
    let subscriber = broker.subscribe("facts/#", &[]);
    let all = numbered("m", 1..=200);
    zone.append(lines(all.iter().map(|id| padded(id, 20_000))));
    let _adapter = Process::spawn(&mut outbound(
        &zone,
        &format!("mqtt://{}", proxy.address()),
        BY_ID,
    ));

    wait_until("some to be confirmed", || (1..200).contains(&cursor(&zone)));
    proxy.set(Shape::default());
    wait_until("the last confirmation", || cursor(&zone) == 200);
    assert_eq!(received(&subscriber, "m-200"), all);
    assert_eq!(proxy.connections(), 1);
}

#[test]
fn a_subjects_path_gives_several_levels() {
    let (zone, broker) = (running(), Broker::open());
    let subscriber = broker.subscribe("site/#", &["-F", "%t", "-C", "1"]);
    zone.append(facts("m", 1..=1, "PlantA"));
    let flags = ["--topic", "site/{subject.kind}/{subject.path}"];
    let _adapter = Process::spawn(&mut outbound(&zone, &broker.url(), &flags));
    assert_eq!(subscriber.finish().stdout, "site/machine/PlantA/filler-3\n");
}
