//! The commands and examples in the README and the manual, run as they stand, and their links.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use bsfg_tests::harness::*;
use bsfg_zone::config::Config;

/// The code blocks of a page that are marked as `language`.
pub fn blocks(page: &str, language: &str) -> Vec<String> {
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
fn the_evidence_guide_ends_with_a_complete_batch() {
    let zones = &blocks("README.md", "sh")[0];
    let script = format!(
        "{zones}{}",
        blocks("docs/guides/evidence.md", "sh").concat()
    );
    let script = script.replace("127.0.0.1:7443", &free_address().to_string());
    let folder = tempfile::tempdir().unwrap();
    let printed = shell(folder.path(), &script);
    assert!(
        printed.contains("PROVEN AND COMPLETE: 1 fact,"),
        "{printed}"
    );
    assert!(folder.path().join("B7.html").exists());
}

#[test]
fn the_tutorial_delivers_each_fact_once_between_two_plants_and_the_enterprise() {
    let script = blocks("docs/start/tutorial.md", "sh").concat();
    assert!(script.contains("127.0.0.1:7443"));
    let script = script.replace("127.0.0.1:7443", &free_address().to_string());
    let folder = tempfile::tempdir().unwrap();
    let printed = shell(folder.path(), &format!("exec 2>&1\n{script}"));

    let fetched: Vec<_> = printed
        .lines()
        .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok())
        .map(|fact| {
            let field = |name: &str| fact[name].as_str().unwrap().to_owned();
            format!("{} at {}", field("message_id"), field("to_zone"))
        })
        .collect();
    assert_eq!(
        fetched,
        [
            "B1-start at PlantA",
            "B1-weigh at Enterprise",
            "B1-ok at PlantA",
            "B1-fill at Enterprise",
            "B9-weigh at Enterprise",
            "R7-v2 at PlantA",
            "R7-v2 at PlantB",
        ],
        "{printed}"
    );
    for words in ["1 duplicate", "Outcomes", "no_route", "IDMZ: no alerts"] {
        assert!(printed.contains(words), "no {words} in: {printed}");
    }
    for zone in ["plant-a", "plant-b", "dmz", "enterprise"] {
        let log = fs::read_to_string(folder.path().join(format!("{zone}.log"))).unwrap();
        assert!(!log.contains("panicked at"), "{log}");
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
        printed.starts_with(r#"{"offset":"1"}{"facts":"#)
            && printed.ends_with(r#"{"cursor":"1","added":true}"#),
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

/// The Markdown pages in `folder`, at any depth.
fn pages_in(folder: &Path) -> Vec<PathBuf> {
    let mut pages = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            pages.extend(pages_in(&path));
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(path);
        }
    }
    pages
}

/// A page without its code blocks.
fn prose(page: &Path) -> String {
    let text = fs::read_to_string(page).unwrap();
    text.split("```").step_by(2).collect()
}

/// The anchors that GitHub gives to a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    prose(page)
        .lines()
        .filter(|line| line.starts_with('#'))
        .map(|line| {
            let heading = line.trim_start_matches('#').trim().to_lowercase();
            heading
                .replace(' ', "-")
                .replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
        })
        .collect()
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let mut pages = pages_in(&repository().join("docs"));
    pages.extend(
        ["README.md", "CONTRIBUTING.md", "CHANGELOG.md"].map(|name| repository().join(name)),
    );
    let mut checked = 0;
    let mut broken = Vec::new();
    for page in &pages {
        for rest in prose(page).split("](").skip(1) {
            let (link, _) = rest.split_once(')').unwrap();
            if link.contains("://") {
                continue;
            }
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() {
                page.clone()
            } else {
                page.parent().unwrap().join(path)
            };
            let resolves = target.exists()
                && (anchor.is_empty() || anchors(&target).iter().any(|known| known == anchor));
            if !resolves {
                broken.push(format!("{}: {link}", page.display()));
            }
            checked += 1;
        }
    }
    assert!(checked > pages.len(), "found only {checked} links");
    assert!(broken.is_empty(), "broken links: {broken:#?}");
}
