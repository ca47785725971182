//! The `http` output: a POST for each fact, or for each batch.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bsfg_client::LineWriter;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST, RETRY_AFTER, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use sha2::{Digest, Sha256};
use tokio_util::task::AbortOnDropHandle;

use crate::dial::{self, Address, TlsFiles};
use crate::keys;
use crate::runtime::{Link, OrOutage, Sink, Stored, Target, Trouble, Verdicts, line, within};

const WHO: &str = "the server";
const PAUSE_MAX: Duration = Duration::from_hours(1);
/// So much of a reply is read, and the start of it is shown if it is a refusal.
const REPLY_BYTES_MAX: usize = 64 << 10;
const SHOWN_BYTES_MAX: usize = 200;
const SECRET_BYTES_MIN: usize = 8;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    url: String,
    /// The most facts in a POST, as a JSON array. Without it, each POST is one fact
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=5000))]
    batch: Option<u16>,
    #[arg(long, conflicts_with = "token_variable")]
    token_file: Option<PathBuf>,
    #[arg(long)]
    token_variable: Option<String>,
    /// The header that has the token, in place of `Authorization: Bearer`
    #[arg(long)]
    token_header: Option<HeaderName>,
    #[arg(long, default_value = "30s", value_parser = keys::duration)]
    timeout: Duration,
    #[command(flatten)]
    tls: TlsFiles,
}

pub struct Endpoint {
    options: Options,
    url: Uri,
    address: Address,
    is_secure: bool,
}

impl Endpoint {
    pub fn new(options: Options) -> Result<Self> {
        let url: Uri = options.url.parse().context("--url")?;
        let (authority, is_secure) = match (url.authority(), url.scheme_str()) {
            (Some(authority), Some(scheme @ ("http" | "https"))) => (authority, scheme == "https"),
            _ => bail!("--url must start with http:// or https://"),
        };
        ensure!(
            !authority.as_str().contains('@'),
            "keep credentials out of --url; use --token-file"
        );
        let address = Address::new(authority, if is_secure { 443 } else { 80 }).context("--url")?;
        let has_token = options.token_file.is_some() || options.token_variable.is_some();
        ensure!(
            has_token || options.token_header.is_none(),
            "--token-header needs --token-file"
        );
        ensure!(
            is_secure || !options.tls.are_given(),
            "certificates need a --url that starts with https://"
        );
        ensure!(
            is_secure || !has_token || dial::is_local(&address.host),
            "a token must not leave this machine in plain text; use https://"
        );
        Ok(Self {
            options,
            url,
            address,
            is_secure,
        })
    }

    /// Reads the token and the certificates as they are now.
    async fn open(&self) -> Result<Connection, Trouble> {
        let (options, mut headers) = (&self.options, HeaderMap::new());
        let host = self.url.authority().expect("it was checked").as_str();
        headers.insert(HOST, host.parse().context("--url")?);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(
            USER_AGENT,
            HeaderValue::from_static(concat!("bsfg/", env!("CARGO_PKG_VERSION"))),
        );
        let mut secret = String::new();
        if options.token_file.is_some() || options.token_variable.is_some() {
            let token = dial::secret(
                options.token_file.as_ref(),
                options.token_variable.as_deref().unwrap_or_default(),
            )?;
            secret = token.unwrap_or_default().trim().into();
            let (name, value) = match &options.token_header {
                Some(name) => (name.clone(), secret.clone()),
                None => (AUTHORIZATION, format!("Bearer {secret}")),
            };
            let value = value.parse().ok().filter(|_| !secret.is_empty());
            headers.insert(
                name,
                value.context("the token is absent, empty, or no header's value")?,
            );
        }
        let tls = self.is_secure.then(|| options.tls.read()).transpose()?;
        let stream = TokioIo::new(self.address.dial(tls, WHO).await?);
        let (sender, driver) = http1::handshake(stream).await.or_outage(WHO)?;
        Ok(Connection {
            sender,
            headers,
            secret,
            _driver: AbortOnDropHandle::new(tokio::spawn(driver)),
        })
    }
}

struct Connection {
    sender: SendRequest<Full<bytes::Bytes>>,
    headers: HeaderMap,
    secret: String,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

struct Poster<'a> {
    endpoint: &'a Endpoint,
    link: &'a Link<'a>,
    connection: Connection,
    lines: LineWriter,
    /// The first and last offset of the batch that was last posted.
    last_batch: Option<[u64; 2]>,
}

impl Sink for Endpoint {
    fn offer_max(&self) -> usize {
        self.options.batch.unwrap_or(1).into()
    }

    async fn connect<'a>(&'a self, link: &'a Link<'a>) -> Result<impl Target + 'a, Trouble> {
        Ok(Poster {
            endpoint: self,
            link,
            connection: self.open().await?,
            lines: LineWriter::default(),
            last_batch: link.marks().await?.remove("batch"),
        })
    }
}

impl Target for Poster<'_> {
    async fn deliver(
        &mut self,
        mut facts: &[Stored<'_>],
        verdicts: &mut Verdicts,
    ) -> Result<(), Trouble> {
        let mut body = String::new();
        if self.endpoint.options.batch.is_some() {
            facts = self.fix_batch(facts).await?;
            for (index, fact) in facts.iter().enumerate() {
                body.push(if index == 0 { '[' } else { ',' });
                line(&mut self.lines, &mut body, fact)?;
            }
            body.push(']');
        } else {
            line(&mut self.lines, &mut body, &facts[0])?;
        }
        let time = self.endpoint.options.timeout;
        within(time, WHO, self.post(body, idempotency_key(facts))).await?;
        verdicts.resize(facts.len(), Ok(()));
        Ok(())
    }
}

impl Poster<'_> {
    /// A batch that is posted again must be the same, or its key would not be.
    async fn fix_batch<'f, 's>(
        &mut self,
        mut facts: &'f [Stored<'s>],
    ) -> Result<&'f [Stored<'s>], Trouble> {
        if let Some([_, last]) = self
            .last_batch
            .filter(|[first, _]| *first == facts[0].offset)
        {
            facts = &facts[..facts.partition_point(|fact| fact.offset <= last)];
        }
        let batch = [facts[0].offset, facts[facts.len() - 1].offset];
        if self.last_batch.replace(batch) != Some(batch) {
            self.link.set_mark("batch", &batch).await?;
        }
        Ok(facts)
    }

    async fn post(&mut self, body: String, key: HeaderValue) -> Result<(), Trouble> {
        if self.connection.sender.ready().await.is_err() {
            self.connection = self.endpoint.open().await?;
        }
        let Connection {
            sender,
            headers,
            secret,
            ..
        } = &mut self.connection;
        let mut request = Request::post(
            self.endpoint
                .url
                .path_and_query()
                .map_or("/", |it| it.as_str()),
        )
        .body(Full::from(body))
        .context("--url")?;
        request.headers_mut().clone_from(headers);
        request.headers_mut().insert("idempotency-key", key);
        let (head, mut body) = sender
            .send_request(request)
            .await
            .or_outage("no answer from the server")?
            .into_parts();
        let mut reply = Vec::new();
        while reply.len() < REPLY_BYTES_MAX
            && let Some(Ok(frame)) = body.frame().await
        {
            reply.extend(frame.data_ref().into_iter().flatten());
        }
        if head.status.is_success() {
            return Ok(());
        }
        let mut reply = String::from_utf8_lossy(reply.trim_ascii()).into_owned();
        // A server may echo the request, and a URL's query often has a key.
        let query = self.endpoint.url.query().unwrap_or_default();
        let values = query
            .split(['&', '='])
            .filter(|it| it.len() >= SECRET_BYTES_MIN);
        for secret in [secret, query]
            .into_iter()
            .chain(values)
            .filter(|it| !it.is_empty())
        {
            reply = reply.replace(secret, "(hidden)");
        }
        reply.truncate(reply.floor_char_boundary(SHOWN_BYTES_MAX));
        Err(failure(head.status, &head.headers, &reply))
    }
}

/// It follows from what the origin gave the facts, so it is the same after a restore of any zone.
fn idempotency_key(facts: &[Stored<'_>]) -> HeaderValue {
    let mut hasher = Sha256::new();
    for Stored { envelope: it, .. } in facts {
        let identity = (
            it.from_zone,
            it.to_zone,
            it.message_id,
            it.produced_at_unix_ms,
        );
        hasher.update(postcard::to_stdvec(&identity).expect("plain data"));
    }
    let key = format!("\"{}\"", hex::encode(&hasher.finalize()[..16]));
    key.parse().expect("plain ASCII")
}

fn failure(status: StatusCode, headers: &HeaderMap, reply: &str) -> Trouble {
    let why = format!(
        "the server answered {status}{}{reply}",
        if reply.is_empty() { "" } else { ": " }
    );
    let pause = headers
        .get(RETRY_AFTER)
        .and_then(|it| retry_after(it.to_str().ok()?));
    match (status.as_u16(), pause) {
        (300..400, _) => Trouble::Fault(format!(
            "{why}; redirects are not followed, so correct --url"
        )),
        (400 | 422, _) | (413, None) => Trouble::Refused(why),
        (_, Some(time)) => Trouble::Pause(why, time.min(PAUSE_MAX)),
        // 409 says that a request with the same key is still being worked on.
        (408 | 409 | 425 | 429 | 500.., _) => Trouble::Outage(why),
        _ => Trouble::Fault(why),
    }
}

fn retry_after(text: &str) -> Option<Duration> {
    let until = |time: Timestamp| {
        Timestamp::now()
            .duration_until(time)
            .try_into()
            .unwrap_or_default()
    };
    let date = || {
        jiff::fmt::rfc2822::DateTimeParser::new()
            .parse_timestamp(text)
            .ok()
            .map(until)
    };
    text.parse().map(Duration::from_secs).ok().or_else(date)
}
