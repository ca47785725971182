//! The source's side of a link: serves one outbox to its peer, and keeps the peer's cursor.

use heapless::Deque;

use super::{
    divert,
    message::{
        Body, FETCHES_MAX, HEADER_BYTES_MAX, Malformed, Message, Reply, Request, WAIT_MS_MAX,
    },
    page::{Delivery, PageWriter},
    replay,
    start::start,
    verdicts,
};
use crate::{
    log::{Standing, standing},
    position::{Gap, GapReason, Offset, Position},
    route::{LogName, Peer, PeerKind},
    storage::StorageError,
    zone::{
        Alert, Event, Finding, Host, Role, damage,
        quarantine::Quarantine,
        siding::{Discarded, Serial, Sidings, is_siding},
        state::{Cursor, Moved, Rollbacks, delivered},
    },
};

/// A device stores its gateway's cursor this seldom, to spare its flash. That only delays
/// reclaiming: the gateway's own position says where the two go on from.
const DEVICE_CURSOR_STRIDE: u64 = 64;

#[derive(Clone, Copy, Debug)]
struct Fetch {
    bytes_max: u32,
    wait_ms: u32,
}

/// Every `out` must hold [`message_bytes`](super::message_bytes) for the link's largest fact. A
/// page is no larger than `out`, so more makes for fewer pages.
#[derive(Debug, Default)]
pub struct Server {
    session: Option<u32>,
    /// Where the last page ended.
    served: Offset,
    confirmed: Offset,
    fetches: Deque<Fetch, FETCHES_MAX>,
    /// When the first of the fetches began to wait.
    waiting_since_ms: u64,
    /// If the peer pulls sidings: an offset past which no fact has been set aside.
    aside_through: Option<Offset>,
    takes_marks: bool,
}

impl Server {
    /// How far the peer has confirmed on this connection, which the stored cursor may trail.
    pub fn confirmed(&self) -> Offset {
        self.confirmed
    }

    /// The offset that the next page starts after.
    pub fn served(&self) -> Offset {
        self.served
    }

    /// When [`poll`](Self::poll) will have a page, given the last offset of the outbox.
    pub fn due_ms(&self, head: Offset) -> Option<u64> {
        let fetch = self.fetches.front()?;
        Some(if head > self.served {
            0
        } else {
            self.waiting_since_ms + u64::from(fetch.wait_ms)
        })
    }

    /// Takes a request. If it has an immediate reply, that is written to `out`, with this length.
    pub fn handle(
        &mut self,
        host: &mut impl Host,
        (stream, peer): (&str, &impl Peer),
        now_ms: u64,
        request: &[u8],
        out: &mut [u8],
    ) -> Result<Option<usize>, Malformed> {
        let (
            Message {
                session,
                body: Body::Request(body),
            },
            entries,
        ) = Message::decode(request)?
        else {
            return Err(Malformed);
        };
        let reply = match body {
            Request::Verdicts { serial } => {
                verdicts::check(entries)?;
                if HEADER_BYTES_MAX + entries.len() > out.len() {
                    return Err(Malformed);
                }
                let quarantine = Quarantine {
                    stream,
                    peer: peer.zone(),
                };
                verdicts::note(host, quarantine, peer.kind(), entries, out)
                    .map(|()| Reply::Noted { serial })
            }
            Request::Open { position } => {
                *self = Self::default();
                self.open(host, stream, peer, (position, false))
                    .inspect(|_| self.session = Some(session))
            }
            Request::Resume { .. } if !host.limits().is_gateway => return Err(Malformed),
            Request::Resume {
                position,
                serial,
                sets_aside,
            } => {
                *self = Self {
                    takes_marks: true,
                    ..Self::default()
                };
                self.resume(host, (stream, peer), (position, serial, sets_aside), out)
                    .inspect(|_| self.session = Some(session))
            }
            _ if self.session != Some(session) || self.is_overtaken(host, stream, peer) => {
                Ok(Reply::Refused)
            }
            Request::Fetch { bytes_max, wait_ms } => {
                let _ = finish_rewind(host, stream, peer.zone());
                if self.fetches.is_empty() {
                    self.waiting_since_ms = now_ms;
                }
                let fetch = Fetch {
                    bytes_max,
                    wait_ms: wait_ms.min(WAIT_MS_MAX),
                };
                return self
                    .fetches
                    .push_back(fetch)
                    .map(|()| None)
                    .map_err(|_| Malformed);
            }
            // A device's table has no room to note what it would ask for.
            Request::Replay { .. } if peer.kind() != PeerKind::Gateway => return Err(Malformed),
            Request::Replay {
                after,
                through,
                bytes_max,
            } => {
                let wanted = (after, through, bytes_max);
                match replay::serve(host, (stream, peer.zone()), session, wanted, out) {
                    Ok(bytes) => return Ok(Some(bytes)),
                    Err(error) => Err(error),
                }
            }
            Request::Confirm { position } if position.offset > self.served => {
                return Err(Malformed);
            }
            Request::Confirm { position } => {
                // Pages go on flowing from a zone that cannot store its cursors.
                let _ = self.confirm(host, stream, peer, position);
                Ok(Reply::Confirmed {
                    cursor: self.confirmed,
                })
            }
        };
        let reply = reply.unwrap_or(Reply::Refused);
        let header = Message {
            session,
            body: Body::Reply(reply),
        }
        .encode(out);
        let echo = if reply == Reply::Refused {
            &[]
        } else {
            entries
        };
        out[header..header + echo.len()].copy_from_slice(echo);
        Ok(Some(header + echo.len()))
    }

    /// Writes the next page to `out`, if one is due, and gives its length.
    pub fn poll(
        &mut self,
        host: &mut impl Host,
        (stream, peer): (&str, &impl Peer),
        now_ms: u64,
        out: &mut [u8],
    ) -> Option<usize> {
        let (session, fetch) = (self.session?, *self.fetches.front()?);
        let (delivery, peer) = (self.delivery(host, stream, peer), peer.zone());
        let (after, moved) = (self.served, Moved::of(host.rows(), stream, peer));
        let sidings = Sidings { stream, peer };
        let is_holding =
            host.has_sidings() && self.aside_through.is_some() && sidings.count(host.rows()) > 0;
        let bytes_max = fetch.bytes_max as usize;
        let read_bytes = if is_holding {
            bytes_max.max(divert::READ_BYTES_MIN)
        } else {
            bytes_max
        };
        let page = host.read(LogName::Outbox(peer), |reader| {
            let head = reader.view().head();
            if self
                .due_ms(head.offset)
                .is_some_and(|due_ms| due_ms > now_ms)
            {
                return Ok(None);
            }
            let reply = Reply::Page {
                log: head.log,
                after,
                head: head.offset,
            };
            let header = Message {
                session,
                body: Body::Reply(reply),
            }
            .encode(out);
            let mut page = PageWriter::new(&mut out[header..], read_bytes);
            page.delivery = delivery;
            let mut gap = None;
            let reached = page.fill_around(reader, moved, (after, head.offset), &mut gap)?;
            Ok(Some((header..header + page.len(), reached, gap)))
        });
        let page = match page {
            // A device cannot tell anybody, so this is the only report.
            Ok(Some((entries, reached, Some(gap)))) if gap.reason == GapReason::Expired => (host
                .report(Finding::Expired(LogName::Outbox(peer), "", gap)))
            .and_then(|()| host.commit())
            .map(|()| Some((entries, reached, None))),
            Ok(Some((.., Some(gap)))) => {
                damage::note(host, (stream, LogName::Outbox(peer)), gap).and(page)
            }
            _ => page,
        };
        let page = match page {
            Ok(Some((entries, _, gap))) if is_holding && !entries.is_empty() => {
                let sifted =
                    self.divert(host, sidings, (&mut out[entries.clone()], after, bytes_max));
                sifted.map(|divert::Sifted { bytes, reached, .. }| {
                    let gap = gap.filter(|gap| gap.last <= reached);
                    Some((entries.start..entries.start + bytes, reached, gap))
                })
            }
            _ => page,
        };
        let Ok(page) = page else {
            *self = Self {
                confirmed: self.confirmed,
                ..Self::default()
            };
            return Some(
                Message {
                    session,
                    body: Body::Reply(Reply::Refused),
                }
                .encode(out),
            );
        };
        let (entries, reached, gap) = page?;
        alert(host, peer, gap.map(Event::Gap));
        self.fetches.pop_front();
        (self.served, self.waiting_since_ms) = (reached, now_ms);
        Some(entries.end)
    }

    fn delivery(&self, host: &impl Host, stream: &str, peer: &impl Peer) -> Delivery {
        let is_marking = host.limits().is_gateway && self.takes_marks;
        Delivery {
            marked_through: is_marking.then(|| delivered(host.rows(), stream, peer.zone()).offset),
            now_unix_ms: (peer.kind() == PeerKind::Device)
                .then(|| host.unix_ms())
                .flatten(),
            dating: host.dating(),
        }
    }

    /// Ends the holds that have served their turn, and takes the others' facts out of a page.
    fn divert(
        &mut self,
        host: &mut impl Host,
        sidings: Sidings<'_>,
        (entries, after, bytes_max): (&mut [u8], Offset, usize),
    ) -> Result<divert::Sifted, StorageError> {
        if self.aside_through <= Some(self.confirmed) {
            sidings.release(host, None)?;
        }
        let mut sifted = divert::divert(host, sidings, (entries, after, bytes_max))?;
        // The disk has no room for a copy, and may get none until this very fact is delivered.
        if sifted.stuck.is_some() && self.confirmed >= sifted.reached {
            sidings.release(host, sifted.stuck)?;
            sifted = divert::divert(host, sidings, (entries, after, bytes_max))?;
        }
        self.aside_through = self.aside_through.max(sifted.last_aside);
        (sifted.reached > after)
            .then_some(sifted)
            .ok_or(StorageError::Failed)
    }

    fn resume(
        &mut self,
        host: &mut impl Host,
        (stream, peer): (&str, &impl Peer),
        (position, serial, sets_aside): (Position, Serial, bool),
        spare: &mut [u8],
    ) -> Result<Reply, StorageError> {
        let (name, log) = (peer.zone(), LogName::Outbox(peer.zone()));
        let sidings = Sidings { stream, peer: name };
        if is_siding(log) || peer.kind() != PeerKind::Gateway {
            return self.open(host, stream, peer, (position, false));
        }
        let is_foreign = sidings.is_foreign(host, serial);
        let opened = self.open(host, stream, peer, (position, is_foreign))?;
        if let Reply::Opened { start, head, .. } = opened {
            self.aside_through = Some(head);
            if sets_aside && start == position {
                // If it cannot be, the peer meets the same fact, and asks again.
                let _ = divert::hold_next(host, sidings, start.offset, spare);
            }
        }
        Ok(opened)
    }

    /// Whether an operator has rewound the cursor, so that the receiver must open again.
    fn is_overtaken(&self, host: &impl Host, stream: &str, peer: &impl Peer) -> bool {
        let cursor = Cursor::of_peer(host.rows(), stream, peer.zone());
        cursor.is_rewound && cursor.position.offset < self.confirmed
    }

    fn open(
        &mut self,
        host: &mut impl Host,
        stream: &str,
        peer: &impl Peer,
        (presented, is_foreign): (Position, bool),
    ) -> Result<Reply, StorageError> {
        let (name, log) = (peer.zone(), LogName::Outbox(peer.zone()));
        let cursor = Cursor::of_peer(host.rows(), stream, name);
        let moved = Moved::of(host.rows(), stream, name);
        let has_gone_back = Rollbacks::has_any(host.rows());
        let (mut start, head) = host.read(log, |reader| {
            Ok((
                start(
                    reader,
                    (presented, is_foreign),
                    (cursor, moved, has_gone_back),
                    peer.kind(),
                )?,
                reader.view().head(),
            ))
        })?;
        if host.has_sidings()
            && let Some((gap, end)) =
                Discarded::after(host.rows(), (stream, name), start.position.offset)
            && end.log == head.log
        {
            let first = start.gap.map_or(gap.first, |earlier| earlier.first);
            (start.position, start.gap) = (end, Some(Gap { first, ..gap }));
        }
        // A snapshot was put back, unknown to the zone. A device trims only up to its cursor, which
        // therefore never has to vouch for a position.
        let is_rolled_back = start.is_mismatch && presented.log == head.log;
        if is_rolled_back && !has_gone_back && peer.kind() != PeerKind::Upstream {
            let _ = Rollbacks::key().put(host, &Rollbacks(1));
        }
        alert(
            host,
            name,
            start
                .is_mismatch
                .then_some(Event::HistoryMismatch(presented)),
        );
        alert(host, name, start.gap.map(Event::Gap));
        // The cursor vouches for what the receiver has. So it passes a gap, or moved facts, only
        // when the receiver confirms that it has stored as much: this reply may be lost.
        let at = if start.position != presented && cursor.position.offset < start.position.offset {
            cursor.position
        } else {
            start.position
        };
        self.served = start.position.offset;
        self.confirmed = cursor.position.offset.min(at.offset);
        if at.offset < cursor.position.offset {
            // What is served again must not be trimmed meanwhile.
            Cursor::at(at).store(host, (stream, log), "")?;
        } else {
            let _ = self.confirm(host, stream, peer, at);
        }
        let (is_mismatch, gap) = (start.is_mismatch, start.gap);
        Ok(Reply::Opened {
            start: start.position,
            head: head.offset,
            is_mismatch,
            gap,
        })
    }

    fn confirm(
        &mut self,
        host: &mut impl Host,
        stream: &str,
        peer: &impl Peer,
        position: Position,
    ) -> Result<(), StorageError> {
        let log = LogName::Outbox(peer.zone());
        let cursor = Cursor::of_peer(host.rows(), stream, peer.zone());
        let stored = cursor.position.offset;
        if position.offset <= self.confirmed {
            return Ok(());
        }
        let (found, closed) = host.read(log, |reader| {
            Ok((standing(reader, position)?, reader.view().closed_through()))
        })?;
        if found == Standing::Foreign {
            return Ok(());
        }
        let can_wait = peer.kind() == PeerKind::Upstream
            && position.offset.since(stored) < DEVICE_CURSOR_STRIDE
            && stored >= closed;
        if !can_wait {
            Cursor::at(position).store(host, (stream, log), "")?;
        }
        self.confirmed = position.offset;
        Ok(())
    }
}

/// A receiver that fetches has stored where it starts, so a rewind has done its work. Left in
/// place, it would send back a receiver that pauses and opens again, for ever.
fn finish_rewind(host: &mut impl Host, stream: &str, peer: &str) -> Result<(), StorageError> {
    let cursor = Cursor::of_peer(host.rows(), stream, peer);
    if cursor.is_rewound {
        Cursor::at(cursor.position).store(host, (stream, LogName::Outbox(peer)), "")?;
    }
    Ok(())
}

/// The receiver raises the same alert durably, so failing to store this one holds nothing up.
fn alert(host: &mut impl Host, peer: &str, event: Option<Event>) {
    if let Some(event) = event {
        let _ = host
            .raise(Alert {
                peer,
                role: Role::Source,
                event,
            })
            .and_then(|()| host.commit());
    }
}
