//! What each end asks of a link. They exchange this in the hello, and the stricter wish holds.

use std::num::NonZeroU64;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::limits::{KEEP_ALIVE, METERED_QUIC_KEEP_ALIVE, METERED_TCP_KEEP_ALIVE};
use crate::wire::Transport;

/// The first version of the peer protocol whose hello has terms.
pub(crate) const TERMS_VERSION: u16 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub compresses: bool,
    pub is_metered: bool,
    /// In each direction, with packet headers.
    pub bits_per_second: Option<NonZeroU64>,
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            compresses: true,
            is_metered: false,
            bits_per_second: None,
        }
    }
}

impl Terms {
    /// A peer that has no terms expands nothing, and takes a rare keep-alive for silence.
    pub(crate) fn with(self, theirs: Option<Self>) -> Self {
        let caps = [
            self.bits_per_second,
            theirs.and_then(|it| it.bits_per_second),
        ];
        Self {
            compresses: self.compresses && theirs.is_some_and(|it| it.compresses),
            is_metered: theirs.is_some_and(|it| it.is_metered || self.is_metered),
            bits_per_second: caps.into_iter().flatten().min(),
        }
    }

    /// How often an idle connection shows that it is there.
    pub(crate) fn keep_alive(self, transport: Transport) -> Duration {
        match (self.is_metered, transport) {
            (false, _) => KEEP_ALIVE,
            (true, Transport::Quic) => METERED_QUIC_KEEP_ALIVE,
            (true, Transport::Tcp) => METERED_TCP_KEEP_ALIVE,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STRICT: Terms = Terms {
        compresses: false,
        is_metered: true,
        bits_per_second: NonZeroU64::new(64_000),
    };

    #[test]
    fn the_stricter_wish_holds_whichever_end_has_it() {
        let loose = Terms {
            bits_per_second: NonZeroU64::new(1_000_000),
            ..Terms::default()
        };
        for other in [loose, Terms::default()] {
            assert_eq!(STRICT.with(Some(other)), STRICT);
            assert_eq!(other.with(Some(STRICT)), STRICT);
        }
    }

    #[test]
    fn with_an_older_peer_only_the_cap_holds() {
        let ours = Terms {
            compresses: true,
            ..STRICT
        };
        let expected = Terms {
            is_metered: false,
            ..STRICT
        };
        assert_eq!(ours.with(None), expected);
    }
}
