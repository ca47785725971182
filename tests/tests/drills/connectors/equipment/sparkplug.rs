//! The `sparkplug` input, against two libraries that disagree.

use bsfg_tests::mosquitto::Broker;

use super::*;

fn keys(broker: &Broker, more: &str) -> String {
    format!("kind = 'sparkplug'\nbroker = '{}'\n{more}", broker.url())
}

pub struct EdgeNode(Equipment, LastingBroker);

impl EdgeNode {
    pub fn start() -> Self {
        let broker = LastingBroker::start("");
        Self(
            Equipment::at(broker.0.address, Program::Pysparkplug, &[]),
            broker,
        )
    }
}

impl FarEnd for EdgeNode {
    fn keys(&self) -> String {
        keys(&self.1.0, "rebirth = true")
    }

    fn set_up(&mut self, is_up: bool) {
        self.1.set_up(is_up);
    }

    fn set_frozen(&mut self, is_frozen: bool) -> bool {
        self.1.set_frozen(is_frozen)
    }
}

impl Origin for EdgeNode {
    fn begin(&mut self) {
        self.0.tell("birth");
    }

    fn produce(&mut self, numbers: RangeInclusive<u64>) {
        self.0.tell(&format!("count {}", numbers.count()));
    }

    fn poison(&mut self) {
        self.1
            .0
            .publish("spBv1.0/Plant/NDATA/python", "{\"json\": 1}");
    }

    /// A kill can cost the birth, and a value then has its alias for a name.
    fn number(fact: &Value) -> Option<u64> {
        fact["object"]["value"].as_u64()
    }

    fn journal(&self) -> Option<BTreeMap<u64, u64>> {
        Some(self.0.journal())
    }
}

#[test]
fn both_libraries_values_decode_alike() {
    let broker = Broker::open();
    let zone = zone_reading(&keys(
        &broker,
        "nodes = ['Plant/python', 'Plant/javascript']",
    ));
    let mut python = Equipment::at(broker.address, Program::Pysparkplug, &[]);
    ["birth", "types", "old"]
        .into_iter()
        .for_each(|it| python.tell(it));
    let _javascript = Equipment::at(broker.address, Program::SparkplugClient, &[]);
    // From the birth, and then by alias.
    let twice = |point: &str| {
        let both = wait_for(point, || <[Value; 2]>::try_from(objects(&zone, point)).ok());
        assert_eq!(both[0], both[1]);
        both[0].clone()
    };
    for (kind, value) in [
        ("Int8", json!(-128)),
        ("Int16", json!(-87)),
        ("Int32", json!(i32::MIN)),
        ("Int64", json!(-9_007_199_254_740_993i64)),
        ("UInt8", json!(255)),
        ("UInt16", json!(65_449)),
        ("UInt32", json!(4_294_967_209u32)),
        ("UInt64", json!(u64::MAX)),
        ("Float", json!(0.1)),
        ("Double", json!(0.1 + 0.2)),
        ("Boolean", json!(true)),
        ("String", json!("Füller")),
        ("DateTime", json!("2026-03-01T06:00:00.25Z")),
        ("Text", json!("two\nlines")),
        ("UUID", json!("00000000-0000-0000-0000-000000000001")),
        ("Bytes", json!("AP8=")),
    ] {
        for node in ["python", "javascript"] {
            let object = json!({"status": "Good", "type": kind, "value": value});
            assert_eq!(twice(&format!("{node}/kit/{kind}")), object, "{node}");
        }
    }
    for (point, value) in [
        ("python/kit/Null", json!(null)),
        ("javascript/kit/Null", json!(null)),
        ("python/kit/Int16Array", json!([-87, 1])),
        ("python/kit/FloatArray", json!([0.1])),
        ("python/kit/BooleanArray", json!([true, false, false])),
        ("python/kit/StringArray", json!(["a", "", "bc"])),
        ("javascript/kit/Motor/Speed", json!(-3)),
        (
            "javascript/kit/Table",
            json!({"columns": ["n", "s"], "rows": [[-1, "a"]]}),
        ),
    ] {
        assert_eq!(twice(point)["value"], value, "{point}");
    }
    let stale = json!({"status": "Stale", "type": "Double", "unit": "kg", "value": 1.5});
    assert_eq!(twice("kit/Stale"), stale);
    let old = zone
        .tail(&[])
        .into_iter()
        .find(|it| it["object"]["historical"] == true)
        .unwrap();
    assert_eq!(old["subject"], "point:far/Plant/python/Spare");
    assert_eq!(old["produced_at_unix_ms"], 1_772_344_800_250u64);
    assert_eq!(losses(&zone), [""; 0]);
}

#[test]
fn births_deaths_and_holes_are_followed_with_nothing_published() {
    let broker = Broker::open();
    let mut zone = zone_reading(&keys(&broker, "protocol = '3.1.1'"));
    let mut node = Equipment::at(broker.address, Program::Pysparkplug, &[]);
    node.tell("count 1");
    assert_eq!(wait_for_value(&zone, "python/#1", 1)["type"], "Unknown");
    assert!(alert(&zone, "connector_silent").contains("set rebirth = true"));

    // `seq` wraps, a rebirth uses it again with other aliases, and a will comes late.
    for command in ["birth", "count 300", "swap", "birth", "death 9", "count 2"] {
        node.tell(command);
    }
    assert!(counted_to(&zone, 303).into_iter().eq(2..=303));
    wait_until("the alert's end", || zone.alerts().is_empty());

    // By this report, the marks of the birth are durable.
    ["skip 3", "count 1"]
        .into_iter()
        .for_each(|it| node.tell(it));
    assert_eq!(wait_for_value(&zone, "Counter", 304)["unconfirmed"], true);
    let (loss, journal) = (alert(&zone, "lost_at_edge"), node.journal());
    assert!(loss.contains("a hole in `seq`: Plant/python"), "{loss}");
    assert_eq!(span(&losses(&zone)[0]), Some(journal[&303]..=journal[&304]));

    zone.kill_and_restart();
    wait_for_state(&zone, NAME, "running");
    node.tell("count 1");
    wait_for_value(&zone, "Counter", 305);
    assert!(losses(&zone).iter().any(|it| it.contains("not connected")));

    // The broker keeps a death for an input that is away, and the aliases end with it.
    zone.stop();
    node.tell("death 0");
    zone.start();
    wait_until("the death", || objects(&zone, "python").len() == 3);
    node.tell("count 1");
    wait_for_value(&zone, "python/#2", 306);
    let facts = zone.tail(&["--subject", "*/python"]);
    let predicates = Vec::from_iter(facts.iter().map(|it| text(&it["predicate"])));
    assert_eq!(predicates, ["came_online", "came_online", "went_offline"]);
    assert_eq!(node.said("command "), [""; 0]);
}

#[test]
fn a_message_over_the_size_limit_is_reported_and_blocks_no_other() {
    let broker = Broker::open();
    let zone = zone_reading(&keys(&broker, ""));
    broker.publish("spBv1.0/Plant/NDATA/camera", vec![0; 17 << 20]);
    let loss = alert(&zone, "lost_at_edge");
    assert!(loss.contains("camera\" is over the limit"), "{loss}");
    let mut node = Equipment::at(broker.address, Program::Pysparkplug, &[]);
    ["birth", "count 1"]
        .into_iter()
        .for_each(|it| node.tell(it));
    wait_for_value(&zone, "Counter", 1);
}

#[test]
fn a_rebirth_is_asked_for_where_that_is_allowed() {
    let broker = Broker::open();
    let zone = zone_reading(&keys(
        &broker,
        "nodes = 'Plant'\nrebirth = true\nprotocol = '3.1.1'",
    ));
    let mut node = Equipment::at(broker.address, Program::Pysparkplug, &[]);
    node.tell("count 5");
    wait_for_value(&zone, "Counter", -1);
    node.tell("count 1");
    wait_for_value(&zone, "Counter", 6);
    assert_eq!(node.said("command "), ["Node Control/Rebirth True"]);
}
