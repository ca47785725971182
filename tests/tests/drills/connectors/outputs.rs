//! One drill for every kind of output.

use std::collections::HashSet;

use serde_json::json;

use super::web::Web;
use super::*;

trait Destination: FarEnd {
    const MAY_REPEAT: bool;
    /// The object of a fact that it refuses, if there is one.
    fn poison(&self) -> Option<Value> {
        Some(json!("poison"))
    }
    /// The ids that it has, in order.
    fn received(&self) -> Vec<String>;
}

struct OutputDrill<D> {
    zone: Zone,
    far: D,
    sent: u64,
}

impl<D: Destination> Drill for OutputDrill<D> {
    fn zone(&mut self) -> &mut Zone {
        &mut self.zone
    }

    fn far(&mut self) -> &mut dyn FarEnd {
        &mut self.far
    }

    fn feed(&mut self) {
        let more = facts("m", self.sent + 1..=self.sent + 100, "PlantA");
        self.zone.try_append(more, &["--wait"]).success();
        self.sent += 100;
    }

    fn drain(&mut self) {
        let unconfirmed =
            |zone: &Zone| zone.status()["logs"][0]["consumers"][0]["unconfirmed"] == 0;
        wait_until("the confirmations", || unconfirmed(&self.zone));
        let last = format!("m-{}", self.sent);
        wait_until(&last, || self.far.received().contains(&last));
    }

    fn during_outage(&mut self) {
        let many = facts("m", self.sent + 1..=self.sent + 5000, "PlantA");
        self.zone.try_append(many, &[]).refused("stream_full");
        self.sent = self.zone.status()["logs"][0]["head_offset"]
            .as_u64()
            .unwrap();
    }

    fn during_freeze(&mut self) {
        self.feed();
    }
}

fn conforms<D: Destination>(far: D) {
    let zone = zone_with(&format!(
        "{SMALL_LOG}[[outputs]]\nname = '{NAME}'\n{}",
        far.keys()
    ));
    wait_for_state(&zone, NAME, "running");
    let mut drill = OutputDrill { zone, far, sent: 0 };
    drill.survive_kills_and_freezes();
    if let Some(object) = drill.far.poison() {
        let mut poison = fact("bad", "PlantA");
        poison["object"] = object;
        let [before, after] =
            [1, 2].map(|more| fact(&format!("m-{}", drill.sent + more), "PlantA"));
        drill.zone.append(lines([before, poison, after]));
        drill.sent += 2;
        drill.recover();
        drill.zone.wait_for_alert("quarantined");
        let kept = quarantine(&drill.zone);
        assert!(kept.len() == 1 && kept[0].1.ends_with(" bad"), "{kept:?}");
    }
    let (mut received, mut seen) = (drill.far.received(), HashSet::new());
    received.retain(|id| seen.insert(id.clone()) || !D::MAY_REPEAT);
    assert!(
        received == numbered("m", 1..=drill.sent),
        "{} of {}: {received:?}",
        received.len(),
        drill.sent
    );
}

#[test]
fn every_output_loses_and_reorders_nothing_whatever_stops() {
    side_by_side(&[
        ("postgres", || conforms(Table(Server::start()))),
        ("http", || conforms(Web::start())),
        ("exec", || conforms(Program(Switches::new()))),
        ("folder", || conforms(Archive(Share::new()))),
        ("mqtt", || conforms(Topic::start())),
    ]);
}

struct Table(Server);

impl FarEnd for Table {
    fn keys(&self) -> String {
        format!("kind = 'postgres'\ntable = 'facts'\n{}", self.0.url_key())
    }

    fn set_up(&mut self, is_up: bool) {
        self.0.set_up(is_up);
    }

    fn set_frozen(&mut self, is_frozen: bool) -> bool {
        self.0.set_frozen(is_frozen)
    }
}

impl Destination for Table {
    const MAY_REPEAT: bool = false;

    fn poison(&self) -> Option<Value> {
        Some(json!("\0"))
    }

    /// By the transactions that stored them.
    fn received(&self) -> Vec<String> {
        let rows =
            (self.0.0).sql("SELECT message_id FROM facts ORDER BY xmin::text::bigint, log_offset");
        rows.lines().map(String::from).collect()
    }
}

impl FarEnd for Web {
    fn keys(&self) -> String {
        format!("kind = 'http'\nbatch = 50\nurl = '{}'", self.url())
    }

    fn set_up(&mut self, is_up: bool) {
        self.state().is_down = !is_up;
    }

    fn set_frozen(&mut self, is_frozen: bool) -> bool {
        self.state().is_frozen = is_frozen;
        true
    }
}

/// The server passes over a key that it has seen, and then has nothing twice.
impl Destination for Web {
    const MAY_REPEAT: bool = false;

    fn received(&self) -> Vec<String> {
        ids(&self.taken())
    }
}

struct Program(Switches);

impl FarEnd for Program {
    fn keys(&self) -> String {
        let script = r#"page=$(cat); case "$page" in *poison*) exit 65;; esac; printf '\n%s\n' "$page" >> out"#;
        format!("kind = 'exec'\n{}", self.0.command(script))
    }

    fn set_up(&mut self, is_up: bool) {
        self.0.set("down", !is_up);
    }

    fn set_frozen(&mut self, is_frozen: bool) -> bool {
        self.0.set("frozen", is_frozen)
    }
}

impl Destination for Program {
    const MAY_REPEAT: bool = true;

    fn received(&self) -> Vec<String> {
        ids_in(&fs::read_to_string(self.0.0.path().join("out")).unwrap_or_default())
    }
}

struct Archive(Share);

impl FarEnd for Archive {
    fn keys(&self) -> String {
        format!("kind = 'folder'\npath = {:?}", self.0.path())
    }

    fn set_up(&mut self, is_up: bool) {
        self.0.set_up(is_up);
    }

    fn set_frozen(&mut self, _: bool) -> bool {
        false
    }
}

impl Destination for Archive {
    const MAY_REPEAT: bool = false;

    fn poison(&self) -> Option<Value> {
        None
    }

    fn received(&self) -> Vec<String> {
        self.0.ids()
    }
}

struct Topic {
    broker: LastingBroker,
    subscriber: Process,
}

impl Topic {
    fn start() -> Self {
        let broker = LastingBroker::start("max_packet_size 2000");
        let subscriber = broker.0.subscribe("facts", &["-c", "-i", "reader"]);
        Self { broker, subscriber }
    }
}

impl FarEnd for Topic {
    fn keys(&self) -> String {
        format!(
            "kind = 'mqtt'\ntopic = 'facts'\nbroker = '{}'",
            self.broker.0.url()
        )
    }

    fn set_up(&mut self, is_up: bool) {
        self.broker.set_up(is_up);
    }

    fn set_frozen(&mut self, is_frozen: bool) -> bool {
        self.broker.set_frozen(is_frozen)
    }
}

impl Destination for Topic {
    const MAY_REPEAT: bool = true;

    fn poison(&self) -> Option<Value> {
        Some(json!("x".repeat(3000)))
    }

    fn received(&self) -> Vec<String> {
        ids_in(&self.subscriber.stdout())
    }
}
