//! The `mqtt` input and output, and the `sparkplug` input.

mod broker;
pub mod inbound;
mod message;
pub mod outbound;
mod oversize;
mod packet;
mod rejects;
mod session;
pub(crate) mod sparkplug;
mod topic;

/// The user property that names each zone which a message has been through.
const VIA: &str = "bsfg_via";

/// The labels that carry what a fact has no field for.
mod label {
    pub const TOPIC: &str = "mqtt_topic";
    pub const RETAIN: &str = "mqtt_retain";
    pub const PACKET: &str = "mqtt_packet";
    pub const BRIDGE: &str = "mqtt_bridge";
    pub const PROPERTIES: &str = "mqtt_properties";
    pub const VIA: &str = "mqtt_via";
}
