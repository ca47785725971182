//! A session with a server. It outlasts a connection, and this process too.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use opcua_crypto::{random, verify_signature_data};
use opcua_types::{
    ApplicationDescription, ApplicationType, AttributeId, CloseSessionRequest,
    CreateSessionRequest, DataValue, EndpointDescription, GetEndpointsRequest, Identifier, NodeId,
    ReadRequest, ReadValueId, RequestHeader, StatusCode, TimestampsToReturn,
};
use serde::{Deserialize, Serialize};

use super::channel::{Answer, Channel, MESSAGE_BYTES_MAX, PATIENCE, silence};
use super::security::{self, Protection};
use super::services::{Service, header};
use super::{login, value};
use crate::dial::Address;
use crate::runtime::Trouble;

/// How long the server is asked to keep a session that will be taken up again, and one that will not.
const LASTING: Duration = Duration::from_mins(5);
const PASSING: Duration = Duration::from_secs(30);
const FAREWELL_TIME: Duration = Duration::from_secs(1);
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
}

/// What it takes to have the same session on a new channel, besides the login.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ticket {
    token: (u16, String),
    nonce: Vec<u8>,
}

pub struct Session {
    channel: Channel,
    token: NodeId,
    /// Absent if the session cannot safely be taken up again.
    pub ticket: Option<Ticket>,
    /// Whether it is the one that the last connection had.
    pub is_resumed: bool,
    pub batch: usize,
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
                batch: BATCH_MAX,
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

impl Session {
    /// Gives nothing if the server is silent for `patience`.
    pub async fn ask<S: Service>(
        &mut self,
        mut request: S,
        patience: Duration,
    ) -> Result<Option<Answer<S::Reply>>, Trouble> {
        *request.header() = RequestHeader {
            authentication_token: self.token.clone(),
            ..header()
        };
        self.channel.ask(request, patience).await
    }

    /// A refusal is an answer only if it is about this request.
    pub async fn try_call<S: Service>(&mut self, request: S) -> Result<Answer<S::Reply>, Trouble> {
        match self.ask(request, PATIENCE).await?.ok_or_else(silence)? {
            Err(status) if ends_session(status) => Err(failed::<S>(status)),
            answer => Ok(answer),
        }
    }

    pub async fn call<S: Service>(&mut self, request: S) -> Result<S::Reply, Trouble> {
        self.try_call(request).await?.map_err(failed::<S>)
    }

    /// One result for each node. If the server refuses a request, each of its nodes has that status.
    pub async fn read(
        &mut self,
        nodes: &[NodeId],
        attribute: AttributeId,
    ) -> Result<Vec<DataValue>, Trouble> {
        let mut all = Vec::new();
        let mut waiting = Vec::from_iter(nodes.chunks(self.batch).rev());
        while let Some(nodes) = waiting.pop() {
            let wanted = nodes
                .iter()
                .map(|it| ReadValueId::new(it.clone(), attribute));
            let request = ReadRequest {
                timestamps_to_return: TimestampsToReturn::Both,
                nodes_to_read: Some(wanted.collect()),
                ..Default::default()
            };
            let reply = self.try_call(request).await?;
            // One value may be the cause.
            if matches!(
                reply,
                Err(StatusCode::BadDecodingError | StatusCode::BadResponseTooLarge)
            ) && nodes.len() > 1
            {
                waiting.extend(nodes.chunks(nodes.len().div_ceil(2)).rev());
                continue;
            }
            let absent = DataValue {
                status: Some(
                    *reply
                        .as_ref()
                        .err()
                        .unwrap_or(&StatusCode::BadUnknownResponse),
                ),
                ..DataValue::null()
            };
            let mut results = reply.ok().and_then(|it| it.results).unwrap_or_default();
            results.resize(nodes.len(), absent);
            all.extend(results);
        }
        Ok(all)
    }

    /// Frees one of the server's few sessions. A subscription stays, to be transferred.
    pub async fn close(mut self) {
        let farewell = self.ask(CloseSessionRequest::default(), FAREWELL_TIME);
        _ = tokio::time::timeout(FAREWELL_TIME, farewell).await;
    }
}

pub fn failed<S: Service>(status: StatusCode) -> Trouble {
    Trouble::Outage(format!(
        "the server answers {} with {}",
        S::NAME,
        value::status(status)
    ))
}

fn ends_session(status: StatusCode) -> bool {
    let name = value::status(status);
    ["Session", "SecureChannel", "Shutdown", "ServerHalted"]
        .iter()
        .any(|word| name.contains(word))
}
