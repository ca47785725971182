//! The kinds of row that a gateway keeps in its table.

use serde::Serialize;

/// The first byte of the rows that only a gateway has. The core's own come before.
#[derive(Clone, Copy, Serialize)]
#[serde(into = "u8")]
pub enum RowKind {
    Layout = 128,
    Incident,
    /// A change that has yet to reach the audit stream.
    Audit,
    /// An alert whose end has yet to be announced.
    OpenAlert,
    Connector,
    /// How far a connector has got, under a key of its own.
    Mark,
    /// A message that a connector could not carry.
    Rejected,
    /// A piece of such a message's content.
    RejectedPart,
}

impl From<RowKind> for u8 {
    fn from(kind: RowKind) -> Self {
        kind as Self
    }
}
