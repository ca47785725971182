//! The example release engine decides each batch once, wherever it is killed.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;
use std::thread;

use bsfg_tests::harness::{PATIENCE, Process, Zone, lines, link, repository, run, wait_for};
use serde_json::json;

use super::{each, step, trace, with};

/// A fetch, two appends and a confirmation.
const CALLS: usize = 4;

fn engine(socket: &str) -> Command {
    let mut command = Command::new("python3");
    command
        .arg(repository().join("examples/release-engine/release_engine.py"))
        .args([socket, "--drain"]);
    command
}

/// Runs the engine, which connects for each call, and kills it at call `last`: before the gateway
/// has heard of it, or once it is carried out but not yet answered.
fn kill_at(zone: &Zone, last: usize, is_carried_out: bool) {
    let socket = zone.scratch(&format!("{last}-{is_carried_out}.sock"));
    let listener = UnixListener::bind(&socket).unwrap();
    listener.set_nonblocking(true).unwrap();
    let mut process = Some(Process::spawn(&mut engine(&socket)));
    for call in 0..=last {
        let (client, _) = wait_for("the engine's call", || listener.accept().ok());
        if call == last && !is_carried_out {
            drop(process.take());
            return;
        }
        let gateway = UnixStream::connect(zone.dir.join("bsfg.sock")).unwrap();
        gateway.set_read_timeout(Some(PATIENCE)).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &client, &mut &gateway));
            let mut reply = Vec::new();
            let read = (&gateway).read_to_end(&mut reply);
            if call == last {
                drop(process.take());
            }
            let _ = io::copy(&mut &reply[..], &mut &client);
            let _ = client.shutdown(Shutdown::Both);
            read.unwrap();
        });
    }
}

#[test]
fn each_batch_is_decided_once_wherever_the_engine_is_killed() {
    let (mut plant, mut enterprise) = (Zone::new("PlantA"), Zone::listening("Enterprise"));
    link(&plant, &enterprise);
    enterprise.start();
    plant.start();
    let mut expected = Vec::new();
    for (call, is_carried_out) in (0..CALLS).flat_map(|call| [(call, false), (call, true)]) {
        for (assay, outcome) in [(99.1, "accepted_by"), (105.01, "rejected_by")] {
            let id = format!("B{}", expected.len());
            let results = json!({"subject": id, "predicate": "batch_tested", "object": {"sterile": true, "assay_percent": assay}});
            plant.append(lines([with(step(&id, None, "Enterprise"), results)]));
            expected.push(json!([id, outcome]));
        }
        enterprise.wait_for_facts(expected.len());
        kill_at(&enterprise, call, is_carried_out);
        run(
            &mut engine(enterprise.dir.join("bsfg.sock").to_str().unwrap()),
            "",
        )
        .success();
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
