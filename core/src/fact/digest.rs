//! The name of an artifact: the SHA-256 of its bytes.

use core::{fmt, str::FromStr};

use super::{FactError, error::Reason};

/// A SHA-256 digest, written `sha256:` and 64 hexadecimal digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 32]);

impl FromStr for Digest {
    type Err = FactError;

    fn from_str(text: &str) -> Result<Self, FactError> {
        let parse = || {
            let digits = text.strip_prefix("sha256:").filter(|hex| hex.len() == 64)?;
            let mut bytes = [0; 32];
            for (i, digit) in digits.chars().enumerate() {
                bytes[i / 2] = bytes[i / 2] << 4 | digit.to_digit(16)? as u8;
            }
            Some(Self(bytes))
        };
        parse().ok_or_else(|| {
            Reason::Invalid("a digest is `sha256:` and 64 hexadecimal digits").of("artifacts")
        })
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("sha256:")?;
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
