//! What a relay passes on when a neighbour lies, invents or floods.

use std::collections::{BTreeMap, BTreeSet};

use super::observe::Observed;
use super::report::{Cause, ENTRIES_MAX, Greeting, Report, Summary, Trouble};
use super::sort::{Sorted, sort};
use crate::Layout;
use crate::config::Config;

const RELAY: &str = "zone = 'IDMZ'
peers = [
    {name = 'Enterprise', certs = 'e'},
    {name = 'PlantA', certs = 'a'},
    {name = 'Labs/1', certs = '1'},
    {name = 'Labs/2', certs = '2'},
    {name = 'PlantB', certs = 'b'},
    {name = 'PlantC', certs = 'c', may_send_to = ['Enterprise']},
]";

fn summary() -> Summary {
    Summary {
        version: "1".into(),
        links: 1,
        links_up: 1,
        backlog: 0,
        alerts: Vec::new(),
    }
}

fn at_relay(heard: impl IntoIterator<Item = (&'static str, Report)>) -> Sorted {
    let config = Config::parse("zone".as_ref(), RELAY).unwrap();
    let layout = Layout {
        neighbours: crate::layout::neighbours(&config),
        config,
        streams: Vec::new(),
        keyring: Default::default(),
    };
    let observed = Observed {
        summary: summary(),
        down: BTreeSet::new(),
        gaps: BTreeMap::new(),
        stops: BTreeMap::new(),
        sidings: BTreeMap::new(),
        troubles: Vec::new(),
        heads: Vec::new(),
    };
    let heard = heard.into_iter().map(|(peer, it)| (peer.into(), it));
    sort(&layout, &observed, &heard.collect())
}

fn trouble(at: &str, from: &str, to: &str) -> Trouble {
    Trouble {
        stream: "operational".into(),
        from: from.into(),
        to: to.into(),
        at: at.into(),
        peer: String::new(),
        cause: Cause::Full,
        facts: 1,
        hops: 0,
    }
}

fn of_troubles(troubles: impl IntoIterator<Item = Trouble>) -> Report {
    Report {
        troubles: troubles.into_iter().collect(),
        ..Report::default()
    }
}

fn of_greeting(zone: &str, to: &[(&str, bool)]) -> Report {
    let greeting = Greeting {
        zone: zone.into(),
        to: to.iter().map(|&(to, sees)| (to.into(), sees)).collect(),
        summary: Some(summary()),
        hops: 0,
    };
    Report {
        greetings: vec![greeting],
        ..Report::default()
    }
}

#[test]
fn a_neighbour_is_believed_only_about_its_own_side() {
    for (sender, [at, from, to], told) in [
        ("PlantB", ["PlantB", "PlantB", "Enterprise"], "Enterprise"),
        (
            "Enterprise",
            ["Enterprise", "PlantA", "Enterprise"],
            "PlantA",
        ),
        ("Enterprise", ["Beyond", "PlantA", "Enterprise"], "PlantA"),
        ("PlantB", ["PlantA", "PlantB", "Enterprise"], ""),
        ("PlantB", ["IDMZ", "PlantB", "Enterprise"], ""),
        ("PlantB", ["PlantB", "PlantA", "Enterprise"], ""),
        ("PlantB", ["Nowhere", "Nobody", "Enterprise"], ""),
        ("PlantC", ["PlantC", "PlantC", "PlantA"], ""),
    ] {
        let reports = at_relay([(sender, of_troubles([trouble(at, from, to)]))]).reports;
        let with_troubles = reports.iter().filter(|(_, it)| !it.troubles.is_empty());
        let peers: String = with_troubles.map(|(peer, _)| &**peer).collect();
        assert_eq!(peers, told, "{sender}: {from} to {to} at {at}");
    }
}

#[test]
fn a_greeting_goes_only_where_it_is_addressed_and_a_summary_only_to_alerts_to() {
    let to = [("IDMZ", false), ("PlantA", false), ("PlantB", true)];
    let sorted = at_relay([
        ("Enterprise", of_greeting("Enterprise", &to)),
        ("PlantB", of_greeting("PlantA", &[("Enterprise", true)])),
        ("PlantC", of_greeting("PlantC", &[("PlantA", true)])),
    ]);
    let passed = |peer: &str| {
        let greetings = sorted.reports[peer].greetings.iter();
        let passed = greetings.filter(|it| it.zone != "IDMZ");
        Vec::from_iter(passed.map(|it| (&*it.zone, it.to.len(), it.summary.is_some())))
    };
    assert_eq!(passed("PlantA"), [("Enterprise", 1, false)]);
    assert_eq!(passed("PlantB"), [("Enterprise", 1, true)]);
    assert_eq!(passed("PlantC"), []);
    assert_eq!(passed("Enterprise"), []);
    assert_eq!(sorted.greeted_by, [("Enterprise".into(), None)].into());
}

#[test]
fn a_name_that_covers_others_gives_them_away_only_to_an_outsider_who_may_send_to_them() {
    for (sender, from, is_told) in [
        ("Enterprise", "Enterprise", true),
        ("Labs/1", "Labs/1", false),
        ("PlantC", "PlantC", false),
        ("PlantB", "Invented", false),
    ] {
        let reports = at_relay([(sender, of_greeting(from, &[("Labs", false)]))]).reports;
        let is_passed = reports["Labs/2"].greetings.iter().any(|it| it.zone == from);
        assert_eq!(is_passed, is_told, "{from}");
        assert!(
            !format!("{:?}", reports[sender]).contains("Labs/2"),
            "{from}"
        );
    }
}

#[test]
fn a_flood_from_one_plant_crowds_out_no_other() {
    let invented = |n| trouble("PlantA", &format!("PlantA/{n:0>100}"), "Enterprise");
    let own = trouble("PlantB", "PlantB", "Enterprise");
    let sorted = at_relay([
        ("PlantA", of_troubles((0..ENTRIES_MAX).map(invented))),
        ("PlantB", of_troubles([own])),
    ]);
    let sent = Report::decode(&sorted.reports["Enterprise"].encode()).unwrap();
    assert!(sent.troubles.iter().any(|it| it.from == "PlantB"));
}

#[test]
fn a_report_past_a_limit_or_with_a_bad_name_is_malformed() {
    let good = trouble("A", "A", "B");
    for troubles in [
        vec![good.clone(); ENTRIES_MAX + 1],
        vec![trouble("A\n", "A", "B")],
        vec![trouble("A", &"A".repeat(1000), "B")],
        vec![Trouble { hops: 255, ..good }],
    ] {
        let bytes = postcard::to_stdvec(&of_troubles(troubles)).unwrap();
        assert!(Report::decode(&bytes).is_err());
    }
}
