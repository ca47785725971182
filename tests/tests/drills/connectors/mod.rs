//! The connectors' runtime, and each kind against a real far end.

mod database;
mod equipment;
mod inputs;
mod outputs;
mod runtime;
mod site;
mod web;

use std::fs;

use bsfg_tests::harness::*;
use rustix::process::{Pid, kill_process};
use serde_json::Value;

/// A running zone with these tables.
fn zone_with(tables: &str) -> Zone {
    let mut zone = Zone::new("PlantA");
    zone.configure(tables);
    zone.start();
    zone
}

/// A connector's row of the status, or null.
fn connector(zone: &Zone, name: &str) -> Value {
    let status = zone.status();
    let found = list(&status["connectors"])
        .iter()
        .find(|it| it["name"] == name);
    found.cloned().unwrap_or_default()
}

#[track_caller]
fn wait_for_state(zone: &Zone, name: &str, state: &str) -> Value {
    wait_for(state, || {
        Some(connector(zone, name)).filter(|it| it["state"] == state)
    })
}

/// The message of an alert, once there is one.
#[track_caller]
fn alert(zone: &Zone, code: &str) -> String {
    wait_for(code, || {
        let status = zone.status();
        let found = list(&status["alerts"]).iter().find(|it| it["code"] == code);
        found.map(|it| text(&it["message"]).to_owned())
    })
}

fn is_alive(id: i32) -> bool {
    !fs::read(format!("/proc/{id}/cmdline"))
        .unwrap_or_default()
        .is_empty()
}

/// The process that the gateway has started for a connector.
#[track_caller]
fn process_of(zone: &Zone, name: &str) -> i32 {
    wait_for("the connector's process", || {
        let log = zone.log();
        let started = format!("started connector={name:?} pid=");
        let id = log
            .lines()
            .rev()
            .find_map(|line| line.split_once(&started))?
            .1;
        id.trim().parse().ok().filter(|&id| is_alive(id))
    })
}

/// For a process that one of the test's own has started.
fn send(id: i32, signal: Signal) {
    kill_process(Pid::from_raw(id).unwrap(), signal).unwrap();
}

fn kill_connector(zone: &Zone, name: &str) {
    let id = process_of(zone, name);
    send(id, Signal::KILL);
    wait_until("its end", || !is_alive(id));
}

/// The ids in `bsfg quarantine list`, each with the rest of its line.
fn quarantine(zone: &Zone) -> Vec<(String, String)> {
    let listed = zone.ok(&["quarantine", "list"]).stdout;
    let rows = listed
        .lines()
        .skip(1)
        .filter_map(|line| line.split_once(' '));
    rows.map(|(id, rest)| (id.into(), rest.into())).collect()
}

/// Runs each kind's drill at once, since they mostly wait.
fn side_by_side(drills: &[(&str, fn())]) {
    std::thread::scope(|scope| {
        for (kind, drill) in drills {
            let thread = std::thread::Builder::new().name((*kind).into());
            thread.spawn_scoped(scope, drill).unwrap();
        }
    });
}

/// What can befall the other end of a connector.
pub trait FarEnd {
    /// The connector's own keys.
    fn keys(&self) -> String;
    fn set_up(&mut self, is_up: bool);
    /// Says whether it can freeze at all.
    fn set_frozen(&mut self, is_frozen: bool) -> bool;
}

const NAME: &str = "far";
const SMALL_LOG: &str = "[streams.operational.inbox]\nmax_bytes = '256 KiB'\n";

/// One kind's way through every mishap.
trait Drill {
    fn zone(&mut self) -> &mut Zone;
    fn far(&mut self) -> &mut dyn FarEnd;
    /// Gives the connector more messages to carry.
    fn feed(&mut self);
    /// Waits until it has carried them all.
    fn drain(&mut self);

    fn recover(&mut self) {
        self.drain();
        let zone = self.zone();
        wait_for_state(zone, NAME, "running");
        wait_until("the alert's end", || {
            !zone.alerts().contains(&"connector_stopped".into())
        });
    }

    fn survive_kills_and_freezes(&mut self) {
        for round in 0..6 {
            self.feed();
            match round % 2 {
                0 => kill_connector(self.zone(), NAME),
                _ => self.zone().kill_and_restart(),
            }
        }
        self.recover();

        let id = process_of(self.zone(), NAME);
        self.feed();
        send(id, Signal::STOP);
        assert!(alert(self.zone(), "connector_stopped").contains("not running"));
        _ = kill_process(Pid::from_raw(id).unwrap(), Signal::CONT);
        self.feed();
        self.zone().gateway().signal(Signal::STOP);
        std::thread::sleep(std::time::Duration::from_secs(3));
        self.zone().gateway().signal(Signal::CONT);
        self.recover();

        self.feed();
        self.far().set_up(false);
        self.during_outage();
        assert!(alert(self.zone(), "connector_stopped").contains("is waiting"));
        self.far().set_up(true);
        self.recover();

        if self.far().set_frozen(true) {
            self.during_freeze();
            assert!(alert(self.zone(), "connector_stopped").contains("is waiting"));
            self.far().set_frozen(false);
        }
        self.feed();
        self.recover();
    }

    fn during_outage(&mut self) {}
    fn during_freeze(&mut self) {}
}

/// A Mosquitto that keeps its sessions through a stop.
struct LastingBroker(bsfg_tests::mosquitto::Broker, tempfile::TempDir);

impl LastingBroker {
    fn start(settings: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        let lasting = format!(
            "persistence true\npersistence_location {}/",
            home.path().display()
        );
        Self(
            bsfg_tests::mosquitto::Broker::start(&format!(
                "allow_anonymous true\n{lasting}\n{settings}"
            )),
            home,
        )
    }

    fn set_up(&mut self, is_up: bool) {
        let broker = &mut self.0;
        if is_up {
            broker.process = bsfg_tests::mosquitto::Broker::launch(&broker.folder, broker.address);
        } else {
            broker.process.signal(Signal::TERM);
            wait_until("the broker's end", || !broker.process.is_running());
            assert!(self.1.path().join("mosquitto.db").exists());
        }
    }

    fn set_frozen(&mut self, is_frozen: bool) -> bool {
        self.0.process.signal(if is_frozen {
            Signal::STOP
        } else {
            Signal::CONT
        });
        true
    }
}

/// Files that tell a shell script how to behave, and the start of that script.
struct Switches(tempfile::TempDir);

impl Switches {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn command(&self, script: &str) -> String {
        let start = "cd $0; [ -e down ] && { echo no route to it >&2; exit 1; }; \
            for i in $(seq 1200); do [ -e frozen ] || break; sleep .1; done";
        format!(
            "command = ['sh', '-c', '''{start}; {script} ''', {:?}]",
            self.0.path()
        )
    }

    fn set(&self, name: &str, is_on: bool) -> bool {
        let path = self.0.path().join(name);
        if is_on {
            fs::write(path, "")
        } else {
            fs::remove_file(path)
        }
        .unwrap();
        true
    }
}

fn ids_in(text: &str) -> Vec<String> {
    let facts: Vec<Value> = text
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect();
    ids(&facts)
}

/// A folder that can go away, as a share does.
struct Share(tempfile::TempDir);

impl Share {
    fn new() -> Self {
        let share = Self(tempfile::tempdir().unwrap());
        fs::create_dir(share.path()).unwrap();
        share
    }

    fn path(&self) -> std::path::PathBuf {
        self.0.path().join("share")
    }

    /// Of the facts that an output has written there.
    fn ids(&self) -> Vec<String> {
        let mut days: Vec<_> = fs::read_dir(self.path())
            .unwrap()
            .map(|it| it.unwrap().path())
            .collect();
        days.sort();
        days.iter()
            .flat_map(|day| ids_in(&fs::read_to_string(day).unwrap()))
            .collect()
    }

    fn set_up(&self, is_up: bool) {
        let (here, away) = (self.path(), self.0.path().join("away"));
        if is_up {
            fs::rename(away, here)
        } else {
            fs::rename(here, away)
        }
        .unwrap();
    }
}

/// A database whose sessions with a connector can be frozen.
struct Server(bsfg_tests::postgres::Postgres, Vec<i32>);

impl Server {
    fn start() -> Self {
        Self(bsfg_tests::postgres::Postgres::start(), Vec::new())
    }

    /// Loopback has no TLS.
    fn url_key(&self) -> String {
        format!("url = '{}'", self.0.url())
    }

    fn set_up(&mut self, is_up: bool) {
        if is_up {
            self.0.resume()
        } else {
            self.0.crash()
        }
    }

    fn set_frozen(&mut self, is_frozen: bool) -> bool {
        self.1.drain(..).for_each(|id| send(id, Signal::CONT));
        if is_frozen {
            let ids = self
                .0
                .sql("SELECT pid FROM pg_stat_activity WHERE application_name = 'bsfg connector'");
            self.1 = ids.lines().map(|id| id.parse().unwrap()).collect();
            self.1.iter().for_each(|&id| send(id, Signal::STOP));
        }
        true
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.set_frozen(false);
    }
}
