//! What a caller may do. Each check gives the message of a `forbidden`, and is made on every request,
//! so a change of rights applies to connections that are already open.

use bsfg_core::fact::Digest;
use bsfg_core::zone::siding::peer_of;
use bsfg_zone::config::{Allowed, Client, Config};
use bsfg_zone::{AUDIT_STREAM, LogRef, Zone};

use super::Caller;

/// The audit stream must be named.
fn has_stream(streams: &Allowed, stream: &str) -> bool {
    streams.allows(stream) && (streams.0.is_some() || stream != AUDIT_STREAM)
}

pub fn append(config: &Config, caller: &Caller, stream: &str, to_zone: &str) -> Result<(), String> {
    let allowed = |client: &Client| {
        (client.append.as_ref())
            .is_some_and(|right| has_stream(&right.streams, stream) && right.to.allows(to_zone))
    };
    require(
        config,
        caller,
        allowed,
        format_args!("append to {to_zone:?} in the stream {stream:?}"),
    )
}

fn may_read(client: &Client, log: &LogRef) -> bool {
    client.consume.as_ref().is_some_and(|right| {
        let is_named = |outbox: &String| right.outboxes.iter().any(|it| it == peer_of(outbox));
        has_stream(&right.streams, &log.stream) && log.outbox.as_ref().is_none_or(is_named)
    })
}

/// An empty `consumer` is a read that names none.
pub fn consume(zone: &Zone, caller: &Caller, log: &LogRef, consumer: &str) -> Result<(), String> {
    let (config, stream) = (&zone.layout().config, &log.stream);
    let is_readable = |client: &Client| may_read(client, log);
    match &log.outbox {
        None => require(
            config,
            caller,
            is_readable,
            format_args!("read the stream {stream:?}"),
        ),
        Some(peer) => require(
            config,
            caller,
            is_readable,
            format_args!("read the {stream:?} outbox to {peer:?}"),
        ),
    }?;
    let is_given = |client: &Client| {
        let named = client
            .consume
            .as_ref()
            .and_then(|right| right.consumers.0.as_ref());
        named.map_or(client.name == consumer, |names| {
            names.iter().any(|it| it == consumer)
        })
    };
    let is_own = |client: &Client| {
        let is_free = || !config.clients.iter().any(is_given);
        let is_unlimited = (client.consume.as_ref()).is_some_and(|it| it.consumers.0.is_none());
        is_given(client)
            || is_unlimited
                && (zone.owner_of(log, consumer)).map_or_else(is_free, |owner| owner == client.name)
    };
    match consumer {
        "" => require(
            config,
            caller,
            is_own,
            format_args!("read the stream {stream:?} without a consumer name"),
        ),
        _ => require(
            config,
            caller,
            is_own,
            format_args!("consume the stream {stream:?} as {consumer:?}, which is not its own"),
        ),
    }
}

/// Whether the caller has put an artifact, or may read a fact that lists it.
pub async fn reaches(zone: &Zone, caller: &Caller, digest: Digest) -> bool {
    let Some(name) = caller
        .client()
        .filter(|name| !zone.was_put_by(digest, name))
    else {
        return true;
    };
    let logs = zone.blocking(move |zone| zone.logs_listing(digest)).await;
    (zone.layout().config.client(name)).is_some_and(|it| logs.iter().any(|log| may_read(it, log)))
}

/// An object belongs to no stream until a fact lists it, so any right to append will do.
pub fn any_append(config: &Config, caller: &Caller) -> Result<(), String> {
    require(
        config,
        caller,
        |client| client.append.is_some(),
        format_args!("append facts or put objects"),
    )
}

pub fn any_consume(config: &Config, caller: &Caller) -> Result<(), String> {
    require(
        config,
        caller,
        |client| client.consume.is_some(),
        format_args!("consume facts"),
    )
}

pub fn any_get(config: &Config, caller: &Caller) -> Result<(), String> {
    let allowed = |client: &Client| client.append.is_some() || client.consume.is_some();
    require(config, caller, allowed, format_args!("get objects"))
}

pub fn any_connector(config: &Config, caller: &Caller) -> Result<(), String> {
    let allowed = |client: &Client| client.append.is_some() || client.consume.is_some();
    require(config, caller, allowed, format_args!("run a connector"))
}

pub fn operate(config: &Config, caller: &Caller) -> Result<(), String> {
    require(
        config,
        caller,
        |client| client.operate,
        format_args!("operate this gateway"),
    )
}

pub fn add_outbox_consumer(config: &Config, caller: &Caller) -> Result<(), String> {
    require(
        config,
        caller,
        |client| client.operate,
        format_args!("add a consumer to an outbox, as `bsfg consumer add` does"),
    )
}

fn require(
    config: &Config,
    caller: &Caller,
    allowed: impl FnOnce(&Client) -> bool,
    action: std::fmt::Arguments<'_>,
) -> Result<(), String> {
    match caller {
        Caller::Client { name } if !config.client(name).is_some_and(allowed) => Err(format!(
            "the client {name:?} may not {action}; `bsfg client list` on the gateway shows its rights"
        )),
        Caller::Client { .. } | Caller::Local { .. } => Ok(()),
    }
}
