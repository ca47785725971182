//! Each listener's share of the process's file descriptors. Together the shares come to a little
//! over half, so whatever callers do, the rest is left to storage and to links.

use super::system::descriptors_max;

/// Callers that have not yet proved who they are, on each listening socket.
pub const HANDSHAKES_MAX: usize = 128;

/// About what a zone with no callers has open.
const OWN: usize = 32;
/// What a listener may have, however low the limit.
const SHARE_MIN: usize = 2;
const WEB_CONNECTIONS_MAX: usize = 64;

/// Connections to `bsfg.sock`.
pub fn for_socket() -> usize {
    share(4)
}

/// Connections of all remote clients together.
pub fn for_clients() -> usize {
    share(8)
}

/// Callers on one TCP port that have not yet proved who they are.
pub fn for_handshakes() -> usize {
    share(16).min(HANDSHAKES_MAX)
}

/// Connections to the metrics listener, or to the console.
pub fn for_web() -> usize {
    share(16).min(WEB_CONNECTIONS_MAX)
}

/// Whether a few connections can have a thread each, whose runtime takes four descriptors more.
pub fn allow_threads() -> bool {
    share(16) >= 32
}

fn share(one_in: usize) -> usize {
    let limit = descriptors_max().unwrap_or(u64::MAX);
    let limit = limit.min(i32::MAX as u64) as usize;
    (limit.saturating_sub(OWN) / one_in).max(SHARE_MIN)
}
