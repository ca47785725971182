//! The rules that a well-formed file can still break, each traced back to its key.

use std::collections::HashSet;

use bsfg_base::names::{check_stream_name, check_zone_name};
use bsfg_core::route::lies_in;
use toml_edit::Document;

use super::{Allowed, Config, Connector, Evidence, Peer, Transport, check_address};

/// A broken rule, and the path of keys (or list indexes) that leads to it.
pub(super) struct Fault {
    path: Vec<String>,
    pub reason: String,
}

impl Fault {
    /// The byte offset in `text` of the faulty key, or of the nearest table around it.
    pub fn locate(&self, text: &str) -> Option<usize> {
        let document = Document::parse(text).ok()?;
        let mut item = document.as_item();
        let mut span = None;
        for step in &self.path {
            let by_index = || item.get(step.parse::<usize>().ok()?);
            let Some(inner) = item.get(step).or_else(by_index) else {
                break;
            };
            let key = item.as_table_like().and_then(|table| table.key(step));
            span = inner.span().or_else(|| key?.span()).or(span);
            item = inner;
        }
        span.map(|span| span.start)
    }
}

fn at(path: &[&str], rule: Result<(), String>) -> Result<(), Fault> {
    rule.map_err(|reason| Fault {
        path: path.iter().map(|&step| step.to_owned()).collect(),
        reason,
    })
}

fn require(holds: bool, otherwise: impl Into<String>) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

fn zone_names(names: &[String]) -> Result<(), String> {
    names.iter().try_for_each(|name| check_zone_name(name))
}

fn known_stream(config: &Config, name: &str) -> Result<(), String> {
    let unknown = format!("there is no stream {name:?}; add a [streams.NAME] table for it");
    require(config.stream(name).is_some(), unknown)
}

fn known_streams(config: &Config, streams: &Allowed) -> Result<(), String> {
    streams
        .listed()
        .iter()
        .try_for_each(|name| known_stream(config, name))
}

pub(super) fn check(config: &Config) -> Result<(), Fault> {
    at(&["zone"], check_zone_name(&config.zone))?;
    at(&["alerts_to"], zone_names(&config.alerts_to))?;
    for stream in &config.streams {
        at(&["streams", &stream.name], check_stream_name(&stream.name))?;
    }
    let mut routed = Routed {
        here: &config.zone,
        zones: HashSet::new(),
    };
    check_peers(config, &mut routed)?;
    check_devices(config, &mut routed)?;
    check_clients(config)?;
    check_evidence(config)?;
    check_connectors(config)
}

fn check_evidence(config: &Config) -> Result<(), Fault> {
    let Evidence { sign_for, trust } = &config.evidence;
    let is_here =
        |zone: &str| zone == config.zone || config.devices.iter().any(|it| it.name == zone);
    // A name that is spelt wrongly would otherwise protect nothing, and say nothing.
    let has_route = |zone: &str| {
        let peers = config.peers.iter();
        let known: Vec<_> = (peers.flat_map(|it| it.behind.iter().chain([&it.name]))).collect();
        let unknown = format!(
            "evidence names {zone:?}, and no peer leads there; check its spelling against {known:?}, add a route, or first take it out with `--remove`"
        );
        let leads_there = |name: &&String| lies_in(zone, name) || lies_in(name, zone);
        require(known.iter().any(leads_there), unknown)
    };
    let key = |rule| at(&["evidence", "sign_for"], rule);
    key(zone_names(sign_for))?;
    for zone in sign_for {
        let here = format!(
            "no other gateway lies between this one and {zone:?}, so there is nothing to sign"
        );
        key(require(!is_here(zone), here))?;
        key(has_route(zone))?;
    }
    for (origin, certs) in trust {
        let key = |rule| at(&["evidence", "trust", origin], rule);
        key(check_zone_name(origin))?;
        let own = format!(
            "{origin:?} covers this zone or is its device, and a gateway does not prove its own facts to itself"
        );
        key(require(
            !is_here(origin) && !lies_in(&config.zone, origin),
            own,
        ))?;
        key(require(
            !certs.0.is_empty(),
            "an origin needs a certificate",
        ))?;
        key(has_route(origin))?;
    }
    Ok(())
}

/// The zones given a route so far. A second route to one would be ambiguous.
struct Routed<'a> {
    here: &'a str,
    zones: HashSet<&'a str>,
}

impl<'a> Routed<'a> {
    fn claim(&mut self, zone: &'a str) -> Result<(), String> {
        check_zone_name(zone)?;
        require(zone != self.here, format!("{zone:?} is this zone itself"))?;
        let twice = format!("{zone:?} is already a peer, a device, or behind a peer");
        require(self.zones.insert(zone), twice)
    }
}

fn check_proxy(peer: &Peer) -> Result<(), String> {
    require(
        peer.proxy_user.is_some() == peer.proxy_password_file.is_some(),
        "`proxy_user` and `proxy_password_file` go together",
    )?;
    if peer.proxy.is_none() {
        return require(peer.proxy_user.is_none(), "`proxy_user` needs `proxy`");
    }
    require(
        !peer.proxy_user.as_ref().is_some_and(|it| it.contains(':')),
        "`proxy_user` cannot have a colon; the password goes in `proxy_password_file`",
    )?;
    require(
        !peer.dial.is_empty(),
        "`proxy` needs `dial`: it is set in the zone that dials",
    )?;
    require(
        peer.transport != Some(Transport::Quic),
        "QUIC cannot pass an HTTP proxy; take `transport` away",
    )
}

fn check_peers<'a>(config: &'a Config, routed: &mut Routed<'a>) -> Result<(), Fault> {
    for (index, peer) in config.peers.iter().enumerate() {
        let key = |key, rule| at(&["peers", &index.to_string(), key], rule);
        key("name", routed.claim(&peer.name))?;
        key(
            "behind",
            peer.behind.iter().try_for_each(|zone| routed.claim(zone)),
        )?;
        key("may_send_to", zone_names(peer.may_send_to.listed()))?;
        key(
            "dial",
            peer.dial
                .iter()
                .try_for_each(|address| check_address(address)),
        )?;
        key("streams", known_streams(config, &peer.streams))?;
        key("proxy", check_proxy(peer))?;
        let identified = !peer.certs.is_empty() || peer.expected_name.is_some();
        key(
            "certs",
            require(identified, "a peer needs `certs` or `expected_name`"),
        )?;
        let checkable = peer.expected_name.is_none() || config.pki.is_some();
        key(
            "expected_name",
            require(checkable, "`expected_name` needs a [pki] table with `ca`"),
        )?;
    }
    Ok(())
}

fn check_devices<'a>(config: &'a Config, routed: &mut Routed<'a>) -> Result<(), Fault> {
    for (index, device) in config.devices.iter().enumerate() {
        let key = |key, rule| at(&["devices", &index.to_string(), key], rule);
        key("name", routed.claim(&device.name))?;
        let one_line = device.serial.is_some() != device.dial.is_some();
        key(
            "dial",
            require(one_line, "a device needs either `serial` or `dial`"),
        )?;
        key("dial", device.dial.as_deref().map_or(Ok(()), check_address))?;
        key(
            "baud",
            require(device.baud > 0, "`baud` must be more than 0"),
        )?;
        key("stream", known_stream(config, &device.stream))?;
        key("to", zone_names(device.to.as_slice()))?;
        key("accept_from", zone_names(&device.accept_from))?;
        if let Some(Err(rule)) = device.instrument.as_ref().map(|it| it.settings()) {
            key("instrument", Err(rule.into()))?;
        }
    }
    Ok(())
}

fn check_clients(config: &Config) -> Result<(), Fault> {
    let mut names = HashSet::new();
    for (index, client) in config.clients.iter().enumerate() {
        let key = |key, rule| at(&["clients", &index.to_string(), key], rule);
        let name = &client.name;
        key(
            "name",
            require(
                (1..=128).contains(&name.len()),
                "a client's name is 1 to 128 bytes",
            ),
        )?;
        key(
            "name",
            require(
                names.insert(name),
                format!("there is already a client {name:?}"),
            ),
        )?;
        if let Some(append) = &client.append {
            key("append", known_streams(config, &append.streams))?;
            key("append", zone_names(append.to.listed()))?;
        }
        if let Some(consume) = &client.consume {
            key("consume", known_streams(config, &consume.streams))?;
            key("consume", zone_names(&consume.outboxes))?;
        }
    }
    Ok(())
}

fn check_connectors(config: &Config) -> Result<(), Fault> {
    let mut names = HashSet::new();
    for (list, connectors) in [("inputs", &config.inputs), ("outputs", &config.outputs)] {
        for (index, Connector { name, stream, .. }) in connectors.iter().enumerate() {
            let key = |key, rule| at(&[list, &index.to_string(), key], rule);
            let twice = format!("there is already a connector {name:?}");
            key("name", require(names.insert(name), twice))?;
            key("stream", known_stream(config, stream))?;
        }
    }
    Ok(())
}
