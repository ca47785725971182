//! One value or one event, from a notification or from history.

use opcua_types::{
    AttributeId, DataValue, EventFilter, NodeId, ObjectTypeId, SimpleAttributeOperand, StatusCode,
    Variant,
};
use serde_json::{Map, json};

use super::value::{self, Namespaces, Ticks};
use crate::equipment::hash;

/// Each with its key in the fact, the type that has it, and its path there.
const EVENT_FIELDS: [(&str, ObjectTypeId, &str); 15] = {
    use ObjectTypeId::{
        AcknowledgeableConditionType, AlarmConditionType, BaseEventType, ConditionType,
    };
    [
        ("time", BaseEventType, "Time"),
        ("event_type", BaseEventType, "EventType"),
        ("event_id", BaseEventType, "EventId"),
        ("source_node", BaseEventType, "SourceNode"),
        ("source", BaseEventType, "SourceName"),
        ("message", BaseEventType, "Message"),
        ("severity", BaseEventType, "Severity"),
        ("condition", ConditionType, "ConditionName"),
        ("enabled", ConditionType, "EnabledState/Id"),
        ("retain", ConditionType, "Retain"),
        ("comment", ConditionType, "Comment"),
        ("user", ConditionType, "ClientUserId"),
        (
            "acknowledged",
            AcknowledgeableConditionType,
            "AckedState/Id",
        ),
        (
            "confirmed",
            AcknowledgeableConditionType,
            "ConfirmedState/Id",
        ),
        ("active", AlarmConditionType, "ActiveState/Id"),
    ]
};

pub struct Sample {
    pub time: Ticks,
    /// Of all that it says, but its time.
    pub digest: u32,
    /// The members of its object, in JSON, but for `node` and `time`.
    pub members: String,
    /// 0 if its status is good, 1 if uncertain, and else bad. An event has 0.
    pub severity: u8,
    /// Whether the server has dropped some before this one.
    pub is_after_overflow: bool,
}

impl Sample {
    /// `now` stands in for a time that the server has left out.
    pub fn of_value(data: &DataValue, now: Ticks, namespaces: &Namespaces) -> Self {
        let status = data.status.unwrap_or(StatusCode::Good);
        let value = data.value.as_ref().unwrap_or(&Variant::Empty);
        let members = format!(
            r#""status":"{}","type":"{}","value":{}"#,
            value::status(status),
            value::type_name(value),
            namespaces.json(value)
        );
        let times = [data.source_timestamp, data.server_timestamp];
        Self {
            time: (times.into_iter().flatten().find_map(value::ticks)).unwrap_or(now),
            digest: hash(&members) as u32,
            members,
            severity: (status.bits() >> 30) as u8,
            is_after_overflow: status.overflow(),
        }
    }

    /// Absent for the event with which a server says that it has dropped others.
    pub fn of_event(fields: &[Variant], now: Ticks, namespaces: &Namespaces) -> Option<Self> {
        let overflow = NodeId::from(ObjectTypeId::EventQueueOverflowEventType);
        if matches!(fields.get(1), Some(Variant::NodeId(kind)) if **kind == overflow) {
            return None;
        }
        let time = match fields.first() {
            Some(Variant::DateTime(time)) => value::ticks(**time),
            _ => None,
        };
        // A field that an event lacks is null, or a bad status.
        let given = (EVENT_FIELDS.iter().zip(fields).skip(1))
            .filter(|(_, field)| !matches!(field, Variant::StatusCode(_)))
            .map(|((key, ..), field)| (key.to_string(), namespaces.json(field)));
        let mut object: Map<_, _> = given.filter(|(_, field)| !field.is_null()).collect();
        object.entry("message").or_insert(json!(null));
        let object = json!(object).to_string();
        let identity = fields
            .get(2)
            .filter(|id| matches!(id, Variant::ByteString(it) if !it.is_null_or_empty()));
        Some(Self {
            time: time.unwrap_or(now),
            // History may keep fewer of an event's fields.
            digest: hash(identity.map_or(object.clone(), |id| namespaces.json(id).to_string()))
                as u32,
            members: object[1..object.len() - 1].into(),
            severity: 0,
            is_after_overflow: false,
        })
    }
}

pub fn event_filter() -> EventFilter {
    let clauses = EVENT_FIELDS
        .iter()
        .map(|(_, owner, path)| SimpleAttributeOperand {
            type_definition_id: (*owner).into(),
            browse_path: Some(path.split('/').map(Into::into).collect()),
            attribute_id: AttributeId::Value as u32,
            index_range: Default::default(),
        });
    EventFilter {
        select_clauses: Some(clauses.collect()),
        where_clause: Default::default(),
    }
}
