//! A link's rate, as people write it.

use std::fmt;
use std::num::NonZeroU64;
use std::str::FromStr;

use bytesize::ByteSize;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

const BITS_PER_SECOND_MIN: u64 = 8_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub bits_per_second: NonZeroU64,
}

impl FromStr for Rate {
    type Err = String;

    /// `b/s` and `BPS` may mean either bits or bytes, so they are refused.
    fn from_str(text: &str) -> Result<Self, String> {
        let (text, lower) = (text.trim(), text.trim().to_lowercase());
        let size = |amount: &str| amount.trim().parse::<ByteSize>().ok().map(|it| it.as_u64());
        let bits = match (text.strip_suffix("B/s")).or_else(|| text.strip_suffix("Bps")) {
            Some(amount) => size(amount).and_then(|bytes| bytes.checked_mul(8)),
            None if text.ends_with("BPS") => None,
            None => (["bit/s", "bits/s", "bit", "bps"].into_iter())
                .find_map(|unit| size(lower.strip_suffix(unit)?)),
        };
        let bits = bits.ok_or_else(|| {
            format!("{text:?} is not a clear rate: write one like \"2 Mbit/s\" or \"250 kB/s\"")
        })?;
        let bits_per_second = NonZeroU64::new(bits).filter(|_| bits >= BITS_PER_SECOND_MIN);
        let too_low = "`max_rate` must be at least \"8 kbit/s\"; leave it out for no cap";
        Ok(Self {
            bits_per_second: bits_per_second.ok_or(too_low)?,
        })
    }
}

impl<'de> Deserialize<'de> for Rate {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(input)?;
        let text = value.as_str().map_or(value.to_string(), str::to_owned);
        text.parse().map_err(D::Error::custom)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.bits_per_second.get() as f64 {
            bits @ 1e6.. => write!(f, "{} Mbit/s", bits / 1e6),
            bits => write!(f, "{} kbit/s", bits / 1e3),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_read_as_people_write_them() {
        for text in [
            "2 Mbit/s",
            "2mbit",
            "2 Mbps",
            " 2000 KBIT/S",
            "250 kB/s",
            "0.25MBps",
        ] {
            assert_eq!(
                text.parse::<Rate>().unwrap().to_string(),
                "2 Mbit/s",
                "{text}"
            );
        }
        assert_eq!(
            "9600 bit/s".parse::<Rate>().unwrap().to_string(),
            "9.6 kbit/s"
        );
    }

    #[test]
    fn a_rate_that_may_be_bits_or_bytes_is_refused() {
        for text in [
            "2000000",
            "2 M",
            "2 MB",
            "2 Mb/s",
            "2 mb/s",
            "2 MBPS",
            "1,5 Mbit/s",
            "-1 Mbit/s",
            "",
        ] {
            assert!(
                text.parse::<Rate>().unwrap_err().contains("clear rate"),
                "{text}"
            );
        }
        assert!("0 bit/s".parse::<Rate>().unwrap_err().contains("at least"));
    }
}
