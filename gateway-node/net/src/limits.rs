//! What a caller on the network may cost this gateway. `docs/reference/limits.md` states the same figures.

use std::time::Duration;

/// A full page, with room for what surrounds it.
pub const FRAME_BYTES_MAX: usize = (4 << 20) + (64 << 10);
/// A hello, a channel's purpose, or a reason for closing.
pub const NOTE_BYTES_MAX: usize = 1024;
/// Channels that each end of a connection may have open.
pub const CHANNELS_MAX: u32 = 96;
/// Connections with one key that have passed TLS and wait to become the link.
pub const HELLOS_MAX: usize = 4;
/// Connections to the API that one client may have.
pub const CLIENT_CONNECTIONS_MAX: usize = 32;
/// Long enough for a certificate chain at 9.6 kbit/s.
pub const HANDSHAKE_TIME_MAX: Duration = Duration::from_secs(30);
/// How often an idle connection shows that it is there.
pub const KEEP_ALIVE: Duration = Duration::from_secs(4);
/// The same on a metered link. Routers forget a UDP flow much sooner than a TCP connection.
pub const METERED_QUIC_KEEP_ALIVE: Duration = Duration::from_secs(60);
pub const METERED_TCP_KEEP_ALIVE: Duration = Duration::from_secs(240);
/// How many keep-alives a peer may be silent for, where round trips are much shorter than that.
pub const SILENT_KEEP_ALIVES_MAX: u32 = 2;
/// The lowest cap that is obeyed. Under it a link would be taken for stalled.
pub const BITS_PER_SECOND_MIN: u64 = 8_000;
/// How long a closing connection may take to tell the other end why.
pub const CLOSE_TIME_MAX: Duration = Duration::from_millis(500);
