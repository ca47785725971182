//! Adapters between an MQTT broker and a zone. Both are ordinary clients of the API.

mod broker;
pub mod inbound;
mod message;
pub mod outbound;
mod rejects;
mod retry;
