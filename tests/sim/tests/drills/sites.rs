//! Small sites for drills, and what drills ask of them.

use bsfg_core::{
    Offset, Refusal,
    position::{Gap, GapReason},
    route::LogName,
    zone::{Event, Host, Role, quarantine::Reason, state::Cursor},
};
use bsfg_sim::{Name, STREAM, World, plan::Plan};

pub const TO_B: LogName<'static> = LogName::Outbox("B");

/// A and B.
pub fn pair(adjust: impl Fn(Plan) -> Plan) -> World {
    let plans = [
        Plan::gateway("A").peer("B", &[]),
        Plan::gateway("B").peer("A", &[]),
    ];
    World::new(1, plans.map(adjust))
}

/// A and C, with B between them.
pub fn line(adjust: impl Fn(Plan) -> Plan) -> World {
    let plans = [
        Plan::gateway("A").peer("B", &["C"]),
        Plan::gateway("B").peer("A", &[]).peer("C", &[]),
        Plan::gateway("C").peer("B", &["A"]),
    ];
    World::new(1, plans.map(adjust))
}

pub fn as_is(plan: Plan) -> Plan {
    plan
}

/// Drains, and has the model check that every fact is accounted for.
pub fn settle(world: &mut World) {
    world.drain();
    world.audit();
}

/// Appends until a fact is refused. Returns how many were not, and the refusal.
pub fn fill(world: &mut World, from: Name, to: Name) -> (usize, Refusal) {
    let append = |count| {
        let fact = world.new_fact(from, to, 20);
        Some((count, world.append(from, &fact).err()?))
    };
    (0..1000).find_map(append).expect("the log fills")
}

pub fn events(world: &mut World, zone: Name, role: Role) -> Vec<Event> {
    let alerts = world.zone(zone).alerts.iter();
    let ours = alerts.filter(|alert| alert.role == role);
    ours.map(|alert| alert.event).collect()
}

pub fn mismatches(world: &mut World, zone: Name, role: Role) -> usize {
    let is_mismatch = |event: &Event| matches!(event, Event::HistoryMismatch(_));
    events(world, zone, role)
        .into_iter()
        .filter(is_mismatch)
        .count()
}

/// The gaps in what a zone has pulled.
pub fn gaps(world: &mut World, zone: Name) -> Vec<(u64, u64, GapReason)> {
    let gap = |event| match event {
        Event::Gap(Gap {
            first,
            last,
            reason,
        }) => Some((first.0, last.0, reason)),
        _ => None,
    };
    events(world, zone, Role::Receiver)
        .into_iter()
        .filter_map(gap)
        .collect()
}

pub fn assert_no_alerts(world: &mut World) {
    for zone in world.names() {
        assert_eq!(world.zone(zone).alerts, [], "{zone}");
    }
}

/// The facts of a zone that its peers have quarantined.
pub fn verdicts(world: &mut World, zone: Name) -> Vec<(Offset, Reason)> {
    let verdict = |event| match event {
        Event::Quarantined(position, reason) => Some((position.offset, reason)),
        _ => None,
    };
    events(world, zone, Role::Source)
        .into_iter()
        .filter_map(verdict)
        .collect()
}

/// How far `peer` has confirmed what `zone` sends it.
pub fn cursor(world: &mut World, zone: Name, peer: Name) -> Offset {
    Cursor::of_peer(world.zone(zone).rows(), STREAM, peer)
        .position
        .offset
}
