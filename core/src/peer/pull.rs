//! The receiver's side of a link: what to ask the source, and when.

use super::{
    message::{Body, FETCHES_MAX, Malformed, Message, Reply, Request, WAIT_MS_MAX},
    pace::Pace,
    page::{PAGE_BYTES_MAX, PageWriter},
    receive::{Fed, Pause, Receiver, Stop},
    replay, verdicts,
};
use crate::{
    position::Offset,
    route::{Peer, Routes},
    zone::{
        Host, Intake,
        damage::Replay,
        quarantine::Quarantine,
        siding::{Serial, peer_of},
        state::{Key, Kind, Pulled, Rollbacks},
    },
};

/// How long to wait before trying again what the source, or this zone, could not do.
const RETRY_MS: u64 = 1000;
/// A source with no room to set a flow aside could not discard it either. So after this many tries,
/// facts without a route are quarantined here.
const VAIN_ASKS_MAX: u8 = 30;
/// Few enough for a device's buffer.
const VERDICT_BYTES_MAX: usize = 1000;

#[derive(Clone, Copy, Debug)]
pub struct PullOptions {
    /// The most to ask for in a page, which is also as many bytes of entries as fit a message.
    pub page_bytes_max: u32,
    /// How many fetches to keep in flight, so that the line never waits for a commit.
    pub fetches: u8,
    /// How long the source may hold a fetch. An idle link exchanges one empty page in this time.
    pub wait_ms: u32,
    /// How much longer than that the source may be silent before the puller starts over.
    pub patience_ms: u32,
    /// Whether the source is a gateway that speaks [`REPLAY_VERSION`](super::REPLAY_VERSION).
    pub can_replay: bool,
    /// The same, of [`HOLD_VERSION`](super::HOLD_VERSION).
    pub can_hold: bool,
    /// Whether this is a device whose gateway can say which facts are redelivered.
    pub takes_marks: bool,
}

impl PullOptions {
    pub const GATEWAY: Self = Self {
        page_bytes_max: PAGE_BYTES_MAX as u32,
        fetches: 4,
        wait_ms: 60_000,
        patience_ms: 10_000,
        can_replay: false,
        can_hold: false,
        takes_marks: false,
    };

    /// For a link where even an empty page costs money.
    pub const METERED: Self = Self {
        wait_ms: WAIT_MS_MAX,
        ..Self::GATEWAY
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PullState {
    Starting,
    /// The source had this many more facts when it last spoke.
    Flowing {
        backlog: u64,
    },
    Paused(Pause),
    /// The source does not answer, or refuses. Its backlog is unknown.
    Stalled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Handled {
    Done,
    /// Get the artifacts that the host found absent, then hand in the same page again.
    AwaitingArtifacts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Closed,
    Opening,
    Open,
}

/// Where the pulling again of lost facts stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Healing {
    Idle,
    /// A page has been asked for. New facts wait, so that as few as possible overtake it.
    Asked,
    /// The damaged log was full, or the source could not answer. New facts go on meanwhile.
    Paused {
        until_ms: u64,
    },
}

#[derive(Debug)]
pub struct Puller {
    options: PullOptions,
    session: u32,
    phase: Phase,
    state: PullState,
    pulled: Pulled,
    /// Whether this session has yet to reach the end of the source's log.
    is_catching_up: bool,
    pace: Pace,
    fetches: u8,
    /// When a closed puller may open; otherwise, when the source has been silent for too long.
    timer_ms: u64,
    /// The source's cursor, as it last told us.
    confirmed: Offset,
    /// How many verdicts the source has, while some remain to be told.
    told: Option<usize>,
    /// Changes with `told`, so that a late reply is not counted twice.
    serial: u32,
    /// Verdicts and confirmations go one at a time, and again at this time if unanswered.
    repeat_ms: u64,
    healing: Healing,
    /// The position at which the source is to be asked to set the next fact's flow aside.
    aside_at: Option<Offset>,
    /// How often it has been asked that in vain, since this link last caught up.
    vain_asks: u8,
}

impl Puller {
    pub fn new(options: PullOptions) -> Self {
        Self {
            options: PullOptions {
                fetches: options.fetches.clamp(1, FETCHES_MAX as u8),
                ..options
            },
            session: 0,
            phase: Phase::Closed,
            state: PullState::Starting,
            pulled: Pulled::default(),
            is_catching_up: true,
            pace: Pace::new(options.page_bytes_max),
            fetches: 0,
            timer_ms: 0,
            confirmed: Offset(0),
            told: Some(0),
            serial: 0,
            repeat_ms: 0,
            healing: Healing::Idle,
            aside_at: None,
            vain_asks: 0,
        }
    }

    pub fn state(&self) -> PullState {
        self.state
    }

    /// The source's last offset that is committed here.
    pub fn offset(&self) -> Offset {
        self.pulled.position.offset
    }

    /// Tells the source all verdicts again, as after an operator's change to the quarantine.
    pub fn retell(&mut self) {
        (self.told, self.serial, self.repeat_ms) = (Some(0), self.serial.wrapping_add(1), 0);
    }

    /// Part of a message has come, so the source is slow but not silent.
    pub fn heard(&mut self, now_ms: u64) {
        if self.phase == Phase::Open {
            self.timer_ms = now_ms + u64::from(self.options.wait_ms + self.options.patience_ms);
        } else if self.phase == Phase::Opening {
            self.timer_ms = now_ms + u64::from(self.options.patience_ms);
        }
    }

    /// When to [`poll`](Self::poll) again, once it has returned `None`, if no message comes first.
    pub fn due_ms(&self) -> u64 {
        let due_ms = match self.phase {
            Phase::Closed if self.told.is_some() => self.timer_ms.max(self.repeat_ms),
            Phase::Open if self.told.is_some() || self.offset() > self.confirmed => {
                self.timer_ms.min(self.repeat_ms)
            }
            _ => self.timer_ms,
        };
        match self.healing {
            Healing::Paused { until_ms } => due_ms.min(until_ms),
            Healing::Idle | Healing::Asked => due_ms,
        }
    }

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
        let position = self.pulled.position;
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
        let before = self.offset();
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
            has_quarantined: false,
            fed: Fed::default(),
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
        if receiver.has_quarantined {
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

    /// A paused link tries one small page at a time, since it will probably be thrown away.
    fn fetches_max(&self) -> u8 {
        if matches!(self.state, PullState::Paused(_)) {
            1
        } else {
            self.options.fetches
        }
    }

    fn close(&mut self, state: PullState, reopen_ms: u64) {
        if self.healing == Healing::Asked {
            // A source that cannot read the old facts may still be able to serve the new.
            let until_ms = reopen_ms + u64::from(self.options.patience_ms);
            self.healing = Healing::Paused { until_ms };
        }
        self.session = self.session.wrapping_add(1);
        (self.phase, self.state, self.timer_ms) = (Phase::Closed, state, reopen_ms);
        (self.fetches, self.repeat_ms, self.told) = (0, 0, self.told.map(|_| 0));
        self.pace = Pace::new(self.options.page_bytes_max);
    }

    fn encode(&self, request: Request, out: &mut [u8]) -> usize {
        Message {
            session: self.session,
            body: Body::Request(request),
        }
        .encode(out)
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
