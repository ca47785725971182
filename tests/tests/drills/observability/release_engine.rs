//! The example release engine decides each batch once, wherever it is killed.

use std::process::Command;

use bsfg_tests::harness::{Python, Zone, lines, link, repository, run};
use serde_json::json;

use super::{each, step, trace, with};

/// Taking the lease, a fetch, two appends and a confirmation.
const CALLS: usize = 5;

/// Runs a script, and kills it at a call: before the gateway has heard of it, or once it is carried
/// out but not yet answered.
const KILLER: &str = "
import os, runpy, sys
from bsfg._connection import Connection
left, is_carried_out, call = int(sys.argv.pop(1)), sys.argv.pop(1) == 'true', Connection.call
def counted(*args):
    global left
    left -= 1
    reply = call(*args) if left >= 0 or is_carried_out else None
    return reply if left >= 0 else os.kill(os.getpid(), 9)
Connection.call = counted
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name='__main__')
";

fn engine<'a>(python: &'a mut Command, zone: &Zone) -> &'a mut Command {
    python.arg(repository().join("examples/release-engine/release_engine.py"));
    python.arg(&zone.dir).arg("--drain")
}

#[test]
fn no_number_can_stop_the_engine() {
    let (python, zone) = (Python::install(), super::started("Lab"));
    let numbers = [
        "1e9999999999999999999",
        "1e-9999999999999999999",
        &"9".repeat(9000),
        "9.9e1",
    ];
    for (id, number) in numbers.iter().enumerate() {
        zone.append(format!(
            r#"{{"message_id":"{id}","to_zone":"Lab","subject":"b","predicate":"batch_tested","object":{{"sterile":true,"assay_percent":{number}}}}}"#
        ));
    }
    run(engine(&mut python.command(), &zone), "").success();
    let decisions = json!(zone.tail(&["--predicate", "accepted_by", "--predicate", "rejected_by"]));
    assert_eq!(
        each(&decisions, "predicate"),
        ["rejected_by", "rejected_by", "rejected_by", "accepted_by"]
    );
}

#[test]
fn each_batch_is_decided_once_wherever_the_engine_is_killed() {
    let (mut plant, mut enterprise) = (Zone::new("PlantA"), Zone::listening("Enterprise"));
    link(&plant, &enterprise);
    enterprise.start();
    plant.start();
    let (python, mut expected) = (Python::install(), Vec::new());
    for (call, is_carried_out) in (0..CALLS).flat_map(|call| [(call, false), (call, true)]) {
        for (assay, outcome) in [(99.1, "accepted_by"), (105.01, "rejected_by")] {
            let id = format!("B{}", expected.len());
            let results = json!({"subject": id, "predicate": "batch_tested", "object": {"sterile": true, "assay_percent": assay}});
            plant.append(lines([with(step(&id, None, "Enterprise"), results)]));
            expected.push(json!([id, outcome]));
        }
        enterprise.wait_for_facts(expected.len());
        let mut killed = python.script(KILLER);
        killed.args([call.to_string(), is_carried_out.to_string()]);
        assert_eq!(run(engine(&mut killed, &enterprise), "").code, None);
        run(engine(&mut python.command(), &enterprise), "").success();
        assert_eq!(
            enterprise.tail(&["--outbox", "PlantA"]).len(),
            expected.len()
        );
    }

    let decisions = plant.wait_for_facts(expected.len());
    let decided: Vec<_> = decisions
        .iter()
        .map(|fact| json!([fact["causation_id"], fact["predicate"]]))
        .collect();
    assert_eq!(decided, expected);
    assert_eq!(
        enterprise
            .ok(&["fetch", "--consumer", "release-engine"])
            .stdout,
        ""
    );
    assert_eq!(
        each(
            &trace(&plant, &["B1"])["subjects"][0]["outcomes"],
            "predicate"
        ),
        ["rejected_by"]
    );
}
