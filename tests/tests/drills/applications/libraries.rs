//! The Rust and Python libraries, and a stock gRPC client.

use std::fs;
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bsfg_client::{Error, Fact, Gateway, Notice};
use bsfg_tests::harness::*;
use serde_json::json;

use super::{changed, command, consumer, running};
use crate::access;

const NUMBERS: &str = "[1.10,1E+5,-0,12345678901234567890123,1e9999999999999999999]";

#[tokio::test(flavor = "multi_thread")]
async fn the_rust_library_confirms_only_what_its_handler_has_returned_from() {
    let mut site = access::Gateway::start(Zone::new("PlantA"));
    let (credentials, notices) = (
        site.issue("mes", &["--append", "--consume"]),
        Arc::new(Mutex::new(Vec::new())),
    );
    let told = notices.clone();
    let gateway = Gateway::remote(
        [free_address(), site.api].map(|it| it.to_string()),
        credentials,
    )
    .patience(PATIENCE)
    .on_notice(move |notice| told.lock().unwrap().push(notice));
    let line = |id| {
        format!(
            r#"{{"message_id":"{id}","to_zone":"PlantA","subject":"s","predicate":"ordered","object":{NUMBERS}}}"#
        )
    };
    let mut orders: Vec<Fact> = ["a", "b", "c"].map(|id| line(id).parse().unwrap()).into();
    let (path, bytes) = (site.zone.scratch("recipe.xml"), vec![7; 3 << 20]);
    fs::write(&path, &bytes).unwrap();
    gateway.attach(&mut orders[0], &path).await.unwrap();
    assert!(
        gateway
            .append_all(&orders)
            .await
            .unwrap()
            .iter()
            .all(Result::is_ok)
    );
    let stray = Fact::new("x", "Nowhere", "s", "p", 1).unwrap();
    assert_eq!(
        gateway.append(&stray).await.unwrap_err().code(),
        Some("no_route")
    );

    let mut seen = Vec::new();
    let failing = gateway
        .consumer("mes")
        .predicate("ordered")
        .run(async |order| {
            seen.push(order.clone());
            site.zone.kill_and_restart();
            if order.message_id == "b" {
                return Err(Error::Io(std::io::ErrorKind::Other.into()));
            }
            gateway
                .append(&order.answer("mes", "accepted_by", json!({}))?)
                .await
                .map(drop)
        });
    assert!(matches!(failing.await, Err(Error::Io(_))));
    assert_eq!(consumer(&site.zone, "mes")["cursor"], 1);
    let rest = gateway.consumer("mes").drain(async |order| {
        seen.push(order);
        Ok::<_, Error>(())
    });
    rest.await.unwrap();
    assert_eq!(
        seen.iter().map(|it| &*it.message_id).collect::<Vec<_>>(),
        ["a", "b", "b", "c"]
    );
    assert_eq!(
        (seen[0].object.get(), &*seen[0].labels["file_name"]),
        (NUMBERS, "recipe.xml")
    );
    let mut copy = Vec::new();
    gateway.get(&seen[0].artifacts[0], &mut copy).await.unwrap();
    assert!(copy == bytes);
    assert!(
        notices
            .lock()
            .unwrap()
            .contains(&Notice::Added("mes".into()))
    );
    assert_eq!(site.zone.ok(&["unanswered"]).stderr, "2 unanswered\n");

    site.zone.stop();
    let impatient = gateway.patience(Duration::ZERO).append(&orders[1]).await;
    assert!(
        matches!(impatient, Err(Error::Unavailable(_))),
        "{impatient:?}"
    );
}

#[test]
fn the_manuals_python_program_survives_kills_of_its_gateway() {
    let (python, mut zone) = (Python::install(), Zone::new("Enterprise"));
    let program = &crate::manual::blocks("docs/guides/applications.md", "python")[0];
    assert!(program.lines().filter(|line| !line.is_empty()).count() <= 12);
    fs::write(zone.scratch("B7.pdf"), "%PDF").unwrap();
    std::os::unix::fs::symlink(&zone.dir, zone.scratch("plant")).unwrap();
    let mut process = Process::spawn(
        python
            .script(program)
            .current_dir(zone.dir.parent().unwrap()),
    );
    process.wait_for_stderr("is not running");
    zone.start();
    let order = |id: String| changed(&id, "Enterprise", json!({"predicate": "order_released"}));
    for round in 0..3 {
        zone.append(lines(
            numbered("o", round * 40 + 1..=round * 40 + 40)
                .into_iter()
                .map(order),
        ));
        zone.wait_for_facts_in(&["--predicate", "accepted_by"], round as usize * 40 + 1);
        zone.kill_and_restart();
    }
    let answers = zone.wait_for_facts_in(&["--predicate", "accepted_by"], 120);
    let causes: Vec<_> = answers.iter().map(|it| text(&it["causation_id"])).collect();
    assert_eq!(causes, numbered("o", 1..=120));
    assert_eq!(
        zone.tail(&["--label", "file_name=B7.pdf"])[0]["labels"]["file_media_type"],
        "application/pdf"
    );
    assert!(process.is_running(), "{}", process.stderr());
}

#[test]
fn the_python_library_works_over_tls_and_keeps_digits_order_and_bytes() {
    let (python, zone) = (Python::install(), Zone::new("PlantA"));
    zone.configure(
        "[streams.small]\ninbox = { max_bytes = '1 MiB', when_full = 'drop_confirmed' }",
    );
    let site = access::Gateway::start(zone);
    let credentials = site.issue("mes", &["--append", "--consume"]);
    site.zone
        .append(lines([command("late", "PlantA", 120_000)]));
    let mut script = python.command();
    script.arg(repository().join("tests/python/library.py"));
    let addresses = format!("{},{}", free_address(), site.api);
    script
        .env("BSFG_REMOTE", addresses)
        .env("BSFG_CREDENTIALS", credentials);
    let printed = run(script.arg(NUMBERS), "").success().stdout;
    // Both libraries give one answer the same id.
    let mut cause = Fact::new("a", "PlantA", "s", "p", 1).unwrap();
    cause.from_zone = "PlantA".into();
    assert_eq!(
        printed.trim(),
        cause.answer("mes", "accepted_by", 1).unwrap().message_id
    );
}

#[test]
fn a_python_worker_takes_over_from_a_frozen_one() {
    let (python, zone) = (Python::install(), running());
    let worker = || {
        let source =
            "import bsfg; bsfg.Gateway().consume('w', lambda fact: print(bsfg.dumps(fact)))";
        Process::spawn(python.script(source).env("BSFG_DIR", &zone.dir))
    };
    let mut first = worker();
    zone.append(facts("m", 1..=2, "PlantA"));
    wait_until("the first worker", || consumer(&zone, "w")["cursor"] == 2);
    let second = worker();
    second.wait_for_stderr("standing by");
    first.signal(Signal::STOP);
    zone.append(facts("m", 3..=4, "PlantA"));
    wait_until("the second worker", || consumer(&zone, "w")["cursor"] == 4);
    first.signal(Signal::CONT);
    first.wait_for_stderr("standing by");
    assert_eq!(
        [first, second].map(|it| it.kill().json_lines()).concat(),
        zone.tail(&[])
    );
}

#[test]
fn remote_clients_leave_a_frozen_gateway_for_its_standby() {
    let (python, postgres) = (Python::install(), bsfg_tests::postgres::Postgres::start());
    let mut first = Zone::init("PlantA", None, &["--postgres", &postgres.url()]);
    let (mut second, addresses) = (
        Zone::without_folder("PlantA", None),
        [(); 2].map(|()| free_address().to_string()),
    );
    let credentials = first.scratch("mes.pem");
    first.configure(&format!("[api]\nlisten = '{}'", addresses[0]));
    first.ok(&[
        "client",
        "add",
        "mes",
        "--out",
        &credentials,
        "--append",
        "--consume",
    ]);
    first.copy_to(&second.dir);
    second.edit_config(|text| text.replace(&addresses[0], &addresses[1]));
    first.start();
    wait_until("the first gateway", || crate::postgres::is_active(&first));
    second.start();

    let remotely = |command: &mut std::process::Command| {
        Process::spawn(
            command
                .env("BSFG_REMOTE", addresses.join(","))
                .env("BSFG_CREDENTIALS", &credentials),
        )
    };
    let mut feed = remotely(bsfg().arg("append"));
    let source = "import bsfg; bsfg.Gateway().consume('py', lambda fact: print(bsfg.dumps(fact)))";
    let readers = [
        remotely(bsfg().args(["tail", "--follow"])),
        remotely(&mut python.script(source)),
    ];
    let mut pass = |numbers: std::ops::RangeInclusive<u64>| {
        let last = format!("\"m-{}\"", numbers.end());
        write!(feed.stdin(), "{}", facts("m", numbers, "PlantA")).unwrap();
        wait_until("the readers", || {
            readers.iter().all(|it| it.stdout().contains(&last))
        });
    };
    pass(1..=3);
    wait_until("the confirmation", || consumer(&first, "py")["cursor"] == 3);
    first.gateway().signal(Signal::STOP);
    pass(4..=6);
    feed.finish().success();
    for reader in readers {
        assert_eq!(ids(&reader.kill().json_lines()), numbered("m", 1..=6));
    }
}

#[test]
fn a_stock_grpc_client_gets_whole_pages_our_codes_and_health() {
    let (python, zone) = (Python::install(), running());
    let fact = |id: String| changed(&id, "PlantA", json!({"object": "x".repeat(340)}));
    zone.append(lines(numbered("m", 1..=12_000).into_iter().map(fact)));
    let mut script = python.command();
    script
        .arg(repository().join("tests/python/stock_grpc.py"))
        .arg(zone.dir.join("bsfg.sock"));
    run(&mut script, "").success();
}

#[test]
fn a_command_that_expires_behind_a_slow_one_reaches_no_handler() {
    let (zone, python) = (running(), Python::install());
    zone.ok(&["consumer", "add", "shell"]);
    // The test's commands last a minute, so the second has six seconds left.
    let commands = [("slow", 0), ("late", 54_000), ("next", 0)];
    zone.append(lines(
        commands.map(|(id, age)| command(id, &zone.name, age)),
    ));
    let fetch = ["fetch", "--consumer", "shell", "--exec", "--", "sh", "-c"];
    let shell = Process::spawn(
        zone.command(&fetch)
            .arg("if tee /dev/stderr | grep -q slow; then sleep 7; fi"),
    );
    let program = "import bsfg, sys, time
gateway = bsfg.Gateway(sys.argv[1], stream='operational')
def handle(fact):
    print(fact['message_id'])
    if fact['message_id'] == 'slow':
        time.sleep(7)
        answers = [gateway.answer(fact, 'mes', 'accepted_by', at) for at in (1, 1, 2)]
        assert answers == [True, True, False]
gateway.consume('python', handle, predicate=sys.argv[2], drain=True)";
    let predicate = command("", "", 0)["predicate"].clone();
    let mut script = python.script(program);
    let by_python = Process::spawn(script.arg(&zone.dir).arg(text(&predicate)));
    let mut by_rust = Vec::new();
    let rust = Gateway::local(&zone.dir).consumer("rust");
    let handler = rust.predicate(text(&predicate)).drain(async |fact| {
        if fact.message_id == "slow" {
            tokio::time::sleep(std::time::Duration::from_secs(7)).await;
        }
        by_rust.push(fact.message_id);
        Ok::<_, Error>(())
    });
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(handler).unwrap();
    assert_eq!(by_rust, ["slow", "next"]);
    assert_eq!(by_python.finish().success().stdout, "slow\nnext\n");
    let by_shell = shell.finish().success().stderr;
    assert!(
        by_shell.contains("\"next\"") && !by_shell.contains("\"late\""),
        "{by_shell}"
    );

    zone.ok(&["alert", "ack", "expired"]);
    zone.ok(&["fetch", "--consumer", "newcomer", "--confirm"]);
    zone.ok(&["consumer", "rewind", "rust"]);
    let again = zone.ok(&["fetch", "--consumer", "rust", "--confirm"]);
    assert!(again.stderr.contains("expired"));
    assert_eq!(zone.alerts(), [""; 0]);
}

#[test]
fn a_filter_that_an_operator_has_changed_applies_at_once_and_outlasts_a_restart() {
    let (mut zone, python) = (running(), Python::install());
    zone.ok(&["consumer", "add", "w", "--predicate", "typo"]);
    let program = "import bsfg, sys
show = lambda fact: print(fact['message_id'], file=sys.stderr, flush=True)
bsfg.Gateway(sys.argv[1]).consume('w', show, predicate='one')";
    let worker = Process::spawn(python.script(program).arg(&zone.dir));
    worker.wait_for_stderr("replaced the filter");
    zone.ok(&["consumer", "add", "w", "--predicate", "two"]);
    for id in ["before", "after"] {
        zone.append(lines([changed(
            id,
            &zone.name,
            json!({"predicate": "two"}),
        )]));
        worker.wait_for_stderr(id);
        zone.kill_and_restart();
    }
}
