//! What a zone costs its database server, and what a monitor sees when that is down.

use std::io::Write;
use std::process::Command;

use bsfg_tests::harness::*;
use bsfg_tests::postgres::Postgres;

use super::{append_patiently, zone_at};

#[test]
fn the_table_stays_near_max_bytes_however_much_passes_through() {
    let postgres = Postgres::start();
    postgres.set("autovacuum", "off");
    let mut zone = zone_at(&postgres.url());
    zone.configure(
        "[streams.operational]\ninbox = { max_bytes = '8 MiB', when_full = 'drop_oldest' }",
    );
    zone.start();
    zone.append(lines(numbered("big", 1..=1000).iter().map(|id| {
        let mut fact = fact(id, "Enterprise");
        fact["object"] = "x".repeat(100_000).into();
        fact
    })));
    let size = postgres.sql("SELECT pg_total_relation_size('bsfg.chunks') >> 20");
    println!("after 100 MB the table is {size} MiB");
    assert!(size.parse::<u64>().unwrap() < 40, "{size} MiB");
    zone.ok(&["verify"]);
}

#[test]
fn a_locked_table_leaves_no_backend_behind() {
    let postgres = Postgres::start();
    let mut zone = zone_at(&postgres.url());
    zone.start();
    zone.append(facts("a", 1..=1, "Enterprise"));
    let mut holder = postgres.session("");
    writeln!(holder.stdin(), "BEGIN; LOCK bsfg.chunks; SELECT 'locked';").unwrap();
    wait_until("the lock", || holder.stdout().contains("locked"));
    let waiting = || {
        let backends =
            postgres.sql("SELECT pid FROM pg_stat_activity WHERE wait_event_type = 'Lock'");
        backends.lines().map(str::to_owned).collect::<Vec<_>>()
    };
    let next_waiting = || wait_for("a backend to wait", || waiting().pop());

    let input = facts("a", 2..=2, "Enterprise");
    let append = Process::with_input(&mut zone.command(&["append"]), &input);
    let backend = next_waiting();
    append.finish().refused("storage_failed");
    assert!(!waiting().contains(&backend));
    zone.wait_for_log("lock timeout");

    // The gateway is opening the zone again by now.
    next_waiting();
    zone.kill();
    wait_until("its backends to end", || waiting().is_empty());
    holder.finish();
    zone.start();
    append_patiently(&zone, &input);
    assert_eq!(ids(&zone.tail(&[])), numbered("a", 1..=2));
    assert_eq!(zone.alerts(), [""; 0]);
}

#[test]
fn a_gateway_without_its_database_exports_what_the_rules_read() {
    let (mut postgres, metrics) = (Postgres::start(), free_address());
    let mut zone = zone_at(&postgres.url());
    zone.set(&format!("metrics = '{metrics}'"));
    zone.start();
    let scrape = || {
        let mut curl = Command::new("curl");
        curl.args(["-s", "--noproxy", "*", &format!("http://{metrics}/metrics")]);
        run(&mut curl, "").success().stdout
    };
    let samples = [
        "\nbsfg_active 0",
        "\nbsfg_healthy 0",
        r#"bsfg_zone_info{zone="Enterprise","#,
        r#"bsfg_alerts{code="storage_failed",stream="",peer=""} 1"#,
    ];
    postgres.stop();
    wait_until("the outage in the metrics", || {
        let text = scrape();
        samples.iter().all(|sample| text.contains(sample))
    });
    postgres.resume();
    wait_until("its end", || scrape().contains("\nbsfg_active 1"));
    assert!(!scrape().contains("bsfg_alerts{"));
}
