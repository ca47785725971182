//! Keeps dialling one peer for as long as it has no link, or has one over TCP where QUIC might do.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::connection::Connection;
use super::ending::{Cause, Ending};
use super::limits::HANDSHAKE_TIME_MAX;
use super::links::Links;
use super::settings::Route;
use super::tls::Handshake;
use super::trust::{self, Presented};
use super::wire::{Transport, Wire};
use super::{quic, tcp};

/// How long an address may stay wholly silent. A fresh attempt notices a healed link sooner than
/// ever rarer retransmissions would.
const ANSWER_TIME_MAX: Duration = Duration::from_secs(5);
/// QUIC's head start over TCP.
const TCP_DELAY: Duration = Duration::from_secs(1);
/// Each address's head start over the next.
const ADDRESS_DELAY: Duration = Duration::from_millis(250);
const RETRY_DELAY_MIN: Duration = Duration::from_millis(100);
const RETRY_DELAY_MAX: Duration = Duration::from_secs(3);
const CLONE_RETRY_DELAY: Duration = Duration::from_secs(20);
const QUIC_RETRY_DELAY_MAX: Duration = Duration::from_secs(30);
/// A QUIC link that lasts this long shows that the path carries more than its first packets.
const QUIC_PROOF_TIME: Duration = Duration::from_secs(60);

pub async fn keep_dialling(links: Arc<Links>, peer: String, route: Route) {
    let mut dialler = Dialler {
        links,
        peer,
        route,
        attempts: 0,
        tcp_first: false,
        quic_delay: TCP_DELAY,
    };
    let mut delay = RETRY_DELAY_MIN;
    loop {
        let began = Instant::now();
        let ending = match dialler.connect().await {
            Ok(connection) => {
                let ending = dialler.hold(connection).await;
                // A link that breaks as soon as it is made keeps backing off.
                if began.elapsed() > RETRY_DELAY_MAX {
                    delay = RETRY_DELAY_MIN;
                }
                ending
            }
            Err(ending) => {
                dialler.links.note_failure(&dialler.peer, &ending);
                ending
            }
        };
        if ending.cause == Cause::Cloned {
            sleep(jitter(CLONE_RETRY_DELAY)).await;
        }
        sleep_until((began + jitter(delay)).max(Instant::now() + jitter(RETRY_DELAY_MIN))).await;
        delay = (2 * delay).min(RETRY_DELAY_MAX);
    }
}

struct Dialler {
    links: Arc<Links>,
    peer: String,
    route: Route,
    attempts: usize,
    /// Some firewalls pass QUIC's handshake and drop what follows, so it would win every race.
    tcp_first: bool,
    /// How long to stay on TCP before trying QUIC again.
    quic_delay: Duration,
}

impl Dialler {
    /// The link, which the peer may have made already.
    async fn connect(&mut self) -> Result<Connection, Ending> {
        if let Some(connection) = self.links.connection(&self.peer) {
            return Ok(connection);
        }
        let mut transports = self.route.transports.to_vec();
        if std::mem::take(&mut self.tcp_first) {
            transports.reverse();
        }
        let reached = self.reach(&transports).await?;
        let transport = reached.0.transport();
        (self.admit(reached).await)
            .inspect_err(|ending| self.learn(transport, Duration::ZERO, ending))
    }

    /// Waits for the link to end, moving it from TCP to QUIC if that starts to work.
    async fn hold(&mut self, mut connection: Connection) -> Ending {
        while connection.transport() == Transport::Tcp
            && self.route.transports.contains(&Transport::Quic)
        {
            let probe = async {
                sleep(jitter(self.quic_delay)).await;
                self.quic_delay = (2 * self.quic_delay).min(QUIC_RETRY_DELAY_MAX);
                self.reach(&[Transport::Quic]).await
            };
            let reached = tokio::select! {
                () = connection.closed() => break,
                reached = probe => reached,
            };
            // Not raced with the old connection's end, which admitting the new one brings about.
            if let Ok(reached) = reached
                && let Ok(better) = self.admit(reached).await
            {
                connection = better;
            }
        }
        let began = Instant::now();
        let ending = connection.wire().closed().await;
        self.learn(connection.transport(), began.elapsed(), &ending);
        ending
    }

    fn learn(&mut self, transport: Transport, lasted: Duration, ending: &Ending) {
        if transport == Transport::Quic {
            self.tcp_first = ending.cause == Cause::Silent && lasted < QUIC_PROOF_TIME;
            self.quic_delay = if self.tcp_first {
                QUIC_RETRY_DELAY_MAX
            } else {
                TCP_DELAY
            };
        }
    }

    async fn admit(&self, (wire, presented): (Wire, Presented)) -> Result<Connection, Ending> {
        let admitted = self.links.admit(wire, presented, Some(&self.peer));
        timeout(HANDSHAKE_TIME_MAX, admitted)
            .await
            .map_err(|_| too_slow())?
    }

    /// Races every address and transport, and keeps the first to finish its TLS handshake.
    async fn reach(&mut self, transports: &[Transport]) -> Result<(Wire, Presented), Ending> {
        // Addresses take turns to go first, in case one shakes hands and then turns us away.
        let mut hosts = self.route.addresses.clone();
        let first = self.attempts % hosts.len();
        hosts.rotate_left(first);
        self.attempts += 1;

        let this = &*self;
        let mut lookups: FuturesUnordered<_> = hosts
            .iter()
            .map(|host| async move { (host, resolve(host).await) })
            .collect();
        let (mut attempts, mut failures) = (FuturesUnordered::new(), Vec::new());
        let mut delay = Duration::ZERO;
        loop {
            tokio::select! {
                Some((host, addresses)) = lookups.next() => match addresses {
                    Err(error) => failures.push(Ending::lost(format!("cannot resolve {host:?}: {error}"))),
                    Ok(addresses) => for address in addresses {
                        for (rank, transport) in (0..).zip(transports) {
                            attempts.push(this.shake(address, *transport, delay + TCP_DELAY * rank));
                        }
                        delay += ADDRESS_DELAY;
                    },
                },
                Some(outcome) = attempts.next() => match outcome {
                    Ok(reached) => return Ok(reached),
                    Err(ending) => {
                        failures.push(ending);
                        // Say so now if there is nothing older to show: the other attempts may take seconds.
                        if this.links.status(&this.peer).last_error.is_none() {
                            this.links.note_failure(&this.peer, &summary(&failures));
                        }
                    }
                },
                else => return Err(summary(&failures)),
            }
        }
    }

    async fn shake(
        &self,
        address: SocketAddr,
        transport: Transport,
        delay: Duration,
    ) -> Result<(Wire, Presented), Ending> {
        sleep(delay).await;
        let (settings, peer) = (self.links.settings(), self.peer.clone());
        let handshake = Handshake::new(&settings.identity.clone(), move |presented| {
            trust::identify(
                settings.peers.get(&peer).map(|peer| ((), &peer.trust)),
                presented,
            )
        });
        let wire = async {
            match transport {
                Transport::Quic => quic::dial(address, &handshake, ANSWER_TIME_MAX)
                    .await
                    .map(Wire::Quic),
                Transport::Tcp => tcp::dial(address, &handshake, ANSWER_TIME_MAX)
                    .await
                    .map(Wire::Tcp),
            }
        };
        let outcome = timeout(HANDSHAKE_TIME_MAX, wire)
            .await
            .unwrap_or_else(|_| Err(too_slow()));
        (handshake.conclude(outcome))
            .map_err(|ending| Ending::new(ending.cause, format!("{transport} {address}: {ending}")))
    }
}

async fn resolve(host: &str) -> std::io::Result<Vec<SocketAddr>> {
    Ok(timeout(HANDSHAKE_TIME_MAX, tokio::net::lookup_host(host))
        .await??
        .collect())
}

/// All the reasons, in an order that stays the same from one attempt to the next.
fn summary(failures: &[Ending]) -> Ending {
    let mut reasons: Vec<_> = failures
        .iter()
        .map(|ending| ending.reason.as_str())
        .collect();
    reasons.sort_unstable();
    Ending::lost(reasons.join("; "))
}

fn too_slow() -> Ending {
    Ending::lost("the handshake took too long")
}

/// Between half of `delay` and all of it, so that zones cut off together do not return in step.
fn jitter(delay: Duration) -> Duration {
    delay.mul_f64(0.5 + 0.5 * (super::random() as f64 / u64::MAX as f64))
}
