//! What a zone knows of its connectors: how they are, how far they have got, and what they could
//! not carry. Their processes are elsewhere, and use the API.

mod health;
mod marks;
mod rejected;
mod reports;

use std::collections::HashMap;
use std::fmt;

use bsfg_base::{AlertCode, Code, Refusal};
use bsfg_core::table::Rows;
use bsfg_core::zone::state::CONSUMER_BYTES_MAX;
use bsfg_store::table::encode;
use parking_lot::{Condvar, Mutex};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use self::rejected::{Kept, Rejected};
use self::reports::Live;
pub use self::reports::{Orders, Report};
use crate::incident::{self, Extras};
use crate::rows::RowKind;
use crate::{Zone, audit};

/// What a connector says is cut to this, since it goes into alerts.
const TEXT_BYTES_MAX: usize = 1024;

/// A connector's name, which is its owner's own.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name {
    /// A remote client, or else empty.
    owner: String,
    name: String,
}

/// What is stored of a connector, from its first report until it is forgotten.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Row {
    kind: String,
    is_output: bool,
    stream: String,
    /// One that is taken out of `bsfg.toml` is not missed.
    was_configured: bool,
    /// Changes with its marks.
    revision: u64,
    mark_bytes: u64,
}

#[derive(Default)]
pub(crate) struct Connectors {
    live: Mutex<HashMap<Name, Live>>,
    /// Tells of the outcomes of retries, in `live`.
    answered: Condvar,
    /// Held while their rows change.
    writing: Mutex<()>,
}

impl Name {
    pub fn new(owner: Option<&str>, name: &str) -> Result<Self, Refusal> {
        if !(1..=CONSUMER_BYTES_MAX).contains(&name.len()) {
            let why = format!("a connector's name is 1 to {CONSUMER_BYTES_MAX} bytes");
            return Err(Refusal::new(Code::InvalidConfig, why));
        }
        Ok(Self {
            owner: owner.unwrap_or_default().into(),
            name: name.into(),
        })
    }

    fn local(name: &str) -> Self {
        Self {
            owner: String::new(),
            name: name.into(),
        }
    }

    /// The start of the keys that share its limits: all of a remote client's, or else its own.
    fn allowance(&self, kind: RowKind) -> Vec<u8> {
        match &*self.owner {
            "" => encode(&(kind, self)),
            client => encode(&(kind, client)),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.owner {
            "" => f.write_str(&self.name),
            client => write!(f, "{client}/{}", self.name),
        }
    }
}

impl Zone {
    fn connector_row(&self, name: &Name) -> Result<Row, Refusal> {
        let rows = decoded::<Name, Row>(self.rows(), &encode(&(RowKind::Connector, name)));
        let absent = || Refusal::new(Code::HistoryMismatch, "the connector has been forgotten");
        Ok(rows.into_iter().next().ok_or_else(absent)?.1)
    }

    /// Raises an alert that shows the latest loss and stays until it is acknowledged. The audit
    /// stream gets each.
    pub fn note_loss(&self, name: &Name, what: &str) -> Result<(), Refusal> {
        let (stream, what) = (self.connector_row(name)?.stream, brief(what));
        let object = json!({"connector": name.to_string(), "stream": stream, "what": what});
        audit::Change::new("messages_lost", "connector", &object).store(&self.table)?;
        let headline = format!("connector {:?} reports a loss", name.to_string());
        let report = incident::Report::new(AlertCode::LostAtEdge, &stream, None, headline);
        let extras = Extras {
            remedy: Some(what),
            flows: None,
        };
        Ok(self
            .table
            .commit(&report.with(extras).stage(&self.table)?)?)
    }

    /// Ends the alerts about a connector, and discards its marks.
    pub fn forget_connector(&self, shown: &str, force: bool, by: &str) -> Result<(), Refusal> {
        let known = decoded::<Name, Row>(self.rows(), &encode(&RowKind::Connector));
        let Some((name, _)) = known.iter().find(|(name, _)| name.to_string() == shown) else {
            let why = format!("no connector {shown:?}; `bsfg connector list` names them");
            return Err(Refusal::new(Code::NotFound, why));
        };
        if self.rejected().iter().any(|kept| kept.connector == *name) {
            let why = format!("{shown:?} has messages in quarantine; retry or drop them first");
            return Err(Refusal::new(Code::NeedsForce, why));
        }
        let is_alive = (self.connectors.live.lock().get(name)).is_some_and(Live::is_alive);
        if !force && (is_alive || self.is_configured(name)) {
            let why = format!(
                "{shown:?} is in use, and would start again from the beginning; use --force"
            );
            return Err(Refusal::new(Code::NeedsForce, why));
        }
        self.audited(
            ("connector_forgotten", by),
            json!({"connector": shown}),
            |_| {
                let _writing = self.connectors.writing.lock();
                self.remove_rows(&encode(&(RowKind::Mark, name)))?;
                self.table
                    .store(&encode(&(RowKind::Connector, name)), &[])?;
                self.connectors.live.lock().remove(name);
                Ok(())
            },
        )
    }

    fn is_configured(&self, name: &Name) -> bool {
        let config = &self.layout().config;
        name.owner.is_empty() && config.connectors().any(|(it, _)| it.name == name.name)
    }

    /// Durably removes the rows whose keys start so.
    fn remove_rows(&self, prefix: &[u8]) -> Result<(), Refusal> {
        let mut keys = Vec::new();
        (self.rows()).scan(prefix, &mut |key, _| keys.push(key.to_vec()));
        self.store_rows(keys.into_iter().map(|key| (key, &[][..])))
    }

    fn store_rows(
        &self,
        rows: impl IntoIterator<Item = (Vec<u8>, impl AsRef<[u8]>)>,
    ) -> Result<(), Refusal> {
        let staged = rows
            .into_iter()
            .map(|(key, value)| self.table.put(&key, value.as_ref()));
        let rounds: Vec<_> = staged.collect::<Result<_, _>>()?;
        Ok(rounds
            .iter()
            .try_for_each(|round| self.table.commit(round))?)
    }
}

/// The rows whose keys start with `prefix`, each key without its kind.
fn decoded<K: DeserializeOwned, V: DeserializeOwned>(
    rows: &dyn Rows,
    prefix: &[u8],
) -> Vec<(K, V)> {
    let mut all = Vec::new();
    rows.scan(prefix, &mut |key, value| {
        all.extend((postcard::from_bytes(&key[1..]).ok()).zip(postcard::from_bytes(value).ok()));
    });
    all
}

fn brief(text: &str) -> String {
    text[..text.floor_char_boundary(TEXT_BYTES_MAX)].into()
}
