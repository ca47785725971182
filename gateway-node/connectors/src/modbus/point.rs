//! A point's keys, and its value in a device's registers.

use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::wire::{Request, Table};
use crate::equipment::{binary, double, single};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Bool,
    #[serde(alias = "uint16")]
    U16,
    #[serde(alias = "int16")]
    I16,
    #[serde(alias = "uint32")]
    U32,
    #[serde(alias = "int32")]
    I32,
    #[serde(alias = "uint64")]
    U64,
    #[serde(alias = "int64")]
    I64,
    #[serde(alias = "float32")]
    F32,
    #[serde(alias = "float64")]
    F64,
    String,
}

/// Where the bytes of a number lie, with `a` the highest.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    #[serde(alias = "big")]
    #[value(alias = "big")]
    Abcd,
    #[serde(alias = "little")]
    #[value(alias = "little")]
    Cdab,
    Badc,
    Dcba,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Keys {
    name: String,
    table: Table,
    address: i64,
    #[serde(rename = "type")]
    kind: Option<Kind>,
    word_order: Option<Order>,
    bit: Option<u8>,
    registers: Option<u16>,
    scale: Option<f64>,
    deadband: Option<f64>,
    unit: Option<String>,
    unit_id: Option<u8>,
}

pub struct Point {
    pub name: String,
    /// What reads it alone.
    pub request: Request,
    pub deadband: f64,
    kind: Kind,
    order: Order,
    bit: Option<u8>,
    scale: Option<Decimal>,
    unit: Option<String>,
}

impl Point {
    /// The other arguments are the input's own keys.
    pub fn new(keys: Keys, unit_id: u8, order: Order) -> Result<Self> {
        let address = u16::try_from(keys.address).map_err(|_| {
            anyhow!("`address` is from 0 to 65535; a manual's 400001 is 0 in the table \"holding\"")
        })?;
        let has_bits = keys.table.has_bits();
        let is_bit = has_bits || keys.bit.is_some();
        let kind = keys
            .kind
            .unwrap_or(if is_bit { Kind::Bool } else { Kind::U16 });
        let count = match (kind, keys.registers) {
            (Kind::String, Some(count @ 1..=125)) => count,
            (Kind::String, _) => bail!("a string needs `registers`, from 1 to 125"),
            (_, Some(_)) => bail!("only a string takes `registers`"),
            (Kind::Bool | Kind::U16 | Kind::I16, _) => 1,
            (Kind::U32 | Kind::I32 | Kind::F32, _) => 2,
            (Kind::U64 | Kind::I64 | Kind::F64, _) => 4,
        };
        ensure!(!keys.name.trim().is_empty(), "its name is empty");
        ensure!(!is_bit || kind == Kind::Bool, "the type of one bit is bool");
        ensure!(
            keys.bit.is_none_or(|bit| bit < 16 && !has_bits),
            "`bit` is one of a register's, from 0 for the lowest to 15"
        );
        ensure!(
            address.checked_add(count - 1).is_some(),
            "it ends past the last address"
        );
        ensure!(
            !matches!(kind, Kind::Bool | Kind::String) || keys.scale.or(keys.deadband).is_none(),
            "only a number takes `scale` or `deadband`"
        );
        ensure!(
            keys.scale
                .is_none_or(|it| (1e-30..=1e30).contains(&it.abs())),
            "`scale` is a factor, such as 0.1"
        );
        let deadband = keys.deadband.unwrap_or(0.0);
        ensure!(
            deadband >= 0.0 && deadband.is_finite(),
            "`deadband` is 0 or more"
        );
        Ok(Self {
            name: keys.name,
            request: Request {
                unit_id: keys.unit_id.unwrap_or(unit_id),
                table: keys.table,
                address,
                count,
            },
            deadband,
            kind,
            order: keys.word_order.unwrap_or(order),
            bit: keys.bit,
            scale: keys.scale.and_then(|it| Decimal::parse(&it.to_string())),
            unit: keys.unit,
        })
    }

    /// Its value in JSON, from the reply to a request that covers it.
    pub fn value(&self, request: Request, data: &[u8]) -> String {
        let offset = usize::from(self.request.address - request.address);
        if request.table.has_bits() {
            return (data[offset / 8] >> (offset % 8) & 1 == 1).to_string();
        }
        let mut words = data.as_chunks::<2>().0[offset..][..self.request.count.into()].to_vec();
        if matches!(self.order, Order::Cdab | Order::Dcba) && self.kind != Kind::String {
            words.reverse();
        }
        if matches!(self.order, Order::Badc | Order::Dcba) {
            words.iter_mut().for_each(|word| word.reverse());
        }
        let bytes = words.as_flattened();
        let bits = bytes
            .iter()
            .fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let value = match self.kind {
            Kind::Bool => Value::from(self.bit.map_or(bits, |bit| bits >> bit & 1) != 0),
            Kind::U16 | Kind::U32 | Kind::U64 => bits.into(),
            Kind::I16 => (bits as i16).into(),
            Kind::I32 => (bits as i32).into(),
            Kind::I64 => (bits as i64).into(),
            Kind::F32 => single(f32::from_bits(bits as u32)),
            Kind::F64 => double(f64::from_bits(bits)),
            Kind::String => {
                let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
                return str::from_utf8(text).map_or_else(
                    |_| format!(r#"{{"bytes":{}}}"#, binary(bytes)),
                    |it| Value::from(it).to_string(),
                );
            }
        };
        let json = value.to_string();
        match (self.scale, Decimal::parse(&json)) {
            (Some(scale), Some(number)) => number.times(scale).to_string(),
            _ => json,
        }
    }

    pub fn object(&self, value_json: &str) -> String {
        let unit = (self.unit.as_deref()).map(|it| format!(r#""unit":{},"#, Value::from(it)));
        format!(r#"{{{}"value":{value_json}}}"#, unit.unwrap_or_default())
    }
}

/// Digits and a power of ten, so that 123 at a scale of 0.1 is 12.3 and not 12.300000000000001.
#[derive(Clone, Copy)]
struct Decimal(i128, i32);

impl Decimal {
    fn parse(text: &str) -> Option<Self> {
        let (digits, power) = text.split_once('e').unwrap_or((text, "0"));
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let power = power.parse::<i32>().ok()? - fraction.len() as i32;
        Some(Self(format!("{whole}{fraction}").parse().ok()?, power).shortened())
    }

    fn shortened(self) -> Self {
        match self {
            Self(0, _) => Self(0, 0),
            Self(digits, power) if digits % 10 == 0 => Self(digits / 10, power + 1).shortened(),
            short => short,
        }
    }

    /// It cannot overflow: a value has up to 20 digits, and a scale 17.
    fn times(self, other: Self) -> Self {
        Self(self.0 * other.0, self.1 + other.1).shortened()
    }
}

impl std::fmt::Display for Decimal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self(digits, power), places) = (*self, self.1.unsigned_abs() as usize);
        match power {
            0..=20 => write!(f, "{digits}{}", "0".repeat(places)),
            -20..0 => {
                let padded = format!("{:01$}", digits.unsigned_abs(), places + 1);
                let (whole, fraction) = padded.split_at(padded.len() - places);
                write!(f, "{}{whole}.{fraction}", if digits < 0 { "-" } else { "" })
            }
            _ => write!(f, "{digits}e{power}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(keys: &str, data: &[u8]) -> Result<String> {
        let keys = toml::from_str(&format!("name = 'p'\ntable = 'input'\naddress = 9\n{keys}"))?;
        let point = Point::new(keys, 1, Order::Abcd)?;
        Ok(point.value(point.request, data))
    }

    #[test]
    fn a_scale_adds_no_digits_of_its_own_and_loses_none() {
        for (keys, data, scaled) in [
            ("scale = 0.1", &[0, 123][..], "12.3"),
            ("scale = 0.001\ntype = 'i16'", &[255, 251], "-0.005"),
            ("scale = 0.1", &[0, 0], "0"),
            ("scale = 100", &[0, 30], "3000"),
            (
                "scale = 0.01\ntype = 'u64'",
                &[255; 8],
                "184467440737095516.15",
            ),
            ("scale = 3\ntype = 'f32'", &0.1f32.to_be_bytes(), "0.3"),
            ("scale = 2\ntype = 'f64'", &1e300f64.to_be_bytes(), "2e300"),
            (
                "scale = 2\ntype = 'f32'",
                &f32::NAN.to_be_bytes(),
                "\"NaN\"",
            ),
        ] {
            assert_eq!(value(keys, data).unwrap(), scaled, "{keys}");
        }
    }
}
