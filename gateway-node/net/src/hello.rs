//! The first exchange on a connection: which zones these are, which processes, and which protocol.

use std::ops::RangeInclusive;

use bsfg_base::close::CloseReason;
use bsfg_base::names::ZoneName;
use serde::{Deserialize, Serialize};

/// Its layout is fixed for good. A later version may add fields at the end.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    versions: RangeInclusive<u16>,
    pub from: ZoneName,
    to: ZoneName,
    /// Random for each run of a gateway: what tells a restart or a clone from a second connection.
    pub instance: u64,
}

impl Hello {
    pub fn new(
        from: &str,
        to: &str,
        instance: u64,
        versions: RangeInclusive<u16>,
    ) -> Result<Self, CloseReason> {
        Ok(Self {
            versions,
            from: from.parse().map_err(CloseReason::refused)?,
            to: to.parse().map_err(CloseReason::refused)?,
            instance,
        })
    }

    /// The newest version that both ends speak, if each is the zone that the other expects.
    pub fn agree(&self, theirs: &Hello) -> Result<u16, CloseReason> {
        for (hello, other) in [(self, theirs), (theirs, self)] {
            if hello.to != other.from {
                let (zone, expected, found) = (&hello.from, &hello.to, &other.from);
                return Err(CloseReason::refused(format!(
                    "{zone:?} expected the zone {expected:?} but reached {found:?}"
                )));
            }
        }
        let version = *self.versions.end().min(theirs.versions.end());
        if self.versions.contains(&version) && theirs.versions.contains(&version) {
            return Ok(version);
        }
        let speaks = |hello: &Hello| {
            format!(
                "{:?} speaks protocol versions {} to {}",
                hello.from,
                hello.versions.start(),
                hello.versions.end()
            )
        };
        Err(CloseReason::refused(format!(
            "{} and {}; upgrade the older gateway",
            speaks(self),
            speaks(theirs)
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hello(from: &str, to: &str, versions: RangeInclusive<u16>) -> Hello {
        Hello::new(from, to, 7, versions).unwrap()
    }

    fn agree(a: RangeInclusive<u16>, b: RangeInclusive<u16>) -> Result<u16, CloseReason> {
        hello("A", "B", a).agree(&hello("B", "A", b))
    }

    #[test]
    fn newest_common_version_is_chosen() {
        assert_eq!(agree(1..=3, 2..=5).unwrap(), 3);
        assert_eq!(agree(2..=5, 1..=3).unwrap(), 3);
    }

    #[test]
    fn versions_that_do_not_meet_are_both_named() {
        let reason = agree(1..=1, 2..=4).unwrap_err().reason;
        assert!(
            reason.contains("1 to 1") && reason.contains("2 to 4"),
            "{reason}"
        );
    }

    #[test]
    fn layout_is_fixed_and_may_grow_at_the_end() {
        let bytes = b"\x01\x01\x01A\x01B\x07";
        assert_eq!(postcard::to_stdvec(&hello("A", "B", 1..=1)).unwrap(), bytes);
        let newer: Hello = postcard::from_bytes(&[&bytes[..], b"more"].concat()).unwrap();
        assert_eq!(hello("B", "A", 1..=2).agree(&newer).unwrap(), 1);
    }
}
