//! `[[inputs]]` and `[[outputs]]`. The zone knows their common keys, and each kind checks the rest.

use bsfg_base::names::DEFAULT_STREAM;
use serde::Deserialize;

use super::Config;

const NAME_BYTES_MAX: usize = 64;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "toml::Table")]
pub struct Connector {
    pub name: String,
    pub kind: String,
    pub stream: String,
    /// Every key, those above included.
    pub keys: toml::Table,
}

impl TryFrom<toml::Table> for Connector {
    type Error = String;

    fn try_from(keys: toml::Table) -> Result<Self, String> {
        let text = |key: &str| {
            let text = keys.get(key).and_then(toml::Value::as_str);
            text.map(String::from)
                .ok_or(format!("a connector needs `{key}`, as text"))
        };
        let name = text("name")?;
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if !(1..=NAME_BYTES_MAX).contains(&name.len()) || !name.chars().all(is_allowed) {
            return Err(format!(
                "{name:?} is not a connector's name: use 1 to {NAME_BYTES_MAX} of A-Z, a-z, 0-9, ., _ and -"
            ));
        }
        Ok(Self {
            name,
            kind: text("kind")?,
            stream: match keys.contains_key("stream") {
                true => text("stream")?,
                false => DEFAULT_STREAM.into(),
            },
            keys,
        })
    }
}

impl Connector {
    /// A file with only this connector in it, as `bsfg connector run` reads.
    pub fn to_toml(&self, is_output: bool) -> String {
        let list = if is_output { "outputs" } else { "inputs" };
        toml::Table::from_iter([(list.into(), vec![self.keys.clone()].into())]).to_string()
    }
}

impl Config {
    /// Each with whether it is an output.
    pub fn connectors(&self) -> impl Iterator<Item = (&Connector, bool)> {
        let inputs = self.inputs.iter().map(|input| (input, false));
        inputs.chain(self.outputs.iter().map(|output| (output, true)))
    }
}
