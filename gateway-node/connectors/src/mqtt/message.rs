//! An MQTT message, as it is kept and as a bridge carries it.

use bsfg_base::unix_ms;
use rumqttc::v5::mqttbytes::v5::{Publish, PublishProperties};
use serde::{Deserialize, Serialize};

use super::{VIA, topic};
use crate::mapping::Payload;

#[derive(Serialize, Deserialize)]
pub struct Message {
    pub received_at_unix_ms: u64,
    pub topic: String,
    #[serde(flatten)]
    pub payload: Payload,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retain: bool,
    #[serde(default, skip_serializing_if = "Properties::is_empty")]
    pub properties: Properties,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expiry_seconds: Option<u32>,
    /// The zones that it has been through.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub via: Vec<String>,
    /// 0 at QoS 0. A redelivery has the same.
    pub packet_id: u16,
    #[serde(skip, default = "is_retried")]
    pub is_redelivery: bool,
}

/// A message is read back only to be retried.
fn is_retried() -> bool {
    true
}

/// Those that a bridge passes on unchanged.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Properties {
    #[serde(skip_serializing_if = "Option::is_none")]
    payload_format: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    response_topic: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    correlation_data: Option<Payload>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    user: Vec<(String, String)>,
}

impl From<Publish> for Message {
    fn from(publish: Publish) -> Self {
        let given = publish.properties.unwrap_or_default();
        let (via, user): (Vec<_>, _) = given
            .user_properties
            .into_iter()
            .partition(|(name, _)| name == VIA);
        Self {
            received_at_unix_ms: unix_ms(),
            topic: String::from_utf8_lossy(&publish.topic).into(),
            payload: Payload(publish.payload),
            retain: publish.retain,
            properties: Properties {
                payload_format: given.payload_format_indicator,
                content_type: given.content_type,
                response_topic: given.response_topic,
                correlation_data: given.correlation_data.map(Payload),
                user,
            },
            expiry_seconds: given.message_expiry_interval,
            via: via.into_iter().map(|(_, zone)| zone).collect(),
            packet_id: publish.pkid,
            is_redelivery: publish.dup,
        }
    }
}

impl Properties {
    pub fn is_empty(&self) -> bool {
        self.payload_format.is_none()
            && self.content_type.is_none()
            && self.response_topic.is_none()
            && self.correlation_data.is_none()
            && self.user.is_empty()
    }

    /// Any client can write a label, so nothing is trusted to fit in a packet.
    pub fn into_packet(self, via: impl Iterator<Item = String>) -> Option<PublishProperties> {
        let user: Vec<_> = self
            .user
            .into_iter()
            .chain(via.map(|zone| (VIA.into(), zone)))
            .collect();
        let texts = (user.iter().flat_map(|(name, value)| [name, value]))
            .chain(&self.content_type)
            .chain(&self.response_topic);
        let is_valid = { texts }.all(|text| topic::is_sendable(text))
            && self.response_topic.as_deref().is_none_or(topic::is_plain)
            && self.payload_format <= Some(1)
            && (self.correlation_data.as_ref()).is_none_or(|it| it.0.len() <= u16::MAX.into());
        is_valid.then(|| PublishProperties {
            payload_format_indicator: self.payload_format,
            content_type: self.content_type,
            response_topic: self.response_topic,
            correlation_data: self.correlation_data.map(|it| it.0),
            user_properties: user,
            ..Default::default()
        })
    }
}
