//! A metric's value and quality, as JSON.

use serde_json::{Value, json};

use super::schema::{DataSet, Metric, Property};
use crate::equipment::{binary, double, single};

pub const BOOLEAN: u32 = 11;
const DATE_TIME: u32 = 13;
/// By their numbers.
const TYPES: [&str; 35] = [
    "Unknown",
    "Int8",
    "Int16",
    "Int32",
    "Int64",
    "UInt8",
    "UInt16",
    "UInt32",
    "UInt64",
    "Float",
    "Double",
    "Boolean",
    "String",
    "DateTime",
    "Text",
    "UUID",
    "DataSet",
    "Bytes",
    "File",
    "Template",
    "PropertySet",
    "PropertySetList",
    "Int8Array",
    "Int16Array",
    "Int32Array",
    "Int64Array",
    "UInt8Array",
    "UInt16Array",
    "UInt32Array",
    "UInt64Array",
    "FloatArray",
    "DoubleArray",
    "BooleanArray",
    "StringArray",
    "DateTimeArray",
];
/// From the number of an array's type to that of its elements'.
const ARRAY_OFFSET: u32 = 21;

impl Metric {
    /// With the name of its type.
    pub fn value(&self, datatype: u32) -> (Value, &'static str) {
        let name = TYPES.get(datatype as usize).unwrap_or(&TYPES[0]);
        // Libraries differ in which field has a UInt32, and in how far they extend a sign.
        let bits = self
            .long_value
            .or(self.int_value.map(|bits| match datatype {
                4 => bits as i32 as u64,
                _ => bits.into(),
            }));
        let value = match self {
            _ if self.is_null == Some(true) => Value::Null,
            _ if let Some(bits) = bits => integer(bits, datatype),
            Self {
                float_value: Some(it),
                ..
            } => single(*it),
            Self {
                double_value: Some(it),
                ..
            } => double(*it),
            Self {
                boolean_value: Some(it),
                ..
            } => json!(it),
            Self {
                string_value: Some(it),
                ..
            } => text(it),
            Self {
                dataset_value: Some(it),
                ..
            } => table(it),
            Self {
                bytes_value: Some(it),
                ..
            } => match array(it, datatype) {
                Some(elements) => elements.into(),
                None if datatype > ARRAY_OFFSET => return (binary(it), "Bytes"),
                None => binary(it),
            },
            _ => Value::Null,
        };
        (value, name)
    }

    pub fn status(&self) -> String {
        let quality = self.property("Quality");
        match quality.and_then(|it| it.int_value.or(it.long_value.map(|bits| bits as u32))) {
            None | Some(192) => "Good".into(),
            Some(0) => "Bad".into(),
            Some(500) => "Stale".into(),
            Some(code) => format!("Quality_{}", code.cast_signed()),
        }
    }

    pub fn unit(&self) -> Option<String> {
        let unit = self.property("engUnit")?.string_value.as_deref()?;
        Some(String::from_utf8_lossy(unit).into()).filter(|it: &String| !it.is_empty())
    }

    fn property(&self, key: &str) -> Option<&Property> {
        let properties = self.properties.as_ref()?;
        let index = properties
            .keys
            .iter()
            .position(|it| it.eq_ignore_ascii_case(key))?;
        properties.values.get(index)
    }
}

fn integer(bits: u64, datatype: u32) -> Value {
    match datatype {
        1 => json!(bits as i8),
        2 => json!(bits as i16),
        3 => json!(bits as i32),
        4 => json!(bits as i64),
        5 => json!(bits as u8),
        6 => json!(bits as u16),
        7 => json!(bits as u32),
        DATE_TIME => jiff::Timestamp::from_millisecond(bits as i64)
            .map_or(json!(bits), |it| it.to_string().into()),
        _ => json!(bits),
    }
}

fn text(bytes: &[u8]) -> Value {
    str::from_utf8(bytes).map_or_else(|_| json!({"bytes": binary(bytes)}), Value::from)
}

/// Numbers are packed with their lowest byte first.
fn array(bytes: &[u8], datatype: u32) -> Option<Vec<Value>> {
    let element = datatype.checked_sub(ARRAY_OFFSET)?;
    let width = match element {
        1 | 5 => 1,
        2 | 6 => 2,
        3 | 7 | 9 => 4,
        4 | 8 | 10 | DATE_TIME => 8,
        BOOLEAN => {
            let (count, bits) = bytes.split_first_chunk()?;
            let bit = |at: usize| Some(json!(bits.get(at / 8)? << (at % 8) & 0x80 != 0));
            return (0..u32::from_le_bytes(*count) as usize).map(bit).collect();
        }
        12 if bytes.is_empty() => return Some(Vec::new()),
        12 => {
            return Some(
                bytes
                    .strip_suffix(&[0])?
                    .split(|&it| it == 0)
                    .map(text)
                    .collect(),
            );
        }
        _ => return None,
    };
    let numbers = bytes.chunks(width).map(|bytes| {
        let bits = bytes
            .iter()
            .rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        match element {
            9 => single(f32::from_bits(bits as u32)),
            10 => double(f64::from_bits(bits)),
            _ => integer(bits, element),
        }
    });
    bytes.len().is_multiple_of(width).then(|| numbers.collect())
}

fn table(set: &DataSet) -> Value {
    let rows = set.rows.iter().map(|row| {
        let types = set.types.iter().copied().chain(std::iter::repeat(0));
        let cells = row.elements.iter().zip(types).map(|(it, datatype)| {
            let cell = Metric {
                int_value: it.int_value,
                long_value: it.long_value,
                float_value: it.float_value,
                double_value: it.double_value,
                boolean_value: it.boolean_value,
                string_value: it.string_value.clone(),
                ..Default::default()
            };
            cell.value(datatype).0
        });
        Value::from_iter(cells)
    });
    json!({"columns": set.columns, "rows": Value::from_iter(rows)})
}
