//! How two configurations differ in meaning. Comments, spelling and the order of tables do not count.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Debug};
use std::path::Path;

use bsfg_base::Alert;
use bsfg_store::Postgres;
use itertools::{EitherOrBoth, Itertools};

use super::values::{spell_duration, spell_size};
use super::{
    Allowed, Api, AppendRight, Artifacts, Client, Config, Connector, ConsumeRight, Device,
    Evidence, Peer, Pki, Retention, Stream,
};

/// One setting that differs.
#[derive(Debug)]
pub struct Difference {
    /// Such as `peers.IDMZ.behind`.
    pub key: String,
    values: EitherOrBoth<Value>,
}

#[derive(Debug, PartialEq)]
enum Value {
    One(String),
    /// A list whose order means nothing.
    Set(BTreeSet<String>),
}

impl Config {
    /// The settings that `after` has otherwise, by key.
    pub fn differences(&self, after: &Self) -> Vec<Difference> {
        let pairs = (Settings::of(self).into_iter())
            .merge_join_by(Settings::of(after), |(a, _), (b, _)| a.cmp(b));
        let differences = pairs.filter_map(|pair| {
            let key = pair.as_ref().into_left().0.clone();
            let values = pair.map_any(|(_, before)| before, |(_, after)| after);
            let is_same = values.as_ref().both().is_some_and(|(a, b)| a == b);
            (!is_same).then_some(Difference { key, values })
        });
        differences.collect()
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.key)?;
        match &self.values {
            EitherOrBoth::Left(before) => write!(f, "unset; it was {before}"),
            EitherOrBoth::Right(after) => write!(f, "set to {after}"),
            EitherOrBoth::Both(Value::Set(before), Value::Set(after)) => {
                let parts = [("added", after - before), ("removed", before - after)];
                let parts = parts.iter().filter(|(_, items)| !items.is_empty());
                let parts =
                    parts.map(|(verb, items)| format!("{verb} {}", items.iter().join(", ")));
                write!(f, "{}", parts.format("; "))
            }
            EitherOrBoth::Both(before, after) => write!(f, "{before} -> {after}"),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::One(value) => f.write_str(value),
            Self::Set(items) => write!(f, "[{}]", items.iter().format(", ")),
        }
    }
}

/// Gathers every setting that is in effect. Each table is taken apart in full, so that a new key
/// cannot be forgotten here.
struct Settings<'a> {
    dir: &'a Path,
    /// The table being read, with its final dot.
    table: String,
    values: BTreeMap<String, Value>,
}

impl<'a> Settings<'a> {
    fn of(config: &'a Config) -> BTreeMap<String, Value> {
        let Config {
            dir,
            zone,
            listen,
            metrics,
            alerts_to,
            transport,
            log_format,
            streams,
            peers,
            pki,
            devices,
            api: Api { listen: api_listen },
            clients,
            artifacts:
                Artifacts {
                    max_bytes,
                    quota_bytes,
                    grace,
                },
            evidence: Evidence { sign_for, trust },
            postgres,
            inputs,
            outputs,
        } = config;
        let mut all = Self {
            dir,
            table: String::new(),
            values: BTreeMap::new(),
        };
        all.one("zone", zone);
        all.optional("listen", listen.map(|address| address.to_string()));
        all.optional("metrics", metrics.map(|address| address.to_string()));
        all.set("alerts_to", alerts_to);
        all.one("transport", transport.as_str());
        all.one("log_format", log_format.as_str());
        all.optional("api.listen", api_listen.map(|address| address.to_string()));
        all.one("artifacts.max_bytes", spell_size(*max_bytes));
        all.one("artifacts.quota_bytes", spell_size(*quota_bytes));
        all.one("artifacts.grace", spell_duration(*grace));
        all.set("evidence.sign_for", sign_for);
        for (origin, certs) in trust {
            let certs: Vec<_> = certs.0.iter().map(|cert| all.relative(cert)).collect();
            all.set(&format!("evidence.trust.{origin}"), &certs);
        }
        if let Some(Pki { ca, crl }) = pki {
            all.path("pki.ca", Some(ca));
            all.path("pki.crl", crl.as_deref());
        }
        if let Some(Postgres {
            url,
            password_file,
            ca,
        }) = postgres
        {
            all.one("postgres.url", url);
            all.path("postgres.password_file", password_file.as_deref());
            all.path("postgres.ca", ca.as_deref());
        }
        streams.iter().for_each(|stream| all.stream(stream));
        peers.iter().for_each(|peer| all.peer(peer));
        devices.iter().for_each(|device| all.device(device));
        clients.iter().for_each(|client| all.client(client));
        inputs.iter().for_each(|it| all.connector("inputs", it));
        outputs.iter().for_each(|it| all.connector("outputs", it));
        all.values
    }

    fn connector(&mut self, list: &str, connector: &Connector) {
        self.enter(list, &connector.name);
        for (key, value) in connector.keys.iter().filter(|(key, _)| *key != "name") {
            let mut shown = value.to_string();
            // These may hold a secret, and changes are audited.
            if ["url", "broker", "command"].contains(&&**key) {
                shown = format!("(digest {})", Alert::id_of(shown.as_bytes()));
            }
            self.insert(key, Value::One(shown));
        }
    }

    fn stream(&mut self, stream: &Stream) {
        let Stream {
            name,
            inbox,
            outbox,
        } = stream;
        self.enter("streams", name);
        for (log, retention) in [("inbox", inbox), ("outbox", outbox)] {
            for (key, value) in Retention::KEYS.into_iter().zip(retention.spelt()) {
                self.one(&format!("{log}.{key}"), value);
            }
        }
    }

    fn peer(&mut self, peer: &Peer) {
        let Peer {
            name,
            certs,
            expected_name,
            dial,
            behind,
            may_send_to,
            streams,
            transport,
            proxy,
            proxy_user,
            proxy_password_file,
            max_rate,
            metered,
            compress,
        } = peer;
        self.enter("peers", name);
        let certs: Vec<_> = certs.iter().map(|cert| self.relative(cert)).collect();
        self.set("certs", &certs);
        self.optional("expected_name", expected_name.as_ref());
        // The first address has a head start, so their order counts.
        self.optional("dial", (!dial.is_empty()).then_some(dial));
        self.set("behind", behind);
        self.allowed("may_send_to", may_send_to);
        self.allowed("streams", streams);
        self.optional("transport", transport.map(|transport| transport.as_str()));
        self.optional("proxy", proxy.as_ref());
        self.optional("proxy_user", proxy_user.as_ref());
        self.path("proxy_password_file", proxy_password_file.as_deref());
        self.optional("max_rate", max_rate.map(|rate| rate.to_string()));
        self.optional("metered", metered.then_some(true));
        self.optional("compress", (!compress).then_some(false));
    }

    fn device(&mut self, device: &Device) {
        let Device {
            name,
            serial,
            baud,
            dial,
            key_file,
            stream,
            to,
            accept_from,
            instrument,
        } = device;
        self.enter("devices", name);
        self.optional("serial", serial.as_ref());
        self.one("baud", baud);
        self.optional("dial", dial.as_ref());
        self.path("key_file", Some(key_file));
        self.one("stream", stream);
        self.optional("to", to.as_ref());
        self.set("accept_from", accept_from);
        let Some(Ok(port)) = instrument.as_ref().map(|it| it.settings()) else {
            return;
        };
        self.one("instrument.baud", port.baud);
        self.one("instrument.data_bits", port.data_bits);
        self.one(
            "instrument.parity",
            format!("{:?}", port.parity).to_lowercase(),
        );
        if let Some(lines) = port.lines {
            self.one("instrument.subject", lines.subject);
            self.one("instrument.predicate", lines.predicate);
            self.one("instrument.pause_max", format!("{}ms", lines.pause_max_ms));
            if !lines.poll.is_empty() {
                self.one("instrument.poll", String::from_utf8_lossy(lines.poll));
                self.one(
                    "instrument.poll_every",
                    format!("{}ms", lines.poll_every_ms),
                );
            }
        }
    }

    fn client(&mut self, client: &Client) {
        let Client {
            name,
            cert,
            append,
            consume,
            operate,
        } = client;
        self.enter("clients", name);
        self.path("cert", Some(cert));
        if let Some(AppendRight { streams, to }) = append {
            self.one("append", true);
            self.allowed("append.streams", streams);
            self.allowed("append.to", to);
        }
        if let Some(ConsumeRight {
            streams,
            consumers,
            outboxes,
        }) = consume
        {
            self.one("consume", true);
            self.allowed("consume.streams", streams);
            self.allowed("consume.consumers", consumers);
            self.set("consume.outboxes", outboxes);
        }
        self.optional("operate", operate.then_some(true));
    }

    fn enter(&mut self, list: &str, name: &str) {
        self.table = format!("{list}.{}.", toml_edit::Key::new(name));
    }

    fn insert(&mut self, key: &str, value: Value) {
        self.values.insert(format!("{}{key}", self.table), value);
    }

    fn one(&mut self, key: &str, value: impl Debug) {
        self.insert(key, Value::One(format!("{value:?}")));
    }

    fn optional(&mut self, key: &str, value: Option<impl Debug>) {
        if let Some(value) = value {
            self.one(key, value);
        }
    }

    fn path(&mut self, key: &str, path: Option<&Path>) {
        self.optional(key, path.map(|path| self.relative(path)));
    }

    fn relative<'p>(&self, path: &'p Path) -> &'p Path {
        path.strip_prefix(self.dir).unwrap_or(path)
    }

    fn set(&mut self, key: &str, items: &[impl Debug]) {
        if !items.is_empty() {
            self.insert(key, Value::set(items));
        }
    }

    /// An empty list allows nothing, and so differs from no list.
    fn allowed(&mut self, key: &str, allowed: &Allowed) {
        if let Some(names) = &allowed.0 {
            self.insert(key, Value::set(names));
        }
    }
}

impl Value {
    fn set(items: &[impl Debug]) -> Self {
        Self::Set(items.iter().map(|item| format!("{item:?}")).collect())
    }
}
