//! How a channel is protected, and which server is trusted.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use opcua_crypto::{SecurityPolicy, X509};
use opcua_types::{EndpointDescription, MessageSecurityMode};

use super::certificates::{Identity, first_cert, own_files, read_cert, write_own};

/// The best first. The two that rest on SHA-1 are left out.
const POLICIES: [SecurityPolicy; 3] = [
    SecurityPolicy::Aes256Sha256RsaPss,
    SecurityPolicy::Basic256Sha256,
    SecurityPolicy::Aes128Sha256RsaOaep,
];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Level {
    Encrypt,
    Sign,
    None,
}

#[derive(clap::Args)]
#[group(id = "protection")]
pub struct Options {
    #[arg(long, default_value = "encrypt", ignore_case = true)]
    security: Level,
    #[arg(long)]
    server_cert: Option<PathBuf>,
    #[arg(long, requires = "key_file")]
    cert_file: Option<PathBuf>,
    #[arg(long, requires = "cert_file")]
    key_file: Option<PathBuf>,
}

/// What a secure channel is made with.
pub struct Protection {
    pub policy: SecurityPolicy,
    pub mode: MessageSecurityMode,
    pub server: X509,
    pub own: Identity,
    /// For the operator, who has to make the server trust it.
    pub own_cert_file: PathBuf,
}

impl Options {
    /// The best of a server's endpoints at the configured level, and never one below it.
    pub fn choose(&self, offered: Vec<EndpointDescription>) -> Result<EndpointDescription> {
        let policies = match self.security {
            Level::None => &[SecurityPolicy::None][..],
            _ => &POLICIES,
        };
        let fitting = policies.iter().find_map(|&policy| {
            (offered.iter()).find(|it| it.security_mode == self.mode() && policy_of(it) == policy)
        });
        fitting.cloned().with_context(|| {
            let described = offered.iter().map(|it| {
                let policy = it.security_policy_uri.as_ref().rsplit('#').next();
                match it.security_mode {
                    MessageSecurityMode::SignAndEncrypt => format!("\"encrypt\" with {}", policy.unwrap_or_default()),
                    MessageSecurityMode::Sign => format!("\"sign\" with {}", policy.unwrap_or_default()),
                    _ => "\"none\"".into(),
                }
            });
            format!(
                "the server offers only {}; set --security to what it offers, or enable Basic256Sha256 on it",
                described.unique().join(", ")
            )
        })
    }

    /// Whether the server's certificate is checked even with no security.
    pub fn names_server_cert(&self) -> bool {
        self.server_cert.is_some()
    }

    fn mode(&self) -> MessageSecurityMode {
        match self.security {
            Level::Encrypt => MessageSecurityMode::SignAndEncrypt,
            Level::Sign => MessageSecurityMode::Sign,
            Level::None => MessageSecurityMode::None,
        }
    }

    /// `stem` starts the names of the input's own files.
    pub async fn protection(
        &self,
        stem: &str,
        endpoint: &EndpointDescription,
    ) -> Result<Option<Protection>> {
        let pin = (self.server_cert.clone()).unwrap_or(format!("{stem}.server.crt").into());
        if self.security == Level::None {
            // A password is encrypted for the certificate.
            if self.server_cert.is_some() {
                pinned(&pin, endpoint)?;
            }
            return Ok(None);
        }
        let (cert_file, key_file) = match self.cert_file.clone().zip(self.key_file.clone()) {
            Some(given) => given,
            None => {
                let stem = stem.to_owned();
                tokio::task::spawn_blocking(move || own_files(&stem)).await??
            }
        };
        Ok(Some(Protection {
            policy: policy_of(endpoint),
            mode: self.mode(),
            own: Identity::read(&cert_file, &key_file)?,
            own_cert_file: std::path::absolute(cert_file)?,
            server: pinned(&pin, endpoint)?,
        }))
    }
}

fn policy_of(endpoint: &EndpointDescription) -> SecurityPolicy {
    SecurityPolicy::from_uri(endpoint.security_policy_uri.as_ref())
}

/// The endpoint's certificate, if it is the one in `pin`. Any other is left for the operator to judge.
fn pinned(pin: &Path, endpoint: &EndpointDescription) -> Result<X509> {
    let shown = first_cert(endpoint.server_certificate.as_ref())
        .context("the server shows no certificate with an RSA key")?;
    let is_first = !pin.exists();
    if !is_first && read_cert(pin)?.as_byte_string() == shown.as_byte_string() {
        return Ok(shown);
    }
    let pin = std::path::absolute(pin)?;
    let (offer, der) = (pin.with_added_extension("offered"), shown.to_der()?);
    let remedy = match fs::read(&offer).is_ok_and(|old| old == der) {
        true => Ok(()),
        false => write_own(&offer, &der, 0o644),
    };
    let remedy = match remedy {
        Ok(()) => format!("rename {} to {}", offer.display(), pin.display()),
        Err(_) => format!("export it from the server to {}", pin.display()),
    };
    bail!(
        "the server's certificate is {}. Its SHA-1 thumbprint is {}. If the server itself shows the same, {remedy}",
        if is_first {
            "not trusted yet"
        } else {
            "not the one in --server-cert"
        },
        shown.thumbprint().as_hex_string().to_uppercase(),
    )
}
