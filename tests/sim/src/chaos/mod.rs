//! One random run: a site is used and abused, then left in peace to drain, and then audited.

mod site;

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    panic,
    sync::Once,
};

use bsfg_core::{Offset, Refusal, fact::Fact, route::LogName};
use fastrand::Rng;

use crate::{
    Backup, Line, Loss, Name, Target, World,
    media::{Image, Trouble},
    plan::{Plan, fact},
};
use site::{disk_bytes_min, site};

const DEVICE: Name = "PlantA/filler";
const ZONES: [Name; 5] = [DEVICE, "PlantA", "PlantB", "IDMZ", "Enterprise"];
const ACTIONS: usize = 250;

type Action = fn(&mut Chaos, Name);

/// What every run does, and how often.
const USES: [(u32, Action); 7] = [
    (40, Chaos::produce),
    (6, Chaos::produce_again),
    (16, Chaos::consume),
    (3, Chaos::tidy),
    (2, Chaos::fall_quiet),
    (4, Chaos::attend_quarantine),
    (1, Chaos::attend_holds),
];

/// Each run has a few of these, so that no fault's excuses can hide another's failures for long.
const FAULTS: [(u32, Action); 18] = [
    (8, Chaos::cut_power),
    (3, Chaos::kill),
    (4, Chaos::trouble_media),
    (6, Chaos::trouble_line),
    (1, Chaos::step_clock),
    (1, Chaos::idle),
    (1, Chaos::corrupt_index),
    (1, Chaos::flip_bits),
    (1, Chaos::lose_file),
    (1, Chaos::lose_state),
    (1, Chaos::lose_artifact),
    (1, Chaos::fill_quota),
    (2, Chaos::fill_disk),
    (5, Chaos::back_up_or_restore),
    (1, Chaos::wipe),
    (2, Chaos::change_routes),
    (1, Chaos::change_peers),
    (1, Chaos::rewind),
];

struct Chaos {
    world: World,
    rng: Rng,
    /// A run favours two zones, so that their logs fill and their faults meet.
    busy: [Name; 2],
    produced: Vec<((Name, usize), Vec<u8>)>,
    begun: BTreeMap<Name, Backup>,
    backups: BTreeMap<Name, Vec<Backup>>,
    /// Damage strikes a drive once, since the two copies of a start block cannot both be spared.
    damaged: BTreeSet<(Name, usize, Target)>,
    /// How many more files may be lost. Most runs lose one, which healing must make good exactly.
    losses_left: usize,
}

/// Runs seeds until one panics, and names that one.
pub fn run_all(seeds: impl IntoIterator<Item = u64>) {
    thread_local!(static RUNNING: Cell<Option<u64>> = const { Cell::new(None) });
    // A hook, since a release build aborts without unwinding.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let explain = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            explain(panic);
            if let Some(seed) = RUNNING.get() {
                eprintln!("to replay: cargo run -p bsfg-sim -- {seed}");
            }
        }));
    });
    for seed in seeds {
        RUNNING.set(Some(seed));
        run(seed);
    }
    RUNNING.set(None);
}

/// Runs one seed, and panics if a rule is broken. Returns the world as it ended. Odd seeds have evidence.
pub fn run(seed: u64) -> World {
    let mut rng = Rng::with_seed(seed);
    let mut chaos = Chaos {
        world: World::new(rng.u64(..), site(&mut rng, seed % 2 == 1)),
        busy: [(); 2].map(|()| pick(&mut rng, &ZONES)),
        rng: rng.fork(),
        produced: Vec::new(),
        begun: BTreeMap::new(),
        backups: BTreeMap::new(),
        damaged: BTreeSet::new(),
        losses_left: pick(&mut rng, &[1, 1, 9]),
    };
    let percent = pick(&mut rng, &[15, 25, 50, 75]);
    let faults = FAULTS.into_iter().filter(|_| rng.u8(..100) < percent);
    let weighted = faults.chain(USES);
    let actions: Vec<_> = weighted
        .flat_map(|(n, act)| (0..n).map(move |_| act))
        .collect();
    for _ in 0..ACTIONS {
        let zone = chaos.some_zone();
        chaos.world.stream = rng.usize(..chaos.world.zone(zone).plan.streams);
        pick(&mut rng, &actions)(&mut chaos, zone);
        let pause_ms_max = pick(&mut rng, &[0, 5, 20, 500]);
        chaos.world.run_for(rng.u64(..=pause_ms_max));
    }
    chaos.finish();
    chaos.world
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Chaos {
    fn some_zone(&mut self) -> Name {
        let choices = [&ZONES[..], &self.busy][self.rng.usize(..2)];
        pick(&mut self.rng, choices)
    }

    /// One that has an outbox in the stream at hand.
    fn some_peer(&mut self, zone: Name) -> Name {
        let plan = self.world.founding(zone);
        let peers = plan
            .peers
            .iter()
            .filter(|peer| self.world.stream < peer.streams);
        let peers: Vec<_> = peers.map(|peer| peer.zone).collect();
        pick(&mut self.rng, &peers)
    }

    fn some_log(&mut self, zone: Name) -> LogName<'static> {
        let (peer, plan) = (self.some_peer(zone), self.world.founding(zone));
        let outboxes: Vec<_> = plan.outboxes(plan.neighbour(peer)).chain([peer]).collect();
        let outbox = LogName::Outbox(pick(&mut self.rng, &outboxes));
        pick(&mut self.rng, &[LogName::Inbox, outbox])
    }

    fn produce(&mut self, zone: Name) {
        let to = match self.rng.u8(..50) {
            0 => "Nowhere",
            _ => self.some_zone(),
        };
        let first = self.produced.len();
        for _ in 0..pick(&mut self.rng, &[1, 1, 2, 5]) {
            let is_large = zone != DEVICE && self.rng.u8(..40) == 0;
            let bytes = if is_large { 1100 } else { self.rng.usize(..80) };
            let fact = match self.rng.u8(..12) {
                0 if zone != DEVICE => self.world.new_document(zone, to),
                1 => (self.world).new_command(zone, to, pick(&mut self.rng, &[20, 2000, 60_000])),
                _ => self.world.new_fact(zone, to, bytes),
            };
            self.produced.push(((zone, self.world.stream), fact));
        }
        let batch: Vec<_> = self.produced[first..].iter().map(|(_, f)| &f[..]).collect();
        self.world.append_all(zone, &batch);
    }

    /// Retries a recent fact, or uses its id for other content.
    fn produce_again(&mut self, _: Name) {
        let back = self.rng.usize(..=self.produced.len().min(60));
        let Some(((zone, stream), bytes)) = self.produced.iter().nth_back(back) else {
            return;
        };
        self.world.stream = *stream;
        let old = Fact::decode(bytes).expect("a fact");
        let object = pick(&mut self.rng, &[old.object_json(), "0"]);
        let again = fact(zone, old.to_zone(), old.message_id(), object);
        let _ = self.world.append(zone, &again);
    }

    fn consume(&mut self, zone: Name) {
        let reader = self
            .rng
            .usize(..self.world.zone(zone).plan.applications.len());
        self.world.consume(zone, reader, self.rng.usize(1..30));
    }

    fn tidy(&mut self, zone: Name) {
        self.world.tidy(zone);
        self.world.act(zone, |zone| zone.compact());
    }

    fn fall_quiet(&mut self, zone: Name) {
        self.world.fall_quiet(zone);
        if self.rng.bool() {
            self.world.acknowledge(zone);
        }
    }

    fn attend_quarantine(&mut self, zone: Name) {
        if let Some(kept) = self.rng.choice(self.world.quarantined(zone))
            && self.world.retry(zone, &kept).is_err()
            && self.rng.bool()
        {
            self.world.discard(zone, &kept);
        }
    }

    fn attend_holds(&mut self, zone: Name) {
        if let Some(siding) = self.rng.choice(self.world.misrouted(zone)) {
            self.world.discard_held(zone, siding);
        }
    }

    fn fill_quota(&mut self, zone: Name) {
        self.world.zone(zone).has_no_room_for_artifacts ^= zone != DEVICE;
    }

    fn cut_power(&mut self, zone: Name) {
        if self.rng.u8(..3) == 0 {
            self.world.cut_power(zone);
        }
        let steps = self.rng.u32(..if zone == DEVICE { 200 } else { 20 });
        self.world.zone(zone).machine.cut_after(steps);
    }

    fn kill(&mut self, zone: Name) {
        match self.rng.bool() {
            true => self.world.restart(zone),
            false => self.world.reconnect(zone),
        }
    }

    fn trouble_media(&mut self, zone: Name) {
        let machine = &self.world.zone(zone).machine;
        let troubles = [Trouble::Io, Trouble::Io, Trouble::Full, Trouble::ReadOnly];
        let trouble = pick(&mut self.rng, &troubles);
        machine.set_trouble(machine.trouble().is_none().then_some(trouble));
    }

    fn trouble_line(&mut self, zone: Name) {
        let peer = self.some_peer(zone);
        let line = Line {
            delay_ms_max: pick(&mut self.rng, &[5, 300, 12_000]),
            bytes_per_s: pick(&mut self.rng, &[1200, 1 << 30]),
            loss_percent: pick(&mut self.rng, &[0, 0, 20, 100]),
        };
        match self.rng.u8(..3) {
            0 => self.world.set_line(zone, peer, line),
            1 => self.world.set_lines(zone, peer, line),
            _ => self.world.set_lines(zone, peer, Line::GOOD),
        }
    }

    fn step_clock(&mut self, zone: Name) {
        self.world.zone(zone).epoch_unix_ms = self.rng.u64(..1 << 42);
    }

    fn idle(&mut self, _: Name) {
        match self.rng.bool() {
            true => self.world.run_for(75_000),
            false => self.world.idle_days(90),
        }
    }

    fn corrupt_index(&mut self, zone: Name) {
        let log = self.some_log(zone);
        self.world.zone(zone).index(log).corrupt();
    }

    fn flip_bits(&mut self, zone: Name) {
        let log = Some(self.some_log(zone)).filter(|_| self.rng.u8(..4) > 0);
        let mut rng = self.rng.fork();
        let choose = |image: &Image| {
            let (segment, bytes) = rng.choice(image)?;
            let last = bytes.iter().rposition(|&byte| byte != 0xFF)?;
            Some((*segment, rng.usize(..=last)))
        };
        if self.is_first_damage(zone, log.map_or(Target::Table, Target::Log)) {
            // As for a lost file, since the damage may be to a log's last fact.
            self.begun.retain(|&name, _| name != zone || log.is_none());
            self.world.damage(zone, log, choose);
        }
    }

    fn is_first_damage(&mut self, zone: Name, target: Target) -> bool {
        match target {
            Target::Log(_) => self.damaged.insert((zone, self.world.stream, target)),
            // Each stands in for the other.
            Target::Table | Target::Mirror => self.damaged.insert((zone, 0, Target::Table)),
        }
    }

    fn lose_file(&mut self, zone: Name) {
        let log = Target::Log(self.some_log(zone));
        let target = pick(
            &mut self.rng,
            &[log, log, log, log, Target::Table, Target::Mirror],
        );
        let (loss, back) = (
            pick(&mut self.rng, &Loss::ALL),
            pick(&mut self.rng, &[0, 0, 1, 2, 99]),
        );
        // What is written behind unnoticed damage is witnessed only from the next quiet moment.
        let is_running = self.rng.bool() && loss.is_noticed();
        if zone != DEVICE && self.losses_left > 0 && self.is_first_damage(zone, target) {
            self.losses_left -= 1;
            // Its table would be older than the witness, so it would restore to a shorter history.
            self.begun.remove(zone);
            self.world.lose(zone, target, (loss, back), is_running);
        }
    }

    fn lose_state(&mut self, zone: Name) {
        // With the table go the witnesses of earlier damage.
        let is_whole = self.damaged.iter().all(|(damaged, ..)| *damaged != zone);
        if zone != DEVICE && is_whole && self.rng.u8(..3) == 0 {
            self.world.lose_state(zone);
        }
    }

    fn lose_artifact(&mut self, zone: Name) {
        self.world.lose_artifact(zone);
    }

    fn fill_disk(&mut self, _: Name) {
        let is_freed = self.rng.u8(..3) == 0;
        for zone in ZONES {
            match is_freed {
                true => self.world.zone(zone).clear_disk(u64::MAX),
                false => self.world.zone(zone).fill_disk(),
            }
        }
    }

    fn back_up_or_restore(&mut self, zone: Name) {
        let backups = self.backups.entry(zone).or_default();
        if let Some(begun) = self.begun.remove(zone) {
            backups.push(self.world.finish_backup(begun));
        } else if let Some(backup) = self.rng.choice(&*backups).filter(|_| self.rng.bool()) {
            self.world.restore(backup);
        } else if zone != DEVICE && self.rng.bool() {
            backups.push(self.world.backup(zone));
        } else if zone != DEVICE {
            self.begun.insert(zone, self.world.begin_backup(zone));
        }
    }

    fn wipe(&mut self, zone: Name) {
        self.begun.remove(zone);
        self.world.wipe(zone);
    }

    /// Often at one end only, so that the other quarantines what comes the new way.
    fn change_routes(&mut self, _: Name) {
        let [_, a, b, dmz, enterprise] = ZONES;
        let relay = pick(&mut self.rng, &[b, dmz]);
        for (zone, far) in [(a, enterprise), (enterprise, a)] {
            if self.rng.u8(..4) > 0 {
                self.world
                    .reconfigure(zone, |plan| plan.route_through(far, relay));
            }
        }
    }

    /// Removes a peer, narrows it to one stream, or puts it back as it was.
    fn change_peers(&mut self, zone: Name) {
        let (peer, force) = (self.some_peer(zone), self.rng.bool());
        let (founding, choice) = (self.world.founding(zone), self.rng.u8(..3));
        if zone == DEVICE || peer == DEVICE {
            return;
        }
        // A backup that straddles the loss of an outbox reports it as damage, which the model cannot follow.
        self.begun.remove(zone);
        self.world.command(zone, force, |plan| match choice {
            0 => plan.peers.retain(|other| other.zone != peer),
            1 => plan
                .peers
                .iter_mut()
                .filter(|other| other.zone == peer)
                .for_each(|peer| peer.streams = 1),
            _ => plan.peers.clone_from(&founding.peers),
        });
    }

    fn rewind(&mut self, zone: Name) {
        let peer = self.some_peer(zone);
        self.world.rewind(zone, peer, Offset(self.rng.u64(..20)));
    }

    /// Ends the faults. Every log must then take a fact again, and everything must drain.
    fn finish(&mut self) {
        self.world.heal();
        let mut probes = Vec::new();
        for zone in ZONES {
            let bytes = disk_bytes_min(&self.world.zone(zone).plan);
            self.world.zone(zone).clear_disk(bytes);
            let founding = self.world.founding(zone);
            let links = |plan: &Plan| plan.peers.iter().map(|peer| peer.streams).sum::<usize>();
            let is_whole = links(&self.world.zone(zone).plan) == links(&founding);
            if !is_whole {
                (self.world).reconfigure(zone, |plan| plan.peers.clone_from(&founding.peers));
            }
            self.world.on_each_stream(zone, |world| {
                probes.extend(ZONES.map(|to| (zone, world.stream, world.new_fact(zone, to, 1))));
            });
        }
        self.world.stream = 0;
        self.world.drain_while(|world| {
            let mut is_busy = !probes.is_empty();
            probes.retain(|(zone, stream, fact)| {
                world.stream = *stream;
                is_for_now(&world.append(zone, fact))
            });
            world.stream = 0;
            for zone in ZONES {
                world.acknowledge(zone);
                world.on_each_stream(zone, |world| {
                    for siding in world.misrouted(zone) {
                        world.discard_held(zone, siding);
                    }
                    for kept in world.quarantined(zone) {
                        is_busy = true;
                        // A device would return the fact again.
                        if kept.held.is_outbound || is_for_good(&world.retry(zone, &kept)) {
                            world.discard(zone, &kept);
                        }
                    }
                });
            }
            is_busy
        });
        self.world.audit();
    }
}

fn is_for_now<T>(answer: &Result<T, Refusal>) -> bool {
    matches!(answer, Err(Refusal::StreamFull(_) | Refusal::StorageFailed))
}

fn is_for_good<T>(answer: &Result<T, Refusal>) -> bool {
    answer.is_err() && !is_for_now(answer)
}
