//! Whom the client trusts, and who it says that it is. The files are read at each connection.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use bsfg_base::os::files::write_durably;
use itertools::Itertools;
use opcua_crypto::{PrivateKey, SecurityPolicy, X509, X509Data};
use opcua_types::{EndpointDescription, MessageSecurityMode};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use x509_cert::Certificate;
use x509_cert::der::pem::LineEnding;
use x509_cert::der::{Decode, SliceReader};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

/// The best first. The two that rest on SHA-1 are left out.
const POLICIES: [SecurityPolicy; 3] = [
    SecurityPolicy::Aes256Sha256RsaPss,
    SecurityPolicy::Basic256Sha256,
    SecurityPolicy::Aes128Sha256RsaOaep,
];
const KEY_BITS: u32 = 2048;
const CERT_DAYS: u32 = 20 * 365;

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

pub struct Identity {
    pub cert: X509,
    pub key: PrivateKey,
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

/// Of a chain in DER.
pub fn first_cert(der: &[u8]) -> Option<X509> {
    use x509_cert::der::Reader;
    let first = SliceReader::new(der).ok()?.tlv_bytes().ok()?;
    X509::from_der(first)
        .ok()
        .filter(|it| it.public_key().is_ok())
}

/// In PEM or in DER, whatever it is called.
fn read_cert(path: &Path) -> Result<X509> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let der = CertificateDer::from_pem_slice(&bytes).map_or(bytes, |it| it.to_vec());
    first_cert(&der)
        .with_context(|| format!("{} is no certificate with an RSA key", path.display()))
}

impl Identity {
    pub fn read(cert_file: &Path, key_file: &Path) -> Result<Self> {
        let (cert, name) = (read_cert(cert_file)?, key_file.display());
        let key = PrivateKey::from_pem(bsfg_base::text::read(key_file)?.as_bytes())
            .map_err(|_| anyhow!("{name} is no RSA key in PEM without a passphrase"))?;
        let certified = Certificate::from_der(&cert.to_der()?)?.tbs_certificate;
        if key.public_key_to_info().ok() != Some(certified.subject_public_key_info) {
            bail!("{name} is not the key of {}", cert_file.display());
        }
        Ok(Self { cert, key })
    }

    /// A server wants the client to call itself as its certificate does.
    pub fn application_uri(&self) -> Option<String> {
        let cert = Certificate::from_der(&self.cert.to_der().ok()?).ok()?;
        let (_, SubjectAltName(names)) = cert.tbs_certificate.get().ok()??;
        names.into_iter().find_map(|name| match name {
            GeneralName::UniformResourceIdentifier(uri) => Some(uri.to_string()),
            _ => None,
        })
    }
}

/// The input's certificate and key, which are made the first time. The zone's key is never used here.
fn own_files(stem: &str) -> Result<(PathBuf, PathBuf)> {
    let [cert_file, key_file] = ["der", "key"].map(|end| PathBuf::from(format!("{stem}.{end}")));
    // A check may run beside the gateway's own process.
    let folder = fs::File::open(".")?;
    if !cert_file.exists() && folder.lock().is_ok_and(|()| !cert_file.exists()) {
        let host = opcua_crypto::hostname().unwrap_or("localhost".into());
        let mut data = X509Data {
            key_size: KEY_BITS,
            common_name: format!("BSFG {stem:.59}"),
            organization: "BSFG".into(),
            organizational_unit: String::new(),
            country: String::new(),
            state: String::new(),
            alt_host_names: Vec::new().into(),
            certificate_duration_days: CERT_DAYS,
        };
        (data.alt_host_names).add_uri(&format!("urn:{host}:bsfg:{stem}"));
        data.alt_host_names.add_address(&host);
        let (cert, key) = X509::cert_and_pkey(&data).map_err(|why| anyhow!(why))?;
        let key = key.to_der().map_err(|why| anyhow!("{why}"))?;
        let key = key.to_pem("PRIVATE KEY", LineEnding::LF)?;
        write_own(&key_file, key.as_bytes(), 0o600)?;
        write_own(&cert_file, &cert.to_der()?, 0o644)?;
    }
    Ok((cert_file, key_file))
}

/// What root makes in a check must stay readable for the gateway's own user.
fn write_own(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let written = write_durably(path, bytes, mode).and_then(|()| {
        let folder = fs::metadata(".")?;
        match rustix::process::geteuid().is_root() {
            true => chown(path, Some(folder.uid()), Some(folder.gid())),
            false => Ok(()),
        }
    });
    written.with_context(|| format!("cannot write {}", path.display()))
}
