//! Files that travel with facts.

mod local;
mod quota;
mod transfer;

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Command;

use bsfg_tests::harness::*;
use serde_json::{Value, json};

const MIB: u64 = 1 << 20;
const DOCUMENTS: &[&str] = &["--stream", "documents"];

/// Makes a file whose bytes follow from its size.
fn noise(zone: &Zone, size: u64) -> String {
    let path = zone.scratch(&format!("noise-{size}"));
    let (mut file, mut random) = (File::create(&path).unwrap(), fastrand::Rng::with_seed(size));
    let mut chunk = vec![0; MIB as usize];
    for at in (0..size).step_by(chunk.len()) {
        random.fill(&mut chunk);
        file.write_all(&chunk[..MIB.min(size - at) as usize])
            .unwrap();
    }
    path
}

#[track_caller]
fn put(zone: &Zone, path: &str) -> String {
    let stored = zone.ok(&["object", "put", path]).json();
    stored["digest"].as_str().unwrap().into()
}

fn listing(id: &str, to: &str, digests: &[&str]) -> String {
    let mut fact = fact(id, to);
    fact["artifacts"] = json!(digests);
    lines([fact])
}

/// Puts a file, and appends a fact that lists it to `documents`.
#[track_caller]
fn send(zone: &Zone, id: &str, to: &str, path: &str) -> String {
    let digest = put(zone, path);
    zone.try_append(listing(id, to, &[&digest]), DOCUMENTS)
        .success();
    digest
}

#[track_caller]
fn assert_has(zone: &Zone, digest: &str, original: &str) {
    let copy = zone.scratch("copy");
    zone.ok(&["object", "get", "--digest", digest, "--out", &copy]);
    run(Command::new("cmp").args([original, &copy]), "").success();
}

#[track_caller]
fn objects(zone: &Zone) -> Vec<Value> {
    zone.ok(&["object", "list", "--json"]).json_lines()
}

/// The folders that hold artifacts, whole or in part.
fn folders(zone: &Zone) -> Vec<PathBuf> {
    let entries = fs::read_dir(zone.dir.join("data/artifacts"));
    let entries = entries.into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}

/// The first segment of the zone's only artifact.
fn first_segment(zone: &Zone) -> PathBuf {
    let [folder] = folders(zone).try_into().unwrap();
    folder.join("000000000000.seg")
}

fn flip_a_byte(zone: &Zone) {
    let path = first_segment(zone);
    let file = File::options().write(true).open(&path).unwrap();
    file.write_all_at(&[!fs::read(&path).unwrap()[7]], 7)
        .unwrap();
}
