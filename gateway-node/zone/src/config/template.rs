//! The commented `bsfg.toml` that a new zone starts with.

use std::net::SocketAddr;

use toml_edit::Value;

pub fn render(
    zone: &str,
    listen: Option<SocketAddr>,
    metrics: Option<SocketAddr>,
    alerts_to: &[String],
    postgres: Option<&str>,
) -> String {
    let setting = |key: &str, value: Option<String>, example: &str| match value {
        Some(value) => format!("{key} = {}", Value::from(value)),
        None => format!("# {key} = {}", Value::from(example)),
    };
    let zone = Value::from(zone);
    let listen = setting("listen", listen.map(|a| a.to_string()), "0.0.0.0:9443");
    let metrics = setting("metrics", metrics.map(|a| a.to_string()), "127.0.0.1:9464");
    let alerts_to = match alerts_to {
        [] => r#"# alerts_to = ["Enterprise"]"#.to_owned(),
        zones => format!("alerts_to = {}", Value::from_iter(zones)),
    };
    let postgres_table = if postgres.is_some() {
        "[postgres]"
    } else {
        "# [postgres]"
    };
    let url = setting(
        "url",
        postgres.map(str::to_owned),
        "postgres://bsfg@db.example/bsfg",
    );
    format!(
        r#"# One zone of a BSFG site. Paths are relative to this file's folder.
# After editing, run `bsfg reload`. Commands such as `bsfg peer add` edit this
# file too, and keep your comments.

# The name that facts are addressed to. `/` nests: PlantA/line-1 lies in PlantA.
zone = {zone}

# Where peers reach this gateway, over UDP and TCP. Without it the zone only
# dials out, and still receives.
{listen}

# Where /metrics, /healthz and /readyz are served.
{metrics}

# Zones that also get this zone's alerts, as facts in the audit stream.
{alerts_to}

# "auto" uses QUIC, or TCP while UDP does not pass; "quic" or "tcp" pins one.
# transport = "auto"

# "text" or "json".
# log_format = "text"

# The streams operational, audit and documents always exist; a table with
# another name adds one. Each has an inbox, and an outbox for each peer.
#   keep       how long confirmed facts stay; an unread fact never ages out
#   max_bytes  the cap on each log
#   when_full  "drop_confirmed", "refuse" or "drop_oldest"
# [streams.operational]
# inbox = {{ keep = "7 days", max_bytes = "16 GiB", when_full = "drop_confirmed" }}
# outbox = {{ keep = "7 days", max_bytes = "16 GiB", when_full = "drop_confirmed" }}
# [streams.audit]
# inbox = {{ keep = "forever", max_bytes = "16 GiB", when_full = "refuse" }}

# Files that travel with facts: the largest one, all together, and how long one
# that no fact lists is kept.
# [artifacts]
# max_bytes = "16 GiB"
# quota_bytes = "64 GiB"
# grace = "1 day"

# The site's CA, for peers that are known by `expected_name` and not by a pin.
# [pki]
# ca = "site-ca.crt"
# crl = "site-ca.crl"

# The API over mutual TLS, for the applications that `bsfg client add` names.
# [api]
# listen = "0.0.0.0:9444"

# Connectors, which the gateway starts and watches. `bsfg connector check NAME`
# tries one, and stores nothing.
# [[outputs]]
# name = "archive"
# kind = "folder"
# path = "archive"

# Keep the zone in PostgreSQL and not in data/.
{postgres_table}
{url}
# password_file = "postgres.password"
# ca = "postgres-ca.crt"
"#
    )
}
