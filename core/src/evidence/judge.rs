//! The destination's side: lets a trusted origin's fact into its log only with a proof.

use heapless::{String, Vec};

use super::{
    Leaf, Ledger, MANIFEST_BYTES_MAX, Manifest, Point, Seed,
    kept::{Kept, Row},
    stored::{find_retried, oldest_proven},
};
use crate::{
    Offset, Refusal,
    fact::{Fact, ZONE_BYTES_MAX},
    log::{Appended, Arrival, Proven},
    position::field,
    route::{LogName, Peer, Routes},
    storage::StorageError,
    zone::{Host, damage::Replay, siding::Flow},
};

/// A page with more flows than this is committed in parts.
const FLOWS_MAX: usize = 16;

/// The answer for what needs no place in a log: a manifest, or a fact that has come before.
const ABSORBED: Appended = Appended {
    offset: Offset(0),
    duplicate: true,
};

/// Judges the facts of one page. What it learns counts only once it has been [stored](Self::store).
/// No other may be at work on the same flows meanwhile.
#[derive(Default)]
pub struct Judge {
    accounts: Vec<Account, FLOWS_MAX>,
    /// The manifest that the next fact is expected to be from.
    open: Option<Open>,
    manifest: Vec<u8, MANIFEST_BYTES_MAX>,
    /// Whether a manifest has been put that the table's rows do not show yet.
    has_staged: bool,
}

struct Account {
    flow: [String<ZONE_BYTES_MAX>; 2],
    ledger: Ledger,
    is_changed: bool,
    /// Where the stored manifests begin that this page has needed.
    in_use: Vec<Point, 8>,
    /// The flow's oldest fact in its log, once that has been looked for.
    oldest: Option<Option<Point>>,
}

#[derive(Clone, Copy)]
struct Open {
    account: usize,
    row: Row,
    is_stored: bool,
    /// If not, it proves nothing, and serves only to know second copies by.
    is_true: bool,
    seed: Seed,
    /// Tells it from other manifests, which may have the same seed.
    id: u64,
    /// Where the leaves begin in the manifest's bytes, and where its proof ends.
    leaves_at: usize,
    proof_bytes: usize,
    /// The leaf after the one that last matched.
    next: usize,
}

impl Account {
    fn kept<'a>(&'a self, stream: &'a str) -> Kept<'a> {
        let flow = (&*self.flow[0], &*self.flow[1]);
        Kept { stream, flow }
    }

    fn may_have_trimmed(
        &mut self,
        host: &mut impl Host,
        log: LogName<'_>,
        point: Point,
    ) -> Result<bool, StorageError> {
        let oldest = match self.oldest {
            Some(oldest) => oldest,
            None => host.read(log, |reader| oldest_proven(reader, self.kept("").flow))?,
        };
        self.oldest = Some(oldest);
        Ok(oldest.is_none_or(|oldest| point < oldest))
    }
}

impl Judge {
    /// Stages a pulled fact, or refuses it. There is no answer for one that evidence has no say in.
    pub fn enter(
        &mut self,
        host: &mut impl Host,
        routes: &Routes<'_, impl Peer>,
        (log, fact, arrival): (LogName<'_>, &Fact<'_>, Arrival),
    ) -> Option<Result<Appended, Refusal>> {
        let origin = host.keys()?.origin_of(fact.from_zone());
        let (is_trusted, manifest) = (origin.is_some(), Manifest::of(fact));
        if !(is_trusted || manifest.is_some()) || !routes.ends_in(log) {
            return None;
        }
        let flow = (fact.from_zone(), fact.to_zone());
        Some(match manifest {
            Some(manifest) => self.take_manifest(host, routes, flow, manifest),
            None => self.take_fact(host, routes, (log, fact, arrival)),
        })
    }

    /// Whether it has had no say in any fact, and so has nothing to store.
    pub fn is_idle(&self) -> bool {
        self.accounts.is_empty() && !self.has_staged
    }

    /// Stages what it has learnt. The facts that it has staged must have been committed.
    pub fn store(
        &mut self,
        host: &mut impl Host,
        routes: &Routes<'_, impl Peer>,
    ) -> Result<(), StorageError> {
        self.keep_open(host, routes)?;
        for account in &mut self.accounts {
            if core::mem::take(&mut account.is_changed) {
                let kept = account.kept(routes.stream);
                kept.put_ledger(host, &account.ledger)?;
                // Healing needs manifests whose facts have all come.
                if !account.in_use.is_full() && !Replay::any(host.rows()) {
                    kept.forget(host, &account.ledger, &account.in_use)?;
                }
            }
        }
        Ok(())
    }

    fn take_manifest(
        &mut self,
        host: &mut impl Host,
        routes: &Routes<'_, impl Peer>,
        flow: Flow<'_>,
        manifest: Manifest<'_>,
    ) -> Result<Appended, Refusal> {
        let keys = host.keys().ok_or(Refusal::Unproven)?;
        let origin = keys.origin_of(flow.0);
        let is_heard = origin.is_none();
        let is_true = host.is_true_ahead(&manifest) || manifest.is_true(keys, routes.stream, flow);
        if let Some(origin) = origin.filter(|_| !is_true) {
            // A gateway that lies in the origin, or that the origin lies in, may sign as well.
            if manifest.header().signer != origin {
                return Ok(ABSORBED);
            }
            // A restore or a rewind may bring back what a key signed that is no longer trusted.
            let account = self.account(host, routes, flow)?;
            if self.accounts[account].ledger.lacks_any(manifest.span()) {
                return Err(Refusal::Unproven);
            }
        }
        let account = self.account(host, routes, flow)?;
        if !(is_heard && self.open.is_some_and(|open| open.account == account)) {
            self.keep_open(host, routes)?;
        }
        let Account {
            ledger, is_changed, ..
        } = &mut self.accounts[account];
        let row = Row {
            span: manifest.span(),
            is_heard,
            is_fork: is_true && ledger.take(&manifest),
        };
        *is_changed |= is_true;
        self.manifest.clear();
        let _ = self.manifest.extend_from_slice(manifest.bytes);
        self.begin(account, (row, is_true), false);
        Ok(ABSORBED)
    }

    fn take_fact(
        &mut self,
        host: &mut impl Host,
        routes: &Routes<'_, impl Peer>,
        (log, fact, arrival): (LogName<'_>, &Fact<'_>, Arrival),
    ) -> Result<Appended, Refusal> {
        let account = self.account(host, routes, (fact.from_zone(), fact.to_zone()))?;
        let mut found = self.locate(host, account, fact);
        if found.is_none() && self.open_for(host, routes, account, fact)? {
            found = self.locate(host, account, fact);
        }
        let is_healed = matches!(arrival, Arrival::Healed);
        let Some((open, point)) = found.filter(|(open, _)| open.is_true || !is_healed) else {
            // A second copy of what is in the log adds nothing to it, whoever made the copy.
            return host
                .append(log, fact, Arrival::Repeated)
                .map_err(|refusal| match refusal {
                    Refusal::StorageFailed => refusal,
                    _ => Refusal::Unproven,
                });
        };
        let account = &mut self.accounts[account];
        let is_new = account.ledger.lacks_any(point.span());
        // The log itself knows what it retains, and cannot be misled by a number that is used twice.
        let is_known = !(is_new || is_healed || open.row.is_fork);
        if !open.is_true || (is_known && account.may_have_trimmed(host, log, point)?) {
            return Ok(ABSORBED);
        }
        let Account {
            ledger, is_changed, ..
        } = account;
        let proven = Proven {
            id: open.id,
            proof: &self.manifest[..open.proof_bytes],
            is_late: ledger.is_overtaken(point),
        };
        let appended = host.append_proven(log, fact, arrival, proven);
        if let (Err(_), Some(open)) = (&appended, &mut self.open) {
            // The fact comes again, and the ledger does not show that if it is being healed.
            open.next -= 1;
        }
        let appended = appended?;
        ledger.proven += u64::from(is_new || !(appended.duplicate || is_healed));
        ledger.fill(point);
        ledger.pass(point);
        *is_changed = true;
        Ok(appended)
    }

    /// The fact's number, if the open manifest lists it.
    fn locate(
        &mut self,
        host: &impl Host,
        account: usize,
        fact: &Fact<'_>,
    ) -> Option<(Open, Point)> {
        let open = self.open.as_mut().filter(|open| open.account == account)?;
        let (span, wanted) = (open.row.span, Leaf::of(host, &open.seed, fact).digest);
        let leaves = &self.manifest[open.leaves_at..].as_chunks().0[..span.len() as usize];
        let index = match leaves.get(open.next) == Some(&wanted) {
            true => open.next,
            false => leaves.iter().position(|leaf| *leaf == wanted)?,
        };
        open.next = index + 1;
        Some((*open, span.at(span.after + open.next as u64)))
    }

    /// Opens a stored manifest that lists `fact`, and says whether there is one.
    fn open_for(
        &mut self,
        host: &mut impl Host,
        routes: &Routes<'_, impl Peer>,
        account: usize,
        fact: &Fact<'_>,
    ) -> Result<bool, StorageError> {
        if core::mem::take(&mut self.has_staged) {
            host.commit()?;
        }
        let kept = Kept {
            stream: routes.stream,
            flow: (fact.from_zone(), fact.to_zone()),
        };
        let ledger = &self.accounts[account].ledger;
        let listing = |keys| kept.listing((host.rows(), keys), ledger, fact);
        let Some((row, is_true)) = host.keys().and_then(listing) else {
            return Ok(false);
        };
        self.keep_open(host, routes)?;
        self.manifest.clear();
        kept.load(host.rows(), row, |bytes| {
            _ = self.manifest.extend_from_slice(bytes)
        });
        self.begin(account, (row, is_true), true);
        Ok(true)
    }

    /// Opens the manifest whose bytes have just been taken in.
    fn begin(&mut self, account: usize, (row, is_true): (Row, bool), is_stored: bool) {
        self.open = Manifest::parse(&self.manifest).map(|Manifest { bytes, proof, .. }| Open {
            account,
            row,
            is_stored,
            is_true,
            seed: *proof.seed,
            id: u64::from_le_bytes(field(&proof.statement.header.index_digest, 0)),
            leaves_at: proof.statement.leaves.as_ptr().addr() - bytes.as_ptr().addr(),
            proof_bytes: proof.bytes.len(),
            next: 0,
        });
    }

    /// Stages the open manifest for the table, if facts that it lists may still come.
    fn keep_open(
        &mut self,
        host: &mut impl Host,
        routes: &Routes<'_, impl Peer>,
    ) -> Result<(), StorageError> {
        let Some(open) = &mut self.open else {
            return Ok(());
        };
        let (account, span) = (&mut self.accounts[open.account], open.row.span);
        if open.row.is_heard && !open.is_stored {
            open.is_stored = true;
            return (account.kept(routes.stream)).put_heard(host, open.row, &self.manifest);
        }
        if open.is_true && span.len() > 0 && account.ledger.lacks_any(span) {
            let manifest = Manifest::parse(&self.manifest).ok_or(StorageError::Failed)?;
            account.is_changed |= find_retried(host, routes, &manifest, &mut account.ledger)?;
        }
        let is_needed =
            span.len() > 0 && ((open.next as u64) < span.len() || account.ledger.lacks_any(span));
        if is_needed && !open.is_stored {
            (account.kept(routes.stream)).put_manifest(host, open.row, &self.manifest)?;
            (open.is_stored, self.has_staged) = (true, true);
        }
        if open.is_stored && !account.in_use.contains(&span.at(span.after)) {
            let _ = account.in_use.push(span.at(span.after));
        }
        Ok(())
    }

    fn account(
        &mut self,
        host: &mut impl Host,
        routes: &Routes<'_, impl Peer>,
        flow: Flow<'_>,
    ) -> Result<usize, StorageError> {
        let mut known = self.accounts.iter();
        if let Some(index) = known.rposition(|it| it.kept(routes.stream).flow == flow) {
            return Ok(index);
        } else if self.accounts.is_full() {
            host.commit()?;
            self.store(host, routes)?;
            host.commit()?;
            self.accounts.clear();
            self.open = None;
        }
        let stream = routes.stream;
        let ledger = |keys| Kept { stream, flow }.ledger(host.rows(), keys);
        let _ = self.accounts.push(Account {
            flow: [flow.0, flow.1].map(|zone| zone.try_into().unwrap_or_default()),
            ledger: host.keys().map(ledger).unwrap_or_default(),
            is_changed: false,
            in_use: Vec::new(),
            oldest: None,
        });
        Ok(self.accounts.len() - 1)
    }
}
