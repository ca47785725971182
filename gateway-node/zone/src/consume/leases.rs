//! Who holds each consumer just now.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bsfg_base::{Code, Refusal};
use bsfg_core::zone::lease::{Claim, Holder, Lease};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::LogRef;
use crate::Zone;

const LEASES_MAX: usize = 10_000;

/// Stands for a connection. The leases that it last renewed end when it is dropped.
#[derive(Clone, Default)]
pub struct Session(pub(crate) Arc<()>);

#[derive(Default)]
pub(crate) struct Leases {
    held: Mutex<HashMap<(LogRef, String), Held>>,
    /// Ticks when an operator has changed a consumer, so that no fetch goes on waiting in the old place.
    pub changes: watch::Sender<()>,
}

#[derive(Default)]
struct Held {
    lease: Lease,
    renewed_by: Option<(Holder, Weak<()>)>,
}

impl Held {
    fn lease(&mut self) -> &mut Lease {
        if let Some((holder, _)) = self.renewed_by.take_if(|(_, it)| it.strong_count() == 0) {
            self.lease.end(holder);
        }
        &mut self.lease
    }
}

impl Zone {
    fn uptime_ms(&self) -> u64 {
        self.uptime().as_millis() as u64
    }

    /// Takes or renews a lease, and says whether it is granted.
    pub fn lease(
        &self,
        (log, name): (&LogRef, &str),
        claim: Claim,
        session: &Session,
    ) -> Result<bool, Refusal> {
        let is_rewound = self.consumer(log, name)?.is_rewound(self.rows());
        let (leases, now_ms) = (&mut *self.leases.held.lock(), self.uptime_ms());
        let key = (log.clone(), name.to_owned());
        if leases.len() >= LEASES_MAX && !leases.contains_key(&key) {
            leases.retain(|_, held| held.lease().is_held(now_ms));
            if leases.len() >= LEASES_MAX {
                let why = format!("a zone has at most {LEASES_MAX} leases at a time");
                return Err(Refusal::new(Code::TooLarge, why));
            }
        }
        let held = leases.entry(key).or_insert_with(|| {
            let mut held = Held::default();
            // The worker may have a page from before both the rewind and our restart.
            if is_rewound {
                held.lease.interrupt();
            }
            held
        });
        let is_granted = held.lease().take(claim, now_ms);
        if is_granted {
            held.renewed_by = Some((claim.holder, Arc::downgrade(&session.0)));
        }
        Ok(is_granted)
    }

    pub fn is_leased(&self, log: &LogRef, name: &str) -> bool {
        self.on_lease(log, name, |lease| lease.is_held(self.uptime_ms()))
    }

    pub(super) fn on_lease<R>(
        &self,
        log: &LogRef,
        name: &str,
        ask: impl FnOnce(&mut Lease) -> R,
    ) -> R {
        match self.leases.held.lock().get_mut(&(log.clone(), name.into())) {
            Some(held) => ask(held.lease()),
            None => ask(&mut Lease::default()),
        }
    }

    /// A worker that confirms is not given the facts of a consumer that has been removed.
    pub(super) fn begin_page(
        &self,
        (log, name): (&LogRef, &str),
        holder: Holder,
        exists: bool,
    ) -> Result<(), Refusal> {
        self.on_lease(log, name, |lease| match lease.fetch(holder) {
            false => Err(lost(name)),
            true if exists || lease.may_confirm(None, self.uptime_ms()) => Ok(()),
            true => Err(Refusal::new(
                Code::NotFound,
                format!("the consumer {name:?} has been removed"),
            )),
        })
    }

    /// A caller without a lease may look at any time.
    pub(super) fn check_holder(
        &self,
        log: &LogRef,
        name: &str,
        holder: Option<Holder>,
    ) -> Result<(), Refusal> {
        holder.map_or(Ok(()), |_| self.check_confirmer(log, name, holder))
    }

    pub(super) fn check_confirmer(
        &self,
        log: &LogRef,
        name: &str,
        holder: Option<Holder>,
    ) -> Result<(), Refusal> {
        match (
            self.on_lease(log, name, |it| it.may_confirm(holder, self.uptime_ms())),
            holder,
        ) {
            (true, _) => Ok(()),
            (false, Some(_)) => Err(lost(name)),
            (false, None) => {
                let why = format!("a worker holds the consumer {name:?}; stop it first");
                Err(Refusal::new(Code::Leased, why))
            }
        }
    }
}

fn lost(name: &str) -> Refusal {
    let why =
        format!("the lease on {name:?} was lost, or its cursor was moved; take it and fetch again");
    Refusal::new(Code::Leased, why)
}
