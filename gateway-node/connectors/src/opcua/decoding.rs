//! Decoding notifications so that text which is not UTF-8, as a PLC may have, costs no other value.

use std::io::Read;

use opcua_types::generated::types::GeneratedTypeLoader;
use opcua_types::type_loader::{ByteStringBody, FallbackTypeLoader};
use opcua_types::{
    BinaryDecodable, Context, ContextOwned, DataChangeNotification, DataValue, DecodingOptions,
    DynEncodable, EncodingResult, Error, EventNotificationList, MonitoredItemNotification, NodeId,
    ObjectId, TypeLoader, TypeLoaderCollection, TypeLoaderPriority, VariantScalarTypeId,
};

use super::channel::MESSAGE_BYTES_MAX;

/// More than a fact can hold.
const ARRAY_LENGTH_MAX: usize = 1 << 20;
/// The bits of a variant's first byte that have its type.
const TYPE_BITS: u8 = 0x3f;

pub fn context() -> ContextOwned {
    let mut loaders = TypeLoaderCollection::new_empty();
    loaders.add_type_loader(Notifications);
    loaders.add_type_loader(GeneratedTypeLoader);
    loaders.add_type_loader(FallbackTypeLoader);
    let options = DecodingOptions {
        max_message_size: MESSAGE_BYTES_MAX,
        max_string_length: MESSAGE_BYTES_MAX,
        max_byte_string_length: MESSAGE_BYTES_MAX,
        max_array_length: ARRAY_LENGTH_MAX,
        ..Default::default()
    };
    ContextOwned::new(Default::default(), loaders, options)
}

/// A notification that cannot be decoded is left as bytes.
struct Notifications;

impl TypeLoader for Notifications {
    fn load_from_binary(
        &self,
        encoding: &NodeId,
        stream: &mut dyn Read,
        context: &Context<'_>,
        length: Option<usize>,
    ) -> Option<EncodingResult<Box<dyn DynEncodable>>> {
        let has_values = match encoding.as_object_id().ok()? {
            ObjectId::DataChangeNotification_Encoding_DefaultBinary => true,
            ObjectId::EventNotificationList_Encoding_DefaultBinary => false,
            _ => return None,
        };
        let mut bytes = Vec::new();
        if let Err(error) = stream.take(length? as u64).read_to_end(&mut bytes) {
            return Some(Err(error.into()));
        }
        let decoded = match has_values {
            true => values(&bytes, context).map(boxed),
            false => EventNotificationList::decode(&mut &bytes[..], context).map(boxed),
        };
        let raw = |_| boxed(ByteStringBody::new(bytes.into(), encoding.clone()));
        Some(Ok(decoded.unwrap_or_else(raw)))
    }

    fn priority(&self) -> TypeLoaderPriority {
        TypeLoaderPriority::Core
    }
}

fn boxed(it: impl DynEncodable) -> Box<dyn DynEncodable> {
    Box::new(it)
}

fn values(mut rest: &[u8], context: &Context<'_>) -> EncodingResult<DataChangeNotification> {
    let items = (0..i32::decode(&mut rest, context)?).map(|_| {
        Ok(MonitoredItemNotification {
            client_handle: u32::decode(&mut rest, context)?,
            value: value(&mut rest, context)?,
        })
    });
    Ok(DataChangeNotification {
        monitored_items: Some(items.collect::<Result<_, Error>>()?),
        diagnostic_infos: None,
    })
}

/// A String and a ByteString differ only in the number of their type.
fn value(rest: &mut &[u8], context: &Context<'_>) -> EncodingResult<DataValue> {
    let start = *rest;
    DataValue::decode(rest, context).or_else(|error| match start {
        [fields, kind, after @ ..] if kind & TYPE_BITS == VariantScalarTypeId::String as u8 => {
            let retyped = [
                *fields,
                kind & !TYPE_BITS | VariantScalarTypeId::ByteString as u8,
            ];
            *rest = after;
            DataValue::decode(&mut retyped.chain(rest), context)
        }
        _ => Err(error),
    })
}
