//! How far an origin has signed each flow.
//!
//! The host keeps that in memory, so that signing adds no sync to an append. The table has it as of
//! some offset of each outbox, and the manifests after that offset say the rest.

use serde::{Deserialize, Serialize};

use super::{
    Header, Keys, MANIFEST_BYTES_MAX, Manifest, Point, Span,
    manifest::Listing,
    signer::{is_signed, issue},
};
use crate::{
    Refusal,
    fact::Fact,
    journal::{Item, Reader},
    log::{Arrival, stored_fact},
    position::{Offset, field},
    route::{LogName, Peer, Routes},
    storage::StorageError,
    table::Rows,
    zone::{
        Host,
        siding::Flow,
        state::{Key, Kind},
    },
};

/// An epoch's number is random below this bit. Above it, numbers rise.
const EPOCH_RANDOM_BITS: u32 = 30;
const ROW_BYTES_MAX: usize = 80;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chain {
    /// The last fact that was written.
    pub head: Point,
    /// The count of the last that was listed, which is more if a crash came in between.
    listed: u64,
    previous: Point,
    earlier: u64,
    signed_at_unix_ms: u64,
    announced: u32,
    /// Whether the epoch is this run's. No other is added to, as the zone may have been rolled back.
    is_open: bool,
}

impl Chain {
    pub(super) fn key(stream: &str, flow: Flow<'_>) -> Key {
        Key::new(Kind::Chain, stream).and(flow)
    }

    /// Visits the chains in a table's rows, or in a host's memory.
    pub fn each(rows: &dyn Rows, stream: &str, mut visit: impl FnMut(Flow<'_>, Self)) {
        Key::new(Kind::Chain, stream).each(rows, |flow, chain, _| {
            if let Ok(flow) = postcard::from_bytes(flow) {
                visit(flow, chain);
            }
        });
    }

    /// How many facts have been signed.
    pub fn facts(&self) -> u64 {
        self.earlier + self.head.count
    }

    pub(super) fn remember(&self, host: &mut impl Host, key: &Key) {
        if let Some(chains) = host.chains() {
            chains.set(key.as_bytes(), self.encode(&mut [0; _]));
        }
    }

    pub(super) fn recall(host: &mut impl Host, key: &Key) -> Option<Self> {
        key.get(host.chains()?)
    }

    fn encode<'o>(&self, out: &'o mut [u8; ROW_BYTES_MAX]) -> &'o [u8] {
        postcard::to_slice(self, out).expect("room for eight numbers")
    }

    /// The same, with an epoch that may be added to, and the facts that it must declare void.
    pub(super) fn opened(self, keys: &dyn Keys, unix_ms: u64) -> (Self, Span) {
        if self.is_open {
            let signed_at_unix_ms = self.signed_at_unix_ms.max(unix_ms);
            let chain = Self {
                signed_at_unix_ms,
                ..self
            };
            return (chain, Span::default());
        }
        // The clock only keeps the epochs of a restored zone above those that it has forgotten.
        let unix_s = (unix_ms / 1000).min(1 << 33);
        let serial = unix_s.max((self.head.epoch >> EPOCH_RANDOM_BITS) + 1);
        let random = u32::from_le_bytes(field(&keys.random(), 0)) >> (32 - EPOCH_RANDOM_BITS);
        let chain = Self {
            head: Point {
                epoch: serial << EPOCH_RANDOM_BITS | u64::from(random),
                count: 0,
            },
            listed: 0,
            previous: match self.head.count {
                0 => self.previous,
                _ => self.head,
            },
            earlier: self.facts(),
            signed_at_unix_ms: unix_ms,
            announced: self.announced,
            is_open: true,
        };
        let unwritten = self.listed - self.head.count;
        let void = (unwritten > 0).then(|| Span::from(self.head, unwritten as usize));
        (chain, void.unwrap_or_default())
    }

    pub(super) fn after(mut self, facts: usize) -> Self {
        self.head.count += facts as u64;
        self.listed = self.head.count;
        self
    }

    /// The header of the manifest that would come next.
    pub(super) fn header<'a>(
        &self,
        keys: &dyn Keys,
        routes: &Routes<'a, impl Peer>,
        flow: Flow<'a>,
    ) -> Header<'a> {
        Header {
            key: keys.fingerprint(),
            signer: routes.zone,
            stream: routes.stream,
            flow,
            signed_at_unix_ms: self.signed_at_unix_ms,
            after: self.head,
            previous: self.previous,
            void: Span::default(),
            earlier: self.earlier,
            announced: self.announced,
            index_digest: [0; _],
        }
    }

    /// A manifest of no facts, for a report. It shows the destination how far the flow goes.
    pub fn sign_head<'o>(
        &self,
        keys: &dyn Keys,
        routes: &Routes<'_, impl Peer>,
        flow: Flow<'_>,
        out: &'o mut [u8; MANIFEST_BYTES_MAX],
    ) -> Option<Fact<'o>> {
        Listing::new(keys.random()).sign(keys, &self.header(keys, routes, flow), out)
    }

    /// As it is when `manifest` has been written, and none of its facts.
    fn at(manifest: &Manifest<'_>) -> Self {
        let header = manifest.header();
        Self {
            head: header.after,
            listed: manifest.span().through,
            previous: header.previous,
            earlier: header.earlier,
            signed_at_unix_ms: header.signed_at_unix_ms,
            announced: header.announced,
            is_open: false,
        }
    }

    /// Remembers it, unless the host knows of more. A moved copy of a manifest lacks some facts.
    fn merge(&self, host: &mut impl Host, key: &Key) {
        let rank = |chain: &Self| (chain.head.epoch, chain.listed, chain.head.count);
        if Self::recall(host, key).is_none_or(|known| rank(&known) < rank(self)) {
            self.remember(host, key);
        }
    }
}

/// Durably sends a flow its first manifest, as one of `flows` that are.
pub fn announce(
    host: &mut impl Host,
    routes: &Routes<'_, impl Peer>,
    flow: Flow<'_>,
    flows: u32,
) -> Result<(), Refusal> {
    let (log, key) = (routes.log_of(flow)?, Chain::key(routes.stream, flow));
    if is_signed(host, routes, log, flow) {
        resume(host, routes, log)?;
        let mut chain = Chain::recall(host, &key).unwrap_or_default();
        chain.announced = flows;
        chain.remember(host, &key);
        issue(host, routes, (log, flow, Arrival::Moved), (None, 0))?;
    }
    Ok(host.commit()?)
}

/// Makes the host's chains good for an outbox that is about to take a manifest.
pub(super) fn resume(
    host: &mut impl Host,
    routes: &Routes<'_, impl Peer>,
    log: LogName<'_>,
) -> Result<(), StorageError> {
    let mark = Key::of_log(Kind::Signed, routes.stream, log);
    let chains = host.chains().ok_or(StorageError::Failed)?;
    if mark.get::<bool>(chains).is_some() && mark.get::<Offset>(host.rows()).is_some() {
        return Ok(());
    }
    let all = Key::new(Kind::Chain, routes.stream);
    let mut key = all.clone();
    while let Some(next) = all.next_under(host.rows(), &key) {
        let stored: Chain = next.get(host.rows()).unwrap_or_default();
        stored.merge(host, &next);
        key = next;
    }
    if let Some(mut after) = mark.get(host.rows()) {
        while let Some((key, chain)) = host.read(log, |it| next_chain(it, routes, &mut after))? {
            chain.merge(host, &key);
        }
    } else {
        let head = host.view(log)?.head().offset;
        mark.put(host, &head)?;
        host.commit()?;
    }
    (host.chains().ok_or(StorageError::Failed)?).set(mark.as_bytes(), &[1]);
    Ok(())
}

/// Reads on from `after` until a flow's manifests give way to another's, and gives that flow's chain.
fn next_chain(
    reader: &mut Reader<'_>,
    routes: &Routes<'_, impl Peer>,
    after: &mut Offset,
) -> Result<Option<(Key, Chain)>, StorageError> {
    let (mut found, mut reached) = (None::<(Key, Chain)>, *after);
    reader.seek(reached);
    while let Some(item) = reader.next_item()? {
        let fact = stored_fact(&item);
        let is_local = matches!(item, Item::Record(record) if record.stamp.via.is_none());
        let manifest = (fact.as_ref().and_then(Manifest::of))
            .filter(|manifest| is_local && manifest.header().signer == routes.zone);
        match (manifest, &mut found) {
            (Some(_), Some((_, chain))) if chain.head.count < chain.listed => break,
            (Some(manifest), found) => {
                let key = Chain::key(routes.stream, manifest.header().flow);
                let next = Chain::at(&manifest);
                if (found.as_ref()).is_some_and(|(own, last)| *own != key || next.head < last.head)
                {
                    break;
                }
                *found = Some((key, next));
            }
            (None, Some((key, chain))) if chain.head.count < chain.listed => {
                let flow = fact.map(|fact| (fact.from_zone(), fact.to_zone()));
                if flow.is_some_and(|flow| Chain::key(routes.stream, flow) != *key) {
                    break;
                }
                // Facts that damage has taken were written, and their loss is to show.
                let written = chain.head.count + item.end().offset.since(reached);
                chain.head.count = written.min(chain.listed);
            }
            (None, _) => {}
        }
        reached = item.end().offset;
    }
    *after = reached;
    Ok(found)
}

/// Durably declares void the facts that a crash has kept out of an outbox. Then, if that is due as
/// a [witness](crate::zone::witness) is, it has the table catch up with the outbox.
pub fn keep(
    host: &mut impl Host,
    routes: &Routes<'_, impl Peer>,
    log: LogName<'_>,
    is_quiet: bool,
) -> Result<(), Refusal> {
    let mark = Key::of_log(Kind::Signed, routes.stream, log);
    let Some(noted) = mark.get::<Offset>(host.rows()) else {
        return Ok(());
    };
    resume(host, routes, log)?;
    let all = Key::new(Kind::Chain, routes.stream);
    let mut key = all.clone();
    while let Some(next) = host.chains().and_then(|it| all.next_under(it, &key)) {
        key = next;
        let (chain, flow) = (Chain::recall(host, &key), key.rest(&all));
        if let (Some(chain), Some(flow)) = (chain, flow)
            && chain.head.count < chain.listed
            && routes.log_of(flow).ok() == Some(log)
            && is_signed(host, routes, log, flow)
        {
            // It comes once for each crash, so it may pass the cap.
            issue(host, routes, (log, flow, Arrival::Moved), (None, 0))?;
            host.commit()?;
        }
    }
    let view = host.view(log)?;
    if noted == view.head().offset || !(is_quiet || noted < view.closed_through()) {
        return Ok(());
    }
    let mut key = all.clone();
    while let Some(next) = host.chains().and_then(|it| all.next_under(it, &key)) {
        let chain = Chain {
            is_open: false,
            ..Chain::recall(host, &next).unwrap_or_default()
        };
        if next.get(host.rows()) != Some(chain) {
            host.put(next.as_bytes(), chain.encode(&mut [0; _]))?;
        }
        key = next;
    }
    mark.put(host, &view.head().offset)?;
    Ok(host.commit()?)
}
