//! The map of the site, and what the page says to do.

use std::env;
use std::process::Command;

use bsfg_tests::harness::*;
use serde_json::{Value, json};

use super::super::browser::{Browser, WINDOWS};
use super::{open, paste, serve, wait_until_green};
use crate::evidence::require_evidence;

#[test]
fn one_stuck_link_among_eight_comes_first_even_once_acknowledged() {
    let mut hub = Zone::listening("Hub");
    let mut peers: Vec<_> = (1..=8).map(|n| Zone::new(&format!("Peer{n}"))).collect();
    peers.iter().for_each(|peer| link(peer, &hub));
    peers[7].configure("[streams.operational]\ninbox = { max_bytes = \"64 KiB\" }");
    hub.start();
    let (_console, page) = open(&hub);
    // The others have had more waiting than the eighth has left.
    for peer in &peers {
        hub.append(facts("f", 1..=2000, &peer.name));
    }
    page.wait_for_text("#backlog .legend", "3 peers with less");
    peers.iter_mut().for_each(Zone::start);
    hub.wait_for_alert("flow_held");
    page.wait_for_text("#map .group", "7 up");
    hub.ok(&["alert", "ack", "--all"]);

    page.wait_for_text("#concerns", "acknowledged, and still so");
    page.wait_in_view(".verdict.bad", "Peer8 held");
    page.wait_in_view("#map .branch:first-child .node.bad", "Peer8");
    wait_until("the link's count on the map and in the chart", || {
        let waiting = hub.status()["links"][7]["waiting"].to_string();
        let has_it = |text: &String| text.replace(',', "").contains(&waiting);
        let shown = [page.texts("#map .wire.bad"), page.texts("#backlog .legend")];
        waiting != "0" && shown.iter().all(|texts| texts.iter().any(has_it))
    });
    assert_eq!(page.errors(), json!([]));
}

#[test]
fn a_stopped_neighbour_comes_with_the_remedy_of_status_and_commands_that_work() {
    let (mut plant, mut dmz) = (Zone::new("PlantA"), Zone::listening("It's $(the) DMZ"));
    link(&plant, &dmz);
    dmz.start();
    plant.start();
    let mut from_its_folder = bsfg();
    let (_console, url) = serve(from_its_folder.arg("console").current_dir(&plant.dir));
    let page = Browser::open(&url);
    wait_until_green(&page);

    dmz.stop();
    page.wait_for_text(".verdict.bad", "DMZ down");
    let ping = paste(&page, " ping ");
    assert!(ping.stdout.contains("is down"), "{ping:?}");

    plant.wait_for_alert("stalled");
    let advice = page.wait_for_text(".advice", "check the peer");
    assert!(plant.ok(&["status"]).stdout.contains(&advice));
    page.click(".concern summary");
    page.wait_for_text(".command small", "mends nothing");
    paste(&page, " alert ack ").success();
    page.wait_for_text(".concern.bad", "acknowledged");
    page.wait_for_text(".verdict.bad", "DMZ down");

    dmz.start();
    wait_until_green(&page);
}

/// `tests/long/hundred-plants` asks for more.
fn plant_count() -> usize {
    env::var("BSFG_CONSOLE_PLANTS").map_or(15, |count| count.parse().unwrap())
}

/// Enterprise, a DMZ and the plants, all running. Enterprise has not been told of the last plant.
fn many_plants() -> (Zone, Zone, Vec<Zone>) {
    let (mut enterprise, mut dmz) = (Zone::new("Enterprise"), Zone::listening("IDMZ"));
    let address = dmz.address().to_string();
    let plant = |number| {
        let name = format!("Europe/North-Rhine-Westphalia/packaging-line-{number}");
        let plant = Zone::init(&name, None, &["--alerts-to", "Enterprise"]);
        plant.add_peer(&dmz, &["--dial", &address, "--behind", "Enterprise"]);
        dmz.add_peer(&plant, &[]);
        plant
    };
    let mut plants: Vec<_> = (1..=plant_count()).map(plant).collect();
    let known = plants[..plants.len() - 1].iter();
    let flags = known.flat_map(|plant| ["--behind", &plant.name]);
    enterprise.add_peer(&dmz, &flags.chain(["--dial", &address]).collect::<Vec<_>>());
    dmz.add_peer(&enterprise, &[]);
    let zones = [&mut dmz, &mut enterprise].into_iter();
    zones.chain(&mut plants).for_each(Zone::start);
    (enterprise, dmz, plants)
}

/// Each zone's name, whether it is reachable, what waits, its version and its alerts, by name.
fn fleet_in_status(zone: &Zone) -> Vec<Vec<String>> {
    let table = zone.ok(&["status", "--fleet"]).stdout;
    let rows = table.lines().skip(1).map(|line| {
        let cells: Vec<_> = line
            .split("  ")
            .map(str::trim)
            .filter(|it| !it.is_empty())
            .collect();
        [0, 1, 3, 4, 5].map(|column| cells[column].into()).to_vec()
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort();
    rows
}

fn fleet_on_page(page: &Browser) -> Value {
    let body = "return [...document.querySelectorAll(selector)]
        .map(({ cells }) => [0, 2, 4, 5, 6].map((at) => cells[at].textContent.replace('–', '-').replace(/(\\d),/g, '$1')))
        .sort(([a], [b]) => (a < b ? -1 : 1))";
    page.script("#zones tbody tr", body)
}

#[test]
fn a_held_plant_and_a_silent_one_are_named_in_the_first_screen_among_many() {
    let (enterprise, _dmz, mut plants) = many_plants();
    let (_console, page) = open(&enterprise);
    let (held, mut silent) = (plants.pop().unwrap(), plants.pop().unwrap());
    page.wait_for_text("#map .group", &format!("{} reachable", plants.len() + 1));
    silent.stop();
    held.append(facts("f", 1..=1500, "Enterprise"));
    let route = [&held.name, "IDMZ1,500 held", "Enterprise"];
    page.wait_for_texts("#map .flow[aria-label^=operational] li", &route);

    for window in WINDOWS {
        page.resize(window);
        page.wait_in_view(".verdict.bad span", &format!("{} held", held.name));
        page.wait_in_view(".verdict.bad span", &format!("{} silent", silent.name));
        page.wait_in_view("#map .beyond > :first-child .name", &held.name);
        page.wait_for_text("#map .beyond > :nth-child(2) .node.bad", &silent.name);
        page.assert_legible();
    }
    page.click("#map .group summary");
    wait_until("the others' names", || {
        page.texts("#map .chip.good").len() == plants.len()
    });
    page.assert_legible();

    page.click("#map .chip:last-child a");
    page.wait_in_view("#zones .chosen", &plants.last().unwrap().name);
    assert_eq!(fleet_in_status(&enterprise).len(), plant_count() + 1);
    wait_until("the page to agree with status", || {
        fleet_on_page(&page) == json!(fleet_in_status(&enterprise))
    });
    for window in WINDOWS {
        page.resize(window);
        page.assert_legible();
    }

    page.back();
    paste(&page, " peer set ").success();
    enterprise.wait_for_facts(1500);
    silent.start();
    wait_until_green(&page);
    assert_eq!(page.errors(), json!([]));
}

#[test]
fn a_devices_link_is_shown_down_and_then_up() {
    let mut plant = Zone::new("PlantA");
    let (address, block) = (free_address().to_string(), plant.scratch("filler"));
    let flags = ["--dial", &address, "--to", "PlantA", "--out", &block];
    plant.ok(&[&["device", "add", "filler-3"][..], &flags].concat());
    plant.start();
    plant.append(facts("open", 1..=2, "PlantA/filler-3"));
    let (_console, page) = open(&plant);
    page.wait_for_text(".verdict.bad", "PlantA/filler-3 down");
    page.wait_for_text("#map .wire.broken", "2 waiting");
    page.wait_for_text("#map .node.bad", "device");
    let ping = paste(&page, " ping ");
    assert!(ping.stdout.contains("is down"), "{ping:?}");

    let mut node = Command::new(binary("bsfg-edge"));
    node.args(["--provision", &block, "--flash", &format!("{block}.img")]);
    let _node = Process::spawn(node.args(["--size-mib", "1", "--listen", &address]));
    wait_until_green(&page);
    page.wait_for_text("#map .wire.good", "nothing waiting");
    page.wait_for_text("#map .node.good", "device");
}

#[test]
fn a_fact_without_proof_is_named_as_that_and_drawn_along_the_way_that_it_came() {
    let mut zones = three_zones();
    zones.iter_mut().for_each(Zone::start);
    let [plant, _dmz, enterprise] = &zones;
    require_evidence(plant, enterprise);
    let (_console, page) = open(enterprise);
    page.wait_for_text("#evidence th", "Tail");
    plant.ok(&["evidence", "sign", "--for", "Enterprise", "--remove"]);
    plant.append(facts("unsigned", 1..=1, "Enterprise"));

    let operational = "#map .flow[aria-label^=operational] li";
    let route = ["PlantA", "IDMZ", "Enterprise1 quarantined"];
    page.wait_for_texts(operational, &route);
    page.wait_for_text(".verdict.bad", "PlantA unproven");
    page.click("nav [data-view=quarantine]");
    page.wait_for_text("#quarantine", "quarantine list");
    assert!(!page.texts("#quarantine")[0].contains("retry --all"));
    drop(page);

    let (_console, page) = open(plant);
    page.wait_for_texts(operational, &route);
    page.wait_for_text(".verdict.bad", "Enterprise quarantined");
}
