//! A signs for C, which trusts it. B lies between them, and sometimes lies.

use std::collections::BTreeSet;

use bsfg_core::{
    Offset,
    evidence::{Ledger, Manifest, chain, kept::Kept, proofs_before},
    fact::Fact,
    journal::Item,
    log::{Arrival, WhenFull},
    route::LogName,
    zone::{Event, Host, Role, quarantine::Reason},
};
use bsfg_sim::{
    Line, Loss, STREAM, STREAMS, Target, World,
    plan::{Plan, fact},
};
use fastrand::Rng;

use crate::sites::*;

const TO_C: LogName<'static> = LogName::Outbox("C");

fn with_evidence(mut plan: Plan) -> Plan {
    match plan.name {
        "A" => plan.signs_for = vec!["C"],
        "C" => plan.trusts = vec![("A", 0)],
        _ => {}
    }
    plan
}

fn ledger(world: &mut World, zone: &'static str, stream: usize) -> Ledger {
    let (stream, flow, zone) = (STREAMS[stream], ("A", zone), world.zone(zone));
    Kept { stream, flow }.ledger(zone.rows(), zone)
}

/// Appends `count` facts in one commit, and gives their ids.
fn send_batch(world: &mut World, to: &'static str, count: usize) -> Vec<String> {
    let facts: Vec<_> = (0..count).map(|_| world.new_fact("A", to, 20)).collect();
    let batch: Vec<_> = facts.iter().map(Vec::as_slice).collect();
    assert!(world.append_all("A", &batch).iter().all(Result::is_ok));
    facts.iter().map(|bytes| id(bytes)).collect()
}

fn id(bytes: &[u8]) -> String {
    Fact::decode(bytes).unwrap().message_id().into()
}

fn is_manifest(bytes: &[u8]) -> bool {
    Manifest::of(&Fact::decode(bytes).unwrap()).is_some()
}

/// The ids that C retains, each with whether it is late. Every one must have its proof.
fn proven(world: &mut World) -> Vec<(String, bool)> {
    let read = world.zone("C").read(LogName::Inbox, |reader| {
        let mut records = Vec::new();
        while let Some(item) = reader.next_item()? {
            if let Item::Record(record) = item {
                let (offset, marks) = (record.position.offset, record.stamp.marks);
                records.push((offset, marks, record.payload.to_vec()));
            }
        }
        for (offset, marks, bytes) in &records {
            let (fact, mut is_listed) = (Fact::decode(bytes).unwrap(), false);
            proofs_before(reader, *offset, |it| {
                is_listed |= it.position(&fact).is_some()
            })?;
            assert!(marks.is_proven() && is_listed, "{fact:?}");
        }
        let marked = records
            .iter()
            .map(|(_, marks, it)| (id(it), marks.is_late()));
        Ok(marked.collect())
    });
    read.unwrap()
}

fn assert_no_alarm(world: &mut World, zone: &'static str) {
    settle(world);
    assert_eq!(ledger(world, zone, 0).owed(), 0);
    let events = events(world, zone, Role::Receiver);
    let is_alarm = |event: &Event| matches!(event, Event::Quarantined(..));
    assert!(!events.iter().any(is_alarm), "{events:?}");
}

/// B takes nothing by its link with A, and sends C whatever it is given.
fn with_liar(adjust: impl Fn(Plan) -> Plan) -> World {
    let mut world = line(|plan| adjust(with_evidence(plan)));
    world.set_lines("A", "B", Line::DEAD);
    world.admit_impostor();
    world
}

fn deliver(world: &mut World, facts: &[Vec<u8>]) {
    for bytes in facts {
        let fact = Fact::decode(bytes).unwrap();
        world.act("B", |zone| {
            zone.append(TO_C, &fact, Arrival::Moved).unwrap();
            zone.commit().unwrap();
        });
        let pause_ms = world.rng.u64(..2) * 20;
        world.run_for(pause_ms);
    }
    world.run_for(1000);
    world.tidy("C");
}

#[test]
fn whatever_a_relay_does_only_true_facts_arrive_and_the_rest_is_counted() {
    for seed in 0..300 {
        let (mut world, mut rng) = (with_liar(as_is), Rng::with_seed(seed));
        let mut sent = BTreeSet::new();
        for _ in 0..6 {
            sent.extend(send_batch(&mut world, "C", rng.usize(1..6)));
            if rng.u8(..4) == 0 {
                world.restart("A");
            }
        }
        let mut passed = world.retained("A", TO_B);
        for lie in 0..rng.usize(1..6) {
            let (at, to) = (rng.usize(..passed.len()), rng.usize(..passed.len()));
            match rng.u8(..6) {
                0 => passed.insert(at, fact("A", "C", &format!("invented-{lie}"), "1")),
                1 => passed.insert(to, fact("A", "C", &id(&passed[at]), "0")),
                2 => drop(passed.remove(at)),
                3 => passed.swap(at, to),
                4 => passed.insert(to, passed[at].clone()),
                _ => {
                    let mut altered = passed[at].clone();
                    *rng.choice(&mut altered).unwrap() ^= 1;
                    if Fact::decode(&altered).is_ok() {
                        passed[at] = altered;
                    }
                }
            }
        }
        // What comes last is honest, and shows a cut tail.
        let known = world.retained("A", TO_B).len();
        sent.extend(send_batch(&mut world, "C", 1));
        let everything = world.retained("A", TO_B);
        passed.extend_from_slice(&everything[known..]);
        deliver(&mut world, &passed);

        let mut arrived = BTreeSet::new();
        for bytes in world.retained("C", LogName::Inbox) {
            assert!(everything.contains(&bytes), "seed {seed}");
            assert!(arrived.insert(id(&bytes)), "seed {seed}");
        }
        let lacking = sent.difference(&arrived).count() as u64;
        let missing = ledger(&mut world, "C", 0).missing();
        // Where an epoch's every manifest is withheld, the one before it cannot be counted.
        assert!(
            missing <= lacking && (missing > 0) == (lacking > 0),
            "seed {seed}"
        );

        deliver(&mut world, &everything);
        let all: BTreeSet<_> = proven(&mut world).into_iter().map(|(id, _)| id).collect();
        assert_eq!((all, world.received("C").len()), (sent.clone(), sent.len()));
        assert_eq!(ledger(&mut world, "C", 0).owed(), 0, "seed {seed}");
    }
}

#[test]
fn a_forged_fact_is_quarantined_and_does_not_keep_the_true_one_out() {
    let mut world = with_liar(as_is);
    let sent = send_batch(&mut world, "C", 2);
    let mut passed = world.retained("A", TO_B);
    passed.insert(1, fact("A", "C", &sent[0], "0"));
    passed.insert(0, fact("A/scale", "C", "x", "0"));
    deliver(&mut world, &passed);
    assert_eq!(world.received("C"), sent);
    let kept = world.quarantined("C");
    assert_eq!(
        kept.iter().map(|it| it.held.reason).collect::<Vec<_>>(),
        [Reason::Unproven; 2]
    );
    assert!(world.retry("C", &kept[0]).is_err());
}

#[test]
fn a_late_manifest_releases_its_facts_and_those_that_were_overtaken_are_marked() {
    let mut world = with_liar(as_is);
    let sent = [
        send_batch(&mut world, "C", 2),
        send_batch(&mut world, "C", 1),
    ]
    .concat();
    let mut passed = world.retained("A", TO_B);
    let stripped = passed.remove(0);
    deliver(&mut world, &passed);
    assert_eq!(world.received("C"), sent[2..]);
    assert_eq!(ledger(&mut world, "C", 0).missing(), 2);
    deliver(&mut world, &[stripped]);
    let expected = [(2, false), (0, true), (1, true)].map(|(at, late)| (sent[at].clone(), late));
    assert_eq!(proven(&mut world), expected);
    assert!(world.quarantined("C").is_empty());
    assert_eq!(ledger(&mut world, "C", 0).owed(), 0);
}

#[test]
fn a_replay_is_absorbed_even_after_the_first_copy_has_been_trimmed() {
    let mut world = with_liar(forgetful);
    let sent = send_batch(&mut world, "C", 5);
    let passed = world.retained("A", TO_B);
    deliver(&mut world, &passed);
    consume_and_trim(&mut world);
    deliver(&mut world, &passed);
    assert_eq!(world.received("C"), sent);
    assert!(world.quarantined("C").is_empty());
}

fn forgetful(plan: Plan) -> Plan {
    plan.logs(Some(0), 1 << 20, WhenFull::DropConfirmed)
}

fn consume_and_trim(world: &mut World) {
    world.consume("C", 0, 100);
    world.run_for(5000);
    world.tidy("C");
    assert!(world.retained("C", LogName::Inbox).is_empty());
}

#[test]
fn facts_that_were_known_of_before_they_came_cannot_be_replayed() {
    let mut world = with_liar(forgetful);
    let mut sent = send_batch(&mut world, "C", 1);
    world.restart("A");
    sent.extend(send_batch(&mut world, "C", 1));
    let passed = world.retained("A", TO_B);
    deliver(&mut world, &passed[2..]);
    for _ in 0..3 {
        deliver(&mut world, &passed[..2]);
        consume_and_trim(&mut world);
    }
    sent.reverse();
    assert_eq!(world.received("C"), sent);
}

#[test]
fn facts_that_were_overtaken_by_those_of_any_later_start_are_late() {
    let mut world = with_liar(as_is);
    let sent = [0; 3].map(|_| {
        world.restart("A");
        send_batch(&mut world, "C", 1).remove(0)
    });
    let passed = world.retained("A", TO_B);
    deliver(&mut world, &[&passed[4..], &passed[..2]].concat());
    let expected = [(2, false), (0, true)].map(|(at, late)| (sent[at].clone(), late));
    assert_eq!(proven(&mut world), expected);
}

#[test]
fn a_key_that_is_no_longer_trusted_proves_nothing_and_its_replays_raise_no_alarm() {
    let mut world = with_liar(forgetful);
    let mut sent = send_batch(&mut world, "C", 3);
    sent.extend(send_batch(&mut world, "C", 2));
    let passed = world.retained("A", TO_B);
    deliver(&mut world, &passed[..6]);
    consume_and_trim(&mut world);
    world.reconfigure("C", |plan| plan.trusts = vec![("A", 1)]);
    deliver(&mut world, &passed[..4]);
    assert!(world.quarantined("C").is_empty());
    deliver(&mut world, &passed[6..]);
    assert_eq!(world.quarantined("C").len(), 1);
    assert_eq!(world.received("C"), sent[..4]);
}

#[test]
fn facts_that_are_moved_to_another_stream_are_unproven_there() {
    let mut world = with_liar(|mut plan| {
        plan.streams = 2;
        plan.peers.iter_mut().for_each(|peer| peer.streams = 2);
        plan
    });
    send_batch(&mut world, "C", 2);
    let passed = world.retained("A", TO_B);
    world.stream = 1;
    deliver(&mut world, &passed);
    assert!(world.received("C").is_empty());
    assert_eq!(world.quarantined("C").len(), 3);
}

#[test]
fn facts_keep_their_proofs_while_older_segments_are_trimmed() {
    let mut world = line(|plan| match plan.name {
        "C" => with_evidence(plan).logs(None, 4000, WhenFull::DropConfirmed),
        _ => with_evidence(plan),
    });
    for _ in 0..20 {
        send_batch(&mut world, "C", 8);
        world.drain();
        assert!(!proven(&mut world).is_empty());
    }
    assert!(world.zone("C").view(LogName::Inbox).unwrap().base().offset > Offset(100));
    assert_no_alarm(&mut world, "C");
}

#[test]
fn a_power_cut_between_a_manifest_and_its_facts_raises_no_alarm() {
    let mut torn = 0;
    for seed in 0..200 {
        let plans = [
            Plan::gateway("A").peer("C", &[]),
            Plan::gateway("C").peer("A", &[]),
        ];
        let mut world = World::new(seed, plans.map(with_evidence));
        send_batch(&mut world, "C", 1);
        world.zone("A").machine.cut_after(seed as u32 % 7);
        let facts: Vec<_> = (0..4).map(|_| world.new_fact("A", "C", 20)).collect();
        world.append_all("A", &facts.iter().map(Vec::as_slice).collect::<Vec<_>>());
        world.heal();
        world.run_for(2000);
        torn += usize::from((3..7).contains(&world.retained("A", TO_C).len()));
        assert_no_alarm(&mut world, "C");
    }
    assert!(
        torn > 5,
        "only {torn} runs kept a manifest without all its facts"
    );
}

#[test]
fn healing_that_waits_for_room_keeps_the_manifest_that_it_has_passed() {
    let mut world = line(|mut plan| {
        plan.inbox.max_bytes = 4000;
        with_evidence(plan)
    });
    let sent = world.send("A", "C", 1);
    world.run_for(5000);
    fill(&mut world, "C", "C");
    world.damage("C", Some(LogName::Inbox), |image| {
        let (segment, bytes) = image.first()?;
        Some((*segment, bytes.windows(8).position(|it| it == b"77777777")?))
    });
    world.consume("C", 0, 1);
    world.run_for(5000);
    settle(&mut world);
    let copies = world.received("C").into_iter().filter(|it| *it == sent[0]);
    assert_eq!(copies.count(), 2);
}

#[test]
fn facts_that_were_set_aside_after_their_manifest_are_healed() {
    let mut healed = 0;
    for earlier in 10..16 {
        let mut last = Plan::gateway("C").peer("B", &["A"]).peer("D", &[]);
        (last.inbox.max_bytes, last.pull.page_bytes_max) = (16_000, 1);
        let plans = [
            Plan::gateway("A").peer("B", &["C"]),
            Plan::gateway("B").peer("A", &[]).peer("C", &[]),
            last,
            Plan::gateway("D").peer("C", &[]),
        ];
        let with_siding = |plan| with_evidence(Plan { sidings: 1, ..plan });
        let mut world = World::new(1, plans.map(with_siding));
        // These make the outbox's replay the longer one.
        world.send("A", "C", earlier);
        world.run_for(5000);
        // The manifest takes no room, so it is the run's first fact that is refused and set aside.
        fill(&mut world, "C", "C");
        let sent = send_batch(&mut world, "C", 3);
        // With the next manifest, C forgets that one.
        send_batch(&mut world, "C", 1);
        world.run_for(5000);
        assert_eq!(world.retained("B", LogName::Outbox("C//0")).len(), 5);
        world.consume("C", 0, usize::MAX);
        world.run_for(60_000);

        world.lose("C", Target::Log(LogName::Inbox), (Loss::Emptied, 0), false);
        settle(&mut world);
        let retained = world.retained("C", LogName::Inbox);
        let is_retained = |sent: &String| retained.iter().any(|bytes| id(bytes) == *sent);
        assert!(sent.iter().all(is_retained), "after {earlier}");
        let copies = world.received("C").into_iter().filter(|it| *it == sent[2]);
        healed += copies.count() - 1;
    }
    assert!(healed > 0, "the lost segment never held the run");
}

#[test]
fn no_zone_raises_an_alarm_by_being_restored() {
    for zone in ["A", "B", "C"] {
        let mut world = line(|mut plan| {
            plan.pull.page_bytes_max = 1;
            with_evidence(plan)
        });
        let mut sent = send_batch(&mut world, "C", 6);
        while world.received("C").len() < 2 {
            world.step();
        }
        let backup = world.backup(zone);
        let retried = world.new_command("A", "C", 1 << 40);
        world.append("A", &retried).unwrap();
        world.drain();
        world.restore(&backup);
        // A retry has a later time.
        let mut again = retried.clone();
        again[2] ^= 1;
        world.append("A", &again).unwrap();
        sent.push(id(&retried));
        sent.extend(send_batch(&mut world, "C", 3));
        assert_no_alarm(&mut world, "C");
        assert_eq!(world.received("C"), sent, "{zone}");
    }
}

#[test]
fn a_change_of_routes_in_the_middle_of_a_run_takes_the_manifest_along() {
    let plans = [
        Plan::gateway("A").peer("B", &["C"]).peer("D", &[]),
        Plan::gateway("B").peer("A", &[]).peer("C", &[]),
        Plan::gateway("D").peer("A", &[]).peer("C", &[]),
        Plan::gateway("C").peer("B", &[]).peer("D", &["A"]),
    ];
    let mut world = World::new(
        1,
        plans.map(with_evidence).map(|mut plan| {
            (plan.pull.page_bytes_max, plan.pull.fetches) = (1, 1);
            plan
        }),
    );
    world.set_lines("B", "C", Line::DEAD);
    let sent = send_batch(&mut world, "C", 6);
    while cursor(&mut world, "A", "B") < Offset(3) {
        world.step();
    }
    world.set_lines("A", "B", Line::DEAD);
    world.reconfigure("A", |plan| plan.route_through("C", "D"));
    world.run_for(1000);
    assert_eq!(world.received("C"), sent[2..]);
    world.reconfigure("C", |plan| plan.route_through("A", "B"));
    world.heal();
    assert_no_alarm(&mut world, "C");
    assert_eq!(
        proven(&mut world)[4..],
        [0, 1].map(|at| (sent[at].clone(), true))
    );
}

#[test]
fn trust_can_begin_at_any_point_after_the_first_manifest() {
    for arrived in 0..6 {
        let mut world = line(|mut plan| {
            (plan.pull.page_bytes_max, plan.pull.fetches) = (1, 1);
            plan
        });
        let mut sent = world.send("A", "C", 2);
        world.reconfigure("A", |plan| plan.signs_for = vec!["C"]);
        world.act("A", |zone| {
            let plan = zone.plan.clone();
            chain::announce(zone, &plan.routes(0), ("A", "C"), 1).unwrap();
        });
        sent.extend(send_batch(&mut world, "C", 2));
        world.restart("A");
        sent.extend(send_batch(&mut world, "C", 4));
        let kept = Kept {
            stream: STREAM,
            flow: ("A", "C"),
        };
        while kept.heard(world.zone("C").rows(), |_| ()).is_none()
            || world.received("C").len() < 2 + arrived
        {
            world.step();
        }
        world.reconfigure("C", |plan| plan.trusts = vec![("A", 0)]);
        sent.extend(send_batch(&mut world, "C", 1));
        assert_no_alarm(&mut world, "C");
        assert_eq!(world.received("C"), sent);
    }
}

#[test]
fn facts_under_a_key_that_is_not_trusted_yet_come_out_once_it_is() {
    let mut world = line(with_evidence);
    let mut sent = send_batch(&mut world, "C", 2);
    world.reconfigure("A", |plan| plan.key = 1);
    sent.extend(send_batch(&mut world, "C", 2));
    world.drain();
    assert_eq!(world.received("C"), sent[..2]);
    world.reconfigure("C", |plan| plan.trusts.push(("A", 1)));
    assert_eq!(world.received("C"), sent);
    assert!(world.quarantined("C").is_empty());
}

#[test]
fn facts_that_damage_takes_come_back_with_their_proofs() {
    let mut world = line(|plan| with_evidence(plan).logs(None, 8000, WhenFull::DropConfirmed));
    let sent = [8, 8]
        .map(|count| send_batch(&mut world, "C", count))
        .concat();
    world.run_for(1000);
    world.lose("C", Target::Log(LogName::Inbox), (Loss::Deleted, 1), false);
    world.run_for(5000);
    let ids: BTreeSet<_> = proven(&mut world).into_iter().map(|(id, _)| id).collect();
    assert_eq!(ids, sent.iter().cloned().collect());
    assert!(world.received("C").len() > sent.len());
}

#[test]
fn an_origin_that_gives_its_numbers_out_again_loses_nothing() {
    // It has gone on from a snapshot of its memory, with or without a later time.
    for (later_ms, keep_s) in [(0, None), (1, Some(0))] {
        let mut world =
            line(|plan| with_evidence(plan).logs(keep_s, 1 << 20, WhenFull::DropConfirmed));
        let mut sent = send_batch(&mut world, "C", 1);
        let mut snapshot = Vec::new();
        let chains = world.zone("A").chains().unwrap();
        chains.scan(&[], &mut |key, row| {
            snapshot.push([key, row].map(<[u8]>::to_vec))
        });
        sent.extend(send_batch(&mut world, "C", 3));
        if later_ms > 0 {
            world.drain();
            world.run_for(2000);
            world.tidy("C");
        }
        let chains = world.zone("A").chains().unwrap();
        snapshot.iter().for_each(|[key, row]| chains.set(key, row));
        world.admit_impostor();
        sent.extend(send_batch(&mut world, "C", 2));
        world.drain();
        assert_eq!(world.received("C"), sent);
    }
}

#[test]
fn a_retry_is_given_no_manifest() {
    let mut world = line(with_evidence);
    let [first, second] = ["1", "2"].map(|id| fact("A", "C", id, "1"));
    let answers = world.append_all("A", &[&first, &first, &second, &first]);
    let duplicates: Vec<_> = answers.iter().flatten().map(|it| it.duplicate).collect();
    assert_eq!(duplicates, [false, true, false, true]);
    let kinds: Vec<_> = (world.retained("A", TO_B).iter())
        .map(|it| is_manifest(it))
        .collect();
    assert_eq!(kinds, [true, false, true, false]);
    assert_no_alarm(&mut world, "C");
}
