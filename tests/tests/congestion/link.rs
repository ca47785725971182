//! Flows through one of the proxy's queues, in virtual time. A seed gives the same run every time.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bsfg_tests::proxy::{Lane, Shape};
use bytes::BytesMut;

use crate::flow::{self, Control, End};

const HEADER_BYTES: usize = 28;
/// Timers are no finer than this, in tokio too.
const TICK: Duration = Duration::from_millis(1);
const HANDSHAKE_ROUNDS: u32 = 10;

/// What one flow did in a run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outcome {
    /// The share of the link's rate that it got.
    pub used: f64,
    /// The share of its packets that were dropped.
    pub lost: f64,
    /// The mean time that its packets took beyond the path's delay.
    pub wait: Duration,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    bytes: usize,
    carried: u32,
    dropped: u32,
    waited: Duration,
}

pub struct Link {
    pub shape: Shape,
    /// Each datagram is up to this much later, at random, but overtakes none.
    pub jitter: Duration,
    now: Instant,
    random: fastrand::Rng,
    /// Each lane, and its latest arrival.
    lanes: [(Lane, Instant); 2],
    /// Each flow's sender and then its receiver, with the times of their timers.
    ends: Vec<(End, Option<Instant>)>,
    loaded: Vec<bool>,
    tallies: Vec<Tally>,
    /// By arrival and serial number: the end that a datagram is for, and its bytes.
    flying: BTreeMap<(Instant, u64), (usize, BytesMut)>,
    serial: u64,
}

impl Link {
    /// One idle, connected flow for each controller.
    pub fn new(shape: Shape, controls: &[Control], seed: u8) -> Self {
        let lanes = [0, 1].map(|lane| Lane::new(2 * u64::from(seed) + lane));
        let now = Instant::now();
        let pair = |control: &Control| flow::pair(control.clone(), seed, now);
        let ends = controls.iter().flat_map(pair);
        let mut link = Self {
            // A handshake's size varies with its random keys, so it must not count.
            shape: Shape {
                delay: shape.delay,
                ..Shape::default()
            },
            jitter: Duration::ZERO,
            now,
            random: fastrand::Rng::with_seed(seed.into()),
            lanes: lanes.map(|lane| (lane, now)),
            ends: ends.map(|end| (end, Some(now))).collect(),
            loaded: vec![false; controls.len()],
            tallies: vec![Tally::default(); controls.len()],
            flying: BTreeMap::new(),
            serial: 0,
        };
        link.advance(2 * shape.delay * HANDSHAKE_ROUNDS + Duration::from_secs(1));
        link.shape = shape;
        link
    }

    /// From now on, the flow always has more to send.
    pub fn start(&mut self, flow: usize) {
        self.loaded[flow] = true;
        self.drive(2 * flow);
    }

    /// The flow sends what it has buffered, and no more.
    pub fn stop(&mut self, flow: usize) {
        self.loaded[flow] = false;
    }

    pub fn run(&mut self, seconds: u64) -> Vec<Outcome> {
        self.tallies.fill(Tally::default());
        self.advance(Duration::from_secs(seconds));
        let bits = (self.shape.bits_per_second.unwrap() * seconds) as f64;
        let outcome = |tally: &Tally| Outcome {
            used: 8.0 * tally.bytes as f64 / bits,
            lost: f64::from(tally.dropped) / f64::from(tally.carried + tally.dropped),
            wait: tally.waited / tally.carried.max(1),
        };
        self.tallies.iter().map(outcome).collect()
    }

    fn advance(&mut self, time: Duration) {
        let until = self.now + time;
        loop {
            let timers = self.ends.iter().enumerate();
            let timer = timers.filter_map(|(end, (_, due))| Some(((*due)?, end)));
            let (due, end) = timer.min().unwrap_or((until, 0));
            let arrival = self.flying.keys().next().map_or(until, |(at, _)| *at);
            self.now = due.min(arrival).min(until);
            if self.now == until {
                return;
            }
            if due < arrival {
                self.drive(end);
            } else {
                let (_, (end, datagram)) = self.flying.pop_first().unwrap();
                self.ends[end].0.receive(self.now, datagram);
                self.drive(end);
            }
        }
    }

    fn drive(&mut self, end: usize) {
        let mut datagrams = Vec::new();
        let send = |datagram: &[u8]| datagrams.push(BytesMut::from(datagram));
        let due = (self.ends[end].0).drive(self.now, self.loaded[end / 2], send);
        self.ends[end].1 = due.map(|due| due.max(self.now) + TICK.mul_f64(self.random.f64()));
        for datagram in datagrams {
            self.launch(end, datagram);
        }
    }

    fn launch(&mut self, from: usize, datagram: BytesMut) {
        let (lane, latest) = &mut self.lanes[from % 2];
        let acknowledgements = &mut Tally::default();
        let tally = match from % 2 {
            0 => &mut self.tallies[from / 2],
            _ => acknowledgements,
        };
        if lane.drops(&self.shape, self.now.into()) {
            tally.dropped += 1;
            return;
        }
        let arrival = lane.carry(datagram.len(), HEADER_BYTES, &self.shape, self.now.into());
        let arrival = arrival.into_std();
        tally.bytes += datagram.len() + HEADER_BYTES;
        tally.carried += 1;
        tally.waited += arrival - self.now - self.shape.delay;
        *latest = (*latest).max(arrival + self.jitter.mul_f64(self.random.f64()));
        self.serial += 1;
        (self.flying).insert((*latest, self.serial), (from ^ 1, datagram));
    }
}
