//! Reaching a server over TCP, with or without TLS.

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bsfg_base::os::tcp;
use bsfg_base::text;
use http::uri::Authority;
use rustls::pki_types::ServerName;
use rustls::{AlertDescription, CertificateError, ClientConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::runtime::{OrOutage, Trouble, within};

pub const CONNECT_TIME_MAX: Duration = Duration::from_secs(15);

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

#[derive(clap::Args)]
pub struct TlsFiles {
    /// The server's CA, or its own certificate if that is self-signed (PEM)
    #[arg(long, value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// A client certificate (PEM)
    #[arg(long, value_name = "FILE", requires = "key_file")]
    pub cert_file: Option<PathBuf>,
    /// That certificate's key (PEM)
    #[arg(long, value_name = "FILE", requires = "cert_file")]
    key_file: Option<PathBuf>,
}

impl TlsFiles {
    pub fn are_given(&self) -> bool {
        self.ca_file.is_some() || self.cert_file.is_some()
    }

    /// Reads the files as they are now. Without a CA, the system's are trusted.
    pub fn read(&self) -> Result<ClientConfig> {
        let login = self.cert_file.as_deref().zip(self.key_file.as_deref());
        match &self.ca_file {
            Some(ca) => bsfg_base::tls::public::client(Some(ca), login),
            None => bsfg_base::tls::public::trusting(
                rustls_native_certs::load_native_certs().certs,
                login,
            ),
        }
    }
}

/// The first line of `file`, or else the value of `variable`.
pub fn secret(file: Option<&PathBuf>, variable: &str) -> Result<Option<String>> {
    Ok(match file {
        Some(path) => Some(text::read(path)?.lines().next().unwrap_or_default().into()),
        None => std::env::var(variable).ok(),
    })
}

pub fn is_local(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

pub struct Address {
    /// Without the brackets of an IPv6 address.
    pub host: String,
    port: u16,
}

impl Address {
    pub fn new(authority: &Authority, usual_port: u16) -> Result<Self> {
        ensure!(
            authority.port().is_some() || authority.host() == authority.as_str(),
            "its port is invalid"
        );
        Ok(Self {
            host: authority.host().trim_matches(['[', ']']).into(),
            port: authority.port_u16().unwrap_or(usual_port),
        })
    }

    /// `who` is how messages name the server.
    pub async fn dial(
        &self,
        tls: Option<ClientConfig>,
        who: &str,
    ) -> Result<Box<dyn Stream>, Trouble> {
        within(CONNECT_TIME_MAX, who, async {
            let stream = TcpStream::connect((&*self.host, self.port)).await;
            let stream = stream.and_then(|stream| tcp::notice_absence(&stream).map(|()| stream));
            let stream = stream.or_outage(format!("no connection to {who}"))?;
            let Some(tls) = tls else {
                return Ok(Box::new(stream) as Box<dyn Stream>);
            };
            let name = ServerName::try_from(self.host.clone()).context("the host's name")?;
            let stream = TlsConnector::from(Arc::new(tls))
                .connect(name, stream)
                .await;
            Ok(Box::new(stream.map_err(|error| broken(who, &error))?))
        })
        .await
    }
}

/// A wrong date may be a clock that is yet to be set, or a certificate that is about to be renewed.
pub fn broken(who: &str, error: &io::Error) -> Trouble {
    use CertificateError::{
        BadSignature, Expired, ExpiredContext, NotValidForName, NotValidForNameContext,
        NotValidYet, NotValidYetContext, UnknownIssuer,
    };
    use rustls::Error::{AlertReceived, InvalidCertificate};
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        None => Trouble::Outage(format!("no connection to {who}: {error}")),
        Some(InvalidCertificate(
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. },
        )) => Trouble::Outage(format!(
            "the certificate of {who} has expired or is not valid yet; check it, and this machine's clock"
        )),
        Some(InvalidCertificate(UnknownIssuer | BadSignature)) => Trouble::Fault(format!(
            "the certificate of {who} is not signed by a trusted CA; check --ca-file"
        )),
        Some(InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
            Trouble::Fault(format!(
                "the certificate of {who} is for another name; give the host by a name that it has"
            ))
        }
        Some(AlertReceived(
            AlertDescription::CertificateExpired | AlertDescription::BadCertificate,
        )) => Trouble::Outage(format!(
            "{who} does not take --cert-file now; check its dates"
        )),
        Some(cause @ AlertReceived(_)) => {
            Trouble::Fault(format!("{who} refused TLS: {cause}; check --cert-file"))
        }
        Some(cause) => Trouble::Fault(format!(
            "TLS with {who} failed: {cause}; check --ca-file and the host's name"
        )),
    }
}
