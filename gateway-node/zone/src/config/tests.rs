use std::fs;
use std::path::Path;
use std::time::Duration;

use toml_edit::{Table, value};

use super::edit::{Edit, strings};
use super::*;

fn parse(text: &str) -> Result<Config, ConfigError> {
    Config::parse(Path::new("/zone"), text)
}

#[test]
fn standard_streams_survive_being_adjusted_and_added_to() {
    let config = parse(
        "zone = 'A'\n[streams.audit]\ninbox.max_bytes = '1 MiB'\n[streams.lab]\noutbox.keep = '2h'",
    )
    .unwrap();
    let names: Vec<_> = config.streams.iter().map(|stream| &stream.name).collect();
    assert_eq!(names, ["operational", "audit", "documents", "lab"]);
    let retention = |keep, max_bytes, when_full| Retention {
        keep,
        max_bytes,
        when_full,
    };
    let hours = |hours| Some(Duration::from_hours(hours));
    assert_eq!(
        config.streams[0].inbox,
        retention(hours(168), 16 << 30, WhenFull::DropConfirmed)
    );
    assert_eq!(
        config.streams[1].inbox,
        retention(None, 1 << 20, WhenFull::Refuse)
    );
    assert_eq!(
        config.streams[3].outbox,
        retention(hours(2), 16 << 30, WhenFull::DropConfirmed)
    );
}

#[test]
fn mistakes_are_reported_with_their_line() {
    const PEER: &str = "[[peers]]\nname = 'B'\ncerts = 'b.crt'\n";
    for (rest, line, words) in [
        ("lisen = '0.0.0.0:1'".to_owned(), 2, "lisen"),
        ("\nlisten = 9443".to_owned(), 3, "IP:PORT"),
        ("[streams.Lab]".to_owned(), 2, "not a stream name"),
        (
            "[streams.lab.inbox]\nkeep = 'a while'".to_owned(),
            3,
            "forever",
        ),
        (
            "[streams.lab.inbox]\nmax_bytes = 100".to_owned(),
            3,
            "64 KiB",
        ),
        (
            "[streams.lab.inbox]\nwhen_full = 'drop'".to_owned(),
            3,
            "drop_oldest",
        ),
        ("\n[[peers]]\nname = 'B'".to_owned(), 3, "needs `certs`"),
        (format!("{PEER}dial = 'dmz'"), 5, "HOST:PORT"),
        (format!("{PEER}behind = ['A']"), 5, "this zone itself"),
        (format!("{PEER}streams = ['lab']"), 5, "no stream \"lab\""),
        (format!("{PEER}{PEER}"), 6, "already a peer"),
        (
            "[[devices]]\nname = 'd'\nkey_file = 'k'".to_owned(),
            2,
            "`serial` or `dial`",
        ),
    ] {
        let error = parse(&format!("zone = 'A'\n{rest}")).unwrap_err();
        assert_eq!(error.line, Some(line), "{error}");
        assert!(error.reason.contains(words), "{error}");
    }
}

#[test]
fn paths_and_device_names_are_resolved() {
    let config =
        parse("zone = 'A'\n[[devices]]\nname = 'd'\ndial = 'h:1'\nkey_file = 'd.key'").unwrap();
    assert_eq!(config.devices[0].name, "A/d");
    assert_eq!(config.devices[0].key_file, Path::new("/zone/d.key"));
    assert_eq!(config.device("d"), config.device("A/d"));
}

#[test]
fn a_list_left_out_allows_any_and_an_empty_one_none() {
    let client = "zone = 'A'\n[[clients]]\nname = 'c'\ncert = 'c'\nappend = { to = [] }";
    let append = parse(client).unwrap().clients.remove(0).append.unwrap();
    assert!(append.streams.allows("audit"));
    assert!(!append.to.allows("B"));
}

#[test]
fn the_templates_examples_are_valid_and_show_the_defaults() {
    let text = template::render("A \"1\"", None, None, &[], None);
    let uncommented: Vec<_> = (text.lines())
        .map(|line| {
            line.strip_prefix("# ")
                .filter(|l| l.starts_with('[') || l.contains(" = "))
                .unwrap_or(line)
        })
        .collect();
    let (plain, full) = (
        parse(&text).unwrap(),
        parse(&uncommented.join("\n")).unwrap(),
    );
    assert_eq!(plain.zone, "A \"1\"");
    assert_eq!(
        (plain.listen, plain.metrics, plain.api.listen),
        (None, None, None)
    );
    assert_eq!(
        (plain.streams, plain.artifacts),
        (full.streams, full.artifacts)
    );
}

fn differences(before: &str, after: &str) -> Vec<String> {
    let [before, after] =
        [before, after].map(|rest| parse(&format!("zone = 'A'\n{rest}")).unwrap());
    let differences = before.differences(&after);
    differences.iter().map(ToString::to_string).collect()
}

#[test]
fn order_spelling_and_stated_defaults_are_no_difference() {
    let before =
        "peers = [{name = 'B', certs = 'b', behind = ['X', 'Y']}, {name = 'C', certs = 'c'}]";
    let after = "transport = 'auto'\nstreams.operational.inbox.keep = '168h'\n\
        peers = [{name = 'C', certs = ['./c']}, {name = 'B', certs = 'b', behind = ['Y', 'X']}]";
    assert_eq!(differences(before, after), [""; 0]);
}

#[test]
fn differences_are_exact_and_tell_an_empty_list_from_none() {
    let before = "clients = [{name = 'a.b', cert = 'c', append = {}, operate = true}]";
    let after = "clients = [{name = 'a.b', cert = 'c', append = {to = []}, consume = {}}]\n\
        artifacts = {max_bytes = 17179869185, grace = '45 days'}";
    assert_eq!(
        differences(before, after),
        [
            r#"artifacts.grace: "1 day" -> "45 days""#,
            r#"artifacts.max_bytes: "16 GiB" -> "17179869185 B""#,
            r#"clients."a.b".append.to: set to []"#,
            r#"clients."a.b".consume: set to true"#,
            r#"clients."a.b".operate: unset; it was true"#,
        ]
    );
}

#[test]
fn edits_keep_comments_even_in_a_file_saved_on_windows() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join(CONFIG_FILE);
    fs::write(&path, "\u{feff}zone = 'A' # ours\r\n# the end\r\n").unwrap();

    let mut edit = Edit::begin(dir.path()).unwrap();
    let peer = [("name", value("B")), ("certs", strings(["b.crt"]))];
    let mut table = Table::new();
    peer.into_iter().for_each(|(key, item)| table[key] = item);
    edit.push("peers", table);
    edit.save().unwrap();
    drop(edit);

    let mut edit = Edit::begin(dir.path()).unwrap();
    assert_eq!(edit.before.peers[0].name, "B");
    edit.remove("peers", 0);
    edit.save().unwrap();
    assert_eq!(
        fs::read_to_string(&path).unwrap(),
        "zone = 'A' # ours\n# the end\n"
    );
    edit.undo().unwrap();
    assert_eq!(Config::load(dir.path()).unwrap().peers.len(), 1);
}
