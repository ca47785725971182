//! A connector's table in `bsfg.toml`. Its keys are a command's flags, so one parser reads both.

use std::any::TypeId;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::error::{ContextKind, ErrorKind};
use clap::{Args, Command};
use itertools::Itertools;
use serde::de::DeserializeOwned;
use toml::{Table, Value};

/// Between double quotes, TOML takes the `\t` of `C:\temp` for a tab.
pub const PATH_ADVICE: &str = r"a Windows path goes in single quotes, as in 'C:\Exports'";

pub struct Keys {
    pub table: Table,
    /// Those that the kind has.
    pub flags: Flags,
}

/// The long flags of a command, which its messages name.
#[derive(Default)]
pub struct Flags(Vec<String>);

impl Flags {
    /// Rewrites each flag in `text` as its key.
    pub fn spell(&self, text: &str) -> String {
        let longest_first = self
            .0
            .iter()
            .sorted_by_key(|flag| std::cmp::Reverse(flag.len()));
        longest_first.fold(text.into(), |text: String, flag| {
            text.replace(&format!("--{flag}"), &flag.replace('-', "_"))
        })
    }
}

impl Keys {
    /// Takes out a key that is no flag.
    pub fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        let value = self.table.remove(key).map(Value::try_into).transpose();
        value.map_err(|error: toml::de::Error| anyhow!("{key}: {}", error.message()))
    }

    /// Reads all the keys that are left.
    pub fn parse<T: Args>(&mut self) -> Result<T> {
        let command = T::augment_args(
            Command::new("")
                .no_binary_name(true)
                .disable_help_flag(true),
        );
        self.flags = Flags(
            command
                .get_arguments()
                .filter_map(|it| it.get_long().map(String::from))
                .collect(),
        );
        let mut words = Vec::new();
        for (key, value) in &self.table {
            let name = key.replace('_', "-");
            let flag = command
                .get_arguments()
                .find(|it| it.get_long() == Some(&name));
            let known = || {
                self.flags
                    .0
                    .iter()
                    .map(|flag| flag.replace('-', "_"))
                    .sorted()
                    .join(", ")
            };
            let flag =
                flag.with_context(|| format!("unknown key `{key}`; this kind takes {}", known()))?;
            let values = value
                .as_array()
                .map_or(std::slice::from_ref(value), Vec::as_slice);
            let is_path = flag.get_value_parser().type_id() == TypeId::of::<PathBuf>();
            for value in values {
                match (value, flag.get_action().takes_values()) {
                    (Value::Boolean(is_set), false) => {
                        words.extend(is_set.then(|| format!("--{name}")))
                    }
                    (_, false) => bail!("`{key}` is true or false"),
                    (Value::String(text), true) if is_path && text.contains(char::is_control) => {
                        bail!("`{key}` has a control character; {PATH_ADVICE}")
                    }
                    (Value::String(text), true) => words.push(format!("--{name}={text}")),
                    (Value::Integer(number), true) => words.push(format!("--{name}={number}")),
                    (_, true) => bail!("`{key}` takes text, in quotes"),
                }
            }
        }
        let parsed = command
            .try_get_matches_from(words)
            .and_then(|it| T::from_arg_matches(&it));
        parsed.map_err(|error| anyhow!(self.flags.spell(&explain(&error))))
    }
}

fn explain(error: &clap::Error) -> String {
    let flags = error
        .get(ContextKind::InvalidArg)
        .map(ToString::to_string)
        .unwrap_or_default();
    let flags = flags
        .split([' ', ','])
        .filter(|word| word.starts_with("--"))
        .join(", ");
    match (error.kind(), std::error::Error::source(error)) {
        (ErrorKind::MissingRequiredArgument, _) => format!("it needs {flags}"),
        (_, Some(cause)) => format!("{flags}: {cause}"),
        _ => {
            let text = error.to_string();
            let first = text.split("\n\n").next().unwrap_or_default();
            first
                .trim_start_matches("error: ")
                .split_whitespace()
                .join(" ")
        }
    }
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    // To the parser a capital M is a month, which nobody who types `5M` means.
    let duration = humantime::parse_duration(&text.to_lowercase()).ok();
    (duration.filter(|it| !it.is_zero() && *it < Duration::from_hours(24 * 3650)))
        .ok_or("write a duration like 500ms, 90s, 15min or 2h")
}
