//! TLS to other people's servers, such as brokers and databases, which a CA vouches for.

use std::path::Path;

use anyhow::{Result, ensure};
use rustls::{ClientConfig, RootCertStore};

use super::ALL_SUITES;
use super::identity::{read_certificates, read_key};

/// Trusts the CAs in the file `ca`, and no others. `login` is a client's certificate and its key.
pub fn client(ca: Option<&Path>, login: Option<(&Path, &Path)>) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    if let Some(ca) = ca {
        roots.add_parsable_certificates(read_certificates(ca)?);
        ensure!(
            !roots.is_empty(),
            "{} holds no PEM certificate",
            ca.display()
        );
    }
    let config = ClientConfig::builder_with_provider(ALL_SUITES.clone())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    Ok(match login {
        Some((cert, key)) => {
            config.with_client_auth_cert(read_certificates(cert)?, read_key(key)?)?
        }
        None => config.with_no_client_auth(),
    })
}
