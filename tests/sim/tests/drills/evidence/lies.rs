//! What a lying relay does is caught.

use super::*;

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
