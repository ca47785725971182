//! Pipes, `--exec` and leases: nothing is confirmed that was not taken, and no fact goes to two workers.

use std::process::Command;

use bsfg_tests::harness::*;

use super::{consumer, running};

/// Runs `bsfg fetch --all --confirm | READER`, and ends with the status of the first.
fn piped(zone: &Zone, reader: &str) -> Outcome {
    let mut bash = Command::new("bash");
    let script = format!(
        r#""$0" --dir "$1" fetch --consumer c --all --confirm | {reader}; exit ${{PIPESTATUS[0]}}"#
    );
    run(
        bash.args(["-c", &script])
            .arg(binary("bsfg"))
            .arg(&zone.dir),
        "",
    )
}

#[test]
fn a_pipe_whose_reader_leaves_confirms_nothing() {
    let zone = running();
    zone.append(facts("m", 1..=37, "PlantA"));
    // Each leaves only once there is something in the pipe.
    for reader in ["until read -t 0; do sleep 0.01; done", "read -r line"] {
        piped(&zone, reader).refused("not confirmed");
        assert_eq!(consumer(&zone, "c")["cursor"], 0);
    }
    assert_eq!(piped(&zone, "wc -l").success().stdout, "37\n");
    assert_eq!(consumer(&zone, "c")["cursor"], 37);
}

#[test]
fn exec_confirms_each_page_whose_command_has_read_it_and_succeeded() {
    let zone = running();
    zone.append(facts("m", 1..=25, "PlantA"));
    let exec = |words: &[&str]| {
        zone.run(
            &[
                &["fetch", "--consumer", "c", "--limit", "10", "--exec", "--"],
                words,
            ]
            .concat(),
        )
    };
    exec(&["true"]).refused("did not read its input");
    exec(&["no such program; true"]).refused("cannot run");
    assert_eq!(consumer(&zone, "c")["cursor"], 0);
    exec(&["awk", "/m-14/ { failed = 1 } END { exit failed }"]).refused("awk failed");
    assert_eq!(consumer(&zone, "c")["cursor"], 10);
    assert_eq!(
        ids(&exec(&["cat"]).success().json_lines()),
        numbered("m", 11..=25)
    );
    assert_eq!(exec(&["false"]).success().stdout, "");
}

fn worker(zone: &Zone) -> Process {
    Process::spawn(&mut zone.command(&["fetch", "--consumer", "w", "--follow", "--confirm"]))
}

/// The first has had five facts, and the second stands by.
fn two_workers(zone: &Zone) -> [Process; 2] {
    let first = worker(zone);
    first.wait_for_stderr("added the consumer");
    let second = worker(zone);
    second.wait_for_stderr("standing by");
    zone.append(facts("m", 1..=5, "PlantA"));
    wait_until("the first worker", || consumer(zone, "w")["cursor"] == 5);
    [first, second]
}

#[test]
fn only_one_worker_gets_facts_through_a_restart_and_the_other_takes_over_when_it_is_killed() {
    let mut zone = running();
    let [first, second] = two_workers(&zone);
    zone.run(&["confirm", "--consumer", "w", "5"])
        .refused("leased");
    zone.kill_and_restart();
    zone.append(facts("m", 6..=7, "PlantA"));
    wait_until("a worker", || consumer(&zone, "w")["cursor"] == 7);
    let mut seen = first.kill().json_lines();
    zone.append(facts("m", 8..=9, "PlantA"));
    wait_until("the second worker", || consumer(&zone, "w")["cursor"] == 9);
    second.wait_for_stderr("took over");
    seen.extend(second.kill().json_lines());
    assert_eq!(ids(&seen), numbered("m", 1..=9));
}

#[test]
fn a_frozen_worker_loses_its_lease_and_acts_on_nothing_when_it_thaws() {
    let zone = running();
    let [mut first, second] = two_workers(&zone);
    first.signal(Signal::STOP);
    zone.append(facts("m", 6..=7, "PlantA"));
    wait_until("the second worker", || consumer(&zone, "w")["cursor"] == 7);
    first.signal(Signal::CONT);
    first.wait_for_stderr("standing by");
    assert_eq!(ids(&first.kill().json_lines()), numbered("m", 1..=5));
    assert_eq!(ids(&second.kill().json_lines()), numbered("m", 6..=7));
}

#[test]
fn a_worker_obeys_a_rewind_and_ends_when_its_consumer_is_removed() {
    let zone = running();
    let worker = worker(&zone);
    zone.append(facts("m", 1..=2, "PlantA"));
    wait_until("the worker", || consumer(&zone, "w")["cursor"] == 2);
    zone.ok(&["consumer", "rewind", "w", "--to", "2"]);
    wait_until("the fact again", || consumer(&zone, "w")["cursor"] == 2);
    zone.ok(&["consumer", "remove", "w"]);
    let ended = worker.finish().refused("has been removed");
    assert_eq!(ids(&ended.json_lines()), ["m-1", "m-2", "m-2"]);
    assert!(consumer(&zone, "w").is_null());
}

#[test]
fn a_follower_that_does_not_confirm_leaves_that_to_others() {
    let zone = running();
    zone.append(facts("m", 1..=2, "PlantA"));
    let follower = Process::spawn(&mut zone.command(&["fetch", "--consumer", "w", "--follow"]));
    wait_until("the facts", || follower.stdout().lines().count() == 2);
    assert!(consumer(&zone, "w").is_null());
    zone.ok(&["confirm", "--consumer", "w", "2"]);
}

#[test]
fn a_rewind_outlasts_a_restart_during_the_page_that_it_undoes() {
    let mut zone = running();
    zone.append(facts("m", 1..=2, &zone.name));
    zone.ok(&["fetch", "--consumer", "c", "--confirm"]);
    zone.append(facts("m", 3..=3, &zone.name));
    let go = zone.scratch("go");
    let script = format!("cat >&2; for i in $(seq 1200); do [ -e {go} ] && break; sleep .1; done");
    let fetch = ["fetch", "--consumer", "c", "--exec", "--", "sh", "-c"];
    let worker = Process::spawn(zone.command(&fetch).arg(script));
    worker.wait_for_stderr("m-3");
    zone.ok(&["consumer", "rewind", "c"]);
    zone.kill_and_restart();
    std::fs::write(go, "").unwrap();
    worker.finish().refused("not confirmed");
    assert_eq!(consumer(&zone, "c")["cursor"], 0);
}

#[test]
fn a_command_ends_with_the_fetch_that_runs_it() {
    let zone = running();
    zone.append(facts("m", 1..=1, &zone.name));
    let fetch = ["fetch", "--consumer", "c", "--exec", "--", "sh", "-c"];
    let worker = Process::spawn(
        zone.command(&fetch)
            .arg("echo $$ started >&2; exec sleep 200"),
    );
    worker.wait_for_stderr("started");
    let said = worker.kill().stderr;
    let id = said.lines().find_map(|line| line.strip_suffix(" started"));
    let command = format!("/proc/{}/cmdline", id.unwrap());
    wait_until("its end", || {
        std::fs::read(&command).unwrap_or_default().is_empty()
    });
}
