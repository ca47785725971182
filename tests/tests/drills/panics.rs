//! A panic in one of a gateway's tasks leaves an unoptimised build running, and aborts a release
//! build. So the harness must fail any drill in which one is logged.

use std::process::Command;

use bsfg_tests::harness::Zone;

#[test]
#[should_panic(expected = "logged a panic")]
fn a_drill_fails_if_its_gateway_logged_a_panic_and_ran_on() {
    let mut zone = Zone::without_folder("A", None);
    let script = "echo \"thread 'main' panicked at src/main.rs:1:1:\" >&2; read line";
    zone.launch(Command::new("sh").args(["-c", script]));
    zone.wait_for_log("src/main.rs");
}
