//! Crashes, restores, damage and changes raise no alarm, and cost no proof.

use super::*;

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
