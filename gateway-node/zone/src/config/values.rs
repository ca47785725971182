//! How single values are spelt: addresses, sizes, durations and lists.

use std::net::SocketAddr;
use std::time::Duration;

use bytesize::ByteSize;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use toml::Value;

/// Checks the form of an address to dial. The host is resolved only when it is dialled.
pub fn check_address(address: &str) -> Result<(), String> {
    let in_host_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    let named = address.split_once(':').is_some_and(|(host, port)| {
        !host.is_empty() && host.chars().all(in_host_name) && port.parse::<u16>().is_ok()
    });
    if named || address.parse::<SocketAddr>().is_ok() {
        return Ok(());
    }
    Err(format!(
        "{address:?} is not an address: write HOST:PORT, or [IPV6]:PORT"
    ))
}

/// The `host:port` in a proxy's URL. An error never repeats the URL, which may have a password.
pub fn proxy_address(url: &str) -> Result<String, String> {
    if url.contains('@') {
        return Err("`proxy` takes no login; set `proxy_user` and `proxy_password_file`".into());
    }
    let url = url.trim().to_lowercase();
    let address = url
        .strip_prefix("http://")
        .unwrap_or(&url)
        .trim_end_matches('/');
    check_address(address)
        .map(|()| address.into())
        .map_err(|_| "`proxy` must be an HTTP proxy, with its port: write http://HOST:PORT".into())
}

pub(super) fn proxy<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    let address = proxy_address(&String::deserialize(input)?);
    address.map(Some).map_err(D::Error::custom)
}

pub(super) fn listen_address<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<SocketAddr>, D::Error> {
    let value = Value::deserialize(input)?;
    match value.as_str().map(str::parse) {
        Some(Ok(address)) => Ok(Some(address)),
        _ => Err(D::Error::custom(format!(
            "{value} is not an address to listen on: write IP:PORT, such as \"0.0.0.0:9443\""
        ))),
    }
}

pub(super) fn size<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    let value = Value::deserialize(input)?;
    let bytes = match &value {
        Value::Integer(bytes) => u64::try_from(*bytes).ok(),
        Value::String(text) => text.parse::<ByteSize>().ok().map(|size| size.as_u64()),
        _ => None,
    };
    bytes.ok_or_else(|| {
        D::Error::custom(format!("{value} is not a size: write one like \"16 GiB\""))
    })
}

/// In the largest unit that says it exactly.
pub(super) fn spell_size(bytes: u64) -> String {
    use bytesize::{GB, GIB, KB, KIB, MB, MIB, TB, TIB};
    let units = [
        (TIB, "TiB"),
        (TB, "TB"),
        (GIB, "GiB"),
        (GB, "GB"),
        (MIB, "MiB"),
        (MB, "MB"),
        (KIB, "KiB"),
        (KB, "kB"),
    ];
    let fits = |(unit, _): &(u64, _)| bytes > 0 && bytes.is_multiple_of(*unit);
    let (unit, name) = units.into_iter().find(fits).unwrap_or((1, "B"));
    format!("{} {name}", bytes / unit)
}

/// Whole days stay days, since a month is not a whole number of them.
pub(super) fn spell_duration(duration: Duration) -> String {
    const DAY_NANOS: u128 = Duration::from_hours(24).as_nanos();
    match (
        duration.as_nanos() / DAY_NANOS,
        duration.as_nanos() % DAY_NANOS,
    ) {
        (1, 0) => "1 day".into(),
        (days @ 2.., 0) => format!("{days} days"),
        _ => humantime::format_duration(duration).to_string(),
    }
}

pub(super) fn parse_duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text)
        .map_err(|_| format!("{text:?} is not a duration: write one like \"7 days\" or \"90min\""))
}

pub(super) fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    parse_duration(&String::deserialize(input)?).map_err(D::Error::custom)
}

/// A list, whose brackets may be left out around a single item.
pub(super) fn list<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    input: D,
) -> Result<Vec<T>, D::Error> {
    let items = match Value::deserialize(input)? {
        Value::Array(items) => items,
        item => vec![item],
    };
    let items = Value::Array(items).try_into();
    items.map_err(|error: toml::de::Error| D::Error::custom(error.message()))
}

pub(super) fn some_list<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<Vec<String>>, D::Error> {
    list(input).map(Some)
}
