//! The parts of Sparkplug B's payload that are read, by their field numbers in the specification.
//!
//! Its `oneof`s are plain fields here, which is the same on the wire.

use prost::Message;

#[derive(Message)]
pub struct Payload {
    #[prost(uint64, optional, tag = 1)]
    pub timestamp: Option<u64>,
    #[prost(message, repeated, tag = 2)]
    pub metrics: Vec<Metric>,
    #[prost(uint64, optional, tag = 3)]
    pub seq: Option<u64>,
    #[prost(string, optional, tag = 4)]
    pub uuid: Option<String>,
}

#[derive(Message)]
pub struct Metric {
    #[prost(string, optional, tag = 1)]
    pub name: Option<String>,
    #[prost(uint64, optional, tag = 2)]
    pub alias: Option<u64>,
    #[prost(uint64, optional, tag = 3)]
    pub timestamp: Option<u64>,
    #[prost(uint32, optional, tag = 4)]
    pub datatype: Option<u32>,
    #[prost(bool, optional, tag = 5)]
    pub is_historical: Option<bool>,
    #[prost(bool, optional, tag = 7)]
    pub is_null: Option<bool>,
    #[prost(message, optional, tag = 9)]
    pub properties: Option<Properties>,
    #[prost(uint32, optional, tag = 10)]
    pub int_value: Option<u32>,
    #[prost(uint64, optional, tag = 11)]
    pub long_value: Option<u64>,
    #[prost(float, optional, tag = 12)]
    pub float_value: Option<f32>,
    #[prost(double, optional, tag = 13)]
    pub double_value: Option<f64>,
    #[prost(bool, optional, tag = 14)]
    pub boolean_value: Option<bool>,
    #[prost(bytes = "vec", optional, tag = 15)]
    pub string_value: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = 16)]
    pub bytes_value: Option<Vec<u8>>,
    #[prost(message, optional, boxed, tag = 17)]
    pub dataset_value: Option<Box<DataSet>>,
    #[prost(message, optional, tag = 18)]
    pub template_value: Option<Template>,
}

#[derive(Message)]
pub struct Properties {
    #[prost(string, repeated, tag = 1)]
    pub keys: Vec<String>,
    #[prost(message, repeated, tag = 2)]
    pub values: Vec<Property>,
}

#[derive(Message)]
pub struct Property {
    #[prost(uint32, optional, tag = 3)]
    pub int_value: Option<u32>,
    #[prost(uint64, optional, tag = 4)]
    pub long_value: Option<u64>,
    #[prost(bytes = "vec", optional, tag = 8)]
    pub string_value: Option<Vec<u8>>,
}

#[derive(Message)]
pub struct Template {
    #[prost(message, repeated, tag = 2)]
    pub metrics: Vec<Metric>,
    #[prost(bool, optional, tag = 5)]
    pub is_definition: Option<bool>,
}

#[derive(Message)]
pub struct DataSet {
    #[prost(string, repeated, tag = 2)]
    pub columns: Vec<String>,
    #[prost(uint32, repeated, tag = 3)]
    pub types: Vec<u32>,
    #[prost(message, repeated, tag = 4)]
    pub rows: Vec<Row>,
}

#[derive(Message)]
pub struct Row {
    #[prost(message, repeated, tag = 1)]
    pub elements: Vec<Element>,
}

#[derive(Message)]
pub struct Element {
    #[prost(uint32, optional, tag = 1)]
    pub int_value: Option<u32>,
    #[prost(uint64, optional, tag = 2)]
    pub long_value: Option<u64>,
    #[prost(float, optional, tag = 3)]
    pub float_value: Option<f32>,
    #[prost(double, optional, tag = 4)]
    pub double_value: Option<f64>,
    #[prost(bool, optional, tag = 5)]
    pub boolean_value: Option<bool>,
    #[prost(bytes = "vec", optional, tag = 6)]
    pub string_value: Option<Vec<u8>>,
}
