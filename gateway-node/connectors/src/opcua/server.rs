//! Reaching a server, and getting a session there.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use opcua_crypto::{random, verify_signature_data};
use opcua_types::{
    ApplicationDescription, ApplicationType, CreateSessionRequest, EndpointDescription,
    GetEndpointsRequest, Identifier, NodeId, StatusCode,
};

use super::channel::{Answer, Channel, MESSAGE_BYTES_MAX, PATIENCE, silence};
use super::security::{self, Protection};
use super::session::{Session, Ticket};
use super::{login, value};
use crate::dial::Address;
use crate::runtime::Trouble;

/// How long the server is asked to keep a session that will be taken up again, and one that will not.
const LASTING: Duration = Duration::from_mins(5);
const PASSING: Duration = Duration::from_secs(30);
/// The most nodes in one request, unless the server takes fewer.
const BATCH_MAX: usize = 500;

#[derive(clap::Args)]
#[group(id = "server")]
pub struct Options {
    #[arg(long)]
    endpoint: String,
    #[command(flatten)]
    security: security::Options,
    #[command(flatten)]
    login: login::Options,
}

pub struct Server {
    url: String,
    address: Address,
    security: security::Options,
    login: login::Options,
    /// The start of the names of the input's own files.
    stem: String,
    /// The most nodes that a request has had without being refused for it.
    pub batch: Cell<usize>,
}

impl Server {
    pub fn new(input: &str, options: Options) -> Result<Self> {
        let url = options.endpoint.trim();
        ensure!(
            !url.contains('@'),
            "keep credentials out of --endpoint; use --username and --password-file"
        );
        let rest = match url.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("opc.tcp") => rest,
            Some(_) => bail!("--endpoint must start with opc.tcp://"),
            None => url,
        };
        let authority = rest.split('/').next().unwrap_or_default();
        let is_odd = |c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c);
        Ok(Self {
            address: Address::new(&authority.parse().context("--endpoint")?, 4840)
                .context("--endpoint")?,
            url: format!("opc.tcp://{rest}"),
            security: options.security,
            login: options.login,
            batch: Cell::new(BATCH_MAX),
            stem: format!("opcua-{}", input.replace(is_odd, "_")),
        })
    }

    /// Takes up the session of `ticket` if the server still has it, and else makes one.
    pub async fn connect(
        &self,
        ticket: Option<Ticket>,
        is_lasting: bool,
    ) -> Result<Session, Trouble> {
        let endpoint = self.security.choose(self.endpoints().await?)?;
        let protection = self.security.protection(&self.stem, &endpoint).await?;
        let protection = protection.as_ref();
        if protection.is_none() {
            let is_pinned = self.security.names_server_cert();
            self.login.check_unsecured(&endpoint, is_pinned)?;
        }
        if let Some(Ticket { token, nonce }) = ticket
            && let Ok(identifier) = token.1.parse::<Identifier>()
        {
            let mut session = self.dial(protection).await?;
            (session.token, session.is_resumed) = (NodeId::new(token.0, identifier), true);
            if (self
                .activate(&mut session, &endpoint, protection, &nonce)
                .await?)
                .is_ok()
            {
                return Ok(session);
            }
        }
        let mut session = self.dial(protection).await?;
        let timeout = if is_lasting { LASTING } else { PASSING };
        let nonce = self.create(&mut session, protection, timeout).await?;
        let refusal = match self
            .activate(&mut session, &endpoint, protection, &nonce)
            .await
        {
            Ok(Ok(())) => return Ok(session),
            Ok(Err(status)) => refused(status, protection),
            Err(trouble) => trouble,
        };
        session.close().await;
        Err(refusal)
    }

    async fn endpoints(&self) -> Result<Vec<EndpointDescription>, Trouble> {
        let request = GetEndpointsRequest {
            endpoint_url: self.url.as_str().into(),
            ..Default::default()
        };
        let reply = self.dial(None).await?.call(request).await?;
        let endpoints = reply.endpoints.filter(|all| !all.is_empty());
        endpoints.ok_or(Trouble::Outage("the server offers no endpoint".into()))
    }

    async fn dial(&self, protection: Option<&Protection>) -> Result<Session, Trouble> {
        let mut channel = Channel::dial(&self.address, &self.url).await?;
        match (channel.open(protection).await, channel.hang_up, protection) {
            (Ok(()), ..) => Ok(Session {
                channel,
                token: NodeId::null(),
                ticket: None,
                is_resumed: false,
                batch: self.batch.get(),
            }),
            (Err(_), Some(status), Some(_)) => Err(refused(status, protection)),
            (Err(Trouble::Outage(why)), _, Some(it)) => Err(Trouble::Outage(format!(
                "{why}, as some do until they trust the certificate in {}",
                it.own_cert_file.display()
            ))),
            (Err(trouble), ..) => Err(trouble),
        }
    }

    /// Gives the server's nonce.
    async fn create(
        &self,
        session: &mut Session,
        protection: Option<&Protection>,
        timeout: Duration,
    ) -> Result<Vec<u8>, Trouble> {
        let (own, nonce) = (protection.map(|it| &it.own), random::byte_string(32));
        let uri = own.and_then(|it| it.application_uri());
        let request = CreateSessionRequest {
            client_description: ApplicationDescription {
                application_uri: uri.unwrap_or(format!("urn:bsfg:{}", self.stem)).into(),
                product_uri: "urn:bsfg".into(),
                application_name: "BSFG".into(),
                application_type: ApplicationType::Client,
                ..Default::default()
            },
            endpoint_url: self.url.as_str().into(),
            session_name: format!("BSFG {}", self.stem).into(),
            client_nonce: nonce.clone(),
            client_certificate: own.map(|it| it.cert.as_byte_string()).unwrap_or_default(),
            requested_session_timeout: timeout.as_millis() as f64,
            max_response_message_size: MESSAGE_BYTES_MAX as u32,
            ..Default::default()
        };
        let reply = session.ask(request, PATIENCE).await?.ok_or_else(silence)?;
        let reply = reply.map_err(|status| refused(status, protection))?;
        if let Some(it) = protection {
            let signature = &reply.server_signature;
            verify_signature_data(
                signature,
                it.policy,
                &it.server,
                &it.own.cert,
                nonce.as_ref(),
            )
            .map_err(|_| Trouble::Fault("the server's signature is wrong".into()))?;
        }
        session.token = reply.authentication_token;
        Ok(reply.server_nonce.as_ref().into())
    }

    async fn activate(
        &self,
        session: &mut Session,
        endpoint: &EndpointDescription,
        protection: Option<&Protection>,
        nonce: &[u8],
    ) -> Result<Answer<()>, Trouble> {
        let request = self.login.request(endpoint, protection, nonce)?;
        let reply = match session.ask(request, PATIENCE).await {
            Err(trouble) => Err(session.channel.hang_up.ok_or(trouble)?),
            Ok(reply) => reply.ok_or_else(silence)?,
        };
        // A server that numbers its sessions may give ours to another client once it has restarted.
        let is_ours_alone = protection.is_some() || !session.token.is_numeric();
        Ok(reply.map(|reply| {
            session.ticket = is_ours_alone.then(|| Ticket {
                token: (
                    session.token.namespace,
                    session.token.identifier.to_string(),
                ),
                nonce: reply.server_nonce.as_ref().into(),
            });
        }))
    }
}

fn refused(status: StatusCode, protection: Option<&Protection>) -> Trouble {
    let name = value::status(status);
    let is_about_cert = name.contains("Certificate") || name == "BadSecurityChecksFailed";
    match protection {
        _ if name.contains("Identity") || name.contains("User") => Trouble::Fault(format!(
            "the server refused the login ({name}); check --username and the password, or --user-cert-file"
        )),
        Some(it) if is_about_cert => Trouble::Fault(format!(
            "the server refused this input's certificate ({name}); make it trust {}, whose SHA-1 thumbprint is {}, and check its clock",
            it.own_cert_file.display(),
            it.own.cert.thumbprint().as_hex_string().to_uppercase()
        )),
        _ => Trouble::Outage(format!("the server refused a session: {name}")),
    }
}
