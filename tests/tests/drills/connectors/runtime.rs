//! Starting, watching, reloading and checking connectors.

use super::*;

/// It prints the fact `ID-1`, says who it is, and stays.
fn lingering(name: &str, id: &str) -> String {
    format!(
        "[[inputs]]\nname = '{name}'\nkind = 'exec'\nto = 'PlantA'\nid = '{id}-{{payload}}'\nsubject = 's'\npredicate = 'p'\n\
        command = ['sh', '-c', 'sleep 200 & echo $! > {name}.pid; echo 1; wait']\n"
    )
}

fn grandchild(zone: &Zone, name: &str) -> i32 {
    let read = || {
        fs::read_to_string(zone.dir.join(format!("{name}.pid")))
            .ok()?
            .trim()
            .parse()
            .ok()
    };
    wait_for("its program", || read().filter(|&id| is_alive(id)))
}

#[test]
fn a_reload_restarts_only_what_has_changed_and_nothing_outlives_the_gateway() {
    let mut zone = zone_with(&(lingering("a", "first") + &lingering("b", "other")));
    zone.wait_for_facts(2);
    let [a, b] = ["a", "b"].map(|name| grandchild(&zone, name));
    zone.edit_config(|text| text.replace("first-", "second-") + "sbject = 'x'\n");
    zone.run(&["reload"]).refused("unknown key `sbject`");
    zone.edit_config(|text| text.replace("sbject = 'x'", ""));
    zone.ok(&["reload"]);
    assert_eq!(zone.wait_for_facts(3)[2]["message_id"], "second-1");
    wait_until("the old program's end", || !is_alive(a));
    assert!(is_alive(b));

    let all = ["a", "b"].map(|name| [process_of(&zone, name), grandchild(&zone, name)]);
    zone.kill();
    wait_until("their end", || {
        !all.iter().flatten().any(|&id| is_alive(id))
    });
}

#[test]
fn a_mistake_at_the_start_a_frozen_process_and_silence_are_alerts_and_stop_nothing_else() {
    let wrong = "[[outputs]]\nname = 'wrong'\nkind = 'postgres'\ntable = 't'\n";
    let zone = zone_with(&(lingering("a", "m") + "silent_after = '1s'\n" + wrong));
    zone.wait_for_facts(1);
    assert!(alert(&zone, "connector_silent").contains("nothing for 1s"));
    let frozen = process_of(&zone, "a");
    send(frozen, Signal::STOP);
    wait_until("the cause", || {
        alert(&zone, "connector_stopped").contains("it needs url")
    });
    wait_until("the frozen one's end", || !is_alive(frozen));
    assert!(text(&wait_for_state(&zone, "a", "running")["last_error"]).contains("frozen"));
    assert!(
        zone.ok(&["connector", "list"])
            .stdout
            .contains("exec input")
    );
}

#[test]
fn a_check_shows_facts_and_names_mistakes_and_stores_nothing() {
    let zone = zone_with("");
    let file = zone.scratch("connectors.toml");
    let check = |tables: &str| {
        fs::write(&file, format!("\u{feff}{}", tables.replace('\n', "\r\n"))).unwrap();
        zone.run(&["connector", "check", "a", "--config", &file])
    };
    let input = |keys: &str| {
        format!(
            "[[inputs]]\nname = 'a'\nkind = 'exec'\nto = 'PlantA'\ncommand = ['echo', '7']\n{keys}"
        )
    };
    let good = "id = 'm-{payload}'\nsubject = 's'\npredicate = 'p'";
    assert_eq!(check(&input(good)).success().json()["message_id"], "m-7");
    check(&input(&good.replace("payload", "payload.seq"))).refused("\"seq\"");
    check(&input("subject = 's'\npredicate = 'p'")).refused("it needs id, or else fresh_id");
    check(&input("interval = 5")).refused("interval: write a duration");
    check(&input(good).replace("'echo'", "'absent'")).refused("cannot run absent");
    let output =
        "[[outputs]]\nname = 'a'\nkind = 'http'\ntoken_file = 't'\nurl = 'http://erp.invalid'";
    check(output).refused("plain text");
    assert_eq!(
        (zone.tail(&[]).len(), &zone.status()["connectors"]),
        (0, &serde_json::json!([]))
    );
}

#[test]
fn one_on_another_machine_runs_once_under_its_clients_name_and_is_missed() {
    let mut gateway = crate::access::Gateway::start(Zone::new("PlantA"));
    let credentials = gateway.issue("pc", &["--append"]);
    let (file, address) = (
        gateway.zone.scratch("connectors.toml"),
        gateway.api.to_string(),
    );
    fs::write(&file, lingering("scale", "m")).unwrap();
    let run = [
        "connector",
        "run",
        "--config",
        &file,
        "--remote",
        &address,
        "--credentials",
        &credentials,
    ];
    let first = Process::spawn(bsfg().args(run));
    let zone = &mut gateway.zone;
    assert_eq!(zone.wait_for_facts(1)[0]["appended_by"], "client:pc");
    let second = Process::spawn(bsfg().args(run));
    second.wait_for_stderr("standing by");
    let end_program = |zone: &Zone| {
        let read = || {
            fs::read_to_string(zone.scratch("scale.pid"))
                .ok()?
                .trim()
                .parse()
                .ok()
        };
        let id = wait_for("its program", || read().filter(|&id| is_alive(id)));
        fs::remove_file(zone.scratch("scale.pid")).unwrap();
        id
    };
    let mut programs = vec![end_program(zone)];
    first.kill();
    programs.push(end_program(zone));
    second.kill();
    programs.into_iter().for_each(|id| send(id, Signal::KILL));

    zone.kill_and_restart();
    assert!(alert(zone, "connector_stopped").contains("\"pc/scale\" is not running"));
    zone.ok(&["connector", "forget", "pc/scale"]);
    assert_eq!(zone.alerts(), [""; 0]);
}

#[test]
fn artifacts_appear_under_safe_names_and_never_over_each_other() {
    let zone = zone_with(
        "[[outputs]]\nname = 'docs'\nkind = 'folder'\npath = 'out'\nfilter = { label = 'keep=yes' }",
    );
    for (id, name, keep) in [
        ("a", "report.pdf", "yes"),
        ("b", "report.pdf", "yes"),
        ("c", "no", "no"),
        ("d", "../../x", "yes"),
    ] {
        let (path, mut listing) = (zone.scratch(id), fact(id, "PlantA"));
        fs::write(&path, id).unwrap();
        listing["labels"] = serde_json::json!({"file_name": name, "keep": keep});
        zone.try_append(lines([listing]), &["--attach", &path])
            .success();
    }
    wait_until("the facts", || connector(&zone, "docs")["facts"] == 3);
    let files = fs::read_dir(zone.dir.join("out/files"))
        .unwrap()
        .map(|it| it.unwrap());
    let mut files: Vec<_> = files
        .map(|it| (fs::read_to_string(it.path()).unwrap(), it.file_name()))
        .collect();
    files.sort();
    let expected = [
        ("a", "report.pdf"),
        ("b", "report.3e23e8160039.pdf"),
        ("d", "_.._x"),
    ];
    assert_eq!(
        files,
        expected.map(|(bytes, name)| (bytes.into(), name.into()))
    );
}

#[test]
fn the_guides_tables_are_valid_and_its_kafka_recipe_confirms_only_what_kafka_has() {
    let tables = crate::manual::blocks("docs/guides/connectors.md", "toml");
    let zone = Zone::new("PlantA");
    zone.configure(&tables.concat());
    zone.ok(&["config", "check"]);
    zone.configure("[[outputs]]\nname = 'last'\nkind = 'none'");
    zone.run(&["config", "check"]).refused("output \"last\"");

    let mock = "-P -b 127.0.0.1:1 -t facts -X test.mock.num.brokers=1".split(' ');
    let mut kafka = Process::spawn(std::process::Command::new("kcat").args(mock));
    let address = wait_for("the mock broker", || {
        let said = kafka.stderr();
        Some(
            said.split_once("replaced with ")?
                .1
                .split_once('\n')?
                .0
                .to_owned(),
        )
    });
    let recipe = tables
        .last()
        .unwrap()
        .replace("kafka.example:9092", &address);
    let zone = zone_with(&recipe.replace("ms=30000", "ms=5000"));
    zone.append(facts("m", 1..=100, "PlantA"));
    wait_until("the facts", || connector(&zone, "kafka")["facts"] == 100);
    let mut reader = std::process::Command::new("kcat");
    let read = run(
        reader.args(["-C", "-e", "-b", &address, "-t", "facts", "-p", "0"]),
        "",
    );
    assert_eq!(read.success().json_lines(), zone.tail(&[]));

    kafka.signal(Signal::STOP);
    zone.append(facts("m", 101..=101, "PlantA"));
    wait_until("its failure", || {
        connector(&zone, "kafka")["last_error"]
            .to_string()
            .contains("kcat failed")
    });
    assert_eq!(zone.status()["logs"][0]["consumers"][0]["unconfirmed"], 1);
}

#[test]
fn a_program_that_hangs_before_each_failure_is_an_alert_and_one_that_is_too_slow_is_ended_whole() {
    let zone = zone_with(
        "[[inputs]]\nname = 'plc'\nkind = 'exec'\nto = 'PlantA'\ncommand = ['sh', '-c', 'sleep 7; echo timed out >&2; exit 1']\n\
        [[outputs]]\nname = 'slow'\nkind = 'exec'\ntimeout = '5s'\n\
        command = ['sh', '-c', '[ -e slow.pid ] && exec cat; sleep 200 & echo $! > slow.pid; wait']",
    );
    zone.append(facts("m", 1..=1, "PlantA"));
    let read = || {
        fs::read_to_string(zone.dir.join("slow.pid"))
            .ok()?
            .trim()
            .parse()
            .ok()
    };
    let id = wait_for("its program", read);
    wait_until("its end", || !is_alive(id));
    wait_until("the cause", || {
        alert(&zone, "connector_stopped").contains("timed out")
    });
}

#[test]
fn a_file_of_one_unended_row_is_read_each_time_it_is_rewritten() {
    let zone = zone_with(
        "[[inputs]]\nname = 'scale'\nkind = 'folder'\npath = '.'\nmatch = 'latest.csv'\nformat = 'csv'\nto = 'PlantA'\n\
        id = '{tag}-{kg}'\nsubject = 's'\npredicate = 'p'",
    );
    for (count, kg) in [(1, "11"), (2, "77"), (3, "775")] {
        fs::write(zone.dir.join("latest.csv"), format!("tag;kg\r\nA;{kg}")).unwrap();
        assert_eq!(
            zone.wait_for_facts(count)[count - 1]["message_id"],
            format!("A-{kg}")
        );
    }
}

#[test]
fn only_the_active_gateway_runs_connectors_and_its_standby_goes_on_from_their_marks() {
    let (postgres, share) = (bsfg_tests::postgres::Postgres::start(), Share::new());
    let mut first = Zone::init("PlantA", None, &["--postgres", &postgres.url()]);
    let mut second = Zone::without_folder("PlantA", None);
    first.configure(&format!(
        "[[inputs]]\nname = 'count'\nkind = 'exec'\nto = 'PlantA'\nid = '{{payload}}'\nsubject = 's'\npredicate = 'p'\n\
        interval = '50ms'\ncommand = ['sh', '-c', 'echo from \"$BSFG_LAST_ID\" >&2; echo $((BSFG_LAST_ID + 1))']\n\
        [[outputs]]\nname = 'lines'\nkind = 'folder'\npath = {:?}",
        share.path()
    ));
    first.copy_to(&second.dir);
    first.start();
    wait_until("the first gateway", || crate::postgres::is_active(&first));
    second.start();
    first.wait_for_facts(5);
    assert!(!second.log().contains("connector="));
    first.kill();
    wait_until("the second gateway", || crate::postgres::is_active(&second));
    let count = second.tail(&[]).len() + 5;
    let written = wait_for("more lines", || {
        Some(share.ids()).filter(|ids| ids.len() >= count)
    });
    assert!(
        written
            .iter()
            .map(|id| id.parse::<usize>().unwrap())
            .eq(1..=written.len()),
        "{written:?}"
    );
    assert!(!second.log().contains("sh: from\""), "{}", second.log());
}
