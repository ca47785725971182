//! The commands and examples in the README and the manual, run as they stand.

use std::fs;
use std::path::Path;
use std::process::Command;

use bsfg_tests::harness::*;
use bsfg_zone::config::Config;

/// The code blocks of a page that are marked as `language`.
fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(repository().join(page)).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    let blocks: Vec<_> = fenced
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .map(str::to_owned)
        .collect();
    assert!(!blocks.is_empty(), "{page} has no {language:?} block");
    blocks
}

/// Runs `script` in `folder` with `bsfg` on the path, and gives what it printed.
fn shell(folder: &Path, script: &str) -> String {
    let script =
        format!("set -eu\ntrap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT\n{script}");
    let path = format!(
        "{}:{}",
        binary("bsfg").parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    // `timeout` ends the script's gateways too, should it hang.
    let mut bash = Command::new("timeout");
    bash.args([
        &(PATIENCE.as_secs() - 10).to_string(),
        "bash",
        "-c",
        &script,
    ]);
    bash.current_dir(folder)
        .env("PATH", path)
        .env("no_proxy", "*")
        .env_remove("BSFG_REMOTE");
    run(&mut bash, "").success().stdout
}

#[test]
fn the_readmes_three_zones_and_curl_example_work() {
    let script = blocks("README.md", "sh").concat();
    assert!(script.contains("127.0.0.1:7443"));
    let script = script.replace("127.0.0.1:7443", &free_address().to_string());
    let printed = shell(tempfile::tempdir().unwrap().path(), &script);
    for words in [
        r#""from_zone":"PlantA","to_zone":"Enterprise""#,
        r#""object":{"kg":1.10}"#,
        r#""predicate":"accepted_by""#,
    ] {
        assert!(printed.contains(words), "no {words} in: {printed}");
    }
}

#[test]
fn the_api_pages_curl_example_works() {
    let mut zone = Zone::new("PlantA");
    zone.start();
    std::os::unix::fs::symlink(&zone.dir, zone.scratch("plant")).unwrap();
    let printed = shell(
        zone.dir.parent().unwrap(),
        &blocks("docs/reference/api.md", "sh").concat(),
    );
    assert!(
        printed.starts_with(r#"{"offset":"1"}{"facts":"#) && printed.ends_with(r#"{"cursor":"1"}"#),
        "{printed}"
    );
}

#[test]
fn the_csv_pages_example_gives_the_object_that_it_shows() {
    let mut zone = Zone::new("Enterprise");
    zone.start();
    fs::write(
        zone.dir.join("readings.csv"),
        &blocks("docs/guides/csv.md", "")[0],
    )
    .unwrap();
    shell(
        &zone.dir,
        &format!("unset BSFG_DIR\n{}", blocks("docs/guides/csv.md", "sh")[0]),
    );
    let object = &crate::delivery::raw_objects(&zone.ok(&["tail"]).stdout)[0];
    assert!(
        fs::read_to_string(repository().join("docs/guides/csv.md"))
            .unwrap()
            .contains(object),
        "{object}"
    );
}

#[test]
fn the_configuration_pages_examples_are_valid() {
    let text = format!(
        "zone = 'PlantA'\n{}",
        blocks("docs/reference/configuration.md", "toml").concat()
    );
    let config = Config::parse(Path::new("."), &text).unwrap();
    assert_eq!(
        (
            config.streams.len(),
            config.peers.len(),
            config.clients.len()
        ),
        (4, 1, 1)
    );
}
