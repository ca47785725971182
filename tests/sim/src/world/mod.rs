//! Zones, the links between them, and the clock that they share.

mod damage;
mod faults;
mod link;
mod operator;
mod users;

pub use damage::{Loss, Target};
pub use faults::Backup;
pub use link::Line;

use std::{cell::RefMut, rc::Rc};

use bsfg_core::{
    Offset,
    evidence::{Keys, kept::Kept},
    peer::{PullState, Puller, message_bytes},
    zone::{
        Host,
        damage::Replay,
        state::{Pulled, waiting_after},
    },
};
use fastrand::Rng;

use crate::{
    Name, STREAMS, Zone,
    media::Machine,
    model::Model,
    plan::{FACT_BYTES_MAX, Plan, link_name},
    zone::Models,
};
use link::Link;

const RESTART_MS_MAX: u64 = 1500;
/// Every backlog of a simulation drains within this time, once nothing is wrong.
const DRAIN_MS_MAX: u64 = 3_600_000;
/// More events than this without the clock moving are a livelock.
const EVENTS_AT_ONCE_MAX: u32 = 10_000;

pub struct World {
    pub rng: Rng,
    /// The stream that producers, applications and operators work on.
    pub stream: usize,
    now_ms: u64,
    sites: Vec<Site>,
    links: Vec<Link>,
    models: Models,
    buffer: Vec<u8>,
    facts_made: u64,
}

struct Site {
    zone: Zone,
    /// The plan that it began with, which has every peer that it ever has.
    founding: Rc<Plan>,
    is_up: bool,
    /// When it was started, or will be.
    start_ms: u64,
    /// The cursor that each application was last promised, by stream.
    promised: [[u64; 8]; STREAMS.len()],
}

impl Site {
    fn wake(&mut self, now_ms: u64, stream: usize) -> &mut Zone {
        self.zone.stream = stream;
        (self.zone.now_ms, self.zone.uptime_ms) = (now_ms, now_ms - self.start_ms);
        &mut self.zone
    }
}

impl World {
    /// Starts the zones, and links each to its peers.
    pub fn new(seed: u64, plans: impl IntoIterator<Item = Plan>) -> Self {
        let mut world = Self {
            rng: Rng::with_seed(seed),
            stream: 0,
            now_ms: 0,
            sites: Vec::new(),
            links: Vec::new(),
            models: Rc::default(),
            buffer: vec![0; message_bytes(2 * FACT_BYTES_MAX)],
            facts_made: 0,
        };
        for plan in plans {
            let machine = Machine::new(world.rng.u64(..));
            let plan = Rc::new(plan);
            world.sites.push(Site {
                zone: Zone::new(plan.clone(), &plan, machine, world.models.clone()),
                founding: plan,
                is_up: false,
                start_ms: 0,
                promised: Default::default(),
            });
        }
        for receiver in 0..world.sites.len() {
            let plan = world.sites[receiver].zone.plan.clone();
            for peer in &plan.peers {
                let source = world.site(peer.zone);
                let sidings = world.sites[source].zone.plan.sidings.min(plan.sidings);
                for siding in [None].into_iter().chain((0..sidings).map(Some)) {
                    for stream in 0..peer.streams {
                        let link = Link::new(&world.sites, [source, receiver], stream, siding);
                        world.links.push(link);
                    }
                }
            }
            trace!("{plan:?}");
            world.start(receiver);
            world.add_applications(plan.name);
        }
        world
    }

    pub fn names(&self) -> Vec<Name> {
        self.sites.iter().map(|site| site.zone.plan.name).collect()
    }

    pub fn zone(&mut self, name: Name) -> &mut Zone {
        let site = self.site(name);
        let zone = &mut self.sites[site].zone;
        zone.stream = self.stream.min(zone.plan.streams - 1);
        zone
    }

    pub fn pull_state(&self, source: Name, receiver: Name) -> PullState {
        self.puller(source, receiver).state()
    }

    /// The last offset of `source` that `receiver` has committed.
    pub fn pulled(&self, source: Name, receiver: Name) -> Offset {
        self.puller(source, receiver).offset()
    }

    fn puller(&self, source: Name, receiver: Name) -> &Puller {
        let ends = (self.site(source), self.site(receiver), self.stream);
        let link = self
            .links
            .iter()
            .find(|l| (l.source, l.receiver, l.stream) == ends);
        &link.expect("no such link").puller
    }

    /// Has a zone do some work. There is no result if it is down, or loses power meanwhile.
    pub fn act<R>(&mut self, name: Name, work: impl FnOnce(&mut Zone) -> R) -> Option<R> {
        let index = self.site(name);
        let site = &mut self.sites[index];
        let result = site
            .is_up
            .then(|| work(site.wake(self.now_ms, self.stream)))?;
        let result = (!site.zone.machine.is_off()).then_some(result);
        self.after_work(index);
        result
    }

    /// Carries out the next event, unless that comes after `until_ms`.
    fn step_until(&mut self, until_ms: u64) -> bool {
        type Event = fn(&mut World, usize);
        let mut next: Option<(u64, Event, usize)> = None;
        let mut offer = |at_ms: u64, event: Event, index: usize| {
            if at_ms <= until_ms && next.is_none_or(|(next_ms, ..)| at_ms < next_ms) {
                next = Some((at_ms, event, index));
            }
        };
        for (index, site) in self.sites.iter().enumerate() {
            if !site.is_up {
                offer(site.start_ms, Self::start, index);
            }
        }
        for (index, link) in self.links.iter().enumerate() {
            let [source_ms, receiver_ms] = self.link_due_ms(link);
            offer(source_ms, Self::serve, index);
            offer(receiver_ms, Self::pull, index);
        }
        let Some((at_ms, event, index)) = next else {
            return false;
        };
        self.now_ms = self.now_ms.max(at_ms);
        event(self, index);
        true
    }

    /// Carries out the next event: a zone starts, takes a message, or acts on a timer.
    pub fn step(&mut self) {
        self.step_until(u64::MAX - 1);
    }

    pub fn run_for(&mut self, ms: u64) {
        let until_ms = self.now_ms + ms;
        let mut at_once = (self.now_ms, 0);
        while self.step_until(until_ms) {
            let events = if at_once.0 == self.now_ms {
                at_once.1
            } else {
                0
            };
            assert!(events < EVENTS_AT_ONCE_MAX, "a livelock");
            at_once = (self.now_ms, events + 1);
        }
        self.now_ms = until_ms;
    }

    /// Lets days pass with no connection, and then has every zone do its chores.
    pub fn idle_days(&mut self, days: u64) {
        self.now_ms += days * 86_400_000;
        for name in self.names() {
            self.reconnect(name);
            self.tidy(name);
        }
    }

    /// Runs, with the applications reading, until nothing waits in any outbox or inbox.
    pub fn drain(&mut self) {
        self.drain_while(|_| false);
    }

    /// As [`drain`](Self::drain), and for as long as `attend` finds something to do.
    pub fn drain_while(&mut self, mut attend: impl FnMut(&mut Self) -> bool) {
        let deadline_ms = self.now_ms + DRAIN_MS_MAX;
        for wait_ms in (50..).step_by(200) {
            self.run_for(wait_ms);
            let mut is_busy = attend(self);
            for name in self.names() {
                self.tidy(name);
                self.on_each_stream(name, |world| {
                    for reader in 0..world.zone(name).plan.applications.len() {
                        is_busy |= world.consume(name, reader, usize::MAX) != Some(0);
                    }
                });
            }
            let waiting = self
                .links
                .iter()
                .find(|link| self.is_used(link) && !self.is_drained(link));
            if !is_busy && waiting.is_none() {
                return;
            }
            let name = |site: usize| self.sites[site].zone.plan.name;
            let waiting = waiting.map(|link| {
                (
                    name(link.source),
                    name(link.receiver),
                    link.siding,
                    &link.puller,
                )
            });
            assert!(self.now_ms < deadline_ms, "never drained: {waiting:?}");
        }
    }

    /// Checks that every fact has arrived or is accounted for. All must have drained.
    pub fn audit(&self) {
        for Site { zone, .. } in &self.sites {
            for model in &self.models[..zone.plan.streams] {
                model.borrow().audit(&zone.plan);
            }
            for (stream, model) in STREAMS.iter().zip(&*self.models) {
                Kept::each(zone.rows(), stream, |flow| {
                    if let Some(origin) = zone.origin_of(flow.0) {
                        let ends = [self.sites[self.site(origin)].zone.plan.name, zone.plan.name];
                        let ledger = Kept { stream, flow }.ledger(zone.rows(), zone);
                        model.borrow().audit_ledger(ends, &ledger);
                    }
                });
            }
        }
    }

    /// Does `work` once for each of a zone's streams.
    pub fn on_each_stream(&mut self, name: Name, mut work: impl FnMut(&mut Self)) {
        let before = self.stream;
        for stream in 0..self.zone(name).plan.streams {
            self.stream = stream;
            work(self);
        }
        self.stream = before;
    }

    /// The model of the stream at hand.
    fn model(&self) -> RefMut<'_, Model> {
        self.models[self.stream].borrow_mut()
    }

    /// Tells every stream's model of something that concerns a whole zone.
    fn tell_models(&self, tell: impl Fn(&mut Model)) {
        (self.models.iter()).for_each(|model| tell(&mut model.borrow_mut()));
    }

    fn is_drained(&self, link: &Link) -> bool {
        let (source, receiver) = (
            &self.sites[link.source].zone,
            &self.sites[link.receiver].zone,
        );
        let (stream, head) = (
            STREAMS[link.stream],
            source.logs[link.outbox].log.view().head(),
        );
        let [from, to] = [source, receiver].map(|zone| link_name(zone.plan.name, link.siding));
        let pulled: Option<Pulled> = Pulled::key(stream, from).get(receiver.rows());
        // A device stores its gateway's cursor late.
        let is_confirmed = source.plan.geometry.in_order
            || waiting_after(source.rows(), stream, to) == head.offset;
        let is_healed =
            source.plan.geometry.in_order || Replay::next(receiver.rows(), stream, from).is_none();
        link.puller.state() == PullState::Flowing { backlog: 0 }
            && pulled.is_some_and(|pulled| pulled.position.offset == head.offset)
            && is_confirmed
            && is_healed
            && !source.must_reroute
    }

    fn site(&self, name: &str) -> usize {
        let site = self.sites.iter().position(|s| s.zone.plan.name == name);
        site.expect("no such zone")
    }

    fn start(&mut self, index: usize) {
        let site = &mut self.sites[index];
        site.start_ms = self.now_ms;
        site.is_up = site.wake(self.now_ms, 0).start().is_ok();
        if !site.is_up || site.zone.machine.is_off() {
            self.stop(index);
        }
    }

    /// A zone that cannot recover stops, so that it never works from half-loaded state.
    fn after_work(&mut self, index: usize) {
        let zone = &mut self.sites[index].zone;
        if zone.machine.is_off() || zone.recover().is_err() || zone.machine.is_off() {
            self.stop(index);
        }
    }

    /// Ends a zone's process. It will be started again shortly.
    fn stop(&mut self, index: usize) {
        let site = &mut self.sites[index];
        trace!("{} stops", site.zone.plan.name);
        if site.zone.machine.is_off() {
            site.zone.lose_power();
            site.zone.machine.switch_on();
        }
        site.is_up = false;
        site.start_ms = self.now_ms + self.rng.u64(1..RESTART_MS_MAX);
        self.reconnect(self.sites[index].zone.plan.name);
    }
}
