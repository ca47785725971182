//! The modes and the durability of what commands put in a zone's folder.

use std::fs;
use std::process::Command;

use bsfg_tests::harness::*;

#[test]
fn under_umask_0_nobody_else_can_write_a_zones_files() {
    let (mut zone, peer) = (Zone::without_folder("PlantA", None), Zone::new("IDMZ"));
    let top = zone.dir.clone();
    zone.dir.push("nested");
    let dir = zone.dir.display().to_string();
    let loose = |args: &[&str]| {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"umask 0 && exec "$@""#, "sh"]);
        shell.arg(binary("bsfg")).args(["--dir", &dir]).args(args);
        shell
    };
    let credentials = zone.scratch("mes.pem");
    for args in [
        &["init", &dir, "--zone", "PlantA"][..],
        &["peer", "add", "IDMZ", "--cert", &peer.cert()],
        &["client", "add", "mes", "--append", "--out", &credentials],
        &["key", "next"],
    ] {
        run(&mut loose(args), "").success();
    }
    zone.start_with(&mut loose(&["run"]));
    zone.append(facts("a", 1..=3, "IDMZ"));
    zone.stop();
    let mut find = Command::new("find");
    find.arg(top).args(["-perm", "/022", "!", "-type", "s"]);
    assert_eq!(run(&mut find, "").success().stdout, "");
}

#[test]
fn the_next_key_is_not_announced_before_its_folder_is_synced() {
    let zone = Zone::new("PlantA");
    let trace = zone.scratch("trace");
    let mut strace = Command::new("strace");
    strace.args(["-f", "-y", "-e", "trace=fsync,write", "-o", &trace]);
    strace.arg(binary("bsfg")).args(["key", "next", "--dir"]);
    run(strace.arg(&zone.dir), "").success();
    let trace = fs::read_to_string(trace).unwrap();
    let (before, _) = trace.split_once("\"Made ").unwrap();
    let (_, after_files) = before.rsplit_once("zone.next.").unwrap();
    let folder = format!("<{}>", fs::canonicalize(&zone.dir).unwrap().display());
    let is_sync = |line: &str| line.contains("fsync(") && line.contains(&folder);
    assert!(after_files.lines().any(is_sync), "{trace}");
}
