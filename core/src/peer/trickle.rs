//! Lets a gateway store its position less often while small pages trickle in.
//!
//! Storing a position writes as much as committing a small fact, and so does the source's cursor
//! after it. Facts are committed and shown as they come all the same. Only a stored position is
//! confirmed, and no fact past it is trimmed, so after a crash they come again as duplicates.

use super::{
    page::{Entries, Entry},
    receive::Fed,
};
use crate::{
    checksum::crc32,
    fact::Fact,
    position::{Offset, Position},
    route::{Peer, Routes},
    table::Rows,
    zone::state::{Key, Kind},
};

/// When a position may wait, and for how long.
#[derive(Clone, Copy, Debug)]
pub struct Deferral {
    /// How long pages must have trickled first, so that a few facts are confirmed at once.
    pub after_ms: u32,
    /// A pause this long ends a trickle, and the position is stored.
    pub pause_ms: u32,
    pub delay_ms_max: u32,
    /// The most that may be unconfirmed for this reason, which the source must go on holding.
    pub bytes_max: u32,
}

impl Deferral {
    pub const GATEWAY: Self = Self {
        after_ms: 2000,
        pause_ms: 1200,
        delay_ms_max: 20_000,
        bytes_max: 8 << 10,
    };
}

#[derive(Debug)]
pub(super) struct Trickle {
    deferral: Deferral,
    /// When the first and the latest of its pages came.
    span_ms: Option<(u64, u64)>,
    pub unstored: Option<Unstored>,
}

/// What has been committed past the stored position.
#[derive(Clone, Copy, Debug)]
pub(super) struct Unstored {
    pub stored: Position,
    since_ms: u64,
    bytes: usize,
    fed: Fed,
    /// Checksums of the peers that `fed` counts by, and of the damage that was known.
    peers: u32,
    holes: u32,
}

impl Trickle {
    pub fn new(deferral: Deferral) -> Self {
        Self {
            deferral,
            span_ms: None,
            unstored: None,
        }
    }

    /// Takes note of a page, and says whether the position after it may wait.
    pub fn admits(&mut self, now_ms: u64, (after, head): (Offset, Offset), entries: &[u8]) -> bool {
        let rule = self.deferral;
        let is_small = entries.len() <= rule.bytes_max as usize;
        if !is_small || plain_facts(entries).is_none_or(|n| n == 0 || n != head.since(after)) {
            self.span_ms = None;
            return false;
        }
        let goes_on = |&(_, last_ms): &(u64, u64)| now_ms < last_ms + u64::from(rule.pause_ms);
        let (first_ms, _) = self.span_ms.filter(goes_on).unwrap_or((now_ms, now_ms));
        self.span_ms = Some((first_ms, now_ms));
        now_ms >= first_ms + u64::from(rule.after_ms)
            && self.unstored.is_none_or(|unstored| {
                now_ms < unstored.since_ms + u64::from(rule.delay_ms_max)
                    && unstored.bytes + entries.len() <= rule.bytes_max as usize
            })
    }

    /// Notes a page that was committed past `stored`, or past what waits already.
    pub fn defer(
        &mut self,
        (rows, routes): (&dyn Rows, &Routes<'_, impl Peer>),
        (stored, fed): (Position, Fed),
        now_ms: u64,
        page_bytes: usize,
    ) {
        let earlier = self.unstored.unwrap_or_else(|| Unstored {
            stored,
            since_ms: now_ms,
            bytes: 0,
            fed,
            peers: 0,
            holes: holes(rows, routes.stream),
        });
        self.unstored = Some(Unstored {
            bytes: earlier.bytes + page_bytes,
            fed,
            peers: peers(routes),
            ..earlier
        });
    }

    pub fn due_ms(&self) -> Option<u64> {
        let latest_ms = self.unstored?.since_ms + u64::from(self.deferral.delay_ms_max);
        let paused_ms = (self.span_ms).map_or(0, |(_, ms)| ms + u64::from(self.deferral.pause_ms));
        Some(latest_ms.min(paused_ms))
    }
}

impl Unstored {
    /// The logs that its facts may be in.
    pub fn fed(&self, routes: &Routes<'_, impl Peer>) -> Fed {
        if self.peers == peers(routes) {
            self.fed
        } else {
            Fed::ALL
        }
    }

    /// Whether damage has been found since. Healing asks only for facts before the stored position,
    /// so these must then be pulled again.
    pub fn is_in_doubt(&self, rows: &dyn Rows, stream: &str) -> bool {
        self.holes != holes(rows, stream)
    }
}

/// How many facts a page has, unless the source needs any of its entries confirmed soon. It holds
/// room for an artifact, and it marks a repeat of a command only once that has been confirmed.
fn plain_facts(entries: &[u8]) -> Option<u64> {
    Entries::<Entry<'_>>::new(entries).try_fold(0, |count, entry| {
        let Ok(Entry::Fact { fact, .. }) = entry else {
            return None;
        };
        let fact = Fact::decode_stored(fact).ok()?;
        (fact.artifacts().len() == 0 && fact.valid_for_ms().is_none()).then_some(count + 1)
    })
}

fn mix(sum: u32, bytes: &[u8]) -> u32 {
    crc32(&sum.to_le_bytes()) ^ crc32(bytes)
}

fn peers(routes: &Routes<'_, impl Peer>) -> u32 {
    (routes.peers.iter()).fold(0, |sum, peer| mix(sum, peer.zone().as_bytes()))
}

fn holes(rows: &dyn Rows, stream: &str) -> u32 {
    let mut sum = 0;
    rows.scan(
        Key::new(Kind::Hole, stream).as_bytes(),
        &mut |key, first| sum = mix(mix(sum, key), first),
    );
    sum
}
