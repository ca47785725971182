//! The requests on a serial line that may still be answered.
//!
//! An RTU reply does not say which request it answers, and no wait is long enough to be sure that
//! none is on its way. But a device answers in order. So once a request has gone unanswered, none
//! that looks like it is sent until a later one that looks different has been answered.

use super::wire::{Reply, Request};

/// In the order of sending, each with how many times in a row it was sent.
#[derive(Default)]
pub struct Pending(Vec<(Request, u64)>);

impl Pending {
    /// What must be answered before `request` may be sent, if anything: the same read at another length.
    pub fn probe_before(&self, request: Request) -> Option<Request> {
        let last = self.0.iter().rposition(|(it, _)| it.looks_like(request))?;
        let step = if request.table.has_bits() { 8 } else { 1 };
        let counts = (1..=request.table.count_max()).step_by(step);
        let mut probes = counts.map(|count| Request { count, ..request });
        let is_new = |probe: &Request| !self.0[..=last].iter().any(|(it, _)| it.looks_like(*probe));
        Some(probes.find(is_new).unwrap_or(request))
    }

    pub fn add(&mut self, request: Request) {
        match self
            .0
            .iter_mut()
            .rfind(|(it, _)| it.unit_id == request.unit_id)
        {
            Some((last, times)) if *last == request => *times += 1,
            _ => self.0.push((request, 1)),
        }
    }

    /// Gives the reply to the earliest request that it fits. The device has passed over those before it.
    pub fn settle(&mut self, reply: &Reply) {
        let Some(found) = self.0.iter().position(|(it, _)| it.may_have(reply)) else {
            return;
        };
        let unit_id = self.0[found].0.unit_id;
        for (_, times) in self.0[..found]
            .iter_mut()
            .filter(|(it, _)| it.unit_id == unit_id)
        {
            *times = 0;
        }
        self.0[found].1 -= 1;
        self.0.retain(|(_, times)| *times > 0);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::super::wire::{Table, rtu_reply, take_rtu};
    use super::*;

    /// A device that answers in order, but drops requests and takes any time.
    #[test]
    fn no_delay_or_loss_gives_one_request_the_reply_to_another() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut pending, mut line, mut answered) = (Pending::default(), VecDeque::new(), 0);
            for turn in 0..=255 {
                let wanted = Request {
                    unit_id: 1,
                    table: Table::Holding,
                    address: random.u16(..4),
                    count: random.u16(1..3),
                };
                let probe = pending.probe_before(wanted);
                let sent = probe.unwrap_or(wanted);
                pending.add(sent);
                let is_healthy = turn >= 200;
                line.extend((is_healthy || random.u8(..5) > 0).then(|| rtu_reply(sent, turn)));
                let arriving = if is_healthy {
                    line.len()
                } else {
                    random.usize(..=line.len())
                };
                for frame in line.drain(..arriving) {
                    let reply = take_rtu(&mut frame[..].into()).unwrap();
                    pending.settle(&reply);
                    if probe.is_none() && wanted.may_have(&reply) {
                        assert_eq!(reply.outcome.unwrap()[0], turn, "seed {seed}");
                        answered += u32::from(is_healthy);
                    }
                }
            }
            assert!(answered > 45, "seed {seed}: {answered}");
        }
    }
}
