//! Names that have been checked. Whatever a peer or a client calls a stream or a zone becomes one of
//! these as it is decoded, so that no later code meets a name that is too long for a key.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use bsfg_core::fact::ZONE_BYTES_MAX;
use bsfg_core::zone::state::STREAM_BYTES_MAX;
use serde::{Deserialize, Serialize};

/// The stream that a command or a call means when it names none.
pub const DEFAULT_STREAM: &str = "operational";
/// The stream that gives way to the others on a link.
pub const DOCUMENTS_STREAM: &str = "documents";
/// The stream that has a zone's alerts and its operators' changes.
pub const AUDIT_STREAM: &str = "audit";

/// The names of what a zone's folder holds.
pub const CONFIG_FILE: &str = "bsfg.toml";
pub const SOCKET_FILE: &str = "bsfg.sock";
pub const DATA_DIR: &str = "data";

/// Declares text that can be made only by passing `$check`, and is encoded as plain text.
macro_rules! checked_name {
    ($(#[$doc:meta])* $name:ident, $check:path) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                $check(&text).map(|()| Self(text))
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                $check(text).map(|()| Self(text.into()))
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl From<$name> for String {
            fn from(name: $name) -> Self {
                name.0
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.0, f)
            }
        }
    };
}

checked_name! {
    /// A name that a stream can have. The zone may still have no such stream.
    StreamName, check_stream_name
}

checked_name! {
    /// A name that a zone can have. It may still be no peer's.
    ZoneName, check_zone_name
}

pub fn check_zone_name(name: &str) -> Result<(), String> {
    if name.len() > ZONE_BYTES_MAX {
        Err(format!("a zone's name is at most {ZONE_BYTES_MAX} bytes"))
    } else if name.split('/').any(str::is_empty) {
        Err(format!(
            "the zone name {name:?} is empty, or has an empty part beside a `/`"
        ))
    } else if name.trim() != name || name.contains(char::is_control) {
        Err(format!(
            "the zone name {name:?} has a control character, or a space at one end"
        ))
    } else {
        Ok(())
    }
}

pub fn check_stream_name(name: &str) -> Result<(), String> {
    let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-');
    if name.len() > STREAM_BYTES_MAX {
        Err(format!(
            "a stream's name is at most {STREAM_BYTES_MAX} bytes"
        ))
    } else if name.is_empty() || !name.bytes().all(allowed) {
        Err(format!(
            "{name:?} is not a stream name: use 1 to {STREAM_BYTES_MAX} of a-z, 0-9, _ and -"
        ))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use bsfg_core::route::LogName;
    use bsfg_core::zone::state::{CONSUMER_BYTES_MAX, Cursor};

    use super::*;

    #[test]
    fn the_longest_names_fit_a_key_and_longer_ones_cannot_be_made() {
        let text = |bytes| "a".repeat(bytes);
        let stream: StreamName = text(STREAM_BYTES_MAX).parse().unwrap();
        let peer: ZoneName = text(ZONE_BYTES_MAX).parse().unwrap();
        let consumer = text(CONSUMER_BYTES_MAX);
        let key = Cursor::key(&stream, LogName::Outbox(&peer), &consumer);
        assert!(key.as_bytes().ends_with(consumer.as_bytes()));

        assert!(text(STREAM_BYTES_MAX + 1).parse::<StreamName>().is_err());
        assert!(text(ZONE_BYTES_MAX + 1).parse::<ZoneName>().is_err());
    }

    #[test]
    fn a_name_is_plain_text_on_the_wire_and_is_checked_as_it_is_decoded() {
        let name: StreamName = postcard::from_bytes(b"\x05audit").unwrap();
        assert_eq!(postcard::to_stdvec(&name).unwrap(), b"\x05audit");
        assert!(postcard::from_bytes::<StreamName>(b"\x05../up").is_err());
        assert!(postcard::from_bytes::<ZoneName>(b"\x03A\nB").is_err());
    }
}
