//! Every kind of connector, and reading them from a file.

use std::collections::HashSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bsfg_base::names::DEFAULT_STREAM;
use bsfg_client::proto::Filter;
use serde::Deserialize;
use toml::{Table, Value};

use crate::keys::{self, Flags, Keys};
use crate::runtime::{Connector, Identity, Reading, Work, input, output};
use crate::{exec, folder, http, modbus, mqtt, opcua, postgres};

fn source(name: &str, kind: &str, keys: &mut Keys) -> Result<Box<dyn Work>> {
    Ok(match kind {
        "exec" => input(exec::Lines::new(keys.parse()?)?),
        "folder" => input(folder::Watch::new(keys)?),
        "modbus" => input(modbus::Poller::new(name, keys)?),
        "mqtt" => input(mqtt::inbound::Subscriber::new(keys.parse()?)?),
        "opcua" => input(opcua::Client::new(name, keys.parse()?)?),
        "sparkplug" => input(mqtt::sparkplug::Host::new(name, keys.parse()?)?),
        "sql" => input(postgres::Query::new(keys.parse()?)?),
        _ => bail!(
            "an input's kind is exec, folder, modbus, mqtt, opcua, sparkplug or sql, and not {kind:?}"
        ),
    })
}

fn sink(kind: &str, keys: &mut Keys) -> Result<Box<dyn Work>> {
    let reading = reading(keys)?;
    Ok(match kind {
        "exec" => output(keys.parse::<exec::Pages>()?, reading),
        "folder" => output(keys.parse::<folder::Archive>()?, reading),
        "http" => output(http::Endpoint::new(keys.parse()?)?, reading),
        "mqtt" => output(mqtt::outbound::Publisher::new(keys.parse()?)?, reading),
        "postgres" => output(postgres::Table::new(keys.parse()?)?, reading),
        _ => bail!("an output's kind is exec, folder, http, mqtt or postgres, and not {kind:?}"),
    })
}

/// The other keys are the zone's, so that its own `bsfg.toml` will do.
#[derive(Deserialize)]
struct File {
    #[serde(default)]
    inputs: Vec<Table>,
    #[serde(default)]
    outputs: Vec<Table>,
}

impl File {
    fn parse(text: &str) -> Result<Self> {
        toml::from_str(text).map_err(|error| {
            let line = error
                .span()
                .map_or(0, |span| text[..span.start].matches('\n').count())
                + 1;
            let is_path = |text: &str| text.contains('"') && text.contains('\\');
            let advice = match text.lines().nth(line - 1).is_some_and(is_path) {
                true => format!("; {}", keys::PATH_ADVICE),
                false => String::new(),
            };
            anyhow!("line {line}: {}{advice}", error.message())
        })
    }
}

/// The connectors in a TOML file, or only the one that is `wanted`: at least one. It opens no file.
pub fn configured(text: &str, wanted: Option<&str>) -> Result<Vec<Connector>> {
    let file = File::parse(text)?;
    let inputs = file.inputs.into_iter().map(|table| (table, false));
    let (mut all, mut names) = (Vec::new(), HashSet::new());
    for (table, is_output) in inputs.chain(file.outputs.into_iter().map(|table| (table, true))) {
        let mut keys = Keys {
            table,
            flags: Flags::default(),
        };
        let name: String = keys.take("name")?.context("a connector needs `name`")?;
        ensure!(
            names.insert(name.clone()),
            "there are two connectors called {name:?}"
        );
        if wanted.is_none_or(|wanted| wanted == name) {
            let place = format!("{} {name:?}", if is_output { "output" } else { "input" });
            all.push(connector(name, is_output, keys).context(place)?);
        }
    }
    match wanted {
        Some(name) if all.is_empty() => bail!("it has no connector {name:?}"),
        None if all.is_empty() => bail!("it has no [[inputs]] or [[outputs]]"),
        _ => Ok(all),
    }
}

/// What an `opcua` input's server has under `place`, as lines of TOML. The input need name no node yet.
pub async fn browse(text: &str, name: &str, place: &str) -> Result<String> {
    let has = |table: &Table, key, value| table.get(key).and_then(Value::as_str) == Some(value);
    let mut inputs = File::parse(text)?.inputs.into_iter();
    let mut table = inputs
        .find(|table| has(table, "name", name) && has(table, "kind", "opcua"))
        .with_context(|| {
            format!("there is no `opcua` input {name:?}, and no other kind can be browsed")
        })?;
    table.retain(|key, _| !["name", "kind", "stream", "silent_after", "nodes"].contains(&key));
    let mut keys = Keys {
        table,
        flags: Flags::default(),
    };
    let lines = opcua::browse(name, keys.parse()?, place).await;
    lines.map_err(|error| anyhow!(keys.flags.spell(&format!("{error:#}"))))
}

fn connector(name: String, is_output: bool, mut keys: Keys) -> Result<Connector> {
    let mut identity = Identity {
        name,
        is_output,
        kind: keys.take("kind")?.context("it needs `kind`")?,
        stream: keys.take("stream")?.unwrap_or(DEFAULT_STREAM.into()),
        silent_after: None,
    };
    let work = if is_output {
        sink(&identity.kind, &mut keys)
    } else {
        let time = keys
            .take::<String>("silent_after")?
            .map(|text| keys::duration(&text));
        identity.silent_after = time
            .transpose()
            .map_err(|why| anyhow!("silent_after: {why}"))?;
        source(&identity.name, &identity.kind, &mut keys)
    };
    let work = work.map_err(|error| anyhow!(keys.flags.spell(&format!("{error:#}"))))?;
    Ok(Connector::new(identity, work, keys.flags))
}

/// The keys that every output has.
fn reading(keys: &mut Keys) -> Result<Reading> {
    let mut filter = Filter::default();
    for (key, value) in keys.take::<Table>("filter")?.unwrap_or_default() {
        let list = match &*key {
            "from_zone" => &mut filter.from_zone,
            "to_zone" => &mut filter.to_zone,
            "subject" => &mut filter.subject,
            "predicate" => &mut filter.predicate,
            "label" => &mut filter.label,
            _ => bail!(
                "filter takes from_zone, to_zone, subject, predicate and label, and not `{key}`"
            ),
        };
        let values = value
            .as_array()
            .map_or(std::slice::from_ref(&value), Vec::as_slice);
        let texts: Option<Vec<_>> = values.iter().map(Value::as_str).collect();
        let texts = texts.filter(|texts| !texts.is_empty());
        let texts =
            texts.with_context(|| format!("filter.{key} takes text, or a list with some"))?;
        list.extend(texts.into_iter().map(String::from));
    }
    filter.to_terms().context("filter")?;
    let usual = Reading::default();
    Ok(Reading {
        filter: Some(filter),
        starts_now: match keys.take::<String>("start")?.as_deref() {
            None | Some("oldest") => false,
            Some("now") => true,
            Some(_) => bail!("start is \"oldest\" or \"now\""),
        },
        refusals_max: keys.take("refusals_max")?.unwrap_or(usual.refusals_max),
    })
}

impl Connector {
    /// For `bsfg mqtt in`.
    pub fn mqtt_in(options: mqtt::inbound::Options, stream: String) -> Result<Self> {
        let id = &options.client_id;
        let name = format!("mqtt-in-{}", &id[..id.floor_char_boundary(100)]);
        let work = input(mqtt::inbound::Subscriber::new(options)?);
        Ok(Self::new(
            mqtt_identity(name, false, stream),
            work,
            Flags::default(),
        ))
    }

    /// For `bsfg mqtt out`.
    pub fn mqtt_out(
        options: mqtt::outbound::Options,
        consumer: String,
        stream: String,
    ) -> Result<Self> {
        let work = output(mqtt::outbound::Publisher::new(options)?, Reading::default());
        Ok(Self::new(
            mqtt_identity(consumer, true, stream),
            work,
            Flags::default(),
        ))
    }
}

fn mqtt_identity(name: String, is_output: bool, stream: String) -> Identity {
    Identity {
        name,
        is_output,
        kind: "mqtt".into(),
        stream,
        silent_after: None,
    }
}
