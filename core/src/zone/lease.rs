//! Lets one worker at a time have a consumer. Nothing of this is stored.
//!
//! Time is in milliseconds since the zone was started, on a clock that never steps.

/// How long a lease lasts unless it is renewed.
pub const LEASE_MS: u64 = 10_000;

/// A worker's random name for itself.
pub type Holder = u64;

#[derive(Clone, Copy, Debug, Default)]
pub struct Lease {
    /// Who had it last, even if it has run out since.
    holder: Option<Holder>,
    until_ms: u64,
    /// Whether callers without a lease may confirm meanwhile.
    is_shared: bool,
    /// Whether an operator has moved or removed the cursor since the holder last fetched.
    is_stale: bool,
}

/// A worker's request for a lease, or for more time.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub holder: Holder,
    /// It has been turned away, and has not had the lease since.
    pub is_standing_by: bool,
    /// It only reads, and leaves the confirming to another program.
    pub is_shared: bool,
}

impl Lease {
    /// Says whether the claim's holder now has the lease.
    pub fn take(&mut self, claim: Claim, now_ms: u64) -> bool {
        let is_free = match self.holder {
            Some(holder) => holder == claim.holder || now_ms >= self.until_ms,
            // Whoever held it before the zone's restart may still be at work, and comes first.
            None => !claim.is_standing_by || now_ms >= LEASE_MS,
        };
        if is_free {
            *self = Self {
                holder: Some(claim.holder),
                until_ms: now_ms + LEASE_MS,
                is_shared: claim.is_shared,
                is_stale: self.is_stale,
            };
        }
        is_free
    }

    /// Lets another take over at once.
    pub fn end(&mut self, holder: Holder) {
        if self.holder == Some(holder) {
            self.until_ms = 0;
        }
    }

    pub fn is_held(&self, now_ms: u64) -> bool {
        now_ms < self.until_ms
    }

    /// Keeps the page that the holder is at work on from undoing an operator's change.
    pub fn interrupt(&mut self) {
        self.is_stale = true;
    }

    /// Says whether `holder` may have a page.
    pub fn fetch(&mut self, holder: Holder) -> bool {
        let is_own = self.holder == Some(holder);
        self.is_stale &= !is_own;
        is_own
    }

    /// A lease that has run out still serves its holder, until another takes it.
    pub fn may_confirm(&self, caller: Option<Holder>, now_ms: u64) -> bool {
        match caller {
            Some(_) => self.holder == caller && !self.is_stale,
            None => self.is_shared || !self.is_held(now_ms),
        }
    }
}
