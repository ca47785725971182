//! Whatever a line adds, garbles or replays, a link gives out only what was sent, once, in order.

use crate::{garble, steps};
use bsfg_core::link::{self, Event, Link, Role};

struct End {
    link: Link<Vec<u8>>,
    randoms: u8,
    sent: Vec<Vec<u8>>,
    /// How many of the other end's messages lie behind this one.
    passed: usize,
    last_frame: Vec<u8>,
}

impl End {
    fn new(role: Role) -> Self {
        let buffer = || vec![0; link::buffer_bytes(300)];
        Self {
            link: Link::new(role, [7; 32], buffer(), buffer()),
            randoms: if role == Role::Device { 0 } else { 128 },
            sent: Vec::new(),
            passed: 0,
            last_frame: Vec::new(),
        }
    }

    fn speak(&mut self, now_ms: u64, message: &[u8]) -> Vec<u8> {
        let _ = self.link.poll(now_ms, &mut || random(&mut self.randoms));
        self.link.send(now_ms, |room| {
            let numbered = [&[self.sent.len() as u8], message].concat();
            room[..numbered.len()].copy_from_slice(&numbered);
            self.sent.push(numbered);
            message.len() + 1
        });
        let frame = self.link.output().to_vec();
        self.link.consume(frame.len());
        frame
    }

    fn hear(&mut self, now_ms: u64, mut bytes: &[u8], sent: &[Vec<u8>]) {
        while !bytes.is_empty() {
            let random = &mut || random(&mut self.randoms);
            if let Some(Event::Message(message)) = self.link.receive(&mut bytes, now_ms, random) {
                let skipped = sent[self.passed..].iter().position(|sent| sent == message);
                self.passed += 1 + skipped.expect("a message that was sent, and is new");
            }
        }
    }
}

fn random(count: &mut u8) -> Option<[u8; 32]> {
    *count = count.wrapping_add(1);
    Some([*count; 32])
}

pub fn run(script: &[u8]) -> bool {
    let mut ends = [End::new(Role::Device), End::new(Role::Gateway)];
    let mut now_ms = 0;
    for (verb, bytes) in steps(script) {
        let [from, to] = match &mut ends {
            [a, b] if verb & 1 == 0 => [a, b],
            [a, b] => [b, a],
        };
        now_ms += u64::from(verb >> 4) * 200;
        let on_the_line = match verb >> 1 & 7 {
            0 => bytes.to_vec(),
            1 => from.last_frame.clone(),
            2 => {
                let mut frame = from.speak(now_ms, &[]);
                garble(&mut frame, bytes);
                frame
            }
            3 => {
                from.link.reset(now_ms);
                continue;
            }
            _ => {
                from.last_frame = from.speak(now_ms, bytes);
                from.last_frame.clone()
            }
        };
        to.hear(now_ms, &on_the_line, &from.sent);
    }
    ends.iter().any(|end| end.passed > 0)
}
