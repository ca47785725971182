//! The API over mutual TLS: credentials, and what each right does and does not allow.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use bsfg_tests::harness::{
    Outcome, Process, Zone, bsfg, facts, free_address, ids, numbered, repository, run, wait_until,
};
use serde_json::json;

/// A running gateway that listens for clients.
pub struct Gateway {
    pub zone: Zone,
    pub api: SocketAddr,
}

impl Gateway {
    pub fn start(mut zone: Zone) -> Self {
        let api = free_address();
        zone.configure(&format!("[api]\nlisten = '{api}'"));
        zone.start();
        Self { zone, api }
    }

    fn new() -> Self {
        let zone = Zone::new("PlantA");
        zone.add_peer(&Zone::new("IDMZ"), &[]);
        Self::start(zone)
    }

    /// Gives the path of the new client's credentials.
    pub fn issue(&self, name: &str, rights: &[&str]) -> String {
        let out = self.zone.scratch(&format!("{}.pem", hex::encode(name)));
        self.zone
            .ok(&[&["client", "add", name, "--out", &out], rights].concat());
        out
    }

    pub fn command(&self, credentials: &str, args: &[&str]) -> Command {
        let mut command = bsfg();
        command
            .args([
                "--remote",
                &self.api.to_string(),
                "--credentials",
                credentials,
            ])
            .args(args);
        command
    }

    pub fn run(&self, credentials: &str, args: &[&str], input: &str) -> Outcome {
        run(&mut self.command(credentials, args), input)
    }

    fn curl(&self, flags: &[&str], rpc: &Rpc) -> Outcome {
        let mut body = rpc.request().into_bytes();
        if rpc.streaming {
            body = [&[0][..], &(body.len() as u32).to_be_bytes(), &body].concat();
        }
        let kind = if rpc.streaming {
            "connect+json"
        } else {
            "json"
        };
        let mut curl = Command::new("curl");
        curl.args([
            "-q",
            "-sS",
            "--noproxy",
            "*",
            "--data-binary",
            "@-",
            "--cacert",
            &self.zone.cert(),
        ])
        .args(["--connect-to", &format!("::{}", self.api)])
        .args(["-H", &format!("content-type: application/{kind}")])
        .args(flags)
        .arg(format!(
            "https://bsfg.internal/bsfg.v1.{}/{}",
            rpc.service, rpc.method
        ));
        run(&mut curl, body)
    }
}

#[derive(Debug)]
struct Rpc {
    service: String,
    method: String,
    streaming: bool,
}

impl Rpc {
    /// Every call in the schema, so that a new one cannot go untested.
    fn all() -> Vec<Self> {
        let mut all = Vec::new();
        for file in fs::read_dir(repository().join("gateway-node/proto/bsfg/v1")).unwrap() {
            let schema = fs::read_to_string(file.unwrap().path()).unwrap();
            let code: String = schema
                .lines()
                .flat_map(|line| [line.split("//").next().unwrap(), " "])
                .collect();
            let mut service = "";
            for statement in code.split([';', '{', '}']) {
                let words: Vec<_> = statement
                    .split([' ', '(', ')'])
                    .filter(|word| !word.is_empty())
                    .collect();
                match words[..] {
                    ["service", name] => service = name,
                    ["rpc", method, ..] => all.push(Self {
                        service: service.into(),
                        method: method.into(),
                        streaming: words.contains(&"stream"),
                    }),
                    _ => {}
                }
            }
        }
        all
    }

    fn right(&self) -> &'static str {
        match (&*self.service, &*self.method) {
            ("BoundaryService", "AppendFact" | "AppendFacts" | "PutObject") => "--append",
            (
                "BoundaryService",
                "FetchFacts" | "ConfirmReceipt" | "LeaseConsumer" | "GetObject",
            ) => "--consume",
            ("ConnectorService", _) => "--append",
            ("BoundaryService", _) => panic!("decide which right {self:?} takes"),
            _ => "--operate",
        }
    }

    fn request(&self) -> String {
        let fact = json!({
            "envelope": {"messageId": "m", "toZone": "PlantA"},
            "fact": {"subject": "s", "predicate": "p", "objectJson": "1"},
        });
        let request = match &*self.method {
            "AppendFact" => fact,
            "AppendFacts" => json!({"facts": [fact]}),
            "FetchFacts" | "LeaseConsumer" => json!({"consumerName": "mes", "holder": 7}),
            "ConfirmReceipt" => json!({"consumerName": "mes", "offset": 0}),
            "PutObject" | "GetObject" => json!({"bucket": "b", "key": "k"}),
            _ => json!({}),
        };
        request.to_string()
    }
}

#[test]
fn every_call_is_refused_without_its_right_and_not_with_it() {
    let gateway = Gateway::new();
    let rights = ["--append", "--consume", "--operate"];
    let (all, operator) = (Rpc::all(), gateway.issue("operator", &["--operate"]));
    for right in rights {
        let others: Vec<_> = rights.into_iter().filter(|other| *other != right).collect();
        let without = gateway.issue(&format!("all but {right}"), &others);
        let with = gateway.issue(&format!("only {right}"), &[right]);
        let calls: Vec<_> = all.iter().filter(|rpc| rpc.right() == right).collect();
        assert!(calls.len() >= 3, "{calls:?}");
        for rpc in calls {
            let without = if rpc.method == "GetObject" || rpc.service == "ConnectorService" {
                &operator
            } else {
                &without
            };
            let refused = gateway.curl(&["--cert", without], rpc).success().stdout;
            assert!(refused.contains("forbidden"), "{rpc:?}: {refused}");
            let allowed = gateway
                .curl(&["--cert", &with, "--http1.1"], rpc)
                .success()
                .stdout;
            assert!(!allowed.contains("forbidden"), "{rpc:?}: {allowed}");
        }
    }
}

#[test]
fn caller_without_credentials_or_with_unknown_ones_gets_no_answer() {
    let (gateway, other) = (Gateway::new(), Gateway::new());
    gateway.issue("mes", &["--operate"]);
    let foreign = other.issue("mes", &["--operate"]);
    let own_key = gateway.zone.dir.join("zone.key").display().to_string();
    for flags in [
        &[][..],
        &["--cert", &foreign],
        &["--cert", &gateway.zone.cert(), "--key", &own_key],
    ] {
        let outcome = gateway.curl(flags, &Rpc::all()[0]);
        assert!(
            outcome.code != Some(0) && outcome.stdout.is_empty(),
            "{outcome:?}"
        );
    }
    // The command line, for its part, tells nothing to a gateway that it does not know.
    gateway
        .run(&foreign, &["status"], "")
        .refused("is not trusted here");
}

#[test]
fn only_an_operator_adds_a_consumer_that_can_hold_an_outbox_back() {
    let gateway = Gateway::new();
    gateway.zone.append(facts("m", 1..=3, "IDMZ"));
    let mes = gateway.issue("mes", &["--consume", "--outbox=IDMZ"]);
    let fetch = ["fetch", "--consumer=mes", "--outbox=IDMZ", "--confirm"];
    gateway
        .run(&mes, &fetch, "")
        .refused("add a consumer to an outbox");
    gateway
        .zone
        .ok(&["consumer", "add", "mes", "--outbox=IDMZ"]);
    assert_eq!(
        gateway.run(&mes, &fetch, "").success().json_lines().len(),
        3
    );
    assert!(
        gateway
            .run(&mes, &fetch, "")
            .success()
            .json_lines()
            .is_empty()
    );
}

#[test]
fn remote_command_line_appends_and_consumes_under_its_own_name() {
    let gateway = Gateway::new();
    let name = "MES \"Süd\"/../1";
    let mes = gateway.issue(name, &["--append", "--consume"]);
    assert_eq!(
        fs::metadata(&mes).unwrap().permissions().mode() & 0o777,
        0o600
    );
    let claimed =
        facts("m", 1..=3, "PlantA").replace("\"subject\"", "\"appended_by\":\"root\",\"subject\"");
    gateway.run(&mes, &["append"], &claimed).success();
    let fetch = ["fetch", "--consumer", "mes", "--all", "--confirm"];
    let fetched = gateway.run(&mes, &fetch, "").success().json_lines();
    assert_eq!(ids(&fetched), numbered("m", 1..=3));
    assert!(
        fetched
            .iter()
            .all(|fact| fact["appended_by"] == format!("client:{name}")),
        "{fetched:?}"
    );

    let mut command = bsfg();
    command.args([
        "--remote",
        &free_address().to_string(),
        "--remote",
        &gateway.api.to_string(),
        "--credentials",
        &mes,
    ]);
    assert_eq!(run(command.args(fetch), "").success().stdout, "");
}

#[test]
fn rights_end_at_the_named_streams_destinations_and_consumers() {
    let gateway = Gateway::new();
    let rights = [
        "--append",
        "--consume",
        "--stream",
        "operational",
        "--to",
        "IDMZ",
        "--consumer",
        "mes",
    ];
    let mes = gateway.issue("mes", &rights);
    let listed = gateway.zone.ok(&["client", "list"]).stdout;
    assert!(
        listed.contains("operational to IDMZ") && listed.contains("operational as mes"),
        "{listed}"
    );
    gateway.zone.append(facts("local", 1..=1, "PlantA"));

    let mixed = facts("in", 1..=1, "PlantA") + &facts("out", 1..=1, "IDMZ");
    let results = gateway
        .run(&mes, &["append", "--json"], &mixed)
        .json_lines();
    assert_eq!(
        [&results[0]["status"], &results[1]["status"]],
        ["refused", "appended"]
    );
    gateway
        .run(
            &mes,
            &["append", "--stream", "audit"],
            &facts("out", 2..=2, "IDMZ"),
        )
        .refused("forbidden");
    for args in [
        &["fetch", "--consumer", "historian"][..],
        &["confirm", "--consumer", "historian", "1"],
        &["fetch", "--consumer", "mes", "--stream", "audit"],
        &["confirm", "--consumer", "mes", "--stream", "audit", "1"],
        &["tail"],
        &["tail", "--outbox", "IDMZ"],
        &["status"],
    ] {
        gateway.run(&mes, args, "").refused("forbidden");
    }
    assert_eq!(
        ids(&gateway
            .run(&mes, &["fetch", "--consumer", "mes"], "")
            .success()
            .json_lines()),
        ["local-1"]
    );
    assert_eq!(ids(&gateway.zone.tail(&["--outbox", "IDMZ"])), ["out-1"]);
}

#[test]
fn removed_client_is_cut_off_even_if_its_name_is_issued_again() {
    let gateway = Gateway::new();
    let issued = gateway.issue("mes", &["--consume"]);
    let old = gateway.zone.scratch("old.pem");
    fs::rename(issued, &old).unwrap();
    let follower =
        Process::spawn(&mut gateway.command(&old, &["fetch", "--consumer", "mes", "--follow"]));
    gateway.zone.append(facts("m", 1..=1, "PlantA"));
    wait_until("the first fact", || follower.stdout().contains("m-1"));

    gateway.zone.ok(&["client", "remove", "mes"]);
    let new = gateway.issue("mes", &["--consume"]);
    gateway.zone.append(facts("m", 2..=2, "PlantA"));
    assert_eq!(ids(&follower.finish().refused("").json_lines()), ["m-1"]);
    gateway
        .run(&old, &["tail"], "")
        .refused("does not know this certificate");
    gateway.run(&new, &["tail"], "").success();
}

#[test]
fn credentials_outlast_a_key_rotation_once_they_hold_the_next_certificate() {
    let gateway = Gateway::new();
    let (updated, stale) = (
        gateway.issue("updated", &["--operate"]),
        gateway.issue("stale", &["--operate"]),
    );
    gateway.zone.ok(&["key", "next"]);
    let late = gateway.issue("late", &["--operate"]);
    let next = fs::read_to_string(gateway.zone.dir.join("zone.next.crt")).unwrap();
    fs::write(&updated, fs::read_to_string(&updated).unwrap() + &next).unwrap();
    gateway.run(&updated, &["status"], "").success();
    gateway.zone.ok(&["key", "switch"]);
    gateway.run(&updated, &["status"], "").success();
    gateway.run(&late, &["status"], "").success();
    gateway
        .run(&stale, &["status"], "")
        .refused("is not trusted here");
}

#[test]
fn refused_client_add_leaves_nothing_behind() {
    let zone = Zone::new("PlantA");
    let out = zone.scratch("mes.pem");
    let add =
        |flags: &[&str]| zone.run(&[&["client", "add", "mes", "--out", &out], flags].concat());
    assert_eq!(add(&[]).code, Some(2));
    assert_eq!(add(&["--consume", "--to", "IDMZ"]).code, Some(2));
    add(&["--append", "--stream", "nonesuch"]).refused("nonesuch");
    assert!(!fs::exists(&out).unwrap());
    fs::write(&out, "precious").unwrap();
    add(&["--append"]).refused("cannot create");
    assert_eq!(fs::read_to_string(&out).unwrap(), "precious");
    assert!(!zone.ok(&["client", "list"]).stdout.contains("mes"));
    zone.run(&["client", "remove", "mes"]).refused("no client");
}
