//! What becomes of a server's values when something between it and the enterprise stops.

use std::time::Duration;

use super::opcua_security::Trust;
use super::*;

const COUNTER: &str = "nsu=urn:plant;s=Counter";

pub struct Plc(Wired);

impl Plc {
    /// With no history, and no transfer for a client with no name, only its session can save the values.
    pub fn start() -> Self {
        Self(Wired::start(Program::Open62541, &[("QUEUE", "10000")]))
    }
}

fn open(plc: &Wired, nodes: &str) -> String {
    let address = plc.cable.address();
    format!("kind = 'opcua'\nendpoint = 'opc.tcp://{address}'\nsecurity = 'none'\n{nodes}")
}

fn counter_of(plc: &Wired) -> String {
    open(plc, &format!("nodes = '{COUNTER}'"))
}

impl FarEnd for Plc {
    fn keys(&self) -> String {
        open(&self.0, "under = 'Line 1'")
    }

    fn set_up(&mut self, is_up: bool) {
        self.0.set_up(is_up);
    }

    fn set_frozen(&mut self, is_frozen: bool) -> bool {
        self.0.set_frozen(is_frozen)
    }
}

impl Origin for Plc {
    fn produce(&mut self, numbers: RangeInclusive<u64>) {
        self.0.server.tell(&format!("count {}", numbers.count()));
    }

    fn poison(&mut self) {
        self.0.server.tell("huge");
    }

    fn number(fact: &Value) -> Option<u64> {
        counted(fact)
    }
}

/// Kills at random while the counter runs. Gives the plant, and the values that the enterprise has.
fn storm(plc: &mut Wired, keys: &str) -> (Zone, Vec<u64>) {
    let setting = |name, usual| std::env::var(name).map_or(usual, |it| it.parse().unwrap());
    let (rounds, seed) = (
        setting("BSFG_EQUIPMENT_ROUNDS", 12),
        setting("BSFG_SEED", fastrand::u64(..)),
    );
    eprintln!("BSFG_SEED={seed}");
    let (mut random, mut zones) = (fastrand::Rng::with_seed(seed), three_zones());
    zones[0].configure(&input(keys).replace("'PlantA'", "'Enterprise'"));
    zones.iter_mut().for_each(Zone::start);
    wait_for_state(&zones[0], NAME, "running");
    plc.server.tell("run 20");
    for _ in 0..rounds {
        let pause = Duration::from_millis(random.u64(..1500));
        match random.u8(..6) {
            0 | 1 => zones[0].kill_and_restart(),
            2 => kill_connector(&zones[0], NAME),
            3 => zones[random.usize(1..3)].kill_and_restart(),
            4 => plc.cable.cut(),
            _ => {
                plc.set_up(false);
                std::thread::sleep(pause * 2);
                plc.set_up(true);
            }
        }
        std::thread::sleep(pause);
    }
    plc.server.tell("run 0");
    plc.server.tell("count 1");
    let read = counted_to(&zones[2], *plc.server.journal().keys().last().unwrap());
    let [plant, ..] = zones;
    eprintln!("{} values; losses: {:?}", read.len(), losses(&plant));
    (plant, read)
}

#[track_caller]
fn assert_complete(zone: &Zone, plc: &Wired, read: &[u64]) {
    assert!(read.iter().eq(plc.server.journal().keys()), "{read:?}");
    assert_eq!(losses(zone), [""; 0]);
}

#[test]
fn random_kills_lose_and_repeat_no_value_of_open62541_encrypted() {
    let trust = Trust::new();
    let mut plc = trust.server(&[("HISTORY", "100000")]);
    let keys = trust.keys(&plc, &format!("nodes = '{COUNTER}'"));
    let (plant, read) = storm(&mut plc, &keys);
    assert_complete(&plant, &plc, &read);
}

#[test]
fn random_kills_lose_and_repeat_no_value_of_node_opcua() {
    let mut plc = Wired::start(Program::NodeOpcua, &[]);
    let keys = counter_of(&plc);
    let (plant, read) = storm(&mut plc, &keys);
    assert_complete(&plant, &plc, &read);
}

#[test]
fn random_kills_lose_no_value_of_asyncua_in_silence() {
    let mut plc = Wired::start(Program::Asyncua, &[]);
    let keys = counter_of(&plc);
    let (plant, read) = storm(&mut plc, &keys);
    lost(&plant, &plc.server.journal(), &read);
}

/// Has the counter take so many values while the cable is out, and gives all that then arrive.
fn count_unseen(zone: &Zone, plc: &mut Wired, count: u64) -> Vec<u64> {
    plc.server.tell("count 5");
    let last = *plc.server.journal().keys().last().unwrap();
    counted_to(zone, last);
    plc.set_up(false);
    plc.server.tell(&format!("count {count}"));
    plc.set_up(true);
    counted_to(zone, last + count)
}

#[test]
fn a_queues_overflow_is_filled_from_history_or_else_reported_with_its_node_and_span() {
    let mut plc = Wired::start(Program::Open62541, &[("HISTORY", "100000")]);
    let zone = zone_reading(&counter_of(&plc));
    let read = count_unseen(&zone, &mut plc, 7000);
    assert_complete(&zone, &plc, &read);

    let mut plc = Wired::start(Program::Open62541, &[]);
    let zone = zone_reading(&open(&plc, "under = 'Line 1'"));
    let (read, journal) = (count_unseen(&zone, &mut plc, 300), plc.server.journal());
    assert_eq!(lost(&zone, &journal, &read), 200);
    let [loss] = &losses(&zone)[..] else {
        panic!("{:?}", losses(&zone))
    };
    assert_eq!(span(loss), Some(journal[&5]..=journal[&206]));
    assert!(
        loss.contains("queue was full") && loss.ends_with(&format!(": {COUNTER}")),
        "{loss}"
    );
    assert!(alert(&zone, "lost_at_edge").contains(COUNTER));
}

#[test]
fn a_queue_of_one_is_named_and_what_it_drops_in_an_outage_is_reported() {
    let mut plc = Wired::start(Program::Open62541, &[("QUEUE", "1")]);
    let zone = zone_reading(&counter_of(&plc));
    assert!(text(&connector(&zone, NAME)["notice"]).contains("queues fewer"));
    plc.set_up(false);
    plc.server.tell("count 9");
    plc.set_up(true);
    assert_eq!(lost(&zone, &plc.server.journal(), &counted_to(&zone, 9)), 8);
}

#[test]
fn a_subscription_that_stays_dead_is_replaced_and_history_is_believed_only_as_far_as_it_reaches() {
    let mut plc = Wired::start(Program::Asyncua, &[("HISTORY", "2000")]);
    let zone = zone_reading(&counter_of(&plc));
    // Gives how many values are lost. The first few may be in a notification that is sent again.
    let mut outage_until = |last: usize| {
        plc.set_up(false);
        plc.server.tell("run 1");
        wait_until("the values", || plc.server.journal().len() > last);
        plc.server.tell("run 0");
        plc.set_up(true);
        let journal = plc.server.journal();
        lost(&zone, &journal, &counted_to(&zone, journal.len() as u64))
    };
    assert_eq!((outage_until(1200), losses(&zone)), (0, Vec::new()));
    let before = zone.tail(&[]).len();
    assert!(outage_until(before + 3000) > 0);
    assert!(zone.tail(&[]).len() >= before + 2000);
    // It waits for a dead subscription only once.
    assert_eq!(zone.log().matches("nothing after a transfer").count(), 1);
}

#[test]
fn a_restarted_server_is_reported_and_its_namespace_is_found_under_another_index() {
    let mut plc = Wired::start(Program::Open62541, &[("HISTORY", "1000")]);
    let zone = zone_reading(&open(&plc, "nodes = 'ns=2;s=Counter'"));
    plc.server.tell("count 10");
    counted_to(&zone, 10);
    plc.set_up(false);
    plc.server.tell("count 10");
    let mut journal = plc.server.journal();
    plc.server.process.signal(Signal::KILL);
    wait_until("its end", || !plc.server.process.is_running());
    let settings = [("HISTORY", "1000"), ("SHIFT", "1"), ("FIRST", "21")];
    plc.server = Equipment::at(plc.server.address, Program::Open62541, &settings);
    plc.server.tell("count 10");
    journal.extend(plc.server.journal());
    plc.set_up(true);
    // The server starts with the last value that it had, and its history has the rest.
    assert_eq!(lost(&zone, &journal, &counted_to(&zone, 30)), 9);
    assert!(losses(&zone)[0].contains("has restarted"));
}

#[test]
fn a_node_that_vanishes_or_is_replaced_costs_no_other_and_is_taken_up_again() {
    let mut plc = Wired::start(Program::Open62541, &[]);
    let nodes = format!("nodes = ['{COUNTER}', 'nsu=urn:plant;s=Spare', 'nsu=urn:nowhere;i=1']");
    let zone = zone_reading(&open(&plc, &nodes));
    assert!(
        alert(&zone, "connector_silent").contains("urn:nowhere;i=1 (its namespace is not among")
    );
    plc.server.tell("delete");
    let is_named = || alert(&zone, "connector_silent").contains("s=Spare (BadNodeIdUnknown)");
    wait_until("the alert about Spare", is_named);
    plc.server.tell("count 3");
    assert_eq!(counted_to(&zone, 3), [1, 2, 3]);
    plc.server.tell("add 7");
    wait_for_value(&zone, "Spare", 7);
    wait_until("the end of that alert", || !is_named());

    plc.server.tell("delete");
    plc.server.tell("add 8");
    wait_for_value(&zone, "Spare", 8);
    assert!(losses(&zone).iter().all(|it| it.ends_with("s=Spare")));
}

#[test]
fn a_change_of_keys_keeps_what_the_server_had_queued() {
    let mut plc = Wired::start(Program::Open62541, &[]);
    let mut zone = zone_reading(&counter_of(&plc));
    zone.stop();
    plc.server.tell("count 50");
    let nodes = format!("['{COUNTER}', 'nsu=urn:plant;s=Spare']\nsubject = 'tag:new/{{point}}'");
    zone.edit_config(|text| text.replace(&format!("'{COUNTER}'"), &nodes));
    zone.start();
    wait_for_value(&zone, "Spare", 0);
    assert_complete(&zone, &plc, &counted_to(&zone, 50));
}

#[test]
fn notifications_that_a_restored_zone_lacks_are_made_up_for_or_reported() {
    let mut plc = Wired::start(Program::Open62541, &[("HISTORY", "1000")]);
    let mut zone = zone_reading(&open(&plc, "under = 'Line 1'"));
    wait_for_value(&zone, "Text", 0);
    zone.stop();
    let copy = zone.scratch("copy");
    zone.copy_to(&copy);
    zone.start();
    plc.server.tell("text new");
    // The second notification shows that the first was acknowledged.
    for last in [20, 40] {
        plc.server.tell("count 20");
        counted_to(&zone, last);
    }
    zone.stop();
    fs::remove_dir_all(&zone.dir).unwrap();
    fs::rename(copy, &zone.dir).unwrap();
    zone.start();
    assert!(counted_to(&zone, 40).into_iter().eq(1..=40));
    // It has no history, and does not change again.
    wait_for_value(&zone, "Text", "new");
    let loss = alert(&zone, "lost_at_edge");
    assert!(
        loss.contains("notifications were lost") && loss.ends_with(": nsu=urn:plant;s=Text"),
        "{loss}"
    );
}
