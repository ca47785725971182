//! A fact as the page is given it: the fields of its line, with the object as bounded text.

use std::collections::BTreeMap;

use anyhow::Result;
use bsfg_client::LineWriter;
use bsfg_proto::StoredFactView;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

const OBJECT_CHARS_MAX: usize = 4000;

#[derive(Clone, Serialize)]
pub struct ShownFact(BTreeMap<String, Box<RawValue>>);

impl ShownFact {
    /// The object goes as text, or the browser would round its numbers.
    pub fn from_json(json: &str) -> Result<Self> {
        let mut fact = Self(serde_json::from_str(json)?);
        let object = fact.0.remove("object").unwrap_or_default();
        let mut chars = object.get().chars();
        let start: String = chars.by_ref().take(OBJECT_CHARS_MAX).collect();
        Ok(fact
            .with("object", start)
            .with("object_chars_cut", chars.count()))
    }

    pub fn stored(stored: &StoredFactView<'_>, stream: &str) -> Result<Self> {
        let mut line = String::new();
        LineWriter::default().write(&mut line, stored)?;
        Ok(Self::from_json(&line)?.with("stream", stream))
    }

    pub fn with(mut self, name: &str, value: impl Serialize) -> Self {
        let value = to_raw_value(&value).expect("plain data");
        self.0.insert(name.into(), value);
        self
    }
}

/// The start of a list, and how long the whole is.
#[derive(Serialize)]
pub struct Part<T> {
    pub shown: Vec<T>,
    pub total: usize,
}

impl<T> Part<T> {
    pub fn of<U>(all: Vec<U>, most: usize, show: impl FnMut(U) -> Result<T>) -> Result<Self> {
        Ok(Self {
            total: all.len(),
            shown: all
                .into_iter()
                .take(most)
                .map(show)
                .collect::<Result<_>>()?,
        })
    }
}
