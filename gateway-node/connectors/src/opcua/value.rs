//! OPC UA's values, times and statuses, as JSON.

use opcua_types::{
    Array, DateTime, ExtensionObject, Identifier, NodeId, StatusCode, SubStatusCode, Variant,
};
use serde_json::{Value, json};

use super::decoding;
use crate::equipment::{binary, double, single};

/// A time, in units of 100 ns since 1601.
pub type Ticks = i64;

pub const TICKS_PER_MS: Ticks = 10_000;
const UNIX_EPOCH: Ticks = 116_444_736_000_000_000;
/// As deep as the lists of an array are nested.
const DIMENSIONS_MAX: usize = 16;

/// Absent if it is null, or is otherwise no time at which something can have happened.
pub fn ticks(time: DateTime) -> Option<Ticks> {
    Some(time.checked_ticks()).filter(|ticks| (1..DateTime::endtimes_ticks()).contains(ticks))
}

pub fn unix_ms(time: Ticks) -> u64 {
    ((time - UNIX_EPOCH) / TICKS_PER_MS).try_into().unwrap_or(0)
}

pub fn time(time: Ticks) -> String {
    let nanoseconds = (i128::from(time) - i128::from(UNIX_EPOCH)) * 100;
    let time = jiff::Timestamp::from_nanosecond(nanoseconds);
    time.map_or("9999-12-31T23:59:59Z".into(), |it| it.to_string())
}

/// Without the bits that say how a value has travelled, so that history gives the same.
pub fn status(code: StatusCode) -> String {
    let bits = code.bits() & 0xffff_0000;
    match SubStatusCode::from_value(bits) {
        Some(known) => known.name().into(),
        None if code.is_good() => format!("Good_0x{bits:08X}"),
        None if code.is_uncertain() => format!("Uncertain_0x{bits:08X}"),
        None => format!("Bad_0x{bits:08X}"),
    }
}

/// An array's is that of its elements.
pub fn type_name(value: &Variant) -> String {
    (value.scalar_type_id()).map_or("Null".into(), |it| it.to_string())
}

/// A server's namespaces, by index.
#[derive(Default)]
pub struct Namespaces(pub Vec<String>);

impl Namespaces {
    /// With its namespace's URI, since an index may change when the server restarts.
    pub fn spell(&self, node: &NodeId) -> String {
        match self.0.get(usize::from(node.namespace)) {
            Some(uri) if node.namespace > 0 => spelt(uri, &node.identifier),
            _ => node.to_string(),
        }
    }

    pub fn json(&self, value: &Variant) -> Value {
        match value {
            Variant::Empty | Variant::DiagnosticInfo(_) => Value::Null,
            Variant::Boolean(it) => json!(it),
            Variant::SByte(it) => json!(it),
            Variant::Byte(it) => json!(it),
            Variant::Int16(it) => json!(it),
            Variant::UInt16(it) => json!(it),
            Variant::Int32(it) => json!(it),
            Variant::UInt32(it) => json!(it),
            Variant::Int64(it) => json!(it),
            Variant::UInt64(it) => json!(it),
            Variant::Float(it) => single(*it),
            Variant::Double(it) => double(*it),
            Variant::String(it) => json!(it.value()),
            Variant::DateTime(it) => time(it.checked_ticks()).into(),
            Variant::Guid(it) => it.to_string().into(),
            Variant::StatusCode(it) => status(*it).into(),
            Variant::ByteString(it) if it.is_null() => Value::Null,
            Variant::ByteString(it) => binary(it.as_ref()),
            Variant::XmlElement(it) => it.to_string().into(),
            Variant::QualifiedName(it) => json!(it.name.value()),
            Variant::LocalizedText(it) => json!(it.text.value()),
            Variant::NodeId(it) => self.spell(it).into(),
            Variant::ExpandedNodeId(it) => match it.namespace_uri.value() {
                Some(uri) => spelt(uri, &it.node_id.identifier).into(),
                None => self.spell(&it.node_id).into(),
            },
            Variant::ExtensionObject(it) => self.structure(it),
            Variant::Variant(it) => self.json(it),
            Variant::DataValue(it) => it.value.as_ref().map_or(Value::Null, |it| self.json(it)),
            Variant::Array(it) => self.array(it),
        }
    }

    fn array(&self, array: &Array) -> Value {
        let mut values: Vec<_> = array.values.iter().map(|it| self.json(it)).collect();
        let dimensions = array.dimensions.as_deref().unwrap_or_default();
        if dimensions.len() <= DIMENSIONS_MAX {
            for &length in dimensions.iter().skip(1).rev().filter(|&&it| it > 0) {
                values = values.chunks(length as usize).map(Value::from).collect();
            }
        }
        values.into()
    }

    /// Its own bytes, and the node that says how to read them.
    fn structure(&self, structure: &ExtensionObject) -> Value {
        let (mut bytes, context) = (Vec::new(), decoding::context());
        match &structure.body {
            Some(body) if body.encode_binary(&mut bytes, &context.context()).is_ok() => json!({
                "encoding": self.spell(&body.binary_type_id().node_id),
                "bytes": binary(&bytes),
            }),
            _ => Value::Null,
        }
    }
}

pub fn spelt(uri: &str, identifier: &Identifier) -> String {
    let uri = uri.replace('%', "%25").replace(';', "%3B");
    format!("nsu={uri};{identifier}")
}
