//! The application API's transport: mutual TLS on TCP, at the gateway and at a remote command line.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::SetOnce;
use tokio::time::{sleep, timeout};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::ending::Ending;
use super::identity::{self, Fingerprint, Identity};
use super::limits::{CLIENT_CONNECTIONS_MAX, NOTE_BYTES_MAX};
use super::links::Links;
use super::places::{Place, Places};
use super::tls::Handshake;
use super::trust::{Presented, Trust};
use super::{descriptors, gate, tcp};

/// HTTP/2 after one line from the gateway: empty, or why it refuses. Under plain TLS 1.3 a client
/// learns of a refusal only as a failed request, too late to try another address.
const GREETED_HTTP: &[u8] = b"bsfg-h2";
const PROTOCOLS: &[&[u8]] = &[GREETED_HTTP, b"h2", b"http/1.1"];
/// Each address's head start over the next.
const ADDRESS_DELAY: Duration = Duration::from_millis(250);
const DIAL_TIME_MAX: Duration = Duration::from_secs(15);

pub type ClientStream = server::TlsStream<TcpStream>;
pub type Handler = Box<dyn Fn(ClientStream, String) -> BoxFuture<'static, ()> + Send + Sync>;

/// The applications that are connected.
pub struct Clients {
    links: Arc<Links>,
    pub handler: SetOnce<Handler>,
    sessions: Mutex<Vec<Session>>,
    places: Places<String>,
}

/// A client that has been let in.
struct Admitted {
    client: String,
    over: DropGuard,
    place: Place<String>,
}

struct Session {
    client: String,
    presented: Presented,
    over: CancellationToken,
}

impl Clients {
    pub fn new(links: Arc<Links>) -> Arc<Self> {
        Arc::new(Self {
            links,
            handler: SetOnce::new(),
            sessions: Mutex::default(),
            places: Places::new(descriptors::for_clients()),
        })
    }

    /// Cuts off whoever is no longer trusted.
    pub fn review(&self) {
        let sessions = self.sessions.lock();
        let settings = self.links.settings();
        for session in sessions.iter() {
            if settings.client(&session.presented).ok() != Some(&session.client) {
                session.over.cancel();
            }
        }
    }

    pub async fn answer(self: Arc<Self>, socket: TcpListener) {
        let handshakes = Places::new(descriptors::for_handshakes());
        loop {
            let (stream, address) = tcp::next_caller(&socket).await;
            let Some(place) = handshakes.take(address.ip()).await else {
                continue;
            };
            let (admitted, this) = (gate::pass(place, self.clone().admit(stream)), self.clone());
            tokio::spawn(async move {
                match admitted.await {
                    Ok((
                        stream,
                        Admitted {
                            client,
                            over,
                            place,
                        },
                    )) => {
                        let served = async { this.handler.wait().await(stream, client).await };
                        place.hold(over.token().run_until_cancelled(served)).await;
                    }
                    Err(ending) => this.links.note_refusal(address, ending),
                }
            });
        }
    }

    async fn admit(self: Arc<Self>, stream: TcpStream) -> Result<(ClientStream, Admitted), Ending> {
        tcp::notice_absence(&stream)?;
        let settings = self.links.settings();
        let handshake = Handshake::new(&settings.identity.clone(), move |presented| {
            settings.client(presented).map(drop)
        });
        let accepted = TlsAcceptor::from(Arc::new(handshake.server(PROTOCOLS)))
            .accept(stream)
            .await;
        let (mut stream, presented) = handshake.conclude(accepted)?;
        let session = self.let_in(presented).await;
        if stream.get_ref().1.alpn_protocol() == Some(GREETED_HTTP) {
            let refusal = session.as_ref().err().map_or("", |ending| &ending.reason);
            stream.write_all(format!("{refusal}\n").as_bytes()).await?;
            stream.flush().await?;
        }
        session.map(|admitted| (stream, admitted))
    }

    async fn let_in(&self, presented: Presented) -> Result<Admitted, Ending> {
        let (client, over) = self.open_session(presented)?;
        let place = self.places.take(client.clone()).await.ok_or_else(|| {
            Ending::refused(
                "the gateway has no file descriptors to spare for more clients; raise its limit",
            )
        })?;
        place.mark_used();
        Ok(Admitted {
            client,
            over,
            place,
        })
    }

    fn open_session(&self, presented: Presented) -> Result<(String, DropGuard), Ending> {
        let mut sessions = self.sessions.lock();
        // The settings may have changed since the handshake.
        let client = self
            .links
            .settings()
            .client(&presented)
            .map_err(Ending::refused)?
            .clone();
        sessions.retain(|session| !session.over.is_cancelled());
        if sessions
            .iter()
            .filter(|session| session.client == client)
            .count()
            >= CLIENT_CONNECTIONS_MAX
        {
            return Err(Ending::refused(format!(
                "the client {client:?} is at its limit of {CLIENT_CONNECTIONS_MAX} connections"
            )));
        }
        let over = CancellationToken::new();
        sessions.push(Session {
            client: client.clone(),
            presented,
            over: over.clone(),
        });
        Ok((client, over.drop_guard()))
    }
}

/// Connects to the first of `addresses` that lets us in. The stream is ready for HTTP/2.
///
/// `credentials` is a PEM file: a key, its certificate, then the certificates that the gateway may have.
pub async fn dial_api(
    addresses: &[String],
    credentials: &Path,
) -> anyhow::Result<client::TlsStream<TcpStream>> {
    let (identity, gateway) = read_credentials(credentials)?;
    let (identity, gateway) = (&identity, &gateway);
    let mut attempts: FuturesUnordered<_> = (0..)
        .zip(addresses)
        .map(|(rank, host)| async move {
            sleep(ADDRESS_DELAY * rank).await;
            let outcome = timeout(DIAL_TIME_MAX, dial(host, identity, gateway.clone())).await;
            outcome
                .unwrap_or_else(|_| Err(Ending::lost("no answer")))
                .map_err(|ending| format!("{host}: {ending}"))
        })
        .collect();
    let mut failures = Vec::new();
    while let Some(outcome) = attempts.next().await {
        match outcome {
            Ok(stream) => return Ok(stream),
            Err(failure) => failures.push(failure),
        }
    }
    bail!(
        "cannot connect to the gateway at {}",
        failures.join("; at ")
    )
}

async fn dial(
    host: &str,
    identity: &Identity,
    gateway: Trust,
) -> Result<client::TlsStream<TcpStream>, Ending> {
    let stream = TcpStream::connect(host).await?;
    tcp::notice_absence(&stream)?;
    let handshake = Handshake::new(identity, move |presented| gateway.check(presented));
    let connector = TlsConnector::from(Arc::new(handshake.client(&[GREETED_HTTP])));
    let (mut stream, _) = handshake.conclude(connector.connect(tcp::host_name(), stream).await)?;
    let mut greeting = String::new();
    (&mut stream)
        .take(NOTE_BYTES_MAX as u64)
        .read_line(&mut greeting)
        .await?;
    match greeting.as_str() {
        "\n" => Ok(stream),
        "" => Err(Ending::lost("the connection was cut")),
        refusal => Err(Ending::refused(format!(
            "refused: {:?}",
            refusal.trim_end()
        ))),
    }
}

fn read_credentials(path: &Path) -> anyhow::Result<(Identity, Trust)> {
    let mut own = identity::read_certificates(path)?;
    let gateway = own.split_off(1);
    ensure!(
        !gateway.is_empty(),
        "{} lacks the gateway's certificate; use the file that `bsfg client add` wrote",
        path.display()
    );
    let context = || format!("cannot use {}", path.display());
    let pins = gateway
        .iter()
        .map(Fingerprint::of)
        .collect::<Result<_, _>>()
        .with_context(context)?;
    let identity = Identity::new(own, identity::read_key(path)?).with_context(context)?;
    Ok((identity, Trust { pins, name: None }))
}
