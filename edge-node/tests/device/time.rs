//! The times of facts on a board with no clock, and commands that expire or come again.

use bsfg_core::link::report::Loss;
use bsfg_edge::{Draft, Layout};
use serde_json::{Value, json};

use crate::bench::gateway::Gateway;
use crate::bench::{Bench, Device, Flash, KEY, PAGE_BYTES, Shape, ids, reading};

/// Appends a reading every 10 s for this long, with no link, and notes the true time of each.
fn outage(bench: &mut Bench<'_, 4>, gateway: &Gateway, minutes: u64, times: &mut Vec<u64>) {
    for _ in 0..minutes * 6 {
        bench.device.now_ms.update(|now_ms| now_ms + 10_000);
        bench.append(times.len() as u64, 60).unwrap();
        times.push(gateway.unix_ms(bench.device.now_ms.get()));
    }
}

#[track_caller]
fn assert_times(gateway: &mut Gateway, times: &[u64]) {
    let arrived = gateway.facts(|fact| fact.produced_at_unix_ms().unwrap());
    assert_eq!(arrived.len(), times.len());
    let errors = arrived.iter().zip(times).map(|(a, b)| a.abs_diff(*b));
    let (error_ms, ppm) = (errors.max().unwrap(), gateway.drift_ppm);
    println!("at {ppm} ppm, times are out by at most {error_ms} ms");
    assert!(error_ms < 1_000);
}

fn board() -> (Device, Gateway) {
    (Device::new(Shape(8, 4), 1), Gateway::new(KEY))
}

#[test]
fn times_are_right_after_an_hours_outage_whatever_the_oscillator() {
    for drift_ppm in [0, 100, -10_000, 40_000] {
        let ((device, mut gateway), mut times) = (board(), Vec::new());
        gateway.drift_ppm = drift_ppm;
        device.boot(|bench| {
            bench.idle(&mut gateway, 60);
            outage(bench, &gateway, 60, &mut times);
            bench.idle(&mut gateway, 10);
            bench.drain(&mut gateway);
        });
        assert_times(&mut gateway, &times);
    }
}

#[test]
fn facts_from_before_the_first_link_get_their_times_though_the_power_fails_before_they_leave() {
    let ((device, mut gateway), mut times) = (board(), Vec::new());
    (gateway.drift_ppm, gateway.zone.is_inbox_full) = (100, true);
    for _ in 0..2 {
        device.boot(|bench| {
            outage(bench, &gateway, 60, &mut times);
            bench.idle(&mut gateway, 10);
        });
    }
    gateway.zone.is_inbox_full = false;
    device.boot(|bench| bench.drain(&mut gateway));
    assert_times(&mut gateway, &times);
}

#[test]
fn a_run_that_never_heard_the_time_leaves_its_facts_without_one() {
    let ((device, mut gateway), mut times) = (board(), Vec::new());
    device.boot(|bench| outage(bench, &gateway, 1, &mut times));
    device.boot(|bench| {
        outage(bench, &gateway, 1, &mut times);
        bench.drain(&mut gateway);
    });
    let has_time = gateway.facts(|fact| fact.produced_at_unix_ms().is_some());
    assert_eq!(has_time, [[false; 6], [true; 6]].concat());
}

#[test]
fn an_outbox_that_starts_afresh_takes_no_time_from_the_one_before() {
    let ((device, mut gateway), mut times) = (board(), Vec::new());
    device.boot(|bench| {
        outage(bench, &gateway, 2, &mut times);
        bench.drain(&mut gateway);
    });
    let mut cells = device.flash.borrow().cells.clone();
    cells[Shape::OUTBOX_PAGE * PAGE_BYTES..].fill(0xff);
    device.flash.replace(Flash::holding(cells));
    let (mut gateway, mut times) = (Gateway::new(KEY), Vec::new());
    device.boot(|bench| {
        outage(bench, &gateway, 1, &mut times);
        gateway.zone.is_inbox_full = true;
        bench.idle(&mut gateway, 10);
        outage(bench, &gateway, 1, &mut times);
    });
    gateway.zone.is_inbox_full = false;
    device.boot(|bench| bench.drain(&mut gateway));
    assert_times(&mut gateway, &times);
}

#[test]
fn facts_keep_their_times_when_a_gateway_that_has_lost_them_takes_them_again() {
    let ((device, mut gateway), mut times) = (board(), Vec::new());
    for _ in 0..4 {
        device.boot(|bench| {
            outage(bench, &gateway, 1, &mut times);
            bench.drain(&mut gateway);
            bench.idle(&mut gateway, 70);
        });
    }
    let mut gateway = Gateway::new(KEY);
    device.boot(|bench| bench.until(&mut gateway, |_, gateway| gateway.received() == 24));
    assert_times(&mut gateway, &times);
}

#[test]
fn a_slow_answer_is_asked_for_again() {
    let ((device, mut gateway), mut times) = (board(), Vec::new());
    device.boot(|bench| {
        outage(bench, &gateway, 1, &mut times);
        bench.until(&mut gateway, |_, gateway| gateway.report.uptime_s > 0);
        // The answer is on its way, and the board stalls before it reads that.
        device.now_ms.update(|now_ms| now_ms + 4_000);
        bench.drain(&mut gateway);
    });
    assert_times(&mut gateway, &times);
}

#[test]
fn a_retry_is_a_duplicate_and_a_producers_own_time_stays() {
    let (device, mut gateway) = board();
    let mut own = reading(2);
    own["produced_at_unix_ms"] = 5.into();
    device.boot(|bench| {
        for status in ["appended", "duplicate"] {
            assert_eq!(bench.ask(&reading(0))["status"], status);
            assert_eq!(
                bench.append(1, 1_024).unwrap().duplicate,
                status == "duplicate"
            );
            assert_eq!(bench.ask(&own)["status"], status);
            bench.drain(&mut gateway);
        }
    });
    let times = gateway.facts(|fact| fact.produced_at_unix_ms());
    // The largest fact has no room for a time.
    assert!(matches!(times[..], [Some(_), None, Some(5)]), "{times:?}");
}

fn command(gateway: &mut Gateway, id: &str, now_ms: u64, valid_for_ms: Option<u64>) {
    let mut draft = Draft::new(id, "valve:1", "set", "1");
    (draft.produced_at_unix_ms, draft.valid_for_ms) = (Some(gateway.unix_ms(now_ms)), valid_for_ms);
    gateway.send(draft).unwrap();
}

fn fetch(bench: &mut Bench<'_, 4>) -> Value {
    bench.ask(&json!({"op": "fetch"}))
}

#[test]
fn a_command_that_expires_in_the_inbox_is_a_gap_and_is_reported_once() {
    let (device, mut gateway) = board();
    command(&mut gateway, "brief", 0, Some(30_000));
    command(&mut gateway, "lasting", 0, Some(3_600_000));
    device.boot(|bench| {
        bench.until(&mut gateway, |bench, _| bench.node.status().unread == 2);
        assert_eq!(fetch(bench)["facts"].as_array().unwrap().len(), 2);
        bench.idle(&mut gateway, 31);
        for _ in 0..2 {
            let gap = json!({"first": 1, "last": 1, "reason": "expired"});
            assert_eq!(fetch(bench)["gap"], gap);
            bench.idle(&mut gateway, 30);
        }
        bench.ask(&json!({"op": "confirm", "offset": 1}));
        assert_eq!(bench.take_commands(), ["lasting"]);
    });
    assert_eq!(gateway.losses[Loss::Expired], 1);
}

#[test]
fn after_a_restart_a_command_that_can_expire_waits_for_the_time() {
    for mut gateway in [Gateway::new(KEY), Gateway::released(KEY)] {
        let (device, _) = board();
        command(&mut gateway, "plain", 0, None);
        command(&mut gateway, "timed", 0, Some(3_600_000));
        device.boot(|bench| bench.until(&mut gateway, |bench, _| bench.node.status().unread == 2));
        device.boot(|bench| {
            assert_eq!(bench.take_commands(), ["plain"]);
            let waiting = json!({"facts": [], "awaiting_time": true, "status": "fetched"});
            assert_eq!(fetch(bench), waiting);
            bench.until(&mut gateway, |bench, _| bench.take_commands() == ["timed"]);
        });
    }
}

#[test]
fn a_clock_that_nobody_has_set_dates_no_fact_and_passes_no_command() {
    // What Linux starts from without a battery, and what a real-time clock does.
    for unix_ms in [20_000, 946_684_800_000] {
        let ((mut device, mut gateway), mut times) = (board(), Vec::new());
        device.unix_ms = Some(unix_ms);
        command(&mut gateway, "brief", 0, Some(30_000));
        device.boot(|bench| bench.until(&mut gateway, |bench, _| bench.node.status().unread == 1));
        device.boot(|bench| {
            outage(bench, &gateway, 1, &mut times);
            assert_eq!(fetch(bench)["awaiting_time"], true);
            bench.drain(&mut gateway);
            assert_eq!(fetch(bench)["gap"]["reason"], "expired");
        });
        assert_times(&mut gateway, &times);
    }
}

#[test]
fn a_gateway_of_the_first_release_gets_facts_without_times_and_no_report() {
    let ((device, _), mut gateway) = (board(), Gateway::released(KEY));
    gateway.command("open", "1").unwrap();
    device.boot(|bench| {
        outage(bench, &gateway, 1, &mut Vec::new());
        bench.idle(&mut gateway, 60);
        assert_eq!(bench.take_commands(), ["open"]);
    });
    assert_eq!((gateway.ids(), gateway.sessions), (ids(0..6), 1));
    assert_eq!(gateway.facts(|fact| fact.produced_at_unix_ms()), [None; 6]);
}

#[test]
fn a_command_that_is_sent_again_after_the_inbox_has_let_it_go_is_marked() {
    let device = Device::<4>::with_layout(Layout::spi_nor(1 << 20), 1 << 20);
    let mut gateway = Gateway::new(KEY);
    let next = |bench: &mut Bench<'_, 4>, gateway: &mut Gateway| {
        bench.until(gateway, |bench, _| bench.node.status().unread > 0);
        let fact = fetch(bench)["facts"][0].take();
        bench.ask(&json!({"op": "confirm", "offset": fact["offset"]}));
        (fact["message_id"].clone(), fact["redelivered"].clone())
    };
    device.boot(|bench| {
        for id in ids(0..60) {
            gateway
                .command(&id, &format!("{:?}", "x".repeat(900)))
                .unwrap();
            assert_eq!(next(bench, &mut gateway), (id.into(), Value::Null));
        }
        gateway.rewind();
        gateway.link = Gateway::link(KEY);
        assert_eq!(next(bench, &mut gateway), ("r0000000".into(), true.into()));
    });
}
