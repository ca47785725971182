//! Edge nodes against a real gateway.

mod board;
mod firmware;
mod instruments;
mod library;

use std::fs;
use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use bsfg_tests::harness::{
    self, Process, Zone, fact, facts, free_address, ids, lines, numbered, wait_for, wait_until,
};
use serde_json::{Value, json};

/// A Linux node of `zone`, whose files are in the zone's scratch folder.
struct Node {
    name: String,
    address: SocketAddr,
}

impl Node {
    fn add(zone: &Zone, name: &str, flags: &[&str]) -> Self {
        let address = free_address();
        let (dial, out) = (address.to_string(), zone.scratch(name));
        zone.ok(&[
            &[
                "device", "add", name, "--dial", &dial, "--to", &zone.name, "--out", &out,
            ],
            flags,
        ]
        .concat());
        Self {
            name: name.into(),
            address,
        }
    }

    fn command(&self, zone: &Zone) -> Command {
        let block = zone.scratch(&self.name);
        let mut command = Command::new(harness::binary("bsfg-edge"));
        command.args([
            "--provision",
            &block,
            "--flash",
            &format!("{block}.img"),
            "--size-mib",
            "1",
        ]);
        command.args(["--listen", &self.address.to_string()]);
        command
    }

    fn start(&self, zone: &Zone) -> Process {
        Process::spawn(&mut self.command(zone))
    }
}

#[track_caller]
fn ask(node: &mut Process, request: Value) -> Value {
    let before = node.stdout().len();
    writeln!(node.stdin(), "{request}").unwrap();
    wait_for("a reply", || {
        node.stdout()[before..]
            .strip_suffix('\n')
            .map(|reply| serde_json::from_str(reply).unwrap())
    })
}

#[track_caller]
fn wait_for_commands(node: &mut Process) -> Vec<String> {
    wait_for("a command", || {
        Some(ids(ask(node, json!({"op": "fetch"}))["facts"]
            .as_array()
            .unwrap()))
        .filter(|ids| !ids.is_empty())
    })
}

fn link_of(zone: &Zone, device: &str) -> Value {
    let status = zone.status();
    let links = status["links"].as_array().unwrap();
    links
        .iter()
        .find(|link| link["peer"] == device)
        .unwrap()
        .clone()
}

#[test]
fn a_device_added_to_a_running_gateway_exchanges_facts_through_restarts_of_both() {
    let mut plant = Zone::new("PlantA");
    plant.start();
    let device = Node::add(&plant, "filler-3", &[]);
    let node = Process::with_input(&mut device.command(&plant), facts("m", 1..=300, "PlantA"));
    plant.wait_for_facts(1);
    plant.kill_and_restart();
    node.kill();

    let mut node = device.start(&plant);
    node.stdin()
        .write_all(facts("m", 1..=300, "PlantA").as_bytes())
        .unwrap();
    let arrived = plant.wait_for_facts(300);
    assert_eq!(ids(&arrived), numbered("m", 1..=300));
    assert_eq!(arrived[0]["from_zone"], "PlantA/filler-3");
    wait_until("every reply", || node.stdout().lines().count() == 300);

    plant.append(facts("open", 1..=1, "PlantA/filler-3"));
    assert_eq!(wait_for_commands(&mut node), ["open-1"]);
    wait_until("the link in status", || {
        let link = link_of(&plant, "PlantA/filler-3");
        link["kind"] == "device" && link["transport"] == "tcp"
    });
    assert_eq!(plant.alerts(), [""; 0]);
}

#[test]
fn a_gateway_signs_for_its_devices_and_reports_how_far_they_have_got() {
    let mut zones = harness::three_zones();
    zones.iter_mut().for_each(Zone::start);
    let [plant, _dmz, enterprise] = &zones;
    crate::evidence::require_evidence(plant, enterprise);
    let device = Node::add(plant, "scale", &[]);
    let _node = Process::with_input(&mut device.command(plant), facts("m", 1..=1, "Enterprise"));
    assert_eq!(enterprise.wait_for_facts(1)[0]["proven"], true);
    wait_until("the head of the device's flow", || {
        let row = &enterprise.status()["evidence"][0];
        row["proven"] == 1 && row["tail_proven"] == true
    });
}

#[test]
fn a_replaced_key_cuts_the_old_block_off_and_the_new_one_keeps_the_outbox() {
    let mut plant = Zone::new("PlantA");
    let device = Node::add(&plant, "filler-3", &[]);
    plant.start();
    let mut node = device.start(&plant);
    node.wait_for_stderr("linked to the gateway");

    plant.ok(&[
        "device",
        "replace",
        "filler-3",
        "--out",
        &plant.scratch("filler-3"),
    ]);
    node.wait_for_stderr("different key");
    wait_until("the reason in status", || {
        link_of(&plant, "PlantA/filler-3")["last_error"]
            .to_string()
            .contains("different key")
    });
    assert_eq!(ask(&mut node, fact("kept", "PlantA"))["status"], "appended");
    assert_eq!(fs::read_dir(plant.dir.join("devices")).unwrap().count(), 1);
    assert_eq!(plant.tail(&[]).len(), 0);

    node.kill();
    let _node = device.start(&plant);
    assert_eq!(ids(&plant.wait_for_facts(1)), ["kept"]);
}

#[test]
fn a_replacement_board_is_not_sent_old_commands() {
    let mut plant = Zone::new("PlantA");
    let device = Node::add(&plant, "filler-3", &[]);
    plant.start();
    let old = device.start(&plant);
    plant.append(facts("old", 1..=3, "PlantA/filler-3"));
    wait_until("the confirmation", || {
        plant.confirmed_by("PlantA/filler-3") == 3
    });
    old.kill();

    fs::remove_file(plant.scratch("filler-3.img")).unwrap();
    plant.ok(&[
        "device",
        "replace",
        "PlantA/filler-3",
        "--out",
        &plant.scratch("filler-3"),
    ]);
    plant.append(facts("new", 1..=1, "PlantA/filler-3"));
    assert_eq!(wait_for_commands(&mut device.start(&plant)), ["new-1"]);
    plant.wait_for_alert("gap");
}

#[test]
fn a_device_gets_only_small_facts_from_the_zones_that_it_accepts() {
    let (mut plant, mut office) = (Zone::new("PlantA"), Zone::listening("Office"));
    harness::link(&plant, &office);
    let (closed, open) = (
        Node::add(&plant, "closed", &[]),
        Node::add(&plant, "open", &["--accept-from", "Office"]),
    );
    plant.start();
    office.start();
    let (mut closed, mut open) = (closed.start(&plant), open.start(&plant));

    let mut large = fact("large", "PlantA/open");
    large["object"] = "x".repeat(1_024).into();
    plant
        .try_append(lines([large.clone()]), &[])
        .refused("at most 1024 bytes");
    office.append(lines([
        fact("uninvited", "PlantA/closed"),
        large,
        fact("invited", "PlantA/open"),
    ]));
    assert_eq!(wait_for_commands(&mut open), ["invited"]);
    plant.append(lines([fact("local", "PlantA/closed")]));
    assert_eq!(wait_for_commands(&mut closed), ["local"]);
    let quarantine = plant.ok(&["quarantine", "list"]).stdout;
    assert!(quarantine.contains("too_large"), "{quarantine}");
    wait_until("the hold", || {
        office.ok(&["hold", "list"]).stdout.contains("accept_from")
    });
}

#[test]
fn a_refused_change_leaves_no_device_key_or_block_behind() {
    let plant = Zone::new("PlantA");
    let device = Node::add(&plant, "filler-3", &[]);
    let (block, other) = (plant.scratch("filler-3"), plant.scratch("other"));
    assert_eq!(
        fs::metadata(&block).unwrap().permissions().mode() & 0o777,
        0o600
    );
    let (taken, free) = (device.address.to_string(), free_address().to_string());
    let add = |name, dial, out, flags: &[&str]| {
        plant.run(
            &[
                &[
                    "device", "add", name, "--dial", dial, "--to", "PlantA", "--out", out,
                ],
                flags,
            ]
            .concat(),
        )
    };
    add("filler-3", &free, &other, &[]).refused("already a device");
    add("capper", &taken, &other, &[]).refused("already on that line");
    add("capper", &free, &block, &[]).refused("not this device's block");
    add("capper", &free, &other, &["--baud", "300"]).refused("9600 to 1000000 baud");
    add("capper", &free, &other, &["--stream", "nowhere"]).refused("nowhere");
    assert!(!fs::exists(&other).unwrap());
    assert_eq!(fs::read_dir(plant.dir.join("devices")).unwrap().count(), 1);
    assert_eq!(plant.ok(&["device", "list"]).stdout.lines().count(), 2);
}

#[test]
fn a_device_with_facts_waiting_is_removed_only_by_force() {
    let mut plant = Zone::new("PlantA");
    Node::add(&plant, "filler-3", &[]);
    plant.start();
    plant.append(facts("open", 1..=2, "PlantA/filler-3"));
    plant
        .run(&["device", "remove", "filler-3"])
        .refused("--force");
    plant.ok(&["device", "remove", "filler-3", "--force"]);
    assert_eq!(fs::read_dir(plant.dir.join("devices")).unwrap().count(), 0);
    plant
        .run(&["device", "remove", "filler-3"])
        .refused("there is no device");
}

#[test]
fn one_gateway_serves_a_hundred_nodes_at_once() {
    let mut plant = Zone::new("PlantA");
    let devices: Vec<_> = (0..100)
        .map(|number| Node::add(&plant, &format!("n{number}"), &[]))
        .collect();
    let mut nodes: Vec<_> = devices.iter().map(|device| device.start(&plant)).collect();
    plant.start();
    plant.append(lines(devices.iter().map(|device| {
        fact(&device.name, &format!("PlantA/{}", device.name))
    })));
    for node in &mut nodes {
        node.stdin()
            .write_all(facts("m", 1..=20, "PlantA").as_bytes())
            .unwrap();
    }

    let arrived = plant.wait_for_facts(2_000);
    for (device, node) in devices.iter().zip(&mut nodes) {
        let origin = format!("PlantA/{}", device.name);
        let own: Vec<_> = arrived
            .iter()
            .filter(|fact| fact["from_zone"] == origin)
            .cloned()
            .collect();
        assert_eq!(ids(&own), numbered("m", 1..=20));
        wait_until("every reply", || node.stdout().lines().count() == 20);
        assert_eq!(wait_for_commands(node), [&*device.name]);
    }
    wait_until("100 links at once", || {
        plant.status()["links"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|link| link["transport"] == "tcp")
            .count()
            == 100
    });
}

#[test]
fn a_device_is_handed_no_expired_command_and_its_gateway_says_so() {
    let mut zone = Zone::new("PlantA");
    let node = Node::add(&zone, "filler", &[]);
    zone.start();
    let command = |id, age_ms| crate::applications::command(id, "PlantA/filler", age_ms);
    zone.append(lines([command("late", 120_000), command("in-time", 0)]));
    assert_eq!(wait_for_commands(&mut node.start(&zone)), ["in-time"]);
    assert_eq!(zone.alerts(), ["expired"]);
}
