//! The Unix socket in a zone's folder.

use std::fs::{self, File, Permissions};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::FutureExt;
use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::{UnixListener, UnixSocket, UnixStream};
use tokio::time::sleep;

use crate::names::SOCKET_FILE;
use crate::os::descriptors;
use crate::os::places::{Place, Places};

const ACCEPT_PAUSE: Duration = Duration::from_millis(200);

/// A path to the socket that fits a socket address, which holds only about 100 bytes.
struct Address {
    path: PathBuf,
    _folder: Option<File>,
}

impl Address {
    fn of(dir: &Path) -> io::Result<Self> {
        let path = dir.join(SOCKET_FILE);
        if SocketAddr::from_pathname(&path).is_ok() {
            return Ok(Self {
                path,
                _folder: None,
            });
        }
        let folder = File::open(dir)?;
        let path = format!("/proc/self/fd/{}/{SOCKET_FILE}", folder.as_raw_fd()).into();
        Ok(Self {
            path,
            _folder: Some(folder),
        })
    }
}

pub async fn connect(dir: &Path) -> io::Result<UnixStream> {
    let address = Address::of(dir)?;
    UnixStream::connect(&address.path).await
}

/// Listens in `dir`. The caller holds the zone's lock, so a socket that is there is a dead one.
pub fn bind(dir: &Path) -> io::Result<Listener> {
    let address = Address::of(dir)?;
    match fs::remove_file(&address.path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let socket = UnixSocket::new_stream()?;
    socket.bind(&address.path)?;
    // Before listening, so that nobody gets in under a loose umask.
    fs::set_permissions(&address.path, Permissions::from_mode(0o660))?;
    let socket = socket.listen(1024)?;
    Ok(Listener {
        spare: Some(socket.as_fd().try_clone_to_owned()?),
        socket,
        places: Places::new(descriptors::for_socket()),
        is_full: false,
    })
}

/// A caller's process, where the kernel tells it.
type ProcessId = Option<i32>;

/// Accepts connections within the socket's share of the descriptors.
pub struct Listener {
    socket: UnixListener,
    /// Given up when no descriptor is left, to hang up on callers who would otherwise wait unheard.
    spare: Option<OwnedFd>,
    places: Places<ProcessId>,
    is_full: bool,
}

pub struct Accepted {
    pub stream: UnixStream,
    pub place: Place<ProcessId>,
}

impl Listener {
    pub async fn accept(&mut self) -> Accepted {
        loop {
            let stream = match self.socket.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection on the socket");
                    self.turn_away_waiting();
                    sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            let was_full = std::mem::replace(&mut self.is_full, self.places.are_all_taken());
            if self.is_full && !was_full {
                let connections = self.places.taken();
                tracing::warn!(connections, "the socket has too many connections");
            }
            let process = stream.peer_cred().ok().and_then(|caller| caller.pid());
            if let Some(place) = self.places.take(process).await {
                return Accepted { stream, place };
            }
        }
    }

    fn turn_away_waiting(&mut self) {
        self.spare = None;
        while let Some(Ok(_)) = self.socket.accept().now_or_never() {}
        self.spare = self.socket.as_fd().try_clone_to_owned().ok();
    }
}

impl Accepted {
    /// Waits for the caller's first bytes, and says whether it still has its place.
    pub async fn speaks(&self) -> bool {
        // It peeks, since a new connection counts as readable before anything has come.
        let peek = || SockRef::from(&self.stream).peek(&mut [MaybeUninit::uninit()]);
        let first_bytes = self.stream.async_io(Interest::READABLE, peek);
        let spoke = self.place.hold(first_bytes).await;
        self.place.mark_used();
        spoke.is_some()
    }
}
