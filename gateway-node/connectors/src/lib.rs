//! Ways for facts to get in and out with no code: file formats and MQTT. They reach a zone only
//! through its API. Nothing in this crate is promised to other programs.

pub mod formats;
pub mod mqtt;
