//! Conditions that the zone cannot see for itself, which other parts of the gateway set and clear.

use std::collections::BTreeMap;

use itertools::Itertools;
use parking_lot::Mutex;

use super::Alert;

/// Each message, by its alert's code and by what it is about.
#[derive(Default)]
pub struct Outside(Mutex<BTreeMap<(&'static str, &'static str), String>>);

impl Outside {
    /// Raises a condition, or with no message clears it.
    pub fn set(&self, code: &'static str, about: &'static str, message: Option<String>) {
        match message {
            Some(message) => self.0.lock().insert((code, about), message),
            None => self.0.lock().remove(&(code, about)),
        };
    }

    /// Tells how it is with the port that `key` names in `bsfg.toml`.
    pub fn set_listening(&self, key: &'static str, failure: Option<&anyhow::Error>) {
        let message = failure.map(|failure| {
            format!(
                "the gateway is waiting for its port: {failure:#}; bring that address up, free the port, or correct `{key}` in bsfg.toml"
            )
        });
        self.set("listen_failed", key, message);
    }

    /// One for each code.
    pub(super) fn alerts(&self) -> Vec<Alert> {
        let conditions = self.0.lock();
        let by_code = conditions.iter().chunk_by(|((code, _), _)| *code);
        let alerts = by_code.into_iter().map(|(code, same)| {
            let message = same.map(|(_, message)| message).join("; and ");
            Alert::condition(code, "", None, message)
        });
        alerts.collect()
    }
}
