//! The `modbus` input, against pymodbus.

use super::*;

pub struct Meter(Wired);

impl Meter {
    pub fn start() -> Self {
        Self(Wired::start(Program::Pymodbus, &[("RESTLESS", "1")]))
    }
}

/// The counter, and nineteen more that have its value.
fn counters() -> String {
    let name = |address| {
        if address == 0 {
            "Counter".into()
        } else {
            format!("copy-{address}")
        }
    };
    let point = |at| {
        format!(
            "{{ name = '{}', table = 'holding', address = {at} }}",
            name(at)
        )
    };
    format!(
        "unit_id = 2\npoints = [{}]",
        Vec::from_iter((0..20).map(point)).join(",\n")
    )
}

impl FarEnd for Meter {
    fn keys(&self) -> String {
        let address = self.0.cable.address();
        format!(
            "kind = 'modbus'\nendpoint = '{address}'\ninterval = '50ms'\n{}",
            counters()
        )
    }

    fn set_up(&mut self, is_up: bool) {
        self.0.set_up(is_up);
    }

    fn set_frozen(&mut self, is_frozen: bool) -> bool {
        self.0.set_frozen(is_frozen)
    }
}

impl Origin for Meter {
    const POISON_ALERT: &str = "connector_silent";
    const FEED: u64 = 10;

    fn produce(&mut self, numbers: RangeInclusive<u64>) {
        self.0.server.tell(&format!("count {}", numbers.count()));
    }

    fn poison(&mut self) {
        self.0.server.tell("refuse 7");
    }

    fn number(fact: &Value) -> Option<u64> {
        counted(fact)
    }

    fn journal(&self) -> Option<BTreeMap<u64, u64>> {
        Some(self.0.server.journal())
    }
}

/// Reads every type in every order, first from a prompt device, and then from one that is often late.
fn agrees_with_pymodbus(mut device: Equipment, line: &str) {
    let points: Vec<(String, Value)> =
        serde_json::from_str(&format!("[[{}", device.said("[[")[0])).unwrap();
    let tables = Vec::from_iter(points.iter().map(|(keys, _)| format!("{{ {keys} }}")));
    let keys = "kind = 'modbus'\nsend = 'poll'\ninterval = '500ms'\ntimeout = '100ms'";
    let zone = zone_reading(&format!(
        "{keys}\n{line}\npoints = [{}]",
        tables.join(",\n")
    ));
    let subject = |keys: &str| format!("point:far/{}", keys.split('\'').nth(1).unwrap());
    let values = BTreeMap::from_iter(points.iter().map(|(keys, value)| (subject(keys), value)));
    let mut checked = 0;
    let mut wait_for_all = || {
        let (mut unseen, earlier) = (values.clone(), zone.tail(&[]).len());
        wait_until("every point", || {
            for fact in zone.tail(&[]).iter().skip(checked) {
                let subject = text(&fact["subject"]);
                assert_eq!(&fact["object"]["value"], values[subject], "{subject}");
                checked += 1;
                unseen.retain(|it, _| it != subject || checked <= earlier);
            }
            unseen.is_empty()
        });
    };
    wait_for_all();
    let reads = device.said("read ");
    for joined in ["1 1 3 19", "1 2 3 19", "1 3 0 96"] {
        assert!(reads.contains(&joined.into()), "{reads:?}");
    }
    for late in ["late 7 130", "late 11 350"] {
        device.tell(late);
        let until = device.said("read ").len() + 100;
        wait_until("more requests", || device.said("read ").len() > until);
    }
    device.tell("late 0 0");
    wait_for_all();
    assert!(alert(&zone, "lost_at_edge").contains("not answered"));
    let is_read = |request: &String| {
        ["1 1 ", "1 2 ", "1 3 ", "1 4 "]
            .iter()
            .any(|it| request.starts_with(it))
    };
    assert!(device.said("read ").iter().all(is_read));
}

#[test]
fn every_type_and_order_is_read_as_pymodbus_reads_it_also_after_late_replies() {
    side_by_side(&[
        ("tcp", || {
            let device = Equipment::start(Program::Pymodbus, &[]);
            let line = format!("endpoint = 'tcp://{}'", device.address);
            agrees_with_pymodbus(device, &line);
        }),
        ("rtu+tcp", || {
            let device = Equipment::start(Program::Pymodbus, &[("RTU", "tcp")]);
            let line = format!("endpoint = 'rtu+tcp://{}'", device.address);
            agrees_with_pymodbus(device, &line);
        }),
        ("serial", || {
            let device = Equipment::start(Program::Pymodbus, &[("RTU", "port")]);
            // A pseudo-terminal has no parity.
            let line = format!("serial = {:?}\nparity = 'none'", device.file("port"));
            agrees_with_pymodbus(device, &line);
        }),
    ]);
}

#[test]
fn a_bad_address_or_a_silent_unit_costs_only_its_points_and_a_deadband_holds_small_changes() {
    let mut device = Equipment::start(Program::Pymodbus, &[("RTU", "tcp")]);
    device.tell("refuse 1");
    let zone = zone_reading(&format!(
        "kind = 'modbus'\nendpoint = 'rtu+tcp://{}'\ninterval = '50ms'\ntimeout = '5s'\nunit_id = 2\npoints = [
            {{ name = 'Counter', table = 'holding', address = 0 }},
            {{ name = 'bad', table = 'holding', address = 1 }},
            {{ name = 'level', table = 'holding', address = 2, scale = 0.1, deadband = 0.3, unit = 'm' }},
            {{ name = 'odd', table = 'holding', address = 2, bit = 0 }},
            {{ name = 'manual', table = 'holding', address = 40003 }},
            {{ name = 'absent', table = 'holding', address = 0, unit_id = 9 }},
        ]",
        device.address
    ));
    device.tell("count 12");
    assert!(counted_to(&zone, 12).into_iter().eq(1..=12));
    assert_eq!(
        wait_for_value(&zone, "level", 1.2),
        json!({"unit": "m", "value": 1.2})
    );
    let values =
        |point| Value::from_iter(objects(&zone, point).iter().map(|it| it["value"].clone()));
    assert_eq!(values("level"), json!([0, 0.4, 0.8, 1.2]));
    assert_eq!(
        values("odd"),
        Value::from_iter((0..=12).map(|it| it % 2 == 1))
    );
    let message = wait_for("the alert about the unit", || {
        Some(alert(&zone, "connector_silent")).filter(|it| it.contains("absent (no answer)"))
    });
    assert!(
        message.contains("bad (the device has no such address)"),
        "{message}"
    );
    assert!(message.contains("a manual's 40003 is 2"), "{message}");
}

#[test]
fn a_connection_that_the_device_closes_between_polls_repeats_no_value() {
    let mut meter = Wired::start(Program::Pymodbus, &[]);
    let address = meter.cable.address();
    let zone = zone_reading(&format!(
        "kind = 'modbus'\nendpoint = '{address}'\ntimeout = '1min'\n{}",
        counters()
    ));
    zone.wait_for_facts(20);
    meter.cable.cut();
    let reads = meter.server.said("read ").len();
    wait_until("more polls", || {
        meter.server.said("read ").len() > reads + 1
    });
    meter.server.tell("count 1");
    wait_for_value(&zone, "copy-19", 1);
    assert_eq!(zone.tail(&[]).len(), 40);
}
