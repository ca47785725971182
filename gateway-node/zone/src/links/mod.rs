//! What is known of each link just now, and who is working it.

mod device;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bsfg_base::{Alert, AlertCode, Refusal, unix_ms};
use bsfg_core::peer::PullState;
use bsfg_core::zone::{Role, siding};
use hashbrown::HashMap;
use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, watch};
use tokio_util::sync::CancellationToken;

use crate::Zone;
pub use device::DeviceState;

/// A peer whose channel has ended opens another within this time.
const REOPEN_TIME_MAX: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default)]
pub struct LinkState {
    /// Absent while the link is down.
    pub transport: Option<String>,
    /// When it last came up or went down.
    pub changed_at: Option<Instant>,
    pub last_error: Option<String>,
    /// The bytes sent and received since this gateway started. Absent for a device.
    pub traffic: Option<(u64, u64)>,
    /// By stream and siding, while this zone is pulling it.
    pub pulls: BTreeMap<(String, Option<u8>), Pull>,
    /// When a fact was last committed from it, or confirmed by it.
    pub progress_unix_ms: Option<u64>,
    /// Absent for a gateway, and for a device that has not reported since this one started.
    pub device: Option<DeviceState>,
    /// By stream, when the peer last opened a channel to pull it.
    asked_at: BTreeMap<String, Instant>,
}

#[derive(Clone, Debug)]
pub struct Pull {
    pub state: PullState,
    /// The origin and the destination of the next fact, if the last page was not taken to its end.
    pub stuck_flow: Option<(String, String)>,
}

/// A stream, a peer, and whether this zone is the source.
type LaneName = (String, String, bool);
/// What a lane's holder holds, and what interrupts it.
type LaneLock = (Arc<tokio::sync::Mutex<()>>, CancellationToken);

#[derive(Default)]
pub struct LinkStates {
    links: Mutex<HashMap<String, LinkState>>,
    lanes: Mutex<HashMap<LaneName, LaneLock>>,
    /// Ticks when sources must be told of a change to the quarantine, or asked for facts again.
    pub verdicts: watch::Sender<()>,
}

/// The right to work one direction of one stream with one peer. Its rows have no other writer.
pub struct Lane {
    _held: OwnedMutexGuard<()>,
    /// Asks the holder to let go.
    pub interrupted: CancellationToken,
}

impl LinkStates {
    pub fn set_pull(&self, name: &str, stream: &str, pull: Option<Pull>) {
        let (peer, slot) = siding::split(name);
        self.change(peer, |link| match pull {
            Some(pull) => _ = link.pulls.insert((stream.into(), slot), pull),
            None => _ = link.pulls.remove(&(stream.into(), slot)),
        });
    }

    /// Takes a lane, as soon as its last holder has finished the step that it is in.
    pub async fn take(&self, stream: &str, peer: &str, role: Role) -> Lane {
        if role == Role::Source {
            self.change(peer, |link| {
                _ = link.asked_at.insert(stream.into(), Instant::now())
            });
        }
        let (lock, interrupted) = self.interrupt(stream, peer, role);
        Lane {
            _held: lock.lock_owned().await,
            interrupted,
        }
    }

    /// Whether the peer has a channel open to pull this stream, or keeps opening one.
    pub(crate) fn is_serving(&self, stream: &str, peer: &str) -> bool {
        let asked_at =
            (self.links.lock().get(peer)).and_then(|link| link.asked_at.get(stream).copied());
        let lanes = self.lanes.lock();
        asked_at.is_some_and(|at| at.elapsed() < REOPEN_TIME_MAX)
            || (lanes.get(&(stream.into(), peer.into(), true)))
                .is_some_and(|(lock, _)| lock.try_lock().is_err())
    }

    /// Makes whoever has a lane start over.
    pub(crate) fn interrupt(&self, stream: &str, peer: &str, role: Role) -> LaneLock {
        let mut lanes = self.lanes.lock();
        let lane = lanes
            .entry((stream.into(), peer.into(), role == Role::Source))
            .or_default();
        std::mem::take(&mut lane.1).cancel();
        lane.clone()
    }

    fn change(&self, peer: &str, change: impl FnOnce(&mut LinkState)) {
        change(self.links.lock().entry_ref(peer).or_default());
    }
}

fn artifact_wait(stream: &str, name: &str) -> String {
    format!("artifacts {stream} {name}")
}

impl Zone {
    pub fn link(&self, peer: &str) -> LinkState {
        self.links
            .links
            .lock()
            .get(peer)
            .cloned()
            .unwrap_or_default()
    }

    pub(crate) fn is_linked(&self, peer: &str) -> bool {
        (self.links.links.lock().get(peer)).is_some_and(|link| link.transport.is_some())
    }

    /// Whether the link is up, and every pull over it is starting or flowing freely.
    pub(crate) fn is_link_well(&self, peer: &str) -> bool {
        let is_well = |pull: &Pull| {
            matches!(pull.state, PullState::Starting | PullState::Flowing { .. })
                && pull.stuck_flow.is_none()
        };
        (self.links.links.lock().get(peer))
            .is_some_and(|link| link.transport.is_some() && link.pulls.values().all(is_well))
    }

    /// Notes that a link is up over `transport`, or down.
    pub fn set_link(&self, peer: &str, transport: Option<String>, last_error: Option<String>) {
        self.links.change(peer, |link| {
            if link.transport.is_some() != transport.is_some() {
                link.changed_at = Some(Instant::now());
            }
            (link.transport, link.last_error) = (transport, last_error);
        });
    }

    pub fn set_traffic(&self, peer: &str, sent: u64, received: u64) {
        (self.links).change(peer, |link| link.traffic = Some((sent, received)));
    }

    /// Sets or clears the reason why the link of this name waits for an artifact.
    pub fn set_artifact_wait(&self, stream: &str, name: &str, why: Option<&Refusal>) {
        let peer = siding::peer_of(name);
        let alert = why.map(|why| {
            let message = format!("{stream} facts from {peer:?} wait for an artifact: {why}");
            Alert::condition(AlertCode::ArtifactsWaiting, stream, Some(peer), message)
        });
        self.set_conditions(&artifact_wait(stream, name), alert);
    }

    pub(crate) fn awaits_artifacts(&self, stream: &str, peer: &str, slot: Option<u8>) -> bool {
        let name = slot.map_or(peer.into(), |slot| siding::name(peer, slot).to_string());
        (self.pushed.lock()).contains_key(&artifact_wait(stream, &name))
    }

    pub fn note_progress(&self, peer: &str) {
        self.links.change(siding::peer_of(peer), |link| {
            link.progress_unix_ms = Some(unix_ms())
        });
    }

    /// Notes that a part of an artifact has gone to `peer`, whose cursor cannot move until all has.
    pub fn note_transfer(&self, stream: &str, peer: &str) {
        self.note_progress(peer);
        self.trends.note_transfer(stream, peer);
    }
}
