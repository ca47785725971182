//! What a destination keeps of a flow in its table: a ledger, and the manifests that are still needed.

use serde::{Deserialize, Serialize};

use super::{Keys, Ledger, Manifest, Point, Span, ledger::LEDGER_BYTES_MAX};
use crate::{
    fact::Fact,
    route::lies_in,
    storage::StorageError,
    table::Rows,
    zone::{
        Host,
        siding::Flow,
        state::{Key, Kind},
    },
};

/// How many manifests of one flow may wait for their facts.
const MANIFESTS_MAX: usize = 64;
/// Senders can invent names, so this many flows are followed for each zone that is not trusted yet.
const HEARD_FLOWS_MAX: usize = 64;

/// The row of a manifest, which its bytes follow.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Row {
    pub span: Span,
    /// It is the flow's last from before its origin was trusted, so it has not been checked.
    pub is_heard: bool,
    /// It gives out numbers that other facts have had.
    pub is_fork: bool,
}

/// One flow in one stream.
#[derive(Clone, Copy, Debug)]
pub struct Kept<'a> {
    pub stream: &'a str,
    pub flow: Flow<'a>,
}

impl Kept<'_> {
    /// Visits the flows of a stream that have a row, some of them more than once.
    pub fn each(rows: &dyn Rows, stream: &str, mut visit: impl FnMut(Flow<'_>)) {
        for kind in [Kind::Ledger, Kind::Manifest] {
            let prefix = Key::new(kind, stream);
            rows.scan(prefix.as_bytes(), &mut |key, _| {
                if let Ok(flow) = postcard::from_bytes(&key[prefix.as_bytes().len()..]) {
                    visit(flow);
                }
            });
        }
    }

    fn key(&self, kind: Kind) -> Key {
        Key::new(kind, self.stream).and(self.flow)
    }

    /// In the order of their numbers, after the one that was only heard.
    fn manifest_key(&self, row: Row) -> Key {
        let numbers = [row.span.epoch, row.span.after].map(u64::to_be_bytes);
        let numbers = if row.is_heard { [[0; 8]; 2] } else { numbers };
        self.key(Kind::Manifest).and(numbers)
    }

    pub(super) fn manifests(&self, rows: &dyn Rows, mut visit: impl FnMut(Row, Manifest<'_>)) {
        self.key(Kind::Manifest).each(rows, |_, row, bytes| {
            if let Some(manifest) = Manifest::parse(bytes) {
                visit(row, manifest);
            }
        });
    }

    /// Looks at the last manifest that came while the origin was not trusted.
    pub fn heard<R>(&self, rows: &dyn Rows, look: impl Fn(Manifest<'_>) -> R) -> Option<R> {
        let mut seen = None;
        self.manifests(rows, |row, manifest| {
            if row.is_heard {
                seen = Some(look(manifest));
            }
        });
        seen
    }

    /// The flow's ledger. A new one is owed nothing from before its origin was trusted.
    pub fn ledger(&self, rows: &dyn Rows, keys: &dyn Keys) -> Ledger {
        let mut stored = None;
        rows.scan(self.key(Kind::Ledger).as_bytes(), &mut |_, row| {
            stored = Ledger::decode(row);
        });
        let baseline = |last: Manifest<'_>| {
            (last.is_true(keys, self.stream, self.flow)).then(|| Ledger::from_baseline(&last))
        };
        (stored.or_else(|| self.heard(rows, baseline)?)).unwrap_or_default()
    }

    pub(super) fn put_ledger(
        &self,
        host: &mut impl Host,
        ledger: &Ledger,
    ) -> Result<(), StorageError> {
        let mut row = [0; LEDGER_BYTES_MAX];
        host.put(self.key(Kind::Ledger).as_bytes(), ledger.encode(&mut row))
    }

    /// Durably gives up on the facts that have not come, once an operator knows of them.
    /// A true `head` shows of further ones.
    pub fn write_off(
        &self,
        host: &mut impl Host,
        head: Option<Manifest<'_>>,
    ) -> Result<(), StorageError> {
        let Some(keys) = host.keys() else {
            return Ok(());
        };
        let mut ledger = self.ledger(host.rows(), keys);
        head.inspect(|head| ledger.expect(head));
        if ledger.owed() > 0 {
            ledger.write_off();
            self.put_ledger(host, &ledger)?;
        }
        host.commit()
    }

    /// Visits the ids of the facts that have not come, as far as their manifests have.
    pub fn owed_ids(&self, rows: &dyn Rows, ledger: &Ledger, mut visit: impl FnMut(&str)) {
        self.manifests(rows, |_, manifest| {
            let owed = manifest.entries().filter(|&(at, ..)| ledger.is_owed(at));
            owed.for_each(|(_, id, _)| visit(id));
        });
    }

    /// The row of a true manifest that lists `fact`, by choice as one that has not come.
    pub(super) fn listing(
        &self,
        (rows, keys): (&dyn Rows, &dyn Keys),
        ledger: &Ledger,
        fact: &Fact<'_>,
    ) -> Option<Row> {
        let mut found = None;
        self.manifests(rows, |row, manifest| {
            if let Some(index) = manifest.proof.position(fact)
                && let point = row.span.at(row.span.after + index as u64 + 1)
                && (found.is_none() || ledger.lacks_any(point.span()))
                && (!row.is_heard || manifest.is_true(keys, self.stream, self.flow))
            {
                found = Some(row);
            }
        });
        found
    }

    /// Shows `take` the bytes of the manifest that has this row.
    pub(super) fn load(&self, rows: &dyn Rows, row: Row, mut take: impl FnMut(&[u8])) {
        (self.manifest_key(row)).each(rows, |_, _: Row, bytes| take(bytes));
    }

    pub(super) fn put_manifest(
        &self,
        host: &mut impl Host,
        row: Row,
        manifest: &[u8],
    ) -> Result<(), StorageError> {
        self.manifest_key(row).put_with(host, &row, manifest)
    }

    /// Stages the last manifest of a flow that is not trusted, from which trust would go on.
    pub(super) fn put_heard(
        &self,
        host: &mut impl Host,
        row: Row,
        manifest: &[u8],
    ) -> Result<(), StorageError> {
        self.key(Kind::Ledger).remove_all(host)?;
        if self.heard(host.rows(), |_| ()).is_none() {
            let (zone, mut flows) = (host.configured(self.flow.0), 0);
            Self::each(host.rows(), self.stream, |(from, _)| {
                flows += usize::from(lies_in(from, zone));
            });
            if flows >= HEARD_FLOWS_MAX {
                return Ok(());
            }
        }
        self.put_manifest(host, row, manifest)
    }

    /// Stages the removal of the manifests whose facts have all come, and of any past the limit.
    /// Those that `are_in_use` stay, since a crash may have their last facts sent again.
    pub(super) fn forget(
        &self,
        host: &mut impl Host,
        ledger: &Ledger,
        are_in_use: &[Point],
    ) -> Result<(), StorageError> {
        let (manifests, mut count) = (self.key(Kind::Manifest), 0);
        (host.rows()).scan(manifests.as_bytes(), &mut |_, _| count += 1);
        let mut key = manifests.clone();
        while count > 0
            && let Some(next) = manifests.next_under(host.rows(), &key)
        {
            let Row { span, is_fork, .. } = next.get(host.rows()).unwrap_or_default();
            let is_spent = count > MANIFESTS_MAX || !(is_fork || ledger.lacks_any(span));
            if is_spent && !are_in_use.contains(&span.at(span.after)) {
                next.remove(host)?;
                count -= 1;
            }
            key = next;
        }
        Ok(())
    }
}
