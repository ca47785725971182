//! The provisioning block: what makes one firmware image a particular device.

use core::fmt;

use super::{Instrument, Key, TextLines};
use crate::checksum::crc32;
use crate::fact::ZONE_BYTES_MAX;

const MAGIC: &[u8] = b"BSFGPROV";
const PLAIN_VERSION: u8 = 1;
/// It adds the instrument's settings. Software that cannot follow them must refuse the block.
const INSTRUMENT_VERSION: u8 = 2;
const CRC_BYTES: usize = 4;
/// The magic, the version, and the length of the fields.
const HEADER_BYTES: usize = MAGIC.len() + 3;

/// A device's name and key, as `bsfg device add` writes them.
#[derive(Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Provisioning<'a> {
    /// The device's own zone, such as `PlantA/filler-3`.
    pub zone: &'a str,
    /// Its gateway's zone.
    pub gateway: &'a str,
    /// Where its facts go when they name no `to_zone`.
    pub to_zone: &'a str,
    /// The speed of the line to the gateway, if that is a serial port.
    pub baud: u32,
    /// The secret that it shares with the gateway.
    pub key: Key,
    /// How to set up the port to its instrument.
    pub instrument: Instrument<'a>,
}

/// Why some bytes are not a provisioning block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProvisioningError {
    /// There are no bytes, or only erased flash.
    Blank,
    /// They are some other kind of data.
    Foreign,
    /// They come from a later version.
    TooNew,
    /// They are cut short or fail their checksum.
    Damaged,
    /// A zone's name is empty or too long, or a setting is out of range.
    Invalid,
    /// The fields take more than [`Provisioning::BYTES_MAX`].
    TooLarge,
}

impl<'a> Provisioning<'a> {
    /// The most bytes in a block.
    pub const BYTES_MAX: usize = 512;

    /// A block for a line of 115,200 baud.
    pub fn new(zone: &'a str, gateway: &'a str, to_zone: &'a str, key: Key) -> Self {
        Self {
            zone,
            gateway,
            to_zone,
            baud: 115_200,
            key,
            instrument: Instrument::default(),
        }
    }

    /// Reads the block at the start of `bytes`. What follows it, such as erased flash, is ignored.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, ProvisioningError> {
        let Some(rest) = bytes.strip_prefix(MAGIC) else {
            let is_blank = bytes
                .iter()
                .take(MAGIC.len())
                .all(|byte| matches!(byte, 0 | 0xff));
            return Err(if is_blank {
                ProvisioningError::Blank
            } else {
                ProvisioningError::Foreign
            });
        };
        let &[version, low, high] = rest.first_chunk().ok_or(ProvisioningError::Damaged)?;
        let (covered, _) = bytes
            .split_at_checked(HEADER_BYTES + usize::from(u16::from_le_bytes([low, high])))
            .filter(|(covered, rest)| rest.starts_with(&crc32(covered).to_le_bytes()))
            .ok_or(ProvisioningError::Damaged)?;
        if !matches!(version, PLAIN_VERSION | INSTRUMENT_VERSION) {
            return Err(ProvisioningError::TooNew);
        }
        let fields = postcard::take_from_bytes(&covered[HEADER_BYTES..]);
        let ((zone, gateway, to_zone, baud), rest) =
            fields.map_err(|_| ProvisioningError::Damaged)?;
        let (&key, rest) = rest.split_first_chunk().ok_or(ProvisioningError::Damaged)?;
        // Fields that a later release adds at the end are passed over.
        let instrument = match version {
            PLAIN_VERSION => Instrument::default(),
            _ if covered.len() + CRC_BYTES > Self::BYTES_MAX => {
                return Err(ProvisioningError::TooLarge);
            }
            _ => {
                let (mut instrument, rest): (Instrument<'_>, _) =
                    postcard::take_from_bytes(rest).map_err(|_| ProvisioningError::Damaged)?;
                if let Some(lines) = &mut instrument.lines {
                    let given = rest.first_chunk().copied().map(u32::from_le_bytes);
                    lines.pause_max_ms = given.unwrap_or(TextLines::PAUSE_MAX_MS);
                }
                instrument
            }
        };
        Self {
            zone,
            gateway,
            to_zone,
            baud,
            key,
            instrument,
        }
        .checked()
    }

    /// Writes the block at the start of `out`.
    pub fn encode<'b>(
        &self,
        out: &'b mut [u8; Provisioning::BYTES_MAX],
    ) -> Result<&'b [u8], ProvisioningError> {
        let (header, rest) = out.split_at_mut(HEADER_BYTES);
        let Self {
            zone,
            gateway,
            to_zone,
            baud,
            key,
            instrument,
        } = self.checked()?;
        let plain = (zone, gateway, to_zone, baud, key);
        let room = &mut rest[..Self::BYTES_MAX - HEADER_BYTES - CRC_BYTES];
        let pause = instrument.lines.map(|lines| lines.pause_max_ms);
        let (version, fields) = match pause.filter(|&ms| ms != TextLines::PAUSE_MAX_MS) {
            None if instrument == Instrument::default() => {
                (PLAIN_VERSION, postcard::to_slice(&plain, room))
            }
            Some(ms) => (
                INSTRUMENT_VERSION,
                postcard::to_slice(&(plain, instrument, ms.to_le_bytes()), room),
            ),
            None => (
                INSTRUMENT_VERSION,
                postcard::to_slice(&(plain, instrument), room),
            ),
        };
        let len = fields.map_err(|_| ProvisioningError::TooLarge)?.len();
        let [low, high] = (len as u16).to_le_bytes();
        header[..MAGIC.len()].copy_from_slice(MAGIC);
        header[MAGIC.len()..].copy_from_slice(&[version, low, high]);
        let (covered, rest) = out.split_at_mut(HEADER_BYTES + len);
        rest[..CRC_BYTES].copy_from_slice(&crc32(covered).to_le_bytes());
        Ok(&out[..HEADER_BYTES + len + CRC_BYTES])
    }

    fn checked(self) -> Result<Self, ProvisioningError> {
        let is_zone = |zone: &&str| (1..=ZONE_BYTES_MAX).contains(&zone.len());
        let is_valid = [self.zone, self.gateway, self.to_zone].iter().all(is_zone)
            && (9_600..=1_000_000).contains(&self.baud)
            && self.instrument.check().is_ok();
        if is_valid {
            Ok(self)
        } else {
            Err(ProvisioningError::Invalid)
        }
    }
}

/// Leaves out the key.
impl fmt::Debug for Provisioning<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Provisioning")
            .field("zone", &self.zone)
            .field("gateway", &self.gateway)
            .field("to_zone", &self.to_zone)
            .field("baud", &self.baud)
            .field("instrument", &self.instrument)
            .finish_non_exhaustive()
    }
}

impl fmt::Display for ProvisioningError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the provisioning block ")?;
        f.write_str(match self {
            Self::Blank => "is blank; use the file that `bsfg device add --out` writes",
            Self::Foreign => "is some other data; use the file that `bsfg device add --out` writes",
            Self::TooNew => "is from a later version; update this device's software",
            Self::Damaged => {
                "is damaged; write it again, or make another with `bsfg device replace`"
            }
            Self::Invalid => "needs zone names of 1 to 128 bytes, and 9600 to 1000000 baud",
            Self::TooLarge => "exceeds 512 bytes; shorten the subject, the predicate or the poll",
        })
    }
}

impl core::error::Error for ProvisioningError {}
