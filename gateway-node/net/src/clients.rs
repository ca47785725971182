//! The application API's transport: mutual TLS on TCP.

use std::sync::Arc;

use bsfg_base::close::CloseReason;
use bsfg_base::os::places::{Place, Places};
use bsfg_base::os::{descriptors, tcp};
use bsfg_base::tls::GREETED_HTTP;
use bsfg_base::tls::handshake::Handshake;
use bsfg_base::tls::trust::Presented;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::SetOnce;
use tokio_rustls::{TlsAcceptor, server};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::gate;
use crate::limits::CLIENT_CONNECTIONS_MAX;
use crate::links::Links;

const PROTOCOLS: &[&[u8]] = &[GREETED_HTTP, b"h2", b"http/1.1"];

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
            let (stream, address, place) = tcp::next_caller(&socket, &handshakes).await;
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
                    Err(close) => this.links.note_refusal(address, close),
                }
            });
        }
    }

    async fn admit(
        self: Arc<Self>,
        stream: TcpStream,
    ) -> Result<(ClientStream, Admitted), CloseReason> {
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
            let refusal = session.as_ref().err().map_or("", |close| &close.reason);
            stream.write_all(format!("{refusal}\n").as_bytes()).await?;
            stream.flush().await?;
        }
        session.map(|admitted| (stream, admitted))
    }

    async fn let_in(&self, presented: Presented) -> Result<Admitted, CloseReason> {
        let (client, over) = self.open_session(presented)?;
        let place = self.places.take(client.clone()).await.ok_or_else(|| {
            CloseReason::refused(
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

    fn open_session(&self, presented: Presented) -> Result<(String, DropGuard), CloseReason> {
        let mut sessions = self.sessions.lock();
        // The settings may have changed since the handshake.
        let client = self
            .links
            .settings()
            .client(&presented)
            .map_err(CloseReason::refused)?
            .clone();
        sessions.retain(|session| !session.over.is_cancelled());
        if sessions
            .iter()
            .filter(|session| session.client == client)
            .count()
            >= CLIENT_CONNECTIONS_MAX
        {
            return Err(CloseReason::refused(format!(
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
