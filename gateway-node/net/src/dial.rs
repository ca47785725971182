//! Keeps dialling one peer for as long as it has no link, or has one over TCP where QUIC might do.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bsfg_base::backoff::{Backoff, jitter};
use bsfg_base::close::{Cause, CloseReason};
use bsfg_base::tls::handshake::Handshake;
use bsfg_base::tls::trust::{self, Presented};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::connection::Connection;
use crate::limits::{HANDSHAKE_TIME_MAX, SILENT_KEEP_ALIVES_MAX};
use crate::links::Links;
use crate::settings::DialPlan;
use crate::wire::{Transport, Wire};
use crate::{quic, tcp};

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
/// On a metered link each attempt costs kilobytes.
const METERED_RETRY_DELAY_MAX: Duration = Duration::from_secs(300);
const METERED_QUIC_RETRY_DELAY_MAX: Duration = Duration::from_hours(24);
/// A QUIC link that lasts this long shows that the path carries more than its first packets.
const QUIC_PROOF_TIME: Duration = Duration::from_secs(60);

pub async fn keep_dialling(links: Arc<Links>, peer: String, plan: DialPlan) {
    let mut dialler = Dialler {
        links,
        peer,
        is_metered: plan.is_metered,
        plan,
        attempts: 0,
        tcp_first: false,
        quic_delay: TCP_DELAY,
    };
    let mut backoff = dialler.retries();
    loop {
        let began = Instant::now();
        let close = match dialler.connect().await {
            Ok(connection) => {
                dialler.is_metered = dialler.plan.is_metered || connection.terms().is_metered;
                let close = dialler.hold(connection).await;
                // A link that breaks as soon as it is made keeps backing off.
                if began.elapsed() > RETRY_DELAY_MAX {
                    backoff = dialler.retries();
                }
                close
            }
            Err(close) => {
                dialler.links.note_failure(&dialler.peer, &close);
                close
            }
        };
        if close.cause == Cause::Cloned {
            sleep(jitter(CLONE_RETRY_DELAY)).await;
        }
        let due = began + jitter(backoff.next_pause());
        sleep_until(due.max(Instant::now() + jitter(RETRY_DELAY_MIN))).await;
    }
}

struct Dialler {
    links: Arc<Links>,
    peer: String,
    plan: DialPlan,
    /// By our own setting, or by the peer's when it last spoke.
    is_metered: bool,
    attempts: usize,
    /// Some firewalls pass QUIC's handshake and drop what follows, so it would win every race.
    tcp_first: bool,
    /// How long to stay on TCP before trying QUIC again.
    quic_delay: Duration,
}

impl Dialler {
    fn retries(&self) -> Backoff {
        Backoff::new(match self.is_metered {
            true => RETRY_DELAY_MIN..METERED_RETRY_DELAY_MAX,
            false => RETRY_DELAY_MIN..RETRY_DELAY_MAX,
        })
    }

    fn quic_delay_max(&self) -> Duration {
        match self.is_metered {
            true => METERED_QUIC_RETRY_DELAY_MAX,
            false => QUIC_RETRY_DELAY_MAX,
        }
    }

    /// The link, which the peer may have made already.
    async fn connect(&mut self) -> Result<Connection, CloseReason> {
        if let Some(connection) = self.links.connection(&self.peer) {
            return Ok(connection);
        }
        let mut transports = self.plan.transports.to_vec();
        if std::mem::take(&mut self.tcp_first) {
            transports.reverse();
        }
        let reached = self.reach(&transports).await?;
        let transport = reached.0.transport();
        (self.admit(reached).await)
            .inspect_err(|close| self.learn(transport, Duration::ZERO, close))
    }

    /// Waits for the link to end, moving it from TCP to QUIC if that starts to work.
    async fn hold(&mut self, mut connection: Connection) -> CloseReason {
        while connection.transport() == Transport::Tcp
            && self.plan.transports.contains(&Transport::Quic)
        {
            let probe = async {
                sleep(jitter(self.quic_delay)).await;
                self.quic_delay = (2 * self.quic_delay).min(self.quic_delay_max());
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
        let close = connection.wire().closed().await;
        // The silence that ended it proves nothing, and on a metered link is long.
        let silence = SILENT_KEEP_ALIVES_MAX * connection.keep_alive();
        let lasted = began.elapsed().saturating_sub(silence);
        self.learn(connection.transport(), lasted, &close);
        close
    }

    fn learn(&mut self, transport: Transport, lasted: Duration, close: &CloseReason) {
        if transport == Transport::Quic {
            self.tcp_first = close.cause == Cause::Silent && lasted < QUIC_PROOF_TIME;
            self.quic_delay = if self.tcp_first {
                self.quic_delay_max()
            } else {
                TCP_DELAY
            };
        }
    }

    async fn admit(&self, (wire, presented): (Wire, Presented)) -> Result<Connection, CloseReason> {
        let admitted = self.links.admit(wire, presented, Some(&self.peer));
        timeout(HANDSHAKE_TIME_MAX, admitted)
            .await
            .map_err(|_| too_slow())?
    }

    /// Races every address and transport, and keeps the first to finish its TLS handshake.
    async fn reach(&mut self, transports: &[Transport]) -> Result<(Wire, Presented), CloseReason> {
        // Addresses take turns to go first, in case one shakes hands and then turns us away.
        let mut hosts = self.plan.addresses.clone();
        let first = self.attempts % hosts.len();
        hosts.rotate_left(first);
        self.attempts += 1;

        let this = &*self;
        let mut lookups: FuturesUnordered<_> = hosts
            .iter()
            .map(|host| async move {
                let first_hop = this.plan.proxy.as_ref().map_or(host, |it| &it.address);
                (host, first_hop, resolve(first_hop).await)
            })
            .collect();
        let (mut attempts, mut failures) = (FuturesUnordered::new(), Vec::new());
        let mut delay = Duration::ZERO;
        loop {
            tokio::select! {
                Some((host, first_hop, addresses)) = lookups.next() => match addresses {
                    Err(error) => failures.push(CloseReason::lost(format!("cannot resolve {first_hop:?}: {error}"))),
                    Ok(addresses) => for address in addresses {
                        for (rank, transport) in (0..).zip(transports) {
                            attempts.push(this.shake(host, address, *transport, delay + TCP_DELAY * rank));
                        }
                        delay += ADDRESS_DELAY;
                    },
                },
                Some(outcome) = attempts.next() => match outcome {
                    Ok(reached) => return Ok(reached),
                    Err(close) => {
                        failures.push(close);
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
        host: &str,
        address: SocketAddr,
        transport: Transport,
        delay: Duration,
    ) -> Result<(Wire, Presented), CloseReason> {
        sleep(delay).await;
        let (settings, peer) = (self.links.settings(), self.peer.clone());
        let handshake = Handshake::new(&settings.identity.clone(), move |presented| {
            trust::identify(
                settings.peers.get(&peer).map(|peer| ((), &peer.trust)),
                presented,
            )
        });
        let tunnel = self.plan.proxy.as_ref().map(|proxy| (proxy, host));
        let wire = async {
            match transport {
                Transport::Quic => quic::dial(address, &handshake, ANSWER_TIME_MAX)
                    .await
                    .map(Wire::Quic),
                Transport::Tcp => tcp::dial(address, tunnel, &handshake, ANSWER_TIME_MAX)
                    .await
                    .map(Wire::Tcp),
            }
        };
        let outcome = timeout(HANDSHAKE_TIME_MAX, wire)
            .await
            .unwrap_or_else(|_| Err(too_slow()));
        let route = match tunnel {
            Some(_) => format!("{host} through the proxy {address}"),
            None => format!("{transport} {address}"),
        };
        (handshake.conclude(outcome))
            .map_err(|close| CloseReason::new(close.cause, format!("{route}: {close}")))
    }
}

async fn resolve(host: &str) -> std::io::Result<Vec<SocketAddr>> {
    Ok(timeout(HANDSHAKE_TIME_MAX, tokio::net::lookup_host(host))
        .await??
        .collect())
}

/// All the reasons, in an order that stays the same from one attempt to the next.
fn summary(failures: &[CloseReason]) -> CloseReason {
    let mut reasons: Vec<_> = failures.iter().map(|close| close.reason.as_str()).collect();
    reasons.sort_unstable();
    CloseReason::lost(reasons.join("; "))
}

fn too_slow() -> CloseReason {
    CloseReason::lost("the handshake took too long")
}
