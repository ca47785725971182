//! The fact: a borrowed, validated view of its one binary encoding.
//!
//! A [`Draft`] or a JSON [`mod@line`] becomes a [`Fact`] in memory that the caller
//! lends. `docs/reference/fact-format.md` gives the bytes.
//!
//! ```
//! use bsfg_core::fact::{Draft, Fact};
//!
//! let mut draft = Draft::new("m-1", "batch:B1", "weighed", r#"{ "kg": 1.10, "by": "ann" }"#);
//! draft.from_zone = Some("PlantA");
//! draft.to_zone = Some("Enterprise");
//! let mut out = [0; 128];
//! let fact = draft.encode(&mut out, &mut [])?;
//! assert_eq!(fact.object_json(), r#"{"by":"ann","kg":1.10}"#);
//! assert_eq!(Fact::decode(fact.as_bytes())?, fact);
//! # Ok::<(), bsfg_core::fact::FactError>(())
//! ```

mod digest;
mod draft;
mod error;
mod json;
pub mod line;
mod view;
pub(crate) mod wire;

pub use digest::Digest;
pub use draft::Draft;
pub use error::FactError;
pub use view::Fact;

/// The most bytes in an encoded fact.
pub const FACT_BYTES_MAX: usize = 256 * 1024;
/// The most bytes in a zone's name.
pub const ZONE_BYTES_MAX: usize = 128;
/// The most bytes in an id, a subject, a predicate or `appended_by`.
pub const ID_BYTES_MAX: usize = 512;
/// The most levels of arrays and objects in a fact's object.
pub const NESTING_LEVELS_MAX: usize = 64;
/// The most labels on a fact.
pub const LABELS_MAX: usize = 32;
/// The most artifacts on a fact.
pub const ARTIFACTS_MAX: usize = 32;
