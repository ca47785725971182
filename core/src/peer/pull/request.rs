//! What a receiver asks next.

use super::{Healing, Phase, PullState, Puller, RETRY_MS};
use crate::{
    peer::{
        message::{Body, Message, Request},
        page::PageWriter,
        receive::Pause,
        verdicts,
    },
    zone::{
        Host,
        damage::Replay,
        siding::Serial,
        state::{Key, Kind, Pulled, Rollbacks},
    },
};

/// Few enough for a device's buffer.
const VERDICT_BYTES_MAX: usize = 1000;

impl Puller {
    /// Writes the next request to `out`, and gives its length. Call it until there is none. It
    /// reads the table's rows and nothing else, so it never blocks.
    pub fn poll(
        &mut self,
        host: &impl Host,
        (stream, peer): (&str, &str),
        now_ms: u64,
        out: &mut [u8],
    ) -> Option<usize> {
        if matches!(self.healing, Healing::Paused { until_ms } if until_ms <= now_ms) {
            self.healing = Healing::Idle;
        }
        match self.phase {
            Phase::Closed if now_ms < self.timer_ms => return None,
            Phase::Opening | Phase::Open if now_ms >= self.timer_ms => {
                self.close(PullState::Stalled, now_ms);
            }
            _ => {}
        }
        let may_repeat = now_ms >= self.repeat_ms;
        let repeat_ms = now_ms + u64::from(self.options.patience_ms);
        if let Some(told) = self
            .told
            .filter(|_| may_repeat && self.phase != Phase::Opening)
        {
            let header = self.encode(
                Request::Verdicts {
                    serial: self.serial,
                },
                out,
            );
            let mut page = PageWriter::new(&mut out[header..], VERDICT_BYTES_MAX);
            verdicts::tell(
                host,
                (stream, peer),
                (told, self.options.can_replay),
                &mut page,
            );
            if page.len() > 0 {
                if self.phase == Phase::Closed && self.repeat_ms > 0 {
                    self.state = PullState::Stalled;
                }
                self.repeat_ms = repeat_ms;
                return Some(header + page.len());
            }
            self.told = None;
        }
        let position = *self.stored();
        let may_replay = host.limits().is_gateway
            && self.options.can_replay
            && self.phase == Phase::Open
            && self.healing == Healing::Idle;
        let replay = may_replay.then(|| Replay::next(host.rows(), stream, peer));
        let request = match self.phase {
            // The new epoch would release facts that were pulled before it, which could then come twice.
            Phase::Closed
                if self.told.is_none()
                    && host.limits().is_gateway
                    && Rollbacks::is_uncounted(host.rows()) =>
            {
                self.close(PullState::Paused(Pause::StorageFailed), now_ms + RETRY_MS);
                return None;
            }
            Phase::Closed if self.told.is_none() => {
                if host.limits().is_gateway {
                    self.fall_back();
                }
                self.pulled = Pulled::of(host.rows(), stream, peer);
                (self.phase, self.is_catching_up) = (Phase::Opening, true);
                self.heard(now_ms);
                let position = self.pulled.position;
                if host.limits().is_gateway && self.options.can_hold {
                    let serial = Key::new(Kind::AsidePulled, stream).and(peer);
                    Request::Resume {
                        position,
                        serial: serial.get(host.rows()).unwrap_or_default(),
                        sets_aside: self.aside_at == Some(position.offset),
                    }
                } else if self.options.takes_marks {
                    Request::Resume {
                        position,
                        serial: Serial::default(),
                        sets_aside: false,
                    }
                } else {
                    Request::Open { position }
                }
            }
            Phase::Open
                if self.told.is_none() && may_repeat && position.offset > self.confirmed =>
            {
                self.repeat_ms = repeat_ms;
                Request::Confirm { position }
            }
            Phase::Open if let Some(Some((_, Replay { after, through, .. }))) = replay => {
                self.healing = Healing::Asked;
                Request::Replay {
                    after,
                    through,
                    bytes_max: self.pace.page_bytes(),
                }
            }
            Phase::Open if self.healing != Healing::Asked && self.fetches < self.fetches_max() => {
                self.fetches += 1;
                Request::Fetch {
                    bytes_max: self.pace.page_bytes(),
                    wait_ms: self.options.wait_ms,
                }
            }
            _ => return None,
        };
        Some(self.encode(request, out))
    }

    /// A paused link tries one small page at a time, since it will probably be thrown away.
    fn fetches_max(&self) -> u8 {
        if matches!(self.state, PullState::Paused(_)) {
            1
        } else {
            self.options.fetches
        }
    }

    fn encode(&self, request: Request, out: &mut [u8]) -> usize {
        Message {
            session: self.session,
            body: Body::Request(request),
        }
        .encode(out)
    }
}
