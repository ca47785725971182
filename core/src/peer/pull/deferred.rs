//! A position that waits to be stored, during a [trickle](crate::peer::trickle).

use super::{PullState, Puller, RETRY_MS};
use crate::{
    peer::{
        receive::{Pause, Receiver},
        trickle::{Deferral, Trickle, Unstored},
    },
    position::Position,
    route::{Peer, Routes},
    zone::{Host, Intake},
};

impl Puller {
    /// Lets a gateway leave its position unstored for a while. The caller must then call
    /// [`store`](Self::store) when that [is due](Self::store_due_ms), and should before it stops.
    /// It is not for a siding, whose hold ends only once all of it has been confirmed.
    #[must_use]
    pub fn deferring(self, deferral: Deferral) -> Self {
        Self {
            trickle: Some(Trickle::new(deferral)),
            ..self
        }
    }

    pub fn store_due_ms(&self) -> Option<u64> {
        self.trickle.as_ref()?.due_ms()
    }

    /// Durably stores a position that has waited, so that it can be confirmed.
    pub fn store<P: Peer>(
        &mut self,
        host: &mut impl Host,
        (routes, link): (&Routes<'_, P>, &str),
        now_ms: u64,
    ) {
        self.review(host, routes.stream, now_ms);
        let Some(unstored) = self.unstored() else {
            return;
        };
        let position = self.pulled.position;
        let stored = Receiver {
            host,
            routes,
            peer: link,
            link,
            can_hold: false,
            holds_misrouted: false,
            serial: None,
            pulled: &mut self.pulled,
            is_ahead: true,
            may_defer: false,
            has_quarantined: false,
            fed: unstored.fed(routes),
            intake: &mut Intake::default(),
        }
        .advance(position);
        if stored.is_ok() {
            self.take_unstored();
        } else {
            self.fall_back();
            self.close(PullState::Paused(Pause::StorageFailed), now_ms + RETRY_MS);
        }
    }

    pub(super) fn unstored(&self) -> Option<Unstored> {
        self.trickle.as_ref()?.unstored
    }

    pub(super) fn take_unstored(&mut self) -> Option<Unstored> {
        self.trickle.as_mut()?.unstored.take()
    }

    /// Goes back to the stored position, as a crash would.
    pub(super) fn fall_back(&mut self) {
        if let Some(unstored) = self.take_unstored() {
            self.pulled.position = unstored.stored;
        }
    }

    /// Starts over if facts past the stored position may have been lost.
    pub(super) fn review(&mut self, host: &impl Host, stream: &str, now_ms: u64) {
        if (self.unstored()).is_some_and(|unstored| unstored.is_in_doubt(host.rows(), stream)) {
            self.fall_back();
            self.close(self.state, now_ms);
        }
    }

    /// The position that may be confirmed.
    pub(super) fn stored(&self) -> &Position {
        match &self.trickle {
            Some(Trickle {
                unstored: Some(unstored),
                ..
            }) => &unstored.stored,
            _ => &self.pulled.position,
        }
    }
}
