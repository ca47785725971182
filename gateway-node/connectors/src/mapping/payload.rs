//! A message's bytes, and the JSON that stands for them.

use base64::prelude::{BASE64_STANDARD, Engine};
use bsfg_base::Code;
use bsfg_client::proto::Refusal;
use bsfg_core::fact::FACT_BYTES_MAX;
use bsfg_core::fact::line::Quoted;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

const TEXT: &str = "text/plain";
const BASE64: &str = "application/octet-stream;base64";

#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "Spelt", try_from = "Spelt")]
pub struct Payload(pub Bytes);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Spelt {
    Payload(String),
    PayloadBase64(String),
}

/// A fact's object.
pub struct Object {
    pub json: String,
    pub media_type: Option<&'static str>,
    pub(super) why_not_json: Option<String>,
}

impl Payload {
    /// JSON as it is, and anything else as by [`exact`](Self::exact).
    pub fn object(&self) -> Result<Object, Refusal> {
        self.check_size()?;
        // A program in C may send its string's terminator too.
        let text = str::from_utf8(&self.0)
            .map(|it| it.trim_start_matches('\u{feff}').trim_end_matches('\0'));
        let why = match text.map(serde_json::from_str::<&RawValue>) {
            Ok(Ok(json)) => {
                return Ok(Object {
                    json: json.get().into(),
                    media_type: None,
                    why_not_json: None,
                });
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it is not UTF-8".into(),
        };
        Ok(Object {
            why_not_json: Some(why),
            ..self.exact()?
        })
    }

    /// A string from which the same bytes can be had again.
    pub fn exact(&self) -> Result<Object, Refusal> {
        self.check_size()?;
        let text = str::from_utf8(&self.0)
            .ok()
            .map(|text| Quoted(text).to_string());
        // Escapes can make text longer than its base64.
        let (json, media_type) = match text.filter(|json| json.len() <= FACT_BYTES_MAX) {
            Some(json) => (json, TEXT),
            None => (format!("\"{}\"", BASE64_STANDARD.encode(&self.0)), BASE64),
        };
        Ok(Object {
            json,
            media_type: Some(media_type),
            why_not_json: None,
        })
    }

    /// The bytes that an object stands for, if it is a string of one of our two media types.
    pub fn of_exact(json: &str, media_type: Option<&str>) -> Option<Self> {
        let text: String = serde_json::from_str(json).ok()?;
        match media_type? {
            TEXT => Spelt::Payload(text).try_into().ok(),
            BASE64 => Spelt::PayloadBase64(text).try_into().ok(),
            _ => None,
        }
    }

    fn check_size(&self) -> Result<(), Refusal> {
        match self.0.len() {
            ..=FACT_BYTES_MAX => Ok(()),
            _ => Err(Refusal::new(
                Code::TooLarge,
                format!("the payload exceeds {FACT_BYTES_MAX} bytes"),
            )),
        }
    }
}

impl From<Payload> for Spelt {
    fn from(Payload(bytes): Payload) -> Self {
        match str::from_utf8(&bytes) {
            Ok(text) => Self::Payload(text.into()),
            Err(_) => Self::PayloadBase64(BASE64_STANDARD.encode(bytes)),
        }
    }
}

impl TryFrom<Spelt> for Payload {
    type Error = base64::DecodeError;

    fn try_from(spelt: Spelt) -> Result<Self, Self::Error> {
        Ok(Self(match spelt {
            Spelt::Payload(text) => text.into(),
            Spelt::PayloadBase64(text) => BASE64_STANDARD.decode(text)?.into(),
        }))
    }
}
