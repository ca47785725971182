//! One drill for every kind of input.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::RangeInclusive;
use std::path::Path;

use serde_json::json;

use super::*;

pub trait Origin: FarEnd {
    const POISON_ALERT: &str = "quarantined";
    /// How many messages come at a time. Forty times as many fill the log.
    const FEED: u64 = 100;

    fn produce(&mut self, numbers: RangeInclusive<u64>);
    fn poison(&mut self);

    /// Of the message that a fact has come from, unless it is none of them.
    fn number(fact: &Value) -> Option<u64> {
        let id = text(&fact["message_id"]);
        Some(id.strip_prefix("m-").unwrap().parse().unwrap())
    }

    /// Called once the connector runs.
    fn begin(&mut self) {}

    /// For a source that keeps nothing: when it produced each message.
    fn journal(&self) -> Option<BTreeMap<u64, u64>> {
        None
    }
}

struct InputDrill<O> {
    zone: Zone,
    far: O,
    sent: u64,
    read: Vec<u64>,
}

impl<O: Origin> InputDrill<O> {
    fn produce(&mut self, count: u64) {
        self.far.produce(self.sent + 1..=self.sent + count);
        self.sent += count;
    }
}

impl<O: Origin> Drill for InputDrill<O> {
    fn zone(&mut self) -> &mut Zone {
        &mut self.zone
    }

    fn far(&mut self) -> &mut dyn FarEnd {
        &mut self.far
    }

    fn feed(&mut self) {
        self.produce(O::FEED);
    }

    fn drain(&mut self) {
        let last = self.sent;
        wait_until("every message", || {
            let page = self
                .zone
                .ok(&["fetch", "--consumer", "c", "--all", "--confirm"]);
            self.read
                .extend(page.json_lines().iter().filter_map(O::number));
            let is_done = self.read.iter().any(|&number| number >= last);
            // The last one may be among the lost.
            if !is_done && self.far.journal().is_some() {
                self.produce(1);
            }
            is_done
        });
    }
}

pub fn conforms<O: Origin>(mut far: O) {
    let zone = zone_with(&format!(
        "{SMALL_LOG}[[inputs]]\nname = '{NAME}'\nto = 'PlantA'\n{}",
        far.keys()
    ));
    zone.ok(&["consumer", "add", "c"]);
    wait_for_state(&zone, NAME, "running");
    far.begin();
    let mut drill = InputDrill {
        zone,
        far,
        sent: 0,
        read: Vec::new(),
    };
    drill.survive_kills_and_freezes();

    drill.produce(40 * O::FEED);
    assert!(alert(&drill.zone, "connector_stopped").contains("stream_full"));
    drill.recover();

    drill.far.poison();
    drill.feed();
    drill.recover();
    drill.zone.wait_for_alert(O::POISON_ALERT);
    match drill.far.journal() {
        Some(journal) => assert!(equipment::lost(&drill.zone, &journal, &drill.read) > 0),
        None => assert!(
            drill.read.iter().copied().eq(1..=drill.sent),
            "{} of {}: {:?}",
            drill.read.len(),
            drill.sent,
            drill.read
        ),
    }
}

#[test]
fn every_input_stores_each_message_once_and_in_order_whatever_stops() {
    side_by_side(&[
        ("mqtt", || conforms(Topic(LastingBroker::start("")))),
        ("sql", || conforms(Rows::start())),
        ("exec", || conforms(Program(Switches::new()))),
        ("folder", || conforms(Drop(Share::new()))),
    ]);
}

const TEMPLATES: &str = "subject = 's'\npredicate = 'p'";

fn append(path: &Path, text: &str) {
    let mut file = fs::File::options()
        .append(true)
        .create(true)
        .open(path)
        .unwrap();
    file.write_all(text.as_bytes()).unwrap();
}

struct Topic(LastingBroker);

impl FarEnd for Topic {
    fn keys(&self) -> String {
        let own = "kind = 'mqtt'\nclient_id = 'in'\ntopic = 'plant/#'\nid = 'm-{payload.seq}'";
        format!("{own}\n{TEMPLATES}\nbroker = '{}'", self.0.0.url())
    }

    fn set_up(&mut self, is_up: bool) {
        self.0.set_up(is_up);
    }

    fn set_frozen(&mut self, is_frozen: bool) -> bool {
        self.0.set_frozen(is_frozen)
    }
}

impl Origin for Topic {
    fn produce(&mut self, numbers: RangeInclusive<u64>) {
        let messages = lines(numbers.map(|seq| json!({"seq": seq})));
        run(
            self.0.0.tool("mosquitto_pub", "plant/a").arg("-l"),
            messages,
        )
        .success();
    }

    fn poison(&mut self) {
        self.0.0.publish("plant/a", "{\"seq\": nan}");
    }
}

struct Rows(Server);

impl Rows {
    fn start() -> Self {
        let server = Server::start();
        (server.0).sql("CREATE TABLE readings (id bigserial PRIMARY KEY, seq int); GRANT SELECT ON readings TO bsfg");
        Self(server)
    }
}

impl FarEnd for Rows {
    fn keys(&self) -> String {
        let own = "kind = 'sql'\nquery = 'SELECT * FROM readings'\nmark = 'id'\nid = 'm-{seq}'\ninterval = '200ms'";
        format!("{own}\n{TEMPLATES}\n{}", self.0.url_key())
    }

    fn set_up(&mut self, is_up: bool) {
        self.0.set_up(is_up);
    }

    fn set_frozen(&mut self, is_frozen: bool) -> bool {
        self.0.set_frozen(is_frozen)
    }
}

impl Origin for Rows {
    fn produce(&mut self, numbers: RangeInclusive<u64>) {
        let (first, last) = numbers.into_inner();
        (self.0.0).sql(&format!(
            "INSERT INTO readings (seq) SELECT generate_series({first}, {last})"
        ));
    }

    fn poison(&mut self) {
        self.0.0.sql("INSERT INTO readings (seq) VALUES (NULL)");
    }
}

/// It goes on after the line of the last fact that is durable.
struct Program(Switches);

impl FarEnd for Program {
    fn keys(&self) -> String {
        let script = r#"touch in; [ -z "$BSFG_LAST_ID" ] && exec cat in; exec sed "0,/\"$BSFG_LAST_ID\"/d" in"#;
        format!(
            "kind = 'exec'\ninterval = '200ms'\n{}",
            self.0.command(script)
        )
    }

    fn set_up(&mut self, is_up: bool) {
        self.0.set("down", !is_up);
    }

    /// A program that is frozen is only silent, for which there is `silent_after`.
    fn set_frozen(&mut self, _: bool) -> bool {
        false
    }
}

impl Program {
    /// Renamed into place, since the script would pass on half a line.
    fn add(&self, text: &str) {
        let [whole, next] = ["in", "next"].map(|name| self.0.0.path().join(name));
        fs::write(&next, fs::read_to_string(&whole).unwrap() + text).unwrap();
        fs::rename(next, whole).unwrap();
    }
}

impl Origin for Program {
    fn produce(&mut self, numbers: RangeInclusive<u64>) {
        self.add(&facts("m", numbers, "PlantA"));
    }

    fn poison(&mut self) {
        self.add("no fact\n");
    }
}

struct Drop(Share);

impl FarEnd for Drop {
    fn keys(&self) -> String {
        format!(
            "kind = 'folder'\nformat = 'jsonl'\npath = {:?}",
            self.0.path()
        )
    }

    fn set_up(&mut self, is_up: bool) {
        self.0.set_up(is_up);
    }

    fn set_frozen(&mut self, _: bool) -> bool {
        false
    }
}

impl Origin for Drop {
    const POISON_ALERT: &str = "unread_file";

    fn produce(&mut self, numbers: RangeInclusive<u64>) {
        append(
            &self.0.path().join("log.jsonl"),
            &facts("m", numbers, "PlantA"),
        );
    }

    fn poison(&mut self) {
        append(&self.0.path().join("log.jsonl"), "no fact\n");
    }
}
