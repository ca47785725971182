//! The MQTT adapters, against Mosquitto.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use bsfg_tests::harness::*;
use serde_json::{Value, json};
use tempfile::TempDir;

struct Broker {
    address: SocketAddr,
    process: Process,
    folder: TempDir,
}

impl Broker {
    fn start(settings: &str) -> Self {
        let (address, folder) = (free_address(), tempfile::tempdir().unwrap());
        // Run as root, it would otherwise become a user who cannot read the test's files.
        let common = "user root\nmax_queued_messages 0\nmax_inflight_messages 200\nset_tcp_nodelay true\n\
            log_type error\nlog_type subscribe\nlog_dest stderr";
        let config = format!(
            "{common}\nlistener {} {}\n{settings}\n",
            address.port(),
            address.ip()
        );
        fs::write(folder.path().join("mosquitto.conf"), config).unwrap();
        Self {
            address,
            process: Self::launch(&folder, address),
            folder,
        }
    }

    fn open() -> Self {
        Self::start("allow_anonymous true")
    }

    fn launch(folder: &TempDir, address: SocketAddr) -> Process {
        let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
        let mut mosquitto = Command::new("mosquitto");
        let process = Process::spawn(
            mosquitto
                .env("PATH", path)
                .arg("-c")
                .arg(folder.path().join("mosquitto.conf")),
        );
        wait_until("the broker", || TcpStream::connect(address).is_ok());
        process
    }

    fn restart(self) -> Self {
        self.process.kill();
        Self {
            process: Self::launch(&self.folder, self.address),
            ..self
        }
    }

    fn url(&self) -> String {
        format!("mqtt://{}", self.address)
    }

    fn tool(&self, name: &str, topic: &str) -> Command {
        let mut command = Command::new(name);
        command.args([
            "-h",
            &self.address.ip().to_string(),
            "-p",
            &self.address.port().to_string(),
        ]);
        command.args(["-q", "1", "-t", topic]);
        command
    }

    fn publish(&self, topic: &str, payload: impl AsRef<[u8]>) {
        run(self.tool("mosquitto_pub", topic).arg("-s"), payload).success();
    }

    fn subscribe(&self, filter: &str, flags: &[&str]) -> Process {
        let subscriber = Process::spawn(self.tool("mosquitto_sub", filter).args(flags));
        self.process.wait_for_stderr(filter);
        subscriber
    }
}

fn inbound(zone: &Zone, url: &str, flags: &[&str]) -> Command {
    let mut command = zone.command(&[
        "mqtt",
        "in",
        "--broker",
        url,
        "--client-id",
        "adapter",
        "--topic",
        "plant/#",
    ]);
    command
        .args(["--subject", "sensor:{topic.2}", "--predicate", "measured"])
        .args(flags);
    command
}

fn subscribed(command: &mut Command) -> Process {
    let adapter = Process::spawn(command);
    adapter.wait_for_stderr("subscribed to");
    adapter
}

fn readings(numbers: std::ops::RangeInclusive<u64>) -> String {
    lines(numbers.map(|seq| json!({"seq": seq, "celsius": 21.5})))
}

fn running() -> Zone {
    let mut zone = Zone::new("PlantA");
    zone.start();
    zone
}

#[test]
fn twenty_thousand_messages_cross_once_while_adapters_and_gateways_are_killed() {
    const ALL: u64 = 20_000;
    let (plant_broker, office_broker) = (Broker::open(), Broker::open());
    let [mut plant, mut dmz, mut enterprise] = three_zones();
    [&mut dmz, &mut plant, &mut enterprise]
        .into_iter()
        .for_each(Zone::start);
    let subscriber = office_broker.subscribe("facts/#", &[]);
    let mut commands = [
        inbound(
            &plant,
            &plant_broker.url(),
            &["--to", "Enterprise", "--id", "m-{payload.seq}"],
        ),
        enterprise.command(&[
            "mqtt",
            "out",
            "--broker",
            &office_broker.url(),
            "--consumer",
            "office",
            "--topic",
            "facts/{subject}",
        ]),
    ];
    let mut adapters = [
        subscribed(&mut commands[0]),
        Process::spawn(&mut commands[1]),
    ];
    let mut publisher =
        Process::spawn(plant_broker.tool("mosquitto_pub", "plant/filler").arg("-l"));

    let mut random = fastrand::Rng::with_seed(9);
    for (round, first) in (1..=ALL).step_by(1_000).enumerate() {
        publisher
            .stdin()
            .write_all(readings(first..=first + 999).as_bytes())
            .unwrap();
        // Somewhere in this thousand, so that the kill finds messages in flight.
        let moment = (first + random.u64(..500)).to_string();
        wait_until("some of them", || {
            !plant
                .run(&["tail", "--outbox", "IDMZ", "--from", &moment])
                .stdout
                .is_empty()
        });
        match round % 5 {
            0 | 2 => plant.kill_and_restart(),
            1 => enterprise.kill_and_restart(),
            _ => {}
        }
        let victim = usize::from(random.u8(..3) == 0);
        adapters[victim].signal(Signal::KILL);
        adapters[victim] = Process::spawn(&mut commands[victim]);
    }

    let mut arrived = ids(&enterprise.wait_for_facts(ALL as usize));
    let expected = BTreeSet::from_iter(numbered("m", 1..=ALL));
    arrived.sort();
    assert!(
        arrived.iter().eq(&expected),
        "{} facts arrived",
        arrived.len()
    );
    wait_until("the last confirmation", || {
        enterprise
            .ok(&["fetch", "--consumer", "office", "--limit", "1"])
            .stdout
            .is_empty()
    });
    wait_until("the subscriber to have them all", || {
        let received = subscriber.stdout();
        let facts: Vec<Value> = received
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect();
        BTreeSet::from_iter(ids(&facts)) == expected
    });
}

#[test]
fn any_payload_is_carried_and_equal_readings_are_not_merged() {
    let (zone, broker) = (running(), Broker::open());
    let _adapter = subscribed(&mut inbound(
        &zone,
        &broker.url(),
        &["--to", "PlantA", "--fresh-id"],
    ));
    for payload in [&b"21.5"[..], b"21.5", b"on \"now\"", b"\xff\x00"] {
        broker.publish("plant/filler", payload);
    }
    let facts = zone.wait_for_facts(4);
    let objects: Vec<_> = facts
        .iter()
        .map(|fact| json!([fact["object"], fact["object_media_type"]]))
        .collect();
    assert_eq!(
        json!(objects),
        json!([
            [21.5, null],
            [21.5, null],
            ["on \"now\"", "text/plain"],
            ["/wA=", "application/octet-stream;base64"]
        ])
    );
    assert_eq!(
        (&facts[0]["subject"], &facts[0]["labels"]["mqtt_topic"]),
        (&json!("sensor:filler"), &json!("plant/filler"))
    );
}

#[test]
fn a_message_that_cannot_be_a_fact_is_kept_and_blocks_no_other() {
    let (zone, broker) = (running(), Broker::open());
    let adapter = subscribed(&mut inbound(
        &zone,
        &broker.url(),
        &["--to", "PlantA", "--id", "m-{payload.seq}"],
    ));
    let bad = [
        "no id".to_owned(),
        r#"{"seq":1,"other":true}"#.to_owned(),
        "x".repeat(5 << 20),
    ];
    broker.publish("plant/filler", readings(1..=1));
    bad.iter()
        .for_each(|payload| broker.publish("plant/filler", payload));
    broker.publish("plant/filler", readings(2..=2));

    assert_eq!(ids(&zone.wait_for_facts(2)), ["m-1", "m-2"]);
    for code in ["invalid_fact", "conflicting_duplicate", "too_large"] {
        adapter.wait_for_stderr(code);
    }
    let kept = fs::read_to_string(zone.dir.join("mqtt-rejects.jsonl")).unwrap();
    let payload = |line| {
        serde_json::from_str::<Value>(line).unwrap()["payload"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    assert!(kept.lines().map(payload).collect::<BTreeSet<_>>() == BTreeSet::from(bad));
}

#[test]
fn a_full_log_or_a_missing_route_leaves_messages_with_the_broker() {
    let (mut zone, broker) = (Zone::new("PlantA"), Broker::open());
    zone.configure("[streams.operational.inbox]\nmax_bytes = '64 KiB'");
    zone.start();
    let misrouted = subscribed(&mut inbound(
        &zone,
        &broker.url(),
        &["--to", "Mars", "--fresh-id"],
    ));
    run(
        broker.tool("mosquitto_pub", "plant/filler").arg("-l"),
        readings(1..=1_500),
    )
    .success();
    misrouted.finish().refused("no_route");

    let adapter = Process::spawn(&mut inbound(
        &zone,
        &broker.url(),
        &["--to", "PlantA", "--fresh-id"],
    ));
    adapter.wait_for_stderr("stream_full");
    let mut read = Vec::new();
    wait_until("every message", || {
        let page = zone
            .ok(&["fetch", "--consumer", "c", "--all", "--confirm"])
            .json_lines();
        read.extend(
            page.iter()
                .map(|fact| fact["object"]["seq"].as_u64().unwrap()),
        );
        read.len() >= 1_500
    });
    read.sort_unstable();
    assert!(read.into_iter().eq(1..=1_500));
}

#[test]
fn both_adapters_outlast_the_broker_and_a_lost_session_is_reported() {
    let (zone, broker) = (running(), Broker::open());
    let adapter = subscribed(&mut inbound(
        &zone,
        &broker.url(),
        &["--to", "PlantA", "--fresh-id"],
    ));
    let out = [
        "mqtt",
        "out",
        "--broker",
        &broker.url(),
        "--consumer",
        "c",
        "--topic",
        "out/{subject}",
        "--object-only",
    ];
    let publisher = Process::spawn(&mut zone.command(&out));
    publisher.wait_for_stderr("connected");

    let broker = broker.restart();
    adapter.wait_for_stderr("lost this session");
    broker.process.wait_for_stderr("plant/#");
    let subscriber = broker.subscribe("out/+", &["-v", "-C", "1"]);
    broker.publish("plant/$1", "1.10");
    assert_eq!(subscriber.finish().stdout, "out/sensor:%241 1.10\n");
}

#[test]
fn tls_and_passwords_are_checked() {
    let zone = running();
    let certificate = |name: &str| {
        let made = rcgen::generate_simple_self_signed([free_address().ip().to_string()]).unwrap();
        let [cert, key] = ["crt", "key"].map(|kind| zone.scratch(&format!("{name}.{kind}")));
        fs::write(&cert, made.cert.pem()).unwrap();
        fs::write(&key, made.signing_key.serialize_pem()).unwrap();
        (cert, key)
    };
    let ((cert, key), (other_cert, _)) = (certificate("broker"), certificate("other"));
    let (passwords, password) = (zone.scratch("passwords"), zone.scratch("password"));
    run(
        Command::new("mosquitto_passwd").args(["-b", "-c", &passwords, "ann", "secret"]),
        "",
    )
    .success();
    fs::write(&password, "\u{feff}secret\r\n").unwrap();
    let broker = Broker::start(&format!(
        "certfile {cert}\nkeyfile {key}\npassword_file {passwords}"
    ));
    let url = format!("mqtts://{}", broker.address);
    let login = |ca: &str| {
        inbound(
            &zone,
            &url,
            &[
                "--to",
                "PlantA",
                "--fresh-id",
                "--username",
                "ann",
                "--ca-file",
                ca,
            ],
        )
    };

    run(login(&other_cert).args(["--password-file", &password]), "").refused("--ca-file");
    run(login(&cert).env("BSFG_MQTT_PASSWORD", "wrong"), "").refused("refused the login");
    subscribed(login(&cert).env("BSFG_MQTT_PASSWORD", "secret"));
    let mut adapter = subscribed(login(&cert).args(["--password-file", &password]));
    adapter.signal(Signal::TERM);
    adapter.finish().success();
}
