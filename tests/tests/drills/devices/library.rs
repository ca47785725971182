//! The C library, through its example.

use std::process::Command;

use bsfg_tests::harness::{Process, Zone, facts, ids, numbered, repository, run, wait_until};

use super::board::build;
use super::{Node, link_of};

const WARNINGS: [&str; 6] = [
    "-std=c99",
    "-Wall",
    "-Wextra",
    "-Wpedantic",
    "-Wconversion",
    "-Werror",
];

#[test]
fn the_c_example_exchanges_facts_with_a_gateway_through_a_kill() {
    let mut plant = Zone::new("PlantA");
    let (device, program) = (Node::add(&plant, "valve", &[]), plant.scratch("program"));
    let mut compiler = Command::new("cc");
    compiler.current_dir(repository().join("edge-node/c"));
    compiler
        .args(WARNINGS)
        .args(["-Iinclude", "examples/valve.c", &build("c")]);
    run(compiler.args(["-Wl,--gc-sections", "-o", &program]), "").success();
    let start = |zone: &Zone| {
        let (host, port) = (device.address.ip(), device.address.port());
        let files = ["valve", "flash"].map(|name| zone.scratch(name));
        let settings = [host.to_string(), port.to_string(), "200".into()];
        Process::spawn(Command::new(&program).args(files).args(settings))
    };

    plant.start();
    let valve = start(&plant);
    plant.wait_for_facts(1);
    valve.kill();
    let _valve = start(&plant);
    plant.wait_for_facts(200);
    plant.append(facts("open", 1..=2, "PlantA/valve"));
    let arrived = plant.wait_for_facts(202);
    let expected = [numbered("reading", 1..=200), numbered("answer", 1..=2)].concat();
    assert_eq!(ids(&arrived), expected);
    let answer = &arrived[201];
    assert_eq!(
        [&answer["causation_id"], &answer["predicate"]],
        ["open-2", "set"]
    );
    assert!(answer["produced_at_unix_ms"].is_u64(), "{answer}");
    wait_until("its report", || {
        link_of(&plant, "PlantA/valve")["device"]["version"] == "valve 1.0"
    });
    let status = plant.ok(&["status", "--check"]).stdout;
    assert!(
        status.contains("power-on") && status.contains("1 of 100000"),
        "{status}"
    );
}
