//! Two ends of a link, joined by a line that loses, garbles and replays, under a fake clock.

use bsfg_core::link::{self, Event, Fault, Link, Provisioning, ProvisioningError, Role};
use fastrand::Rng;

const MESSAGE_BYTES: usize = 1_200;
const STEP_MS: u64 = 50;

struct End {
    link: Link<Vec<u8>>,
    rng: Rng,
    /// The messages of each session so far.
    sessions: Vec<Vec<Vec<u8>>>,
    faults: Vec<Fault>,
}

impl End {
    fn new(role: Role, key: u8, seed: u64) -> Self {
        let buffer = || vec![0; link::buffer_bytes(MESSAGE_BYTES)];
        let link = Link::new(role, [key; 32], buffer(), buffer());
        Self {
            link,
            rng: Rng::with_seed(seed),
            sessions: Vec::new(),
            faults: Vec::new(),
        }
    }

    fn hear(&mut self, mut bytes: &[u8], now_ms: u64) {
        while !bytes.is_empty() {
            let random = &mut || Some(std::array::from_fn(|_| self.rng.u8(..)));
            match self.link.receive(&mut bytes, now_ms, random) {
                Some(Event::Up) => self.sessions.push(Vec::new()),
                Some(Event::Message(message)) => {
                    self.sessions.last_mut().unwrap().push(message.to_vec())
                }
                Some(Event::Down(fault)) => self.faults.push(fault),
                None => {}
            }
        }
    }

    fn speak(&mut self, now_ms: u64) -> Vec<u8> {
        let random = &mut || Some(std::array::from_fn(|_| self.rng.u8(..)));
        self.faults.extend(self.link.poll(now_ms, random).err());
        let bytes = self.link.output().to_vec();
        self.link.consume(bytes.len());
        bytes
    }

    fn send(&mut self, message: &[u8], now_ms: u64) {
        assert!(self.link.can_send());
        self.link.send(now_ms, |room| {
            room[..message.len()].copy_from_slice(message);
            message.len()
        });
    }
}

struct Pair {
    ends: [End; 2],
    now_ms: u64,
    /// All that each end has sent.
    recorded: [Vec<u8>; 2],
}

impl Pair {
    fn new() -> Self {
        let ends = [End::new(Role::Device, 1, 1), End::new(Role::Gateway, 1, 2)];
        Self {
            ends,
            now_ms: 0,
            recorded: Default::default(),
        }
    }

    fn connected() -> Self {
        let mut pair = Self::new();
        pair.until_messages_pass();
        pair
    }

    fn step_with(&mut self, mut line: impl FnMut(usize, &mut Vec<u8>)) {
        self.now_ms += STEP_MS;
        for from in 0..2 {
            let mut bytes = self.ends[from].speak(self.now_ms);
            self.recorded[from].extend(&bytes);
            line(from, &mut bytes);
            self.ends[1 - from].hear(&bytes, self.now_ms);
        }
    }

    fn run(&mut self, duration_ms: u64) {
        (0..duration_ms / STEP_MS).for_each(|_| self.step_with(|_, _| {}));
    }

    /// Returns how long it took.
    fn until_messages_pass(&mut self) -> u64 {
        let start_ms = self.now_ms;
        let probe = start_ms.to_le_bytes().to_vec();
        while !self
            .ends
            .iter()
            .all(|end| end.sessions.last().is_some_and(|all| all.contains(&probe)))
        {
            assert!(self.now_ms - start_ms < 10_000, "the link did not recover");
            self.step_with(|_, _| {});
            self.ends
                .iter_mut()
                .filter(|end| end.link.can_send())
                .for_each(|end| end.send(&probe, self.now_ms));
        }
        self.run(2 * STEP_MS);
        self.now_ms - start_ms
    }
}

#[test]
fn messages_of_every_length_arrive_intact_and_unreadable_on_the_line() {
    let mut pair = Pair::connected();
    for len in 1..=MESSAGE_BYTES {
        pair.ends[0].send(&vec![b'x'; len], pair.now_ms);
        pair.step_with(|_, _| {});
        assert_eq!(pair.ends[1].sessions[0].last(), Some(&vec![b'x'; len]));
    }
    assert!(
        !pair.recorded[0]
            .windows(8)
            .any(|window| window == b"xxxxxxxx")
    );
}

#[test]
fn a_buffer_holds_the_message_it_was_sized_for() {
    for len in [1, 36, 37, 237, 238, 491, 2_048, link::MESSAGE_BYTES_MAX] {
        let mut pair = Pair::new();
        for (end, role) in pair.ends.iter_mut().zip([Role::Device, Role::Gateway]) {
            let buffer = || vec![0; link::buffer_bytes(len)];
            end.link = Link::new(role, [1; 32], buffer(), buffer());
        }
        pair.run(500);
        pair.ends[0].send(&vec![7; len], pair.now_ms);
        pair.run(100);
        assert_eq!(pair.ends[1].sessions, [[vec![7; len]]]);
    }
}

#[test]
fn an_idle_link_keeps_its_session_through_noise_between_frames() {
    let (mut pair, mut rng) = (Pair::connected(), Rng::with_seed(4));
    for _ in 0..2_000 {
        pair.step_with(|_, bytes| bytes.extend((0..rng.usize(..40)).map(|_| rng.u8(..))));
    }
    assert!(
        pair.ends
            .iter()
            .all(|end| end.sessions.len() == 1 && end.faults.is_empty())
    );
}

#[test]
fn a_cut_line_is_noticed_and_heals() {
    let mut pair = Pair::connected();
    (0..200).for_each(|_| pair.step_with(|_, bytes| bytes.clear()));
    assert!(pair.ends.iter().all(|end| end.faults == [Fault::Silence]));
    assert!(pair.until_messages_pass() <= 1_500);
}

#[test]
fn either_end_reset_at_any_byte_recovers_in_seconds() {
    for (victim, role) in [Role::Device, Role::Gateway].into_iter().enumerate() {
        for cut in 0..330 {
            let (mut pair, mut left) = (Pair::new(), cut);
            while left > 0 {
                pair.step_with(|_, bytes| {
                    bytes.truncate(left);
                    left -= bytes.len();
                });
            }
            pair.ends[victim] = End::new(role, 1, 3);
            assert!(
                pair.until_messages_pass() <= 3_000,
                "{role:?} at byte {cut}"
            );
        }
    }
}

#[test]
fn a_noisy_line_delivers_each_session_in_order_with_no_holes() {
    let (mut pair, mut rng) = (Pair::new(), Rng::with_seed(5));
    let mut next = [(0, 0u32); 2];
    for _ in 0..5_000 {
        for (end, (session, count)) in pair.ends.iter_mut().zip(&mut next) {
            if *session != end.sessions.len() {
                (*session, *count) = (end.sessions.len(), 0);
            }
            if end.link.can_send() {
                end.send(&count.to_le_bytes(), pair.now_ms);
                *count += 1;
            }
        }
        pair.step_with(
            |_, bytes| match (rng.u32(..200), rng.usize(..bytes.len().max(1))) {
                (0, _) => bytes.clear(),
                (1, at) => bytes.insert(at, 0),
                (2, at) if !bytes.is_empty() => bytes[at] ^= 0x10,
                (3, _) => bytes.extend(bytes.clone()),
                _ => {}
            },
        );
    }
    for end in &pair.ends {
        assert!(end.sessions.len() > 20 && end.sessions.concat().len() > 2_500);
        assert!(end.sessions.iter().all(|all| {
            all.iter()
                .zip(0u32..)
                .all(|(got, n)| *got == n.to_le_bytes())
        }));
    }
}

#[test]
fn recorded_frames_take_no_effect_in_a_session_or_after_a_restart() {
    let mut pair = Pair::connected();
    pair.ends[0] = End::new(Role::Device, 1, 3);
    pair.until_messages_pass();
    let recorded = pair.recorded.concat();
    let before = pair.ends.each_ref().map(|end| end.sessions.clone());
    for frame in recorded.split_inclusive(|&byte| byte == 0) {
        pair.ends
            .iter_mut()
            .for_each(|end| end.hear(&[&[0], frame].concat(), pair.now_ms));
        pair.run(100);
    }
    assert_eq!(pair.ends.each_ref().map(|end| end.sessions.clone()), before);
    assert!(pair.ends.iter().all(|end| end.link.is_up()));

    for role in [Role::Device, Role::Gateway] {
        let mut restarted = End::new(role, 1, 9);
        restarted.speak(0);
        restarted.hear(&recorded, 0);
        assert!(restarted.sessions.is_empty());
    }
}

#[test]
fn both_ends_name_a_wrong_key() {
    let mut pair = Pair::new();
    pair.ends[0] = End::new(Role::Device, 2, 1);
    pair.run(3_000);
    assert!(
        pair.ends
            .iter()
            .all(|end| end.sessions.is_empty() && end.faults.contains(&Fault::WrongKey))
    );
}

#[test]
fn a_looped_back_line_makes_no_session() {
    let mut end = End::new(Role::Device, 1, 1);
    for now_ms in (0..5_000).step_by(100) {
        let echo = end.speak(now_ms);
        end.hear(&echo, now_ms);
    }
    assert!(end.sessions.is_empty() && end.faults.is_empty());
}

#[test]
fn a_failed_generator_sends_nothing() {
    let mut link = End::new(Role::Device, 1, 1).link;
    assert_eq!(link.poll(0, &mut || None), Err(Fault::NoRandomness));
    assert!(link.output().is_empty());
}

#[test]
fn a_provisioning_block_is_read_back_or_refused_with_its_cause() {
    let longest = "z".repeat(128);
    let provisioning = Provisioning::new(&longest, &longest, &longest, [7; 32]);
    let block = provisioning.encode(&mut [0; _]).unwrap().to_vec();
    assert_eq!(
        Provisioning::parse(&[&block[..], &[0xff; 99]].concat()),
        Ok(provisioning)
    );
    for at in 0..block.len() {
        let mut damaged = block.clone();
        damaged[at] ^= 4;
        let cause = if at < 8 {
            ProvisioningError::Foreign
        } else {
            ProvisioningError::Damaged
        };
        assert_eq!(Provisioning::parse(&damaged), Err(cause));
        assert!(Provisioning::parse(&block[..at]).is_err());
    }
    for blank in [&[][..], &[0; 512], &[0xff; 512]] {
        assert_eq!(Provisioning::parse(blank), Err(ProvisioningError::Blank));
    }
    assert_eq!(
        Provisioning::new("", "A", "B", [7; 32]).encode(&mut [0; _]),
        Err(ProvisioningError::Invalid)
    );
}

#[test]
fn a_session_is_of_the_highest_version_that_both_ends_speak() {
    for limited in [None, Some(0), Some(1)] {
        let mut pair = Pair::new();
        if let Some(end) = limited.map(|place: usize| &mut pair.ends[place]) {
            let spare = End::new(Role::Device, 0, 0).link;
            end.link = std::mem::replace(&mut end.link, spare).limited_to(1);
        }
        pair.until_messages_pass();
        let speaks = |end: &End| end.link.speaks(link::REPORT_VERSION);
        assert_eq!(pair.ends.each_ref().map(speaks), [limited.is_none(); 2]);
    }
}

#[test]
fn a_block_is_of_the_first_version_unless_it_sets_the_instrument() {
    let mut provisioning = Provisioning::new("A/b", "A", "B", [7; 32]);
    assert_eq!(provisioning.encode(&mut [0; _]).unwrap()[8], 1);
    provisioning.instrument.parity = link::Parity::Odd;
    // With the default pause, the fields end with the poll's period, as before there was that setting.
    for (pause_max_ms, ending) in [
        (10_000, &b"SI\xf4\x03"[..]),
        (60_000, b"SI\xf4\x03\x60\xea\0\0"),
    ] {
        provisioning.instrument.lines = Some(link::TextLines {
            subject: "s",
            predicate: "p",
            poll: b"SI",
            poll_every_ms: 500,
            pause_max_ms,
        });
        let block = provisioning.encode(&mut [0; _]).unwrap().to_vec();
        assert!(block[..block.len() - 4].ends_with(ending));
        assert_eq!(
            (block[8], Provisioning::parse(&block)),
            (2, Ok(provisioning))
        );
    }
}

#[test]
fn requests_that_cross_and_are_both_answered_end_in_one_session() {
    let mut pair = Pair::connected();
    pair.now_ms += link::SILENCE_MS_MAX;
    let ([device, gateway], now_ms) = (&mut pair.ends, pair.now_ms);
    // The device notices the silence first, so the gateway has an answer due when it does.
    device.speak(now_ms);
    gateway.hear(&device.speak(now_ms), now_ms);
    let [_, request, answer] = [(); 3].map(|()| gateway.speak(now_ms));
    device.hear(&request, now_ms);
    gateway.hear(&device.speak(now_ms), now_ms);
    device.hear(&answer, now_ms);
    assert!(pair.until_messages_pass() < link::HEARTBEAT_MS);
}
