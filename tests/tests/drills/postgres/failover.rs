//! Two gateways of one zone, under load from a peer and a client, while one thing after another fails.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use bsfg_tests::harness::*;
use bsfg_tests::postgres::Postgres;
use bsfg_tests::proxy::{Proxy, Shape};

use super::{append_patiently, is_active, zone_at};

/// Facts in each of the client's appends.
const EACH: u64 = 200;

/// Enterprise's two gateways, and its peer. The first gateway starts out active.
struct Site {
    gateways: [Zone; 2],
    plant: Zone,
    client: Client,
}

/// An application that knows both gateways.
#[derive(Clone)]
struct Client {
    addresses: [SocketAddr; 2],
    credentials: String,
}

impl Site {
    /// Each gateway finds the database at its own URL.
    fn start(urls: [&str; 2]) -> Self {
        let mut first = Zone::init("Enterprise", Some(free_address()), &["--postgres", urls[0]]);
        let mut second = Zone::without_folder("Enterprise", Some(free_address()));
        let (mut plant, addresses) = (Zone::new("PlantA"), [free_address(), free_address()]);
        let dial = [&first, &second].map(|gateway| format!("--dial={}", gateway.address()));
        plant.add_peer(&first, &[&dial[0], &dial[1]]);
        first.configure(&format!("[api]\nlisten = '{}'", addresses[0]));
        first.add_peer(&plant, &[]);
        let credentials = first.scratch("mes.pem");
        first.ok(&["client", "add", "mes", "--out", &credentials, "--append"]);
        first.copy_to(&second.dir);
        second.edit_config(|text| {
            text.replace(&first.address().to_string(), &second.address().to_string())
                .replace(&addresses[0].to_string(), &addresses[1].to_string())
                .replace(urls[0], urls[1])
        });
        first.start();
        wait_until("the first gateway", || is_active(&first));
        second.start();
        plant.start();
        Self {
            gateways: [first, second],
            plant,
            client: Client {
                addresses,
                credentials,
            },
        }
    }

    fn wait_for_active(&self) -> usize {
        wait_for("an active gateway", || {
            self.gateways.iter().position(is_active)
        })
    }

    /// Runs `faults` while facts flow both ways, and then checks all that was acknowledged.
    /// `faults` is lent a function that waits for more facts to be acknowledged.
    fn under_load(mut self, faults: impl FnOnce(&mut [Zone; 2], &dyn Fn()) + Send) {
        let rounds = AtomicU64::new(0);
        let progress = || {
            let before = rounds.load(Relaxed);
            wait_until("more acknowledgements", || {
                rounds.load(Relaxed) >= before + 2
            });
        };
        let (client, plant) = (&self.client, &self.plant);
        let offsets = thread::scope(|scope| {
            let faults = scope.spawn(|| {
                progress();
                faults(&mut self.gateways, &progress);
                progress();
            });
            let mut offsets = Vec::new();
            while !faults.is_finished() {
                let numbers = offsets.len() as u64 + 1..=offsets.len() as u64 + EACH;
                plant.append(facts("up", numbers.clone(), "Enterprise"));
                offsets.extend(client.append(&facts("down", numbers, "PlantA")));
                rounds.fetch_add(1, Relaxed);
            }
            offsets
        });

        let count = offsets.len();
        assert!(
            offsets.into_iter().eq(1..=count as u64),
            "each fact is acknowledged at its own offset"
        );
        let active = &self.gateways[self.wait_for_active()];
        for (zone, prefix) in [(active, "up"), (plant, "down")] {
            assert!(ids(&zone.wait_for_facts(count)) == numbered(prefix, 1..=count as u64));
            let alerts = zone.alerts();
            assert!(
                alerts.iter().all(|code| code == "stalled"),
                "{}",
                zone.status()
            );
        }
        active.ok(&["verify"]);
    }
}

impl Client {
    /// Tries until every fact is acknowledged, and gives their offsets.
    fn append(&self, input: &str) -> Vec<u64> {
        let mut append = bsfg();
        append.args(self.addresses.map(|address| format!("--remote={address}")));
        append.args(["--credentials", &self.credentials, "append", "--json"]);
        let accepted = || Some(run(&mut append, input)).filter(|outcome| outcome.code == Some(0));
        let results = wait_for("the client's append", accepted).json_lines();
        results
            .iter()
            .map(|result| result["offset"].as_u64().unwrap())
            .collect()
    }
}

#[test]
fn a_standby_takes_over_from_a_gateway_that_is_killed_or_stopped() {
    let postgres = Postgres::start();
    Site::start([&postgres.url(); 2]).under_load(|[first, second], progress| {
        second.run(&["status"]).refused("standing by");
        first.kill();
        progress();
        first.start();
        first.run(&["status"]).refused("standing by");
        second.stop();
        progress();
        second.start();
    });
}

#[test]
fn a_frozen_gateway_is_replaced_and_acknowledges_nothing_when_it_wakes() {
    let postgres = Postgres::start();
    Site::start([&postgres.url(); 2]).under_load(|[first, second], progress| {
        first.gateway().signal(Signal::STOP);
        // They wait in its socket, to be served the moment that it wakes.
        let waiting = [
            facts("down", 1..=1, "PlantA"),
            facts("late", 1..=1, "PlantA"),
        ]
        .map(|input| Process::with_input(&mut first.command(&["append", "--json"]), input));
        wait_until("the takeover", || is_active(second));
        first.gateway().signal(Signal::CONT);
        for mut append in waiting {
            wait_until("a refusal", || {
                append.stderr().contains("storage_failed") || !append.is_running()
            });
            let outcome = append.kill();
            assert!(
                outcome.code != Some(0) && !outcome.stdout.contains("offset"),
                "{outcome:?}"
            );
        }
        first.wait_for_log("standing by");
        progress();

        // What it remembers is out of date by now.
        second.kill();
        progress();
    });
}

#[test]
fn a_gateway_that_is_cut_off_from_the_database_gives_way() {
    let postgres = Postgres::start();
    let proxy = Proxy::start(postgres.address, Shape::default());
    let by_proxy = format!("postgres://bsfg@{}/bsfg", proxy.address());
    Site::start([&by_proxy, &postgres.url()]).under_load(|[first, second], progress| {
        proxy.set(Shape::down());
        wait_until("the takeover", || is_active(second));
        progress();
        // Whatever it had sent arrives now, too late.
        proxy.set(Shape::default());
        first.wait_for_log("standing by");
    });
}

#[test]
fn restarting_the_database_loses_and_repeats_nothing() {
    let mut postgres = Postgres::start();
    Site::start([&postgres.url(); 2]).under_load(|_, progress| {
        postgres.stop();
        postgres.resume();
        progress();
        postgres.crash();
        postgres.resume();
        progress();
        postgres
            .sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'bsfg'");
    });
}

#[test]
fn a_gateway_whose_port_is_not_yet_free_again_waits_for_it() {
    let mut postgres = Postgres::start();
    let mut zone = Zone::init(
        "Enterprise",
        Some(free_address()),
        &["--postgres", &postgres.url()],
    );
    zone.start();
    wait_until("the gateway", || is_active(&zone));
    postgres.stop();
    let port = wait_for("the port", || {
        std::net::UdpSocket::bind(zone.address()).ok()
    });
    postgres.resume();
    zone.wait_for_log("waiting for its port");
    zone.append(facts("a", 1..=1, "Enterprise"));
    drop(port);
    wait_until("the port to open", || zone.alerts().is_empty());
}

#[test]
fn promoting_the_synchronous_replica_loses_and_repeats_nothing() {
    let mut primary = Postgres::start();
    let replica = primary.replica();
    primary.wait_for_replicas();
    let url = format!(
        "postgres://bsfg@{},{}/bsfg",
        replica.address, primary.address
    );
    Site::start([&url; 2]).under_load(|_, _| {
        primary.crash();
        replica.promote();
    });
}

#[test]
fn both_gateways_leave_an_old_primary_that_still_runs_and_never_go_back() {
    let primary = Postgres::start();
    let mut replica = primary.replica();
    primary.wait_for_replicas();
    let url = format!(
        "postgres://bsfg@{},{}/bsfg",
        primary.address, replica.address
    );
    Site::start([&url; 2]).under_load(|gateways, progress| {
        replica.promote();
        gateways[0].wait_for_log("has been promoted");
        progress();
        primary.set("synchronous_standby_names", "");
        replica.stop();
        gateways
            .iter_mut()
            .for_each(|gateway| gateway.wait_for_log("earlier timeline"));
        replica.resume();
        progress();
        for _ in 0..2 {
            let active = wait_for("an active gateway", || gateways.iter().position(is_active));
            gateways[active].kill();
            progress();
            gateways[active].start();
        }
    });
}

#[test]
fn promoting_a_replica_that_lags_is_reported_as_a_restore() {
    let mut primary = Postgres::start();
    let mut replica = primary.replica();
    let url = format!(
        "postgres://bsfg@{},{}/bsfg",
        primary.address, replica.address
    );
    let site = Site::start([&url; 2]);
    site.client.append(&facts("kept", 1..=5, "PlantA"));
    let written = primary.sql("SELECT pg_current_wal_lsn()");
    let has_replayed = format!("SELECT pg_last_wal_replay_lsn() >= '{written}'");
    wait_until("the replica", || replica.sql(&has_replayed) == "t");
    replica.stop();
    site.client.append(&facts("lost", 1..=5, "PlantA"));
    site.plant.wait_for_facts(10);

    primary.crash();
    replica.resume();
    replica.promote();
    assert_eq!(site.client.append(&facts("new", 1..=2, "PlantA")), [6, 7]);
    assert_eq!(
        ids(&site.plant.wait_for_facts(12)[10..]),
        numbered("new", 1..=2)
    );
    site.plant.wait_for_alert("history_mismatch");
}

#[test]
fn a_standby_is_not_ready_keeps_its_index_warm_and_takes_edits() {
    let mut postgres = Postgres::start();
    let (mut first, mut second) = (
        zone_at(&postgres.url()),
        Zone::without_folder("Enterprise", None),
    );
    // Small segments, so that there are several.
    first.configure("[streams.operational]\ninbox = { max_bytes = '2MiB' }");
    first.copy_to(&second.dir);
    let metrics = free_address();
    second.set(&format!("metrics = '{metrics}'"));
    let is_ok = |path: &str| {
        let mut curl = std::process::Command::new("curl");
        curl.args([
            "-s",
            "--noproxy",
            "*",
            "-o",
            "/dev/null",
            "-w",
            "%{http_code}",
        ]);
        run(curl.arg(format!("http://{metrics}/{path}")), "")
            .success()
            .stdout
            == "200"
    };
    let is_ready = || is_ok("readyz");
    first.start();
    let input = facts("a", 1..=5_000, "Enterprise");
    first.append(&input);
    second.start_with(second.command(&["run"]).env("BSFG_LOG", "bsfg=debug"));
    second.wait_for_log("through=5000");
    assert!(!is_ready() && is_ok("healthz"));
    second
        .try_append(&input, &[])
        .refused("storage_failed: this gateway is standing by");
    second.add_peer(&Zone::new("PlantA"), &[]);
    first.append(facts("a", 5_001..=5_010, "Enterprise"));

    first.kill();
    wait_until("readiness", is_ready);
    let again = append_patiently(&second, &facts("a", 1..=5_010, "Enterprise"));
    assert_eq!(again.len(), 5_010);
    for (result, offset) in again.iter().zip(1..) {
        assert!(
            result["status"] == "duplicate" && result["offset"] == offset,
            "{result}"
        );
    }
    second.append(facts("b", 1..=1, "PlantA"));
    postgres.stop();
    wait_until("a call for an operator", || !is_ok("healthz"));
}
