//! What a receiver does with each reply.

use super::{Handled, Healing, Phase, PullState, Puller, RETRY_MS};
use crate::{
    peer::{
        message::{Body, Malformed, Message, Reply},
        receive::{Fed, Pause, Receiver, Stop},
        replay, verdicts,
    },
    position::Offset,
    route::{Peer, Routes},
    zone::{Host, Intake, quarantine::Quarantine, siding::peer_of},
};

/// A source with no room to set a flow aside could not discard it either. So after this many tries,
/// facts without a route are quarantined here.
const VAIN_ASKS_MAX: u8 = 30;

impl Puller {
    /// Takes a reply. Whatever it commits is durable when this returns.
    pub fn handle<P: Peer>(
        &mut self,
        host: &mut impl Host,
        (routes, link): (&Routes<'_, P>, &str),
        now_ms: u64,
        reply: &[u8],
    ) -> Result<Handled, Malformed> {
        let (
            Message {
                session,
                body: Body::Reply(body),
            },
            entries,
        ) = Message::decode(reply)?
        else {
            return Err(Malformed);
        };
        self.heard(now_ms);
        let is_gateway = host.limits().is_gateway;
        if is_gateway {
            self.review(host, routes.stream, now_ms);
            if matches!(body, Reply::Refused | Reply::Replayed { .. }) {
                self.store(host, (routes, link), now_ms);
            }
        }
        if session != self.session {
            return Ok(Handled::Done);
        }
        if let Reply::Replayed { after } = body
            && host.limits().is_gateway
            && self.healing == Healing::Asked
        {
            let taken = replay::commit(host, (routes, link), after, entries);
            return self.after_replay(taken, now_ms, entries.len());
        }
        let (before, stored) = (self.offset(), *self.stored());
        let unstored = self.unstored().filter(|_| is_gateway);
        let may_defer = is_gateway
            && !self.is_catching_up
            && match (&mut self.trickle, body) {
                (Some(trickle), Reply::Page { after, head, .. }) => {
                    trickle.admits(now_ms, (after, head), entries)
                }
                _ => false,
            };
        let can_hold = host.limits().is_gateway && self.options.can_hold;
        let (peer, pulled) = (
            if can_hold { peer_of(link) } else { link },
            &mut self.pulled,
        );
        let mut receiver = Receiver {
            host,
            routes,
            peer,
            link,
            can_hold,
            holds_misrouted: can_hold && self.vain_asks < VAIN_ASKS_MAX,
            serial: None,
            pulled,
            is_ahead: unstored.is_some(),
            may_defer,
            has_quarantined: false,
            fed: unstored.map_or(Fed::default(), |unstored| unstored.fed(routes)),
            intake: &mut Intake::default(),
        };
        let (taken, head) = match (body, self.phase) {
            (
                Reply::Opened {
                    start,
                    head,
                    is_mismatch,
                    gap,
                },
                Phase::Opening,
            ) => {
                (self.phase, self.repeat_ms) = (Phase::Open, 0);
                // The source's cursor may trail, so what is stored here is confirmed once more.
                self.confirmed = Offset(0);
                (receiver.start_at(start, is_mismatch, gap), head)
            }
            (Reply::Page { log, after, head }, Phase::Open) if after <= before => {
                (receiver.commit_page(log, after, entries), head)
            }
            _ => {
                self.take_answer(
                    host,
                    Quarantine {
                        stream: routes.stream,
                        peer,
                    },
                    now_ms,
                    body,
                    entries,
                );
                return Ok(Handled::Done);
            }
        };
        let taken = taken.and_then(|()| {
            if self.is_catching_up && receiver.pulled.position.offset >= head {
                self.is_catching_up = false;
                receiver.advance_epoch()?;
            }
            Ok(())
        });
        let (has_quarantined, is_ahead, fed) =
            (receiver.has_quarantined, receiver.is_ahead, receiver.fed);
        if is_gateway && let Some(trickle) = &mut self.trickle {
            match (is_ahead, &taken) {
                (false, _) => trickle.unstored = None,
                (true, Ok(())) => {
                    trickle.defer((host.rows(), routes), (stored, fed), now_ms, entries.len())
                }
                (true, Err(_)) => self.fall_back(),
            }
        }
        if has_quarantined {
            self.retell();
        }
        self.heard(now_ms);
        let (backlog, is_page) = (
            head.since(self.offset()),
            matches!(body, Reply::Page { .. }),
        );
        match taken {
            Ok(()) if is_page => {
                self.fetches = self.fetches.saturating_sub(1);
                self.pace.observe(now_ms, entries.len(), backlog > 0);
                if backlog == 0 {
                    self.vain_asks = 0;
                }
                self.state = PullState::Flowing { backlog };
            }
            // Only a committed page shows that the cause of a pause has gone.
            Ok(()) if backlog > 0 && matches!(self.state, PullState::Paused(_)) => {}
            Ok(()) => self.state = PullState::Flowing { backlog },
            Err(Stop::AwaitingArtifacts) => {
                self.state = PullState::Flowing { backlog };
                return Ok(Handled::AwaitingArtifacts);
            }
            Err(Stop::Paused(pause)) => {
                // Opening again is what confirms the part that was committed.
                let is_new = self.offset() > before;
                let sets_aside = can_hold && link == peer && spares_others(pause, routes);
                let asked_at = core::mem::replace(
                    &mut self.aside_at,
                    sets_aside.then_some(self.pulled.position.offset),
                );
                if sets_aside && asked_at == self.aside_at {
                    self.vain_asks = self.vain_asks.saturating_add(1);
                }
                let wait_ms = if is_new || (sets_aside && asked_at != self.aside_at) {
                    0
                } else {
                    RETRY_MS
                };
                self.close(PullState::Paused(pause), now_ms + wait_ms);
            }
            Err(Stop::Malformed) => return Err(Malformed),
        }
        Ok(Handled::Done)
    }

    fn after_replay(
        &mut self,
        taken: Result<(), Stop>,
        now_ms: u64,
        page_bytes: usize,
    ) -> Result<Handled, Malformed> {
        self.healing = match taken {
            Ok(()) => Healing::Idle,
            Err(Stop::Paused(_)) => Healing::Paused {
                until_ms: now_ms + RETRY_MS,
            },
            Err(Stop::AwaitingArtifacts) => return Ok(Handled::AwaitingArtifacts),
            Err(Stop::Malformed) => return Err(Malformed),
        };
        self.pace
            .observe(now_ms, page_bytes, self.healing == Healing::Idle);
        Ok(Handled::Done)
    }

    /// Takes a reply that carries nothing to commit.
    fn take_answer(
        &mut self,
        host: &mut impl Host,
        quarantine: Quarantine<'_>,
        now_ms: u64,
        reply: Reply,
        entries: &[u8],
    ) {
        match reply {
            Reply::Noted { serial } if serial == self.serial => {
                (self.serial, self.repeat_ms) = (serial.wrapping_add(1), 0);
                match verdicts::forget(host, quarantine, entries) {
                    Ok(kept) => self.told = self.told.map(|told| told + kept),
                    Err(_) => {
                        self.close(PullState::Paused(Pause::StorageFailed), now_ms + RETRY_MS)
                    }
                }
            }
            Reply::Confirmed { cursor } if self.told.is_none() => {
                self.repeat_ms = if cursor > self.confirmed {
                    0
                } else {
                    now_ms + RETRY_MS
                };
                self.confirmed = self.confirmed.max(cursor);
            }
            Reply::Noted { .. }
            | Reply::Confirmed { .. }
            | Reply::Opened { .. }
            | Reply::Replayed { .. } => {}
            // A page went missing before this one.
            Reply::Page { .. } => self.close(self.state, now_ms),
            Reply::Refused => self.close(PullState::Stalled, now_ms + RETRY_MS),
        }
    }
}

/// Whether other flows could go on, were the one that met this pause set aside.
fn spares_others(pause: Pause, routes: &Routes<'_, impl Peer>) -> bool {
    let mut carriers = (routes.peers.iter()).filter(|peer| peer.carries(routes.stream));
    match pause {
        // With one peer, all that it sends is for the inbox.
        Pause::LogFull => carriers.nth(1).is_some(),
        Pause::QuarantineFull | Pause::Misrouted | Pause::NoRoomForArtifacts => true,
        Pause::StorageFailed => false,
    }
}
