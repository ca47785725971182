//! What a caller may do. Each check gives the message of a `forbidden`, and is made on every request,
//! so a change of rights applies to connections that are already open.

use bsfg_zone::config::{Client, Config};

use super::Caller;

pub fn append(config: &Config, caller: &Caller, stream: &str, to_zone: &str) -> Result<(), String> {
    let allowed = |client: &Client| {
        (client.append.as_ref())
            .is_some_and(|right| right.streams.allows(stream) && right.to.allows(to_zone))
    };
    require(
        config,
        caller,
        allowed,
        format_args!("append to {to_zone:?} in the stream {stream:?}"),
    )
}

/// An empty `consumer` is a read that names none.
pub fn consume(
    config: &Config,
    caller: &Caller,
    stream: &str,
    consumer: &str,
) -> Result<(), String> {
    let allowed = |client: &Client| {
        (client.consume.as_ref())
            .is_some_and(|right| right.streams.allows(stream) && right.consumers.allows(consumer))
    };
    match consumer {
        "" => require(
            config,
            caller,
            allowed,
            format_args!("read the stream {stream:?} without a consumer name"),
        ),
        _ => require(
            config,
            caller,
            allowed,
            format_args!("consume the stream {stream:?} as {consumer:?}"),
        ),
    }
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

/// Any right to consume will do: it is from facts that a client learns what to ask for.
pub fn any_consume(config: &Config, caller: &Caller) -> Result<(), String> {
    require(
        config,
        caller,
        |client| client.consume.is_some(),
        format_args!("consume facts or get objects"),
    )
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
